"""Loads the runtime in `host.ll`, and runs a `tr.jit` function on it."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle.backends.cpu import pool
from treadle.backends.cpu.program import CpuProgram
from treadle.compiler.job import NATIVE_SESSION, RECORD_WORDS, Geometry, Interface, Target
from treadle.compiler.requests import OFFLOAD, RUNTIME_CALLS
from treadle.runtime import requests
from treadle.runtime.devices import Host
from treadle.runtime.native import pieces
from treadle.runtime.native.platforms import platform_of
from treadle.runtime.tensors import tensor_behind

if TYPE_CHECKING:
    from treadle.runtime.stubs.guards import Guards

_CALLS = tuple(f"treadle_{name}" for name in sorted({*RUNTIME_CALLS, "enter", "leave"} - {OFFLOAD}))
# Places in the table of NumPy's C API, and the words of an ndarray after its header.
_NUMPY = {"array_type": 2, "new_scalar": 60, "new_array": 94, "set_base": 282}
_FIELDS = {"data_field": 0, "flags_field": 6}

# As NumPy does, it asks Linux for huge pages under an array of 4 MB or more.
_HUGE_PAGES = """
  %large = icmp uge i64 %size, 4194304
  br i1 %large, label %ask, label %done
ask:
  %inside = getelementptr i8, ptr %memory, i64 65536
  %page = call ptr @llvm.ptrmask.p0.i64(ptr %inside, i64 -65536)
  %length = sub i64 %size, 65536
  call i32 @madvise(ptr %page, i64 %length, i32 14)
  br label %done
done:
"""


def _definitions(target: Target) -> str:
    body = _HUGE_PAGES if platform_of(target)[1] == "linux" else ""
    advise = (
        f"define internal void @advise(ptr %memory, i64 %size) nounwind {{{body} ret void\n}}\n"
    )
    return f"declare i32 @madvise(ptr, i64, i32)\n{advise}"


PIECE = pieces.Piece(
    "host", os.path.dirname(__file__), ("host.ll", "heap.ll", "boxing.ll"), _definitions
)
OFFLOADING = pieces.Piece("offload", os.path.dirname(__file__), ("offload.ll",))


def _services() -> dict[str, int]:
    return {name: pool.library()[name] for name in pool.SERVICES}


@functools.cache
def _offloading() -> Any:
    return pieces.load(OFFLOADING, ("treadle_offload",), _services())


@functools.cache
def library() -> Any:
    loaded = pieces.load(
        PIECE, ("run_function", "blas_time", *_CALLS, *_NUMPY, *_FIELDS), _services()
    )
    contents = pieces.python_function(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_uint64), ctypes.py_object, ctypes.c_char_p
    )
    table = contents(np._core.multiarray._ARRAY_API, None)  # type: ignore[attr-defined]
    words = {name: table[place] for name, place in _NUMPY.items()}
    words |= {name: object.__basicsize__ + 8 * place for name, place in _FIELDS.items()}
    for name, word in words.items():
        ctypes.c_uint64.from_address(loaded[name]).value = word
    return loaded


class CpuFunction(CpuProgram):
    """In place of a stream it takes an empty list, which then ends with any result."""

    def __init__(
        self, cpu: Host, name: str, geometry: Geometry, interface: Interface, code: bytes
    ) -> None:
        super().__init__(cpu, name, geometry, interface, code)
        assert interface.host is not None
        blas_time = ctypes.c_int64.from_address(library()["blas_time"])
        self._tables = (
            requests.server(interface.host.requests, blas_time),
            *map(requests.dtype_from, interface.host.dtypes),
            *map(sys.intern, interface.host.names),
        )

    def _further_imports(self) -> dict[str, int]:
        own = {name: library()[name] for name in _CALLS}
        is_offloaded = NATIVE_SESSION in self.interface.slots
        return own | ({"treadle_offload": _offloading()["treadle_offload"]} if is_offloaded else {})

    def schedule(self, extents: tuple[int, ...]) -> tuple[int, ...]:
        threads = 1 if NATIVE_SESSION in self.interface.slots else pool.thread_count()
        workers = pool.pool().address if threads > 1 else 0
        return library()["run_function"], self._address, workers, threads, id(self._tables)

    def launch(
        self, values: list[Any], extents: tuple[int, ...], stream: object, names: Sequence[str]
    ) -> None:
        self._run(values, extents, {}, (*self.schedule(extents), id(stream)))

    def suits_a_stub(self, values: list[Any]) -> bool:
        """A stub makes no view of a tensor, which a result might need as its base."""
        objects = (values[slot.read] for slot in self.interface.slots if slot.part == "object")
        return all(tensor_behind(each) is None for each in objects)

    def emit_launch(
        self, guards: "Guards", data: int, scheduled: Callable[[int], int], stream: object
    ) -> None:
        from treadle.runtime.stubs.assembler import STREAM

        if self.prints:
            printer = functools.partial(self._print, self.sources(guards.values))
            guards.code.emit("move", guards.code.helper(printer), into=data + RECORD_WORDS - 1)
        self._emit_call(guards, data, [*map(scheduled, range(5)), STREAM])
