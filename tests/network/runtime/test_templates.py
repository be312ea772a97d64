"""A network is compiled a bounded number of times, however many shapes it runs on."""

import gc
import tracemalloc
from unittest.mock import Mock

import numpy as np
import pytest
import tensorflow as tf

import tfparser
from tests.network.native.builders import FeedingBuilder
from tests.network.native.case_builders import add_convolution
from tests.network.native.test_shape_sequences import build_encoder
from tests.reference import assert_close, sample_array, trace_graph
from tfparser.network.backends import templates
from tfparser.network.backends.native.memory import weight_packing


@pytest.fixture
def specialize(monkeypatch):
    monkeypatch.setattr(templates, "specialize_network", mock := Mock(wraps=templates.specialize_network))
    return mock


def test_new_shapes_compile_nothing_and_retain_no_memory(specialize, rng):
    model = tfparser.Model(build_encoder(rng), threads=1)
    x = sample_array(rng, (20, 60, 32))
    model(x)
    tracemalloc.start()
    try:
        for batch_size in range(2, 20):
            for length in range(2, 60):
                model(x[:batch_size, :length])
        gc.collect()
        retained_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert specialize.call_count == 1
    assert retained_bytes < 20_000


def test_templates_share_packed_weights(monkeypatch, rng):
    monkeypatch.setattr(weight_packing, "allocate_weights", allocate := Mock(wraps=weight_packing.allocate_weights))
    model = tfparser.Model(build_encoder(rng))
    for shape in [(3, 19, 32), (1, 7, 32), (1, 200, 32), (9, 2, 32)]:
        model(sample_array(rng, shape))
    assert allocate.call_count == 4


def test_limit_applies_to_each_binding_and_names_the_node(rng):
    graph_def, outputs = trace_graph(
        lambda x: tf.matmul(x, x, transpose_b=True, name="scores"), sample_array(rng, (9, 16)), shapes="dynamic"
    )
    model = tfparser.load(graph_def, outputs=outputs, limits=tfparser.Limits(tensor_bytes=1 << 20))
    model(sample_array(rng, (100, 16)))
    with pytest.raises(tfparser.Error, match=r"'scores'.*tensor_bytes"):
        model(sample_array(rng, (600, 16)))
    assert model(sample_array(rng, (101, 16))).shape == (101, 101)


def test_loop_with_a_growing_cache_compiles_its_body_once(specialize, rng):
    weights = sample_array(rng, (32, 32)) / 6

    def generate(cache):
        def append_row(step, cache):
            scores = tf.matmul(cache[-1:] @ weights, cache, transpose_b=True) / tf.cast(tf.shape(cache)[0], tf.float32)
            return step + 1, tf.concat([cache, tf.tanh(tf.nn.softmax(scores) @ cache @ weights)], 0)

        invariants = (tf.TensorShape([]), tf.TensorShape([None, 32]))
        return tf.while_loop(lambda step, _: step < 70, append_row, (0, cache), invariants)[1]

    x = sample_array(rng, (2, 32))
    graph_def, outputs = trace_graph(generate, x)
    assert_close(tfparser.load(graph_def, outputs=outputs)(x), generate(tf.constant(x)).numpy())
    assert specialize.call_count <= 3


def test_large_image_is_row_tiled_on_its_first_run(rng):
    builder = FeedingBuilder(rng)
    expanded = add_convolution(builder, builder.input("x", (1, None, None, 1)), (3, 3), 64)
    model = tfparser.Model(builder.build([add_convolution(builder, builder.apply("abs", expanded), (1, 1), 1)]))
    model(sample_array(rng, (1, 20, 30, 1)))
    x = sample_array(rng, (1, 600, 700, 1))
    tracemalloc.start()
    try:
        y = model(x)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 64 * x.nbytes / 4
    np.testing.assert_array_equal(y[:, :19, :29], model(x[:, :20, :30])[:, :19, :29])
