"""Keeps the text of users' files as Python loaded them, since they may be edited afterwards.

Nothing here is trusted: `source.py` proves which text a function came from.
"""

import contextlib
import functools
import linecache
import os
import sys
import types
from collections.abc import Iterator, Mapping
from importlib.machinery import SourceFileLoader
from typing import Any, TypeAlias

from treadle.capture import notebooks
from treadle.capture.digests import hex_digest
from treadle.capture.fingerprints import is_versioned
from treadle.capture.generated import register_text

# A file stays in bytes, so that Python's parser decodes it as it did for the import.
Text: TypeAlias = bytes | str

_STANDARD_LIBRARY = os.path.dirname(contextlib.__file__) + os.sep

# Each version of each file, oldest first.
_KEPT: dict[str, dict[Text, None]] = {}
_STAMPS: dict[str, tuple[int, int]] = {}
# Reading all installed packages would slow every import, so only those that define kernels are.
_PACKAGES_WITH_KERNELS: set[str] = set()


def keep(file: str, text: Text) -> None:
    _KEPT.setdefault(file, {})[text] = None


def watch_imports() -> None:
    """Keep the text of users' modules: those imported so far, and each later one as it loads.

    Any function may yet be passed to a kernel. Python reports a load only to an audit hook, which
    would slow the whole process, so this listens in on the loader's look at the file's time.
    """
    path_stats = SourceFileLoader.path_stats

    @functools.wraps(path_stats)
    def keeping(self: SourceFileLoader, path: str) -> Mapping[str, Any]:
        if _is_users(getattr(self, "name", None), path):
            _keep_file(path)
        return path_stats(self, path)

    _keep_modules()  # First, so that nothing that `keeping` uses is left to be imported lazily.
    SourceFileLoader.path_stats = keeping  # type: ignore[method-assign]


def keep_for_kernel(function: types.FunctionType) -> None:
    """Keep a kernel's file, however that was run, and any module that may hold its helpers."""
    file, namespace = function.__code__.co_filename, function.__globals__
    module = str(namespace.get("__name__"))
    if not is_versioned(module) and not file.startswith("<"):
        _keep_file(file, namespace)
        if not _is_users(module, file):
            _PACKAGES_WITH_KERNELS.add(module.partition(".")[0])
        _keep_modules(len(sys.modules), len(_PACKAGES_WITH_KERNELS))


def _is_users(module: object, file: str) -> bool:
    if "-packages" in file or file.startswith(_STANDARD_LIBRARY):
        return str(module).partition(".")[0] in _PACKAGES_WITH_KERNELS
    return not is_versioned(module)


@functools.lru_cache(maxsize=1)
def _keep_modules(*counts: int) -> None:
    """Those that no loader was seen to load. There can be no more until one of `counts` changes."""
    for name, module in sys.modules.copy().items():
        if issubclass(type(module), types.ModuleType):
            namespace = object.__getattribute__(module, "__dict__")  # A lazy module stays lazy.
            file = namespace.get("__file__")
            if isinstance(file, str) and _is_users(name, file) and file not in _STAMPS:
                if file.endswith(".py"):
                    _keep_file(file, namespace)


def _keep_file(file: str, namespace: Mapping[str, Any] = {}) -> None:
    try:
        status = os.stat(file)
        stamp = (status.st_mtime_ns, status.st_size)
    except (OSError, ValueError):  # It may be in an archive.
        stamp = (0, 0)
    if _STAMPS.get(file) != stamp and (text := _read(file, namespace)):
        keep(file, text)
        _STAMPS[file] = stamp


def _read(file: str, namespace: Mapping[str, Any]) -> bytes:
    """What a file holds now, on disk or in the archive that its module came from."""
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(file):  # A script may have come through a pipe, which would block.
            with open(file, "rb", buffering=0) as opened:
                return opened.readall()
    # zipimport raises all sorts of things if its archive has been replaced.
    with contextlib.suppress(Exception):
        if not os.path.exists(file):
            return bytes(namespace["__loader__"].get_data(file))
    return b""


def versions(file: str, namespace: dict[str, Any] | None = None) -> Iterator[Text]:
    """Each text that code with this file name may have come from, the likeliest first."""
    return filter(None, _versions(file, namespace))


def _versions(file: str, namespace: dict[str, Any] | None) -> Iterator[Text]:
    yield from reversed(_KEPT.get(file, {}).copy())
    yield _read(file, namespace or {})
    with contextlib.suppress(SyntaxError, UnicodeDecodeError):  # zipimport assumes UTF-8.
        yield "".join(linecache.getlines(file, namespace))
    yield from notebooks.typed_texts(file)


def behind(function: types.FunctionType) -> Iterator[tuple[str, Text]]:
    """Each file and text that may hold a function."""
    register_text(function)
    named, namespace = function.__code__.co_filename, function.__globals__
    # Reloaders, and bytecode that was compiled elsewhere, may not name the module's own file.
    for file in dict.fromkeys((named, namespace.get("__file__"))):
        if isinstance(file, str):
            yield from ((file, text) for text in versions(file, namespace))
    if text := notebooks.reloaded_text(namespace.get("__name__")):
        yield namespace.get("__file__", named), text
    yield from ((named, text) for text in notebooks.timed_texts(named))


def as_bytes(text: Text) -> bytes:
    return text if isinstance(text, bytes) else text.encode(errors="replace")


def digest_of_lines(text: Text, first: int, count: int) -> str:
    """A hash of some lines, whatever their ends."""
    lines = as_bytes(text).splitlines()[first - 1 : first - 1 + count]
    return hex_digest(b"\n".join(lines))
