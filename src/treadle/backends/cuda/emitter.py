"""What a GPU thread does beyond scalar code: address spaces, atomics, barriers and printing."""

import functools
import math
import os
from collections.abc import Iterable, Iterator

from treadle.backends.cuda.atomics import WHOLE_WARP, GpuAtomics
from treadle.backends.gpu.hints import constant_arrays, iterations_at_once, iterations_to_unroll
from treadle.capture.arrays import WIDEST_ACCESS
from treadle.compiler.ir.functions import as_kernel
from treadle.compiler.ir.nodes import (
    Address,
    Atomic,
    Call,
    Constant,
    Effect,
    Kernel,
    Let,
    Load,
    Loop,
    Statement,
)
from treadle.compiler.ir.traversal import definitions, split_offset
from treadle.compiler.ir.types import BOOL, INT64, POINTER, Type
from treadle.compiler.job import FAILURE_FLAGS, GPU_WORDS, PRINTED_LINES, RECORD_WORDS
from treadle.compiler.llvm.scalar import ScalarEmitter
from treadle.compiler.llvm.writer import Register, memory_type, scalar_type
from treadle.compiler.passes.alignment import Alignment

# The letters by which inline PTX asks for each type of register.
_CONSTRAINTS = {"i16": "h", "half": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}
# An offset into a narrow array is further than this from the ends of 32 bits.
_SPLIT_BYTES = 1 << 20
# The iterations of a loop between two looks for a failure.
_PATIENCE = 64


def _is_long_division(let: Let) -> bool:
    """Of 64 bits, by a number that is not known."""
    divides = let.operation in ("floordiv", "mod") and let.result.type == INT64
    return divides and not isinstance(let.arguments[1], Constant)


