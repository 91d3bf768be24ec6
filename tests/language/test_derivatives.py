"""`tr.jvp` and `tr.jacobian` agree with finite differences of the same functions in CPython."""

import cmath
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import treadle as tr


def slope(f, x, step=1e-3):
    """A central difference of the fourth order."""
    at = [np.array(f(x + n * step)) for n in (-2, -1, 1, 2)]
    return (at[0] - 8 * at[1] + 8 * at[2] - at[3]) / (12 * step)


def differences(f, x):
    units = np.eye(len(x))
    return np.stack([slope(lambda t, u=u: f(x + t * u), 0.0, 1e-4) for u in units], axis=-1)


@tr.kernel
def two_orders(out, xs, f):
    i = tr.index()

    def first(x):
        return tr.jvp(f, (x,), (1.0,))[1]

    value, tangent = tr.jvp(f, (xs[i],), (2.0,))
    out[i, 0] = value
    out[i, 1] = tangent
    out[i, 2] = tr.jvp(first, (xs[i],), (1.0,))[1]


def check_two_orders(run, f, xs, tolerance=1e-6):
    out = np.zeros((len(xs), 3, len(f(xs[0].item()))), xs.dtype)
    out = run(two_orders.over(len(xs)), out, xs, f)[0]
    for row, x in zip(out, xs.tolist(), strict=True):
        expected = f(x), 2 * slope(f, x), slope(lambda t: slope(f, t), x)
        assert_allclose(row, np.array(expected, xs.dtype), rtol=tolerance, atol=tolerance)


def circular(x):
    inverses = math.asin(x), math.acos(x), math.atan(x), math.atan2(x, 1 - x * x)
    return (math.sin(x), np.cos(x), math.tan(x), *inverses, np.sinc(x), math.degrees(x))


def hyperbolic(x):
    inverses = math.asinh(x), math.acosh(x + 2), math.atanh(x)
    return (math.sinh(x), math.cosh(x), math.tanh(x), *inverses, math.erf(x), math.erfc(x))


def exponential(x):
    y = x + 1
    logarithms = math.log(y), math.log2(y), math.log10(y), math.log1p(x), math.log(y, y + 1)
    return (math.exp(x), np.exp2(x), math.expm1(x), *logarithms, np.logaddexp(x, -2 * x))


def algebraic(x):
    y = x + 1
    powers = y**2.5, 2**x, y**y, y**-1, x**3, x**7, math.sqrt(y), np.cbrt(y), math.hypot(x, y, 2)
    return (*powers, -x / (y + 1), math.gamma(y), math.lgamma(x - 2.45))


def pieces(x):
    y = x * x + 3 * x + 0.093
    rests = y % 0.37, 5.23 % (x + 2), math.fmod(y, x - 2), math.remainder(7.3, x + 2), y // 0.37
    parts = math.modf(y)[0], math.frexp(y)[0], math.ldexp(y, 3), round(y, 1), math.floor(y) * x
    signs = abs(y), math.copysign(y, x - 0.1), min(y, 0.5), max(x, y), np.clip(y, -0.5, 1.0)
    return (*rests, *parts, *signs)


@pytest.mark.slow
@pytest.mark.parametrize("f", [circular, hyperbolic, exponential, algebraic, pieces])
def test_math_functions_have_first_and_second_derivatives(run, f):
    check_two_orders(run, f, np.array([-0.3, 0.0, 0.21, 0.7]))


@pytest.mark.slow
def test_float32_stays_float32(run):
    xs = np.array([-0.3, 0.0, 0.7], np.float32)
    check_two_orders(run, exponential, xs, 2e-5)
    assert (
        "float64"
        not in two_orders.over(3)
        .compile_for("cuda:sm_90", np.zeros((3, 3, 9), np.float32), xs, circular)
        .ir
    )


def complex_growth(z):
    return cmath.exp(z), cmath.log(z), cmath.sqrt(z), (z + 2) / (z * z + 3j)


def complex_circular(z):
    return cmath.sin(z), cmath.cosh(z), cmath.tan(z), abs(z) * z.conjugate(), cmath.phase(z)


def complex_inverses(z):
    return cmath.asin(z), cmath.atanh(z), cmath.asinh(z), cmath.rect(z.real, z.real - 0.5)


