"""What each operation may give: CPython's and NumPy's result, or the exact one, or an error.

A function here takes `Reading`s. It returns one, or a list if several results are right.
"""

import math
import operator
import struct
from typing import NamedTuple

import numpy as np
from fuzz.kinds import BITS, FLOATS, NARROW, WIDE, bitwise, divided, fits, promoted, wrap

_SINGLE = struct.Struct("f")
_MOST_BITS = 1000
_ROUGHNESS = 2.0**-46  # of a float that is made of an int which did not fit in 64 bits

# The exceptions that the present item may raise, though it need not.
excused = set()

BOTH = frozenset(("bits", "float"))
# What the result of each operation is still good for, once an int has left int64.
_SURVIVING = {
    **dict.fromkeys(("add", "sub", "mul", "neg", "pos", "lshift", "pow"), BOTH),
    **dict.fromkeys(("and", "or", "xor", "invert"), frozenset(("bits",))),
    "abs": frozenset(("float",)),
}


class Unspecified(Exception):
    """The item has several right ways to go on, or its numbers are too large to work out."""


class Reading(NamedTuple):
    kind: str
    value: int | float
    literal: bool = False  # whether it comes from literals alone
    uses: frozenset | None = None  # after an overflow of int64, those that still may not raise


def _single(value):
    if not isinstance(value, float) and -(2**63) <= value < 2**64:  # Do not round twice.
        return float(np.float32(np.int64(value) if value < 0 else np.uint64(value)))
    try:
        return _SINGLE.unpack(_SINGLE.pack(float(value)))[0]
    except OverflowError:
        return math.copysign(math.inf, value)


def convert(kind, value):
    """The nearest float of a kind, or the low bits of an integer."""
    if kind in BITS:
        return wrap(kind, int(value))
    if kind == "bool":
        return bool(value)
    return _single(value) if kind == "float32" else float(value)


def use(a, purpose="whole"):
    """The value, of which the program needs the "bits", a "float" or the "whole"."""
    if a.uses is not None and purpose not in a.uses:
        excused.add(OverflowError)
    return a.value


def word(a):
    """The value, where the machine counts with it."""
    if not fits("int64", use(a)):
        excused.add(OverflowError)
    return operator.index(a.value) + 0


def _floats(kind, a):
    value = use(a, "float")
    if a.uses is None and not (a.kind not in FLOATS and abs(value) >= 2**64):
        return [convert(kind, value)]
    return [convert(kind, value * (1 + error)) for error in (0, -_ROUGHNESS, _ROUGHNESS)]


def _exact(kind, name, value, *operands):
    if value.bit_length() > _MOST_BITS:
        raise Unspecified
    uses = None
    if any(a.uses is not None for a in operands) or not (
        fits("int64", value) or name in ("and", "or", "xor", "rshift", "mod", "pos")
    ):
        uses = _SURVIVING.get(name, frozenset())
        uses = uses.intersection(*(a.uses for a in operands if a.uses is not None))
        if name in ("add", "sub") and abs(operands[0].value) > max(2**100, 2 * abs(value)):
            uses -= {"float"}  # It has cancelled, and 64 low bits do not make up for that.
    result = Reading(kind, value, all(a.literal for a in operands), uses)
    use(result, next(iter(uses or ("whole",))))
    return result


def unary(name, a):
    kind = promoted(a.kind)
    if name == "invert" and a.kind == "bool":
        return a._replace(value=not a.value)
    value = getattr(operator, name)(a.value if kind in FLOATS else int(a.value))
    if kind in FLOATS:
        return a._replace(value=value)
    if kind in WIDE or (name == "invert" and kind[0] == "u"):
        use(a, "bits")
        return Reading(kind, wrap(kind, value), a.literal)
    return _exact(kind, name, value, a)


def _on_integers(name, left, right, kind):
    if name in ("lshift", "pow") and right < 0:
        raise ValueError(right)
    if name == "pow" and kind in WIDE:
        return pow(left, right, 2**64)
    if name == "lshift" and (kind in WIDE or not left):
        return left << min(right, 64)
    if name in ("lshift", "pow") and right > _MOST_BITS and (name == "lshift" or abs(left) > 1):
        raise Unspecified
    return getattr(operator, f"__{name}__")(left, right)


def _mask(name, a, b):
    """The operand of which only low bits are used, if there is one."""
    for number, mask in ((a, b), (b, a)) if name == "and" else ((a, b),) * (name == "mod"):
        if (
            mask.uses is None
            and 0 <= mask.value < (2**64 + (name == "mod"), 2**63)[not mask.literal]
        ):
            if name == "and" or int(mask.value).bit_count() == 1:
                return number
    return None


