"""Every `math` and NumPy function that the front end knows, against the function itself."""

import itertools
import math
import sys

import numpy as np
import pytest
from oracle import assert_as_python, tabulated
from scipy import special

from treadle.compiler.frontend import entry, registry  # noqa: F401  (`entry` fills the table.)


def functions(module, names):
    return [getattr(module, name) for name in names.split() if hasattr(module, name)]


TRANSCENDENTAL = "sin cos tan sinh cosh tanh exp exp2 expm1 log log2 log10 log1p cbrt sqrt"
CLASSIFYING = "isnan isinf isfinite degrees radians fabs"
OF_ONE_FLOAT = [
    *functions(math, f"{TRANSCENDENTAL} {CLASSIFYING} asin acos atan asinh acosh atanh"),
    *functions(math, "erf erfc gamma lgamma"),
    *functions(np, f"{TRANSCENDENTAL} {CLASSIFYING} arcsin arccos arctan arcsinh arccosh arctanh"),
    *functions(np, "rad2deg deg2rad signbit sinc rint round floor ceil trunc sign square"),
    *functions(np, "negative positive absolute logical_not reciprocal spacing"),
]
SHARED = """add subtract multiply divide floor_divide remainder fmod less less_equal greater
    greater_equal equal not_equal minimum maximum fmin fmax logical_and logical_or logical_xor"""
OF_TWO_FLOATS = [
    *functions(math, "atan2 pow hypot fmod remainder nextafter copysign isclose"),
    *functions(np, f"{SHARED} arctan2 power hypot nextafter copysign logaddexp heaviside"),
    np.float_power,
    np.logaddexp2,
]
OF_ONE_INTEGER = [
    *functions(math, "floor ceil trunc isqrt factorial sqrt log fabs isnan isfinite"),
    *functions(np, "negative positive invert absolute sign square floor round exp logical_not"),
    np.bitwise_count,
]
OF_TWO_INTEGERS = [
    *functions(math, "gcd lcm comb perm pow hypot atan2 copysign fmod"),
    *functions(np, f"{SHARED} gcd lcm power bitwise_and bitwise_or bitwise_xor"),
    *functions(np, "left_shift right_shift"),
]
TESTED_SINGLY = [
    *functions(math, "modf frexp ldexp ulp prod dist fma"),
    *functions(np, "modf frexp ldexp clip where divmod"),
]
# What to expect where CPython raises.
C_VERSIONS = {
    **{getattr(math, name): getattr(np, name) for name in f"{TRANSCENDENTAL} fmod".split()},
    **{getattr(math, f"a{n}"): getattr(np, f"arc{n}") for n in "sin cos cosh tanh".split()},
    math.gamma: lambda x: special.gamma(x) if x >= 0 or x % 1 > 0 else math.nan,
    math.lgamma: lambda x: math.inf,
    math.pow: np.power,
    math.remainder: lambda x, y: math.nan,
}
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -2.5, 3.0, math.inf, -math.inf, math.nan]


def reference(function, dtype, *arguments):
    if getattr(function, "__module__", None) in ("math", "math.integer"):
        if function is math.nextafter:
            return np.nextafter(*arguments)
        try:
            return dtype(function(*(argument.item() for argument in arguments)))
        except (ValueError, OverflowError):
            return dtype(C_VERSIONS[function](*map(float, arguments)))
    # On scalars NumPy takes a shortcut that makes `power(-inf, 0.5)` NaN.
    return function(*(np.full(2, argument) for argument in arguments))[0]


def apply(i, function, *columns):
    first = columns[0][i]
    return function(first) if len(columns) == 1 else function(first, columns[1][i])


def apply_four(i, group, *columns):
    f, g, h, k = group
    return (
        apply(i, f, *columns),
        apply(i, g, *columns),
        apply(i, h, *columns),
        apply(i, k, *columns),
    )


def in_fours(table):
    """Four functions share a kernel, which saves most of the compiling."""
    groups = [tuple((table + table)[n : n + 4]) for n in range(0, len(table), 4)]
    return [pytest.param(g, id="-".join(function.__name__ for function in g)) for g in groups]


def assert_group_agrees(run, group, dtype, *columns):
    table = tabulated(run, apply_four, group, *columns, columns=4, items=len(columns[0]))
    for function, actual in zip(group, table.T):
        with np.errstate(all="ignore"):
            expected = np.array([reference(function, dtype, *row) for row in zip(*columns)], float)
        kind, name = np.finfo(dtype), repr(function)
        # Near their zeros, the references for these lose relative accuracy themselves.
        absolute = 4 * kind.eps if function in (np.sinc, np.logaddexp, math.lgamma) else 0
        np.testing.assert_allclose(
            actual, expected, 12 * kind.eps, absolute + 2 * kind.smallest_subnormal, err_msg=name
        )
        if function is not np.float_power:
            np.testing.assert_array_equal(actual, actual.astype(dtype), err_msg=name)
        if function not in (np.minimum, np.maximum, np.fmin, np.fmax, np.sinc):
            zeros = (expected == 0) & (actual == 0)  # NumPy leaves the sign of a tie open.
            assert (np.signbit(actual) == np.signbit(expected))[zeros].all(), name


