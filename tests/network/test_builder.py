"""A Builder infers, folds and merges layers as they are added."""

import numpy as np
import pytest

from tfparser import Builder, Error, Model
from tfparser.network.graph.ir import Origin
from tfparser.network.graph.source_ops import ShapeOf
from tfparser.network.layers.builder import clone_network
from tfparser.network.layers.math.random import RandomUniform
from tfparser.network.layers.tensor.indexing import Gather
from tfparser.network.layers.tensor.layout import Tile


def test_constants_fold_unless_they_would_grow_large():
    builder = Builder()
    assert builder.plus(builder.constant([1, 2]), 1).info.value.tolist() == [2, 3]
    large = builder.add(Tile(), [1.0, 2.0], [1 << 20])
    assert (large.info.value, large.info.shape) == (None, (2 << 20,))


def test_static_sizes_of_a_dynamic_shape_fold():
    builder = Builder()
    shape = builder.add(ShapeOf(), builder.input("x", (None, 7)))
    assert [builder.add(Gather(0), shape, axis).info.value for axis in (0, 1)] == [None, 7]


def test_equal_layers_are_merged_unless_they_are_random():
    builder = Builder()
    x, noise = builder.input("x", (3,)), RandomUniform(np.dtype("f"))
    assert builder.times(x, 2) == builder.times(x, 2) != builder.times(x, 3)
    assert builder.add(noise, [3]) != builder.add(noise, [3])


def test_build_keeps_unused_inputs_and_removes_dead_layers():
    builder = Builder()
    x, unused = builder.input("x", ()), builder.input("unused", ())
    builder.apply("exp", unused)
    network = builder.build({"y": builder.apply("abs", x)})
    assert (list(network.inputs), len(network.layers)) == (["x", "unused"], 3)


def test_constant_copies_a_writable_array():
    builder, weights = Builder(), np.ones(2, "f")
    model = Model(builder.build([builder.times(builder.input("x", (2,)), weights)]), "numpy")
    weights[:] = 5
    assert model([1, 2]).tolist() == [1, 2]


def test_inline_binds_some_inputs_and_adopts_the_others():
    inner_builder, builder = Builder(), Builder()
    scaled = inner_builder.build(
        {"y": inner_builder.times(inner_builder.input("x", None), inner_builder.input("factor", ()))}
    )
    outputs = builder.inline(scaled, {"x": builder.plus(builder.input("a", (2,)), 1)})
    assert outputs["y"].info.shape == (2,)
    assert Model(builder.build(outputs), "numpy").run({"a": [1, 2], "factor": 10})["y"].tolist() == [20, 30]


def test_clone_substitutes_layers_under_their_origin_and_keeps_the_other_fields():
    builder = Builder()
    x = builder.input("x", ())
    with builder.use_origin(Origin("square", "Mul")):
        square = builder.times(x, x)
    network = builder.build([builder.plus(square, 1)], seed=7)
    clone = clone_network(network, lambda copy, layer, inputs: [copy.plus(*inputs)] if layer is square.layer else None)
    assert (Model(network, "numpy")(3), Model(clone, "numpy")(3), clone.seed) == (10, 7, 7)
    assert clone.outputs["0"].layer.inputs[0].layer.origin == square.layer.origin


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda builder, x: builder.plus(x, [1, 2]), r"Add node 'sum': the shapes \[3\] and \[2\] do not broadcast"),
        (lambda builder, x: builder.plus(x, builder.input("y", (3,), "int32")), "one dtype"),
        (lambda builder, x: builder.input("x", ()), "two inputs named 'x'"),
        (lambda builder, x: builder.input("y", (-2,)), "negative size"),
        (lambda builder, x: builder.read_const(x, "the axis"), "the axis must be a constant"),
        (lambda builder, x: builder.build([Builder().input("y", ())]), "another Builder"),
    ],
)
def test_invalid_use_raises_a_descriptive_error(misuse, message):
    builder = Builder()
    x = builder.input("x", (3,))
    with pytest.raises(Error, match=message), builder.use_origin(Origin("sum", "Add")):
        misuse(builder, x)
