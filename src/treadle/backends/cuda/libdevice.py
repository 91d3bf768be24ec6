"""Finds NVIDIA's math library, and cuts single functions out of it.

Linking the whole library takes longer than all the rest of a compilation, so each function is
extracted once, optimised, and kept in the disk cache.
"""

import functools
from pathlib import Path

from treadle.backends.cuda.toolkits import install_advice, toolkit_roots
from treadle.compiler.job import Target
from treadle.errors import DeviceError
from treadle.runtime.cache import store
from treadle.runtime.native import llvm, toolchain


@functools.cache
def locate() -> Path:
    """libdevice from NVIDIA's wheel, or from a toolkit."""
    try:
        from cuda.pathfinder import find_bitcode_lib

        return Path(find_bitcode_lib("device"))
    except (ImportError, RuntimeError):
        pass
    for root in toolkit_roots():
        path = Path(root, "nvvm", "libdevice", "libdevice.10.bc")
        if path.is_file():
            return path
    raise DeviceError(
        "this kernel's math functions need NVIDIA's libdevice, which was not found.\n"
        f"{install_advice()} Or set CUDA_HOME to a toolkit."
    )


@functools.cache
def extract(name: str, target: Target) -> bytes:
    """Bitcode that defines one function, with everything that it calls inlined."""
    path = locate()
    status = path.stat()
    identity = (
        name,
        target,
        str(path),
        status.st_size,
        status.st_mtime_ns,
        llvm.llvmlite_version(),
    )
    return store.remember(
        "libdevice",
        identity,
        lambda: toolchain.extract(target, path.read_bytes(), name, _REFLECTION),
    )


# libdevice asks the compiler how exact to be. These answer as nvcc does by default.
_REFLECTION = """
!llvm.module.flags = !{!90001, !90002}
!90001 = !{i32 4, !"nvvm-reflect-ftz", i32 0}
!90002 = !{i32 4, !"nvvm-reflect-prec-sqrt", i32 1}
"""
