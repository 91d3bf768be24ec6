"""Finds the registers and memory that a GPU kernel takes, from ptxas or from the driver."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from typing import NamedTuple

from treadle.backends.cuda import driver
from treadle.backends.cuda.context import Context
from treadle.backends.cuda.toolkits import install_advice, toolkit_roots, why_cuda_12
from treadle.compiler.job import Target
from treadle.errors import DeviceError
from treadle.runtime.devices import devices, find_device


class Resources(NamedTuple):
    """All but `shared_bytes` are for each thread. The driver does not tell spills apart."""

    registers: int
    spill_store_bytes: int | None
    spill_load_bytes: int | None
    local_bytes: int
    shared_bytes: int
    source: str


def find_ptxas() -> str | None:
    """NVIDIA's assembler, from its wheel or from a toolkit."""
    wheels = [
        os.path.join(entry, "nvidia", package)
        for entry in sys.path
        for package in ("cu13", "cuda_nvcc")
    ]
    folders = [os.path.join(root, "bin") for root in (*wheels, *toolkit_roots())]
    return shutil.which("ptxas", path=os.pathsep.join([*folders, *os.get_exec_path()]))


def measure(ptx: str, target: Target) -> Resources:
    """Raises `DeviceError` if neither ptxas nor a GPU of this kind is here."""
    try:
        return from_ptxas(ptx, target)
    except DeviceError:
        for gpu in (find_device(name) for name in devices() if name.startswith("cuda")):
            if gpu.target == target:
                return from_driver(ptx, gpu.name)
        raise


def from_ptxas(ptx: str, target: Target) -> Resources:
    ptxas = find_ptxas()
    if ptxas is None:
        raise DeviceError("ptxas was not found; `pip install nvidia-cuda-nvcc` provides it")
    try:
        with tempfile.TemporaryDirectory() as folder:
            source, output = (os.path.join(folder, name) for name in ("kernel.ptx", "kernel.cubin"))
            with open(source, "w", encoding="utf-8") as file:
                file.write(ptx)
            command = [ptxas, "-v", f"-arch={target.processor}", source, "-o", output]
            done = subprocess.run(command, capture_output=True, errors="replace", check=False)
    except OSError as error:
        raise DeviceError(f"{ptxas} could not be run: {error}") from None
    log = done.stdout + done.stderr
    if done.returncode or " registers" not in log:
        cause = log.strip().partition("\n")[0] or f"{ptxas} failed and gave no reason"
        dropped = "gpu-name" in cause and why_cuda_12(target.capability)
        raise DeviceError(f"{cause}. {install_advice(target.capability)}" if dropped else cause)

    def count(unit: str) -> int:
        return max(map(int, re.findall(rf"(\d+) {unit}", log)), default=0)

    units = ("spill stores", "spill loads", "stack frame", "smem")
    stores, loads, local, shared = (count(f"bytes {unit}") for unit in units)
    return Resources(count("registers"), stores, loads, local, shared, "ptxas")


def from_driver(ptx: str, device: str) -> Resources:
    gpu = find_device(device)
    assert isinstance(gpu, Context)
    entry = ptx.partition(".entry ")[2].partition("(")[0]
    attributes = driver.api().CUfunction_attribute
    with gpu.current():
        module = driver.call("cuModuleLoadData", ptx.encode() + b"\0")
        try:
            function = driver.call("cuModuleGetFunction", module, entry.encode())
            registers, local, shared = (
                int(driver.call("cuFuncGetAttribute", attribute, function))
                for attribute in (
                    attributes.CU_FUNC_ATTRIBUTE_NUM_REGS,
                    attributes.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES,
                    attributes.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
                )
            )
        finally:
            driver.call("cuModuleUnload", module)
    return Resources(registers, None, None, local, shared, "the driver")
