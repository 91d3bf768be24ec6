"""Lets a CPU thread add to a copy of its own, where a kernel only adds to an array.

A locked addition costs tens of plain ones. Once a thread has made enough of them to pay for a
copy, it starts one, and adds that to the array when it has no more items to run. No item can
tell, provided that no other array of the launch overlaps this one.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from treadle.compiler.ir.nodes import Footprint, Operand
from treadle.compiler.ir.types import Type
from treadle.compiler.llvm.vector_memory import LINE_BYTES
from treadle.compiler.llvm.writer import Register, Writer, scalar_type

# The largest array of which each thread may hold a copy.
_COPY_BYTES = 16 << 20
# A copy starts after this many locked additions, and one more for every so many elements.
_LEAST_ADDITIONS, _ELEMENTS_PER_ADDITION = 64, 32
_NEVER = 1 << 62

# Floats start from -0.0, which unlike 0.0 changes nothing that it is added to. A copy is added
# in aligned words of eight bytes. Elements that still hold their start are passed over, so the
# gaps of a strided array keep their bits.
_ROUTINES = """
define internal ptr @start.{type}(i64 %bytes) nounwind noinline "no-builtins" {{
entry:
  %copy = call ptr @malloc(i64 %bytes)
  %none = icmp eq ptr %copy, null
  br i1 %none, label %done, label %fill
fill:
  %at = phi i64 [0, %entry], [%next, %fill]
  %place = getelementptr i8, ptr %copy, i64 %at
  store <{per_line} x {bits}> splat ({bits} {start}), ptr %place, align {size}
  %next = add i64 %at, {line}
  %more = icmp ult i64 %next, %bytes
  br i1 %more, label %fill, label %done
done:
  ret ptr %copy
}}
define internal void @finish.{type}(ptr %copy, i64 %low, i64 %bytes) nounwind noinline {{
entry:
  %array = inttoptr i64 %low to ptr
  %none = icmp eq ptr %copy, null
  br i1 %none, label %done, label %look
look:
  %at = phi i64 [0, %entry], [%next, %step]
  %place = getelementptr i8, ptr %copy, i64 %at
  %held = load <{per_word} x {bits}>, ptr %place
  %touched = icmp ne <{per_word} x {bits}> %held, splat ({bits} {start})
  %which = bitcast <{per_word} x i1> %touched to i{per_word}
  %any = icmp ne i{per_word} %which, 0
  br i1 %any, label %fetch, label %step
fetch:
  %target = getelementptr i8, ptr %array, i64 %at
  %ahead = getelementptr i8, ptr %target, i64 {ahead}
  call void @llvm.prefetch.p0(ptr %ahead, i32 1, i32 3, i32 1)
  %first = load atomic i64, ptr %target monotonic, align 8
  %sums = bitcast <{per_word} x {bits}> %held to <{per_word} x {type}>
  br label %add
add:
  %seen = phi i64 [%first, %fetch], [%found, %add]
  %old = bitcast i64 %seen to <{per_word} x {type}>
  %added = {add} <{per_word} x {type}> %old, %sums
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


class _Total(NamedTuple):
    """`bytes` from the address `low` hold the array. The other two are stack variables."""

    element: str
    low: Register
    bytes: Register
    copy: Register  # null until it is started
    credit: Register  # locked additions left until then


class Totals:
    def __init__(
        self, writer: Writer, arrays: Sequence[Footprint], scalar: Callable[[Operand], Register]
    ) -> None:
        """Emits the set-up, which must come before any way out of the entry point."""
        w = self._writer = writer
        self._totals: dict[Operand, _Total] = {}
        spans = {array: self._span(array, scalar) for array in arrays}
        for array, (low, high) in spans.items():
            if array.summed is None:
                continue
            start = w.binary("and", low, -LINE_BYTES)
            size = w.binary(
                "and", w.binary("add", w.binary("sub", high, start), LINE_BYTES - 1), -LINE_BYTES
            )
            refused = w.compare("icmp ugt", w.binary("sub", high, low), _COPY_BYTES)
            for other_low, other_high in (span for a, span in spans.items() if a is not array):
                ends = (
                    w.compare("icmp ult", low, other_high),
                    w.compare("icmp ult", other_low, high),
                )
                refused = w.binary("or", refused, w.binary("and", *ends))
            credit = w.binary("udiv", size, array.summed.size * _ELEMENTS_PER_ADDITION)
            credit = w.binary("add", credit, _LEAST_ADDITIONS)
            total = _Total(self._declare(array.summed), start, size, w.slot("ptr"), w.slot("i64"))
            w.store(total.copy, "null")
            w.store(total.credit, w.select(refused, Register("i64", str(_NEVER)), credit))
            self._totals[array.pointer] = total

    def __contains__(self, pointer: Operand) -> bool:
        return pointer in self._totals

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

    def _declare(self, type: Type) -> str:
        element, declarations = scalar_type(type), self._writer.declarations
        declarations |= {"malloc": "declare ptr @malloc(i64)", "free": "declare void @free(ptr)"}
        declarations[f"finish.{element}"] = ""
        declarations[f"start.{element}"] = _ROUTINES.format(
            type=element,
            bits=f"i{type.bits}",
            size=type.size,
            line=LINE_BYTES,
            per_line=LINE_BYTES // type.size,
            per_word=8 // type.size,
            ahead=8 * LINE_BYTES,
            start=-(1 << type.bits - 1) if type.is_float else 0,
            add="fadd" if type.is_float else "add",
        )
        return element

    def add(
        self, pointer: Operand, base: Register, count: int, update: Callable[[Register, bool], None]
    ) -> None:
        """Have `update(base, locked)` make `count` additions, to the array or to its copy."""
        w, total = self._writer, self._totals[pointer]
        locked, done, copy = w.label("locked"), w.label("added"), w.load(total.copy)
        w.proceed_if(w.compare("icmp ne", copy, "null"), locked, likely=True)
        within = w.binary("sub", w.cast("ptrtoint", base, "i64"), total.low)
        update(w.offset(copy, within), False)
        w.jump(done)
        w.start(locked)
        update(base, True)
        credit = w.binary("sub", w.load(total.credit), count)
        w.store(total.credit, credit)
        w.proceed_if(w.compare("icmp slt", credit, 0), done)
        w.store(total.credit, str(_NEVER))  # If there is no memory for a copy, do not ask again.
        w.store(total.copy, w.call("ptr", f"start.{total.element}", total.bytes))
        w.start(done)

    def finish(self) -> None:
        """Add each copy to its array, and free it."""
        w = self._writer
        for total in self._totals.values():
            w.call("void", f"finish.{total.element}", w.load(total.copy), total.low, total.bytes)
