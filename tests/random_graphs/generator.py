"""Seeded random graphs with shared values, function calls, and version 1 and 2 control flow."""

import math
from typing import NamedTuple

import numpy as np

import tfparser
from tests.importer.control_flow_versions import use_control_flow_version
from tests.random_graphs.continuous_steps import CHANNEL_COUNTS, STEPS, add_activation, coerce_to_shape, reshape_to_rank
from tests.random_graphs.exact_steps import EXACT_CHANNEL_COUNTS, EXACT_STEPS, sample_counts
from tests.reference import choose_one, run_tensorflow, sample_array, tf
from tfparser.network.graph.tensor_info import are_shapes_compatible

MAX_ELEMENT_COUNT = 40_000
TOLERANCE = 1e-4
"""Relative to max(1, largest magnitude), because values have magnitude near 1 unless they cancel."""


class GraphScope:
    """The tensors that are visible in one scope of a random graph."""

    def __init__(self, rng, tensors, control_inputs, depth=0):
        self.rng, self.tensors, self.control_inputs, self.depth = rng, list(tensors), control_inputs, depth
        self.flag, self.trip_count, self.noise, self.counts = control_inputs

    def sample_bool(self, probability):
        return bool(self.rng.random() < probability)

    def sample_weights(self, shape, fan_in=1):
        return tf.constant(sample_array(self.rng, list(shape)) / np.float32(math.sqrt(fan_in)))

    def create_mask(self, shape):
        """Return a boolean mask that is exact in every implementation, because it compares an input directly."""
        return coerce_to_shape(self.noise, shape) > 0

    def get_dimension(self, x, axis):
        """Return the size of `x` on `axis`, at random as a Shape op or as a Python integer."""
        return tf.raw_ops.Shape(input=x)[axis] if self.sample_bool(0.5) else x.shape[axis]

    def choose_tensor(self, shape):
        """Return an earlier tensor of `shape`, or one that is built from the elements of an earlier tensor."""
        same_shape_tensors = [x for x in self.tensors if x.shape.as_list() == list(shape)]
        return coerce_to_shape(choose_one(self.rng, *(same_shape_tensors or self.tensors)), shape)

    def record_tensor(self, x):
        if x is not None and x.shape.rank and 0 < x.shape.num_elements() <= MAX_ELEMENT_COUNT:
            self.tensors.append(x)

    def add_steps(self, step_count):
        for _ in range(step_count):
            x = self.tensors[-1] if self.sample_bool(0.75) else choose_one(self.rng, *self.tensors)
            if self.depth < 2 and self.sample_bool(0.1):
                self.record_tensor(
                    choose_one(
                        self.rng,
                        add_cond,
                        add_cond,
                        add_switch_case,
                        add_while_loop,
                        add_while_loop,
                        add_rnn,
                        add_rnn,
                        add_function_call,
                    )(self, x)
                )
                continue
            if self.sample_bool(0.1):
                self.record_tensor(choose_one(self.rng, *EXACT_STEPS)(self, x))
                continue
            function, rank = choose_one(self.rng, *STEPS)
            if rank is None or x.shape[-1] <= 256:
                self.record_tensor(function(self, reshape_to_rank(x, rank) if rank else x))
        return self.tensors[-1]

    def build_nested_scope(self, *tensors, shapes):
        """Add random steps in a new scope that also sees `tensors`, and return results of `shapes`."""
        nested_scope = GraphScope(self.rng, [*self.tensors, *tensors], self.control_inputs, self.depth + 1)
        nested_scope.add_steps(self.rng.integers(4))
        return [
            coerce_to_shape(nested_scope.tensors[-1 - min(i, len(nested_scope.tensors) - 1)], shape)
            for i, shape in enumerate(shapes)
        ]


def add_cond(scope, x):
    shapes = [x.shape, choose_one(scope.rng, x.shape, [3])][: scope.rng.integers(1, 3)]
    predicate = choose_one(
        scope.rng, scope.flag, scope.flag, ~scope.flag, scope.trip_count > 1, scope.noise[scope.rng.integers(9)] > 0
    )
    results = tf.cond(predicate, *[lambda: scope.build_nested_scope(x, shapes=shapes)] * 2)
    results = tf.nest.flatten(results)
    for result in results[1:]:
        scope.record_tensor(result)
    return results[0]


def add_switch_case(scope, x):
    return tf.switch_case(scope.trip_count, [lambda: scope.build_nested_scope(x, shapes=[x.shape])[0]] * 3)


def add_function_call(scope, x):
    return tf.function(lambda x: scope.build_nested_scope(x, shapes=[x.shape])[0], autograph=False)(x)


def add_while_loop(scope, x):
    start, stride = choose_one(scope.rng, (0, 1), (0, 1), (1, 2))
    limit = choose_one(scope.rng, 0, 1, 2, 3, 4, scope.trip_count, scope.trip_count)

    def body(iteration, value, total):
        (next_value,) = scope.build_nested_scope(value + tf.cast(iteration, tf.float32) * 0.1, shapes=[value.shape])
        return iteration + stride, tf.tanh(next_value * 0.5), total + tf.reduce_mean(value)

    _, last, total = tf.while_loop(lambda iteration, *_: iteration < limit, body, [start, x, 0.0])
    return last + total if scope.sample_bool(0.3) else last


