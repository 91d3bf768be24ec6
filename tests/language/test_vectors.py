"""Small vectors and matrices compute what NumPy's arrays do, in registers and in memory."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from oracle import ITEMS, assert_as_python

import treadle as tr

RANDOM = np.random.default_rng(0)
# In registers, and in private memory.
SIZES = [3, 20]


def rows(*shape, dtype=np.float64):
    return RANDOM.standard_normal((ITEMS, *shape)).astype(dtype)


def assert_as_numpy(run, function, *arrays, rtol=1e-11):
    """`function` takes the item's number and a copy of its row of each array, and gives vectors."""
    shapes = tuple(array.shape[1:] for array in arrays)
    results = [function(i, *(array[i].copy() for array in arrays)) for i in range(ITEMS)]
    expected = tuple(np.array(column) for column in zip(*results))

    @tr.kernel
    def apply(outputs, arrays, shapes: tr.Const):
        i = tr.index()
        vectors = [tr.vector(array[i], shape) for array, shape in zip(arrays, shapes)]
        for output, result in zip(outputs, function(i, *vectors), strict=True):
            output[i] = result

    actual = run(apply.over(ITEMS), tuple(map(np.zeros_like, expected)), arrays, shapes)[0]
    for position, (got, wanted) in enumerate(zip(actual, expected)):
        np.testing.assert_allclose(got, wanted, rtol=rtol, atol=rtol, err_msg=f"result {position}")


def error_of(function, *arguments):
    with pytest.raises(tr.CompileError) as raised:
        tr.kernel(function).over(1).compile_for("cpu", *arguments)
    return str(raised.value)


@pytest.mark.slow
@pytest.mark.parametrize("n", SIZES)
def test_operators_and_functions_act_on_each_element(run, n):
    def compute(i, v, w):
        return (
            v + 0.5 * (w - i) * v / (2 + w**2),
            -abs(v) % 0.3,
            np.where((v > 0) & ~(w > 0), np.sqrt(abs(v)), np.maximum(w, 0.1)),
            np.clip(v, -0.5, w * w),
            (v * 10).astype(np.int32) // 3 + np.arange(n),
            np.full(n, i) + np.ones_like(v) + np.zeros(n, np.float32),
            np.concatenate((v[1:], [i, 2.5], w[::-2])),
        )

    assert_as_numpy(run, compute, rows(n), rows(n))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(2, 3), (5, 7)])
def test_reductions_and_reshaping(run, shape):
    def compute(i, m):
        return (
            (m.sum(), np.prod(m), m.mean(), m.min(), np.max(m), m.argmin(), np.argmax(m)),
            ((m > 1).any(), np.all(m > -1), m.size, m.ndim, len(m), m.shape[1], np.trace(m)),
            m.sum(axis=0) + np.max(m.T, axis=-1),
            m - m.mean(axis=1)[:, None],
            m.T.reshape(shape[0], -1),
            np.stack((m.ravel(), m.T.flatten())),
            np.diag(np.diag(m)) + np.eye(shape[0], k=1),
        )

    assert_as_numpy(run, compute, rows(*shape))


def test_the_first_nan_is_the_extreme(run):
    values = rows(4)
    values[::2, 2] = values[::3, 0] = np.nan
    assert_as_numpy(run, lambda i, v: (v.max(), v.min(), v.argmax(), v.argmin()), values)


@pytest.mark.slow
@pytest.mark.parametrize("n", [3, 6])
def test_products_and_norms(run, n):
    def compute(i, m, v):
        norm = np.linalg.norm
        return (
            m @ v,
            v @ m.T @ m,
            np.outer(v, m[0]),
            np.cross(v[:3], m[1, :3]),
            (v @ v, np.dot(v, m[1]), v.dot(m[:, 0]), np.inner(v, v), norm(m), norm(v)),
            (norm(v, 1), norm(v, np.inf), norm(v, -np.inf), norm(v, 3), norm(v, 0)),
            norm(m, axis=1),
        )

    assert_as_numpy(run, compute, rows(n, n), rows(n))


@pytest.mark.slow
@pytest.mark.parametrize("n", [1, 3, 5, 20])
def test_linear_systems_pivot(run, n):
    matrices = rows(n, n)
    matrices[:, 0, 0] *= n == 1

    def compute(i, m, v):
        return np.linalg.solve(m, v), np.linalg.inv(m), np.linalg.det(m), m, v

    assert_as_numpy(run, compute, matrices, rows(n), rtol=1e-8)


def test_a_singular_matrix_raises_and_has_no_determinant(run):
    @tr.kernel
    def solve(out, m):
        out[0] = np.linalg.solve(tr.vector(m, (2, 2)), (1, 2))

    with pytest.raises(np.linalg.LinAlgError):
        run(solve.over(1), np.zeros((1, 2)), np.ones((2, 2)))
    assert_as_python(run, lambda i: (np.linalg.det(np.array([[0, i], [0, 2]])),))


