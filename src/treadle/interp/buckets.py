"""An index that takes a coordinate close to its cell among uneven knots, in constant time."""

from typing import Any, NamedTuple

import numpy as np

from treadle.language.items import Const, unchecked
from treadle.language.overloads import overload
from treadle.language.slopes import sloped
from treadle.language.values import bitcast

ROUNDING = "exact"  # A kernel must put each knot in the bucket that the host did.

_BUCKETS_PER_CELL = 4
_FEW_KNOTS = 256


class Buckets(NamedTuple):
    """`cells[b]` and `cells[b + 1]` are the first and the last cell that meet bucket `b`.

    Buckets are even in `x - origin`, or if `logarithmic` in its bits, which suits knots that crowd
    at their low end. `least` and `scale` bring that to the range of buckets.
    """

    cells: Any
    origin: float
    logarithmic: bool
    least: float
    scale: float
    are_few: Const

    def position(self, x: Any) -> Any:
        """It never falls as `x` rises. Its whole part, brought into range, is the bucket."""
        distance = sloped(np.float64(x), 0, 0.0) - self.origin
        if self.logarithmic:
            distance = np.float64(np.int32(bitcast(distance, np.int64) >> 32))
        return (distance - self.least) * self.scale

    def first_cell(self, bucket: int) -> int:
        with unchecked():
            return int(self.cells[bucket])


def in_use(buckets: Buckets | None) -> Buckets | None:
    return buckets


@overload(in_use, target="cuda")
@overload(in_use, target="opencl")
def _in_use_on_gpu(buckets: Buckets | None) -> Buckets | None:
    """A small table may travel from the host with each launch, where an index would not fit."""
    return None if buckets is None or buckets.are_few else buckets


def buckets_for(points: Any) -> Buckets:
    """For two or more rising knots. Of the two spacings, it takes the one that crowds them less."""
    count = _BUCKETS_PER_CELL * (len(points) - 1)
    options = []
    for logarithmic in (False, True):
        origin = float(points[0] - (points[1] - points[0]) * logarithmic)
        distances = points - origin
        if logarithmic:
            distances = (distances.view(np.int64) >> 32).astype(np.float64)
        least, scale = float(distances[0]), count / float(distances[-1] - distances[0])
        buckets = np.minimum((distances[1:-1] - least) * scale, count - 1).astype(np.int64)
        crowds = np.bincount(buckets, minlength=count)
        cells = np.r_[0, crowds.cumsum()].astype(np.int32 if count < 2**31 else np.int64)
        steps = np.log2(1 + crowds[buckets]).sum()
        options.append(
            (steps, Buckets(cells, origin, logarithmic, least, scale, len(points) <= _FEW_KNOTS))
        )
    return min(options, key=lambda option: option[0])[1]
