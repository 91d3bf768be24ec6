"""Reads and replaces numbers and arrays deep inside objects, closures and tuples.

That lets a library differentiate a user's function by what it captures. `places` is the JSON of a
list that has, for each part, all the paths to it. A step is a position in a tuple, a list,
a dict, a method or a partial; or else one of `capture/steps.py` with its key.
"""

from collections.abc import Callable
from typing import Any

from treadle.language.intrinsic import intrinsic


@intrinsic
def parts_at(root: Any, places: str) -> Any:
    """A tuple of what lies at each place."""


@intrinsic
def is_among(array: Any, parts: Any) -> Any:
    """Whether it is a view of one of the arrays in a tuple."""


@intrinsic
def with_parts(root: Any, places: str, parts: Any, function: Callable[[Any], Any]) -> Any:
    """`function(root)`, during which the places hold these parts by whatever way they are read."""
