"""Where paths meet, no number changes its value: compiled and interpreted."""

import contextlib
import itertools
import math
import operator

import numpy as np
import pytest

import treadle as tr

STAMP = 1700000000123456789
TYPES = [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64]


def array(dtype, *values):
    return np.array(values, dtype)


def by_statement(first, second, taken):
    result = first
    if taken:
        result = second
    return result


def by_return(first, second, taken):
    if taken:
        return second
    return first


def by_loop(first, second, taken):
    result = first
    for _ in range(int(taken)):
        result = second
    return result


JOINS = [
    *(by_statement, by_return, by_loop),
    lambda first, second, taken: second if taken else first,
    lambda first, second, taken: (first, second)[int(taken)],
    lambda first, second, taken: (taken and second) or first,
]


@pytest.mark.parametrize("join", JOINS)
@pytest.mark.parametrize(
    ("first", "second", "dtype"),
    [
        (1700000001.25, np.float32(2), float),
        (0.1, np.float16(2), float),
        (2**24 + 1, np.float32(2), float),
        (-5, np.uint32(2**32 - 1), int),
        (2**40, np.uint32(7), int),
        (-5, np.uint64(2**63 - 1), int),
        (5, np.uint64(2**64 - 1), np.uint64),
        (np.int32(-1), np.uint32(1), int),
        (np.uint64(2**63), np.int64(-2), float),
        (np.int64(-2), np.uint64(2**63), float),
        (np.int64(STAMP), 2.0, int),
        (STAMP, np.float32(2), int),
    ],
)
def test_each_path_keeps_its_value(stored, join, first, second, dtype):
    found = stored(join, [first] * 2, [second] * 2, [False, True], dtype=dtype)
    assert found == [dtype(first), dtype(second)]


@pytest.mark.parametrize(
    ("function", "other", "expected"),
    [
        (lambda x: x if x > 1 else 1700000001.25, np.float32(0), 1700000001.25),
        (lambda x: x if x > 1 else 16777217, np.float32(0), 16777217),
        (lambda x: max(x, 0.1), np.float32(0), 0.1),
        (lambda x: min(0.1, x), np.float32(1), 0.1),
        (lambda u: u if u > 3 else -5, np.uint32(0), -5),
        (lambda u: (u if u > 3 else 0) - 1, np.uint32(0), -1),
        (lambda u: u if u > 3 else tr.index() - 5, np.uint32(0), -5),
        (lambda u: min(u, -5), np.uint64(2**63), -5),
    ],
)
def test_a_constant_keeps_its_value(stored, function, other, expected):
    assert stored(function, [other], dtype=float) == [expected]


def test_an_extreme_from_infinity_does_not_round(stored):
    def least(a, b):
        best = math.inf
        for value in (a, b):
            best = min(best, value)
        return best

    def greatest(a, b):
        best = -math.inf
        for k in range(tr.index() + 2):
            value = b if k else a
            if value > best:
                best = value
        return best

    stamps = array(np.int64, STAMP + 1), array(np.int64, STAMP)
    assert stored(least, *stamps) == [STAMP]
    assert stored(greatest, *reversed(stamps)) == [STAMP + 1]


def test_a_constant_that_float32_holds_joins_as_float32(stored):
    def kinds(x):
        total = 0.0
        for _ in range(tr.index()):
            total += x
        joined = (total, max(x, 0.5), min(math.inf, x), x if x > 0 else 0, x if x else math.nan)
        return all(type(number) is np.float32 for number in joined)

    assert stored(kinds, array(np.float32, 0, 2)) == [1, 1]


def test_any_other_float_stays_weak(stored):
    def scaled(x, low):
        joined = max(x, low)
        assert type(joined) is float and type(joined * x) is np.float32
        return joined * x

    x = array(np.float32, -3, 3)
    assert stored(scaled, x, [0.1, 0.1], dtype=float) == (np.maximum(x, 0.1) * x).tolist()


def test_clamping_compiles_to_float32(run):
    @tr.kernel
    def clamp(out, x, low, high):
        i = tr.index()
        out[i] = min(max(x[i], low), high)

    x = np.linspace(0, 1, 67, dtype=np.float32)
    out = run(clamp, np.zeros_like(x), x, 0.1, 0.7)[0]
    np.testing.assert_array_equal(out, np.clip(x, 0.1, 0.7))
    lines = clamp.compile_for("cpu", out, x, 0.1, 0.7).ir.splitlines()
    extremes = [line for line in lines if "min" in line or "max" in line]
    assert extremes and not any("float64" in line for line in extremes)


@pytest.mark.parametrize("signed", [np.int8, np.int32, np.int64])
def test_uint32_with_a_signed_type_is_int64(stored, signed):
    def difference(a, b):
        assert type(a - b) is np.int64
        return a - b

    assert stored(difference, array(np.uint32, 7), array(signed, 9), dtype=float) == [-2]


