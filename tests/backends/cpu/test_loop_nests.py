"""Kernels give CPython's results however their loops are restructured."""

import loop_nests
import numpy as np
import pytest
from everyday import CASES
from everyday.cases import as_loops

import treadle as tr
from treadle.compiler.passes import specialisation

ONE_OF_EACH = {case.function.__name__: case for case in CASES.values()}


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_everyday_kernels(run, name, monkeypatch):
    monkeypatch.setattr(specialisation, "_LARGE", 1)
    case = ONE_OF_EACH[name]
    extents, *arguments = case.make(case.small)
    expected = [a.copy() if isinstance(a, np.ndarray) else a for a in arguments]
    with np.errstate(over="ignore"):
        as_loops(case.function)(extents, *expected)
    found = run(tr.kernel(case.function, fastmath=case.fastmath).over(extents), *arguments)
    np.testing.assert_allclose(found[0].astype(float), expected[0].astype(float), 1e-4, 1e-6)


@pytest.mark.parametrize("first", [0, 1000])
def test_generated_nests_with_a_gpus_passes(device, first):
    for seed in range(first, first + 20):
        with pytest.MonkeyPatch.context() as patch:
            loop_nests.check_seed(seed, patch, "cuda" if device == "cuda" else "cuda on cpu")


@pytest.mark.parametrize(
    "seeds", [range(900, 930), range(10**6, 10**6 + 20)], ids=["pixels", "serial"]
)
def test_generated_nests_of_one_kind(seeds):
    for seed in seeds:
        with pytest.MonkeyPatch.context() as patch:
            loop_nests.check_seed(seed, patch)


@pytest.mark.parametrize("batch", range(3))
def test_generated_nests(batch):
    for seed in (*range(25 * batch, 25 * batch + 25), (285, 565, 54)[batch]):
        with pytest.MonkeyPatch.context() as patch:
            loop_nests.check_seed(seed, patch)
