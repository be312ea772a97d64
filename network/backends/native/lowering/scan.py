"""Lowers Scan. The body is lowered once, on views that advance with each iteration."""

from ....graph.ir import Layer
from ....layers.control_flow.structured import Scan
from ..codegen.emitter import LLVM_ELEMENT_TYPES
from ..memory.views import View
from ..passes.decompose import decompose_ops, get_compute_layers
from ..passes.fusion import FusionGroup
from ..passes.tie_analysis import find_tie_sensitive_convolutions
from ..scheduler.scan import ScanStep
from .context import LoweringContext
from .registry import is_native, lowers

_MAX_LAYER_ITERATIONS = 1 << 20


def _is_supported_scan(scan: Scan, layer: Layer) -> bool:
    infos = [slot.info for slot in (*layer.inputs, *layer.outputs)]
    return (
        scan.trip_count * len(scan.body.layers) <= _MAX_LAYER_ITERATIONS
        and all(info.nbytes and info.dtype.name in LLVM_ELEMENT_TYPES for info in infos)
        and all(
            not body_layer.descriptor.networks and is_native(body_layer) for body_layer in get_compute_layers(scan.body)
        )
    )


def _create_iteration_view(view: View) -> View:
    """Return the view that is `view[i]` in iteration `i`."""
    return View(view.buffer, view.shape[1:], view.strides[1:], view.offset, view.dtype, view.strides[0])


@lowers(Scan, when=_is_supported_scan)
def lower_scan(context: LoweringContext, scan: Scan, group: FusionGroup) -> list[View]:
    inputs, first_invariant = list(map(context.get_view, group.last.inputs)), scan.carried_count + scan.scanned_count
    carried = [context.copy_to_dense(view) for view in inputs[: scan.carried_count]]
    stacked = list(map(context.get_destination, group.last.outputs[scan.carried_count :]))
    body_context = LoweringContext(context.machine, context.tie_sensitive | find_tie_sensitive_convolutions(scan.body))
    # Lowerings pack a constant once, at link time, so a view that moves with each iteration must not be of a constant.
    scanned = [
        view if view.buffer.array is None else context.copy_to_dense(view)
        for view in inputs[scan.carried_count : first_invariant]
    ]
    body_inputs = [*carried, *map(_create_iteration_view, scanned), *inputs[first_invariant:]]
    body = decompose_ops(scan.body, context.machine.lanes)
    body_outputs = body_context.lower_network(
        body, body_inputs, [None] * scan.carried_count + list(map(_create_iteration_view, stacked))
    )
    # A value that moves from one carried variable to another must be copied before its source is overwritten.
    carried_buffers = {view.buffer for view in carried}
    next_values = [
        body_context.copy_to_dense(new) if new.buffer in carried_buffers and not new.is_equivalent(old) else new
        for new, old in zip(body_outputs, carried)
    ]
    for new, old in zip(next_values, carried):
        body_context.emit_copy(new, old)
    context.steps.append(ScanStep((carried + stacked)[0], body_context.steps, scan.trip_count))
    return carried + stacked
