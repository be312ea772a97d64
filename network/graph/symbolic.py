"""Symbolic dimensions: integer polynomials in the sizes of a network's inputs.

A `Dim` stands in for an `int`. Arithmetic gives another `Dim`. A comparison gives a `bool` under the active `Binding`,
and while a `Trace` is active it also records a guard. Whatever is built during a trace is therefore valid for all
sizes that satisfy its guards. Code that needs a real `int` ends the trace with `StaticSizeRequired`.

Never memoize a function of a `Dim` across traces: a cache hit would skip its guards.
"""

import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

MIN_SYMBOL_VALUE = 2
"""Sizes 0 and 1 are never symbolic, because they change broadcasting and emptiness."""

_OPERATIONS: dict[str, Callable[[int, int], int]] = {"//": operator.floordiv, "min": min, "max": max}
_MAX_MEMOIZED_COUNT = 4096
_serials = itertools.count()


class Atom:
    """A factor of a monomial: the symbol of index `operands[0]`, or one of `_OPERATIONS` on two sizes. Interned."""

    __slots__ = ("__weakref__", "lower_bound", "operands", "operation", "serial", "symbols")

    def __init__(self, operation: str, operands: tuple[int, ...], lower_bound: float) -> None:
        self.operation, self.operands, self.lower_bound = operation, operands, lower_bound
        self.symbols: frozenset[int] = frozenset(operands) if operation == "symbol" else find_symbols(operands)
        self.serial = next(_serials)
        """Orders the factors of a monomial. An atom's operands hold only atoms of a lower serial."""


type Monomial = tuple[Atom, ...]
type Terms = dict[Monomial, int]

_atoms: WeakValueDictionary[Hashable, Atom] = WeakValueDictionary()
_get_serial = operator.attrgetter("serial")

if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object


