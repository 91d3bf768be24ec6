"""Python's ints are exact or raise, and NumPy's wrap as NumPy's do: compiled and interpreted."""

import math

import numpy as np
import pytest
from oracle import line_of

import treadle as tr

AU = 149597870700
GREATEST = 2**63 - 1


def array(dtype, *values):
    return np.array(values, dtype)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda: 3.8e26 / (4 * math.pi * AU**2), 3.8e26 / (4 * math.pi * AU**2)),
        (lambda: 10**400 // 10**398, 100),
        (lambda: (1 << 5000) % 1009, (1 << 5000) % 1009),
        (lambda: math.factorial(100) // math.factorial(98), 9900),
        (lambda: math.comb(200, 100) % 1009, math.comb(200, 100) % 1009),
        (lambda: math.isqrt(10**40) - 10**20, 0),
        (lambda: int(1e30) % 1009, int(1e30) % 1009),
        (lambda: 2**64 > 2**63 > -(2**70), 1),
    ],
)
def test_constants_fold_at_any_size(stored, function, expected):
    assert stored(function, dtype=float) == [expected]


def test_a_constant_that_would_take_too_long_is_refused():
    def fill(out):
        out[0] = 9**9**9 % 7

    with pytest.raises(tr.CompileError, match="bits"):
        tr.kernel(fill).over(1)(np.zeros(1))


def product_up_to(n):
    product = 1
    for factor in range(1, n + 1):
        product *= factor
    return product


