"""Arithmetic and promotion give what CPython and NumPy 2 do, apart from the listed departures."""

import math
import re

import numpy as np
import pytest
from oracle import ITEMS, assert_as_python, tabulated

import treadle as tr

SIGNED = [np.int8, np.int16, np.int32, np.int64]
UNSIGNED = [np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [np.float32, np.float64]


def pairs(values, dtype):
    return [grid.ravel() for grid in np.meshgrid(*[np.array(values, dtype)] * 2)]


def extremes(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return sorted({low, low + 1, max(low, -9), max(low, -1), 0, 1, 4, 9, high // 2 + 1, high})


def quotient_and_rest(i, a, b):
    return a[i] // b[i], a[i] % b[i], *divmod(a[i], b[i])


@pytest.mark.parametrize("dtype", SIGNED)
def test_division_floors(run, dtype):
    a, b = np.array([-9, 9], dtype), np.array([4, -4], dtype)
    table = tabulated(run, quotient_and_rest, a, b, columns=4, items=2)
    assert table.tolist() == [[-3, 3, -3, 3], [-3, -3, -3, -3]]


@pytest.mark.parametrize("dtype", SIGNED)
def test_a_zero_divisor_raises_and_the_least_integer_wraps(run, dtype):
    @tr.kernel
    def divide(out, rest, a, b):
        i = tr.index()
        out[i], rest[i] = a[i] // b[i], a[i] % b[i]

    a, b = np.full(ITEMS, np.iinfo(dtype).min, dtype), np.full(ITEMS, -1, dtype)
    b[-1] = 0
    with pytest.raises(ZeroDivisionError):
        run(divide, np.ones_like(a), np.ones_like(a), a, b)
    b[-1] = -1
    out, rest, *_ = run(divide, np.ones_like(a), np.ones_like(a), a, b)
    assert (out == a).all() and not rest.any()


@pytest.mark.parametrize("options", [{}, {"checks": False}])
def test_integer_division_by_zero_always_raises(run, options):
    @tr.kernel(**options)
    def rest(out, divisor):
        out[tr.index()] = 7 % divisor

    with pytest.raises(ZeroDivisionError):
        run(rest, np.zeros(3, int), 0)


def operators(a, b):
    divisor = b if b != 0 else b + 3
    return (
        *(a + b, a - b, a * b, a // divisor, a % divisor, a & b, a | b, a ^ b, -a, ~a, +a, abs(a)),
        *(a // 7, a % 7, a // 8, a % 8, a << 3, a >> 3, a << (b & 15), a >> (b & 15), a**2),
        *(a < b, a <= b, a == b, a != b, a >= b, a > b, min(a, b), max(a, b)),
    )


@pytest.mark.parametrize("dtype", SIGNED + UNSIGNED)
def test_integer_operators_at_the_extremes(run, dtype):
    a, b = pairs(extremes(dtype), dtype)
    modulus = 2**32 if dtype == np.uint32 else 2**64
    expected = [[v % modulus for v in operators(int(x), int(y))] for x, y in zip(a, b)]
    if dtype in UNSIGNED:
        for row, inverted in zip(expected, ~a):
            row[9] = inverted
    apply = lambda i, a, b: [np.uint64(value) for value in operators(a[i], b[i])]
    table = tabulated(run, apply, a, b, columns=len(expected[0]), items=len(a), dtype=np.uint64)
    np.testing.assert_array_equal(table, np.array(expected, np.uint64))


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_operators_with_special_values(run, dtype):
    def apply(i, x, y):
        a, b = x[i], y[i]
        return (
            *(a + b, a - b, a * b, a / b, a // b, a % b, -a, abs(a), 1 / -a, 1 / (a % b)),
            *(a < b, a <= b, a == b, a != b, a >= b, a > b, min(a, b), max(a, b), bool(a), not a),
        )

    x, y = pairs([0.0, -0.0, 0.1, 1, -2.5, 7, 1e30, np.inf, -np.inf, np.nan], dtype)
    assert_as_python(run, apply, x, y, items=len(x))


def test_true_division_powers_and_wide_shifts(run):
    def apply(i):
        n = i - 30
        return (
            n / 4,
            n**3,
            2 ** (i % 40),
            2.0**n,
            (i + 1) ** -2.0,
            i**0.5,
            n >> (i + 30),
            1 << i % 62,
        )

    assert_as_python(run, apply, rtol=1e-15)


@pytest.mark.parametrize("apply", [lambda i: (1 << i - 1,), lambda i: (5 >> i - 1,)])
def test_a_negative_shift_raises(run, apply):
    with pytest.raises(ValueError, match="negative shift"):
        tabulated(run, apply)


def test_comparisons_across_types_are_exact(run):
    def apply(i, u, s, f):
        return u[i] > s[i], u[i] == s[i], s[i] <= u[i], u[i] > -1, int(s[i]) == float(f[i])

    u = np.array([2**64 - 1, 2**63, 5, 0, 2**53], np.uint64)
    s = np.array([-1, -(2**63), 5, 2**63 - 1, 2**53 + 1])
    assert_as_python(run, apply, u, s, s.astype(float), items=5)


def test_bools_add_as_integers_and_stay_bools_in_logic(run):
    apply = lambda i, a, b: (a[i] + b[i], a[i] - b[i], a[i] & b[i], a[i] | b[i], a[i] ^ b[i], ~a[i])
    a, b = pairs([False, True], bool)
    expected = np.stack([1 * a + b, 1 * a - b, a & b, a | b, a ^ b, ~a], axis=1)
    np.testing.assert_array_equal(tabulated(run, apply, a, b, columns=6, items=4), expected)


def test_a_float32_polynomial_stays_float32(run):
    @tr.kernel(fma=False)
    def polynomial(out, x):
        i = tr.index()
        total = 0.0
        for _ in range(3):
            total += 0.1 * x[i] ** 2 + 2 * x[i] / 3 - 0.7
        out[i] = total

    x = np.linspace(-3, 3, ITEMS, dtype=np.float32)
    term = 0.1 * x**2 + 2 * x / 3 - 0.7
    np.testing.assert_array_equal(run(polynomial, np.zeros(ITEMS), x)[0], term + term + term)
    assert not re.search(r"\.f64", polynomial.compile_for("cuda:sm_90", x, x).asm)


def test_narrow_integers_do_not_overflow(run):
    def apply(i, data):
        total, best, found = 0, -1, -1
        for byte in data:
            total += byte
            if byte > 200:
                best = byte
            found = max(found, byte)
        return total, best, found, sum(data)

    table = tabulated(run, apply, np.full(9, 200, np.uint8), columns=4)
    assert (table == [1800, -1, 200, 1800]).all()


def test_fnv_1a_gives_the_published_hashes(run):
    def hashes(i, data):
        short, long = np.uint32(0x811C9DC5), np.uint64(0xCBF29CE484222325)
        for byte in data:
            short = (short ^ byte) * 16777619
            long = (long ^ byte) * 0x100000001B3
        return short, long

    table = tabulated(run, hashes, np.frombuffer(b"foobar", np.uint8), columns=2, dtype=np.uint64)
    assert table[-1].tolist() == [0xBF9CF968, 0x85944171F73967E8]


def test_a_literal_keeps_its_precision_until_it_meets_a_type(run):
    def tenth():
        return 0.1

    def apply(i, zero, single, argument):
        local = 0.1
        return zero[0] + 0.1, zero[0] + local, zero[0] + tenth(), single[0] * local + 0 * argument

    assert_as_python(run, apply, np.zeros(1), np.full(1, 3, np.float32), 0.1)


def test_python_numbers_are_weak_and_numpy_numbers_are_not(run):
    def apply(i, x, wide, whole, weak, strong):
        v = x[i]
        return (
            *(v * weak, v * strong, v * i, v * len(x), v / int(whole[i]), v * float(wide[i])),
            *(v * wide[i], v * whole[i], v / x.shape[0], v / np.float32(7)),
        )

    x = np.linspace(0.1, 7, ITEMS, dtype=np.float32)
    assert_as_python(run, apply, x, x.astype(float) / 3, np.arange(3, 70), 0.1, np.float64(0.1))


@pytest.mark.parametrize(("n", "next"), [(2**63 - 1, lambda n: n + 1), (2**62, lambda n: n * 2)])
def test_python_ints_do_not_wrap_at_64_bits(run, n, next):
    apply = lambda i, n: (next(n),)
    assert tabulated(run, apply, n - 1, items=1, dtype=int).item() == next(n - 1)
    with pytest.raises(OverflowError):
        tabulated(run, apply, n, items=1, dtype=int)


def test_casts_wrap_and_truncate(run):
    def apply(i, x, y):
        n, f = x[i], y[i]
        return (
            *(np.int8(n), np.uint8(n), np.int16(n), np.uint16(n), np.int32(n), np.uint32(n)),
            *(np.float32(n), np.float64(n), np.bool_(n), float(n), bool(n)),
            *(int(f), np.int32(f), np.int64(f), np.float32(f), round(f), np.uint8(abs(f))),
        )

    whole = np.random.default_rng(0).integers(-(2**40), 2**40, ITEMS)
    assert_as_python(run, apply, whole, np.linspace(-16.5, 16.5, ITEMS))


@pytest.mark.parametrize("dtype", [bool, *SIGNED, *UNSIGNED, *FLOATS])
def test_stores_convert_as_astype_does(run, dtype):
    @tr.kernel
    def copy(out, back, x):
        i = tr.index()
        out[i] = x[i]
        back[i] = out[i]

    x = np.random.default_rng(1).integers(-(2**62), 2**62, ITEMS) * (np.arange(ITEMS) % 5 > 0)
    out, back, _ = run(copy, np.ones(ITEMS, dtype), np.ones(ITEMS), x)
    np.testing.assert_array_equal(out, x.astype(dtype))
    np.testing.assert_array_equal(back, x.astype(dtype).astype(float))


@pytest.mark.parametrize("dtype", [bool, *SIGNED, *UNSIGNED, *FLOATS])
def test_numpy_scalars_as_arguments(run, dtype):
    value = np.array(-101).astype(dtype)[()]
    assert_as_python(run, lambda i, value: (value, value > 0), value)


def test_round_is_half_to_even_with_or_without_digits(run):
    def apply(i, x):
        f = float(x[i])
        return round(f), round(f, 1), round(f, 2), round(x[i], 1), round(i * 25, -2), round(i)

    assert_as_python(run, apply, np.linspace(-1.65, 1.65, ITEMS))


@pytest.mark.parametrize(("value", "error"), [(math.nan, ValueError), (math.inf, OverflowError)])
def test_a_float_with_no_integer_raises(run, value, error):
    with pytest.raises(error, match="cannot convert float"):
        tabulated(run, lambda i, x: (int(x),), value)


@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_in_maximum_first_in_the_middle_and_in_the_tail(run, dtype):
    def apply(i, x, y):
        a, b = x[i], y[i]
        return (
            *(np.maximum(a, b), np.maximum(b, a), np.fmax(a, b), np.fmax(b, a), max(a, b)),
            *(np.minimum(a, b), np.minimum(b, a), np.fmin(a, b), np.fmin(b, a), min(a, b)),
            *(max(b, a), min(b, a), max(x[i:]), min(x[: i + 1]), max(1.0, a, b), max((a, 0.0))),
        )

    x, y = np.random.default_rng(2).normal(size=(2, ITEMS)).astype(dtype)
    x[[0, 33, -1]] = y[33] = np.nan
    assert_as_python(run, apply, x, y)


def test_fma_false_rounds_each_operation(run):
    def body(out, a, c):
        i = tr.index()
        out[i] = a[i] * a[i] + c[i]

    a = np.full(ITEMS, 1 + 2.0**-30)
    assert not run(tr.kernel(fma=False)(body), np.ones(ITEMS), a, -(a * a))[0].any()
    for target, fused in {"cuda:sm_90": "fma.rn", "cpu:x86-64-v3": "vfmadd"}.items():
        assert fused in tr.kernel(fma=True)(body).compile_for(target, a, a, a).asm
        assert fused not in tr.kernel(fma=False)(body).compile_for(target, a, a, a).asm


def test_nothing_is_reordered_by_default(run):
    def apply(i, x):
        total = 0.0
        for value in x:
            total += value
        return total, (x[i] + 1e8) - 1e8, x[i] / 3, x[i] * 0, 1 / (-0.0 * abs(x[i]) + 0.0)

    assert_as_python(run, apply, np.random.default_rng(3).normal(size=500).astype(np.float32))


def test_fastmath_stays_close(run):
    @tr.kernel(fastmath=True)
    def norms(out, rows):
        i = tr.index()
        total = 0.0
        for value in rows[i]:
            total += value * value / 3
        out[i] = math.sqrt(total) + math.sin(rows[i, 0])

    rows = np.random.default_rng(4).random((ITEMS, 50), np.float32)
    expected = np.sqrt((rows**2).sum(axis=1) / 3) + np.sin(rows[:, 0])
    np.testing.assert_allclose(run(norms, np.zeros(ITEMS), rows)[0], expected, rtol=1e-5)
