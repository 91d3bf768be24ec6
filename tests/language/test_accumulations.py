"""Updates from many items give what a serial loop gives."""

import numpy as np
import pytest

import treadle as tr

N = 20_000
INTEGERS = ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"]
FLOATS = ["float16", "float32", "float64"]


def add(a, k, v):
    a[k] += v


def subtract(a, k, v):
    a[k] -= v


def spelled_out(a, k, v):
    a[k] = v + a[k]


def through_a_name(a, k, v):
    old = a[k]
    new = old + v
    a[k] = new - 1 if v > 1 else new


def multiply(a, k, v):
    a[k] *= v


def intersect(a, k, v):
    a[k] &= v


def unite(a, k, v):
    a[k] |= v


def toggle(a, k, v):
    a[k] ^= v


def greatest(a, k, v):
    a[k] = max(a[k], v)


def least(a, k, v):
    a[k] = min(v, a[k])


def by_numpy(a, k, v):
    a[k] = np.maximum(a[k], v)


def if_greater(a, k, v):
    if v > a[k]:
        a[k] = v


def unless_greater(a, k, v):
    if a[k] <= v:
        return
    a[k] = v


def chosen(a, k, v):
    a[k] = v if v < a[k] else a[k]


@tr.kernel
def at_keys(a, keys, values, update):
    i = tr.index()
    update(a, keys[i], values[i])


@tr.kernel
def at_one_place(a, keys, values, update):
    i = tr.index()
    if keys[i] != 3:
        update(a, 1, values[i])


def serially(a, keys, values, update):
    a = a.copy()
    with np.errstate(over="ignore"):
        for k, v in zip(keys, values, strict=True):
            update(a, k, v)
    return a


def terms(dtype, update, rng, count):
    """Numbers whose sums and products are exact, in any order."""
    dtype = np.dtype(dtype)
    if update is multiply:
        units = {"c": [1, -1, 1j, -1j], "f": [1, -1]}.get(dtype.kind, [1, 3])
        return rng.choice(units, count).astype(dtype)
    if update in (intersect, unite):
        bits = np.where(rng.random(count) < 0.001, 1 << rng.integers(0, 7, count), 0).astype(dtype)
        return ~bits if update is intersect else bits
    if update in (add, subtract, spelled_out, through_a_name):
        values = rng.integers(0, 3, count) * (rng.random(count) < 0.05)
        return (values * (1 + 1j) if dtype.kind == "c" else values).astype(dtype)
    return rng.integers(0, 100, count).astype(dtype)


CASES = [
    *((add, dtype) for dtype in (*INTEGERS, *FLOATS, "complex64", "complex128")),
    *((update, dtype) for update in (subtract, spelled_out) for dtype in ("uint8", "float32")),
    *((through_a_name, dtype) for dtype in ("int32", "float64")),
    *((multiply, dtype) for dtype in ("int16", "int64", "float32", "complex64", "complex128")),
    *((u, dtype) for u in (intersect, unite, toggle) for dtype in ("bool", "uint8", "int64")),
    *((u, dtype) for u in (greatest, least) for dtype in ("int8", "uint32", "float16", "float64")),
    *((u, d) for u in (by_numpy, if_greater, unless_greater, chosen) for d in ("int32", "float32")),
]


@pytest.mark.parametrize(("update", "dtype"), CASES)
def test_every_update_is_kept(run, update, dtype):
    rng = np.random.default_rng(0)
    keys, values = rng.integers(0, 7, N), terms(dtype, update, rng, N)
    start = np.full(7, 0 if update is unite else 51).astype(dtype)
    (a, *_) = run(at_keys.over(N), start.copy(), keys, values, update)
    np.testing.assert_array_equal(a, serially(start, keys, values, update))
    (a, *_) = run(at_one_place.over(N), start.copy(), keys, values, update)
    taken = values[keys != 3]
    np.testing.assert_array_equal(a, serially(start, [1] * len(taken), taken, update))


@pytest.mark.parametrize("update", [greatest, by_numpy, if_greater])
@pytest.mark.parametrize("first", [0.0, np.nan])
def test_nan_counts_as_in_a_serial_loop(run, update, first):
    values = np.arange(100.0)
    values[37] = np.nan
    start, keys = np.full(2, first), np.ones(100, int)
    for launch in (at_keys, at_one_place):
        (a, *_) = run(launch.over(100), start.copy(), keys, values, update)
        np.testing.assert_array_equal(a, serially(start, keys, values, update))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "uint64"])
