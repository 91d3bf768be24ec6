"""What kernels see in place of `np.poly1d` and the series of `np.polynomial`."""

from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, hermite, legendre, polynomial

from treadle.language.ndarrays.basis import refuse

ROUNDING = "written"
_SUMS = {
    polynomial.Polynomial: polynomial.polyval,
    chebyshev.Chebyshev: chebyshev.chebval,
    legendre.Legendre: legendre.legval,
    hermite.Hermite: hermite.hermval,
}
CLASSES = (np.poly1d, *_SUMS)


def _pythons(number: Any) -> Any:
    if isinstance(number, (np.generic, np.ndarray, list, tuple)):
        refuse("NumPy would take this `np.poly1d` for an array: put it on the left")
    return number


def _terms_of(other: Any) -> Any:
    return other._terms if isinstance(other, Descending) else np.atleast_1d(other)


class Descending(np.poly1d):
    """An `np.poly1d`, also to Python if a function returns it.

    Its terms keep their leading zeros, so that their number does not depend on the data.
    """

    _variable = "x"

    def __init__(self, c_or_r: Any, r: Any = False) -> None:
        self._terms = np.atleast_1d(np.poly(c_or_r)) if r else _terms_of(c_or_r)
        if self._terms.ndim != 1:
            raise ValueError("Polynomial must be 1d only.")

    @property  # type: ignore[misc]
    def coeffs(self) -> Any:
        first = 0
        while first < len(self._terms) - 1 and self._terms[first] == 0:
            first += 1
        return self._terms[first:]

    _coeffs = coefficients = coef = c = coeffs

    @property
    def order(self) -> int:
        return len(self.coeffs) - 1

    @property
    def roots(self) -> Any:
        return np.roots(self._terms)

    r = roots

    def _treadle_array(self, function: str) -> Any:
        """What a function of NumPy's takes it for. Others may give a polynomial."""
        if function not in ("array", "asarray", "poly1d", "roots"):
            refuse("here NumPy's functions take the `.coeffs` of an `np.poly1d`")
        return self.coeffs

    def __call__(self, val: Any) -> Any:
        return np.polyval(self._terms, val)

    def __getitem__(self, val: Any) -> Any:
        return self._terms[-1 - val] if 0 <= val < len(self._terms) else self._terms.dtype.type(0)

    def __iter__(self) -> Any:
        return iter(self.coeffs)

    def __len__(self) -> int:
        return self.order

    def deriv(self, m: Any = 1) -> Any:
        zeros = np.zeros(m, self._terms.dtype)  # These leave a constant with a term.
        return Descending(np.polyder(np.concatenate((zeros, self._terms)), m))

    def integ(self, m: Any = 1, k: Any = 0) -> Any:
        once = Descending(np.polyint(self._terms, k=k))
        return once if m == 1 else once.integ(m - 1, float(k))

    def __neg__(self) -> Any:
        return Descending(-self._terms)

    def __add__(self, other: Any) -> Any:
        return Descending(np.polyadd(self._terms, _terms_of(other)))

    def __sub__(self, other: Any) -> Any:
        return Descending(np.polysub(self._terms, _terms_of(other)))

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, (Descending, np.ndarray, list, tuple)):
            return Descending(np.convolve(self._terms, _terms_of(other)))
        return Descending(self._terms * other)

    def __truediv__(self, other: Any) -> Any:
        if isinstance(other, (Descending, np.ndarray, list, tuple)):
            refuse("divide an `np.poly1d` by a number, or its `.coeffs` with `np.polydiv`")
        return Descending(self._terms / other)

    def __pow__(self, val: Any) -> Any:
        if val < 0:
            raise ValueError("Power to non-negative integers only.")
        terms = np.ones(1, np.result_type(self._terms, np.int64))
        for _ in range(val):
            terms = np.convolve(terms, self._terms)
        return Descending(terms)

    def __radd__(self, other: Any) -> Any:
        return self + _pythons(other)

    def __rsub__(self, other: Any) -> Any:
        return -self + _pythons(other)

    def __rmul__(self, other: Any) -> Any:
        return self * _pythons(other)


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