class GpuEmitter(ScalarEmitter):
    """All pointers are generic. LLVM finds each one's address space from where it was made."""

    def __init__(
        self,
        kernel: Kernel,
        line_info: bool,
        caller: ScalarEmitter | None = None,
        spin_loops: Iterable[Loop] = (),
    ) -> None:
        super().__init__(caller, library_prefix="__nv_")
        self._line_info = line_info
        self._lets = definitions(kernel.region)
        self._alignment = Alignment(kernel.parameters, self._lets.values())
        self._tables = {p.value for p in kernel.parameters if p.slot.part == "table"}
        self._constant = constant_arrays(kernel)
        self._first_word = len(kernel.parameters)
        w = self.writer
        # Known by what outlining leaves unchanged when it rebuilds a loop.
        self.spin_loops = {(loop.carried, loop.at) for loop in spin_loops}
        if self.spin_loops:
            self._iterations = w.slot("i32")
            w.store(self._iterations, "0")
        self.load_parameters(kernel, Register("ptr", "%data"))
        for value, slot, *_ in kernel.parameters:
            if slot.part == "table":
                distance = w.cast("ptrtoint", self.registers[value], "i64")
                self.registers[value] = w.offset(Register("ptr", "%tables"), distance)
            elif value.type == POINTER:
                self.registers[value] = self.in_global_memory(self.registers[value])
            elif slot.part == "copies":
                self.registers[value] = self.special("ntid.x", "i64")
        supplied = (p.value for p in kernel.parameters if p.slot.part == "scratch")
        for buffer in kernel.buffers:
            if buffer.capacity:
                each = w.binary("mul", self.scalar(buffer.capacity), buffer.element.size)
                start = w.binary("mul", self._first_of_row(), each)
                self.registers[buffer.pointer] = w.offset(self.registers[next(supplied)], start)
                continue
            pointer, space, size = buffer.pointer, buffer.space, buffer.size
            # An atomic on one or two bytes works on the whole word around them.
            content = f"[{-(-max(size, 1) // 4) * 4} x i8]"
            if space == "private":
                self.registers[pointer] = Register("ptr", w.slot(f"{content}, align 16").name)
            else:
                name = "@" + w.label("shared")
                w.declarations[name] = (
                    f"{name} = internal addrspace(3) global {content} undef, align 16"
                )
                self.registers[pointer] = w.cast(
                    "addrspacecast", Register("ptr addrspace(3)", name), "ptr"
                )
        self.atomics = GpuAtomics(w, kernel, self.scalar)

    def _first_of_row(self) -> Register:
        """How many threads of the grid come before this row of a group, which interleave."""
        w, number = self.writer, self.special("ctaid.z", "i64")
        for name in ("ctaid.y", "ctaid.x", "tid.y"):
            scaled = w.binary("mul", number, self.special(f"n{name}", "i64"))
            number = w.binary("add", scaled, self.special(name, "i64"))
        return w.binary("mul", number, self.special("ntid.x", "i64"))

    def emitter_for(self, call: Call) -> ScalarEmitter:
        callee = GpuEmitter(as_kernel(call.function)._replace(parameters=()), False, self)
        callee._tables = self._tables  # An outlined piece shares the kernel's values.
        return callee

    def in_global_memory(self, pointer: Register) -> Register:
        w = self.writer
        marked = w.cast("inttoptr", w.cast("ptrtoint", pointer, "i64"), "ptr addrspace(1)")
        return w.cast("addrspacecast", marked, "ptr")

    def launch_word(self, name: str, type: Type = INT64) -> Register:
        position = self._first_word + GPU_WORDS.index(name)
        word = self.read(self.writer.offset(Register("ptr", "%data"), 8 * position), type)
        return self.in_global_memory(word) if type == POINTER else word

    def special(self, name: str, type: str) -> Register:
        register = self.writer.call("i32", f"llvm.nvvm.read.ptx.sreg.{name}")
        return self.writer.cast("zext", register, type)

    def statement(self, statement: Statement) -> None:
        if self._line_info and statement.at.line:  # A comment, for `line_info.py` to read.
            self.writer.do(f"; line {statement.at.line} {os.fsencode(statement.at.file).hex()}")
        super().statement(statement)

    def keep_apart(self) -> None:
        self.writer.do('call void asm sideeffect "", ""()')

    def pointer(self, address: Address, type: Type) -> Register:
        """Counted in elements, with constant offsets last, an address takes the fewest steps."""
        if not (address.narrow and address.aligned):
            return super().pointer(address, type)
        w, terms = self.writer, [*zip(address.indices, address.strides, strict=True)]
        unit = math.gcd(type.size, *(int(s.value) for _, s in terms if isinstance(s, Constant)))
        total, distance = Register("i32", "0"), 0
        for index, stride in terms:
            root, offset = split_offset(index, self._lets)
            if offset and isinstance(stride, Constant) and root in self.registers:
                if abs(further := distance + offset * int(stride.value)) <= _SPLIT_BYTES:
                    index, distance = root, further
            step = w.binary("ashr", self.resized(self.scalar(stride), "i32"), unit.bit_length() - 1)
            term = w.binary("mul nsw", self.resized(self.scalar(index), "i32"), step)
            total = w.binary("add nsw", total, term)
        element = f"getelementptr [{unit} x i8], {self.scalar(address.pointer)}, {total}"
        return w.offset(w.value("ptr", element), distance)

    def alignment(self, address: Address, type: Type) -> int:
        """Told of more than the type's own, LLVM merges the accesses to an element's parts."""
        return max(super().alignment(address, type), self._alignment.of_address(address))

    def let(self, let: Let) -> None:
        w, registers = self.writer, self.registers
        if let.operation == "address" and let.arguments[0] in self._tables:
            registers[let.result] = Register("i64", "0")  # Its elements are read one by one.
        elif _is_long_division(let):
            registers[let.result] = self._divided(let, *map(self.scalar, let.arguments))
        else:
            super().let(let)
        if let.operation == "whole_vector":  # A warp at an edge then runs only one of the copies.
            active, own = w.call("i32", "llvm.nvvm.activemask"), registers[let.result]
            registers[let.result] = w.call("i1", "llvm.nvvm.vote.all.sync", active, own)

    def _divided(self, let: Let, dividend: Register, divisor: Register) -> Register:
        """Division is a long routine, and far shorter for 32 bits that need no rounding down."""
        w, slot = self.writer, self.writer.slot("i64")
        other, done = w.label("general"), w.label("divided")
        bits = w.binary("or", dividend, w.binary("sub", divisor, 1))
        w.proceed_if(w.compare("icmp ult", bits, 1 << 31), other, likely=True)
        low = (w.cast("trunc", number, "i32") for number in (dividend, divisor))
        small = w.binary("urem" if let.operation == "mod" else "udiv", *low)
        w.store(slot, w.cast("zext", small, "i64"))
        w.jump(done)
        w.start(other)
        w.store(slot, self.scalars.emit(let, (dividend, divisor)))
        w.start(done)
        return w.load(slot)

    def load(self, load: Load) -> None:
        w, address, type = self.writer, load.address, load.results[0].type
        is_constant = address.pointer in self._constant and address.sharing != "racy"
        if not (is_constant or load.results[1:]):
            return super().load(load)
        held, marks = memory_type(type), ", !invariant.load !{}" * is_constant
        slots = [w.slot(held) for _ in load.results]
        for position, place, alignment in self.elements(address, type, len(slots)):
            w.store(
                slots[position], w.value(held, f"load {held}, {place}, align {alignment}{marks}")
            )
        for result, value in zip(load.results, map(w.load, slots), strict=True):
            self.registers[result] = w.compare("icmp ne", value, 0) if type == BOOL else value
        return None

    def elements(
        self, address: Address, type: Type, count: int
    ) -> Iterator[tuple[int, Register, int]]:
        """Where to access each, and its alignment, from which LLVM merges neighbours.

        If that is unknown they all come twice, on the two sides of a test.
        """
        w, pointer, known = self.writer, self.pointer(address, type), self.alignment(address, type)
        wanted = min(type.size * count, WIDEST_ACCESS)
        is_ragged = WIDEST_ACCESS % wanted or type.size * count % wanted
        elements = functools.partial(self.neighbours, pointer, type=type, count=count)
        if count == 1 or known >= wanted or is_ragged or address.pointer in self._tables:
            yield from elements(known)
        elif address.wide:
            yield from elements(wanted)
        else:
            other, done = w.label("unaligned"), w.label("accessed")
            excess = w.binary("and", w.cast("ptrtoint", pointer, "i64"), wanted - 1)
            w.proceed_if(w.compare("icmp eq", excess, 0), other, likely=True)
            yield from elements(wanted)
            w.jump(done)
            w.start(other)
            self.keep_apart()
            yield from elements(known)
            self.keep_apart()
            w.start(done)

    def unrolled(self, loop: Loop) -> int:
        return iterations_at_once(loop)

    def peeled(self, loop: Loop) -> int:
        return max(iterations_to_unroll(loop) - 1, 0)  # LLVM sees that the rest runs once.

    def atomic(self, atomic: Atomic) -> None:
        values = [*map(self.scalar, atomic.arguments)]
        pointer = self.pointer(atomic.address, atomic.result.type)
        if (old := self.atomics.update(atomic, pointer, values)) is not None:
            self.registers[atomic.result] = old

    def failure_flag(self) -> Register:
        """The word in which this kernel notes that one of its items has failed."""
        w = self.writer
        number = w.binary("add", w.binary("urem", self.launch_word("kernel"), FAILURE_FLAGS), 1)
        return w.offset(self.launch_word("claim", POINTER), w.binary("mul", number, 4))

    def begin_iteration(self, loop: Loop) -> None:
        """A thread that may be waiting for one that has failed looks now and then, and leaves."""
        if (loop.carried, loop.at) not in self.spin_loops:
            return
        w, going = self.writer, self.writer.label("going")
        w.store(self._iterations, iterations := w.binary("add", w.load(self._iterations), 1))
        w.proceed_if(w.compare("icmp eq", w.binary("urem", iterations, _PATIENCE), 0), going)
        failed = w.value("i32", f"load volatile i32, {self.failure_flag()}")
        w.branch(w.compare("icmp eq", failed, 0), going, "finished", likely=True)
        w.start(going)

    def effect(self, effect: Effect) -> None:
        w, arguments = self.writer, [*map(self.scalar, effect.arguments)]
        match effect.operation:
            case "barrier":
                result = w.call(
                    "void", "llvm.nvvm.barrier.cta.sync.aligned.all", Register("i32", "0")
                )
            case "shuffle":
                clamp = Register("i32", "31")
                result = w.call("i32", "llvm.nvvm.shfl.sync.idx.i32", WHOLE_WARP, *arguments, clamp)
            case "ballot":
                result = w.call("i32", "llvm.nvvm.vote.ballot.sync", WHOLE_WARP, *arguments)
            case "ptx":
                result = self._inline_ptx(effect, arguments)
            case "intrinsic":
                result = self.call_intrinsic(effect, arguments, 1)
            case _:
                return self._print_line(effect, arguments)
        return self.registers.update(dict.fromkeys(effect.results, result))

    def _inline_ptx(self, effect: Effect, arguments: list[Register]) -> Register:
        types = [scalar_type(result.type) for result in effect.results]
        constraints = [f"={_CONSTRAINTS[type]}" for type in types]
        constraints += [*(_CONSTRAINTS[argument.type] for argument in arguments), "~{memory}"]
        text = "".join(f"\\{ord(letter):02X}" for letter in str(effect.detail))
        type = types[0] if types else "void"
        call = f'call {type} asm sideeffect "{text}", "{",".join(constraints)}"'
        call += f"({', '.join(map(str, arguments))}) convergent"
        if types:
            return self.writer.value(type, call)
        self.writer.do(call)
        return Register(type, "")

    def _print_line(self, effect: Effect, arguments: list[Register]) -> None:
        w, printout = self.writer, self.launch_word("printout", POINTER)
        line = w.value("i64", f'atomicrmw add {printout}, i64 1 syncscope("device") monotonic')
        done = w.label("printed")
        w.proceed_if(w.compare("icmp ult", line, PRINTED_LINES), done)
        record = w.offset(printout, w.binary("mul", w.binary("add", line, 1), 8 * RECORD_WORDS))
        words = enumerate(self.record(effect.detail, arguments))
        for position, word in (*words, (RECORD_WORDS - 1, self.launch_word("kernel"))):
            w.do(f"store {word}, {w.offset(record, 8 * position)}")
        w.start(done)
