"""Emits LLVM IR as text. Kernels use Python operators and loops on `Value` and `Pointer`, and contain no IR strings."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from ..target import Target


class Type(NamedTuple):
    element: str
    width: int = 0
    """The lane count of a vector; 0 for a scalar."""

    def __str__(self) -> str:
        return f"<{self.width} x {self.element}>" if self.width else self.element

    @property
    def suffix(self) -> str:
        """The type suffix of an overloaded intrinsic's name."""
        return (f"v{self.width}" if self.width else "") + _FLOAT_SUFFIXES.get(self.element, self.element)

    @property
    def is_float(self) -> bool:
        return self.element in _FLOAT_SUFFIXES


INTEGER, FLOAT, POINTER = Type("i64"), Type("float"), Type("ptr")
LLVM_ELEMENT_TYPES = {"float32": "float", "bool": "i8", "uint8": "i8", "int16": "i16", "int32": "i32", "int64": "i64"}
"""The dtypes that kernels can load and store."""
ELEMENT_BYTES = {"i8": 1, "i16": 2, "i32": 4, "float": 4, "i64": 8, "double": 8, "ptr": 8}
_FLOAT_SUFFIXES = {"float": "f32", "double": "f64"}
_FLOAT_PREDICATES = {"<": "olt", "<=": "ole", ">": "ogt", ">=": "oge", "==": "oeq", "!=": "une"}
_INTEGER_PREDICATES = {"<": "slt", "<=": "sle", ">": "sgt", ">=": "sge", "==": "eq", "!=": "ne"}

