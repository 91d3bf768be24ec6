"""Atomics, printing, intrinsics and subgroup operations for a vector of items."""

from collections.abc import Callable, Collection, Sequence

from treadle.backends.cpu.safepoints import ENDED, Safepoints
from treadle.backends.cpu.totals import Totals
from treadle.compiler.ir.functions import as_kernel
from treadle.compiler.ir.nodes import (
    Accumulate,
    Atomic,
    Buffer,
    Call,
    Check,
    Constant,
    Effect,
    Function,
    Kernel,
    Let,
    Loop,
    Operand,
    Value,
)
from treadle.compiler.ir.operations import identity
from treadle.compiler.ir.traversal import walk
from treadle.compiler.ir.types import BOOL
from treadle.compiler.job import CPU_WORDS, PRINT, RECORD_WORDS, Failure
from treadle.compiler.llvm import atomics
from treadle.compiler.llvm.private_copies import PrivateCopies
from treadle.compiler.llvm.scalar import ScalarEmitter
from treadle.compiler.llvm.software_pipelining import Delay
from treadle.compiler.llvm.vector import VectorEmitter
from treadle.compiler.llvm.vector_memory import Place, Simd
from treadle.compiler.llvm.writer import Register, memory_type, vector_type
from treadle.compiler.passes.uniformity import Uniformity

DATA = Register("ptr", "%data")

# Some systems give a thread only 512 KB of stack, so larger buffers go on the heap.
_STACK_BYTES = 192 * 1024
_BATCH = 16
# Each takes code for every lane.
_MOST_DELAYED = 8


