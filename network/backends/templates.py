"""Compiles a network once for all input shapes that satisfy the guards of one trace. That program is a template.

Each dynamic axis of size 2 or more becomes a symbol, and equal sizes on the same axis of several inputs share one. If
the trace needs some symbols as constants, it starts again with them fixed. A program without symbols is the last case.

Tracing is deterministic, so the guards of two traces never overlap: the shapes alone decide which program runs, and a
result's bits do not depend on earlier calls.
"""

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from ..graph.dtypes import Array
from ..graph.ir import Compiler, FastPath, Network, Program, ShapeMatcher
from ..graph.symbolic import MIN_SYMBOL_VALUE, Binding, StaticSizeRequired, create_symbol, get_active_binding
from ..graph.tensor_info import TensorInfo, are_shapes_compatible
from ..graph.tracing import Trace
from ..passes.bind_sizes import bind_sizes
from ..passes.specialize import specialize_network

_MAX_SIGNATURE_COUNT = 1024
_MAX_TRACES_PER_SIGNATURE = 64

type _Signature = tuple[tuple[str, Hashable, tuple[int | None, ...]], ...]
"""For each input, its name, static value and shape. In the shape, ~i is symbol i and None is the declared size."""
type CacheLookup = Callable[[Hashable, Callable[[], Program]], Program]


class _TraceResult(NamedTuple):
    """The result for all sizes that `guards` accepts: a template, or the symbols that must be constants."""

    guards: Callable[..., bool]
    get_template: Callable[[], Program | None]
    """A weak reference, as the ProgramCache decides how long a template lives."""
    static_symbols: frozenset[int]


class BoundTemplate(Program):
    """A template with a value for each of its symbols."""

    def __init__(self, template: Program, sizes: tuple[int, ...], match_shapes: ShapeMatcher | None = None) -> None:
        self._template, self._binding, self._match_shapes = template, Binding(sizes), match_shapes

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        with self._binding.activate():
            return self._template(*inputs)

    def get_allocations(self) -> Mapping[Hashable, int]:
        return self._template.get_allocations()

    def create_fast_path(
        self,
        inputs: Sequence[str],
        outputs: Sequence[str],
        flags: Mapping[str, Any],
        match_shapes: ShapeMatcher | None = None,
    ) -> FastPath | None:
        with self._binding.activate():
            return self._template.create_fast_path(inputs, outputs, flags, self._match_shapes)


