"""Evaluates a table in a kernel, as the tensor product of its axes' stencils."""

import math
import operator
from typing import Any, TypeAlias

import numpy as np

from treadle.capture.adapters import adapted
from treadle.interp.axes import Axis, rounded_like, weighted
from treadle.interp.bases import Lanczos, Linear, Single, Step
from treadle.interp.evaluation import Interpolant, nan_at, spread
from treadle.language.atomics import atomic_add
from treadle.language.items import Const, unchecked
from treadle.language.slopes import constant, is_pulled_back, sloped
from treadle.language.values import unroll, vector

# Past this many loads, the outer axes become loops, so that compile time stays bounded.
_UNROLLED_LOADS = 64
# Up to this many, it is cheaper to test the sum for NaN than each term.
_RECOMPUTED_LOADS = 16

# For each axis, what `Axis.terms` gives.
Terms: TypeAlias = tuple[Any, ...]


class Table(Interpolant):
    """`_table` has an axis for each of `_axes`, and then those of a value."""

    _axes: tuple[Axis, ...]
    # Whether entries count as Python numbers, and so take the coordinates' precision.
    _weak: Const
    _fill: Any  # their `common_fill`
    _is_table = True

    def _result_type(self, coordinates: list[Any]) -> np.dtype[Any]:
        floats = [dtype for dtype in coordinates if dtype.kind == "f"]
        floats += [] if self._weak else [adapted(self._table).dtype]
        return np.result_type(np.float32, *floats) if floats else np.dtype(np.float64)

    def _at(self, point: tuple[Any, ...], component: tuple[int, ...], *orders: Any) -> Any:
        """`orders` are for the `_stencils` of a subclass."""
        shape = () if len(component) else self._value_shape
        point, limits = self._folded(point), self._limits(point)
        # On a CPU, two arms take fewer blends than an early return.
        if self._covers(point, limits):
            result = self._inside(self._stencils(point, *orders), component, shape)
        else:
            result = self._outside(point, limits, component, shape)
        return result

    def _inside(self, stencils: Terms, component: tuple[int, ...], shape: Any) -> Any:
        table, weak = self._rising(self._table), self._weak
        promotes = weak or table.dtype == np.float16

        def entry(index: tuple[int, ...]) -> Any:
            with unchecked():
                found = table[index + component]
            found = vector(found, shape) if shape else found
            return _promoted(found, weak) if promotes else found

        # A sum that starts in its final type has its loop compiled only once.
        like = (_promoted(table.dtype.type(0), weak) if promotes else table.dtype.type(0)) * 1.0
        zero = spread(type(sum([weights[0] for _, weights, _ in stencils], like))(0), shape)
        width = min(math.prod(shape), 16)
        if not self._may_have_holes():
            return _contract(entry, operator.mul, stencils, (), zero, width)
        if not (is_pulled_back() and table.dtype.kind == "f" and len(shape) == 0):
            return _around_holes(entry, stencils, zero, width)
        # The table's gradient takes a path of its own, which need not read it to look for holes.
        result = _around_holes(lambda index: constant(entry(index)), stencils, zero, width)
        fixed = tuple(
            (at, tuple(constant(w) for w in weights), None) for at, weights, _ in stencils
        )
        return sloped(result, 1, result + _contract(entry, operator.mul, fixed, (), zero, width))

    def _may_have_holes(self) -> bool:
        """Whether a knot must be kept from a NaN or an infinity beside it. Splines have none."""
        in_place, mixes, padded = True, False, False
        for axis in self._axes:
            in_place = in_place and isinstance(axis.basis, (Linear, Lanczos, Step, Single))
            mixes = mixes or isinstance(axis.basis, (Linear, Lanczos))
            padded = padded or axis.padding > 0
        return in_place and (padded or (mixes and not self._weak))

    def _stencils(self, point: tuple[Any, ...]) -> Terms:
        sizes = self._table.shape
        return tuple(self._axes[n].terms(point[n], sizes[n]) for n in range(self._ndim))

    def _outside(self, point: Any, limits: Any, component: tuple[int, ...], shape: Any) -> Any:
        return spread(self._beyond(point, limits), shape)

    def _add_adjoint(self, into: Any, weight: Any, point: tuple[Any, ...]) -> None:
        point, limits = self._folded(point), self._limits(point)
        if self._covers(point, limits):
            _scatter(self._rising(into), self._stencils(point), (), weight)
        else:
            self._beyond(point, limits)

    def _rising(self, array: Any) -> Any:
        if not any([axis.descending for axis in self._axes]):  # noqa: C419
            return array
        return array[tuple(slice(None, None, -1 if a.descending else 1) for a in self._axes)]

    def _limits(self, point: tuple[Any, ...]) -> tuple[Any, ...]:
        """For each axis, the least and the greatest coordinate that is inside."""
        axes, sizes = self._axes, self._table.shape
        return tuple(axes[n].limits(axes[n].real(point[n]), sizes[n]) for n in range(self._ndim))

    def _folded(self, point: tuple[Any, ...]) -> tuple[Any, ...]:
        axes, sizes, limits = self._axes, self._table.shape, self._limits(point)
        point = tuple(axes[n].real(point[n]) for n in range(self._ndim))
        entry = 0.0 if self._weak else self._table.dtype.type(0).real
        if isinstance(sum(point, entry), np.float64):  # Weights must be as precise as the result.
            point = tuple(np.float64(x) if isinstance(x, np.float32) else x for x in point)
        return tuple(axes[n].folded(point[n], sizes[n], limits[n]) for n in range(self._ndim))

    def _covers(self, point: tuple[Any, ...], limits: tuple[Any, ...]) -> Any:
        covered = True
        for n in unroll(range(self._ndim)):
            covered = covered & self._axes[n].covers(point[n], limits[n])
        return covered

    def _beyond(self, point: tuple[Any, ...], limits: tuple[Any, ...]) -> Any:
        """NaN, an error or a fill value, in that order of precedence."""
        axes, sizes = self._axes, self._table.shape
        entry = 0.0 if self._weak else self._table.dtype.type(0).real
        entry = np.float32(0) if isinstance(entry, np.float16) else entry
        result = nan = rounded_like(sum(point, entry), nan_at(point))
        undefined = False
        for x in point:
            undefined = undefined | (x != x)
        if self._fill is not None:
            return result if undefined else rounded_like(nan, self._fill)
        if not undefined:
            for n in unroll(range(self._ndim)):
                axes[n].require_allowed(point[n], sizes[n], limits[n], n)
            for n in unroll(range(self._ndim - 1, -1, -1)):
                result = axes[n].filled(point[n], limits[n], nan, result)
        return result


