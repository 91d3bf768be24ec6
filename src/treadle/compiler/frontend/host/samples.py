"""Learns the form of a library routine's result, by calling it on small samples."""

import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from treadle.compiler.frontend import elements
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import closures
from treadle.compiler.frontend.signatures import descendants
from treadle.compiler.frontend.values import (
    AbstractValue,
    Array,
    Closure,
    Complex,
    List,
    Scalar,
    StaticObject,
    Tuple,
)
from treadle.compiler.ir.types import BOOL
from treadle.compiler.requests import closure, flattened
from treadle.tuples import NamedTuple

# Arrays have axes of the first length that suits the call.
_LENGTHS = (4, 2, 3, 64)
# Likewise for unknown numbers: the first int and the step to the next, and the same for floats.
# The edges of a band must rise, a window is longer than its order, and `fs` is above all else.
_NUMBERS = ((1, 0, 0.5, 0), (2, 0, 0.5, 0), (0, 0, 0.5, 0), (2, 1, 0.1, 0.1), (5, -2, 0.4, -0.1))
_SAMPLING_RATE = 10**6


class _Unknown(NamedTuple):
    """What stands for the numbers that are known only at run time."""

    integers: Iterator[float]
    floats: Iterator[float]
    truths: Iterator[bool]


def result_of(
    context: Context,
    function: Any,
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
) -> Any:
    """A flag that decides the result's form is an error, upon which it is compiled in."""
    given = Tuple((*arguments, *keywords.values()))
    found = _tried(context, function, given, [*keywords])
    numbers = (part for part in descendants(given) if isinstance(part, Scalar))
    for flag in range(sum(n.type == BOOL and n.known is None for n in numbers)):
        other = _tried(context, function, given, [*keywords], flag)
        if [*map(np.ndim, flattened(found))] != [*map(np.ndim, flattened(other))]:
            context.fail(f"this option of `{function.__name__}` must be known at compile time")
    return found


def _lengths(given: Tuple) -> Iterator[list[int]]:
    """One for each argument."""
    constants = [p.known for p in descendants(given) if isinstance(p, Scalar) and p.weak is True]
    longest = sum(abs(n) for n in constants if isinstance(n, int)) + 1
    rank = max((len(p.shape) for p in descendants(given) if isinstance(p, Array)), default=0)
    count = len(given.items)
    for length in (*_LENGTHS, *[longest] * (longest**rank <= 1 << 24)):
        yield [length] * count
    # A signal may have to be longer than its filter, and a state or a diagonal shorter by one.
    for length, odd in itertools.product((64, 3), range(count)):
        yield [length if n == odd else 4 for n in range(count)]


def _tried(
    context: Context, function: Any, given: Tuple, names: Sequence[str], false: int = -1
) -> Any:
    """Unknown flags are true, but for the one whose number is `false`."""
    errors: list[Exception] = []
    count = len(given.items) - len(names)
    is_rate_unknown = (
        getattr(dict(zip(names, given.items[count:], strict=True)).get("fs"), "known", 0) is None
    )
    for lengths, steps in itertools.product(_lengths(given), _NUMBERS):
        truths = (n != false for n in itertools.count())
        unknown = _Unknown(itertools.count(*steps[:2]), itertools.count(*steps[2:]), truths)
        pairs = zip(given.items, lengths, strict=True)
        samples = [_sample(context, aval, length, unknown) for aval, length in pairs]
        named = dict(zip(names, samples[count:], strict=True))
        if errors and is_rate_unknown:
            named["fs"] = _SAMPLING_RATE
        if count and getattr(function, "__name__", "").startswith("sos"):  # second-order sections
            samples[0] = np.array([[1, 0, 0, 1, 0, 0]], np.asarray(samples[0]).dtype)
        try:
            with warnings.catch_warnings(action="ignore"):
                return function(*samples[:count], **named)
        except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
            errors.append(error)
    context.fail(f"`{function.__name__}` does not take these arguments: {errors[0]}")


def _sample(context: Context, aval: AbstractValue, length: int, unknown: _Unknown) -> Any:
    """An array increases along each axis, or is a stack of positive definite matrices."""
    if isinstance(aval, Array):
        rank, dtype = len(aval.shape), elements.numpy_dtype(aval.dtype)
        line = np.arange(length) if dtype.kind in "iu" else np.arange(1, length + 1) / (length + 1)
        pattern: Any = 8 * np.eye(length) + 1 if rank > 1 else line if rank else 1
        return np.broadcast_to(pattern, (length,) * rank).astype(dtype)
    if isinstance(aval, Scalar | Complex):
        type, weak = elements.kind_of(aval)
        known = getattr(aval, "known", None)
        if known is None and type == BOOL:
            known = next(unknown.truths)
        elif known is None:
            known = abs(next(unknown.integers if type.kind in "iu" else unknown.floats))
        number = elements.numpy_dtype(type).type(known)
        return number.item() if weak is True else number
    if isinstance(aval, Tuple):
        items = [_sample(context, item, length, unknown) for item in aval.items]
        return items if isinstance(aval, List) else tuple(items)
    if isinstance(aval, Closure):
        return closure(*_sample(context, closures.parts_of(context, aval), length, unknown))
    if not isinstance(aval, StaticObject):
        context.fail(f"{aval.describe()} cannot be passed to this function")
    return aval.value
