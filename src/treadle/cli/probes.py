"""The doctor's examinations of parts that can crash, each run in a process of its own.

`python -m treadle.cli.probes NAME [DEVICE]` prints what it finds as a last line of JSON.
"""

import ctypes
import json
import math
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import treadle as tr

# Enough that a CPU launch wakes the thread pool, and not a multiple of any vector or group.
_ITEMS = 200_003
_NOTABLE_FEATURES = ("sse4.2", "avx", "avx2", "fma", "f16c", "avx512f", "avx512bw", "neon", "sve")
_CAPABILITY = (75, 76)  # the driver's attributes for its major and minor parts


def llvm() -> dict[str, Any]:
    from treadle.runtime.native import llvm

    version = llvm.llvmlite_version()
    return {"version": version, "llvm": llvm.version()}


def cpu() -> dict[str, Any]:
    from treadle.runtime.native.processors import host_target

    target = host_target()
    features = [name for name in _NOTABLE_FEATURES if f"+{name}" in target.features.split(",")]
    return {"triple": target.triple, "processor": target.processor, "features": features}


def threads() -> dict[str, Any]:
    from treadle.backends.cpu.pool import thread_count

    return {"count": thread_count()}


def driver() -> dict[str, Any]:
    from treadle.backends.cuda import driver

    attributes, gpus = driver.api().CUdevice_attribute, []
    for ordinal in range(driver.call("cuDeviceGetCount")):
        handle = driver.call("cuDeviceGet", ordinal)
        major, minor = (
            driver.call("cuDeviceGetAttribute", attribute, handle)
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        gpus.append(
            {
                "device": f"cuda:{ordinal}",
                "model": driver.call("cuDeviceGetName", 256, handle).partition(b"\0")[0].decode(),
                "capability": f"sm_{major}{minor}",
                "bytes": int(driver.call("cuDeviceTotalMem", handle)),
            }
        )
    return {"cuda": driver.dotted(driver.version()), "gpus": gpus}


def release() -> dict[str, Any]:
    """Which CUDA this machine needs. It asks the driver, as the bindings may be missing."""
    from treadle.backends.cuda import toolkits
    from treadle.backends.cuda.description import OLDEST_GPU

    capabilities, count, part = [], ctypes.c_int(), ctypes.c_int()
    if toolkits.driver_version() and not (api := toolkits.driver_library()).cuInit(0):
        api.cuDeviceGetCount(ctypes.byref(count))
    for ordinal in range(count.value):
        handle, capability = ctypes.c_int(), 0
        api.cuDeviceGet(ctypes.byref(handle), ordinal)
        for attribute in _CAPABILITY:
            api.cuDeviceGetAttribute(ctypes.byref(part), attribute, handle)
            capability = 10 * capability + part.value
        capabilities.append(capability)
    # No release helps a GPU that Treadle cannot use, such as an old one for the display.
    oldest = min((c for c in capabilities if c >= OLDEST_GPU), default=None)
    return {"why_12": toolkits.why_cuda_12(oldest)}


def nvrtc() -> dict[str, Any]:
    from treadle.cuda import nvrtc, toolkit

    path = toolkit.nvrtc_library()
    return {"path": path, "version": nvrtc.version(path), "gpus": nvrtc.generations(path)}


def libdevice() -> dict[str, Any]:
    from treadle.backends.cuda.libdevice import locate

    return {"path": str(locate())}


def opencl() -> dict[str, Any]:
    from treadle.backends.opencl import driver

    cl, devices = driver.api(), []
    for ordinal, own in enumerate(driver.hardware()):
        facts = {"device": f"opencl:{ordinal}", "model": own.name.strip(), "vendor": own.vendor}
        facts |= {"platform": own.platform.version, "driver": own.driver_version}
        facts |= {"bytes": own.global_mem_size, **driver.limits_of(own)._asdict()}
        facts["subnormals"] = bool(own.single_fp_config & cl.device_fp_config.DENORM)
        devices.append(facts | {"options": " ".join(driver.build_options(own))})
    return {"version": cl.VERSION_TEXT, "devices": devices}


def self_test(device: str) -> dict[str, Any]:
    from treadle.cli.self_test import faults_of

    start = time.perf_counter()
    return {"faults": faults_of(device), "seconds": time.perf_counter() - start}


def _trial(out: Any, x: Any) -> None:
    i: Any = tr.index()
    out[i] = 2 * x[i] + math.sin(x[i])


def launch(device: str) -> dict[str, Any]:
    x = np.linspace(0, 1, _ITEMS, dtype=np.float32)
    out, moved = tr.to((np.full_like(x, np.nan), x), device)
    start = time.perf_counter()
    tr.kernel(_trial)(out, moved)
    found = tr.to(out, "cpu")
    seconds = time.perf_counter() - start
    wrong = np.count_nonzero(~np.isclose(found, 2 * x + np.sin(x), rtol=1e-5))
    if wrong:
        raise ArithmeticError(f"{wrong} of {_ITEMS} results differ from NumPy's")
    return {"seconds": seconds}


_PROBES: dict[str, Callable[..., dict[str, Any]]] = {
    probe.__name__: probe
    for probe in (llvm, cpu, threads, driver, release, nvrtc, libdevice, launch, opencl, self_test)
}

if __name__ == "__main__":
    try:
        _outcome = _PROBES[sys.argv[1]](*sys.argv[2:])
    except (tr.DeviceError, ValueError) as error:  # These explain themselves.
        _outcome = {"error": str(error)}
    except Exception as error:
        _outcome = {"error": f"{type(error).__name__}: {error}"}
    print("\n" + json.dumps(_outcome))
