"""`treadle show`. Each line of the script below says what must be reported about it."""

import json
import re
import sys

import numpy as np
import pytest
from projects import Project

import treadle as tr
from treadle.cli import registers
from treadle.errors import DeviceError
from treadle.runtime.targets import parse_target

SCRIPT = """
import math
def fetch(x, i):
    return x[i]  # 8: bounds check, gather
@tr.kernel
def mixed(out, x, where, n, gain):
    i = tr.index()
    with tr.unchecked():
        plain = x[i] * gain  # 8:
        once = x[n] * 2  # 1:
        wave = math.sin(x[i])  # 8: float64 some values
        slow = math.lgamma(x[i])  # 8: libm lgamma
        wide = np.float64(x[i]) * 0.1  # 8: float64
        ratio = where[i] // n  # 8: integer division
        third = where[i] // 3  # 8:
        found = fetch(x, where[i])
        out[where[i]] = plain + once + wave + slow + found  # 8: scatter
        out[i] = wide
        tr.atomic_add(where, 0, ratio * third)  # 8: atomic
@tr.kernel
def stencil(out, x):
    i = tr.index()
    out[i] = x[i - 1] - x[i - 2]  # 8: bounds check, gather edges
@tr.kernel
def transpose(out, x):
    row, column = tr.local_index()
    tile = tr.shared((4, 4), np.float32)
    tile[row, column] = x[row, column]  # 4: bounds check
    tr.barrier()
    out[row, column] = tile[column, row]  # 4: bounds check, gather
x, where, square = (np.ones(9, np.float32), np.zeros(9, int), np.ones((4, 4), np.float32))
mixed(x.copy(), x, where, 2, 0.5)
for _ in range(2):
    stencil(x.copy(), x)
transpose.over((4, 4), group=(4, 4))(square.copy(), square)
"""
needs_ptxas = pytest.mark.skipif(sys.platform == "darwin", reason="has no ptxas")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("show"))
    project.write("main.py", SCRIPT)
    return project


@pytest.mark.slow
def test_each_line_is_described_whether_compiled_or_cached(project):
    command = ("show", "main.py", "--json", "--target", "cpu:x86-64-v3")
    reports = json.loads(project.treadle(*command))
    assert [report["kernel"] for report in reports] == ["mixed", "stencil", "transpose"]
    source = (project.folder / "main.py").read_text().splitlines()
    expected = {n: text.partition("# ")[2] for n, text in enumerate(source, 1) if "# " in text}
    found = {}
    for line in (line for report in reports for line in report["lines"]):
        notes = (f"{f['kind']} {f['function']} {f['when']}" for f in line["findings"])
        notes = sorted(" ".join(note.removesuffix("always").split()) for note in notes)
        found[line["line"]] = f"{line['lanes']}: {', '.join(notes)}".strip()
    assert {number: found.get(number) for number in expected} == expected
    assert json.loads(project.treadle(*command)) == reports


@needs_ptxas
def test_listings_and_registers_for_several_targets(project):
    options = "--json --ir --llvm --ptx --kernel transpose --target cuda:sm_80,sm_90,cpu:aarch64"
    *gpus, cpu = json.loads(project.treadle("show", "main.py", *options.split()))
    for report, name in zip(gpus, ("sm_80", "sm_90"), strict=True):
        assert f".target {name}" in report["asm"] and "ptx_kernel" in report["llvm"]
        used = report["resources"]
        assert used["registers"] > 0 and (used["shared_bytes"], used["spill_store_bytes"]) == (
            64,
            0,
        )
    assert cpu["ir"].startswith("kernel transpose(") and "resources" not in cpu


def test_the_text_and_a_kernel_that_is_not_launched(project):
    options = "--kernel mixed --kernel absent --llvm --target cpu:x86-64-v3"
    text = project.treadle("show", "main.py", *options.split(), status=1)
    assert re.search(r"slow = math.lgamma.* 8 lanes, libm lgamma lane by lane\n", text)
    assert "vectorised, 8 items at a time" in text and "<8 x float>" in text
    assert "stencil" not in text and "named absent, only mixed, stencil" in project.errors


def test_variants_are_shown_for_the_device_that_they_ran_on(tmp_path, device):
    project = Project(tmp_path, device)
    script = """
        @tr.kernel
        def fill(out):
            out[tr.index()] = 1
        fill(tr.zeros(4, np.int32, device=os.environ["DEVICE"]))
        fill(np.zeros(4)[::2])
        """
    project.write("main.py", script)
    reports = json.loads(project.treadle("show", "main.py", "--json"))
    found = [(r["arguments"]["out"], r["target"].partition(":")[0]) for r in reports]
    assert found == [("int32[:]", device), ("strided float64[:]", "cpu")]


def test_a_kernel_that_does_not_compile_for_a_target_does_not_stop_the_script(tmp_path):
    project = Project(tmp_path)
    script = """
        def seven():
            return 7
        @tr.overload(seven, target="cuda")
        def broken():
            return open("file")
        @tr.kernel
        def fill(out):
            out[tr.index()] = seven()
        fill(out := np.zeros(1))
        print(out)
        """
    project.write("main.py", script)
    text = project.treadle("show", "main.py", "--target", "cuda:sm_90", status=1)
    assert "does not compile" in text and "open" in text and project.errors == "[7.]\n"


ROWS = tuple(range(48))


@tr.kernel
def crowded(out, x):
    kept = ()
    for k in ROWS:
        kept += (x[k, tr.index()],)
    tr.barrier()
    for k in ROWS:
        out[k, tr.index()] = kept[k]


def crowded_ptx(target):
    """Its 48 doubles do not fit the 64 registers that each of 1,024 threads can have."""
    x = np.zeros((48, 1024))
    return crowded.over(1024, group=1024).compile_for(target, x, x).asm


@needs_ptxas
def test_spills_are_counted():
    used = registers.measure(crowded_ptx("cuda:sm_90"), parse_target("cuda:sm_90"))
    assert used.registers <= 64 and used.local_bytes > 0
    assert min(used.spill_store_bytes, used.spill_load_bytes) >= (96 - 64) * 4


def test_the_driver_counts_registers_too(gpu):
    used = registers.from_driver(crowded_ptx(gpu), gpu)
    assert 0 < used.registers <= 64 and used.local_bytes >= (96 - 64) * 4


def test_without_ptxas_or_such_a_gpu_the_remedy_is_named(monkeypatch):
    monkeypatch.setattr(registers, "find_ptxas", lambda: None)
    monkeypatch.setattr(registers, "devices", lambda: ["cpu"])
    with pytest.raises(DeviceError, match="pip install nvidia-cuda-nvcc"):
        registers.measure("", parse_target("cuda:sm_90"))
