"""The work of compiling an unrolled RNN is linear in its length. Operations are counted, never timed."""

import itertools
import sys

import numpy as np

import tfparser
from tfparser.network.backends.native.memory.planner import assign_buffer_offsets
from tfparser.network.backends.native.memory.views import Buffer
from tfparser.network.layers.math.matmul import MatMul
from tfparser.network.layers.tensor.layout import Concat
from tfparser.network.layers.tensor.slicing import Slice


def count_operations(function, *arguments):
    """Return the number of Python calls and loop iterations in `function(*arguments)`."""
    monitoring, counter = sys.monitoring, itertools.count()
    tool, events = monitoring.PROFILER_ID, monitoring.events
    monitoring.use_tool_id(tool, "count_operations")
    try:
        for event in (events.PY_START, events.JUMP):
            monitoring.register_callback(tool, event, lambda *_: next(counter))
        monitoring.set_events(tool, events.PY_START | events.JUMP)
        function(*arguments)
    finally:
        monitoring.set_events(tool, 0)
        monitoring.free_tool_id(tool)
    return next(counter)


def run_unrolled_rnn(step_count, batch_size, input_step_count, is_bidirectional=False):
    """A backward pass keeps every state of the forward pass live."""
    builder, weights = tfparser.Builder(), np.eye(16, dtype="f")
    x = builder.input("x", (input_step_count * batch_size, 16))
    sequence = [
        builder.add(Slice(starts=(step * batch_size, 0), sizes=(batch_size, 16), steps=(1, 1)), x)
        for step in range(step_count)
    ]
    for _ in range(1 + is_bidirectional):
        states = [sequence[0]]
        for step_input in sequence[1:]:
            products = builder.add(MatMul(), step_input, weights), builder.add(MatMul(), states[-1], -weights)
            states.append(builder.apply("tanh", builder.plus(*products)))
        sequence = states[::-1]
    tfparser.Model(builder.build([builder.add(Concat(0), *sequence, x)]), threads=1)(np.zeros(x.info.sizes, "f"))


def test_operations_are_linear_in_the_number_of_live_tensors():
    _, short, long = (count_operations(run_unrolled_rnn, count, 1, count, True) for count in (10, 40, 320))
    assert long < 8.4 * short


def test_operations_for_one_step_do_not_depend_on_the_length_of_the_input():
    _, short, long = (count_operations(run_unrolled_rnn, 60, 128, count) for count in (60, 60, 3000))
    assert long < 1.2 * short


def test_buffer_assignment_does_not_scan_gaps_that_are_too_small():
    def create_live_ranges(count):
        fragmented = {Buffer(64): (0, 1 if index % 2 else 0) for index in range(count)}
        return fragmented | {Buffer(128): (1, 1) for _ in range(count)}

    short, long = (count_operations(assign_buffer_offsets, create_live_ranges(count)) for count in (200, 2000))
    assert long < 15 * short
