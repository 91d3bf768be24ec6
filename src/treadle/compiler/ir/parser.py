"""Reads the text that `printer.py` writes, so that a pass can be tested on a few lines of IR.

Values and labels may have any names. The text has no messages, columns or inline assembly.
"""

import re
from collections import defaultdict, deque
from typing import Any, cast

from treadle.compiler.ir.functions import make_function
from treadle.compiler.ir.nodes import (
    NOWHERE,
    Accumulate,
    Address,
    Atomic,
    Block,
    Buffer,
    Call,
    Check,
    CheckKind,
    Constant,
    Effect,
    For,
    Function,
    Group,
    If,
    ItemLoop,
    Jump,
    Kernel,
    Label,
    LaneMapping,
    Let,
    LifetimeStart,
    Load,
    Loop,
    Operand,
    Parameter,
    Position,
    Region,
    Statement,
    Store,
    Value,
)
from treadle.compiler.ir.operations import OPERATIONS
from treadle.compiler.ir.types import BOOL, FLOAT64, INT64, TYPES
from treadle.compiler.job import Failure, Slot
from treadle.tuples import NamedTuple

_LINE = re.compile(r"( *)(.*?)(?: \{(.*)\})?(?: +# line (\d+))?")
_DECLARED = re.compile(r"(%\w+): (\w+)")
_OPERAND = re.compile(
    r"%\w+|True|False|(?<![\w.])(-?(?:inf|nan|\d[\d.]*(?:e[+-]?\d+)?))([iufp]\d+)?"
)
_SLOT = re.compile(
    r"(extent|pointer|table|shape|stride|value|real|imag|claims|sums)"
    r"(?:\[(\d+)\])?(?: of read (\d+))?"
)
_BUFFER = re.compile(r"(private|shared|scratch) (\w+)\[(\d+)\]")
_BY_SUFFIX = {f"{type.kind}{type.bits}": type for type in TYPES.values()}
_EFFECTS = (
    "barrier",
    "shuffle",
    "ballot",
    "print",
    "ptx",
    "intrinsic",
    "transpose_in",
    "transpose_out",
)


class _Line(NamedTuple):
    indent: int
    text: str
    attributes: list[str]
    at: Position

    def number(self, name: str) -> int:
        """An attribute such as `align=16`, which is 1 if it is left out."""
        return next((int(a.partition("=")[2]) for a in self.attributes if a.startswith(name)), 1)


def parse(text: str) -> Kernel:
    """Raises `ValueError` for a line that it cannot read. The result is not verified."""
    sections: list[deque[_Line]] = []
    for raw in filter(str.strip, text.splitlines()):
        indent, content, attributes, number = cast(
            re.Match[str], _LINE.fullmatch(raw.rstrip())
        ).groups()
        line = _Line(
            len(indent),
            content,
            (attributes or "").split(),
            NOWHERE._replace(line=int(number or 0)),
        )
        sections += [deque()] * (not indent)
        sections[-1].append(line)
    parser = _Parser()
    for section in sections[1:]:  # Each function comes after those that it calls.
        parser.function(section)
    return parser.kernel(sections[0])


