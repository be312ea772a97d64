"""The registry of kernel cases, and the layers that several of them share."""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tests.network.native.builders import build_test_network
from tfparser.network.layers.nn.convolution import Convolution, DepthwiseConvolution


class KernelCase(NamedTuple):
    build: Callable
    get_tile_size: Callable[[int], int]
    """Maps the vector lane count to the tile size along `n`."""
    step_name: str
    """A substring of the profile name of the step that the case must reach."""

    def build_networks(self, target):
        """Return a network and its inputs for each `n` around the tile edges."""
        tile_size = self.get_tile_size(target.lanes)
        return map(self.build_network, sorted({1, tile_size - 1, tile_size, tile_size + 1, 2 * tile_size + 1} - {0}))

    def build_network(self, n):
        return build_test_network(self.build, np.random.default_rng([zlib.crc32(self.build.__name__.encode()), n]), n)


CASES = {}


def register_case(tile_size=0, *, vector_count=0, step_name=""):
    """Register a case whose tile is `tile_size` elements or `vector_count` vectors wide."""

    def register(build):
        CASES[build.__name__] = KernelCase(build, lambda lanes: tile_size or vector_count * lanes, step_name)
        return build

    return register


def add_epilogue(builder, x):
    """Add an epilogue with a per-channel, a per-pixel, a per-element and a scalar operand."""
    *pixel_shape, channel_count = x.info.sizes
    x = builder.times(
        builder.plus(x, builder.add_random_weights(channel_count)), builder.add_random_input(*pixel_shape, 1)
    )
    return builder.apply("maximum", builder.plus(x, builder.add_random_input(*pixel_shape, channel_count)), -1)


def add_convolution(builder, x, window, output_count, stride=1, dilation=1, padding="same", groups=1):
    filter = builder.add_random_weights(*window, x.info.shape[-1] // groups, output_count)
    return builder.add(Convolution((stride,) * len(window), (dilation,) * len(window), padding), x, filter)


def add_depthwise(builder, x, window=(3, 3), stride=1, dilation=1, multiplier=1):
    filter = builder.add_random_weights(*window, x.info.shape[-1], multiplier)
    return builder.add(DepthwiseConvolution((stride, stride), (dilation, dilation), "same"), x, filter)
