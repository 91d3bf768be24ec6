"""Heavy routines, which host code leaves to the library that does them best."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from treadle.compiler.frontend import elements
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import requests
from treadle.compiler.frontend.signatures import descendants
from treadle.compiler.frontend.static_arrays import vectors
from treadle.compiler.frontend.values import (
    AbstractValue,
    Array,
    Complex,
    List,
    Scalar,
    Stack,
    StaticObject,
    Tuple,
)

_NAMES = {
    np: """sort argsort partition argpartition lexsort unique histogram histogram2d median nanmedian
        quantile nanquantile percentile nanpercentile cov corrcoef polyfit""",
    np.linalg: """cholesky qr eigh eigvalsh svd svdvals solve inv det slogdet lstsq pinv matrix_rank
        cond matrix_power""",
    np.fft: "fft ifft rfft irfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn hfft ihfft",
}
_ROUTINES = {
    id(getattr(package, name)) for package, names in _NAMES.items() for name in names.split()
}
# Sample arrays have axes of the first length that suits the call, and likewise its unknown ints.
_LENGTHS, _INTEGERS = (4, 2, 3, 64), (1, 2, 0)


def is_routine(function: object) -> bool:
    return id(function) in _ROUTINES


def call(
    context: Context,
    function: StaticObject,
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
) -> AbstractValue:
    """Its results have the types that a call on small samples gives."""

    def run(given: AbstractValue) -> AbstractValue:
        avals = [
            vectors.operand(context, a) if isinstance(a, Stack) else a for a in given.children()
        ]
        positional = avals[: len(arguments)]
        named = dict(zip(keywords, avals[len(arguments) :], strict=True))
        sample = _tried(context, function.value, positional, named)
        parts = sample if isinstance(sample, tuple | list) else (sample,)
        answers = [_answer(context, function.value, part) for part in parts]
        found = requests.call(context, function, positional, named, answers)
        if not isinstance(sample, tuple | list):
            return found[0]
        cls = StaticObject(type(sample)) if hasattr(sample, "_fields") else None
        return List(tuple(found)) if isinstance(sample, list) else Tuple(tuple(found), cls)

    return requests.for_each_form(context, Tuple((*arguments, *keywords.values())), run)


def _answer(context: Context, function: Any, part: Any) -> tuple[Any, int]:
    type = elements.type_of(np.asarray(part).dtype)
    if type is None or type.kind == "V":
        context.fail(f"`{function.__name__}` gives a result that compiled code cannot hold")
    return type, part.ndim if isinstance(part, np.ndarray) else -1


def _tried(
    context: Context,
    function: Any,
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
) -> Any:
    given = Tuple((*arguments, *keywords.values()))
    constants = [p.known for p in descendants(given) if isinstance(p, Scalar) and p.weak is True]
    longest = max((abs(n) for n in constants if isinstance(n, int)), default=0) + 1
    rank = max((len(p.shape) for p in descendants(given) if isinstance(p, Array)), default=0)
    errors = []
    for length in (*_LENGTHS, *[longest] * (longest**rank <= 1 << 24)):
        for whole in _INTEGERS:
            samples = [_sample(context, aval, length, whole) for aval in given.items]
            named = dict(zip(keywords, samples[len(arguments) :], strict=True))
            try:
                with warnings.catch_warnings(action="ignore"):
                    return function(*samples[: len(arguments)], **named)
            except (ArithmeticError, LookupError, TypeError, ValueError) as error:
                errors.append(error)
    context.fail(f"`{function.__name__}` does not take these arguments: {errors[0]}")


def _sample(context: Context, aval: AbstractValue, length: int, whole: int) -> Any:
    """An array increases along each axis, or is a stack of unit matrices."""
    if isinstance(aval, Array):
        rank, dtype = len(aval.shape), elements.numpy_dtype(aval.dtype)
        line = np.arange(length) / (1 if dtype.kind in "iu" else length)
        pattern: Any = np.eye(length) if rank > 1 else line if rank else 1
        return np.broadcast_to(pattern, (length,) * rank).astype(dtype)
    if isinstance(aval, Scalar | Complex):
        type, weak = elements.kind_of(aval)
        known = getattr(aval, "known", None)
        number = elements.numpy_dtype(type).type(
            known if known is not None else whole if type.kind in "biu" else 0.5
        )
        return number.item() if weak is True else number
    if isinstance(aval, Tuple):
        items = [_sample(context, item, length, whole) for item in aval.items]
        return items if isinstance(aval, List) else tuple(items)
    if not isinstance(aval, StaticObject):
        context.fail(f"{aval.describe()} cannot be passed to this function")
    return aval.value
