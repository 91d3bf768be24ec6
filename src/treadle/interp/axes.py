"""One axis of a table in a kernel: its knots, its basis, and what happens past each end."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle.interp.bases import EvenSpline, Hermite, Spline, Stencil, Step
from treadle.interp.knots import Counting, Listed
from treadle.language.derivatives import jvp
from treadle.language.items import Const
from treadle.language.slopes import sloped

# The rules that give something far from the end's own value just past it.
ABRUPT = ("error", "fill", "nan", "periodic")
# How far past an end is still inside: beside the size of the knots, in float64 and in float32.
_ROUNDING = 16 * 2.0**-52, 4 * 2.0**-23
_WIDEST_MARGIN = 1 / 64  # of the last cell


class End(NamedTuple):
    """`rule` is a word of `outside`, "fill", "nan", or "extend" to continue the last polynomial.

    `reach` is the furthest coordinate within rounding of the end, in float64 and in float32.
    """

    rule: str
    fill: Any = None
    reach: Any = None


def reach_of(bound: Any, side: int, scale: Any, cell: Any) -> tuple[float, float]:
    """`side` is -1 at the low end, and 1 at the high one."""
    double = bound + side * min(scale * _ROUNDING[0], cell * _WIDEST_MARGIN)
    single = bound + side * min(scale * _ROUNDING[1], cell * _WIDEST_MARGIN)
    return float(double), float(np.float32(single))


def filled_with(number: Any) -> End:
    """NaN has a rule of its own, since its derivatives are NaN and not zero."""
    return End("nan") if isinstance(number, float) and number != number else End("fill", number)


def rounded_like(other: Any, number: Any) -> Any:
    """A Python number in another's precision. As it is, it would widen float32 where paths meet."""
    return type(other + number)(number)


def weighted(weight: Any, sample: Any) -> Any:
    """Their product, except that a weight of zero leaves out a NaN or an infinity."""
    counts = (weight != 0) | (abs(sample) < math.inf)
    if isinstance(sample, np.ndarray):
        product = weight * np.where(counts, sample, 0)
        return np.where(counts, product, sloped(product.real.dtype.type(0), math.nan, weight))
    product = weight * (sample if counts else type(sample)(0))
    return product if counts else type(product)(sloped(type(product.real)(0), math.nan, weight))