# Each function, the last argument whose result fits in int64, and the first whose result does not.
EDGES = {
    "add": (lambda n: n + 1, GREATEST - 1, GREATEST),
    "subtract": (lambda n: n - 2, 1 - GREATEST, -GREATEST),
    "multiply": (lambda n: n * n, 3037000499, 3037000500),
    "negate": (lambda n: -n, -GREATEST, -GREATEST - 1),
    "abs": (abs, -GREATEST, -GREATEST - 1),
    "divide": (lambda n: n // -1, -GREATEST, -GREATEST - 1),
    "base": (lambda n: n**4, 55108, 55109),
    "exponent": (lambda n: 3**n, 39, 40),
    "shift": (lambda n: 1 << n, 62, 63),
    "far shift": (lambda n: 3 << n, 61, 200),
    "int": (lambda x: int(x), 2.0**63 - 1024, 2.0**63),
    "round": (lambda x: round(x), -(2.0**63), -1e19),
    "floor": (lambda x: math.floor(x), 9.2e18, 6.02e23),
    "ceil": (lambda x: math.ceil(x), 9.2e18, math.inf),
    "factorial": (lambda n: math.factorial(n), 20, 21),
    "comb": (lambda n: math.comb(n, n // 2), 66, 67),
    "perm": (lambda n: math.perm(n, 10), 83, 84),
    "lcm": (lambda n: math.lcm(n, n + 1), 3037000499, 3037000500),
    "loop": (product_up_to, 20, 21),
    "sum": (lambda n: sum((n, n, n)), 2**61, 2**62),
}


@pytest.mark.parametrize(("function", "last", "first"), EDGES.values(), ids=EDGES)
def test_a_result_is_exact_or_raises(stored, function, last, first):
    assert stored(function, [last]) == [function(last)]
    with pytest.raises(OverflowError):
        stored(function, [first])


def test_overflow_names_the_line_and_a_remedy_even_without_checks(run):
    @tr.kernel(checks=False)
    def square(out, n):
        out[tr.index()] = n * n

    with pytest.raises(OverflowError, match=f"(?s)mask.*line {line_of(square, 'n * n')}"):
        run(square, np.zeros(3, int), 2**40)


@pytest.mark.parametrize(
    ("function", "numbers"),
    [
        (lambda k: 1 / k**4, [1, 55109, 10**5, 10**9]),
        (lambda k: 1 / math.factorial(k), [0, 25]),
        (lambda k: 25.0**k * math.exp(-25.0) / math.factorial(k), [0, 20, 25, 30, 100]),
        (lambda k: math.comb(k, k // 2) * 0.5**k, [10, 67, 500]),
        (lambda k: float(math.perm(k, 15)), [20, 1000]),
        (lambda k: math.log(product_up_to(k)), [5, 21, 150]),
        (lambda k: math.sqrt(k * k + k * k), [3, 2**40]),
        (lambda k: 1.0 / (1 << k), [3, 63, 64, 300]),
        (lambda k: 2**k * 1.0, [3, 63, 64, 300]),
        (lambda x: x - math.floor(x), [-2.25, 6.02e23, -1e300]),
        (lambda x: x - round(x), [2.75, 6.02e23]),
        (lambda x: int(x) * 0.5, [3.5, 1e30]),
    ],
)
def test_a_float_that_is_made_of_a_large_int_is_right(stored, function, numbers):
    found = stored(function, numbers, dtype=float)
    np.testing.assert_allclose(found, [float(function(n)) for n in numbers], rtol=1e-13)


def test_an_int_that_is_too_large_for_a_float_raises(stored):
    with pytest.raises(OverflowError):
        stored(lambda k: 1.0 * math.factorial(k), [171], dtype=float)


def splitmix(state):
    state = (state + 0x9E3779B97F4A7C15) & (2**64 - 1)
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 & (2**64 - 1)
    state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
    return state ^ state >> 31


def fnv(n):
    state = 2166136261
    for shift in range(0, 64, 8):
        state = (state ^ (n >> shift & 255)) * 16777619
    return state & 0xFFFFFFFF


HASHES = [splitmix, fnv, lambda n: (n * n * n + 12345) % 2**31, lambda n: n * 2654435761 >> 8 & 255]


@pytest.mark.parametrize("function", HASHES)
def test_hashes_are_exact(stored, function):
    numbers = [0, 1, -1, 2**40 + 7, GREATEST, -GREATEST - 1]
    assert stored(function, numbers, dtype=np.uint64) == [*map(function, numbers)]


def stencil(out, x):
    i = tr.index()
    total = 0.0
    for j in range(max(i - 2, 0), min(i + 3, len(x))):
        total += (3 - abs(j - i)) * x[j]
    out[i] = total + x[(2 * i + 1) % len(x)]


def overflow_checks(function, *arguments):
    ir = tr.kernel(function).compile_for("cpu", *arguments).ir
    return ir.count("OverflowError") + ir.count("_fits")


@pytest.mark.parametrize("function", [*HASHES, lambda n: np.uint64(n * n * n)])
def test_hashes_have_no_checks(function):
    def fill(out, x):
        out[tr.index()] = function(int(x[tr.index()]))

    assert overflow_checks(fill, np.zeros(9, np.uint64), np.zeros(9, int)) == 0


def test_only_arithmetic_that_can_overflow_is_checked():
    def square(out, x):
        out[tr.index()] = int(x[tr.index()]) ** 2

    assert overflow_checks(stencil, np.zeros(9), np.zeros(9)) == 0
    assert overflow_checks(square, np.zeros(9, int), np.zeros(9, np.int32)) == 0
    assert overflow_checks(square, np.zeros(9, int), np.zeros(9, np.int64)) > 0


@pytest.mark.parametrize("dtype", [np.uint32, np.int64, np.uint64])
def test_numpys_wide_integers_wrap(stored, dtype):
    def mix(n):
        return (n * n + n - 7) ** 3 + (n << 20) - -n

    limits = np.iinfo(dtype)
    x = array(dtype, limits.min, 3, limits.max // 3, limits.max)
    assert stored(mix, x, dtype=dtype) == mix(x).tolist()


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, np.int32])
@pytest.mark.parametrize(
    "function",
    [lambda a, b: a - b, lambda a, b: a * b + 100, lambda a, b: -a, lambda a, b: a << 3 ^ b],
)
def test_what_comes_from_numpys_integers_wraps_when_stored(stored, function, dtype):
    limits = np.iinfo(dtype)
    a, b = array(dtype, limits.min, 3, limits.max), array(dtype, limits.max, 5, limits.max)
    assert stored(function, a, b, dtype=dtype) == function(a, b).tolist()


def test_a_wider_target_takes_the_exact_value_or_else_numpys(stored):
    a, b = array(np.uint8, 200, 3), array(np.uint8, 200, 5)
    assert stored(lambda a, b: a * b - b, a, b, dtype=np.int32) == [39800, 10]
    assert stored(lambda a, b: a - b, a, b, dtype=np.uint16) == (a - b).tolist()
    assert stored(lambda n: n, array(np.int64, 300, -1), dtype=np.uint8) == [44, 255]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
def test_an_explicit_cast_of_an_integer_wraps(stored, dtype):
    numbers = [-1, 300, 2**31 + 5, GREATEST]
    expected = array(np.uint64, *(n**3 % 2**64 for n in numbers)).astype(dtype)
    assert stored(lambda n: dtype(n**3), numbers, dtype=dtype) == expected.tolist()


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x: float(x) * 1.5, np.uint8),
        (lambda x: x * np.float32(1.5), np.uint8),
        (lambda x: int(x) + 56, np.uint8),
        (lambda x: int(x) - 201, np.uint64),
        (lambda x: int(x) << 24, np.int32),
        (lambda x: x + 1000, np.uint8),
        (lambda x: x * 1e30, np.int64),
        (lambda x: np.uint8(x * 1.5), np.int64),
    ],
)
def test_a_python_int_or_a_float_that_does_not_fit_raises(stored, function, dtype):
    with pytest.raises(OverflowError):
        stored(function, array(np.uint8, 200), dtype=dtype)


def test_floats_that_fit_are_truncated_and_nan_raises(stored):
    assert stored(lambda x: x, [255.9, -0.9], dtype=np.uint8) == [255, 0]
    with pytest.raises(ValueError, match="NaN"):
        stored(lambda x: x, [math.nan], dtype=np.uint8)


def test_an_exact_result_is_a_python_int(stored):
    def classes(n):
        return type(n + n) is int and type(n + n)(300) == 300 and isinstance(n * 2, int)

    assert stored(classes, array(np.uint8, 200)) == [1]
    with pytest.raises(OverflowError):
        stored(lambda n: int(n + n), array(np.uint8, 200), dtype=np.uint8)


def test_isqrt_takes_64_bits(stored):
    x = array(np.uint64, 0, 2**52 - 1, 2**63, (2**32 - 1) ** 2 - 1, 2**64 - 1)
    assert stored(lambda n: math.isqrt(n), x) == [math.isqrt(n) for n in x.tolist()]


@pytest.mark.parametrize("convert", [np.uint64, int])
def test_a_range_does_not_wrap_its_bounds(stored, convert):
    def count(n):
        steps = 0
        for _ in range(convert(n) - 3, convert(n)):
            steps += 1
            if steps > 9:
                break
        return steps

    try:
        assert stored(count, array(np.uint64, 2**63 + 1)) == [3]
    except OverflowError as error:
        assert "does not fit" in str(error)


def test_a_sum_that_cancels_gives_the_right_float_or_raises(run):
    @tr.kernel
    def surjections(out, n):
        total = 0
        for k in range(n + 1):
            total += (-1) ** k * math.comb(n, k) * (n - k) ** n
        out[0] = total / math.factorial(n)

    right = 0
    for n in range(1, 40):
        try:
            (out, _) = run(surjections.over(1), np.zeros(1), n)
        except OverflowError as error:
            assert "cancel" in str(error)
        else:
            assert out[0] == pytest.approx(1, rel=1e-12)
            right += 1
    assert right >= 20


def test_powers_of_minus_one(run):
    def signs(out, powers):
        i = tr.index()
        out[i] = (-1) ** (i + 3) * 7 + (-1) ** powers[i] + np.int32(-1) ** powers[i]

    powers = np.arange(40, dtype=np.int32) // 3
    out, _ = run(tr.kernel(signs), np.zeros(40, int), powers)
    assert out.tolist() == [(-1) ** (i + 3) * 7 + 2 * (-1) ** (i // 3) for i in range(40)]
