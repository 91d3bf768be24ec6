"""Distributions as standard draws that are scaled and shifted, for derivatives.

Each takes the generator's method first. It takes the same bits, and NumPy does the same arithmetic.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np


def _wide(x: Any) -> Any:
    return float(x) if np.ndim(x) == 0 else np.asarray(x, np.float64)


def _size(size: Any, like: Any) -> Any:
    """The parameters must broadcast to one that is given."""
    if size is None:
        return None if np.ndim(like) == 0 else np.shape(like)
    return size if np.ndim(like) == 0 else np.broadcast_to(like, size).shape


def _scale(scale: Any) -> Any:
    wide = _wide(scale)
    if np.any(wide < 0):
        raise ValueError("scale < 0")
    return wide


def _located(draw: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return _wide(loc) + _scale(scale) * draw(0.0, 1.0, _size(size, _wide(loc) + _wide(scale)))


def _lognormal(draw: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return np.exp(_located(draw, mean, sigma, size))


def _uniform(draw: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    width = _wide(high) - _wide(low)
    return _wide(low) + width * draw(0.0, 1.0, _size(size, width))


def _scaled(draw: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return _scale(scale) * draw(1.0, _size(size, scale))


def _gamma(draw: Any, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return _scale(scale) * draw(shape, 1.0, _size(size, _wide(shape) + _wide(scale)))


def _multivariate(
    draw: Any, mean: Any, cov: Any, size: Any = None, *rest: Any, **named: Any
) -> Any:
    return _wide(mean) + draw(np.zeros(np.shape(mean)), cov, size, *rest, **named)


def _gauss(draw: Any, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    return mu + draw(0.0, 1.0) * sigma


# Each with the method that it draws from.
FORMS: dict[str, tuple[Callable[..., Any], str]] = {
    **{name: (_located, name) for name in ("normal", "laplace", "logistic", "gumbel")},
    **{name: (_scaled, name) for name in ("exponential", "rayleigh")},
    "lognormal": (_lognormal, "normal"),
    "uniform": (_uniform, "uniform"),
    "gamma": (_gamma, "gamma"),
    "multivariate_normal": (_multivariate, "multivariate_normal"),
}
# The same for `random.Random`.
PYTHONS: dict[str, tuple[Callable[..., Any], str]] = {
    **{name: (_gauss, name) for name in ("gauss", "normalvariate")},
    "lognormvariate": (lambda draw, mu, sigma: math.exp(_gauss(draw, mu, sigma)), "normalvariate"),
    "uniform": (lambda draw, a, b: a + (b - a) * draw(), "random"),
    "expovariate": (lambda draw, lambd=1.0: draw(1.0) / lambd, "expovariate"),
}
