"""Decodes JPEG files.

TensorFlow's default pairs the fast DCT with interpolated chroma, and any other choice changes pixels by several levels.
simplejpeg offers every pairing, but only for common sampling factors and files without warnings. Other files, and crop
windows, are decoded to components, which are interpolated and converted here.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import simplejpeg

from ....graph.dtypes import Array
from ....support.arithmetic import ceil_divide
from ....support.errors import Error, require
from . import check_image_size, require_intact
from .jpeg_components import (
    convert_cmyk_to_rgb,
    convert_components,
    find_interpolated_components,
    interpolate_component,
)
from .jpeg_header import (
    END_OF_IMAGE,
    JpegHeader,
    has_end_marker,
    needs_block_smoothing,
    parse_jpeg_header,
    rewrite_header,
)
from .jpeg_stream import StreamDecoder, count_decodable_rows, extend_truncated_stream

_BLOCK_SIZE = 8


class CropWindow(NamedTuple):
    top: int
    left: int
    height: int
    width: int


@dataclass(frozen=True)
class JpegOptions:
    """The attributes of TensorFlow's DecodeJpeg."""

    ratio: int = 1
    fast_dct: bool = True
    fancy_upscaling: bool = True
    try_recover_truncated: bool = False
    acceptable_fraction: float = 1.0


def decode_jpeg(data: bytes, channels: int, options: JpegOptions, crop_window: CropWindow | None = None) -> Array:
    """Return uint8 [height, width, channels]. `channels=0` gives 1 for a gray file and 3 for any other."""
    header = parse_jpeg_header(data)
    require(channels in (0, 1, 3), f"a JPEG decodes to 1 or 3 channels, not {channels}")
    require(header.component_count in (1, 3, 4), f"a JPEG must have 1, 3 or 4 components, not {header.component_count}")
    is_cmyk = header.component_count == 4
    require(channels != 1 or not is_cmyk, "a CMYK JPEG cannot be decoded with channels=1; use channels=3")
    channels = channels or min(header.component_count, 3)
    # A progressive file's coefficients are buffered at full size, whatever the ratio.
    height, width = header.compute_scaled_shape(1 if header.is_progressive else options.ratio)
    check_image_size(width, height, max(channels, header.component_count))
    if options.try_recover_truncated and not has_end_marker(data):
        data = extend_truncated_stream(data, header)
    _check_block_smoothing(data, header, is_cropped=crop_window is not None)
    # simplejpeg infers the ratio from the output size, which is ambiguous for an image smaller than a block.
    if crop_window is None and (options.ratio == 1 or header.width >= _BLOCK_SIZE):
        with suppress(ValueError):
            pixels = _run_simplejpeg(data, header, channels, options, header.width, is_strict=True)
            return convert_cmyk_to_rgb(pixels, header) if is_cmyk else pixels
    return _decode_by_components(data, header, channels, options, crop_window)


def _check_block_smoothing(data: bytes, header: JpegHeader, *, is_cropped: bool) -> None:
    """Refuse the incomplete progressive files whose missing coefficients TensorFlow's libjpeg estimates differently."""
    vertical, horizontal = header.max_sampling_factors
    if is_cropped or vertical > 1 or header.width <= 2 * horizontal * _BLOCK_SIZE:
        require_intact(
            not needs_block_smoothing(data, header),
            "the progressive JPEG lacks its last scans, and TensorFlow's estimate of them cannot be reproduced",
        )


def _run_simplejpeg(
    data: bytes, header: JpegHeader, channels: int, options: JpegOptions, width: int, *, is_strict: bool
) -> Array:
    pixels: Array = simplejpeg.decode_jpeg(
        data,
        "CMYK" if header.component_count == 4 else "GRAY" if channels == 1 else "RGB",
        fastdct=options.fast_dct,
        fastupsample=not options.fancy_upscaling,
        min_width=ceil_divide(width, options.ratio),
        min_height=ceil_divide(header.height, options.ratio),
        strict=is_strict,
    )
    return pixels


