"""Direct access to the IR's operations, for Treadle's own routines."""

from typing import Any

from treadle.language.intrinsic import intrinsic


@intrinsic
def operation(name: str, *operands: Any, to: Any = None) -> Any:
    """Apply an IR operation to operands brought to one type. `to` is the dtype of a conversion."""


@intrinsic
def linear_index() -> Any:
    """This item's row-major position in its group, and the number of items in the group."""


@intrinsic
def follows_scipy() -> Any:
    """The kernel's option of this name."""


@intrinsic
def will_change(holder: Any, *fields: str) -> None:
    """A hint that the next loop changes these fields, or the vectors in them.

    Otherwise the loop is compiled again for each such thing that it turns out to change.
    """
