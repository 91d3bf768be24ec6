"""NumPy's and Python's generators give their own streams, and the caller sees their new state."""

import random
import threading
from random import random as unit

import numpy as np
import pytest
from agreeing import assert_same
from numpy.random import randn, seed

import treadle as tr
from treadle.runtime import generators

X = np.arange(10.0) ** 2
P = X / X.sum()


def compare(place, function, make, *arguments):
    """The results must be equal to the last bit, and so must the generators afterwards."""
    ours, theirs = make(), make()
    given = tr.to([np.copy(a) if np.ndim(a) else a for a in arguments], place)
    found = tr.jit(function, device=place)(ours, *given)
    wanted = function(theirs, *[np.copy(a) if np.ndim(a) else a for a in arguments])
    assert_same(tr.to(found, "cpu"), wanted, 4e-16)
    assert [ours.random(), ours.uniform(0, 1)] == [theirs.random(), theirs.uniform(0, 1)]


def modern(rng, n):
    drawn = np.empty((n, 25))
    for k in range(n):
        drawn[k, :5] = rng.random(), rng.uniform(-1, k), rng.normal(1, k), rng.exponential(2), 0
        drawn[k, 5:8] = rng.integers(k + 1), rng.integers(-5, 2**40), rng.integers(3, endpoint=True)
        drawn[k, 8:11] = rng.standard_normal(), rng.lognormal(), rng.standard_exponential()
        drawn[k, 11:14] = rng.gamma(k / 7, 2), rng.beta(0.5, k + 1), rng.standard_gamma(3)
        drawn[k, 14:17] = rng.poisson(k), rng.binomial(k * 20, 0.3), rng.geometric(0.2)
        drawn[k, 17:21] = rng.laplace(), rng.gumbel(), rng.logistic(), rng.triangular(0, 1, 3)
        drawn[k, 21:] = rng.chisquare(2), rng.standard_t(3), rng.weibull(2), rng.zipf(3)
    return drawn, rng.pareto(2), rng.rayleigh(), rng.vonmises(0, 1), rng.standard_cauchy()


def legacy(rng, n):
    drawn = np.empty((n, 13))
    for k in range(n):
        drawn[k, :4] = rng.rand(), rng.randn(), rng.normal(1, k), rng.uniform(high=3)
        drawn[k, 4:7] = rng.randint(k + 1), rng.randint(-5, 2**30), rng.exponential(2)
        drawn[k, 7:10] = rng.gamma(k / 7, 2), rng.beta(0.5, k / 9 + 0.1), rng.lognormal()
        drawn[k, 10:] = rng.poisson(k), rng.binomial(k * 5, (k % 11) / 10), rng.geometric(0.2)
    return drawn, rng.rand(2, n), rng.randn(3), rng.randint(0, 9, (2, 2)), rng.randint(5)


def arrays(rng, x, p):
    rows, items = x.reshape(5, 2).copy(), [1, 2, 3, 4]
    rng.shuffle(x)
    rng.shuffle(rows)
    rng.shuffle(items)
    single = rng.choice(7), rng.choice(x), rng.choice(x, p=p), rng.choice(10, p=p)
    several = rng.choice(x, 3), rng.choice(x, size=4, replace=False), rng.choice(x, (2, 2))
    whole = (
        rng.normal(x, 2),
        rng.random((2, 3)),
        rng.multinomial(9, p, size=2),
        rng.dirichlet(p + 1),
    )
    return x, rows, items, single, several, whole, rng.permutation(6), rng.permutation(x)


def typed(rng):
    out = np.empty(4)
    rng.random(out=out)
    narrow = rng.random(3, np.float32), rng.integers(9, size=5, dtype=np.uint8)
    for k in range(len(line := np.empty(rng.integers(50, 60)))):  # Host code gets SIMD lanes.
        line[k] = k * k
    return out, line, narrow, rng.integers(9), rng.random(dtype=np.float32), rng.binomial(3, 0.5)