def arithmetic(name, a, b):
    kind = (bitwise if name in ("and", "or", "xor") else promoted)(a.kind, b.kind)
    literal = a.literal and b.literal
    if kind in FLOATS:
        return _on_floats(name, kind, a, b)
    if kind == "bool":
        return Reading(kind, _on_integers(name, a.value, b.value, kind), literal)
    if name in ("lshift", "rshift", "pow"):
        word(b)
    refused = kind != "int" and any(
        n.kind in ("int", *NARROW * (kind in WIDE)) and not fits(kind, n.value) for n in (a, b)
    )
    if kind in WIDE and not refused:
        value = _on_integers(name, int(use(a)), int(use(b)), kind)
        return Reading(kind, wrap(kind, value), literal)
    if kind in WIDE:
        excused.add(OverflowError)  # as in NumPy
    if name in ("floordiv", "mod") and _mask(name, a, b) is None:
        if max(abs(use(a)), abs(use(b))) >= 2**64:
            excused.add(OverflowError)
    value = _on_integers(name, int(a.value), int(b.value), "int")
    own = "int" if refused else kind
    if (masked := _mask(name, a, b)) is not None:
        use(masked, "bits")
        result = Reading(own, value, literal)
    else:
        result = _exact(own, name, value, a, b)
    if kind in WIDE and fits(kind, value):
        return [result, Reading(kind, value, literal)]
    if kind == "int64" and "bits" in _SURVIVING.get(name, ()):  # Only its low bits may count.
        return [result, Reading(kind, wrap(kind, value), literal)]
    return result


def _on_floats(name, kind, a, b):
    def result(left, right):
        if name == "pow":  # Other powers are not correctly rounded, so they have no one answer.
            return {0: 1.0, 1: left, 2: left * left}[right]
        if name in ("floordiv", "mod") or (name == "truediv" and right == 0):
            real = np.float32 if kind == "float32" else np.float64
            left, right = real(left), real(right)
        # float64 has over twice the digits of float32, so rounding to it first changes nothing.
        return float(getattr(operator, name)(left, right))

    pairs = [(left, right) for left in _floats(kind, a) for right in _floats(kind, b)]
    literal = a.literal and b.literal
    return [Reading(kind, convert(kind, result(*pair)), literal) for pair in pairs]


def divide(a, b):
    kind = divided(a.kind, b.kind)
    if a.kind in FLOATS or b.kind in FLOATS:
        return _on_floats("truediv", kind, a, b)
    if b.uses is not None and "float" not in b.uses:
        use(b)
    exact = Reading(kind, a.value / b.value, a.literal and b.literal)
    return [*_on_floats("truediv", kind, a, b), *[exact] * (kind == "float")]


def compare(name, a, b):
    kind, function = promoted(a.kind, b.kind), getattr(operator, name)
    pairs = [(use(a), use(b))]
    if kind in ("float32", "float64"):
        pairs *= "uint64" in (a.kind, b.kind)  # One that has joined a Python int compares exactly.
        pairs += [(left, right) for left in _floats(kind, a) for right in _floats(kind, b)]
    return [Reading("bool", function(*pair), a.literal and b.literal) for pair in pairs]


def to_int(function, a):
    """`function` is `int`, `round`, `floor`, `ceil` or `trunc`."""
    if a.kind not in FLOATS:
        return a._replace(kind="int", value=int(a.value))
    return _exact("int", "neg", function(a.value), a)


def cast(kind, a):
    """`np.uint8(a)` and the like, which keep the low bits of any integer."""
    if kind in FLOATS:
        return [Reading(kind, value, a.literal) for value in _floats(kind, a)]
    if kind == "bool":
        return Reading(kind, bool(use(a)), a.literal)
    if a.kind in FLOATS and not fits(kind, int(a.value)):
        raise OverflowError(a.value)
    return Reading(kind, wrap(kind, int(use(a, "bits"))), a.literal)


def stored(kind, a):
    """What an array of a kind holds after it is given `a`."""
    if kind not in BITS or a.kind in FLOATS:
        return cast(kind, a)
    if a.kind == "int" and not fits(kind, use(a)):
        raise OverflowError(a.value)
    value = int(use(a))
    if a.kind not in NARROW or BITS[kind] <= BITS[a.kind] or (fits(kind, value) and not a.uses):
        return Reading(kind, wrap(kind, value))
    as_in_numpy = Reading(kind, wrap(kind, wrap(a.kind, value)))
    if a.uses or (a.kind[0], kind[0]) == ("i", "u"):  # A sign may wrap as it does in a cast.
        return [as_in_numpy, Reading(kind, wrap(kind, value))]
    return as_in_numpy


def joined(other, a):
    """`a` after a join with a number of another kind. It may take a kind that has its value."""
    value, kind = use(a), promoted(a.kind, other)
    a = a._replace(uses=None)
    if a.kind == other:
        return [a]
    if a.kind in FLOATS:
        kinds = [kind] if kind != "float32" or a.literal else []
        kinds += ["float"] * (kind == a.kind == "float32" and other != "bool")
    elif kind in FLOATS:
        kinds = [kind, "float"] * (a.literal or a.kind == "bool") + ["int"] * (a.kind != "int")
    elif a.kind in ("int", "bool"):
        kinds = [kind] * (kind == "int64" or (kind in NARROW and (a.literal or a.kind == "bool")))
        kinds += ["int"]
    else:
        kinds = [kind, "int"] if kind != a.kind else []
    if kind == "int64":
        word(a)
    held = [
        k for k in kinds if k in ("int", *NARROW) or convert(k, value) == value or value != value
    ]
    return [
        a,
        *(a._replace(kind=k, value=float(value) if k in FLOATS else int(value)) for k in held),
    ]
