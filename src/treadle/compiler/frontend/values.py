"""Abstract values: what a Python expression stands for while a kernel is being compiled.

The front end is an abstract interpreter. As in JAX, a variable that holds one is called an `aval`.
"""

from __future__ import annotations

import ast
import functools
import operator
import types
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self, TypeAlias, cast

from treadle.compiler.ir.nodes import FALSE, Constant, Operand, integer, serial_numbers
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.promotion import Kind, Weak
from treadle.compiler.ir.types import BOOL, FLOAT64, Type
from treadle.errors import ErrorCode
from treadle.tuples import NamedTuple

if TYPE_CHECKING:
    from treadle.compiler.frontend.containers.forms import Form
    from treadle.compiler.frontend.context import Frame
    from treadle.compiler.frontend.stack_items import Home
    from treadle.compiler.frontend.stacks import Slots


class AbstractValue:
    """A value of the kernel language. Values of one `type_key` differ only in their `children`."""

    def type_key(self) -> Hashable:
        return type(self).__name__

    def children(self) -> Sequence[AbstractValue]:
        return ()

    def with_children(self, children: Sequence[AbstractValue]) -> AbstractValue:
        return self

    def describe(self) -> str:
        """A noun phrase for error messages."""
        return f"a {type(self).__name__.lower()}"

    @functools.cached_property
    def holds_mutable(self) -> bool:
        """Whether it, or anything in it, can be changed in place."""
        return any(part.holds_mutable for part in self.children())


class Literals:
    """The constants that have reached a number through joins."""

    def __init__(self, *values: int | float) -> None:
        self._values = values
        self._sources: list[Literals | None] = []
        self._relied_on: set[Type] = set()
        self._is_open = False

    @property
    def is_open(self) -> bool:
        """Whether something other than a constant can arrive. That never changes back."""
        return self._is_open or not self._explore()

    def _explore(self) -> set[Literals]:
        """This and all that lead to it, or nothing if it is open."""
        seen, pending = {self}, [self]
        while pending:
            each = pending.pop()
            if each._is_open or None in each._sources:
                self._is_open = True
                return set()
            new = [source for source in each._sources if source and source not in seen]
            seen.update(new)
            pending += new
        return seen

    def are_held_by(self, type: Type) -> bool:
        """Whether the type has each of them, and nothing else can arrive."""
        seen = self._explore()
        if not seen or any(
            (isinstance(value, float) and not type.is_float)
            or (constant(type, value).value != value and value == value)
            for each in seen
            for value in each._values
        ):
            return False
        for each in seen:
            each._relied_on.add(type)
        return True

    def admit(self, source: Literals | None) -> bool:
        """Add what another path brings. False if that overturns an answer given earlier."""
        self._sources.append(source)
        relied_on, self._relied_on = self._relied_on, set()
        return all([self.are_held_by(type) for type in relied_on])  # noqa: C419


class Variant(NamedTuple):
    """Says that on some paths a number is an integer of another kind, whose value is `operand`."""

    where: Operand
    kind: Kind
    operand: Operand  # an unbounded int64
    unsigned: Operand = FALSE  # where a signed narrow kind stands for an unsigned one


@dataclass(eq=False, repr=False)
class Scalar(AbstractValue):
    """A number. A `weak` one is a Python int or float, which adopts the other operand's type."""

    operand: Operand
    weak: Weak = False
    literals: Literals | None = None
    variant: Variant | None = None
    holds_mutable = False

    def type_key(self) -> Hashable:
        return Scalar

    @property
    def type(self) -> Type:
        return self.operand.type

    @property
    def known(self) -> int | float | None:
        """Its value, if that is known at compile time."""
        return self.operand.value if isinstance(self.operand, Constant) else None

    def describe(self) -> str:
        name = self.type.name.removesuffix("64") if self.weak else self.type.name
        return f"{'an' if name[0] == 'i' else 'a'} {name}"


