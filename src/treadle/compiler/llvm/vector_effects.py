"""Atomics, printing, intrinsics and subgroup operations for a vector of items."""

from collections.abc import Callable, Collection, Sequence

from treadle.compiler.ir.nodes import (
    Atomic,
    Buffer,
    Check,
    Constant,
    Effect,
    Kernel,
    Operand,
    Value,
)
from treadle.compiler.ir.types import BOOL
from treadle.compiler.job import RECORD_WORDS, Failure
from treadle.compiler.llvm import atomics
from treadle.compiler.llvm.vector import VectorEmitter
from treadle.compiler.llvm.vector_memory import Place, Simd
from treadle.compiler.llvm.writer import Register, memory_type, vector_type
from treadle.compiler.passes.lanes import Lanes

# Some systems give a thread only 512 KB of stack, so larger buffers go on the heap.
_STACK_BYTES = 192 * 1024


class CpuEmitter(VectorEmitter):
    """Where the processor has no vector form of something, the active lanes take turns."""

    def __init__(
        self,
        kernel: Kernel,
        lanes: Lanes,
        width: int,
        simd: Simd,
        vector_intrinsics: Collection[Effect],
    ) -> None:
        super().__init__(lanes, width, simd)
        self._vector_intrinsics = vector_intrinsics
        self._own_memory = {buffer.pointer for buffer in kernel.buffers}
        self._heap: Register | None = None
        sizes = {buffer: -(-buffer.size * buffer.copies // 64) * 64 for buffer in kernel.buffers}
        if sum(sizes.values()) > _STACK_BYTES:
            self._allocate(sizes)
            return
        for buffer, size in sizes.items():
            slot = self.writer.slot(f"[{size} x i8], align 64")
            self.registers[buffer.pointer] = Register("ptr", slot.name)

    def _allocate(self, sizes: dict[Buffer, int]) -> None:
        w, allocated = self.writer, Value(BOOL)
        self._heap = w.call("ptr", "malloc", Register("i64", str(sum(sizes.values()) + 64)))
        self.registers[allocated] = w.compare("icmp ne", self._heap, "null")
        failure = Failure("MemoryError", ("no room for the kernel's private memory",), 0, 0)
        self.masks.activate(self.masks.everyone)
        self.check(Check(allocated, failure, (), next(iter(sizes)).at))
        misalignment = w.binary("and", w.cast("ptrtoint", self._heap, "i64"), 63)
        place = w.offset(self._heap, w.binary("sub", Register("i64", "64"), misalignment))
        for buffer, size in sizes.items():
            self.registers[buffer.pointer], place = place, w.offset(place, size)

    def leave(self, status: int) -> None:
        """Return from the entry point."""
        if self._heap is not None:
            self.writer.call("void", "free", self._heap)
        self.writer.end(f"ret i32 {status}")

    def each_lane(
        self,
        inputs: Sequence[Operand | Register],
        results: Sequence[Value],
        run: Callable[[list[Register]], Register | None],
    ) -> None:
        """Call `run` on the scalars of each active lane, in order, and gather what it gives."""
        w, masks = self.writer, self.masks
        sources: list[tuple[Register, bool]] = []
        for item in inputs:
            if not isinstance(item, Register) and self.uniform([item]):
                sources.append((self.scalar(item), False))
                continue
            vector = item if isinstance(item, Register) else self.plain_vector(item)
            is_bool = vector.type == masks.bits_type
            vector = w.cast("zext", vector, vector_type("i8", self.width)) if is_bool else vector
            sources.append((w.slot(vector.type), is_bool))
            w.store(sources[-1][0], vector)
        outputs = [w.slot(vector_type(memory_type(value.type), self.width)) for value in results]
        for output in outputs:
            w.store(output, "zeroinitializer")
        waiting, again, done = w.slot(f"i{self.width}"), w.label("turn"), w.label("served")
        w.store(waiting, masks.packed(masks.active))
        w.start(again)
        bits = w.load(waiting)
        lane = w.cast("zext", w.intrinsic("cttz", bits, Register("i1", "true")), "i64")

        def element(slot: Register) -> Register:
            type = slot.type.partition(" x ")[2][:-1]
            place = w.value("ptr", f"getelementptr {type}, ptr {slot.name}, {lane}")
            return place._replace(type=type)

        scalars = [w.load(element(s)) if s.type.startswith("<") else s for s, _ in sources]
        given = run(
            [
                w.cast("trunc", s, "i1") if b else s
                for s, (_, b) in zip(scalars, sources, strict=True)
            ]
        )
        for place in map(element, outputs):
            assert given is not None
            w.store(place, w.cast("zext", given, place.type))
        rest = w.binary("and", bits, w.binary("sub", bits, 1))
        w.store(waiting, rest)
        w.branch(w.compare("icmp ne", rest, 0), again, done)
        w.start(done)
        for value, output in zip(results, outputs, strict=True):
            self.keep(value, w.load(output))

    def keep(self, value: Value, vector: Register) -> None:
        if value.type == BOOL:
            vector = self.masks.held(self.writer.compare("icmp ne", vector, "zeroinitializer"))
        self.registers[value] = vector

    def atomic(self, atomic: Atomic) -> None:
        # One thread runs a whole group, so its shared memory needs no locked instructions.
        scope = None if atomic.address.pointer in self._own_memory else ""
        pointers = self.memory.pointers(self.place(atomic.address, atomic.result.type))
        self.each_lane(
            [pointers, *atomic.arguments],
            [atomic.result],
            lambda scalars: atomics.update(self.writer, atomic, scalars[0], scalars[1:], scope),
        )

    def effect(self, effect: Effect) -> None:
        w, arguments = self.writer, effect.arguments
        if effect.operation == "ballot":
            votes = self.masks.both(self.masks.active, self.vector(arguments[0]))
            self.registers[effect.results[0]] = self.masks.packed(votes)
        elif effect.operation == "shuffle":
            values, sources = map(self.vector, arguments)
            table = w.slot(values.type)
            w.store(table, values)
            offsets = w.binary("shl", sources, self.vectors.number(arguments[1].type, 2))
            place = Place(Register("ptr", table.name), None, offsets, "i32", 4, 4)
            self.registers[effect.results[0]] = self.memory.load(place, 1)[0]
        elif effect.operation == "print":
            self.each_lane(arguments, (), lambda scalars: self.print_line(effect, scalars))
        elif effect in self._vector_intrinsics:
            given = [
                self.vectors.number(a.type, a.value)
                if isinstance(a, Constant)
                else self.plain_vector(a)
                for a in arguments
            ]
            self.keep(effect.results[0], self.call_intrinsic(effect, given, self.width))
        else:
            self.each_lane(arguments, effect.results, lambda s: self.call_intrinsic(effect, s, 1))

    def print_line(self, effect: Effect, scalars: list[Register]) -> None:
        """Hand a record to the function whose address ends the launch's failure record."""
        w = self.writer
        record = Register("ptr", w.slot(f"[{RECORD_WORDS} x i64]").name)
        for position, word in enumerate(self.record(effect.detail, scalars)):
            w.do(f"store {word}, {w.offset(record, 8 * position)}")
        printer = w.value(
            "ptr", f"load ptr, {w.offset(Register('ptr', '%data'), 8 * (RECORD_WORDS - 1))}"
        )
        w.do(f"call void {printer.name}({record})")
