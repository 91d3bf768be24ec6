"""`Generator` follows each distribution, and gives the same numbers in kernels as in Python."""

import math
import pickle

import numpy as np
import pytest
from oracle import Cases, assert_each_as_python, line_of
from scipy import stats

import treadle as tr
from treadle.random import Generator, Philox

ITEMS, EACH = 4000, 25
WEIGHTS = [0.1, 0.0, 0.6, 0.3]
# A method, and the distribution of each row of its parameters.
DISTRIBUTIONS = {
    "random": {(): stats.uniform()},
    "uniform": {(-2.0, 3.0): stats.uniform(-2, 5)},
    "standard_normal": {(): stats.norm()},
    "normal": {(1.0, 3.0): stats.norm(1, 3)},
    "lognormal": {(0.0, 0.5): stats.lognorm(0.5)},
    "exponential": {(2.5,): stats.expon(scale=2.5)},
    "gamma": {(a, 2.0): stats.gamma(a, scale=2) for a in (0.05, 0.7, 1.0, 3.5, 1e4)},
    "beta": {(a, b): stats.beta(a, b) for a, b in ((0.02, 3.0), (0.5, 0.5), (2.0, 5.0))},
    "standard_exponential": {(): stats.expon()},
    "standard_gamma": {(2.5,): stats.gamma(2.5)},
    "chisquare": {(3.0,): stats.chi2(3)},
    "standard_t": {(2.5,): stats.t(2.5)},
    "standard_cauchy": {(): stats.cauchy()},
    "laplace": {(1.0, 2.0): stats.laplace(1, 2)},
    "rayleigh": {(3.0,): stats.rayleigh(scale=3)},
    "weibull": {(1.5,): stats.weibull_min(1.5)},
    "geometric": {(p,): stats.geom(p) for p in (0.6, 1e-4)},
    "integers": {(a, b): stats.randint(a, b) for a, b in ((-3, 4), (0, 3 * 2**29), (5, 3 * 2**50))},
    "poisson": {(lam,): stats.poisson(lam) for lam in (0.3, 9.9, 10.0, 77.7, 1e9)},
    "binomial": {
        (n, p): stats.binom(n, p)
        for n, p in ((1, 0.5), (30, 0.3), (20, 0.5), (99, 0.95), (500, 0.7), (10**10, 0.01))
    },
}


@tr.kernel
def draw(out, method, parameters):
    rng = Generator(7, tr.index())
    for k in range(out.shape[1]):
        out[tr.index(), k] = method(rng, *parameters)


def assert_follows(numbers, distribution):
    """A chi-squared test, in bins that are about equally likely and reach far into each tail."""
    edges = np.unique(distribution.ppf([5e-4, 5e-3, *np.linspace(0.02, 0.98, 30), 0.995, 0.9995]))
    edges = edges[distribution.sf(edges) > 0]
    chances = np.diff([0, *distribution.cdf(edges), 1])
    counts = np.bincount(np.searchsorted(edges, numbers.ravel()), minlength=len(chances))
    assert stats.chisquare(counts, chances * numbers.size).pvalue > 1e-4


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_each_method_follows_its_distribution(run, name):
    method = getattr(Generator, name)
    for parameters, distribution in DISTRIBUTIONS[name].items():
        out = run(draw.over(ITEMS), np.zeros((ITEMS, EACH)), method, parameters)[0]
        assert_follows(out, distribution)
        assert abs(stats.spearmanr(out[:, :-1].ravel(), out[:, 1:].ravel()).statistic) < 0.015
        for item in (0, ITEMS - 1):
            rng = Generator(7, item)
            expected = [method(rng, *parameters) for _ in range(EACH)]
            np.testing.assert_allclose(out[item], expected, rtol=1e-11, atol=1e-14)


@pytest.mark.slow
def test_single_precision_and_choices_follow_their_distributions(run):
    def sample(method):
        return run(draw.over(ITEMS), np.zeros((ITEMS, EACH)), method, ())[0]

    assert_follows(sample(lambda rng: rng.random(dtype=np.float32)), stats.uniform())
    assert_follows(sample(lambda rng: rng.standard_normal(dtype=np.float32)), stats.norm())
    weighted = stats.rv_discrete(values=(range(4), WEIGHTS))
    assert_follows(sample(lambda rng: rng.choice(4, p=WEIGHTS)), weighted)
    assert_follows(sample(lambda rng: rng.choice((0, 1, 2))), stats.randint(0, 3))
    orders = sample(lambda rng: rng.permutation(3) @ np.array([9, 3, 1]))
    pairs = sample(lambda rng: rng.choice(4, 2, replace=False) @ np.array([4, 1]))
    for numbers, kinds in ((orders, 6), (pairs, 12)):
        counts = np.unique(numbers, return_counts=True)[1]
        assert len(counts) == kinds and stats.chisquare(counts).pvalue > 1e-4


