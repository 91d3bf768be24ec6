"""An OpenCL device's launches, memory and failures, and PyOpenCL's arrays on it."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from projects import Project

import treadle as tr
from treadle import ode
from treadle.backends.opencl import context
from treadle.backends.opencl.device import OpenclDevice
from treadle.backends.opencl.manifest import Manifest
from treadle.cli import self_test

pytestmark = pytest.mark.filterwarnings("ignore:this .* computes in float64")


@tr.kernel
def add(y, x):
    y[tr.index()] += x[tr.index()]


def test_the_self_test_passes(either):
    assert not any(self_test.faults_of(either).values())


def test_the_self_test_catches_a_driver_that_miscompiles(opencl, monkeypatch):
    assemble = OpenclDevice.assemble

    def miscompile(device, source):
        return assemble(device, source.replace(b" % b;", b" % b + 1;"))

    monkeypatch.setattr(OpenclDevice, "assemble", miscompile)
    monkeypatch.setattr(opencl, "tools", "faulty")
    monkeypatch.setattr(self_test, "_TRIALS", [self_test.integers])
    assert "int8 results are wrong, such as" in self_test.faults_of(opencl.name)["integers"]


@pytest.mark.exhaustive
def test_the_doctor_reports_on_each_device(opencl, tmp_path):
    report = json.loads(Project(tmp_path).treadle("doctor", "--json"))
    checks = {check["name"]: check for check in report["checks"]}
    assert opencl.name in report["devices"]
    assert checks[opencl.name]["facts"]["driver"] == opencl.hardware.driver_version


def test_pyopencls_arrays_are_used_in_place_and_in_order(opencl, settled):
    import pyopencl as cl
    import pyopencl.array

    context, host = cl.Context([opencl.hardware]), np.arange(1 << 16, dtype=np.int32)
    first, second = cl.CommandQueue(context), cl.CommandQueue(context)
    y, x = cl.array.to_device(first, host), cl.array.to_device(second, host)
    for _ in range(5):
        cl.enqueue_copy(second, x.data, y.data, wait_for=[cl.enqueue_marker(first)])
        add(y, x)
        add(x, y)
    assert (x.get() == 48 * host).all() and (y.get() == 32 * host).all()
    add(y[1:], y[:-1])  # They overlap.
    assert (y.get()[1:] == 32 * (host[1:] + host[:-1])).all()
    settled(lambda: add(y[:0:-2], y[:-1:2]))
    total = tr.reduce(np.add, x)
    assert total.item() == 48 * int(host.sum()) and total.device != opencl.name
    with pytest.raises(ValueError, match=f"Move it with tr.to.x, .{total.device}"):
        add(y, tr.to(host, opencl.name))
    add(x, tr.to(-48 * host, total.device))
    assert not x.get().any()


def test_a_binary_that_the_driver_no_longer_takes_is_built_again(opencl, monkeypatch):
    def stale(name, geometry, interface, code):
        manifest, content = Manifest.split(code)
        assert manifest.binary_bytes
        old = bytes(manifest.binary_bytes) + content[manifest.binary_bytes :]
        return load(name, geometry, interface, manifest.before(old))

    @tr.kernel
    def number(x):
        x[tr.index()] = 3 * tr.index()

    load, x = opencl.load, tr.zeros(4, int, device=opencl.name)
    monkeypatch.setattr(opencl, "load", stale)
    number(x)
    assert tr.to(x, "cpu").tolist() == [0, 3, 6, 9]


def test_a_fill_beyond_the_drivers_reach_is_made_of_copies(opencl, monkeypatch):
    monkeypatch.setattr(context, "_FILL_REACH", 1000)
    monkeypatch.setattr(context, "_BLOCK_BYTES", 256)
    x = tr.zeros(999, np.int16, device=opencl.name)
    x[1:-2] = 300
    assert tr.to(x, "cpu").tolist() == [0, *[300] * 996, 0, 0]


def test_threads_share_a_kernel(opencl):
    def work(n):
        y, x = tr.zeros(300, int, device=opencl.name), tr.full(300, n, device=opencl.name)
        for _ in range(300):
            add(y, x)
        return {*tr.to(y, "cpu").tolist()}

    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(work, range(4))] == [{300 * n} for n in range(4)]


def test_a_pointer_may_be_in_any_address_space(either):
    @tr.kernel
    def pick(out, x):
        i, shared, own = tr.index(), tr.shared(1, x.dtype), tr.private(1, x.dtype)
        if i == 0:
            shared[0] = 5
        own[0] = i
        tr.barrier()
        out[i] = (x if i % 3 == 0 else shared if i % 3 == 1 else own)[0]

    out = tr.zeros(6, int, device=either)
    pick.over(6, group=6)(out, tr.full(1, 9, device=either))
    assert tr.to(out, "cpu").tolist() == [9, 5, 2, 9, 5, 5]


def test_a_failed_item_keeps_no_loop_with_barriers_going(either):
    @tr.kernel
    def settle(x, flags):
        while tr.group_sum(flags[tr.index()]) < 64:
            flags[tr.index()] = x[tr.index()]

    x, flags = tr.to((np.ones(63, np.int32), np.zeros(64, np.int32)), either)
    settle.over(64, group=64)(x, flags)
    with pytest.raises(IndexError, match="index 63"):
        tr.synchronize()
    tr.synchronize()


def test_wide_and_crowded_accumulations_lose_nothing(either):
    @tr.kernel
    def scatter(counts, sums, least, products, singles, keys):
        k = keys[tr.index()]
        counts[k] += 2**32 - 1 - 2**34 * k
        sums[k] += 0.5
        least[k] = min(least[k], -tr.index())
        products[k] *= 1j
        singles[k] += 1

    keys, start = np.arange(3 << 15) % 3, np.zeros(3)
    given = start.astype(int), start, start, start + (1 + 0j), np.full(3, 2**24, np.float32), keys
    given = tr.to(tuple(each.copy() for each in given), either)
    scatter.over(len(keys))(*given)
    assert [each.tolist() for each in tr.to(given[:5], "cpu")] == [
        [(2**32 - 1 - 2**34 * k) << 15 for k in range(3)],
        [2**14] * 3,
        [3 - k - len(keys) for k in range(3)],
        [1] * 3,
        [2**24 + 2**15] * 3,
    ]


def test_many_numbers_travel_in_memory(apple):
    @tr.kernel
    def total(out, numbers):
        out[tr.index()] = sum(numbers)

    out = tr.zeros(1, np.int32, device=apple)
    for first in range(3):
        total(out, tuple(np.arange(first, first + 200, dtype=np.int32)))
        assert out.item() == sum(range(first, first + 200))


def test_an_ensemble_takes_a_list_of_devices(opencl):
    rates = np.linspace(0.1, 2, 60)[:, None]
    options = {"dt": 0.01, "method": "rk4", "device": [opencl.name, "cpu"], "batch": 8}
    found = ode.solve(lambda t, y, p: -p * y, (0, 1), [1.0], rates, **options)
    np.testing.assert_allclose(found.y.reshape(60, -1)[:, -1], np.exp(-rates[:, 0]), 1e-7)


def test_what_it_cannot_do_is_an_error(apple):
    x = tr.zeros((4, 4), device=apple)
    with pytest.raises(MemoryError, match="its limit for one array is"):
        tr.empty(2**31 + 1, np.uint8, device=apple)
    with pytest.raises(ValueError, match="given a stream"):
        add.over((4, 4), stream=object())(x, x.copy())
    with pytest.raises(BufferError, match="cannot be lent"):
        x.__dlpack__()
    with pytest.raises(tr.DeviceError, match="no version of `eigvals.*`"):
        tr.jit(lambda a: np.linalg.eigvalsh(a))(tr.zeros((80, 80), device=apple))
    with pytest.raises(tr.DeviceError, match='there is no "opencl:999"'):
        tr.zeros(1, device="opencl:999")


def test_auto_follows_the_environment_and_a_fork_is_refused(opencl, tmp_path):
    project = Project(tmp_path)
    project.write(
        "main.py",
        """
        print(tr.zeros(1, device="auto").device, flush=True)
        if os.fork():
            os.wait()
        else:
            try:
                tr.zeros(1, device="auto")
            except tr.DeviceError as error:
                print("spawn" in str(error), flush=True)
            os._exit(0)
        """,
    )
    assert project.run(TREADLE_DEVICE=opencl.name).split() == [opencl.name, "True"]


@pytest.mark.exhaustive
def test_a_bundle_holds_the_operators_of_arrays_on_auto(opencl, tmp_path):
    project = Project(tmp_path)
    project.write("main.py", 'print(float((tr.full(9, 2, np.float32, device="auto") * 2).sum()))')
    project.treadle("precompile", "main.py", "--target", "opencl:apple", "-o", "app.bundle")
    strict = {"TREADLE_BUNDLE": "app.bundle", "TREADLE_NO_COMPILE": "1"}
    assert project.run(TREADLE_DEVICE=opencl.name, **strict) == "36.0"
