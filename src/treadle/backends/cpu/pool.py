"""Starts the native thread pool in `pool.ll`."""

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

from treadle.backends.cpu import polling
from treadle.compiler.job import PRINT, Target
from treadle.errors import DeviceError
from treadle.runtime import system
from treadle.runtime.native import pieces
from treadle.runtime.native.platforms import platform_of
from treadle.runtime.native.processors import host_target

# What the runtime of `tr.jit` uses too.
SERVICES = ("run", "run_alone", "run_undivided", "poll_signals", "keep_exception")

_CELL_WORDS = 32
_THREAD_LIMIT = 4096
_POINTER = ctypes.c_void_p

# The instruction that tells a core it is in a spin loop. Arm's `yield` takes no time on most
# cores, where `isb` takes about as long as `pause`.
_RELAX = {
    "x86_64": ("llvm.x86.sse2.pause", "", ""),
    "aarch64": ("llvm.aarch64.isb", "i32", "i32 15"),
}


def _definitions(target: Target) -> str:
    name, types, arguments = _RELAX.get(platform_of(target)[0], ("llvm.donothing", "", ""))
    relax = f"define internal void @relax() {{\n call void @{name}({arguments})\n ret void\n}}\n"
    return f"declare void @{name}({types})\n{relax}{polling.definitions(target)}"


PIECE = pieces.Piece("pool", os.path.dirname(__file__), ("pool.ll", "callbacks.ll"), _definitions)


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


@functools.cache
def callbacks() -> tuple[str, ...]:
    """What a kernel may need from `library`."""
    return (PRINT, *polling.names(host_target()))


@functools.cache
def library() -> Any:
    """The addresses in `pool.ll` and `callbacks.ll`. It starts no thread."""
    exports = (*SERVICES, "worker", "main_thread", *callbacks())
    loaded = pieces.load(PIECE, exports)
    main_thread = ctypes.c_uint64.from_address(loaded["main_thread"])
    main_thread.value = threading.main_thread().ident or 0
    system.after_fork(lambda: setattr(main_thread, "value", threading.get_ident()))
    return loaded


def _held_lock() -> int:
    lock: int = pieces.python_function("PyThread_allocate_lock", _POINTER)()
    pieces.python_function("PyThread_acquire_lock", ctypes.c_int, _POINTER, ctypes.c_int)(lock, 1)
    return lock


class ThreadPool:
    """Worker threads, which with the caller make `thread_count()`."""

    def __init__(self) -> None:
        count = thread_count()
        memory = pieces.immortal((ctypes.c_uint64 * (_CELL_WORDS * (count + 1)))())
        self.address = -(-ctypes.addressof(memory) // (8 * _CELL_WORDS)) * 8 * _CELL_WORDS
        cells = ((ctypes.c_uint64 * _CELL_WORDS) * count).from_address(self.address)
        cells[0][2] = _held_lock()
        start = pieces.python_function(
            "PyThread_start_new_thread", ctypes.c_long, _POINTER, _POINTER
        )
        for number in range(1, count):
            cells[number][1], cells[number][3] = _held_lock(), self.address
            if start(library()["worker"], ctypes.addressof(cells[number])) == -1:
                raise DeviceError(f"cannot start {count} threads. Set TREADLE_THREADS to fewer.")

    @contextlib.contextmanager
    def limited(self, threads: int) -> Iterator[None]:
        """Within the block, no launch has more threads. They must be at least two."""
        most = ctypes.c_uint64.from_address(self.address + 8)
        most.value = threads
        try:
            yield
        finally:
            most.value = 0


_pool: ThreadPool | None = None
_starting = threading.Lock()


def pool() -> ThreadPool:
    """This process's pool, started on first use."""
    global _pool
    if _pool is None:
        with _starting:
            _pool = _pool or ThreadPool()
    return _pool


def _forget() -> None:
    """A forked child has none of its parent's threads."""
    global _pool, _starting
    _pool, _starting = None, threading.Lock()
    thread_count.cache_clear()


system.after_fork(_forget)
