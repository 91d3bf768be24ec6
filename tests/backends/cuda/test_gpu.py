"""What only a GPU does: `tr.Array`, placement, travelling tables and late exceptions."""

import os

import numpy as np
import pytest
from projects import Project

import treadle as tr


@tr.kernel
def copy(out, source):
    out[tr.index()] = source[tr.index()]


def test_an_array_describes_itself_and_is_never_copied_silently(gpu):
    array = tr.zeros((3, 4), np.float32, device=gpu)
    assert (array.shape, array.strides, array.device) == ((3, 4), (16, 4), "cuda:0")
    assert (array.ndim, array.size, array.nbytes, len(array)) == (2, 12, 48, 3)
    with pytest.raises(TypeError, match="tr.to"):
        np.asarray(array)
    with pytest.raises(TypeError, match="slices"):
        array[[0, 1]]
    with pytest.raises(IndexError):
        array[3]


@pytest.mark.parametrize(
    "key", [1, (-1, 2, 3), np.s_[::-1, 1:], np.s_[..., ::3], np.s_[None, :, 2], np.s_[5:]], ids=str
)
def test_views_share_memory_as_numpys_do(gpu, key):
    host = np.arange(60.0).reshape(3, 4, 5)
    array = tr.to(host, gpu)
    view = array[key]
    np.testing.assert_array_equal(tr.to(view.T, "cpu"), host[key].T)
    copy(view, tr.zeros(view.shape, device=gpu))
    host[key] = 0
    np.testing.assert_array_equal(tr.to(array, "cpu"), host)


def test_host_and_gpu_arrays_in_one_call_are_both_named(gpu):
    host, there = np.zeros(3), tr.zeros(3, device=gpu)
    copy(host, host), copy(there, there)
    with pytest.raises(ValueError, match="`source` is on cpu and `out` is on cuda:0"):
        copy(there, host)
    with pytest.raises(ValueError, match="`out` is on cpu and `source` is on cuda:0"):
        copy(host, there)


def test_a_kernel_runs_where_the_arrays_inside_its_arguments_are(gpu):
    @tr.kernel
    def fill(pair):
        pair[0][tr.index()] = 1

    for device in ("cpu", gpu, "cpu"):
        array = tr.zeros(3, device=device)
        fill.over(3)((array, np.zeros(9999)))
        assert tr.to(array, "cpu").tolist() == [1, 1, 1]


def test_small_captured_tables_travel_with_each_launch(gpu):
    @tr.kernel
    def look_up(out):
        i = tr.index()
        out[i] = flags[i % 3] + table[i]

    flags, table = np.array([1, 2, 3], np.uint8), np.arange(510.0)[::-2]
    out = tr.zeros(255, device=gpu)
    for _ in range(2):
        look_up(out)
        expected = np.resize(flags, 255) + table
        table += 1
        np.testing.assert_array_equal(tr.to(out, "cpu"), expected)
    table = np.zeros(256)
    with pytest.raises(ValueError, match="table(.|\n)*2048 bytes"):
        look_up(out)


def test_a_captured_host_array_cannot_be_written(gpu):
    @tr.kernel
    def leak(out):
        table[0] = out[tr.index()]

    table = np.zeros(2)
    with pytest.raises(ValueError, match="table(.|\n)*on cpu"):
        leak(tr.zeros(1, device=gpu))


@pytest.mark.parametrize("wait", [lambda out: tr.synchronize(), lambda out: tr.to(out, "cpu")])
def test_an_exception_comes_once_and_leaves_the_gpu_usable(gpu, wait):
    out, ones = tr.zeros(100_000, device=gpu), tr.full(100_000, 1.0, device=gpu)
    for size in (5, 99_999):
        with pytest.raises(IndexError, match=rf"\({size},\)"):
            copy(out, ones[:size])
            wait(out)
        copy(out, ones)
        assert (tr.to(out, "cpu") == 1).all()


def test_memory_is_returned_and_running_out_is_survived(gpu):
    with pytest.raises(MemoryError):
        tr.empty(2**42, np.uint8, device=gpu)
    for _ in range(200):  # More in all than a GPU has.
        tr.empty(2**30, np.uint8, device=gpu)
    assert tr.to(tr.full(1, 5, device=gpu), "cpu") == 5


OVERRUN = """
@tr.kernel
def store(out, where):
    out[where] = 1
out = tr.zeros(3, device="cuda")
"""


def test_an_exception_that_nothing_waited_for_is_printed_at_exit(gpu, tmp_path):
    project = Project(tmp_path)
    project.write("main.py", OVERRUN, "store.over(1)(out, int(sys.argv[1]))")
    project.run("2")
    assert project.errors == ""
    project.run("3")
    assert "IndexError" in project.errors and 'main.py", line 7' in project.errors


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_told_to_spawn(gpu, tmp_path):
    project = Project(tmp_path)
    project.write(
        "main.py",
        OVERRUN,
        """
        store.over(1)(out, 0)
        if not os.fork():
            host = np.zeros(3)
            store.over(1)(host, 0)
            try:
                store.over(1)(out, 0)
            except tr.DeviceError as error:
                print(host[0], "spawn" in str(error))
            sys.exit()
        print(os.wait()[1], tr.to(out, "cpu")[0])
        """,
    )
    assert project.run() == "1.0 True\n0 1.0"
