"""`np.einsum`, and the other products that sum over some axes of any number of them."""

import functools
import itertools
import string
from collections.abc import Hashable, Sequence

import numpy as np

from treadle.compiler.frontend import elements, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.static_arrays import arrangement, reductions, scratch, vectors
from treadle.compiler.frontend.static_arrays.summation import accumulate
from treadle.compiler.frontend.static_arrays.vectors import Index, sizes_of
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Scalar,
    Tuple,
    Vector,
    literal,
    text_of,
)
from treadle.compiler.ir.nodes import Operand, integer

_TWO = literal(2)


def contract(
    context: Context,
    operands: Sequence[AbstractValue],
    labels: Sequence[Sequence[Hashable]],
    kept: Sequence[Hashable],
    may_use_blas: bool = True,
) -> AbstractValue:
    """The sum of the operands' product, over the axes whose labels are not kept."""
    sizes: dict[Hashable, Operand] = {}
    operands = reductions.promoted(context, operands)
    if context.on_host and (pair := _first_pair(labels, kept)):
        (m, n), left = pair
        product = contract(context, (operands[m], operands[n]), (labels[m], labels[n]), left)
        rest = [k for k in range(len(labels)) if k not in (m, n)]
        return contract(
            context,
            [product, *(operands[k] for k in rest)],
            [left, *(labels[k] for k in rest)],
            kept,
        )
    for operand, own in zip(operands, labels, strict=True):
        for label, size in zip(own, sizes_of(operand), strict=True):
            other = sizes.setdefault(label, size)
            if context.follows_numpy and own.count(label) == 1:
                from treadle.compiler.frontend.static_arrays import broadcasting

                (sizes[label],) = broadcasting.common_shape(context, ((other,), (size,)))
            elif size != integer(1):
                what = "the axes of a product must match"
                sizes[label] = (
                    size
                    if other == integer(1)
                    else vectors.require_equal(context, other, size, what)
                )
    summed = [label for label in sizes if label not in kept]
    grids = [operand for operand in operands if isinstance(operand, Vector | Array)]
    if len(operands) == 1 and grids and not summed:
        groups = [[n for n, own in enumerate(labels[0]) if own == label] for label in kept]
        return arrangement.rearranged(context, grids[0], groups)
    if context.on_host:
        from treadle.compiler.frontend.host import products

        by_loop = functools.partial(_by_loop, context, operands, labels, kept, sizes)
        return (
            products.contract(context, operands, labels, kept, sizes, by_loop)
            if may_use_blas
            else by_loop()
        )
    return _by_loop(context, operands, labels, kept, sizes)


def _first_pair(
    labels: Sequence[Sequence[Hashable]], kept: Sequence[Hashable]
) -> tuple[tuple[int, int], list[Hashable]] | None:
    """Of three or more operands, the two whose sum leaves the fewest axes, and those axes."""
    options, most = [], max(map(len, (*labels, kept)))
    for pair in itertools.combinations(range(len(labels)), 2) if len(labels) > 2 else ():
        needed = {*kept, *(n for k, own in enumerate(labels) if k not in pair for n in own)}
        both = dict.fromkeys(label for k in pair for label in labels[k])
        left = [label for label in both if label in needed]
        if len(left) < len(both) and len(left) <= most:
            options.append((pair, left))
    return min(options, key=lambda option: len(option[1]), default=None)


def _by_loop(
    context: Context,
    operands: Sequence[AbstractValue],
    labels: Sequence[Sequence[Hashable]],
    kept: Sequence[Hashable],
    sizes: dict[Hashable, Operand],
) -> AbstractValue:
    summed = [label for label in sizes if label not in kept]
    grids = [operand for operand in operands if isinstance(operand, Vector | Array)]
    if context.follows_numpy:
        operands = [
            vectors.stretched(
                context,
                scratch.fused(context, operand) if len(own) == len(sizes) else operand,
                [sizes[label] for label in own],
            )
            for operand, own in zip(operands, labels, strict=True)
        ]

    def entry(outer: Index) -> AbstractValue:
        def term(inner: Index) -> AbstractValue:
            at = dict(zip((*kept, *summed), (*outer, *inner), strict=True))
            factors = (
                vectors.element(context, operand, [at[label] for label in own])
                for operand, own in zip(operands, labels, strict=True)
            )
            return functools.reduce(
                functools.partial(reductions.times, context),
                (reductions.widened(context, factor) for factor in factors),
            )

        total = (
            accumulate(context, "+", tuple(map(sizes.__getitem__, summed)), term)
            if summed
            else term(())
        )
        return reductions.as_product(context, total, *grids) if grids else total

    shape = [sizes[label] for label in kept]
    if not summed:
        return vectors.make(context, shape, entry, operands)
    return reductions.of_folds(
        context,
        shape,
        entry,
        operands,
        any(label in summed for label in max(labels, key=len)[-1:])
        and not any(own[-1:] == [*kept[-1:]] for own in labels),
    )


