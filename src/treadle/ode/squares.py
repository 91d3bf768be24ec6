"""Tells a matrix equation from a sweep, where a real `y0` is square and `f` takes a row too.

`A @ y + y @ A.T` has a value for a vector, but nobody writes `2 * A @ y` so. The tests call `f` as
plain Python on whole matrices, and see whether it multiplies them from both sides.
"""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

_SMALL, _ROUNDING = 1e-3, 1e-9

Verdict = Literal["rows", "matrix", "one-sided", "unclear", "unknown"]


class _SubscriptedError(Exception):
    pass


class _Row(np.ndarray[Any, Any]):
    """A function that takes this apart means it as a vector."""

    def __getitem__(self, key: Any) -> Any:
        raise _SubscriptedError

    def __iter__(self) -> Any:
        raise _SubscriptedError


def verdict(f: Callable[[Any], Any], size: int) -> Verdict:
    """It is "unknown" if Python cannot call the function."""
    start = np.random.default_rng(0).uniform(0.1, 0.9, (size, size))

    def whole(y: Any) -> Any:
        return np.array(f(y.copy()), float).reshape(size, size)

    def is_two_sided(g: Callable[[Any], Any]) -> bool:
        least = _ROUNDING * np.abs(whole(start)).max()
        return all(_couples_columns(h, start, least) for h in (g, lambda y: g(y.T).T))

    def linear(y: Any) -> Any:
        """Richardson's extrapolation leaves the terms of the first order."""
        near, far = (whole(h * y) - whole(-h * y) for h in (_SMALL, 2 * _SMALL))
        return (8 * near - far) / (12 * _SMALL)

    with np.errstate(all="ignore"):
        try:
            f(start[0].copy().view(_Row))
        except _SubscriptedError:
            return "rows"
        except Exception:
            return "unknown"
        try:
            if not is_two_sided(whole):
                by_rows = np.array([f(row) for row in start.copy()], float)
                return "rows" if np.allclose(whole(start), by_rows) else "one-sided"
            rate = whole(start + start.T)
            lopsided = min(np.abs(rate - rate.T).max(), np.abs(rate + rate.T).max())
            is_symmetric = lopsided <= _ROUNDING * np.abs(rate).max()
            return "matrix" if is_symmetric and is_two_sided(linear) else "unclear"
        except Exception:  # It takes no matrix.
            return "rows"


def _couples_columns(whole: Callable[[Any], Any], y: Any, least: float) -> bool:
    """Whether the order within some columns matters to others, which it does not to a sum."""
    rate, size = whole(y), len(y)
    for bit in range((size - 1).bit_length()):
        for side in (0, 1):
            moved = np.arange(size) >> bit & 1 == side
            other = whole(np.where(moved, np.roll(y, 1, 0), y))
            if np.abs(other - rate)[:, ~moved].max() > least:
                return True
    return False
