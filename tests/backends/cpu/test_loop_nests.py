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


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, 1000])
def test_generated_nests_with_a_gpus_passes(device, first):
    for seed in range(first, first + 20):
        with pytest.MonkeyPatch.context() as patch:
            loop_nests.check_seed(seed, patch, "cuda on cpu" if device == "cpu" else device)


@pytest.mark.slow
@pytest.mark.parametrize(
    "seeds", [range(900, 930), range(10**6, 10**6 + 20)], ids=["pixels", "serial"]
)
def test_generated_nests_of_one_kind(seeds):
    for seed in seeds:
        with pytest.MonkeyPatch.context() as patch:
            loop_nests.check_seed(seed, patch)


@pytest.mark.slow
@pytest.mark.parametrize("batch", range(3))
def test_generated_nests(batch):
    for seed in (*range(25 * batch, 25 * batch + 25), (285, 565, 54)[batch]):
        with pytest.MonkeyPatch.context() as patch:
            loop_nests.check_seed(seed, patch)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_halved_subscripts(run, dtype):
    def enlarged(out, x, shift):
        i, j = tr.index()
        out[i, j] = x[i // 2, (j + shift) // 2 + 1] + x[i, (j + 1) // 4]

    x, (i, j) = np.arange(5 * 43).reshape(5, 43).astype(dtype) % 100, np.ogrid[:5, :81]
    for shift in range(-2, 4):
        out, *_ = run(tr.kernel(enlarged).over((5, 81)), np.zeros((5, 81), dtype), x, shift)
        assert (out == x[i // 2, (j + shift) // 2 + 1] + x[i, (j + 1) // 4]).all()


def test_floats_from_bytes_are_checked_only_if_they_may_not_fit(run):
    def scaled(out, x):
        i = tr.index()
        out[i] = min(255, int(x[i] * 1.3 + 0.5))

    def too_far(out, x):
        i = tr.index()
        out[i] = int(x[i] * 1.003 + 0.5)

    x = np.arange(256, dtype=np.uint8)
    out, _ = run(launch := tr.kernel(scaled), x * 0, x)
    assert out.tolist() == [min(255, int(n * 1.3 + 0.5)) for n in range(256)]
    assert "ValueError" not in launch.compile_for("cpu", out, x).ir
    with pytest.raises(OverflowError):
        run(tr.kernel(too_far), x * 0, x)
