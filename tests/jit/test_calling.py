"""A `tr.jit` function as an object: its calls, its cache, its tools and its memory."""

import concurrent.futures
import itertools
import json
import pickle
import sys

import numpy as np
import pytest
from hardware import ASKED_TARGET
from projects import Project

import treadle as tr

SCRIPT = """
@tr.jit
def smooth(u, steps):
    for _ in range(steps):
        u[1:-1] = (u[:-2] + u[2:]) / 2
    return u[::2] * 2, float(u.sum())
u = tr.to(np.arange(6.0) ** 2, os.environ["DEVICE"])
for _ in range(3):
    doubled, total = smooth(u, 1)
print(tr.to(doubled, "cpu").tolist(), total, *tr.stats())
"""
PRINTED = "[0.0, 13.5, 36.0] 64.5"


@tr.jit
def scaled(x, factor=2, *, offset=0):
    return x * factor + offset


def test_arguments_bind_as_in_python(settled):
    x = np.arange(3)
    assert scaled(x).tolist() == [0, 2, 4]
    assert scaled(offset=1, x=x, factor=0.5).tolist() == [1, 1.5, 2]
    assert tr.jit(lambda *xs, **named: xs[1] - named["b"])(1, 5, b=2) == 3
    with pytest.raises(TypeError, match="missing 1 required"):
        scaled()
    settled(lambda: scaled(x, 3))


def test_it_keeps_the_function_s_name_and_pickles():
    assert (scaled.__name__, repr(scaled)) == ("scaled", "<treadle function scaled>")
    cloudpickle = pytest.importorskip("cloudpickle")
    again = pickle.loads(cloudpickle.dumps(tr.jit(lambda x: x[::-1] + 1, fastmath=True)))
    assert again(np.arange(3)).tolist() == [3, 2, 1]


def test_bad_uses_of_the_decorator():
    with pytest.raises(TypeError, match="takes a function or a lambda, not str"):
        tr.jit("f8(f8)")
    with pytest.raises(ValueError, match="unknown device 'gpu'"):
        tr.jit(device="gpu")


@pytest.mark.parametrize("asked", [tr.index, tr.extent])
def test_a_function_has_no_items(asked):
    with pytest.raises(tr.CompileError, match="only a kernel has items"):
        tr.jit(lambda x: x[asked()])(np.ones(3))


def test_a_generator_is_refused_even_if_it_never_yields():
    @tr.jit
    def items(x):
        if x.ndim > 1:
            yield x[0]

    with pytest.raises(tr.CompileError, match="a generator cannot be called from Python"):
        items(np.ones(3))
    assert tr.jit(lambda x: sum(row.sum() for row in items(x)))(np.ones((2, 3))) == 3


def test_numbas_own_helpers():
    numba = pytest.importorskip("numba")
    sizes = tr.jit(lambda *arrays: sum(x.size for x in numba.literal_unroll(arrays)))
    assert sizes(np.ones(2), np.ones((2, 3), int)) == 8


def test_what_cannot_compile_is_an_error_at_its_line():
    @tr.jit
    def read(x):
        return x + len(open("file").read())

    with pytest.raises(
        tr.CompileError, match=r"`open` cannot be called in a `tr.jit` function"
    ) as e:
        read(np.ones(3))
    assert f"line {read.__wrapped__.__code__.co_firstlineno + 2}," in str(e.value)


def test_an_error_names_its_line_and_leaves_earlier_stores():
    @tr.jit
    def add(x, y):
        x[0] = 7
        return x + y

    for _ in range(3):
        x = np.ones(3)
        with pytest.raises(ValueError, match=r"with shapes \(3,\) \(4,\)") as raised:
            add(x, np.ones(4))
        assert x[0] == 7
        assert raised.value.__notes__[0].endswith(str(add.__wrapped__.__code__.co_firstlineno + 3))
    with pytest.raises(MemoryError, match="no room for an array"):
        tr.jit(lambda n: np.empty((n, n, n)))(2**30)


def test_a_read_only_argument_is_not_written():
    x = np.ones(3)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="`x` is read-only"):
        tr.jit(lambda x: x.fill(2))(x)


def test_calls_keep_no_references():
    parts = tr.jit(lambda x, m: (x, x[1:], x + 1, x[0], m @ m, np.sort(x)))
    x, m = np.ones(5), np.ones((40, 40))
    parts(x, m), parts(x, m)
    before = [*map(sys.getrefcount, (x, m))], sys.getallocatedblocks()
    for _ in range(2000):
        parts(x, m)
    assert [*map(sys.getrefcount, (x, m))] == before[0]
    assert sys.getallocatedblocks() < before[1] + 1000


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")
def test_dead_arrays_are_freed_also_on_an_exception(tmp_path):
    """Each call makes 40 arrays of 40 MB, of which NumPy would hold three."""
    project = Project(tmp_path)
    program = """
        import resource
        @tr.jit
        def churn(n, bad):
            x = np.ones(n)
            for k in range(40):
                x = x[k % 2 :][::-1] + x[1]
            return x[bad]
        churn(100, 0), churn(100, 0), churn(100, 0)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 130_000_000,) * 2)
        for bad in (10**9, 10**9, 10**9, 0):
            try:
                print(churn(5_000_000, bad))
            except IndexError:
                pass
    """
    project.write("main.py", program)
    assert float(project.run()) == 2.0**40


