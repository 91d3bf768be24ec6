"""`tr.Array`'s methods against NumPy's, and copies between the host and a GPU."""

import copy

import numpy as np
import pytest

import treadle as tr

HOST = np.arange(60.0).reshape(3, 4, 5)


def same(array, expected):
    np.testing.assert_array_equal(tr.to(array, "cpu"), expected, strict=True)


def test_reshape_transpose_and_copy(gpu):
    array = tr.to(HOST, gpu)
    for change in (
        lambda a: a.reshape(-1, 6),
        lambda a: a.T.reshape((20, 3)),
        lambda a: a[:, :, ::2].reshape(12, 3),
        lambda a: a.transpose(1, 0, 2),
        lambda a: a[::-1, 1].copy(),
        lambda a: copy.deepcopy(a[0, 0, 0, ...]),
        lambda a: a[:0].copy(),
    ):
        same(change(array), change(HOST))
    array.copy().fill(1)
    array.reshape(60)[7] = -1
    assert (float(array[0, 1, 2]), array[0, 1, 3].item()) == (-1, 8)
    with pytest.raises(ValueError):
        array.T.reshape(7)


def test_assignment_broadcasts_converts_and_minds_overlap(gpu):
    host, array = HOST.copy(), tr.to(HOST, gpu)
    for key, value in [
        (0, lambda a: 3),
        (np.s_[:, ::2], lambda a: np.arange(5)),
        (np.s_[1:], lambda a: a[:-1]),
        (np.s_[..., ::-1], lambda a: a),
        (np.s_[2, :, 1], lambda a: [1, 2, 3, 4]),
        (np.s_[1], lambda a: a[None, 2, 0]),
        (np.s_[:, 1, 1], lambda a: 0.25),
    ]:
        host[key], array[key] = value(host), value(array)
        same(array, host)
    with pytest.raises(ValueError, match=r"\(2,\) to \(4, 5\)"):
        array[0] = np.zeros(2)


@pytest.mark.parametrize("value", [True, np.int16(-2), np.float32(0.1), 0.1, 1 - 2j, np.int64(0)])
def test_fill(gpu, value):
    for count in (0, 1, 1001):
        same(tr.full(count, value, device=gpu), np.full(count, value))


def test_repr_shows_values(gpu):
    assert repr(tr.to(np.arange(3), gpu)) == (
        "treadle.Array([0 1 2], shape=(3,), dtype=int64, device='cuda:0')"
    )
    assert "[0 ... 9999], shape=(100, 100)" in repr(tr.to(np.arange(10**4), gpu).reshape(100, 100))


def test_a_column_of_a_large_array_comes_alone(gpu):
    array = tr.zeros((4096, 4096), np.float32, device=gpu)
    array[:, 7] = np.arange(4096)
    same(array[:, 7], np.arange(4096, dtype=np.float32))


def test_copy_to_and_pinned_memory(gpu):
    up, down = (tr.empty(1 << 22, np.int32, pinned=True) for _ in range(2))
    up[:], array = np.arange(1 << 22), tr.empty(1 << 22, np.int32, device=gpu)
    with tr.Stream() as stream:
        tr.copy_to(array, up)
        del up
        tr.copy_to(down, array)
    stream.synchronize()
    assert (down == np.arange(1 << 22)).all()
    strided = np.zeros((4, 2))
    tr.copy_to(strided[:, 0], array[1:5])
    assert strided[:, 0].tolist() == [1, 2, 3, 4]


def test_copy_to_on_the_host_and_its_errors():
    out = np.zeros((2, 2))
    tr.copy_to(out, [1, 2])
    assert out.tolist() == [[1, 2], [1, 2]]
    with pytest.raises(TypeError, match="must be an array"):
        tr.copy_to([0], out)
    with pytest.raises(ValueError, match="read-only"):
        tr.copy_to(np.broadcast_to(0.0, (2, 2)), out)
    with pytest.raises(ValueError, match="only host memory"):
        tr.empty(1, device="auto", pinned=True)


@pytest.mark.whole_gpu
def test_most_of_the_gpu_can_be_allocated_in_turn(gpu):
    from treadle.runtime.devices import find_device

    tr.synchronize()
    free = find_device(gpu).call("cuMemGetInfo")[0]
    for share in (0.6, 0.8):
        array = tr.empty(int(share * free), np.uint8, device=gpu)
        array[-1] = 7
        assert array[-1].item() == 7
        del array
    with pytest.raises(MemoryError, match="are free"):
        tr.empty(2 * free, np.uint8, device=gpu)
    same(tr.full(1, 5, device=gpu), np.array([5]))
    tr.synchronize()
    assert find_device(gpu).call("cuMemGetInfo")[0] > 0.7 * free


@pytest.mark.whole_gpu
def test_a_launch_with_no_room_for_its_private_memory_says_so(gpu):
    from treadle.runtime.devices import find_device

    @tr.kernel
    def hoard(out):
        mine = tr.private(30_000, np.float64)
        for n in range(len(mine)):
            mine[n] = n
        out[tr.index()] = mine[tr.index()]

    out = tr.zeros(3, device=gpu)
    tr.synchronize()
    rest = tr.empty(find_device(gpu).call("cuMemGetInfo")[0] - 2**29, np.uint8, device=gpu)
    for _ in range(3):  # The later launches have a stub.
        with pytest.raises(MemoryError, match=r"`hoard`: its 240,\d+ bytes of private memory"):
            hoard(out)
    del rest
    same(out, np.zeros(3))


def test_two_gpus(gpu):
    if "cuda:1" not in tr.devices():
        pytest.skip("needs two GPUs")
    first = tr.to(HOST, "cuda:0")
    second = tr.to(first, "cuda:1")
    second[0] = first[1]
    same(second.T.copy(), HOST[[1, 1, 2]].T)
