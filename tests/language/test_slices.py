"""Slices and scratch arrays whose lengths are known only at run time behave as NumPy's do."""

from types import SimpleNamespace

import numpy as np
import pytest
from projects import Project

import treadle as tr
from treadle.driver import specialise

RANDOM = np.random.default_rng(6)


def assert_as_python(kernel, run, function, items, *arguments):
    """Calling `function(i, *arguments)` for each item changes the arrays in the same way."""
    expected = [a.copy() if isinstance(a, np.ndarray) else a for a in arguments]
    for i in range(items):
        function(i, *expected)

    def each(function, arguments):
        function(tr.index(), *arguments)

    actual = run(kernel(each).over(items), function, arguments)[1]
    for position, (got, wanted) in enumerate(zip(actual, expected)):
        np.testing.assert_allclose(got, wanted, 1e-11, 1e-12, err_msg=f"argument {position}")


def asks_for_scratch(function, *arguments):
    compiled = tr.kernel(function).over(4).compile_for("cpu", *arguments)
    return "launch" in compiled.ir


@pytest.fixture
def compilations(monkeypatch):
    made, compile = [], specialise._compiled
    monkeypatch.setattr(specialise, "_compiled", lambda *a: made.append(1) or compile(*a))
    return made


@pytest.mark.slow
def test_expressions_of_slices_are_stored_updated_and_reduced(kernel, run):
    def work(i, out, totals, x, y, lengths):
        n, start = lengths[i], i + 1
        out[i, 0, start : start + n] += x[i, :n]
        out[i, 1, :n] = np.where(x[i, :n] > 0, np.sqrt(abs(y[-n - 1 : -1])), -x[i, n:0:-1] / 2)
        out[i, 2] = x[i] * 2 + y
        out[i, 3, n:] *= 1 + x[i, n:] ** 2
        totals[i, 0] = np.dot(x[i, :n], y[:n])
        totals[i, 1] = (x[i, :n] - y[1 : n + 1]) @ y[:n]
        totals[i, 2] = np.sum((x[i, n:] - x[i, n:].mean()) ** 2)
        totals[i, 3] = np.argmax(np.abs(x[i, n:] * y[n:]))
        totals[i, 4] = np.linalg.norm(x[i, :n] + 1) + np.any(x[i, :n] > 1.5)

    out, x, y = RANDOM.normal(size=(5, 4, 30)), RANDOM.normal(size=(5, 30)), RANDOM.normal(size=30)
    assert_as_python(kernel, run, work, 5, out, np.zeros((5, 5)), x, y, np.array([0, 1, 7, 20, 24]))


@pytest.mark.slow
def test_a_source_that_overlaps_its_target_is_read_first(kernel, run):
    def work(i, a, m, spans):
        to, source, n = spans[i]
        a[i, 0, to : to + n] = a[i, 0, source : source + n]
        a[i, 1, to : to + n] += 2 * a[i, 1, source : source + n]
        a[i, 2, to : to + n] = a[i, 2, source : source + n][::-1]
        a[i, 3, 1:-1] = a[i, 3, 2:] - 2 * a[i, 3, 1:-1] + a[i, 3, :-2]
        a[i, 4, : 2 * n : 2] -= a[i, 4, source : source + n]
        a[i, 5, to:] /= a[i, 5, to]
        a[i, 6][::-1][to : to + n] = a[i, 6][::-1][source : source + n] * 3
        own = m[i]
        own[:, to] = own[source] + 1
        own[:] += own.T
        own[to:] -= own[source]
        own[to:, to:] -= np.outer(own[to:, to], own[to, to:])
        own[to + 1 :] -= own[to + 1 :, to : to + 1] * own[to : to + 1] / 9
        a[i, 5, :n] += a[i, 5, :1]
        own[1] = own @ own[1]
        a[i, 0, :18] = own @ a[i, 0, :18]
        a[i, 1] = np.interp(np.arange(20.0)[::-1], np.arange(20.0), a[i, 1])
        a[i, 7] = np.outer(a[i, 7], a[i, 7]).sum(axis=0)

    spans = np.array([[3, 0, 9], [0, 3, 9], [2, 2, 5], [12, 1, 6], [4, 5, 0], [1, 0, 1]])
    a, m = RANDOM.normal(size=(6, 8, 20)), RANDOM.normal(size=(6, 18, 18))
    assert_as_python(kernel, run, work, 6, a, m, spans)


