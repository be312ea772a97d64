"""An array of 64-bit words with symbolic sizes, and the native bytecode that evaluates them for each call."""

import ctypes
from collections.abc import Callable, Hashable, Sequence
from functools import cache

import numpy as np

from ....frozen import frozen
from ....graph.symbolic import Atom, Dim, get_active_binding
from ..codegen import jit
from ..codegen.emitter import POINTER, Emitter, Pointer, Value, Variable
from ..codegen.kernels.base import Routine
from ..memory.views import get_address
from ..target import Target

_OPCODES = {"multiply_add": 0, "min": 1, "max": 2, "//": 3}
_INSTRUCTION_LENGTH = 5
"""An instruction is an opcode, and the word indices of its result and of three operands."""


@frozen
class BindRoutine(Routine):
    """void bind(words, bytecode). The bytecode is 32-bit integers: its own length, then the instructions."""

    def emit_module(self, target: Target, name: str) -> str:
        emitter = Emitter(target, name, [POINTER, POINTER])
        words, bytecode = Pointer(emitter.parameters[0], "i64"), Pointer(emitter.parameters[1], "i32")
        for position in emitter.loop(1, bytecode[0].convert("sext", "i64"), _INSTRUCTION_LENGTH):
            opcode, result_index, *operand_indices = (
                (bytecode + position)[field].convert("sext", "i64") for field in range(_INSTRUCTION_LENGTH)
            )
            a, b, c = (words[index] for index in operand_indices)
            extremum = opcode.compare("==", _OPCODES["min"]).select(a.clamp_max(b), a.clamp_min(b))
            result = Variable(opcode.compare("==", _OPCODES["multiply_add"]).select(a * b + c, extremum))
            with emitter.when(opcode.compare("==", _OPCODES["//"])):
                result.value = _emit_floor_division(a, b)
            words[result_index] = result.value
        return emitter.get_module_text()


def _emit_floor_division(dividend: Value, divisor: Value) -> Value:
    dividend, divisor = ((divisor < 0).select(-x, x) for x in (dividend, divisor))
    is_negative = dividend < 0
    quotient = is_negative.select(~dividend, dividend) // divisor.clamp_min(1)
    return is_negative.select(~quotient, quotient)


@cache
def _get_bind_function() -> Callable[[ctypes.c_void_p, ctypes.c_void_p], None]:
    return ctypes.PYFUNCTYPE(None)(jit.get_function_address(BindRoutine()))


class WordTemplate:
    """`constant_words` holds `words` with 0 for each symbolic one, then the symbols and the bytecode's registers."""

    def __init__(self, words: Sequence[int]) -> None:
        assembler = _Assembler(words, len(get_active_binding().values))
        self.constant_words = np.array(assembler.words, np.int64)
        self.is_symbolic = bool(assembler.bytecode)
        self._symbols = assembler.symbols
        self._bytecode = np.array([1 + len(assembler.bytecode), *assembler.bytecode], np.int32)
        if self.is_symbolic:
            self._run_bytecode = _get_bind_function()
            self._bytecode_pointer = ctypes.c_void_p(get_address(self._bytecode))

    @property
    def nbytes(self) -> int:
        return self.constant_words.nbytes + self._bytecode.nbytes

    def bind(self, words: memoryview, pointer: ctypes.c_void_p, symbol_values: Sequence[int]) -> None:
        """Update `words`, a copy of `constant_words` at `pointer`, for `symbol_values`."""
        if self.is_symbolic:
            for index, value in zip(self._symbols, symbol_values):
                words[index] = value
            self._run_bytecode(pointer, self._bytecode_pointer)


class _Assembler:
    """Writes the bytecode that evaluates each distinct size once. A register is the index of a word."""

    def __init__(self, words: Sequence[int], symbol_count: int) -> None:
        self.words = [0 if type(word) is Dim else word for word in words] + [0] * symbol_count
        self.symbols = range(len(words), len(self.words))
        self.bytecode: list[int] = []
        self._registers: dict[Hashable, int] = {}
        zero, one = self._add_size(0), self._add_size(1)
        for index, word in enumerate(words):
            if type(word) is Dim:
                source = self._add_size(word)
                self.bytecode += (_OPCODES["multiply_add"], index, source, one, zero)

    def _add_size(self, size: int) -> int:
        key = size.key if type(size) is Dim else size
        if key not in self._registers:
            self._registers[key] = self._add_polynomial(size) if type(size) is Dim else self._add_register(size)
        return self._registers[key]

    def _add_polynomial(self, size: Dim) -> int:
        total = self._add_size(size.terms.get((), 0))
        for monomial, coefficient in size.terms.items():
            product = self._add_size(coefficient)
            for position, atom in enumerate(monomial, 1):
                addend = total if position == len(monomial) else self._add_size(0)
                product = self._add_instruction("multiply_add", product, self._add_atom(atom), addend)
            total = product if monomial else total
        return total

    def _add_atom(self, atom: Atom) -> int:
        if atom.operation == "symbol":
            return self.symbols[atom.operands[0]]
        if atom not in self._registers:
            a, b = map(self._add_size, atom.operands)
            self._registers[atom] = self._add_instruction(atom.operation, a, b, a)
        return self._registers[atom]

    def _add_instruction(self, operation: str, *operands: int) -> int:
        result = self._add_register(0)
        self.bytecode += (_OPCODES[operation], result, *operands)
        return result

    def _add_register(self, value: int) -> int:
        self.words.append(value)
        return len(self.words) - 1
