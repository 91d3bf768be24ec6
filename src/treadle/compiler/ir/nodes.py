"""The grammar of the IR: what one item does, in single-assignment form with nested regions.

A value is visible from its definition to the end of its region. It leaves a region only as a
result of the construct around it, which is what lets the vectoriser see where lanes meet again.
"""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar, cast, dataclass_transform

from treadle.compiler.ir.types import BOOL, INT64, Type
from treadle.compiler.job import Failure, Slot
from treadle.tuples import NamedTuple

_Class = TypeVar("_Class", bound=type)

serial_numbers = itertools.count()

# The most SIMD lanes that any target uses.
LANE_LIMIT = 64


@dataclass_transform(eq_default=False, frozen_default=True)
def node(cls: _Class) -> _Class:
    """A dataclass that only a type checker takes as frozen: a frozen one is slow to make."""
    return cast(_Class, dataclass(slots=True, eq=False, repr=False)(cls))


class Position(NamedTuple):
    """A place in the user's source, and the call that led there."""

    file: str
    line: int
    column: int
    end_column: int
    function: str
    caller: Position | None


NOWHERE = Position("", 0, 0, 0, "", None)


class Value:
    """Something computed at run time. Later values have higher serial numbers."""

    __slots__ = ("serial", "type")

    def __init__(self, type: Type) -> None:
        self.type = type
        self.serial = next(serial_numbers)


class Constant:
    """A number known at compile time. Equal constants have equal bits, so -0.0 is not 0.0."""

    __slots__ = ("type", "value")

    def __init__(self, type: Type, value: int | float) -> None:
        self.type = type
        self.value = value

    def __eq__(self, other: object) -> bool:
        if type(other) is not Constant or self.type is not other.type:
            return False
        if self.value == other.value and (self.value or self.type.kind != "f"):
            return True
        return self.type.kind == "f" and repr(float(self.value)) == repr(float(other.value))

    def __hash__(self) -> int:
        return hash(self.value) if self.value == self.value else 0


Operand: TypeAlias = Value | Constant

TRUE, FALSE = Constant(BOOL, True), Constant(BOOL, False)


def integer(value: int) -> Constant:
    """An int64 constant."""
    return Constant(INT64, value)


class Label:
    """Names a `Block` for the jumps that leave it."""

    __slots__ = ()


class Region(NamedTuple):
    """Statements, and the values handed on at their end. `None` says that no item gets there."""

    body: Sequence[Statement]
    yields: tuple[Operand, ...] | None


# The `sharing` of a scalar reduction's word, which nothing but `Accumulate`s of one kind reach.
TOTAL = "total"


class Address(NamedTuple):
    """`pointer + sum(index * stride)`, with strides in bytes. Indices are in bounds by now."""

    pointer: Operand
    indices: tuple[Operand, ...]
    strides: tuple[Operand, ...]
    aligned: bool
    narrow: bool  # every partial sum fits in 32 bits
    sharing: str = ""  # "owned" or "racy", within a block that declares it so
    wide: bool = False  # a test has shown that it is a multiple of 16


@node
class Let:
    """A pure operation from `operations.py`. It never traps, whatever its arguments.

    On floats, `rounding` is "exact", or "fuse" if a product and a sum may share one rounding, or
    "fast" if they may be reordered too. "written" (by a user) and "library" are exact unless
    `passes/contraction.py` fuses them.

    On int64 it is "unbounded" for Python's arithmetic, whose result may be of any size, as may an
    int64 constant. `passes/integers/` leaves only what fits the machine's words.
    """

    result: Value
    operation: str
    arguments: tuple[Operand, ...]
    at: Position
    rounding: str = "exact"


@node
class Load:
    """Reads one element, or several that follow each other in memory."""

    results: tuple[Value, ...]
    address: Address
    at: Position


@node
class Store:
    """Writes one element, and any `following` ones after it in memory."""

    address: Address
    value: Operand
    at: Position
    following: tuple[Operand, ...] = ()


