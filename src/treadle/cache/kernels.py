"""Stores compiled kernels, and finds the one whose reads still hold.

A job's entries share a group. Each is named `<paths>-<fingerprints>`, so a lookup opens one entry
for each set of paths, follows them, and then knows the name of the entry that can match. Code that
assumes something of its launches has a third part to its name, and there may be several such.
"""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from treadle.cache import store
from treadle.capture.reads import Read, refresh, replay
from treadle.compiler.job import Interface, Job

# Whether code suits the values that its reads have found.
Suits: TypeAlias = Callable[[Interface, Sequence[Any]], bool]


class Entry(NamedTuple):
    """A compiled kernel: an object file or a cubin, and how to call it."""

    interface: Interface
    code: bytes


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


def save(group: str, entry: Entry, label: str = "") -> None:
    description = json.dumps(entry.interface, separators=(",", ":")).encode()
    name, sharing = name_of(entry.interface.reads), entry.interface.sharing
    if any(terms := (sharing.assumptions, sharing.overlaps, sharing.wary)):
        name += "-" + store.digest(terms)
    store.write(group, name, description + b"\n" + entry.code, label)


def tuples(item: Any) -> Any:
    """What was saved as JSON, with its lists as tuples again."""
    return tuple(map(tuples, item)) if isinstance(item, list) else item


def _open(group: str, name: str) -> Entry | None:
    content = store.read(group, name)
    if content is None:
        return None
    description, _, code = content.partition(b"\n")
    return Entry(Interface.from_fields(tuples(json.loads(description))), code)


def _one_for_each_set_of_paths(group: str, names: list[str]) -> Iterator[tuple[str, Entry]]:
    seen = set()
    for name in names:
        paths = name.partition("-")[0]
        entry = None if paths in seen else _open(group, name)
        if entry is not None:
            seen.add(paths)
            yield name, entry


def find(group: str, roots: Sequence[Any], suits: Suits) -> Entry | None:
    """An entry that is right for these values. Those with assumptions come first."""
    names = sorted(store.names(group), reverse=True)
    for sampled, sample in _one_for_each_set_of_paths(group, names):
        wanted = name_of(tuple(refresh(sample.interface.reads, roots)))
        for name in (name for name in names if name.startswith(wanted)):
            entry = sample if name == sampled else _open(group, name)
            values = entry and replay(entry.interface.reads, roots)
            if entry and values and suits(entry.interface, values):
                return entry
    return None
