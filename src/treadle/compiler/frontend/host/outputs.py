"""Routines that write straight to an array that they are given, as NumPy's do."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from treadle.compiler.frontend import calls, flow
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import loops, requests
from treadle.compiler.frontend.static_arrays import overlap
from treadle.compiler.frontend.values import NONE, AbstractValue, Array, StaticObject, literal
from treadle.compiler.ir.nodes import Operand, integer
from treadle.language.ndarrays import scans

_SCANS: dict[Any, np.ufunc] = {np.cumsum: np.add, np.cumprod: np.multiply}
_LARGE = 1 << 14  # elements, below which a temporary is of no account


def may_ask(context: Context, array: Array) -> bool:
    """A request's store would be hidden from a derivative, and from a view that forbids it."""
    return not (context.job.is_offloaded or context.derivative_order or array.read_only)


def by_method(
    context: Context,
    name: str,
    array: Array,
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
) -> AbstractValue:
    """Have NumPy's method change an array in place."""
    context.written |= array.origins
    given = (array, StaticObject(name), *arguments)
    requests.call(context, requests.Named("change_in_place"), given, keywords)
    return NONE


def with_out(
    context: Context,
    function: Any,
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
    by_temporary: Callable[[], None],
) -> None:
    """`function(*arguments, **keywords)`, whose `out` is an array."""
    out, let = keywords["out"], context.let
    arrays = [each for each in arguments if isinstance(each, Array)]
    assert isinstance(out, Array)
    is_plain = len(arrays) == len(arguments) and all(a.dtype == out.dtype for a in arrays)
    if not is_plain or (out.dtype.bits < 64 and out.dtype.name != "float32"):  # Others widen.
        by_temporary()
        return
    ranks, others = [len(a.shape) for a in (*arrays, out)], keywords.keys() - {"out"}
    suits: Operand = let("le", integer(_LARGE), loops.count_of(context, out.shape))

    def multiply() -> None:
        context.written |= out.origins
        requests.call(context, StaticObject(np.matmul), arrays, keywords)

    def scan() -> None:
        ufunc, axis = StaticObject(_SCANS[function]), keywords.get("axis", literal(0))
        calls.routine(context, scans.accumulate_into, ufunc, arrays[0], axis, out)

    if function in (np.matmul, np.dot) and ranks == [2, 2, 2] and not others:
        if out.dtype.kind in "fc" and may_ask(context, out):
            return flow.branch(context, suits, multiply, by_temporary)
    if function in _SCANS and ranks == [ranks[-1]] * 2 and others <= {"axis"}:
        if ranks[0] == 1 or getattr(keywords.get("axis"), "known", None) is not None:
            for pair in zip(arrays[0].shape, out.shape, strict=True):
                suits = let("and", suits, let("eq", *pair))
            suits = let("and", suits, overlap.is_safe(context, out, arrays))
            return flow.branch(context, suits, scan, by_temporary)
    by_temporary()
