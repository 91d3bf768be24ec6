"""The runtime's own native pieces: built from LLVM IR, cached, and linked against CPython."""

import ctypes
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from treadle.compiler.job import RAISED, RECORD_WORDS, Target
from treadle.runtime.cache import bundles, store
from treadle.runtime.native import llvm, loader, platforms, toolchain
from treadle.runtime.native.processors import host_target, runs_here
from treadle.tuples import NamedTuple

_Object = TypeVar("_Object")


class Piece(NamedTuple):
    """Files of LLVM IR, and a function that gives the rest of their text for a target."""

    name: str
    folder: str
    files: tuple[str, ...]
    definitions: Callable[[Target], str] | None = None

    def source(self) -> str:
        texts = []
        for name in self.files:
            with open(os.path.join(self.folder, name), encoding="ascii") as file:
                texts.append(file.read())
        return "".join(texts)


def build(piece: Piece, target: Target) -> bytes:
    text = piece.source() + f"attributes #0 = {{ nounwind {platforms.stack_probe(target)} }}\n"
    text += piece.definitions(target) if piece.definitions else ""
    long_mask = 2**32 - 1 if platforms.is_windows(target) else -1  # The bits of C's `long`.
    constants = {"RAISED": RAISED, "RECORD_WORDS": RECORD_WORDS, "LONG_MASK": long_mask}
    for constant, number in constants.items():
        text = text.replace(constant, str(number))
    return toolchain.generate(target, text, ("AlwaysInliner",), assembly=False)


def load(piece: Piece, exports: Sequence[str], others: Mapping[str, int] | None = None) -> Any:
    """A library that is never unloaded: threads and finalizers may use it while Python exits.

    `others` are the addresses of what it needs from other pieces.
    """
    target = host_target()

    def compile_now() -> bytes:
        what = f"the runtime's `{piece.name}` code"
        toolchain.permit_compiling(what, "no bundle or cache holds it")
        return build(piece, target)

    code = bundles.find_piece("runtime", piece.name, runs_here) or store.remember(
        "runtime", (piece.name, target, llvm.llvmlite_version()), compile_now
    )
    declared = (line for line in piece.source().splitlines() if line.startswith("declare"))
    names = (line.partition("@")[2].partition("(")[0] for line in declared)
    imports = {name: python_address(name) for name in names if "Py" in name}
    return immortal(loader.load(code, exports, imports | {**(others or {})}))


def immortal(value: _Object) -> _Object:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


@functools.cache
def python_address(name: str) -> int:
    """The address of a function of CPython's C API."""
    return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0


@functools.cache
def python_function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))
