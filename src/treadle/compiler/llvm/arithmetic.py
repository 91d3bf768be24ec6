"""The LLVM instructions for each pure operation, on scalars and on vectors alike."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from treadle.compiler.ir.nodes import Constant, Let
from treadle.compiler.ir.operations import LIBRARY_FUNCTIONS, constant
from treadle.compiler.ir.types import BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, Type
from treadle.compiler.llvm import lookups
from treadle.compiler.llvm.remainders import REMAINDERS, emit_remainder
from treadle.compiler.llvm.vector_integers import VectorIntegers
from treadle.compiler.llvm.writer import (
    Register,
    Writer,
    constant_text,
    repeated,
    scalar_type,
    vector_type,
)

# Even "fast" keeps NaN and infinity meaningful, since bounds checks rely on seeing them.
_FLAGS = {"fuse": "contract", "fast": "contract reassoc arcp nsz afn"}
# Opcodes for signed, unsigned and float operands.
_BINARY = {
    "add": ("add", "add", "fadd"),
    "sub": ("sub", "sub", "fsub"),
    "mul": ("mul", "mul", "fmul"),
    "divide": ("", "", "fdiv"),
    "and": ("and", "and", ""),
    "or": ("or", "or", ""),
    "xor": ("xor", "xor", ""),
    "shl": ("shl", "shl", ""),
    "shr": ("ashr", "lshr", ""),
}
_COMPARE = {
    "lt": ("icmp slt", "icmp ult", "fcmp olt"),
    "le": ("icmp sle", "icmp ule", "fcmp ole"),
    "eq": ("icmp eq", "icmp eq", "fcmp oeq"),
    "ne": ("icmp ne", "icmp ne", "fcmp une"),
    "in_bounds": ("icmp ult", "", ""),
}
_FLOAT_INTRINSICS = {
    **{name: name for name in ("sqrt", "floor", "ceil", "trunc", "copysign", "fma")},
    **{"abs": "fabs", "rint": "roundeven", "multiply_add": "fmuladd"},
}


class Arithmetic:
    """Emits operations on `lanes` items at once. Bools are `i1` here, going in and coming out."""

    def __init__(
        self, writer: Writer, lanes: int, library_prefix: str, converts_int64: bool = True
    ) -> None:
        self._integers, self._converts_int64 = VectorIntegers(writer, lanes), converts_int64
        self.writer = writer
        self.lanes = lanes
        self._library_prefix = library_prefix
        # For an int64 made from a float: whether it fits 32 bits, and that float.
        self._truncated: dict[Register, tuple[Register, Register]] = {}

    def type(self, type: Type) -> str:
        return vector_type(scalar_type(type), self.lanes)

    def number(self, type: Type, number: float) -> Register:
        return repeated(scalar_type(type), constant_text(constant(type, number)), self.lanes)

    def emit(self, let: Let, arguments: Sequence[Register]) -> Register:
        w, operation, type = self.writer, let.operation, let.arguments[-1].type
        first, last = arguments[0], arguments[-1]
        column = {"i": 0, "f": 2}.get(type.kind, 1)
        flags = _FLAGS.get(let.rounding, "")
        if operation in _BINARY:
            if operation in ("shl", "shr"):
                last = w.binary("and", last, self.number(type, type.bits - 1))
            return w.binary(f"{_BINARY[operation][column]} {flags}", first, last)
        if operation in _COMPARE:
            return w.compare(_COMPARE[operation][column], first, last)
        if type.is_float and operation in _FLOAT_INTRINSICS:
            flags = flags if let.rounding == "fast" and operation == "sqrt" else ""
            return w.intrinsic(_FLOAT_INTRINSICS[operation], *arguments, flags=flags)
        if operation in LIBRARY_FUNCTIONS:
            name = self._library_prefix + operation + "f" * (type == FLOAT32)
            call = functools.partial(self._lane_by_lane, name, scalar_type(type), arguments)
            if operation in REMAINDERS:
                number = functools.partial(self.number, type)
                return emit_remainder(w, let, arguments, number, call)
            return call()
        match operation:
            case "select":
                return w.select(*arguments)
            case "lookup":
                offset = lookups.offsets(w, first, 1, len(arguments) - 1, type.size)
                place = w.offset(lookups.table(w, arguments[1:]), offset)
                return w.value(last.type, f"load {last.type}, {place}")
            case "not":
                return w.binary("xor", first, self.number(BOOL, True))
            case "neg" if type.is_float:
                return w.value(first.type, f"fneg {first}")
            case "neg":
                return w.binary("sub", self.number(type, 0), first)
            case "abs" | "clz":
                return w.intrinsic(
                    "abs" if operation == "abs" else "ctlz", first, Register("i1", "false")
                )
            case "popcount":
                return w.intrinsic("ctpop", first)
            case "min" | "max" if type.is_float:
                better = w.compare("fcmp olt" if operation == "min" else "fcmp ogt", last, first)
                return w.select(better, last, first)
            case "min" | "max":
                return w.intrinsic(("s" if type.kind == "i" else "u") + operation, first, last)
            case "finite":
                return w.compare(
                    "fcmp olt", w.intrinsic("fabs", first), self.number(type, float("inf"))
                )
            case "normalise_index" if type.bits == 32:
                return w.intrinsic("umin", first, w.binary("add", first, last))
            case "normalise_index":
                negative = w.compare("icmp slt", first, "zeroinitializer")
                return w.select(negative, w.binary("add", first, last), first)
            case "udiv" | "urem" | "floordiv" | "mod":
                direct = functools.partial(self._division, let, first, last)
                if self.lanes == 1 or (type.bits < 64 and isinstance(let.arguments[1], Constant)):
                    return direct()
                return self._integers.divide(
                    first, last, type, operation in ("urem", "mod"), direct
                )
            case "bitcast":
                return w.cast("bitcast", first, self.type(let.result.type))
            case "mul_fits" if (
                isinstance(factor := let.arguments[1], Constant) and factor.value > 0
            ):
                low, high = -(2**63 // int(factor.value)), (2**63 - 1) // int(factor.value)
                above = w.binary("sub", first, self.number(INT64, low))
                return w.compare("icmp ule", above, self.number(INT64, high - low))
            case "add_fits" if isinstance(term := let.arguments[1], Constant) and term.value > 0:
                return w.compare("icmp sle", first, self.number(INT64, INT64.greatest - term.value))
            case "add_fits" | "sub_fits" | "mul_fits":
                return self._fits(operation.removesuffix("_fits"), first, last)
            case "all_lanes" | "whole_vector":
                return first
        return self._convert(first, type, let.result.type, fits=operation == "exact_convert")

    def across_lanes(self, let: Let, vector: Register) -> Register:
        """One of `LANE_REDUCTIONS`."""
        w, step = self.writer, replace(let, operation=let.operation.removesuffix("_lanes"))
        while vector.lanes > 2:
            halves = w.pieces(vector, vector.lanes // 2)
            vector = Arithmetic(w, halves[0].lanes, "").emit(step, halves)
        return Arithmetic(w, 1, "").emit(step, [w.extract(vector, lane) for lane in range(2)])

    def _fits(self, operation: str, a: Register, b: Register) -> Register:
        """Whether a sum, a difference or a product of int64 does not overflow."""
        w, zero = self.writer, self.number(INT64, 0)
        if operation != "mul":
            changed = w.binary("xor", a, w.binary(operation, a, b))
            opposed = w.binary("xor", a, b)
            risky = (
                w.binary("xor", opposed, self.number(INT64, -1)) if operation == "add" else opposed
            )
            return w.compare("icmp sge", w.binary("and", changed, risky), zero)
        if self.lanes == 1:
            both = w.call("{i64, i1}", "llvm.smul.with.overflow.i64", a, b)
            return w.binary("xor", w.value("i1", f"extractvalue {both}, 1"), "true")
        # No vector unit gives the high word. Nearly always, both factors fit 32 bits.
        result, large, done = w.slot(self.type(BOOL)), w.label("large"), w.label("tested")
        half = self.number(INT64, 2**31)
        spread = w.binary("or", w.binary("add", a, half), w.binary("add", b, half))
        tops = w.reduce("or", spread)
        w.store(result, self.number(BOOL, True))
        w.branch(w.compare("icmp ult", tops, 2**32), done, large, likely=True)
        w.start(large)
        x, y, low = (w.cast("sitofp", n, self.type(FLOAT64)) for n in (a, b, w.binary("mul", a, b)))
        lost = w.intrinsic("fabs", w.binary("fsub", w.binary("fmul", x, y), low))
        w.store(result, w.compare("fcmp olt", lost, self.number(FLOAT64, 2.0**62)))
        w.start(done)
        return w.load(result)

    def _division(self, let: Let, dividend: Register, divisor: Register) -> Register:
        w, type = self.writer, let.result.type
        zero, one = self.number(type, 0), self.number(type, 1)
        if let.operation in ("udiv", "urem"):
            divisor = divisor if _is_positive(let) else w.intrinsic("umax", divisor, one)
            return w.binary(let.operation, dividend, divisor)
        if not _is_positive(let):
            # The processor traps on a zero divisor, and on the least integer over -1.
            awkward = w.compare("icmp ule", w.binary("add", divisor, one), one)
            dividend = w.select(awkward, w.binary("sub", zero, dividend), dividend)
            divisor = w.select(awkward, one, divisor)
        rest = w.binary("srem", dividend, divisor)
        opposed = w.compare("icmp slt", w.binary("xor", rest, divisor), zero)
        rounded_up = w.binary("and", opposed, w.compare("icmp ne", rest, zero))
        if let.operation == "mod":
            return w.select(rounded_up, w.binary("add", rest, divisor), rest)
        return w.binary(
            "add", w.binary("sdiv", dividend, divisor), w.cast("sext", rounded_up, rest.type)
        )

    def _convert(self, value: Register, source: Type, type: Type, fits: bool) -> Register:
        w, wanted = self.writer, self.type(type)
        if type == FLOAT16 and source != FLOAT32:  # Few processors do this in one step.
            single = self._convert(value, source, FLOAT32, fits)
            single = self._rounded_to_odd(value, single) if source == FLOAT64 else single
            return w.cast("fptrunc", single, wanted)
        if source == FLOAT16 and type != FLOAT32:
            return self._convert(w.cast("fpext", value, self.type(FLOAT32)), FLOAT32, type, fits)
        if source.is_float and type.is_float:
            return w.cast("fpext" if type.bits > source.bits else "fptrunc", value, wanted)
        if type.is_float and source == INT64 and self.lanes > 1 and value in self._truncated:
            return self._back_to_float(value, wanted)
        if (source, type) == (INT64, FLOAT64) and self.lanes > 1 and not self._converts_int64:
            return self._integers.to_float64(value)
        if type.is_float:
            return w.cast("sitofp" if source.kind == "i" else "uitofp", value, wanted)
        if source.is_float:
            return (
                self._truncate(value, wanted)
                if fits
                else self._truncate_and_wrap(value, source, type)
            )
        if type.bits < source.bits:
            return w.cast("trunc", value, wanted)
        return w.cast("sext" if source.kind == "i" else "zext", value, wanted)

    def _rounded_to_odd(self, exact: Register, single: Register) -> Register:
        """A float32 from which a second rounding gives what one rounding of `exact` would."""
        w, bits = self.writer, vector_type("i32", self.lanes)
        back = w.cast("fpext", single, exact.type)
        above = w.compare("fcmp ogt", w.intrinsic("fabs", back), w.intrinsic("fabs", exact))
        towards_zero = w.binary("add", w.cast("bitcast", single, bits), w.cast("sext", above, bits))
        inexact = w.cast("zext", w.compare("fcmp one", back, exact), bits)
        return w.cast("bitcast", w.binary("or", towards_zero, inexact), single.type)

    def _truncate(self, value: Register, wanted: str) -> Register:
        return self.writer.value(wanted, f"freeze {self.writer.cast('fptosi', value, wanted)}")

    def _truncate_and_wrap(self, value: Register, source: Type, type: Type) -> Register:
        """Any float to an int64. Nearly always it fits 32 bits, which converts faster."""
        w, wanted = self.writer, self.type(type)
        result, large, done = w.slot(wanted), w.label("large"), w.label("converted")
        # NaN counts as small: a lane that holds one is switched off, or is about to raise.
        small = w.compare("fcmp ult", w.intrinsic("fabs", value), self.number(source, 2.0**31))
        if self.lanes > 1:
            small = w.compare("icmp eq", w.cast("bitcast", small, f"i{self.lanes}"), -1)
        w.proceed_if(small, large, likely=True)
        w.store(
            result, w.cast("sext", self._truncate(value, vector_type("i32", self.lanes)), wanted)
        )
        w.jump(done)
        w.start(large)
        real = w.cast("fpext", value, self.type(FLOAT64))
        iterations = w.intrinsic(
            "roundeven", w.binary("fmul", real, self.number(FLOAT64, 2.0**-64))
        )
        rest = w.binary("fsub", real, w.binary("fmul", iterations, self.number(FLOAT64, 2.0**64)))
        top = w.compare("fcmp oeq", rest, self.number(FLOAT64, 2.0**63))
        w.store(result, w.select(top, self.number(type, type.least), self._truncate(rest, wanted)))
        w.start(done)
        whole = w.load(result)
        self._truncated[whole] = small, value
        return whole

    def _back_to_float(self, whole: Register, wanted: str) -> Register:
        """As in `x - int(x)`. Few processors convert vectors of int64."""
        w, (small, source) = self.writer, self._truncated[whole]
        result, large, done = w.slot(wanted), w.label("large"), w.label("converted")
        w.proceed_if(small, large, likely=True)
        narrow = self._truncate(source, vector_type("i32", self.lanes))
        w.store(result, w.cast("sitofp", narrow, wanted))
        w.jump(done)
        w.start(large)
        w.store(result, w.cast("sitofp", whole, wanted))
        w.start(done)
        return w.load(result)

    def _lane_by_lane(self, function: str, element: str, arguments: Sequence[Register]) -> Register:
        w = self.writer
        if self.lanes == 1:
            return w.call(element, function, *arguments)
        # Arguments and results go through memory: each call would spill the vectors anyway.
        buffers = [w.slot(argument.type) for argument in arguments]
        for buffer, argument in zip(buffers, arguments, strict=True):
            w.store(buffer, argument)
        counter, again, done = w.slot("i32"), w.label("lane"), w.label("called")
        w.store(counter, "0")
        w.start(again)
        lane = w.load(counter)
        places = [
            w.value("ptr", f"getelementptr {element}, ptr {buffer.name}, {lane}")._replace(
                type=element
            )
            for buffer in buffers
        ]
        w.store(places[0], w.call(element, function, *map(w.load, places)))
        following = w.binary("add", lane, 1)
        w.store(counter, following)
        w.branch(w.compare("icmp ult", following, self.lanes), again, done)
        w.start(done)
        return w.load(buffers[0])


def _is_positive(let: Let) -> bool:
    divisor = let.arguments[1]
    return isinstance(divisor, Constant) and divisor.value > 0
