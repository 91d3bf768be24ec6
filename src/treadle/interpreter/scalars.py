"""Python's operators on real numbers, with the kernel language's departures from CPython.

A number's kind is its class: `int`, `float` and `complex` are weak, and NumPy's are not.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

NUMBER = (int, float, complex, np.number, np.bool_)
# These are computed on here, since they are most of the work. The rest go through `library`.
COMMON = (int, float, np.integer, np.float32)
WEAK = (int, float, complex)

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_BITWISE = ("and", "or", "xor")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    name: getattr(operator, f"__{name}__")
    for name in (*COMPARISONS, *_BITWISE, *_ARITHMETIC, "lshift", "rshift")
}

# mypy does not take classes for hashable.
_cached: Callable[[Callable[..., Any]], Callable[..., Any]] = functools.cache


@_cached
def kind_of_class(cls: Any) -> Any:
    """The one class that stands for `cls`, for its subclasses and for its aliases."""
    if issubclass(cls, bool | np.bool_):
        return bool
    if issubclass(cls, np.generic):
        return np.dtype(np.dtype(cls).name).type
    return next(weak for weak in WEAK if issubclass(cls, weak))


@_cached
def _layout(kind: Any) -> tuple[str, int]:
    dtype = np.dtype(kind)
    return dtype.kind, 8 * dtype.itemsize


def is_integer(kind: Any) -> bool:
    return _layout(kind)[0] in "iu"


@_cached
def _computing(cls: Any) -> Any:
    """What a number computes as: bools and narrow integers turn into Python ints."""
    kind = kind_of_class(cls)
    letter, bits = _layout(kind)
    return int if letter in "biu" and bits <= 32 and kind is not np.uint32 else kind


@_cached
def promote(left: Any, right: Any) -> Any:
    """The kind of `left + right`."""
    kinds = {_computing(left), _computing(right)}
    if kinds <= set(WEAK):
        return max(kinds, key=WEAK.index)
    if all(map(is_integer, kinds)):
        return next(kind for kind in (np.uint64, np.int64, np.uint32) if kind in kinds)
    return np.result_type(*(kind() if kind in WEAK else kind for kind in kinds)).type


def convert(number: Any, kind: Any) -> Any:
    """The number as another kind, as a cast or a store gives it: integers wrap."""
    if type(number) is kind and kind is not int:
        return number
    if not issubclass(type(number), NUMBER):
        raise TypeError(f"expected a number, not {type(number).__name__}")
    letter, bits = _layout(kind)
    if letter not in "bc" and isinstance(number, complex | np.complexfloating):
        raise TypeError(f"a complex number cannot become {kind.__name__}: take its .real")
    if letter not in "iu":
        # Through Python's float, a large int would be rounded twice on its way to float32.
        large = isinstance(number, int) and 2**53 < abs(number) < 2**63
        return kind(np.int64(number) if large else number)
    least = -(1 << bits - 1) if letter == "i" else 0
    return kind((int(number) - least) % (1 << bits) + least)


def weakened(number: Any) -> Any:
    """A NumPy scalar as a Python number."""
    return number.item() if isinstance(number, np.generic) else number


def binary(name: str, left: Any, right: Any) -> Any:
    """Apply the operator whose special method has this name."""
    apply = OPERATORS[name]
    kind = promote(type(left), type(right))
    if name in COMPARISONS:
        if kind is float or is_integer(kind):
            return apply(weakened(left), weakened(right))
        return bool(apply(convert(left, kind), convert(right, kind)))
    if name in _BITWISE and isinstance(left, bool) and isinstance(right, bool):
        return apply(left, right)
    if is_integer(kind):
        return _on_integers(name, kind, int(left), int(right))
    if kind is not float:
        return apply(convert(left, kind), convert(right, kind))
    # NumPy gives infinity or NaN where Python would raise.
    return float(apply(np.float64(left), np.float64(right)))


def _on_integers(name: str, kind: Any, left: int, right: int) -> Any:
    if name in ("lshift", "rshift"):
        left, right = int(convert(left, kind)), min(right, 64)
    elif name in ("floordiv", "mod"):
        left, right = int(convert(left, kind)), int(convert(right, kind))
    if name in ("truediv", "floordiv", "mod") and not right:
        raise ZeroDivisionError("integer division or modulo by zero")
    if name == "truediv":
        quotient = float(left) / float(right)
        return quotient if kind is int else np.float64(quotient)
    result = OPERATORS[name](left, right)
    return result if kind is int and -(2**63) <= result < 2**63 else convert(result, kind)


def unary(name: str, number: Any) -> Any:
    """`neg`, `pos`, `invert` or `abs`."""
    if name == "invert" and isinstance(number, bool):
        return not number
    apply, kind = getattr(operator, name), _computing(type(number))
    return convert(apply(int(number)), kind) if is_integer(kind) else apply(number)
