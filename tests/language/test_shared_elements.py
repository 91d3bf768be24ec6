"""A race that can be seen is refused, one that depends on data is checked, and the rest runs."""

import inspect
import re

import numpy as np
import pytest

import treadle as tr


def differing_values(x, y):
    y[0] = x[tr.index()]  # !


def halved_index(x, y):
    y[tr.index() // 2] = x[tr.index()]  # !


def past_a_modulus(x, y):
    y[tr.index() % 50] = x[tr.index()]  # !


def one_scratch_array(x, y):
    for k in range(3):
        y[k] = x[tr.index()] * k  # !
    x[tr.index()] = y[1] + y[2]


def stencil(x, y):
    i = tr.index()
    if 0 < i < len(x) - 1:
        mean = (x[i - 1] + x[i + 1]) / 2  # !
        x[i] = mean  # !


def running_sum(x, y):
    i = tr.index()
    if i + 1 < len(x):
        x[i + 1] += x[i]  # !


def coin_change(x, y):
    if tr.index() >= 7:
        x[tr.index()] += x[tr.index() - 7]  # !


def flat_stencil(x, y):
    i = tr.index()
    if 0 < i // 8 < 7 and 2 < i % 8 < 7:
        x[i] = x[i - 8] + x[i + 8]  # !


def first_to_arrive(x, y):
    if not y[0]:  # !
        y[0] = 1  # !
        x[0] += 1


def reversal(x, y):
    i = tr.index()
    x[i] = x[len(x) - 1 - i]  # !


def counter(x, y):
    if x[tr.index()] > 0.5:
        slot = int(y[0])  # !
        y[0] += 1  # !
        x[tr.index()] = slot


def total_and_share(x, y):
    y[0] += x[tr.index()]  # !
    x[tr.index()] /= y[0]  # !


def reset_and_add(x, y):
    if tr.index() == 0:
        y[0] = 0  # !
    y[0] += x[tr.index()]  # !


def running_maximum(x, y):
    i = tr.index()
    if x[i] > y[0]:  # !
        y[0] = x[i]  # !
        y[1] = i


def decay(x, y):
    y[0] = 0.9 * y[0] + x[tr.index()]  # !


def sum_and_product(x, y):
    y[0] += x[tr.index()]  # !
    y[0] *= 2  # !


def no_barrier(x, y):
    tile, own = tr.shared(32, np.float64), tr.local_index()
    tile[own] = x[tr.index()]  # !
    y[tr.index()] = tile[31 - own]  # !


def no_second_barrier(x, y):
    tile, own, total = tr.shared(32, np.float64), tr.local_index(), 0.0
    for turn in range(4):
        tile[own] = x[tr.index()] * turn  # !
        tr.barrier()
        total += tile[(own + 1) % 32]  # !
    y[tr.index()] = total


def barrier_between_groups(x, y):
    i = tr.index()
    x[i] = i  # !
    tr.barrier()
    y[i] = x[(i + 1) % 64]  # !


RACES = [
    *(differing_values, halved_index, past_a_modulus, one_scratch_array, stencil, running_sum),
    *(
        coin_change,
        flat_stencil,
        first_to_arrive,
        reversal,
        counter,
        total_and_share,
        reset_and_add,
        running_maximum,
        decay,
        sum_and_product,
    ),
    *(no_barrier, no_second_barrier, barrier_between_groups),
]


@pytest.mark.parametrize("function", RACES)
def test_a_race_is_refused_with_its_lines(device, function):
    lines, first = inspect.getsourcelines(function)
    x, y = tr.to((np.linspace(0, 1, 64), np.zeros(64)), device)
    with pytest.raises(tr.CompileError, match="data race") as raised:
        tr.kernel(function).over(64, group=32)(x, y)
    shown = {int(line) for line in re.findall(r"line (\d+)", str(raised.value))}
    assert shown >= {first + n for n, line in enumerate(lines) if line.endswith("# !\n")}
    assert not tr.to(y, "cpu").any()


@pytest.mark.parametrize("function", RACES)
def test_the_interpreter_finds_it_too(monkeypatch, function):
    monkeypatch.setenv("TREADLE_INTERPRET", "1")
    with pytest.raises(tr.CompileError, match="data race"):
        tr.kernel(function).over(64, group=32)(np.linspace(0, 1, 64), np.zeros(64))


@pytest.mark.parametrize("function", RACES[:-3])
def test_one_item_races_with_nobody(run, monkeypatch, function):
    expected = np.linspace(1, 2, 64), np.zeros(64)
    found = run(tr.kernel(function).over(1), *(array.copy() for array in expected))
    monkeypatch.setattr(tr, "index", lambda: 0)
    function(*expected)
    np.testing.assert_allclose(found, expected)


def test_code_from_the_cache_is_refused_and_chosen_as_before():
    def spread(out, step):
        out[tr.index() * step] += 1
        out[tr.index() * step + 1] = tr.index()

    tr.kernel(spread).over(5)(np.zeros(12), 2)
    with pytest.raises(tr.CompileError, match="data race"):
        tr.kernel(spread).over(5)(np.zeros(12), 1)
    before, again, out = tr.stats().compiled, tr.kernel(spread).over(5), np.zeros(10)
    with pytest.raises(tr.CompileError, match=r"out\[tr.index\(\) \* step\] \+= 1"):
        again(out, 1)
    again(out, 2)
    assert out.tolist() == [1, 0, 1, 1, 1, 2, 1, 3, 1, 4]
    assert tr.stats().compiled == before


def test_a_plan_does_not_hide_a_race_in_a_later_launch(device, settled):
    @tr.kernel
    def shift(x, gap):
        x[tr.index() + gap] = x[tr.index()]

    x = tr.to(np.arange(40.0), device)
    settled(lambda: shift.over(10)(x, 20))
    for _ in range(3):
        with pytest.raises(tr.CompileError, match="data race"):
            shift.over(10)(x, 5)
    settled(lambda: shift.over(10)(x, 10))
    np.testing.assert_array_equal(tr.to(x, "cpu")[:30], np.tile(np.arange(10), 3))


def red_black(a, k):
    i, j = tr.index()
    if 0 < i < 7 and 0 < j < 7 and (i + j) % 2 == k % 2:
        a[i, j] = (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1]) / 4


