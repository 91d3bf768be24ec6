"""`import treadle` starts nothing, and needs neither LLVM nor CUDA."""

import importlib.util

import pytest
from broken_parts import DRIVERS, LLVMLITES
from projects import Project


def test_import_loads_neither_llvm_nor_cuda(tmp_path):
    project = Project(tmp_path)
    heavy = ("llvmlite", "cuda.", "treadle.compiler.frontend", "treadle.compiler.passes")
    project.write("main.py", f"print([name for name in sys.modules if name.startswith({heavy})])")
    assert project.run() == "[]"


def test_a_missing_part_is_named_at_first_use(tmp_path):
    project = Project(tmp_path)
    (project.folder / "main.py").write_text(
        """
import sys
sys.modules["llvmlite"] = sys.modules["cuda"] = sys.modules["cuda.bindings"] = None
import treadle as tr
@tr.kernel
def fill(out):
    out[tr.index()] = 1
print(tr.devices())
for use in (lambda: fill(tr.zeros(1, device="auto")), lambda: tr.zeros(1, device="cuda")):
    try:
        use()
    except tr.DeviceError as error:
        print(str(error).replace("\\n", " "))
"""
    )
    devices, compiler, driver = project.run().splitlines()
    assert devices == "['cpu']"
    assert "llvmlite" in compiler and "pip install" in compiler
    assert "`cuda` extra" in driver


FILL = """
@tr.kernel
def fill(out):
    out[tr.index()] = 3
def use(device):
    try:
        out = tr.zeros(100_000, device=device)
        fill(out)
        print(tr.to(out, "cpu").mean())
    except tr.DeviceError as error:
        print(str(error).replace("\\n", " "))
"""


@pytest.mark.parametrize(
    ("driver", "words"),
    [("none", ["no NVIDIA driver", "Install"]), ("too old", ["11.4", "12.0", "Update"])],
)
def test_an_unusable_driver_is_explained_and_leaves_the_cpu_working(tmp_path, driver, words):
    project = Project(tmp_path)
    project.write("main.py", FILL, "print(tr.devices())\nuse('cuda')\nuse('auto')")
    devices, message, mean = project.run(PYTHONPATH=project.shadow(DRIVERS[driver])).splitlines()
    assert (devices, mean, project.errors) == ("['cpu']", "3.0", "")
    assert [word for word in words if word not in message] == []


@pytest.mark.parametrize(("fault", "word"), [("too old", "0.43.0"), ("damaged", "libllvmlite")])
def test_an_unusable_llvmlite_is_named_with_the_remedy(tmp_path, fault, word):
    project = Project(tmp_path)
    project.write("main.py", FILL, "use('cpu')")
    message = project.run(PYTHONPATH=project.shadow(LLVMLITES[fault]))
    assert word in message and "0.50" in message and "pip install" in message


# Each brings an LLVM or a thread pool of its own.
NEIGHBOURS = {
    "numba": "print(numba.njit(lambda x: x.sum())(np.ones(5)))",
    "torch": "print(float(torch.ones(5).sum()))",
    "triton": "import triton.language\nprint(float(triton.cdiv(9, 2)))",
}


@pytest.mark.slow
@pytest.mark.parametrize("first", ["neighbour", "treadle"])
@pytest.mark.parametrize("name", NEIGHBOURS)
def test_another_compiler_is_used_before_or_after(tmp_path, name, first):
    if importlib.util.find_spec(name) is None:
        pytest.skip(f"needs {name}")
    theirs = f"import numpy as np, {name}\n{NEIGHBOURS[name]}\n"
    ours = f"import treadle as tr\n{FILL}\nuse('cpu')\nuse('auto')\n"
    # Afterwards, a kernel that must be compiled afresh.
    parts = [theirs, ours] if first == "neighbour" else [ours, theirs, ours.replace("= 3", "= 4")]
    project = Project(tmp_path)
    (project.folder / "main.py").write_text("".join(parts))
    expected = "5.0 3.0 3.0" if first == "neighbour" else "3.0 3.0 5.0 4.0 4.0"
    assert project.run().split() == expected.split()