def add_rnn(scope, x):
    sequence = reshape_to_rank(x, 3)
    sequence = (tf.transpose(sequence, [1, 0, 2]) if scope.sample_bool(0.6) else sequence)[:12, :20, :80]
    (length, batch, input_size), unit_count = sequence.shape, choose_one(scope.rng, *CHANNEL_COUNTS)
    is_reversed, is_masked, is_concatenated = (scope.sample_bool(0.3) for _ in range(3))
    weights = scope.sample_weights([input_size + unit_count, 2 * unit_count], fan_in=2 * (input_size + unit_count))
    rows = tf.TensorArray(tf.float32, length, clear_after_read=False).unstack(sequence)
    results = tf.TensorArray(tf.float32, **choose_one(scope.rng, {"size": length}, {"size": 0, "dynamic_size": True}))
    lengths = (tf.range(batch) + scope.trip_count) % (length + 1)

    def body(iteration, state, results):
        row = choose_one(
            scope.rng, rows.read, rows.read, rows.read, lambda t: sequence[t], lambda t: tf.gather(sequence, t)
        )(length - 1 - iteration if is_reversed else iteration)
        row = add_activation(scope, row) if scope.sample_bool(0.3) else row
        gates = (
            tf.concat([row, state], 1) @ weights
            if is_concatenated
            else row @ weights[:input_size] + state @ weights[input_size:]
        )
        gate, candidate = tf.split(gates + scope.sample_weights([2 * unit_count]), 2, 1)
        next_value = tf.sigmoid(gate) * tf.tanh(candidate) + (1 - tf.sigmoid(gate)) * state
        if is_masked:
            next_value = tf.compat.v1.where(iteration < lengths, next_value, state)
        if scope.sample_bool(0.2):
            next_value = tf.tanh(0.5 * scope.build_nested_scope(row, next_value, shapes=[state.shape])[0])
        return iteration + 1, next_value, results.write(iteration, next_value)

    initial_state = (
        tf.zeros([batch, unit_count]) if scope.sample_bool(0.6) else scope.choose_tensor([batch, unit_count])
    )
    _, state, results = tf.while_loop(lambda iteration, *_: iteration < length, body, [0, initial_state, results])
    stacked = results.stack()
    stacked.set_shape([length, batch, unit_count])
    return choose_one(scope.rng, state, stacked, stacked, stacked[-1])


class Case(NamedTuple):
    graph_def: object
    feeds: dict
    outputs: list


def create_random_case(seed):
    rng = np.random.default_rng(seed)
    height = int(rng.integers(1, 26))
    image_shape = [
        choose_one(rng, 1, 1, 2, 3),
        height,
        choose_one(rng, height, int(rng.integers(1, 34))),
        choose_one(rng, 3, *CHANNEL_COUNTS),
    ]
    feeds = {
        "y:0": sample_array(rng, rng.integers(1, 9, rng.integers(1, 4))),
        "x:0": sample_array(
            rng, choose_one(rng, image_shape, image_shape, image_shape, image_shape[1:], image_shape[2:])
        ),
        "flag:0": np.array(rng.random() < 0.5),
        "trip_count:0": np.array(rng.integers(4), np.int32),
        "noise:0": sample_array(rng, [37]),
        "counts:0": sample_counts(rng, [1, *rng.integers(6, 29, 2), choose_one(rng, *EXACT_CHANNEL_COUNTS)]),
    }
    if feeds["x:0"].ndim == 4 and rng.random() < 0.3:
        feeds["x:0"] = sample_counts(rng, image_shape) / 4
    with use_control_flow_version(choose_one(rng, 1, 2)), tf.Graph().as_default() as graph:
        inputs = [tf.compat.v1.placeholder(x.dtype, x.shape, name[:-2]) for name, x in feeds.items()]
        scope = GraphScope(rng, inputs[:2], inputs[2:])
        last = scope.add_steps(rng.integers(2, 11))
        others = [x for x in scope.tensors[2:-1] if not x.consumers() or scope.sample_bool(0.1)]
        outputs = [tf.identity(x).name for x in (last, choose_one(rng, *EXACT_STEPS)(scope, last), *others)]
    graph_def = graph.as_graph_def()
    shape_kind = choose_one(rng, "static", "static", "dynamic", "unranked")
    for node in graph_def.node[:2]:
        shape = {
            "static": feeds[f"{node.name}:0"].shape,
            "dynamic": [None] * feeds[f"{node.name}:0"].ndim,
            "unranked": None,
        }
        node.attr["shape"].shape.CopyFrom(tf.TensorShape(shape[shape_kind]).as_proto())
    if rng.random() < 0.3:
        nodes = [graph_def.node[int(index)] for index in rng.permutation(len(graph_def.node))]
        graph_def = tf.compat.v1.GraphDef(node=nodes, library=graph_def.library, versions=graph_def.versions)
    return Case(graph_def, feeds, outputs)


def find_differences(case, expected_outputs, backend):
    """Return a message for each output on `backend` that differs from TensorFlow's `expected_outputs`."""
    model = tfparser.load(case.graph_def, inputs=list(case.feeds), outputs=case.outputs, backend=backend)
    differences = []
    for results in (model.run(case.feeds), model.run(case.feeds)):
        for name, expected in zip(case.outputs, expected_outputs):
            actual = results[name]
            if (actual.dtype, actual.shape) != (expected.dtype, expected.shape) or not are_shapes_compatible(
                model.outputs[name].shape, expected.shape
            ):
                differences.append(
                    f"{name} is {actual.dtype}{actual.shape}, inferred as {model.outputs[name]}, not {expected.shape}"
                )
            elif not (error := np.abs(actual - expected).max() / max(1, np.abs(expected).max())) <= TOLERANCE:
                differences.append(f"{name} has a relative error of {error:.2g}")
    return sorted(set(differences))


def compute_expected(case):
    return run_tensorflow(case.graph_def, case.feeds, case.outputs)