def test_the_tables_here_cover_the_front_end():
    known = {
        function
        for module in (math, np)
        for function in vars(module).values()
        if (module is math or isinstance(function, np.ufunc))
        and callable(function)
        and registry.handler_for(function)
    }
    tables = (OF_ONE_FLOAT, OF_TWO_FLOATS, OF_ONE_INTEGER, OF_TWO_INTEGERS, TESTED_SINGLY)
    of_vectors = {function for function in known if getattr(function, "signature", None)}
    assert len(known) > 100
    # `test_newer_pythons.py` has these.
    added = {vars(math).get(n) for n in ("fmin", "fmax", "signbit", "isnormal", "issubnormal")}
    added.add(math.fsum)  # And `test_standard_library.py` this.
    assert known - of_vectors - added - {np.conjugate} <= set(itertools.chain(*tables))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("group", in_fours(OF_ONE_FLOAT))
def test_functions_of_one_float(run, group, dtype):
    kind = np.finfo(dtype)
    edges = [kind.tiny, kind.smallest_subnormal, 1e-8, 0.999, 1.5, 20.25, 80, 1000, 1e10, 1e30]
    x = np.array([*SPECIAL, *edges, *-np.array(edges), *np.linspace(-1.9, 5.9, 24)], dtype)
    assert_group_agrees(run, group, dtype, x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("group", in_fours(OF_TWO_FLOATS))
def test_functions_of_two_floats(run, group, dtype):
    values = np.array([*SPECIAL, 0.1, -7.3, 1e-30, 1e30], dtype)
    assert_group_agrees(run, group, dtype, *(g.ravel() for g in np.meshgrid(values, values)))


@pytest.mark.parametrize("group", in_fours(OF_ONE_INTEGER))
def test_functions_of_one_integer(run, group):
    assert_group_agrees(run, group, np.float64, np.arange(20))


@pytest.mark.parametrize("group", in_fours(OF_TWO_INTEGERS))
def test_functions_of_two_integers(run, group):
    least = 0 if math.comb in group else -7
    x, y = np.meshgrid(np.arange(least, 14), np.arange(1, 13))
    assert_group_agrees(run, group, np.float64, x.ravel(), y.ravel())


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int32, np.uint32, np.uint64])
def test_math_takes_every_integer_type(run, dtype):
    def several(i, x):
        n = x[i]
        return math.sqrt(n), math.exp(n), math.atan2(n, 2), math.floor(n), np.maximum(n, n)

    assert_as_python(run, several, np.arange(67).astype(dtype), rtol=1e-15)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_that_take_floats_apart(run, dtype):
    def parts(i, values):
        x, n = values[i % len(values)], i - 40
        return (
            *(*math.modf(x), *np.modf(x), *math.frexp(x), *np.frexp(x), *np.divmod(x, 0.75)),
            *(np.ldexp(x, n * 9), math.ldexp(float(x), n % 9), math.ulp(float(x))),
            *(np.clip(x, -1, 2.5), np.where(x > 0, x, -1)),
        )

    kind = np.finfo(dtype)
    values = np.array([*SPECIAL, 0.1, -1e30, kind.tiny, 3 * kind.smallest_subnormal], dtype)
    if sys.platform == "win32":  # There NumPy gives the others an exponent of -1.
        values = values[np.isfinite(values)]
    assert_as_python(run, parts, values)


def test_functions_of_many_arguments_and_constants(run):
    def several(i):
        x = i / 4 - 8
        return (
            *(math.floor(x), math.ceil(x), math.trunc(x), math.log(i + 1, 3), math.hypot(x, 2, i)),
            *(math.prod((x, 2, i)), math.prod(range(1, i % 9), start=2), math.gcd(i, 12, 18)),
            *(math.dist((x, 1), (2, i)), math.isclose(x, 1, rel_tol=0.3), math.perm(i % 9)),
            *(math.pi, math.e, math.tau, math.inf, math.nan, np.pi, np.finfo(np.float32).eps),
        )

    assert_as_python(run, several, rtol=1e-15)


def test_integer_functions_near_their_limits(run):
    def several(i):
        return math.isqrt(2**63 - 1 - i), math.isqrt((2**31 + i) ** 2 - 1), math.comb(66, i)

    assert_as_python(run, several, dtype=np.int64)


@pytest.mark.skipif(not hasattr(math, "fma"), reason="math.fma is new in Python 3.13")
def test_fma_rounds_once(run):
    assert_as_python(run, lambda i: (math.fma(i / 10, 10.0, -i),))


@pytest.mark.parametrize("function", [math.isqrt, math.factorial])
def test_a_negative_count_raises(run, function):
    with pytest.raises(ValueError, match="negative"):
        tabulated(run, lambda i, function: (function(i - 1),), function, items=5)
