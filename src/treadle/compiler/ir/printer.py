"""Shows the IR as text, which `parser.py` reads back."""

from collections.abc import Iterable

from treadle.compiler.ir.functions import callees
from treadle.compiler.ir.nodes import (
    Accumulate,
    Address,
    Atomic,
    Block,
    Call,
    Check,
    CheckKind,
    Constant,
    Effect,
    For,
    Function,
    If,
    ItemLoop,
    Jump,
    Kernel,
    Label,
    Let,
    LifetimeStart,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
    Value,
)
from treadle.compiler.ir.types import BOOL, FLOAT64, INT64

# The types of constants that need no suffix. Any other has one such as `f32`.
PLAIN_CONSTANTS = (BOOL, INT64, FLOAT64)


def show(kernel: Kernel) -> str:
    """The kernel as text. Each statement ends with the source line that it came from."""
    printer = _Printer()

    def given(values: Iterable[Value], meaning: str) -> None:
        printer.lines.append(f"  {printer.declare(values)} = {meaning}")

    printer.lines.append(
        f"kernel {kernel.name}({printer.declare(kernel.indices)}){_traits(kernel)}"
    )
    for value, slot, bounds, alignment in kernel.parameters:
        axis = f"[{slot.axis}]" if slot.part in ("shape", "stride", "extent") else ""
        owner = f" of read {slot.read}" if slot.read >= 0 else ""
        known = _attributes(
            bounds and f"{bounds[0]}..{bounds[1]}", alignment > 1 and f"align={alignment}"
        )
        given([value], f"{slot.part}{axis}{owner}{known}")
    given([kernel.linear_index], "linear index")
    if kernel.group is not None:
        given(kernel.group.numbers, f"group index of {'x'.join(map(str, kernel.group.shape))}")
        if kernel.group.locals:
            given(kernel.group.locals, "local index")
    for pointer, space, element, length, _, copies, is_stack, capacity in kernel.buffers:
        traits = _attributes(
            copies > 1 and f"copies={copies}",
            is_stack and "stack",
            capacity is not None and "launch",
        )
        given([pointer], f"{space} {element.name}[{length}]{traits}")
    printer.region(kernel.region, "  ")
    for function in callees(kernel.region):
        printer.numbers.clear()
        head = f"{printer.title(function)}({printer.declare(function.parameters)})"
        printer.lines.append(f"function {head}{_attributes(function.always_inline and 'inline')}")
        printer.region(function.region, "  ")
    return "\n".join(printer.lines) + "\n"


def _attributes(*words: object) -> str:
    present = " ".join(word for word in words if word and isinstance(word, str))
    return present and f" {{{present}}}"


def _traits(kernel: Kernel) -> str:
    width, across_items, folded, collapsed, rows = kernel.mapping
    return _attributes(
        kernel.restricted and "restricted",
        kernel.idempotent and "idempotent",
        width and f"width={width}",
        not across_items and "within_items",
        *(f"folded={extent}" for extent in folded),
        collapsed and f"collapsed={collapsed}",
        rows > 1 and f"rows={rows}",
    )


def _flags(address: Address) -> str:
    return _attributes(
        address.narrow and "narrow",
        not address.aligned and "unaligned",
        address.sharing,
        address.wide and "wide",
    )


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.numbers: dict[Value, int] = {}
        self._labels: dict[Label, int] = {}
        self._functions: dict[Function, int] = {}

    def name(self, operand: Operand) -> str:
        if isinstance(operand, Constant):
            type, value = operand.type, operand.value
            text = repr(
                float(value) if type.is_float else bool(value) if type == BOOL else int(value)
            )
            return text if type in PLAIN_CONSTANTS else f"{text}{type.kind}{type.bits}"
        return f"%{self.numbers.setdefault(operand, len(self.numbers))}"

    def names(self, operands: Iterable[Operand]) -> str:
        return ", ".join(map(self.name, operands))

    def declare(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.name(value)}: {value.type.name}" for value in values)

    def bind(self, values: tuple[Value, ...]) -> str:
        return f"{self.declare(values)} = " if values else ""

    def label(self, label: Label) -> str:
        return f"b{self._labels.setdefault(label, len(self._labels))}"

    def title(self, function: Function) -> str:
        return f"{function.name}.{self._functions.setdefault(function, len(self._functions))}"

    def address(self, address: Address) -> str:
        terms = zip(address.indices, address.strides, strict=True)
        offset = " + ".join(f"{self.name(index)} * {self.name(step)}" for index, step in terms)
        return f"{self.name(address.pointer)}[{offset}]"

    def region(self, region: Region, indent: str) -> None:
        for statement in region.body:
            self.lines.append(f"{indent}{self.head(statement)}  # line {statement.at.line}")
            match statement:
                case If():
                    self.region(statement.then, indent + "  ")
                    if statement.otherwise.body or statement.otherwise.yields != ():
                        self.lines.append(f"{indent}else")
                        self.region(statement.otherwise, indent + "  ")
                case Block() | Loop():
                    self.region(statement.region, indent + "  ")
        if region.yields:
            self.lines.append(f"{indent}yield {self.names(region.yields)}")
        elif region.yields is None and not (
            region.body and isinstance(region.body[-1], Jump | Loop)
        ):
            self.lines.append(f"{indent}unreachable")

    def head(self, statement: Statement) -> str:
        match statement:
            case Let(result, operation, arguments, _, rounding):
                mode = _attributes(rounding != "exact" and rounding)
                return f"{self.bind((result,))}{operation} {self.names(arguments)}{mode}"
            case Load(results, address):
                return f"{self.bind(results)}load {self.address(address)}{_flags(address)}"
            case Store(address, value, _, following):
                values = self.names((value, *following))
                return f"store {self.address(address)}, {values}{_flags(address)}"
            case Atomic(result, operation, address, arguments):
                update = f"{operation} {self.address(address)}, {self.names(arguments)}"
                verb = (
                    "accumulate"
                    if isinstance(statement, Accumulate)
                    else f"{self.bind((result,))}atomic"
                )
                return f"{verb} {update}{_flags(address)}"
            case Effect(results, operation, arguments):
                return f"{self.bind(results)}{operation} {self.names(arguments)}".rstrip()
            case Check(condition, failure, payload, _, kind):
                shown = f"({self.names(payload)})" if payload else ""
                reason = _attributes(kind is not CheckKind.OTHER and kind.value)
                return f"check {self.name(condition)} else {failure.exception}{shown}{reason}"
            case LifetimeStart():
                return "lifetime start"
            case If(results, condition):
                return f"{self.bind(results)}if {self.name(condition)}"
            case Block(results, label):
                return f"{self.bind(results)}block {self.label(label)}"
            case For(carried, initial, _, _, counter, stop, step):
                variables = f"{self.bind(carried)}{self.names(initial)}"
                count = f"{self.name(counter)} until {self.name(stop)} by {self.name(step)}"
                items = _attributes(isinstance(statement, ItemLoop) and "items")
                return f"loop {variables} for {count}{items}"
            case Loop(carried, initial):
                return f"loop {self.bind(carried)}{self.names(initial)}".rstrip()
            case Call(results, function, arguments):
                return f"{self.bind(results)}call {self.title(function)}({self.names(arguments)})"
            case Jump(label, values):
                return f"jump {self.label(label)} {self.names(values)}".rstrip()
