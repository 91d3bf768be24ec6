"""Each schedule is chosen where it should be, and gives NumPy's answer at awkward sizes."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import treadle as tr

RNG = np.random.default_rng(1)


def uniform(*shape, dtype=np.float64):
    return RNG.uniform(0.5, 1.5, shape).astype(dtype)


@pytest.fixture
def planned(eagerly, capsys):
    """Computes a formula whose plan must mention something."""

    def compute(mention, text, /, **arguments):
        tr.formula(text).explain(**tr.to(arguments, eagerly.device))
        assert mention in capsys.readouterr().out
        return eagerly(text, **arguments)

    return compute


def test_explain(capsys):
    text = "y[i] = w[k] * x[i+k] / max(x[j])"
    tr.formula(text).explain(w=np.ones(3), x=np.ones(5000, np.float32))
    lines = capsys.readouterr().out.splitlines()
    assert lines[:2] == [text, "Ranges:"]
    assert "  i in range(0, 4998) (output)" in lines and "  j in range(0, 5000) (max)" in lines
    assert "Output: a new float64 array of shape (4998,)" in lines
    assert any("y: an item for each (i), lanes along i, looping over k" in line for line in lines)


def test_lanes_follow_the_strides(capsys):
    values = uniform(600, 700)
    for array, lane in ((values, "j"), (values.T, "i")):
        tr.formula("y[i] = A[i,j]").explain(A=array)
        assert f"lanes along {lane}" in capsys.readouterr().out
        assert_allclose(tr.compute("y[i] = A[i,j]", A=array), array.sum(1))


def test_long_reductions_are_split(planned):
    values = uniform(3, 1301)
    assert_allclose(planned("parts", "s = sqrt(sum(A[i,j]))", A=values), values.sum() ** 0.5)
    columns = uniform(4301, 8)
    assert_array_equal(planned("parts", "y[j] = argmin(A[i,j])", A=columns), columns.argmin(0))


def test_a_gpu_shares_a_reduction_among_a_few_items(eagerly, capsys):
    values = uniform(3, 67, 21)
    nearest = "y[b,j] = 2 * argmin(abs(A[b,i,j] - 1))"
    assert_array_equal(eagerly(nearest, A=values), 2 * abs(values - 1).argmin(1))
    tr.formula(nearest).explain(A=tr.to(values, eagerly.device))
    assert ("8 items for each" in capsys.readouterr().out) == (eagerly.device != "cpu")


def test_a_split_keeps_the_order_of_a_users_reducer(planned):
    def last_odd(first, second):
        return second if second % 2 else first

    values = RNG.integers(0, 1000, (7, 300))
    found = planned("parts", "s = reduce(f, A[i,j], init=-1)", A=values, f=last_odd)
    assert found == values[values % 2 == 1][-1]
    found = planned("parts", "s = reduce(f, A[i,j], init=5)", A=values, f=lambda a, b: a + b)
    assert found == 5 + values.sum()


def test_contiguous_indices_are_merged(planned):
    points = uniform(700, 3)
    assert_array_equal(planned("lanes along i*j", "y[i,j] = 2 * x[i,j]", x=points), 2 * points)
    assert_allclose(planned("i*j", "s = x[i,j] ** 2", x=points), (points**2).sum())
    assert_allclose(planned("(i, j)", "y[i,j] = x[i,j] + j", x=points), points + np.arange(3))


def test_reductions_over_several_axes(eagerly):
    x = uniform(40, 9, 8)
    assert_allclose(eagerly("y[c] = x[n,c,k]", x=x), x.sum((0, 2)))
    g, x = uniform(16, 5, 20), uniform(16, 6, 22)
    windows = np.lib.stride_tricks.sliding_window_view(x, 20, 2)
    found = eagerly("w[o,c,a] = g[n,o,j] * x[n,c,j+a]", g=g, x=x)
    assert_allclose(found, np.einsum("noj,ncaj->oca", g, windows))


@pytest.mark.parametrize("shape", [(30_001, 3), (70_001, 4), (300, 1001)])
def test_narrow_and_wide_arrays_along_each_axis(shape):
    x = uniform(*shape, dtype=np.float32)
    for text, axis in (("y[j] = x[i,j]", 0), ("y[i] = x[i,j]", 1)):
        found = tr.compute(text, x=x)
        assert_allclose(found, x.sum(axis, np.float64), rtol=1e-6)
        assert_allclose(found, tr.reduce(np.add, x, axis), rtol=3e-7)


def test_transposed_operands(planned):
    square, oblong = uniform(131, 131, dtype=np.float32), uniform(70, 99)
    found = planned("transposed", "s = X[i,j] * log(X[j,i])", X=square)
    assert_allclose(found, (square * np.log(square.T.astype(float))).sum(), rtol=1e-4)
    assert_array_equal(planned("transposed", "T[j,i] = A[i,j]", A=oblong), oblong.T)
    stack, old = uniform(2, 65, 130), uniform(2, 130, 65)
    found = planned("transposed", "T[b,j,i] += A[b,i,j] * T[b,j,i]", A=stack, T=old.copy())
    assert_allclose(found, old + stack.mT * old)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tiled_contractions(planned, dtype):
    a, b = uniform(70, 83, dtype=dtype), uniform(83, 45, dtype=dtype)
    a[3, 70] = np.nan
    found = planned("tiles", "C[i,j] = min(A[i,k] + B[k,j])", A=a, B=b)
    assert_array_equal(found, (a[:, :, None] + b).min(1), strict=True)


def test_tiles_with_a_batch_and_a_finaliser(planned):
    p, q, w = uniform(2, 40, 19), uniform(2, 67, 19), uniform(19)
    text = "d[b,i,j] = sqrt(sum(w[k] * (p[b,i,k] - q[b,j,k])**2)) + j"
    right = np.sqrt((w * (p[:, :, None] - q[:, None]) ** 2).sum(-1)) + np.arange(67)
    assert_allclose(planned("tiles", text, p=p, q=q, w=w), right)


def test_tiles_compute_nothing_beyond_their_arrays(planned):
    a, b = RNG.integers(1, 99, (33, 17)), RNG.integers(1, 9, (17, 35))
    found = planned("tiles", "C[i,j] = A[i,k] // B[k,j]", A=a, B=b)
    assert_array_equal(found, (a[:, :, None] // b).sum(1))


@pytest.mark.parametrize(
    ("boundary", "mode"), [("clamp", "nearest"), ("wrap", "wrap"), ("pad", "constant")]
)
def test_stencils_are_peeled(planned, boundary, mode):
    x, w = uniform(37, 50), uniform(5, 3)
    text = f"y[i,j] = w[a,b] * x[{boundary}(i+a-2), {boundary}(j+b-1)]"
    found = planned("peeled off 2 <= i < 35 and 1 <= j < 49", text, x=x, w=w)
    assert_allclose(found, ndimage.correlate(x, w, mode=mode))


@pytest.mark.slow
@pytest.mark.parametrize(("boundary", "mode"), [("clamp", "nearest"), ("pad", "constant")])
def test_the_gradients_of_a_stencil(eagerly, boundary, mode):
    x, w, cotangent = uniform(20, 170), uniform(3, 3), uniform(20, 170)
    text = f"y[i,j] = w[a,b] * x[{boundary}(i+a-1), {boundary}(j+b-1)]"
    found = eagerly.vjp(text, cotangent, x=x, w=w)
    step_x, step_w = uniform(20, 170), uniform(3, 3)
    for name, step, pair in (("x", step_x, (step_x, w)), ("w", step_w, (x, step_w))):
        right = (ndimage.correlate(*pair, mode=mode) * cotangent).sum()
        assert_allclose((found[name] * step).sum(), right, rtol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_matrix_products(eagerly, dtype):
    a, b = uniform(3, 20, 30, dtype=dtype), uniform(3, 30, 9, dtype=dtype)
    assert_allclose(eagerly("C[b,i,j] = A[b,i,k] * B[b,k,j]", A=a, B=b), a @ b, rtol=1e-5)
    assert_allclose(
        eagerly("C[j,b,i] = A[b,i,k] * B[k,j]", A=a, B=b[0]),
        (a @ b[0]).transpose(2, 0, 1),
        rtol=1e-5,
    )
    assert_allclose(eagerly("C[i,j] = 2 * A[k,i] * A[k,j]", A=a[0]), 2 * a[0].T @ a[0], rtol=1e-5)
    old = uniform(20, 20, dtype=dtype)
    found = eagerly("C[i,j] = C[i,j] + sum(A[i,k] * A[j,k])", A=a[0], C=old.copy())
    assert_allclose(found, old + a[0] @ a[0].T, rtol=1e-5)


def test_chains_are_contracted_in_a_good_order(capsys):
    arrays = {"A": uniform(200, 10), "B": uniform(10, 300), "C": uniform(300, 12)}
    chain = tr.formula("D[i,l] = A[i,j] * B[j,k] * C[k,l]")
    chain.explain(**arrays)
    plan = capsys.readouterr().out
    assert "BLAS multiplies 10 x 300 by 300 x 12" in plan and plan.count("temporary") == 1
    assert_allclose(chain(**arrays), np.linalg.multi_dot([*arrays.values()]))


def test_a_reduction_is_not_repeated_for_each_output(compute):
    x = uniform(10**6)
    assert_allclose(compute("p[i] = x[i] / sum(x[j])", x=x), x / x.sum())


@pytest.mark.parametrize("shape", [(1, 3_000_000), (1500, 2000)])
def test_float32_sums_are_accurate_and_repeatable(compute, shape):
    values = np.full(shape, 0.1, np.float32)
    for text, array in (("y[i] = A[i,j]", values), ("y[j] = A[i,j]", values.T.copy())):
        found = compute(text, A=array)
        assert_allclose(found, values.sum(1, np.float64), rtol=3e-6)
        assert_array_equal(found, compute(text, A=array))


def test_little_is_allocated():
    x = uniform(1024, 1024)
    entropy = tr.formula("s = X[i,j] * log(X[j,i])")
    entropy(X=x)
    tracemalloc.start()
    entropy(X=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 100


def test_pairs_of_bodies_are_not_stored(compute, capsys):
    p = uniform(400, 3)
    text = "F[i,c] = (p[j,c] - p[i,c]) / (sum((p[j,k] - p[i,k])**2) + 0.1)**1.5"
    tr.formula(text).explain(p=p)
    assert "temporary" not in capsys.readouterr().out
    apart = p - p[:, None]
    right = (apart / ((apart**2).sum(2, keepdims=True) + 0.1) ** 1.5).sum(1)
    assert_allclose(compute(text, p=p), right)


def test_the_largest_tiles_of_a_gpu(gpu):
    a, b = uniform(1500, 50, dtype=np.float32), uniform(50, 1450, dtype=np.float32)
    left, right = tr.to((a, b), gpu)
    found = tr.to(tr.compute("C[i,j] = max(A[i,k] + B[k,j])", A=left, B=right), "cpu")
    assert_array_equal(found[::7], (a[::7, :, None] + b).max(1))