class TemplateCache:
    """Finds or compiles the program of `network` for given feeds. Without `allow_symbols`, each shape has its own.

    If it is created during a trace, `network` may hold that trace's symbols. Its own are numbered after those.
    """

    def __init__(self, network: Network, compile: Compiler, allow_symbols: bool) -> None:
        self._network, self._compile, self._allow_symbols = network, compile, allow_symbols
        self._declared_shapes = {name: slot.info.shape for name, slot in network.inputs.items()}
        self._outer_symbol_count = len(get_active_binding().values)
        self._results: dict[_Signature, list[_TraceResult]] = {}

    def get_program(
        self, feeds: Mapping[str, Array], static_values: Mapping[str, Hashable], lookup: CacheLookup
    ) -> Program:
        """Return the program that takes `feeds` by position. `lookup` is the ProgramCache method that stores it."""
        outer_sizes = tuple(get_active_binding().values[: self._outer_symbol_count])
        inputs = [(name, static_values.get(name)) for name in feeds]
        shapes = [array.shape for array in feeds.values()]
        while match := self._match_signature(inputs, shapes, outer_sizes):
            signature, sizes, template = match
            if template := template or self._trace(signature, sizes, feeds):
                lookup(weakref.ref(template), lambda: template)  # noqa: B023 (called at once)
                return BoundTemplate(template, sizes, partial(self._match_template, inputs, template))
        key = (self._network, outer_sizes, *zip(inputs, shapes))
        return lookup(key, lambda: self._compile_static(feeds, static_values))

    def _match_signature(
        self, inputs: Sequence[tuple[str, Hashable]], shapes: Sequence[tuple[int, ...]], outer_sizes: tuple[int, ...]
    ) -> tuple[_Signature, tuple[int, ...], Program | None] | None:
        """Return the signature, the symbols' values and the template if it exists; or None if no size is symbolic."""
        static_axes: set[tuple[int, int]] = set()
        while self._allow_symbols:
            symbols: dict[tuple[int, int], int] = {}
            entries = []
            for (name, static_value), shape in zip(inputs, shapes):
                declared, pattern = self._declared_shapes[name], list[int | None](shape)
                for axis, size in enumerate(shape):
                    if declared is not None and declared[axis] is not None:
                        pattern[axis] = None
                    elif size >= MIN_SYMBOL_VALUE and (axis, size) not in static_axes:
                        pattern[axis] = ~symbols.setdefault((axis, size), len(outer_sizes) + len(symbols))
                entries.append((name, static_value, tuple(pattern)))
            signature, sizes = tuple(entries), (*outer_sizes, *[size for _, size in symbols])
            if not sizes:
                break
            for result in self._results.get(signature, ()):
                if result.guards(*sizes) and (result.static_symbols or (template := result.get_template())):
                    break
            else:
                return signature, sizes, None
            if not result.static_symbols:
                return signature, sizes, template
            if min(result.static_symbols) < len(outer_sizes):
                break
            static_axes.update([axis for axis, index in symbols.items() if index in result.static_symbols])
        return None

    def _match_template(
        self, inputs: Sequence[tuple[str, Hashable]], template: Program, arrays: Sequence[Any]
    ) -> tuple[int, ...] | None:
        """The ShapeMatcher of `template`. Unlike in `get_program`, the feeds may contradict the declared shapes."""
        shapes = [getattr(array, "shape", ()) for array in arrays]
        for (name, _), shape in zip(inputs, shapes):
            if not are_shapes_compatible(self._declared_shapes[name], shape):
                return None
        match = self._match_signature(inputs, shapes, ())
        return match[1] if match and match[2] is template else None

    def _trace(self, signature: _Signature, sizes: tuple[int, ...], feeds: Mapping[str, Array]) -> Program | None:
        """Record the result of tracing `signature` with `sizes`, and return the template if there is one."""
        trace, template, static_symbols = Trace(sizes), None, frozenset[int]()
        try:
            with trace.activate():
                infos = {
                    name: TensorInfo(
                        self._create_shape(name, pattern),
                        feeds[name].dtype,
                        None if static_value is None else feeds[name],
                    )
                    for name, static_value, pattern in signature
                }
                template = self._compile(specialize_network(self._network, infos))
        except StaticSizeRequired as requirement:
            static_symbols = requirement.symbols
        except Exception:  # numpy or a custom layer refuses a Dim. Static compilation reports any other error.
            static_symbols = frozenset(range(len(sizes)))
        if len(self._results) >= _MAX_SIGNATURE_COUNT:
            self._results.clear()
        live_results = [x for x in self._results.get(signature, ()) if x.static_symbols or x.get_template()]
        result = _TraceResult(
            trace.compile_guards(), weakref.ref(template) if template else lambda: None, static_symbols
        )
        self._results[signature] = [result, *live_results][:_MAX_TRACES_PER_SIGNATURE]
        return template

    def _create_shape(self, name: str, pattern: Sequence[int | None]) -> list[int | None]:
        declared = self._declared_shapes[name] or ()
        return [
            declared[axis] if size is None else create_symbol(~size) if size < 0 else size
            for axis, size in enumerate(pattern)
        ]

    def _compile_static(self, feeds: Mapping[str, Array], static_values: Mapping[str, Hashable]) -> Program:
        network = bind_sizes(self._network) if self._outer_symbol_count else self._network
        infos = {
            name: TensorInfo(array.shape, array.dtype, array if name in static_values else None)
            for name, array in feeds.items()
        }
        with Binding(()).activate():
            return self._compile(specialize_network(network, infos))
