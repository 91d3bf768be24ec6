"""Reductions in a `tr.jit` function. Any order will do, so they use SIMD lanes and all the cores.

A float sum adds blocks of the last axis, and then adds those in float64.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias, cast

import numpy as np

from treadle.compiler.frontend import elements, flow, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import loops, memory, stores
from treadle.compiler.frontend.static_arrays import (
    broadcasting,
    dtypes,
    extremes,
    layouts,
    scratch,
    vectors,
)
from treadle.compiler.frontend.static_arrays.functions import flat_position, unravelled
from treadle.compiler.frontend.static_arrays.vectors import Index
from treadle.compiler.frontend.values import AbstractValue, Complex, Number, Scalar, Tuple, literal
from treadle.compiler.ir.nodes import (
    FALSE,
    TOTAL,
    TRUE,
    Accumulate,
    Address,
    Constant,
    Let,
    Operand,
    Statement,
    Value,
    integer,
)
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.types import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT64,
    Type,
)
from treadle.compiler.requests import ALONE

Item: TypeAlias = Callable[[Index], AbstractValue]

EMPTY = "zero-size array to reduction operation which has no identity"
# A block of a float sum is short, for accuracy, and so is one of a search that may end early.
_SHORT_BITS, _LONG_BITS = 10, 14
# Host code adds up to so many terms itself. More go to chunks, of which there are at most so many.
_FEW, _CHUNK_BITS, _MOST_CHUNKS = 32, 13, 256


class Fold:
    """An operation of the IR, on numbers of one type. A least or greatest float notes any NaN."""

    def __init__(
        self, context: Context, operation: str, type: Type, rounding: str = "exact"
    ) -> None:
        self.context, self.operation, self.type, self._rounding = context, operation, type, rounding
        self._watches = type.is_float and operation in ("min", "max")
        self._block_type, self._may_stop = type, False

    @classmethod
    def of(
        cls, context: Context, operation: str, rank: int, item: Item
    ) -> tuple["Fold", Item, Type]:
        """The fold for some terms, those as elements of an array, and the result's type."""
        element, (own, _), _ = scratch.tried(context, rank, item)
        is_extreme = operation in ("min", "max")
        if is_extreme and own == BOOL:
            operation = {"min": "and", "max": "or"}[operation]
        way = cls(context, operation, _accumulating(operation, own))
        if operation == "add" and own.kind in "biu" and own.bits <= 16:
            way._block_type = INT32
        way._may_stop = operation in ("and", "or") and scratch.is_harmless(context, rank, element)
        return way, element, own if is_extreme else way.type

    @property
    def wide(self) -> "Fold":
        """That for partial results."""
        wider = {FLOAT32: FLOAT64, elements.COMPLEX64: elements.COMPLEX128}
        type = wider.get(self.type, self.type) if self.operation == "add" else self.type
        if type != self.type and self.context.job.target.lacks("float64"):
            from treadle.compiler.frontend.static_arrays.compensation import CompensatedSum

            return CompensatedSum(self.context, self.operation, self.type)
        return Fold(self.context, self.operation, type)

    @property
    def has_plain_adjoint(self) -> bool:
        """Whether reverse mode will see this sum. Blocks would hide that its terms lie apart."""
        return self.context.is_reversed and self.operation == "add" and self.type.kind in "fc"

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
        if self.has_plain_adjoint:

            def shifted(index: Index) -> AbstractValue:
                return item(tuple(map(functools.partial(let, "add"), firsts, index)))

            return type(wide)(context, "add", wide.type, "fast").in_order(sizes, shifted)
        reordered = Fold(context, self.operation, self._block_type, "fast")
        is_short = self._may_stop or (self.operation == "add" and self.type.kind in "fc")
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
            if self._may_stop:
                is_open = let("eq", cast(Scalar, state).operand, cast(Scalar, self.start).operand)
                count = let("select", is_open, count, integer(0))
            return wide.step(state, reordered.in_order((count,), term))

        total = wide.result(vectors.repeat(context, (*sizes[:-1], blocks), block, wide.start))
        with context.appending_to(ahead := list[Statement]()):
            most = integer(_SHORT_BITS if is_short else _LONG_BITS)
            context.emit(
                Let(bits, "convert", (loops.count_of(context, (most, *factors)),), context.at)
            )
        context.body[position:position] = ahead
        return total

    def of_all(self, sizes: Sequence[Operand], item: Item) -> Number:
        """Within one item."""
        note_loop(self.context, sizes)
        return self.by_blocks([integer(0)] * len(sizes), sizes, item)

    def in_chunks(self, chunks: "_Chunks", item: Item) -> Item:
        """The result for each."""

        def chunk(index: Index) -> AbstractValue:
            note_loop(self.context, chunks.each)
            return self.by_blocks(*chunks.part(index[0]), item)

        array = memory.allocate(self.context, (chunks.count,), self.wide.type)
        source = scratch.computing(array, chunk)
        stores.write(self.context, array, source, f"restricted {ALONE}")
        return functools.partial(vectors.element, self.context, array)


