"""Arrays of other libraries as arguments, and `tr.Array` lent to them."""

import gc
import os
import types

import numpy as np
import pytest
from slow_work import ROUNDS, double, slowly_copy

import treadle as tr

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

HOST = np.arange(24.0).reshape(4, 6)


@tr.kernel
def copy(out, source):
    out[tr.index()] = source[tr.index()]


@pytest.fixture
def torch():
    gc.collect()  # An earlier test's CuPy graph would spoil a capture if it were freed in one.
    return pytest.importorskip("torch")


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


class OnlyDlpack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OldDlpack(OnlyDlpack):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


@pytest.mark.parametrize("wrapper", [OnlyDlpack, OldDlpack])
def test_anything_with_dlpack_is_written_in_place(device, wrapper):
    if device == "opencl":
        pytest.skip("its arrays are not lent")
    for dtype in (np.float64, np.int8, np.complex64):
        array, expected = tr.to(HOST.astype(dtype), device), HOST.astype(dtype)
        for key in (np.s_[:], np.s_[1:, ::2], np.s_[:0], np.s_[1, 2, ...]):
            double(wrapper(array[key]))
            expected[key] *= 2
        np.testing.assert_array_equal(tr.to(array, "cpu"), expected)


@pytest.mark.skipif(np.__version__.startswith("2.0."), reason="NumPy 2.0 cannot export this")
def test_a_read_only_dlpack_array_is_not_stored_to():
    with pytest.raises(ValueError, match="`values` is read-only"):
        double(OnlyDlpack(np.broadcast_to(1.0, (3,))))


def test_dlpack_refusals_name_the_parameter():
    with pytest.raises(tr.CompileError, match="`values` is an array that DLPack cannot share"):
        double(OnlyDlpack(np.zeros(3, ">f8")))
    elsewhere = OnlyDlpack(types.SimpleNamespace(__dlpack_device__=lambda: (8, 0)))
    with pytest.raises(tr.CompileError, match="`values` is an array on DLPack device type 8"):
        double.over(1)(elsewhere)


def test_the_cuda_array_interface_both_ways(gpu):
    array = tr.to(HOST, gpu)
    for view in (array, array[::-1, 1::2], array[:0]):
        double(types.SimpleNamespace(__cuda_array_interface__=view.__cuda_array_interface__))
    np.testing.assert_array_equal(tr.to(array, "cpu"), HOST * [2, 4, 2, 4, 2, 4])
    with pytest.raises(BufferError, match="negative"):
        array[::-1].__dlpack__()
    np.testing.assert_array_equal(np.from_dlpack(array, device="cpu"), tr.to(array, "cpu"))


def test_a_borrowed_temporary_is_held_until_its_kernel_ends(gpu):
    out, stream = tr.zeros(4096, device=gpu), tr.Stream()
    slowly_copy.over(4096, stream=stream)(out, OnlyDlpack(tr.full(4096, 3.0, device=gpu)), ROUNDS)
    later = tr.full(4096, -1.0, device=gpu)
    assert [set(result) for result in tr.to((out, later), "cpu")] == [{3}, {-1}]


@pytest.mark.slow
def test_pytorch_tensors(torch, device):
    tensor = torch.tensor(HOST, device=device, requires_grad=True)
    for _ in range(4):
        double(tensor.detach().T[1::2])
    np.testing.assert_array_equal(tensor.detach().cpu().numpy(), HOST * ([1, 16] * 3))
    assert tr.to(tensor, device) is tensor
    complexes = torch.tensor([1 + 2j], device=device)
    for refused, words in [
        (complexes.conj(), "conjugated"),
        (complexes.conj().imag, "conjugated"),
        (tensor.bfloat16(), "bfloat16"),
        (tensor.to_sparse(), "strided"),
        (torch.empty(3, device="meta"), "no memory|meta"),
    ]:
        with pytest.raises(tr.CompileError, match=f"`values` .*({words})"):
            double(refused)


@pytest.mark.slow
def test_on_a_pytorch_stream_nothing_needs_synchronising(torch, gpu):
    side = torch.cuda.Stream()
    for launch in [double] * 4 + [double.over(64, stream=tr.Stream())] * 3:
        with torch.cuda.stream(side):
            tensor = torch.zeros(64, device=gpu)
            torch.cuda._sleep(50_000_000)
            tensor.fill_(3)
            launch(tensor)
            assert (tensor == 6).all()


