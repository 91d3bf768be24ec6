"""Software float64 has the bits of the hardware's, and the host and `fastmath` can spare it."""

import math
from fractions import Fraction

import numpy as np
import pytest
import scipy.special

import treadle as tr
from treadle.backends.opencl import software
from treadle.language.primitives import operation

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EDGES = [0.0, 5e-324, 2.0**-1022, 2.0**-149, 2.0**-25, 0.5, 1.0, 1.5, 2.5, 3.0, 65520.0, 2.0**52]
EDGES += [2.0**63, 2.0**128, 1.7976931348623157e308, math.inf, math.nan]


def hard_numbers(rows, count=60_000):
    """Any bits, neighbouring exponents, and the runs of zeros and ones that make ties."""
    random = np.random.default_rng(1)
    bits = random.integers(0, 2**64, (rows, count), np.uint64)
    runs = (np.uint64(1) << random.integers(0, 53, bits.shape, np.uint64)) - np.uint64(1)
    bits = np.choose(random.integers(0, 3, bits.shape), [bits, bits | runs, bits & ~runs])
    centre = random.choice([0, 30, 511, 880, 1023, 1023, 1023, 1070, 1535, 2040], count)
    exponents = np.clip(
        centre
        + random.integers(-1, 2, bits.shape)
        * random.integers(0, 60, bits.shape) ** random.integers(0, 2, count),
        0,
        2046,
    )
    near = bits & ~np.uint64(2047 << 52) | exponents.astype(np.uint64) << np.uint64(52)
    edges = np.array([*EDGES, *np.nextafter(EDGES, 0)])
    grid = np.reshape(np.meshgrid(*[[*edges, *-edges][:: rows - 1 or 1]] * rows), (rows, -1))
    return np.hstack([np.where(np.arange(count) % 4, near, bits).view(float), grid])


@tr.kernel
def each(out, function, x):
    i = tr.index()
    for n, result in tr.unroll(enumerate(function(*[row[i] for row in x]))):
        out[n, i] = result


def mapped(device, function, count, x, dtype=float):
    out = tr.zeros((count, x.shape[1]), dtype, device=device)
    each.over(x.shape[1])(out, function, tr.to(tuple(x), device))
    return tr.to(out, "cpu")


def assert_same_bits(found, expected):
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[found == found].all()


def test_arithmetic_is_rightly_rounded(apple):
    def arithmetic(a, b):
        rounded = np.floor(a), np.ceil(a), np.trunc(a), np.rint(a), np.float32(a), np.float16(a)
        exact = np.fmod(a, b), np.nextafter(a, b), np.copysign(a, b), a < b, a <= b, a == b
        return a + b, a - b, a * b, a / b, np.sqrt(a), *rounded, *exact

    x = hard_numbers(2)
    expected = np.array(arithmetic(*x), float)
    assert_same_bits(mapped(apple, arithmetic, len(expected), x), expected)


def test_a_fused_product_is_rounded_once(apple):
    def exactly(a, b, c):
        if not (math.isfinite(a) and math.isfinite(b) and a and b):
            return a * b + c
        if not math.isfinite(c):
            return c
        total = Fraction(a) * Fraction(b) + Fraction(c)
        return (
            float(total) if abs(total) < 2**1024 - 2**970 else math.inf * (1 if total > 0 else -1)
        )

    x = hard_numbers(3, 20_000)
    x[2, :10_000] = (
        -x[0, :10_000] * x[1, :10_000] * np.resize([1, 1 + 2**-52, 2.0**-53, -(2.0**53), 1], 10_000)
    )
    found = mapped(apple, lambda a, b, c: (operation("fma", a, b, c),), 1, x)[0]
    assert_same_bits(found, np.array([exactly(*numbers) for numbers in x.T.tolist()]))


def test_integers_and_float32_convert_and_divide_as_numpy_does(apple):
    whole = np.random.default_rng(2).integers(-(2**63), 2**63, (1, 9000)) >> np.arange(9000) % 64
    found = mapped(apple, lambda n: (np.float64(n), np.float64(np.uint64(n))), 2, whole)
    assert_same_bits(found, np.vstack([whole.astype(float), whole.astype(np.uint64).astype(float)]))
    x = whole / 3
    assert (mapped(apple, lambda a: (np.int64(a),), 1, x, int) == x.astype(int)).all()
    x = whole.view(np.float32).reshape(2, -1)
    found = mapped(apple, lambda a, b: (np.float64(a), a / b, np.sqrt(a)), 3, x)
    assert_same_bits(found, np.array([x[0], x[0] / x[1], np.sqrt(x[0])], float))


