"""Orthogonal polynomials of whole degrees, by their recurrences, and binomial coefficients."""

import math
from typing import Any

import numpy as np

from treadle.language.special.gamma import beta


def _recurred(n: Any, x: Any, following: Any) -> Any:
    """`following(k, p, q)` is the polynomial of degree k, from the two before it."""
    if not (0 <= n < 2**31 and n == int(n)):
        raise ValueError("in a kernel, the degree of a polynomial must be a whole number >= 0")
    older, last = type(x)(0), type(x)(1)
    for k in range(1, int(n) + 1):
        older, last = last, following(k, last, older)
    return last


def eval_legendre(n: Any, x: Any) -> Any:
    return _recurred(n, x, lambda k, p, q: ((2 * k - 1) * x * p - (k - 1) * q) / k)


def eval_chebyt(n: Any, x: Any) -> Any:
    return _recurred(n, x, lambda k, p, q: min(k, 2) * x * p - q)


def eval_hermite(n: Any, x: Any) -> Any:
    return _recurred(n, x, lambda k, p, q: 2 * (x * p - (k - 1) * q))


def eval_genlaguerre(n: Any, alpha: Any, x: Any) -> Any:
    found = _recurred(n, x, lambda k, p, q: ((2 * k - 1 + alpha - x) * p - (k - 1 + alpha) * q) / k)
    return found if alpha > -1 else math.nan


def eval_laguerre(n: Any, x: Any) -> Any:
    return eval_genlaguerre(n, 0, x)


def binom(x: Any, y: Any) -> Any:
    """A short product is exact where its result is a whole number that a float holds."""
    n, k = float(x), float(y)
    if n < 0 and n == np.floor(n):
        return math.nan
    fewer = min(k, n - k) if n == np.floor(n) else k
    if k == np.floor(k) and fewer < 32:
        product = float(fewer >= 0)
        for j in range(int(max(fewer, 0))):
            product = product * (n - j) / (j + 1)
        return product
    return 1 / ((n + 1) * beta(1 + n - k, 1 + k))
