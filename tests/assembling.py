"""Assembles PTX with NVIDIA's ptxas, which needs no GPU."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


@functools.cache
def _ptxas():
    wheels = (path for entry in sys.path for path in Path(entry).glob("nvidia/cu*/bin/ptxas*"))
    return next(wheels, None) or shutil.which("ptxas")


def assemble(ptx, architecture="sm_90"):
    if sys.platform == "darwin":  # NVIDIA publishes no assembler for it.
        return
    assert _ptxas(), "ptxas is missing: install the `test` extra"
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "kernel.ptx")
        source.write_text(ptx)
        command = [_ptxas(), "-O0", f"-arch={architecture}", source, "-o", os.devnull]
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
