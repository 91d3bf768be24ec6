"""Habits of NumPy's and Numba's users that are neither array expressions nor plain loops."""

import warnings

import numpy as np
import pytest
import scipy.signal
import scipy.special
import scipy.stats
from agreeing import assert_same

import treadle as tr

FIELDS = [("x", "f4", 2), ("kind", "i1"), ("mass", "f8")]


@pytest.mark.slow
@pytest.mark.parametrize("aligned", [False, True])
def test_arrays_of_records_are_made_and_moved(agrees, aligned):
    dtype = np.dtype(FIELDS, align=aligned)

    def particles(n, order):
        made, other = np.zeros(n, dtype), np.empty(2, [("k", np.int16)])
        made["mass"], other["k"] = np.arange(n), 3
        for i in range(0, n, 3):
            made[i]["x"][1], made[i]["kind"] = i, 1
        kept, moved = made.copy(), np.zeros_like(made)
        made[1:] = made[:-1]
        moved[order] = kept[: len(order)]
        found = made, kept[kept["kind"] > 0], kept[order], moved
        return [(a["x"], a["kind"], a["mass"]) for a in found], other["k"]

    agrees(particles, 40, np.array([5, -1, 7]))
    found = tr.jit(lambda n: np.zeros(n, dtype))(3)
    assert found.dtype == dtype and found.tobytes() == bytes(3 * dtype.itemsize)


def test_a_warning_points_at_the_caller(place):
    @tr.jit
    def settle(x, limit):
        if (error := x.max()) > limit:
            warnings.warn(f"still {error:.1f}", RuntimeWarning, stacklevel=2)

    x = tr.to(np.arange(50.0), place)
    settle(x, 99)
    with pytest.warns(RuntimeWarning, match=r"still 49\.0") as caught:
        settle(x, 1)
    assert [each.filename for each in caught] == [__file__]


def test_a_loop_over_a_long_string_is_not_unrolled(agrees_on_cpu):
    @tr.jit
    def distance(a, b):
        above = list(range(len(b) + 1))
        for i, ours in enumerate(a, 1):
            row = [i]
            for j, theirs in enumerate(b):
                row.append(min(above[j + 1] + 1, row[-1] + 1, above[j] + (ours != theirs)))
            above = row
        return above[-1]

    agrees_on_cpu(distance, "GATTACA" * 40, "TAGACCAT" * 40)


def test_nditer_goes_in_the_order_of_memory(agrees_on_cpu):
    @tr.jit
    def number(a):
        for count, element in enumerate(np.nditer(a, op_flags=["readwrite"])):
            element[...] = count

    for a in np.zeros((3, 4)), np.zeros((3, 4), order="F"):
        agrees_on_cpu(number, a)
    with pytest.raises(ValueError, match="order"):
        number(np.zeros((3, 4))[::-1])


def test_numbas_types_are_dtypes_and_conversions():
    numba = pytest.importorskip("numba")
    single = numba.float32

    @tr.jit
    def typed(x):
        return np.ones(2, numba.boolean), x.astype(single), numba.types.intp(x[1] / 2)

    for _ in range(4):
        wanted = np.ones(2, bool), np.float32([0, 5]), np.int64(2)
        assert_same(typed(np.array([0.0, 5.0])), wanted)


def test_every_call_prints(capsys):
    show = tr.jit(lambda x, n: print(n, x[n]))
    for n in range(6):
        show(np.arange(6.0), n)
    assert capsys.readouterr().out == "".join(f"{n} {n}.0\n" for n in range(6))


@pytest.mark.exhaustive
def test_routines_that_need_no_temporary(agrees):
    def arrange(x, counts, out):
        chosen = np.select([x < k / 7 for k in (1, 2, 3, 4, 5, 6)], [x, -x, 2 * x, x * x, 1, 0], -1)
        np.concatenate((x[3:] * 2, x[:3]), out=out)
        np.concatenate((out[5:], x[:5]), out=out)
        np.place(x, counts > 4, out[:7])
        return chosen, np.repeat(x, counts), np.repeat(x.reshape(-1, 2), counts[::2], axis=0)

    rng, compiled = np.random.default_rng(0), tr.jit(arrange)
    for n, spare in ((8, 0), (700, 0), (8, 1)):
        agrees(compiled, rng.random(n), rng.integers(0, 9, n).astype("u1"), np.zeros(n + spare))


