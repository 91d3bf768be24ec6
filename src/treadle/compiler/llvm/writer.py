"""Writes the text of one LLVM function, and spells scalar and vector types and constants."""

import itertools
import struct
from collections.abc import Iterable, Sequence

from treadle.compiler.ir.nodes import Constant
from treadle.compiler.ir.types import BOOL, Type
from treadle.tuples import NamedTuple


class Register(NamedTuple):
    """An LLVM value. It formats as `type name`, the way most instructions want it."""

    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def element(self) -> str:
        """The type of one lane of a vector."""
        return self.type.partition(" x ")[2][:-1]

    @property
    def lanes(self) -> int:
        return int(self.type.partition(" x ")[0][1:])


def scalar_type(type: Type) -> str:
    if type.is_float:
        return {16: "half", 32: "float", 64: "double"}[type.bits]
    return "ptr" if type.kind == "p" else f"i{type.bits}"


def memory_type(type: Type) -> str:
    """How an array holds the type: a bool takes a byte."""
    return "i8" if type == BOOL else scalar_type(type)


def vector_type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def mangled(type: str) -> str:
    """A type as it appears in the name of an overloaded intrinsic."""
    lanes, _, element = type.strip("<>").rpartition(" x ")
    element = {"half": "f16", "float": "f32", "double": "f64", "ptr": "p0"}.get(element, element)
    return f"v{lanes}{element}" if lanes else element


def constant_text(constant: Constant) -> str:
    if constant.type.is_float:
        return "0x" + struct.pack(">d", constant.value).hex()
    if constant.type == BOOL:
        return "true" if constant.value else "false"
    return "null" if constant.type.kind == "p" else str(constant.value)


def repeated(element: str, text: object, lanes: int) -> Register:
    """A constant with the same value in each lane."""
    return Register(
        vector_type(element, lanes), str(text) if lanes == 1 else f"splat ({element} {text})"
    )


def listed(element: str, items: Iterable[int]) -> Register:
    """A constant vector of integers."""
    texts = [f"{element} {item}" for item in items]
    return Register(f"<{len(texts)} x {element}>", f"<{', '.join(texts)}>")