def _loads(stencils: Terms) -> int:
    return len(stencils[0][0]) * _loads(stencils[1:]) if stencils else 1


def _around_holes(entry: Any, stencils: Terms, zero: Any, width: int) -> Any:
    if _loads(stencils) * width > _RECOMPUTED_LOADS:
        return _contract(entry, weighted, stencils, (), zero, width)
    result = _contract(entry, operator.mul, stencils, (), zero, width)
    if np.isnan(result).any() if isinstance(result, np.ndarray) else result != result:
        result = _contract(entry, weighted, stencils, (), zero, width)
    return result


def _contract(entry: Any, times: Any, stencils: Terms, index: Any, zero: Any, width: int) -> Any:
    """The weighted sum of `entry` over the axes that `index` has not fixed yet."""
    (indices, weights, filling), rest = stencils[0], stencils[1:]

    def term(k: int) -> Any:
        inner = (*index, indices[k])
        found = _contract(entry, times, rest, inner, zero, width) if rest else entry(inner)
        return times(weights[k], found)

    if len(rest) > 0 and _loads(stencils) * width > _UNROLLED_LOADS:
        total = zero
        for k in range(len(indices)):
            total = total + term(k)
    else:
        for k in unroll(range(len(indices))):
            total = total + term(k) if k else term(k)
    return total if filling is None else total + filling


def _promoted(entry: Any, weak: bool) -> Any:
    if not weak:
        return entry.astype(np.float32)
    if not isinstance(entry, np.ndarray):
        return entry if isinstance(entry, int) else float(entry)
    flat = entry.ravel()
    return np.array([float(flat[n]) for n in range(entry.size)]).reshape(entry.shape)


def _scatter(into: Any, stencils: Terms, index: tuple[int, ...], weight: Any) -> None:
    if len(stencils) == 0:
        atomic_add(into, index, weight)
        return
    indices, weights, _ = stencils[0]
    if _loads(stencils) > _UNROLLED_LOADS:
        for k in range(len(indices)):
            _scatter(into, stencils[1:], (*index, indices[k]), weights[k] * weight)
    else:
        for k in unroll(range(len(indices))):
            _scatter(into, stencils[1:], (*index, indices[k]), weights[k] * weight)
