"""Finds the filters with which direct convolution has exact results that Winograd's rounding would lose.

With a dense filter of arbitrary weights, the only such result is the 0 of an all-zero window, which `OutputTransform`
guards at run time. The other exact results need a structure in the weights of an output channel.
"""

import math
from collections.abc import Hashable

import numpy as np

from ....graph.dtypes import Array
from ..memory.views import View

_SAMPLE_SIZE = 64
"""About this many weights of each output channel are tested first. In a trained filter they rule out most channels."""
_MAX_ZERO_FRACTION = 1 / 8
_MAX_EXACT_SUM_BITS = 20
"""Float32 has 24 significant bits, so a sum of weights that needs this many leaves 4 for the input."""
_MAX_TAP_RATIO = 20
_MAX_CACHED_RESULTS = 4096

_cached_results: dict[Hashable, bool] = {}


def has_exact_results(filter: View) -> bool:
    """Return `requires_direct_convolution` of the constant `filter`, cached across executables."""
    key = (filter.buffer.key, filter.offset, filter.shape, filter.strides)
    result = _cached_results.get(key) if filter.buffer.key else None
    if result is None:
        if len(_cached_results) >= _MAX_CACHED_RESULTS:
            _cached_results.clear()
        result = _cached_results[key] = requires_direct_convolution(filter.to_array())
    return result


def requires_direct_convolution(filter: Array) -> bool:
    """Return whether any output channel of filter[*taps, input channel, output channel] has a structure.

    A weight that is not finite counts as one, because it makes the sum of an all-zero window NaN.
    """
    *window, channel_count, output_count = filter.shape
    tap_count = math.prod(window)
    sample = filter[..., :: max(1, tap_count * channel_count // _SAMPLE_SIZE), :]
    if not np.isfinite(filter).all() or _has_negligible_taps(sample):
        return True
    candidates = filter[..., _find_structured_columns(sample.reshape(-1, output_count))].reshape(
        tap_count * channel_count, -1
    )
    if _find_structured_columns(candidates[:, candidates.any(0)]).any():
        return True
    is_zero = filter == 0
    return bool(is_zero.any()) and _is_sparse(is_zero.reshape(tap_count, channel_count, output_count))


def _find_structured_columns(weights: Array) -> Array:
    """Return a mask of the columns of `weights` whose sums keep their sign, cancel exactly, or have no rounding."""
    has_one_sign = (weights >= 0).all(0) | (weights <= 0).all(0)
    magnitudes = np.sort(np.abs(weights), 0)
    is_repeated = (magnitudes[1:] == magnitudes[:-1]) & (magnitudes[1:] != 0)
    has_few_values = 2 * is_repeated.sum(0) >= np.count_nonzero(magnitudes, 0)
    with np.errstate(all="ignore"):
        total = magnitudes.sum(0)
        fixed_point = np.ldexp(magnitudes, _MAX_EXACT_SUM_BITS - np.frexp(total)[1])
    is_dyadic = (fixed_point == np.rint(fixed_point)).all(0)
    mask: Array = has_one_sign | has_few_values | is_dyadic
    return mask


def _has_negligible_taps(filter: Array) -> bool:
    """Return whether one row or column of the window is much weaker than another.

    An outlier that reaches a tile through the weak taps hardly shows in the outputs that the run-time guard sees, but
    its rounding error is in proportion to the strong taps.
    """
    magnitudes = np.abs(filter).sum((-2, -1), np.float64)
    profiles = (np.moveaxis(magnitudes, axis, 0).reshape(size, -1).sum(1) for axis, size in enumerate(magnitudes.shape))
    return any(profile.min() * _MAX_TAP_RATIO < profile.max() for profile in profiles)


def _is_sparse(is_zero: Array) -> bool:
    """Return whether an output channel ignores a tap, an input channel or many weights that other channels use.

    That output channel can be exactly 0 where the others are not. `is_zero` is [tap, input channel, output channel].
    """
    is_zero = is_zero[:, ~is_zero.all((0, 2))][..., ~is_zero.all((0, 1))]
    if not is_zero.size:
        return False
    return bool(is_zero.all(0).any() or is_zero.all(1).any() or is_zero.mean((0, 1)).max() > _MAX_ZERO_FRACTION)
