"""What CUDA and DLPack ask of a library that shares a process with others."""

import gc
import os
import sys
import types

import pytest
from projects import Project
from slow_work import ROUNDS, double, slowly_copy

import treadle as tr
from treadle.backends.cuda import driver, nvml, streams
from treadle.runtime import dlpack
from treadle.runtime.devices import find_device

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


class External:
    """A stream of some other library, which destroys it at the end of a `with` block."""

    def __enter__(self):
        self.gpu = tr.Stream()._gpu
        self.handle = int(self.gpu.call("cuStreamCreate", driver.NON_BLOCKING))
        return self

    def __exit__(self, *exception):
        self.gpu.call("cuStreamDestroy", self.handle)

    def __cuda_stream__(self):
        return 0, self.handle


@pytest.mark.parametrize("warm_ups", [0, 4])
def test_work_on_a_destroyed_stream_is_still_followed(gpu, warm_ups):
    source, out = tr.full(64, 3.0, device=gpu), tr.zeros(64, device=gpu)
    with External() as stream:
        launch = slowly_copy.over(64, stream=stream)
        for _ in range(warm_ups):  # The last launch then takes a stub.
            launch(out, out, 1), launch(out, source, 1), double.over(64, stream=stream)(out)
        launch(out, source, ROUNDS)
    double.over(64, stream=tr.Stream())(out)
    assert set(tr.to(out, "cpu")) == {6}


def test_a_lent_stream_keeps_its_stub(gpu, settled):
    out = tr.zeros(64, device=gpu)
    with External() as stream:
        settled(lambda: double.over(64, stream=stream)(out))


@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_arrays_outlive_the_external_stream_that_they_were_made_and_used_on(gpu, name):
    library = pytest.importorskip(name)
    theirs = library.ones(64, device=gpu) if name == "torch" else library.ones(64)
    with External() as stream:
        wrapped = library.cuda.ExternalStream(stream.handle)
        tr.synchronize()
        with library.cuda.stream(wrapped) if name == "torch" else wrapped:
            small, large = tr.zeros(64, device=gpu), tr.empty(2**25, device=gpu)
            table = tr.interp.Interpolator(theirs)
            for _ in range(4):
                double(theirs)
                slowly_copy(small, theirs, ROUNDS)
    assert set(tr.to(small, "cpu")) == {16} and table(1.5) == 16
    del theirs, small, large, table
    gc.collect()
    tr.synchronize()
    assert tr.zeros(64, device=gpu).sum().item() == library.zeros(1).sum().item() == 0


def test_two_streams_in_one_capture_keep_their_order(gpu):
    torch = pytest.importorskip("torch")
    source, out = tr.full(64, 3.0, device=gpu), tr.zeros(64, device=gpu)
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    tr.synchronize()
    with torch.cuda.graph(graph):
        side.wait_stream(torch.cuda.current_stream())
        slowly_copy.over(64, stream=side)(out, source, ROUNDS)
        double(out)
    graph.replay()
    tr.synchronize()
    double(out)
    assert set(tr.to(out, "cpu")) == {12}


@pytest.mark.parametrize(
    "call, shown",
    [
        ("add_one(x)", "8.0"),
        ("tell(x)", "told\n0.0"),
        ("x += tr.reduce(np.add, x + 1)", "64.0"),
        ("tr.copy_to(x, tr.full(8, 2, np.float32, device='cuda'))", "16.0"),
        ("x += tr.compute('y[i] = x[i] + 3', x=x)", "24.0"),
        ("tr.cuda.RawKernel(CODE, 'k')((1,), (1,), (x,))", "5.0"),
    ],
)
def test_the_first_call_of_all_may_be_inside_a_capture(gpu, tmp_path, call, shown):
    pytest.importorskip("torch")
    project = Project(tmp_path)
    project.write(
        "main.py",
        f"""
        import torch
        CODE = 'extern "C" __global__ void k(float* x) {{ *x = 5; }}'

        @tr.kernel
        def add_one(x):
            x[tr.index()] += 1

        @tr.kernel
        def tell(x):
            if x[tr.index()] == tr.index():
                print("told")

        x, graph = torch.zeros(8, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            {call}
        graph.replay()
        tr.synchronize()
        print(x.sum().item())
        """,
    )
    assert project.run() == shown


FORK = """
def in_child():
    if not os.fork():
        try:
            print(type(tr.zeros(1, device="auto")).__name__, flush=True)
        except tr.DeviceError as error:
            print("spawn" in str(error), flush=True)
        os._exit(0)
    os.wait()
"""


