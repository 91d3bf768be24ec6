"""Drives LLVM from IR text to machine code. Each piece of work has a context of its own."""

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence

from treadle.compiler.job import Target
from treadle.errors import CompileError
from treadle.registry import HOST
from treadle.runtime.native import platforms
from treadle.runtime.native.llvm import call, text_from

_INTERNAL = 8  # a linkage

# A target machine is not safe to share.
LOCK = threading.RLock()


def may_compile() -> bool:
    return os.environ.get("TREADLE_NO_COMPILE") != "1"


def permit_compiling(what: str, reason: str) -> None:
    if not may_compile():
        raise CompileError(
            f"TREADLE_NO_COMPILE is set, but {what} has to be compiled: {reason}.\n"
            "Build a bundle that holds it with `treadle precompile`."
        )


@functools.cache
def machine_for(target: Target) -> int:
    models = platforms.addressing(target) if target.device == HOST else ("default", "default")
    texts = platforms.object_triple(target), target.processor, target.features, *models
    triple, processor, features, relocations, size = map(str.encode, texts)
    kind = call("GetTargetFromTriple", triple)
    machine: int = call(
        "CreateTargetMachine", kind, triple, processor, features, 2, relocations, size, 0, 0, b""
    )
    return machine


@functools.cache
def _layout(target: Target) -> str:
    data = call("CreateTargetMachineData", machine_for(target))
    text = text_from("CopyStringRepOfTargetData", data)
    call("DisposeTargetData", data)
    return text


@contextlib.contextmanager
def _owning(kind: str, pointer: int) -> Iterator[int]:
    try:
        yield pointer
    finally:
        call(f"Dispose{kind}", pointer)


def _in_new_context(work: Callable[[int], bytes]) -> bytes:
    """Only its end frees a context's types and constants. It frees its modules too."""
    with LOCK:
        context = call("ContextCreate")
        try:
            return work(context)
        finally:
            call("ContextDispose", context)


def _hide(module: int, kind: str, is_hidden: Callable[[str], bool]) -> None:
    """Give internal linkage to some of its "Functions" or "Globals"."""
    with _owning(f"{kind}Iter", call(f"Module{kind}Iter", module)) as items:
        while item := call(f"{kind}IterNext", items):
            if not call("IsDeclaration", item) and is_hidden(call("GetValueName", item).decode()):
                call("SetLinkage", item, _INTERNAL)


def generate(
    target: Target,
    text: str,
    passes: Sequence[str] | None,
    assembly: bool,
    libraries: Sequence[bytes] = (),
) -> bytes:
    """Link in bitcode `libraries`, run the named passes (None: LLVM's own O3), and emit code."""

    def work(context: int) -> bytes:
        triple, routines = platforms.object_triple(target), platforms.support_routines(target, text)
        header = f'target triple = "{triple}"\ntarget datalayout = "{_layout(target)}"\n'
        module = call("ParseAssembly", context, (header + text + routines).encode())
        call("VerifyModule", module)
        for library in libraries:
            call("LinkModules", module, call("ParseBitcode", context, library, len(library)))
        if libraries:
            _hide(module, "Functions", lambda name: name.startswith("__nv_"))
        if passes is None and "llvm.loop.unroll" in text:
            _take_hints_silently()
        _run_passes(module, target, passes)
        emitted = call("TargetMachineEmitToMemory", machine_for(target), module, not assembly)
        with _owning("MemoryBuffer", emitted):
            return ctypes.string_at(call("GetBufferStart", emitted), call("GetBufferSize", emitted))

    return _in_new_context(work)


def extract(target: Target, library: bytes, name: str, flags: str) -> bytes:
    """Optimised bitcode of one of a library's functions. `flags` is IR to add beforehand."""

    def work(context: int) -> bytes:
        module = call("ParseBitcode", context, library, len(library))
        call("SetTarget", module, target.triple.encode())
        call("SetDataLayout", module, _layout(target).encode())
        for kind in ("Functions", "Globals"):
            _hide(module, kind, name.__ne__)
        _run_passes(module, target, ("GlobalDCE",))
        text = text_from("PrintModuleToString", module) + flags
        module = call("ParseAssembly", context, text.encode())
        _run_passes(module, target, None)
        start, size = ctypes.c_void_p(), ctypes.c_size_t()
        call("WriteBitcodeToString", module, ctypes.byref(start), ctypes.byref(size))
        with _owning("String", start.value or 0):
            return ctypes.string_at(start, size.value)

    return _in_new_context(work)


@functools.cache
def _take_hints_silently() -> None:
    """LLVM would print a warning for each loop that it cannot unroll."""
    call("SetCommandLine", b"treadle", b"-opt-disable=transform-warning")


def _run_passes(module: int, target: Target, passes: Sequence[str] | None) -> None:
    with _owning("PipelineTuningOptions", call("CreatePipelineTuningOptions")) as options:
        call("PTOSetLoopVectorization", options, False)
        call("PTOSetSLPVectorization", options, False)
        builder = call("CreatePassBuilder", machine_for(target), options)
    with _owning("PassBuilder", builder):
        manager = (
            call("buildPerModuleDefaultPipeline", builder, 3)
            if passes is None
            else call("CreateNewModulePassManager")
        )
        with _owning("NewModulePassManger", manager):
            for name in passes or ():
                call(f"module_Add{name}Pass", manager)
            call("RunNewModulePassManager", manager, module, builder)
