"""Converts a While with a static trip count to a Scan, eliminating its induction variables and tensor lists."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...graph.dtypes import INT32, STRING
from ...graph.ir import Layer, Slot
from ...graph.source_ops import Input
from ...layers.builder import Builder
from ...layers.control_flow.lists import ListFromTensor, ListLength, ListWrite
from ...layers.control_flow.structured import Scan, While, get_failure, inline_branch
from ...layers.subgraph import Closure, SubgraphBuilder, drop_unused_inputs, get_input_infos
from ...layers.tensor.shapes import BroadcastTo, Reshape
from ...layers.tensor.slicing import Slice
from ..rewriter import LayerOf, Rewriter, rewrites
from .hoisting import LoopHoister
from .induction_variables import InductionVariable, compute_trip_count, find_induction_variables


class ScanOutput(NamedTuple):
    """A loop-carried list that each iteration writes and the body never reads."""

    write: Layer
    item: Slot
    list_index: Slot | None = None
    """None if the item is appended, or if it is a tensor whose rows replace the whole list."""
    length_layer: Layer | None = None
    """The ListLength that gives the index, if the item is appended."""


@rewrites(While)
def convert_while_to_scan(builder: Rewriter, loop: LayerOf[While]) -> Sequence[Slot] | None:
    initial_values, condition, body = loop.descriptor.split_inputs(loop.inputs)
    induction_variables = find_induction_variables(initial_values, body.network)
    trip_count = compute_trip_count(condition.network, induction_variables)
    if trip_count == 0:
        return initial_values
    if trip_count is None or get_failure(body.network):
        return None
    if trip_count == 1:
        return inline_branch(builder, body.network, [*initial_values, *body.captured])

    arguments, results = list(body.network.inputs.values()), list(body.network.outputs.values())
    use_counts = body.network.count_uses()
    scan_outputs = {
        index: scan_output
        for index, slot in enumerate(results)
        if (scan_output := _match_scan_output(arguments[index], slot, use_counts))
    }
    carried_indices = [
        index for index in range(len(initial_values)) if index not in induction_variables and index not in scan_outputs
    ]
    items = [scan_output.item for scan_output in scan_outputs.values()]
    if not all(slot.info.is_static for slot in (*items, *(arguments[index] for index in carried_indices))):
        return None
    hoister = _hoist_body(builder, trip_count, initial_values, body, induction_variables, scan_outputs, carried_indices)
    if not all(
        hoister.is_hoisted(scan_output.list_index) for scan_output in scan_outputs.values() if scan_output.list_index
    ):
        return None

    body_items = [item for item in items if not hoister.is_hoisted(item)]
    new_results = [
        hoister.get_body_value(slot) for slot in (*(results[index] for index in carried_indices), *body_items)
    ]
    new_body = hoister.body_builder.build_closure(new_results)
    if not all(layer.is_static for layer in new_body.network.layers):
        return None
    outputs = _add_scan(
        builder, new_body, [initial_values[index] for index in carried_indices], hoister.scanned, trip_count
    )

    final_values = dict(zip(carried_indices, outputs))
    final_values |= {
        index: variable.add_final_value(builder, trip_count) for index, variable in induction_variables.items()
    }
    stacked_items = dict(zip(body_items, outputs[len(carried_indices) :]))
    for index, scan_output in scan_outputs.items():
        with builder.use_origin(scan_output.write.origin):
            rows = stacked_items.get(scan_output.item) or hoister.stack_iterations(scan_output.item)
            final_values[index] = _add_list_write(hoister, scan_output, initial_values[index], rows)
    return [final_values[index] for index in range(len(initial_values))]


def _add_list_write(hoister: LoopHoister, scan_output: ScanOutput, initial_list: Slot, rows: Slot) -> Slot:
    """Return `initial_list` after the writes of all iterations. Row t of `rows` is the item of iteration t."""
    builder, write = hoister.builder, scan_output.write.descriptor
    if scan_output.length_layer:
        start = builder.add(ListLength(), initial_list)
        indices = builder.plus(start, InductionVariable(0, 1, INT32).add_values(builder, hoister.trip_count))
        return builder.add(write, initial_list, indices, rows)
    if scan_output.list_index is None:
        return builder.add(write, _add_last_row(builder, rows), -1)
    if scan_output.list_index in hoister.invariants:
        return builder.add(
            write, initial_list, hoister.invariants[scan_output.list_index], _add_last_row(builder, rows)
        )
    return builder.add(write, initial_list, hoister.rows[scan_output.list_index], rows)


def _match_scan_output(argument: Slot, result: Slot, use_counts: Counter[Slot]) -> ScanOutput | None:
    """Return a ScanOutput if the body only writes to the list that it takes as `argument` and returns as `result`."""
    write = result.layer
    if isinstance(write.descriptor, ListFromTensor) and not use_counts[argument] and use_counts[result] == 1:
        return ScanOutput(write, write.inputs[0])
    if not isinstance(write.descriptor, ListWrite) or write.inputs[0] != argument or use_counts[result] > 1:
        return None
    _, list_index, item = write.inputs
    if isinstance(list_index.layer.descriptor, ListLength) and list_index.layer.inputs == (argument,):
        appends = write.descriptor.dynamic_size and use_counts[argument] == 2 and use_counts[list_index] == 1
        return ScanOutput(write, item, length_layer=list_index.layer) if appends else None
    return ScanOutput(write, item, list_index) if use_counts[argument] == 1 and list_index.info.shape == () else None


def _hoist_body(
    builder: Rewriter,
    trip_count: int,
    initial_values: Sequence[Slot],
    body: Closure,
    induction_variables: Mapping[int, InductionVariable],
    scan_outputs: Mapping[int, ScanOutput],
    carried_indices: Sequence[int],
) -> LoopHoister:
    arguments = list(body.network.inputs.values())
    hoister = LoopHoister(builder, trip_count)
    hoister.invariants.update(zip(arguments[len(initial_values) :], body.captured))
    hoister.rows.update(
        {arguments[index]: variable.add_values(builder, trip_count) for index, variable in induction_variables.items()}
    )
    hoister.body_values.update(
        {arguments[index]: hoister.body_builder.add_argument(arguments[index].info) for index in carried_indices}
    )
    removed_layers = {
        layer for scan_output in scan_outputs.values() for layer in (scan_output.write, scan_output.length_layer)
    }
    for layer in body.network.layers:
        if layer not in removed_layers and not isinstance(layer.descriptor, Input):
            hoister.add_layer(layer)
    return hoister


def _add_scan(
    builder: Rewriter, new_body: Closure, initial_values: Sequence[Slot], scanned: Mapping[Slot, Slot], trip_count: int
) -> tuple[Slot, ...]:
    body = drop_unused_inputs(new_body.network, scanned.values())
    if not (body.outputs or body.has_effect):
        return ()
    used_arguments = set(body.inputs.values())
    scanned_inputs = [rows for rows, row in scanned.items() if row in used_arguments]
    return builder.add_all(
        Scan(body, len(initial_values), len(scanned_inputs), trip_count),
        *initial_values,
        *scanned_inputs,
        *new_body.captured,
    )


def _add_last_row(builder: Builder, rows: Slot) -> Slot:
    trip_count, *sizes = rows.info.sizes
    row = builder.add(Slice((trip_count - 1, *[0] * len(sizes)), (1,) * (1 + len(sizes)), (1, *sizes)), rows)
    return builder.add(Reshape(), row, builder.constant(sizes, np.int64))


@rewrites(Slice)
def carry_last_row(builder: Rewriter, slice_layer: LayerOf[Slice]) -> Slot | None:
    """If the only use of a Scan is the last row of a stacked output, carry that row instead of stacking."""
    (stacked,) = slice_layer.inputs
    start, *starts = slice_layer.descriptor.starts or (0,)
    row_count, *_ = slice_layer.descriptor.sizes or (0,)
    loop = builder.get_single_use_producer(stacked, Scan)
    if loop is None or (scan := loop.descriptor).has_effect or stacked.info.dtype == STRING:
        return None
    if stacked.index < scan.carried_count or (start, row_count) != (scan.trip_count - 1, 1):
        return None
    body_builder, infos = SubgraphBuilder(), get_input_infos(scan.body)
    argument_count = scan.carried_count + scan.scanned_count
    row_info = stacked.info.with_shape(stacked.info.sizes[1:])
    _, *arguments = map(body_builder.add_argument, [row_info, *infos[:argument_count]])
    results = list(
        body_builder.inline(scan.body, [*arguments, *map(body_builder.capture, loop.inputs[argument_count:])]).values()
    )
    new_body = body_builder.build_closure([results[stacked.index], *results[: scan.carried_count]])
    new_scan = Scan(new_body.network, scan.carried_count + 1, scan.scanned_count, scan.trip_count)
    zeros = builder.add(BroadcastTo(), np.zeros((), row_info.dtype), builder.constant(row_info.sizes, np.int64))
    last_row = builder.add_all(new_scan, zeros, *loop.inputs[:argument_count], *new_body.captured)[0]
    rows = builder.add(Reshape(), last_row, np.array((1, *row_info.sizes)))
    return builder.add(Slice((0, *starts), slice_layer.descriptor.steps, slice_layer.descriptor.sizes), rows)
