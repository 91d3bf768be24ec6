"""Gives each pointer whose adjoint memory is in doubt a *handle*, which travels with it.

| The pointer leads to | Its handle |
|---|---|
| Private or shared memory, or in a region to any | The pointer to its adjoint |
| An array of host code | A *cell*, with its extent and a place for that pointer |
| A container | Its mirror, which has for each float the number of a sum |

So the adjoint of an array needs no memory until the reverse sweep first asks for it.
"""

import functools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from treadle.compiler.ir.nodes import (
    Address,
    Block,
    Constant,
    Effect,
    Let,
    Load,
    Operand,
    Region,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.traversal import reachable
from treadle.compiler.ir.types import FLOAT64, INT64, POINTER, TYPES, Type
from treadle.compiler.passes.autodiff import mirrors
from treadle.compiler.passes.autodiff.activity import FROZEN, overlapping
from treadle.compiler.passes.autodiff.chain_rule import KEEP_IT_INSIDE
from treadle.compiler.passes.autodiff.companions import Threader
from treadle.compiler.passes.autodiff.host import Extent, Surroundings, refuse
from treadle.compiler.passes.autodiff.markers import EXTENT, RULE, is_opaque, opening
from treadle.compiler.passes.autodiff.outside import Outside
from treadle.compiler.passes.autodiff.pointers import Pointers, is_contained, is_header
from treadle.compiler.passes.host_builder import HostBuilder, Records, word_of
from treadle.compiler.requests import ALLOCATE, CREATE, Contents

NULL = Constant(POINTER, 0)


class Handles(Threader):
    """`given` are the adjoints of some memory from outside. Needs `structured`."""

    def __init__(
        self,
        around: Surroundings,
        pointers: Pointers,
        active: Collection[Operand],
        given: Mapping[Operand, Operand],
        on_host: bool,
    ) -> None:
        super().__init__(around)
        self._pointers, self._active, self._on_host = pointers, active, on_host
        self.of: dict[Operand, Operand] = dict(given)
        self.same: dict[Operand, Operand] = {}  # what a pointer is just another name for
        self.extents: dict[Operand, Extent] = {}  # those that need no cell to be known
        self.sums: dict[Statement, Operand] = {}  # the number for each access to a container
        self.cell_kind, self._sum_kind = f"cell {around.depth}", f"sums {around.depth}"
        self._start: list[Statement] = []
        self._tracked = self._find_tracked()
        self._outside: Outside | None = None
        self._given = set(given)

    def _find_tracked(self) -> set[Operand]:
        pointers, active = self._pointers, self._active
        if not self._on_host:
            return {each for each in active if each.type == POINTER}
        links: dict[Operand, list[Operand]] = defaultdict(list)
        pairs = [(p, source) for p, given in pointers.sources.items() for source in given]
        for s in pointers.places:
            held = (
                s.value if isinstance(s, Store) else s.results[0] if isinstance(s, Load) else NULL
            )
            if isinstance(s, Load | Store) and held.type == POINTER:
                pairs += [(held, s.address.pointer)] * (not pointers.is_outside(s.address.pointer))
        for first, second in (
            pair for pair in (*pairs, *overlapping(pointers)) if NULL not in pair
        ):
            if not self._is_frozen(first):
                links[first].append(second)
                links[second].append(first)
        doubtful = reachable(
            [
                *(p for p in pointers.sources if not self._is_alias(p) and not self._is_frozen(p)),
                *(p for pair in overlapping(pointers) for p in pair),
            ],
            links,
        )
        arrays = (
            p
            for s, p in pointers.writes
            if not (is_contained(s) or (mirrors.container_changed_by(s) and isinstance(s, Effect)))
        )
        wanted = reachable([*(each for each in active if each.type == POINTER), *arrays], links)
        return {p for p in wanted if (p in active if self.is_direct(p) else p in doubtful)}

    def _is_frozen(self, pointer: Operand) -> bool:
        maker = self._pointers.makers.get(pointer)
        return isinstance(maker, Let) and maker.operation == FROZEN

    def _is_alias(self, pointer: Operand) -> bool:
        maker = self._pointers.makers.get(pointer)
        is_copy = isinstance(maker, Let) or (maker is not None and opening(maker, RULE) is not None)
        return is_copy and len({*self._pointers.sources[pointer]}) == 1

    def is_direct(self, pointer: Operand) -> bool:
        """Whether its handle points to its adjoint."""
        roots = self._pointers.roots(pointer)
        return not self._on_host or not roots.isdisjoint(self._pointers.own)

    def is_container(self, pointer: Operand) -> bool:
        return any(
            self._pointers.is_made_by(root, CREATE) for root in self._pointers.roots(pointer)
        )

    def threaded(self, region: Region) -> Region:
        pointers, around = self._pointers, self.around
        self.builder.body, self.builder.at = self._start, self.host.at
        for buffer in [
            b for b in around.own if b.pointer in self._tracked and b.pointer not in self.of
        ]:
            self.of[buffer.pointer] = shadow = Value(POINTER)
            around.host.buffers.append(buffer._replace(pointer=shadow))
            around.own.append(around.host.buffers[-1])
        if self._on_host:
            with self.host.appending_to(self._start):
                self._outside = Outside(around, self.builder, pointers)
                known = ((p, around.extent_of(p)) for p in pointers.outer)
                self.extents.update({pointer: extent for pointer, extent in known if extent})
                wanted = [p for p in pointers.outer if p in self._tracked]
                self.of |= self._outside.companions(wanted, lambda _, extent: self._cell(extent))
        whole = self.region(region, ())
        return Region((*self._start, *whole.body), region.yields)

    def _at_start(self) -> HostBuilder:
        builder = HostBuilder(self.host.sites)
        builder.body, builder.at = self._start, self.builder.at
        return builder

    @functools.cached_property
    def _no_cell(self) -> Value:
        """That of a pointer which has no value on the path taken."""
        return self._at_start().create(3, Contents.FIELDS)

    @functools.cached_property
    def all_sums(self) -> Value:
        """The first is for no float."""
        records = self.sum_records(self._at_start())
        records.append(made := records.create(), (constant(FLOAT64, 0),))
        return made

    def sum_records(self, builder: HostBuilder) -> Records:
        return Records(builder, (FLOAT64,), self._sum_kind)

    def concerns_cell(self, s: Statement) -> bool:
        return isinstance(s, Load | Store) and s.address.sharing.endswith(self.cell_kind)

    def is_cell(self, pointer: Operand) -> bool:
        owners = (owner for owner, handle in self.of.items() if handle is pointer)
        return any(not (self.is_container(p) or self.is_direct(p)) for p in owners)

    def cell_word(self, cell: Operand, number: int) -> Address:
        """The adjoint's pointer is the first, and the extent follows."""
        return word_of(cell, number, self.cell_kind)

    def _cell(self, extent: Extent) -> Value:
        cell = self.builder.create(3, Contents.FIELDS)
        for number, end in enumerate(extent, 1):
            self.builder.store(self.cell_word(cell, number), end)
        return cell

    def base(self, pointer: Operand) -> Operand:
        return self.same.get(pointer, pointer)

    def extent_of(self, builder: HostBuilder, pointer: Operand) -> Extent | None:
        """Of a cell, if there is one, since another pointer to the array may reach further."""
        if (cell := self.of.get(pointer)) is None:
            return self.extents.get(pointer) or self.extents.get(self.base(pointer))
        return Extent(*(builder.load(self.cell_word(cell, number), INT64) for number in (1, 2)))

    def _handle(self, pointer: Operand, like: Operand) -> Operand:
        if pointer in self.of:
            return self.of[pointer]
        if isinstance(pointer, Value):
            what = "a choice between memory that varies and memory from outside"
            refuse(self.host, self.builder.at, what, KEEP_IT_INSIDE)
        return NULL if self.is_direct(like) or self.is_container(like) else self._no_cell

    def fresh(self, values: Sequence[Value]) -> tuple[Value, ...]:
        made = {value: Value(POINTER) for value in values if value in self._tracked}
        self.of.update(made.items())
        return tuple(made.values())

    def extended(self, given: tuple[Operand, ...], values: Sequence[Value]) -> tuple[Operand, ...]:
        pairs = (pair for pair in zip(given, values, strict=False) if pair[1] in self._tracked)
        return (*given, *(self._handle(*pair) for pair in pairs))

    def statement(self, statement: Statement) -> None:
        return self.leaf(statement) if is_opaque(statement) else super().statement(statement)

    def leaf(self, s: Statement) -> None:
        builder = self.builder
        changed = mirrors.container_changed_by(s) if is_contained(s) or type(s) is Effect else None
        if changed in self.of and changed is not None:
            mirrors.repeat_change(builder, s, self.of[changed])
        builder.body.append(s)
        match s:
            case Let(result) if result.type == POINTER:
                self._operation(s)
            case Block(joined, _, Region(_, given)):
                for pair in zip(joined, given or (), strict=False):
                    self._alias(*pair)
            case Effect():
                self._effect(s)
            case Load(address=address) | Store(address=address) if address.pointer in self.of:
                self._access(s)

    def _alias(self, name: Operand, pointer: Operand) -> None:
        self.same[name] = self.base(pointer)
        if name in self._tracked and (pointer in self.of or not self._is_frozen(name)):
            self.of[name] = self._handle(pointer, name)

    def _operation(self, let: Let) -> None:
        result, given = let.result, [each for each in let.arguments if each.type == POINTER]
        if let.operation == FROZEN:
            return
        if len({*given}) == 1:
            self._alias(result, given[0])
        elif result in self._tracked:
            handles = (self._handle(each, result) for each in given)
            self.of[result] = self.builder.let("select", let.arguments[0], *handles)

    def _effect(self, s: Effect) -> None:
        if s.operation == CREATE and s.results[0] in self._tracked:
            self.of[s.results[0]] = mirror = Value(POINTER)
            self.builder.body.append(replace(s, results=(mirror,)))
        elif s.operation in (ALLOCATE, EXTENT):
            pointer, *ends = (
                s.arguments if s.operation == EXTENT else (*s.results, integer(0), s.arguments[0])
            )
            self.extents[pointer] = Extent(*ends)
            if pointer in self._pointers.foreign and self._outside:
                self._outside.admit(s)
            if pointer in self._tracked and pointer not in self.of and self._on_host:
                self.of[pointer] = self._cell(Extent(*ends))

    def _access(self, s: Load | Store) -> None:
        builder, place = self.builder, s.address._replace(pointer=self.of[s.address.pointer])
        held = s.value if isinstance(s, Store) else s.results[0]
        if held.type == POINTER and isinstance(s, Store):
            builder.store(place, self.of.get(held, NULL))
        elif held.type == POINTER:
            found: Operand = builder.load(place, POINTER)
            if not (is_header(s) or self.is_direct(held) or self.is_container(held)):
                found = builder.let("select", builder.let("eq", found, NULL), self._no_cell, found)
            self.of[held] = found
        elif held.type.is_float and is_contained(s) and s.address.pointer in self._active:
            self.sums[s] = self._sum_for(s, place, TYPES[f"int{held.type.bits}"])
        elif held.type.is_float and isinstance(s, Store) and self.is_direct(s.address.pointer):
            roots = self._pointers.roots(s.address.pointer)
            if not roots.isdisjoint(self._pointers.own):  # Its adjoint starts from zero.
                if any(root in self._given and root not in self._pointers.own for root in roots):
                    refuse(self.host, s.at, "a store that may be to an item's own array or another")
                builder.store(place._replace(sharing="owned"), constant(held.type, 0))

    def _sum_for(self, access: Load | Store, place: Address, type: Type) -> Operand:
        builder = self.builder
        if isinstance(access, Load):
            return builder.let("convert", builder.load(place, type), type=INT64)
        number = self.sum_records(builder).append(self.all_sums, (constant(FLOAT64, 0),))
        builder.store(place, builder.let("convert", number, type=type))
        return number
