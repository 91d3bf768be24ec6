"""Gives lists on the heap to NumPy's functions, as arrays."""

from collections.abc import Mapping, Sequence

import numpy as np

from treadle.compiler.frontend import calls, elements
from treadle.compiler.frontend.containers import array_routines, buffers
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import memory, requests
from treadle.compiler.frontend.static_arrays import dtypes
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Complex,
    Method,
    Reference,
    Scalar,
    StaticObject,
    Tuple,
    literal,
)
from treadle.compiler.ir.promotion import Kind
from treadle.compiler.ir.types import FLOAT64
from treadle.compiler.requests import SEQUENCES

_JOINING = ("concatenate", "hstack", "vstack", "column_stack", "dstack", "stack")
_MOST_AXES = 16


def is_list(aval: AbstractValue) -> bool:
    """Whether it is one on the heap, or is a tuple or a list that has one."""
    if isinstance(aval, Tuple):
        return any(map(is_list, aval.items))
    return isinstance(aval, Reference) and aval.kind in SEQUENCES


def _rank(context: Context, aval: AbstractValue, kinds: list[Kind], depth: int = 0) -> int:
    """That of the array of a value. The kinds of its numbers are added to `kinds`."""
    if isinstance(aval, Scalar | Complex | Array):
        is_array = isinstance(aval, Array)
        kinds.append((aval.dtype, False) if isinstance(aval, Array) else elements.kind_of(aval))
        return len(getattr(aval, "shape", ())) * is_array
    if isinstance(aval, Tuple):
        ranks = {_rank(context, item, kinds, depth + 1) for item in aval.items} or {0}
        if len(ranks) == 1:
            return 1 + ranks.pop()
    elif isinstance(aval, Reference) and is_list(aval) and depth < _MOST_AXES:
        item = buffers.item_of(aval)
        item.is_guessed |= item.used() is None
        return 1 + (_rank(context, item.phi, kinds, depth + 1) if item.phi else 0)
    context.fail(
        f"cannot make an array of a list that holds {aval.describe()}",
        "Its items must all be numbers, or be tuples, lists or arrays with one number of axes.",
    )


def as_array(context: Context, aval: AbstractValue) -> AbstractValue:
    """`np.array` of a list on the heap, or of each in a tuple. Anything else stays as it is."""
    if not is_list(aval):
        return aval
    if isinstance(aval, Tuple):
        return type(aval)(tuple(as_array(context, item) for item in aval.items))
    if not memory.is_available(context):
        context.prefer_order()
        context.fail("a kernel cannot make an array of this list", "Do so before the launch.")
    kinds: list[Kind] = []
    rank = _rank(context, aval, kinds)
    type_ = dtypes.result_type(kinds, False) if kinds else FLOAT64
    dtype = StaticObject(elements.numpy_dtype(type_).type)
    is_direct = _has_arrays(aval) or type_ == elements.COMPLEX64 or context.derivative_order
    if not context.job.is_offloaded or is_direct:
        return calls.routine(context, array_routines.as_array, aval, literal(rank), dtype)

    def upload(context: Context, numbers: AbstractValue) -> AbstractValue:
        given = StaticObject(np.array), (numbers, dtype)
        return requests.call(context, *given, {}, [(type_, 1)], ends_lists=True)[0]

    rest = buffers.empty(context, "list"), Method(upload)
    return calls.routine(context, array_routines.uploaded, aval, literal(rank), dtype, *rest)


def _has_arrays(aval: AbstractValue) -> bool:
    if isinstance(aval, Reference):
        return _has_arrays(buffers.item_of(aval).phi or NONE)
    return isinstance(aval, Array) or any(map(_has_arrays, aval.children()))


def call(
    context: Context,
    function: StaticObject,
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
) -> AbstractValue | None:
    """One of NumPy's functions, if it only reads, and is given such a list."""
    name = getattr(function.value, "__name__", "")
    if name in ("shuffle", "print") or not any(map(is_list, (*arguments, *keywords.values()))):
        return None
    is_whole = bool(arguments) and isinstance(arguments[0], Reference)
    if is_whole and name in _JOINING and function.value is getattr(np, name):
        _rank(context, arguments[0], [])
        routine = StaticObject(getattr(array_routines, name))
        return calls.call_function(context, routine, arguments, keywords)
    given = [as_array(context, aval) for aval in arguments]
    if is_whole and function.value in (np.array, np.asarray) and len(given) + len(keywords) == 1:
        return given[0]
    named = {key: as_array(context, aval) for key, aval in keywords.items()}
    return calls.call(context, function, given, named)