def pythons(rng, n):
    total, items = 0.0, [1, 2, 3, 4, 5]
    for k in range(n):
        total += rng.random() + rng.uniform(1, 3) + rng.randint(1, 6) + rng.randrange(k + 1)
        total += rng.expovariate(2) + rng.normalvariate(0, 1) + rng.gauss(0, 1)
    rng.shuffle(items)
    return total, items, rng.choice((7, 8, 9)), rng.randrange(0, 10**12, 7)


@pytest.mark.slow
def test_distributions(place):
    compare(place, modern, lambda: np.random.default_rng(1), 60)
    compare(place, legacy, lambda: np.random.RandomState(2), 200)
    compare(place, typed, lambda: np.random.Generator(np.random.MT19937(3)))
    compare(place, pythons, lambda: random.Random(4), 200)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_choices_and_arrays(place, make):
    compare(place, arrays, lambda: make(5), X, P)


def test_generators_that_it_makes(place):
    def run(first):
        total = 0.0
        for k in range(first, first + 20):
            rng = np.random.default_rng(k)
            total += rng.normal() + np.zeros(k).sum() + rng.random()
        old, own = np.random.RandomState(first), np.random.Generator(np.random.PCG64(seed=first))
        return total + old.randn() + own.random() + random.Random(first).random(), rng

    (found, ours), (wanted, theirs) = tr.jit(run, device=place)(3), run(3)
    assert found == wanted and ours.random() == theirs.random()


def test_the_shared_generators():
    def run(number):
        first = np.random.rand()
        seed(number)
        random.seed(number)
        return first, randn(), np.random.normal(size=2).sum(), unit(), random.randint(1, 99)

    results = []
    for function in (tr.jit(run), run):
        np.random.seed(0)
        results.append((function(7), np.random.randn(), random.random()))
    assert_same(*results, 0)


def test_threads_never_draw_the_same_number():
    @tr.jit
    def fill(out):
        for k in range(len(out)):
            out[k] = np.random.random()

    rows = np.empty((3, 300_000))
    fill(rows[0])
    threads = [threading.Thread(target=fill, args=(row,)) for row in rows]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert len(np.unique(rows)) == rows.size


def test_ordinary_draws_are_native_and_others_raise_numpys_errors(monkeypatch):
    function = tr.jit(lambda rng, scale: rng.normal(0, scale) + np.random.normal(0, scale))
    with pytest.raises(ValueError, match="scale < 0"):
        function(np.random.default_rng(0), -1.0)
    monkeypatch.delattr(generators, "ask")
    assert np.isfinite(function(np.random.default_rng(0), 1.0))


def test_a_numpy_that_exports_nothing_gives_the_same_stream(monkeypatch):
    monkeypatch.setattr(generators, "_blank", lambda zeros=generators._blank() * 0: zeros)
    compare("cpu", lambda rng: (rng.normal(), rng.permutation(5)), lambda: np.random.default_rng(1))


def in_parallel(rng, x):
    for i in tr.prange(len(x)):
        x[i] = rng.random()


def global_in_parallel(rng, x):
    for i in tr.prange(len(x)):
        x[i] = np.random.rand()


def treadles_in_parallel(rng, x):
    own = tr.random.Generator(1)
    for i in tr.prange(len(x)):
        x[i] = own.random()


@pytest.mark.parametrize("function", [in_parallel, global_in_parallel])
def test_a_parallel_loop_that_draws_from_numpy_runs_in_order(function):
    found, wanted = X.copy(), X.copy()
    for each, x in ((tr.jit(function), found), (function, wanted)):
        np.random.seed(0)
        each(np.random.default_rng(0), x)
    np.testing.assert_array_equal(found, wanted)


def test_a_parallel_loop_cannot_share_one_of_treadles_generators():
    with pytest.raises(tr.CompileError, match=r"tr.random.Generator\(seed, i\)"):
        tr.jit(treadles_in_parallel)(np.random.default_rng(0), X.copy())
