"""Groups of items: their indices, their memory, and the ways in which their items cooperate.

A launch with `group=` splits its range into groups of that shape. In row-major order, each run
of 32 items in a group is a subgroup, on every device.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from treadle.language.intrinsic import intrinsic

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import DTypeLike, NDArray

_Value = TypeVar("_Value")

SUBGROUP_SIZE = 32


@intrinsic
def local_index() -> Any:
    """This item's position in its group: an int in a 1-D range, else a tuple."""


@intrinsic
def group_index() -> Any:
    """The position of this item's group among all groups: an int or a tuple."""


@intrinsic
def group_size() -> Any:
    """The shape of a group, known at compile time: an int or a tuple."""


@intrinsic
def shared(shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An array that the items of a group share, of a constant shape, with unspecified contents."""


@intrinsic
def private(shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An uninitialised array of this item's own, of any size that the launch's numbers bound."""


@intrinsic
def barrier() -> None:
    """Wait until every item of the group is here. All of them must reach the same barrier."""


@intrinsic
def group_sum(value: Any) -> Any:
    """The sum of `value` over the group, for every item. It contains barriers."""


@intrinsic
def group_min(value: _Value) -> _Value:
    """The least `value` in the group, or NaN if there is one. It contains barriers."""


@intrinsic
def group_max(value: _Value) -> _Value:
    """The greatest `value` in the group, or NaN if there is one. It contains barriers."""


@intrinsic
def group_scan(value: Any, exclusive: bool = False) -> Any:
    """The sum of `value` over the group's items up to this one, in row-major order.

    With `exclusive`, this item's own value is left out. It contains barriers.
    """


@intrinsic
def subgroup_size() -> int:
    """32, on every device."""


@intrinsic
def subgroup_lane() -> int:
    """This item's position in its subgroup, from 0 to 31."""


@intrinsic
def subgroup_shuffle(value: _Value, lane: int | np.integer[Any]) -> _Value:
    """The `value` of the item at `lane % 32` in this subgroup. All its items must make the call."""


@intrinsic
def subgroup_ballot(condition: object) -> np.uint32:
    """A uint32 whose bit k says whether the condition holds for lane k of this subgroup."""


@intrinsic
def subgroup_any(condition: object) -> bool:
    """Whether the condition holds for some item of this subgroup."""


@intrinsic
def subgroup_all(condition: object) -> bool:
    """Whether the condition holds for every item of this subgroup."""
