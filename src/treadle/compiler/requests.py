"""How the host code of a `tr.jit` function hands values to Python, and gets answers.

A value is sent as *leaves*, which are its numbers, arrays and objects, and a *template* says how
they fit together. In memory a leaf is a header and then its words. `backends/cpu/host.ll` boxes
them, and `runtime/requests.py` does the rest.
"""

import enum
import types
from collections.abc import Iterable
from typing import Any, TypeAlias

from treadle.tuples import NamedTuple

# A tuple that starts with its kind. "leaf" takes the next leaf. The others
# are in `runtime/requests.py`.
Template: TypeAlias = tuple[Any, ...]
LEAF: Template = ("leaf",)

# The `Effect`s that call the runtime.
ALLOCATE, COLLECT, PIN, LAUNCH, REQUEST = "allocate", "collect", "pin", "launch", "request"
# Where the arrays are on an accelerator, each of the first four becomes an `OFFLOAD`, and so does a
# `FETCH`, which waits, and gives the words at a pointer and an offset. See `Offload`.
OFFLOAD, FETCH = "offload", "fetch"
ROOM = "room"  # So does this, which gives how many bytes of the device's memory are free.
# Those for containers, which lie in the host's memory on every device: see `backends/cpu/heap.ll`.
CREATE, RESERVE, MOVE, REHASH, HOLD = "create", "reserve", "move", "rehash", "hold"
UNBOX = "unbox"
THREADS = "threads"  # gives how many a launch may use
HOLDS = "holds"  # gives whether a container may have the array at a pointer, between two offsets
RUNTIME_CALLS = frozenset(
    {CREATE, RESERVE, MOVE, REHASH, HOLD, UNBOX, ALLOCATE, COLLECT, PIN, LAUNCH, REQUEST, OFFLOAD}
    | {THREADS, HOLDS}
)
# The first two reach the host's own memory, at an address and an offset. The third calls the C
# function at an address.
PEEK, POKE, CALL = NATIVE = "peek", "poke", "call"
# One that opens a parallel region: a `Block` that is to run once for each of its results, which are
# indices. It takes the iterations that an item's loops make, and then the extents.
ITEMS = "items"

# The `sharing` of an access to a container starts so. Two that differ in it never meet.
HEAP = "heap"
# The kinds of container that have one buffer, and those that have fields. A table has three.
SEQUENCES, RECORDS = ("list", "deque"), ("object", "fields", "entries")
BUFFER_WORDS = 6


class Header(enum.IntEnum):
    """The words of a buffer."""

    DATA = 0
    LENGTH = 1
    CAPACITY = 2
    MEMORY = 3
    TRACED = 4
    COUNT = 5  # a table's length, 1 more than a deque's `maxlen`, or a list's Python object


class Contents(enum.IntEnum):
    """What the collector finds in a block."""

    NUMBERS = 0
    FIELDS = 1
    BUFFERS = 2
    LEAVES = 3  # for the fields of Python's objects. It is the first block, if there is one.
    LASTS = 4  # is added if it lasts to the end of the call


class Field(enum.IntEnum):
    """The word ahead of a field's values, once it is not 0."""

    SET = 1
    DELETED = 2


class Layout(NamedTuple):
    """That of the containers of one type. Objects go by their numbers in a `Copier`."""

    kind: str
    detail: int  # the class, or a `defaultdict`'s factory
    size: int  # of a record
    # A field's name, offset and item, or whether a buffer has pointers, its item's size and that.
    parts: tuple[tuple[int, int, Template | None], ...]


# Among the traits in its `detail`: that it holds a user's code, which is a kernel's, whose items
# depend on each other. With a group, its results go on with the group's numbers and local indices.
USERS, KERNEL, WHOLE_GROUPS = "users", "kernel", "whole"
GROUP, REGISTERS, BOUNDS = "group", "max_registers", "launch_bounds"  # These have numbers.
IN_ORDER = "ordered"  # Its items may race unseen, so they run one after another.
# These follow it. The first describes an array that a user's region may reach, by its pointer, item
# size, offset, shape and strides. The second bounds the offsets of one that it accumulates in,
# and has a `detail` if no other call can reach that.
VIEW, SPAN = "view", "span"
# The trait of a region whose integers are small offsets, or sizes near those of its range.
STENCIL = "stencil"
GATHER = "gather"  # That of one whose items each sum what is due to an element of an adjoint.
# That of one whose items are few and long, so that the lanes go along their loops.
ALONE = "alone"


def numbered_trait(name: str, numbers: tuple[int, ...]) -> str:
    return f"{name}={'x'.join(map(str, numbers))}"


def numbers_of(name: str, traits: Iterable[str]) -> tuple[int, ...]:
    """Those of a `numbered_trait`, or none."""
    found = (trait.partition("=")[2] for trait in traits if trait.startswith(f"{name}="))
    return tuple(int(number) for text in found for number in text.split("x"))


def flattened(result: Any) -> list[Any]:
    """The parts of a call's result, each of which is one of a request's answers."""
    if isinstance(result, (tuple, list, dict)):
        items = result.values() if isinstance(result, dict) else result
        return [part for item in items for part in flattened(item)]
    return [result]


def closure(outer: types.FunctionType, path: tuple[int, ...], *values: Any) -> types.FunctionType:
    """The function whose code some positions among constants lead to, with these free variables."""
    code = outer.__code__
    for position in path:
        code = code.co_consts[position]
    return types.FunctionType(code, outer.__globals__, closure=tuple(map(types.CellType, values)))


class Leaf(enum.IntEnum):
    OBJECT = 0
    BOOL = 1
    INT = 2
    FLOAT = 3
    COMPLEX = 4
    SCALAR = 5  # one of NumPy's
    ARRAY = 6  # the argument that it views or 0, its pointer, offset, shape and strides
    STATE = 7  # the address of the call's state
    LIST = (
        8  # its pointer, twice its item's size, and its item's plan: see `backends/cpu/boxing.ll`
    )
    TUPLE = 9  # only in a plan, with its length for a dtype

    def header(self, words: int, dtype: int = 0) -> int:
        """`dtype` counts from 1 in the function's `dtypes`."""
        return self | (1 + words) << 8 | dtype << 32


class Action(enum.IntEnum):
    """A request's first word. For the last two, the last leaf is the number of its `Request`."""

    RETURN_LEAF = 0
    RETURN_TUPLE = 1
    RETURN = 2
    CALL = 3


class Offload(enum.IntEnum):
    """The word after the session's. A launch then starts with its site and its kernel."""

    ALLOCATE = 0
    COLLECT = 1
    PIN = 2
    LAUNCH = 3
    FETCH = 4
    ROOM = 5


class Request(NamedTuple):
    """`given` is the result to return, or a function with its arguments and keywords.

    A call has `answers`: a dtype's name and a rank for each part of its result. A number's is -1.
    """

    given: Template
    answers: tuple[tuple[str, int], ...] | None = None
    # Classes of exception. The answer then starts with the number from 1 of the one raised, or 0.
    caught: Template | None = None


class HostCode(NamedTuple):
    """What a function's `Interface` has beyond a kernel's."""

    requests: tuple[Request, ...]
    dtypes: tuple[str, ...]  # as `dtype_text` spells them
    names: tuple[str, ...] = ()  # of the fields that it sets

    @classmethod
    def from_fields(cls, fields: tuple[Any, ...]) -> "HostCode":
        plain = cls(*fields)
        return plain._replace(requests=tuple(Request(*each) for each in plain.requests))
