import numpy as np

from tfparser.network.graph.ir import Origin
from tfparser.network.layers.builder import Builder
from tfparser.network.layers.control_flow.structured import If
from tfparser.network.layers.nn.convolution import Convolution


def test_each_layer_is_one_typed_line():
    builder = Builder()
    image = builder.input("image", (None, 8, 8, 3))
    with builder.use_origin(Origin("conv", "Conv2D")):
        y = builder.add(Convolution((2, 2), (1, 1), "same"), image, np.ones((3, 3, 3, 2), np.float32))
        y = builder.plus(y, [0.1, 2])
    assert str(builder.build({"y": y})).splitlines() == [
        "%image: f32[?,8,8,3] = Input()",
        "%conv: f32[3,3,3,2] = Constant()",
        "%conv.1: f32[?,4,4,2] = Convolution(%image, %conv, strides=(2,2), dilations=(1,1), padding=same)",
        "%conv.2: f32[?,4,4,2] = add(%conv.1, [0.1,2.0])",
        "return y=%conv.2",
    ]


def test_subgraphs_are_indented():
    branch_builder, builder = Builder(), Builder()
    branch = branch_builder.build([branch_builder.apply("exp", branch_builder.input("a", [2]))])
    flag, x = builder.input("flag", [], bool), builder.input("x", [2])
    text = str(builder.build([builder.add(If((branch, branch)), flag, x, x)]))
    assert text.count("\n        %1: f32[2] = exp(%a)\n        return %1\n") == 2


def test_control_characters_in_names_are_escaped():
    builder = Builder()
    text = str(builder.build({"b\n\u202e": builder.input("größe\x1b[2J", [1])}))
    assert text.splitlines() == [r"%größe\x1b[2J: f32[1] = Input()", r"return b\n\u202e=%größe\x1b[2J"]
