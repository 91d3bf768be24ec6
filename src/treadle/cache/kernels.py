"""Stores compiled kernels, and finds the one whose reads still hold.

A job's entries share a group. Each is named `<paths>-<fingerprints>`, so a lookup opens one entry
for each set of paths, follows them, and then knows the name of the only entry that can match.
"""

import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle.cache import store
from treadle.capture.reads import Read, refresh, replay
from treadle.compiler.job import Interface, Job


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
    store.write(group, name_of(entry.interface.reads), description + b"\n" + entry.code, label)


def tuples(item: Any) -> Any:
    """What was saved as JSON, with its lists as tuples again."""
    return tuple(map(tuples, item)) if isinstance(item, list) else item


def _open(group: str, name: str) -> Entry | None:
    content = store.read(group, name)
    if content is None:
        return None
    description, _, code = content.partition(b"\n")
    return Entry(Interface.from_fields(tuples(json.loads(description))), code)


def _one_for_each_set_of_paths(group: str) -> Iterator[Entry]:
    seen = set()
    for name in sorted(store.names(group)):
        paths = name.partition("-")[0]
        entry = None if paths in seen else _open(group, name)
        if entry is not None:
            seen.add(paths)
            yield entry


def find(group: str, roots: Sequence[Any]) -> Entry | None:
    """The entry that compiling for these values would give, if it is there."""
    for sample in _one_for_each_set_of_paths(group):
        today = tuple(refresh(sample.interface.reads, roots))
        entry = sample if today == sample.interface.reads else _open(group, name_of(today))
        if entry is not None and replay(entry.interface.reads, roots) is not None:
            return entry
    return None
