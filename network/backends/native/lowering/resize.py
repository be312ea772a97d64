"""Lowers Resize to one weighted gather for each axis."""

from typing import NamedTuple

import numpy as np

from ....graph.dtypes import FLOAT32, INT64, Array
from ....graph.ir import Layer
from ....graph.symbolic import are_identical, is_symbolic, require_static
from ....layers.image.resize import Resize
from ..memory.views import View
from ..passes.fusion import FusionGroup
from ..scheduler.elementwise import ElementwiseStep
from ..scheduler.gather import GatherStep
from .context import LoweringContext
from .registry import has_float_input, lowers

_MAX_AREA_TAP_COUNT = 16
_MAX_EXACT_SIZE = 1 << 22
"""Up to this output size, float32 holds every half-pixel coordinate exactly."""


class _Taps(NamedTuple):
    """The input indices and the weights of each output along one axis: [output, tap]."""

    indices: View
    weights: View


def _has_few_taps(resize: Resize, layer: Layer) -> bool:
    x, size = (slot.info for slot in layer.inputs)
    if not (has_float_input(resize, layer) and size.is_known):
        return False
    sizes = zip(x.sizes, layer.infos[0].sizes)
    return resize.method != "area" or all(old < _MAX_AREA_TAP_COUNT * new for old, new in sizes)


@lowers(Resize, when=_has_few_taps)
def lower_resize(context: LoweringContext, resize: Resize, group: FusionGroup) -> View:
    """Interpolate along the width and then along the height, which rounds as `Resize.evaluate` does."""
    x, out = context.get_channels_last_view(group.last.inputs[0]), context.get_destination(group.last.output)
    (batch_size, height, width, channel_count), (_, new_height, new_width, _) = x.shape, out.shape
    if _is_repetition(resize, height, new_height) and _is_repetition(resize, width, new_width):
        blocks = out.split_axis(2, width, new_width // width).split_axis(1, height, new_height // height)
        context.steps.append(ElementwiseStep(blocks, [x.insert_axis(3).insert_axis(2).broadcast(blocks.shape)]))
        return out

    rows, columns = _create_taps(resize, height, new_height), _create_taps(resize, width, new_width)
    if rows.indices.size < height:  # Select the rows that are read, before interpolating along them.
        height, indices = rows.indices.size, rows.indices.with_layout((rows.indices.size, 1), (1, 1))
        selected = View.allocate((batch_size, height, width, channel_count))
        context.steps.append(GatherStep(selected, x, indices))
        positions = View.from_function(lambda: np.arange(int(height)), rows.indices.shape, INT64)
        x, rows = selected, rows._replace(indices=positions)
    lines = context.reshape_view(x, (batch_size * height, width, 1, channel_count))
    resized_lines, is_linear = (
        View.allocate((batch_size * height, new_width, 1, channel_count)),
        resize.method == "bilinear",
    )
    context.steps.append(GatherStep(resized_lines, lines, *columns, is_linear))
    x = context.reshape_view(resized_lines, (batch_size, height, new_width, channel_count))
    context.steps.append(GatherStep(out, x, *rows, is_linear))
    return out


def _create_taps(resize: Resize, size: int, new_size: int) -> _Taps:
    def compute_table(index: int) -> Array:
        return np.ascontiguousarray(resize.compute_taps(int(size), int(new_size))[index])

    if resize.method == "area":  # The number of taps depends on the sizes.
        require_static([size, new_size])
    shape = (new_size, resize.compute_taps(*((1, 1) if is_symbolic(size, new_size) else (size, new_size)))[0].shape[1])
    return _Taps(
        View.from_function(lambda: compute_table(0), shape, INT64),
        View.from_function(lambda: compute_table(1), shape, FLOAT32),
    )


def _is_repetition(resize: Resize, size: int, new_size: int) -> bool:
    """Return whether the resize repeats each of `size` inputs equally often."""
    if resize.method != "nearest":
        return False
    if is_symbolic(size, new_size):
        is_exact = any(are_identical([factor * size], [new_size]) for factor in (1, 2, 4, 8, 16))
        return is_exact and resize.alignment != "align_corners" and new_size <= _MAX_EXACT_SIZE
    indices, _ = resize.compute_taps(size, new_size)
    return new_size % size == 0 and np.array_equal(indices[:, 0], np.arange(new_size) * size // new_size)
