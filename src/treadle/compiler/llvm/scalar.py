"""Emits a kernel's statements for one item at a time.

This is all that a GPU thread needs. On a CPU it handles whatever is the same in every lane.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, MutableMapping, Sequence

from treadle.compiler.ir.nodes import (
    Address,
    Atomic,
    Block,
    Call,
    Check,
    Constant,
    Effect,
    Function,
    If,
    Jump,
    Kernel,
    Label,
    Let,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
    Value,
)
from treadle.compiler.ir.operations import VOTES
from treadle.compiler.ir.types import BOOL, Type
from treadle.compiler.job import Failure
from treadle.compiler.llvm.arithmetic import Arithmetic
from treadle.compiler.llvm.calling_convention import Callee, finish_function
from treadle.compiler.llvm.writer import (
    Register,
    Writer,
    constant_text,
    memory_type,
    scalar_type,
    vector_type,
)

FAILED, RETURNING = "failed", "returning"


class ScalarEmitter(ABC):
    """Values live in `registers`. Those that cross a join go through stack slots."""

    def __init__(self, caller: "ScalarEmitter | None", library_prefix: str = "") -> None:
        self.writer: Writer = Writer(caller.writer if caller else None)
        self.callees: dict[Hashable, Callee] = caller.callees if caller else {}
        self.scalars = Arithmetic(self.writer, 1, library_prefix)
        self.registers: MutableMapping[Operand, Register] = {}
        self.failures: dict[Failure, int] = caller.failures if caller else {}
        # What the block named `FAILED` reports: the failure's number from 1, then its payload.
        self.report: list[Register] = []
        self.blocks: dict[Label, tuple[str, Sequence[Value], list[Register]]] = {}
        self.expected: set[Operand] = set()

    def load_parameters(self, kernel: Kernel, data: Register) -> None:
        for position, (value, *_) in enumerate(kernel.parameters):
            self.registers[value] = self.read(self.writer.offset(data, 8 * position), value.type)

    def scalar(self, operand: Operand) -> Register:
        if isinstance(operand, Constant):
            return Register(scalar_type(operand.type), constant_text(operand))
        return self.registers[operand]

    def register_type(self, value: Operand) -> str:
        return scalar_type(value.type)

    def as_value(self, operand: Operand, value: Operand) -> Register:
        """An operand in the form in which `value` is held."""
        return self.scalar(operand)

    def slots(self, values: Sequence[Operand]) -> list[Register]:
        return [self.writer.slot(self.register_type(value)) for value in values]

    def feed_phis(
        self, given: Sequence[Operand], values: Sequence[Operand], slots: list[Register]
    ) -> None:
        for operand, value, slot in zip(given, values, slots, strict=True):
            self.writer.store(slot, self.as_value(operand, value))

    def read_phis(self, values: Sequence[Value], slots: list[Register]) -> None:
        self.registers.update(zip(values, map(self.writer.load, slots), strict=True))

    def region(
        self, region: Region, values: Sequence[Operand], slots: list[Register], then: str
    ) -> None:
        """Emit a region, hand its yields over, and go to the label `then`."""
        self.statements(region.body)
        if region.yields is None:
            self.writer.end("unreachable")
        else:
            self.feed_phis(region.yields, values, slots)
            self.writer.jump(then)

    def statements(self, body: Sequence[Statement]) -> None:
        for statement in body:
            self.statement(statement)

    def statement(self, statement: Statement) -> None:
        match statement:
            case Let():
                self.let(statement)
            case Load():
                self.load(statement)
            case Store():
                self.store(statement)
            case Atomic():
                self.atomic(statement)
            case Effect():
                self.effect(statement)
            case Check():
                self.check(statement)
            case If():
                self.branch(statement)
            case Block():
                self.block(statement)
            case Loop():
                self.loop(statement)
            case Jump():
                self.jump(statement)
            case Call():
                self.call(statement)

    def let(self, let: Let) -> None:
        if let.operation in VOTES:
            self.expected.add(let.result)
        arguments = [*map(self.scalar, let.arguments)]
        if let.operation == "address":
            self.registers[let.result] = self.writer.cast("ptrtoint", arguments[0], "i64")
        else:
            self.registers[let.result] = self.scalars.emit(let, arguments)

    def pointer(self, address: Address, type: Type) -> Register:
        """Where an access of a `type` goes."""
        w = self.writer
        width = "i32" if address.narrow else "i64"
        total = None
        for index, stride in zip(address.indices, address.strides, strict=True):
            # A stride too large for `width` belongs to an axis whose only index is zero.
            factor = w.cast("trunc", self.scalar(stride), width)
            term = w.binary("mul nsw", self.resized(self.scalar(index), width), factor)
            total = term if total is None else w.binary("add nsw", total, term)
        base = self.scalar(address.pointer)
        return base if total is None else w.offset(base, w.cast("sext", total, "i64"))

    def resized(self, number: Register, type: str) -> Register:
        return self.writer.cast("trunc" if "i64" in number.type else "sext", number, type)

    def alignment(self, address: Address, type: Type) -> int:
        """What the address of an access is known to be a multiple of."""
        return type.size if address.aligned else 1

    def read(self, pointer: Register, type: Type, alignment: int = 0) -> Register:
        held = memory_type(type)
        value = self.writer.value(held, f"load {held}, {pointer}, align {alignment or type.size}")
        return self.writer.compare("icmp ne", value, 0) if type == BOOL else value

    def load(self, load: Load) -> None:
        type = load.results[0].type
        for position, place, alignment in self.elements(load.address, type, len(load.results)):
            self.registers[load.results[position]] = self.read(place, type, alignment)

    def store(self, store: Store) -> None:
        type = store.value.type
        w, given = self.writer, (store.value, *store.following)
        values = [w.cast("zext", self.scalar(value), memory_type(type)) for value in given]
        for position, place, alignment in self.elements(store.address, type, len(values)):
            w.do(f"store {values[position]}, {place}, align {alignment}")

    def elements(
        self, address: Address, type: Type, count: int
    ) -> Iterator[tuple[int, Register, int]]:
        """The position, the place and the alignment of each that an access moves."""
        return self.neighbours(
            self.pointer(address, type), self.alignment(address, type), type, count
        )

    def neighbours(
        self, pointer: Register, alignment: int, type: Type, count: int
    ) -> Iterator[tuple[int, Register, int]]:
        for position, offset in enumerate(range(0, count * type.size, type.size)):
            place = self.writer.offset(pointer, offset) if offset else pointer
            yield position, place, math.gcd(alignment, offset)

    def check(self, check: Check) -> None:
        w = self.writer
        passed, failing = w.label("passed"), w.label("failing")
        w.branch(self.passes(check), passed, failing, likely=True)
        w.start(failing)
        self.keep_apart()
        self.fail(self.record(check.failure, self.payload(check)))
        w.start(passed)

    def fail(self, words: Sequence[Register]) -> None:
        w = self.writer
        self.report.extend(w.slot("i64") for _ in words[len(self.report) :])
        for slot, word in zip(self.report, words, strict=False):
            w.store(slot, word)
        w.jump(FAILED)

    def record(self, failure: Failure | str, payload: Sequence[Register]) -> list[Register]:
        """The words that describe a failure or a printed line to the host."""
        assert isinstance(failure, Failure)
        number = self.failures.setdefault(failure, len(self.failures) + 1)
        return [Register("i64", str(number)), *map(self.word, payload)]

    @abstractmethod
    def atomic(self, atomic: Atomic) -> None: ...

    @abstractmethod
    def effect(self, effect: Effect) -> None: ...

    def call_intrinsic(self, effect: Effect, arguments: Sequence[Register], lanes: int) -> Register:
        """Left undeclared, so that LLVM works out the name of the overload."""
        call = f"@{effect.detail}({', '.join(map(str, arguments))})"
        if not effect.results:
            self.writer.do(f"call void {call}")
            return Register("void", "")
        type = vector_type(scalar_type(effect.results[0].type), lanes)
        return self.writer.value(type, f"call {type} {call}")

    def passes(self, check: Check) -> Register:
        return self.scalar(check.condition)

    def payload(self, check: Check) -> list[Register]:
        """The values to report, for the item that fails."""
        return [self.scalar(operand) for operand in check.payload]

    def word(self, value: Register) -> Register:
        """A value's bits, in the low end of 64."""
        bits = {"half": "i16", "float": "i32", "double": "i64"}.get(value.type, value.type)
        return self.writer.cast("zext", self.writer.cast("bitcast", value, bits), "i64")

    def branch(self, branch: If) -> None:
        w, slots = self.writer, self.slots(branch.results)
        then, otherwise, joined = w.label("then"), w.label("else"), w.label("joined")
        w.branch(self.scalar(branch.condition), then, otherwise, branch.condition in self.expected)
        rejoining = w.label("rejoining") if branch.condition in self.expected else joined
        for label, arm, end in (
            (then, branch.then, joined),
            (otherwise, branch.otherwise, rejoining),
        ):
            w.start(label)
            self.region(arm, branch.results, slots, end)
        if rejoining != joined:
            w.start(rejoining)
            self.keep_apart()
        w.start(joined)
        self.read_phis(branch.results, slots)

    def keep_apart(self) -> None:  # noqa: B027
        """Mark a rare path, for a target whose optimiser would mix it into the usual one."""

    def block(self, block: Block) -> None:
        end, slots = self.writer.label("end"), self.slots(block.results)
        self.blocks[block.label] = (end, block.results, slots)
        self.region(block.region, block.results, slots, end)
        self.writer.start(end)
        self.read_phis(block.results, slots)

    def jump(self, jump: Jump) -> None:
        end, results, slots = self.blocks[jump.label]
        self.feed_phis(jump.values, results, slots)
        self.writer.jump(end)

    def loop(self, loop: Loop) -> None:
        heads = [self.writer.label("loop") for _ in range(1 + self.peeled(loop))]
        slots = self.slots(loop.carried)
        self.feed_phis(loop.initial, loop.carried, slots)
        for head, following in zip(heads, (*heads[1:], heads[-1]), strict=True):
            self.writer.start(head)
            self.begin_iteration(loop)
            self.read_phis(loop.carried, slots)
            self.region(loop.region, loop.carried, slots, following)
        if (
            len(heads) == 1
            and loop.region.yields is not None
            and (iterations := self.unrolled(loop))
        ):
            self.writer.ask_to_unroll(iterations)

    def call(self, call: Call) -> None:
        w, shared = self.writer, self.shared_slots(call.function)
        values = (*map(self.scalar, call.arguments), *map(w.load, shared))
        named = [*((each, f"%p{n}") for n, each in enumerate(values)), *self.context_arguments()]
        if (key := self.specialisation(call)) not in self.callees:
            parameters = [Register(each.type, name) for each, name in named]
            self.callees[key] = self.emitter_for(call).define(call.function, parameters)
        parts = self.callees[key].call(w, [each for each, _ in named])
        if call.function.region.yields is None:  # It only fails, so any results will do.
            self.read_phis(call.results, self.slots(call.results))
        else:
            self.registers.update(zip(call.results, parts, strict=False))
        for slot in shared:
            w.store(slot, next(parts))
        if number := next(parts, None):
            passed, failing = w.label("passed"), w.label("failing")
            w.branch(w.compare("icmp eq", number, 0), passed, failing, likely=True)
            w.start(failing)
            self.fail([number, *parts])
            w.start(passed)

    def define(self, function: Function, parameters: list[Register]) -> Callee:
        """Emit a function. It returns its results, its shared slots, and a report, or else 0."""
        w, shared = self.writer, self.shared_slots(function)
        self.registers.update(zip(function.parameters, parameters, strict=False))
        for slot, initial in zip(shared, parameters[len(function.parameters) :], strict=False):
            w.store(slot, initial)
        slots = self.slots(function.region.yields or ())
        self.function_body(function, slots)
        w.start(RETURNING)
        for number in self.report[:1]:
            w.store(number, "0")
        w.start(FAILED)
        return finish_function(w, parameters, (*slots, *shared, *self.report))

    def function_body(self, function: Function, slots: list[Register]) -> None:
        self.region(function.region, function.region.yields or (), slots, RETURNING)

    @abstractmethod
    def emitter_for(self, call: Call) -> "ScalarEmitter":
        """A new emitter, for the function that is called."""

    def specialisation(self, call: Call) -> Hashable:
        """What two calls must have in common to share their code."""
        return call.function

    def shared_slots(self, function: Function) -> list[Register]:
        """The target's variables that pass into a function and back."""
        return []

    def context_arguments(self) -> list[tuple[Register, str]]:
        """What the target passes to every function, with the name that it has there."""
        return []

    def begin_iteration(self, loop: Loop) -> None:  # noqa: B027
        """Emit what a target does at the top of a loop."""

    def unrolled(self, loop: Loop) -> int:
        """How many iterations to run between two jumps back, or 0 to leave that to LLVM."""
        return 0

    def peeled(self, loop: Loop) -> int:
        """How many iterations to write out ahead of a loop."""
        return 0
