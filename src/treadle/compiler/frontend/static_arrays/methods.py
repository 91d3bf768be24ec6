"""The attributes and methods of vectors, and those that arrays have in common with them."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from treadle.compiler.frontend import (
    accesses,
    attributes,
    calls,
    elements,
    iteration,
    operators,
    subscripts,
)
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.static_arrays import arrangement, mutation, vectors
from treadle.compiler.frontend.static_arrays.vectors import Grid
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    List,
    Method,
    Partial,
    Scalar,
    StaticObject,
    Tuple,
    Vector,
    literal,
    text_of,
)
from treadle.compiler.ir.nodes import integer

_C = StaticObject("C")
# Methods that are NumPy's functions of the same name.
_FUNCTIONS = (
    *("copy", "astype", "reshape", "ravel", "transpose", "conj", "conjugate", "clip", "round"),
    *("sum", "prod", "mean", "min", "max", "argmin", "argmax", "any", "all", "dot", "trace"),
    *("var", "std", "cumsum", "cumprod", "searchsorted", "argsort", "nonzero", "take", "repeat"),
    *("squeeze", "swapaxes", "diagonal", "argpartition", "choose", "put"),
)


def attribute(context: Context, grid: Grid, name: str) -> AbstractValue | None:
    """`grid.name`, or None if a kernel has no such thing."""
    if (
        isinstance(grid, Array)
        and context.follows_numpy
        and (found := _of_layout(context, grid, name))
    ):
        return found
    if name in _FUNCTIONS:
        return Partial(StaticObject(getattr(np, name)), (grid,), {})
    if name in _METHODS:
        return Partial(Method(_METHODS[name]), (grid,), {})
    if name == "flat":
        from treadle.language.ndarrays.selection import Flat

        return calls.call(context, StaticObject(Flat), (grid,))
    if name == "nbytes":
        sizes = (attributes.attribute(context, grid, each) for each in ("size", "itemsize"))
        return operators.binary(context, "*", *sizes)  # type: ignore[arg-type]
    if name == "mT":
        return calls.call(context, StaticObject(np.matrix_transpose), (grid,))
    if name == "fill" and isinstance(grid, Array):
        return Partial(Method(accesses.fill), (grid,), {})
    if name == "fill":
        return Partial(Method(mutation.fill), (grid,), {})
    if name in ("real", "imag"):
        return _part(context, grid, name)
    if isinstance(grid, Array):
        return None
    if name == "T":
        return arrangement.transposed(context, grid)
    if name == "shape":
        return Tuple(tuple(map(literal, grid.shape)))
    type = vectors.kind_of(grid)[0]
    numbers = {"ndim": len(grid.shape), "size": math.prod(grid.shape), "itemsize": type.size}
    if name in numbers:
        return literal(numbers[name])
    return StaticObject(elements.dtype_of(vectors.kind_of(grid))) if name == "dtype" else None


def _of_layout(context: Context, array: Array, name: str) -> AbstractValue | None:
    from treadle.compiler.frontend.static_arrays import layouts, striding
    from treadle.language.ndarrays.shapes import Flags

    if name == "strides":
        return Tuple(tuple(Scalar(stride, True) for stride in array.strides))
    if name == "flags":
        orders = (), layouts.fortran(len(array.shape))
        packed = [Scalar(layouts.is_packed(context, array, order)) for order in orders]
        return calls.call(context, StaticObject(Flags), packed)
    if name in ("conj", "conjugate") and array.dtype.kind != "c":
        return Partial(StaticObject(np.asarray), (array,), {})
    if name == "copy":
        return Partial(Method(_copy), (array,), {})
    return Partial(Method(striding.viewed), (array,), {}) if name == "view" else None


def _copy(context: Context, array: Array, /, order: AbstractValue = _C) -> AbstractValue:
    """Unlike the function, it does not keep the order of the axes."""
    return calls.call(context, StaticObject(np.array), (array,), {"order": order})


def _compress(
    context: Context, a: Grid, condition: AbstractValue, /, axis: AbstractValue = NONE
) -> AbstractValue:
    return calls.call(context, StaticObject(np.compress), (condition, a, axis))


def _partition(
    context: Context, a: Grid, /, *avals: AbstractValue, **named: AbstractValue
) -> AbstractValue:
    if context.on_host and isinstance(a, Array):
        from treadle.compiler.frontend.host import outputs

        if outputs.may_ask(context, a):
            return outputs.by_method(context, "partition", a, avals, named)
    parted = calls.call(context, StaticObject(np.partition), (a, *avals), named)
    return calls.call(context, attribute(context, a, "fill") or NONE, (parted,))


def _part(context: Context, grid: Grid, name: str) -> AbstractValue:
    type = vectors.kind_of(grid)[0]
    if type.kind != "c" and name == "real":
        return grid
    if type.kind == "c" and isinstance(grid, Array):
        part = elements.part_type(type)
        offset = context.let("add", grid.offset, integer(part.size if name == "imag" else 0))
        return replace(grid, dtype=part, offset=offset)
    parts = vectors.elementwise(context, lambda z: attributes.attribute(context, z, name), grid)
    return vectors.view_of(grid, parts) if isinstance(grid, Vector) else parts


def _flatten(context: Context, grid: Grid, /, order: AbstractValue = _C) -> AbstractValue:
    from treadle.compiler.frontend.static_arrays import reshaping

    if text_of(order) not in ("C", "F"):
        context.fail('in a kernel, the order of `flatten` is "C" or "F"')
    turned = grid if text_of(order) == "C" else attributes.attribute(context, grid, "T")
    return reshaping.flattened(context, turned)


def _sort(context: Context, /, *avals: AbstractValue, **named: AbstractValue) -> AbstractValue:
    from treadle.compiler.frontend.static_arrays import library
    from treadle.language.ndarrays import ordering

    return library.call(ordering.sort_in_place, context, *avals, **named)


def _item(context: Context, grid: Grid, /, *place: AbstractValue) -> AbstractValue:
    if place:
        key = place[0] if len(place) == 1 else Tuple(place)
        owner = grid if isinstance(key, Tuple) else attribute(context, grid, "flat") or NONE
        return elements.as_python(context, subscripts.get(context, owner, key))
    return elements.as_python(context, only_item(context, grid, "`item` needs"))


def only_item(context: Context, grid: AbstractValue, needs: str) -> AbstractValue:
    sizes = vectors.sizes_of(grid)
    for size in sizes:
        vectors.require_equal(context, size, integer(1), f"{needs} an array of one element")
    return vectors.element(context, grid, [integer(0)] * len(sizes))


def _listed(array: Any) -> Any:
    return [row.tolist() for row in array]


def _to_list(context: Context, aval: AbstractValue, /) -> AbstractValue:
    if isinstance(aval, Array) and aval.shape and not iteration.has_known_length(context, aval):
        return calls.routine(context, _listed, aval)
    if isinstance(aval, Array) and not aval.shape:
        return _item(context, aval)
    if isinstance(aval, Vector | Array):
        return List(tuple(_to_list(context, row) for row in iteration.unpack(context, aval)))
    return elements.as_python(context, aval)


_METHODS: dict[str, Callable[..., AbstractValue]]
_METHODS = {"flatten": _flatten, "tolist": _to_list, "sort": _sort, "item": _item}
_METHODS |= {"compress": _compress, "partition": _partition}
