"""The boundary "grid-constant", which continues a grid with samples of its fill values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from treadle.interp.settings import Setting
from treadle.language.values import unroll

# How many it takes to reach the fill value. A spline only nears it, and `scipy.ndimage` takes 12.
_WIDTHS = {"exact": 0, "lanczos": 3, "pchip": 2, "akima": 3, "quadratic": 12, "cubic": 12}


def width_of(setting: Setting) -> int:
    """The samples that an axis gains at each end."""
    return _WIDTHS.get(setting.kind, 1) if setting.boundary == "grid-constant" else 0


def with_more_knots(setting: Setting, count: int, is_even: bool) -> Setting:
    """The new cells are as wide as those at the ends."""
    points = np.arange(float(count)) if setting.points is None else setting.points
    steps = np.diff(points) if count > 1 else np.ones(1)
    below, above = (steps.mean(),) * 2 if is_even else steps[[0, -1]]
    return setting._replace(points=continued(points, below, above, setting))


def continued(points: Any, below: Any, above: Any, setting: Setting) -> Any:
    further = np.arange(1, width_of(setting) + 1)
    return np.concatenate((points[0] - below * further[::-1], points, points[-1] + above * further))


def with_more_samples(table: Any, settings: Sequence[Setting]) -> Any:
    """For a table whose axes rise. In a corner, the first axis gives the fill value."""
    for number in unroll(range(len(settings) - 1, -1, -1)):
        if width := width_of(settings[number]):
            inner = np.moveaxis(table, number, 0)
            longer = np.empty((len(inner) + 2 * width, *inner.shape[1:]), table.dtype)
            longer[:width], longer[-width:] = (
                settings[number].below.fill,
                settings[number].above.fill,
            )
            longer[width:-width] = inner
            table = np.moveaxis(longer, 0, number)
    return table
