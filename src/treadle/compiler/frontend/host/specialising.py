"""Compiles in those of a `tr.jit` function's small integers that it cannot compile without.

They are arguments such as `axis`, and the counters of loops such as one over an array's axes.
Strings are treated likewise.
"""

import contextlib
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import numpy as np

from treadle.capture.reads import Path
from treadle.compiler.frontend.sizes import SIZE_LIMIT
from treadle.compiler.job import Job
from treadle.errors import CompileError

_Result = TypeVar("_Result")
_LONG = 32  # characters
_COUNTERS = -1  # among the positions of arguments


def with_what_is_needed(
    lower: Callable[[Job, bool], _Result],
    job: Job,
    arguments: Sequence[Any],
    changing: Collection[Path],
) -> _Result:
    """After an error it compiles them all in, and then tries to do without each in turn.

    `lower` takes a job, and whether to unroll short loops. Strings are compiled in from the start,
    unless one is long or has changed.
    """
    strings = {n: value for n, value in enumerate(arguments) if type(value) is str}
    vary = any(len(text) > _LONG or ("root", n + 1) in changing for n, text in strings.items())
    always = set[int]() if vary and not job.is_offloaded else {*strings}

    def attempt(fixed: set[int]) -> _Result:
        constants = tuple(n in fixed | always or given for n, given in enumerate(job.constants))
        return lower(job._replace(constants=constants), _COUNTERS in fixed)

    try:
        return attempt(set())
    except CompileError:
        fixed = {_COUNTERS, *(n for n, value in enumerate(arguments) if _is_small(value))}
        fixed |= strings.keys() - always
    found = attempt(fixed)
    for candidate in sorted(fixed):
        if others := fixed - {candidate}:
            with contextlib.suppress(CompileError):
                found, fixed = attempt(others), others
    return found


def _is_small(value: object) -> bool:
    parts = value if type(value) is tuple else (value,)
    return all(
        isinstance(part, int | np.integer | np.bool_) and abs(int(part)) <= SIZE_LIMIT
        for part in parts
    )
