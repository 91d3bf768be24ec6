"""Reduction privatisation on a CPU: a thread accumulates in its own copy of an array.

A locked update costs tens of plain ones. Once a thread has made enough of them to pay for a copy,
it starts one, and applies that to the array when it has no more items to run. No item can tell,
provided that no other array of the launch overlaps this one.

Sums of float32 are kept in float64: in the copy, and until there is one in a small cache, which
holds on to the elements that get the most terms.
"""

from collections.abc import Callable, Sequence

from treadle.compiler.ir.nodes import Footprint, Operand
from treadle.compiler.ir.operations import identity
from treadle.compiler.ir.types import FLOAT32, FLOAT64, Type
from treadle.compiler.llvm.atomics import opcode_of
from treadle.compiler.llvm.vector_memory import LINE_BYTES
from treadle.compiler.llvm.writer import Register, Writer, constant_text, scalar_type
from treadle.tuples import NamedTuple

# The largest array of which each thread may hold a copy.
_COPY_BYTES = 16 << 20
# A copy starts after this many locked additions, and one more for every so many elements.
_LEAST_ADDITIONS, _ELEMENTS_PER_ADDITION = 64, 32
_NEVER = 1 << 62

# A copy starts from the operation's identity, which for a sum of floats is -0.0. It is applied in
# aligned words of eight bytes. Elements that still hold their start are passed over, so the gaps of
# a strided array keep their bits. Offsets in the copy are `scale` times those in the array.
_ROUTINES = """
define internal ptr @start.{name}(i64 %bytes) nounwind noinline "no-builtins" {{
entry:
  %size = mul i64 %bytes, {scale}
  %copy = call ptr @malloc(i64 %size)
  %none = icmp eq ptr %copy, null
  br i1 %none, label %done, label %fill
fill:
  %at = phi i64 [0, %entry], [%next, %fill]
  %place = getelementptr i8, ptr %copy, i64 %at
  store <{per_line} x {held}> splat ({held} {start}), ptr %place, align 1
  %next = add i64 %at, {line}
  %more = icmp ult i64 %next, %size
  br i1 %more, label %fill, label %done
done:
  ret ptr %copy
}}
define internal void @finish.{name}(ptr %copy, i64 %low, i64 %bytes) nounwind noinline {{
entry:
  %array = inttoptr i64 %low to ptr
  %none = icmp eq ptr %copy, null
  br i1 %none, label %done, label %look
look:
  %at = phi i64 [0, %entry], [%next, %step]
  %scaled = mul i64 %at, {scale}
  %place = getelementptr i8, ptr %copy, i64 %scaled
  %sums = load <{per_word} x {held}>, ptr %place, align 8
  %bits = bitcast <{per_word} x {held}> %sums to <{per_word} x {bits}>
  %start = bitcast <{per_word} x {held}> splat ({held} {start}) to <{per_word} x {bits}>
  %touched = icmp ne <{per_word} x {bits}> %bits, %start
  %which = bitcast <{per_word} x i1> %touched to i{per_word}
  %any = icmp ne i{per_word} %which, 0
  br i1 %any, label %fetch, label %step
fetch:
  %target = getelementptr i8, ptr %array, i64 %at
  %ahead = getelementptr i8, ptr %target, i64 {ahead}
  call void @llvm.prefetch.p0(ptr %ahead, i32 1, i32 3, i32 1)
  %first = load atomic i64, ptr %target monotonic, align 8
  br label %add
add:
  %seen = phi i64 [%first, %fetch], [%found, %add]
  %old = bitcast i64 %seen to <{per_word} x {type}>
  %wide = {widen} <{per_word} x {type}> %old to <{per_word} x {held}>
  %exact = {opcode} <{per_word} x {held}> %wide, %sums
  %added = {narrow} <{per_word} x {held}> %exact to <{per_word} x {type}>
  %new = select <{per_word} x i1> %touched, <{per_word} x {type}> %added, <{per_word} x {type}> %old
  %word = bitcast <{per_word} x {type}> %new to i64
  %outcome = cmpxchg ptr %target, i64 %seen, i64 %word monotonic monotonic
  %found = extractvalue {{i64, i1}} %outcome, 0
  %stored = extractvalue {{i64, i1}} %outcome, 1
  br i1 %stored, label %step, label %add
step:
  %next = add i64 %at, 8
  %more = icmp ult i64 %next, %bytes
  br i1 %more, label %look, label %release
release:
  call void @free(ptr %copy)
  br label %done
done:
  ret void
}}
"""