def test_two_arguments_may_be_one_array(kernel, run):
    @kernel
    def shift(y, x, n):
        y[1 : n + 1] += x[:n]

    for shared in (False, True, False, True, True):
        x = np.arange(40.0)
        y, _, _ = run(shift.over(1), x if shared else x.copy(), x, 30)
        np.testing.assert_array_equal(y[1:31], np.arange(1.0, 31) + np.arange(30))


def test_a_named_result_keeps_its_value_when_its_operands_change(kernel, run):
    def spoil(row):
        row[:] = -1
        return 3.0

    def work(i, out, x):
        twice = x[i] * 2
        later = twice + 1
        twice[0] = 100
        out[i, 0] = later
        out[i, 1] = (x[i] + twice) * spoil(x[i])
        twice[2:] += 1
        out[i, 2] = twice

    assert_as_python(kernel, run, work, 3, np.zeros((3, 3, 21)), RANDOM.normal(size=(3, 21)))


@pytest.mark.parametrize("n", [4, 20])
def test_vectors_may_be_sliced_with_run_time_bounds(kernel, run, n):
    def read(i, out, x):
        v = tr.vector(x[i], n)
        for k in range(n):
            out[i, k] = np.dot(v[:k], x[i, :k]) + v[k:].max()

    def change(i, out, x):
        v, m = np.ones(n), np.zeros((2, n))
        v[:i] += x[i, :i]
        tail, row = v[i:], m[1]
        v[-1] = 5
        row[: n - i] = tail
        out[i] = m.sum(axis=0) + v

    for function in (read, change):
        assert_as_python(kernel, run, function, 3, np.zeros((3, n)), RANDOM.normal(size=(3, n)))


def test_a_slice_of_a_given_vector_is_not_changed_unseen():
    @tr.kernel
    def change(x):
        v = tr.vector(x, 4)
        v[: tr.index()] = 0
        x[tr.index()] = v[0]

    with pytest.raises(tr.CompileError, match=r"(?s)run-time bounds.*v\[: tr.index.*copy"):
        change(np.zeros(4))


def test_a_list_that_grew_in_a_loop_becomes_an_array(kernel, run):
    def work(i, out, x):
        chosen, pairs = [], []
        for k in range(len(x[i])):
            if x[i, k] > 0:
                chosen.append(k)
                pairs.append((k, x[i, k]))
        out[i, : len(chosen)] = np.sqrt(chosen) + x[i, chosen] + np.array(pairs)[:, 1]

    assert_as_python(kernel, run, work, 3, np.zeros((3, 9)), RANDOM.normal(size=(3, 9)) + 0.5)


def test_sparse_rows_are_gathered_with_no_scratch_memory(kernel, run):
    def product(i, y, starts, columns, values, x):
        span = slice(starts[i], starts[i + 1])
        y[i] = values[span] @ x[columns[span]]

    arguments = (
        np.zeros(3),
        np.array([0, 4, 4, 9]),
        RANDOM.integers(-5, 5, 9),
        np.arange(9.0),
        np.arange(5.0),
    )
    assert_as_python(kernel, run, product, 3, *arguments)
    assert not asks_for_scratch(
        lambda y, s, c, v, x: product(tr.index(), y, s, c, v, x), *arguments
    )


def test_elimination_needs_no_scratch_memory(kernel, run):
    def eliminate(i, matrices, rights):
        a, b = matrices[i], rights[i]
        for k in range(len(a)):
            for r in range(k + 1, len(a)):
                f = a[r, k] / a[k, k]
                a[r, k:] -= f * a[k, k:]
                b[r] -= f * b[k]
        for k in range(len(a) - 1, -1, -1):
            b[k] = (b[k] - np.dot(a[k, k + 1 :], b[k + 1 :])) / a[k, k]

    a, b = RANDOM.normal(size=(2, 7, 7)) + 5 * np.eye(7), RANDOM.normal(size=(2, 7))
    assert_as_python(kernel, run, eliminate, 2, a, b)
    assert not asks_for_scratch(lambda a, b: eliminate(tr.index(), a, b), a, b)


