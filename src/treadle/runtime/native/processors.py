"""The processors that a host may have, and the one that this machine has."""

import functools
import os

from treadle.compiler.job import Target
from treadle.errors import DeviceError
from treadle.registry import HOST
from treadle.runtime.native.llvm import text_from
from treadle.runtime.native.platforms import platform_of

# LLVM aborts on a processor that it does not know, so only these names reach it.
_V2 = "+cx16,+popcnt,+sahf,+sse3,+sse4.1,+sse4.2,+ssse3"
_V3 = f"{_V2},+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+xsave"
_V4 = f"{_V3},+avx512bw,+avx512cd,+avx512dq,+avx512f,+avx512vl"
PROCESSORS = {
    "x86-64": ("x86_64", "x86-64", ""),
    "x86-64-v2": ("x86_64", "x86-64-v2", _V2),
    "x86-64-v3": ("x86_64", "x86-64-v3", _V3),
    "x86-64-v4": ("x86_64", "x86-64-v4", _V4),
    "aarch64": ("aarch64", "generic", "+neon"),
}


def processor_named(model: str) -> Target | None:
    """Of this machine's architecture it is for this system, and of another for Linux."""
    if model not in PROCESSORS:
        return None
    architecture, processor, features = PROCESSORS[model]
    target = Target(HOST, text_from("GetProcessTriple"), processor, features)
    if platform_of(target)[0] == architecture:
        return target
    return Target(HOST, f"{architecture}-unknown-linux-gnu", processor, features)


@functools.cache
def host_target() -> Target:
    """This machine's processor, or the lesser one that `TREADLE_CPU` names."""
    features = sorted(text_from("GetHostCPUFeatures").split(","), key=lambda each: each[1:])
    triple, processor = text_from("GetProcessTriple"), text_from("GetHostCPUName")
    host = Target(HOST, triple, processor, ",".join(filter(None, features)))
    lesser = os.environ.get("TREADLE_CPU")
    if not lesser:
        return host
    target = processor_named(lesser)
    if target is None:
        raise ValueError(f"TREADLE_CPU must be one of {', '.join(PROCESSORS)}, not {lesser!r}")
    if not _covers(host, target):
        raise DeviceError(
            f"TREADLE_CPU is {lesser}, which this {host.processor} processor cannot run"
        )
    return target


def features_of(target: Target) -> set[str]:
    return {feature for feature in target.features.split(",") if feature.startswith("+")}


def _covers(host: Target, target: Target) -> bool:
    if platform_of(host) != platform_of(target):
        return False
    # On Arm, LLVM lists only a few of the host's features, and the processor's name implies more.
    if platform_of(host)[0] == "aarch64" and target.processor not in ("generic", host.processor):
        return False
    return features_of(target) - {"+neon"} <= features_of(host)


def runs_here(target: Target) -> bool:
    """Whether this machine's processor can run code that was built for a target."""
    return _covers(host_target(), target)


def baseline_of(target: Target) -> Target:
    """The least processor of a CPU target's platform."""
    _, processor, features = PROCESSORS[platform_of(target)[0].replace("_", "-")]
    return Target(HOST, target.triple, processor, features)
