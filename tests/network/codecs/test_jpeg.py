import numpy as np
import pytest

import tfparser
from tests.handlers.raw_ops import add_raw_op
from tests.network.codecs.comparison import DTYPES, assert_both_refuse, assert_same_pixels, decode
from tests.network.codecs.encoders import create_image, encode_adobe_segment, encode_jpeg, encode_segment, save_image
from tests.reference import compare_with_tensorflow, covers, tf

COMMON_FACTORS = ["11", "22", "111111", "211111", "121111", "221111", "411111", "141111", "11111111", "22111122"]
RARE_FACTORS = ["421111", "241111", "311111", "321111", "222111", "112222", "412111", "22111111"]
ACCURATE = {"dct_method": "INTEGER_ACCURATE"}
METHODS = [{}, ACCURATE, {"fancy_upscaling": False}, {**ACCURATE, "fancy_upscaling": False}]


def list_channels(factors):
    return (0, 3) if len(factors) == 8 else (0, 1, 3)


@pytest.mark.parametrize("factors", COMMON_FACTORS + RARE_FACTORS)
def test_sampling_factors_with_each_ratio_and_method(rng, factors):
    for size in [(53, 42), (9, 17), (5, 3), (1, 1)]:
        data = encode_jpeg(rng, bytes.fromhex(factors), size)
        for ratio in (1, 2, 4, 8):
            for method in METHODS if factors in COMMON_FACTORS else METHODS[:3]:
                assert_same_pixels("DecodeJpeg", data, ratio=ratio, **method)
        for channels in list_channels(factors):
            assert_same_pixels("DecodeJpeg", data, channels=channels)


@pytest.mark.parametrize("factors", ["221111", "421111", "11111111", "22111122", "22111111"])
@pytest.mark.parametrize("transform", [None, 0, 1, 2])
def test_color_space_follows_adobe_marker_and_component_ids(rng, factors, transform):
    metadata = b"" if transform is None else encode_adobe_segment(transform)
    for component_ids in (b"\1\2\3\4", b"RGBA"):
        data = encode_jpeg(rng, bytes.fromhex(factors), (20, 19), metadata, component_ids)
        for channels in list_channels(factors):
            assert_same_pixels("DecodeJpeg", data, channels=channels)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_progressive_file_in_each_dtype(rng, mode):
    data = save_image(create_image(rng, mode), "JPEG", progressive=True)
    for dtype in DTYPES:
        assert_same_pixels("DecodeImage", data, dtype=dtype)
    assert_same_pixels("DecodeGif", data)


@pytest.mark.parametrize("factors", COMMON_FACTORS)
def test_crop_windows(rng, factors):
    data = encode_jpeg(rng, bytes.fromhex(factors), (53, 42))
    windows = [[0, 0, 21, 27], [3, 0, 9, 27], [16, 16, 5, 1], [7, 16, 9, 2], [1, 17, 20, 7], [15, 3, 2, 13]]
    for window in windows:
        for ratio in (1, 2):
            for method in METHODS:
                assert_same_pixels("DecodeAndCropJpeg", data, window, ratio=ratio, **method)


