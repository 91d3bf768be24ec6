"""Runs behaviour tests on every device present, and assembles their kernels if no GPU is."""

import os
import re
import signal
import sys
import tempfile

import pytest

os.environ["TREADLE_VERIFY"] = "1"
_CACHE = tempfile.TemporaryDirectory(prefix="treadle-tests-")
os.environ["TREADLE_CACHE_DIR"] = _CACHE.name

# A shell starts background jobs with Ctrl-C ignored, and Python leaves it so.
signal.signal(signal.SIGINT, signal.default_int_handler)

from assembling import assemble_each_kernel  # noqa: E402
from hardware import ASKED, DEVICES, HAS_CUDA, Absent  # noqa: E402
from modes import kernel, stored  # noqa: E402, F401
from opencl_compilers import NAMED, compile_each_kernel  # noqa: E402
from porting import TARGETS, other_platforms  # noqa: E402, F401

import treadle as tr  # noqa: E402
from treadle.cuda.launch import Function  # noqa: E402
from treadle.driver.dispatcher import Dispatcher  # noqa: E402

_BEYOND_THE_DEVICE = "has no version of|groups of .* device's limit|atomics are limited to 32 bits"

if ASKED:
    sys.meta_path.insert(0, Absent())
if NAMED:
    compile_each_kernel()


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    """A device name. Without a GPU, each kernel that the test compiles is also built for sm_90."""
    if DEVICES == ["cpu"] and TARGETS != "host":
        assemble_each_kernel(monkeypatch)
    if ASKED:  # Some tests make errors of all warnings.
        monkeypatch.setattr("treadle.backends.opencl.software._warn", lambda kernel: None)
    yield request.param
    tr.synchronize()  # An exception that a test left on the GPU fails that test.


@pytest.fixture
def gpu():
    if not HAS_CUDA:
        pytest.skip("needs a GPU")
    yield "cuda"
    tr.synchronize()


@pytest.fixture
def run(device):
    """`run(launch, *args)` launches on the device, and returns the arguments as host values."""

    def launch_and_fetch(launch, *args):
        moved = tr.to(args, device)
        launch(*moved)
        tr.synchronize()
        return tr.to(moved, "cpu")

    return launch_and_fetch


@pytest.fixture
def settled(monkeypatch):
    """`settled(call)` repeats a call until it takes a stub, and fails if it never does."""
    slow = []

    def watch(cls, name):
        original = getattr(cls, name)
        monkeypatch.setattr(cls, name, lambda *call: slow.append(1) or original(*call))

    watch(Dispatcher, "_call"), watch(Function, "launch")

    def settle(call):
        for _ in range(20):
            slow.clear()
            call()
            if not slow:
                return
        pytest.fail("the launch keeps going through Python")

    return settle


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A device that was asked for may have small groups or atomics, or lack a heavy routine."""
    try:
        return (yield)
    except (tr.DeviceError, tr.CompileError) as error:
        if ASKED and re.search(_BEYOND_THE_DEVICE, str(error)):
            pytest.skip(str(error))
        raise


def pytest_itemcollected(item):
    if item.get_closest_marker("exhaustive"):
        item.add_marker("slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("whole_gpu") and "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("needs the GPU to itself: run `pytest -m whole_gpu` without -n")
