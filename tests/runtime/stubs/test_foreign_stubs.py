"""Stubs read CuPy's and PyTorch's arrays directly, and must notice all that a view would."""

import contextlib
import gc
import weakref

import numpy as np
import pytest
from slow_work import ROUNDS, slowly_copy

import treadle as tr
from treadle.backends.cuda.cupy_fields import fields_of


@tr.kernel
def copy(out, source):
    out[tr.index()] = source[tr.index()]


@pytest.fixture(params=["cupy", "torch"])
def library(request, gpu):
    return pytest.importorskip(request.param)


@pytest.fixture
def move(library):
    if library.__name__ == "cupy":
        return library.asarray
    return lambda array: library.tensor(array, device="cuda")


def on_new_stream(library):
    if library.__name__ == "cupy":
        return library.cuda.Stream(non_blocking=True)
    return library.cuda.stream(library.cuda.Stream())


@pytest.mark.parametrize("aside", [False, True])
def test_every_change_of_layout(library, move, settled, aside):
    whole = np.arange(240.0).reshape(12, 20)
    keys = [np.s_[:], np.s_[:, ::2], np.s_[1::3, 1:], np.s_[:, :1], np.s_[3], np.s_[:, 3]]
    with on_new_stream(library) if aside else contextlib.nullcontext():
        for host in (whole, whole.astype(np.float32), whole.astype(np.int64)):
            there = move(host)
            for key in keys:
                out = move(np.zeros(host[key].shape))
                settled(lambda: copy(out, there[key]))
                np.testing.assert_array_equal(tr.to(out, "cpu"), host[key])
        copy(move(np.zeros((0, 20))), there[:0])


def test_a_stub_follows_the_librarys_stream(library, move, settled):
    source, out, chosen = move(np.zeros(64)), move(np.zeros(64)), tr.Stream()
    for value, launch in enumerate([copy, copy, *[copy.over(64, stream=chosen)] * 3], 1):
        settled(lambda: copy(out, source))
        filled = move(np.full(64, float(value)))
        tr.synchronize()
        with on_new_stream(library):
            slowly_copy(source, filled, ROUNDS)
            launch(out, source)
            assert (out == value).all()


def test_arrays_in_objects_and_empty_ones(move, settled):
    @tr.kernel
    def combine(out, parts):
        first, second, unused = parts
        out[tr.index()] = first[tr.index()] + 10 * second[tr.index()] + len(unused)

    out, x = move(np.zeros(2)), move(np.array([1.0, 2.0]))
    for size in (3, 0):
        unused = move(np.zeros(size))
        settled(lambda: combine(out, (x, x, unused)))
        assert out.tolist() == [11 + size, 22 + size]
    watched, x = weakref.ref(x), None
    gc.collect()
    assert watched() is None


def test_cupys_arrays_are_read_in_place(gpu, settled):
    cupy = pytest.importorskip("cupy")
    assert fields_of(cupy)

    class Subclass(cupy.ndarray):
        pass

    @tr.kernel
    def measure(out, x):
        out[tr.index()] = x.ndim * 100 + x.shape[-1]

    out, x = cupy.zeros(1), cupy.zeros(12)
    for given, expected in [(x, 112), (x[:5], 105), (x[:6].view(type=Subclass), 106)]:
        settled(lambda: measure(out, given))
        assert out.tolist() == [expected]
    x.shape = (3, 4)
    measure(out, x)
    assert out.tolist() == [204]


def test_what_only_tensors_can_be(gpu, settled):
    torch = pytest.importorskip("torch")
    complexes = torch.tensor([1 + 2j], device=gpu)
    for good, refused, words in [
        (complexes, complexes.conj(), "conjugated"),
        (complexes.imag, complexes.conj().imag, "conjugated"),
        (complexes.real, complexes.real.contiguous().to_sparse(), "strided"),
    ]:
        out = torch.zeros_like(good)
        settled(lambda: copy(out, good))
        with pytest.raises(tr.CompileError, match=words):
            copy(out, refused)
    on_host = torch.zeros(1)
    copy(on_host, torch.tensor([4.0]))
    assert on_host.tolist() == [4]


def test_an_adapter_comes_before_the_view(gpu, settled):
    torch = pytest.importorskip("torch")

    class Marked(torch.Tensor):
        pass

    out, source = torch.zeros(2, device=gpu), torch.arange(4.0, device=gpu).as_subclass(Marked)
    settled(lambda: copy(out, source))
    assert out.tolist() == [0, 1]
    tr.adapt(Marked, lambda tensor: tensor.as_subclass(torch.Tensor)[2:])
    settled(lambda: copy(out, source))
    assert out.tolist() == [2, 3]