@node
class Atomic:
    """Updates one element indivisibly, and gives its old value.

    The operation is "add", "mul", "min", "max", "and", "or", "xor", "swap" or "cas". On floats,
    "least" and "greatest" let NaN win, where "min" and "max" let it lose. "complex_mul" takes
    both parts of a factor.
    """

    result: Value
    operation: str
    address: Address
    arguments: tuple[Operand, ...]
    at: Position


@node
class Accumulate(Atomic):
    """An `Atomic` that commutes, and whose result may not be used: one step of a reduction.

    Its operands may therefore be combined with other items', in any order and at any later time.
    """


@node
class Effect:
    """Something that involves other items or the outside, and so is never moved or removed.

    It is a "barrier", a subgroup's "shuffle" or "ballot", a "print" of the `Failure` in `detail`,
    or the "ptx" or LLVM "intrinsic" whose text is in `detail`. "transpose_in" and "transpose_out"
    copy the tiles of `passes/row_tiling.py`. Host code has more: see `compiler/requests.py`.
    """

    results: tuple[Value, ...]
    operation: str
    arguments: tuple[Operand, ...]
    at: Position
    detail: str | Failure = ""


class CheckKind(enum.Enum):
    """Why a check is there. The user did not write the first two, so they may swap places."""

    BOUNDS = "bounds"
    OVERFLOW = "overflow"
    OTHER = "other"  # a `raise`, an `assert`, a zero divisor and the like


@node
class Check:
    """Ends the launch with `failure` unless the condition holds. The payload fills its message."""

    condition: Operand
    failure: Failure
    payload: tuple[Operand, ...]
    at: Position
    kind: CheckKind = CheckKind.OTHER


@node
class LifetimeStart:
    """Marks where a static array's memory gets new contents. It does not outlast the front end."""

    at: Position


@node
class If:
    """Runs one of two regions, whose yields become the results."""

    results: tuple[Value, ...]
    condition: Operand
    then: Region
    otherwise: Region
    at: Position


@node
class Block:
    """Runs a region that a `Jump` may leave early: a function body, or a loop's way out."""

    results: tuple[Value, ...]
    label: Label
    region: Region
    at: Position


@node
class Loop:
    """Repeats a region, whose yields are the next `carried` values, until a jump leaves it."""

    carried: tuple[Value, ...]
    initial: tuple[Operand, ...]
    region: Region
    at: Position


