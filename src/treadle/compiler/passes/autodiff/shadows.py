"""The memory of a reverse sweep: the adjoints of arrays, and copies of what is overwritten.

An adjoint is made when it is first asked for, in the mirror of the region that made its array.
"""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from treadle.compiler.ir.nodes import (
    FALSE,
    TOTAL,
    Address,
    Block,
    Operand,
    Region,
    Statement,
)
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.totals import total_parts
from treadle.compiler.ir.traversal import results
from treadle.compiler.ir.types import POINTER, Type
from treadle.compiler.passes.autodiff import snapshots
from treadle.compiler.passes.autodiff.chain_rule import KEEP_IT_INSIDE
from treadle.compiler.passes.autodiff.handles import NULL, Handles
from treadle.compiler.passes.autodiff.host import Host, refuse
from treadle.compiler.passes.autodiff.pointers import Pointers
from treadle.compiler.passes.host_builder import HostBuilder


@dataclass(eq=False, repr=False)
class Scope:
    """A region whose mirror is being built, in `body`."""

    defined: set[Operand]
    body: list[Statement]
    loop: Block | None  # if it is the body of one
    shadows: dict[Operand, Operand] = field(default_factory=dict)
    totals: dict[Operand, Address] = field(default_factory=dict)  # what regions add up for a number


class Memory:
    """`pointers` are those of the code that `handles` has threaded."""

    def __init__(
        self,
        host: Host,
        builder: HostBuilder,
        handles: Handles,
        pointers: Pointers,
        active: Collection[Operand],
        on_host: bool,
    ) -> None:
        self._host, self._builder, self._handles = host, builder, handles
        self._pointers, self._active, self._on_host = pointers, active, on_host
        self.scopes: list[Scope] = []

    @contextlib.contextmanager
    def mirroring(self, region: Region, loop: Block | None = None) -> Iterator[None]:
        """While the builder's statements are those of its mirror."""
        defined: set[Operand] = {value for s in region.body for value in results(s)}
        defined.update(getattr(loop and loop.region.body[0], "carried", ()))
        self.scopes.append(Scope(defined, self._builder.body, loop))
        yield
        self.scopes.pop()

    @contextlib.contextmanager
    def _in_scope_of(self, value: Operand) -> Iterator[Scope]:
        scope = next((s for s in reversed(self.scopes) if value in s.defined), self.scopes[0])
        body, self._builder.body = self._builder.body, scope.body
        yield scope
        self._builder.body = body

    def shadow_to_fill(self, pointer: Operand, is_filled: Operand) -> tuple[Operand, Operand]:
        """As `shadow`, and whether it is new and has been left unset, which `is_filled` allows."""
        handles, builder = self._handles, self._builder
        handle = handles.of.get(pointer)
        key = handle or handles.base(pointer)
        if is_filled == FALSE or any(key in scope.shadows for scope in self.scopes):
            return self.shadow(pointer), FALSE
        if handle:
            return self._in_cell(pointer, handle, is_filled)
        if key not in self.scopes[-1].defined:
            return self.shadow(pointer), FALSE
        made = self.scopes[-1].shadows[key] = snapshots.zeros(
            builder, handles.extents[key], is_filled
        )
        return made, is_filled

    def shadow(self, pointer: Operand) -> Operand:
        """The pointer to an array's adjoint, which is made when it is first asked for."""
        handles, builder = self._handles, self._builder
        handle = handles.of.get(pointer)
        if handle and handles.is_direct(pointer):
            return handle
        key = handle or handles.base(pointer)
        with self._in_scope_of(key) as scope:
            if key not in scope.shadows:
                if not (handle or key in handles.extents) or not self._on_host:
                    refuse(
                        self._host, builder.at, "a store to an array from outside", KEEP_IT_INSIDE
                    )
                scope.shadows[key] = (
                    self._in_cell(pointer, handle, FALSE)[0]
                    if handle
                    else snapshots.zeros(builder, handles.extents[key])
                )
        return scope.shadows[key]

    def _in_cell(
        self, pointer: Operand, cell: Operand, is_filled: Operand
    ) -> tuple[Operand, Operand]:
        builder, place = self._builder, self._handles.cell_word(cell, 0)

        def make() -> Sequence[Operand]:
            extent = self._handles.extent_of(builder, pointer)
            assert extent is not None
            builder.store(place, new := snapshots.zeros(builder, extent, is_filled))
            return (new,)

        known = builder.load(place, POINTER)
        is_new = builder.let("eq", known, NULL)
        return builder.branch(is_new, make, lambda: (known,))[0], builder.let(
            "and", is_new, is_filled
        )

    def release(self, pointer: Operand) -> None:
        """Nothing earlier can ask for its adjoint."""
        handles = self._handles
        if pointer in self._active and pointer in handles.of and self._on_host:
            if not handles.is_direct(pointer):
                self._builder.store(handles.cell_word(handles.of[pointer], 0), NULL)

    def total_for(self, number: Operand, type: Type) -> Address:
        """Where regions add up their shares of the adjoint of one of the host's numbers."""
        with self._in_scope_of(number) as scope:
            if number not in scope.totals:
                place = scope.totals[number] = self._builder.new_word()
                for part in total_parts(place, type):
                    self._builder.store(part, constant(type, 0))
        return scope.totals[number]._replace(sharing=TOTAL)

    def copies(self, changed: Sequence[Operand], names: Sequence[Operand] = ()) -> list[Operand]:
        """Of some of host code's arrays, or of the earlier copies that have those `names`."""
        arrays = []
        for pointer, name in zip(changed, names or changed, strict=True):
            is_array = self._on_host and not self._handles.is_direct(pointer)
            if not (
                extent := self._handles.extent_of(self._builder, pointer) if is_array else None
            ):
                remedy = "Work on a copy of it."
                refuse(
                    self._host,
                    self._builder.at,
                    "a use of memory that is overwritten later",
                    remedy,
                )
            arrays.append(
                snapshots.Original(
                    name, extent, snapshots.unit_of(self._pointers, pointer), pointer
                )
            )
        return snapshots.copies(self._builder, self._pointers, arrays)
