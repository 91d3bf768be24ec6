"""SciPy's root finders and its quadrature, for a kernel.

Where one does not settle quickly, SciPy's own might go on to another answer. It then raises
`NotImplementedError`. A root has the derivatives that the implicit function theorem gives.
"""

import math
from typing import Any

import numpy as np

from treadle.language.derivatives import jacobian, jvp, stop_gradient

_EPS, _TOLERANCE = 2.0**-52, 1.49012e-8
_ITERATIONS, _HALVINGS, _DEPTH, _INTERVALS = 50, 8, 64, 2000


def _extra(args: Any) -> Any:
    return args if isinstance(args, tuple) else (args,)


def _one(value: Any) -> Any:
    return np.float64(np.ravel(value)[0])


def _following(function: Any, root: Any) -> Any:
    """The same number, which moves with whatever the function depends on."""
    root = stop_gradient(root)
    value, slope = jvp(function, (root,), (1.0,))
    change = (value - stop_gradient(value)) / stop_gradient(slope)
    return root - change if math.isfinite(change) else root


def _without_nan(f: Any, args: Any) -> Any:
    def function(x: Any) -> Any:
        value = _one(f(x, *_extra(args)))
        if math.isnan(value):
            raise ValueError("The function value is NaN; solver cannot continue.")
        return value

    return function


def brentq(
    f: Any,
    a: Any,
    b: Any,
    args: Any = (),
    xtol: Any = 2e-12,
    rtol: Any = 4 * _EPS,
    maxiter: Any = 100,
) -> Any:
    """Brent's method (Algorithms for Minimization without Derivatives, 1973, chapter 4)."""
    function = _without_nan(f, args)
    old, best = np.float64(b), np.float64(a)
    far = at_old = at_far = step = earlier = np.float64(0)
    for n in range(maxiter + 2):
        at_best = function(best)
        if at_best == 0:
            break
        if n == 0:
            old, best, at_old = best, old, at_best
            continue
        if (at_best < 0) != (at_old < 0):
            far, at_far, step, earlier = old, at_old, best - old, best - old
        elif n == 1:
            raise ValueError("f(a) and f(b) must have different signs")
        if abs(at_far) < abs(at_best):
            old, best, far, at_old, at_best, at_far = best, far, best, at_best, at_far, at_best
        least, half = (xtol + rtol * abs(best)) / 2, (far - best) / 2
        if abs(half) < least:
            break
        near, across = (at_old - at_best) / (old - best), (at_far - at_best) / (far - best)
        curved = (at_far * across - at_old * near) / (across * near * (at_far - at_old))
        guess = -at_best * (1 / near if old == far else curved)
        gains = abs(earlier) > least and abs(at_best) < abs(at_old)
        gains = gains and 2 * abs(guess) < min(abs(earlier), 3 * abs(half) - least)
        earlier, step = (step, guess) if gains else (half, half)
        old, at_old = best, at_best
        best += step if abs(step) > least else math.copysign(least, half)
    else:
        raise RuntimeError("Failed to converge.")
    return float(_following(function, best))


def bisect(
    f: Any,
    a: Any,
    b: Any,
    args: Any = (),
    xtol: Any = 2e-12,
    rtol: Any = 4 * _EPS,
    maxiter: Any = 100,
) -> Any:
    function = _without_nan(f, args)
    start, end = np.float64(a), np.float64(b)
    first, last, width = function(start), function(end), end - start
    root = start if first == 0 else end
    if first != 0 and last != 0:
        if (first < 0) == (last < 0):
            raise ValueError("f(a) and f(b) must have different signs")
        for _ in range(maxiter):
            width /= 2
            root = start + width
            value = function(root)
            start = root if (value < 0) == (first < 0) else start
            if value == 0 or abs(width) < xtol + rtol * abs(root):
                break
        else:
            raise RuntimeError("Failed to converge.")
    return float(_following(function, root))