class Writer:
    """The instructions of a function, and the declarations that they need."""

    def __init__(self, module: "Writer | None" = None) -> None:
        """With `module`, this function is a further one in that writer's module."""
        self.declarations: dict[str, str] = module.declarations if module else {}
        self.callees: list[tuple[str, Writer]] = module.callees if module else []  # with headers
        self.open = True  # whether the current basic block still lacks its terminator
        self._slots: dict[str, str] = {}  # the content type of each stack variable
        self.lines: list[str] = []
        self._count = 0

    def text(self, header: str, attributes: str, opening: str = "") -> str:
        """The module. `attributes` go on each function, and `opening` at its start."""
        lines = [*self.declarations.values()]
        for own_header, writer in ((header, self), *self.callees):
            slots = (f"  {name} = alloca {type}" for name, type in writer._slots.items())
            body = (*slots, *opening.splitlines(), *writer.lines)
            lines += (f"{own_header} {attributes} {{", "entry:", *body, "}", "")
        return "\n".join(lines)

    def new_routine(self, header: str) -> "Writer | None":
        """A writer for a further function of the module, unless it has that one already."""
        if any(header == known for known, _ in self.callees):
            return None
        self.callees.append((header, writer := Writer(self)))
        return writer

    def label(self, hint: str) -> str:
        self._count += 1
        return f"{hint}{self._count}"

    def do(self, instruction: str) -> None:
        self.lines.append("  " + instruction)

    def value(self, type: str, instruction: str) -> Register:
        self._count += 1
        name = f"%v{self._count}"
        self.lines.append(f"  {name} = {instruction}")
        return Register(type, name)

    def binary(self, opcode: str, left: Register, right: Register | object) -> Register:
        other = right.name if isinstance(right, Register) else right
        return self.value(left.type, f"{opcode} {left}, {other}")

    def compare(self, opcode: str, left: Register, right: Register | object) -> Register:
        lanes = left.type.rpartition(" x ")[0]
        other = right.name if isinstance(right, Register) else right
        return self.value(f"{lanes} x i1>" if lanes else "i1", f"{opcode} {left}, {other}")

    def cast(self, opcode: str, source: Register, type: str) -> Register:
        return source if source.type == type else self.value(type, f"{opcode} {source} to {type}")

    def select(self, condition: Register, then: Register, otherwise: Register) -> Register:
        return self.value(then.type, f"select {condition}, {then}, {otherwise}")

    def shuffle(self, first: Register, second: Register | None, order: Iterable[int]) -> Register:
        lanes = listed("i32", order)
        type = f"{lanes.type.partition(' x ')[0]} x {first.type.partition(' x ')[2]}"
        return self.value(
            type, f"shufflevector {first}, {second or f'{first.type} poison'}, {lanes}"
        )

    def concatenate(self, vectors: Sequence[Register]) -> Register:
        """Of vectors of one type. Junk fills it up to a power of two of them."""
        while len(vectors) > 1:
            pairs, order = itertools.zip_longest(vectors[::2], vectors[1::2]), 2 * vectors[0].lanes
            vectors = [self.shuffle(low, high, range(order)) for low, high in pairs]
        return vectors[0]

    def pieces(self, vector: Register, length: int) -> list[Register]:
        starts = range(0, vector.lanes, length)
        return [self.shuffle(vector, None, range(n, n + length)) for n in starts]

    def splat(self, scalar: Register, lanes: int) -> Register:
        if lanes == 1 or not scalar.name.startswith("%"):
            return repeated(*scalar, lanes)
        type = vector_type(scalar.type, lanes)
        first = self.value(type, f"insertelement {type} poison, {scalar}, i32 0")
        return self.value(
            type, f"shufflevector {first}, {type} poison, <{lanes} x i32> zeroinitializer"
        )

    def extract(self, vector: Register, lane: object) -> Register:
        element = vector.element
        position = lane if isinstance(lane, Register) else f"i32 {lane}"
        return self.value(element, f"extractelement {vector}, {position}")

    def offset(self, pointer: Register, distance: Register | int) -> Register:
        """A pointer plus a number of bytes. If either is a vector, so is the result."""
        if isinstance(distance, int):
            distance = Register("i64", str(distance))
        lanes = distance.type.rpartition(" x ")[0]
        return self.value(
            f"{lanes} x ptr>" if lanes else pointer.type, f"getelementptr i8, {pointer}, {distance}"
        )

    def call(self, type: str, function: str, *arguments: Register, flags: str = "") -> Register:
        types = ", ".join(argument.type.partition(" align ")[0] for argument in arguments)
        self.declarations.setdefault(function, f"declare {type} @{function}({types})")
        instruction = f"call {flags} {type} @{function}({', '.join(map(str, arguments))})"
        if type != "void":
            return self.value(type, instruction)
        self.do(instruction)
        return Register(type, "")

    def intrinsic(self, name: str, *arguments: Register, flags: str = "") -> Register:
        """Call an LLVM intrinsic that is overloaded on, and returns, its first argument's type."""
        type = arguments[0].type
        return self.call(type, f"llvm.{name}.{mangled(type)}", *arguments, flags=flags)

    def reduce(self, name: str, vector: Register, *start: Register) -> Register:
        """Combine the lanes, in any order."""
        function = f"llvm.vector.reduce.{name}.{mangled(vector.type)}"
        return self.call(vector.element, function, *start, vector, flags="reassoc" * bool(start))

    def prefetch(self, pointer: Register) -> None:
        """Ask for a line of data, to read and to keep. It cannot fault."""
        self.call("void", "llvm.prefetch.p0", pointer, *(Register("i32", n) for n in "031"))

    def slot(self, type: str, name: str = "") -> Register:
        """A stack variable, which LLVM turns back into registers. `type` is that of its content."""
        name = "%" + (name or self.label("slot"))
        self._slots[name] = type
        return Register(type, name)

    def load(self, slot: Register) -> Register:
        return self.value(slot.type, f"load {slot.type}, ptr {slot.name}")

    def store(self, slot: Register, value: Register | str) -> None:
        name = value.name if isinstance(value, Register) else value
        self.do(f"store {slot.type} {name}, ptr {slot.name}")

    def start(self, label: str) -> None:
        """Begin a basic block, falling into it from the current one if that is still open."""
        self.jump(label)
        self.lines.append(f"{label}:")
        self.open = True

    def end(self, terminator: str) -> None:
        if self.open:
            self.do(terminator)
        self.open = False

    def jump(self, label: str) -> None:
        self.end(f"br label %{label}")

    def ask_to_unroll(self, count: int) -> None:
        """Mark the jump just written, which closes a loop."""
        node = f"!{1_000_000 + len(self.declarations)}"  # Above those of line information.
        hint = f'!{{!"llvm.loop.unroll.count", i32 {count}}}'
        self.declarations[node] = f"{node} = distinct !{{{node}, {hint}}}"
        self.lines[-1] += f", !llvm.loop {node}"

    def branch(self, condition: Register, then: str, otherwise: str, likely: bool = False) -> None:
        weights = ', !prof !{!"branch_weights", i32 2000, i32 1}' if likely else ""
        self.end(f"br {condition}, label %{then}, label %{otherwise}{weights}")

    def proceed_if(self, condition: Register, otherwise: str, likely: bool = False) -> None:
        """Go on in a new basic block where the condition holds, and to `otherwise` where not."""
        label = self.label("on")
        self.branch(condition, label, otherwise, likely)
        self.start(label)