@pytest.mark.parametrize("n", SIZES)
def test_subscripts_known_only_at_run_time(run, n):
    def compute(i, v, m):
        v, m, j = v.copy(), m.copy(), i % n
        v[j] = m[i % 2, -j]
        v[-1 - j] += 1
        m[i % 2][j] *= 2
        m[1 - i % 2] += v
        m[:, j] = (1, 2)
        v[1:] = v[:-1]
        v += v[::-1]
        v[0], v[j] = v[j], v[0]
        return v, m, m[i % 2], m[..., j]

    assert_as_numpy(run, compute, rows(n), rows(2, n))


@pytest.mark.slow
@pytest.mark.parametrize("n", SIZES)
def test_vectors_pass_through_branches_loops_and_calls(run, n):
    def either(v, w):
        if v[0] > 0:
            return v + 1, w
        return w * 2, v

    def compute(i, v, w):
        a, b, c, last = v, w, v * w, None
        for step in range(i % 6):
            a, b, c = b, c + a, a[::-1]
            if c[1] > 1:
                last = a * step
                continue
            if b[0] > 2:
                break
            a, b = either(a, b)
        total = 0.0
        for step in range(i % 3):
            total += v * step
        return a, b, c, w if last is None else last, total + w, (v, w, a)[i % 3], v, w

    assert_as_numpy(run, compute, rows(n), rows(n))


@pytest.mark.slow
@pytest.mark.parametrize("n", SIZES)
def test_two_buffers_that_swap_places_can_still_be_changed(run, n):
    def compute(i, v):
        old, new, previous = v.copy(), np.zeros(n), v
        for _ in range(i % 4):
            for j in range(n):
                new[j] = old[j - 1] + previous[j]
            old, new = new, old
            fresh = np.ones(n)
            fresh[0] = previous[0] + 1
            previous = fresh
        if i % 2:
            old, new = new, old
        old[0] = 7
        return old, new, previous

    assert_as_numpy(run, compute, rows(n))


@pytest.mark.parametrize("n", SIZES)
def test_a_list_of_vectors_can_be_changed(run, n):
    def compute(i, v):
        stages = [v * k for k in range(3)]
        stages[i % 3][1] = 5
        stages[0] += v
        stages[(i + 1) % 3] = v - 1
        return stages

    assert_as_numpy(run, compute, rows(n))


@dataclass
class State:
    y: object

    def advanced(self, stages):
        return State(self.y + 0.1 * sum(k * weight for k, weight in zip(stages, (0.5, 0.25))))


@pytest.mark.parametrize("n", SIZES)
def test_vectors_in_objects_and_closures(run, n):
    def scaling(u):
        return lambda factor: u * factor

    def compute(i, v):
        state, scale, items = State(v), scaling(v + 1) if i % 2 else scaling(-v), [1.0] * n
        for _ in range(i % 4):
            state = state.advanced([scale(2), np.array(tuple(x * x for x in state.y))])
        items += v
        return state.y, items

    assert_as_numpy(run, compute, rows(n))


def integrate(n):
    def slope(y):
        return np.array([y[j - 1] - y[j] * y[j] for j in range(n)])

    def runge_kutta(i, y):
        dt = 0.01
        for _ in range(i % 5):
            k1 = slope(y)
            k2 = slope(y + dt / 2 * k1)
            k3 = slope(y + dt / 2 * k2)
            k4 = slope(y + dt * k3)
            y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return (y,)

    return runge_kutta


@pytest.mark.parametrize("n", [4, 400])
def test_a_runge_kutta_step_fits_in_private_memory(run, n):
    assert_as_numpy(run, integrate(n), rows(n))


@pytest.mark.slow
def test_the_code_for_a_large_vector_does_not_grow_with_it():
    def lines(n):
        @tr.kernel
        def step(y, method):
            y[tr.index()] = method(3, tr.vector(y[tr.index()], n))[0]

        return step.over(9).compile_for("cuda:sm_90", rows(n), integrate(n)).ir.count("\n")

    assert lines(800) == lines(80)  # Rows are copied in strips, which divide both alike.


def test_vectors_in_private_memory_survive_barriers(run):
    @tr.kernel
    def exchange(out, x):
        i = tr.index()
        narrow = tr.vector(x[i], 20).astype(np.float32)
        tr.barrier()
        wide = narrow.astype(np.float64) * 2
        again = wide + 1
        out[i] = tr.group_sum(again) + tr.subgroup_shuffle(again, 0)

    x = RANDOM.integers(0, 99, (128, 20)).astype(float)
    out = run(exchange.over(128, group=128), np.zeros_like(x), x)[0]
    np.testing.assert_array_equal(out, (2 * x + 1).sum(0) + np.repeat(2 * x[::32] + 1, 32, 0))


def test_rows_are_loaded_stored_and_updated(run):
    def update(i, a, b, out):
        v = np.array([1.0, i, 3.0])
        a[i] += v * b[i]
        a[i] *= 2
        a[i, 1:] = a[i, :2] + v[:2]
        row = b[i]
        row -= v
        out[i] = np.dot(a[i], b[i]), a[i].sum(), np.linalg.norm(b[i]), b[i].max()

    expected = rows(3), rows(3), np.zeros((ITEMS, 4))
    kernel = tr.kernel(lambda a, b, c: update(tr.index(), a, b, c))
    actual = run(kernel.over(ITEMS), *(array.copy() for array in expected))
    for i in range(ITEMS):
        update(i, *expected)
    for got, wanted in zip(actual, expected):
        np.testing.assert_allclose(got, wanted, rtol=1e-12)


