"""The registry of back ends: the one list of the kinds of device, and the way to their folders."""

import functools
import importlib
from typing import Any, Literal

from treadle.tuples import NamedTuple

HOST = "cpu"
# In the order in which "auto" tries them.
ACCELERATORS = ("cuda", "opencl")
KINDS = (HOST, *ACCELERATORS)


class Description(NamedTuple):
    """What the rest of Treadle may know of a kind of device, without having one."""

    target_names: str = ""  # how a user names its targets, for an error message
    is_host: bool = False  # whether its arrays are NumPy's
    lacks: frozenset[str] = frozenset()  # features of the language that it refuses, or emulates
    interleaves_private_memory: bool = False  # so that SIMD lanes reach it with one access
    table_bytes: int = 0  # how much of captured host arrays can travel with a launch
    group_widths: tuple[int, ...] = ()  # the last axes of a default group that are worth timing
    blas: str = "BLAS"  # the library that multiplies its matrices, if there is any
    profiler_variables: tuple[str, ...] = ()  # its tools set one in the program that they run


@functools.cache
def backend(kind: str, part: Literal["description", "codegen", "device"]) -> Any:
    """A module of a back end. Each part is imported when it is first needed.

    `description` has a `DESCRIPTION`, `target_named` and `merit`. `codegen` is a `Backend` of
    `compiler/pipeline.py`, and `device` is a `Platform` of `runtime/devices.py`.
    """
    return importlib.import_module(f"treadle.backends.{kind}.{part}")


def library_member(module: str, name: str) -> Any:
    """What compiled code names. If that came from a cache, nothing may have imported it yet."""
    return getattr(importlib.import_module(module), name)


def description_of(kind: str) -> Description:
    description: Description = backend(kind, "description").DESCRIPTION
    return description
