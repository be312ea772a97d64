"""Native inner loops for layers with data-dependent shapes, which the interpreter runs outside any executable."""

import ctypes
from collections.abc import Callable
from dataclasses import astuple
from functools import cache

import numpy as np

from ....graph.dtypes import FLOAT32, INT64, Array
from ....graph.ir import Descriptor
from ....layers.image.nms import CombinedNonMaxSuppression, NmsBase, NonMaxSuppression
from ..codegen import jit
from ..codegen.kernels.nms import CORNER_ROW_COUNT, NmsKernel
from ..memory.views import get_address
from ..target import get_host_target

_CANDIDATES_PER_CALL = 1024
"""Signal handlers run between calls."""


@cache
def _get_nms_function() -> Callable[..., None]:
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 8)(jit.get_function_address(NmsKernel()))


class _NativeNms(NmsBase):
    def select_indices(self, boxes: Array, order: Array, limit: int, iou_threshold: Array) -> Array:
        boxes, order = np.require(boxes, FLOAT32, ["C", "A"]), np.ascontiguousarray(order, INT64)
        limit = min(limit, len(order))
        row_stride = limit + get_host_target().lanes
        # `selected` is a count, then indices. `corners` describes the selected boxes, then holds the IoU threshold.
        selected, corners = np.zeros(1 + limit, INT64), np.zeros(CORNER_ROW_COUNT * row_stride + 1, FLOAT32)
        corners[-1] = iou_threshold.item()
        for begin in range(0, len(order), _CANDIDATES_PER_CALL):
            end = min(begin + _CANDIDATES_PER_CALL, len(order))
            _get_nms_function()(
                get_address(boxes),
                get_address(order),
                begin,
                end,
                limit,
                get_address(selected),
                get_address(corners),
                row_stride,
            )
            if selected[0] == limit:
                break
        return selected[1 : 1 + selected[0]]


class NativeNonMaxSuppression(_NativeNms, NonMaxSuppression):
    pass


class NativeCombinedNonMaxSuppression(_NativeNms, CombinedNonMaxSuppression):
    pass


_OVERRIDES: dict[type[Descriptor], Callable[..., Descriptor]] = {
    NonMaxSuppression: NativeNonMaxSuppression,
    CombinedNonMaxSuppression: NativeCombinedNonMaxSuppression,
}


def get_native_override(descriptor: Descriptor) -> Descriptor:
    override = _OVERRIDES.get(type(descriptor))
    return override(*astuple(descriptor)) if override else descriptor