@pytest.mark.slow
def test_vectors_follow_their_distributions(run):
    @tr.kernel
    def sample(out, cov):
        rng, rows = Generator(3, tr.index()), out[tr.index()]
        rows[:2] = rng.multivariate_normal([1, 2, 3], cov, 2)
        rows[2], rows[3] = rng.dirichlet([0.3, 2, 4]), rng.multinomial(20, [0.2, 0.5, 0.3])

    cov = np.array([[4.0, 2, 6], [2, 2, 4], [6, 4, 10]])  # The last is the sum of the others.
    out = run(sample.over(50_000), np.zeros((50_000, 4, 3)), cov)[0]
    assert_follows(out[:, :2] @ [1, -3, 0], stats.norm(-5, math.sqrt(10)))
    np.testing.assert_allclose(out[:, :2] @ [1, 1, -1], 0, atol=1e-12)
    assert_follows(out[:, 2, 0], stats.beta(0.3, 6))
    assert_follows(out[:, 2, 2], stats.beta(4, 2.3))
    assert_follows(out[:, 3, 1], stats.binom(20, 0.5))
    assert_follows(out[:, 3, 2], stats.binom(20, 0.3))
    with pytest.raises(ValueError, match="positive semidefinite"):
        run(sample.over(1), out[:1], -cov)


case = Cases()


@case
def the_size_may_differ_between_items(i):
    rng = Generator(1, i)
    return rng.uniform(size=i).sum(), rng.standard_normal(i + 1)[-1]


def scatter(rng):
    return rng.random() - rng.random()


def bounce(rng, depth):
    return rng.random() + (bounce(rng, depth - 1) if depth and rng.random() < 0.8 else 0.0)


@case
def helpers_advance_their_callers_generator(i):
    rng = Generator(2**63 + 5, i)
    total = sum(scatter(rng) for _ in range(i % 4))
    return total, scatter(rng), bounce(rng, i), rng.integers(10, endpoint=True)


@case
def vectors_get_a_draw_for_each_element(i):
    rng = Generator(1, i)
    means = np.array([0.0, 10.0, 20.0])
    counts = rng.poisson([1.0, 30.0], (2, 2))
    chosen = rng.choice(means, 2)
    return *rng.normal(means), *rng.random(2), rng.uniform(0, i, 20).sum(), *counts[1], *chosen


@pytest.mark.slow
def test_kernels_and_python_agree(run, kernel):
    assert_each_as_python(run, kernel, case)


def test_it_takes_its_bits_from_philox_and_survives_pickling():
    rng = Generator(3, 4, 5)
    first = rng.random()
    again = pickle.loads(pickle.dumps(rng))
    assert (first, rng.random()) == Philox(3, 4, 5).uniform(size=2)[0]
    assert again.random(3)[1:].tolist() == [rng.random(), rng.random()]


def test_a_derivative_follows_the_path_that_was_drawn(run, kernel):
    def payoff(spot, rng):
        return spot * math.exp(rng.normal(0.0, 0.2))

    def slopes(out):
        rng = Generator(0, tr.index())
        out[tr.index(), :2] = tr.jvp(lambda spot: payoff(spot, rng), (2.0,), (1.0,))
        out[tr.index(), 2] = rng.normal()

    out = run(kernel(slopes).over(5), np.zeros((5, 3)))[0]
    for i, row in enumerate(out):
        growth = payoff(1.0, rng := Generator(0, i))
        np.testing.assert_allclose(row, [2 * growth, growth, rng.normal()], rtol=1e-13)


def test_a_generator_that_all_items_share_is_refused(kernel):
    def noise(out, rng):
        out[tr.index()] = rng.normal()  # here

    with pytest.raises(tr.CompileError, match=r"`rng`.*same numbers") as raised:
        kernel(noise)(np.zeros(3), Generator(1))
    assert f"line {line_of(noise, '# here')}," in str(raised.value).splitlines()[1]


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        *(("normal", (0.0, -1.0)), ("exponential", (-1.0,)), ("gamma", (math.nan,))),
        *(("beta", (0.0, 1.0)), ("integers", (3, 3)), ("poisson", (math.inf,))),
        *(("binomial", (5, 1.5)), ("choice", (2, None, True, (0.5, 0.6))), ("choice", (0,))),
    ],
)
def test_bad_parameters_raise(name, parameters):
    with pytest.raises(ValueError, match="distribution|integer|add up"):
        getattr(Generator(0), name)(*parameters)
