"""The one table of number promotion, which kernels, the interpreter and formulas all follow."""

import functools
from typing import TypeAlias

from treadle.compiler.ir.types import BOOL, FLOAT64, INT64, TYPES, UINT32, Type

# False for NumPy's numbers. True for Python's, which take the type of the number that they meet.
# The exact result of arithmetic on narrow integers is weak too, and has here the type that NumPy
# would have given it.
Weak: TypeAlias = bool | Type
Kind: TypeAlias = tuple[Type, Weak]

PYTHON_INT: Kind = (INT64, True)
PYTHON_FLOAT: Kind = (FLOAT64, True)
BOOL_SUM: Kind = (INT64, BOOL)  # of the elements of bool arrays


def is_logical(kind: Kind) -> bool:
    """Whether NumPy has a bool for this kind."""
    return BOOL in kind


def numpy_integer(kind: Kind) -> Type | None:
    """The type that NumPy gives an integer of this kind. None for Python's, and for a bool."""
    type, weak = kind
    if isinstance(weak, Type):
        return None if weak == BOOL else weak
    return type if type.is_integer and not weak else None


def computing(kind: Kind) -> Kind:
    """What a number computes as: bools and narrow integers do so exactly, as Python's ints."""
    type = kind[0]
    if is_logical(kind):
        return PYTHON_INT
    return (INT64, type) if type.is_integer and type.bits <= 32 and type != UINT32 else kind


@functools.cache
def promote(left: Kind, right: Kind) -> Kind:
    """The kind of `left + right`."""
    left, right = computing(left), computing(right)
    if not (left[0].is_float or right[0].is_float):
        return _of_integers(left, right)
    if left[1] and right[1]:
        return PYTHON_FLOAT
    if left[1] or right[1]:
        strong = right if left[1] else left
        return strong if strong[0].is_float else (FLOAT64, False)
    if left[0].is_float and right[0].is_float:
        return left if left[0].bits > right[0].bits else right
    return (FLOAT64, False)


def _of_integers(left: Kind, right: Kind) -> Kind:
    first, second = numpy_integer(left), numpy_integer(right)
    if first is None or second is None:
        return right if first is None else left
    if first.kind == second.kind:
        return left if first.bits > second.bits else right
    bits = max(type.bits * (2 if type.kind == "u" else 1) for type in (first, second))
    # NumPy would round uint64 with a signed type to float64.
    return computing((TYPES[f"int{bits}"], False)) if bits <= 64 else PYTHON_INT


def holds(type: Type, kind: Kind) -> bool:
    """Whether a type has every value of a kind, unchanged."""
    own, weak = kind
    if own == BOOL or (own == type and (own.is_float or not weak)):
        return True
    if type.is_float:
        return own.bits < type.bits
    fits = own.is_integer and type.least <= own.least and own.greatest <= type.greatest
    return fits and not weak


@functools.cache
def join_kinds(left: Kind, right: Kind) -> Kind:
    """The kind of a variable that may hold either. It is their sum's, unless that loses values."""
    if left == right:
        return left
    if is_logical(left) and is_logical(right):
        return BOOL_SUM
    kind = promote(left, right)
    if kind[0].is_float:
        rounds = any(type != BOOL and computing((type, weak))[1] for type, weak in (left, right))
        return PYTHON_FLOAT if kind[0] != FLOAT64 and rounds else kind
    if kind[0].kind == "u":
        return kind if holds(kind[0], left) and holds(kind[0], right) else PYTHON_INT
    return PYTHON_INT if kind[1] and PYTHON_INT in (left, right) else kind


def floating(kind: Kind) -> Kind:
    """The kind that true division or a math function works in."""
    type, weak = computing(kind)
    return (type if type.is_float else FLOAT64, bool(weak))
