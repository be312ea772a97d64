"""The fused LSTM and GRU ops."""

from collections.abc import Sequence
from typing import NamedTuple

from ...importer.registry import handles
from ...network.frozen import frozen
from ...network.graph.dtypes import INT64
from ...network.graph.ir import Slot
from ...network.layers.builder import Builder
from ...network.layers.control_flow.recurrence import Recurrence
from ...network.layers.math.broadcasting import CheckSameShape
from ...network.layers.math.matmul import MatMul
from ...network.layers.subgraph import SubgraphBuilder
from ..composites import arange, concat, expand_dims, gather, reshape, size_along, split, subscript
from ..formulas import Term, wrap_terms


class _LstmOutputs(NamedTuple):
    """The gates and states of an LSTM, under TensorFlow's names."""

    i: Slot
    cs: Slot
    f: Slot
    o: Slot
    ci: Slot
    co: Slot
    h: Slot


@frozen
class _Lstm:
    gate_order: str
    """The order of the input, cell, forget and output gates in the weights."""
    forget_bias: float
    cell_clip: float

    def add_step(
        self, builder: Builder, preactivations: Slot, previous: Slot, peepholes: Sequence[Slot]
    ) -> _LstmOutputs:
        gates = dict(zip(self.gate_order, wrap_terms(builder, *split(builder, preactivations, 4, -1))))
        previous_cell = Term(builder, builder.add(CheckSameShape(), previous, gates["i"].slot))
        peephole_weights = dict(zip("ifo", peepholes))

        def activate_gate(name: str, preactivations: Term, cell: Term) -> Term:
            if peephole_weights:
                preactivations += cell * peephole_weights[name]
            return preactivations.apply("sigmoid")

        input_gate, candidate = activate_gate("i", gates["i"], previous_cell), gates["c"].apply("tanh")
        biased_forget = gates["f"] + self.forget_bias if self.forget_bias else gates["f"]
        forget_gate = activate_gate("f", biased_forget, previous_cell)
        cell = candidate * input_gate + previous_cell * forget_gate
        if self.cell_clip > 0:
            cell = cell.clip(-self.cell_clip, self.cell_clip)
        output_gate, activated_cell = activate_gate("o", gates["o"], cell), cell.apply("tanh")
        hidden = activated_cell * output_gate
        terms = input_gate, cell, forget_gate, output_gate, candidate, activated_cell, hidden
        return _LstmOutputs(*[term.slot for term in terms])

    def add_sequence(
        self,
        builder: Builder,
        sequence_length: Slot,
        x: Slot,
        cell: Slot,
        hidden: Slot,
        w: Slot,
        b: Slot,
        peepholes: Sequence[Slot],
    ) -> list[Slot]:
        """Run the LSTM over the time steps of `x`.

        One MatMul projects the inputs of all steps. The loop outputs only the states; the gates are recomputed from
        them afterward.
        """
        x.info.require_rank(3, "the input")
        input_size = size_along(builder, x, 2)
        input_projections = builder.plus(_add_matmul(builder, x, gather(builder, w, arange(builder, input_size))), b)
        hidden_size = builder.minus(size_along(builder, w, 0), input_size)
        recurrent_weights = gather(builder, w, builder.plus(arange(builder, hidden_size), input_size))

        body_builder = SubgraphBuilder()
        body_builder.origin = builder.origin
        projections_shape = input_projections.info.shape
        projection_info = input_projections.info.with_shape(projections_shape and projections_shape[1:])
        previous_cell, previous_hidden, input_projection = [
            body_builder.add_argument(info.without_value()) for info in (cell.info, hidden.info, projection_info)
        ]
        recurrent_projection = _add_matmul(body_builder, previous_hidden, body_builder.capture(recurrent_weights))
        preactivations = body_builder.plus(recurrent_projection, input_projection)
        captured_peepholes = [body_builder.capture(peephole) for peephole in peepholes]
        step_outputs = self.add_step(body_builder, preactivations, previous_cell, captured_peepholes)
        body = body_builder.build_closure([step_outputs.cs, step_outputs.h])
        cell_states, hidden_states = builder.add_all(
            Recurrence(body.network), cell, hidden, input_projections, *body.captured
        )

        def shift_states(initial_state: Slot, states: Slot) -> Slot:
            return subscript(builder, concat(builder, [expand_dims(builder, initial_state, 0), states], 0), slice(-1))

        recurrent_projections = _add_matmul(builder, shift_states(hidden, hidden_states), recurrent_weights)
        preactivations = builder.plus(recurrent_projections, input_projections)
        sequence_outputs = self.add_step(builder, preactivations, shift_states(cell, cell_states), peepholes)
        sequence_outputs = sequence_outputs._replace(cs=cell_states, h=hidden_states)
        if sequence_length.info.value is not None and x.info.shape and x.info.shape[0] == sequence_length.info.value:
            return list(sequence_outputs)
        step_indices = reshape(builder, arange(builder, size_along(builder, x, 0, INT64)), [-1, 1, 1])
        is_within_length = builder.apply("less", step_indices, sequence_length)
        return [builder.apply("select", is_within_length, output, 0) for output in sequence_outputs]


