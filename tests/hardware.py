"""The devices that the behaviour tests run on.

They are the CPU and any NVIDIA GPU, unless `TREADLE_TEST_DEVICE` names another, such as "opencl".
"""

import os
from importlib.machinery import ModuleSpec

from treadle.backends.cuda.device import device_count

ASKED = os.environ.get("TREADLE_TEST_DEVICE", "")
HAS_CUDA = device_count() > 0
DEVICES = [ASKED] if ASKED else ["cpu", "cuda"][: 1 + HAS_CUDA]
# For fixtures that stand something else in for a missing GPU.
KINDS = [ASKED] if ASKED else ["cpu", "cuda"]
# Arguments of `treadle precompile`, for a bundle that serves the device that was asked for.
ASKED_TARGET = ["--target", ASKED.partition(":")[0]] * bool(ASKED)


class Absent:
    """A finder of modules that hides the libraries which have no arrays on such a device."""

    def find_spec(self, name, *search):
        return ModuleSpec(name, self) if name in ("torch", "jax", "cupy") else None

    def create_module(self, spec):
        raise ModuleNotFoundError(f"{spec.name} has no arrays on {ASKED}", name=spec.name)

    exec_module = create_module
