"""Helpers that keep Numba's other decorators. The wanted values are NumPy's, to spare compiling."""

import numpy as np
import pytest
from agreeing import assert_same

import treadle as tr

numba = pytest.importorskip("numba")
X = np.random.default_rng(0).normal(size=(4, 6))


def on(place, function, *arguments):
    return tr.to(tr.jit(function)(*tr.to(arguments, place)), "cpu")


def test_vectorize(place):
    floor = numba.vectorize(lambda x, low: x if x > low else low)
    half = numba.vectorize(["f4(f4, f4)", "f8(f8, f8)"])(lambda a, b: a / 2 + b)

    def run(x, out):
        floor(x, x[0], out)
        return out, floor(x[0, 0], 9.0), half(x.astype("f4"), 1.0), half(np.arange(3), 1)

    wanted = np.maximum(X, X[0]), np.float64(9), X.astype("f4") / 2 + 1, np.arange(3) / 2 + 1
    assert_same(on(place, run, X, np.zeros_like(X)), wanted)


@pytest.mark.exhaustive
def test_guvectorize():
    @numba.guvectorize(["void(f8[:], i8[:], f8[:], f8[:])"], "(n),()->(n),()")
    def shift(row, by, out, total):
        out[:], total[0] = row + by[0], row.sum()

    @numba.guvectorize("(m,n),(n),()->(m)")
    def product(a, v, scale, out):
        out[:] = scale * (a @ v)

    def run(x, rows):
        out = np.empty((len(x), len(x)))
        product(x, rows, 2, out)
        return shift(x, np.arange(4)), shift(x[1], 3), out

    wanted = (X + np.arange(4)[:, None], X.sum(1)), (X[1] + 3, X[1].sum()), 2 * X @ X.T
    assert_same(on("cpu", run, X, X), wanted)
    with pytest.raises(ValueError, match="core dimension"):
        on("cpu", run, X, X[:, 1:].copy())


@pytest.mark.exhaustive
def test_stencil(place):
    @numba.stencil(cval=True)
    def is_peak(x):
        return (x[0] > x[-1]) & (x[0] >= x[1])

    @numba.stencil(neighborhood=((0, 1), (-2, 0)), standard_indexing=("weights",))
    def smear(a, weights, bias):
        return bias + weights[0] * a[1, 0] + np.sum(a[0:1, -2:1])

    peaks, smeared, line = np.ones(6, bool), np.zeros_like(X), X[0]
    peaks[1:-1] = (line[1:-1] > line[:-2]) & (line[1:-1] >= line[2:])
    smeared[:-1, 2:] = 5 + X[1, 0] * X[1:, 2:] + X[:-1, :-2] + X[:-1, 1:-1] + X[:-1, 2:]
    assert_same(on(place, lambda x: (is_peak(x[0]), smear(x, x[1], 5)), X), (peaks, smeared))


@pytest.mark.exhaustive
def test_jitclass_and_cfunc():
    @numba.experimental.jitclass([("items", numba.f8[:]), ("count", numba.i8)])
    class Bag:
        def __init__(self, size):
            self.items, self.count = np.zeros(size), 0

        def add(self, x):
            self.items[self.count] = x
            self.count += 1

        @property
        def room(self):
            return len(self.items) - self.count

    triple = numba.cfunc("f8(f8)")(lambda x: 3 * x)

    def fill(given):
        own = Bag(given.room)
        own.add(triple(2.0))
        given.items[-1] = own.room
        return own.items

    given = Bag(3)
    given.add(1.0)
    assert_same((tr.jit(fill)(given), given.items), (np.array([6.0, 0]), np.array([1.0, 0, 1])))
    with pytest.raises(tr.CompileError, match="fields of a `jitclass` from outside"):
        tr.jit(lambda bag: bag.add(1.0))(given)


def test_parallel_loops_that_run_in_order(place):
    def run(x):
        total, scratch, out = np.zeros(6), np.empty((numba.get_num_threads(), 6)), x.copy()
        for i in numba.prange(len(x)):
            total = total + x[i]
        for i in numba.prange(len(x)):
            own = scratch[numba.get_thread_id()]
            own[:] = x[i] * 2
            out[i] = own[::-1]
        for index in numba.pndindex(x.shape):
            out[index] += numba.literally(1)
        return total, out

    assert_same(on(place, run, X), (X.sum(0), 2 * X[:, ::-1] + 1))


def test_lesser_names():
    from numba.cpython.unsafe.tuple import tuple_setitem
    from numba.np.extensions import cross2d
    from numba.np.unsafe.ndarray import to_fixed_tuple

    def run(x, shape):
        numba.set_num_threads(1)
        found = numba.typed.List()
        with numba.objmode(y="complex128[:]"):
            y = np.fft.fft(x[0])
        found.append(cross2d(x[:, :2], x[0, 2:4]))
        return y, found[0], tuple_setitem(to_fixed_tuple(shape, 2), 0, shape[1])

    wanted = np.fft.fft(X[0]), X[:, 0] * X[0, 3] - X[:, 1] * X[0, 2], (np.int64(5), np.int64(5))
    assert_same(tr.jit(run)(X, np.array([4, 5])), wanted)
