"""Generates seeded random feeds, with which `verify` and `bench` run a model without real data."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ..io.image_layouts import infer_input_layout
from ..io.inputs.feed_reader import find_input, get_inputs, get_required_inputs
from ..network.graph.dtypes import BOOL, STRING, Array, get_dtype_kind
from ..network.graph.ir import Network
from ..network.graph.tensor_info import Shape, TensorInfo
from ..network.passes.specialize import refine_input_shapes
from ..network.runtime.feeds import convert_feed
from ..network.support.errors import Error, require
from ..network.support.limits import check_limit

type Feeds = Mapping[str, Any] | Callable[[Network], Mapping[str, Any]] | None
"""The values by input name, or a function that returns them for the loaded network."""

_CANDIDATE_SIZES = (128, 224, 32, 28, 1)
"""The sizes to try for a dynamic dimension other than the batch, in order."""


def complete_feeds(network: Network, feeds: Feeds, seed: int | None) -> tuple[dict[str, Array], list[str]]:
    """Return `feeds` with random values added for the missing required inputs, and the names of those inputs."""
    provided = feeds(network) if callable(feeds) else feeds or {}
    names = {name_or_alias: find_input(network, name_or_alias) for name_or_alias in provided}
    arrays = {
        name: convert_feed(name, provided[name_or_alias], network.inputs[name].info)
        for name_or_alias, name in names.items()
    }
    missing_names = [name for name in get_required_inputs(network) if name not in arrays]
    generator = np.random.default_rng(seed or 0)
    for name in missing_names:
        info = choose_sample_info(network, name)
        require(info.dtype != STRING, f"the string input {name!r} cannot be filled with random values: provide a value")
        require((info.dtype, info.shape) != (BOOL, ()), f"the flag {name!r} has no default: provide true or false")
        arrays[name] = _generate_array(generator, info)
    return arrays, missing_names


def choose_sample_info(network: Network, name: str) -> TensorInfo:
    """Return a static type for the input `name`: batch size 1, and the first candidate size that `network` accepts."""
    info = network.inputs[name].info
    if info.is_static:
        return info
    for shape in _generate_candidate_shapes(network, name):
        with suppress(Error):
            refine_input_shapes(network, {name: info.with_shape(shape)})
            return info.with_shape(shape)
    raise Error(f"the model accepts no default size for the input {name!r} ({info}): provide its value or shape")


def _generate_candidate_shapes(network: Network, name: str) -> Iterator[Shape]:
    declared_shape = network.inputs[name].info.shape
    # Old GraphDefs encode a scalar and an unknown rank alike. Among multiple inputs, such an input is usually a scalar.
    if declared_shape is None and (len(get_inputs(network)) > 1 or network.inputs[name].info.dtype in (BOOL, STRING)):
        yield ()
    if declared_shape is None or (len(declared_shape) > 2 and None in declared_shape[1:]):
        with suppress(Error):
            layout = infer_input_layout(network, name)
            yield from (layout.get_shape(size, size) for size in _CANDIDATE_SIZES)
    for shape in [(None, None), (None,)] if declared_shape is None else [declared_shape]:
        for candidate in _CANDIDATE_SIZES:
            yield tuple((candidate if axis else 1) if size is None else size for axis, size in enumerate(shape))


def _generate_array(generator: np.random.Generator, info: TensorInfo) -> Array:
    """Return floats in [0, 1), or uint8 values in [0, 255]. Other integers are 0 or 1, because they may be indices."""
    check_limit("tensor_bytes", info.nbytes, "a seeded input")
    if get_dtype_kind(info.dtype) in "fc":
        return np.asarray(generator.random(info.sizes, np.float32)).astype(info.dtype)
    return np.asarray(generator.integers(0, 256 if info.dtype == np.uint8 else 2, info.sizes)).astype(info.dtype)