class CpuEmitter(VectorEmitter):
    """Where the processor has no vector form of something, the active lanes take turns.

    `poller` names the function that a safepoint calls, with its convention and its attributes.
    """

    def __init__(
        self,
        kernel: Kernel,
        uniformity: Uniformity,
        width: int,
        simd: Simd,
        vector_intrinsics: Collection[Effect],
        poller: str,
        caller: ScalarEmitter | None = None,
    ) -> None:
        super().__init__(uniformity, width, simd, caller)
        self._vector_intrinsics = vector_intrinsics
        self._is_one_item = not kernel.mapping.across_items
        self.may_change_width = not (kernel.footprints or vector_intrinsics)
        self._own_memory = {buffer.pointer for buffer in kernel.buffers}
        self.array_strides.update(p.value for p in kernel.parameters if p.slot.part == "stride")
        if kernel.group is None:
            self.interleaved.update(b.pointer for b in kernel.buffers if b.copies >= width > 1)
        self._heap: Register | None = None
        self.load_parameters(kernel, self.writer.offset(DATA, 8 * CPU_WORDS))
        self.safepoints = Safepoints(self.writer, self._poll, self.scalar, uniformity, width)
        self._poller = poller
        self._copies = PrivateCopies(self.writer, kernel.footprints, self.scalar)
        lanes = 1 if self._is_one_item else width
        self._totals = Totals(self.writer, kernel, lanes, self.scalar)
        self.may_change_width &= not self._totals
        found = walk(kernel.region) if kernel.footprints and width > 1 else ()
        scattered = [
            atomic
            for atomic in found
            if isinstance(atomic, Atomic) and self._copies.is_widened(atomic.address.pointer)
            if uniformity.byte_stride(atomic.address) is None
        ]
        self._delays = {atomic: Delay(self.writer, width) for atomic in scattered[:_MOST_DELAYED]}
        sizes = {buffer: -(-buffer.size * buffer.copies // 64) * 64 for buffer in kernel.buffers}
        if sum(sizes.values()) > _STACK_BYTES or any(buffer.capacity for buffer in sizes):
            self._allocate(sizes)
            return
        for buffer, size in sizes.items():
            slot = self.writer.slot(f"[{size} x i8], align 64")
            self.registers[buffer.pointer] = Register("ptr", slot.name)

    def _allocate(self, sizes: dict[Buffer, int]) -> None:
        w, allocated = self.writer, Value(BOOL)
        starts = [Register("i64", "0")]
        for buffer, size in sizes.items():
            starts.append(w.binary("add", starts[-1], size))
            if buffer.capacity:
                exact = w.binary(
                    "mul", self.scalar(buffer.capacity), buffer.element.size * buffer.copies
                )
                starts[-1] = w.binary(
                    "and", w.binary("add", w.binary("add", starts[-1], exact), 63), -64
                )
        self._heap = w.call("ptr", "malloc", w.binary("add", starts[-1], 64))
        self.registers[allocated] = w.compare("icmp ne", self._heap, "null")
        failure = Failure("MemoryError", ("no room for the kernel's private memory",), 0, 0)
        self.masks.activate(self.masks.everyone)
        self.check(Check(allocated, failure, (), next(iter(sizes)).at))
        misalignment = w.binary("and", w.cast("ptrtoint", self._heap, "i64"), 63)
        place = w.offset(self._heap, w.binary("sub", Register("i64", "64"), misalignment))
        for buffer, start in zip(sizes, starts, strict=False):
            self.registers[buffer.pointer] = w.offset(place, start)

    def leave(self, status: int) -> None:
        """Return from the entry point."""
        for delay in self._delays.values():
            delay.flush()
        self._copies.finish()
        self._totals.finish()
        if self._heap is not None:
            self.writer.call("void", "free", self._heap)
        self.writer.end(f"ret i32 {status}")

    def emitter_for(self, call: Call) -> ScalarEmitter:
        kernel = as_kernel(call.function)._replace(parameters=())
        uniformity = self.uniformity.inside(call) if self.width > 1 else self.uniformity
        emitter = CpuEmitter(kernel, uniformity, self.width, self.simd, (), self._poller, self)
        emitter._is_one_item = self._is_one_item
        given = zip(call.function.parameters, call.arguments, strict=True)
        emitter.interleaved = {own for own, argument in given if argument in self.interleaved}
        return emitter

    def shared_slots(self, function: Function) -> list[Register]:
        return [self.safepoints.budget] * function.loops

    def context_arguments(self) -> list[tuple[Register, str]]:
        return [*super().context_arguments(), (DATA, DATA.name)]

    def function_body(self, function: Function, slots: list[Register]) -> None:
        if function.loops:
            self.safepoints.charge(self.safepoints.work_of(function.region))
        super().function_body(function, slots)
        if self.safepoints.leaves:  # Only the first failure is recorded, so any number will do.
            self.writer.start(ENDED)
            self.fail([Register("i64", "1")])

    def _poll(self) -> Register:
        self.writer.declarations["poll"] = f"declare {self._poller.format('ptr')}"
        self.writer.do(f"call {self._poller.format(DATA)}")
        return self.writer.value("i64", f"load atomic i64, {DATA} monotonic, align 8")

    def loop(self, loop: Loop) -> None:
        self.safepoints.enter(loop)
        super().loop(loop)

    def begin_iteration(self, loop: Loop) -> None:
        self.safepoints.begin_iteration(loop)

    def let(self, let: Let) -> None:
        """With one lane, a branch that is never taken wraps an index faster than a select."""
        is_scalar = self.width == 1 or (self._is_one_item and self.uniform(let.arguments))
        if let.operation != "normalise_index" or not is_scalar or let.result in self._settled:
            return super().let(let)
        w, (index, size) = self.writer, map(self.scalar, let.arguments)
        result, negative, done = w.slot(index.type), w.label("negative"), w.label("wrapped")
        w.store(result, index)
        w.branch(w.compare("icmp ult", index, size), done, negative, likely=True)
        w.start(negative)
        w.store(result, self.scalars.emit(let, [index, size]))
        w.start(done)
        self.registers[let.result] = w.load(result)
        return None

    def each_lane(
        self,
        inputs: Sequence[Operand | Register],
        results: Sequence[Value],
        run: Callable[[list[Register]], Register | None],
        batch: int = 1,
    ) -> None:
        """Call `run` on the scalars of each active lane, in order, and gather what it gives.

        If all lanes are on, the scalars of `batch` of them are fetched before the first runs.
        """
        w, masks = self.writer, self.masks
        if self.width == 1:
            given = run([i if isinstance(i, Register) else self.scalar(i) for i in inputs])
            self.registers.update({value: given for value in results if given is not None})
            return
        sources = [*map(self._stored, inputs)]
        outputs = [w.slot(vector_type(memory_type(value.type), self.width)) for value in results]
        for output in outputs:
            w.store(output, "zeroinitializer")

        def serve(lanes: list[Register]) -> None:
            fetched = [[source(lane) for source in sources] for lane in lanes]
            for lane, scalars in zip(lanes, fetched, strict=True):
                given = run(scalars)
                for place in (self._element(output, lane) for output in outputs):
                    assert given is not None
                    w.store(place, w.cast("zext", given, place.type))

        partial, again, done = w.label("partial"), w.label("turn"), w.label("served")
        if batch > 1:
            w.proceed_if(masks.all(masks.active), partial, likely=True)
            counter, more = w.slot("i64"), w.label("batch")
            w.store(counter, "0")
            w.start(more)
            first = w.load(counter)
            serve([w.binary("add", first, n) for n in range(batch)])
            w.store(counter, following := w.binary("add", first, batch))
            w.branch(w.compare("icmp ult", following, self.width), more, done)
        w.start(partial)
        waiting = w.slot(f"i{self.width}")
        w.store(waiting, masks.packed(masks.active))
        w.start(again)
        bits = w.load(waiting)
        serve([w.cast("zext", w.intrinsic("cttz", bits, Register("i1", "true")), "i64")])
        rest = w.binary("and", bits, w.binary("sub", bits, 1))
        w.store(waiting, rest)
        w.branch(w.compare("icmp ne", rest, 0), again, done)
        w.start(done)
        for value, output in zip(results, outputs, strict=True):
            self.keep(value, w.load(output))

    def _stored(self, item: Operand | Register) -> Callable[[Register], Register]:
        """Put a vector in memory, and return what fetches a lane of it."""
        w = self.writer
        if not isinstance(item, Register) and self.uniform([item]):
            return lambda lane: self.scalar(item)
        vector = item if isinstance(item, Register) else self.plain_vector(item)
        element = vector.element
        vector = (
            w.cast("zext", vector, vector_type("i8", self.width)) if element == "i1" else vector
        )
        w.store(slot := w.slot(vector.type), vector)
        return lambda lane: w.cast("trunc", w.load(self._element(slot, lane)), element)

    def _element(self, slot: Register, lane: Register) -> Register:
        type = slot.element
        place = self.writer.value("ptr", f"getelementptr {type}, ptr {slot.name}, {lane}")
        return place._replace(type=type)

    def keep(self, value: Value, vector: Register) -> None:
        if value.type == BOOL:
            vector = self.masks.held(self.writer.compare("icmp ne", vector, "zeroinitializer"))
        self.registers[value] = vector

    def atomic(self, atomic: Atomic) -> None:
        if atomic not in self._totals:
            self._update_memory(atomic)
        elif self.width == 1 or self._is_one_item:
            self._totals.add(atomic, self.scalar(atomic.arguments[0]))
        else:
            self._totals.add(atomic, *self._active_operands(atomic))

    def _update_memory(self, atomic: Atomic) -> None:
        w, array = self.writer, atomic.address.pointer
        place = self.place(atomic, atomic.result.type)
        results = [] if isinstance(atomic, Accumulate) else [atomic.result]

        look_first = not results and atomic.operation in atomics.IDEMPOTENT
        reduced = None
        if self.width > 1 and not results:
            reduced = (
                self._reduced(atomic) if place.step == 0 and place.base.type == "ptr" else None
            )

        def update(base: Register, copied: bool) -> None:
            # One thread runs a whole group, so its shared memory needs no locked instructions.
            scope = None if copied or array in self._own_memory else ""
            widened = copied and self._copies.is_widened(array)

            def one(pointer: Register, values: list[Register]) -> Register | None:
                if widened:
                    values = [w.cast("fpext", values[0], "double")]
                elif not copied and self._copies.is_widened(array):
                    self._copies.gather(array, pointer, values[0])
                    return None
                return atomics.update(w, atomic, pointer, values, scope, look_first)

            def lane(scalars: list[Register]) -> Register | None:
                pointer = scalars[0] if base.type != "ptr" else w.offset(base, scalars[0])
                return one(pointer, scalars[1:])

            if reduced is not None:
                one(base, reduced)
                return
            offsets = Register("i64", "0") if self.width == 1 else self.memory.offsets(place)
            offsets = w.binary("add", offsets, offsets) if widened else offsets
            where = offsets if base.type == "ptr" else w.offset(base, offsets)
            if widened and (delay := self._delays.get(atomic)):
                where = self.masks.blend(
                    self.masks.active, w.offset(base, offsets), w.splat(delay.spare, self.width)
                )
                delay.add(where, self.plain_vector(atomic.arguments[0]))
                return
            # A plain update is so short that the loop would show.
            batch = 1 if scope is not None else min(self.width, _BATCH)
            self.each_lane([where, *atomic.arguments], results, lane, batch)

        if array in self._copies:
            self._copies.add(array, place.base, self.width, update)
        else:
            update(place.base, False)

    def _reduced(self, atomic: Atomic) -> list[Register]:
        """The operands of one update that does the work of all the active lanes."""
        return atomics.of_lanes(self.writer, atomic, self._active_operands(atomic), self.width)

    def _active_operands(self, atomic: Atomic) -> list[Register]:
        """Those of the other lanes change nothing."""
        w, type, parts = self.writer, atomic.result.type, []
        for argument, start in zip(
            atomic.arguments, identity(atomic.operation, type), strict=False
        ):
            part = self.plain_vector(argument)
            if not self.masks.full:
                part = self.masks.blend(
                    self.masks.active, part, w.splat(self.scalar(start), self.width)
                )
            parts.append(part)
        return parts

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
        elif effect.operation.startswith("transpose"):
            from treadle.compiler.llvm.transposes import routine

            buffer, skipped, array, start, pitch, count, size = map(self.scalar, arguments)
            name = routine(w, effect.operation == "transpose_in", int(size.name), self.width)
            places = f"{w.offset(buffer, skipped)}, {w.offset(array, start)}"
            w.do(f"call void @{name}({places}, {pitch}, {count})")
        elif effect.operation == "print" and self._is_one_item:
            self.print_line(effect, [*map(self.scalar, arguments)])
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
        """Hand a record to Python."""
        w = self.writer
        record = Register("ptr", w.slot(f"[{RECORD_WORDS} x i64]").name)
        for position, word in enumerate(self.record(effect.detail, scalars)):
            w.do(f"store {word}, {w.offset(record, 8 * position)}")
        self.safepoints.leave_if(w.call("i32", PRINT, DATA, record))
