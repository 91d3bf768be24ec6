"""Reductions in a `tr.jit` function. Any order will do, so they use SIMD lanes and all the cores.

A float sum adds blocks of the last axis, and then adds those in float64.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias, cast

from treadle.compiler.frontend import elements, flow, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import loops, memory, stores
from treadle.compiler.frontend.host.state import is_offloaded
from treadle.compiler.frontend.static_arrays import broadcasting, dtypes, scratch, vectors
from treadle.compiler.frontend.static_arrays.functions import flat_position
from treadle.compiler.frontend.static_arrays.vectors import Index
from treadle.compiler.frontend.values import AbstractValue, Complex, Number, Scalar, Tuple, literal
from treadle.compiler.ir.nodes import FALSE, Constant, Let, Operand, Statement, Value, integer
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.types import BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, UINT64, Type

Item: TypeAlias = Callable[[Index], AbstractValue]

EMPTY = "zero-size array to reduction operation which has no identity"
_BLOCK_BITS = 10
# Host code adds up to so many terms itself. More go to chunks, of which there are at most so many.
_FEW, _CHUNK_BITS, _MOST_CHUNKS = 32, 13, 256
# The items of each stage on an accelerator.
_STAGES = (1 << 16, 1 << 10, 1 << 5)


class _Fold:
    """An operation of the IR, on numbers of one type. A least or greatest float notes any NaN."""

    def __init__(
        self, context: Context, operation: str, type: Type, rounding: str = "exact"
    ) -> None:
        self.context, self.operation, self.type, self._rounding = context, operation, type, rounding
        self._watches = type.is_float and operation in ("min", "max")

    @property
    def wide(self) -> "_Fold":
        """That for partial results."""
        wider = {FLOAT32: FLOAT64, elements.COMPLEX64: elements.COMPLEX128}
        type = wider.get(self.type, self.type) if self.operation == "add" else self.type
        return _Fold(self.context, self.operation, type)

    @property
    def start(self) -> AbstractValue:
        type = self.type
        least, most = (-math.inf, math.inf) if type.is_float else (type.least, type.greatest)
        number = {"add": 0, "mul": 1, "or": 0, "and": 1, "min": most, "max": least}[self.operation]
        if type.kind == "c":
            return elements.cast(self.context, literal(number), (type, False))
        first = Scalar(constant(type, number))
        return Tuple((first, Scalar(FALSE))) if self._watches else first

    def step(self, state: AbstractValue, term: AbstractValue) -> AbstractValue:
        context, number = self.context, dtypes.as_type(self.context, term, self.type)
        if isinstance(number, Complex):
            if self.operation == "mul":
                return operators.binary(context, "*", state, number)
            return Complex(*map(self._combined, state.children(), number.children()))
        if not self._watches:
            return self._combined(state, number)
        best, seen = cast(Sequence[Scalar], state.children())
        is_nan = context.let("ne", number.operand, number.operand)
        return Tuple(
            (self._combined(best, number), Scalar(context.let("or", seen.operand, is_nan)))
        )

    def _combined(self, state: AbstractValue, number: Scalar) -> Scalar:
        given = cast(Scalar, state).operand, number.operand
        if not number.type.is_float or self._watches:
            return Scalar(self.context.let(self.operation, *given))
        self.context.emit(
            let := Let(Value(number.type), self.operation, given, self.context.at, self._rounding)
        )
        return Scalar(let.result)

    def result(self, state: AbstractValue) -> Number:
        if not self._watches:
            return cast(Number, state)
        best, seen = cast(Sequence[Scalar], state.children())
        return Scalar(
            self.context.let("select", seen.operand, constant(self.type, math.nan), best.operand)
        )

    def in_order(self, sizes: Sequence[Operand], item: Item) -> Number:
        def step(index: Index, state: AbstractValue) -> AbstractValue:
            return self.step(state, item(index))

        return self.result(vectors.repeat(self.context, sizes, step, self.start))

    def by_blocks(self, firsts: Sequence[Operand], sizes: Sequence[Operand], item: Item) -> Number:
        """Over the part of a shape that starts at `firsts`. The result has the wide type."""
        context, let, wide = self.context, self.context.let, self.wide
        reordered = _Fold(context, self.operation, self.type, "fast")
        bits, factors, position = Value(INT64), dict[Operand, None](), len(context.body)
        length = let("shl", integer(1), bits)
        blocks = let("shr", let("add", sizes[-1], let("sub", length, integer(1))), bits)

        def block(outer: Index, state: AbstractValue) -> AbstractValue:
            done = let("shl", outer[-1], bits)
            start = let("add", firsts[-1], done)
            before = [let("add", *pair) for pair in zip(firsts[:-1], outer, strict=False)]

            def term(offset: Index) -> AbstractValue:
                last, run = broadcasting.open_run(context, start, offset[0], bits)
                found = item((*before, last))
                factors.update(run.factors)
                return found

            count = let("min", length, let("sub", sizes[-1], done))
            return wide.step(state, reordered.in_order((count,), term))

        total = wide.result(vectors.repeat(context, (*sizes[:-1], blocks), block, wide.start))
        with context.appending_to(ahead := list[Statement]()):
            chosen = loops.count_of(context, (integer(_BLOCK_BITS), *factors))
            context.emit(Let(bits, "convert", (chosen,), context.at))
        context.body[position:position] = ahead
        return total

    def in_chunks(self, sizes: Sequence[Operand], item: Item) -> Number:
        """Their number follows from the shape alone, so threads do not change the result."""
        context, let, wide = self.context, self.context.let, self.wide
        axis = next(n for n, size in enumerate(sizes) if size != integer(1))
        wanted = let("shr", loops.count_of(context, sizes), integer(_CHUNK_BITS))
        most = let("min", sizes[axis], integer(_MOST_CHUNKS))
        chunks = let("max", let("min", wanted, most), integer(1))
        each = let("udiv", let("add", sizes[axis], let("sub", chunks, integer(1))), chunks)
        whole = (*sizes[:axis], each, *sizes[axis + 1 :])

        def chunk(index: Index) -> AbstractValue:
            first = let("mul", index[0], each)
            firsts = [first if n == axis else integer(0) for n in range(len(sizes))]
            count = let("min", each, let("sub", sizes[axis], first))
            _note(context, whole)
            return self.by_blocks(firsts, (*sizes[:axis], count, *sizes[axis + 1 :]), item)

        partial = _tabulated(context, chunks, wide.type, chunk, loops.ALONE)
        return wide.in_order((chunks,), partial)

    def in_stages(self, sizes: Sequence[Operand], item: Item, stages: Sequence[int]) -> Number:
        """Neighbouring items take neighbouring terms."""
        if not stages:
            return self.in_order(sizes, item)
        context, let = self.context, self.context.let
        total = loops.count_of(context, sizes)
        items = let("min", total, integer(stages[0]))

        def share(own: Index) -> AbstractValue:
            def term(turn: Index) -> AbstractValue:
                position, index = let("add", own[0], let("mul", turn[0], integer(stages[0]))), []
                for size in sizes[:0:-1]:
                    index.append(let("urem", position, size))
                    position = let("udiv", position, size)
                return item((position, *index[::-1]))

            left = let("add", let("sub", total, own[0]), integer(stages[0] - 1))
            return self.by_blocks((integer(0),), (let("udiv", left, integer(stages[0])),), term)

        partial = _tabulated(context, items, self.wide.type, share, "")
        return self.wide.in_stages((items,), partial, stages[1:])


def _tabulated(context: Context, count: Operand, type: Type, compute: Item, traits: str) -> Item:
    array = memory.allocate(context, (count,), type)
    source = scratch.computing(array, compute)
    stores.write(context, array, source, f"restricted {traits}")
    return functools.partial(vectors.element, context, array)


def _note(context: Context, sizes: Sequence[Operand]) -> None:
    if context.host is not None:
        context.host.reduced.append(tuple(sizes))


def _accumulating(operation: str, type: Type) -> Type:
    if operation in ("add", "mul") and type.kind in "biu":
        return UINT64 if type.kind == "u" else INT64
    return FLOAT32 if type == FLOAT16 else type


def fold(context: Context, operation: str, sizes: Sequence[Operand], item: Item) -> Number:
    """The "add", "mul", "min", "max", "and" or "or" of `item(index)` over a shape."""
    element, (own, _), _ = scratch.tried(context, len(sizes), item)
    is_extreme, total = operation in ("min", "max"), loops.count_of(context, sizes)
    if is_extreme:
        elements.real(context, elements.cast(context, literal(0), (own, False)), "an element")
        context.check(context.let("lt", integer(0), total), "ValueError", EMPTY)
        operation = {"min": "and", "max": "or"}[operation] if own == BOOL else operation
    way = _Fold(context, operation, _accumulating(operation, own))

    def typed(compute: Callable[..., Number], *given: object) -> Number:
        return dtypes.as_type(context, compute(*given), own if is_extreme else way.type)

    is_few = context.let("le", total, integer(_FEW))
    if isinstance(is_few, Constant) and is_few.value:
        return typed(way.in_order, sizes, element)
    if not context.on_host:
        _note(context, sizes)
        return typed(way.by_blocks, [integer(0)] * len(sizes), sizes, element)
    if is_offloaded(context.job):
        return typed(way.in_stages, sizes, element, _STAGES)
    few, many = (functools.partial(typed, f, sizes, element) for f in (way.in_order, way.in_chunks))
    return cast(Number, flow.choose(context, is_few, few, many))


def position_of(context: Context, name: str, sizes: tuple[Operand, ...], item: Item) -> Number:
    """That of the first "min" or "max" element, or else of the first NaN. It takes two passes."""
    let, best = context.let, cast(Scalar, fold(context, name, sizes, item)).operand

    def position(index: Index) -> AbstractValue:
        number = cast(Scalar, dtypes.strong(context, item(index))).operand
        is_best = let("or", let("eq", number, best), let("ne", number, number))
        here = flat_position(context, index, sizes)
        return Scalar(let("select", is_best, here, integer(INT64.greatest)))

    return fold(context, "min", sizes, position)