def test_only_what_is_kept_asks_for_scratch_memory():
    def fused(out, x, y):
        i = tr.index()
        d = x[i] - y
        out[i] = np.exp(-d * d) / np.sum(x[i] ** 2)

    def kept(out, x, y):
        out[tr.index()] = (x[tr.index()] - y)[::-1]

    arguments = np.zeros((4, 50)), np.ones((4, 50)), np.ones(50)
    assert not asks_for_scratch(fused, *arguments)
    assert asks_for_scratch(kept, *arguments)


def test_lengths_that_differ_raise(kernel, run):
    @kernel
    def mismatch(out, x, n, which):
        if which == 0:
            out[:n] = x[: n + 1] * 2
        elif which == 1:
            out[:n] += x[:n] + x[: n + 2]
        elif which == 2:
            out[0] = np.dot(x[:n], x[: n - 1])
        elif which == 3:
            out[0] = (x[:0] * n).max()
        else:
            out[0] = np.zeros(n - 10).sum()

    for which, text in enumerate(["4 and 3", "3 and 5", "3 and 2", "empty", "negative"]):
        with pytest.raises(ValueError, match=text):
            run(mismatch.over(1), np.zeros(30), np.ones(30), 3, which)


def decode(i, paths, seen, moves, emits):
    steps, states = seen.shape[1], len(moves)
    back = np.zeros((steps, states), np.int32)
    scores = emits[:, seen[i, 0]].copy()
    for t in range(1, steps):
        new = np.empty(states)
        for s in range(states):
            candidates = scores + moves[:, s]
            back[t, s] = np.argmax(candidates)
            new[s] = candidates.max() + emits[s, seen[i, t]]
        scores = new
    state = np.argmax(scores)
    for t in range(steps - 1, -1, -1):
        paths[i, t] = state
        state = back[t, state]


def hidden_model(items, steps, states):
    moves, emits = RANDOM.normal(size=(states, states)), RANDOM.normal(size=(states, 4))
    return np.zeros((items, steps), int), RANDOM.integers(0, 4, (items, steps)), moves, emits


def test_a_viterbi_decoder_keeps_its_tables_in_scratch_memory(kernel, run):
    assert_as_python(kernel, run, decode, 2, *hidden_model(2, 18, 3))
    assert_as_python(kernel, run, decode, 2, *hidden_model(2, 3, 17))


@pytest.mark.slow
def test_one_compilation_serves_sequences_of_any_length(run, compilations):
    @tr.kernel
    def launch(paths, seen, moves, emits):
        decode(tr.index(), paths, seen, moves, emits)

    for items, steps in [(70, 20), (70, 21), (3, 500), (3, 500), (1, 30_000), (9, 17)]:
        arguments = hidden_model(items, steps, 3)
        paths = run(launch.over(items), *arguments)[0].copy()
        decode(items - 1, *arguments)
        np.testing.assert_array_equal(paths[-1], arguments[0][-1])
    assert len(compilations) == 1


def test_a_stub_works_out_each_launchs_capacity(settled):
    @tr.kernel
    def reverse(out, x, n):
        out[tr.index(), :n] = (x[tr.index(), :n] + 1)[::-1] + (x[0] * 2)[::-1][0]

    def check(n, length):
        x, out = RANDOM.normal(size=(20, length)), np.zeros((20, length))
        reverse.over(20)(out, x, n)
        np.testing.assert_array_equal(out[:, :n], x[:, n - 1 :: -1] + 1 + 2 * x[0, -1])

    for n, length in [(18, 20), (3000, 4000), (2, 3), (17, 17)]:
        settled(lambda: check(n, length))


def test_another_process_loads_such_a_kernel_from_the_cache(tmp_path):
    project = Project(tmp_path)
    project.write(
        "main.py",
        """
        @tr.kernel
        def total(out, x, span):
            out[0] = np.ones(int(span / 0.5))[1:].sum() + (x * 2)[::-1][0]
        out, n = np.zeros(1), int(os.environ["N"])
        total.over(1)(out, np.arange(n), float(n))
        print(out[0] == 4 * n - 3, tr.stats().compiled)
        """,
    )
    assert [project.run(N=n).split() for n in ("20", "900")] == [["True", "1"], ["True", "0"]]


