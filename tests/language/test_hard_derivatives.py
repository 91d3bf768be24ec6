"""Derivatives at zeros, knots, ties and extremes, against mpmath."""

import cmath
import functools
import math
from math import inf, nan
from types import SimpleNamespace

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as tr

# Each function here takes `math`, or this.
EXACT = SimpleNamespace(
    **vars(mp)
    | {
        "exp2": lambda x: 2**x,
        "log2": lambda x: mp.log(x, 2),
        "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
        "gamma": lambda x: mp.gamma(min(max(x, -200.5), 200)),
        "lgamma": lambda x: mp.loggamma(x).real,
        "erfc": lambda x: mp.erfc(min(max(x, -40), 40)),
    }
)
PRECISIONS = pytest.mark.parametrize("dtype", [np.float64, np.float32])
# The interpreter lowers a derivative afresh for each point, so it gets the tests with few.
COMPILED = pytest.mark.parametrize("kernel", ["compiled"], indirect=True)


@pytest.fixture
def derivatives(kernel, run):
    """`derivatives(functions, xs)` has axes for the order from 0, the function and the point."""

    @kernel
    def differentiate(out, functions, xs, seed, order: tr.Const):
        i = tr.index()

        def values(x):
            return tuple(f(math, x) for f in functions)

        out[0, :, i], out[1, :, i] = tr.jvp(values, (xs[i],), (seed,))
        if order == 2:
            out[2, :, i] = tr.jacobian(lambda x: tr.jacobian(values, x), xs[i])

    def find(functions, xs, order=1, seed=1.0):
        xs = np.asarray(xs)
        out = np.zeros((order + 1, len(functions), len(xs)), xs.dtype)
        return run(differentiate.over(len(xs)), out, tuple(functions), xs, seed, order)[0]

    return find


@functools.cache
def reference(f, x):
    """Two central differences with digits to spare, or None where `f` is not smooth and real."""
    with mp.workprec(400 + 2 * abs(math.frexp(abs(x))[1])):
        x = mp.mpmathify(x)
        step, is_real = mp.ldexp(min(abs(x), 1) or 1, -90), isinstance(x, mp.mpf)
        try:
            low, middle, high = (f(EXACT, x + n * step) for n in (-1, 0, 1))
        except (ValueError, ZeroDivisionError):
            return None
        rise, bend = high - low, high - 2 * middle + low
        is_smooth = abs(bend) <= 2**-20 * abs(rise)
        if x == 0:
            is_smooth = abs(rise) < 2**20 * step and abs(bend) < 2**20 * step**2
        if (
            not is_smooth
            or not mp.isfinite(rise)
            or (is_real and mp.im(low) ** 2 + mp.im(high) ** 2)
        ):
            return None
        return [(float if is_real else complex)(d) for d in (rise / (2 * step), bend / step**2)]


def straight(m, x):
    """Its second derivative is zero, as the difference of two terms of about `1 / x`."""
    return m.hypot(x, x / 2)


def check(functions, xs, found, order, rtol, atol):
    """Points count if the kernel's value is finite, and its type holds the derivative."""
    bad, checked, most = [], 0, float(np.finfo(xs.dtype).max)
    for n, f in enumerate(functions):
        for x, value, got in zip(xs.tolist(), found[0, n], found[order, n].tolist(), strict=True):
            right = reference(f, x) if np.isfinite(value) else None
            right = right and right[order - 1]
            if right is not None and abs(right) < most / 4:
                checked += 1
                scale = 1 / min(abs(x), 1) if f is straight and order == 2 else 1
                if not abs(got - right) <= rtol * abs(right) + atol * scale:
                    bad.append((n, x, got, right))
    assert checked > len(functions) * len(xs) / 5
    assert not bad


def extremes(dtype):
    limits = np.finfo(dtype)
    edge = math.log(limits.max)
    sizes = [limits.tiny * 4, limits.tiny**0.5, limits.eps, 0.3, 1 - limits.epsneg, 1 + limits.eps]
    sizes += [2, 5.5, 19, edge / 2 + 1, edge - 1, edge + 1, limits.max**0.5 * 4, limits.max / 4]
    return np.array([0, *sizes, *np.negative(sizes)], dtype)