def test_on_a_cupy_stream_nothing_needs_synchronising(cupy):
    for _ in range(4):
        with cupy.cuda.Stream(non_blocking=True):
            array, out = cupy.zeros(64), cupy.zeros(64)
            slowly_copy(array, cupy.ones(64), ROUNDS)
            array.fill(3)
            double(array)
            slowly_copy(out, array, ROUNDS)
            assert (out == 6).all()
        gc.collect()


@pytest.mark.slow
def test_a_pytorch_temporary_from_another_stream(torch, gpu):
    side, out = torch.cuda.Stream(), torch.zeros(4096, device=gpu)
    for _ in range(4):
        temporary = torch.full((4096,), 3.0, device=gpu)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            slowly_copy(out, temporary, ROUNDS)
        del temporary
        later = torch.full((4096,), -1.0, device=gpu)
        torch.cuda.synchronize()
        assert (out == 3).all() and (later == -1).all()


@pytest.mark.slow
def test_libraries_on_different_streams_in_one_call(torch, cupy, gpu):
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        source, out = torch.zeros(64, device=gpu), cupy.zeros(64)
        for value in range(4):
            torch.cuda._sleep(20_000_000)
            source.fill_(value)
            slowly_copy(out, source, ROUNDS)
            assert (out == value).all()


@pytest.mark.slow
def test_an_array_is_lent_without_a_copy_and_outlives_its_name(torch, cupy, gpu):
    for borrow in (torch.from_dlpack, cupy.from_dlpack, cupy.asarray, torch.as_tensor):
        array, stream = tr.zeros((4, 6), device=gpu), tr.Stream()
        slowly_copy.over((4, 6), stream=stream)(array, tr.to(HOST, gpu), ROUNDS)
        lent = borrow(array[:, ::2], **({"device": gpu} if borrow is torch.as_tensor else {}))
        lent += 1
        np.testing.assert_array_equal(tr.to(array, "cpu"), HOST + [1, 0] * 3)
        del array
        tr.synchronize()
        tr.zeros((4, 6), device=gpu)
        np.testing.assert_array_equal(tr.to(lent, "cpu"), HOST[:, ::2] + 1)


def test_jax_arrays_are_read_only(jax, device):
    place = jax.devices("gpu" if device == "cuda" else "cpu")[0]
    array, out = jax.device_put(HOST.astype(np.float32), place) * 2, tr.zeros((4, 6), device=device)
    for _ in range(3):
        copy(out, array)
    np.testing.assert_array_equal(tr.to(out, "cpu"), 2 * HOST)
    with pytest.raises(ValueError, match="read-only"):
        double(array)
    if device == "cuda":
        assert float(jax.numpy.from_dlpack(tr.full(4, 2, np.float32, device=device)).sum()) == 8


@pytest.mark.slow
def test_launches_are_captured_in_a_pytorch_graph(torch, gpu):
    @tr.kernel
    def first_used_in_the_capture(values):
        values[tr.index()] += 1

    tensor, own = torch.ones(64, device=gpu), tr.zeros(64, np.float32, device=gpu)
    for _ in range(3):
        double(tensor)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        double(tensor)
        first_used_in_the_capture(tensor)
        scratch = tr.zeros(64, np.float32, device=gpu)
        copy(scratch, tensor)
        copy(own, scratch)
    del first_used_in_the_capture, scratch
    gc.collect()
    tr.synchronize()
    graph.replay(), graph.replay()
    assert set(tr.to(own, "cpu")) == {35}


def test_launches_are_captured_in_a_cupy_graph(cupy):
    array = cupy.ones(64)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.cuda.Device().synchronize()
        for _ in range(3):
            double(array)
        stream.begin_capture()
        double(array)
        graph = stream.end_capture()
        graph.launch(), graph.launch()
        assert (array == 32).all()


@pytest.mark.slow
def test_a_side_stream_joins_a_capture_and_leaves_it_again(torch, gpu):
    tensor, side, graph = torch.ones(64, device=gpu), tr.Stream(), torch.cuda.CUDAGraph()
    double.over(64, stream=side)(tensor)
    with torch.cuda.graph(graph):
        for _ in range(2):
            double.over(64, stream=side)(tensor)
            tensor += 1
    graph.replay()
    assert (tensor == 11).all()


def test_a_write_follows_a_read_of_a_borrowed_array(gpu):
    source, out = tr.full(64, 3.0, device=gpu), tr.zeros(64, device=gpu)
    interface = types.SimpleNamespace(__cuda_array_interface__=source.__cuda_array_interface__)
    double(interface)
    slowly_copy.over(64, stream=tr.Stream())(out, interface, ROUNDS)
    double.over(64, stream=tr.Stream())(interface)
    assert set(tr.to(out, "cpu")) == {6}
