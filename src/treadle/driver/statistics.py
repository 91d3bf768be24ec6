"""Counts where this process's kernels came from."""

import collections

from treadle.tuples import NamedTuple

COUNTS: collections.Counter[str] = collections.Counter()


class Stats(NamedTuple):
    """Where this process's kernels came from, counting those of Treadle's libraries."""

    compiled: int
    """Kernels that this process has compiled."""
    disk_hits: int
    """Kernels that it found in the disk cache."""
    bundle_hits: int
    """Kernels that it found in a bundle."""


def stats() -> Stats:
    """This process's counts so far."""
    return Stats(*(COUNTS[name] for name in Stats._fields))