# Each line of the cache holds an address, or null, and the sum that is due there.
_CACHED = 64
_CACHE = f"""
define internal void @evict(ptr %line) nounwind {{
entry:
  %place = load ptr, ptr %line
  %free = icmp eq ptr %place, null
  br i1 %free, label %done, label %add
add:
  %sum.at = getelementptr i8, ptr %line, i64 8
  %sum = load double, ptr %sum.at
  %term = fptrunc double %sum to float
  atomicrmw fadd ptr %place, float %term monotonic
  br label %done
done:
  ret void
}}
define internal void @gather(ptr %cache, ptr %place, float %term) nounwind noinline {{
entry:
  %none = icmp eq ptr %cache, null
  br i1 %none, label %direct, label %look
direct:
  atomicrmw fadd ptr %place, float %term monotonic
  ret void
look:
  %address = ptrtoint ptr %place to i64
  %mixed = mul i64 %address, -7046029254386353131
  %number = lshr i64 %mixed, {65 - _CACHED.bit_length()}
  %line = getelementptr [16 x i8], ptr %cache, i64 %number
  %sum.at = getelementptr i8, ptr %line, i64 8
  %wide = fpext float %term to double
  %held = load ptr, ptr %line
  %hit = icmp eq ptr %held, %place
  br i1 %hit, label %add, label %replace
add:
  %sum = load double, ptr %sum.at
  %new = fadd double %sum, %wide
  store double %new, ptr %sum.at
  ret void
replace:
  call void @llvm.prefetch.p0(ptr %place, i32 1, i32 3, i32 1)
  call void @evict(ptr %line)
  store ptr %place, ptr %line
  store double %wide, ptr %sum.at
  ret void
}}
define internal void @flush(ptr %cache) nounwind noinline {{
entry:
  br label %step
step:
  %number = phi i64 [0, %entry], [%next, %step]
  %line = getelementptr [16 x i8], ptr %cache, i64 %number
  call void @evict(ptr %line)
  %next = add i64 %number, 1
  %more = icmp ult i64 %next, {_CACHED}
  br i1 %more, label %step, label %done
done:
  ret void
}}
"""


class _Copy(NamedTuple):
    """`bytes` from the address `low` hold the array. `copy` and `credit` are stack variables."""

    name: str
    low: Register
    bytes: Register
    copy: Register  # null until it is started
    credit: Register  # locked additions left until then
    cache: Register | None  # for float32 sums; null if the array overlaps another