type Number = Value | int | float
type Index = Value | int


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """An SSA value or a constant. Its operators emit instructions."""

    emitter: Emitter
    type: Type
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def create_constant(self, number: Number) -> Value:
        return number if isinstance(number, Value) else self.emitter.create_constant(number, self.type)

    def _emit_binary(self, float_opcode: str, integer_opcode: str, other: Number) -> Value:
        opcode = float_opcode if self.type.is_float else integer_opcode
        return self.emitter.assign(self.type, f"{opcode} {self}, {self.create_constant(other).name}")

    def __add__(self, other: Number) -> Value:
        return self._emit_binary("fadd", "add", other)

    def __sub__(self, other: Number) -> Value:
        return self._emit_binary("fsub", "sub", other)

    def __rsub__(self, other: Number) -> Value:
        return self.create_constant(other) - self

    def __mul__(self, other: Number) -> Value:
        return self._emit_binary("fmul", "mul", other)

    def __truediv__(self, other: Number) -> Value:
        return self._emit_binary("fdiv", "", other)

    def __rtruediv__(self, other: Number) -> Value:
        return self.create_constant(other) / self

    def __floordiv__(self, other: Index) -> Value:
        """Unsigned division: both operands must be non-negative."""
        return self._emit_binary("", "udiv", other)

    def __mod__(self, other: Index) -> Value:
        return self._emit_binary("", "urem", other)

    def __and__(self, other: Index) -> Value:
        return self._emit_binary("", "and", other)

    def __or__(self, other: Index) -> Value:
        return self._emit_binary("", "or", other)

    def __lshift__(self, other: Index) -> Value:
        return self._emit_binary("", "shl", other)

    def __rshift__(self, other: Index) -> Value:
        return self._emit_binary("", "ashr", other)

    def __invert__(self) -> Value:
        return self._emit_binary("", "xor", -1)

    def __neg__(self) -> Value:
        return self.emitter.assign(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def compare(self, relation: str, other: Number) -> Value:
        comparison = (
            f"fcmp {_FLOAT_PREDICATES[relation]}" if self.type.is_float else f"icmp {_INTEGER_PREDICATES[relation]}"
        )
        return self.emitter.assign(
            Type("i1", self.type.width), f"{comparison} {self}, {self.create_constant(other).name}"
        )

    def __lt__(self, other: Number) -> Value:
        return self.compare("<", other)

    def __gt__(self, other: Number) -> Value:
        return self.compare(">", other)

    def __ge__(self, other: Number) -> Value:
        return self.compare(">=", other)

    def is_within(self, count: Index) -> Value:
        """Return whether 0 <= self < count."""
        return self.emitter.assign(Type("i1"), f"icmp ult {self}, {self.create_constant(count).name}")

    def any(self) -> Value:
        """Return whether any lane of this i1 vector is set."""
        return self.emitter.call(f"llvm.vector.reduce.or.{self.type.suffix}", Type("i1"), self)

    def select(self, if_true: Value, if_false: Number) -> Value:
        return self.emitter.assign(if_true.type, f"select {self}, {if_true}, {if_true.create_constant(if_false)}")

    def clamp_min(self, bound: Number) -> Value:
        """Return max(self, bound), propagating a NaN in self and ignoring a NaN `bound`. One x86 instruction."""
        return (self.create_constant(bound) > self).select(self.create_constant(bound), self)

    def clamp_max(self, bound: Number) -> Value:
        return (self.create_constant(bound) < self).select(self.create_constant(bound), self)

    def call_intrinsic(self, name: str, *others: Number) -> Value:
        return self.emitter.call(f"llvm.{name}.{self.type.suffix}", self.type, self, *map(self.create_constant, others))

    def multiply_add(self, factor: Number, addend: Number) -> Value:
        return self.call_intrinsic("fmuladd", factor, addend)

    def convert(self, opcode: str, element: str) -> Value:
        result_type = Type(element, self.type.width)
        return self.emitter.assign(result_type, f"{opcode} {self} to {result_type}")

    def shuffle(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        """Return the lanes with indices `lanes`. The lanes of `other` are numbered after those of self."""
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.emitter.assign(
            Type(self.type.element, len(lanes)), f"shufflevector {self}, {other or self}, {mask}"
        )

    def take_lanes(self, width: int) -> Value:
        return self if width == self.type.width else self.shuffle(range(width))

    def extract_lane(self, index: int) -> Value:
        return self.emitter.assign(Type(self.type.element), f"extractelement {self}, i32 {index}")

    def splat(self, width: int) -> Value:
        return self.emitter.build_vector([self]).shuffle([0] * width)


@dataclass(frozen=True, eq=False, slots=True)
class Pointer:
    """A typed address. Offsets count elements."""

    address: Value
    element: str = "float"

    def __add__(self, offset: Index) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        emitter = self.address.emitter
        instruction = f"getelementptr {self.element}, {self.address}, {emitter.create_integer(offset)}"
        return Pointer(emitter.assign(POINTER, instruction), self.element)

    def __getitem__(self, offset: Index) -> Value:
        return (self + offset).load()

    def __setitem__(self, offset: Index, value: Value) -> None:
        self.address.emitter.emit_instruction(
            f"store {value}, {(self + offset).address}, align {ELEMENT_BYTES[self.element]}"
        )

    def cast(self, element: str) -> Pointer:
        return Pointer(self.address, element)

    def load(self, width: int = 0) -> Value:
        value_type = Type(self.element, width)
        return self.address.emitter.assign(
            value_type, f"load {value_type}, {self.address}, align {ELEMENT_BYTES[self.element]}"
        )

    def load_vector(self, offset: Index, width: int) -> Value:
        return (self + offset).load(width)

    def select_if(self, condition: Value, otherwise: Pointer) -> Pointer:
        return Pointer(condition.select(self.address, otherwise.address), self.element)

    def make_opaque(self) -> Pointer:
        """Return the same address, hidden from LLVM's loop strength reduction, which is slow to compile."""
        return Pointer(self.address.emitter.assign(POINTER, f"freeze {self.address}"), self.element)

    def prefetch(self) -> None:
        """Prefetch this cache line into L2. Any address is safe."""
        emitter = self.address.emitter
        is_write, locality, is_data_cache = (emitter.create_constant(flag, Type("i32")) for flag in (0, 2, 1))
        emitter.call("llvm.prefetch.p0", Type("void"), self.address, is_write, locality, is_data_cache)

    def atomic_load(self) -> Value:
        return self.address.emitter.assign(INTEGER, f"load atomic i64, {self.address} acquire, align 8")

    def atomic_store(self, value: Index) -> None:
        self.address.emitter.emit_instruction(
            f"store atomic {self.address.emitter.create_integer(value)}, {self.address} release, align 8"
        )

    def atomic_update(self, operation: str, value: Index) -> Value:
        """Apply the atomic read-modify-write `operation`, and return the previous value."""
        emitter = self.address.emitter
        return emitter.assign(INTEGER, f"atomicrmw {operation} {self.address}, {emitter.create_integer(value)} seq_cst")

    def compare_exchange(self, expected: Value, new: Value) -> Value:
        """Store `new` if the current value is `expected`, and return whether it was."""
        emitter = self.address.emitter
        pair = emitter.assign(Type("{i64, i1}"), f"cmpxchg {self.address}, {expected}, {new} seq_cst seq_cst")
        return emitter.assign(Type("i1"), f"extractvalue {pair}, 1")


class Variable:
    """A mutable value for loops and branches: a stack slot that LLVM promotes to a register."""

    def __init__(self, initial_value: Value) -> None:
        self._type = initial_value.type
        self._stack_slot = initial_value.emitter.allocate(str(initial_value.type))
        self.value = initial_value

    @property
    def value(self) -> Value:
        return self._stack_slot.emitter.assign(self._type, f"load {self._type}, {self._stack_slot}")

    @value.setter
    def value(self, value: Value) -> None:
        self._stack_slot.emitter.emit_instruction(f"store {value}, {self._stack_slot}")


class Emitter:
    """Emits the module of one void function."""

    def __init__(self, target: Target, name: str, parameters: Sequence[Type]) -> None:
        self.target = target
        self.parameters = [Value(self, value_type, f"%p{index}") for index, value_type in enumerate(parameters)]
        self._name = name
        self._declarations: set[str] = set()
        self._allocas: list[str] = []
        self._lines: list[str] = []

    def get_module_text(self) -> str:
        vector_bits = 32 * self.target.lanes
        attributes = (
            f'nounwind "no-builtins" "prefer-vector-width"="{vector_bits}" "min-legal-vector-width"="{vector_bits}"'
        )
        signature = f"define void @{self._name}({', '.join(map(str, self.parameters))}) {attributes} {{"
        return "\n".join([*sorted(self._declarations), signature, *self._allocas, *self._lines, "ret void", "}"])

    def emit_instruction(self, instruction: str) -> None:
        self._lines.append(instruction)

    def assign(self, value_type: Type, instruction: str) -> Value:
        name = f"%v{len(self._lines)}"
        self._lines.append(f"{name} = {instruction}")
        return Value(self, value_type, name)

    def allocate(self, value_type: str) -> Value:
        name = f"%s{len(self._allocas)}"
        self._allocas.append(f"{name} = alloca {value_type}, align {4 * self.target.lanes}")
        return Value(self, POINTER, name)

    def allocate_stack(self, count: int, element: str = "float") -> Pointer:
        return Pointer(self.allocate(f"[{count} x {element}]"), element)

    def create_constant(self, number: float, value_type: Type) -> Value:
        if value_type.is_float:  # IR encodes a float as the bits of the equal double.
            (rounded,) = struct.unpack("f", struct.pack("f", number)) if value_type.element == "float" else (number,)
            text = "0x" + struct.pack(">d", rounded).hex()
        else:
            text = str(int(number))
        return Value(self, value_type, f"splat ({value_type.element} {text})" if value_type.width else text)

    def create_integer(self, number: Index) -> Value:
        return number if isinstance(number, Value) else Value(self, INTEGER, str(number))

    def create_floats(self, number: float, width: int) -> Value:
        return self.create_constant(number, Type("float", width))

    def build_vector(self, scalars: Sequence[Value]) -> Value:
        vector = Value(self, Type(scalars[0].type.element, len(scalars)), "poison")
        for lane, scalar in enumerate(scalars):
            vector = self.assign(vector.type, f"insertelement {vector}, {scalar}, i32 {lane}")
        return vector

    def call(self, function: str | Value, result_type: Type, *arguments: Value) -> Value:
        if isinstance(function, str):
            self._declarations.add(f"declare {result_type} @{function}({', '.join(str(x.type) for x in arguments)})")
        callee = f"@{function}" if isinstance(function, str) else function.name
        instruction = f"call {result_type} {callee}({', '.join(map(str, arguments))})"
        if result_type.element != "void":
            return self.assign(result_type, instruction)
        self.emit_instruction(instruction)
        return Value(self, result_type, "")

    def create_label(self) -> str:
        self._lines.append("")
        return f"b{len(self._lines)}"

    def enter_block(self, label: str) -> None:
        self._lines += [f"br label %{label}", f"{label}:"]

    def jump_if(self, condition: Value, label: str) -> None:
        fallthrough = self.create_label()
        self._lines += [f"br {condition}, label %{label}, label %{fallthrough}", f"{fallthrough}:"]

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Emit the body of the `with` statement under `condition`."""
        exit_label = self.create_label()
        self.jump_if(~condition, exit_label)
        yield
        self.enter_block(exit_label)

    @contextmanager
    def loop_forever(self) -> Iterator[str]:
        """Emit an infinite loop, and yield the label that exits it."""
        header_label, exit_label = self.create_label(), self.create_label()
        self.enter_block(header_label)
        yield exit_label
        self._lines += [f"br label %{header_label}", f"{exit_label}:"]

    def loop(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Value]:
        """Emit a loop over `range(start, stop, step)`, which must not be empty."""
        counter, header_label = Variable(self.create_integer(start)), self.create_label()
        self.enter_block(header_label)
        index = counter.value
        yield index
        counter.value = next_index = index + step
        self.jump_if(next_index < stop, header_label)

    def loop_tiles(self, count: Value, width: Index) -> Iterator[Value]:
        """Emit a loop over the starts of the tiles of `width` that cover `count`, where `count` >= `width`.

        The last tile overlaps its predecessor, so there is no remainder code and no access past the end. The output
        must therefore not alias an input.
        """
        last_start = count - width
        for start in self.loop(0, count, width):
            yield start.clamp_max(last_start)
