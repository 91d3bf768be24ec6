"""Rewrites unbounded integers as words, with a check wherever the whole of one is needed."""

from collections.abc import Sequence
from dataclasses import replace

from treadle.compiler.ir.nodes import (
    FALSE,
    TRUE,
    Block,
    CheckKind,
    Constant,
    If,
    Jump,
    Kernel,
    Label,
    Let,
    Loop,
    Operand,
    Region,
    Statement,
    Value,
    integer,
)
from treadle.compiler.ir.operations import COMPARISONS, constant
from treadle.compiler.ir.traversal import operands, uses, walk, with_operands
from treadle.compiler.ir.types import BOOL, FLOAT64, INT64, UINT64, Type
from treadle.compiler.job import Sites
from treadle.compiler.passes.integers.demand import (
    ESTIMABLE,
    ESTIMATED,
    EXACT,
    FLAGGED,
    MODULAR,
    WORD,
    find_demands,
    mask_of,
)
from treadle.compiler.passes.integers.magnitudes import DOUBLE, SIGNED, UNSIGNED, Magnitudes
from treadle.compiler.passes.integers.words import ZERO, Pair, Words
from treadle.tuples import NamedTuple

_OVERFLOW = (
    "an integer does not fit in 64 bits: compute in floats, or keep its low bits with a mask "
    "or `np.uint64(...)`"
)
_NO_FLOAT = "an integer is too large to convert to a float: compute with logarithms"
_CANCELLED = "integers beyond 64 bits cancel here, so the float is not known: compute in floats"
# The relative error of a library's estimate, and the most that is accepted in the end.
_ESTIMATED_TO, _TOLERANCE = 2.0**-48, 2.0**-40
_PASSING = ("select", "convert", "estimated")
_UNBOUNDED_ONLY = ("within", "estimated")


def _real(number: float) -> Constant:
    return constant(FLOAT64, number)


class _Integer(NamedTuple):
    """`high` is None for one signed word. Where it is not `valid`, only `low` is right."""

    low: Operand
    high: Operand | None = None
    valid: Operand = TRUE
    estimate: Operand = _real(0)  # of the value where it is not valid, if that is demanded
    error: Operand = _real(0)  # the most that the estimate is out by, beyond its own rounding


def legalise_integers(kernel: Kernel, sites: Sites) -> Kernel:
    """The first pass: no other knows of unbounded integers."""
    if not any(
        isinstance(s, Let) and (s.rounding == "unbounded" or s.operation in _UNBOUNDED_ONLY)
        for s in walk(kernel.region)
    ) and not any(map(_is_large, uses(kernel.region))):
        return kernel
    return kernel._replace(region=_Legaliser(kernel, sites).region(kernel.region, ()))


def _is_large(operand: Operand) -> bool:
    return (
        type(operand) is Constant
        and operand.type == INT64
        and not INT64.least <= operand.value <= INT64.greatest
    )


