"""libjpeg's chroma interpolation and color conversion, for the option combinations that no binding offers."""

import numpy as np

from ....graph.dtypes import UINT8, Array
from .jpeg_header import JpegHeader

type Factors = tuple[int, int]
"""Vertical and horizontal."""

_LUMA_WEIGHTS = np.array([19595, 38470, 7471], np.uint32)
"""Of red, green and blue, in units of 2**-16."""


def find_interpolated_components(header: JpegHeader, ratio: int) -> dict[int, Factors]:
    """Return the upsampling factors of each component that `fancy_upscaling` interpolates, by component index."""
    interpolated = {}
    max_vertical, max_horizontal = header.max_sampling_factors
    for index, (vertical, horizontal) in enumerate(header.sampling_factors):
        # When it scales the image down, libjpeg upsamples as far as it can by a larger inverse DCT.
        scale = 1
        while scale < ratio and max_vertical % (2 * scale * vertical) == max_horizontal % (2 * scale * horizontal) == 0:
            scale *= 2
        factors = max_vertical // (scale * vertical), max_horizontal // (scale * horizontal)
        is_wide_enough = header.compute_scaled_shape(ratio)[1] > 4
        if ratio < 8 and (factors == (2, 1) or (factors in ((1, 2), (2, 2)) and is_wide_enough)):
            interpolated[index] = factors
    return interpolated


def interpolate_component(replicated: Array, factors: Factors) -> Array:
    """Upsample with a triangle filter the component that `replicated` holds upsampled by replication."""
    vertical, horizontal = factors
    samples = replicated[::vertical, ::horizontal].astype(np.uint16)
    if factors == (2, 2):
        result = _double_rows(_double_rows(samples, 0, 0).T, 8, 7).T >> 4
    else:
        result = _double_rows(samples, 1, 2) >> 2 if vertical == 2 else _double_rows(samples.T, 1, 2).T >> 2
    return result[: replicated.shape[0], : replicated.shape[1]]


def _double_rows(samples: Array, even_bias: int, odd_bias: int) -> Array:
    """Return each row twice: 3 times itself, plus a bias, plus first the row above and then the row below."""
    padded = np.concatenate([samples[:1], samples, samples[-1:]])
    result = np.empty((2 * len(samples), samples.shape[1]), samples.dtype)
    result[::2] = 3 * samples + padded[:-2] + even_bias
    result[1::2] = 3 * samples + padded[2:] + odd_bias
    return result


def convert_components(samples: Array, header: JpegHeader, channels: int) -> Array:
    """Convert the stored components to gray if `channels` is 1, and otherwise to RGB or CMYK."""
    if header.component_count == 1:
        return samples.repeat(channels, axis=-1)
    if not header.is_ycc:
        return samples if channels == 3 else ((samples @ _LUMA_WEIGHTS + 2**15) >> 16).astype(UINT8)[..., None]
    if channels == 1:
        return samples[..., :1]
    blue, red = (samples[..., index].astype(np.int32) - 128 for index in (1, 2))
    converted = samples.copy()
    for index, difference in enumerate([91881 * red, -22554 * blue - 46802 * red, 116130 * blue]):
        converted[..., index] = (samples[..., 0] + (difference + 2**15 >> 16)).clip(0, 255)
    if header.component_count == 4:
        converted[..., :3] ^= 255
    return converted


def convert_cmyk_to_rgb(cmyk: Array, header: JpegHeader) -> Array:
    """Adobe's files store the inverse of each ink."""
    inverse = cmyk if header.has_adobe_marker else ~cmyk
    return (inverse[..., :3].astype(np.uint16) * inverse[..., 3:] // 255).astype(UINT8)
