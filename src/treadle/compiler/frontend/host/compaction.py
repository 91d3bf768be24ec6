"""Stream compaction: each element that a mask selects learns its rank among them.

The mask's last axis is packed into words of bits. A prefix sum of their counts gives each word its
first rank, and within a word the lower bits give the rest.
"""

from collections.abc import Callable, Sequence
from typing import cast

from treadle.compiler.frontend import calls, flow
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import loops, memory
from treadle.compiler.frontend.open_arrays import Mask, Ranks
from treadle.compiler.frontend.static_arrays import folds, scratch, vectors
from treadle.compiler.frontend.static_arrays.functions import flat_position
from treadle.compiler.frontend.static_arrays.memory import store
from treadle.compiler.frontend.static_arrays.vectors import Index
from treadle.compiler.frontend.values import AbstractValue, Array, Scalar, Tuple, literal
from treadle.compiler.ir.nodes import Block, Operand, integer
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.types import INT64, UINT32, Type
from treadle.compiler.requests import ALONE
from treadle.language.ndarrays import scans

_BITS, _SHIFT = integer(32), integer(5)
_ONE, _LOWEST = integer(1), constant(UINT32, 1)


def _loaded(context: Context, array: Array, index: Sequence[Operand]) -> Operand:
    return cast(Scalar, vectors.element(context, array, index)).operand


def _count(context: Context, word: Operand) -> Operand:
    return context.let("convert", context.let("popcount", word), type=INT64)


def ranked(context: Context, mask: Mask) -> Mask:
    """The mask with its `ranks`. Those that a like mask has just been given will do."""
    recent = (each.mask for each in scratch.recent(context).values())
    if like := next((m for m in (mask, *recent) if m and m.ranks and m.key == mask.key), None):
        return mask._replace(ranks=like.ranks)
    let, (*outer, last) = context.let, mask.shape
    shape = (*outer, let("shr", let("add", last, let("sub", _BITS, _ONE)), _SHIFT))
    count = loops.count_of(context, shape)
    places = (let("add", count, _ONE),)

    def counted() -> AbstractValue:
        words, starts = (
            memory.allocate(context, shape, UINT32),
            memory.allocate(context, places, INT64),
        )

        def pack(index: Index) -> None:
            first = let("shl", index[-1], _SHIFT)

            def bit(place: Index) -> AbstractValue:
                shift = let("convert", let("sub", place[-1], first), type=UINT32)
                kept = let("convert", mask.keeps((*index[:-1], place[-1])), type=UINT32)
                return Scalar(let("shl", kept, shift))

            length = let("min", _BITS, let("sub", last, first))
            word = cast(
                Scalar, folds.Fold(context, "or", UINT32).by_blocks((first,), (length,), bit)
            )
            store(context, words, index, word)
            following = let("add", flat_position(context, index, shape), _ONE)
            store(context, starts, (following,), Scalar(_count(context, word.operand)))

        store(context, starts, (integer(0),), literal(0))
        loops.for_each(context, shape, pack, f"restricted {ALONE}")
        calls.routine(context, scans.add_up, starts)
        total = let("max", _loaded(context, starts, (count,)), integer(0))
        return Tuple(tuple(map(Scalar, (words.pointer, starts.pointer, total))))

    words, starts, total = scratch.filled(context, counted).results
    arrays = (
        memory.packed(context, words, shape, UINT32),
        memory.packed(context, starts, places, INT64),
    )
    return mask._replace(ranks=Ranks(*arrays, total))


def for_each_selected(
    context: Context, mask: Mask, step: Callable[[Index, Operand], object]
) -> None:
    """`step(index, rank)`, for a mask that is `ranked`."""
    assert mask.ranks is not None
    let, (words, starts, _) = context.let, mask.ranks

    def opened(place: Index) -> tuple[Operand, Operand]:
        number = flat_position(context, place, words.shape)
        return _loaded(context, words, place), _loaded(context, starts, (number,))

    def by_element(index: Index) -> None:
        word, start = opened((*index[:-1], let("shr", index[-1], _SHIFT)))
        shift = let("convert", let("and", index[-1], let("sub", _BITS, _ONE)), type=UINT32)
        bit = let("shl", _LOWEST, shift)
        rank = let("add", start, _count(context, let("and", word, let("sub", bit, _LOWEST))))

        def take() -> None:
            step(index, rank)

        flow.branch(context, let("eq", let("and", word, bit), bit), take, lambda: None)

    def by_word(place: Index) -> None:
        word, start = opened(place)

        def take_lowest(turn: Index, state: AbstractValue) -> AbstractValue:
            left = cast(Scalar, state).operand
            lower = let("sub", left, _LOWEST)
            shift = _count(context, let("xor", let("or", left, lower), left))
            last = let("add", let("shl", place[-1], _SHIFT), shift)
            step((*place[:-1], last), let("add", start, turn[0]))
            return Scalar(let("and", left, lower))

        vectors.repeat(context, (_count(context, word),), take_lowest, Scalar(word))

    if context.job.is_offloaded:
        return loops.for_each(context, mask.shape, by_element)
    return loops.for_each(context, words.shape, by_word, ALONE)


def packed(
    context: Context, mask: Mask, element: Callable[[Index], AbstractValue], type: Type
) -> tuple[Array, Block]:
    """The elements that a `ranked` mask selects, and the fill that makes their array."""
    assert mask.ranks is not None
    shape = (mask.ranks.total,)

    def fill() -> AbstractValue:
        array = memory.allocate(context, shape, type)
        for_each_selected(context, mask, lambda i, rank: store(context, array, (rank,), element(i)))
        return Scalar(array.pointer)

    block = scratch.filled(context, fill)
    return memory.packed(context, block.results[0], shape, type), block