def named(*names, module=math):
    pairs = [(getattr(module, name), getattr(EXACT, name)) for name in names]
    return [lambda m, x, f=f, exact=exact: exact(x) if m is EXACT else f(x) for f, exact in pairs]


FAMILIES = {
    "circular": named("sin", "cos", "tan", "asin", "acos", "atan"),
    "hyperbolic": named("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    "exponential": named("exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    "special": named("erf", "erfc", "gamma", "lgamma"),
    "of two numbers": [
        lambda m, x: m.atan2(x, 3.0),
        lambda m, x: m.atan2(-0.5, x),
        lambda m, x: m.hypot(x, 2.0),
        straight,
        lambda m, x: 3 / x,
        lambda m, x: x / (2 + x),
        lambda m, x: 0.5**x,
    ],
    "powers": [
        lambda m, x: m.sqrt(x),
        lambda m, x: m.cbrt(x),
        lambda m, x: x**5,
        lambda m, x: x**-2.0,
        lambda m, x: x**2.5,
        lambda m, x: x**0.25,
    ],
}


@pytest.mark.slow
@PRECISIONS
@pytest.mark.parametrize("family", FAMILIES)
@COMPILED
def test_every_function_at_its_extremes(derivatives, family, dtype):
    functions, xs, limits = FAMILIES[family], extremes(dtype), np.finfo(dtype)
    if family == "special":  # mpmath takes seconds for a thousand digits of these.
        xs = np.sign(xs) * np.clip(abs(xs), 1e-30, 1e30)
    found = derivatives(functions, xs, order=2)
    check(functions, xs, found, 1, 1000 * limits.eps, 1e-90 + limits.tiny)
    check(functions, xs, found, 2, 4000 * limits.eps, 8 * limits.eps)


SATURATING = {
    "switches": [
        lambda m, x: 1 / (1 + m.exp(-x)),
        lambda m, x: 1 / (m.exp((x - 0.5) / 0.025) + 1),
        lambda m, x: (1 + m.exp(-10 * x)) ** -1.0,
        lambda m, x: (1 + 2**x) ** -2.5,
        lambda m, x: m.exp(-m.exp(x)),
        lambda m, x: m.atan(m.exp(x)),
        lambda m, x: m.tanh(m.sinh(x)),
        lambda m, x: m.atan2(1.0, m.exp(3 * x)),
    ],
    "peaks": [
        lambda m, x: x**3 / (m.exp(x + 0.125) - 1),
        lambda m, x: x**3 / m.expm1(2 * x + 0.25),
        lambda m, x: 1 / m.cosh(x) ** 2,
        lambda m, x: (1 / m.cosh(3 * x)) ** 2,
        lambda m, x: m.exp(x) / (1 + m.exp(x)) ** 2,
        lambda m, x: 1 / (m.exp(x) + m.exp(-x)),
        lambda m, x: 1 / (1 + x**4 * x**4 * x**4 * x**4),
    ],
    "roots of what underflows": [
        lambda m, x: m.sqrt(m.exp(-x * x)),
        lambda m, x: m.sqrt(m.exp(-abs(x)) * m.exp(-abs(x)) / 3),
        lambda m, x: m.sqrt(1 / (1 + m.exp(x))),
        lambda m, x: m.erfc(x) ** 0.75,
    ],
    "values near overflow": [
        lambda m, x: m.log(1 + m.exp(10 * x)),
        lambda m, x: m.log1p(m.exp(10 * x)),
        lambda m, x: m.exp(10 * x) / (1 + m.exp(10 * x)) + x,
        lambda m, x: m.log(m.cosh(10 * x)),
    ],
}


@PRECISIONS
@pytest.mark.parametrize("family", SATURATING)
@COMPILED
def test_overflow_and_underflow_on_the_way(derivatives, family, dtype):
    """Just short of overflow, a tangent overflows before its value does."""
    limits, functions = np.finfo(dtype), SATURATING[family]
    edge = math.log(limits.max)
    sizes = [(edge + shift) / rate for rate in (1, 2, 3, 10, 40) for shift in (-0.4, 1)] + [1, 1e4]
    xs = np.array([0, *sizes, *np.negative(sizes)], dtype)
    found = derivatives(functions, xs)
    check(functions, xs, found, 1, 4000 * limits.eps, 100 * limits.eps**2 + 1e-99)


@COMPILED
def test_second_derivatives_pass_an_overflow(derivatives):
    functions, xs = (
        SATURATING["switches"][:3],
        np.array([-1e4, -710, -709.5, -70.9, 0.3, 17.9, 800]),
    )
    check(functions, xs, derivatives(functions, xs, order=2), 2, 1e-10, 1e-60)


def hill(m, x):
    return 1 / (1 + (2 / x) ** 1.0)


AT_ZERO = [
    # These must be found.
    (lambda m, x: m.exp(-1 / (x * x)), 0, True),
    (lambda m, x: 1 / m.expm1(3 / x), 0, True),
    (lambda m, x: x * m.sqrt(x), 0, True),
    (lambda m, x: x / (1 + m.sqrt(x)), 1, True),
    (lambda m, x: m.sqrt(x * float(x > 1)), 0, True),
    (lambda m, x: float(x > 1) * m.sqrt(x), 0, True),
    (lambda m, x: m.sqrt(max(x - 1, 0.0)), 0, True),
    (lambda m, x: max(m.sqrt(x), 1.0), 0, True),
    (lambda m, x: m.cbrt(x if x > 1 else 0.0), 0, True),
    (lambda m, x: m.cos(m.sqrt(x * x + (2 * x) ** 2)) + x, 1, True),
    (lambda m, x: m.sqrt(-x * -1), inf, True),
    (lambda m, x: m.sqrt(-x), -inf, True),
    (lambda m, x: x**x, -inf, True),
    # These may be NaN.
    (lambda m, x: m.cos(m.sqrt(x)), -0.5, False),
    (lambda m, x: m.sqrt(x) ** 2, 1, False),
    (lambda m, x: m.sqrt(x * x), 1, False),
    (lambda m, x: m.cbrt(x**3), 1, False),
    (lambda m, x: (x**5.0) ** 0.2, 1, False),
    (lambda m, x: m.sqrt(1 - m.cos(x)), 0.5**0.5, False),
    (lambda m, x: m.acos(m.cos(x)), 1, False),
    (lambda m, x: m.sqrt(m.exp(x) - 1 - x), 0.5**0.5, False),
    (lambda m, x: (1 + m.sqrt(x)) ** m.sqrt(x), 1, False),
    (lambda m, x: m.exp(m.log(x)), 1, False),
    (lambda m, x: 1 / (1 + m.exp(-m.log(x))), 1, False),
    (lambda m, x: m.atan(1 / x), -1, False),
    (lambda m, x: 1 / m.gamma(x), 1, False),
    (lambda m, x: 1 / (1 + (1 / x if x < 1 else x)), 1, False),
    (hill, 0.5, False),
]


@pytest.mark.slow
def test_zero_times_infinity_is_right_or_nan(derivatives):
    found = derivatives([f for f, *_ in AT_ZERO], [0.0])[1, :, 0]
    for n, (got, (_, right, is_found)) in enumerate(zip(found, AT_ZERO, strict=True)):
        assert got == pytest.approx(right) or (not is_found and np.isnan(got)), n


@pytest.mark.slow
def test_a_seed_of_zero_contributes_zero(derivatives):
    functions = [f for f, *_ in AT_ZERO[13:]] + FAMILIES["exponential"] + FAMILIES["hyperbolic"]
    functions += [lambda m, x: x * m.log(x), lambda m, x: m.sin(1 / x), lambda m, x: x / x]
    assert not derivatives(functions, [0.0, 1.0, -1.0, 1000.0], seed=-0.0)[1].any()


def test_second_derivatives_at_the_origin_are_not_made_up(derivatives):
    functions = [
        lambda m, x: m.cos(m.hypot(x, 0.0)),
        lambda m, x: m.cos(m.sqrt(x * x + 0 * x * (0 * x))),
        lambda m, x: m.cos(np.linalg.norm(np.array([x, 0.0]))),
    ]
    found = derivatives(functions, [0.0], order=2)[2]
    assert (np.isnan(found) | (found == -1)).all()


def tanks(y):
    return np.sqrt(np.maximum(y, 0.0) * 4)


def roots_of_squares(y):
    return np.sqrt(y * y + 0.0 * y[0]) + np.sqrt(np.abs(y) ** 2)


def in_a_loop(y):
    out, total = np.zeros_like(y), 0.0
    for k in range(len(y)):
        total += max(y[k], 0.0) if y[k] != 0 else 0.0
        out[k] = math.sqrt(total)
    return out


@pytest.mark.slow
@pytest.mark.parametrize("n", [4, 17])
def test_exact_zeros_stay_so_in_memory_and_loops(kernel, run, n):
    @kernel
    def jacobians(out, ys, n: tr.Const):
        y = tr.vector(ys, n)
        out[0], out[1] = tr.jacobian(tanks, y), tr.jacobian(in_a_loop, y)
        out[2] = tr.jacobian(roots_of_squares, y)

    y = np.array([-1, 0, 4, *[0] * (n - 3)], float)
    first, second, third = run(jacobians.over(1), np.zeros((3, n, n)), y, n)[0]
    assert_array_equal(first, np.diag([0, inf, 0.5, *[inf] * (n - 3)]))
    assert_array_equal(second, np.outer(np.arange(n) >= 2, np.arange(n) == 2) / 4)
    assert_array_equal(third, np.diag([-2, nan, 2, *[nan] * (n - 3)]))


def test_a_dose_of_zero_has_gradients_for_the_parameters(kernel, run):
    def responses(p):
        middle, slope, dose = p
        return 1 / (1 + (middle / dose) ** slope), dose**slope / (middle**slope + dose**slope)

    @kernel
    def fit(out, p):
        out[:] = tr.jacobian(responses, tr.vector(p, 3))

    assert not run(fit.over(1), np.ones((2, 3)), np.array([2, 1.5, 0]))[0][:, :2].any()


def test_lengths_at_the_origin(kernel, run):
    def drag(v):
        speeds = np.linalg.norm(v), math.sqrt(v @ v), (v[0] ** 2 + v[1] ** 2) ** 0.5, np.std(v)
        speeds += (math.hypot(v[0], v[1]), abs(complex(v[0], v[1])), math.dist(v, (0, 0)))
        speeds += (np.linalg.norm(v, 3),)
        return np.array([v[0] * speed + math.cos(speed) + 3 * v[1] for speed in speeds])

    @kernel
    def slopes(out, v):
        out[:] = tr.jacobian(drag, tr.vector(v, 2))

    assert_array_equal(run(slopes.over(1), np.ones((8, 2)), np.zeros(2))[0], [[0, 3]] * 8)


@pytest.mark.slow
def test_kinks_ties_and_infinite_arguments(derivatives):
    cases = [
        (lambda m, x: abs(x), [1, -1, 1, 1, -1]),
        (lambda m, x: max(x, 0.0) + 10 * min(1.0, x), [11, 11, 1, 1, 10]),
        (lambda m, x: np.clip(x, 0.0, 1.0), [1, 1, 1, 0, 0]),
        (lambda m, x: np.logaddexp(x, x), [1] * 5),
        (lambda m, x: np.logaddexp(x, 0.0), [0.5, 0.5, 1 / (1 + math.exp(-1)), 1, 0]),
        (lambda m, x: m.hypot(x, 1.0), [0, 0, 0.5**0.5, 1, -1]),
        (lambda m, x: m.atan2(1.0, x), [-1, -1, -0.5, 0, 0]),
        (lambda m, x: m.tanh(x), [1, 1, math.cosh(1) ** -2, 0, 0]),
        (lambda m, x: 1 / (1 + m.exp(-x)), [0.25, 0.25, 0.25 / math.cosh(0.5) ** 2, 0, 0]),
        (lambda m, x: np.sinc(min(abs(x), 1.0)), [0, 0, -1, 0, 0]),
        (lambda m, x: np.median(np.array([x, x, 0.0])), [1] * 5),
    ]
    found = derivatives([f for f, _ in cases], [0.0, -0.0, 1.0, inf, -inf])[1]
    assert_allclose(found, [right for _, right in cases], atol=1e-15)


def test_rests_and_parts_at_their_jumps(derivatives):
    functions = [
        lambda m, x: x % 1.0,
        lambda m, x: m.fmod(x, 1.0),
        lambda m, x: m.remainder(x, 2.0),
        lambda m, x: m.modf(x)[0] + m.modf(x)[1],
        lambda m, x: m.ldexp(*m.frexp(x)),
        lambda m, x: np.nan_to_num(x) + round(x, 1) + np.sign(x) + np.heaviside(x, 0.5),
        lambda m, x: m.copysign(x, x) + m.ulp(x),
    ]
    assert (derivatives(functions, [0.0, 1.0, -1.0, 2.0, 1e-300, 1e300])[1] == 1).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    [
        ("exp", "log", "sqrt", "sin", "cos", "tan", "tanh"),
        ("asin", "acos", "atan", "asinh", "acosh", "atanh", "sinh"),
    ],
)
@COMPILED
def test_complex_functions_at_their_extremes(derivatives, names):
    parts = [1e-30, -30.5, 800.0, -1e160]
    zs = np.array([complex(x, y) for x in parts for y in parts])
    found = derivatives(named(*names, module=cmath), zs)
    check(named(*names), zs, found, 1, 1e-12, 1e-100)


