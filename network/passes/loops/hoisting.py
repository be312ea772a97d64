"""Hoists loop-invariant layers out of a loop body, and vectorizes layers across iterations where possible."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from ...graph.ir import Layer, Slot
from ...layers.builder import Builder
from ...layers.control_flow.lists import ListRead, add_row_gather
from ...layers.math.elementwise import Cast, Elementwise
from ...layers.math.matmul import MatMul
from ...layers.subgraph import SubgraphBuilder
from ...layers.tensor.indexing import Gather
from ...layers.tensor.layout import Concat, Permute
from ...layers.tensor.shapes import BroadcastTo, Reshape
from ...layers.tensor.slicing import Slice

_MAX_HOISTED_BYTES = 64 << 20
"""A layer is not vectorized if its stacked output would exceed both this size and that of its largest input."""


class LoopHoister:
    """Rebuilds a loop body. Each slot becomes an invariant, a row of an outer tensor, or a value of the new body."""

    def __init__(self, builder: Builder, trip_count: int) -> None:
        self.builder = builder
        self.trip_count = trip_count
        self.body_builder = SubgraphBuilder()
        self.invariants: dict[Slot, Slot] = {}
        self.rows: dict[Slot, Slot] = {}
        """For each vectorized slot, the outer tensor whose row t is its value in iteration t."""
        self.body_values: dict[Slot, Slot] = {}
        self.scanned: dict[Slot, Slot] = {}
        """For each outer tensor that the new body reads row by row, the body's argument."""

    def add_layer(self, layer: Layer) -> None:
        """Hoist `layer` as an invariant, vectorize it, or else copy it to the new body."""
        descriptor, inputs = layer.descriptor, layer.inputs
        if descriptor.is_pure and not descriptor.has_effect:
            with self.builder.use_origin(layer.origin), self.body_builder.use_origin(layer.origin):
                if all(slot in self.invariants for slot in inputs):
                    outputs = self.builder.add_all(descriptor, *[self.invariants[slot] for slot in inputs])
                    return self.invariants.update(zip(layer.outputs, outputs))
                if all(map(self.is_hoisted, inputs)) and (rows := self._vectorize_layer(layer)):
                    return self.rows.update({layer.output: rows})
                if isinstance(descriptor, MatMul) and (product := self._split_matmul(layer, descriptor)):
                    return self.body_values.update({layer.output: product})
        with self.body_builder.use_origin(layer.origin):
            return self.body_values.update(
                zip(layer.outputs, self.body_builder.add_all(descriptor, *map(self.get_body_value, inputs)))
            )

    def is_hoisted(self, slot: Slot) -> bool:
        return slot in self.invariants or slot in self.rows

    def get_body_value(self, slot: Slot) -> Slot:
        """Return the slot of the new body that corresponds to `slot` of the original body."""
        if slot in self.invariants:
            return self.body_builder.capture(self.invariants[slot])
        return self._get_row_argument(self.rows[slot]) if slot in self.rows else self.body_values[slot]

    def stack_iterations(self, slot: Slot) -> Slot:
        """Return the values of the static, hoisted `slot` in all iterations, stacked on a new first axis."""
        if slot in self.rows:
            return self.rows[slot]
        return self.builder.add(BroadcastTo(), self.invariants[slot], np.array((self.trip_count, *slot.info.sizes)))

    def _get_row_argument(self, rows: Slot) -> Slot:
        if rows not in self.scanned:
            self.scanned[rows] = self.body_builder.add_argument(rows.info.with_shape(rows.info.sizes[1:]))
        return self.scanned[rows]

    def _fits_memory_budget(self, result: Slot, sources: Sequence[Slot]) -> bool:
        outer_slots = [self.rows.get(slot) or self.invariants[slot] for slot in sources]
        nbytes = self.trip_count * result.info.nbytes
        return nbytes <= _MAX_HOISTED_BYTES or any(nbytes <= slot.info.nbytes for slot in outer_slots)

    def _vectorize_layer(self, layer: Layer) -> Slot | None:
        """Add `layer` outside the loop with a leading iteration axis. Return None if it has no such form."""
        descriptor, builder, (x, *others) = layer.descriptor, self.builder, layer.inputs
        if len(layer.infos) != 1 or not layer.infos[0].is_static:
            return None
        shape = (self.trip_count, *layer.infos[0].sizes)
        if isinstance(descriptor, ListRead):
            if x not in self.invariants or others[0].info.shape != () or others[1] not in self.invariants:
                return None
            rows = builder.add(descriptor, self.invariants[x], self.rows[others[0]], self.invariants[others[1]])
            return rows if rows.info.shape == shape else None
        if not (layer.is_static and self._fits_memory_budget(layer.output, layer.inputs)):
            return None
        match descriptor:
            case Elementwise() | Cast():
                return builder.add(descriptor, *[self._align_operand(slot, len(shape)) for slot in layer.inputs])
            case Gather(axis=0, batch_dims=0) if x in self.invariants:
                return add_row_gather(builder, self.invariants[x], self.rows[others[0]])
            case MatMul(transpose_a=False) if others[0] in self.invariants and others[0].info.rank == 2:
                return self._add_flattened_matmul(self.rows[x], self.invariants[others[0]], descriptor)
            case Reshape():
                return self._add_reshape(self.stack_iterations(x), shape)
            case Slice(starts=starts, steps=steps):
                return builder.add(Slice((0, *starts), (1, *steps), shape), self.rows[x])
            case Permute(dim_mappings=axes):
                return builder.add(Permute((0, *[axis + 1 for axis in axes])), self.rows[x])
            case Concat(axis=axis):
                return builder.add(
                    replace(descriptor, axis=axis + (axis >= 0)), *map(self.stack_iterations, layer.inputs)
                )
        return None

    def _align_operand(self, slot: Slot, rank: int) -> Slot:
        """Return the outer value of `slot`, shaped to broadcast at `rank` as `slot` does in one iteration."""
        if slot in self.invariants:
            return self.invariants[slot]
        sizes = slot.info.sizes
        return self._add_reshape(self.rows[slot], (self.trip_count, *[1] * (rank - 1 - len(sizes)), *sizes))

    def _add_reshape(self, x: Slot, shape: Sequence[int]) -> Slot:
        return self.builder.add(Reshape(), x, np.array(shape))

    def _add_flattened_matmul(self, rows: Slot, weights: Slot, matmul: MatMul) -> Slot:
        *leading_sizes, k_size = rows.info.sizes
        product = self.builder.add(matmul, self._add_reshape(rows, (math.prod(leading_sizes), k_size)), weights)
        return self._add_reshape(product, (*leading_sizes, product.info.sizes[-1]))

    def _split_matmul(self, layer: Layer, matmul: MatMul) -> Slot | None:
        """Rewrite `[x, h] W` to `x W1 + h W2`. For a scanned `x`, `x W1` is one MatMul for all iterations."""
        concatenated, weights = layer.inputs
        concat, operands = concatenated.layer.descriptor, concatenated.layer.inputs
        scanned = [operand for operand in operands if operand in self.rows]
        if not (
            isinstance(concat, Concat)
            and matmul == MatMul(transpose_a=False, transpose_b=False)
            and layer.is_static
            and concat.axis in (-1, len(concatenated.info.sizes) - 1)
            and weights in self.invariants
            and weights.info.rank == 2
            and weights.info.dtype.itemsize > 2
            and 0 < len(scanned) == sum(operand in self.rows for operand in set(operands)) < len(operands)
            and self._fits_memory_budget(layer.output, scanned)
        ):
            return None
        projections, body_operands, body_weights, start = [], [], [], 0
        for operand in operands:
            k_size, n_size = operand.info.sizes[-1], weights.info.sizes[1]
            block = self.builder.add(Slice((start, 0), (1, 1), (k_size, n_size)), self.invariants[weights])
            start += k_size
            if operand in self.rows:
                projections.append(self._add_flattened_matmul(self.rows[operand], block, matmul))
            else:
                body_operands.append(self.get_body_value(operand))
                body_weights.append(block)
        body_builder = self.body_builder
        product = body_builder.add(
            matmul,
            body_builder.add(concat, *body_operands),
            body_builder.capture(self.builder.add(Concat(0), *body_weights)),
        )
        return body_builder.plus(product, self._get_row_argument(reduce(self.builder.plus, projections)))
