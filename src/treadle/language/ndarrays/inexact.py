"""NumPy's ufuncs on the floats and complex numbers of arrays, where they differ from scalars'."""

from typing import Any

import numpy as np

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.


def less(z: Any, w: Any) -> Any:
    """Complex numbers are in the order of their real parts, and then of their imaginary ones."""
    is_lower = (z.real < w.real) & (z == z) & (w == w)
    return is_lower | ((z.real == w.real) & (z.imag < w.imag))


def _greater(z: Any, w: Any) -> Any:
    return less(w, z)


def _less_equal(z: Any, w: Any) -> Any:
    return less(z, w) | (z == w)


def _greater_equal(z: Any, w: Any) -> Any:
    return less(w, z) | (z == w)


def _maximum(z: Any, w: Any) -> Any:
    return z if z != z or _greater_equal(z, w) else w


def _minimum(z: Any, w: Any) -> Any:
    return z if z != z or _less_equal(z, w) else w


def _rint(z: Any) -> Any:
    return complex(np.rint(z.real), np.rint(z.imag))


OF_COMPLEX: dict[Any, Any] = {
    np.rint: _rint,
    **{np.less: less, np.less_equal: _less_equal, np.minimum: _minimum},
    **{np.greater: _greater, np.greater_equal: _greater_equal, np.maximum: _maximum},
}
