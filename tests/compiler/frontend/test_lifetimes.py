"""Arrays that `tr.private` and `tr.shared` make in a loop."""

import numpy as np
import pytest
from oracle import line_of

import treadle as tr


def apply(out, function):
    out[tr.index()] = function(tr.private, tr.index())


def filled(new, value):
    array = new(3, np.float64)
    array[:] = value
    return array


def successor(new, i):
    old = filled(new, 1.0)
    for _ in range(i % 5):
        array = filled(new, 0.0)
        array[0] += old[0] + 1
        old = array
    return old[0]


def fibonacci(new, i):
    pair = filled(new, i), filled(new, 1.0)
    for _ in range(7):
        array = filled(new, 0.0)
        array += pair[0]
        array += pair[1]
        pair = pair[1], array
    return pair[0][2] + 1000 * pair[1][1]


def best_so_far(new, i):
    """Items keep arrays of different turns, and only as views."""
    best = None
    for k in range(4):
        for j in range(3):
            array = filled(new, (i + 1) * (3 * k + j + 1) % 13)
            if best is None or array[0] > best[0]:
                best = array[:0:-1]
    return -1 if best is None else best[1]


@pytest.mark.parametrize("function", [successor, fibonacci, best_so_far])
def test_each_private_array_has_its_own_memory(run, kernel, function):
    out = run(kernel(apply), np.zeros(67), function)[0]
    assert out.tolist() == [function(np.zeros, i) for i in range(67)]


def test_derivatives_follow_the_arrays(run):
    def power(x, n):
        old = filled(tr.private, 1.0)
        for _ in range(n):
            array = filled(tr.private, 0.0)
            array[0] += x * old[0]
            old = array
        return old[0]

    def slope(_, i):
        return tr.jvp(lambda x: power(x, i), (2.0,), (1.0,))[1]

    assert run(tr.kernel(apply), np.zeros(5), slope)[0].tolist() == [0, 1, 4, 12, 32]


def test_an_array_that_is_not_kept_takes_no_more_memory():
    def large(new, i):
        total = 0.0
        for k in range(i):
            array = new(20_000, np.float64)
            array[k] = k
            total += array[k]
        return total

    tr.kernel(apply)(out := np.zeros(4), large)
    assert out.tolist() == [0, 0, 1, 3]


def test_a_shared_array_cannot_be_kept_into_the_next_turn(kernel):
    def rotate(x, turns):
        own, old = tr.local_index(), tr.shared(4, x.dtype)
        old[own] = x[own]
        for _ in range(turns):
            tr.barrier()
            new = tr.shared(4, x.dtype)
            new[own] = old[own - 1]
            old = new
        x[own] = old[own]

    with pytest.raises(tr.CompileError, match=f"(?s)still held.*line {line_of(rotate, 'new = ')}"):
        kernel(rotate).over(4, group=4)(np.arange(4), 3)


def test_shared_arrays_can_be_swapped_or_made_for_one_turn(run, kernel):
    def rotate(x, turns):
        own, old, new = tr.local_index(), tr.shared(4, x.dtype), tr.shared(4, x.dtype)
        old[own] = x[own]
        for _ in range(turns):
            tile = tr.shared(4, x.dtype)
            tile[own] = old[own]
            tr.barrier()
            new[own] = tile[own - 1]
            tr.barrier()
            old, new = new, old
        x[own] = old[own]

    assert run(kernel(rotate).over(4, group=4), np.arange(4), 3)[0].tolist() == [1, 2, 3, 0]
