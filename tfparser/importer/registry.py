"""The handler registry: op name -> handler.

A handler's signature is its op's schema. After the builder come the inputs, by position: `x: Slot` for one tensor, and
`*values: Slot` where the count varies. Attributes are keyword-only, with TensorFlow's names and defaults, and a node's
values are checked against their annotations. An attribute that only repeats the inputs' dtype or count may be omitted.
"""

import importlib
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

from ..formats.nodes import Node
from ..network.frozen import frozen
from ..network.graph.ir import Origin, Slot
from ..network.layers.builder import Builder
from ..network.support.errors import Error, require
from .attributes import check_attribute

type Outputs = Slot | Sequence[Slot] | None
HandlerFunction = TypeVar("HandlerFunction", bound=Callable[..., Outputs])

_HANDLERS_PACKAGE = "tfparser.handlers"
FAMILIES: list[str] = [
    # Modules of `_HANDLERS_PACKAGE`, most used first. Each is imported when an op is not found in those before it.
    "tensor.basic",
    "math.elementwise",
    "tensor.shapes",
    "tensor.layout",
    "math.reduction",
    "nn.activations",
    "nn.convolution",
    "nn.normalization",
    "math.matmul",
    "nn.pooling",
    "image.resize",
    "quantization.fake_quant",
    "control_flow.structured",
    "stateful.variables",
    "control_flow.lists",
    "nn.fused",
    "stateful.lookup",
    "tensor.indexing",
    "tensor.sparse",
    "stateful.updates",
    "tensor.ragged",
    "math.linear_algebra",
    "math.random",
    "quantization.conversion",
    "signal",
    "image.detection",
    "quantization.quantized_ops",
    "nn.recurrent",
    "image.decode",
    "strings.text",
    "strings.example_parsing",
    "nn.ctc",
]


@frozen
class Handler:
    function: Callable[..., Outputs]
    outputs: tuple[str, ...]
    """The op's output names, which nodes inside functions refer to. Required only if there are several.

    A list of tensors is written `name*attribute`, where the attribute holds its length or its dtypes.
    """

    @cached_property
    def signature(self) -> inspect.Signature:
        try:
            return inspect.signature(self.function, eval_str=True)
        except NameError:  # An annotation refers to a name that is imported only for type checking.
            return inspect.signature(self.function)

    @cached_property
    def family(self) -> str | None:
        """The entry of `FAMILIES` that defines this handler, or None for a user's handler."""
        module = str(getattr(self.function, "func", self.function).__module__)
        return module.removeprefix(f"{_HANDLERS_PACKAGE}.") if module.startswith(f"{_HANDLERS_PACKAGE}.") else None

    @cached_property
    def attributes(self) -> dict[str, inspect.Parameter]:
        return {
            name: parameter
            for name, parameter in self.signature.parameters.items()
            if parameter.kind is parameter.KEYWORD_ONLY
        }

    @cached_property
    def input_counts(self) -> range:
        parameters = list(self.signature.parameters.values())[1:]
        positional = [
            parameter
            for parameter in parameters
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        ]
        is_variadic = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)
        return range(
            sum(parameter.default is parameter.empty for parameter in positional),
            1 << 31 if is_variadic else len(positional) + 1,
        )

    def get_output_index(self, name: str, attrs: Mapping[str, Any]) -> int:
        """Return the index of the first tensor of the output `name`, for a node with the attributes `attrs`."""
        if len(self.outputs) < 2:
            return 0
        index = 0
        for output, _, attribute in (output.partition("*") for output in self.outputs):
            if output == name:
                return index
            count = attrs.get(attribute, 0) if attribute else 1
            index += count if isinstance(count, int) else len(count)
        raise Error(f"there is no output named {name!r}")

    def __call__(self, builder: Builder, node: Node, inputs: Sequence[Slot]) -> tuple[Slot, ...]:
        origin = Origin(node.name, node.op)
        previous_origin, builder.origin = builder.origin, origin
        try:
            self._check_input_count(len(inputs))
            outputs = self.function(builder, *inputs, **self._read_attributes(node))
            slots = tuple(outputs) if isinstance(outputs, Iterable) else () if outputs is None else (outputs,)
            # A function call returns a deferred Error for a result that cannot be computed.
            require(all(isinstance(x, (Slot, Error)) for x in slots), "its handler must return slots of the builder")
            return slots
        except Exception as error:
            raise origin.annotate_error(error) from error
        finally:
            builder.origin = previous_origin

    def _check_input_count(self, count: int) -> None:
        if count not in self.input_counts:
            min_count, max_count = self.input_counts[0], self.input_counts[-1]
            expected = (
                min_count
                if min_count == max_count
                else f"at least {min_count}"
                if count < min_count
                else f"at most {max_count}"
            )
            raise Error(f"the number of its inputs must be {expected}, but is {count}")

    def _read_attributes(self, node: Node) -> dict[str, Any]:
        values = {}
        for name, parameter in self.attributes.items():
            if name in node.attrs:
                values[name] = node.attrs[name]
                check_attribute(name, values[name], parameter.annotation)
            elif parameter.default is parameter.empty:
                raise Error(f"the attribute {name!r} is missing")
        return values


_table: dict[str, Handler] = {}


def handles(*ops: str, outputs: Sequence[str] = ()) -> Callable[[HandlerFunction], HandlerFunction]:
    """Register the decorated function as the handler of `ops`. A user's handler overrides a built-in one."""

    def register(function: HandlerFunction) -> HandlerFunction:
        handler = Handler(function, tuple(outputs))
        for op in ops:
            if not (handler.family and op in _table):
                _table[op] = handler
        return function

    return register


def find_handler(op: str) -> Handler | None:
    for family in FAMILIES:
        if op in _table:
            break
        importlib.import_module(f"{_HANDLERS_PACKAGE}.{family}")
    return _table.get(op)


def get_all_handlers() -> dict[str, Handler]:
    find_handler("")
    return dict(sorted(_table.items()))
