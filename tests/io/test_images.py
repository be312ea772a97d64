from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.cli.helpers import (
    DENOISER,
    NOISY,
    freeze_graph,
    get_error_message,
    read_feed,
    run_cli,
    save_identity_model,
    save_image,
)

DYNAMIC_SHAPE = (None, None, None, 3)


def test_example_model_denoises_its_image():
    run_cli("run", DENOISER, NOISY, "-o", "clean.png")
    original, noisy, clean = (
        np.asarray(Image.open(path), float) for path in (NOISY.with_stem("original"), NOISY, "clean.png")
    )
    assert np.std(clean - original) < np.std(noisy - original) / 2


@pytest.mark.parametrize(
    ("shape", "to_layout"),
    [
        (DYNAMIC_SHAPE, lambda x: x[None]),
        ((None, None, 3), lambda x: x),
        ((1, 3, None, None), lambda x: x.transpose(2, 0, 1)[None]),
        ((3, 4, 6), lambda x: x.transpose(2, 0, 1)),
        (None, lambda x: x[None]),
    ],
)
def test_image_round_trips_in_each_layout(rng, shape, to_layout):
    pixels = save_image("a.png", rng)
    np.testing.assert_allclose(read_feed(shape, "a.png"), to_layout(pixels) / 255, rtol=1e-6)
    run_cli("run", save_identity_model(shape), "a.png", "-o", "b.png", "--range", "-1,1", "--bgr")
    np.testing.assert_array_equal(Image.open("b.png"), pixels)


@pytest.mark.parametrize("shape", [(None, 25), (None, 5, 5), (5, 5), (1, 5, 5, 1), (1, 1, 5, 5)])
def test_grayscale_image_is_read_in_each_layout(rng, shape):
    pixels = save_image("a.png", rng, (5, 5), 1)
    np.testing.assert_array_equal(
        read_feed(shape, "a.png", dtype=np.uint8), pixels.reshape([size or 1 for size in shape])
    )


def test_layout_of_unknown_rank_input_is_inferred_from_its_consumers(rng):
    def build_graph(tf):  # Six filters would also accept three channels, as three groups.
        tf.nn.conv2d(tf.placeholder(tf.float32, name="x"), np.ones((1, 1, 1, 6), "f"), 1, "SAME", name="y")

    save_image("a.png", rng)
    assert "converted to grayscale" in run_cli("run", freeze_graph(build_graph), "a.png", "-o", "y.npy").stderr
    np.testing.assert_allclose(np.load("y.npy")[0, ..., 0], np.asarray(Image.open("a.png").convert("L")) / 255, 1e-6)


def test_image_size_of_unknown_rank_input_is_inferred_from_reshape(rng):
    save_image("a.png", rng, (8, 8))
    model = freeze_graph(lambda tf: tf.reshape(tf.placeholder(tf.float32), (-1, 4, 4, 1)) + 1)
    assert "f32[1,4,4,1]" in run_cli("run", model, "a.png").stdout


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK"])
def test_every_mode_becomes_rgb(rng, mode):
    image = Image.fromarray(save_image("a.png", rng)).convert(mode)
    image.save("a.tiff")
    np.testing.assert_array_equal(read_feed(DYNAMIC_SHAPE, "a.tiff", dtype=np.uint8)[0], image.convert("RGB"))


def test_16_bit_samples_are_scaled_and_not_clipped():
    Image.fromarray(np.array([[0, 300, 65535]], np.uint16)).save("16_bit.png")
    np.testing.assert_allclose(read_feed(DYNAMIC_SHAPE, "16_bit.png")[0, 0, :, 1], [0, 300 / 65535, 1], rtol=1e-6)


def test_exif_orientation_is_applied(rng):
    pixels, exif = save_image("a.png", rng), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save("a.png", exif=exif)
    np.testing.assert_array_equal(read_feed(DYNAMIC_SHAPE, "a.png", dtype=np.uint8)[0], np.rot90(pixels, -1))


def test_bgr_range_mean_and_std_apply_in_that_order(rng):
    pixels = save_image("a.png", rng)
    actual = read_feed(DYNAMIC_SHAPE, "a.png", "--bgr", "--range", "0,255", "--mean", "1,20,100", "--std", "2")
    np.testing.assert_array_equal(actual[0], (pixels[..., ::-1] - [1.0, 20, 100]) / 2)


def test_preprocessing_steps_are_printed_as_hints(rng):
    save_image("a.png", rng)
    result = run_cli("run", save_identity_model((1, 8, 8, 3)), "a.png")
    assert "6x4 RGB PNG, resized to 8x8, values 0..1 (the default" in result.stderr
    assert "default" not in run_cli("run", "identity.tfnet", "a.png", "--range", "0,255").stderr


def test_cropping_and_padding_keep_the_aspect_ratio(rng):
    pixels = save_image("a.png", rng)
    np.testing.assert_array_equal(
        read_feed(DYNAMIC_SHAPE, "a.png", "--size", "4", "--fit", "crop", dtype="u1")[0], pixels[:, 1:5]
    )
    padded = read_feed(DYNAMIC_SHAPE, "a.png", "--size", "6x6", "--fit", "pad", dtype="u1")[0]
    np.testing.assert_array_equal(padded, np.pad(pixels, [(1, 1), (0, 0), (0, 0)]))


def test_errors_name_their_cause(rng):
    save_image("a.png", rng, (60, 40))
    Path("truncated.png").write_bytes(Path("a.png").read_bytes()[:200])
    Path("page.jpg").write_text("<html>")
    assert "truncated.png: the image cannot be decoded" in get_error_message(
        "run", save_identity_model(DYNAMIC_SHAPE), "truncated.png"
    )
    assert "page.jpg: it is not an image" in get_error_message("run", save_identity_model(DYNAMIC_SHAPE), "page.jpg")
    assert "2 values for 3 channels" in get_error_message(
        "run", save_identity_model(DYNAMIC_SHAPE), "a.png", "--mean", "1,2"
    )
    assert "takes images of 8x8" in get_error_message("run", save_identity_model((1, 8, 8, 3)), "a.png", "--size", "9")
    assert "[?,10], which does not hold one image" in get_error_message("run", save_identity_model((None, 10)), "a.png")
    assert "--input NAME=SHAPE" in get_error_message("run", save_identity_model((10, 784)), "a.png")
    assert "--limit tensor_bytes=" in get_error_message(
        "run", save_identity_model(DYNAMIC_SHAPE), "a.png", "--size", "100000"
    )


def test_clipping_of_an_out_of_range_result_is_reported():
    np.save("x.npy", np.full((1, 2, 2, 3), 200, np.float32))
    assert (
        "100% of the values were clipped"
        in run_cli("run", save_identity_model(DYNAMIC_SHAPE), "x.npy", "-o", "y.png").stderr
    )
    run_cli("run", "identity.tfnet", "x.npy", "-o", "y.png", "--output-range", "0,255")
    assert Image.open("y.png").getpixel((0, 0)) == (200, 200, 200)
