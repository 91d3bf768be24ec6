"""What kernels run for SciPy's waveforms, filters, transforms, rules and splines.

As among the `EQUIVALENTS` that complete this table, None is for options that it does not have.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from treadle.language.ndarrays import fourier, scipy_solvers
from treadle.language.ndarrays.basis import axis_of, in_library, known, with_item
from treadle.language.ndarrays.scipy_differentials import EQUIVALENTS, convolve_2d
from treadle.language.values import unroll

ROUNDING = "written"
_CONVOLVE, _CORRELATE = (EQUIVALENTS[f"scipy.ndimage.{name}"] for name in ("convolve", "correlate"))


def _square(t: Any, duty: Any = 0.5) -> Any:
    wave = np.where(np.mod(t, math.tau) < np.multiply(duty, math.tau), 1.0, -1.0)
    return np.where((duty < 0) | (duty > 1), math.nan, wave)


def _sawtooth(t: Any, width: Any = 1) -> Any:
    phase, share = np.mod(t, math.tau), np.multiply(width, 1.0)
    up, down = (
        phase / (math.pi * share) - 1,
        (math.pi * (share + 1) - phase) / (math.pi * (1 - share)),
    )
    return np.where(
        (share < 0) | (share > 1), math.nan, np.where(phase < share * math.tau, up, down)
    )


def _chirp(t: Any, f0: Any, t1: Any, f1: Any, method: Any = "linear", phi: Any = 0) -> Any:
    share = np.divide(t, t1)
    if method in ("linear", "lin", "li"):
        turns = t1 * share * (f0 + (f1 - f0) * share / 2)
    elif method in ("quadratic", "quad", "q"):
        turns = t1 * share * (f0 + (f1 - f0) * share**2 / 3)
    elif method in ("logarithmic", "log", "lo"):
        if f0 * f1 <= 0:
            raise ValueError("For a logarithmic chirp, f0 and f1 must be nonzero and of one sign.")
        rate = math.log(f1 / f0)
        turns = t1 * f0 * (np.expm1(rate * share) / rate if rate else share)
    else:
        return None
    return np.cos(math.tau * turns + math.radians(phi))


def _convolve(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Any:
    if np.ndim(in1) != 1:
        return convolve_2d(in1, in2, mode) if np.ndim(in1) == 2 else None
    if mode != "same":
        return np.convolve(in1, in2, mode)
    first = (len(in2) - 1) // 2
    return np.convolve(in1, in2)[first : first + len(in1)].copy()


def _along(x: Any, weights: Any, axis: Any) -> Any:
    return np.reshape(weights, with_item((1,) * np.ndim(x), axis_of(np.ndim(x), axis), -1))


def _convolve_1d(
    input: Any, weights: Any, axis: Any = -1, *, mode: Any = "reflect", cval: Any = 0.0
) -> Any:
    return _CONVOLVE(input, _along(input, weights, axis), mode=mode, cval=cval)


def _correlate_1d(
    input: Any, weights: Any, axis: Any = -1, *, mode: Any = "reflect", cval: Any = 0.0
) -> Any:
    return _CORRELATE(input, _along(input, weights, axis), mode=mode, cval=cval)


def _periodic_derivative(x: Any, order: Any = 1, period: Any = None) -> Any:
    """A negative order integrates. The highest frequency of an even length is left out."""
    size = len(x)
    k = np.fft.fftfreq(size, 1 / size)
    turn = (1 + 0j, 1j, -1 + 0j, -1j)[order % 4]
    factors = turn * (k * (1.0 if period is None else math.tau / period)) ** float(order)
    is_lost = ((k == 0) | (-2 * k > size - 0.5)) & (order != 0)
    result = np.fft.ifft(np.where(is_lost, 0, factors) * np.fft.fft(x))
    return result if np.iscomplexobj(x) else result.real.copy()


def _simpson(y: Any, x: Any = None, *, dx: Any = 1.0) -> Any:
    """Along one axis. An odd interval at the end lies under the last three points' parabola."""
    if np.ndim(y) != 1:
        return None

    def width(n: Any) -> Any:
        return dx * 1.0 if x is None else x[n + 1] - x[n] * 1.0

    size, total = len(y), 0.0 * y[0]
    for n in range(0, size - 2, 2):
        a, b = width(n), width(n + 1)
        ends = (2 - b / a) * y[n] + (2 - a / b) * y[n + 2]
        total += (a + b) / 6 * (ends + (a + b) ** 2 / (a * b) * y[n + 1])
    if size == 2:
        return width(0) * (y[0] + y[size - 1]) / 2
    if size % 2 == 0:
        a, b = width(size - 3), width(size - 2)
        last = (2 * b + 3 * a) * y[size - 1] - b * b / a * y[size - 3]
        total += b / 6 * (last / (a + b) + (b / a + 3) * y[size - 2])
    return total


