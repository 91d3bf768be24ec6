"""What the front end remembers about arrays whose sizes are known only at run time."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from treadle.compiler.frontend.values import AbstractValue, Array
from treadle.compiler.ir.nodes import Label, Let, Operand, Statement, Value, integer
from treadle.tuples import NamedTuple

if TYPE_CHECKING:
    from treadle.compiler.frontend.context import Frame


# This and lower numbers are the `origins` of slices of vectors, which must not be stored to.
BORROWED = -1


class MustBeInMemory(Exception):  # noqa: N818
    """The vectors of these shapes turn out to need the aliasing of arrays.

    Or the arrays that take their sizes from some `axes` turn out to need that of vectors.
    A shape that starts with -1 is the place of a pullback that must save all that it reads.
    With neither, host code has learnt more of its containers.
    """

    def __init__(self, shapes: set[tuple[int, ...]], axes: Iterable[tuple[int, int]] = ()) -> None:
        self.shapes, self.axes = shapes, frozenset(axes)


class Window(NamedTuple):
    """A length that is at most `size`, and at most `stop - start` if that is not negative."""

    size: Operand
    start: Operand | None = None
    stop: Operand | None = None


class Selection(NamedTuple):
    """How a subscript made a view."""

    owner: Array
    keys: tuple[AbstractValue, ...]  # integers, slices and `None`, for all of the owner's axes
    frame: Frame


class Ranks(NamedTuple):
    """See `host/compaction.py`."""

    words: Array
    starts: Array
    total: Operand


class Mask(NamedTuple):
    shape: tuple[Operand, ...]
    keeps: Callable[[tuple[Operand, ...]], Operand]
    key: Hashable  # the same for two that select alike
    reads: tuple[Array, ...]
    ranks: Ranks | None = None  # once host code has counted


class Expression(NamedTuple):
    """How the elements of a temporary array were computed."""

    compute: Callable[[tuple[Operand, ...]], AbstractValue]
    fill: Statement | None  # which stores them all
    reads: tuple[Array, ...]
    work: int  # for each element
    mask: Mask | None = None  # If there is one, `compute` takes an index in its shape.
    is_pointwise: bool = False  # whether its index only serves to load from `reads`, in step


class Run(NamedTuple):
    """See `static_arrays/broadcasting.py`."""

    start: Operand
    offset: Operand
    opening: int  # Only values with a lower serial number are known ahead of it.
    factors: dict[Operand, None]


@dataclass(eq=False, repr=False)
class OpenArrays:
    windows: dict[Operand, Window] = field(default_factory=dict)  # by their lengths
    limits: dict[Operand, int] = field(default_factory=dict)  # of those that have a constant one
    selections: dict[Array, Selection] = field(default_factory=dict)
    expressions: dict[AbstractValue, Expression] = field(default_factory=dict)
    searches: dict[Hashable, AbstractValue] = field(default_factory=dict)  # see `extremes.py`
    joined: set[Operand] = field(default_factory=set)  # the lengths of concatenations
    fills: set[Label] = field(default_factory=set)
    # Where an item's first element lies, and the distance to its next, for each size of element.
    layouts: dict[int, tuple[Let, Let]] = field(default_factory=dict)
    chosen: set[Operand] = field(default_factory=set)  # pointers that `lifetimes.unheld` gave
    # For `static_arrays/windows.py`: the origin for a vector's identities, the shapes for that, and
    # the shapes that are never to be vectors.
    borrowed: dict[frozenset[int], int] = field(default_factory=dict)
    lenders: dict[int, set[tuple[int, ...]]] = field(default_factory=dict)
    in_memory: frozenset[tuple[int, ...]] = frozenset()
    compiled_in: frozenset[tuple[int, int]] = frozenset()  # axes, whatever their lengths
    places: list[Value] = field(default_factory=list)  # an index at which to compare expressions
    # For broadcasting: what a size is the greatest of, and where an index lies or came from.
    size_keys: dict[Operand, frozenset[Hashable]] = field(default_factory=dict)
    factors: set[Operand] = field(default_factory=set)
    runs: dict[Operand, Run] = field(default_factory=dict)
    unstretched: dict[Operand, Operand] = field(default_factory=dict)
    on_fold: Callable[..., AbstractValue] | None = None  # see `host/split_reductions.py`
    # A trial loads its fused operands, to keep compile time linear, and notes their work here.
    spared: list[int] | None = None
    copies: Value | None = None
    varying: dict[Operand, Operand] = field(default_factory=dict)  # see `derivatives/custom.py`
    may_assume: bool = False  # that arrays of the launch keep apart
    apart: set[tuple[int, int]] = field(default_factory=set)  # as in `Sharing`

    def bound(self, length: Operand, most: int) -> None:
        self.limits[length], self.windows[length] = most, Window(integer(most))