def test_a_python_int_is_refused_where_numpy_refuses_it(run, dtype):
    @tr.kernel
    def take(a, keys, step):
        a[keys[tr.index()]] -= step

    keys, start = np.arange(40) % 2, np.full(2, 100, dtype)
    assert run(take.over(40), start.copy(), keys, 3)[0].tolist() == [40, 40]
    with pytest.raises(OverflowError):
        run(take.over(40), start, keys, -40_000)


def test_floats_added_to_integers(run):
    def count(a, k, v):
        a[k] += 1.0

    keys, values, start = np.arange(99) % 3, np.arange(99) - 20.5, np.full(99, 3, np.int32)
    (a, *_) = run(at_keys.over(99), start.copy(), keys, values, count)
    np.testing.assert_array_equal(a, serially(start, keys, values, count))
    (a, *_) = run(at_keys.over(99), start.copy(), np.arange(99), values, add)
    np.testing.assert_array_equal(a, serially(start, range(99), values, add))
    with pytest.raises(RuntimeError, match="use a float array"):
        run(at_keys.over(99), start, keys, values, add)


def test_a_product_of_matrices_over_three_axes(kernel, run):
    def product(c, a, b):
        i, j, k = tr.index()
        c[i, j] += a[i, k] * b[k, j]

    a, b = np.arange(30.0).reshape(5, 6), np.arange(42.0).reshape(6, 7)
    c, _, _ = run(kernel(product).over((5, 7, 6)), np.zeros((5, 7)), a, b)
    np.testing.assert_array_equal(c, a @ b)


def test_rows_fields_and_both_ends_of_an_edge(kernel, run):
    def push(force, cells, edges, x):
        a, b = edges[tr.index()]
        pull = x[b] - x[a]
        force[a] += pull
        force[b] -= pull
        cells[a]["count"] += 1
        cells[a]["most"] = max(cells[a]["most"], pull[0])

    rng = np.random.default_rng(1)
    edges, x = rng.integers(0, 9, (200, 2)), rng.integers(0, 50, (9, 3)).astype(float)
    cells = np.zeros(9, [("flag", "i1"), ("count", "i4"), ("most", "f8")])  # packed, so unaligned
    force, cells, _, _ = run(kernel(push).over(200), np.zeros((9, 3)), cells, edges, x)
    pulls, expected, most = x[edges[:, 1]] - x[edges[:, 0]], np.zeros((9, 3)), np.zeros(9)
    np.add.at(expected, edges[:, 0], pulls)
    np.subtract.at(expected, edges[:, 1], pulls)
    np.maximum.at(most, edges[:, 0], pulls[:, 0])
    np.testing.assert_array_equal(force, expected)
    np.testing.assert_array_equal(cells["count"], np.bincount(edges[:, 0]))
    np.testing.assert_array_equal(cells["most"], most)


def test_a_histogram_in_shared_memory(kernel, run):
    def count(totals, keys):
        own, counts = tr.local_index(), tr.shared(8, np.int32)
        if own < 8:
            counts[own] = 0
        tr.barrier()
        counts[keys[tr.index()]] += 1
        tr.barrier()
        if own < 8:
            totals[own] += counts[own]

    keys = np.random.default_rng(2).integers(0, 8, 256)
    totals, _ = run(kernel(count).over(256, group=64), np.zeros(8, np.int64), keys)
    np.testing.assert_array_equal(totals, np.bincount(keys))


@pytest.mark.parametrize("stride", [0, 1, 3, 4, 9])
def test_ownership_that_depends_on_the_launch(run, stride):
    for _ in range(4):
        for step in (4, stride):
            out, _ = run(windows.over((50, 4)), np.zeros(500), step)
            expected = np.bincount((np.arange(50)[:, None] * step + range(4)).ravel(), None, 500)
            np.testing.assert_array_equal(out, expected)


@tr.kernel
def windows(out, stride):
    i, j = tr.index()
    out[i * stride + j] += 1


def own_element(a, n):
    a[tr.index()] += 1


def own_pair(a, n):
    i = tr.index()
    a[2 * i] += 1
    a[2 * i + 1] *= 2


def own_chunk(a, n):
    for k in range(tr.index() * n, (tr.index() + 1) * n):
        a[k] += 1


def own_slice(a, n):
    start = tr.index() * n
    a[start : start + n] += 1


def own_run(a, n):
    run = a[tr.index() * n : (tr.index() + 1) * n]
    run[int(run[0])] += run[-1]


