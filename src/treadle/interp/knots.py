"""Where an axis's samples lie, and how a kernel finds the cell that holds a coordinate.

`count` is the number of samples. It comes from the table's shape, so that the compiler can see
that indices fit. `cell` takes a coordinate within `bounds`. It gives an index from 0 to `count - 2`
and the fraction of the way from that knot to the next.
"""

from typing import Any, NamedTuple

from treadle.language.items import Const, unchecked


class Counting(NamedTuple):
    """0, 1, 2, ..."""

    def bounds(self, count: int) -> tuple[Any, Any]:
        return 0, count - 1

    def cell(self, x: Any, count: int) -> tuple[int, Any]:
        with unchecked():
            cell = min(int(x), max(count - 2, 0))  # The compiler then sees no negative index.
        return cell, x - cell

    def at(self, position: int) -> Any:
        return position


class Even(NamedTuple):
    """Evenly spaced. Rounding may put a knot in either cell, so kinds that jump avoid this."""

    first: float
    last: float
    cells_per_unit: float

    def bounds(self, count: int) -> tuple[Any, Any]:
        return self.first, self.last

    def cell(self, x: Any, count: int) -> tuple[int, Any]:
        position = (x - self.first) * self.cells_per_unit
        cell = _whole_part(position, count - 2)
        return cell, position - cell


class Listed(NamedTuple):
    """Any rising knots. Read as Python floats, they leave float32 coordinates as they are."""

    points: Any
    nearly_even: Const

    def bounds(self, count: int) -> tuple[Any, Any]:
        return self.at(0), self.at(len(self.points) - 1)

    def cell(self, x: Any, count: int) -> tuple[int, Any]:
        cell = self.search(x, 0, count - 1)
        start = self.at(cell)
        return cell, (x - start) / (self.at(cell + 1) - start)

    def at(self, position: int) -> Any:
        with unchecked():
            return float(self.points[position])

    def search(self, x: Any, skipped: int, cells: int) -> int:
        """Which of `cells` cells, after the first `skipped`, holds or is nearest to any `x`."""
        if not self.nearly_even:
            return self._bisect(x, skipped, cells)
        first = self.at(skipped)
        cell = _whole_part((x - first) * (cells / (self.at(skipped + cells) - first)), cells - 1)
        if (x < self.at(skipped + cell)) | (x >= self.at(skipped + cell + 1)):
            cell = self._bisect(x, skipped, cells)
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
    position = position if position > 0 else 0.0
    position = position if position < greatest else type(position)(greatest)
    with unchecked():
        return max(min(int(position), greatest), 0)