def test_a_vector_is_added_to_a_row_atomically(run):
    @tr.kernel
    def deposit(grid):
        tr.atomic_add(grid, tr.index() % 2, np.array([1, tr.index()]))

    grid = run(deposit.over(100), np.zeros((2, 2), np.int32))[0]
    assert grid.tolist() == [[50, sum(range(0, 100, 2))], [50, sum(range(1, 100, 2))]]


@pytest.mark.parametrize("n", SIZES)
def test_literals_stay_weak(run, n):
    @tr.kernel(fma=False)
    def scale(out, x):
        i = tr.index()
        total = np.array([0.0] * n)
        for _ in range(len(out) % 4):
            total += tr.vector(x[i], n) * np.full(n, 0.1)
        out[i] = total

    x = rows(n, dtype=np.float32)
    np.testing.assert_array_equal(
        run(scale.over(ITEMS), rows(n), x)[0], x * 0.1 + x * 0.1 + x * 0.1
    )


def test_float32_vectors_need_no_double_precision():
    @tr.kernel
    def turn(x):
        v = np.cross(tr.vector(x[tr.index()], 3), np.array([0.0, 0.5, 1]))
        x[tr.index()] = np.linalg.solve(np.outer(v, v) + 0.1, v / np.linalg.norm(v))

    assert "f64" not in turn.over(9).compile_for("cuda:sm_90", rows(3, dtype=np.float32)).asm


def test_wrong_lengths_and_indices_raise(run):
    def load(a, j):
        a[0, 0] = tr.vector(a[0], 3)[0]

    def store(a, j):
        a[0] = np.zeros(3)

    def index(a, j):
        a[0, 0] = np.array([1, 2, 3])[j]

    for function in (load, store):
        with pytest.raises(ValueError, match="4.*3|3.*4"):
            run(tr.kernel(function).over(1), rows(4), 0)
    with pytest.raises(IndexError, match=r"index -4 .* shape \(3,\)"):
        run(tr.kernel(index).over(1), rows(4), -4)


def through_a_parameter(i, v):
    def double(w):
        w *= 2

    double(v)
    return v


def through_a_second_name(i, v):
    w = v
    v[0] = 2
    return w


def through_a_name_that_may_be_a_second(i, v):
    w = v + 1
    for k in range(i % 3):
        w[0] = k
        w = v
    return v + 3 * w


def through_a_view(i, v):
    m = np.stack((v, v))
    row = m[i % 2]
    m[0, 0] = 2
    return row


def through_a_helpers_result(i, v):
    w = (lambda u: u if i % 2 else u + 1)(v)
    w += 1
    return v


def in_a_closure(i, v):
    def change():
        v[0] = 2

    change()
    return v


def while_iterating(i, v):
    for item in v:
        v[1] = item + 1
    return v


def by_swapping_views(i, v):
    m = np.stack((v, v + 1))
    m[0], m[1] = m[1], m[0]
    return m[0] + 3 * m[1]


def in_a_repeated_list(i, v):
    stages = [v] * 2
    stages[i % 2][0] = 2
    return stages[1]


CHANGES = (
    *(through_a_parameter, through_a_second_name, through_a_name_that_may_be_a_second),
    *(through_a_view, through_a_helpers_result, in_a_closure, while_iterating),
    *(by_swapping_views, in_a_repeated_list),
)


@pytest.mark.slow
@pytest.mark.parametrize("n", SIZES)
def test_a_change_shows_through_every_name(run, n):
    assert_as_numpy(run, lambda i, v: tuple(change(i, v.copy()) for change in CHANGES), rows(n))


def floats_into_integers(a):
    v = np.array([1, 2])
    v += 0.5


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda a: print(a[0, : tr.index()] + 1), "tr.vector"),
        (lambda a: print(np.zeros(tr.index())), "known at compile time"),
        (lambda a: print(np.zeros(3) + np.zeros(4)), "3 and 4"),
        (lambda a: print(np.zeros((2, 3)) @ np.zeros(2)), "3 and 2"),
        (lambda a: print(np.zeros(10**9)), "65,536"),
        (lambda a: print(tr.vector(a, 0)), "65,536"),
        (lambda a: print(np.array([[1, 2], [3]])), "differ in shape"),
        (lambda a: print(1 if np.zeros(2) else 0), ".any()"),
        (lambda a: print(a[:, [0, 1]]), "only integers before it"),
        (lambda a: print(math.sin(np.zeros(2))), "must be a number"),
        (lambda a: print(tr.vector(a[0], 50000).sum()), "private memory"),
        (floats_into_integers, "cannot store float64"),
    ],
)
def test_what_cannot_be_compiled_is_explained(function, words):
    assert words in error_of(function, rows(3))
