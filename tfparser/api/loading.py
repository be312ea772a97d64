"""`load` and `parse`: convert any supported source to a Model or a Network."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from ..formats.sources import Source, read_source
from ..network.graph.ir import Network
from ..network.graph.tensor_info import Shape, merge_shapes
from ..network.passes.analysis.determinism import analyze_determinism
from ..network.passes.specialize import refine_input_shapes
from ..network.runtime.model import Model
from ..network.support.errors import Error, require, suggest_names
from ..network.support.forking import defer_forks
from ..network.support.limits import Limits, get_current_limits

Names = str | Iterable[str] | None
Shapes = Mapping[str, Sequence[int | None] | None] | None


def load(
    source: Any,
    *,
    inputs: Names = None,
    outputs: Names = None,
    shapes: Shapes = None,
    constants: Mapping[str, Any] | None = None,
    signature: str | None = None,
    tags: Names = None,
    checkpoint: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    limits: Limits | None = None,
    backend: str = "native",
    threads: int | None = None,
) -> Model:
    """Return a runnable Model for `source`. See `parse` for the reading options.

    `backend` is "native" or "numpy". `threads` defaults to the number of cores that this process may use.
    """
    network = parse(
        source,
        inputs=inputs,
        outputs=outputs,
        shapes=shapes,
        constants=constants,
        signature=signature,
        tags=tags,
        checkpoint=checkpoint,
        seed=seed,
        limits=limits,
    )
    return Model(network, backend, threads, limits)


def parse(
    source: Any,
    *,
    inputs: Names = None,
    outputs: Names = None,
    shapes: Shapes = None,
    constants: Mapping[str, Any] | None = None,
    signature: str | None = None,
    tags: Names = None,
    checkpoint: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    limits: Limits | None = None,
) -> Network:
    """Return the network of `source`: a .pb, .pbtxt, .meta or .tfnet file, a SavedModel, bytes or a GraphDef.

    The graph is cut at `inputs` and `outputs`, which are detected by default. `shapes` overrides the declared shapes
    of inputs, and `constants` fixes tensors to values. `signature`, `tags` and `checkpoint` select the parts of a
    SavedModel or a .meta file. `seed` makes random ops reproducible.
    """
    network = read_network(source, inputs, outputs, shapes, constants, signature, tags, checkpoint, seed, limits)
    with (limits or get_current_limits()).activate():
        for message in analyze_determinism(network).warnings:
            warnings.warn(message, skip_file_prefixes=(os.path.dirname(os.path.dirname(__file__)),))
    return network


def read_network(
    source: Any,
    inputs: Names = None,
    outputs: Names = None,
    shapes: Shapes = None,
    constants: Mapping[str, Any] | None = None,
    signature: str | None = None,
    tags: Names = None,
    checkpoint: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    limits: Limits | None = None,
) -> Network:
    """Return the result of `parse`, without issuing its warnings."""
    _check_type("limits", limits, Limits, "a tfparser.Limits")
    _check_type("constants", constants, Mapping, "a dict from tensor names to values")
    if not (seed is None or (isinstance(seed, Integral) and seed >= 0)):
        raise Error(f"seed must be a non-negative integer, not {seed!r}")
    input_names, output_names = normalize_names(inputs, "inputs"), normalize_names(outputs, "outputs")
    input_shapes = _normalize_shapes(shapes)
    with defer_forks(), (limits or get_current_limits()).activate():
        content = read_source(source, signature=signature, tags=tags, checkpoint=checkpoint)
        if isinstance(content, Network):
            options = (inputs, outputs, constants or None, signature, tags, checkpoint)
            require(
                all(option is None for option in options),
                "a .tfnet file is already cut and frozen, so it takes no reading option but shapes: "
                "convert the original model again",
            )
            network = _refine_saved_shapes(content, input_shapes)
        else:
            from ..importer.parser import Parser  # Imported on demand: a .tfnet file loads without the importer.

            network = Parser(content, input_names, output_names, input_shapes, constants).build_network()
            del content  # Release the source graph and its weights.
            if output_names and len(set(output_names)) < len(output_names):
                network = replace(network, output_order=tuple(output_names))
    return network if seed is None else replace(network, seed=int(seed))


def read_content(source: Any, options: Mapping[str, Any]) -> Source | Network:
    """Read `source` without converting it. `options` are keyword arguments of `load`."""
    return read_source(source, **{name: options.get(name) for name in ("signature", "tags", "checkpoint")})


def _check_type(argument_name: str, value: object, expected_type: type, description: str) -> None:
    """Raise Error unless `value` is None or an instance of `expected_type`."""
    if not (value is None or isinstance(value, expected_type)):
        raise Error(f"{argument_name} must be {description}, not {type(value).__name__}")


def normalize_names(names: Names, argument_name: str) -> list[str] | None:
    if names is None:
        return None
    _check_type(argument_name, names, Iterable, "a list of names")
    return [names] if isinstance(names, str) else list(names)


def _normalize_shapes(shapes: Shapes) -> dict[str, Shape | None]:
    _check_type("shapes", shapes, Mapping, "a dict from input names to shapes")
    return {name: None if shape is None else _normalize_shape(name, shape) for name, shape in (shapes or {}).items()}


def _normalize_shape(name: str, shape: Any) -> Shape:
    sizes = list(shape) if isinstance(shape, Iterable) else [""]
    if not all(size is None or (isinstance(size, Integral) and -1 <= int(size) < 1 << 63) for size in sizes):
        raise Error(f"the shape of {name!r} must be a list of sizes, with None for a dynamic one, not {shape!r}")
    return tuple([None if size is None or size == -1 else int(size) for size in sizes])


def _refine_saved_shapes(network: Network, shapes: Mapping[str, Shape | None]) -> Network:
    """Merge `shapes` into the saved input shapes. They cannot be overridden: constant folding has relied on them."""
    infos = {}
    for name_or_alias, shape in shapes.items():
        name = name_or_alias if name_or_alias in network.inputs else network.aliases.get(name_or_alias, name_or_alias)
        if name not in network.inputs:
            raise Error(f"the model has no input {name_or_alias!r}{suggest_names(str(name_or_alias), network.inputs)}")
        info = network.inputs[name].info
        infos[name] = info.with_shape(merge_shapes(info.shape, shape, f"the saved and the requested shape of {name!r}"))
    return refine_input_shapes(network, infos) if infos else network
