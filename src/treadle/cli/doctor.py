"""`treadle doctor`: examines the installation, and says how to mend what is broken.

`--json` gives `ok`, the `devices` that work, and `checks`, each with `name`, `status`, `detail`,
`remedy` and `facts`. A status is "ok", "absent" (for a part that only GPUs need), "warning" or
"failed". LLVM, the driver and each launch have their own process, so a crash or a hang is reported.
"""

import argparse
import importlib.metadata
import importlib.util
import json
import os
import platform
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

import treadle
from treadle.cli import cache, layout
from treadle.cli.registers import find_ptxas

_PATIENCE_SECONDS = 120
_LLVMLITE = "llvmlite==0.50.*"
_CUDA_13_PACKAGES = (
    *(f"nvidia-cuda-{part}" for part in ("cccl", "crt", "nvcc", "nvrtc", "runtime")),
    *("nvidia-nvjitlink", "nvidia-nvvm"),
)
# A test launch must really compile and run, and leave nothing in the cache.
_UNSET = ("TREADLE_INTERPRET", "TREADLE_NO_COMPILE", "TREADLE_BUNDLE", "TREADLE_LOG")
_NO_CACHE = {"TREADLE_CACHE_DIR": os.devnull, "TREADLE_CACHE_SIZE": "0"}


class Check(NamedTuple):
    """`status` is "ok", "absent" (a part that only GPUs need), "warning" or "failed"."""

    name: str
    status: str
    detail: str
    remedy: str = ""
    facts: dict[str, Any] | None = None


def configure(parser: argparse.ArgumentParser) -> None:
    layout.add_json_option(parser)


def run(options: argparse.Namespace) -> int:
    checks = list(_examine())
    launches = {c.name.removeprefix("launch "): c for c in checks if c.name.startswith("launch ")}
    working = [device for device, check in launches.items() if check.status == "ok"]
    failing = [device for device in launches if device not in working]
    if options.json:
        listed = [check._replace(facts=check.facts or {})._asdict() for check in checks]
        layout.print_json({"ok": not failing, "devices": working, "checks": listed})
    else:
        rows = []
        for check in checks:
            rows.append((check.status, check.name, check.detail))
            rows.extend(("", "", f"-> {line}") for line in check.remedy.splitlines())
        layout.print_columns(rows)
        verdicts = (("Kernels run on", working), ("Kernels do not run on", failing))
        print("\n" + " ".join(f"{words} {', '.join(found)}." for words, found in verdicts if found))
    return 1 if failing else 0


def _examine() -> Iterator[Check]:
    probes: tuple[str, ...] = (
        "launch cpu",
        "driver",
        "llvm",
        "cpu",
        "threads",
        "release",
        "nvrtc",
        "libdevice",
    )
    probes += ("opencl",) * bool(importlib.util.find_spec("pyopencl"))
    with ThreadPoolExecutor(len(probes)) as pool:
        found = dict(zip(probes, pool.map(_probe, probes), strict=True))
    yield from _versions()
    llvm, cpu, threads = found["llvm"], found["cpu"], found["threads"]
    if "error" in llvm:
        yield _failed("llvmlite", llvm, remedy=_pip("--force-reinstall", _LLVMLITE))
    else:
        yield Check("llvmlite", "ok", f"{llvm['version']}, with LLVM {llvm['llvm']}", facts=llvm)
        if "error" in cpu:
            yield _failed("cpu", cpu)
        else:
            detail = f"{cpu['processor']} ({cpu['triple']}) {' '.join(cpu['features'])}"
            yield Check("cpu", "ok", detail.strip(), facts=cpu)
    if "error" in threads:
        yield _failed("threads", threads)
    else:
        yield Check("threads", "ok", str(threads["count"]), facts=threads)
    yield _cache()
    yield from _settings()
    yield _launch("cpu", found["launch cpu"])
    yield from _gpu_parts(found)
    for gpu in found["driver"].get("gpus", ()):
        device, memory = gpu["device"], layout.size(gpu["bytes"])
        yield Check(device, "ok", f"{gpu['model']}, {gpu['capability']}, {memory}", facts=gpu)
        yield _launch(device, _probe(f"launch {device}"))
    yield from _opencl_parts(found.get("opencl"))


