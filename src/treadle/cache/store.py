"""A folder of checksummed files, each written atomically. It is never why a kernel fails."""

import contextlib
import functools
import hashlib
import os
import sys
import warnings
from collections.abc import Callable

_MAGIC = b"treadle1"
_CHECKSUM_BYTES = 16

_warned: set[str] = set()


def digest(content: object) -> str:
    """A file name for anything whose `repr` is the same in every process."""
    return hashlib.blake2b(repr(content).encode(), digest_size=12).hexdigest()


@functools.cache
def own_version() -> str:
    """A hash of Treadle's own sources, so that any change to the compiler is a new cache."""
    root = os.path.dirname(os.path.dirname(__file__))
    hasher = hashlib.blake2b(digest_size=12)
    for folder, inner, names in os.walk(root):
        inner[:] = sorted(name for name in inner if name != "__pycache__")
        for name in sorted(names):
            if name.endswith((".py", ".ll")):
                with open(os.path.join(folder, name), "rb") as file:
                    hasher.update(file.read())
    return hasher.hexdigest()


def folder() -> str:
    """`TREADLE_CACHE_DIR`, or the platform's place for a user's caches."""
    chosen = os.environ.get("TREADLE_CACHE_DIR")
    if chosen:
        return chosen
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or os.path.expanduser("~")
    elif sys.platform == "darwin":
        base = os.path.expanduser("~/Library/Caches")
    else:
        base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(base, "treadle")


def _warn_once(root: str, problem: str) -> None:
    if root not in _warned:
        _warned.add(root)
        warnings.warn(
            f"Treadle cannot use its cache folder {root}: {problem}. Kernels will be compiled "
            "again in each process; set TREADLE_CACHE_DIR to a private folder.",
            RuntimeWarning,
            stacklevel=2,
        )


def _trusted_root() -> str | None:
    """The cache holds machine code, so a folder that another user can write to is not used."""
    root = folder()
    if root.startswith("~"):
        _warn_once(root, "there is no home folder")
        return None
    with contextlib.suppress(OSError):
        status = os.stat(root)
        if hasattr(os, "getuid") and (
            status.st_uid not in (0, os.getuid()) or status.st_mode & 0o002
        ):
            _warn_once(root, "other users can write to it")
            return None
    return root


def _checksum(group: str, name: str, content: bytes) -> bytes:
    """Covers the entry's place too, so a file copied over another is noticed."""
    return hashlib.blake2b(
        f"{group}/{name}/".encode() + content, digest_size=_CHECKSUM_BYTES
    ).digest()


def names(group: str) -> list[str]:
    """The entries in a group."""
    root = _trusted_root()
    try:
        return (
            []
            if root is None
            else [n for n in os.listdir(os.path.join(root, group)) if "." not in n]
        )
    except OSError:
        return []


def read(group: str, name: str) -> bytes | None:
    """An entry's content, or None if it is missing or damaged."""
    root = _trusted_root()
    if root is None:
        return None
    try:
        with open(os.path.join(root, group, name), "rb") as file:
            header, content = file.read(len(_MAGIC) + _CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    return content if header == _MAGIC + _checksum(group, name, content) else None


def write(group: str, name: str, content: bytes) -> None:
    """Add or replace an entry. Readers see all of it or none."""
    root = _trusted_root()
    if root is None:
        return
    path = os.path.join(root, group, name)
    temporary = f"{path}.{os.urandom(8).hex()}"
    try:
        os.makedirs(root, 0o700, exist_ok=True)
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with open(temporary, "xb") as file:
            file.write(_MAGIC + _checksum(group, name, content) + content)
        os.replace(temporary, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.remove(temporary)
        _warn_once(root, error.strerror or str(error))


def remember(group: str, identity: object, build: Callable[[], bytes]) -> bytes:
    """What `build` gives, from the cache if it has been built for this identity before."""
    name = digest((own_version(), identity))
    content = read(group, name)
    if content is None:
        content = build()
        write(group, name, content)
    return content
