"""A folder of checksummed files, each written atomically. It is never why a kernel fails.

An entry is `<folder>/<group>-<seal>/<name>.entry`. The seal is a hash of the group's name, by
which upkeep tells Treadle's folders from whatever else is there. Nothing is locked, since locks
are unreliable on shared file systems: any file may vanish at any time, and that is only a miss.
"""

import contextlib
import errno
import functools
import os
import stat
import sys
import warnings
from collections.abc import Callable

from treadle.capture.digests import blake2b
from treadle.runtime.cache import sources
from treadle.runtime.cache.files import (
    CHECKSUM_BYTES,
    HEADER_BYTES,
    LABEL_BYTES,
    MARK,
    SUFFIX,
    VERSIONS,
    open_private,
    sealed,
)
from treadle.runtime.cache.files import digest as digest
from treadle.runtime.cache.trust import objection

_VERSIONS_KEPT = 32

_ATTEMPTS = 3

_warned: set[str] = set()
# A version to note. It waits for a write, so that a process that only hits changes no file.
_unsaved: list[str] = []


class _UntrustedError(OSError):
    """The cache holds machine code, so a place that another user can write to is not used."""


@functools.cache
def own_version() -> str:
    """A hash of Treadle's own sources. If they are in doubt, a name that no other process has."""
    notes = _version_notes()
    stamp = sources.stamp() if notes else None
    for note in notes if stamp else ():
        version = note.partition("-")[0]
        if note == _note(version, stamp):
            return version
    hashed = sources.content_hash()
    if hashed:
        _unsaved.append(hashed)
    return hashed or os.urandom(12).hex()


def _note(version: str, stamp: str | None) -> str:
    """It vouches for itself, so a torn or damaged one matches no stamp."""
    return f"{version}-{digest((version, stamp))}"


def _version_notes() -> list[str]:
    try:
        return _read_trusted(os.path.join(trusted_root(), VERSIONS)).decode("latin-1").split()
    except OSError:
        return []


def _save_version_note(root: str) -> None:
    with contextlib.suppress(OSError, IndexError):  # Mostly there is none to save.
        version, stamp = _unsaved.pop(), sources.stamp(is_fresh=False)
        if stamp:  # So no source has changed since the import, which came before the hashing.
            notes = list(dict.fromkeys([_note(version, stamp), *_version_notes()]))
            with open(os.path.join(root, VERSIONS), "wb", opener=open_private) as file:
                file.write("\n".join(notes[:_VERSIONS_KEPT]).encode("latin-1"))


def folder() -> str:
    """`TREADLE_CACHE_DIR`, or the platform's place for a user's caches."""
    chosen = os.environ.get("TREADLE_CACHE_DIR")
    if chosen:
        return os.path.expanduser(chosen)
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or os.path.expanduser("~")
    elif sys.platform == "darwin":
        base = os.path.expanduser("~/Library/Caches")
    else:
        base = os.environ.get("XDG_CACHE_HOME", "")
        base = base if os.path.isabs(base) else os.path.expanduser("~/.cache")
    return os.path.join(base, "treadle")


def _require_trust(path: str, status: os.stat_result) -> None:
    problem = objection(path, status)
    if problem is not None:
        raise _UntrustedError(problem)


def trusted_root(create: bool = False) -> str:
    """The cache folder. Raises `OSError` if it is missing or must not be used."""
    root = folder()
    if root.startswith("~"):
        raise _UntrustedError("there is no home folder")
    if create and not os.path.lexists(root):
        os.makedirs(root, 0o700, exist_ok=True)
    _require_trust(root, os.stat(root))
    return root


def _trusted_group(root: str, group: str, create: bool = False) -> str:
    path = os.path.join(root, sealed(group))
    if create:
        with contextlib.suppress(FileExistsError):
            os.mkdir(path, 0o700)
    _require_trust(path, os.lstat(path))
    return path