def test_the_identity_of_arrays(agrees):
    def doubled(x, out):
        if out is not x:
            out[:] = x
        out *= 2
        return out

    def run(x, y):
        for _ in range(len(x)):
            x, y = y, x
        same = [
            x is y,
            x is x + 0,
            doubled(x, x) is x,
            doubled(x, y) is x,
            x[1:] is x,
            x[None] is x,
        ]
        return same, np.pad(x[None], ((1, 0), (2, 3)), "linear_ramp", end_values=(1, -1))

    agrees(run, np.arange(3.0), np.ones(3))


def test_routines_that_are_left_to_their_libraries(agrees_on_cpu):
    @tr.jit
    def run(x, raw):
        roots = np.emath.sqrt(x), np.emath.log(x[:1]), np.polynomial.polynomial.polyroots(x[:3])
        fitted = np.polynomial.chebyshev.chebfit(x, x * x, 2), np.real_if_close(x + 1e-20j)
        shared = np.shares_memory(x[::2], x[1::2]), np.may_share_memory(x[::2], x[1::2])
        others = scipy.special.jv(2, x), scipy.stats.rankdata(x), np.unique_counts(x > 0).counts
        own = np.sinc(x * 1j + x[0]), np.array_equiv(x, x[None]), np.mask_indices(3, np.triu, 1)
        return roots, fitted, shared, others, own, np.frombuffer(raw, np.int16, 2, 2)

    for x in ([2.0, 9, 1, 4], [-2.0, 0, -1, 4]):
        agrees_on_cpu(run, np.array(x), bytes(range(8)))


@pytest.mark.exhaustive
def test_periodic_stencils(agrees):
    @tr.jit
    def diffuse(u, row):
        for _ in range(2):
            u += (
                np.roll(u, 1, 0) + np.roll(u, (2, -3), (0, 1)) * np.roll(row, 4) - np.roll(u, 1, -1)
            )
        return np.sum(u * np.roll(u, -1, 1)), np.roll(np.roll(u, 1, 1), -2, 1)

    rng = np.random.default_rng(0)
    for shape, length in (((5, 70), 70), ((3, 2), 2), ((2, 40), 1), ((2, 0), 0)):
        agrees(diffuse, rng.random(shape), rng.random(length))


@pytest.mark.exhaustive
def test_rarer_forms(agrees):
    def run(x):
        edges = np.array([0.0, -1, np.inf, 1e-320]) * x[1]
        steps = np.spacing(edges), np.spacing(x.astype(np.float32)), np.logaddexp2(x, x[1])
        between = np.interp(x, [0, 0.5, 1], [1j, 2, 3 + 1j], right=4j), np.interp(0.1, x, x * 1j)
        return [each * 1e300 for each in steps[:1]], steps, between, np.ones(np.array(x.shape) + 2)

    agrees(run, np.arange(4) / 2)


def test_a_library_may_give_a_dict(agrees_on_cpu):
    def peaks(x):
        places, found = scipy.signal.find_peaks(x, height=0.5, prominence=0.1)
        return scipy.signal.find_peaks(x), x[places] - found["peak_heights"], found

    agrees_on_cpu(peaks, np.random.default_rng(0).random(40))


@pytest.mark.exhaustive
def test_rarer_options(agrees):
    def run(x, tall, right):
        np.round(x, 1, x)
        x.clip(0.2, None, x)
        np.fill_diagonal(tall, x, wrap=True)
        angles = (x * 1000).astype(np.int64)
        whole = np.unwrap(angles, period=360), np.unwrap(angles, period=5), np.int8((x[0], 2.5))
        places = np.digitize(x, [0.2, 0.5], right), np.arange(1, len(x), None), np.tri(-1)
        return whole, places, np.atleast_2d(x, 1.0), np.finfo(x[0]).eps, np.nan_to_num(1j * right)

    agrees(run, np.random.default_rng(0).random(6), np.zeros((7, 2)), True)


