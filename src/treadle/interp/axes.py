"""One axis of a table in a kernel: its knots, its basis, and what happens past each end."""

from typing import Any, NamedTuple

import numpy as np

from treadle.interp.bases import EvenSpline, Hermite, Stencil, Step
from treadle.interp.knots import Counting
from treadle.language.derivatives import jvp
from treadle.language.items import Const


class End(NamedTuple):
    """`rule` is a word of `outside`, "fill", "nan", or "extend" to continue the last polynomial."""

    rule: str
    fill: Any = None


def filled_with(number: Any) -> End:
    """NaN has a rule of its own, since its derivatives are NaN and not zero."""
    return End("nan") if isinstance(number, float) and number != number else End("fill", number)


def rounded_like(other: Any, number: Any) -> Any:
    """A Python number in another's precision. As it is, it would widen float32 where paths meet."""
    return type(other + number)(number)


class Axis(NamedTuple):
    """`size` is always the table's length along the axis."""

    knots: Any
    basis: Any
    below: End
    above: End
    # Whether the table is stored from its greatest coordinate down.
    descending: Const = False

    def bounds(self, size: int) -> Any:
        if isinstance(self.basis, EvenSpline):
            return self.knots.bounds(size - 2)
        return self.knots.bounds(size // 2 if isinstance(self.basis, Hermite) else size)

    def real(self, x: Any) -> Any:
        """A coordinate as a float, unless it is an integer that can serve as an index."""
        if isinstance(x, np.float16):
            return np.float32(x)
        if isinstance(x, (float, np.floating)):
            return x
        if isinstance(self.knots, Counting) and isinstance(self.basis, Step):
            return float(x) if isinstance(x, np.uint64) else int(x)
        return float(x)

    def folded(self, x: Any, size: int) -> Any:
        """The coordinate after clamping, wrapping or reflecting. NaN stays NaN."""
        low, high = self.bounds(size)
        below, above = self.below.rule, self.above.rule
        if below == above and below in ("periodic", "reflect"):
            return _brought_in(below, x, low, high, low) if (x < low) | (x > high) else x
        inner = x
        if below in ("clamp", "periodic", "reflect"):
            inner = _brought_in(below, x, low, high, low) if x < low else inner
        if above in ("clamp", "periodic", "reflect"):
            inner = _brought_in(above, x, low, high, high) if x > high else inner
        return inner

    def covers(self, x: Any, size: int) -> Any:
        """Whether the table gives the value at a folded coordinate. It never does at NaN."""
        low, high = self.bounds(size)
        open_below, open_above = self.below.rule in _OPEN, self.above.rule in _OPEN
        if open_below and open_above:
            return x == x
        return (open_below or x >= low) & (open_above or x <= high)

    def require_allowed(self, x: Any, size: int, number: int) -> None:
        low, high = self.bounds(size)
        if (self.below.rule == "error" and x < low) or (self.above.rule == "error" and x > high):
            raise ValueError(f"{x} is outside the range {low} to {high} of axis {number}")

    def filled(self, x: Any, size: int, nan: Any, otherwise: Any) -> Any:
        low, high = self.bounds(size)
        if self.below.rule in ("fill", "nan") and x < low:
            return nan if self.below.rule == "nan" else rounded_like(nan, self.below.fill)
        if self.above.rule in ("fill", "nan") and x > high:
            return nan if self.above.rule == "nan" else rounded_like(nan, self.above.fill)
        return otherwise

    def stencil(self, x: Any, size: int) -> Stencil:
        """For a folded coordinate that the axis covers."""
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


_OPEN = ("linear", "extend")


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