@dataclass(eq=False, repr=False)
class Complex(AbstractValue):
    """A complex number, as two floats of one kind."""

    real: Scalar
    imag: Scalar

    @property
    def weak(self) -> Weak:
        return self.real.weak

    def type_key(self) -> Hashable:
        return Scalar  # A join makes a real number complex.

    def children(self) -> Sequence[Scalar]:
        return (self.real, self.imag)

    def with_children(self, children: Sequence[AbstractValue]) -> Complex:
        return Complex(*cast(Sequence[Scalar], children))

    def describe(self) -> str:
        return "a complex" if self.weak else f"a complex{2 * self.real.type.bits}"


Number: TypeAlias = Scalar | Complex


def literal(number: int | float) -> Scalar:
    """A Python number. An int is exact, however large it is."""
    if isinstance(number, bool):
        return Scalar(Constant(BOOL, number))
    return Scalar(Constant(FLOAT64, number) if isinstance(number, float) else integer(number), True)


@dataclass(eq=False, repr=False)
class StaticObject(AbstractValue):
    """A Python object that exists at compile time: a function, a class, an instance, a string.

    `read` is where capture found it, or None if it belongs to the source or to a library.
    """

    value: Any
    read: int | None = None
    constant: bool = False  # reached through `tr.Const`, so its number fields are compiled in
    path: str = ""  # how the user would spell it, if it is data

    def type_key(self) -> Hashable:
        if self.value is None or isinstance(self.value, str):
            return repr(self.value)
        return (id(self.value), self.read)

    def describe(self) -> str:
        value = self.value
        path = f" (`{self.path}`)" if self.path else ""
        if value is None:
            return f"None{path}"
        if isinstance(value, type | types.ModuleType) or hasattr(type(value), "__get__"):
            return f"`{getattr(value, '__name__', type(value).__name__)}`"
        if isinstance(value, str):
            return f"a string{path}"
        return f"an object of class {type(value).__name__}{path}"


NONE = StaticObject(None)


@dataclass(eq=False, repr=False)
class DeferredError(AbstractValue):
    """Something that is an error only if it is used: a set in a field, a variable left unset."""

    cause: str
    remedy: str
    code: ErrorCode = ErrorCode.UNSUPPORTED


class Unset(AbstractValue):
    """What a variable, a field or a key holds on the paths that have not assigned it."""

    def describe(self) -> str:
        return "nothing"


UNSET = Unset()


@dataclass(eq=False, repr=False)
class Tuple(AbstractValue):
    """A tuple, or a named tuple of class `cls`."""

    items: tuple[AbstractValue, ...]
    cls: StaticObject | None = None

    def type_key(self) -> Hashable:
        return (Tuple, len(self.items), self.cls and self.cls.type_key())

    def children(self) -> Sequence[AbstractValue]:
        return self.items

    def with_children(self, children: Sequence[AbstractValue]) -> AbstractValue:
        return Tuple(tuple(children), self.cls)

    def describe(self) -> str:
        if self.cls is not None:
            return f"a named tuple of class {self.cls.value.__name__}"
        return f"a tuple of {len(self.items)}"


def new_identity() -> frozenset[int]:
    return frozenset({next(serial_numbers)})


# The identity of every list and dict that was made outside the kernel.
OUTSIDE = -1
# Among the identities of a `Stack`'s members, it says that an object may be there twice.
REPEATED = -2


class Location(NamedTuple):
    """Where an object lies, in an imaginary memory that tells aliases apart at run time.

    A view of a vector has the `root` of that vector, and an offset and strides in elements.
    """

    root: Operand
    offset: Operand = integer(0)
    strides: tuple[Operand, ...] | None = None  # None if it is all that is there, in C order
    exact: bool = True  # If not, it may also overlap what has another root.


