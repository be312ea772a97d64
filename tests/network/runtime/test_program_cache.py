"""A Model's memory stays bounded over input sizes, and its weights are not packed again for each."""

import gc
import tracemalloc
import weakref
from unittest.mock import Mock

import numpy as np
import pytest

import tfparser
from tests.reference import BACKENDS, sample_array
from tfparser.network.backends import program_cache, templates
from tfparser.network.backends.native.memory import weight_packing
from tfparser.network.graph.source_ops import ShapeOf
from tfparser.network.layers.control_flow.structured import If
from tfparser.network.layers.math.matmul import MatMul
from tfparser.network.layers.math.reduction import Reduce
from tfparser.network.layers.strings.lookup import LookupTableFind
from tfparser.network.layers.subgraph import SubgraphBuilder
from tfparser.network.layers.tensor.shapes import BroadcastTo, Reshape

MEGABYTE = 1 << 20


class FakeProgram:
    def __init__(self, own_bytes=0, shared_bytes=0):
        self.allocations = {object(): own_bytes, "shared": shared_bytes}

    def get_allocations(self):
        return self.allocations


@pytest.mark.parametrize(
    ("own_bytes", "shared_bytes", "expected_count"),
    [
        (0, 0, program_cache._MAX_PROGRAM_COUNT),
        (32 * MEGABYTE, 0, 4),
        (8 * MEGABYTE, 64 * MEGABYTE, 8),
        (0, 1 << 40, 256),
    ],
)
def test_cache_keeps_the_most_recently_used_programs_within_its_bounds(own_bytes, shared_bytes, expected_count):
    cache, live_programs = program_cache.ProgramCache(tfparser.Builder().build([])), weakref.WeakSet()

    def get_program(key):
        live_programs.add(program := cache.get(key, lambda: FakeProgram(own_bytes, shared_bytes)))
        cache.trim()
        return program

    frequent_program = get_program("frequent")
    for key in range(300):
        get_program(key)
        assert get_program("frequent") is frequent_program
    assert len(live_programs) == expected_count


def test_idle_programs_may_hold_twice_the_weights(monkeypatch):
    monkeypatch.setattr(program_cache, "_MAX_BYTES", 0)
    builder = tfparser.Builder()
    cache = program_cache.ProgramCache(builder.build([builder.constant(np.ones(MEGABYTE, np.uint8))]))
    live_programs = weakref.WeakSet()
    for key in range(9):
        live_programs.add(cache.get(key, lambda: FakeProgram(MEGABYTE)))
        cache.trim()
    assert len(live_programs) == 3


def measure_retained_bytes(model, feeds):
    """Return the bytes that remain allocated by all runs but the first."""
    model(*feeds[0])
    tracemalloc.start()
    try:
        for inputs in feeds[1:]:
            model(*inputs)
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def add_dense_layers(builder, x):
    for _ in range(2):
        x = builder.apply("abs", builder.add(MatMul(), x, np.eye(32, dtype="f")))
    return builder.add(MatMul(), x, np.ones((32, 1), "f"))


def add_interpreted_layer(builder, x, shape):
    return builder.cast(add_dense_layers(builder, x), np.float64)


def add_dynamic_partition(builder, x, shape):
    return add_dense_layers(builder, builder.add(Reshape(), builder.add(BroadcastTo(), x, shape), [-1, 32]))


def add_folded_constant(builder, x, shape):
    return builder.plus(x, builder.apply("exp", builder.add(BroadcastTo(), np.float32(1), builder.add(ShapeOf(), x))))


def wrap_in_branch(add_layers):
    def add_branch(builder, x, shape):
        branches = [SubgraphBuilder() for _ in range(2)]
        closures = [
            branch.build_closure([add_layers(branch, branch.capture(x), branch.capture(shape))]) for branch in branches
        ]
        return If.add(builder, builder.apply("greater", builder.add(Reduce("sum", False), x, [0, 1]), 0), closures)[0]

    return add_branch


@pytest.mark.parametrize("is_in_branch", [False, True])
@pytest.mark.parametrize(
    ("add_layers", "backend"),
    [(add_interpreted_layer, "native"), (add_dynamic_partition, "native"), (add_folded_constant, "numpy")],
)
def test_memory_is_bounded_over_input_sizes(monkeypatch, add_layers, backend, is_in_branch):
    monkeypatch.setattr(program_cache, "_MAX_BYTES", MEGABYTE)
    builder = tfparser.Builder()
    x, shape = builder.input("x", (None, 32)), builder.input("shape", (2,), np.int32)
    output = (wrap_in_branch(add_layers) if is_in_branch else add_layers)(builder, x, shape)
    model = tfparser.Model(builder.build([output]), backend, threads=1)
    feeds = [(np.ones((row_count, 32), "f"), [row_count, 32]) for row_count in range(2400, 2400 + 6 * 9, 6)]
    assert measure_retained_bytes(model, feeds) < 1.5 * MEGABYTE


def test_programs_share_the_index_of_a_lookup_table():
    builder, keys = tfparser.Builder(), np.arange(5000)
    model = tfparser.Model(
        builder.build([builder.add(LookupTableFind(), keys, keys, builder.input("x", (None,), np.int64), np.int64(0))])
    )
    assert measure_retained_bytes(model, [(keys[:size],) for size in range(1, 10)]) < MEGABYTE / 2


def test_partitions_in_use_stay_cached_beyond_the_budget(monkeypatch):
    monkeypatch.setattr(program_cache, "_MAX_BYTES", 0)
    monkeypatch.setattr(templates, "specialize_network", specialize := Mock(wraps=templates.specialize_network))
    builder = tfparser.Builder()
    x, shape = builder.input("x", (None, 32)), builder.input("shape", (2,), np.int32)
    for _ in range(3):
        x = add_dynamic_partition(builder, x, shape)
    model = tfparser.Model(builder.build([x]), threads=1)
    for _ in range(3):
        model(np.ones((60, 32), "f"), [60, 32])
    assert specialize.call_count == 1 + 3  # The network, and each of its partitions.


@pytest.mark.parametrize("backend", BACKENDS)
def test_deleting_a_model_frees_its_programs_without_the_garbage_collector(backend):
    builder = tfparser.Builder()
    output = add_dynamic_partition(builder, builder.input("x", (None, 32)), builder.input("shape", (2,), np.int32))
    model = tfparser.Model(builder.build([output]), backend, threads=1)
    model(np.ones((60, 32), "f"), [60, 32])
    cache = weakref.ref(model._specializer.cache)
    gc.disable()
    try:
        del model
        assert cache() is None
    finally:
        gc.enable()


def test_new_sizes_reuse_packed_weights_and_give_the_same_bits(rng, monkeypatch):
    builder = tfparser.Builder()
    network = builder.build([builder.add(MatMul(), builder.input("x", (None, 384)), sample_array(rng, (384, 384)))])
    inputs = [sample_array(rng, (row_count, 384)) for row_count in (1, 2, 3, 4, 5, 9, 100)]
    expected = [tfparser.Model(network, threads=1)(x).tobytes() for x in inputs]
    monkeypatch.setattr(weight_packing, "pack_into", pack_into := Mock(wraps=weight_packing.pack_into))
    model = tfparser.Model(network, threads=1)
    assert [model(x).tobytes() for x in inputs] == expected
    assert pack_into.call_count <= 3
