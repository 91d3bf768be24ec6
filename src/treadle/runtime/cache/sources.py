"""Identifies this copy of Treadle by its sources, so that any change to them is a new cache."""

import functools
import marshal
import os
import sys
import time
from collections.abc import Iterator

from treadle.capture.digests import blake2b, hex_digest

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
# Bytecode counts only outside `__pycache__`, where it stands in for sources that were left out.
_SUFFIXES = {"py", "pyc", "ll", "cl", "h", "cu", "cuh"}
_NO_PART_IN_KERNELS = {"__pycache__", "cli"}
_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_SECOND = 10**9

_IMPORTED_AT = time.time_ns()


def content_hash() -> str | None:
    """A hash of the sources' names and text, the same wherever and whenever they were installed.

    It is None if they cannot be read, or may not be what this process imported.
    """
    hasher = blake2b(digest_size=12)
    try:
        for name in _listed():
            descriptor = os.open(_PACKAGE + name, _READING)
            try:
                status = os.fstat(descriptor)
                text = os.read(descriptor, status.st_size)
            finally:
                os.close(descriptor)
            if _is_newer(status) or len(text) != status.st_size:
                return None
            hasher.update(b"\0%s\0" % os.fsencode(name))
            hasher.update(text.replace(b"\r", b"") if b"\r" in text else text)
    except OSError:
        return None
    return hasher.hexdigest() if _listed() else None


def stamp(is_fresh: bool = True) -> str | None:
    """A hash that changes whenever a source does, found without opening any.

    It rests on each file's change time, which no program can set back. It is None where that
    proves nothing: on Windows, in images and on file systems that keep only whole seconds, and
    after a change since or just before the import, when another could fall within the same tick.
    """
    if not (found := _statuses() if is_fresh else _statuses_since_import(len(sys.modules))):
        return None
    latest = max(status.st_ctime_ns for _, status in found)
    if os.name == "nt" or latest % _SECOND == 0 or latest > _IMPORTED_AT - _SECOND:
        return None
    facts = [(name, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in found]
    return hex_digest(marshal.dumps(facts, 0), 12)


def replaced() -> bool:
    """Whether Treadle was upgraded or edited under this process, which may now run a mixture."""
    found = _statuses_since_import(len(sys.modules))
    return found is None or any(_is_newer(status) for _, status in found)


def _statuses() -> list[tuple[str, os.stat_result]] | None:
    try:
        return [(name, os.stat(_PACKAGE + name)) for name in _listed()]
    except OSError:
        return None


@functools.lru_cache(maxsize=1)
def _statuses_since_import(imported_modules: int) -> list[tuple[str, os.stat_result]] | None:
    """New sources matter only once they are imported, so the answer holds until an import."""
    return _statuses()


def _is_newer(status: os.stat_result) -> bool:
    """A time in the future comes from another machine's clock, not from an edit."""
    return _IMPORTED_AT <= status.st_mtime_ns <= time.time_ns()


@functools.cache
def _listed() -> tuple[str, ...]:
    """A file that is added later matters only if one of these changes to import it."""
    return tuple(_files())


def _files(folder: str = "") -> Iterator[str]:
    """Paths within the package, spelled and ordered alike on every system."""
    for name in sorted(os.listdir(_PACKAGE + folder)):
        stem, dot, suffix = name.partition(".")
        if suffix in _SUFFIXES and stem:
            yield f"{folder}/{name}"
        elif not dot and name not in _NO_PART_IN_KERNELS:
            if os.path.isdir(f"{_PACKAGE}{folder}/{name}"):
                yield from _files(f"{folder}/{name}")