@dataclass(eq=False, repr=False)
class Mutable(AbstractValue):
    """A snapshot of something that Python can change in place. `heap.py` has its present contents.

    All snapshots of one object have the same `first`. Two objects that share none of their
    `identities` are apart. One that `dataclasses.replace` derives from another overlaps it in some
    unknown way, unless it is marked as `continuing` it.
    """

    identities: frozenset[int] = field(default=frozenset(), kw_only=True)
    site: Hashable = field(default=None, kw_only=True)  # where host code made it
    holds_mutable = True
    # If it was popped from a `Stack`, the identities that it has only because it may be one of
    # the objects that were appended. It is apart from whatever else came out of there.
    borrowed = frozenset[int]()
    home = cast("Home | None", None)  # if it is a copy of what is still in a `Stack`

    def __post_init__(self) -> None:
        self.first: Mutable = self
        self.born = next(serial_numbers)
        self.location = Location(integer(self.born), exact=not self.identities)
        self.identities = self.identities or frozenset({self.born})

    def continuing(self, earlier: Mutable) -> Self:
        """Makes this value, which must be new, a later snapshot of another."""
        self.first, self.born, self.site = earlier.first, earlier.born, earlier.site
        self.identities, self.location = earlier.identities, earlier.location
        return self

    def renamed(
        self, identities: frozenset[int] = frozenset(), location: Location | None = None
    ) -> Self:
        """Another object with these contents. By default it is apart from all others."""
        new = replace(self, identities=identities)
        new.location = location or new.location
        return new


@dataclass(eq=False, repr=False)
class List(Mutable, Tuple):
    """A list, whose length is known at compile time."""

    def type_key(self) -> Hashable:
        return (List, len(self.items))

    def with_children(self, children: Sequence[AbstractValue]) -> AbstractValue:
        return replace(self, items=tuple(children))

    def describe(self) -> str:
        return f"a list of {len(self.items)}"


@dataclass(eq=False, repr=False)
class Members(Mutable):
    """Has the identities of the objects in a `Stack`, which holds only copies of them."""


@dataclass(eq=False, repr=False)
class Stack(Mutable):
    """A list whose length is known only at run time. Its items are in private memory."""

    length: Scalar
    members: AbstractValue
    slots: Slots | None = None
    items: tuple[AbstractValue, ...] = ()  # of a `List` on its way there, which has no slots yet

    def children(self) -> Sequence[AbstractValue]:
        return (self.length, self.members)

    def with_children(self, children: Sequence[AbstractValue]) -> AbstractValue:
        return replace(self, length=cast(Scalar, children[0]), members=children[1])

    def describe(self) -> str:
        return "a list whose length is known only at run time"


@dataclass(eq=False, repr=False)
class Vector(Mutable):
    """A small vector or matrix: numbers of one kind, in C order as `items` or in `storage`."""

    shape: tuple[int, ...]
    items: tuple[Number, ...]
    storage: Array | None = None
    weak: Weak = False  # whether the numbers in `storage` are

    def type_key(self) -> Hashable:
        return (Vector, self.shape)

    def children(self) -> Sequence[AbstractValue]:
        return self.items

    def with_children(self, children: Sequence[AbstractValue]) -> AbstractValue:
        return replace(self, items=tuple(cast(Sequence[Number], children)))

    def describe(self) -> str:
        if len(self.shape) == 1:
            return f"a vector of {self.shape[0]}"
        return f"a matrix of shape {self.shape}"


@dataclass(eq=False, repr=False)
class Fields(Mutable):
    """A copy of one record of a structured array."""

    dtype: Type
    items: tuple[AbstractValue, ...]

    def type_key(self) -> Hashable:
        return (Fields, self.dtype)

    def children(self) -> Sequence[AbstractValue]:
        return self.items

    def with_children(self, children: Sequence[AbstractValue]) -> AbstractValue:
        return replace(self, items=tuple(children))

    def describe(self) -> str:
        return "a record"


@dataclass(eq=False, repr=False)
class Record(Mutable):
    """An instance made inside the kernel."""

    cls: StaticObject
    fields: dict[str, AbstractValue]

    def type_key(self) -> Hashable:
        return (Record, self.cls.type_key(), frozenset(self.fields))

    def children(self) -> Sequence[AbstractValue]:
        return [self.fields[name] for name in sorted(self.fields)]

    def with_children(self, children: Sequence[AbstractValue]) -> AbstractValue:
        return replace(self, fields=dict(zip(sorted(self.fields), children, strict=True)))

    def describe(self) -> str:
        return f"an object of class {self.cls.value.__name__}"


@dataclass(eq=False, repr=False)
class Cell(Mutable):
    """A variable that an inner function assigns with `nonlocal`."""

    contents: AbstractValue

    def children(self) -> Sequence[AbstractValue]:
        return (self.contents,)

    def with_children(self, children: Sequence[AbstractValue]) -> AbstractValue:
        return replace(self, contents=children[0])


