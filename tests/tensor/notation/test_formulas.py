"""What each form of the notation computes."""

import functools
import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as tr

RNG = np.random.default_rng(0)
A, B = RNG.uniform(0.1, 1, (4, 5)), RNG.uniform(0.1, 1, (5, 3))
X, W = RNG.uniform(0.1, 1, 9), np.array([1.0, 2.0, -3.0])
PICKS = np.array([3, -1, 0, 3], np.int32)
SOFT = np.exp(A) / np.exp(A).sum(1, keepdims=True)


def correlated(mode, **options):
    return np.correlate(np.pad(X, 1, mode, **options), W)


CASES = [
    ("d[i] = x[i+1] - x[i]", {"x": np.array([1, 4, 9])}, np.array([3, 5])),
    ("y[i] = x[i//2]", {"x": np.array([7, 8])}, np.array([7, 7, 8, 8])),
    ("c[i+j] = a[i] * b[j]", {"a": np.arange(1, 4), "b": np.array([4, 5])}, [4, 13, 22, 15]),
    ("C[i,j] = A[i,k] * B[k,j]", {"A": A, "B": B}, A @ B),
    ("T[j,i] = A[i,j]", {"A": A}, A.T),
    ("t = A[i,i]", {"A": A[:, :4]}, np.trace(A)),
    ("D[i,i] = w[i]", {"w": W}, np.diag(W)),
    ("y[i] = A[i,0] - A[i,-1] * A[c,c+1]", {"A": A, "c": 2}, A[:, 0] - A[:, -1] * A[2, 3]),
    ("y[i] = x[len(x)-1-i] * i", {"x": X}, X[::-1] * np.arange(9)),
    ("y[i] = x[s*i + 1]", {"x": X, "s": 3}, X[1::3]),
    ("y[i,j] = x[3*i + j]", {"x": X, "j": range(3)}, X.reshape(3, 3)),
    ("s = k * k", {"k": range(-2, 4)}, 19),
    (
        "y[i] = x[i] if 0.3 < x[i] < 0.8 or not i else -1",
        {"x": X},
        np.where((0.3 < X) & (X < 0.8) | (np.arange(9) == 0), X, -1),
    ),
    (
        "d = A[i,k] - A[j,k]\nD[i,j] = sqrt(sum(d * d))",
        {"A": A},
        np.hypot.reduce(A - A[:, None], 2),
    ),
    ("e = exp(A[i,j] - max(A[i,k]))\np[i,j] = e / sum(e, over=j)", {"A": A}, SOFT),
    (
        "s = max(sum(A[i,j], over=j)) + min(x[k]) * prod(w[m])",
        {"A": A, "x": X, "w": W},
        A.sum(1).max() + X.min() * W.prod(),
    ),
    ("y[i] = sum(A[i,k] * max(B[k,j], over=j))", {"A": A, "B": B}, A @ B.max(1)),
    ("y[i] = any(A[i,j] > 0.9) ^ all(A[i,k] > 0.2)", {"A": A}, (A > 0.9).any(1) ^ (A > 0.2).all(1)),
    ("y[i] = argmax(A[i,j]) - 10 * argmin(A[i,k])", {"A": A}, A.argmax(1) - 10 * A.argmin(1)),
    ("n = argmax(x[k])", {"x": X, "k": range(6, 9)}, 6 + X[6:].argmax()),
    (
        "y[i] = max(A[i,j], init=0.95) + sum(w[k], init=i)",
        {"A": A, "w": W},
        A.max(1, initial=0.95) + W.sum() + np.arange(4),
    ),
    ("y[i] = reduce(f, A[i,j], init=0.0)", {"A": A, "f": math.hypot}, np.hypot.reduce(A, 1)),
    ("y[i] = w[k] * x[i+k]", {"x": X, "w": W}, np.correlate(X, W)),
    ("y[i] = w[k] * x[clamp(i+k-1)]", {"x": X, "w": W}, correlated("edge")),
    ("y[i] = w[k] * x[wrap(i+k-1)]", {"x": X, "w": W}, correlated("wrap")),
    ("y[i] = w[k] * x[pad(i+k-1)]", {"x": X, "w": W}, correlated("constant")),
    (
        "y[i] = w[k] * x[pad(i+k-1, fill=5)]",
        {"x": X, "w": W},
        correlated("constant", constant_values=5),
    ),
    ("y[i] = w[wrap(7*i - 20)]", {"w": W, "i": range(9)}, W[(7 * np.arange(9) - 20) % 3]),
    (
        "y[i] = x[p[i]] + w[i % 3] + x[int(8 * A[i,0])]",
        {"x": X, "p": PICKS, "w": W, "A": A},
        X[PICKS] + W[[0, 1, 2, 0]] + X[(8 * A[:, 0]).astype(int)],
    ),
    ("y[i] = x[p[i]] if p[i] < 9 else nan", {"x": X, "p": np.array([2, 99])}, [X[2], np.nan]),
    ("z = abs(x[k] * conj(1j + x[k]))", {"x": X}, np.abs(X * (X - 1j)).sum()),
    ("r[k] = x[i] * x[i+k]", {"x": X, "k": range(3)}, np.correlate(X, X[:7])),
]