def periodic_red_black(a, k):
    i, j = tr.index()
    if (i + j + k) & 1 and a[i, j] > 3:
        a[i, j] -= a[i - 1, j] + a[(i + 1) % 8, j] + a[i, j - 1] + a[i, (j + 1) % 8]


def elimination(a, k):
    i, j = tr.index()
    if i > k and j > k:
        a[i, j] -= a[i, k] / 4 * a[k, j]


def floyd_warshall(a, k):
    i, j = tr.index()
    a[i, j] = min(a[i, j], a[i, k] + a[k, j])


def guarded_floyd_warshall(a, k):
    i, j = tr.index()
    if a[i, k] + a[k, j] < a[i, j]:
        a[i, j] = a[i, k] + a[k, j]


def symmetrise(a, k):
    i, j = tr.index()
    if i < j:
        a[i, j], a[j, i] = a[j, i] + k, a[i, j]


def butterfly(a, k):
    i, j = tr.index()
    bit = 1 << k % 3
    if not j & bit:
        a[i, j], a[i, j | bit] = a[i, j] + a[i, j | bit], a[i, j] - a[i, j | bit]


def twiddled(a, k):
    i, j = tr.index()
    if j < 4:
        a[i, j + 4] = a[i, j] * round(np.exp(0.5j * np.pi * j).real)


def one_key(a, k):
    i, j = tr.index()
    if i > 0 and a[i, j] == 0 and i + j > a[0, 0]:
        a[0, 0], a[0, 1] = i + j, k