@dataclass(eq=False, repr=False)
class Array(AbstractValue):
    """A view of memory. `origins` are the reads of the arrays that it may be a view of."""

    dtype: Type
    pointer: Operand
    offset: Operand
    shape: tuple[Operand, ...]
    strides: tuple[Operand, ...]
    aligned: bool
    narrow: bool
    origins: frozenset[int]
    weak: Weak = False  # whether its numbers are, as only those of a computed array can be
    read_only: bool = False  # on every path, as a broadcast view is
    is_sequence: bool = False  # whether it is `bytes` or the like, on some path
    holds_mutable = False

    @property
    def traits(self) -> tuple[object, ...]:
        """What is known of it beyond its type."""
        return self.aligned, self.narrow, self.origins, self.weak, self.read_only, self.is_sequence

    def type_key(self) -> Hashable:
        return (Array, self.dtype, len(self.shape))

    def children(self) -> Sequence[AbstractValue]:
        return [Scalar(part) for part in (self.pointer, self.offset, *self.shape, *self.strides)]

    def with_children(self, children: Sequence[AbstractValue]) -> Array:
        pointer, offset, *rest = (cast(Scalar, part).operand for part in children)
        shape, strides = tuple(rest[: len(self.shape)]), tuple(rest[len(self.shape) :])
        return replace(self, pointer=pointer, offset=offset, shape=shape, strides=strides)

    def transposed(self) -> Array:
        return replace(self, shape=self.shape[::-1], strides=self.strides[::-1])

    def describe(self) -> str:
        if self.dtype.kind == "V":
            return f"a {len(self.shape)}-D structured array" if self.shape else "a record"
        return f"a {len(self.shape)}-D {self.dtype.name} array"


@dataclass(eq=False, repr=False)
class Characters(AbstractValue):
    """A string that is known only at run time: see `host/characters.py`."""

    codes: Array

    def children(self) -> Sequence[AbstractValue]:
        return (self.codes,)

    def with_children(self, children: Sequence[AbstractValue]) -> AbstractValue:
        return Characters(cast(Array, children[0]))

    def describe(self) -> str:
        return "a string from run time"


@dataclass(eq=False, repr=False)
class Compound(AbstractValue):
    """A range, a slice, or an iterator such as `zip`: a builtin's name and its arguments."""

    kind: str
    arguments: tuple[AbstractValue, ...]

    def type_key(self) -> Hashable:
        return (self.kind, len(self.arguments))

    def children(self) -> Sequence[AbstractValue]:
        return self.arguments

    def with_children(self, children: Sequence[AbstractValue]) -> AbstractValue:
        return Compound(self.kind, tuple(children))

    def describe(self) -> str:
        return f"`{self.kind}(...)`"


@dataclass(eq=False, repr=False)
class Partial(AbstractValue):
    """A bound method or a `functools.partial`."""

    function: AbstractValue
    arguments: tuple[AbstractValue, ...]
    keywords: dict[str, AbstractValue]

    def type_key(self) -> Hashable:
        # A join must not pair one class's method with another's instance.
        return (Partial, self.function.type_key(), len(self.arguments), tuple(self.keywords))

    def children(self) -> Sequence[AbstractValue]:
        return (self.function, *self.arguments, *self.keywords.values())

    def with_children(self, children: Sequence[AbstractValue]) -> AbstractValue:
        end = 1 + len(self.arguments)
        keywords = dict(zip(self.keywords, children[end:], strict=True))
        return Partial(children[0], tuple(children[1:end]), keywords)

    def describe(self) -> str:
        return "a function"


@dataclass(eq=False, repr=False)
class Closure(AbstractValue):
    """A `def` or `lambda` inside a kernel.

    It sees the live variables of `frame`. When that function returns, the ones that it uses
    move into `captured`, where joins can reach them.
    """

    definition: ast.FunctionDef | ast.Lambda
    frame: Frame
    defaults: dict[str, AbstractValue]
    captured: dict[str, AbstractValue]

    def type_key(self) -> Hashable:
        return (self.definition, self.frame, tuple(self.captured))

    def children(self) -> Sequence[AbstractValue]:
        return (*self.defaults.values(), *self.captured.values())

    def with_children(self, children: Sequence[AbstractValue]) -> AbstractValue:
        defaults = dict(zip(self.defaults, children, strict=False))
        captured = dict(zip(self.captured, children[len(defaults) :], strict=True))
        return Closure(self.definition, self.frame, defaults, captured)

    def describe(self) -> str:
        return "a function"


