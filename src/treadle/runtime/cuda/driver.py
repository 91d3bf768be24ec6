"""Calls the CUDA driver, and turns its error codes into exceptions."""

import functools
import os
from typing import Any

from treadle.errors import DeviceError

_OLDEST_DRIVER = 12000
_OUT_OF_MEMORY = 2

# The process that started CUDA. Its contexts do not survive a fork.
_owner: int | None = None


@functools.cache
def _start() -> Any:
    global _owner
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise DeviceError(
            f"GPU support is not installed ({error}).\nInstall Treadle with its `cuda` extra."
        ) from None
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError) as error:
        cause = str(error).splitlines()[0]
        raise DeviceError(
            f"no NVIDIA driver was found ({cause}).\nInstall one, or use the CPU."
        ) from None
    if status:
        raise DeviceError(
            f"the NVIDIA driver found no usable GPU ({status.name}).\n"
            "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES. After a fork, use `spawn` instead."
        )
    _, found = driver.cuDriverGetVersion()
    if found < _OLDEST_DRIVER:
        raise DeviceError(
            f"the NVIDIA driver supports CUDA {_dotted(found)}, and Treadle needs "
            f"{_dotted(_OLDEST_DRIVER)} or later.\nUpdate the driver."
        )
    _owner = os.getpid()
    return driver


def _dotted(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def api() -> Any:
    """`cuda.bindings.driver`, initialised."""
    driver = _start()
    if not is_usable():
        raise DeviceError(
            "CUDA was started before this process was forked, so the GPU cannot be used here.\n"
            'Use `multiprocessing.get_context("spawn")`.'
        )
    return driver


def is_usable() -> bool:
    """Whether this very process has started CUDA."""
    return _owner == os.getpid()


def call(function: str, *arguments: Any) -> Any:
    """Call a driver function, and return what it gives besides its status."""
    status, *results = getattr(api(), function)(*arguments)
    if status == _OUT_OF_MEMORY:
        raise MemoryError(f"the GPU is out of memory (in {function})")
    if status:
        raise failure(function, status)
    return results[0] if len(results) == 1 else results


def version() -> int:
    return int(call("cuDriverGetVersion"))


def failure(function: str, status: Any, detail: str = "") -> DeviceError:
    _, description = api().cuGetErrorString(status)
    _, found = api().cuDriverGetVersion()
    remedy = "Check the GPU with `nvidia-smi`."
    if status.name.removeprefix("CUDA_ERROR_") in (
        "ILLEGAL_ADDRESS",
        "MISALIGNED_ADDRESS",
        "LAUNCH_FAILED",
    ):
        remedy = "The GPU is lost to this process. Restart it, and run your kernels with checks on."
    return DeviceError(
        f"{function} failed with {status.name}: {(description or b'').decode()} "
        f"(driver for CUDA {_dotted(found)}).\n{detail or remedy}"
    )
