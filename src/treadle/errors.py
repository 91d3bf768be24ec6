"""The exceptions that Treadle defines, and errors that launches share with the interpreter."""

import enum
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

# How many calls of one function an item may be within.
RECURSION_LIMIT = 256
# How many items a list may have, if its length is known only at run time.
LIST_CAPACITY = 256


class ErrorCode(enum.Enum):
    """The kind of a `CompileError`, so that no code has to read its message."""

    UNSUPPORTED = enum.auto()  # Python that the compiler does not take
    NOT_A_VECTOR = enum.auto()  # one number is used as a vector
    NO_RULE = enum.auto()  # a function with its own derivative lacks one for this mode
    # The rest are part of what the language means, so the interpreter refuses them too.
    MUTATION = enum.auto()
    KERNEL_RESULT = enum.auto()
    UNUSABLE_VALUE = enum.auto()  # it would silently lose what its class adds
    USED_ITERATOR = enum.auto()
    LIFETIME = enum.auto()


class CompileError(TypeError):
    """A kernel, a helper or an argument uses something that cannot be compiled."""

    __module__ = "treadle"
    _code = ErrorCode.UNSUPPORTED


def coded_error(message: str, code: ErrorCode) -> CompileError:
    error = CompileError(message)
    error._code = code
    return error


def code_of(error: CompileError) -> ErrorCode:
    return error._code


class RaceError(CompileError, RuntimeError):
    """Two items are seen to race: before a launch, or as the interpreter runs them."""


class FollowedError(CompileError):
    """A call has an array that PyTorch or JAX is following. Its entry takes another way."""


class DeviceError(RuntimeError):
    """A device, its driver or a compiler component is missing or has failed."""

    __module__ = "treadle"


def needs_whole_groups(name: str, extents: Sequence[int], group: object) -> ValueError:
    """The error for a range that would leave a group short of items that others depend on."""
    return ValueError(
        f"`{name}` uses shared memory, barriers or subgroups, so its range {extents} must be a "
        f"multiple of its group {group}. Round the range up, and guard the accesses with `if`."
    )


def reduces_number(
    names: Sequence[str], site: tuple[int, int], values: Sequence[Any]
) -> ValueError:
    """The error for a sign that an inferred range has an axis that was meant to be a row."""
    (name, *parameters), code = names, values[site[0]].__code__
    return ValueError(
        f"cannot tell how many items `{name}` should run: with one for each element of its first "
        f"array, line {code.co_firstlineno + site[1]} of {code.co_filename} takes a reduction or a "
        f"product of only one number.\nGive the range: {name}.over(shape)({', '.join(parameters)})"
    )


def needs_range(name: str, parameters: Sequence[str], first_array: str | None) -> ValueError:
    """The error for a call `kernel(...)` whose range cannot be taken from its first array."""
    cause = "it has no array argument"
    if first_array is not None:
        cause = f"it does not subscript its first array, `{first_array}`, with exactly tr.index()"
    return ValueError(
        f"cannot tell how many items `{name}` should run: {cause}.\n"
        f"Give the range: {name}.over(shape)({', '.join(parameters)})"
    )


def list_is_full(capacity: int) -> str:
    """The message of the `OverflowError` for one `append` too many."""
    return (
        f"a list whose length is known only at run time holds {capacity} items at most. "
        "Use `tr.private(n, dtype)` and a count for more."
    )


def too_deep(name: str, limit: int = RECURSION_LIMIT) -> str:
    """The message of a `RecursionError`."""
    return f"maximum recursion depth exceeded: `{name}` may go {limit:,} calls deep"


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's line, however deep in Treadle this is called."""
    package, frame, level = os.path.dirname(__file__) + os.sep, sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
