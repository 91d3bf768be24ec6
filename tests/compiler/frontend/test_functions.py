"""A helper is lowered once for each signature, and means the same whether or not it is inlined."""

import math
from collections import Counter

import numpy as np
import pytest

import treadle as tr
from treadle.compiler.frontend import statements

XS = np.linspace(0.1, 3, 37)


@pytest.fixture
def lowered(monkeypatch):
    """Counts how often the front end lowers a statement of each function."""
    counts, execute = Counter(), statements.execute

    def counting(context, node):
        counts[context.frame.name, context.job.target.device] += 1
        execute(context, node)

    monkeypatch.setattr(statements, "execute", counting)
    return counts


@pytest.fixture
def never_inlined(monkeypatch):
    for limit in ("_SMALL_KERNEL", "_GROWTH", "_GROWTH_IN_LOOPS"):
        monkeypatch.setattr(f"treadle.compiler.passes.inline.{limit}", -(10**9))


def mapped(function):
    @tr.kernel
    def apply(out, x):
        out[tr.index()] = function(x[tr.index()])

    return apply


def agrees(run, function, xs=XS, tolerance=1e-12):
    found = run(mapped(function), np.zeros(len(xs)), xs)[0]
    np.testing.assert_allclose(found, [function(x) for x in xs.tolist()], rtol=tolerance)


def wave(v, c):
    return math.sin(v) + math.exp(-v * v) * c + math.log(1 + v * v)


def kepler(mean, eccentricity):
    x = mean
    for _ in range(50):
        change = (x - eccentricity * math.sin(x) - mean) / (1 - eccentricity * math.cos(x))
        x -= change
        if abs(change) < 1e-14:
            break
    return x


@pytest.mark.parametrize("helper", [wave, kepler])
def test_many_calls_share_one_function(run, lowered, helper):
    def chain(v):
        for _ in tr.unroll(range(60)):
            v = helper(v, 0.25)
        return v

    agrees(run, chain)
    assert lowered[helper.__name__, "cpu"] < 20
    assert mapped(chain).compile_for("cpu", XS, XS).ir.count(f"call {helper.__name__}.") >= 59


@pytest.mark.slow
def test_many_constants_share_one_too(run, lowered):
    def chain(v):
        for j in tr.unroll(range(100)):
            v = wave(v, j / 128) + wave(v, j - 50) / 64
        return v

    agrees(run, chain, tolerance=1e-9)
    assert lowered["wave", "cpu"] < 40


@pytest.mark.slow
def test_constants_that_decide_a_shape_or_a_type_stay_constants(run):
    def sized(v, n):
        return wave(v, 1) * np.ones(n).sum()

    def typed(v, n):
        return wave(v, 2) if n % 2 else (wave(v, 3), n)

    def chain(v):
        for j in tr.unroll(range(1, 30)):
            got = typed(v, j)
            v = sized(v, j) / j + (got if j % 2 else got[0] / got[1]) / 8
        return v

    agrees(run, chain, tolerance=1e-9)


def test_arguments_of_another_type_get_another_function(run):
    def third(x):
        return x / 3

    def both(x):
        return np.float64(third(np.float32(x))) - third(np.float64(x))

    agrees(run, both)


def test_a_result_that_is_an_argument_is_still_one_object():
    def same(v):
        return v

    @tr.kernel
    def changes(out):
        first, second = np.ones(2) * out[0], np.ones(2) * out[1]
        out[0] = same(first)[0]
        alias = same(second)
        alias[0] = 5
        out[1] = second[0]

    changes.over(1)(out := np.array([1.0, 2.0]))
    assert out.tolist() == [1, 5]


def test_one_function_reached_in_two_ways_may_become_two(run):
    def scaling(factor):
        return lambda x: factor * x

    @tr.kernel
    def both(out, f, g):
        x = out[tr.index()]
        out[tr.index()] = f(x) + g(x)

    double, triple = scaling(2), scaling(3)
    for _ in range(3):
        assert run(both, np.ones(1), double, double)[0] == 4
    assert run(both, np.ones(1), double, triple)[0] == 5


def test_library_code_fails_at_the_line_of_each_call():
    @tr.kernel
    def roots(out, a, b):
        out[0] = math.isqrt(a[0])
        out[1] = math.isqrt(b[0])

    second = roots.__wrapped__.__code__.co_firstlineno + 3
    with pytest.raises(ValueError, match=f"line {second}$"):
        roots.over(1)(np.zeros(2), np.array([4]), np.array([-4]))


def checked_root(x, limit):
    if x > limit:
        raise ValueError(f"{x:.2f} is above {limit:.1f}")
    return math.sqrt(x)


def test_a_call_runs_and_fails_only_for_the_items_that_make_it(run, never_inlined):
    agrees(run, lambda x: checked_root(x, 2.0) if x < 2 else -x)
    with pytest.raises(ValueError, match=r"2\.50 is above 2\.0"):
        run(mapped(lambda x: checked_root(x, 2.0)), np.zeros(3), np.array([1, 2.5, 1]))


def test_a_call_on_uniform_arguments_may_decide_a_barrier(run, never_inlined):
    @tr.kernel
    def reverse(out, limit):
        tile, own = tr.shared(8, np.float64), tr.local_index()
        tile[own] = wave(np.float64(own), limit)
        if wave(limit, limit) > 0:
            tr.barrier()
            out[tr.index()] = tile[7 - own]

    found = run(reverse.over(16, 8), np.zeros(16), 1.5)[0]
    np.testing.assert_allclose(found, [wave(7 - n % 8, 1.5) for n in range(16)])


def test_a_python_int_is_not_cut_at_a_call(run, never_inlined):
    def mixed(h):
        return h * 6364136223846793005 + 1442695040888963407

    agrees(run, lambda x: mixed(mixed(mixed(int(x)))) & 0xFFFFFF)


def test_an_array_that_a_helper_picks_is_still_watched_for_races(never_inlined):
    def pick(a, b, x):
        return a if x > 0 else b

    @tr.kernel
    def tally(a, b, x):
        pick(a, b, x[tr.index()])[0] += 1

    a, b, x = np.zeros(1), np.zeros(1), np.arange(-300.0, 701)
    tally.over(len(x))(a, b, x)
    assert (a, b) == (700, 301)


def test_nested_loops_are_not_lowered_exponentially_often(run, lowered):
    @tr.kernel
    def nested(out, x):
        a = 0.0
        for _ in x:
            b = 0.0
            for _ in x:
                c = 0.0
                for _ in x:
                    d = 0.0
                    for _ in x:
                        e = 0.0
                        for _ in x:
                            f = 0.0
                            for _ in x:
                                g = 0.0
                                for item in x:
                                    g += item
                                f += g
                            e += f
                        d += e
                    c += d
                b += c
            a += b
        out[0] = a

    assert run(nested.over(1), np.zeros(1), np.float32([1, 2]))[0] == 3 * 2**6
    assert lowered["nested", "cpu"] < 150  # 2**7 times for the innermost would give 510