class _Chunks:
    """Parts of a shape, in C order. They follow from it alone, so threads do not change a result.

    The first axis is cut, and the last too if the others have too few elements.
    """

    def __init__(self, context: Context, sizes: Sequence[Operand]) -> None:
        let, one = context.let, integer(1)
        self._context, self._sizes, self.each = context, sizes, list(sizes)
        wanted = let("shr", loops.count_of(context, sizes), integer(_CHUNK_BITS))
        wanted = let("min", wanted, integer(_MOST_CHUNKS))
        self._first = next(n for n, size in enumerate(sizes) if size != one)
        self.count, self._cuts = self._cut(self._first, wanted), cast(Operand, one)
        if self._first < len(sizes) - 1:
            is_line = let("eq", loops.count_of(context, sizes[self._first + 1 : -1]), one)
            left = let("select", is_line, let("udiv", wanted, self.count), one)
            self._cuts = self._cut(-1, left)
            self.count = let("mul", self.count, self._cuts)

    def _cut(self, axis: int, wanted: Operand) -> Operand:
        let, size = self._context.let, self._sizes[axis]
        count = let("max", let("min", wanted, size), integer(1))
        self.each[axis] = let("udiv", let("add", size, let("sub", count, integer(1))), count)
        return count

    def part(self, number: Operand) -> tuple[list[Operand], list[Operand]]:
        """Its first index, and its shape."""
        let, sizes = self._context.let, list(self._sizes)
        firsts: list[Operand] = [integer(0)] * len(sizes)
        places = {len(sizes) - 1: let("urem", number, self._cuts)}
        for axis, place in (places | {self._first: let("udiv", number, self._cuts)}).items():
            firsts[axis] = let("mul", place, self.each[axis])
            sizes[axis] = let("min", self.each[axis], let("sub", sizes[axis], firsts[axis]))
        return firsts, sizes


def note_loop(context: Context, sizes: Sequence[Operand]) -> None:
    """Each item of the open region loops over this shape, which decides if threads pay."""
    if context.host is not None:
        context.host.reduced.append(tuple(sizes))


def _accumulating(operation: str, type: Type) -> Type:
    if operation in ("add", "mul") and type.kind in "biu":
        return UINT64 if type.kind == "u" else INT64
    return FLOAT32 if type == FLOAT16 else type


def require_terms(context: Context, sizes: Sequence[Operand]) -> None:
    context.check(
        context.let("lt", integer(0), loops.count_of(context, sizes)), "ValueError", EMPTY
    )


def fold(context: Context, operation: str, sizes: Sequence[Operand], item: Item) -> Number:
    """The "add", "mul", "min", "max", "and" or "or" of `item(index)` over a shape."""
    known = context.open_arrays
    if context.derivative_modes[-1:] == ("reverse",) and operation in ("min", "max") and sizes:
        if (type := scratch.tried(context, len(sizes), item)[1][0]).is_float:
            return _by_position(Fold(context, operation, type), tuple(sizes), item)
    on_fold, known.on_fold = known.on_fold, None  # It is not for those within the terms.
    try:
        way, element, type = Fold.of(context, operation, len(sizes), item)
        return dtypes.as_type(context, _folded(way, sizes, element, on_fold), type)
    finally:
        known.on_fold = on_fold


def _by_position(way: Fold, sizes: tuple[Operand, ...], item: Item) -> Number:
    """An extreme whose adjoint goes straight to one element."""
    context = way.context
    with context.differentiated(()):
        position = cast(Scalar, position_of(context, way.operation, sizes, item)).operand

    def element() -> AbstractValue:
        return dtypes.as_type(context, item(unravelled(context, position, sizes)), way.type)

    exists = context.let("lt", position, loops.count_of(context, sizes))
    return cast(Number, flow.choose(context, exists, element, lambda: way.result(way.start)))


def _folded(
    way: Fold, sizes: Sequence[Operand], item: Item, on_fold: Callable[..., AbstractValue] | None
) -> AbstractValue:
    context, wide = way.context, way.wide
    is_few = context.let("le", loops.count_of(context, sizes), integer(_FEW))
    if is_few == TRUE:
        return way.in_order(sizes, item)
    if on_fold:
        return on_fold(way, sizes, item)
    if not context.on_host:
        return way.of_all(sizes, item)

    def few() -> AbstractValue:
        return dtypes.as_type(context, way.in_order(sizes, item), wide.type)

    if way.has_plain_adjoint:
        return flow.choose(context, is_few, few, lambda: _as_total(wide, sizes, item))
    if context.job.is_offloaded:
        from treadle.compiler.frontend.host import split_reductions

        return flow.choose(context, is_few, few, split_reductions.whole(way, sizes, item, is_few))

    def many() -> AbstractValue:
        chunks = _Chunks(context, sizes)
        return wide.in_order((chunks.count,), way.in_chunks(chunks, item))

    return flow.choose(context, is_few, few, many)


