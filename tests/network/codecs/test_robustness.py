"""Decoding obeys `Limits` alone, and damaged files raise nothing but `tfparser.Error`."""

import numpy as np
import pytest
from PIL import GifImagePlugin, Image, ImageFile

import tfparser
from tests.network.codecs.comparison import assert_same_pixels, decode
from tests.network.codecs.encoders import create_image, save_image
from tests.reference import tf
from tfparser.network.layers.image.decode import DecodeImage

each_format = pytest.mark.parametrize("file_format", ["JPEG", "PNG", "GIF", "BMP", "WEBP"])


@each_format
def test_pillow_settings_have_no_effect(rng, monkeypatch, file_format):
    data = save_image(create_image(rng, "RGB"), file_format)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    monkeypatch.setattr(GifImagePlugin, "LOADING_STRATEGY", GifImagePlugin.LoadingStrategy.RGB_ALWAYS)
    assert_same_pixels("DecodeImage", data)
    with pytest.raises(tfparser.Error, match="damaged"):
        decode("DecodeImage", data[:-100])
    assert (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES) == (10, True)


@each_format
def test_limit_applies_before_the_pixel_data_is_read(rng, file_format):
    data = save_image(create_image(rng, "RGB"), file_format)
    data = data if file_format in ("PNG", "GIF") else data[:-100]
    with pytest.raises(tfparser.Error, match="53x42 pixels exceeds the limit"):
        decode("DecodeImage", data, limits=tfparser.Limits(tensor_bytes=6000))


def test_limit_counts_frames_and_dtype(rng):
    first, *others = [create_image(rng, "P") for _ in range(3)]
    data = save_image(first, "GIF", save_all=True, append_images=others)
    limits = tfparser.Limits(tensor_bytes=15_000)
    assert_same_pixels("DecodeImage", data, expand_animations=False)
    assert decode("DecodeImage", data, limits=limits, expand_animations=False).shape == (42, 53, 3)
    for attrs in ({}, {"expand_animations": False, "dtype": tf.float32}):
        with pytest.raises(tfparser.Error, match="exceeds the limit"):
            decode("DecodeImage", data, limits=limits, **attrs)


@each_format
def test_mutated_files_give_pixels_or_an_error(rng, file_format):
    original = save_image(create_image(rng, "RGB", (20, 18)), file_format)
    limits, error_count = tfparser.Limits(tensor_bytes=1 << 20), 0
    for _ in range(300):
        data = bytearray(original[: rng.choice([len(original), rng.integers(1, len(original))])])
        data[rng.integers(min(len(data), rng.choice([40, 700])))] = rng.integers(256)
        try:
            with limits.activate():
                assert DecodeImage(0, frame_mode="first").evaluate(np.array(bytes(data), object)).ndim == 3
        except tfparser.Error:
            error_count += 1
    assert error_count > 100