@node
class For(Loop):
    """A counted loop: on each iteration, `counter` is the next item of `range(start, stop, step)`.

    It is in rotated form. The test for an empty range comes before it, and the region ends by
    advancing the counter, and jumping out after the last item. So the first iteration always
    runs, which lets invariant checks move above it, and all that holds of a `Loop` holds of it.
    """

    counter: Value  # one of `carried`
    stop: Operand
    step: Operand

    @property
    def start(self) -> Operand:
        return self.initial[self.carried.index(self.counter)]

    @property
    def trip_count(self) -> int | None:
        """The number of iterations, if that is a constant. A jump may still cut them short."""
        match self.start, self.stop, self.step:
            case Constant(value=start), Constant(value=stop), Constant(value=step) if step:
                return max(-(int(start - stop) // int(step)), 1)
        return None


@node
class ItemLoop(For):
    """A `For` whose iterations are separate items, so they may be interleaved in any way."""


@node
class Jump:
    """Leaves an enclosing block, giving its results. It is the last statement of its region."""

    label: Label
    values: tuple[Operand, ...]
    at: Position


@node
class Function:
    """A region that yields its results. `functions.py` makes one, and fills in its summary.

    As the front end gives it, it may use any value that is visible at all of its calls. After
    `passes/inline.py` it uses only its parameters.
    """

    name: str
    parameters: tuple[Value, ...]
    region: Region
    at: Position  # of the call that it was lowered for, which its statements have as their caller
    always_inline: bool
    # Of its statements and those of its callees:
    work: int
    loops: bool
    raises: bool
    writes: bool  # to memory, or through an `Effect`
    reads: frozenset[Operand]  # the pointers that it loads through


@node
class Call:
    """Runs a function. Between inlining and outlining, it can only read private memory."""

    results: tuple[Value, ...]
    function: Function
    arguments: tuple[Operand, ...]
    at: Position


Statement: TypeAlias = (
    Let | Load | Store | Atomic | Effect | Check | LifetimeStart | If | Block | Loop | Jump | Call
)


class Parameter(NamedTuple):
    """A value that is the same for all items, with what the launcher guarantees of it."""

    value: Value
    slot: Slot
    bounds: tuple[int, int] | None
    alignment: int  # divides a pointer, or the stride of an axis that has several elements


class Buffer(NamedTuple):
    """An array that lasts as long as a group ("shared") or an item ("private").

    The CPU target adds "scratch" of its own, and interleaves `copies` of private memory.
    A private one may have a `capacity` in place of a length: see `passes/scratch.py`.
    """

    pointer: Value
    space: str
    element: Type
    length: int
    at: Position
    copies: int = 1
    is_stack: bool = False  # whether it holds the frames of a recursion
    capacity: Value | None = None  # a parameter

    @property
    def size(self) -> int:
        """The bytes of one copy."""
        return self.element.size * self.length


class Footprint(NamedTuple):
    """The memory of an array that the launch supplies.

    It is a *reduction* if the kernel only applies one atomic `operation` to it, on numbers of the
    type `summed`, and ignores the old values.
    """

    pointer: Value
    shape: tuple[Operand, ...]
    strides: tuple[Operand, ...]
    item_size: int
    summed: Type | None
    operation: str
    is_exclusive: bool = False  # whether no other launch can be running on it


class Group(NamedTuple):
    """An item's place when the range is split into groups of `shape`."""

    shape: tuple[int, ...]
    numbers: tuple[Value, ...]
    locals: tuple[Value, ...]


class LaneMapping(NamedTuple):
    """How a CPU lays a range over its lanes. Axes that are folded or collapsed have no index."""

    width: int = 0  # of a vector, once it is chosen
    across_items: bool = True  # or else the lanes all work for one item, within its loops
    folded: tuple[int, ...] = ()  # the extents of the last axes, over which an item loops itself
    collapsed: int = 0  # the extent of a last axis that the last index runs through as well
    rows: int = 1  # how many an item runs, of the axis before that of the lanes


class _KernelFields(NamedTuple):
    name: str
    parameters: tuple[Parameter, ...]
    indices: tuple[Value, ...]
    extents: tuple[Value, ...]
    linear_index: Value
    group: Group | None
    buffers: tuple[Buffer, ...]
    region: Region
    footprints: tuple[Footprint, ...] = ()  # of all the arrays, if any is a reduction
    restricted: bool = False  # whether no array that it writes overlaps another, as in C
    idempotent: bool = False  # whether an item may run twice: it reads nothing that is written
    mapping: LaneMapping = LaneMapping()
    checked: bool = True  # whether no index is taken on trust
    is_host: bool = False  # whether it is the host code of a `tr.jit` function
    whole_groups: bool = False  # of one that host code launches: as in `Interface`


class Kernel(_KernelFields):
    """The work of the item at `indices`, in a range of `extents`.

    `linear_index` is the item's row-major position in its group. Without a group it is the item's
    SIMD lane. No two items that run together share one, so it can index private memory.
    """

    @functools.cached_property
    def analyses(self) -> dict[Hashable, Any]:
        """What has been found out about it. A pass with nothing to do hands these on with it."""
        return {}

    @property
    def item_inputs(self) -> tuple[Value, ...]:
        """The inputs that differ between the items of a group."""
        return (*self.indices, self.linear_index, *(self.group.locals if self.group else ()))

    @property
    def inputs(self) -> tuple[Value, ...]:
        """All the values that exist before the first statement."""
        return (
            *(parameter.value for parameter in self.parameters),
            *(buffer.pointer for buffer in self.buffers),
            *(self.group.numbers if self.group else ()),
            *self.item_inputs,
        )