class _Legaliser(Words):
    def __init__(self, kernel: Kernel, sites: Sites) -> None:
        super().__init__(sites)
        self.demands = find_demands(kernel.region)
        self.bounds = Magnitudes(kernel, self.demands)
        self.integers: dict[Operand, _Integer] = {}
        self.floats: dict[Operand, Operand] = {}  # the float that each `int(x)` equals
        self.blocks: dict[Label, tuple[Value, ...]] = {}

    def require(self, fits: Operand, *message: str | Operand) -> None:
        self.check(fits, "OverflowError", *(message or [_OVERFLOW]), kind=CheckKind.OVERFLOW)

    def get(self, operand: Operand) -> _Integer:
        if not _is_large(operand):
            return self.integers.get(operand) or _Integer(operand)
        assert isinstance(operand, Constant)
        value = int(operand.value)
        valid = TRUE if DOUBLE.low <= value <= DOUBLE.high else FALSE
        return _Integer(constant(INT64, value), constant(INT64, value >> 64), valid, _real(value))

    def pair(self, operand: Operand) -> Pair:
        low, high, *_ = self.get(operand)
        if high is not None:
            return Pair(low, high)
        return Pair(low, ZERO) if self.bounds[operand].low >= 0 else self.extended(low)

    def word(self, operand: Operand) -> Operand:
        """An operand for a statement that knows only int64."""
        number = self.get(operand)
        self.require(number.valid)
        if number.high is not None:
            self.require(self.is_signed_word(self.pair(operand)))
        return number.low

    def region(self, region: Region, outputs: Sequence[Value]) -> Region:
        def build() -> Sequence[Operand] | None:
            for statement in region.body:
                self.at = statement.at
                self.statement(statement)
            return None if region.yields is None else self.incoming(region.yields, outputs)

        return self.nested(build)

    def joined(self, values: Sequence[Value]) -> tuple[Value, ...]:
        """The values of a join, with those for the further parts of each."""
        expanded: list[Value] = []
        for value in values:
            demand, parts = self.demands.get(value, 0), {}
            if value.type == INT64 and demand > WORD:
                bounds = self.bounds[value]
                if not (bounds.inside(SIGNED) or bounds.inside(UNSIGNED)):
                    parts["high"] = Value(INT64)
                if not bounds.certain:
                    parts["valid"] = Value(BOOL)
                    parts |= {
                        part: Value(FLOAT64)
                        for part in ("estimate", "error")
                        if demand == ESTIMATED
                    }
                number = _Integer(value, ZERO if self.bounds.is_wide(value) else None)
                self.integers[value] = number._replace(**parts)
            expanded += (value, *parts.values())
        return tuple(expanded)

    def incoming(self, given: Sequence[Operand], values: Sequence[Value]) -> tuple[Operand, ...]:
        expanded: list[Operand] = []
        for operand, value in zip(given, values, strict=True):
            number, target = self.get(operand), self.get(value)
            expanded.append(number.low)
            expanded += [self.pair(operand).high] if isinstance(target.high, Value) else []
            if isinstance(target.valid, Value):
                expanded.append(number.valid)
            elif self.demands.get(value, 0) > WORD:
                self.require(number.valid)
            expanded += (
                [number.estimate, number.error] if isinstance(target.estimate, Value) else []
            )
        return tuple(expanded)

    def statement(self, statement: Statement) -> None:
        match statement:
            case Let():
                return self.operation(statement)
            case If(results, condition, then, otherwise, at):
                joined = self.joined(results)
                arms = self.region(then, results), self.region(otherwise, results)
                statement = If(joined, condition, *arms, at)
            case Block(results, label, region, at):
                self.blocks[label] = results
                statement = Block(self.joined(results), label, self.region(region, results), at)
            case Loop(carried, initial, region):
                # The ends of a range have been checked to fit a word.
                lows = tuple(self.get(operand).low for operand in operands(statement))
                statement, joined = with_operands(statement, lows), self.joined(carried)
                assert isinstance(statement, Loop)
                start, inner = self.incoming(initial, carried), self.region(region, carried)
                statement = replace(statement, carried=joined, initial=start, region=inner)
            case Jump(label, values, at):
                statement = Jump(label, self.incoming(values, self.blocks[label]), at)
            case _ if self.is_affected(statement):
                statement = with_operands(statement, tuple(map(self.word, operands(statement))))
        return self.body.append(statement)

    def is_affected(self, statement: Statement) -> bool:
        return any(each in self.integers or _is_large(each) for each in operands(statement))

    def define(self, result: Value, value: Operand) -> None:
        self.body.append(Let(result, "convert", (value,), self.at))

    def operation(self, let: Let) -> None:
        result, operation, arguments = let.result, let.operation, let.arguments
        demand, unbounded = self.demands.get(result, 0), let.rounding == "unbounded"
        if operation == "convert" and result.type.is_float and arguments[0] in self.floats:
            real = self.floats[arguments[0]]
            return self.define(result, self.let("convert", real, type=result.type))
        if not (unbounded or operation in _UNBOUNDED_ONLY or self.is_affected(let)):
            return self.body.append(let)
        if arguments[-1].type != INT64 or operation == "estimated":
            return self.settle(let, self.converted(let, demand))
        if operation == "convert" and result.type.is_float and demand:
            return self.define(result, self.to_float(arguments[0], result.type))
        if result.type == BOOL and operation in (*COMPARISONS, "within"):
            return self.define(result, self.comparison(operation, arguments))
        whole = unbounded or operation in ("min", "max", "select", "convert")
        if whole and result.type == INT64 and (demand > WORD or self.needs_operands(let, demand)):
            return self.settle(let, self.exactly(let, demand))
        exact = result.type == BOOL or (result.type == INT64 and self.needs_operands(let, demand))
        lows = tuple(self.word(a) if exact and demand else self.get(a).low for a in arguments)
        if unbounded and operation in ("shl", "shr"):
            shift = self.shifted_left if operation == "shl" else self.shifted_right
            return self.define(result, shift(lows[0], self.word(arguments[1]) if demand else ZERO))
        return self.body.append(Let(result, operation, lows, let.at))

    def needs_operands(self, let: Let, demand: int) -> bool:
        """Whether the demanded bits of a result depend on more than its operands' low words."""
        if not demand or mask_of(let) is not None:
            return False
        if let.operation == "shr" and isinstance(count := let.arguments[1], Constant):
            return not 0 < demand + count.value <= WORD
        return demand > WORD or let.operation not in (*MODULAR, "select", "convert")

    def settle(self, let: Let, number: _Integer) -> None:
        """Give a result its parts, and raise if it has to be whole and is not."""
        result, demand = let.result, self.demands.get(let.result, 0)
        estimable = demand == ESTIMATED and let.operation in (*ESTIMABLE, *_PASSING)
        if demand == EXACT or (demand and not estimable and not _keeps_low_bits(let, demand)):
            self.require(number.valid)
            number = number._replace(valid=TRUE)
        self.define(result, number.low)
        if not self.bounds.is_wide(result):
            number = number._replace(high=None)
        elif self.bounds[result].inside(UNSIGNED):
            number = number._replace(high=ZERO)
        elif number.high is None:
            number = number._replace(high=self.extended(result).high)
        if demand > WORD and (number.high is not None or number.valid != TRUE):
            self.integers[result] = number._replace(low=result)

    def converted(self, let: Let, demand: int) -> _Integer:
        """An integer made of a uint64, of a float, or of an estimate and its low bits."""
        source = let.arguments[0]
        if source.type == UINT64:
            return _Integer(self.let("convert", source, type=INT64), ZERO)
        if let.operation == "estimated":
            real, low = self.let("bitcast", source, type=FLOAT64), let.arguments[1]
            error = self.let("abs", self.let("sub", real, self.let("convert", low, type=FLOAT64)))
            bound = self.let("mul", self.let("abs", real), _real(_ESTIMATED_TO))
            return _Integer(low, None, self.let("lt", error, _real(2**62)), real, bound)
        real = source if source.type.bits > 16 else self.let("convert", source, type=FLOAT64)
        limit = constant(real.type, 2**63)
        small = self.let("le", self.let("abs", real), limit)
        small = self.let("and", small, self.let("ne", real, limit))
        self.require(
            small if demand == EXACT else self.let("finite", real),
            *("cannot convert float ", real, " to a 64-bit integer: clip it, or use `np.floor`"),
        )
        low = self.let("convert", real, type=INT64)
        if demand != ESTIMATED:
            return _Integer(low, None, TRUE if demand == EXACT else small)
        whole = self.floats[let.result] = self.without_negative_zero(self.let("trunc", real))
        return _Integer(low, None, small, self.let("convert", whole, type=FLOAT64))

    def without_negative_zero(self, real: Operand) -> Operand:
        """Adding zero clears the sign of -0.0, which an integer does not have."""
        return self.let("add", real, constant(real.type, 0))

    def comparison(self, operation: str, arguments: Sequence[Operand]) -> Operand:
        if operation == "within":
            value, low, high = arguments
            ends = (self.comparison("le", pair) for pair in ((low, value), (value, high)))
            return self.let("and", self.get(value).valid, self.let("and", *ends))
        numbers = [*map(self.get, arguments)]
        if all(number.high is None for number in numbers):
            return self.let(operation, *(number.low for number in numbers))
        # A constant beyond two words compares as the end of their range does.
        pairs = (
            self.pair(integer(self.bounds[a].low) if isinstance(a, Constant) else a)
            for a in arguments
        )
        return self.compare(operation, *pairs)

    def exactly(self, let: Let, demand: int) -> _Integer:
        operation, arguments = let.operation, let.arguments
        if operation == "select":
            condition, *arms = arguments
            numbers = [self.get(arm)._replace(high=self.pair(arm).high) for arm in arms]
            parts = zip(*numbers, strict=True)
            return _Integer(*(self.let("select", condition, *pair) for pair in parts))
        if operation == "convert":
            return self.get(arguments[0])
        first, second = arguments[0], arguments[-1]
        if operation in ("shl", "shr"):
            self.word(second)
        a, b = self.get(first), self.get(second)
        if mask_of(let) is not None:
            return _Integer(self.let("and", a.low, b.low), ZERO)
        high: Operand | None
        if a.high is None and b.high is None:
            low, fits = self.in_one_word(let, a.low, b.low)
            high = ZERO if self.bounds.is_wide(let.result) else None
        else:
            (low, high), fits = self.apply(operation, self.pair(first), self.pair(second))
            if (
                operation not in ("mul", "floordiv", "mod")
                and let.result not in self.bounds.overflows
            ):
                fits = TRUE
        valid = self.let("and", fits, self.let("and", a.valid, b.valid))
        if operation in ("and", "mod") and valid != TRUE:
            return self.masked(let, _Integer(low, high, valid))
        if demand != ESTIMATED or valid == TRUE or operation not in ESTIMABLE:
            return _Integer(low, high, valid)
        if operation == "abs":  # After an overflow, only the estimate has the right sign.
            negative = self.let("lt", a.estimate, _real(0))
            turned = self.let("select", negative, self.let("neg", a.low), a.low)
            low = self.let("select", a.valid, low, turned)
        estimate = self.branch(valid, lambda: [_real(0)] * 2, lambda: self.estimate(let, low))
        return _Integer(low, high, valid, *estimate)

    def in_one_word(self, let: Let, a: Operand, b: Operand) -> tuple[Operand, Operand]:
        """The low word of the result, and whether it is the whole of it."""
        operation, overflows = let.operation, let.result in self.bounds.overflows
        if operation == "shr":
            return self.shifted_right(a, b), TRUE
        if operation == "shl":
            low = self.shifted_left(a, b)
            if not overflows:
                return low, TRUE
            if self.bounds.is_wide(let.result):
                return low, self.let(
                    "eq", self.unsigned("shr", low, self.let("min", b, integer(63))), a
                )
            return low, self.let("eq", self.shifted_right(low, b), a)
        low = self.let(operation, *(a, b)[: len(let.arguments)])
        if not overflows:
            return low, TRUE
        if operation in ("add", "sub", "mul"):
            return low, self.let(f"{operation}_fits", a, b)
        fits = self.let("ne", a, integer(INT64.least))  # Only its negation is too large.
        if operation == "floordiv":
            fits = self.let("or", fits, self.let("ne", b, integer(-1)))
        return low, fits

    def masked(self, let: Let, number: _Integer) -> _Integer:
        """An "and" or a "mod" is right after an overflow too, if it keeps only low bits."""
        first, second = let.arguments
        low, high, valid, *_ = number
        for mask in (second, first) if let.operation == "and" else (second,):
            pair = self.pair(mask)
            keeps = self.let("and", self.get(mask).valid, self.let("eq", pair.high, ZERO))
            if let.operation == "mod":
                below = self.let("sub", pair.low, integer(1))
                keeps = self.let(
                    "and", keeps, self.let("eq", self.let("and", pair.low, below), ZERO)
                )
                low = self.let("select", keeps, self.let("and", self.get(first).low, below), low)
                high = high and self.let("select", keeps, ZERO, high)
            elif high is None:  # The low word of a value that overflowed has any sign.
                keeps = self.let("and", keeps, self.let("le", ZERO, pair.low))
            valid = self.let("or", valid, keeps)
        return _Integer(low, high, valid)

    def nearest(self, operand: Operand, type: Type = FLOAT64) -> Operand:
        """The value as a float, whether or not it is valid."""
        low, high, valid, estimate, _ = self.get(operand)
        if high == ZERO:
            low = self.let("convert", low, type=UINT64)
        real = low if high in (None, ZERO) else self.as_float(self.pair(operand))
        reals = (self.let("convert", each, type=type) for each in (real, estimate))
        return self.let("select", valid, *reals)

    def to_float(self, operand: Operand, type: Type) -> Operand:
        let, (_, _, valid, estimate, error) = self.let, self.get(operand)
        self.require(let("or", valid, let("finite", estimate)), _NO_FLOAT)
        close = let("le", error, let("mul", let("abs", estimate), _real(_TOLERANCE)))
        self.require(let("or", valid, close), _CANCELLED)
        return self.nearest(operand, type)

    def with_error(self, operand: Operand) -> tuple[Operand, Operand]:
        """The value as a float, and the most that this is out by."""
        let, number, real = self.let, self.get(operand), self.nearest(operand)
        rounding = let("mul", let("abs", real), _real(2.0**-52))
        return real, let("add", let("select", number.valid, _real(0), number.error), rounding)

    def estimate(self, let: Let, low: Operand) -> tuple[Operand, Operand]:
        """A float near to a result that has overflowed, and the most that it is out by."""
        new, operation, (a, a_error) = self.let, let.operation, self.with_error(let.arguments[0])
        if operation in ("neg", "abs"):
            return self.without_negative_zero(new(operation, a)), a_error
        if operation == "shl":
            exponent = new("min", self.get(let.arguments[1]).low, integer(1024))
            bits = new("shl", new("add", exponent, integer(1023)), integer(52))
            factor = new("bitcast", bits, type=FLOAT64)
            return new("mul", a, factor), new("mul", a_error, factor)
        b, b_error = self.with_error(let.arguments[1])
        rough = new(operation, a, b)
        if operation == "mul":
            through_a = new("mul", a_error, new("add", new("abs", b), b_error))
            error = new("add", through_a, new("mul", b_error, new("abs", a)))
            return self.without_negative_zero(rough), error
        # The low word is exact, so the estimate only has to tell the multiple of 2**64.
        rest, error = new("convert", low, type=FLOAT64), new("add", a_error, b_error)
        turns = new("rint", new("mul", new("sub", rough, rest), _real(2.0**-64)))
        refined = new("add", new("mul", turns, _real(2**64)), rest)
        tells = new("lt", error, _real(2**61))
        return new("select", tells, refined, rough), new("select", tells, _real(0), error)


def _keeps_low_bits(let: Let, demand: int) -> bool:
    """Whether the low word of a result is right even where it is not valid."""
    return demand <= FLAGGED and let.operation in (*MODULAR, *_PASSING)
