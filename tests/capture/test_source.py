"""The function that Python loaded is the one that runs, or the error says why it cannot."""

import importlib.util
import linecache

import numpy as np
import pytest

import treadle as tr

CELL = "import treadle as tr\n@tr.kernel\ndef fill(out):\n    out[tr.index()] = {}\n"


def test_a_notebook_cell_that_is_run_again(run, monkeypatch):
    namespace = {}
    for name, value in (("<cell-1>", 1), ("<cell-2>", 2), ("<cell-2>", 3)):
        text = CELL.format(value)
        monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
        exec(compile(text, name, "exec"), namespace)
        assert run(namespace["fill"], np.zeros(1))[0][0] == value


def test_several_lambdas_on_one_line(run):
    @tr.kernel
    def call(out, function):
        out[tr.index()] = function(7)

    functions = [lambda x: x + 1, lambda x: x * 2, (lambda y: lambda x: x - y)(3), lambda x: 0]
    assert [run(call, np.zeros(1), function)[0][0] for function in functions] == [8, 14, 4, 0]


def load(path):
    specification = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


def test_a_file_edited_after_import(tmp_path):
    path, out = tmp_path / "edited.py", np.zeros(1)
    path.write_text(CELL.format(1001))
    module = load(path)
    path.write_text(CELL.format(20002))
    with pytest.raises(tr.CompileError, match="no longer holds the code(.|\n)*Reload"):
        module.fill(out)
    load(path).fill(out)
    assert out[0] == 20002


@pytest.mark.parametrize("command", [[], ["import application\n"]])
def test_no_source_at_all(command, monkeypatch):
    monkeypatch.setitem(linecache.cache, "<string>", (0, None, command, "<string>"))
    namespace = {}
    exec(CELL.format(31337), namespace)
    with pytest.raises(tr.CompileError, match="source of `fill` is not available"):
        namespace["fill"](np.zeros(1))
