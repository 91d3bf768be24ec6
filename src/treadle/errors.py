"""The exceptions that Treadle defines, and errors that launches share with the interpreter."""

from collections.abc import Sequence


class CompileError(TypeError):
    """A kernel, a helper or an argument uses something that cannot be compiled."""

    __module__ = "treadle"


class DeviceError(RuntimeError):
    """A device, its driver or a compiler component is missing or has failed."""

    __module__ = "treadle"


def needs_whole_groups(name: str, extents: Sequence[int], group: object) -> ValueError:
    """The error for a range that would leave a group short of items that others depend on."""
    return ValueError(
        f"`{name}` uses shared memory, barriers or subgroups, so its range {extents} must be a "
        f"multiple of its group {group}. Round the range up, and guard the accesses with `if`."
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
