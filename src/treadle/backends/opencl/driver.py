"""Reaches OpenCL through PyOpenCL, which it imports on first use, and words its errors."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

from treadle.backends.opencl.description import PROFILES, Limits
from treadle.errors import DeviceError
from treadle.runtime import system

PROFILE = "TREADLE_OPENCL_PROFILE"
_APPLE_BUFFER_BYTES = 1 << 31
_ATOMICS64 = {"cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"}

# How many forks this process was from the first when OpenCL was started, if it has been.
_started: list[int] = []


def is_forked() -> bool:
    """A driver's threads and handles do not survive a fork."""
    return bool(_started) and _started[0] != system.FORKS.value


def is_started() -> bool:
    return bool(_started)


def refuse_a_fork() -> None:
    if is_forked():
        raise DeviceError(
            "this process was forked after its parent had started OpenCL, so it cannot use it.\n"
            'Start processes with `multiprocessing.get_context("spawn")`.'
        )


def api() -> Any:
    refuse_a_fork()
    try:
        import pyopencl
    except ImportError as error:
        raise DeviceError(
            f"OpenCL devices need PyOpenCL, which cannot be imported: {error}.\n"
            'Install it with `pip install "treadle[opencl]"`.'
        ) from None
    _started[:] = [system.FORKS.value]
    return pyopencl


@contextlib.contextmanager
def errors(what: str) -> Iterator[None]:
    """Within the block, PyOpenCL's exceptions become Treadle's."""
    cl = api()
    try:
        yield
    except cl.MemoryError as error:
        raise MemoryError(f"there is too little device memory for {what}: {error}") from None
    except cl.Error as error:
        raise DeviceError(f"OpenCL failed in {what}: {error}") from None


def kernel_of(program: Any, name: str) -> Any:
    """PyOpenCL caches each kernel's wrapper on disk, and fails where it cannot."""
    import sqlite3

    cl = api()
    try:
        return cl.Kernel(program, name)
    except (OSError, sqlite3.Error):
        cl._PYOPENCL_NO_CACHE = True
        return cl.Kernel(program, name)


@functools.cache
def hardware() -> list[Any]:
    """The devices that can run kernels: separate GPUs first, then built-in ones, then the rest."""
    cl, found = api(), list[Any]()
    try:
        platforms = cl.get_platforms()
    except cl.Error:  # No driver is installed.
        return []
    for platform in platforms:
        with contextlib.suppress(cl.Error):  # A driver may be installed without its device.
            found += filter(_is_fit, platform.get_devices())
    return sorted(found, key=lambda d: (not d.type & cl.device_type.GPU, d.host_unified_memory))


def _is_fit(device: Any) -> bool:
    version = device.version.split()[1].split(".")
    has_longs = device.profile == "FULL_PROFILE" or "cles_khr_int64" in device.extensions
    can_run = device.available and device.compiler_available and device.endian_little
    return bool(can_run and has_longs and version >= ["1", "2"])


def profile() -> str:
    name = os.environ.get(PROFILE, "")
    if name and name not in PROFILES:
        raise ValueError(f"{PROFILE} must be {' or '.join(PROFILES)}, not {name!r:.40}")
    return name


def limits_of(device: Any) -> Limits:
    extensions = {*device.extensions.split()}
    own = Limits(
        "cl_khr_fp64" in extensions,
        extensions >= _ATOMICS64,
        min(device.max_work_group_size, *device.max_work_item_sizes[:2]),
        device.local_mem_size,
        device.max_parameter_size,
    )
    return own.within(PROFILES[profile()]) if profile() else own


def largest_buffer(device: Any) -> int:
    size: int = device.max_mem_alloc_size
    return min(size, _APPLE_BUFFER_BYTES) if profile() == "apple" else size


def build_options(device: Any) -> list[str]:
    rounds = device.single_fp_config & api().device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    exact = ["-cl-fp32-correctly-rounded-divide-sqrt", "-DROUNDS_DIVISION"]
    kind = ["-DIS_CPU"] * bool(device.type & api().device_type.CPU)
    asked = os.environ.get("PYOPENCL_BUILD_OPTIONS", "").split()
    return ["-cl-std=CL1.2", "-w", *kind, *exact * bool(rounds), *asked]