@pytest.mark.parametrize("f", [complex_growth, complex_circular, complex_inverses])
@pytest.mark.exhaustive
def test_complex_functions_on_and_off_the_real_axis(run, f):
    check_two_orders(run, f, np.array([0.5 + 0j, -0.4 + 0.7j]))


@pytest.mark.slow
def test_complex_powers(run):
    @tr.kernel
    def kernel(out, zs):
        out[tr.index()] = tr.jacobian(lambda z: z ** (2 * z), zs[tr.index()])

    zs = np.array([0.5, 1.5, -0.4 + 0.7j])
    expected = slope(lambda z: z ** (2 * z), zs)
    assert_allclose(run(kernel, np.zeros_like(zs), zs)[0], expected)


def test_the_derivative_of_lgamma_is_accurate(run):
    @tr.kernel
    def digamma(out, xs):
        out[tr.index()] = tr.jacobian(math.lgamma, xs[tr.index()])

    xs = np.array([-20.3, -0.5, 1e-8, 1.0, 11.9, 12.0, 1e9])
    assert_allclose(run(digamma, np.zeros(7), xs)[0], scipy.special.digamma(xs), rtol=1e-13)


@dataclass
class Table:
    values: np.ndarray

    def __call__(self, x):
        cell = int(x)
        return self.values[cell] + (x - cell) * (self.values[cell + 1] - self.values[cell])


def newton_root(x):
    guess = 1.0
    while True:
        better = (guess + x / guess) / 2
        if abs(better - guess) < 1e-15:
            return better
        guess = better


def flow(x):
    total, late = 0.0, 1.0
    for k in range(9):
        if k == 2:
            continue
        if k > 2 * x + 2:
            break
        total, late = total + late * k, late * x if k % 2 else total
    return total, newton_root(x), x * x if x > 1 else 3.0


def test_branches_and_loops(run):
    check_two_orders(run, flow, np.array([0.2, 0.9, 1.3, 2.7, 3.2]))


def test_objects_arrays_and_private_memory(run):
    def f(x, table, n):
        powers, other = tr.private(6, np.float64), tr.private(6, np.float64)
        powers[0] = other[0] = 1.0
        for k in range(1, n):
            other[k] = 2.0
            powers[k] = powers[k - 1] * x
        chosen = powers if x > 1 else other
        return chosen[n - 1] * table(x)

    @tr.kernel
    def kernel(out, xs, table):
        i = tr.index()
        out[i] = tr.jvp(f, (xs[i], table, 4), (1.0, None, 1))[1]

    table, xs = Table(np.array([1.0, 4.0, 2.0, 7.0])), np.array([0.5, 1.5, 2.25])
    expected = [slope(lambda x: (x**3 if x > 1 else 2) * table(x), x) for x in xs]
    assert_allclose(run(kernel, np.zeros(3), xs, table)[0], expected)


class State(NamedTuple):
    position: object
    mass: float


def test_structures_and_constants(run):
    def f(state, scale, z):
        return State(state.position * state.mass * scale, 3), z * z

    @tr.kernel
    def kernel(out, x):
        state = State(np.array([x, 2 * x]), x)
        value, (moved, dz) = tr.jvp(f, (state, x, x + 1j), (((1.0, 0.5), 2.0), None, 1j))
        out[:2] = moved.position
        out[2], out[3], out[4] = moved.mass, dz, value[0].position[0]

    out = run(kernel.over(1), np.zeros(5, complex), 3.0)[0]
    assert_allclose(out, [27, 40.5, 0, 2j * (3 + 1j), 27])


def test_nested_derivatives_keep_their_variables_apart(run):
    @tr.kernel
    def kernel(out, x):
        out[0] = tr.jacobian(lambda a: a * tr.jacobian(lambda b: a + b, a), x)
        out[1] = tr.jacobian(lambda a: a * x, x)
        out[2] = tr.jacobian(lambda a: tr.jacobian(lambda b: tr.jacobian(math.sin, b), a), x)
        out[3] = tr.jacobian(lambda a: math.sqrt(max(a - 5, 0.0)) + a**0, x)
        out[4] = tr.jacobian(lambda a: a * a, 4)

    assert_allclose(run(kernel.over(1), np.zeros(5), 3.0)[0], [1, 3, -math.cos(3), 0, 8])


def lorenz(y):
    return 10 * (y[1] - y[0]), y[0] * (28 - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]


