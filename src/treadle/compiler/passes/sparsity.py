"""Sparsity detection: rewrites code to find which inputs each result may have a slope by.

A value that is *known* is computed as before. Any other is replaced by a mask, whose low bits are
the inputs that it may depend on, and whose top bit says that it may be other than zero. So the
zeros of a known matrix leave no trace, and one run holds for all values of the unknowns.

Where an unknown decides a branch, both arms run. Each is a *scope*: a part that may or may not be
reached, so that its stores and jumps only add to what is there. A loop whose end is unknown runs
until its masks settle. An unknown subscript stands for every element.
"""

import functools
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TypeAlias

from treadle.compiler.ir.builder import Builder
from treadle.compiler.ir.loops import NOTHING, counted_loop
from treadle.compiler.ir.nodes import (
    Address,
    Atomic,
    Block,
    Buffer,
    Check,
    Constant,
    Effect,
    For,
    If,
    Jump,
    Label,
    Let,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.traversal import (
    definitions,
    joined_operands,
    operands,
    reachable,
    regions,
    results,
    users_of,
    walk,
    with_operands,
)
from treadle.compiler.ir.types import POINTER, UINT32

NONZERO, _ZERO = Constant(UINT32, 1 << 31), Constant(UINT32, 0)
_FLAT = ("floor", "ceil", "trunc", "rint")
_KEEP_ZERO = ("add", "sub", "neg", "abs", "convert", "select", "mul", "divide")

Scopes: TypeAlias = tuple[object, ...]


def _place(access: Load | Store | Atomic) -> tuple[Operand, ...]:
    return (*access.address.indices, *access.address.strides)


class _Knowledge:
    """Finds what is unknown. It starts from the seeds, and grows until nothing changes."""

    def __init__(
        self,
        region: Region,
        seeds: Collection[Operand],
        outside: Collection[Operand],
        own: Sequence[Buffer],
    ) -> None:
        self.unknown, self.uncertain = {s for s in seeds if s.type != POINTER}, set[object]()
        self.lets, self.joins = definitions(region), joined_operands(region)
        chosen = {v: list(let.arguments) for v, let in self.lets.items()} | self.joins
        edges: dict[Operand, list[Operand]] = {
            v: [p for p in chosen[v] if p.type == POINTER and type(p) is Value]
            for v in chosen
            if v.type == POINTER
        }
        self.chosen, self.edges = set(edges), defaultdict(list, users_of(edges))
        for pointer, sources in edges.items():
            self.edges[pointer] += sources
        self.changing: set[Operand] = {self.memory(seed) for seed in seeds if seed.type == POINTER}
        self.scopes: dict[Statement, Scopes] = {}
        self.inside: dict[Label, Scopes] = {}
        size = -1
        while size != (size := len(self.unknown) + len(self.uncertain) + len(self.changing)):
            self.homes: dict[Operand, Scopes] = {self.memory(pointer): () for pointer in outside}
            self.locate(region, ())
            for statement in walk(region):
                self.update(statement)
            self.unknown.update(v for v, given in self.joins.items() if self.any(given))
            self.changing.update(self.memory(b.pointer) for b in own if b.capacity in self.unknown)

    def any(self, given: Sequence[Operand]) -> bool:
        return not self.unknown.isdisjoint(given)

    def memory(self, pointer: Operand) -> Operand:
        """One of the pointers that may be to the same memory stands for them all."""
        values = (p for p in reachable([pointer], self.edges) if isinstance(p, Value))
        return min(values, key=lambda value: value.serial, default=pointer)

    def locate(self, region: Region, scopes: Scopes) -> None:
        """A buffer's home is the innermost scope that has all of its accesses."""
        for s in region.body:
            self.scopes[s] = scopes
            if isinstance(s, Load | Store | Atomic):
                memory = self.memory(s.address.pointer)
                self.homes[memory] = tuple(n for n in self.homes.get(memory, scopes) if n in scopes)
            key = s.label if isinstance(s, Block) else s
            for arm, inner in enumerate(regions(s)):
                within = (*scopes, (id(s), arm)) if key in self.uncertain else scopes
                if isinstance(s, Block):
                    self.inside[s.label] = within
                self.locate(inner, within)

    def is_weak(self, store: Store | Atomic) -> bool:
        return self.scopes[store] != self.homes[self.memory(store.address.pointer)]

    def is_anywhere(self, access: Load | Store | Atomic) -> bool:
        return self.any((access.address.pointer, *_place(access)))

    def is_certain(self, jump: Jump) -> bool:
        return self.scopes[jump] == self.inside[jump.label]

    def update(self, s: Statement) -> None:
        is_unknown = self.any(operands(s))
        match s:
            case Load(address=address):
                is_unknown |= self.memory(address.pointer) in self.changing
            case Store(address) if is_unknown or self.is_weak(s):
                self.changing.add(self.memory(address.pointer))
            case Atomic(address=address):
                is_unknown = True
                self.changing.add(self.memory(address.pointer))
            case Effect():
                is_unknown = True
            case If() if is_unknown:
                self.uncertain.add(s)
            case Jump(label) if not self.is_certain(s):
                self.uncertain.add(label)
            case Block(label=label):
                is_unknown = label in self.uncertain
            case Loop(carried) if self.must_settle(s):
                self.uncertain.add(s)
                self.unknown.update(carried)
        if is_unknown:
            self.unknown.update(results(s))

    def must_settle(self, loop: Loop) -> bool:
        """One that may end early is run to its known end, but only if it walks along memory."""
        inside = list(walk(loop.region))
        own = {s.label for s in inside if isinstance(s, Block)}
        exits = [self.is_certain(s) for s in inside if isinstance(s, Jump) and s.label not in own]
        if all(exits):
            return False
        sources = {s.result: list(s.arguments) for s in inside if isinstance(s, Let)}
        sources |= {v: list(operands(s)) for s in inside if isinstance(s, Load) for v in s.results}
        moving = reachable(loop.carried, users_of(self.joins | sources))
        accesses = (s for s in inside if isinstance(s, Load | Store))
        floats = (s for s in accesses if self.memory(s.address.pointer) in self.changing)
        return not any(exits) or all(moving.isdisjoint(_place(s)) for s in floats)


class MaskRewriter(Builder):
    """`buffers` gains what it allocates. `own` are those that the code may store to."""

    def __init__(
        self,
        region: Region,
        seeds: Collection[Operand],
        outside: Collection[Operand],
        own: Sequence[Buffer],
        buffers: list[Buffer],
    ) -> None:
        """`seeds` are the unknown numbers and memory, and `outside` what the caller accesses."""
        super().__init__({})
        self.known, self.source = _Knowledge(region, seeds, outside, own), region
        self.buffers = buffers
        self.masks: dict[Operand, Operand] = {}
        self.words: dict[object, Address] = {}
        self.blocks = {s.label: s for s in walk(region) if isinstance(s, Block)}
        self.exits: list[Label] = []  # of the open scopes
        self.settling: list[Loop] = []
        self.own = {b.pointer for b in own}
        self.shadows: dict[Operand, Buffer] = {
            b.pointer: b._replace(pointer=Value(POINTER))
            for b in own
            if self.known.memory(b.pointer) in self.known.changing and b.element.size >= 4
            if b.capacity not in self.known.unknown
        }
        buffers += self.shadows.values()
        # A pointer that a known branch chooses among shadowed buffers becomes one to their shadows.
        self.shadowed = {
            pointer
            for pointer in self.known.chosen | self.own
            if reachable([pointer], self.known.edges) - self.known.chosen <= self.shadows.keys()
        }
        accesses = [s for s in walk(region) if isinstance(s, Load | Store | Atomic)]
        lost = [(self.known.memory(s.address.pointer), s) for s in accesses if self.is_lost(s)]
        self.gathered = {memory for memory, s in lost if isinstance(s, Load)}
        self.scattered = {memory for memory, s in lost if not isinstance(s, Load)}
        stores = (s for s in accesses if isinstance(s, Store) and self.known.is_weak(s))
        weak = self.scattered | {self.known.memory(s.address.pointer) for s in stores}
        self.added_to = [
            shadow for pointer, shadow in self.shadows.items() if self.known.memory(pointer) in weak
        ]

    def is_lost(self, access: Load | Store | Atomic) -> bool:
        """Whether no one mask belongs to its element."""
        is_elsewhere = access.address.pointer not in self.shadowed
        return isinstance(access, Atomic) or is_elsewhere or self.known.is_anywhere(access)

    def word(self, key: object) -> Address:
        if key not in self.words:
            self.buffers.append(Buffer(pointer := Value(POINTER), "private", UINT32, 1, self.at))
            self.words[key] = Address(pointer, (integer(0),), (integer(4),), True, True)
        return self.words[key]

    def read(self, address: Address) -> Operand:
        self.body.append(Load((mask := Value(UINT32),), address, self.at))
        return mask

    def write(self, address: Address, mask: Operand) -> None:
        self.body.append(Store(address, mask, self.at))

    def add(self, address: Address, mask: Operand, home: Scopes | None = None) -> None:
        """The loops that lie within the `home` of the memory have not settled if it changes."""
        old = self.read(address)
        self.write(address, new := self.let("or", old, mask))
        for loop in self.settling if home is not None else ():
            if (id(loop), 0) not in (home or ()):
                self.add(self.word(loop), self.let("xor", old, new))

    def mask(self, operand: Operand) -> Operand:
        if operand in self.known.unknown:
            return self.masks.get(operand, NONZERO)
        if operand.type == POINTER:
            return NONZERO
        is_zero = self.let("eq", operand, constant(operand.type, 0))
        return self.let("select", is_zero, _ZERO, NONZERO)

    def shadow(self, address: Address) -> Address:
        return address._replace(pointer=self.kept(address.pointer))

    def kept(self, operand: Operand) -> Operand:
        """What stands for a known operand."""
        return self.shadows[operand].pointer if operand in self.shadows else operand

    def load(self, address: Address, is_lost: bool = False) -> Operand:
        memory = self.known.memory(address.pointer)
        if is_lost:
            return self.let("or", self.read(self.word((memory, "any"))), NONZERO)
        mask = self.read(self.shadow(address))
        if memory in self.scattered:
            return self.let("or", mask, self.read(self.word((memory, "all"))))
        return mask

    def store(
        self, address: Address, mask: Operand, is_lost: bool = False, is_weak: bool = False
    ) -> None:
        memory = self.known.memory(address.pointer)
        home = self.known.homes[memory]
        if memory in self.gathered:
            self.add(self.word((memory, "any")), mask, ())
        if is_lost:
            self.add(self.word((memory, "all")), mask, ())
        elif is_weak:
            self.add(self.shadow(address), mask, home)
        else:
            self.write(self.shadow(address), mask)

    def cleared(self) -> list[Statement]:
        """What must run first. It is known only once all else has been written."""
        words = [Store(word, _ZERO, self.at) for word in self.words.values()]
        return [*words, *(self.clearing(shadow) for shadow in self.added_to if not shadow.capacity)]

    def clearing(self, shadow: Buffer) -> Statement:
        def element(n: Value, _: object) -> Region:
            strides = integer(shadow.element.size), integer(4)
            parts = (integer(part) for part in range(shadow.element.size // 4))
            places = (Address(shadow.pointer, (n, part), strides, True, False) for part in parts)
            return Region([Store(place, _ZERO, self.at) for place in places], ())

        return counted_loop(
            (integer(0), shadow.capacity or integer(shadow.length), 1), (), element, self.at
        )

    def whole(self) -> None:
        self.scope(self.source, ())

    def scope(self, region: Region, joined: Sequence[Value], label: Label | None = None) -> None:
        """Runs a region that may not be reached, and adds what it yields to the results' words."""
        self.exits.append(label := label or Label())
        inner = self.nested(lambda: self.run(region, joined, True))
        self.exits.pop()
        self.body.append(Block((), label, inner, self.at))

    def dead_end(self) -> None:
        self.body.append(Jump(self.exits[-1], (), self.at))

    def handed(
        self, given: Sequence[Operand], joined: Sequence[Value], adds: bool
    ) -> list[Operand]:
        pairs = zip(given, joined, strict=False)
        if not adds:
            return [self.mask(g) if v in self.known.unknown else self.kept(g) for g, v in pairs]
        for operand, value in pairs:
            home = self.known.scopes[self.settling[-1]] if self.is_carried(value) else None
            self.add(self.word(value), self.mask(operand), home)
        return []

    def is_carried(self, value: Value) -> bool:
        return bool(self.settling) and value in self.settling[-1].carried

    def run(self, region: Region, joined: Sequence[Value], adds: bool) -> list[Operand] | None:
        for statement in region.body:
            self.at = statement.at
            self.statement(statement)
            if self.body and isinstance(self.body[-1], Jump | Loop):
                return None
        if region.yields is None:
            self.dead_end()
            return None
        return self.handed(region.yields, joined, adds)

    def joined(self, values: Sequence[Value]) -> tuple[Value, ...]:
        self.masks.update({v: Value(UINT32) for v in values if v in self.known.unknown})
        return tuple(m if isinstance(m := self.masks.get(v), Value) else v for v in values)

    def within(self, region: Region, joined: Sequence[Value]) -> Region:
        return self.nested(lambda: self.run(region, joined, False))

    def statement(self, s: Statement) -> None:
        known, body = self.known, self.body
        match s:
            case Let(result) if result in known.unknown:
                self.masks[result] = self.applied(s)
            case Load((result,), address) if result in known.unknown:
                self.masks[result] = self.load(address, self.is_lost(s))
            case Store(address, value) if known.memory(address.pointer) in known.changing:
                self.store(address, self.mask(value), self.is_lost(s), known.is_weak(s))
            case Store(address) if address.pointer not in self.own | known.chosen:
                pass
            case Atomic(result, _, address, arguments):
                self.store(address, self.reduce("or", NONZERO, *map(self.mask, arguments)), True)
            case Effect(made, _, arguments):
                mask = self.reduce("or", NONZERO, *map(self.mask, arguments))
                self.masks.update(dict.fromkeys(made, mask))
            case Check(condition):
                if condition not in known.unknown:
                    body.append(If((), condition, NOTHING, self.nested(self.dead_end), s.at))
            case If(joined) | Block(joined) if {s, getattr(s, "label", s)} & known.uncertain:
                for value in joined:
                    self.write(self.word(value), _ZERO)
                for inner in regions(s):
                    self.scope(inner, joined, getattr(s, "label", None))
                self.masks.update({value: self.read(self.word(value)) for value in joined})
            case If(joined, condition, then, otherwise, at):
                arms = self.within(then, joined), self.within(otherwise, joined)
                body.append(If(self.joined(joined), condition, *arms, at))
            case Block(joined, label, region, at):
                inner = self.within(region, joined)
                body.append(Block(self.joined(joined), label, inner, at))
            case Jump(label, values, at):
                given = self.handed(values, self.blocks[label].results, label in known.uncertain)
                if known.is_certain(s):
                    body.append(Jump(label, tuple(given), at))
                else:
                    self.dead_end()
            case Loop() if s in known.uncertain:
                self.settle(s)
            case Loop(carried, initial, region, at):
                first, values = tuple(self.handed(initial, carried, False)), self.joined(carried)
                inner = self.within(region, carried)
                if isinstance(s, For) and not known.any((s.counter, s.stop, s.step)):
                    body.append(replace(s, carried=values, initial=first, region=inner))
                else:
                    body.append(Loop(values, first, inner, at))
            case _:
                body.append(with_operands(s, tuple(map(self.kept, operands(s)))))
                body += (self.clearing(b) for b in self.added_to if b.capacity in results(s))

    def settle(self, loop: Loop) -> None:
        for value, first in zip(loop.carried, loop.initial, strict=True):
            self.write(self.word(value), self.mask(first))

        def iteration() -> tuple[Operand, ...]:
            self.write(self.word(loop), _ZERO)
            self.masks.update({value: self.read(self.word(value)) for value in loop.carried})
            self.settling.append(loop)
            self.scope(loop.region, loop.carried)
            self.settling.pop()
            is_settled = self.let("eq", self.read(self.word(loop)), _ZERO)
            self.body.append(If((), is_settled, self.nested(self.dead_end), NOTHING, self.at))
            return ()

        self.body.append(Loop((), (), self.nested(iteration), loop.at))

    def applied(self, let: Let) -> Operand:
        name, given, kind = let.operation, let.arguments, let.result.type.kind
        is_cut = name == "convert" and given[0].type.is_float and kind != "f"
        if kind in "bp" or name in _FLAT or is_cut:
            return NONZERO
        if name == "select" and given[0] not in self.known.unknown:
            return self.let("select", given[0], *map(self.mask, given[1:]))
        masks = [self.mask(each) for each in given[name in ("select", "lookup") :]]
        union = functools.reduce(functools.partial(self.let, "or"), masks)
        for factor in masks if name == "mul" else masks[:1] if name == "divide" else ():
            union = self.let("select", self.let("eq", factor, _ZERO), _ZERO, union)
        return union if name in _KEEP_ZERO else self.let("or", union, NONZERO)
