"""Turns names such as "cpu:x86-64-v3" and "cuda:sm_90" into targets, and finds their compilers."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

from treadle.compiler.job import Job, Target
from treadle.registry import HOST, KINDS, backend, description_of
from treadle.runtime.native.processors import baseline_of, host_target

if TYPE_CHECKING:
    from treadle.compiler.pipeline import Backend, HostBackend


def parse_target(name: str) -> Target:
    """The target that a name stands for. A kind alone means its current device."""
    kind, colon, model = name.partition(":") if isinstance(name, str) else ("", "", "")
    if kind in KINDS and not colon:
        return cast("Target", backend(kind, "device").open_device(None).target)
    if kind in KINDS and (target := backend(kind, "description").target_named(model)):
        return cast("Target", target)
    choices = ", or ".join(description_of(kind).target_names for kind in reversed(KINDS))
    raise ValueError(f'unknown target {name!r}: use "{HOST}", {choices}')


def backend_for(target: Target) -> "Backend":
    return cast("Backend", backend(target.device, "codegen"))


def host_of(job: Job) -> "tuple[HostBackend, Job]":
    """What compiles a function's host code. Beside an accelerator, any processor will do."""
    target = baseline_of(host_target()) if job.is_offloaded else job.target
    return cast("HostBackend", backend_for(target)), job._replace(target=target)


def generate(job: Job, llvm: str, kernels: Sequence[str], assembly: bool) -> bytes:
    """Machine code, or its text. An offloaded function's has a part for each of its `kernels`."""
    own = backend_for(job.target)
    if not job.is_offloaded:
        return own.generate(job, llvm, assembly)
    host, host_job = host_of(job)
    parts = [own.generate(job, kernel, assembly) for kernel in kernels]
    return (
        b"\n".join(parts) if assembly else _packed([host.generate(host_job, llvm, False), *parts])
    )


def assembled(job: Job, generated: bytes, assemble: Callable[[bytes], bytes]) -> bytes:
    """Apply a device's assembler to its own parts of what `generate` gave."""
    if not job.is_offloaded:
        return assemble(generated)
    host, *kernels = unpacked(generated)
    return _packed([host, *map(assemble, kernels)])


def _packed(parts: Sequence[bytes]) -> bytes:
    return b"".join(len(part).to_bytes(8, "little") + part for part in parts)


def unpacked(code: bytes) -> list[bytes]:
    """The host's code, and then each kernel's."""
    parts, end = [], 0
    while end < len(code):
        start = end + 8
        end = start + int.from_bytes(code[end:start], "little")
        parts.append(code[start:end])
    return parts
