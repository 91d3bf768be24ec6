"""Stores compiled kernels, and finds the one whose reads still hold.

A job's entries share a group. Each is named `<paths>-<fingerprints>`, so a lookup opens one entry
for each set of paths, follows them, and then knows the name of the entry that can match. Code that
assumes something of its launches has a third part to its name, and there may be several such.

An entry also quotes the source that it was compiled from. A function whose source is gone cannot be
compiled, so it must not hit either, or a program would work only until its cache was cleared.
"""

import json
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from treadle.capture import texts
from treadle.capture.reads import Read, followed, refresh, replay
from treadle.compiler.job import Interface, Job
from treadle.runtime.cache import store
from treadle.tuples import NamedTuple

# Whether code suits the values that its reads have found.
Suits: TypeAlias = Callable[[Interface, Sequence[Any]], bool]


class Entry(NamedTuple):
    """A compiled kernel: an object file or a cubin, and how to call it."""

    interface: Interface
    code: bytes


class _Quote(NamedTuple):
    """The lines of a function that was inlined."""

    read: int
    length: int
    digest: str

    def is_at_hand(self, function: types.FunctionType) -> bool:
        """The same lines in the same place spare parsing the file."""
        code = function.__code__
        for file, text in texts.behind(function):
            found = texts.digest_of_lines(text, code.co_firstlineno, self.length)
            if (file, found) == (code.co_filename, self.digest):
                return True
        from treadle.capture.source import NoSourceError, source_of

        try:
            return len(source_of(function).lines) == self.length
        except NoSourceError:
            return False


def _quotes(reads: Sequence[Read], roots: Sequence[Any]) -> list[_Quote]:
    from treadle.capture.source import SOURCES

    quotes: dict[int, _Quote] = {}
    for position, (found, value) in enumerate(followed(reads, roots)):
        if found.kind == "function" and (source := SOURCES.get(value.__code__)):
            quotes.setdefault(id(source), _Quote(position, len(source.lines), source.digest))
    return list(quotes.values())


def versions(tools: object) -> dict[str, str]:
    """What counts by version. `tools` are those that turn IR into a device's code."""
    return {
        "Treadle": store.own_version(),
        "NumPy": np.__version__,
        "Python": "{}.{}".format(*sys.version_info) + ("" if __debug__ else " -O"),
        "llvmlite or the driver": str(tools),
    }


def group_of(job: Job, tools: object) -> str:
    return store.digest((job.key, versions(tools)))


def name_of(reads: Sequence[Read]) -> str:
    paths = store.digest([read[:-1] for read in reads])
    return f"{paths}-{store.digest([read.found for read in reads])}"


def save(group: str, entry: Entry, roots: Sequence[Any], label: str) -> None:
    quotes = _quotes(entry.interface.reads, roots)
    description = json.dumps([entry.interface, quotes], separators=(",", ":")).encode()
    name, sharing = name_of(entry.interface.reads), entry.interface.sharing
    if any(terms := (sharing.assumptions, sharing.overlaps, sharing.wary, sharing.apart)):
        name += "-" + store.digest(terms)
    store.write(group, name, description + b"\n" + entry.code, label)


def tuples(item: Any) -> Any:
    """What was saved as JSON, with its lists as tuples again."""
    return tuple(map(tuples, item)) if isinstance(item, list) else item


class _Stored(NamedTuple):
    entry: Entry
    quotes: list[_Quote]


def _open(group: str, name: str) -> _Stored | None:
    content = store.read(group, name)
    if content is None:
        return None
    description, _, code = content.partition(b"\n")
    interface, quotes = tuples(json.loads(description))
    return _Stored(Entry(Interface.from_fields(interface), code), list(map(_Quote._make, quotes)))


def _one_for_each_set_of_paths(group: str, names: list[str]) -> Iterator[tuple[str, _Stored]]:
    seen = set()
    for name in names:
        paths = name.partition("-")[0]
        stored = None if paths in seen else _open(group, name)
        if stored is not None:
            seen.add(paths)
            yield name, stored


def find(group: str, roots: Sequence[Any], suits: Suits) -> Entry | None:
    """An entry that is right for these values. Those with assumptions come first."""
    names = sorted(store.names(group), reverse=True)
    for sampled, sample in _one_for_each_set_of_paths(group, names):
        wanted = name_of(tuple(refresh(sample.entry.interface.reads, roots)))
        for name in (name for name in names if name.startswith(wanted)):
            stored = sample if name == sampled else _open(group, name)
            values = stored and replay(stored.entry.interface.reads, roots)
            if stored and values and suits(stored.entry.interface, values):
                if all(quote.is_at_hand(values[quote.read]) for quote in stored.quotes):
                    return stored.entry
    return None
