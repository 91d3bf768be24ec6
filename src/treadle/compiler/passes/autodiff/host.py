"""What differentiation needs of whoever runs it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NoReturn, Protocol, TypeAlias

from treadle.compiler.ir.builder import Builder
from treadle.compiler.ir.nodes import Address, Buffer, Kernel, Operand, Position, Statement, Value
from treadle.compiler.ir.types import Type
from treadle.compiler.job import Sites
from treadle.tuples import NamedTuple

# For an array whose tangent or adjoint has another layout: the address there for one in the array.
Relocation: TypeAlias = Callable[[Builder, Address], Address]


class Host(Protocol):
    """A builder of IR that can also lower the rules, which are written in the kernel language."""

    at: Position
    body: list[Statement]
    buffers: list[Buffer]
    vector_memory: set[Operand]
    lifetime_starts: dict[Statement, Operand]
    on_host: bool
    fuses_tangents: bool

    @property
    def sites(self) -> Sites: ...

    @property
    def derivative_order(self) -> int:
        """How often the result will be differentiated again."""

    def let(
        self, operation: str, *arguments: Operand, type: Type | None = None, exact: bool = False
    ) -> Operand: ...

    def apply(self, function: Callable[..., Any], type: Type, *arguments: Operand) -> Operand: ...

    def emit(self, statement: Statement) -> None: ...

    def appending_to(self, body: list[Statement]) -> AbstractContextManager[None]: ...

    def fail(self, cause: str, remedy: str = "") -> NoReturn: ...


class Extent(NamedTuple):
    """The offsets from a pointer between which its array lies."""

    low: Operand
    high: Operand


class Surroundings(Protocol):
    """What lies around the code that is being differentiated."""

    host: Host
    is_offloaded: bool
    has_float64: bool
    depth: int  # that of this derivative, where the outermost has 1
    outer_modes: tuple[str, ...]  # of the derivatives around it
    is_kept: bool  # whether a reverse sweep may run again, or after other code
    own: list[Buffer]  # those that the code has made
    temporary: set[Operand]  # those of them that get new contents each time that they are made
    factors: set[Operand]  # by which broadcasting multiplies indices
    growing: set[Operand]  # counts that a `while` loop may raise only so far

    def extent_of(self, pointer: Operand) -> Extent | None:
        """For one from outside. None if it leads to a container."""

    def origin_of(self, pointer: Operand) -> tuple[Operand, Extent] | None:
        """The same, but for the array that it may be a copy of."""

    def interleave(self, builder: Builder, first: Operand, second: Operand) -> Operand:
        """Whether two arrays from outside keep to different columns of some matrix."""

    def are_apart(self, first: Operand, second: Operand) -> bool:
        """Whether two pointers from outside are sure to lead to different arrays."""

    def private(
        self, type: Type, count: int | Value, group: tuple[int, ...] | None
    ) -> Callable[[Operand], Address]:
        """A new array for each item. It gives the address for an index."""

    def copy_generator(self, handle: Operand) -> Operand:
        """The handle of a new random generator in the same state."""

    def assign_generator(self, handle: Operand, copy: Operand) -> None:
        """Give a generator the state of such a copy."""

    def as_kernel(self) -> Kernel:
        """One with no statements, and the parameters and buffers so far."""


def refuse(host: Host, at: Position, what: str, remedy: str = "") -> NoReturn:
    host.at = at
    host.fail(f"cannot differentiate {what}", remedy)
