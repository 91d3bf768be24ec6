"""Compiles in those of a `tr.jit` function's small integers that it cannot compile without.

They are arguments such as `axis`, and the counters of loops such as one over an array's axes.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from treadle.compiler.frontend.sizes import SIZE_LIMIT
from treadle.compiler.job import Job
from treadle.errors import CompileError

_Result = TypeVar("_Result")
_COUNTERS = -1  # among the positions of arguments


def with_what_is_needed(
    lower: Callable[[Job, bool], _Result], job: Job, arguments: Sequence[Any]
) -> _Result:
    """After an error it compiles them all in, and then tries to do without each in turn.

    `lower` takes a job, and whether to unroll short loops.
    """

    def attempt(fixed: set[int]) -> _Result:
        constants = tuple(n in fixed or given for n, given in enumerate(job.constants))
        return lower(job._replace(constants=constants), _COUNTERS in fixed)

    try:
        return attempt(set())
    except CompileError:
        fixed = {_COUNTERS, *(n for n, value in enumerate(arguments) if _is_small(value))}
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
