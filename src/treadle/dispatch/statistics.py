"""Counts where this process's kernels came from."""

import collections
from typing import NamedTuple

COUNTS: collections.Counter[str] = collections.Counter()


class Stats(NamedTuple):
    """How many kernels were compiled, loaded from the disk cache, and loaded from bundles."""

    compiled: int
    disk_hits: int
    bundle_hits: int


def stats() -> Stats:
    """This process's counts so far."""
    return Stats(*(COUNTS[name] for name in Stats._fields))