def _as_total(way: Fold, sizes: Sequence[Operand], item: Item) -> Number:
    """A sum with an item for each term, as its adjoint then has too."""
    context, type = way.context, elements.part_type(way.type)
    count = 1 + (way.type.kind == "c")
    pointer = memory.allocate(context, (integer(count),), FLOAT64).pointer
    words = [Address(pointer, (integer(n),), (integer(8),), True, True) for n in range(count)]
    for word in words:
        memory.store_total(context, word, constant(type, 0))

    def add(index: Index) -> None:
        term = dtypes.as_type(context, item(index), way.type)
        for word, part in zip(words, term.children() if count > 1 else (term,), strict=True):
            place, given = word._replace(sharing=TOTAL), (cast(Scalar, part).operand,)
            context.body.append(Accumulate(Value(type), "add", place, given, context.at))

    loops.for_each(context, sizes, add, "restricted")
    parts = [Scalar(memory.load_total(context, word, type)) for word in words]
    return Complex(*parts) if count > 1 else parts[0]


def position_of(context: Context, name: str, sizes: tuple[Operand, ...], item: Item) -> Number:
    """That of the first "min" or "max" element, or else of the first NaN.

    It takes two passes, of which on a CPU the second needs only one chunk.
    """
    let, first = context.let, Fold(context, "min", INT64)

    def positions(best: Number, shape: tuple[Operand, ...], item: Item) -> Item:
        def position(index: Index) -> AbstractValue:
            number = dtypes.as_type(context, item(index), cast(Scalar, best).type)
            own, wanted = cast(Scalar, number).operand, cast(Scalar, best).operand
            is_best = let("or", let("eq", own, wanted), let("ne", own, own))
            here = flat_position(context, index, shape)
            return Scalar(let("select", is_best, here, integer(INT64.greatest)))

        return position

    is_few = let("le", loops.count_of(context, sizes), integer(4 * _FEW))
    if context.job.is_offloaded or not context.on_host:
        best = fold(context, name, sizes, item)
        return fold(context, "min", sizes, positions(best, sizes, item))
    way, element, _ = Fold.of(context, name, len(sizes), item)

    def few() -> AbstractValue:
        with context.in_region():
            return dtypes.as_type(
                context, extremes.search(context, name, sizes, element).items[1], INT64
            )

    def many() -> AbstractValue:
        chunks = _Chunks(context, sizes)
        shape, bests = (chunks.count,), way.in_chunks(chunks, element)
        best = way.in_order(shape, bests)
        chunk = cast(Scalar, first.in_order(shape, positions(best, shape, bests))).operand
        with context.in_region():
            return first.by_blocks(*chunks.part(chunk), positions(best, sizes, element))

    return cast(Number, flow.choose(context, is_few, few, many))


def of_complex(context: Context, name: str, sizes: tuple[Operand, ...], item: Item) -> Tuple:
    """The "min" or "max" element and its position, by one loop."""
    beats = np.less if name == "min" else np.greater

    def step(index: Index, state: AbstractValue) -> AbstractValue:
        let, new, (best, _) = context.let, dtypes.strong(context, item(index)), state.children()
        tests = (beats, new, best), (np.not_equal, new, new), (np.equal, best, best)
        wins, is_nan, is_open = (
            operators.truth(context, dtypes.apply(context, ufunc, pair)) for ufunc, *pair in tests
        )
        here = Scalar(flat_position(context, index, sizes))
        taken = let("and", is_open, let("or", wins, is_nan))
        return flow.choose(context, taken, lambda: Tuple((new, here)), lambda: state)

    with context.in_region():
        start = Tuple(
            (dtypes.strong(context, item((integer(0),) * len(sizes))), Scalar(integer(0)))
        )
        return cast(Tuple, vectors.repeat(context, sizes, step, start))


def collapsed(context: Context, grid: AbstractValue, axes: Sequence[int]) -> tuple[Operand, ...]:
    """The sizes of some axes. Where all that it reads is evenly spaced, the last takes them all."""
    let, whole, reads = context.let, vectors.sizes_of(grid), scratch.arrays_in(grid)
    sizes = tuple(whole[axis] for axis in axes)
    is_plain = scratch.is_pointwise(grid) and all(len(r.shape) == len(whole) for r in reads)
    if len(axes) < 2 or not is_plain or all(isinstance(size, Constant) for size in sizes):
        return sizes
    follows = let("lt", integer(1), sizes[-1])
    for read in reads:
        wanted = layouts.packed_strides(context, sizes, read.strides[axes[-1]])
        for axis, size, stride in zip(axes, sizes, wanted, strict=True):
            same = let("eq", read.shape[axis], size), let("eq", read.strides[axis], stride)
            follows = let("and", follows, let("and", *same))
    merged = (*[integer(1)] * (len(axes) - 1), loops.count_of(context, sizes))
    return tuple(let("select", follows, *pair) for pair in zip(merged, sizes, strict=True))
