"""Counting bits, and reading them as another type."""

import numpy as np
import pytest
from oracle import ITEMS, tabulated

import treadle as tr

RANDOM = np.random.default_rng(0)


def patterns(dtype):
    """Random bits, after none, all, and the top one alone."""
    size = np.dtype(dtype).itemsize
    bits = RANDOM.integers(0, 256, ITEMS * size, np.uint8).view(f"u{size}")
    bits[:3] = 0, 256**size - 1, 256**size // 2
    return bits.view(dtype)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_counts(run, dtype):
    def count(i, x):
        return tr.popcount(x[i]), x[i].bit_count(), x[i].bit_length(), np.bitwise_count(x[i])

    x = patterns(dtype)
    expected = [
        ((n % 256**x.itemsize).bit_count(), n.bit_count(), n.bit_length(), n.bit_count())
        for n in x.tolist()
    ]
    np.testing.assert_array_equal(tabulated(run, count, x, columns=4), expected)


def test_counts_of_constants_bools_and_vectors(run):
    def count(i):
        constants = tr.popcount(-1), tr.popcount(np.int8(-1)), (2**64 - 1).bit_length()
        return *constants, tr.popcount(i > 0), tr.popcount(np.array([i, 7])).sum()

    expected = [(64, 8, 64, i > 0, i.bit_count() + 3) for i in range(ITEMS)]
    np.testing.assert_array_equal(tabulated(run, count, columns=5), expected)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("f2", "i2"),
        ("u2", "f2"),
        ("f4", "u4"),
        ("i4", "f4"),
        ("i8", "f8"),
        ("i1", "u1"),
        ("c8", "u8"),
        ("f8", "c8"),
    ],
)
def test_a_bit_cast_keeps_every_bit(run, source, target):
    @tr.kernel
    def cast(out, x):
        i = tr.index()
        out[i] = tr.bitcast(x[i], out.dtype) if i % 2 else x[i].view(out.dtype)

    x = patterns(source)
    assert run(cast, np.zeros(ITEMS, target), x)[0].tobytes() == x.tobytes()


def test_the_fast_inverse_square_root(run):
    def guess(i, x):
        return (tr.bitcast(np.int32(0x5F3759DF - (tr.bitcast(x[i], np.int32) >> 1)), np.float32),)

    x = np.linspace(0.1, 99, ITEMS, dtype=np.float32)
    expected = (0x5F3759DF - (x.view(np.int32) >> 1)).view(np.float32)
    np.testing.assert_array_equal(tabulated(run, guess, x)[:, 0], expected)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: print(tr.bitcast(x[0], np.int32)), "same width"),
        (lambda x: print(tr.bitcast(1, np.float32)), "8 byte"),
        (lambda x: print(tr.bitcast(x[0], "nothing")), "not a dtype"),
        (lambda x: print(tr.popcount(x[0])), "must be an integer"),
    ],
)
def test_what_cannot_be_compiled_is_explained(function, words):
    with pytest.raises(tr.CompileError, match=words):
        tr.kernel(function).over(1)(np.zeros(1))


@pytest.mark.parametrize("real, whole", [(np.float32, np.uint32), (np.float64, np.uint64)])
def test_a_narrow_store_keeps_the_low_bits_of_a_computed_float(run, real, whole):
    @tr.kernel
    def store(x, *outputs):
        for out in outputs:
            out[tr.index()] = tr.bitcast(x[tr.index()] * 3, whole)

    x, narrow = np.linspace(1, 9, 40, dtype=real), (np.uint8, np.uint16, np.uint32)
    for out in run(store, x, *(np.zeros(40, dtype) for dtype in narrow))[1:]:
        np.testing.assert_array_equal(out, (x * 3).view(whole).astype(out.dtype))
