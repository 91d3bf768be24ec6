"""Lets compiled code choose the arrays that an outside function or object reaches."""

from collections.abc import Callable
from typing import Any

from treadle.language.intrinsic import intrinsic


@intrinsic
def substituting(arrays: tuple[Any, ...], body: Callable[[], Any]) -> Any:
    """`body()`, in which `Placeholder(n)` is `arrays[n]`. It must be the first to read them."""