def _probe(words: str) -> dict[str, Any]:
    """What one of `probes` finds. It has the key "error" if that failed, crashed or hung."""
    environment = {name: value for name, value in os.environ.items() if name not in _UNSET}
    environment |= {**_NO_CACHE, "PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", "treadle.cli.probes", *words.split()],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_PATIENCE_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return {"error": f"it did not finish in {_PATIENCE_SECONDS} seconds"}
    except OSError as error:
        return {"error": f"Python could not be started: {error}"}
    answers = [line for line in done.stdout.splitlines() if line.startswith('{"')]
    if answers and done.returncode == 0:
        return dict(json.loads(answers[-1]))
    how = f"ended with status {done.returncode}"
    if -done.returncode in set(signal.Signals):
        how = f"crashed with {signal.Signals(-done.returncode).name}"
    last_words = done.stderr.strip().splitlines()[-1:]
    return {"error": ": ".join([f"the process {how}", *last_words]), "crashed": True}


def _failed(name: str, found: dict[str, Any], status: str = "failed", remedy: str = "") -> Check:
    """Treadle's errors give the cause on their first line, and a remedy after it."""
    cause, _, advice = found["error"].partition("\n")
    return Check(name, status, cause, remedy or advice)


def _pip(*arguments: str, action: str = "install") -> str:
    command = [sys.executable, "-m", "pip", action, *arguments]
    return subprocess.list2cmdline(command) if os.name == "nt" else shlex.join(command)


def _versions() -> Iterator[Check]:
    for name, version, place in (
        ("treadle", treadle.__version__, os.path.dirname(treadle.__file__)),
        ("python", platform.python_version(), sys.executable),
    ):
        yield Check(name, "ok", f"{version} in {place}", facts={"version": version, "path": place})
    yield Check("system", "ok", platform.platform())
    facts = {"version": np.__version__}
    if int(np.__version__.partition(".")[0]) < 2:
        detail = f"Treadle needs NumPy 2 or later, but {np.__version__} is installed"
        yield Check("numpy", "failed", detail, _pip("--upgrade", "numpy"), facts)
    else:
        yield Check("numpy", "ok", np.__version__, facts=facts)


def _cache() -> Check:
    found = cache.summary()
    if found["problems"]:
        detail = f"{found['folder']}: {'; '.join(found['problems'])}"
        remedy = "Kernels still run. TREADLE_CACHE_DIR and TREADLE_CACHE_SIZE set up the cache."
        return Check("cache", "warning", detail, remedy, found)
    entries = layout.counted(found["entries"], "entry", "entries")
    size = f"{layout.size(found['bytes'])} of {layout.size(found['limit'])}"
    return Check("cache", "ok", f"{found['folder']}: {entries}, {size}", facts=found)


def _settings() -> Iterator[Check]:
    settings = {
        name: value
        for name, value in sorted(os.environ.items())
        if name.startswith("TREADLE_")
        or name in ("CUDA_VISIBLE_DEVICES", "CUDA_HOME", "CUDA_PATH", "OCL_ICD_VENDORS")
    }
    if settings:
        detail = " ".join(f"{name}={shlex.quote(value)}" for name, value in settings.items())
        yield Check("settings", "ok", detail, facts=settings)


def _launch(device: str, found: dict[str, Any]) -> Check:
    name = f"launch {device}"
    if "error" not in found:
        detail = f"compiled, ran and agreed with NumPy in {found['seconds']:.2f} s"
        return Check(name, "ok", detail, facts=found)
    remedy = ""
    if "crashed" in found and device == "cpu" and platform.machine() in ("x86_64", "AMD64"):
        remedy = "A virtual machine may claim instructions that it lacks: try TREADLE_CPU=x86-64-v2"
    return _failed(name, found, remedy=remedy)