def newton(
    func: Any, x0: Any, fprime: Any = None, args: Any = (), tol: Any = 1.48e-8, maxiter: Any = 50
) -> Any:
    """Newton's method, or without a slope the secant's."""

    def function(x: Any) -> Any:
        return np.float64(func(x, *args))

    x = old = np.float64(x0)
    at_old = np.float64(0)
    for n in range(maxiter + 2):
        value = function(x)
        if value == 0:
            break
        if fprime is not None:
            new = x - value / fprime(x, *args)
        elif n == 0:
            new = x * (1 + 1e-4) + math.copysign(1e-4, x)
        else:
            if n == 1 and abs(value) < abs(at_old):
                x, old, value, at_old = old, x, at_old, value
            new = x - value * (x - old) / (value - at_old)
        old, at_old, x = x, value, new
        if abs(x - old) <= tol and (n or fprime is not None):
            break
    else:
        raise NotImplementedError("`newton` has not converged")
    return _following(function, x)


def fsolve(
    func: Any, x0: Any, args: Any = (), fprime: Any = None, *, xtol: Any = _TOLERANCE
) -> Any:
    """Newton's method with the exact Jacobian, as long as each step lessens the residual."""

    def function(x: Any) -> Any:
        return np.ravel(np.array(func(x.copy(), *_extra(args)), np.float64))

    x = np.ravel(np.array(x0, np.float64)).copy()
    step, size, halvings, is_done = np.zeros_like(x), np.float64(math.inf), 0, False
    for _ in range(_ITERATIONS):
        if is_done:  # The last of Newton's steps gives the derivatives.
            x = stop_gradient(x)
        residual = function(x)
        now = np.float64(np.linalg.norm(residual))
        if not (now < size or is_done):
            step, halvings = step / 2, halvings + 1
            x = x + step
            if halvings > _HALVINGS:
                break
            continue
        slopes = stop_gradient(jacobian(function, x))
        is_regular = np.linalg.det(slopes) != 0
        if not (is_regular or now == 0):
            break
        step = np.linalg.solve(slopes, residual) if is_regular else 0 * residual
        x, size, halvings = x - step, now, 0
        if is_done:
            return x
        is_done = np.linalg.norm(step) <= xtol * np.linalg.norm(x) or now == 0
    raise NotImplementedError("`fsolve` has not found a root near its start")


def quad(
    func: Any,
    a: Any,
    b: Any,
    args: Any = (),
    *,
    epsabs: Any = _TOLERANCE,
    epsrel: Any = _TOLERANCE,
    limit: Any = 50,
) -> Any:
    """Gauss's rule of ten nodes, on intervals that are halved until that changes little."""
    nodes, weights = np.polynomial.legendre.leggauss(10)
    low, high, sign = np.float64(min(a, b)), np.float64(max(a, b)), math.copysign(1, b - a)
    origin = low if math.isfinite(low) else high if math.isfinite(high) else np.float64(0)
    is_endless = math.isinf(low) or math.isinf(high)
    pending = np.zeros((_DEPTH, 3))  # the ends of each, and its integral
    pending[0] = (-math.isinf(low), math.isinf(high), 0) if is_endless else (low, high, 0)
    count, total, error, goal = int(low < high), 0.0, 0.0, -1.0
    for _ in range(_INTERVALS):
        if not count:
            return sign * total, error
        count -= 1
        start, end, whole = pending[count]
        middle, quarter, halves = (start + end) / 2, (end - start) / 4, np.zeros(2)
        for n in range(20):
            x = middle + quarter * (nodes[n % 10] + (1 if n >= 10 else -1))
            stretch = 1 / (1 - abs(x)) if is_endless else np.float64(1)
            value = _one(func(float(origin + x * stretch if is_endless else x), *_extra(args)))
            halves[n // 10] += quarter * weights[n % 10] * stretch**2 * value
        change = float(abs(halves.sum() - whole))
        if change <= goal or math.isnan(change):
            total, error = total + float(halves.sum()), error + change
        elif count + 2 > _DEPTH:
            break
        else:
            pending[count], pending[count + 1] = (
                (middle, end, halves[1]),
                (start, middle, halves[0]),
            )
            count += 2
        goal = goal if goal >= 0 else float(max(epsabs, epsrel * abs(halves.sum())) / 32)
    raise NotImplementedError("`quad` has not converged")
