"""Bit-width reduction: computes in 32 bits where range analysis shows that 64 would give the same.

That doubles the items in a SIMD register, and halves the instructions on a GPU. Run it last:
moving a statement afterwards could take it away from the facts that made it safe.
"""

from dataclasses import replace

from treadle.compiler.ir.loops import loops_in
from treadle.compiler.ir.nodes import (
    NOWHERE,
    Address,
    Atomic,
    Block,
    Constant,
    For,
    If,
    Jump,
    Kernel,
    Label,
    Let,
    Load,
    Loop,
    Operand,
    Position,
    Region,
    Statement,
    Store,
    Value,
)
from treadle.compiler.ir.operations import COMPARISONS, constant
from treadle.compiler.ir.traversal import add_let, operands, uses, walk, with_operands
from treadle.compiler.ir.types import BOOL, INT32, INT64, UINT32, UINT64
from treadle.compiler.passes.intervals import Interval
from treadle.compiler.passes.ranges import find_ranges
from treadle.compiler.passes.uniformity import analyse_uniformity

# Short of 2**31, so that the switched-off lanes beside a narrowed value do not wrap either.
_LIMIT = 2**31 - 2**20
# The low bits of these results depend only on the low bits of their operands.
_MODULAR = frozenset({"add", "sub", "mul", "neg", "and", "or", "xor", "select"})
_MASKED_DEPTH = 4  # of the operations under a mask
_ORDERED = frozenset(
    {"lt", "le", "eq", "ne", "in_bounds", "normalise_index", "min", "max", "abs"}
    | {"floordiv", "mod", "udiv", "urem", "shl", "shr"}
)
_NARROW_ALONE = frozenset({"floordiv", "mod", "udiv", "urem", "convert"})


def reduce_bit_widths(kernel: Kernel, simd: bool = False) -> Kernel:
    """Run `simplify` afterwards, to cancel each widening that is narrowed again.

    Where a CPU runs one item at a time, a loop without lanes stays wide, as its addresses are.
    """
    is_alone = simd and (kernel.mapping.width == 1 or not kernel.mapping.across_items)
    wide = _in_scalar_loops(kernel) if is_alone else set()
    return kernel._replace(region=_Narrower(kernel, wide).region(kernel.region, ()))


def _in_scalar_loops(kernel: Kernel) -> set[Statement]:
    """But for divisions and roundings, which are quicker in 32 bits."""
    strides = analyse_uniformity(kernel).strides if kernel.mapping.width > 1 else {}
    varying = {value for value, stride in strides.items() if stride != 0}
    found: set[Statement] = set()
    for loop in loops_in(kernel.region):
        if loop not in found and varying.isdisjoint(uses(loop.region)):
            found.update((loop, *walk(loop.region)))
    return {s for s in found if type(s) is not Let or s.operation not in _NARROW_ALONE}


def _fits(interval: Interval | None) -> bool:
    return (
        interval is not None
        and not interval.nan
        and INT32.least <= interval.low <= interval.high <= INT32.greatest
    )


def _is_word(interval: Interval | None) -> bool:
    """Whether it is that of a hash or a generator's state, masked to 32 bits."""
    return interval is not None and interval.low >= 0 and interval.high == UINT32.greatest


def _widened(wide: Value, small: Value, interval: Interval, at: Position) -> list[Statement]:
    roomy, body = interval.low >= -_LIMIT and interval.high <= _LIMIT, list[Statement]()
    if not _fits(interval):
        small = add_let(body, at, "convert", small, type=UINT32)
    return [*body, Let(wide, "exact_convert" if roomy else "convert", (small,), at)]


