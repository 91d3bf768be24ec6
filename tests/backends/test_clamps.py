"""NVIDIA's assembler once compared a clamped int32 wrongly with the number that it came from."""

import re

import numpy as np

import treadle as tr


@tr.kernel
def clamp(out, a, b):
    i = tr.index()
    below, above = max(min(a[i], b[i]), np.int32(0)), max(max(a[i], b[i]), np.int32(0))
    out[i, 0], out[i, 1], out[i, 2], out[i, 3] = below, below == a[i], above, above == a[i]


def arguments():
    a, b = (each.ravel() for each in np.meshgrid(*[np.arange(-3, 4, dtype=np.int32)] * 2))
    return np.zeros((len(a), 4), np.int32), a, b


def test_a_clamped_number_is_compared_with_its_source(run):
    out, a, b = run(clamp.over(49), *arguments())
    below, above = np.minimum(a, b).clip(0), np.maximum(a, b).clip(0)
    assert (out.T == [below, below == a, above, above == a]).all()


def test_the_assembler_sees_no_such_clamp():
    ptx = clamp.over(49).compile_for("cuda:sm_90", *arguments()).asm
    assert not re.search(r"\.relu|max\.s32\s+%\w+, %\w+, 0;", ptx)