def _decode_by_components(
    data: bytes, header: JpegHeader, channels: int, options: JpegOptions, crop_window: CropWindow | None
) -> Array:
    height, width = header.compute_scaled_shape(options.ratio)
    window = crop_window or CropWindow(0, 0, height, width)
    require(
        0 <= window.top < window.top + window.height <= height
        and 0 <= window.left < window.left + window.width <= width,
        f"crop_window {list(window)} must be a non-empty [y, x, height, width] within {width}x{height} pixels",
    )
    luma_only = channels == 1 and header.is_ycc
    row_count = height
    if not has_end_marker(data):
        require_intact(not header.is_progressive, "the progressive JPEG is truncated")
        row_count = count_decodable_rows(
            data, header, options.ratio, is_interpolated=options.fancy_upscaling, luma_only=luma_only
        )
    row_count = min(max(row_count - window.top, 0), window.height)
    require_intact(
        np.float32(row_count / window.height) >= np.float32(min(options.acceptable_fraction, 1)),
        f"the JPEG is truncated after {row_count} of {window.height} rows",
    )
    samples = _decode_window(data + END_OF_IMAGE, header, options, window, luma_only=luma_only)
    pixels = convert_components(samples, header, channels)
    pixels = convert_cmyk_to_rgb(pixels, header) if header.component_count == 4 else pixels.copy()
    pixels[row_count:] = 0
    return pixels


def _decode_window(
    data: bytes, header: JpegHeader, options: JpegOptions, window: CropWindow, *, luma_only: bool
) -> Array:
    """Return the upsampled components within `window`."""
    interpolated = find_interpolated_components(header, options.ratio)
    if luma_only:
        interpolated = {index: factors for index, factors in interpolated.items() if index == 0}
    width = header.compute_scaled_shape(options.ratio)[1]
    rows, right = slice(window.top, window.top + window.height), window.left + window.width
    if not interpolated or (not options.fast_dct and options.fancy_upscaling and window.width == width):
        return _run_pillow(data, header, options)[rows, window.left : right]
    if options.fancy_upscaling and window.width < width:
        # TensorFlow's libjpeg miscounts the columns of a component that a larger inverse DCT has partly upsampled.
        require(
            interpolated.items() <= find_interpolated_components(header, 1).items(),
            f"a JPEG with the sampling factors {header.sampling_factors} cannot be cropped with ratio={options.ratio}",
        )
    replicated = _run_pillow(data, header, options) if options.fast_dct else _decode_replicated(data, header, options)
    # libjpeg extends the window left to an MCU boundary, and interpolates as if the image had no other columns.
    margin = window.left % (header.max_sampling_factors[1] * _BLOCK_SIZE // options.ratio)
    samples = replicated[:, window.left - margin : right].copy()
    if options.fancy_upscaling:
        is_narrow = samples.shape[1] <= 2 < width
        for index, factors in interpolated.items():
            if not is_narrow or factors[1] == 1:
                samples[..., index] = interpolate_component(samples[..., index], factors)
    return samples[rows, margin:]


def _run_pillow(data: bytes, header: JpegHeader, options: JpegOptions) -> Array:
    decoder = StreamDecoder(header, options.ratio, is_draft=options.fast_dct)
    decoder.feed(data)
    require_intact(decoder.is_finished, "the JPEG is truncated")
    return decoder.get_samples()


def _decode_replicated(data: bytes, header: JpegHeader, options: JpegOptions) -> Array:
    """Return the components by the accurate DCT, upsampled by replication, which Pillow does not offer."""
    # With strict=False, simplejpeg may report an error that follows a warning as a warning.
    _run_pillow(data, header, JpegOptions(ratio=8))
    padded_width = max(header.width, _BLOCK_SIZE)
    replicating = JpegOptions(options.ratio, fast_dct=False, fancy_upscaling=False)
    try:
        data = rewrite_header(data, padded_width)
        samples = _run_simplejpeg(data, header, 3, replicating, padded_width, is_strict=False)
    except ValueError as error:
        raise Error(
            f"a JPEG with the sampling factors {header.sampling_factors} cannot be decoded with "
            f"dct_method=INTEGER_ACCURATE and either a crop window or fancy_upscaling=False ({error})"
        ) from error
    return samples[:, : header.compute_scaled_shape(options.ratio)[1]]
