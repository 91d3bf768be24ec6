"""Heavy routines that are also compiled, for small arrays, since a request costs microseconds."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from treadle.compiler.frontend import calls, elements, flow, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import handlers, loops
from treadle.compiler.frontend.static_arrays import elimination
from treadle.compiler.frontend.values import (
    AbstractValue,
    Array,
    Scalar,
    StaticObject,
    Tuple,
)
from treadle.compiler.ir.nodes import Operand, integer
from treadle.compiler.ir.types import FLOAT16
from treadle.language.ndarrays import factorisations, matrices, ordering, statistics
from treadle.tuples import NamedTuple


class _Own(NamedTuple):
    """A routine's compiled version, and the calls that it suits."""

    routine: Callable[..., Any]
    most: int  # elements, or rows of a square matrix
    kinds: str  # of the first argument's dtype
    ranks: range = range(1, 64)
    options: str = ""  # the other parameters that it may be given
    is_square: bool = False
    may_decline: bool = False  # It gives its result, and whether that is the library's.


_SORTED, _LINE, _MATRIX, _STACK = ordering.MOST_SORTED, range(1, 2), range(2, 3), range(2, 64)
_ALWAYS: dict[Any, _Own] = {
    np.linalg.solve: _Own(elimination.solve_each, 16, "biufc", _STACK, "b", True),
    np.linalg.inv: _Own(elimination.invert_each, 16, "biufc", _STACK, "", True),
    np.linalg.det: _Own(elimination.determinant_of_each, 16, "biufc", _STACK, "", True),
    np.sort: _Own(ordering.sort, _SORTED, "iuf", options="axis kind"),
    np.median: _Own(ordering.median, _SORTED, "iuf", options="axis"),
}
# These take longer to compile than a single request could ever repay.
_IN_LOOPS: dict[Any, _Own] = {
    np.argsort: _Own(ordering.argsort_if_unique, 128, "iuf", _LINE, "kind", may_decline=True),
    np.unique: _Own(
        ordering.unique, 256, "iuf", _LINE, "return_index return_inverse return_counts"
    ),
    np.partition: _Own(ordering.partition_of_line, 64, "iuf", _LINE, "kth"),
    np.argpartition: _Own(ordering.argpartition_if_unique, 64, "iuf", _LINE, "kth", False, True),
    np.nanmedian: _Own(ordering.nanmedian, _SORTED, "f", options="axis"),
    **{
        getattr(np, name): _Own(getattr(ordering, name), _SORTED, "iuf", options="q axis")
        for name in ("percentile", "quantile", "nanpercentile", "nanquantile")
    },
    np.cov: _Own(statistics.cov, 4096, "iuf", range(1, 3), "y rowvar bias ddof"),
    np.corrcoef: _Own(statistics.corrcoef, 4096, "iuf", range(1, 3), "y rowvar"),
    np.linalg.cholesky: _Own(factorisations.cholesky, 24, "f", _MATRIX, "", True),
    np.linalg.qr: _Own(factorisations.qr, 16, "f", _MATRIX, "", True),
    np.linalg.slogdet: _Own(elimination.slogdet_if_normal, 16, "f", _MATRIX, "", True, True),
    np.linalg.matrix_power: _Own(matrices.matrix_power, 16, "f", _MATRIX, "n", True),
}


def call(
    context: Context,
    function: Any,
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
    by_library: Callable[[], AbstractValue],
) -> AbstractValue:
    is_repeated = context.loops or any(frame.recursion for frame in context.frames)
    is_repeated = is_repeated and not (context.job.is_offloaded or context.derivative_order)
    own = _ALWAYS.get(function) or (_IN_LOOPS.get(function) if is_repeated else None)
    is_guarded = handlers.is_awaited(context, "LinAlgError")  # Only the library's can be caught.
    if own is None or is_guarded or not _suits(own, arguments, keywords):
        return by_library()
    found: list[AbstractValue] = []

    def requested() -> AbstractValue:
        found.append(by_library())
        return found[-1]

    def compiled() -> AbstractValue:
        result = calls.call_function(context, StaticObject(own.routine), arguments, keywords)
        if not own.may_decline:
            return _like(context, found, result)
        result, is_right = result.children()
        is_wrong = context.let("not", operators.truth(context, is_right))
        return flow.choose(context, is_wrong, requested, lambda: _like(context, found, result))

    arrays = [aval for aval in (*arguments, *keywords.values()) if isinstance(aval, Array)]
    is_large = context.let("not", _is_small(context, own, arrays))
    return flow.choose(context, is_large, requested, compiled)


def _suits(
    own: _Own, arguments: Sequence[AbstractValue], keywords: Mapping[str, AbstractValue]
) -> bool:
    try:
        bound = inspect.signature(own.routine).bind(*arguments, **keywords).arguments
    except TypeError:
        return False
    (first, *others), names = bound.values(), [*bound][1:]
    if not (arguments and isinstance(first, Array) and len(first.shape) in own.ranks):
        return False

    def is_plain(aval: AbstractValue) -> bool:
        if isinstance(aval, Array):
            return bool(aval.shape) and aval.dtype.kind in own.kinds and aval.dtype != FLOAT16
        return isinstance(aval, Scalar | StaticObject) or (
            isinstance(aval, Tuple) and all(isinstance(item, Scalar) for item in aval.items)
        )

    if "b" in names and not isinstance(others[0], Array):
        return False
    return {*names} <= {*own.options.split()} and all(map(is_plain, bound.values()))


def _is_small(context: Context, own: _Own, arrays: Sequence[Array]) -> Operand:
    """An empty array is left to the library, which has its own words for that."""
    let, first = context.let, arrays[0]
    if own.is_square:
        size = let("max", first.shape[-1], arrays[-1].shape[-1])
        return let("and", let("eq", *first.shape[-2:]), let("le", size, integer(own.most)))
    size = loops.count_of(context, first.shape)
    return let("and", let("lt", integer(0), size), let("le", size, integer(own.most)))


def _like(
    context: Context, models: Sequence[AbstractValue], result: AbstractValue
) -> AbstractValue:
    """With the types of the library's result, if there is one."""
    match models[:1]:
        case [Tuple(items, cls)]:
            pairs = zip(items, result.children(), strict=True)
            return Tuple(tuple(_like(context, [model], part) for model, part in pairs), cls)
        case [Array(dtype)] if isinstance(result, Array) and result.dtype != dtype:
            wanted = StaticObject(elements.numpy_dtype(dtype))
            return calls.call(context, StaticObject(np.astype), (result, wanted))
        case [Scalar() as model]:
            return elements.cast(context, result, elements.kind_of(model))
    return result
