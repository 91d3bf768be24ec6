"""Faults that generated kernels have found, each tested for its whole kind."""

import itertools
import math

import numpy as np
import pytest
from fuzz.compare import check
from fuzz.inputs import Parameter
from fuzz.programs import HEADER, Program

import treadle as tr

WIDE = ("int", "int32", "uint32", "int64", "uint64", "float", "float32", "float64")
JOINS = """
def kernel(skip, each_a, each_b, each_test, seen_int64, seen_float64):
    i = tr.index()
    if skip[i]:
        return
    a, b = {a}(each_a[i]), {b}(each_b[i])
    {v}_1 = a if each_test[i] else b
    {v}_2 = max(a, b)
    seen_float64[0, i] = {v}_1
    seen_float64[1, i] = {v}_2
    seen_float64[2, i] = {v}_1 / 3
    seen_float64[3, i] = {v}_1 == float(a)
    seen_float64[4, i] = np.float32(1e10) - {v}_1
    if abs({v}_1) < 1.9e19:
        seen_int64[0, i] = np.int64(int({v}_1))
"""


@pytest.mark.parametrize("pair", [*itertools.permutations(WIDE, 2)], ids="-".join)
def test_a_join_keeps_the_edges_of_both_kinds(pair):
    a, b = (kind if kind in ("int", "float") else f"np.{kind}" for kind in pair)
    first, second = (np.dtype(kind).name for kind in pair)
    parameters = (
        Parameter("skip", "bool", (99,), "zeros"),
        Parameter("each_a", first, (99,), "edges"),
        Parameter("each_b", second, (99,), "edges"),
        Parameter("each_test", "bool", (99,), "small"),
        Parameter("seen_int64", "int64", (1, 99), "zeros"),
        Parameter("seen_float64", "float64", (5, 99), "zeros"),
    )
    source = HEADER + JOINS.format(a=a, b=b, v="_".join(pair))
    verdict = check(Program(0, source, (99,), parameters), "cpu")
    assert verdict.status == "agreed", verdict.detail


def computed(run, function, dtype, *columns):
    """The kernel's results and CPython's, for the items of some arrays."""

    def kernel(out, columns):
        i = tr.index()
        out[i] = function(*[column[i] for column in columns])

    found = run(tr.kernel(kernel), np.zeros(len(columns[0]), dtype), columns)[0]
    with np.errstate(over="ignore", invalid="ignore"):
        return found, np.array([function(*row) for row in zip(*columns, strict=True)]).astype(dtype)


@pytest.mark.parametrize(
    "function",
    [
        lambda k: 1 / int(k) ** 4,
        lambda k: 3 / 10 ** (int(k) % 40),
        lambda k: math.factorial(int(k) % 50 + 3) / math.factorial(int(k) % 50),
    ],
)
def test_a_divisor_of_true_division_may_outgrow_64_bits(run, function):
    found, wanted = computed(run, function, np.float64, np.array([1, 39, 100_039, 2**62]))
    np.testing.assert_allclose(found, wanted, rtol=1e-14)


def test_an_absolute_value_keeps_its_low_bits_after_an_overflow(run):
    k = np.array([2**21, 2**21 + 5, -(2**21) - 5, 3**20, -(3**20)])
    found, wanted = computed(run, lambda k: float(abs(int(k) ** 3) + 62), np.float64, k)
    np.testing.assert_allclose(found, wanted, rtol=1e-14)


def test_a_divisor_that_is_zero_after_an_overflow_raises(run):
    with pytest.raises(ZeroDivisionError, match="integer division"):
        computed(run, lambda k: 1 / (int(k) ** 3 * (int(k) & 1)), np.float64, np.array([2**40]))


@pytest.mark.parametrize("sign", [1, -1])
def test_an_integer_has_no_negative_zero_after_an_overflow(run, sign):
    def product(k, factor):
        return float(int(k) ** 3 * int(factor))

    def negated(k, factor):
        return float(-(int(k) ** 3 * int(factor)))

    for function in (product, negated):
        found, _ = computed(run, function, np.float64, np.array([sign << 40]), np.array([0]))
        assert found == 0 and not np.signbit(found)


def test_the_least_int64_comes_out_of_a_float(run):
    found, wanted = computed(
        run, lambda x, n: math.trunc(x) % int(n), np.int64, np.array([-(2.0**63)]), np.array([5])
    )
    assert found == wanted


def test_an_integer_that_was_joined_with_a_float_is_converted_as_an_integer(run):
    def cast(u, x, test):
        return np.uint8(u if test else x)

    def whole(u, x, test):
        return int(u if test else x) >> 1

    columns = np.array([2**64 - 1, 300], np.uint64), np.array([0.5, 7.5]), np.array([True, False])
    for function in (cast, whole):
        np.testing.assert_array_equal(*computed(run, function, np.int64, *columns))


def test_a_uint64_that_was_joined_with_a_python_int_wraps_when_stored(run):
    columns = np.array([2**64 - 1, 7], np.uint64), np.array([1, -5])
    found, _ = computed(run, lambda u, k: u if k > 0 else int(k), np.int64, *columns)
    assert found.tolist() == [-1, -5]


def test_a_cast_wraps_a_large_int_that_has_joined_an_int64(run):
    @tr.kernel
    def chosen(k, u):
        i = tr.index()
        k[i] = np.int64(int(u[i]) if k[i] > 0 else k[i])

    found, _ = run(chosen, np.array([1, -5]), np.array([2**64 - 1, 7], np.uint64))
    assert found.tolist() == [-1, -5]


def test_a_python_int_becomes_numpys_on_the_path_where_it_meets_one(run):
    def difference(x, k):
        v = x if k < 0 else int(k)
        return v - x

    columns = np.array([9, 9], np.uint8), np.array([-1, 2])
    np.testing.assert_array_equal(*computed(run, difference, np.uint8, *columns))


def test_a_narrow_row_wraps_after_it_meets_a_python_int(run):
    @tr.kernel
    def lower(rows, step):
        rows[tr.index()] = rows[tr.index()] - step

    rows = np.arange(6, dtype=np.uint8).reshape(2, 3)
    np.testing.assert_array_equal(run(lower.over(2), rows.copy(), 4)[0], rows - 4)
    with pytest.raises(OverflowError, match="does not fit in uint8"):
        run(lower.over(2), rows.copy(), 300)


def test_an_unsigned_product_stays_unsigned_where_a_python_int_is_taken(run):
    def wraps(small, signed, wide):
        factor = signed if signed > 5 else int(signed)
        return small * factor + 1 - wide

    columns = np.uint8([3, 3]), np.int32([2, 7]), np.uint64([2**64 - 9, 20])
    found, _ = computed(run, wraps, np.uint8, *columns)
    assert found.tolist() == [16, 2]
