"""Symbolic sizes agree with integers, and a trace's guards admit only sizes with the same comparison outcomes."""

import ctypes
import itertools
import operator

import numpy as np
import pytest

from tfparser.network.backends.native.runtime.word_template import WordTemplate
from tfparser.network.graph.symbolic import (
    Binding,
    StaticSizeRequired,
    are_identical,
    create_symbol,
    get_lower_bound,
    maximum,
    minimum,
)
from tfparser.network.graph.tracing import Trace
from tfparser.network.support.arithmetic import ceil_divide

SYMBOLS = (create_symbol(0), create_symbol(1))
BINDINGS = list(itertools.product((2, 3, 4, 7, 16, 31), repeat=2))
OPERATIONS = (operator.add, operator.sub, operator.mul, maximum, minimum)
DIVISIONS = (operator.floordiv, operator.mod, ceil_divide)


def evaluate_random_expression(seed, sizes):
    rng, values = np.random.default_rng(seed), [*sizes, 1, 3, -5]
    divisors = [2, 3, 8, -4, sizes[0], sizes[0] * sizes[1] + 1]
    for _ in range(6):
        operations, operands = (DIVISIONS, divisors) if rng.random() < 0.5 else (OPERATIONS, values)
        left = values[rng.choice([0, 1, -1, -1])]
        values.append(operations[rng.integers(len(operations))](left, operands[rng.integers(len(operands))]))
    return values[-1]


def test_arithmetic_matches_integers():
    for seed in range(200):
        size = evaluate_random_expression(seed, SYMBOLS)
        with Binding(BINDINGS[0]).activate():
            template = WordTemplate([size])
        words = template.constant_words.copy()
        for values in BINDINGS:
            expected = evaluate_random_expression(seed, values)
            template.bind(words.data, ctypes.c_void_p(words.ctypes.data), values)
            assert Binding(values).evaluate(size) == words[0] == expected >= get_lower_bound(size)


@pytest.mark.parametrize("compare", [operator.lt, operator.ge, operator.eq])
def test_guards_admit_exactly_the_sizes_with_the_same_outcome(compare):
    for seed in range(100):
        size, trace = evaluate_random_expression(seed, SYMBOLS), Trace(BINDINGS[seed % len(BINDINGS)])
        try:
            with trace.activate():
                outcome = compare(size, 4)
        except StaticSizeRequired:
            assert trace.evaluate(size) == 4
            continue
        guards = trace.compile_guards()
        assert all(guards(*values) == (compare(Binding(values).evaluate(size), 4) == outcome) for values in BINDINGS)


def test_strided_sizes_are_identical_along_different_paths():
    size = SYMBOLS[0]
    assert are_identical([(size // 2 + 1) // 3, 12 * size // size], [(size + 2) // 6, 12])


def test_conversion_to_an_integer_ends_the_trace():
    with Trace((5, 6)).activate(), pytest.raises(StaticSizeRequired) as raised:
        range(SYMBOLS[1] + 1)
    assert raised.value.symbols == {1}
