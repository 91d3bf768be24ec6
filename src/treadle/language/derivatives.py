"""Forward-mode derivatives of functions, inside kernels."""

# mypy: disable-error-code="empty-body"

from collections.abc import Callable
from typing import Any

from treadle.language.intrinsic import intrinsic


@intrinsic
def jvp(
    function: Callable[..., Any], primals: tuple[Any, ...], tangents: tuple[Any, ...]
) -> tuple[Any, Any]:
    """`function(*primals)`, and its derivative in the direction `tangents`, in the same structure.

    Both tuples have one entry for each argument. An argument is constant if it is an integer, or
    if its tangent is `None`.
    """


@intrinsic
def jacobian(function: Callable[[Any], Any], x: Any) -> Any:
    """The derivative of `function(x)` by a number, a tuple or a small vector. Rows are outputs."""
