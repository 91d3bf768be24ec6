"""`treadle doctor`, on sound and broken installations."""

import json
import sys

import llvmlite
import numpy as np
import pytest
from broken_parts import DRIVERS, LLVMLITES
from projects import Project

import treadle as tr

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="crashes by POSIX signals")


def examine(project, status=0, **variables):
    found = json.loads(project.treadle("doctor", "--json", status=status, **variables))
    assert found["ok"] == (status == 0) and project.errors == ""
    return found["devices"], {check["name"]: check for check in found["checks"]}


@pytest.mark.slow
def test_a_sound_installation_launches_on_every_device(tmp_path):
    project = Project(tmp_path)
    devices, checks = examine(project, TREADLE_THREADS="3")
    assert devices == tr.devices()
    assert {check["status"] for check in checks.values()} <= {"ok", "absent"}
    assert checks["numpy"]["facts"]["version"] == np.__version__
    assert checks["llvmlite"]["facts"]["version"] == llvmlite.__version__
    assert checks["threads"]["facts"]["count"] == 3
    assert checks["cache"]["facts"]["folder"] == str(project.cache) and not project.cache.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("missing", "No module named"),
        ("too old", "0.43.0"),
        ("damaged", "libllvmlite"),
        ("crashing", "crashed with SIGKILL"),
    ],
)
def test_a_broken_llvmlite(tmp_path, fault, words):
    project = Project(tmp_path)
    # The interpreter needs no LLVM, and must not be taken for a launch.
    shadows = project.shadow(LLVMLITES[fault] | DRIVERS["none"])
    devices, checks = examine(project, status=1, PYTHONPATH=shadows, TREADLE_INTERPRET="1")
    assert devices == []
    for name in ("llvmlite", "launch cpu"):
        assert checks[name]["status"] == "failed" and words in checks[name]["detail"]
    assert "pip install --force-reinstall 'llvmlite==0.50.*'" in checks["llvmlite"]["remedy"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "darwin", reason="has no driver to examine")
@pytest.mark.parametrize(("fault", "words"), [("too old", "11.4"), ("crashing", "SIGKILL")])
def test_a_broken_driver_or_cache_does_not_fail_the_cpu(tmp_path, fault, words):
    project = Project(tmp_path)
    project.cache.write_text("a file")
    devices, checks = examine(project, PYTHONPATH=project.shadow(DRIVERS[fault]))
    assert devices == ["cpu"] and words in checks["driver"]["detail"]
    assert checks["cache"]["status"] == "warning"


@pytest.mark.slow
def test_a_bad_setting_is_named_in_the_text(tmp_path):
    text = Project(tmp_path).treadle("doctor", status=1, TREADLE_THREADS="many")
    assert "TREADLE_THREADS must be" in text and "Kernels do not run on cpu" in text