@pytest.mark.slow
def test_short_rows_cost_a_bounded_number_of_compilations(run, compilations):
    @tr.kernel
    def reverse(out, x):
        out[tr.index()] = (x[tr.index()] + 1)[::-1]

    for n in [*range(30, -1, -1), *range(40)]:
        x = RANDOM.normal(size=(2, n))
        np.testing.assert_array_equal(run(reverse.over(2), x * 0, x)[0], x[:, ::-1] + 1)
    assert len(compilations) <= 9


def test_arrays_made_in_a_loop_do_not_overwrite_those_still_held(kernel, run):
    def work(i, out, x, steps):
        older, old = x[i] * 0, x[i].copy()
        for _ in range(steps[i]):
            new = old[::-1] - older
            older, old = old, new
        shrinking = x[i]
        for _ in range(steps[i]):
            shrinking = shrinking[1:] - shrinking[:-1]
        total = sum(x[i] * k for k in range(steps[i]))
        out[i, 0], out[i, 1], out[i, 2, : len(shrinking)], out[i, 3] = older, old, shrinking, total

    x = RANDOM.normal(size=(4, 19))
    assert_as_python(kernel, run, work, 4, np.zeros((4, 4, 19)), x, np.array([0, 1, 4, 7]))


@pytest.mark.slow
def test_a_size_may_be_any_number_that_the_launch_bounds(kernel, run):
    def work(i, out, n, span, counts):
        out[i, 0] = np.ones(n * (n + 1) // 2)[1:].sum()
        out[i, 1] = (np.arange(i + 1) ** 2)[::-1][0]
        out[i, 2] = np.ones(int(np.ceil(span / 0.1)))[::2].sum()
        out[i, 3] = np.ones(min(counts[i], 50))[1:].sum()
        out[i, 4] = np.ones(1 << n)[1:].sum() + np.ones(2**n)[1:].sum() + np.ones(3**n)[1:].sum()
        out[i, 5] = np.eye(n)[1:].sum()
        found = 0
        for count in counts:
            found += 2 if count > i else 0
        out[i, 6] = np.ones(found)[1:].sum()
        for k in range(n):
            out[i, 6] += np.full(n - k, 0.5)[k:].sum()

    assert_as_python(kernel, run, work, 3, np.zeros((3, 7)), 6, 2.55, np.array([0, 9, 70]))


def test_a_size_that_only_the_data_bounds_is_refused():
    @tr.kernel
    def unbounded(out, counts):
        table = np.zeros(counts[tr.index()])
        table[0] = 1
        out[tr.index()] = table[-1]

    with pytest.raises(tr.CompileError, match=r"(?s)no bound.*table = np.zeros.*limit"):
        unbounded(np.zeros(2), np.ones(2, int))


def test_more_than_the_memory_holds_raises(run):
    @tr.kernel
    def huge(out, n):
        table = np.zeros((n, n))
        table[0, 0] = 1
        out[0] = table[-1, -1]

    with pytest.raises(MemoryError):
        run(huge.over(1), np.zeros(1), 1 << 30)


def test_long_rows_have_the_types_that_short_ones_do(kernel, run):
    @kernel
    def work(means, singles, a, b, x):
        i = tr.index()
        total = a[i] + b[i]
        total[0] += 0
        means[i] = total // 2
        weights = np.full(a.shape[1], 0.1)
        weights[0] = 0.1
        singles[i, 0] = weights * x[i]
        weights += singles[i, 1]
        singles[i, 1] = weights * x[i]

    for n in (3, 20):
        a, b = RANDOM.integers(128, 256, (2, 2, n), np.uint8)
        x = RANDOM.normal(size=(2, n)).astype(np.float32)
        means, singles, *_ = run(work.over(2), a * 0, np.zeros((2, 2, n)), a, b, x)
        np.testing.assert_array_equal(means, (a.astype(int) + b) // 2)
        np.testing.assert_array_equal(singles[:, 0], np.float32(0.1) * x)
        np.testing.assert_array_equal(singles[:, 1], np.float64(0.1) * x)


def test_private_arrays_of_a_launch_size_work_in_groups(run):
    @tr.kernel
    def work(out, x, n):
        own = tr.private(n, np.complex64)
        own[:] = x[tr.index(), :n] * 1j
        tr.barrier()
        out[tr.index()] = own[::-1].imag @ x[0, :n] + tr.local_index()

    x = RANDOM.normal(size=(40, 25)).astype(np.float32)
    out = run(work.over(40, group=20), np.zeros(40), x, 23)[0]
    np.testing.assert_allclose(out, x[:, 22::-1] @ x[0, :23] + np.arange(40) % 20, atol=1e-4)


def test_derivatives_pass_through_slices_and_scratch_arrays(kernel, run):
    def energy(scale, x, n):
        state = scale * x[:n]
        for _ in range(3):
            state = np.sin(state[::-1]) + scale * state
        state[1:] += state[:-1]
        return np.dot(state, x[:n])

    @kernel
    def slopes(out, x, n):
        i = tr.index()
        out[i] = tr.jvp(lambda scale: energy(scale, x[i], n - i), (0.7,), (1.0,))[1]

    x = RANDOM.normal(size=(3, 25))
    expected = [energy(0.7 + 1e-30j, x[i], 22 - i).imag * 1e30 for i in range(3)]
    np.testing.assert_allclose(run(slopes, np.zeros(3), x, 22)[0], expected, rtol=1e-10)


def test_an_array_of_any_length_may_have_a_tangent(kernel, run):
    @kernel
    def slopes(out, x, n):
        i = tr.index()
        for _ in range(2):
            row = x[i, :n]
            value, slope = tr.jvp(lambda v: (np.sin(v[::-1]) * v, x[i, :n]), (row,), (2 * row,))
            out[i, :n] += value[0] + slope[0] + slope[1]

    x = RANDOM.normal(size=(2, 30))
    v, w = x[:, :25], x[:, 24::-1]
    wanted = np.sin(w) * v + 2 * w * np.cos(w) * v + 2 * v * np.sin(w)
    np.testing.assert_allclose(run(slopes.over(2), x * 0, x, 25)[0][:, :25], 2 * wanted)


def test_a_computed_row_is_combined_over_a_group(run):
    @tr.kernel
    def totals(out, x):
        out[tr.index()] = tr.group_sum(x[tr.index()] * 2)

    x = RANDOM.normal(size=(4, 17))
    np.testing.assert_allclose(run(totals.over(4, group=4), x * 0, x)[0][1], 2 * x.sum(axis=0))


def test_rows_that_many_items_add_to_lose_no_update(run):
    @tr.kernel
    def overlap_add(y, frames, hop):
        i = tr.index()
        y[i * hop : i * hop + frames.shape[1]] += frames[i] * 2

    y = run(overlap_add.over(500), np.zeros(1100), np.ones((500, 100)), 2)[0]
    np.testing.assert_array_equal(y[:1099], 2 * np.convolve(np.tile([1, 0], 500), np.ones(100)))


def test_a_gpu_gets_memory_for_each_thread_of_a_wave():
    from treadle.backends.gpu.program import GridProgram

    def allocate(shape, dtype):
        return SimpleNamespace(_pointer=shape[0])  # The slot then shows how much it got.

    program = SimpleNamespace(
        _scratch={1: 8, 2: 4},
        _free_bytes=lambda: 6 << 30,
        grid_limits=(2**31, 2**16, 2**16),
        device=SimpleNamespace(allocate=allocate),
    )
    slots = [7, 1 << 16, 1 << 16]
    wave, _ = GridProgram._supply_scratch(program, slots, (1000, 1, 1), 256)
    assert wave == (16, 1, 1) and slots == [7, 2 << 30, 1 << 30]


def test_a_gpu_runs_a_grid_in_waves_that_cover_it():
    from treadle.backends.gpu.program import wave_of

    limits = (99, 99, 99)
    assert wave_of((10, 4, 3), 1000, limits) == (10, 4, 3)
    assert wave_of((10, 4, 3), 25, limits) == (10, 2, 1)
    assert wave_of((10, 4, 3), 0, limits) == (1, 1, 1)


def between(x):
    return (x > 0) * (x < 1)


def outside(x):
    return (x < 0) + (x > 1) + (x > 1.5)


def widened(x):
    mask = x < -1
    for k in range(int(x[0] > 0) + 1):
        mask = mask + (x > k)
    return mask


MASKS = (
    between,
    outside,
    widened,
    lambda x: ~between(x),
    lambda x: ~outside(x),
    lambda x: outside(x) & (x > -1),
    lambda x: outside(x) * between(x / 2),
    lambda x: np.array(outside(x).copy())[::-1],
    lambda x: outside(x) if x[0] > 0 else x > 1,
    lambda x: np.roll(outside(x).reshape(2, -1).T.ravel(), 1),
    lambda x: np.concatenate((outside(x)[1:], x[:1] > 0)),
    lambda x: np.where(x > 0, outside(x), True),
    lambda x: np.maximum(np.add(x < -1, x > 1), np.multiply(x > 0, x < 0.5)),
    lambda x: np.outer(x > 0, x > 1) @ (x > 0),
    lambda x: np.einsum("i,j->i", x > 0, x > 1),
    lambda x: np.kron(x[: len(x) // 2] > 0, x[:2] > 0),
    lambda x: np.convolve(x > 1, np.ones(3, bool), "same"),
    lambda x: np.append(np.diff(outside(x)), False),
    lambda x: np.stack((outside(x), between(x / 3))).max(axis=0),
    lambda x: np.array([each for each in outside(x)]),
    lambda x: np.cumsum((x < 0) + (x > 1)) // 2,  # These are indices.
    lambda x: outside(x / 9) * 1,
)


@pytest.mark.parametrize("n", [4, 20])
@pytest.mark.exhaustive
def test_arithmetic_on_masks_gives_masks(kernel, run, n):
    def work(i, out, x):
        for k, mask in enumerate(MASKS):
            out[i, k] = x[i][mask(x[i])].sum()

    x = np.cos(np.arange(2 * n) * 1.7).reshape(2, n) * 2
    assert_as_python(kernel, run, work, 2, np.zeros((2, len(MASKS))), x)


def test_a_sum_of_masks_counts(stored):
    assert stored(lambda x: outside(np.array([x, -x])).sum(), [0.5, 1.2, 2.0]) == [1, 2, 3]


@pytest.mark.parametrize("n", [4, 20])
def test_masks_combine_in_place_and_convert_to_indices(kernel, run, n):
    def work(i, out, x):
        mask = x[i] > 0
        mask *= x[i] < 1
        mask += x[i] < -1
        out[i] = x[i, mask].sum(), x[i, between(x[i]).astype(int)].sum()

    assert_as_python(
        kernel, run, work, 3, np.zeros((3, 2)), np.cos(np.arange(3 * n)).reshape(3, n) * 2
    )


def test_a_short_row_swaps_with_a_vector(kernel, run):
    def work(i, out, x):
        old, new = x[i], np.zeros_like(x[i])
        for step in range(2 + i % 2):
            new[1:] = old[:-1]
            new[0] = step
            old, new = new, old
        out[i] = old

    x = np.cos(np.arange(12)).reshape(3, 4)
    assert_as_python(kernel, run, work, 3, np.zeros((3, 4)), x)


def test_a_short_row_may_shrink_in_a_loop(kernel, run):
    def work(i, out, x):
        points = x[i].copy()
        while len(points) > 1:
            points = 0.3 * points[1:] + 0.7 * points[:-1]
        out[i] = points[0]

    assert_as_python(kernel, run, work, 3, np.zeros(3), np.cos(np.arange(12)).reshape(3, 4))


def test_a_variable_may_hold_a_row_or_scratch_in_a_launch_of_many_items(kernel, run):
    def work(i, out, x):
        total = 0
        for j in range(2 + i % 2):
            total += x[i, j]
        row = x[i, 0]
        for j in range(i % 3):
            row = row + x[i, j]
            x[i, j] = row
        out[i] = total + row

    x = np.cos(np.arange(19 * 60)).reshape(19, 3, 20)
    assert_as_python(kernel, run, work, 19, np.zeros((19, 20)), x)


@pytest.mark.slow
@pytest.mark.parametrize("n", [3, 20])
def test_an_extreme_and_its_position_share_a_search(kernel, run, n):
    def work(i, out, x):
        scores = x[i] * 1.0
        for turn in range(2):
            where, best = scores.argmax(axis=0), scores.max(axis=0)
            out[i, turn, 0], out[i, turn, 1] = where, best
            out[i, turn, 2, 0] = np.min(scores)
            out[i, turn, 2, 1] = np.argmin(scores)
            least = scores.min(axis=1)
            scores[1, 0] = -9 - turn
            out[i, turn, 3], out[i, turn, 4] = least, scores.argmin(axis=1)

    x = np.cos(np.arange(3.0 * n * n)).reshape(3, n, n)
    x[1, :2, 1], x[2, 1:, 2] = (np.inf, -np.inf), np.nan
    assert_as_python(kernel, run, work, 3, np.zeros((3, 2, 5, n)), x)


def _piecewise(y):
    d = -y
    before, row = d * 2, d[1:]
    d[y > 0] = 2 * y[y > 0]
    d[d > 1] = 1
    first = d + before
    d[y < -1] *= y[y < -1]
    return first + d + row[0]


@pytest.mark.parametrize("fixed", [False, True])
def test_stores_under_masks_lengthen_an_expression(kernel, run, fixed):
    def work(i, out, x):
        out[i] = _piecewise(tr.vector(x[i], 20) if fixed else x[i])

    @kernel
    def slopes(out, x):
        y = x[tr.index()]
        out[tr.index()] = tr.jvp(_piecewise, (tr.vector(y, 20) if fixed else y,), (y,))[1]

    x = np.cos(np.arange(60.0)).reshape(3, 20) * 2
    assert_as_python(kernel, run, work, 3, np.zeros((3, 20)), x)
    ahead, behind = (np.array([_piecewise(y * (1 + h)) for y in x]) for h in (1e-6, -1e-6))
    found = run(slopes.over(3), np.zeros((3, 20)), x)[0]
    np.testing.assert_allclose(found, (ahead - behind) / 2e-6, 1e-6, 1e-8)


@pytest.mark.slow
def test_arrays_grow_and_shrink_in_loops(kernel, run):
    def work(i, out, x):
        kept, rows, ordered, rest = np.array([]), np.empty((0, 2)), np.zeros(1), x[i]
        for value in x[i]:
            rows = np.vstack([rows, [value, 1]])
            ordered = np.insert(ordered, np.searchsorted(ordered, value), value)
        while len(rest) > 2 + i:
            kept, rest = np.append(kept, rest.max()), np.delete(rest, rest.argmax())
        out[i] = kept.mean(), rest[0], ordered[2], *rows.sum(axis=0)

    assert_as_python(kernel, run, work, 3, np.zeros((3, 5)), np.cos(np.arange(60)).reshape(3, 20))


def test_growth_in_a_while_loop_has_a_limit(run):
    @tr.kernel
    def grow(lengths):
        times = np.array([])
        while len(times) < lengths[tr.index()]:
            times = np.append(times, 1.0)
        lengths[tr.index()] = -times.sum()

    assert run(grow, np.array([0, 1024]))[0].tolist() == [0, -1024]
    with pytest.raises(MemoryError, match="no room for an array"):
        run(grow, np.array([2000]))


def test_a_list_of_run_time_length_has_a_derivative(run):
    @tr.kernel
    def slopes(out, n):
        out[:] = tr.jvp(lambda x: [x * k for k in range(n[0])], (2.0,), (1.0,))[1]

    assert run(slopes.over(1), np.zeros(3), np.array([3]))[0].tolist() == [0, 1, 2]


@pytest.mark.slow
def test_a_list_holds_long_rows(kernel, run):
    def work(i, out, x):
        y = x[i].copy()
        states, stamped = [y.copy()], []
        while len(states) < 4 + i:
            y += np.sin(y)
            states.append(y.copy())
            stamped.append((len(states), y * 2))
        states[1][2] = 7
        for state in states:
            state *= 2
        last = states.pop()
        out[i] = np.vstack(states).mean(axis=0) + last + np.concatenate(states)[-len(y) :]
        halves = [x[i]]
        for _ in range(i + 1):
            halves.append(halves[-1] / 2)
        out[i] += np.stack(halves)[-2]
        out[i, 0] = sum(time * state[1] for time, state in stamped)

    assert_as_python(kernel, run, work, 3, np.zeros((3, 18)), np.cos(np.arange(54)).reshape(3, 18))
