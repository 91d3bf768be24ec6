"""Arithmetic on integers of two words, written as operations on one."""

from treadle.compiler.ir.builder import Builder
from treadle.compiler.ir.nodes import TRUE, Operand, integer
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.types import FLOAT64, INT64, UINT64
from treadle.tuples import NamedTuple

ZERO = integer(0)


class Pair(NamedTuple):
    """`high * 2**64 + low`, with `low` read as unsigned. Both are int64."""

    low: Operand
    high: Operand


class Words(Builder):
    """Methods that may overflow also return whether they did not."""

    def unsigned(self, operation: str, *words: Operand) -> Operand:
        result = self.let(operation, *(self.let("convert", w, type=UINT64) for w in words))
        return self.let("convert", result, type=INT64) if result.type == UINT64 else result

    def extended(self, word: Operand) -> Pair:
        return Pair(word, self.let("shr", word, integer(63)))

    def is_signed_word(self, a: Pair) -> Operand:
        return self.let("eq", a.high, self.extended(a.low).high)

    def select(self, condition: Operand, a: Pair, b: Pair) -> Pair:
        return Pair(*(self.let("select", condition, *words) for words in zip(a, b, strict=True)))

    def compare(self, operation: str, a: Pair, b: Pair) -> Operand:
        level = self.let("eq", a.high, b.high)
        lows = self.unsigned(operation, a.low, b.low)
        return self.let("select", level, lows, self.let(operation, a.high, b.high))

    def add(self, operation: str, a: Pair, b: Pair) -> tuple[Pair, Operand]:
        """`operation` is "add" or "sub"."""
        let, low = self.let, self.let(operation, a.low, b.low)
        carry = self.unsigned("lt", *((low, a.low) if operation == "add" else (a.low, b.low)))
        carry, partial = let("convert", carry, type=INT64), let(operation, a.high, b.high)
        fits = (let(f"{operation}_fits", *pair) for pair in ((a.high, b.high), (partial, carry)))
        return Pair(low, let(operation, partial, carry)), let("and", *fits)

    def negated_if(self, condition: Operand, a: Pair) -> Pair:
        return self.select(condition, self.add("sub", Pair(ZERO, ZERO), a)[0], a)

    def magnitude(self, a: Pair) -> tuple[Pair, Operand]:
        """The absolute value, and whether `a` is negative."""
        negative = self.let("lt", a.high, ZERO)
        return self.negated_if(negative, a), negative

    def _magnitudes(self, a: Pair, b: Pair) -> tuple[Operand, Operand, Operand, Operand]:
        """Both absolute values, whether the signs differ, and whether each is one word."""
        (x, first), (y, second) = self.magnitude(a), self.magnitude(b)
        single = self.let("eq", self.let("or", x.high, y.high), ZERO)
        return x.low, y.low, self.let("xor", first, second), single

    def multiply(self, a: Pair, b: Pair) -> tuple[Pair, Operand]:
        let, (x, y, opposed, single) = self.let, self._magnitudes(a, b)

        def halves(word: Operand) -> tuple[Operand, Operand]:
            return let("and", word, integer(2**32 - 1)), self.unsigned("shr", word, integer(32))

        (x0, x1), (y0, y1) = halves(x), halves(y)
        middle, carried = halves(let("add", let("mul", x1, y0), halves(let("mul", x0, y0))[1]))
        high = let("add", carried, halves(let("add", let("mul", x0, y1), middle))[1])
        high = let("add", high, let("mul", x1, y1))
        signed = self.negated_if(opposed, Pair(let("mul", x, y), high)).high
        return Pair(let("mul", a.low, b.low), signed), let("and", single, let("le", ZERO, high))

    def divide(self, operation: str, a: Pair, b: Pair) -> tuple[Pair, Operand]:
        """`operation` is "floordiv" or "mod"."""
        let, (x, y, opposed, single) = self.let, self._magnitudes(a, b)
        rest = self.unsigned("urem", x, y)
        inexact = let("and", opposed, let("ne", rest, ZERO))
        if operation == "mod":
            rest = let("select", inexact, let("sub", y, rest), rest)
            return self.negated_if(let("lt", b.high, ZERO), Pair(rest, ZERO)), single
        size = let("add", self.unsigned("udiv", x, y), let("convert", inexact, type=INT64))
        return self.negated_if(opposed, Pair(size, ZERO)), single

    def shifted_left(self, word: Operand, count: Operand) -> Operand:
        inside = self.let("lt", count, integer(64))
        return self.let("select", inside, self.let("shl", word, count), ZERO)

    def shifted_right(self, word: Operand, count: Operand) -> Operand:
        return self.let("shr", word, self.let("min", count, integer(63)))

    def shift_right(self, a: Pair, count: Operand) -> Pair:
        let, beyond = self.let, self.let("sub", count, integer(64))
        entering = self.shifted_left(a.high, let("neg", beyond))
        near = let("or", self.unsigned("shr", a.low, count), entering)
        low = let("select", let("lt", beyond, ZERO), near, self.shifted_right(a.high, beyond))
        return Pair(low, self.shifted_right(a.high, count))

    def shift_left(self, a: Pair, count: Operand) -> tuple[Pair, Operand]:
        let, beyond = self.let, self.let("sub", count, integer(64))
        leaving = self.unsigned("shr", a.low, let("neg", beyond))
        leaving = let("select", let("eq", count, ZERO), ZERO, leaving)
        near = let("or", let("shl", a.high, count), leaving)
        high = let("select", let("lt", beyond, ZERO), near, self.shifted_left(a.low, beyond))
        result = Pair(self.shifted_left(a.low, count), high)
        return result, self.compare("eq", self.shift_right(result, count), a)

    def as_float(self, a: Pair) -> Operand:
        """Correctly rounded where its magnitude is one word."""
        let, (size, negative) = self.let, self.magnitude(a)
        low, high = (let("convert", let("convert", w, type=UINT64), type=FLOAT64) for w in size)
        real = let("add", let("mul", high, constant(FLOAT64, 2**64)), low)
        return let("select", negative, let("neg", real), real)

    def apply(self, operation: str, a: Pair, b: Pair) -> tuple[Pair, Operand]:
        """Any of Python's operators. A shift's count is one word."""
        match operation:
            case "add" | "sub":
                return self.add(operation, a, b)
            case "neg":
                return self.add("sub", Pair(ZERO, ZERO), a)
            case "abs":
                size = self.magnitude(a)[0]
                return size, self.let("le", ZERO, size.high)
            case "mul":
                return self.multiply(a, b)
            case "floordiv" | "mod":
                return self.divide(operation, a, b)
            case "shl":
                return self.shift_left(a, b.low)
            case "shr":
                return self.shift_right(a, b.low), TRUE
            case "min" | "max":
                wins = self.compare("lt", *((b, a) if operation == "min" else (a, b)))
                return self.select(wins, b, a), TRUE
        return Pair(*(self.let(operation, *words) for words in zip(a, b, strict=True))), TRUE
