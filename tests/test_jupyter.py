"""A session in a real Jupyter kernel, whose cells are in no file and whose output is no stream."""

import os
import re
import sys
from pathlib import Path

import pytest

import treadle as tr

pytest.importorskip("ipykernel")
jupyter_client = pytest.importorskip("jupyter_client")

HELPER = "def gain(x):\n    return {} * x"
KERNEL = """
import numpy as np
import treadle as tr

@tr.kernel
def amplify(out, x):
    i = tr.index()
    out[i] = gain(x[i])
    if i == 1:
        print(f"item {i} gives {out[i]}")
"""
LAUNCH = "amplify(np.zeros(2), np.arange(2.0))"
COUNTS = "print(tr.stats().compiled, tr.stats().disk_hits)"


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    """`run(cell)`, which gives all that the cell shows, and `restart()`."""
    for name in ("TREADLE_CACHE_DIR", "IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("PYTHONPATH", str(Path(tr.__file__).parents[1]), prepend=os.pathsep)
    manager = jupyter_client.KernelManager()
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(cwd=tmp_path)
    client = manager.client()
    client.start_channels()

    def run(cell):
        shown = []

        def collect(message):
            content = message["content"]
            shown.extend([content.get("text", ""), "\n".join(content.get("traceback", ()))])

        client.execute_interactive(cell, output_hook=collect, timeout=120)
        return re.sub("\x1b\\[[0-9;]*m", "", "".join(shown))

    def restart():
        manager.restart_kernel(now=True)
        client.wait_for_ready(120)

    try:
        client.wait_for_ready(120)
        yield run, restart
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.slow
def test_a_notebook_session(notebook):
    run, restart = notebook
    assert run(HELPER.format(2)) + run(KERNEL) == ""
    assert run(LAUNCH) == "item 1 gives 2.0\n"
    run(HELPER.format(3))
    assert run(LAUNCH) == "item 1 gives 3.0\n"
    # A launch this large prints from the threads of the pool.
    assert run("amplify(np.zeros(10**6), np.ones(10**6))") == "item 1 gives 3.0\n"

    shown = run("amplify(np.zeros(2), np.arange(1.0))")
    assert "IndexError: index 1 is out of bounds for axis 0 of `x`" in shown
    assert shown.endswith("  Cell In[2], line 7\n    out[i] = gain(x[i])")
    run("def gain(x):\n    y = x + 1\n    return {y}")
    assert run(LAUNCH).partition("CompileError: ")[2].splitlines()[:5] == [
        "a set cannot be used in a kernel",
        "  Cell In[8], line 3, in gain",
        "    return {y}",
        "           ^^^",
        "  called from Cell In[2], line 7, in amplify",
    ]

    # IPython keeps no text for the code that these magics run.
    assert "item 1 gives 5.0\n" in run(f"%%time\n{HELPER.format(5)}\n{LAUNCH}")
    timed = "%timeit -n1 -r1 tr.kernel(lambda: print('timed', 6 * 7)).over(1)()"
    assert run(timed).startswith("timed 42\n")

    restart()
    run(KERNEL)
    run(HELPER.format(3))
    assert run(f"{LAUNCH}\n{COUNTS}") == "item 1 gives 3.0\n0 1\n"