def _square_form(X: Any) -> Any:  # noqa: N803
    if np.ndim(X) != 1:
        return np.asarray(X)[np.triu_indices(len(X), 1)]
    size = (1 + math.isqrt(1 + 8 * known(len(X), "the number of distances"))) // 2
    if size * (size - 1) != 2 * len(X):
        raise ValueError("Incompatible vector size. It must be a binomial coefficient n choose 2.")
    square, n = np.zeros((size, size), X.dtype), 0
    for row in range(size):
        for column in range(row + 1, size):
            square[row, column] = square[column, row] = X[n]
            n += 1
    return square


def _spline_at(x: Any, tck: Any, der: Any = 0, ext: Any = 0) -> Any:
    """De Boor's recurrence for one number, whose first `der` rounds take differences."""
    knots, coefficients, given = tck
    if np.ndim(x) or not isinstance(coefficients, np.ndarray) or coefficients.ndim != 1:
        return None
    degree = known(given, "the degree of a spline")
    low, high = knots[degree], knots[len(knots) - degree - 1]
    is_outside = x < low or x > high
    if not (0 <= der <= degree and 0 <= ext <= 3) or (is_outside and ext == 2):
        raise ValueError("Invalid order of a derivative, or an x outside the spline's domain.")
    at = np.float64(min(max(x, low), high) if ext == 3 and der == 0 else x)
    cell = min(max(np.searchsorted(knots, at, "right") - 1, degree), len(knots) - degree - 2)
    values = [np.float64(coefficients[cell - degree + n]) for n in range(degree + 1)]
    for done in unroll(range(degree)):
        for n in unroll(range(degree, done, -1)):
            left, right = knots[cell - degree + n], knots[cell + n - done]
            slope = (values[n] - values[n - 1]) / (right - left)
            values[n] = (
                (degree - done) * slope if done < der else values[n - 1] + (at - left) * slope
            )
    return np.float64(0) if is_outside and ext == 1 else values[degree]


def scipy_lstsq(*given: Any, **named: Any) -> Any:
    """Python runs this. The residues have one axis, whatever the data."""
    x, residues, rank, values = linalg.lstsq(*given, **named)
    return x, np.atleast_1d(residues), rank, values


def lstsq(a: Any, b: Any, *rest: Any, **named: Any) -> Any:
    """For host code. One right side has a single residue, or else an empty array of them."""
    x, residues, rank, values = in_library(scipy_lstsq, a, b, *rest, **named)
    return x, residues[0] if np.ndim(b) == 1 and len(residues) else residues, rank, values


_OF_FFT = "fft ifft fft2 ifft2 rfft irfft fftfreq rfftfreq fftshift ifftshift"
ROUTINES: dict[str, Callable[..., Any]] = {
    **EQUIVALENTS,
    **{f"scipy.fft.{name}": getattr(fourier, name) for name in _OF_FFT.split()},
    **{
        f"scipy.fftpack.{name}": getattr(fourier, name) for name in ("fft", "ifft", "fft2", "ifft2")
    },
    "scipy.fftpack.diff": _periodic_derivative,
    "scipy.signal.square": _square,
    "scipy.signal.sawtooth": _sawtooth,
    "scipy.signal.chirp": _chirp,
    "scipy.signal.convolve": _convolve,
    "scipy.signal.convolve2d": convolve_2d,
    "scipy.ndimage.convolve1d": _convolve_1d,
    "scipy.ndimage.correlate1d": _correlate_1d,
    "scipy.spatial.squareform": _square_form,
    "scipy.interpolate.splev": _spline_at,
    "scipy.integrate.simpson": _simpson,
    "scipy.integrate.quad": scipy_solvers.quad,
    "scipy.optimize.bisect": scipy_solvers.bisect,
    "scipy.optimize.brentq": scipy_solvers.brentq,
    "scipy.optimize.newton": scipy_solvers.newton,
    "scipy.optimize.fsolve": scipy_solvers.fsolve,
}
