import io

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import tfparser
from tests.handlers.raw_ops import add_raw_op
from tests.reference import (
    assert_refused,
    choose_one,
    compare_with_tensorflow,
    covers,
    repeat_with_seeds,
    tf,
    trace_graph,
)


@covers("RGBToHSV", "HSVToRGB", "AdjustHue", "AdjustSaturation", "AdjustContrastv2")
@repeat_with_seeds(3)
def test_color_adjustments(rng):
    def build_graph(x, amount):
        adjusted = [add_raw_op(name, x, amount) for name in ("AdjustHue", "AdjustSaturation", "AdjustContrastv2")]
        return (
            adjusted,
            add_raw_op("AdjustSaturation", x, amount + 2),
            add_raw_op("RGBToHSV", x),
            add_raw_op("HSVToRGB", x),
        )

    images = rng.uniform(-0.2, 1.2, (*choose_one(rng, (), (2,), (2, 2)), 6, 7, 3)).round(1).astype(np.float32)
    compare_with_tensorflow(build_graph, images, np.float32(rng.uniform(-1, 1)))


def sample_image(rng, mode):
    return (
        Image.fromarray(rng.integers(0, 256, (5, 6, 4), np.uint8))
        .resize((37, 26))
        .convert("RGBA" if "A" in mode else "RGB")
        .convert(mode)
    )


def encode_image(image, format, **options):
    with io.BytesIO() as file:
        image.save(file, format, **options)
        return np.array(file.getvalue(), object)


def compare_decoders(contents, *decoders):
    compare_with_tensorflow(
        lambda x: [add_raw_op(name, x, **attrs) for name, attrs in decoders],
        contents,
        shapes=["static"],
        tolerance=1e-6,
    )


def list_decode_image_cases(*channels):
    return [
        ("DecodeImage", {"channels": n, "dtype": dtype})
        for n in channels
        for dtype in (tf.uint8, tf.uint16, tf.float32)
    ]


@covers("DecodeJpeg", "DecodeImage")
@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("RGB", {}),
        ("RGB", {"subsampling": 0, "progressive": True}),
        ("RGB", {"subsampling": 1}),
        ("L", {}),
        ("CMYK", {}),
    ],
)
def test_jpeg(rng, mode, options):
    settings = [{}, {"dct_method": "INTEGER_ACCURATE"}, {"fancy_upscaling": False}, {"ratio": 2}, {"ratio": 8}]
    decoders = [("DecodeJpeg", attrs) for attrs in settings]
    contents = encode_image(sample_image(rng, mode), "JPEG", **options)
    compare_decoders(contents, *decoders, ("DecodePng", {}), *list_decode_image_cases(0, 3, *[1] * (mode != "CMYK")))


def create_gamma_options():
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", (45455).to_bytes(4))
    return {"pnginfo": chunks}


@covers("DecodePng", "DecodeImage")
@pytest.mark.parametrize(
    ("mode", "options"),
    [
        *[(mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")],
        *[(mode, {"transparency": 0}) for mode in ("P", "L")],
        ("RGB", {"transparency": (0, 0, 0)}),
        ("RGB", create_gamma_options()),
    ],
)
def test_png(rng, mode, options):
    contents = encode_image(sample_image(rng, mode), "PNG", **options)
    compare_decoders(contents, ("DecodePng", {}), ("DecodeJpeg", {"channels": 3}), *list_decode_image_cases(0, 1, 3, 4))


@covers("DecodePng")
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_16_bit_png(rng, channels):
    contents = tf.io.encode_png(rng.integers(0, 2**16, (5, 7, channels), np.uint16)).numpy()
    compare_decoders(
        np.array(contents, object), ("DecodePng", {"dtype": tf.uint16}), *list_decode_image_cases(0, 1, 3, 4)
    )


@covers("DecodeGif", "DecodeImage")
@pytest.mark.parametrize("frame_count", [1, 3])
def test_gif(rng, frame_count):
    first, *others = [sample_image(rng, "P") for _ in range(frame_count)]
    contents = encode_image(first, "GIF", save_all=True, append_images=others)
    compare_decoders(
        contents, ("DecodeGif", {}), ("DecodeImage", {"expand_animations": False}), *list_decode_image_cases(0, 3)
    )


@covers("DecodeBmp", "DecodeImage")
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_bmp(rng, mode):
    compare_decoders(encode_image(sample_image(rng, mode), "BMP"), ("DecodeBmp", {}), *list_decode_image_cases(0, 3, 4))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "BMP"])
def test_truncated_and_oversized_images_are_refused(rng, format):
    contents = encode_image(sample_image(rng, "RGB"), format)
    assert_refused(tf.io.decode_image, np.array(contents.item()[:-200], object), match="damaged")
    graph, outputs = trace_graph(tf.io.decode_image, contents)
    with pytest.raises(tfparser.Error, match="37x26 pixels exceeds the limit"):
        tfparser.load(graph, outputs=outputs, limits=tfparser.Limits(tensor_bytes=2000))(contents)


def test_unknown_image_format_is_refused():
    assert_refused(tf.io.decode_jpeg, np.array(b"<html>", object), match="not a JPEG, PNG, GIF, BMP or WebP")
