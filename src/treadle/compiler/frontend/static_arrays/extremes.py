"""The least or greatest element and its position. A function that asks for both gets one loop."""

import ast
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from treadle.compiler.frontend import builtins, elements, flow, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.open_arrays import Expression
from treadle.compiler.frontend.sizes import stay_open
from treadle.compiler.frontend.static_arrays import memory, scratch, vectors
from treadle.compiler.frontend.static_arrays.functions import flat_position
from treadle.compiler.frontend.static_arrays.vectors import Grid, Index
from treadle.compiler.frontend.values import NONE, AbstractValue, Scalar, Tuple, literal
from treadle.compiler.ir.nodes import Let, Operand, Value, integer
from treadle.compiler.ir.types import FLOAT16, FLOAT32, INT64

EMPTY = "an empty array has no least or greatest element"


def search(
    context: Context, name: str, sizes: tuple[Operand, ...], item: Callable[[Index], AbstractValue]
) -> Tuple:
    """The first "min" or "max" element, or else the first NaN, and its position."""
    let = context.let
    for size in sizes:
        context.check(let("lt", integer(0), size), "ValueError", EMPTY)

    def number(index: Index) -> Scalar:
        return elements.real(context, item(index), "a compared element")

    def here(index: Index) -> Scalar:
        return Scalar(flat_position(context, index, sizes), True)

    start = (integer(0),) * len(sizes)
    first = number(start)
    kind = elements.kind_of(first)
    wide = FLOAT32 if first.type == FLOAT16 else first.type

    def step(index: Index, state: AbstractValue) -> AbstractValue:
        """A sum, in any order, is the cheapest way to notice NaN."""
        if index == start:
            return state
        (best, position, total), new = cast(Sequence[Scalar], state.children()), number(index)
        wins = builtins.beats(context, name, new, best)
        if wide.is_float:
            terms = total.operand, let("convert", new.operand, type=wide)
            context.emit(added := Let(Value(wide), "add", terms, context.at, "fast"))
            total = Scalar(added.result)
        moved = vectors.select(context, wins, here(index), position)
        return Tuple((builtins.extreme(context, name, best, new), moved, total))

    state = Tuple((first, literal(0), Scalar(let("convert", first.operand, type=wide))))
    best, position, total = vectors.repeat(context, sizes, step, state).children()
    found = Tuple((elements.cast(context, best, kind), position))
    if not wide.is_float:
        return found

    def to_first_nan(index: Index, state: AbstractValue) -> AbstractValue:
        (best, position), new = cast(Sequence[Scalar], state.children()), number(index)
        tests = let("ne", new.operand, new.operand), let("eq", best.operand, best.operand)
        is_first, nan = let("and", *tests), elements.cast(context, literal(math.nan), kind)
        pairs = (nan, best), (here(index), position)
        return Tuple(tuple(vectors.select(context, is_first, *pair) for pair in pairs))

    def exactly() -> AbstractValue:
        """Infinities of both signs lead here too."""
        best, position = vectors.repeat(context, sizes, to_first_nan, found).children()
        return Tuple((elements.cast(context, best, kind), position))

    is_nan = operators.truth(context, operators.binary(context, "!=", total, total))
    return cast(Tuple, flow.choose(context, is_nan, exactly, lambda: found))


@functools.lru_cache(maxsize=256)
def asks_for_both(definition: ast.AST, name: str) -> bool:
    names = {node.attr for node in ast.walk(definition) if isinstance(node, ast.Attribute)}
    return f"arg{name}" in names and not names.isdisjoint((name, f"a{name}"))


def left_over(context: Context, key: Hashable) -> AbstractValue | None:
    """The other result of an earlier search, if nothing has changed since."""
    found = context.open_arrays.searches.pop(key, None)
    return found if found in scratch.recent(context) else None


def leave_over(context: Context, key: Hashable, result: AbstractValue, *read: Grid) -> None:
    known, reads = context.open_arrays, (a for grid in read for a in scratch.arrays_in(grid))
    mark = scratch.filled(context, lambda: None)
    known.searches[key] = result
    known.expressions[result] = Expression(
        functools.partial(vectors.element, context, result), mark, tuple(reads), scratch.COSTLY
    )


def tabulated(
    context: Context, grid: Grid, sizes: Sequence[Operand], line: Callable[[Index], AbstractValue]
) -> Sequence[AbstractValue]:
    """Arrays of both results of the search along each line."""
    shape = () if stay_open(context, sizes) else vectors.known_sizes(context, sizes)
    if shape and math.prod(shape) <= vectors.REGISTER_LIMIT:
        pairs = [line(tuple(map(integer, index))).children() for index in np.ndindex(shape)]
        return [vectors.from_numbers(context, shape, each) for each in zip(*pairs, strict=True)]
    arrays = [
        replace(scratch.allocate(context, sizes, type), weak=weak)
        for type, weak in (vectors.kind_of(grid), (INT64, True))
    ]

    def store(index: Index, _: AbstractValue) -> AbstractValue:
        for array, number in zip(arrays, line(index).children(), strict=True):
            memory.store(context, array, index, number)
        return NONE

    scratch.filled(context, lambda: vectors.repeat(context, sizes, store))
    return [vectors.copy(context, array) for array in arrays] if shape else arrays
