"""Assembles PTX with NVIDIA's ptxas, which needs no GPU."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from treadle.driver import specialise
from treadle.runtime.targets import backend_for, parse_target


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


def assemble_each_kernel(monkeypatch):
    """Build each kernel that a test compiles for sm_90 too."""
    compile_here = specialise._compiled

    def compile_for_both(call, changing):
        result, target = compile_here(call, changing), parse_target("cuda:sm_90")
        compiled, job = call.compile(target, changing, placeholders=True), call.job(target)
        for llvm in compiled.modules if job.is_offloaded else [compiled.llvm]:
            assemble(backend_for(target).generate(job, llvm, True).decode())
        return result

    monkeypatch.setattr(specialise, "_compiled", compile_for_both)
