"""Long sums are as accurate as NumPy's."""

import math

import numpy as np
import pytest

import treadle as tr

REDUCTIONS = {
    "sum": lambda x: np.sum(x),
    "mean": lambda x: x.mean(),
    "var": lambda x: np.var(x),
    "std": lambda x: x.std(ddof=1),
    "matmul": lambda x: x @ x,
    "vdot": lambda x: np.vdot(x, x),
    "norm": lambda x: np.linalg.norm(x),
}


def apply(out, function, x):
    result = function(x)
    assert type(result) is out.dtype.type
    out[tr.index()] = result


def assert_as_accurate(run, launch, function, x):
    """Beyond NumPy's own error, it allows for the last roundings."""
    if np.finfo(np.longdouble).eps >= np.finfo(x.dtype).eps:
        pytest.skip("this platform has no wider float for the reference")
    exact, numpys = function(x.astype(np.result_type(x, np.longdouble))), function(x)
    ours = run(launch, np.zeros(1, numpys.dtype), function, x)[0][0]
    assert abs(ours - exact) <= max(abs(numpys - exact), 2 * np.finfo(x.dtype).eps * abs(exact))


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("dtype", ["float32", "complex64", "float64"])
def test_a_million_terms(run, name, dtype):
    launch, random = tr.kernel(apply), np.random.default_rng(1).random(1_000_003)
    for x in (random, np.resize([0.1, 0.3], len(random))):
        x = x * (1 + 2j) if dtype == "complex64" else x
        assert_as_accurate(run, launch, REDUCTIONS[name], x.astype(dtype))


@pytest.mark.parametrize("name", ["sum", "mean", "matmul"])
def test_float16_and_the_interpreter(run, kernel, name):
    for dtype in (np.float16, np.float32):
        assert_as_accurate(run, kernel(apply), REDUCTIONS[name], np.full(3001, 0.1, dtype))


@pytest.mark.parametrize(
    ("shape", "function"),
    [
        ((20_000_000,), lambda x: x.mean()),
        ((100, 100, 100), lambda x: x.sum()),
        ((300_000, 3), lambda x: x.sum()),
        ((2, 300_000), lambda x: x.sum(axis=1)[1]),
        ((3000, 3000), lambda x: np.trace(x)),
        ((5000,), lambda x: np.full(5000, x[0]).sum()),
    ],
)
def test_any_shape(run, shape, function):
    assert_as_accurate(run, tr.kernel(apply), function, np.full(shape, 0.1, np.float32))


def test_lengths_that_differ_between_items(run):
    @tr.kernel
    def heads(out, x):
        out[tr.index()] = x[: tr.index()].sum()

    x = np.arange(300, dtype=np.float32)
    assert run(heads, np.zeros(301), x)[0].tolist() == [x[:n].sum() for n in range(301)]


@pytest.mark.parametrize("odd", [[math.inf], [math.inf, -math.inf], [math.nan], [-1e308] * 2])
def test_infinities_and_nan(run, odd):
    x = np.array([1.0] * 100 + odd + [1.0] * 100)
    with np.errstate(all="ignore"):
        expected = x.sum()
    np.testing.assert_equal(
        run(tr.kernel(apply), np.zeros(1), REDUCTIONS["sum"], x)[0][0], expected
    )


def test_the_derivative_of_a_long_sum(run):
    def slope(x):
        return tr.jvp(lambda a: np.sum(np.full(1000, a) * x), (np.float64(2),), (1.0,))[1]

    assert run(tr.kernel(apply), np.zeros(1), slope, np.arange(1000.0))[0][0] == 499_500


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
@pytest.mark.parametrize("shape", [(1, 4_000_003), (20, 200_000), (2000, 2000)])
def test_the_sums_of_formulas(device, dtype, shape):
    x = np.full(shape, 0.1, dtype)
    exact = x.sum(axis=1, dtype=np.result_type(x, np.longdouble))
    ours = tr.to(tr.compute("s[i] = x[i,k]", x=tr.to(x, device)), "cpu")
    assert ours.dtype == dtype
    np.testing.assert_allclose(ours, exact, rtol=3 * np.finfo(dtype).eps)


def test_a_scatter_into_few_elements(device):
    count = 2**24 + 2**20
    given = {"h": np.zeros(2, np.float32), "b": np.zeros(count, np.uint8), "w": np.float32(1)}
    assert tr.to(tr.compute("h[b[i]] += w", **tr.to(given, device)), "cpu")[0] == count