def _add_matmul(builder: Builder, x: Slot, weights: Slot) -> Slot:
    return builder.add(MatMul(False, False), x, weights)


def _add_dense(builder: Builder, x: Slot, state: Slot, weights: Slot, bias: Slot) -> Slot:
    return builder.plus(_add_matmul(builder, concat(builder, [x, state], 1), weights), bias)


@handles("LSTMBlockCell", outputs=_LstmOutputs._fields)
def parse_lstm_block_cell(
    builder: Builder,
    x: Slot,
    cs_prev: Slot,
    h_prev: Slot,
    w: Slot,
    wci: Slot,
    wcf: Slot,
    wco: Slot,
    b: Slot,
    *,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> _LstmOutputs:
    peepholes = (wci, wcf, wco) if use_peephole else ()
    preactivations = _add_dense(builder, x, h_prev, w, b)
    return _Lstm("icfo", forget_bias, cell_clip).add_step(builder, preactivations, cs_prev, peepholes)


@handles("BlockLSTM", outputs=_LstmOutputs._fields)
def parse_block_lstm(
    builder: Builder,
    seq_len_max: Slot,
    x: Slot,
    cs_prev: Slot,
    h_prev: Slot,
    w: Slot,
    wci: Slot,
    wcf: Slot,
    wco: Slot,
    b: Slot,
    *,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> list[Slot]:
    peepholes = (wci, wcf, wco) if use_peephole else ()
    return _Lstm("icfo", forget_bias, cell_clip).add_sequence(builder, seq_len_max, x, cs_prev, h_prev, w, b, peepholes)


@handles("BlockLSTMV2", outputs=_LstmOutputs._fields)
def parse_block_lstm_v2(
    builder: Builder,
    seq_len_max: Slot,
    x: Slot,
    cs_prev: Slot,
    h_prev: Slot,
    w: Slot,
    wci: Slot,
    wcf: Slot,
    wco: Slot,
    b: Slot,
    *,
    cell_clip: float = 0.0,
    use_peephole: bool = False,
) -> list[Slot]:
    peepholes = (wci, wcf, wco) if use_peephole else ()
    return _Lstm("ifco", 0, cell_clip).add_sequence(builder, seq_len_max, x, cs_prev, h_prev, w, b, peepholes)


@handles("GRUBlockCell", outputs=("r", "u", "c", "h"))
def parse_gru_block_cell(
    builder: Builder, x: Slot, h_prev: Slot, w_ru: Slot, w_c: Slot, b_ru: Slot, b_c: Slot
) -> tuple[Slot, ...]:
    reset, update = split(builder, builder.apply("sigmoid", _add_dense(builder, x, h_prev, w_ru, b_ru)), 2, 1)
    candidate = builder.apply("tanh", _add_dense(builder, x, builder.times(h_prev, reset), w_c, b_c))
    return reset, update, candidate, builder.plus(builder.times(update, builder.minus(h_prev, candidate)), candidate)
