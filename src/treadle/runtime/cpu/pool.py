"""Builds and starts the native thread pool in `pool.ll`."""

import ctypes
import functools
import os
import threading
from typing import Any

from treadle.cache import store
from treadle.errors import DeviceError
from treadle.runtime import system
from treadle.runtime.cpu import loader
from treadle.targets import toolchain
from treadle.targets.names import host_target

_CELL_WORDS = 16
_THREAD_LIMIT = 4096
_POINTER, _SIZE = ctypes.c_void_p, ctypes.c_int64

# The instruction that tells a core it is in a spin loop.
_RELAX = {
    "x86_64": ("llvm.x86.sse2.pause", "", ""),
    "aarch64": ("llvm.aarch64.hint", "i32", "i32 1"),
    "arm64": ("llvm.aarch64.hint", "i32", "i32 1"),
}


@functools.cache
def thread_count() -> int:
    """`TREADLE_THREADS`, or the CPUs that this process may use."""
    text = os.environ.get("TREADLE_THREADS", "").strip()
    if not text:
        return system.usable_cpus()
    if not (text.isascii() and text.isdigit() and 1 <= int(text[:9]) <= _THREAD_LIMIT):
        raise ValueError(
            f"TREADLE_THREADS must be a whole number from 1 to {_THREAD_LIMIT}, not {text!r}"
        )
    return int(text)


def _compile() -> bytes:
    target = host_target()
    name, types, arguments = _RELAX.get(target.triple.partition("-")[0], ("llvm.donothing", "", ""))
    with open(os.path.join(os.path.dirname(__file__), "pool.ll")) as file:
        text = file.read()
    text += f"declare void @{name}({types})\n"
    text += f"define internal void @relax() {{\n call void @{name}({arguments})\n ret void\n}}\n"
    return toolchain.generate(target, text, (), assembly=False)


@functools.cache
def _library() -> Any:
    code = store.remember(
        "runtime", ("pool", host_target(), toolchain.llvmlite_version()), _compile
    )
    library = loader.load(
        code, ("run", "worker"), ("PyThread_acquire_lock", "PyThread_release_lock")
    )
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))  # Its threads outlive the interpreter.
    return library


def _python_function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def _held_lock() -> int:
    lock: int = _python_function("PyThread_allocate_lock", _POINTER)()
    _python_function("PyThread_acquire_lock", ctypes.c_int, _POINTER, ctypes.c_int)(lock, 1)
    return lock


class Pool:
    """Worker threads, which with the caller make `thread_count()`."""

    def __init__(self) -> None:
        library, count = _library(), thread_count()
        memory = (ctypes.c_uint64 * (_CELL_WORDS * (count + 1)))()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))
        self.address = -(-ctypes.addressof(memory) // (8 * _CELL_WORDS)) * 8 * _CELL_WORDS
        cells = ((ctypes.c_uint64 * _CELL_WORDS) * count).from_address(self.address)
        cells[0][2] = _held_lock()
        start = _python_function("PyThread_start_new_thread", ctypes.c_long, _POINTER, _POINTER)
        for number in range(1, count):
            cells[number][1], cells[number][3] = _held_lock(), self.address
            if start(library["worker"], ctypes.addressof(cells[number])) == -1:
                raise DeviceError(f"cannot start {count} threads. Set TREADLE_THREADS to fewer.")
        self.run = ctypes.CFUNCTYPE(None, _POINTER, _POINTER, _POINTER, _SIZE, _SIZE, _SIZE)(
            library["run"]
        )


_pool: Pool | None = None
_starting = threading.Lock()


def pool() -> Pool:
    """This process's pool, started on first use."""
    global _pool
    if _pool is None:
        with _starting:
            _pool = _pool or Pool()
    return _pool


def _forget() -> None:
    """A forked child has none of its parent's threads."""
    global _pool, _starting
    _pool, _starting = None, threading.Lock()
    thread_count.cache_clear()


system.after_fork(_forget)
