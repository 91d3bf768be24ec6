"""Hands OpenCL C to compilers for GPUs that need not be present."""

import os
import subprocess
import tempfile

_CLANG = ("clang", "-x", "cl", "-cl-std=CL1.2", "-cl-no-stdinc", "-include", "opencl-c.h", "-w")
_COMMANDS = {
    "amd": (*_CLANG, "--target=amdgcn-amd-amdhsa", "-mcpu=gfx1030", "-nogpulib", "-O2", "-c"),
    "intel": ("ocloc", "compile", "-device", "skl", "-options", "-cl-std=CL1.2 -w", "-file"),
    # The language without any extension, as Apple has it.
    "apple": (*_CLANG, "--target=spir64", "-Xclang", "-cl-ext=-all", "-fsyntax-only"),
}
NAMED = [*filter(None, os.environ.get("TREADLE_TEST_OPENCL_COMPILERS", "").split(","))]


def compile_with(name, source):
    with tempfile.TemporaryDirectory() as folder:
        with open(os.path.join(folder, "kernel.cl"), "wb") as file:
            file.write(source)
        command = [*_COMMANDS[name], "kernel.cl"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, f"{name}: {done.stdout}{done.stderr}"


def compile_each_kernel():
    """From now on, whatever an OpenCL device compiles goes to the `NAMED` compilers too."""
    from treadle.backends.opencl.device import OpenclDevice

    assemble = OpenclDevice.assemble

    def with_others(device, source):
        for name in NAMED:
            compile_with(name, source)
        return assemble(device, source)

    OpenclDevice.assemble = with_others