@dataclass(eq=False, repr=False)
class Method(AbstractValue):
    """A function that the compiler supplies, such as a method of a number."""

    handler: Callable[..., AbstractValue]

    def type_key(self) -> Hashable:
        return self.handler

    def describe(self) -> str:
        return "a function"


@dataclass(eq=False, repr=False)
class Dict(Mutable):
    """A dict, whose keys are known at compile time."""

    items: dict[Any, AbstractValue]

    def type_key(self) -> Hashable:
        return (Dict, tuple(self.items))

    def children(self) -> Sequence[AbstractValue]:
        return list(self.items.values())

    def with_children(self, children: Sequence[AbstractValue]) -> AbstractValue:
        return replace(self, items=dict(zip(self.items, children, strict=True)))


@dataclass(eq=False, repr=False)
class Reference(AbstractValue):
    """A list, a dict, a set or an object on the heap of host code: see `containers/`."""

    kind: str  # the name of a container's class, or "object"
    pointer: Operand
    form: Form
    detail: AbstractValue = NONE  # an object's class, or a `defaultdict`'s factory
    part: int = 0  # which buffer of its block a list is

    @property
    def cls(self) -> StaticObject | None:
        return cast(StaticObject, self.detail) if self.kind == "object" else None

    def type_key(self) -> Hashable:
        return (Reference, self.kind, self.detail.type_key(), self.part)

    def children(self) -> Sequence[AbstractValue]:
        return (Scalar(self.pointer), self.detail)

    def with_children(self, children: Sequence[AbstractValue]) -> AbstractValue:
        return replace(self, pointer=cast(Scalar, children[0]).operand, detail=children[1])

    def describe(self) -> str:
        if self.cls:
            return f"an object of class {self.cls.value.__name__}"
        if self.kind in ("keys", "values", "items"):
            return f"the {self.kind} of a dict"
        return f"a {self.kind}" + " of run-time length" * (self.kind == "list")


@dataclass(eq=False, repr=False)
class TaggedUnion(AbstractValue):
    """One of several values of different type keys; `tag` says which at run time."""

    tag: Scalar
    options: tuple[AbstractValue, ...]

    def children(self) -> Sequence[AbstractValue]:
        return (self.tag, *self.options)

    def with_children(self, children: Sequence[AbstractValue]) -> AbstractValue:
        return TaggedUnion(cast(Scalar, children[0]), tuple(children[1:]))

    def describe(self) -> str:
        kinds = " or ".join(option.describe() for option in self.options[:3])
        return f"a value that is {kinds}, depending on the path taken"


def options_of(aval: AbstractValue) -> tuple[AbstractValue, ...]:
    """What a value may be at run time."""
    return aval.options if isinstance(aval, TaggedUnion) else (aval,)


def rebuilt(aval: AbstractValue, children: Sequence[AbstractValue]) -> AbstractValue:
    """The same value, and the same object if it is one, with these children."""
    if all(map(operator.is_, aval.children(), children)):
        return aval
    new = aval.with_children(children)
    return cast(Mutable, new).continuing(aval) if isinstance(aval, Mutable) else new


def is_none(aval: AbstractValue) -> bool:
    """Whether a value is known to be `None`."""
    return isinstance(aval, StaticObject) and aval.value is None


def code_for_non_vector(aval: AbstractValue) -> ErrorCode:
    """NumPy can treat one number as a vector, which would hide a wrongly inferred range."""
    return ErrorCode.NOT_A_VECTOR if isinstance(aval, Scalar | Complex) else ErrorCode.UNSUPPORTED


def text_of(aval: AbstractValue) -> str | None:
    """The string that a value is, if it is one."""
    return aval.value if isinstance(aval, StaticObject) and isinstance(aval.value, str) else None