class PrivateCopies:
    def __init__(
        self, writer: Writer, arrays: Sequence[Footprint], scalar: Callable[[Operand], Register]
    ) -> None:
        """Emits the set-up, which must come before any way out of the entry point."""
        w = self._writer = writer
        self._copies: dict[Operand, _Copy] = {}
        self._exclusive: set[Operand] = set()  # the arrays that may serve as their own copies
        self._cache: Register | None = None
        spans = {array: self._span(array, scalar) for array in arrays}
        for array, (low, high) in spans.items():
            if array.summed is None:
                continue
            start = w.binary("and", low, -LINE_BYTES)
            size = w.binary(
                "and", w.binary("add", w.binary("sub", high, start), LINE_BYTES - 1), -LINE_BYTES
            )
            overlaps = Register("i1", "false")
            for other_low, other_high in (span for a, span in spans.items() if a is not array):
                ends = (
                    w.compare("icmp ult", low, other_high),
                    w.compare("icmp ult", other_low, high),
                )
                overlaps = w.binary("or", overlaps, w.binary("and", *ends))
            large = w.compare("icmp ugt", w.binary("sub", high, low), _COPY_BYTES)
            refused, cache = w.binary("or", overlaps, large), None
            if (array.summed, array.operation) == (FLOAT32, "add"):
                cache = w.select(overlaps, Register("ptr", "null"), self._shared_cache())
            credit = w.binary("udiv", size, array.summed.size * _ELEMENTS_PER_ADDITION)
            credit = w.binary("add", credit, _LEAST_ADDITIONS)
            total = _Copy(
                self._declare(array.summed, array.operation),
                start,
                size,
                w.slot("ptr"),
                w.slot("i64"),
                cache,
            )
            first = Register("ptr", "null")
            if array.is_exclusive and cache is None:  # A launch of one thread needs no copy.
                self._exclusive.add(array.pointer)
                is_alone = w.compare("icmp eq", Register("ptr", "%next"), "null")
                first = w.select(is_alone, w.cast("inttoptr", start, "ptr"), first)
            w.store(total.copy, first)
            w.store(total.credit, w.select(refused, Register("i64", str(_NEVER)), credit))
            self._copies[array.pointer] = total

    def __contains__(self, pointer: Operand) -> bool:
        return pointer in self._copies

    def _span(
        self, array: Footprint, scalar: Callable[[Operand], Register]
    ) -> tuple[Register, Register]:
        """The address of the lowest byte, and that after the highest."""
        w, zero = self._writer, Register("i64", "0")
        low = w.cast("ptrtoint", scalar(array.pointer), "i64")
        high = w.binary("add", low, array.item_size)
        for size, stride in zip(array.shape, array.strides, strict=True):
            last = w.intrinsic("smax", w.binary("sub", scalar(size), 1), zero)
            reach = w.binary("mul", last, scalar(stride))
            low = w.binary("add", low, w.intrinsic("smin", reach, zero))
            high = w.binary("add", high, w.intrinsic("smax", reach, zero))
        return low, high

    def _declare(self, type: Type, operation: str) -> str:
        """The name of the routines for a kind of reduction."""
        declarations, name = self._writer.declarations, f"{operation}.{scalar_type(type)}"
        held = FLOAT64 if (type, operation) == (FLOAT32, "add") else type
        declarations |= {"malloc": "declare ptr @malloc(i64)", "free": "declare void @free(ptr)"}
        declarations[f"finish.{name}"] = ""
        declarations[f"start.{name}"] = _ROUTINES.format(
            name=name,
            type=scalar_type(type),
            held=scalar_type(held),
            bits=f"i{held.bits}",
            scale=held.size // type.size,
            line=LINE_BYTES,
            per_line=LINE_BYTES // held.size,
            per_word=8 // type.size,
            ahead=8 * LINE_BYTES,
            start=constant_text(*identity(operation, held)),
            opcode=opcode_of(operation, type),
            widen="bitcast" if held == type else "fpext",
            narrow="bitcast" if held == type else "fptrunc",
        )
        return name

    def _shared_cache(self) -> Register:
        w = self._writer
        if self._cache is None:
            w.declarations |= {"gather": _CACHE, "flush": ""}
            self._cache = Register("ptr", w.slot(f"[{16 * _CACHED} x i8], align 64").name)
            for line in range(0, 16 * _CACHED, LINE_BYTES):
                w.do(f"store <8 x i64> zeroinitializer, {w.offset(self._cache, line)}")
        return self._cache

    def is_widened(self, pointer: Operand) -> bool:
        """Whether it is a float32 sum, whose copy is of float64."""
        return pointer in self._copies and self._copies[pointer].cache is not None

    def gather(self, pointer: Operand, place: Register, term: Register) -> None:
        """Add to such a sum while it has no copy."""
        cache = self._copies[pointer].cache
        assert cache is not None
        self._writer.call("void", "gather", cache, place, term)

    def add(
        self, pointer: Operand, base: Register, count: int, update: Callable[[Register, bool], None]
    ) -> None:
        """Have `update(base, copied)` make `count` updates, to the array or to its copy."""
        w, total = self._writer, self._copies[pointer]
        locked, done, copy = w.label("locked"), w.label("added"), w.load(total.copy)
        w.proceed_if(w.compare("icmp ne", copy, "null"), locked, likely=True)
        within = w.binary("sub", w.cast("ptrtoint", base, "i64"), total.low)
        update(w.offset(copy, w.binary("shl", within, int(total.cache is not None))), True)
        w.jump(done)
        w.start(locked)
        update(base, False)
        credit = w.binary("sub", w.load(total.credit), count)
        w.store(total.credit, credit)
        w.proceed_if(w.compare("icmp slt", credit, 0), done)
        w.store(total.credit, str(_NEVER))  # If there is no memory for a copy, do not ask again.
        w.store(total.copy, w.call("ptr", f"start.{total.name}", total.bytes))
        w.start(done)

    def finish(self) -> None:
        """Add each copy to its array, and free it."""
        w = self._writer
        for pointer, total in self._copies.items():
            copy = w.load(total.copy)
            if pointer in self._exclusive:
                is_array = w.compare("icmp eq", copy, w.cast("inttoptr", total.low, "ptr"))
                copy = w.select(is_array, Register("ptr", "null"), copy)
            w.call("void", f"finish.{total.name}", copy, total.low, total.bytes)
        if self._cache is not None:
            w.call("void", "flush", self._cache)