KNOTS = np.array([0.0, 1.0, 3.0, 4.0])


def test_interp_at_its_knots(kernel, run):
    def read(v):
        return np.interp(v[0], KNOTS, np.array([1.0, v[1], 7.0, v[2]]))

    @kernel
    def slopes(out, points):
        out[tr.index()] = tr.jacobian(read, tr.vector(points[tr.index()], 3))

    points = np.array([[x, 3, 9] for x in (-1, 0, 1, 3, 4, 5)] + [[3, 3, inf], [1, 3, nan]], float)
    found = run(slopes.over(8), np.zeros((8, 3)), points)[0]
    right = [
        [0, 0, 0],
        [2, 0, 0],
        [2, 1, 0],
        [2, 0, 0],
        [2, 0, 1],
        [0, 0, 1],
        [inf, 0, 0],
        [2, 1, 0],
    ]
    assert_array_equal(found, right)


@pytest.mark.slow
@pytest.mark.parametrize(("n", "dtype"), [(2, complex), (4, float), (6, float)])
@COMPILED
def test_the_determinant_of_a_singular_matrix(kernel, run, n, dtype):
    @kernel
    def slopes(out, matrices, direction, n: tr.Const):
        a, b = tr.vector(matrices[tr.index()], (n, n)), tr.vector(direction, (n, n))

        def first(t):
            return tr.jvp(lambda t: np.linalg.det(a + t * b), (t,), (1.0,))[1]

        out[tr.index()] = tr.jvp(first, (0.0,), (1.0,))

    random = np.random.default_rng(n)
    unit = 1 + 2j if dtype is complex else 1
    direction = random.normal(size=(n, n)).astype(dtype)
    matrices = [
        random.normal(size=(n, rank)) @ random.normal(size=(rank, n)) for rank in range(n + 1)
    ]
    matrices += [matrices[-1] * (np.arange(n) >= zeros) for zeros in (1, 2)]
    matrices = np.array(matrices) * unit
    found = run(
        slopes.over(len(matrices)), np.zeros((len(matrices), 2), dtype), matrices, direction, n
    )
    for matrix, got in zip(matrices, found[0], strict=True):
        with mp.workdps(300):
            a, b, step = mp.matrix(matrix.tolist()), mp.matrix(direction.tolist()), mp.mpf(1e-20)
            low, high = (mp.det(a + t * b) for t in (-step, step))
            middle = (mp.det(a - step**2 * b) + mp.det(a + step**2 * b)) / 2
            right = (high - low) / (2 * step), (high - 2 * middle + low) / step**2
        assert_allclose(got, list(map(complex, right)), rtol=1e-10, atol=1e-10)