class _Parser:
    def __init__(self) -> None:
        self.values: dict[str, Value] = {}
        self.labels: dict[str, Label] = defaultdict(Label)
        self.functions: dict[str, Function] = {}
        self.lines: deque[_Line] = deque()

    def declare(self, text: str) -> tuple[Value, ...]:
        new = {name: Value(TYPES[type]) for name, type in _DECLARED.findall(text)}
        self.values |= new
        return tuple(new.values())

    def operands(self, text: str) -> tuple[Operand, ...]:
        return tuple(map(self.operand, _OPERAND.finditer(text)))

    def operand(self, found: re.Match[str]) -> Operand:
        number, suffix = found.groups()
        if number is None:
            return (
                self.values[found[0]] if found[0][0] == "%" else Constant(BOOL, found[0] == "True")
            )
        type = _BY_SUFFIX[suffix] if suffix else INT64 if number.lstrip("-").isdigit() else FLOAT64
        return Constant(type, float(number) if type.is_float else int(number))

    def function(self, lines: deque[_Line]) -> None:
        head, self.lines = lines.popleft(), lines
        title, _, parameters = head.text.removeprefix("function ").partition("(")
        parts = title.partition(".")[0], self.declare(parameters), self.region(2)
        self.functions[title] = make_function(*parts, NOWHERE, "inline" in head.attributes)

    def kernel(self, lines: deque[_Line]) -> Kernel:
        head, self.lines = lines.popleft(), lines
        name, _, declared = head.text.removeprefix("kernel ").partition("(")
        indices, linear_index, group = self.declare(declared), Value(INT64), None
        parameters, buffers = [], []
        while lines:
            line = lines[0]
            declared, _, meaning = line.text.partition(" = ")
            if found := _SLOT.fullmatch(meaning):
                (value,), (part, axis, read) = self.declare(declared), found.groups()
                ends = next((a.split("..") for a in line.attributes if ".." in a), None)
                bounds = (int(ends[0]), int(ends[1])) if ends else None
                slot = Slot(int(read or -1), part, int(axis or 0), value.type.name)
                parameters.append(Parameter(value, slot, bounds, line.number("align")))
            elif found := _BUFFER.fullmatch(meaning):
                layout = found[1], TYPES[found[2]], int(found[3])
                kind = line.number("copies"), "stack" in line.attributes
                buffers.append(Buffer(self.declare(declared)[0], *layout, line.at, *kind))
            elif meaning == "linear index":
                (linear_index,) = self.declare(declared)
            elif meaning.startswith("group index"):
                shape = tuple(map(int, re.findall(r"\d+", meaning)))
                group = Group(shape, self.declare(declared), ())
            elif meaning == "local index" and group:
                group = group._replace(locals=self.declare(declared))
            else:
                break
            lines.popleft()
        extents = tuple(p.value for p in parameters if p.slot.part == "extent")[: len(indices)]
        parts = tuple(parameters), indices, extents, linear_index, group, tuple(buffers)
        traits = [trait.partition("=") for trait in head.attributes]
        numbers: dict[str, Any] = {name: int(number) for name, _, number in traits if number}
        numbers["folded"] = tuple(int(number) for name, _, number in traits if name == "folded")
        mapping = LaneMapping(across_items="within_items" not in head.attributes, **numbers)
        facts = "restricted" in head.attributes, "idempotent" in head.attributes
        return Kernel(name, *parts, self.region(2), (), *facts, mapping)

    def region(self, indent: int) -> Region:
        body: list[Statement] = []
        while self.lines and self.lines[0].indent == indent:
            line = self.lines.popleft()
            try:
                if line.text == "unreachable" or line.text.startswith("yield "):
                    return Region(body, self.operands(line.text) or None)
                body.append(self.statement(line))
            except LookupError:
                raise ValueError(f"cannot read `{line.text}`") from None
        return Region(body, None if body and isinstance(body[-1], Jump | Loop) else ())

    def access(self, line: _Line) -> tuple[Address, tuple[Operand, ...]]:
        """The address in a line, and the operands after it."""
        place, _, rest = line.text.rpartition(" = ")[2].partition("]")
        (pointer, *terms), flags = self.operands(place), line.attributes
        sharing = next((flag for flag in flags if flag in ("owned", "racy")), "")
        traits = "unaligned" not in flags, "narrow" in flags, sharing, "wide" in flags
        return Address(pointer, tuple(terms[::2]), tuple(terms[1::2]), *traits), self.operands(rest)

    def loop(self, line: _Line) -> Loop:
        variables, _, count = line.text.partition(" for ")
        declared, _, start = variables.partition(" = ")
        initial, carried = self.operands(start), self.declare(declared)
        header = self.operands(count)
        parts = carried, initial, self.region(line.indent + 2), line.at
        kind = ItemLoop if "items" in line.attributes else For
        return (
            kind(*parts, cast(Value, header[0]), header[1], header[2]) if header else Loop(*parts)
        )

    def statement(self, line: _Line) -> Statement:
        if line.text.startswith("loop"):
            return self.loop(line)
        declared, _, action = line.text.rpartition(" = ")
        (verb, _, rest), made, at = action.partition(" "), self.declare(declared), line.at
        name = re.split(r"[ (]", rest)[0]
        match verb:
            case "load":
                return Load(made, self.access(line)[0], at)
            case "store":
                address, given = self.access(line)
                return Store(address, given[0], at, given[1:])
            case "atomic":
                return Atomic(made[0], name, *self.access(line), at)
            case "accumulate":
                address, given = self.access(line)
                return Accumulate(Value(given[0].type), name, address, given, at)
            case "check":
                condition, _, raised = rest.partition(" else ")
                exception, _, payload = raised.partition("(")
                failure, kind = (
                    Failure(exception, (), 0, 0),
                    CheckKind(*line.attributes or ["other"]),
                )
                return Check(self.operands(condition)[0], failure, self.operands(payload), at, kind)
            case "if":
                then, otherwise = self.region(line.indent + 2), Region((), ())
                if self.lines and self.lines[0][:2] == (line.indent, "else"):
                    self.lines.popleft()
                    otherwise = self.region(line.indent + 2)
                return If(made, self.operands(rest)[0], then, otherwise, at)
            case "block":
                return Block(made, self.labels[name], self.region(line.indent + 2), at)
            case "jump":
                return Jump(self.labels[name], self.operands(rest.removeprefix(name)), at)
            case "call":
                return Call(made, self.functions[name], self.operands(rest.removeprefix(name)), at)
            case "lifetime":
                return LifetimeStart(at)
            case _ if verb in OPERATIONS:
                return Let(made[0], verb, self.operands(rest), at, *line.attributes)
            case _ if verb in _EFFECTS:
                return Effect(made, verb, self.operands(rest), at)
        raise KeyError(verb)