@covers("DecodeAndCropJpeg", "ExtractJpegShape")
@pytest.mark.parametrize("factors", ["11", "421111", "11111111"])
def test_crop_window_computed_from_the_shape(rng, factors):
    def build_graph(contents):
        shape = add_raw_op("ExtractJpegShape", contents)
        cropped = add_raw_op("DecodeAndCropJpeg", contents, tf.concat([shape[:2] // 3, shape[:2] // 2], 0), channels=3)
        return cropped, add_raw_op("ExtractJpegShape", contents, output_type=tf.int64)

    compare_with_tensorflow(build_graph, np.array(encode_jpeg(rng, bytes.fromhex(factors)), object))


@pytest.mark.parametrize("window", [[0, 0, 0, 5], [-1, 0, 5, 5], [0, 50, 5, 4], [40, 0, 3, 5]])
def test_crop_window_outside_the_image_is_refused(rng, window):
    assert_both_refuse("DecodeAndCropJpeg", encode_jpeg(rng, b"\x11"), window, match="within 53x42 pixels")


def insert_before(data, marker, extra):
    index = data.rindex(marker)
    return data[:index] + extra + data[index:]


WARNINGS = {
    "stray_bytes_in_header": lambda data: insert_before(data, b"\xff\xc0", b"ab\xff\0"),
    "stray_bytes_before_end": lambda data: insert_before(data, b"\xff\xd9", bytes(20)),
    "padding": lambda data: insert_before(data, b"\xff\xda", b"\xff\xff"),
    "jfif_revision": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\2"),
    "scan_header": lambda data: data.replace(b"\x03\x11\0\x3f\0", b"\x03\x11\0\0\0"),
    "early_end_marker": lambda data: data[:-200] + b"\xff\xd9",
    "restart_marker_order": lambda data: data.replace(b"\xff\xd1", b"\xff\xd2"),
    "bad_icc_segment": lambda data: insert_before(data, b"\xff\xc0", encode_segment(0xE2, b"ICC_PROFILE\0\5\1x")),
    "trailing_bytes": lambda data: data + data[:100],
}


@pytest.mark.parametrize("name", WARNINGS)
def test_files_that_libjpeg_only_warns_about(rng, name):
    original = save_image(create_image(rng, "RGB"), "JPEG", restart_marker_blocks=3)
    data = WARNINGS[name](original)
    assert data != original
    for method in METHODS:
        assert_same_pixels("DecodeJpeg", data, **method)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("fraction", [0.4, 0.63, 0.9])
def test_truncated_file(rng, mode, fraction):
    data = save_image(create_image(rng, mode, (300, 200)), "JPEG", quality=95)
    data = data[: int(len(data) * fraction)].rstrip(b"\xff")
    assert_both_refuse("DecodeJpeg", data, match="truncated after")
    assert_both_refuse("DecodeJpeg", data, acceptable_fraction=0.95, match="truncated after")
    for method in METHODS:
        assert_same_pixels("DecodeJpeg", data, try_recover_truncated=True, **method)


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_acceptable_fraction_at_consecutive_lengths(rng, mode):
    data = save_image(create_image(rng, mode, (90, 100)), "JPEG")
    for length in range(len(data) - 500, len(data) - 470):
        try:
            add_raw_op("DecodeJpeg", data[:length], acceptable_fraction=0.2)
        except tf.errors.InvalidArgumentError:
            assert_both_refuse("DecodeJpeg", data[:length], acceptable_fraction=0.2, match="complete MCU")
        else:
            for method in METHODS:
                assert_same_pixels("DecodeJpeg", data[:length], acceptable_fraction=0.2, **method)


def test_progressive_file_without_its_last_scans(rng):
    def encode_incomplete(subsampling):
        data = save_image(create_image(rng, "RGB"), "JPEG", progressive=True, subsampling=subsampling)
        return data[: data.rindex(b"\xff\xc4")] + b"\xff\xd9"

    assert_same_pixels("DecodeJpeg", encode_incomplete("4:4:4"))
    with pytest.raises(tfparser.Error, match="lacks its last scans"):
        decode("DecodeJpeg", encode_incomplete("4:2:0"))


def test_options_that_cannot_be_reproduced_are_refused(rng):
    with pytest.raises(tfparser.Error, match="INTEGER_ACCURATE"):
        decode("DecodeJpeg", encode_jpeg(rng, b"\x22\x21\x11"), **METHODS[3])
    with pytest.raises(tfparser.Error, match="cannot be cropped with ratio=2"):
        decode("DecodeAndCropJpeg", encode_jpeg(rng, b"\x42\x11\x11"), [0, 0, 5, 5], ratio=2)


def test_invalid_channels_are_refused(rng):
    assert_both_refuse("DecodeJpeg", encode_jpeg(rng, b"\x11" * 4), channels=1, match="CMYK")
    assert_both_refuse("DecodeJpeg", encode_jpeg(rng, b"\x11" * 3), channels=4, match="1 or 3 channels")