@pytest.mark.parametrize(("text", "given", "right"), CASES, ids=[case[0] for case in CASES])
def test_forms(compute, text, given, right):
    assert_allclose(compute(text, **given), np.asarray(right), rtol=1e-12, strict=True)


def test_the_built_in_functions(compute):
    from scipy import special

    names = "sin cos tan sinh cosh tanh asin acos atan asinh atanh sqrt cbrt exp exp2 expm1 log"
    peers = {name: getattr(np, name) for name in f"{names} log2 log10 log1p abs sign".split()}
    peers |= {name: getattr(np, name) for name in ("floor", "ceil", "trunc", "round", "isfinite")}
    peers |= {"erf": special.erf, "erfc": special.erfc, "gamma": special.gamma}
    peers |= {"lgamma": special.gammaln, "real": np.real, "imag": np.imag, "conj": np.conj}
    terms = " + ".join(f"(f == {n}) * {name}(x[i])" for n, name in enumerate(peers))
    found = compute(f"y[f,i] = {terms}", x=X, f=range(len(peers)))
    assert_allclose(found, [function(X) for function in peers.values()], rtol=1e-12)
    text = (
        "y[i] = atan2(x[i], 2) + hypot(x[i], pi) + acosh(2) + copysign(1, -i) + max(x[i], 0.5, i)"
    )
    most = np.maximum(np.maximum(X, 0.5), np.arange(9))
    signs = np.copysign(1, -np.arange(9))
    right = np.atan2(X, 2) + np.hypot(X, np.pi) + np.acosh(2) + signs + most
    assert_allclose(compute(text, x=X), right, rtol=1e-12)


@pytest.mark.parametrize(
    ("text", "given", "result"),
    [
        ("y[i] = x[i] * 0.1 + sqrt(2 * pi) * i", "float32", "float32"),
        ("y[i] = x[i]", "int8", "int8"),
        ("y[i] = x[i] * x[i]", "uint8", "int64"),
        ("y[i] = x[i] / 2", "int32", "float64"),
        ("y[i] = x[i] * 1j", "float32", "complex64"),
        ("y[i] = sqrt(x[i])", "float16", "float16"),
        ("y = x[i]", "uint8", "uint64"),
        ("y = x[i]", "bool", "int64"),
        ("y = x[i]", "float16", "float16"),
        ("y = max(x[i])", "int16", "int16"),
        ("y = min(x[i])", "uint64", "uint64"),
        ("y[i] = ~x[i]", "uint8", "uint8"),
    ],
)
def test_result_types(compute, text, given, result):
    x = np.full(9, 100).astype(given)
    scope = {"x": x.astype(result if given != "bool" else int), "i": np.arange(9), "pi": np.pi}
    scope |= {"sqrt": np.sqrt, "max": np.max, "min": np.min}
    right = eval(text.partition(" = ")[2], scope)
    found = compute(text, x=x)
    assert found.dtype == result
    assert_allclose(found, np.sum(right) if text.startswith("y =") else right, rtol=1e-3)


def test_a_scalar_result_on_the_host_is_a_number():
    assert type(tr.compute("s = a * x[i]", a=np.array(2.0), x=X)) is np.float64