def same_value(a, k):
    a[0, 0] = a[1, k] * 2


def flag(a, k):
    i, j = tr.index()
    if i > 0 and a[i, j] > k:
        a[0, 0] = True


def only_match(a, k):
    i, j = tr.index()
    if i > 0 and a[i, j] == a[5, k] and i * 8 + j == 40 + k:
        a[0, 0] = i + j


def first_only(a, k):
    if tr.index() == (0, 0):
        a[k, 0] = a[0, 0] + a[k, 0] * 2


def from_a_long_loop(a, k):
    i, j = tr.index()
    place = 0
    while place < 100 + i * 8 + j:
        place += 1
    a[(place - 100) // 8, (place - 100) % 8] = i - j + k


@pytest.mark.parametrize(
    "function",
    [
        *(red_black, periodic_red_black, elimination, floyd_warshall, guarded_floyd_warshall),
        *(
            symmetrise,
            butterfly,
            twiddled,
            one_key,
            same_value,
            flag,
            only_match,
            first_only,
            from_a_long_loop,
        ),
    ],
)
def test_what_is_free_of_races_runs(kernel, run, monkeypatch, function):
    expected = np.random.default_rng(0).integers(1, 30, (8, 8)).astype(float)
    a, launch = expected.copy(), kernel(function).over((8, 8))
    for k in range(4):
        a, _ = run(launch, a, k)
    for k, *index in np.ndindex(4, 8, 8):
        monkeypatch.setattr(tr, "index", lambda index=index: tuple(index))
        function(expected, k)
    np.testing.assert_array_equal(a, expected)


def test_a_relaxation_may_raise_a_flag(kernel, run):
    def relax(distance, changed, edges):
        a, b = edges[tr.index()]
        if distance[a] + 1 < distance[b]:
            distance[b] = distance[a] + 1
            changed[0] = True

    edges = np.array([(n, m) for n in range(12) for m in (n + 1, n + 2, n + 2)])
    distance, changed, launch = np.r_[0, [99] * 13], [True], kernel(relax).over(len(edges))
    while changed[0]:
        distance, changed, _ = run(launch, distance, np.zeros(1, bool), edges)
    np.testing.assert_array_equal(distance, (np.arange(14) + 1) // 2)


def test_labels_spread_by_their_minimum(kernel, run):
    def spread(labels, edges):
        a, b = edges[tr.index()]
        least = min(labels[a], labels[b])
        labels[a] = min(labels[a], least)
        labels[b] = min(labels[b], least)

    labels, edges = np.arange(8), np.array([(n, n + 2) for n in range(6)])
    for _ in range(4):
        labels, _ = run(kernel(spread).over(6), labels, edges)
    np.testing.assert_array_equal(labels, [0, 1] * 4)


def test_both_halves_of_a_symmetric_matrix(kernel, run):
    def distances(out, x):
        i, j = tr.index()
        out[i, j] = out[j, i] = abs(x[i] - x[j])

    x = np.arange(6.0) ** 2
    out, _ = run(kernel(distances).over((6, 6)), np.zeros((6, 6)), x)
    np.testing.assert_array_equal(out, abs(x - x[:, None]))


def test_a_plain_scatter_is_not_checked(run):
    @tr.kernel
    def scatter(out, places):
        out[places[tr.index()]] = tr.index()

    out, _ = run(scatter.over(4), np.zeros(3, int), np.array([2, 1, 1, 0]))
    assert out.tolist() in ([3, 1, 0], [3, 2, 0])


def kick(x, v, order):
    p = order[tr.index()]
    v[p] += 2
    x[p] += v[p]


def owned_kick(x, v, order):
    p = order[tr.index()]
    with tr.owned():
        v[p] += 2
        x[p] += v[p]


def take_slot(x, v, order):
    cell = order[tr.index()]
    slot = v[cell]
    v[cell] += 2
    x[cell] = slot + 2


@pytest.mark.parametrize("function", [kick, owned_kick, take_slot])
@pytest.mark.parametrize("dtype", ["int8", "float32", "complex128"])
def test_ownership_by_a_permutation(kernel, run, function, dtype):
    order, launch = np.random.default_rng(0).permutation(100), kernel(function).over(100)
    for _ in range(3):
        x, v, _ = run(launch, np.zeros(100, dtype), np.arange(100).astype(dtype)[::-1], order)
        np.testing.assert_array_equal([x, v], [np.arange(101, 1, -1)] * 2)


def gather_in_place(x, v, order):
    x[tr.index()] = x[order[tr.index()]] + 1


def count_distinct(x, v, order):
    if not v[order[tr.index()]]:
        v[order[tr.index()]] = 1
        x[0] += 1


def by_a_pivot(x, v, order):
    x[tr.index()] -= x[order[37]]


def best_of_each(x, v, order):
    i = tr.index()
    if i > v[order[i]]:
        v[order[i]] = i
        x[order[i]] = -i


@pytest.mark.parametrize(
    "function", [kick, take_slot, gather_in_place, count_distinct, by_a_pivot, best_of_each]
)
def test_a_collision_raises(kernel, run, function):
    order = np.arange(100)
    order[93] = 4
    with pytest.raises(RuntimeError, match="data race"):
        run(kernel(function).over(100), np.zeros(100), np.zeros(100), order)


def masked_stencil(x, mask):
    i = tr.index()
    if mask[i]:
        x[i] = x[i - 1] + x[(i + 1) % len(x)]


def automaton(x, mask):
    i = tr.index()
    if mask[i] and x[i - 1] + x[(i + 1) % len(x)] == 2:
        x[i] = 2


@pytest.mark.parametrize("function", [masked_stencil, automaton])
def test_a_stencil_under_a_mask_is_checked(kernel, run, function):
    launch, mask = kernel(function), np.arange(100) % 2 == 0
    for _ in range(4):
        np.testing.assert_array_equal(run(launch, np.ones(100), mask)[0], 1 + mask)
    mask[71] = True
    with pytest.raises(RuntimeError, match="data race"):
        run(launch, np.ones(100), mask)


def test_a_sieve_may_read_its_flags(run):
    @tr.kernel
    def sieve(prime):
        i = tr.index()
        if i > 1 and prime[i]:
            for multiple in range(i * i, len(prime), i):
                prime[multiple] = False

    assert run(sieve, np.ones(1000, bool))[0][2:].sum() == 168


def test_a_collision_in_shared_memory_raises(kernel, run):
    def rank(out, cells):
        own, counts = tr.local_index(), tr.shared(32, np.int32)
        counts[own] = own
        tr.barrier()
        cell = cells[tr.index()]
        counts[cell] += 1
        out[tr.index()] = counts[cell]

    cells, launch = np.arange(96)[::-1] % 32, kernel(rank).over(96, group=32)
    out, _ = run(launch, np.zeros(96, int), cells)
    np.testing.assert_array_equal(out, cells + 1)
    cells[70] = cells[71]
    with pytest.raises(RuntimeError, match="data race"):
        run(launch, np.zeros(96, int), cells)


def test_a_declared_race_runs(kernel, run):
    def last(out, total, x):
        with tr.racy():
            out[0] = x[tr.index()]
            total[0] += 1
            x[tr.index()] += total[0] * 0

    out, total, x = run(kernel(last).over(50), np.zeros(1), np.zeros(1), np.arange(1.0, 51))
    assert out[0] in x
    assert total[0] == 50


def test_a_broadcast_output_is_refused(settled):
    @tr.kernel
    def increment(out):
        out[tr.index()] += 1

    apart = np.zeros(16)[::2]
    settled(lambda: increment(apart))
    with pytest.raises(ValueError, match="`out` is a broadcast view"):
        increment(np.lib.stride_tricks.as_strided(np.zeros(1), (8,), (0,)))