@forks
@pytest.mark.parametrize("start", ["tr.zeros(1, device='cuda')", "driver.cuInit(0)"])
def test_a_forked_child_has_the_gpu_until_cuda_is_started_and_is_then_told(gpu, tmp_path, start):
    project = Project(tmp_path)
    listing = "from cuda.bindings import driver\nprint(tr.devices(), flush=True)\n"
    project.write("main.py", FORK, listing, f"in_child()\n{start}\nin_child()")
    assert project.run().splitlines() == [str(tr.devices()), "Array", "True"]
    count = sum(name.startswith("cuda") for name in tr.devices())
    assert count == driver.call("cuDeviceGetCount") == nvml.visible_gpus()


def test_auto_never_hides_a_gpu_that_the_parent_has_started(tmp_path):
    project = Project(tmp_path)
    project.write("main.py", "tr.zeros(1, device='auto')")
    modules = {"cuda/__init__.py": "", "cuda/bindings/__init__.py": ""}
    path = project.shadow({**modules, "cuda/bindings/driver.py": "cuInit = lambda flags: (3,)"})
    project.finish(project.start(PYTHONPATH=path), status=1)
    assert "forked" in project.errors and "spawn" in project.errors


@pytest.mark.parametrize(
    "listed, count",
    [
        *((None, 3), ("2", 1), ("2,0", 2), ("GPU-c,GPU-a", 2)),
        *((unsure, None) for unsure in ("", "3", "0,0", "-1", "0,GPU-b", "GPU", "MIG-a")),
    ],
)
def test_gpus_are_counted_without_cuda_only_where_that_is_sure(listed, count):
    assert nvml.count_listed(["GPU-a", "GPU-b", "GPU-c"], listed) == count


def test_an_exported_copy_says_that_it_is_one(gpu):
    array = tr.zeros(4, device=gpu)
    for options, copied in (({}, 0), ({"copy": True}, 2), ({"dl_device": (dlpack.CPU, 0)}, 2)):
        capsule = array.__dlpack__(max_version=(1, 0), **options)
        assert dlpack.opened(capsule)[1] == copied


def test_cuda_means_the_threads_current_gpu(monkeypatch):
    """The driver and PyTorch are mocked, as few machines have several GPUs."""
    answers = {"cuCtxGetCurrent": 0, "cuCtxGetDevice": 2}
    monkeypatch.setattr(driver, "call", answers.get)
    monkeypatch.setattr(streams, "gpu_count", lambda: 4)
    monkeypatch.setattr("treadle.backends.cuda.device.CONTEXTS", {n: f"GPU {n}" for n in range(4)})
    monkeypatch.setattr("treadle.runtime.devices._named", {})
    pytorch = types.SimpleNamespace(is_initialized=lambda: False, current_device=lambda: 3)
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(cuda=pytorch))
    assert find_device("cuda") == "GPU 0"
    answers["cuCtxGetCurrent"] = 12345
    assert find_device("cuda") == "GPU 2"
    pytorch.is_initialized = lambda: True
    assert (find_device("cuda"), find_device("cuda:1")) == ("GPU 3", "GPU 1")


def test_the_real_driver_says_which_gpu_is_current(gpu, monkeypatch):
    tr.zeros(1, device=gpu)
    monkeypatch.setattr(streams, "gpu_count", lambda: 2)
    assert tr.zeros(1, device="auto").device == "cuda:0"
    monkeypatch.setitem(sys.modules, "torch", None)
    assert streams.current_ordinal() == 0


@pytest.mark.parametrize("code", [226, 700, 721, 810, 911])
def test_errors_that_end_the_use_of_the_gpu(monkeypatch, code):
    bindings = pytest.importorskip("cuda.bindings.driver")
    answers = {"cuGetErrorString": lambda _: (0, b""), "cuDriverGetVersion": lambda: (0, 13000)}
    mock = types.SimpleNamespace(CUresult=bindings.CUresult, **answers)
    monkeypatch.setattr(driver, "api", lambda: mock)
    monkeypatch.setattr(driver, "_lost", False)
    assert "lost" not in str(driver.failure("cuCtxSynchronize", 1))
    assert "lost to this process" in str(driver.failure("cuCtxSynchronize", code))
    assert "Restart Python" in str(driver.failure("cuCtxSynchronize", code))
