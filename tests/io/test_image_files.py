import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import wavfile

from tests.cli.helpers import get_error_message, read_feed, run_cli, save_identity_model

RGB_SHAPE = (None, None, 3)


def write_png(pixels, path="16_bit.png"):
    """Write `pixels` with 16 bits per sample, which Pillow supports only for one channel."""
    height, width, channel_count = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channel_count], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = [struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks]
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


def write_tiff(pixels, byte_order="<", is_compressed=False, extra_tags=None):
    """Write `pixels` with 16 bits per sample, in one TIFF strip."""
    height, width, channel_count = pixels.shape
    strip = pixels.astype(f"{byte_order}u2").tobytes()
    strip = zlib.compress(strip) if is_compressed else strip
    tags = {256: width, 257: height, 258: 16, 259: 8 if is_compressed else 1, 262: 1 + (channel_count > 1), 273: 8}
    tags |= {277: channel_count, 278: height, 279: len(strip)} | (extra_tags or {})
    entries = [struct.pack(f"{byte_order}HHIHH", tag, 3, 1, value, 0) for tag, value in sorted(tags.items())]
    header = (b"II" if byte_order == "<" else b"MM") + struct.pack(f"{byte_order}HI", 42, 8 + len(strip))
    directory = struct.pack(f"{byte_order}H", len(entries)) + b"".join(entries) + bytes(4)
    Path("16_bit.tif").write_bytes(header + strip + directory)
    return "16_bit.tif"


@pytest.mark.parametrize("channel_count", [1, 3, 4])
@pytest.mark.parametrize("tiff_options", [None, ("<", False), (">", False), ("<", True), (">", True)])
def test_16_bit_samples_are_read_losslessly(rng, channel_count, tiff_options):
    pixels = rng.integers(0, 65536, (5, 6, channel_count), np.uint16)
    path = write_tiff(pixels, *tiff_options) if tiff_options else write_png(pixels)
    np.testing.assert_array_equal(read_feed(pixels.shape, path, dtype=np.uint16), pixels)
    np.testing.assert_allclose(read_feed(pixels.shape, path), pixels / 65535, rtol=1e-6)


def test_16_bit_channels_are_converted(rng):
    pixels = rng.integers(0, 65536, (5, 6, 4), np.uint16)
    np.testing.assert_array_equal(
        read_feed((5, 6, 4), write_png(pixels[..., :2]), dtype="u2"), pixels[..., [0, 0, 0, 1]]
    )
    np.testing.assert_array_equal(read_feed(RGB_SHAPE, write_png(pixels), dtype="u2"), pixels[..., :3])
    luma = pixels[..., :3] @ [0.299, 0.587, 0.114]
    np.testing.assert_allclose(read_feed((5, 6, 1), "16_bit.png", dtype="u2")[..., 0], luma, atol=0.51)


@pytest.mark.parametrize("channel_count", [3, 4])
def test_resizing_keeps_16_bits(channel_count):
    color = [300, 1, 65535, 40000][:channel_count]
    resized = read_feed((7, 9, channel_count), write_png(np.full((5, 6, channel_count), color)), dtype="u2")
    np.testing.assert_array_equal(resized, np.full((7, 9, channel_count), color))


def test_tiff_tags_apply_to_16_bit_samples(rng):
    pixels = rng.integers(0, 65536, (5, 6, 3), np.uint16)
    gray = pixels[..., :1]
    np.testing.assert_array_equal(
        read_feed(RGB_SHAPE, write_tiff(pixels, extra_tags={274: 6}), dtype="u2"), np.rot90(pixels, -1)
    )
    np.testing.assert_array_equal(
        read_feed(gray.shape, write_tiff(gray, extra_tags={262: 0}), dtype="u2"), 65535 - gray
    )
    assert "separate color planes" in get_error_message(
        "run", save_identity_model(RGB_SHAPE), write_tiff(pixels, extra_tags={284: 2})
    )


def test_8_bit_image_spans_the_range_of_a_uint16_input():
    Image.new("RGB", (1, 1), (0, 1, 255)).save("a.png")
    assert read_feed(RGB_SHAPE, "a.png", dtype=np.uint16).tolist() == [[[0, 257, 65535]]]
    run_cli("run", "identity.tfnet", "a.png", "-o", "b.png")
    assert Image.open("b.png").getpixel((0, 0)) == (0, 1, 255)


