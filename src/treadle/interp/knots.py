"""Where an axis's samples lie, and how a kernel finds the cell that holds a coordinate.

`count` is the number of samples. It comes from the table's shape, so that the compiler can see
that indices fit. `cell` takes a coordinate within rounding of `bounds`. It gives an index from
0 to `count - 2` and the fraction of the way from that knot to the next.
"""

from typing import Any, NamedTuple

import numpy as np

from treadle.interp.buckets import Buckets, in_use
from treadle.language.items import Const, unchecked
from treadle.language.slopes import sloped

_SINGLE = float(np.finfo(np.float32).eps)


class Counting(NamedTuple):
    """0, 1, 2, ..."""

    def bounds(self, count: int) -> tuple[Any, Any]:
        return 0, count - 1

    def cell(self, x: Any, count: int) -> tuple[int, Any]:
        with unchecked():
            cell = min(int(x), max(count - 2, 0))  # The compiler then sees no negative index.
        t = x - cell
        return cell, t if isinstance(t, int) else sloped(min(type(t)(1), max(type(t)(0), t)), 1, t)

    def at(self, position: int) -> Any:
        return position


class Even(NamedTuple):
    """Evenly spaced. Rounding may put a knot in either cell, so kinds that jump avoid this.

    If `rounding` bounds the relative error in a knot's position, its fraction is exactly 0 or 1.
    """

    first: float
    last: float
    cells_per_unit: float
    rounding: float | None = None

    def bounds(self, count: int) -> tuple[Any, Any]:
        return self.first, self.last

    def cell(self, x: Any, count: int) -> tuple[int, Any]:
        position = (x - self.first) * self.cells_per_unit
        if self.rounding is None:
            cell = _whole_part(position, count - 2)
            return cell, position - cell
        rounding = self.rounding + _SINGLE * isinstance(x, np.float32)
        slack = rounding * (abs(self.first) * self.cells_per_unit + 2 * position)
        slack = min(slack, 0.125)  # Coordinates that coarse cannot tell a knot from its cell.
        cell = _whole_part(position + slack, count - 2)
        t, like = position - cell, type(position)
        return cell, sloped(like(0) if t <= slack else like(1) if t >= 1 - slack else t, 1, t)


class Spaced(NamedTuple):
    """As `Even`, for knots that may vary. Only the first and the last count."""

    points: Any

    def bounds(self, count: int) -> tuple[Any, Any]:
        return Listed(self.points, False).bounds(count)

    def cell(self, x: Any, count: int) -> tuple[int, Any]:
        first, last = self.bounds(count)
        return Even(first, last, (count - 1) / (last - first), 2.0**-50).cell(x, count)


class Listed(NamedTuple):
    """Any rising knots. Read as Python floats, they leave float32 coordinates as they are."""

    points: Any
    nearly_even: Const
    buckets: Buckets | None = None  # of the cells that are searched

    def bounds(self, count: int) -> tuple[Any, Any]:
        return self.at(0), self.at(len(self.points) - 1)

    def cell(self, x: Any, count: int) -> tuple[int, Any]:
        cell, start, end = self.find(x, 0, count - 1)
        t = (x - start) / (end - start)
        # float32 may round the quotient away from 1.
        return cell, sloped(type(t)(1) if x == end else t, 1, t)

    def at(self, position: int) -> Any:
        with unchecked():
            return float(self.points[position])

    def search(self, x: Any, skipped: int, cells: int) -> int:
        """Which of `cells` cells, after the first `skipped`, holds or is nearest to any `x`."""
        return self.find(x, skipped, cells)[0]

    def find(self, x: Any, skipped: int, cells: int) -> tuple[int, Any, Any]:
        """That cell and its ends. Where there is a good guess, few items search any further."""
        buckets = in_use(self.buckets)
        if buckets is not None:
            bucket = _whole_part(buckets.position(x), len(buckets.cells) - 2)
            cell = max(min(buckets.first_cell(bucket), cells - 1), 0)
            cell = min(cell + int(self.at(skipped + cell + 1) <= x), max(cells - 1, 0))
        elif self.nearly_even:
            first = self.at(skipped)
            cell = _whole_part(
                (x - first) * (cells / (self.at(skipped + cells) - first)), cells - 1
            )
        else:
            cell = self._bisect(x, skipped, cells)
        start, end = self.at(skipped + cell), self.at(skipped + cell + 1)
        if buckets is not None:
            if x >= end:
                cell = self._bisect_from(x, skipped, cell, buckets.first_cell(bucket + 1), cells)
                start, end = self.at(skipped + cell), self.at(skipped + cell + 1)
        elif self.nearly_even and (x < start) | (x >= end):
            cell = self._bisect(x, skipped, cells)
            start, end = self.at(skipped + cell), self.at(skipped + cell + 1)
        return max(min(cell, cells - 1), 0), start, end

    def _bisect_from(self, x: Any, skipped: int, cell: int, last: int, cells: int) -> int:
        while cell < last:
            middle = max(min(last - ((last - cell) >> 1), cells - 1), 0)
            onward = self.at(skipped + middle) <= x
            cell, last = (middle, last) if onward else (cell, middle - 1)
        return max(min(cell, cells - 1), 0)

    def _bisect(self, x: Any, skipped: int, cells: int) -> int:
        """Every item takes the same number of steps, which keeps SIMD lanes and warps together."""
        cell, left = 0, cells
        while left > 1:
            half = left >> 1
            middle = max(min(cell + half, cells - 1), 0)  # Only to show the compiler that it fits.
            cell = middle if self.at(skipped + middle) <= x else cell
            left -= half
        return max(min(cell, cells - 1), 0)


def _whole_part(position: Any, greatest: int) -> int:
    """From 0 to `greatest` for any float. The second limit holds where float32 rounds the first."""
    position = min(type(position)(greatest), max(type(position)(0), position))
    with unchecked():
        return max(min(int(position), greatest), 0)
