"""What kernels see in place of `np.poly1d` and the series of `np.polynomial`."""

from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, hermite, legendre, polynomial

ROUNDING = "written"
_SUMS = {
    polynomial.Polynomial: polynomial.polyval,
    chebyshev.Chebyshev: chebyshev.chebval,
    legendre.Legendre: legendre.legval,
    hermite.Hermite: hermite.hermval,
}
CLASSES = (np.poly1d, *_SUMS)


class Descending:
    """An `np.poly1d`."""

    def __init__(self, coeffs: Any) -> None:
        self.coeffs = self.coef = self.c = coeffs

    def __call__(self, x: Any) -> Any:
        return np.polyval(self.coeffs, x)


class Series:
    def __init__(self, given: Any) -> None:
        self.coef, self.domain, self.window = given.coef, given.domain, given.window
        self._sum = _SUMS[type(given)]

    def __call__(self, x: Any) -> Any:
        low, high, start, end = self.domain[0], self.domain[1], self.window[0], self.window[1]
        offset, scale = (high * start - low * end) / (high - low), (end - start) / (high - low)
        return self._sum(offset + np.multiply(scale, x), self.coef)


def from_numpy(given: Any) -> Any:
    return Descending(given.coeffs) if type(given) is np.poly1d else Series(given)
