"""Derivatives and integrals of polynomials, and series whose coefficients come lowest first."""

from typing import Any

import numpy as np

from treadle.language.ndarrays.basis import as_inexact, known, refuse, steps
from treadle.language.values import unroll


def poly(seq_of_zeros: Any) -> Any:
    roots = np.asarray(seq_of_zeros)
    if roots.ndim != 1 or roots.dtype.kind == "c":
        refuse("here `np.poly` takes real roots along one axis")
    terms = np.zeros(len(roots) + 1, as_inexact(roots).dtype)
    terms[0] = 1
    for root in roots:
        terms[1:] -= root * terms[:-1]
    return terms


def polyder(p: Any, m: int = 1) -> Any:
    terms = np.array(p)
    for _ in unroll(range(known(m, "the order of a derivative"))):
        terms = terms[:-1] * np.arange(len(terms) - 1, 0, -1)
    return terms


def polyint(p: Any, *, k: Any = 0) -> Any:
    return np.append(np.divide(p, np.arange(len(p), 0, -1)), k)


def _series(x: Any, c: Any, following: Any) -> Any:
    """`following(k, x, p, q)` is the polynomial of degree k, from the two before it."""
    terms, at = np.atleast_1d(c), np.asarray(x)
    if terms.ndim != 1:
        refuse("in a kernel, the coefficients of a series have one axis")
    older, last = at * 0.0, at * 0.0 + 1
    total = terms[0] * last
    for k in steps(len(terms), 16, 1, len(terms)):
        older, last = last, following(k, at, last, older)
        total = total + terms[k] * last
    return total


def polyval(x: Any, c: Any) -> Any:
    return np.polyval(as_inexact(np.atleast_1d(c))[::-1], x)


def chebval(x: Any, c: Any) -> Any:
    return _series(x, c, lambda k, x, p, q: min(k, 2) * x * p - q)


def legval(x: Any, c: Any) -> Any:
    return _series(x, c, lambda k, x, p, q: ((2 * k - 1) * x * p - (k - 1) * q) / k)


def hermval(x: Any, c: Any) -> Any:
    return _series(x, c, lambda k, x, p, q: 2 * (x * p - (k - 1) * q))


def _aligned(a1: Any, a2: Any) -> Any:
    first, second = np.atleast_1d(a1), np.atleast_1d(a2)
    size = max(len(first), len(second))
    return np.pad(first, (size - len(first), 0)), np.pad(second, (size - len(second), 0))


def polyadd(a1: Any, a2: Any) -> Any:
    return np.add(*_aligned(a1, a2))


def polysub(a1: Any, a2: Any) -> Any:
    return np.subtract(*_aligned(a1, a2))