def _read_trusted(path: str) -> bytes:
    """Judging the open file defeats a folder that was swapped after it was looked at."""
    with open(path, "rb", buffering=0, opener=open_private) as file:
        status = os.fstat(file.fileno())
        _require_trust(path, status)
        return file.readall() if stat.S_ISREG(status.st_mode) else b""


def _warn_once(subject: str, message: str) -> None:
    if subject in _warned:
        return
    _warned.add(subject)
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    except RuntimeWarning:  # Warnings are errors, but the kernel is still to run.
        warnings.showwarning(message, RuntimeWarning, __file__, 0, line="")


def _give_up(error: OSError) -> None:
    _warn_once(
        folder(),
        f"Treadle cannot use its cache folder {folder()}: {error.strerror or error}. Kernels will "
        "be compiled again in each process; set TREADLE_CACHE_DIR to a private folder.",
    )


def _header(group: str, name: str, rest: bytes) -> bytes:
    """The checksum covers the entry's place too, so a file copied over another is noticed."""
    hasher = blake2b(f"{group}/{name}/".encode(), digest_size=CHECKSUM_BYTES)
    hasher.update(rest)
    return MARK + hasher.digest()


def names(group: str) -> list[str]:
    """The entries in a group."""
    try:
        found = os.listdir(_trusted_group(trusted_root(), group))
    except OSError:  # If it matters, the write that follows the miss says so.
        return []
    return [name.removesuffix(SUFFIX) for name in found if name.endswith(SUFFIX)]


def read(group: str, name: str) -> bytes | None:
    """An entry's content, or None if it is missing, damaged or not to be trusted."""
    try:
        path = os.path.join(_trusted_group(trusted_root(), group), name + SUFFIX)
        whole = _read_trusted(path)
    except OSError:
        return None
    rest = whole[HEADER_BYTES:]
    if whole[:HEADER_BYTES] != _header(group, name, rest):
        return None
    with contextlib.suppress(OSError):  # A read-only cache still hits.
        os.utime(path)  # The time of last use. Access times are often not kept.
    return rest.partition(b"\n")[2]


def write(group: str, name: str, content: bytes, label: str = "") -> None:
    """Add or replace an entry. Readers see all of it or none. `label` is for `cache list`."""
    from treadle.runtime.cache import upkeep

    try:
        limit = upkeep.size_limit()
    except ValueError as error:
        limit = upkeep.DEFAULT_LIMIT
        _warn_once("TREADLE_CACHE_SIZE", f"{error}. Treadle uses its default.")
    line = " ".join(label.split()).encode(errors="replace")[:LABEL_BYTES]
    rest = line + b"\n" + content
    size = upkeep.footprint(HEADER_BYTES + len(rest))
    if size > limit or sources.replaced():
        return
    try:
        for _ in range(_ATTEMPTS):
            root = trusted_root(create=True)
            try:
                # First, so that it counts what a killed writer leaves behind.
                upkeep.make_room(root, size, limit)
                _save_version_note(root)
                path = os.path.join(_trusted_group(root, group, create=True), name + SUFFIX)
                return _replace(path, _header(group, name, rest) + rest)
            except OSError as error:  # Another process may just have removed a folder.
                if error.errno not in (errno.ENOENT, errno.ESTALE):
                    raise
    except OSError as error:
        _give_up(error)


def _replace(path: str, whole: bytes) -> None:
    """Without `fsync`: what a power cut leaves of an entry fails its checksum."""
    temporary = f"{path}.{os.urandom(8).hex()}"
    try:
        with open(temporary, "xb", opener=open_private) as file:
            file.write(whole)
        os.replace(temporary, path)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.remove(temporary)
        # Windows refuses to replace a file that another process is reading.
        if not (os.name == "nt" and isinstance(error, PermissionError) and os.path.exists(path)):
            raise


def remember(group: str, identity: object, build: Callable[[], bytes]) -> bytes:
    """What `build` gives, from the cache if it has been built for this identity before."""
    name = digest((own_version(), identity))
    content = read(group, name)
    if content is None:
        content = build()
        write(group, name, content, group)
    return content