@pytest.mark.parametrize("path", ["b.png", "b.tif"])
def test_16_bit_grayscale_result_is_written_losslessly(rng, path):
    pixels = rng.integers(0, 65536, (5, 6, 1), np.uint16)
    run_cli("run", save_identity_model(pixels.shape, np.uint16), write_png(pixels), "-o", path)
    np.testing.assert_array_equal(Image.open(path), pixels[..., 0])


@pytest.mark.parametrize("channel_count", [1, 3, 4])
@pytest.mark.parametrize("mode", ["LAB", "YCbCr", "CMYK", "PA", "LA", "P", "1", "I;16B"])
def test_every_mode_converts_to_every_channel_count(mode, channel_count):
    white = Image.new(mode, (6, 5), 65535) if mode == "I;16B" else Image.new("RGB", (6, 5), "white").convert(mode)
    white.save("a.tif", compression="raw" if mode == "I;16B" else "tiff_lzw")
    np.testing.assert_allclose(read_feed((5, 6, channel_count), "a.tif", dtype=np.uint8), 255, atol=1)


@pytest.mark.parametrize("path", ["a.gif", "a.png", "a.webp", "a.tif"])
def test_frames_are_dropped_only_with_the_frame_option(path):
    frames = [Image.new("RGB", (6, 5), (red, 0, 0)) for red in (10, 120, 250)]
    frames[0].save(path, save_all=True, append_images=frames[1:], lossless=True)
    assert "it has 3 frames: select one with --frame INDEX" in get_error_message(
        "run", save_identity_model(RGB_SHAPE), path
    )
    assert "its last frame is 2" in get_error_message("run", save_identity_model(RGB_SHAPE), path, "--frame", 3)
    for index, frame in enumerate(frames):
        np.testing.assert_array_equal(read_feed(RGB_SHAPE, path, "--frame", index, dtype=np.uint8), frame)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("path", ["a.jpg", "a.png", "a.webp", "a.tif", "a.gif", "a.bmp"])
def test_pillows_pixel_limit_does_not_apply(path, monkeypatch):
    Image.new("RGB", (60, 40)).save(path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert read_feed((8, 8, 3), path, "--fit", "pad").shape == (8, 8, 3)
    assert Image.MAX_IMAGE_PIXELS == 10


@pytest.mark.parametrize("command", ["run", "bench"])
def test_tensor_bytes_applies_before_an_image_is_decoded(command):
    Image.new("L", (2000, 2000)).save("a.png")
    Path("a.png").write_bytes(Path("a.png").read_bytes()[:100])
    message = get_error_message(command, save_identity_model((8, 8, 3)), "a.png", "--limit", "tensor_bytes=1e6")
    assert "the image of 2000x2000 pixels exceeds the limit tensor_bytes=1,000,000" in message


@pytest.mark.parametrize(
    ("path", "shape", "write_file"),
    [
        ("a.png", RGB_SHAPE, lambda path: Image.new("L", (300, 300)).save(path)),
        ("a.wav", (None,), lambda path: wavfile.write(path, 8000, np.zeros(500_000, np.int16))),
        ("a.csv", (None, 10), lambda path: Path(path).write_text("0,0,0,0,0,0,0,0,0,0\n" * 50_000)),
        ("a.npy", (None,), lambda path: np.save(path, np.zeros(90_000, np.uint8))),
        ("a.npz", (None,), lambda path: np.savez_compressed(path, x=np.zeros(90_000, np.uint8))),
    ],
)
def test_tensor_bytes_bounds_the_memory_of_each_reader(path, shape, write_file):
    write_file(path)
    arguments = ("run", save_identity_model(shape, np.complex128), path, "--limit", "tensor_bytes=1e5")
    assert f"error: {path}: " in get_error_message(*arguments)  # Also completes the imports, which are not measured.
    tracemalloc.start()
    try:
        assert "exceeds the limit tensor_bytes=100,000" in get_error_message(*arguments)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def test_unused_npz_member_is_not_read():
    np.savez_compressed("a.npz", x=[1.0], other=np.zeros(100_000))
    run_cli("run", save_identity_model((None,)), "x=a.npz", "--limit", "tensor_bytes=1e5", "-o", "y.npy")
    assert np.load("y.npy").tolist() == [1]
