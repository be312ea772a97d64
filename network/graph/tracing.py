"""Records the guards that symbolic sizes must satisfy, and compiles them to a Python function."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from .symbolic import (
    MIN_SYMBOL_VALUE,
    Atom,
    Binding,
    Dim,
    StaticSizeRequired,
    create_symbol,
    find_symbols,
    format_polynomial,
    get_active_binding,
    get_key,
)

_LARGE_SIZE = 2048
_NOMINAL_SIZES = (224, 32768)
"""What a symbol below `_LARGE_SIZE`, and one from there on, counts as in cost estimates."""


@dataclass
class _Constraint:
    """The values that the guards allow for `size`."""

    size: Dim
    lower: float = -math.inf
    upper: float = math.inf
    excluded: set[int] = field(default_factory=set)


class Trace(Binding):
    """A binding that records the outcome of each comparison."""

    def __init__(self, values: Sequence[int]) -> None:
        super().__init__(values)
        self._constraints: dict[Any, _Constraint] = {}
        self._outcomes: dict[Any, bool] = {}
        with self.activate():
            self.nominal = Binding([_NOMINAL_SIZES[create_symbol(i) >= _LARGE_SIZE] for i in range(len(values))])

    def concretize(self, size: Dim) -> int:
        raise StaticSizeRequired(find_symbols([size]))

    def is_nonnegative(self, size: Dim) -> bool:
        if (result := self._outcomes.get(size.key)) is not None:
            return result
        constraint, scale, offset = self._get_constraint(size)
        self._outcomes[size.key] = result = super().is_nonnegative(size)
        if not result:
            scale, offset = -scale, -offset - 1
        if scale > 0:
            constraint.lower = max(constraint.lower, -(offset // scale))
        else:
            constraint.upper = min(constraint.upper, offset // -scale)
        return result

    def is_zero(self, size: Dim) -> bool:
        constraint, scale, offset = self._get_constraint(size)
        if offset % scale:
            return False
        if result := super().is_zero(size):
            constraint.lower = constraint.upper = -offset // scale
            if min(constraint.size.terms.values()) > 0:  # It leaves the symbols almost no other values.
                self.concretize(size)
        else:
            constraint.excluded.add(-offset // scale)
        return result

    def compile_guards(self) -> Callable[..., bool]:
        """Return a function that takes the symbols' values, and tells whether they satisfy every guard."""
        writer = _FunctionWriter(len(self.values))
        for constraint in self._constraints.values():
            name, lower, upper = writer.add_size(constraint.size), constraint.lower, constraint.upper
            excluded = {value for value in constraint.excluded if lower <= value <= upper}
            violations = [f"{name}<{lower}"] * (lower > -math.inf) + [f"{name}>{upper}"] * (upper < math.inf)
            if violations := violations + [f"{name} in {excluded}"] * bool(excluded):
                writer.lines.append(f"if {' or '.join(violations)}: return False")
        return writer.compile("True")

    def _get_constraint(self, size: Dim) -> tuple[_Constraint, int, int]:
        """Return (constraint, scale, offset), such that `size` is `scale * constraint.size + offset`."""
        terms = {monomial: coefficient for monomial, coefficient in size.terms.items() if monomial}
        scale = math.gcd(*terms.values()) * (1 if next(iter(terms.values())) > 0 else -1)
        primitive = Dim({monomial: coefficient // scale for monomial, coefficient in terms.items()})
        return self._constraints.setdefault(primitive.key, _Constraint(primitive)), scale, size.terms.get((), 0)


def estimate_size(size: int) -> int:
    """Return a stand-in for `size` in a choice that affects only speed. It does not depend on the sizes traced."""
    if type(size) is not Dim:
        return size
    trace = get_active_binding()
    assert isinstance(trace, Trace)
    return max(trace.nominal.evaluate(size), MIN_SYMBOL_VALUE)


class _FunctionWriter:
    """Writes straight-line code that evaluates each distinct size once. Only integers reach its text."""

    def __init__(self, symbol_count: int) -> None:
        self.lines = [f"def function({','.join(f's{index}' for index in range(symbol_count))}):"]
        self._names: dict[Any, str] = {}

    def add_size(self, size: int) -> str:
        if type(size) is not Dim:
            return str(int(size))
        if size.key not in self._names:
            self._assign(size.key, format_polynomial(size, self._add_atom))
        return self._names[get_key(size)]

    def compile(self, result: str) -> Callable[..., Any]:
        namespace: dict[str, Any] = {}
        exec("\n ".join([*self.lines, f"return {result}"]), namespace)
        function: Callable[..., Any] = namespace.pop("function")
        return function

    def _add_atom(self, atom: Atom) -> str:
        if atom.operation == "symbol":
            return f"s{atom.operands[0]}"
        if atom not in self._names:
            a, b = map(self.add_size, atom.operands)
            comparison = "<" if atom.operation == "min" else ">"
            self._assign(atom, f"{a}//{b}" if atom.operation == "//" else f"{a} if {a}{comparison}{b} else {b}")
        return self._names[atom]

    def _assign(self, key: Any, expression: str) -> None:
        self._names[key] = name = expression if expression.isidentifier() else f"v{len(self.lines)}"
        if name != expression:
            self.lines.append(f"{name}={expression}")