def own_stride(a, n):
    for k in range(tr.index(), len(a), tr.extent()):
        a[k] += 1


def own_digits(a, n):
    i = tr.index()
    a[i // (2 * n) * 16 + i % n + i // n % 2 * n] += 1


def with_a_bit_inserted(a, n):
    i = tr.index()
    a[(i >> n << n + 1) | (i & (1 << n) - 1) | 1 << n] += 1


def own_partner(a, n):
    a[tr.index() ^ n] += 1


def from_the_end(a, n):
    a[len(a) - 1 - tr.index()] += 1


def first_item(a, n):
    if tr.index() == 0:
        a[0] += 1


def declared(a, n):
    with tr.owned():
        a[tr.index() * 7 % 40] += 1


@pytest.mark.parametrize(
    "function",
    [
        *(own_element, own_pair, own_chunk, own_slice, own_run, own_stride, own_digits),
        *(with_a_bit_inserted, own_partner, from_the_end, first_item, declared),
    ],
)
def test_an_item_s_own_elements_need_no_atomic(function):
    compiled = tr.kernel(function).over(10).compile_for("cpu", np.zeros(40), 4)
    assert "store" in compiled.ir
    assert "atomic" not in compiled.ir and "accumulate" not in compiled.ir


@pytest.mark.parametrize(
    "place",
    [
        lambda i, n: i | 1 << n,
        lambda i, n: (i >> n << n) | (i & (1 << n) - 1) | 1 << n,
        lambda i, n: (i >> n + 1 << n) | (i & (1 << n) - 1),
        lambda i, n: i // n + i % n,
        lambda i, n: i // (n + 1) * n + i % n,
        lambda i, n: i & ~n,
        lambda i, n: i - 7 * n,
        lambda i, n: i % 50 - 25 * n,
    ],
)
def test_places_that_only_look_like_an_item_s_own(run, place):
    @tr.kernel
    def count(a, n):
        a[place(tr.index(), n)] += 1

    for n in (1, 2, 3):
        expected = np.zeros(128)
        np.add.at(expected, [place(i, n) for i in range(96)], 1)
        np.testing.assert_array_equal(run(count.over(96), np.zeros(128), n)[0], expected)


@pytest.mark.parametrize("order", "CF")
def test_views_that_are_chosen_at_run_time(device, order):
    @tr.kernel
    def count(a):
        i, j = tr.index()
        view = a[:, 1:] if j % 2 == 0 else a[:, :-1]
        view[i, j] += 1

    a = tr.zeros((41, 41), device=device)
    a = a.T if order == "F" else a
    count.over((41, 40))(a)
    np.testing.assert_array_equal(tr.to(a, "cpu"), np.tile(np.arange(41) % 2 * 2, (41, 1)))


@pytest.mark.exhaustive
def test_many_unrolled_updates(run):
    @tr.kernel
    def count(own, every, chosen, keys):
        i = tr.index()
        for k in tr.unroll(range(60)):
            own[i * 60 + k] += k
            every[k] += k
            chosen[keys[i, k]] += 1

    keys = np.random.default_rng(0).integers(0, 5, (30, 60))
    own, every, chosen, _ = run(count.over(30), np.zeros(1800), np.zeros(60), np.zeros(5), keys)
    np.testing.assert_array_equal(
        [own.reshape(30, 60).sum(axis=0), every], [np.arange(60) * 30] * 2
    )
    np.testing.assert_array_equal(chosen, np.bincount(keys.ravel()))


def test_twenty_million_float32_ones(device):
    @tr.kernel
    def count(total, bins, large):
        total[0] += np.float32(1)
        tr.atomic_add(bins, tr.index() % 20_000_000 // 19_000_000, 1)
        large[tr.index() // 19_000_000] += 1

    arrays = [tr.zeros(size, np.float32, device=device) for size in (1, 2, 5_000_000)]
    for _ in range(3):  # A plan must not skip the wide sums.
        count.over(20_000_000)(*arrays)
    total, bins, large = tr.to(arrays, "cpu")
    np.testing.assert_allclose([*total, *bins, *large[:2]], [6e7, *[57e6, 3e6] * 2], rtol=1e-6)


def test_float32_terms_are_summed_as_accurately_as_by_numpy(run):
    x = np.full(1_000_000, 0.1, np.float32)
    keys = np.arange(len(x)) % 4
    (a, *_) = run(at_keys.over(len(x)), np.zeros(4, np.float32), keys, x, add)
    np.testing.assert_allclose(a, x.sum(dtype=float) / 4, rtol=1e-6)
