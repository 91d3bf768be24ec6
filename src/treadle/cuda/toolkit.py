"""Finds NVIDIA's compilers and headers. Only `surroundings` is needed for a cache hit."""

import functools
import importlib.util
import os
import shlex
import shutil
import sys

from treadle.errors import DeviceError

_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "LD_LIBRARY_PATH")
_NVCC_VARIABLES = (
    *("NVCC", "NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"),
    *("PATH", "CPATH", "CPLUS_INCLUDE_PATH"),
)
_REMEDY = "Install Treadle with its `cuda` extra, or set CUDA_HOME to a CUDA toolkit."


def surroundings(backend: str) -> object:
    """What decides which compiler and headers would be found, without the cost of finding them."""
    names = _VARIABLES + _NVCC_VARIABLES * (backend == "nvcc")
    return sys.prefix, [os.environ.get(name) for name in names], _cupy_headers()


def _cupy_headers() -> str | None:
    found = importlib.util.find_spec("cupy")
    origin = found.origin if found else None
    return origin and os.path.join(os.path.dirname(origin), "_core/include")


def _find(finder: str, name: str) -> str | None:
    try:
        from cuda import pathfinder

        found = getattr(pathfinder, finder)(name)
    except (ImportError, RuntimeError):
        return None
    return found and str(getattr(found, "abs_path", found))


def _required(path: str | None, what: str) -> str:
    if not path:
        raise DeviceError(f"this CUDA C++ needs {what}, which was not found.\n{_REMEDY}")
    return path


@functools.cache
def nvrtc_library() -> str:
    return _required(_find("load_nvidia_dynamic_lib", "nvrtc"), "NVRTC")


def nvcc_command() -> list[str]:
    """As in CuPy, `NVCC` may hold a command with options."""
    program, *options = shlex.split(os.environ.get("NVCC", ""), posix=os.name != "nt") or [""]
    found = shutil.which(program or "nvcc")
    if not (found or program):
        found = _find("find_nvidia_binary_utility", "nvcc")
    return [_required(found, program or "nvcc"), *options]


def device_runtime() -> str:
    return _required(_find("find_static_lib", "cudadevrt"), "the library cudadevrt")


@functools.cache
def _nvidia_headers(name: str) -> str | None:
    return _find("find_nvidia_header_directory", name)


def header_folders() -> list[str]:
    """CuPy's headers are written for its own copy of CCCL, so that one comes first."""
    cupy, folders = _cupy_headers(), list[str | None]()
    if cupy:
        folders += [f"{cupy}/cupy/_cccl/{part}" for part in ("cub", "thrust", "libcudacxx")]
    if not any(folder and os.path.isdir(folder) for folder in folders):
        folders.append(_nvidia_headers("cccl"))
    folders += [cupy, _nvidia_headers("cudart")]
    return [*dict.fromkeys(os.path.normpath(f) for f in folders if f and os.path.isdir(f))]
