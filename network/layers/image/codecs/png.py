"""Decodes PNG files of every color type and bit depth."""

import zlib

import numpy as np
from PIL import Image

from ....graph.dtypes import UINT8, Array
from ....support.arithmetic import ceil_divide
from . import DamagedImageError, check_image_size, require_intact
from .png_chunks import ColorType, PngFile, parse_png
from .png_gray import convert_to_gray

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
"""Pillow's mode for each number of bytes in a pixel."""
_ADAM7_PASSES = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
"""The first column, first row, column stride and row stride of each pass."""


def decode_png(data: bytes, channels: int = 0, bit_depth: int | None = None) -> Array:
    """Return [height, width, channels] with samples of `bit_depth` 8 or 16.

    `channels=0` keeps the file's channel count. Without `bit_depth`, only a 16-bit file gives uint16.
    """
    png = parse_png(data)
    stored_depth = max(png.bit_depth, 8)
    bit_depth = bit_depth or stored_depth
    stored_channels = 3 + bool(png.transparency) if png.color_type == ColorType.PALETTE else png.sample_count
    channels = channels or stored_channels
    check_image_size(png.width, png.height, max(channels * bit_depth, stored_channels * stored_depth) // 8)
    samples = _decode_samples(png)
    if png.color_type == ColorType.PALETTE:
        samples = _build_palette(png).take(samples[..., 0], axis=0)
    color = samples[..., : 1 if stored_channels < 3 else 3]
    if png.color_type == ColorType.GRAY and png.bit_depth < 8:
        color = color * np.uint8(255 // (2**png.bit_depth - 1))
    if channels < 3 <= stored_channels:
        color = convert_to_gray(color, png, bit_depth)
    pixels = np.empty((png.height, png.width, channels), samples.dtype)
    pixels[..., : 1 if channels < 3 else 3] = color
    if channels in (2, 4):
        pixels[..., -1] = _compute_alpha(samples, png)
    if bit_depth == stored_depth:
        return pixels
    return (pixels >> 8).astype(UINT8) if bit_depth == 8 else pixels * np.uint16(257)


def _build_palette(png: PngFile) -> Array:
    """Return 256 RGB colors, or RGBA with a tRNS chunk. Missing entries are opaque black."""
    colors = np.frombuffer(png.palette.ljust(768, b"\0"), UINT8).reshape(256, 3)
    alpha = np.frombuffer(png.transparency.ljust(256, b"\xff"), UINT8)
    return np.column_stack([colors, alpha]) if png.transparency else colors


def _compute_alpha(samples: Array, png: PngFile) -> Array | int:
    if samples.shape[-1] in (2, 4):
        return samples[..., -1]
    max_sample = (1 << png.bit_depth) - 1
    if not png.transparency:
        # TensorFlow does not scale this to 8 bits: an opaque 1-bit image has an alpha of 1.
        return max_sample
    is_opaque = (samples != np.frombuffer(png.transparency, ">u2") & max_sample).any(axis=-1)
    return np.asarray(is_opaque * samples.dtype.type(np.iinfo(samples.dtype).max))


def _decode_samples(png: PngFile) -> Array:
    """Return [height, width, png.sample_count], unscaled."""
    stream = b"".join(png.image_data)

    def unfilter(mode: str, raw_mode: str) -> Array:
        image = Image.frombytes(mode, (png.width, png.height), stream, "zip", raw_mode, png.is_interlaced)
        return np.asarray(image).reshape(png.height, png.width, -1)

    try:
        if png.bit_depth < 8:
            samples = unfilter("P", f"P;{png.bit_depth}")
        elif mode := _MODES.get(png.sample_count * png.bit_depth // 8):
            samples = unfilter(mode, mode)
            if png.bit_depth == 16:
                samples = samples.view(">u2").astype(np.uint16)
        else:
            # Pillow has no mode of 6 or 8 bytes, but can select either byte of each sample.
            mode = _MODES[png.sample_count]
            samples = unfilter(mode, f"{mode};16B").astype(np.uint16) << 8 | unfilter(mode, f"{mode};16L")
        # If the stream ends between two rows, Pillow leaves the rest zero and reports no error.
        if png.is_interlaced or not samples[-1].any():
            byte_count = _count_filtered_bytes(png)
            is_complete = len(zlib.decompressobj().decompress(stream, byte_count)) == byte_count
            require_intact(is_complete, "the PNG's IDAT chunks hold too few rows")
    except (ValueError, zlib.error) as error:
        raise DamagedImageError(f"the PNG's IDAT chunks are truncated or corrupt ({error})") from error
    return samples


def _count_filtered_bytes(png: PngFile) -> int:
    byte_count = 0
    for left, top, column_stride, row_stride in _ADAM7_PASSES if png.is_interlaced else [(0, 0, 1, 1)]:
        if row_bits := len(range(left, png.width, column_stride)) * png.sample_count * png.bit_depth:
            byte_count += len(range(top, png.height, row_stride)) * (1 + ceil_divide(row_bits, 8))
    return byte_count
