"""Keeps the cache within its size, and lists or clears it. A cache hit never imports this.

A write does not measure the cache. It adds its size to a tally, and once an eighth of the limit
has been tallied, one writer sweeps: it evicts the least recently used entries until there is
room for the next eighth. Only files of Treadle's naming in sealed folders are ever removed.
"""

import contextlib
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator

from treadle.runtime.cache.files import (
    HEADER_BYTES,
    LABEL_BYTES,
    SUFFIX,
    VERSIONS,
    open_private,
    sealed,
)
from treadle.runtime.cache.trust import objection
from treadle.tuples import NamedTuple

DEFAULT_LIMIT = 256 << 20
# One byte is appended to it for each block written, so its length is the count.
TALLY = ".treadle-tally"

_BLOCK = 4096
_SWEEPS_TO_FILL = 8
# No live writer takes this long, even by the clock of another machine.
_ABANDONED_SECONDS = 3600


class File(NamedTuple):
    """An entry, or a file that a writer has not finished."""

    used: float
    path: str
    size: int  # its footprint
    finished: bool


def size_limit() -> int:
    """`TREADLE_CACHE_SIZE` in bytes. Raises `ValueError` if it is not a size."""
    text = os.environ.get("TREADLE_CACHE_SIZE", "").strip()
    if not text:
        return DEFAULT_LIMIT
    size = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]{1,18})?) *(?:([KMGT])I?)?B?", text.upper())
    if size is None:
        raise ValueError(f"TREADLE_CACHE_SIZE must be a size such as 500M or 2G, not {text!r:.80}")
    return int(float(size[1]) * (1 << 10 * " KMGT".index(size[2] or " ")))


def footprint(length: int) -> int:
    """The space that a file takes: whole blocks, and one more, as most have a folder each."""
    return (-(-length // _BLOCK) + 1) * _BLOCK


def make_room(root: str, size: int, limit: int) -> None:
    """Account for a write of `size`, and sweep if it is time to."""
    path, allowance = os.path.join(root, TALLY), limit // _SWEEPS_TO_FILL
    with open(path, "ab", buffering=0, opener=open_private) as tally:
        tally.write(bytes(size // _BLOCK))
        due = tally.tell() * _BLOCK > allowance
    if due:
        try:
            os.remove(path)
        except OSError:  # Of several writers, the one that removes the tally sweeps.
            return
        sweep(root, max(0, limit - allowance - size))


def sweep(root: str, target: int) -> None:
    """Remove abandoned files, the least recently used entries beyond `target`, and bare folders."""
    folders = list(_folders(root))
    contents = {folder: list(_files_in(folder)) for folder in folders}
    abandoned, total, doomed = time.time() - _ABANDONED_SECONDS, 0, []
    for file in sorted((file for found in contents.values() for file in found), reverse=True):
        if file.finished or file.used >= abandoned:
            total += file.size
        if total > target if file.finished else file.used < abandoned:
            doomed.append(file)
    _remove(doomed)
    gone = set(doomed)
    _remove_if_empty(folder for folder in folders if gone.issuperset(contents[folder]))


def clear(root: str) -> list[File]:
    """Remove all that is Treadle's, and return what went. A writer at work starts again."""
    removed = _remove(files(root))
    _remove_if_empty(_folders(root))
    for name in (TALLY, VERSIONS):
        with contextlib.suppress(OSError):
            os.remove(os.path.join(root, name))
    return removed


def files(root: str) -> list[File]:
    """Treadle's files, most recently used first."""
    return sorted((file for folder in _folders(root) for file in _files_in(folder)), reverse=True)


def objections(root: str) -> list[str]:
    """Why some of Treadle's folders within the cache are not used."""
    return [problem for _, problem in _sealed_folders(root) if problem is not None]


def label(file: File) -> str:
    """What an entry was written with, made safe to print."""
    try:
        with open(file.path, "rb", opener=open_private) as opened:
            start = opened.read(HEADER_BYTES + LABEL_BYTES + 1)
    except OSError:
        return ""
    line = start[HEADER_BYTES:].partition(b"\n")[0].decode(errors="ignore")
    return "".join(filter(str.isprintable, line))


def _listed(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _folders(root: str) -> Iterator[str]:
    """One that others can write to is left alone: its files could turn into anything."""
    return (path for path, problem in _sealed_folders(root) if problem is None)


def _sealed_folders(root: str) -> Iterator[tuple[str, str | None]]:
    for name in _listed(root):
        if name == sealed(name.rpartition("-")[0]):
            path = os.path.join(root, name)
            try:
                status = os.lstat(path)
            except OSError:
                continue
            yield path, objection(path, status)


def _files_in(folder: str) -> Iterator[File]:
    for name in _listed(folder):
        _, suffix, rest = name.rpartition(SUFFIX)
        if suffix and (not rest or re.fullmatch(r"\.[0-9a-f]{16}", rest)):
            path = os.path.join(folder, name)
            try:
                status = os.lstat(path)
            except OSError:
                continue
            if stat.S_ISREG(status.st_mode):
                yield File(status.st_mtime, path, footprint(status.st_size), not rest)


def _remove(doomed: Iterable[File]) -> list[File]:
    removed = []
    for file in doomed:
        with contextlib.suppress(OSError):
            os.remove(file.path)
            removed.append(file)
    return removed


def _remove_if_empty(folders: Iterable[str]) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            os.rmdir(folder)
