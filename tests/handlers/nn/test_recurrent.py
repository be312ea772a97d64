import numpy as np
import pytest

from tests.handlers.raw_ops import add_raw_op
from tests.reference import choose_one, compare_with_tensorflow, covers, repeat_with_seeds, sample_array


def sample_lstm_inputs(rng, *time_shape):
    batch_size, input_size, unit_count = rng.integers(1, 6, 3)
    shapes = [
        (*time_shape, batch_size, input_size),
        *[(batch_size, unit_count)] * 2,
        (input_size + unit_count, 4 * unit_count),
        *[unit_count] * 3,
        4 * unit_count,
    ]
    return [sample_array(rng, shape) for shape in shapes]


def sample_lstm_attributes(rng):
    return {"cell_clip": choose_one(rng, -1, 0, 0.4), "use_peephole": choose_one(rng, False, True)}


@covers("LSTMBlockCell")
@repeat_with_seeds(4)
def test_lstm_cell(rng):
    attrs = sample_lstm_attributes(rng) | {"forget_bias": choose_one(rng, 0, 1.5)}
    compare_with_tensorflow(lambda *inputs: add_raw_op("LSTMBlockCell", *inputs, **attrs), *sample_lstm_inputs(rng))


@covers("BlockLSTM", "BlockLSTMV2")
@pytest.mark.parametrize("name", ["BlockLSTM", "BlockLSTMV2"])
@pytest.mark.parametrize("length", [0, 3, 5])
def test_lstm(rng, name, length):
    attrs = sample_lstm_attributes(rng)

    def build_graph(length, *inputs):
        # Beyond `length`, TensorFlow initializes only the cs and h outputs.
        result = add_raw_op(name, length, *inputs, **attrs)
        return result.cs, result.h, [gate[:length] for gate in result]

    compare_with_tensorflow(build_graph, np.int64(length), *sample_lstm_inputs(rng, 5))


@covers("BlockLSTM")
def test_lstm_with_data_dependent_sequence_length(rng):
    x, *weights = sample_lstm_inputs(rng, 6)

    def build_graph(x, mask):
        steps = x[mask]
        return add_raw_op("BlockLSTM", add_raw_op("Shape", steps, out_type=np.int64)[0], steps, *weights).h

    compare_with_tensorflow(build_graph, x, np.array([1, 0, 1, 1, 0, 1], bool), shapes=["static"])


@covers("GRUBlockCell")
@repeat_with_seeds(2)
def test_gru_cell(rng):
    batch_size, input_size, unit_count = rng.integers(1, 6, 3)
    shapes = (
        (batch_size, input_size),
        (batch_size, unit_count),
        (input_size + unit_count, 2 * unit_count),
        (input_size + unit_count, unit_count),
        2 * unit_count,
        unit_count,
    )
    compare_with_tensorflow(
        lambda *inputs: add_raw_op("GRUBlockCell", *inputs), *[sample_array(rng, shape) for shape in shapes]
    )