@pytest.mark.parametrize(
    "apply", [operator.add, operator.sub, operator.floordiv, operator.mod, operator.and_, min, max]
)
def test_uint64_with_a_signed_type_is_exact(stored, apply):
    pairs = [*itertools.product([1, 2**63 + 1, 2**64 - 4], [-2, 3])]
    a, b = array(np.uint64, *(a for a, _ in pairs)), array(np.int64, *(b for _, b in pairs))
    assert stored(lambda a, b: apply(a, b) % 1009, a, b) == [apply(a, b) % 1009 for a, b in pairs]
    assert stored(lambda b, a: apply(b, a) % 1009, b, a) == [apply(b, a) % 1009 for a, b in pairs]


def test_uint64_with_a_signed_type_raises_where_it_does_not_fit(stored):
    with pytest.raises(OverflowError):
        stored(lambda a, b: a + b, array(np.uint64, 1), array(np.int64, -2), dtype=np.uint64)


def test_unsigned_with_a_python_int_that_does_not_fit_is_exact_or_raises(stored):
    assert stored(lambda u, k: u + k, array(np.uint32, 7), [-2]) == [5]
    assert stored(lambda u: u + 2**40, array(np.uint32, 7)) == [2**40 + 7]
    with pytest.raises(OverflowError):
        stored(lambda u, k: u + k, array(np.uint32, 7), [-9])


@pytest.mark.parametrize("dtype", TYPES)
def test_invert_keeps_an_unsigned_width(stored, dtype):
    x = array(dtype, 0, 100)
    assert stored(lambda n: ~n, x, dtype=float) == (~x).astype(float).tolist()


def test_invert_keeps_a_bool(stored):
    assert stored(lambda flag: ~flag, [True, False]) == [0, 1]


@pytest.mark.parametrize(("left", "right"), [*itertools.combinations([*TYPES, np.float32], 2)])
def test_formulas_and_operations_promote_as_kernels_do(left, right):
    a, b = array(left, 3), array(right, 5)
    functions = {"a[i] + b[i]": operator.add, "a[i] if a[i] else b[i]": lambda a, b: a or b}
    for text, function in functions.items():
        formula, operation = tr.compute(f"y[i] = {text}", a=a, b=b), tr.elementwise(function)(a, b)
        assert formula.dtype == operation.dtype
        assert formula[0] == operation[0] == function(3, 5)


@pytest.mark.slow
def test_items_exchange_joined_numbers_unchanged(kernel, run):
    @kernel
    def exchange(out, hashes, stamps):
        i, lane = tr.index(), tr.subgroup_lane()
        stamp = stamps[i] if i % 2 else math.inf
        out[i, 0] = tr.group_min(stamp)
        out[i, 1] = tr.group_max(stamps[i] if i % 2 else -math.inf)
        out[i, 2] = tr.subgroup_shuffle(stamp, -1)
        out[i, 3] = tr.subgroup_shuffle(hashes[i] if i % 2 else 0, lane | 1) >> 1
        out[i, 4] = tr.subgroup_shuffle(np.uint32(i) if i % 2 else -i, lane ^ 1)
        out[i, 5] = tr.group_min(stamp if i else 2.5) * 2

    items = np.arange(32)
    hashes, stamps = ~items.astype(np.uint64), STAMP - items
    out = run(exchange.over(32, group=32), np.zeros((32, 6), int), hashes, stamps)[0]
    assert (out[:, [0, 1, 2, 5]] == [STAMP - 31, STAMP - 1, STAMP - 31, 5]).all()
    assert out[:, 3].tolist() == (hashes[items | 1] >> 1).tolist()
    assert out[:, 4].tolist() == np.where(items % 2, -(items ^ 1), items ^ 1).tolist()


@pytest.mark.parametrize("total", [tr.group_sum, tr.group_scan])
def test_a_groups_total_of_python_ints_does_not_wrap(kernel, run, total):
    @kernel
    def add(out, n):
        out[tr.index()] = total(n)

    assert run(add.over(4, group=4), np.zeros(4, int), 2**60)[0][3] == 2**62
    with pytest.raises(OverflowError):
        run(add.over(4, group=4), np.zeros(4, int), 2**62)


def test_an_int64_that_is_not_taken_does_not_make_an_int_wrap(stored):
    def product(x):
        p = 1
        for k in range(1, 26):
            p *= k
            if x > 100:
                p *= x
        return p

    with contextlib.suppress(OverflowError):  # Either is right.
        assert stored(product, array(np.int64, 1), dtype=float) == [
            pytest.approx(math.factorial(25))
        ]
    cube = stored(lambda n, x: max(n, x) ** 3 / 2, [10**7], array(np.int64, 1), dtype=float)
    assert cube == [pytest.approx(5e20)]


def test_a_hash_from_an_index_still_wraps_as_int64(stored):
    def hashed(h, x):
        for _ in range(x):
            h = h * 1_000_003 + x
        return h

    with np.errstate(over="ignore"):
        assert stored(hashed, [5], array(np.int64, 9)) == [hashed(5, np.int64(9))]
