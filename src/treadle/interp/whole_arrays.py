"""Calls an interpolant from Python, on numbers or on arrays that broadcast together."""

import math
from typing import Any

import numpy as np

from treadle.capture.adapters import adapted
from treadle.capture.arrays import DeviceArray, stand_in
from treadle.capture.fingerprints import needs_converting
from treadle.driver.kernel import kernel
from treadle.interp import walking
from treadle.language.items import Const, index
from treadle.runtime.transfer import to
from treadle.tensor.operations.operands import taken_in
from treadle.tensor.placement import joins
from treadle.tensor.views import broadcast_shape

# A value of more numbers than this would not fit in registers, so each gets an item of its own.
_WHOLE_VALUE_LIMIT = 16


@kernel
def _evaluate(out: Any, interpolant: Any, coordinates: Any, order: Const, rank: Const) -> None:
    """`out` has `rank` axes of points, then those of the derivative, then those of a value."""
    position = index()
    position = position if isinstance(position, tuple) else (position,)
    item, component = position[:rank], position[rank:]
    point = tuple(c[item] if isinstance(c, np.ndarray) else c for c in coordinates)
    result = interpolant._derivative(point, component, order)
    out[item + (slice(None),) * order + component] = result


def _interpolated(interpolant: Any, given: tuple[Any, ...], order: int) -> Any:
    if order == 0:
        return interpolant(*given)
    return interpolant.gradient(*given) if order == 1 else interpolant.hessian(*given)


def _interpolated_form(interpolant: Any, given: tuple[Any, ...], order: int) -> Any:
    dtype = interpolant._result_type([c.dtype for c in given if hasattr(c, "dtype")])
    points = np.broadcast_shapes(*map(np.shape, given))
    return stand_in((interpolant._ndim,) * order + points + interpolant._value_shape, dtype)


vars(_interpolated)["_result_form"] = _interpolated_form


def _entry(_: Any, interpolant: Any, given: tuple[Any, ...], order: int) -> tuple[Any, ...]:
    given = tuple(list(each) if isinstance(each, tuple | range) else each for each in given)
    return _interpolated, (interpolant, given, order), {}, None, {2}


@joins(_entry)
def evaluate(interpolant: Any, given: tuple[Any, ...], order: int) -> Any:
    """Values, or derivatives of an order. Plain numbers give a result on the host."""
    ndim, value_shape = interpolant._ndim, interpolant._value_shape
    if len(given) != ndim:
        raise TypeError(
            f"this interpolator takes {ndim} coordinate(s), one for each axis, not {len(given)}. "
            "For an array with a point in each row, write `itp(*points.T)`."
        )
    given = tuple(
        np.asarray(each) if isinstance(each, tuple | range) or needs_converting(each) else each
        for each in given
    )
    place, (_, *operands) = taken_in(
        (interpolant._table, *given),
        lambda n: f"coordinate {n - 1}" if n else "the interpolator's values",
    )
    coordinates = [_real(each, number) for number, each in enumerate(operands)]
    arrays = [each for each in coordinates if _is_array(each)]
    shape = broadcast_shape([array.shape for array in arrays])
    dtype = interpolant._result_type([c.dtype for c in coordinates if hasattr(c, "dtype")])
    result = place.result((ndim,) * order + shape + value_shape, dtype)

    out = adapted(result)
    if all(array.shape == shape and _layout(array).flags.c_contiguous for array in arrays):
        # One long axis fills SIMD lanes however short the last one is, and serves every rank.
        shape = (math.prod(shape),)
        out = out.reshape((ndim,) * order + shape + value_shape)
        operands = [c.reshape(shape) if _is_array(c) else c for c in coordinates]
    else:
        operands = [_broadcast(c, shape) if _is_array(c) else c for c in coordinates]
    rank = len(shape)
    out = out.transpose(*range(order, order + rank), *range(order), *range(order + rank, out.ndim))
    items = shape + (value_shape if math.prod(value_shape) > _WHOLE_VALUE_LIMIT else ())
    if arrays and (order, rank) == (0, 1) and not place.is_gpu and walking.suits(interpolant):
        walking.walk(out, interpolant, *operands)
    else:
        _evaluate.over(items)(out, interpolant, tuple(operands), order, rank)
    return result if arrays else to(adapted(result), "cpu")[()]


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | DeviceArray)


def _real(value: Any, number: int) -> Any:
    if isinstance(value, int | float) and not isinstance(value, np.generic):
        return float(value)
    if not _is_array(value) and hasattr(value, "__array__"):
        value = np.asarray(value)[()]
    if not hasattr(value, "dtype") or value.dtype.kind not in "biuf":
        found = getattr(value, "dtype", type(value).__name__)
        raise TypeError(f"coordinate {number} must be real, not {found}")
    return value


def _layout(array: Any) -> Any:
    return array if isinstance(array, np.ndarray) else array._layout()


def _broadcast(array: Any, shape: tuple[int, ...]) -> Any:
    if isinstance(array, np.ndarray):
        return np.broadcast_to(array, shape)
    return array._view(np.broadcast_to(array._layout(), shape, subok=True))
