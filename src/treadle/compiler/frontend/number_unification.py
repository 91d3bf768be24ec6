"""Chooses the kind of a number where paths meet, so that the join changes no value.

A constant takes the other path's type if that holds it. An integer that meets a float, and one of
NumPy's that meets one of Python's, keeps its own kind on its own paths, as a `Variant`.
"""

import functools
from collections.abc import Sequence

from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.promotion import cast, kind_of
from treadle.compiler.frontend.values import Literals, Scalar
from treadle.compiler.ir.nodes import FALSE, TRUE, Operand, integer
from treadle.compiler.ir.promotion import (
    BOOL_SUM,
    PYTHON_FLOAT,
    PYTHON_INT,
    Kind,
    computing,
    holds,
    is_logical,
    join_kinds,
    numpy_integer,
    promote,
)
from treadle.compiler.ir.types import BOOL, FLOAT64, INT64, UINT64, Type


def literals_of(number: Scalar) -> Literals | None:
    """The constants that a Python number may be where its variant does not apply."""
    known = number.known
    return Literals(known) if number.weak is True and known is not None else number.literals


def is_held_by(type: Type, number: Scalar) -> bool:
    """Whether a number is certainly a constant that the type has."""
    literals = literals_of(number)
    return literals is not None and number.variant is None and literals.are_held_by(type)


def common_kind(numbers: Sequence[Scalar]) -> Kind:
    """The one kind for all of them."""
    kinds = {kind_of(number) for number in numbers}
    if len(kinds) == 1:
        return kinds.pop()
    if all(map(is_logical, kinds)):
        return BOOL_SUM
    total = functools.reduce(promote, kinds)
    own = {numpy_integer(kind) for kind in kinds}
    if not total[0].is_float and UINT64 in own and any(each and each.kind == "i" for each in own):
        return PYTHON_INT  # No type holds both, in whichever order they come.
    type = numpy_integer(total) or total[0]

    def counts_as(number: Scalar) -> Kind:
        if literals_of(number) is None:
            return kind_of(number)
        if type == FLOAT64 or is_held_by(type, number):
            return total
        return PYTHON_FLOAT if type.is_float and is_held_by(FLOAT64, number) else kind_of(number)

    return functools.reduce(join_kinds, map(counts_as, numbers), total)


def joined_kinds(first: Scalar, second: Scalar) -> tuple[Kind, Kind | None]:
    """The kind of a variable that may be either, and that of its variant if it needs one."""
    numbers = (first, second)
    if kind_of(first) == kind_of(second) and not (first.variant or second.variant):
        return kind_of(first), None
    kind = common_kind(numbers)
    if kind[0].is_float:
        integers = [n.variant.kind for n in numbers if n.variant and n.type.is_float]
        integers += [
            computing(kind_of(n))
            for n in numbers
            if n.type.is_integer and not is_held_by(FLOAT64, n)
        ]
        return kind, functools.reduce(join_kinds, integers) if integers else None
    if kind[0].kind == "u" and any(number.weak or number.type == BOOL for number in numbers):
        kind = PYTHON_INT  # Even `0 - 1` must not wrap on the path where it is Python's.
    if kind == (INT64, False) and any(map(_may_grow, numbers)):
        kind = PYTHON_INT
    if kind != PYTHON_INT:
        return kind, None
    own = [computing(n.variant.kind if n.variant else kind_of(n)) for n in numbers]
    unsigned = [each for each in own if each[0].kind == "u"]
    variant = functools.reduce(promote, unsigned or own)
    return kind, variant if numpy_integer(variant) else None


def _may_grow(number: Scalar) -> bool:
    """Whether it is a Python int that has been computed, and so must not wrap from here on."""
    return kind_of(number) == PYTHON_INT and not is_held_by(INT64, number)


def variant_operands(context: Context, phi: Scalar, number: Scalar) -> list[Operand]:
    """What one path gives for a phi's variant: whether it applies, and a float's integer."""
    assert phi.variant is not None
    given = number.variant
    if phi.type.is_float:
        if number.type.is_float:
            return [given.where, given.operand] if given else [FALSE, integer(0)]
        return [TRUE, cast(context, number, PYTHON_INT).operand]
    if not takes_variant(given.kind if given else kind_of(number), phi.variant.kind):
        return [FALSE]
    return [given.where if given else TRUE]


def takes_variant(kind: Kind, variant: Kind) -> bool:
    """Whether an integer of this kind becomes the variant of a Python int."""
    return numpy_integer(kind) is not None and (bool(variant[1]) or holds(variant[0], kind))


def outward_kind(number: Scalar) -> Kind:
    """The kind that `type` reports: the unsigned one, if only constants that fit have joined it."""
    variant = number.variant
    if variant is not None and number.type.is_integer and variant.kind[0].kind == "u":
        if number.literals is not None and number.literals.are_held_by(variant.kind[0]):
            return variant.kind
    return kind_of(number)
