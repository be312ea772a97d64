"""Packs weights into the panels that GemmKernel reads, and shares the packed copies between executables."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from weakref import WeakValueDictionary

from ....graph.dtypes import FLOAT32, Array
from ....graph.symbolic import is_symbolic
from ....support.arithmetic import ceil_divide
from ..codegen.kernels.gemm import Tile
from ..scheduler.elementwise import ElementwiseStep
from .huge_pages import allocate_weights
from .views import Buffer, View, compute_dense_strides

PREPACKED_KEY = b""
"""The key of every buffer that `get_packed_weights` returns."""

_packed_buffers: WeakValueDictionary[Hashable, Buffer] = WeakValueDictionary()


def get_packed_weights(
    source: View, layout_key: Hashable, shape: tuple[int, ...], fill: Callable[[Array], None]
) -> View:
    """Return the cached packing of the constant `source`, or a new one that `fill` initializes at link time.

    `layout_key` identifies the packing. An entry stays cached for as long as an executable refers to it.
    """
    key = _get_cache_key(source, layout_key)
    buffer = _packed_buffers.get(key) if source.buffer.key else None
    if buffer is None:
        array = allocate_weights(4 * math.prod(shape)).view(FLOAT32).reshape(shape)
        buffer = _packed_buffers[key] = View.from_constant(array, PREPACKED_KEY).buffer
        buffer.fill = fill
    return View(buffer, shape, compute_dense_strides(shape))


def _get_cache_key(source: View, layout_key: Hashable) -> Hashable:
    return source.buffer.key, source.offset, source.shape, source.strides, layout_key


def is_packed(weights: View, tile: Tile, lanes: int) -> bool:
    """Whether some executable holds `weights` in the layout of `tile`."""
    return bool(weights.buffer.key) and _get_cache_key(weights, (tile[1:], lanes)) in _packed_buffers


def pack_weights(weights: View, tile: Tile, lanes: int) -> tuple[View, list[ElementwiseStep]]:
    """Pack weights[matrix, *taps, channel, column]. If they are not constant, the returned steps do so on each run."""
    shape = compute_packed_shape(weights, tile, lanes)
    if weights.buffer.array is not None:
        return get_packed_weights(weights, (tile[1:], lanes), shape, partial(pack_into, weights, tile)), []
    packed = View.allocate(shape)
    return packed, [
        ElementwiseStep(destination, [source]) for destination, source in _list_panel_copies(packed, weights, tile)
    ]


def pack_into(weights: View, tile: Tile, packed: Array) -> None:
    packed[..., tile.nr * tile.kr :] = 0
    for destination, source in _list_panel_copies(View.from_constant(packed), weights, tile):
        destination_array, source_array = destination.to_array(), source.to_array()
        if tile.kr == 1 and source.strides[-2] == 1:  # numpy copies a panel's row much faster as one element.
            destination_array, source_array = (
                x[..., 0].view(f"V{4 * tile.nr}") for x in (destination_array, source_array)
            )
        destination_array[...] = source_array


def compute_packed_shape(weights: View, tile: Tile, lanes: int) -> tuple[int, ...]:
    matrix_count, *taps, channel_count, column_count = weights.shape
    return (
        matrix_count,
        ceil_divide(column_count, tile.nr),
        *taps,
        channel_count // tile.kr,
        tile.count_vectors(lanes) * lanes,
    )


def _list_panel_copies(packed: View, weights: View, tile: Tile) -> list[tuple[View, View]]:
    """Return (destination, source) pairs of shape [matrix, panel, *taps, K step, nr, kr].

    One pair covers the full panels, and one the last panel, which overlaps the previous one.
    """
    last_axis, column_count = len(weights.shape) - 1, weights.shape[-1]
    full_panel_count = column_count // tile.nr
    copies = []
    for first_panel, count, first_column in (
        (0, full_panel_count, 0),
        (full_panel_count, packed.shape[1] - full_panel_count, column_count - tile.nr),
    ):
        if is_symbolic(count) or count:
            source = weights.slice_axis(last_axis, first_column, count * tile.nr).split_axis(last_axis, count, tile.nr)
            source = source.split_axis(last_axis - 1, weights.shape[-2] // tile.kr, tile.kr)
            destination = packed.slice_axis(1, first_panel, count).split_axis(last_axis + 1, tile.nr, tile.kr)
            copies.append(
                (destination, source.permute([0, last_axis + 1, *range(1, last_axis), last_axis + 2, last_axis]))
            )
    return copies