@pytest.mark.exhaustive
def test_a_result_with_many_choices_of_type(agrees):
    def run(x):
        a = b = c = d = e = f = g = h = i = j = k = m = None
        first = second = 0
        for n in range(len(x)):
            first, second = first + x, second + x * n
            if n > 1:
                a, b, c, d, e, f = x, x[1:], x * 2, n, 1.5, "f"
            if n > 9:
                g, h, i, j, k, m = x, x[1:], x * 2, n, 1.5, "m"
        return a, b, c, d, e, f, g, h, i, j, k, m, np.stack((first, second))

    for size in (1, 3, 11):
        agrees(run, np.arange(size))


def test_one_record_is_a_view():
    def run(record):
        record["kind"] += 2
        return record["x"] * record["mass"]

    records = np.ones(2, FIELDS)
    assert_same(tr.jit(run)(records[1]), np.ones(2))
    assert records["kind"].tolist() == [1, 3]


def test_a_set_gives_small_ints_in_order(agrees_on_cpu):
    def run(labels):
        left = set(range(40, 0, -1))
        left -= set(range(3, 37))
        return list(set(labels)), list(left), sorted(set(labels * 1000 - 1))

    agrees_on_cpu(run, np.array([5, 0, 3, 5, 1]))


def test_a_long_list_is_printed(capsys):
    tr.jit(lambda n: print([n * k for k in tr.unroll(range(40))]))(3)
    assert capsys.readouterr().out == f"{list(range(0, 120, 3))}\n"


def test_a_time_loop_swaps_its_arrays(agrees_on_cpu):
    def run(u, v, merges, share):
        for step in range(4):
            for i in range(1, int(np.ceil(share * len(u))) - 1):
                v[i] = u[i - 1] - 2 * u[i + 1]
            u, v = (v, v) if step == merges else (v, u)
        return u

    def swaps(rows, turns):
        old, now, new = rows[0].copy(), rows[1].copy(), rows[2].copy()
        for first, second in turns:
            for i in range(1, len(now)):
                new[i] = now[i - 1] + old[i]
            old, now, new = now, new, old
            for i in range(1, len(now)):
                rows[first][i] = rows[second][i - 1] + 1
        return now

    whole = np.arange(160) % 7
    for merges in (1, 9):
        agrees_on_cpu(run, whole[:80], whole[80:], merges, 0.9)
    for shift in (0, 1, 3, 40):
        ours, theirs, turns = whole.copy(), whole.copy(), np.array([[0, 1], [1, 0], [2, 2]])
        found = tr.jit(swaps)([ours[:70], ours[shift : shift + 70], ours[90:]], turns)
        wanted = swaps([theirs[:70], theirs[shift : shift + 70], theirs[90:]], turns)
        assert_same((found, ours), (wanted, theirs))


def test_a_loop_on_views_of_two_types():
    def run(sources, targets):
        for source, target in zip(sources, targets, strict=True):
            for i in range(64):
                target[i] = source[i] + 1
            for i in range(63, -1, -1):
                target[i] += source[2 * i]

    def memory_after(function):
        rows = np.arange(18 * 600).astype(np.int16).reshape(18, 600)
        starts = (
            0,
            71,
            72,
            73,
            74,
            135,
            136,
            137,
            138,
            199,
            200,
            201,
            300,
            326,
            327,
            328,
            329,
            400,
        )
        sources = [row[start : start + 128] for row, start in zip(rows, starts, strict=True)]
        function(sources, [row[200:328].view(np.int32) for row in rows])
        return rows

    assert_same(memory_after(tr.jit(run)), memory_after(run))


def test_a_helper_that_numba_runs_in_order():
    numba = pytest.importorskip("numba")

    @numba.njit
    def spaced(x, gap):
        out, place = np.zeros(3), 0
        for i in numba.prange(3):
            out[i] = x[place]
            place += gap
        return out

    def run(x, scale):
        scale = np.asarray(scale)
        return spaced(x, 2) * scale[..., None], scale.shape

    assert_same(tr.jit(run)(np.arange(6.0), 2.0), (np.array([0.0, 4, 8]), ()))