class _Narrower:
    def __init__(self, kernel: Kernel, wide: set[Statement]) -> None:
        self.wide, self.ranges = wide, find_ranges(kernel)
        self.extended: set[Operand] = set()  # each uint64 that was made from an int32
        self.modular: dict[Operand, Let] = {}  # those that stay wide
        self.halves: dict[Operand, Operand] = {}  # of those that are now made by widening one
        self.body: list[Statement] = []
        self.results: dict[Label, tuple[Value, ...]] = {}
        self.at = NOWHERE

    def low(self, operand: Operand, depth: int = 0) -> Operand:
        """Its low half. With `depth`, wide operations that gave it are done again in 32 bits."""
        if operand.type != INT64:
            return operand
        if isinstance(operand, Constant):
            return constant(INT32, operand.value)
        if operand in self.halves:
            return self.halves[operand]
        if depth and (let := self.modular.get(operand)):
            halves = [self.low(argument, depth - 1) for argument in let.arguments]
            return add_let(self.body, self.at, let.operation, *halves)
        result = Value(INT32)
        self.body.append(Let(result, "convert", (operand,), self.at))
        return result

    def matched(self, given: tuple[Operand, ...], wanted: tuple[Value, ...]) -> tuple[Operand, ...]:
        pairs = zip(given, wanted, strict=True)
        return tuple(
            self.low(operand) if value.type == INT32 else operand for operand, value in pairs
        )

    def replacements(
        self, values: tuple[Value, ...], of: Statement
    ) -> tuple[tuple[Value, ...], list[Statement]]:
        """Narrow stand-ins for those values that fit, and the statements that widen them again."""
        new, widening = list(values), list[Statement]()
        for position, value in enumerate(() if of in self.wide else values):
            if value.type is INT64 and (known := self.ranges.defined.get(value)):
                if _fits(known) or _is_word(known):
                    new[position] = small = Value(INT32)
                    widening += _widened(value, small, known, self.at)
        return tuple(new), widening

    def region(
        self, region: Region, outputs: tuple[Value, ...], first: list[Statement] | None = None
    ) -> Region:
        outer, self.body = self.body, first or []
        for statement in region.body:
            self.at = statement.at
            if type(statement) is not Let:
                self.statement(statement)
            elif statement in self.wide or (
                statement.arguments[-1].type.is_float and statement.result.type is not INT64
            ):
                self.body.append(statement)
            else:
                let, after = self.let(statement)
                if after:
                    self.halves[statement.result] = let.result
                self.body += (let, *after)
        yields = None if region.yields is None else self.matched(region.yields, outputs)
        body, self.body = self.body, outer
        return Region(body, yields)

    def statement(self, statement: Statement) -> None:
        after: list[Statement] = []
        match statement:
            case Load(address=address) | Store(address=address) | Atomic(address=address) if (
                address.narrow and statement not in self.wide
            ):
                statement = with_operands(statement, self.addressed(statement, address))
            case If(results, condition, then, otherwise, at):
                new, after = self.replacements(results, statement)
                statement = If(
                    new, condition, self.region(then, new), self.region(otherwise, new), at
                )
            case Block(results, label, region, at):
                self.results[label], after = self.replacements(results, statement)
                statement = Block(
                    self.results[label], label, self.region(region, self.results[label]), at
                )
            case Jump(label, values, at):
                statement = Jump(label, self.matched(values, self.results[label]), at)
            case Loop(carried, initial, region):
                new, first = self.replacements(carried, statement)
                if isinstance(statement, For) and statement not in self.wide:
                    fits, stop = _fits(self.ranges.arguments[statement][0]), statement.stop
                    counter = new[carried.index(statement.counter)]
                    statement = replace(
                        statement, counter=counter, stop=self.low(stop) if fits else stop
                    )
                start, inner = self.matched(initial, new), self.region(region, new, first)
                statement = replace(statement, carried=new, initial=start, region=inner)
        self.body.extend((statement, *after))

    def addressed(self, access: Statement, address: Address) -> tuple[Operand, ...]:
        """An index that is in bounds of a narrow array fits, whatever else is known of it."""
        rest = operands(access)[1 + len(address.indices) :]
        return (address.pointer, *map(self.low, address.indices), *rest)

    def let(self, let: Let) -> tuple[Let, list[Statement]]:
        operation, arguments, source = let.operation, let.arguments, let.arguments[-1].type
        known = self.ranges.arguments[let]
        (result,), widening = self.replacements((let.result,), let)
        if operation == "convert":
            if (source, result.type) == (INT64, UINT64) and _fits(known[0]):
                self.extended.add(result)
            if widening and not _fits(self.ranges.defined[let.result]):
                return let, []
            if source == INT64 and result.type.is_float and _is_word(known[0]):
                return replace(let, arguments=(self.unsigned(arguments[0]),)), []
            if widening and source.is_float:
                return Let(result, "exact_convert", arguments, let.at), widening
            if widening or (
                source == INT64
                and (_fits(known[0]) or (result.type.is_integer and result.type.bits <= 32))
            ):
                depth = _MASKED_DEPTH * (result.type.is_integer and not _fits(known[0]))
                return Let(result, operation, (self.low(arguments[0], depth),), let.at), widening
        elif operation in COMPARISONS and self.extended.issuperset(arguments):
            lows = tuple(Value(UINT32) for _ in arguments)  # Extending a sign keeps their order.
            self.body += (
                Let(low, "convert", (a,), let.at) for low, a in zip(lows, arguments, strict=True)
            )
            return Let(result, operation, lows, let.at), []
        elif source == INT64 and (widening or result.type == BOOL):
            ordered = operation in _ORDERED and all(map(_fits, known))
            if operation in ("shl", "shr"):
                ordered = ordered and known[1].low >= 0 and known[1].high < 32
            if ordered and widening and not _fits(self.ranges.defined[let.result]):
                return let, []
            if ordered or operation in _MODULAR:
                depth = _MASKED_DEPTH * (operation == "and")
                return Let(
                    result, operation, tuple(self.low(a, depth) for a in arguments), let.at
                ), widening
            if (
                operation == "shr"
                and _is_word(known[0])
                and 0 <= known[1].low <= known[1].high < 32
            ):
                shifted = add_let(self.body, let.at, "shr", *map(self.unsigned, arguments))
                return Let(result, "convert", (shifted,), let.at), widening
        elif source == INT64 and operation in _MODULAR:
            self.modular[let.result] = let
        return let, []

    def unsigned(self, operand: Operand) -> Operand:
        return add_let(self.body, self.at, "convert", operand, type=UINT32)
