"""IPython's `%autoreload 2` applies edits to kernels and to all that they use."""

import pytest
from projects import Project

pytest.importorskip("IPython")

JOB = """
GAIN = 1

def helper(x):
    # Left out when IPython compiles the function again.
    scaled = lambda v: v * 1
    return scaled(x) + 1

@tr.overload(helper, target="cuda")
def on_gpu(x):
    return helper(x) + 4321

class Model:
    def method(self, x):
        return x + 2
    @property
    def size(self):
        return 3

@tr.kernel
def fill(out, model):
    out[tr.index()] = GAIN * helper(model.method(model.size)) + 0

def decay(t, y, p):
    return -1 * y
"""
SESSION = """
import pathlib
from IPython.core.interactiveshell import InteractiveShell

shell, path = InteractiveShell.instance(), pathlib.Path("job.py")
def cell(text):
    shell.run_cell(text).raise_error()
def edit(old, new):
    later = path.stat().st_mtime + 5
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, (later, later))
def check(expected):
    for launch in ("fill(out, model)", "job.fill(out, model)", "ranged(out, model)", "bound()"):
        cell(f"for _ in range(3):\\n out[0] = 0; {launch}; assert out[0] == {expected}, out")

cell("import job, numpy as np, treadle as tr; from job import fill, decay, Model")
cell("%load_ext autoreload\\n%autoreload 2")
cell("out, model = np.zeros(1), Model(); ranged = fill.over(1); bound = fill.bind(out, model)")
check(6)
"""


def session(tmp_path, steps, **variables):
    project = Project(tmp_path)
    project.write("job.py", JOB)
    project.write("main.py", SESSION, steps)
    return project.run(IPYTHONDIR=str(tmp_path), **variables)


@pytest.mark.slow
@pytest.mark.parametrize("interpreted", "01")
def test_each_kind_of_edit(tmp_path, interpreted):
    steps = """
    edit("GAIN = 1", "# A note\\nGAIN = 1"); check(6)
    edit("v * 1", "v * 10"); check(51)
    edit("x + 2", "x + 3"); cell("pass"); edit("x + 3", "x + 4")
    shell.user_ns["fill"](out := np.zeros(1), shell.user_ns["model"])  # within the last cell
    assert out[0] == 61
    check(71)
    edit("return 3", "return 5"); check(91)
    edit("GAIN = 1", "GAIN = 2"); check(182)
    edit("GAIN = 2", "GAIN = 2\\ndef added(x):\\n    return -x\\n"); check(182)
    edit("scaled(x)", "added(scaled(x))"); check(-178)
    edit("+ 0", "+ 1000"); check(822)
    edit("@tr.kernel", "@tr.kernel(checks=False)"); check(822)
    edit("(out, model):", "(out, model, more=8):"); edit("+ 1000", "+ more"); check(-170)
    cell("assert not fill._dispatcher.options.checks")
    """
    session(tmp_path, steps, TREADLE_INTERPRET=interpreted)


@pytest.mark.slow
def test_libraries_overloads_and_errors(tmp_path):
    steps = """
    solved = "np.isclose(tr.ode.solve(decay, (0, 1), np.ones((1, 1))).y.ravel()[-1], {}, 1e-2)"
    cell("assert " + solved.format("np.exp(-1)"))
    edit("-1 * y", "-2 * y")
    cell("assert " + solved.format("np.exp(-2)"))
    edit("v * 1", "v * 10")
    cell("assert tr.elementwise(job.helper)(np.ones(1)) == 11")
    cell("assert '4372' in fill.compile_for('cuda:sm_90', np.zeros(1, int), model).asm")
    for fault in ("{x}", "1 // (x - 5)"):
        edit(path.read_text().splitlines()[9], f"    return {fault}  # the fault")
        cell("try: fill(out, model)\\nexcept Exception as e: print(e, vars(e))")
    """
    shown = session(tmp_path, steps)
    assert 'job.py", line 10, in helper\n    return {x}  # the fault\n           ^^^\n' in shown
    assert shown.endswith("job.py\", line 10']}")
