"""Starts LLVM on first use, and drives it from IR text to machine code."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from treadle.compiler.job import Target
from treadle.errors import CompileError, DeviceError
from treadle.interrupts import interruptible
from treadle.registry import HOST
from treadle.runtime.native import platforms

_SUPPORTED = (0, 50)

# A target machine is not safe to share, and llvmlite's default context is shared by all.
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
def llvmlite_version() -> str:
    """The installed version, found without loading LLVM."""
    wanted = f"llvmlite {'.'.join(map(str, _SUPPORTED))}"
    remedy = f'Run `pip install "{wanted.replace(" ", "==")}.*"`.'
    try:
        import llvmlite
    except ImportError as error:
        raise DeviceError(
            f"Treadle needs {wanted}, which cannot be imported: {error}\n{remedy}"
        ) from None
    version = str(llvmlite.__version__)
    if version.split(".")[:2] != [str(part) for part in _SUPPORTED]:
        raise DeviceError(f"Treadle needs {wanted}, but {version} is installed.\n{remedy}")
    return version


@functools.cache
@interruptible
def binding() -> Any:
    """`llvmlite.binding`, with every target registered."""
    version = llvmlite_version()
    try:
        import llvmlite.binding as llvm
    except (ImportError, OSError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise DeviceError(
            f"llvmlite {version} is installed, but cannot load LLVM: {cause}\n"
            f'Run `pip install --force-reinstall "llvmlite=={version}"`.'
        ) from error

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    return llvm


def new_machine(target: Target) -> Any:
    options = platforms.addressing(target) if target.device == HOST else {}
    return (
        binding()
        .Target.from_triple(platforms.object_triple(target))
        .create_target_machine(cpu=target.processor, features=target.features, opt=2, **options)
    )


_machine = functools.cache(new_machine)


@contextlib.contextmanager
def new_context() -> Iterator[Any]:
    """A context never frees its types and constants, so each piece of work has its own."""
    context = binding().create_context()
    try:
        yield context
    except KeyboardInterrupt:  # A module may still be open, and must not outlive its context.
        context.detach()
        raise
    finally:
        context.close()


@interruptible
def generate(
    target: Target,
    text: str,
    passes: Sequence[str] | None,
    assembly: bool,
    libraries: Sequence[bytes] = (),
) -> bytes:
    """Link in bitcode `libraries`, run the named passes (None: LLVM's own O3), and emit code."""
    llvm = binding()
    with LOCK, new_context() as context:
        machine = _machine(target)
        triple, routines = platforms.object_triple(target), platforms.support_routines(target, text)
        header = f'target triple = "{triple}"\ntarget datalayout = "{machine.target_data}"\n'
        with llvm.parse_assembly(header + text + routines, context) as module:
            module.verify()
            for library in libraries:
                other = llvm.parse_bitcode(library, context)
                try:
                    module.link_in(other)
                finally:  # LLVM frees it, and llvmlite would again if Ctrl-C came meanwhile.
                    other.detach()
            for function in module.functions if libraries else ():
                if function.name.startswith("__nv_") and not function.is_declaration:
                    function.linkage = "internal"
            if passes is None and "llvm.loop.unroll" in text:
                _take_hints_silently()
            run_passes(module, machine, passes)
            return bytes(
                machine.emit_assembly(module).encode() if assembly else machine.emit_object(module)
            )


@functools.cache
def _take_hints_silently() -> None:
    """LLVM would print a warning for each loop that it cannot unroll."""
    binding().set_option("treadle", "-opt-disable=transform-warning")


def run_passes(module: Any, machine: Any, passes: Sequence[str] | None) -> None:
    llvm = binding()
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = options.slp_vectorization = False
    with llvm.create_pass_builder(machine, options) as builder:
        manager = (
            builder.getModulePassManager()
            if passes is None
            else llvm.create_new_module_pass_manager()
        )
        for name in passes or ():
            getattr(manager, f"add_{name}_pass")()
        manager.run(module, builder)
        # llvmlite's own `close` inherits an empty `_dispose`, and would leak the manager.
        llvm.newpassmanagers.NewPassManager._dispose(manager)
        manager.detach()
