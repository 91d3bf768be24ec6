"""An item's place in the launched range, and the markers that steer its compilation."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, TypeAlias

from treadle.language.intrinsic import intrinsic

if TYPE_CHECKING:
    Const: TypeAlias = Any
    """Annotates a kernel parameter or a field whose value is known at compile time."""
else:

    class Const:
        """Annotates a kernel parameter or a field whose value is known at compile time."""


@intrinsic
def index() -> Any:
    """This item's position: an int in a 1-D range, else a tuple. The last axis varies fastest."""


@intrinsic
def extent() -> Any:
    """The size of the launched range: an int in a 1-D range, else a tuple."""


def prange(*bounds: int) -> range:
    """A `range` whose iterations a `tr.jit` function runs in parallel. In Python, `range`."""
    return range(*bounds)


def unchecked() -> AbstractContextManager[None]:
    """Drop bounds checks from the lines of a `with` block. Helpers called there keep theirs."""
    return nullcontext()


def owned() -> AbstractContextManager[None]:
    """Declare that no other item uses the elements that a `with` block writes, or writes those it
    reads. Its updates are neither made atomic nor checked. Helpers called there are not covered.
    """
    return nullcontext()


def racy() -> AbstractContextManager[None]:
    """Declare the races of a `with` block intended, so that they are neither refused nor checked.

    Accumulations in it still lose no update. Helpers called there are not covered.
    """
    return nullcontext()
