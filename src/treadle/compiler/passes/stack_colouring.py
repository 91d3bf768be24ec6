"""Stack colouring: static arrays whose live ranges do not overlap share one private buffer.

Stores to those that nothing reads go first, since that no longer shows once they share.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import TypeAlias

from treadle.compiler.ir.nodes import (
    Block,
    Buffer,
    Call,
    For,
    If,
    Jump,
    Kernel,
    Label,
    Let,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
)
from treadle.compiler.ir.traversal import substitute, walk, with_regions
from treadle.compiler.passes.dce import Liveness

_Live: TypeAlias = frozenset[Operand]


def colour_stack(
    kernel: Kernel, lifetime_starts: Mapping[Statement, Operand], vectors: Collection[Operand]
) -> Kernel:
    """`lifetime_starts` are markers, each saying that a buffer's old contents are dead."""
    kernel = kernel._replace(region=_without_dead_stores(kernel.region, vectors, lifetime_starts))
    conflicts = _BufferLiveness(lifetime_starts, vectors).conflicts_in(kernel.region)
    groups: list[list[Buffer]] = []
    for buffer in sorted(kernel.buffers, key=lambda each: -each.size):
        if buffer.pointer not in conflicts or buffer.pointer not in vectors:
            continue
        # A CPU interleaves the elements of its items, which do not all run in step. Buffers of
        # one element size give each item the same bytes.
        size, barred = buffer.element.size, conflicts[buffer.pointer]
        for group in groups:
            if group[0].element.size == size:
                if not any(other.pointer in barred for other in group):
                    group.append(buffer)
                    break
        else:
            groups.append([buffer])
    new: dict[Operand, Operand] = {b.pointer: group[0].pointer for group in groups for b in group}

    def rewrite(region: Region) -> Region:
        body = [
            with_regions(substitute(s, new), rewrite)
            for s in region.body
            if s not in lifetime_starts
        ]
        return Region(body, region.yields)

    kept = {group[0].pointer for group in groups}
    buffers = (b for b in kernel.buffers if b.pointer in kept or b.pointer not in vectors)
    return kernel._replace(buffers=tuple(buffers), region=rewrite(kernel.region))


class _Reads(Liveness):
    """A store to one of these buffers is live only if the buffer is."""

    def __init__(self, region: Region, buffers: Collection[Operand]) -> None:
        self.buffers, self.stores = buffers, set[Statement]()
        super().__init__(region)

    def anchor(self, statement: Statement, owner: Statement | None) -> None:
        if isinstance(statement, Store) and statement.address.pointer in self.buffers:
            self.stores.add(statement)
            self.needs[statement.address.pointer].append(statement)
        else:
            super().anchor(statement, owner)


def _without_dead_stores(
    region: Region, buffers: Collection[Operand], markers: Collection[Statement]
) -> Region:
    """Most are copies at joins, of variables that are not used again."""
    reads = _Reads(region, buffers)
    dead = {store for store in reads.stores if store not in reads.live}

    def is_dead(statement: Statement) -> bool:
        """Such a store, or a nest of counted loops that has no other effect."""
        if not isinstance(statement, Block) or statement.results:
            return statement in dead
        inside = [*walk(Region((statement,), None))]
        labels = {s.label for s in inside if isinstance(s, Block)}
        return not dead.isdisjoint(inside) and all(
            s in dead
            or (isinstance(s, Let | Load | If | Block | For) and s not in markers)
            or (isinstance(s, Jump) and s.label in labels)
            for s in inside
        )

    def rewrite(region: Region) -> Region:
        return Region(
            [with_regions(s, rewrite) for s in region.body if not is_dead(s)], region.yields
        )

    return rewrite(region) if dead else region


class _BufferLiveness:
    """Walks backwards, until what is live at the head of each loop has settled."""

    def __init__(
        self, lifetime_starts: Mapping[Statement, Operand], buffers: Collection[Operand]
    ) -> None:
        self.lifetime_starts, self.buffers = lifetime_starts, buffers
        self.conflicts: dict[Operand, set[Operand]] = defaultdict(set)
        self.after: dict[Label, _Live] = {}
        self.heads: dict[Statement, _Live] = {}

    def conflicts_in(self, region: Region) -> dict[Operand, set[Operand]]:
        while True:
            heads = dict(self.heads)
            self.before(region, frozenset())
            if heads == self.heads:
                return self.conflicts

    def before(self, region: Region, live: _Live) -> _Live:
        live = frozenset() if region.yields is None else live
        for statement in reversed(region.body):
            match statement:
                case Load(address=address) | Store(address=address):
                    if address.pointer in self.buffers:
                        live |= {address.pointer}
                case Call(arguments=arguments):
                    live |= {each for each in arguments if each in self.buffers}
                case If(then=then, otherwise=otherwise):
                    live = self.before(then, live) | self.before(otherwise, live)
                case Block(label=label):
                    self.after[label] = live
                    live = self.before(statement.region, live)
                case Jump(label):
                    live = self.after[label]
                case Loop():
                    again = self.heads.get(statement, frozenset())
                    live = self.heads[statement] = self.before(statement.region, again)
                case _ if statement in self.lifetime_starts:
                    born = self.lifetime_starts[statement]
                    live -= {born}
                    self.conflicts[born] |= live
                    for other in live:
                        self.conflicts[other].add(born)
        return live
