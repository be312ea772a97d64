"""The rewrite driver: sharing, inputs, subgraphs, rule priority and debug logging."""

import logging

import numpy as np
import pytest

from tests.network.passes.checking import (
    add_convolution,
    build_network,
    create_per_channel_constant,
    format_layer_kinds,
    optimize_and_check,
)
from tfparser.handlers.composites import transpose
from tfparser.network.graph.tensor_info import TensorInfo
from tfparser.network.layers.builder import Builder
from tfparser.network.layers.control_flow.structured import If
from tfparser.network.layers.math.elementwise import Elementwise
from tfparser.network.layers.math.random import RandomUniform
from tfparser.network.passes import optimize_network
from tfparser.network.passes.rewriter import _rules
from tfparser.network.passes.specialize import specialize_network


def test_unchanged_network_is_returned_as_same_object():
    network = build_network(add_convolution)
    assert optimize_network(network) is network


def test_layers_upstream_of_rewrite_are_shared():
    network = build_network(lambda builder, x: builder.times(add_convolution(builder, x), 1))
    assert optimize_network(network).outputs["0"].layer in network.layers


def test_unused_inputs_and_defaults_are_kept():
    builder = Builder()
    x, _ = builder.input("x", [2]), builder.input("unused", [2])
    network = optimize_network(builder.build([builder.input("y", [2], default=builder.times(x, 1))]))
    assert list(network.inputs) == ["x", "unused", "y"]
    assert network.inputs["y"].layer.inputs == (network.inputs["x"],)


def test_random_layers_are_neither_merged_nor_duplicated():
    def add_layers(builder, x):
        first, second = (builder.add(RandomUniform(x.info.dtype), [4]) for _ in range(2))
        return builder.plus(builder.times(first, 1), first), second

    assert format_layer_kinds(optimize_network(build_network(add_layers))) == "RandomUniform RandomUniform add"


def test_subgraphs_are_optimized():
    branches = (
        build_network(lambda builder, x: builder.times(x, 1), [2]),
        build_network(lambda builder, x: builder.apply("power", x, 2), [2]),
    )
    network = optimize_and_check(
        lambda builder, x, y: builder.add(If(branches), builder.apply("less", y, 0), x, x), [2], []
    )
    assert [format_layer_kinds(branch) for branch in network.outputs["0"].layer.descriptor.networks] == ["", "square"]


def test_a_permute_sinks_through_a_chain_longer_than_the_recursion_limit():
    def add_layers(builder, x):
        x = transpose(builder, x, [1, 0])
        for _ in range(2000):
            x = builder.apply("tanh", x)
        return transpose(builder, x, [1, 0])

    assert "Permute" not in format_layer_kinds(optimize_network(build_network(add_layers, (2, 3))))


def test_specializations_share_folded_weights():
    def add_layers(builder, x):
        y = transpose(builder, transpose(builder, add_convolution(builder, x, 8), [0, 3, 1, 2]), [0, 2, 3, 1])
        return builder.times(y, create_per_channel_constant(0, 8))

    network = build_network(add_layers, (None, 5, 5, 4))
    networks = [specialize_network(network, {"x0": TensorInfo((batch, 5, 5, 4), np.float32)}) for batch in (1, 2)]
    first, second = (network.outputs["0"].layer.inputs[1].info.value for network in networks)
    assert first is second


@pytest.mark.parametrize(
    ("kind", "expected_modules"),
    [
        ("add", ["activations", "fold_scale", "algebraic_simplify"]),
        (Elementwise, ["algebraic_simplify", "sink_transpose", "sink_resize", "sink_reshape"]),
    ],
)
def test_rule_priority_is_independent_of_module_names(kind, expected_modules):
    assert [rule.__module__.rpartition(".")[2] for rule in _rules[kind]] == expected_modules


def test_debug_log_has_fired_rules_and_ir_of_each_iteration(caplog):
    network = build_network(lambda builder, x: builder.apply("power", x, 2))
    with caplog.at_level(logging.DEBUG, "tfparser.passes"):
        optimized = optimize_network(network)
    assert caplog.messages == [
        f"network before optimization:\n{network}",
        f"expand_small_power rewrote {network.layers[-1]!r}",
        f"network after iteration 1:\n{optimized}",
    ]
