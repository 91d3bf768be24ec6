"""A GPU's atomics. Updates of one address are aggregated over a warp, and then over a group."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from treadle.backends.gpu.hints import at_one_address
from treadle.compiler.ir.nodes import Accumulate, Atomic, Constant, Effect, Kernel, Operand, Value
from treadle.compiler.ir.operations import identity
from treadle.compiler.ir.traversal import uses, walk
from treadle.compiler.ir.types import FLOAT32, FLOAT64, Type
from treadle.compiler.llvm import atomics
from treadle.compiler.llvm.writer import Register, Writer

WHOLE_WARP = Register("i32", "-1")
_DEVICE, _GROUP = 'syncscope("device")', 'syncscope("block")'
_SCOPES = {"private": None, "shared": _GROUP}
_MOST_GATHERED = 32


class GpuAtomics:
    def __init__(
        self, writer: Writer, kernel: Kernel, scalar: Callable[[Operand], Register]
    ) -> None:
        """Emits the set-up, which every thread of a group must come to."""
        self._writer, self._scalar = writer, scalar
        self._spaces: dict[Operand, str] = {b.pointer: b.space for b in kernel.buffers}
        pointers = {p.slot.read: p.value for p in kernel.parameters if p.slot.part == "pointer"}
        self._sums: dict[Operand, Operand] = {
            pointers[p.slot.read]: p.value for p in kernel.parameters if p.slot.part == "sums"
        }
        statements = list(walk(kernel.region))
        found: list[Atomic] = [s for s in statements if isinstance(s, Accumulate)]
        counts = Counter(uses(kernel.region) if found else ())
        self._uniform = at_one_address(kernel, found) if found else []
        # Each holds, in shared memory, the address and then the operand for the whole group.
        self._gathered: dict[Atomic, Register] = {}
        if kernel.buffers or any(isinstance(statement, Effect) for statement in statements):
            return
        counts.subtract(atomic.address.pointer for atomic in found)
        for atomic in self._uniform[:_MOST_GATHERED]:
            if not counts[atomic.address.pointer] and len(atomic.arguments) == 1:
                name = "@" + writer.label("gathered")
                declared = f"{name} = internal addrspace(3) global [2 x i64] undef, align 16"
                writer.declarations[name] = declared
                self._gathered[atomic] = Register("ptr addrspace(3)", name)
        if self._gathered:
            self._in_first_thread(self._clear)
            self._barrier()

    def _in_first_thread(self, emit: Callable[[], None]) -> None:
        w, done = self._writer, self._writer.label("others")
        x, y = (w.call("i32", f"llvm.nvvm.read.ptx.sreg.tid.{axis}") for axis in "xy")
        w.proceed_if(w.compare("icmp eq", w.binary("or", x, y), 0), done)
        emit()
        w.start(done)

    def _barrier(self) -> None:
        self._writer.call("void", "llvm.nvvm.barrier.cta.sync.all", Register("i32", "0"))

    def _clear(self) -> None:
        for atomic, place in self._gathered.items():
            (start,) = identity(atomic.operation, _gathered_type(atomic))
            self._writer.do(f"store i64 0, {place}")
            self._writer.do(f"store {self._scalar(start)}, {self._writer.offset(place, 8)}")

    def update(self, atomic: Atomic, pointer: Register, values: list[Register]) -> Register | None:
        """The old value, unless nothing uses it."""
        w = self._writer
        scope = _SCOPES.get(self._spaces.get(atomic.address.pointer, ""), _DEVICE)
        if not isinstance(atomic, Accumulate):
            if scope and _only_reads(atomic):
                load = f"load atomic {values[0].type}, {pointer} {scope} monotonic"
                return w.value(values[0].type, f"{load}, align {atomic.result.type.size}")
            return atomics.update(w, atomic, pointer, values, scope)
        done = w.label("accumulated")
        if scope and atomic in self._uniform:
            values = self._reduced(atomic, values, done)
        if place := self._gathered.get(atomic):
            w.do(f"store volatile {w.cast('ptrtoint', pointer, 'i64')}, {place}")
            operand = self._scalar(*identity(atomic.operation, _gathered_type(atomic)))
            wide = replace(atomic, result=Value(_gathered_type(atomic)))
            values = [w.cast("fpext", values[0], operand.type)]
            atomics.update(w, wide, w.offset(place, 8), values, _GROUP, _looks_first(atomic))
        else:
            self._apply(atomic, pointer, values, scope)
        w.start(done)
        return None

    def _apply(
        self, atomic: Atomic, pointer: Register, values: list[Register], scope: str | None
    ) -> None:
        w, done = self._writer, self._writer.label("applied")
        if (sums := self._sums.get(atomic.address.pointer)) is not None:
            w.proceed_if(w.compare("icmp ne", self._scalar(sums), 0), direct := w.label("direct"))
            doubled = w.binary("shl", w.cast("ptrtoint", pointer, "i64"), 1)
            wide = w.cast(
                "inttoptr", w.binary("add", doubled, self._scalar(sums)), "ptr addrspace(1)"
            )
            atomics.update(w, atomic, wide, [w.cast("fpext", values[0], "double")], scope)
            w.jump(done)
            w.start(direct)
        if atomic.result.type == FLOAT32:
            values = [w.cast("fptrunc", value, "float") for value in values]
        atomics.update(w, atomic, pointer, values, scope, _looks_first(atomic))
        w.start(done)

    def finish(self) -> None:
        """Emit the end of the kernel, which every thread must come to."""
        if self._gathered:
            self._barrier()
            self._in_first_thread(self._flush)

    def _flush(self) -> None:
        w = self._writer
        for atomic, place in self._gathered.items():
            address, unused = w.value("i64", f"load i64, {place}"), w.label("unused")
            w.proceed_if(w.compare("icmp ne", address, 0), unused)
            type = self._scalar(*identity(atomic.operation, _gathered_type(atomic))).type
            operand = w.value(type, f"load {type}, {w.offset(place, 8)}")
            self._apply(atomic, w.cast("inttoptr", address, "ptr addrspace(1)"), [operand], _DEVICE)
            w.start(unused)

    def _reduced(self, atomic: Atomic, values: list[Register], done: str) -> list[Register]:
        """If a whole warp is here, its first thread takes over the others' operands."""
        w, slots = self._writer, [self._writer.slot(value.type) for value in values]
        for slot, value in zip(slots, values, strict=True):
            w.store(slot, value)
        present, alone = w.call("i32", "llvm.nvvm.activemask"), w.label("alone")
        w.proceed_if(w.compare("icmp eq", present, -1), alone)
        for distance in (16, 8, 4, 2, 1):
            values = atomics.combine(w, atomic, values, [self._from(v, distance) for v in values])
        for slot, value in zip(slots, values, strict=True):
            w.store(slot, value)
        w.proceed_if(w.compare("icmp eq", w.call("i32", "llvm.nvvm.read.ptx.sreg.laneid"), 0), done)
        w.start(alone)
        return [*map(w.load, slots)]

    def _from(self, value: Register, distance: int) -> Register:
        """The value of the lane whose number differs in the bit `distance`."""
        w, count = self._writer, 2 if value.type in ("i64", "double") else 1
        words = w.cast("bitcast", value, f"<{count} x i32>")
        for n in range(count):
            operands = (w.extract(words, n), Register("i32", str(distance)), Register("i32", "31"))
            word = w.call("i32", "llvm.nvvm.shfl.sync.bfly.i32", WHOLE_WARP, *operands)
            words = w.value(words.type, f"insertelement {words}, {word}, i32 {n}")
        return w.cast("bitcast", words, value.type)


def _gathered_type(atomic: Atomic) -> Type:
    return (
        FLOAT64
        if (atomic.result.type, atomic.operation) == (FLOAT32, "add")
        else atomic.result.type
    )


def _looks_first(atomic: Atomic) -> bool:
    """A GPU has no instruction for the extremes of floats."""
    return atomic.result.type.is_float and atomic.operation in atomics.IDEMPOTENT


def _only_reads(atomic: Atomic) -> bool:
    """`atomic_or` of zero is how a kernel spells a relaxed atomic load."""
    operand = atomic.arguments[0]
    is_zero = isinstance(operand, Constant) and operand.value == 0
    return atomic.operation == "or" and is_zero and atomic.address.aligned