class Dim(_Integer):
    """A polynomial that is not constant. Type checkers take it for an `int`; at run time it is none."""

    __slots__ = ("key", "lower_bound", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms, self.key, self.lower_bound = terms, frozenset(terms.items()), _compute_lower_bound(terms)

    def __add__(self, other: int) -> int:
        return _add(self, other)

    def __sub__(self, other: int) -> int:
        return _subtract(self, other)

    def __rsub__(self, other: int) -> int:
        return _subtract(other, self)

    def __neg__(self) -> int:
        return _multiply(self, -1)

    def __mul__(self, other: int) -> int:
        return int(self) * other if isinstance(other, float) else _multiply(self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __floordiv__(self, other: int) -> int:
        return _divide(self, other)

    def __rfloordiv__(self, other: int) -> int:
        return _divide(other, self)

    def __mod__(self, other: int) -> int:
        return self - self // other * other

    def __rmod__(self, other: int) -> int:
        return other - other // self * self

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __eq__(self, other: object) -> bool:
        if type(other) is Dim:
            return self.key == other.key or _is_zero(self - other)
        return hasattr(other, "__index__") and _is_zero(self - other)  # type: ignore[operator]

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        """Structural: sizes that are equal only under some bindings are different keys."""
        return hash(self.key)

    def __bool__(self) -> bool:
        return not _is_zero(self)

    def __ge__(self, other: int) -> bool:
        return _is_nonnegative(self - other)

    def __gt__(self, other: int) -> bool:
        return _is_nonnegative(self - (other + 1))

    def __le__(self, other: int) -> bool:
        return not self > other

    def __lt__(self, other: int) -> bool:
        return not self >= other

    def __abs__(self) -> int:
        return self if self >= 0 else -self

    def __index__(self) -> int:
        return _active_binding.get().concretize(self)

    def __truediv__(self, other: int) -> float:
        return int(self) / other

    def __rtruediv__(self, other: int) -> float:
        return other / int(self)

    def bit_length(self) -> int:
        return int(self).bit_length()

    def __str__(self) -> str:
        """The present value, for an error message."""
        binding = _active_binding.get()
        return str(binding.evaluate(self)) if binding.values else repr(self)

    def __repr__(self) -> str:
        return format_polynomial(self, _format_atom)


class StaticSizeRequired(BaseException):
    """Ends a trace. It is no `Exception`, so that no handler takes it for a fault in the network."""

    def __init__(self, symbols: frozenset[int]) -> None:
        self.symbols = symbols


class Binding:
    """The value of each symbol, by index, and what has been derived from those values."""

    def __init__(self, values: Sequence[int]) -> None:
        self.values = values
        self.cache: dict[Any, Any] = {}

    def evaluate(self, size: int) -> int:
        if type(size) is not Dim:
            return size
        total = 0
        for monomial, product in size.terms.items():
            for atom in monomial:
                product *= self.cache[atom] if atom in self.cache else self._evaluate_atom(atom)
            total += product
        return total

    def concretize(self, size: Dim) -> int:
        return self.evaluate(size)

    def require_static_symbols(self) -> None:
        """Apply `require_static` to every symbol."""
        require_static([sum(map(create_symbol, range(len(self.values))))])

    def is_nonnegative(self, size: Dim) -> bool:
        return self.evaluate(size) >= 0

    def is_zero(self, size: Dim) -> bool:
        return self.evaluate(size) == 0

    def activate(self) -> AbstractContextManager[object]:
        return _active_binding.set(self)

    def _evaluate_atom(self, atom: Atom) -> int:
        if atom.operation == "symbol":
            return self.values[atom.operands[0]]
        self.cache[atom] = value = _OPERATIONS[atom.operation](*map(self.evaluate, atom.operands))
        return value


_active_binding: ContextVar[Binding] = ContextVar("active_binding", default=Binding(()))  # noqa: B039
get_active_binding = _active_binding.get


def create_symbol(index: int) -> int:
    return _create_atom("symbol", (index,), MIN_SYMBOL_VALUE)


def is_symbolic(*sizes: object) -> bool:
    return Dim in map(type, sizes)


def find_symbols(sizes: Iterable[object]) -> frozenset[int]:
    atoms = [atom for size in sizes if type(size) is Dim for monomial in size.terms for atom in monomial]
    return frozenset().union(*[atom.symbols for atom in atoms])


def require_static(sizes: Iterable[object]) -> None:
    """End the active trace if any of `sizes` is symbolic, so that it starts again with their symbols as constants."""
    for size in sizes:
        if type(size) is Dim:
            int(size)


def may_exceed_one(size: int) -> bool:
    """Return whether `size` is symbolic or above 1. It records no guard."""
    return type(size) is Dim or size > 1


def get_key(size: object) -> Hashable:
    """Return a key that is equal for two sizes only if they are equal under every binding. It records no guard."""
    return size.key if type(size) is Dim else size


def are_identical(a: Iterable[object] | None, b: Iterable[object] | None) -> bool:
    """Return whether the shapes `a` and `b` are equal under every binding. It records no guard."""
    return a is b if a is None or b is None else list(map(get_key, a)) == list(map(get_key, b))


def maximum(a: int, b: int) -> int:
    """Return the larger of `a` and `b`, without a guard."""
    if type(a) is not Dim and type(b) is not Dim:
        return a if a > b else b
    if get_lower_bound(difference := a - b) >= 0:
        return a
    if get_lower_bound(-difference) >= 0:
        return b
    return _create_atom("max", (a, b), max(get_lower_bound(a), get_lower_bound(b)))


def minimum(a: int, b: int) -> int:
    """Return the smaller of `a` and `b`, without a guard."""
    if type(a) is not Dim and type(b) is not Dim:
        return a if a < b else b
    if get_lower_bound(difference := a - b) >= 0:
        return b
    if get_lower_bound(-difference) >= 0:
        return a
    return _create_atom("min", (a, b), min(get_lower_bound(a), get_lower_bound(b)))


def indicate_less(a: int, b: int) -> int:
    """Return 1 if `a < b` and 0 otherwise, without a guard."""
    return minimum(maximum(b - a, 0), 1)


def select_size(indicator: int, if_one: int, if_zero: int) -> int:
    """Return `if_one` or `if_zero` by the value of `indicator`, without a guard."""
    return if_zero + indicator * (if_one - if_zero)


def get_lower_bound(size: int) -> float:
    return size.lower_bound if type(size) is Dim else size


def get_min_positive(size: int) -> float:
    """Return a lower bound on the positive values of `size`."""
    return max(get_lower_bound(size), math.gcd(*size.terms.values())) if type(size) is Dim else size


def format_polynomial(size: int, format_atom: Callable[[Atom], str]) -> str:
    """Return `size` as a Python expression."""
    terms = [
        "*".join([str(coefficient)] * (coefficient != 1 or not monomial) + list(map(format_atom, monomial)))
        for monomial, coefficient in _get_terms(size).items()
    ]
    return "+".join(terms).replace("+-", "-") or "0"


def _format_atom(atom: Atom) -> str:
    if atom.operation == "symbol":
        return f"s{atom.operands[0]}"
    a, b = atom.operands
    return f"(({a!r})//({b!r}))" if atom.operation == "//" else f"{atom.operation}({a!r},{b!r})"


def _get_terms(size: int) -> Terms:
    return size.terms if type(size) is Dim else {(): operator.index(size)} if size else {}


def _from_terms(terms: Terms) -> int:
    terms = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    return Dim(terms) if any(terms) else terms.get((), 0)


def _compute_lower_bound(terms: Terms) -> float:
    total: float = 0
    for monomial, coefficient in terms.items():
        product: float = coefficient
        for atom in monomial:
            if coefficient < 0 or atom.lower_bound < 0:
                return -math.inf
            product *= atom.lower_bound
        total += product
    return total


def _memoize(operation: Callable[[int, int], int]) -> Callable[[int, int], int]:
    """Cache an `operation` that records no guard. `functools.cache` would compare sizes with ==, which records one."""
    results: dict[Hashable, int] = {}

    def get_result(a: int, b: int) -> int:
        key = (a.key if type(a) is Dim else operator.index(a), b.key if type(b) is Dim else operator.index(b))
        if (result := results.get(key)) is None:
            if len(results) >= _MAX_MEMOIZED_COUNT:
                results.clear()
            results[key] = result = operation(a, b)
        return result

    return get_result


@_memoize
def _add(a: int, b: int) -> int:
    total = _get_terms(a).copy()
    for monomial, coefficient in _get_terms(b).items():
        total[monomial] = total.get(monomial, 0) + coefficient
    return _from_terms(total)


@_memoize
def _subtract(a: int, b: int) -> int:
    return _add(a, _multiply(b, -1))


@_memoize
def _multiply(a: int, b: int) -> int:
    product: Terms = {}
    for (left, x), (right, y) in itertools.product(_get_terms(a).items(), _get_terms(b).items()):
        monomial = tuple(sorted(left + right, key=_get_serial)) if left and right else left + right
        product[monomial] = product.get(monomial, 0) + x * y
    return _from_terms(product)


def _create_atom(operation: str, operands: tuple[int, ...], lower_bound: float) -> int:
    key = (operation, *map(get_key, operands))
    atom = _atoms.get(key) or _atoms.setdefault(key, Atom(operation, operands, lower_bound))
    return Dim({(atom,): 1})


def _is_zero(size: int) -> bool:
    if type(size) is not Dim:
        return size == 0
    return get_lower_bound(size) <= 0 and _active_binding.get().is_zero(size)


def _is_nonnegative(size: int) -> bool:
    return get_lower_bound(size) >= 0 or (type(size) is Dim and _active_binding.get().is_nonnegative(size))


@_memoize
def _divide(dividend: int, divisor: int) -> int:
    if type(divisor) is not Dim:
        divisor = operator.index(divisor)
        return _divide_by_constant(dividend, divisor) if divisor >= 0 else _divide_by_constant(-dividend, -divisor)
    if (quotient := _divide_exactly(dividend, divisor)) is not None:
        return quotient
    is_nonnegative = get_lower_bound(dividend) >= 0 and get_lower_bound(divisor) >= 0
    return _create_atom("//", (dividend, divisor), 0 if is_nonnegative else -math.inf)


def _divide_by_constant(dividend: int, divisor: int) -> int:
    """Return the canonical form, so that the same size is identical along different paths through strided layers."""
    terms = _get_terms(dividend)
    whole = {key: value // divisor for key, value in terms.items() if not key or value % divisor == 0}
    rest = {key: value if key else value % divisor for key, value in terms.items() if value % divisor}
    if not any(rest):
        return _from_terms(whole)
    common = math.gcd(divisor, *[value for key, value in rest.items() if key])
    remainder, divisor = _from_terms({key: value // common for key, value in rest.items()}), divisor // common
    match [(key, value) for key, value in rest.items() if key]:
        case [((Atom(operation="//", operands=(inner, int(factor))),), coefficient)] if coefficient == common:
            return _from_terms(whole) + (inner + rest.get((), 0) // common * factor) // (factor * divisor)
    bound = get_lower_bound(remainder)
    return _from_terms(whole) + _create_atom("//", (remainder, divisor), bound // divisor if bound >= 0 else -math.inf)


def _divide_exactly(dividend: int, divisor: Dim) -> int | None:
    """Return the polynomial `dividend / divisor`, or None if the division leaves a remainder."""

    def get_leading_term(size: Dim) -> tuple[Monomial, int]:
        return max(size.terms.items(), key=lambda term: [atom.serial for atom in reversed(term[0])])

    quotient, (factors, coefficient) = 0, get_leading_term(divisor)
    while type(dividend) is Dim:
        monomial, multiple = get_leading_term(dividend)
        rest = list(monomial)
        for atom in factors:
            if atom not in rest or multiple % coefficient:
                return None
            rest.remove(atom)
        term = _from_terms({tuple(rest): multiple // coefficient})
        quotient, dividend = quotient + term, dividend - term * divisor
    return None if dividend else quotient
