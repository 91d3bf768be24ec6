"""Links object files into this process."""

import ctypes
import functools
import itertools
import sys
import threading
from collections.abc import Callable, Mapping, Sequence

from treadle.runtime import system
from treadle.runtime.native import toolchain
from treadle.runtime.native.llvm import call
from treadle.runtime.native.processors import host_target

# A linker keeps some kilobytes for each library that it has unloaded. So it is replaced now and
# then, and goes with the last of its libraries, each of which holds it.
_LIBRARIES_PER_LINKER = 64
_OBJECT_FILE, _THIS_PROCESS = 2, 3

_library_numbers = itertools.count()
# Any thread may drop a library, and must not wait for a compilation then.
_LINKING = threading.RLock()
for _lock in (_LINKING, toolchain.LOCK):  # A fork takes the last one first, as `load` does.
    system.hold_across_fork(_lock.acquire, _lock.release)


class _Input(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_uint8), ("data", ctypes.c_char_p), ("size", ctypes.c_size_t))


class _Symbol(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("address", ctypes.c_uint64))


class _Owner:
    """Of one of LLVM's objects, which it frees unless Python is exiting."""

    pointer = 0
    _dispose: str

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if self.pointer and not is_exiting():
            with _LINKING:
                call(self._dispose, self.pointer)


class _Linker(_Owner):
    _dispose = "LLJITDispose"


class Library(_Owner, dict[str, int]):
    """It maps each export to its address, and is unloaded when it is dropped."""

    _dispose = "LLJIT_Dylib_Tracker_Dispose"


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> _Linker:
    # JITLink puts an object's sections side by side. The default linker may put them further
    # apart than 32-bit offsets reach, and abort: CUDA's address reservations bring that about.
    # llvmlite has no JITLink on Windows, so code for Windows uses 64-bit addresses.
    linker, machine = _Linker(), toolchain.machine_for(host_target())
    linker.pointer = call("CreateLLJITCompiler", machine, False, sys.platform != "win32")
    return linker


def _symbols(addresses: Mapping[str, int]) -> ctypes.Array[_Symbol]:
    return (_Symbol * len(addresses))(*[_Symbol(n.encode(), at) for n, at in addresses.items()])


def load(code: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> Library:
    parts = [_Input(_OBJECT_FILE, code, len(code))]
    if sys.platform == "win32":
        from treadle.runtime.native import windows

        needed = set(windows.undefined_symbols(code)).difference(imports)
        imports = {**imports, **{name: windows.address(name) for name in needed}}
    else:
        parts.append(_Input(_THIS_PROCESS, b"", 0))
    library, number = Library(dict.fromkeys(exports, 0)), next(_library_numbers)
    inputs, given, found = (_Input * len(parts))(*parts), _symbols(imports), _symbols(library)
    tables = inputs, len(inputs), given, len(given), found, len(found)
    with toolchain.LOCK, _LINKING:
        linker = _linker(number // _LIBRARIES_PER_LINKER)
        library.pointer = call("LLJIT_Link", linker.pointer, b"library%d" % number, *tables)
    library.update({symbol.name.decode(): symbol.address for symbol in found})
    return library
