"""Links object files into this process."""

import ctypes
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from treadle.targets import toolchain
from treadle.targets.names import host_target

_library_numbers = itertools.count()


@functools.cache
def _linker() -> Any:
    # JITLink puts an object's sections side by side. The default linker may put them further
    # apart than 32-bit offsets reach, and abort: CUDA's address reservations bring that about.
    machine = toolchain.new_machine(host_target())
    linker = toolchain.binding().create_lljit_compiler(machine, use_jit_link=True)
    # Never torn down: threads may still be in its code when Python exits.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(linker))
    return linker


def load(code: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> Any:
    """A library that maps each export to its address, and is unloaded when it is dropped."""
    with toolchain.LOCK:
        builder = toolchain.binding().JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        return builder.link(_linker(), f"library{next(_library_numbers)}")
