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


def group_of(job: Job, tools: object) -> str:
    """`tools` are the versions of what turns IR into this device's code."""
    return store.digest((job.key, tools, store.own_version(), np.__version__, sys.version_info[:2]))


def name_of(reads: Sequence[Read]) -> str:
    paths = store.digest([read[:-1] for read in reads])
    return f"{paths}-{store.digest([read.found for read in reads])}"


def save(group: str, entry: Entry, label: str = "") -> None:
    description = json.dumps(entry.interface, separators=(",", ":")).encode()
    store.write(group, name_of(entry.interface.reads), description + b"\n" + entry.code, label)


def _tuples(item: Any) -> Any:
    return tuple(map(_tuples, item)) if isinstance(item, list) else item


def _open(group: str, name: str) -> Entry | None:
    content = store.read(group, name)
    if content is None:
        return None
    description, _, code = content.partition(b"\n")
    return Entry(Interface.from_fields(_tuples(json.loads(description))), code)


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