def _installed(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _gpu_parts(found: dict[str, dict[str, Any]]) -> Iterator[Check]:
    if sys.platform == "darwin":
        yield Check("driver", "absent", "NVIDIA has no driver for macOS")
        return
    driver, nvrtc, libdevice = found["driver"], found["nvrtc"], found["libdevice"]
    why_12 = found["release"].get("why_12", "")
    extra = "cuda12" if why_12 else "cuda"
    install = _pip(f"treadle[{extra}]")
    yield _extra(extra, why_12, nvrtc, install)
    if version := _installed("cuda-bindings"):
        yield Check("cuda-bindings", "ok", version, facts={"version": version})
    else:
        yield Check("cuda-bindings", "absent", "needed only for GPUs", install)
    if "error" in driver:
        status = "warning" if "crashed" in driver else "absent"
        yield _failed("driver", driver, status, "" if version else install)
    else:
        detail = f"for CUDA {driver['cuda']}, with {layout.counted(len(driver['gpus']), 'GPU')}"
        yield Check("driver", "ok", detail, facts={"cuda": driver["cuda"]})
    if "error" in libdevice:
        yield Check("libdevice", "absent", "needed only for math functions on GPUs", install)
    else:
        yield Check("libdevice", "ok", libdevice["path"], facts=libdevice)
    if "error" in nvrtc:
        yield Check("nvrtc", "absent", "needed only for CUDA C++", install)
    else:
        gpus = f"sm_{min(nvrtc['gpus'])} to sm_{max(nvrtc['gpus'])}"
        detail = "{}.{}, for {}, in {}".format(*nvrtc["version"], gpus, nvrtc["path"])
        yield Check("nvrtc", "ok", detail, facts=nvrtc)
    ptxas = find_ptxas()
    if ptxas is None:
        detail = "needed only by `treadle show`, for GPU registers and spills"
        yield Check("ptxas", "absent", detail, install if why_12 else _pip("nvidia-cuda-nvcc"))
    else:
        yield Check("ptxas", "ok", ptxas, facts={"path": ptxas})


def _extra(extra: str, why_12: str, nvrtc: dict[str, Any], install: str) -> Check:
    """CUDA 13's packages are found first, so they must go if this machine needs CUDA 12."""
    facts = {"extra": extra}
    if not why_12:
        return Check("extra", "ok", "`cuda` and `cuda12` both suit this machine", facts=facts)
    detail = f"this machine needs `cuda12`: {why_12}"
    unfit = [*filter(_installed, _CUDA_13_PACKAGES)]
    majors = (nvrtc.get("version", [0])[0], int((_installed("cuda-bindings") or "0").split(".")[0]))
    if not unfit and max(majors) < 13:
        return Check("extra", "ok", detail, facts=facts)
    removal = [_pip(*unfit, action="uninstall")] if unfit else []
    remedy = "\n".join([*removal, install])
    return Check("extra", "warning", f"{detail}, yet CUDA 13 is installed", remedy, facts)


def _opencl_parts(found: dict[str, Any] | None) -> Iterator[Check]:
    if found is None:
        detail = "needed only for Apple's, AMD's and Intel's GPUs"
        yield Check("pyopencl", "absent", detail, _pip("treadle[opencl]"))
        return
    if "error" in found:
        yield _failed("pyopencl", found, "warning")
        return
    detail = f"{found['version']}, with {layout.counted(len(found['devices']), 'device')}"
    remedy = "" if found["devices"] else "Install the OpenCL driver of your GPU's maker."
    yield Check("pyopencl", "ok", detail, remedy, {"version": found["version"]})
    for own in found["devices"]:
        lacking = [name for name in ("float64", "atomics64", "subnormals") if not own[name]]
        parts = [
            own["model"],
            layout.size(own["bytes"]),
            own["platform"],
            f"driver {own['driver']}",
        ]
        parts.append(f"groups of {own['group_items']} with {layout.size(own['shared_bytes'])}")
        yield Check(own["device"], "ok", ", ".join(parts + [f"no {n}" for n in lacking]), facts=own)
        yield _self_test(own["device"], _probe(f"self_test {own['device']}"))


def _self_test(device: str, found: dict[str, Any]) -> Check:
    name, advice = f"launch {device}", "Do not use this device. Paste all this into a bug report."
    if "error" in found:
        return _failed(name, found, remedy=advice)
    faults = [f"{trial}: {fault}" for trial, fault in found["faults"].items() if fault]
    if faults:
        detail = f"{len(faults)} of the self-test's {len(found['faults'])} trials failed"
        return Check(name, "failed", detail, "\n".join([*faults, advice]), found)
    detail = f"passed the self-test's {len(found['faults'])} trials in {found['seconds']:.1f} s"
    return Check(name, "ok", detail, facts=found)
