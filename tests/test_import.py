"""`import treadle` starts nothing, and needs neither LLVM nor CUDA."""

from projects import Project

import treadle as tr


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


def test_every_public_name_is_documented():
    assert [name for name in tr.__all__ if not getattr(tr, name).__doc__] == []
