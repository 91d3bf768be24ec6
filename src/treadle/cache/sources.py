"""Identifies this copy of Treadle by its sources, so that any change to them is a new cache."""

import functools
import hashlib
import os
import sys
import time
from collections.abc import Iterator

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
# Bytecode counts only outside `__pycache__`, where it stands in for sources that were left out.
_SUFFIXES = {"py", "pyc", "ll", "h", "cu", "cuh"}
_NO_PART_IN_KERNELS = {"__pycache__", "cli"}
_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0)

_IMPORTED_AT = time.time_ns()


@functools.cache
def own_version() -> str:
    """A hash of the names and text of the sources, wherever and whenever they were installed.

    It reads them all, since a file can change and keep its size and times. If they cannot be
    read, or may not be what this process imported, it is a name that no other process has.
    """
    parts = []
    try:
        for name in _files():
            descriptor = os.open(_PACKAGE + name, _READING)
            try:
                status = os.fstat(descriptor)
                text = os.read(descriptor, status.st_size)
            finally:
                os.close(descriptor)
            if _is_newer(status) or len(text) != status.st_size:
                return os.urandom(12).hex()
            parts += [os.fsencode(name), text.replace(b"\r", b"")]
    except OSError:
        parts = []
    return hashlib.blake2b(b"\0".join(parts) or os.urandom(16), digest_size=12).hexdigest()


def replaced() -> bool:
    """Whether Treadle was upgraded or edited under this process, which may now run a mixture."""
    return _replaced_by_now(len(sys.modules))


@functools.lru_cache(maxsize=1)
def _replaced_by_now(imported_modules: int) -> bool:
    """New sources matter only once they are imported, so the answer holds until an import."""
    try:
        return any(_is_newer(os.stat(_PACKAGE + name)) for name in _files())
    except OSError:
        return True


def _is_newer(status: os.stat_result) -> bool:
    """A time in the future comes from another machine's clock, not from an edit."""
    return _IMPORTED_AT <= status.st_mtime_ns <= time.time_ns()


def _files(folder: str = "") -> Iterator[str]:
    """Paths within the package, spelled and ordered alike on every system."""
    for name in sorted(os.listdir(_PACKAGE + folder)):
        stem, dot, suffix = name.partition(".")
        if suffix in _SUFFIXES and stem:
            yield f"{folder}/{name}"
        elif not dot and name not in _NO_PART_IN_KERNELS:
            if os.path.isdir(f"{_PACKAGE}{folder}/{name}"):
                yield from _files(f"{folder}/{name}")
