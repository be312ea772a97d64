"""Converts RGB to gray with libpng's rounding: in linear light, if the file's gamma is not 1."""

import numpy as np

from ....graph.dtypes import Array
from .png_chunks import UNIT_GAMMA, PngFile

_WEIGHTS = np.array([9797, 19234, 3737], np.uint32)
"""Of red, green and blue, in units of 2**-15."""
_GAMMA_THRESHOLD = 5000
_MIN_SHIFT_FOR_8_BITS = 5


def convert_to_gray(rgb: Array, png: PngFile, output_bits: int) -> Array:
    """Return [..., 1] in the dtype of `rgb`. libpng's 16-bit tables are coarser if `output_bits` is 8."""
    max_value = int(np.iinfo(rgb.dtype).max)
    inverse_gamma = _invert_gamma(png.gamma)
    if not _is_significant(png.gamma) and not _is_significant(inverse_gamma):
        return np.asarray((rgb @ _WEIGHTS + (2**14 if max_value > 255 else 0)) >> 15, rgb.dtype)[..., None]
    shift = 0
    if max_value > 255:
        shift = min(max(16 - (png.significant_bits or 16), _MIN_SHIFT_FOR_8_BITS if output_bits == 8 else 0), 8)
    to_linear = _build_gamma_table(inverse_gamma, max_value, shift)
    from_linear = _build_gamma_table(_invert_gamma(inverse_gamma), max_value, shift)
    if max_value > 255 and output_bits == 8:
        identity = _build_rounding_table(shift)
    else:
        identity = _build_gamma_table(UNIT_GAMMA, max_value, shift)
    indices = rgb >> shift
    mixed = from_linear[(to_linear[indices] @ _WEIGHTS + 2**14) >> 15 + shift]
    is_gray = (rgb[..., 0] == rgb[..., 1]) & (rgb[..., 0] == rgb[..., 2])
    return np.asarray(np.where(is_gray, identity[indices[..., 0]], mixed), rgb.dtype)[..., None]


def _invert_gamma(gamma: int) -> int:
    return int(UNIT_GAMMA**2 / gamma + 0.5)


def _is_significant(gamma: int) -> bool:
    return abs(gamma - UNIT_GAMMA) > _GAMMA_THRESHOLD


def _build_gamma_table(gamma: int, max_value: int, shift: int) -> Array:
    """Map `sample >> shift` to the sample raised to the power `gamma`."""
    max_index = max_value >> shift
    exponent = gamma / UNIT_GAMMA if _is_significant(gamma) else 1
    return np.asarray(np.floor(max_value * (np.arange(max_index + 1) / max_index) ** exponent + 0.5), np.uint16)


def _build_rounding_table(shift: int) -> Array:
    """Map `sample >> shift` to the nearest 16-bit value that has an 8-bit equivalent."""
    max_index = 0xFFFF >> shift
    upper_bounds = ((np.arange(255) * 257 + 128) * max_index + 2**15) // 0xFFFF
    return np.asarray(np.searchsorted(upper_bounds, np.arange(max_index + 1)) * 257, np.uint16)