def diffusion(y):
    change = np.zeros(len(y))
    for _ in range(2):
        for k in range(1, len(y) - 1):
            change[k] += y[k - 1] - 2 * y[k] * math.sin(y[k + 1])
        y = y + 0.1 * change * np.sum(y)
    return y


def spread(y):
    return np.cos(np.arange(20) * y[0]) * y[1]


def solved(y):
    return np.linalg.solve(np.array([[y[0], 2.0], [y[1], y[0] * y[1]]]), y) / np.linalg.norm(y)


def energy(y):
    return np.sum(y[1:] * y[:-1] ** 2)


@tr.kernel
def jacobians(out, ys, f, n: tr.Const):
    i = tr.index()
    out[i] = tr.jacobian(f, tr.vector(ys[i], n))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("f", "n"),
    [(lorenz, 3), (diffusion, 6), (diffusion, 40), (spread, 2), (solved, 2), (energy, 17)],
)
def test_jacobians(run, f, n):
    ys = np.random.default_rng(0).uniform(-1, 1, (5, n))
    expected = np.array([differences(f, y) for y in ys])
    out = run(jacobians.over(5), np.zeros_like(expected), ys, f, n)[0]
    assert_allclose(out, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("n", [3, 18])
def test_hessians(run, n):
    ys = np.random.default_rng(1).uniform(-1, 1, (2, n))
    expected = [differences(lambda y: differences(energy, y), y) for y in ys]
    out = run(jacobians.over(2), np.zeros((2, n, n)), ys, lambda y: tr.jacobian(energy, y), n)[0]
    assert_allclose(out, expected, atol=1e-6)


def test_a_small_jacobian_costs_what_a_hand_written_one_does():
    @tr.kernel
    def by_hand(out, ys):
        x, y, z = tr.vector(ys[tr.index()], 3)
        out[tr.index()] = np.array([[-10, 10, 0], [28 - z, -1, -x], [y, x, -8 / 3]])

    def arithmetic(compiled):
        return sum(compiled.asm.count(f"{name}.") for name in ("add", "sub", "mul", "fma", "neg"))

    arrays = np.zeros((5, 3, 3)), np.zeros((5, 3))
    derived = jacobians.over(5).compile_for("cuda:sm_90", *arrays, lorenz, 3)
    assert arithmetic(derived) <= arithmetic(by_hand.over(5).compile_for("cuda:sm_90", *arrays))


def stores(x, out):
    out[0] = x
    return out[0]


def may_store(x, out):
    own = tr.private(1, np.float64)
    chosen = own if x > 0 else out
    chosen[0] = x
    return chosen[0]


def adds(x, out):
    return tr.atomic_add(out, 0, x)


def takes_bits(x, out):
    return tr.bitcast(tr.bitcast(x, np.int64), np.float64)


def assembles(x, out):
    return tr.inline_ptx("mov.f64 $0, $1;", np.float64, x)


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (stores, "a store to an array from outside"),
        (may_store, "a store to what may be an array from outside"),
        (adds, "an atomic"),
        (takes_bits, "the bits of a number"),
        (assembles, "inline PTX"),
    ],
)
def test_what_has_no_derivative_is_refused(f, cause):
    @tr.kernel
    def kernel(out):
        out[1] = tr.jvp(f, (out[1], out), (1.0, None))[1]

    with pytest.raises(tr.CompileError, match=f"cannot differentiate {cause}"):
        kernel.over(1).compile_for("cuda:sm_90", np.zeros(2))


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda x: tr.jvp(abs, x, 1.0), "takes a tuple of arguments"),
        (lambda x: tr.jvp(abs, (x,), ()), r"1 argument\(s\) and 0 tangent"),
        (lambda x: tr.jvp(sum, ((x, x),), (1.0,)), "cannot be the tangent of a tuple of 2"),
        (lambda x: tr.jvp(sum, (np.ones(3),), (np.ones(2),)), "sizes 3 and 2 differ"),
        (lambda x: tr.jacobian(lambda y: None, x), "must be a number, not None"),
    ],
)
def test_bad_arguments_are_explained(use, cause):
    @tr.kernel
    def kernel(out):
        use(out[0])

    with pytest.raises(tr.CompileError, match=cause):
        kernel.over(1)(np.zeros(2))
