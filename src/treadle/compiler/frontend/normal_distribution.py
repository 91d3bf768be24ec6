"""The methods of `scipy.stats.norm`. This is imported only for a kernel that has reached it."""

import math
import sys
from typing import Any

import numpy as np

from treadle.compiler.frontend.values import AbstractValue, StaticObject

special = sys.modules["scipy.special"]


def _checked(scale: Any) -> Any:
    return np.where(np.greater(scale, 0), scale, math.nan)


def _standard(x: Any, loc: Any, scale: Any) -> Any:
    return np.subtract(x, loc) / _checked(scale)


def logpdf(x: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return -(_standard(x, loc, scale) ** 2) / 2 - np.log(np.multiply(scale, math.sqrt(math.tau)))


def pdf(x: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return np.exp(-(_standard(x, loc, scale) ** 2) / 2) / np.multiply(scale, math.sqrt(math.tau))


def cdf(x: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return special.ndtr(_standard(x, loc, scale))


def logcdf(x: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return special.log_ndtr(_standard(x, loc, scale))


def sf(x: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return special.ndtr(-_standard(x, loc, scale))


def ppf(q: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return special.ndtri(q) * _checked(scale) + loc


def attribute(name: str) -> AbstractValue | None:
    """`norm.name`, or None if a kernel has no such method."""
    methods = (logpdf, pdf, cdf, logcdf, sf, ppf)
    return next((StaticObject(each) for each in methods if each.__name__ == name), None)
