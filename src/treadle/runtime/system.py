"""The few things that the runtime asks of the operating system."""

import ctypes
import os
from collections.abc import Callable

# How many forks lie between this process and the one that imported Treadle.
FORKS = ctypes.c_uint64()


def usable_cpus() -> int:
    """The CPUs that this process may run on, within its container's quota."""
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    try:
        with open("/sys/fs/cgroup/cpu.max") as file:
            quota, period = map(int, file.read().split())
    except (OSError, ValueError):  # No control group, or "max" for no limit.
        return count
    return max(1, min(count, -(-quota // period)))


def after_fork(reset: Callable[[], None]) -> None:
    """Call `reset` in every child of this process, on systems that fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


def hold_across_fork(acquire: Callable[[], object], release: Callable[[], None]) -> None:
    """Keep a child from inheriting a lock that another thread holds."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=acquire, after_in_parent=release, after_in_child=release)


after_fork(lambda: setattr(FORKS, "value", FORKS.value + 1))