def _labels(context: Context, term: str, rank: int) -> list[Hashable]:
    """The axes of an ellipsis are numbered from the end, so that they broadcast."""
    before, dots, after = term.partition("...")
    spare = rank - len(before + after)
    if not set(before + after) <= set(string.ascii_letters) or spare < 0 or (spare and not dots):
        context.fail(f'the subscripts "{term}" do not suit an operand of {rank} dimension(s)')
    return [*before, *range(-spare, 0), *after]


@handles(np.einsum)
def _einsum(
    context: Context,
    subscripts: AbstractValue,
    /,
    *avals: AbstractValue,
    optimize: AbstractValue = NONE,
) -> AbstractValue:
    text = text_of(subscripts)
    if text is None:
        context.fail("in a kernel, `np.einsum` takes its subscripts as a string")
    given, arrow, result = text.replace(" ", "").partition("->")
    operands = [vectors.operand(context, aval) for aval in avals]
    for operand in operands:
        if not isinstance(operand, Vector | Array):
            elements.number(context, operand, "an operand of `np.einsum`")
    if len(given.split(",")) != len(operands):
        context.fail(f'the subscripts "{text}" are not for {len(operands)} operand(s)')
    pairs = zip(given.split(","), operands, strict=True)
    labels = [_labels(context, term, len(sizes_of(operand))) for term, operand in pairs]
    spare = max(sum(isinstance(label, int) for label in own) for own in labels)
    if not arrow:
        result = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    kept = _labels(context, result, len(result.replace("...", "", 1)) + spare)
    if len(set(kept)) < len(kept) or not set(kept) <= {label for own in labels for label in own}:
        context.fail(f'the result of "{text}" repeats a subscript, or has one that no operand has')
    return contract(context, operands, labels, kept)


def over_axes(
    context: Context, a: AbstractValue, b: AbstractValue, ours: Sequence[int], theirs: Sequence[int]
) -> AbstractValue:
    """`np.tensordot`."""
    first, second = ([(side, n) for n in range(len(sizes_of(g)))] for side, g in enumerate((a, b)))
    kept = first + second
    for m, n in zip(ours, theirs, strict=False):
        inside = -len(first) <= m < len(first) and -len(second) <= n < len(second)
        if len(ours) != len(theirs) or not (inside and first[m] in kept and second[n] in kept):
            context.fail(
                "these are not the axes of a product: each must be there, and pair with one"
            )
        vectors.require_equal(
            context, sizes_of(a)[m], sizes_of(b)[n], "the axes of a product must match"
        )
        kept = [label for label in kept if label not in (first[m], second[n])]
        second[n] = first[m]
    return contract(context, (a, b), (first, second), kept)


@handles(np.tensordot, np.linalg.tensordot)
def _tensordot(
    context: Context, a: AbstractValue, b: AbstractValue, axes: AbstractValue = _TWO
) -> AbstractValue:
    operands = vectors.operand(context, a), vectors.operand(context, b)
    if isinstance(axes, Scalar):
        count = operators.known_integer(context, axes, "the number of axes")
        return over_axes(context, *operands, range(-count, 0), range(count))
    if not isinstance(axes, Tuple) or len(axes.items) != 2:
        context.fail("the axes of `np.tensordot` are a number, or a pair")
    ours, theirs = (vectors.shape_from(context, each) for each in axes.items)
    return over_axes(context, *operands, ours, theirs)


def stacked_product(context: Context, a: AbstractValue, b: AbstractValue) -> AbstractValue:
    """`a @ b`, where one has more than two axes."""
    ours, theirs = len(sizes_of(a)), len(sizes_of(b))
    inner = sizes_of(a)[-1], sizes_of(b)[-min(theirs, 2)]
    vectors.require_equal(context, *inner, "the inner axes of a product must match")
    row, column = "i" * (ours > 1), "k" * (theirs > 1)
    labels = _labels(context, f"...{row}j", ours), _labels(context, f"...j{column}", theirs)
    return contract(
        context, (a, b), labels, [*range(2 - max(ours, theirs), 0), *row, *column], False
    )