def test_passed_outputs_keep_what_no_subscript_reaches(compute):
    old = np.arange(9.0)
    inner = compute("y[i] = x[i-1] + x[i+1]", y=old.copy(), x=X)
    assert_allclose(inner, [0, *(X[:-2] + X[2:]), 8])
    assert_allclose(compute("y[i] += x[i]", y=old.copy(), x=X), old + X)
    assert_allclose(compute("d[i] = x[i+1] - x[i]", d=np.empty(8), x=X), np.diff(X))
    assert_allclose(compute("s += x[i]", s=np.array(1.0), x=X), 1 + X.sum())
    scattered = compute("y[p[i]] = i + 1", y=old.copy(), p=PICKS)
    assert scattered.tolist() == [3, 1, 2, 5, 4, 5, 6, 7, 2]
    assert compute("y[pad(i-2)] += 1", y=np.zeros(3), i=range(4)).tolist() == [1, 1, 0]
    assert compute("y[clamp(i-2)] = 1", y=np.ones(3), i=range(9)).tolist() == [3, 1, 5]


def test_the_passed_output_is_returned(device):
    y, x = tr.to((np.zeros(9), X), device)
    assert tr.compute("y[i] = x[i]", y=y, x=x) is y


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_a_million_additions_into_one_bin(compute, dtype):
    found = compute("h[b[i]] += 1", h=np.zeros(3, dtype), b=np.ones(10**6, np.uint8))
    assert found.tolist() == [0, 10**6, 0]


