"""The inner loop of non-maximum suppression."""

from .....frozen import frozen
from ...target import Target
from ..emitter import INTEGER, POINTER, Emitter, Pointer, Value, Variable
from ..vector_math import FUNCTIONS
from .base import Routine

CORNER_ROW_COUNT = 5
"""Top, left, bottom, right and area."""


@frozen
class NmsKernel(Routine):
    """`(boxes, order, first, end, limit, selected, corners, row_stride)` processes the candidates order[first:end].

    `selected` holds the count of selected boxes and then their indices. `corners` has a column for each of them, in
    rows that are `row_stride` apart, and then the IoU threshold. It has at least one vector of unused columns, which
    must be zero so that they overlap nothing.
    """

    def emit_module(self, target: Target, name: str) -> str:
        emitter = Emitter(target, name, [POINTER, POINTER, INTEGER, INTEGER, INTEGER, POINTER, POINTER, INTEGER])
        boxes, order, first, end, limit, selected_address, corners, row_stride = emitter.parameters
        selected = Pointer(selected_address, "i64")
        rows = [Pointer(corners) + row_stride * row for row in range(CORNER_ROW_COUNT + 1)]
        iou_threshold = rows.pop().load().splat(target.lanes)
        selected_count = Variable(selected[0])
        exit_label = emitter.create_label()
        for position in emitter.loop(first, end):
            emitter.jump_if(selected_count.value >= limit, exit_label)
            index, next_label = Pointer(order, "i64")[position], emitter.create_label()
            box_corners = _emit_box_corners(Pointer(boxes) + index * 4)
            box_vectors = [value.splat(target.lanes) for value in box_corners]
            for column in emitter.loop(0, selected_count.value + 1, target.lanes):
                ious = _emit_iou(box_vectors, [row.load_vector(column, target.lanes) for row in rows])
                emitter.jump_if((ious > iou_threshold).any(), next_label)
            for row, value in zip(rows, box_corners):
                row[selected_count.value] = value
            selected_count.value += 1
            selected[selected_count.value] = index
            emitter.enter_block(next_label)
        emitter.enter_block(exit_label)
        selected[0] = selected_count.value
        return emitter.get_module_text()


def _emit_box_corners(box: Pointer) -> list[Value]:
    top, left, bottom, right = (
        FUNCTIONS[function].emit(box[axis], box[axis + 2]) for function in ("minimum", "maximum") for axis in (0, 1)
    )
    return [top, left, bottom, right, (bottom - top) * (right - left)]


def _emit_iou(a: list[Value], b: list[Value]) -> Value:
    height, width = ((a[i + 2].clamp_max(b[i + 2]) - a[i].clamp_min(b[i])).clamp_min(0) for i in (0, 1))
    intersection = height * width
    return intersection / (a[4] + b[4] - intersection)