def test_math_functions_are_as_accurate_as_on_other_devices(apple):
    def functions(a, b):
        hyperbolic = np.sinh(a), np.cosh(a), np.arcsinh(a), np.arccosh(a), np.arctanh(a)
        others = np.cbrt(a), np.hypot(a, b), np.exp(a), np.sin(a), np.power(a, b)
        return *hyperbolic, *others, scipy.special.gamma(a), scipy.special.gammaln(abs(a))

    random = np.random.default_rng(3)
    usual = random.uniform(-1, 1, (2, 3000)) * random.choice([1, 3, 30, 170, 712], 3000)
    x = np.hstack([hard_numbers(2, 1000), usual, [np.arange(-20, 20, 0.5)] * 2])
    found, expected = mapped(apple, functions, 12, x), np.array(functions(*x))
    np.testing.assert_allclose(found[:10], expected[:10], 5 * 2.0**-52, 1e-322)
    usual = ~(abs(x[0]) < 1e-308) | (x[0] == 0)  # SciPy's logarithm overflows for the others.
    np.testing.assert_allclose(found[10:, usual], expected[10:, usual], 4e-15, 1e-15)
    assert (
        mapped(apple, lambda a: (math.gamma(a),), 1, np.arange(1.0, 21)[None])[0]
        == [math.factorial(n) for n in range(20)]
    ).all()
    x = x[:, np.isfinite(x[0]) & (x[1] != 0)]
    found = mapped(apple, lambda a, b: (math.remainder(a, b),), 1, x)[0]
    assert_same_bits(found, np.array([math.remainder(*pair) for pair in x.T.tolist()]))


def test_the_host_computes_anew_for_each_launch(apple, settled):
    @tr.kernel
    def decay(x, dt, tau, n):
        x[tr.index()] = math.exp(-dt / tau) + n / 3 if dt < tau else int(dt * 2)

    x = tr.zeros(5, np.float32, device=apple)
    settled(lambda: decay(x, 1.0, 2.0, 1))
    for dt, tau, n in [(0.25, 3.0, 7), (9.7, 1.0, 0), (-900.0, 1.0, 0)]:
        decay(x, dt, tau, n)
        assert x[4].item() == np.float32(np.exp(-dt / tau) + n / 3 if dt < tau else int(dt * 2))


def test_fastmath_leaves_arrays_of_float64_alone(apple):
    @tr.kernel(fastmath=True)
    def both(single, double):
        i, total = tr.index(), 0.0
        for n in range(1, i + 2):
            total += 1 / n if n % 3 else math.sqrt(n)
        single[i], double[i] = total, double[i] / 3

    single, double = tr.to((np.zeros(50, np.float32), np.arange(50.0)), apple)
    both(single, double)
    n = np.arange(1, 51)
    np.testing.assert_allclose(tr.to(single, "cpu"), np.where(n % 3, 1 / n, n**0.5).cumsum(), 1e-6)
    np.testing.assert_allclose(tr.to(double, "cpu"), np.arange(50.0) / 3, 1e-15)


def sums(x, z, large):
    return x.sum(), x.reshape(-1, 4).mean(axis=0), x @ x, z.sum(), large.sum()


@pytest.fixture
def costs(monkeypatch):
    """The float64 operations of the kernels that are compiled."""
    found = []
    monkeypatch.setattr(software, "_warn", lambda k: found.extend(software._costs(k.region)))
    return found


def test_sums_of_float32_are_accurate_without_float64(apple, costs):
    x = np.full(1 << 22, 0.1, np.float32)
    z, large = x[:5000] * np.complex64(1 + 3j), x[:5000].copy()
    large[77] = np.inf
    found = tr.to(tr.jit(sums)(*tr.to((x, z, large), apple)), "cpu")
    for own, exact in zip(found, sums(x.astype(float), z.astype(complex), large), strict=True):
        np.testing.assert_allclose(own, exact, 4e-7)
    assert not costs


@tr.jit
def totals(x, rows):
    total, least, bins, long = 0.5, np.float32(9), np.zeros(3, np.float32), np.zeros(1, np.float32)
    for i in tr.prange(len(x)):
        total += x[i]
        least = min(least, x[i])
        bins[i % 3] += x[i]
    for i in tr.prange(len(rows)):
        for number in rows[i]:
            long[0] += number
    return total, least, bins, long


def test_totals_of_float32_are_accurate_without_float64(apple, costs):
    x = np.full(3 << 18, 0.1, np.float32)
    total, least, bins, long = tr.to(totals(*tr.to((x, x.reshape(3, -1)), apple)), "cpu")
    exact = x.sum(dtype=float)
    np.testing.assert_allclose([total - 0.5, *(3 * bins), *long], exact, 2e-7)
    assert least == x[0] and not costs


def test_the_totals_of_many_groups_meet(apple):
    @tr.kernel
    def summarise(sums, most, x):
        i, j = tr.index()
        sums[0] += x[i, j]
        sums[1] -= 1
        most[0] = max(most[0], int(x[i, j]) << 33)

    for shape in ((700, 300), (3, 100), (257, 256)):
        x = np.random.default_rng(0).integers(0, 2**20, shape).astype(float)
        given = tr.to((np.zeros(2), np.zeros(1, int), x), apple)
        for _ in range(2):
            summarise.over(shape)(*given)
        sums, most, _ = tr.to(given, "cpu")
        assert [*sums, *most] == [2 * x.sum(), -2 * x.size, int(x.max()) << 33]


def loss(w, x):
    return (np.tanh(x @ w) ** 2).mean() + 3 * (w * w).sum()


def test_sums_of_float32_have_their_gradients_without_float64(apple, costs):
    random = np.random.default_rng(0)
    w, x = random.random(50, np.float32) / 50, random.random((70, 50), np.float32)
    value, gradient = tr.to(tr.value_and_grad(loss)(*tr.to((w, x), apple)), "cpu")
    y = np.tanh(x @ w.astype(float))
    np.testing.assert_allclose(value, loss(w.astype(float), x), 1e-6)
    np.testing.assert_allclose(gradient, (2 * y * (1 - y * y)) @ x / len(x) + 6 * w, 1e-5)
    assert not costs