@pytest.mark.parametrize(("dtype", "size"), [("float64", 2**18), ("float16", 5), ("complex64", 5)])
def test_scatter_adds_up(compute, dtype, size):
    where = RNG.integers(0, 5, 500) * (size // 5)
    found = compute("h[b[i]] += 2", h=np.zeros(size, dtype), b=where)
    assert_array_equal(found, 2 * np.bincount(where, minlength=size))


def test_a_scatter_into_float16_rounds_once(eagerly):
    where, start = np.arange(9000) % 3 // 2, np.array([8, 0, 0.1], np.float16)
    expected = (start + np.bincount(where, minlength=3)).astype(np.float16)
    assert_array_equal(eagerly("h[b[i]] += 1", h=start.copy(), b=where), expected, strict=True)
    found = eagerly.vjp("s = x[b[i]]", 1.0, x=start, b=where)["x"]
    assert_array_equal(found, np.array([6000, 3000, 0], np.float16), strict=True)


@dataclass
class Table:
    values: np.ndarray

    def __call__(self, i):
        return self.values[i]


def test_the_right_side_is_computed_first(device):
    def after(text, make):
        x = tr.to(np.arange(100.0), device)
        tr.compute(text, **make(x))
        return tr.to(x, "cpu")

    old = np.arange(100.0)
    assert_array_equal(after("x[i] = x[i-1]", lambda x: {"x": x}), [0, *old[:-1]])
    assert_array_equal(after("x[i] += x[i] / x[1]", lambda x: {"x": x}), 2 * old)
    assert_array_equal(after("y[i] = x[i]", lambda x: {"y": x[::-1], "x": x}), old[::-1])
    assert_array_equal(after("y[i] = x[i]", lambda x: {"y": x[1:], "x": x[:-1]}), [0, *old[:-1]])
    assert_array_equal(after("x[i] = f(99 - i)", lambda x: {"x": x, "f": Table(x)}), old[::-1])
    square = after("A[i,j] = A[i,k] * A[k,j]", lambda x: {"A": x.reshape(10, 10)})
    assert_array_equal(square, np.linalg.matrix_power(old.reshape(10, 10), 2).ravel())


def test_integer_literals_do_not_wrap(compute):
    x = np.array([1.0, 2.0])
    found = compute("y[i] = x[i] * (2**63 - 1) / (10**20 // 10**3) + x[-2**63 % 3]", x=x)
    assert np.allclose(found, x * (2**63 - 1) / 10**17 + x[1])
    for large in ("2**64", "(1 << 64)", "(n * n)"):
        assert_array_equal(compute(f"n = 2**32\ny[i] = n * x[i] / {large}", x=x), x / 2**32)
    with pytest.raises(ValueError, match="at most 4,096 bits"):
        compute("y[i] = x[i] / 9**9**9**9", x=x)
    with pytest.raises(OverflowError):
        compute("y[i] = 2**64 + i", i=range(2))


def test_boundaries_take_all_of_a_uint64(compute):
    x, hashes = np.array([1, 2, 3]), np.array([2**64 - 1, 2**63, 1], np.uint64)
    found = compute("y[i] = 10 * x[wrap(h[i])] + x[clamp(h[i])]", x=x, h=hashes)
    assert np.array_equal(found, 10 * x[hashes % 3] + x[np.minimum(hashes, 2)])


def test_a_new_output_of_a_scatter_widens_as_a_sum_does(compute):
    pixels, flags = np.array([200, 100, 3, 4], np.uint8), np.array([True, False, True])
    binned = compute("y[i//2] = x[i]", x=pixels)
    assert binned.tolist() == [300, 7] and binned.dtype == pixels.sum().dtype
    assert compute("c[i+j] = a[i] & a[j]", a=flags).tolist() == [1, 0, 2, 0, 1]
    assert compute("y[2*i] = x[i]", x=pixels).dtype == np.uint8


def test_a_negative_number_is_less_than_any_unsigned_one(compute):
    x, z = np.array([1, 2], np.uint32), np.array([-1, 5], np.int8)
    assert compute("y[i] = max(x[i], z[i])", x=x, z=z).tolist() == [1, 5]
    assert compute("s = max(x[i], init=c)", x=x, c=-1) == 2
    assert compute("y[i] = min(x[i], z[i])", x=x, z=z).tolist() == [-1, 2]
    assert compute("y[i] = z[i] if i < 1 else x[i]", x=x, z=z).tolist() == [-1, 2]
    assert compute("y[i] = min(x[i], c)", x=x, c=2**32).tolist() == [1, 2]


def test_empty_ranges(compute):
    nothing = np.zeros((2, 0))
    assert compute("y[i] = A[i,j]", A=nothing).tolist() == [0, 0]
    assert compute("y[i] = prod(A[i,j])", A=nothing).tolist() == [1, 1]
    assert compute("y[i] = max(A[i,j], init=-1)", A=nothing).tolist() == [-1, -1]
    assert compute("y[j] = max(A[i,j])", A=nothing).shape == (0,)
    assert compute("y[i] = w[k] * x[i+k]", w=X, x=W).shape == (0,)
    with pytest.raises(ValueError, match="(?s)`max` has no elements.*init="):
        compute("y[i] = max(A[i,j])", A=nothing)


@pytest.mark.slow
def test_nan_and_ties_are_as_in_numpy(eagerly):
    values = RNG.integers(0, 3, (6, 700)).astype(np.float32)
    values[1, [300, 650]], values[2], values[3] = np.nan, -np.inf, np.inf
    for name in ("max", "argmax", "argmin"):
        found = eagerly(f"y[i] = {name}(A[i,j])", A=values)
        assert_array_equal(found, getattr(np, name)(values, axis=1))


def test_callables(compute):
    def power(base, exponent):
        return base**exponent

    scale = 3.0
    functions = {"f": lambda v: scale * v, "g": functools.partial(power, 2), "sum": Table(W)}
    found = compute("y[i] = f(x[i]) + g(x[i]) + sum(i % 3)", x=X, **functions)
    assert_allclose(found, 3 * X + 2**X + np.tile(W, 3))


def test_a_function_that_changes_its_result_type(compute):
    kind = np.float32
    convert = lambda value: kind(value)
    for kind in (np.float32, np.float64, np.int8):
        assert_array_equal(compute("y[i] = f(9 * x[i])", x=X, f=convert), kind(9 * X), strict=True)


def test_new_sizes_and_numbers_do_not_compile(compute):
    compute("y[i] = a * x[i+s]", x=X, a=1.0, s=0)
    before = tr.stats().compiled
    for shift in range(5):
        found = compute("y[i] = a * x[i+s]", x=X, a=shift / 2, s=shift, i=range(9 - shift))
        assert_allclose(found, shift / 2 * X[shift:])
    assert tr.stats().compiled == before


def test_a_formula_can_be_pickled():
    assert pickle.loads(pickle.dumps(tr.formula("s = x[i]")))(x=W) == 0


def test_names_that_kernels_use_are_free(compute):
    found = compute("range[é] = min[é] * int[k]", min=W, int=X)
    assert_allclose(found, W * X.sum())


def test_cupy_arrays_in_give_cupy_arrays_out(gpu):
    cupy = pytest.importorskip("cupy")
    found = tr.compute("y[i] = A[i,j] * f(j)", A=cupy.asarray(A), f=Table(cupy.asarray(X)))
    assert isinstance(found, cupy.ndarray)
    assert_allclose(found.get(), A @ X[:5])


def test_threads_do_not_share_temporaries(device):
    total = tr.formula("s = x[i] / max(x[j])")
    arrays = [tr.to(np.arange(1.0, 200_001) ** (1 / n), device) for n in range(1, 5)] * 25
    alone = [float(total(x=x)) for x in arrays]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda x: float(total(x=x)), arrays)) == alone
