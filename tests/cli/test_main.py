"""Choosing a subcommand, and running a user's script for it."""

import importlib
import json
import tomllib
from pathlib import Path

import pytest
from projects import Project

import treadle as tr
from treadle.cli.main import COMMANDS, main

FILL = """
@tr.kernel
def fill(out):
    out[tr.index()] = 1
fill(np.zeros(3))
"""


def test_the_installed_script_is_main():
    settings = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    module, name = settings["project"]["scripts"]["treadle"].split(":")
    assert getattr(importlib.import_module(module), name) is main


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("--version", 0, tr.__version__),
        *((f"{name} --help", 0, f"usage: treadle {name}") for name in COMMANDS),
        ("", 2, "COMMAND"),
        ("mend", 2, "doctor"),
        ("cache burn", 2, "clear"),
        ("doctor -- more", 2, "unrecognised arguments: more"),
        ("show main.py --size 3", 2, "after `--`"),
        ("show main.py --target cuda:sm_90,volta", 2, "unknown target 'cuda:volta'"),
    ],
)
def test_usage(capsys, line, status, words):
    with pytest.raises(SystemExit) as request:
        main(line.split())
    assert request.value.code == status and words in "".join(capsys.readouterr())


@pytest.mark.parametrize("script", ["tools/main.py", "tools.main"])
def test_a_script_or_module_runs_as_main_with_its_arguments(tmp_path, script):
    project = Project(tmp_path)
    (project.folder / "tools").mkdir()
    project.write("tools/beside.py")
    lines = f"""
        import {"beside" if script.endswith(".py") else "tools.beside"}
        print(__name__, sys.argv[1:], flush=True)
        os.write(1, b"from C")
        sys.exit()
        """
    project.write("tools/main.py", FILL, lines)
    (report,) = json.loads(
        project.treadle("show", script, "a", "--json", "b", "--", "--json", "--")
    )
    assert report["kernel"] == "fill"
    assert project.errors == "__main__ ['a', 'b', '--json', '--']\nfrom C"


@pytest.mark.parametrize(("ending", "status"), [("sys.exit(3)", 3), ("1 / 0", 1)])
def test_a_script_that_fails_is_still_reported_on(tmp_path, ending, status):
    project = Project(tmp_path)
    project.write("main.py", FILL, ending)
    assert project.treadle("show", "main.py", status=status).startswith("fill(out: float64[:])")
    assert ("ZeroDivisionError" in project.errors) == (status == 1)
    assert "runpy" not in project.errors and "scripts.py" not in project.errors


@pytest.mark.parametrize("script", ["absent.py", "absent.module", "email"])
def test_a_script_that_is_not_there(tmp_path, script):
    project = Project(tmp_path)
    project.treadle("show", script, status=2)
    assert repr(script) in project.errors and "Traceback" not in project.errors
