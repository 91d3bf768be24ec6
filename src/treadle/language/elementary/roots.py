"""`cbrt` and `hypot`, which scale their arguments away from the ends of the range."""

import math
from typing import Any

import numpy as np

from treadle.language.elementary.exponential import exp2
from treadle.language.elementary.formats import fma, format_of
from treadle.language.elementary.logarithm import log2

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.

_LARGE, _SCALE = 2.0**400, 2.0**600


def cbrt(x: Any) -> Any:
    """One step of Newton's method, on an exact residual."""
    form = format_of(x)
    up, down = form.real(2.0 ** (form.WIDTH * 2 // 3)), form.real(0.5 ** (form.WIDTH * 2 // 3))
    scale, undo = (up, down) if abs(x) < 1 else (down, up)
    size = abs(x) * (scale * scale * scale)
    root = exp2(log2(size) * (1 / 3))
    square = root * root
    residual = fma(fma(root, root, -square), root, fma(square, root, -size))
    result = math.copysign((root - residual / (3 * square)) * undo, x)
    return result if (abs(x) > 0) & (abs(x) < math.inf) else x


def hypot(x: Any, y: Any) -> Any:
    across, up = abs(np.float64(x)), abs(np.float64(y))
    large, small = (across, up) if across > up else (up, across)
    if isinstance(x, np.float32):
        size = np.sqrt(fma(large, large, small * small))
    else:
        scale = 1 / _SCALE if large > _LARGE else _SCALE if large < 1 / _LARGE else 1.0
        undo = _SCALE if large > _LARGE else 1 / _SCALE if large < 1 / _LARGE else 1.0
        large, small = large * scale, small * scale
        size = np.sqrt(fma(large, large, small * small)) * undo
    return format_of(x).real(math.inf if (across == math.inf) | (up == math.inf) else size)