def test_threads_call_it_at_once(place):
    total = tr.jit(lambda x, n: np.cumsum(x * n)[-1] + (x[::-1] + n).sum())
    x = tr.to(np.ones(50_000), place)
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        found = [*threads.map(lambda n: total(x, n), range(24))]
    assert found == [50_000 * (2 * n + 1) for n in range(24)]


@pytest.mark.parametrize("library", ["torch", "cupy", "jax.numpy"])
def test_results_are_of_the_library_that_came_in(library, device):
    module = pytest.importorskip(library)
    if library == "cupy" and device == "cpu":
        pytest.skip("CuPy has no arrays on the CPU")
    x = module.arange(6.0, **({"device": device} if library == "torch" else {}))
    parts = tr.jit(lambda x: {"same": x, "new": (x * 2, [x[::-1]]), "sum": x.sum()})
    for _ in range(3):
        found = parts(x)
        doubled, (backwards,) = found["new"]
        assert found["same"] is x and found["sum"] == 15
        assert type(doubled) is type(backwards) is type(x) and doubled.device == x.device
        assert (doubled + backwards).tolist() == [5, 6, 7, 8, 9, 10]


def test_a_tensor_is_changed_in_place_and_never_cut_from_its_graph(device):
    torch = pytest.importorskip("torch")
    halve = tr.jit(lambda x: np.divide(x, 2, out=x))
    x = torch.ones(4, device=device)
    for _ in range(3):
        before = x._version
        assert halve(x) is x and x._version > before
    assert x.tolist() == [0.125] * 4
    with pytest.raises(RuntimeError, match="leaf Variable that requires grad"):
        halve(x.requires_grad_())


@pytest.mark.slow
def test_the_cache_and_a_bundle_hold_it(tmp_path, device):
    project = Project(tmp_path, device)
    project.write("main.py", SCRIPT)
    assert project.run().startswith(f"{PRINTED} ")
    assert project.run().removeprefix(PRINTED).split()[::2] == ["0", "0"]
    targets = ["--target", "cpu", "--target", "cuda:sm_90", *ASKED_TARGET]
    project.treadle("precompile", "main.py", *targets, "-o", "code.bundle")
    empty = str(tmp_path / "empty")
    found = project.run(
        TREADLE_BUNDLE="code.bundle", TREADLE_CACHE_DIR=empty, TREADLE_NO_COMPILE="1"
    )
    assert found.removeprefix(PRINTED).split()[:2] == ["0", "0"]


def test_the_interpreter_runs_it_as_python(tmp_path, device):
    project = Project(tmp_path, device)
    project.write("main.py", SCRIPT)
    assert project.run(TREADLE_INTERPRET="1") == f"{PRINTED} 0 0 0"


@pytest.mark.slow
def test_show_reports_each_line(tmp_path):
    project = Project(tmp_path)
    project.write("main.py", SCRIPT)
    targets = ["--target", "cpu:x86-64-v3", "--target", "cuda:sm_90"]
    cpu, gpu = json.loads(project.treadle("show", "main.py", "--json", *targets))
    lanes = {line["source"]: line["lanes"] for line in cpu["lines"]}
    assert lanes["u[1:-1] = (u[:-2] + u[2:]) / 2"] >= 8 and lanes["for _ in range(steps):"] == 1
    assert cpu["launches"] >= 3 and gpu["launches"] >= 3
    assert "host code, and " in project.treadle("show", "main.py")


def differences(x, axis, times, scale):
    if axis < 0:
        axis += x.ndim
    later, earlier = [slice(None)] * x.ndim, [slice(None)] * x.ndim
    later[axis], earlier[axis] = slice(1, None), slice(None, -1)
    return (x[tuple(later)] - x[tuple(earlier)]).sum(axis=axis) * scale + np.arange(times).sum()


def test_only_the_integers_that_must_be_are_compiled_in(agrees_on_cpu):
    compiled, x = tr.jit(differences), np.arange(24.0).reshape(2, 3, 4) ** 2
    for axis in (0, -1, 1):
        agrees_on_cpu(compiled, x, axis, 2, 3)
    before = tr.stats().compiled
    for axis, times in itertools.product((0, -1, 1), (5, 6, 5000)):
        agrees_on_cpu(compiled, x, axis, times, times + 1)
    assert tr.stats().compiled == before


def test_a_loop_over_axes_is_unrolled(agrees):
    def laplacian(u, order, keep):
        total = np.zeros_like(u)
        for axis in range(u.ndim):
            total += np.roll(u, 1, axis) + np.roll(u, -1, axis) - 2 * u
        return total.transpose(order).max(axis=0, keepdims=keep)

    agrees(laplacian, np.arange(24.0).reshape(2, 3, 4) ** 2, (2, 0, 1), True)


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_repeated_calls_give_another_librarys_arrays(library, gpu):
    module = pytest.importorskip(library)

    @tr.jit
    def parts(x):
        y = x * 2
        return x, x[1:, ::2], y.T, y[::-1], y[1, 2, ...], y[:0], x > 3, x * 1j, x @ x.T

    for n in (3, 3, 3, 400, 5):
        given = np.arange(n * (n + 1.0)).reshape(n, -1)
        x = module.asarray(given, **({"device": "cuda"} if library == "torch" else {}))
        found = parts(x)
        assert found[0] is x and {type(each) for each in found} == {type(x)}
        parts(x + 1)  # It must not get the memory of those results.
        for ours, theirs in zip(tr.to(found, "cpu"), parts.__wrapped__(given), strict=True):
            np.testing.assert_allclose(ours, theirs, strict=True)
        found[1][0, 0] = -1
        assert x[1, 0] == -1