class Axis(NamedTuple):
    """`size` is always the table's length along the axis."""

    knots: Any
    basis: Any
    below: End
    above: End
    # Whether the table is stored from its greatest coordinate down.
    descending: Const = False
    # How many of the knots at each end lie beyond the table, and have the fill value.
    padding: Const = 0

    def bounds(self, size: int) -> Any:
        if isinstance(self.basis, EvenSpline):
            return self.knots.bounds(size - 2)
        if isinstance(self.basis, Spline):
            return self.knots.at(self.basis.degree), self.knots.at(size)
        count = size // 2 if isinstance(self.basis, Hermite) else size + 2 * self.padding
        return self.knots.bounds(count)

    def limits(self, x: Any, size: int) -> Any:
        """The least and the greatest coordinate that is inside, in the precision of `x`."""
        low, high = self.bounds(size)
        if isinstance(x, int):
            return low, high
        single, below, above = isinstance(x, np.float32), self.below.reach, self.above.reach
        least, most = (
            low if below is None else float(below[int(single)]),
            high if above is None else float(above[int(single)]),
        )
        if isinstance(self.knots, Counting):  # The compiler can then see that indices fit.
            return max(-0.5, float(least)), min(float(high + 1), float(most))
        return least, most

    def real(self, x: Any) -> Any:
        """A coordinate as a float, unless it is an integer that can serve as an index."""
        if isinstance(x, np.float16):
            return np.float32(x)
        if isinstance(x, (float, np.floating)):
            return x
        if isinstance(self.knots, Counting) and isinstance(self.basis, Step):
            return float(x) if isinstance(x, np.uint64) else int(x)
        return float(x)

    def folded(self, x: Any, size: int, limits: Any) -> Any:
        """The coordinate after clamping, wrapping or reflecting. NaN stays NaN."""
        (low, high), (least, most) = self.bounds(size), limits
        below, above = self.below.rule, self.above.rule
        if below == above and below in ("periodic", "reflect"):
            return _brought_in(below, x, low, high, low) if (x < least) | (x > most) else x
        inner = x
        if below in ("clamp", "periodic", "reflect"):
            inner = _brought_in(below, x, low, high, low) if x < least else inner
        if above in ("clamp", "periodic", "reflect"):
            inner = _brought_in(above, x, low, high, high) if x > most else inner
        return inner

    def covers(self, x: Any, limits: Any) -> Any:
        """Whether the table gives the value at a folded coordinate. It never does at NaN."""
        open_below, open_above = self.below.rule in _OPEN, self.above.rule in _OPEN
        if open_below and open_above:
            return x == x
        return (open_below or x >= limits[0]) & (open_above or x <= limits[1])

    def require_allowed(self, x: Any, size: int, limits: Any, number: int) -> None:
        (low, high), (least, most) = self.bounds(size), limits
        if (self.below.rule == "error" and x < least) or (self.above.rule == "error" and x > most):
            raise ValueError(f"{x} is outside the range {low} to {high} of axis {number}")

    def filled(self, x: Any, limits: Any, nan: Any, otherwise: Any) -> Any:
        if self.below.rule in ("fill", "nan") and x < limits[0]:
            return nan if self.below.rule == "nan" else rounded_like(nan, self.below.fill)
        if self.above.rule in ("fill", "nan") and x > limits[1]:
            return nan if self.above.rule == "nan" else rounded_like(nan, self.above.fill)
        return otherwise

    def terms(self, x: Any, size: int) -> Any:
        """For a folded coordinate that the axis covers: its stencil, and what fill values add."""
        indices, weights = self._stencil(self._on_grid(x, size), size + 2 * self.padding)
        if not self.padding:
            return indices, weights, None
        indices, zero = tuple(index - self.padding for index in indices), type(weights[0])(0)
        pairs = tuple(zip(indices, weights, strict=True))
        filling = _filling(self.below, sum([w if i < 0 else zero for i, w in pairs], zero))
        filling += _filling(self.above, sum([w if i >= size else zero for i, w in pairs], zero))
        inside = tuple(w if 0 <= i < size else zero for i, w in pairs)
        return tuple(max(min(index, size - 1), 0) for index in indices), inside, filling

    def _on_grid(self, x: Any, size: int) -> Any:
        """A coordinate within rounding of an end is that end, and keeps its slope."""
        if not isinstance(self.knots, Listed):  # The others see to it off the path to the loads.
            return x
        low, high = self.bounds(size)
        near = x if self.below.reach is None else max(type(x)(low), x)
        return sloped(near if self.above.reach is None else min(type(x)(high), near), 1, x)

    def _stencil(self, x: Any, size: int) -> Stencil:
        knots, basis = self.knots, self.basis
        if self.below.rule != "linear" and self.above.rule != "linear":
            stencil: Stencil = basis.stencil(knots, x, size)
            return stencil
        low, high = self.bounds(size)
        near = x if x >= low else type(x)(low)
        near = near if near <= high else type(x)(high)
        (indices, weights), (_, slopes) = jvp(
            lambda at: basis.stencil(knots, at, size), (near,), (1.0,)
        )
        return indices, tuple(w + (x - near) * s for w, s in zip(weights, slopes, strict=True))


def common_fill(axes: Sequence[Axis]) -> Any:
    """The fill value, if every end of every axis has the same one. Otherwise None."""
    fills = [end.fill for axis in axes for end in (axis.below, axis.above)]
    return fills[0] if len(set(fills)) == 1 else None


_OPEN = ("linear", "extend")


def _filling(end: End, weight: Any) -> Any:
    return weighted(weight, math.nan if end.rule == "nan" else end.fill)


def _brought_in(rule: str, x: Any, low: Any, high: Any, end: Any) -> Any:
    like = type(x)  # An end that kept its own precision would widen a float32 coordinate.
    if rule == "clamp":
        return like(end)
    span = high - low
    if rule == "periodic":
        x = low + _remainder(x - low, span)
    else:
        offset = _remainder(x - low, 2 * span)
        x = low + (2 * span - offset if offset > span else offset)
    # Rounding may have left it outside.
    return like(high) if x > high else like(low) if x < low else x


def _remainder(x: Any, period: Any) -> Any:
    """`%` of floats calls the C library for each lane, to keep digits that `x` has lost already."""
    if isinstance(x, int):
        return x % period
    turns = x / period
    return x - type(turns)(np.floor(turns)) * period
