import numpy as np
import pytest

from tests.handlers.raw_ops import add_raw_op
from tests.network.codecs.comparison import DTYPES, assert_both_refuse, assert_same_pixels
from tests.network.codecs.encoders import create_image, encode_bmp, encode_gif, save_image
from tests.reference import compare_with_tensorflow, covers, repeat_with_seeds, tf


@repeat_with_seeds(20)
def test_gif_disposal_transparency_and_rectangles(rng):
    rectangles = [(*rng.integers(0, 6, 2), *rng.integers(1, 20, 2)) for _ in range(4)]
    data = encode_gif(rng, rectangles)
    for contents in (data, data[:-1], data[:-2], data[:-9]):
        assert_same_pixels("DecodeGif", contents)
        assert_same_pixels("DecodeImage", contents, expand_animations=False)
    for dtype in DTYPES:
        assert_same_pixels("DecodeImage", data, dtype=dtype)


def test_still_image_ops_accept_a_gif_of_one_frame(rng):
    assert_same_pixels("DecodePng", encode_gif(rng, [(0, 0, 20, 16)]))
    assert_both_refuse("DecodePng", encode_gif(rng, [(0, 0, 20, 16)] * 2), match="2 frames")


@pytest.mark.parametrize("bit_count", [8, 24, 32])
@pytest.mark.parametrize(("width", "height"), [(4, 3), (5, 3), (7, -3)])
def test_bmp_depths_padding_and_row_order(rng, bit_count, width, height):
    data = encode_bmp(rng, bit_count, width, height)
    for channels in (0, 3, 4):
        assert_same_pixels("DecodeBmp", data, channels=channels)


@pytest.mark.parametrize("bit_count", [1, 4, 16])
def test_other_bmp_depths_are_refused(rng, bit_count):
    assert_both_refuse("DecodeBmp", encode_bmp(rng, bit_count, 8, 8), match=f"not {bit_count}")


@covers("DecodeWebP", "DecodeImage")
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
@pytest.mark.parametrize("lossless", [False, True])
@pytest.mark.parametrize("frame_count", [1, 3])
def test_webp(rng, mode, lossless, frame_count):
    def build_graph(contents):
        return add_raw_op("DecodeWebP", contents), [
            add_raw_op("DecodeImage", contents, expand_animations=x) for x in (False, True)
        ]

    first, *others = [create_image(rng, mode, (21, 13)) for _ in range(frame_count)]
    data = save_image(first, "WEBP", save_all=True, append_images=others, lossless=lossless)
    compare_with_tensorflow(build_graph, np.array(data, object), shapes=["static"])
    assert_both_refuse("DecodeWebP", data[:-20], match="damaged")


def test_webp_is_not_converted(rng):
    data = save_image(create_image(rng, "RGB"), "WEBP")
    assert_same_pixels("DecodeWebP", data, channels=3)
    assert_both_refuse("DecodeWebP", data, channels=4, match="has 3 channels")
    assert_both_refuse("DecodeImage", data, dtype=tf.float32, match="decodes to uint8")
