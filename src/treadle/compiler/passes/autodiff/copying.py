"""Makes copies of structured code that are to run again: pruned, and with memory of their own."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import cast

from treadle.compiler.ir.nodes import (
    Atomic,
    Effect,
    Jump,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
    Value,
)
from treadle.compiler.ir.traversal import defined_in, duplicate, free_values, walk, with_regions
from treadle.compiler.ir.types import POINTER
from treadle.compiler.passes.autodiff.host import Surroundings
from treadle.compiler.passes.autodiff.markers import EXTENT
from treadle.compiler.passes.autodiff.pointers import Pointers
from treadle.compiler.passes.dce import Liveness
from treadle.compiler.requests import ITEMS


def rewritten(region: Region, change: Callable[[Statement], Sequence[Statement] | None]) -> Region:
    """Put statements in place of each for which `change` gives some, and look into the others."""
    body: list[Statement] = []
    for statement in region.body:
        new = change(statement)
        body += [with_regions(statement, lambda r: rewritten(r, change))] if new is None else new
    return Region(body, region.yields)


class _Needed(Liveness):
    """A loop is taken to end. A store to one of some buffers matters only to their loads."""

    def __init__(self, around: Surroundings, region: Region, buffers: Collection[Operand]) -> None:
        self._buffers = buffers
        self._pointers = Pointers(region, buffers, lambda *_: False) if buffers else None
        super().__init__(region, {b.pointer: [b.capacity] for b in around.own if b.capacity})

    def anchor(self, statement: Statement, owner: Statement | None) -> None:
        roots: Collection[Operand] = ()
        if self._pointers and isinstance(statement, Load | Store | Atomic):
            roots = self._pointers.roots(statement.address.pointer)
        if isinstance(statement, Jump):
            self.needs[self.blocks[statement.label]].append(statement)
        elif isinstance(statement, Loop) and owner:
            self.needs[owner].append(statement)
        elif isinstance(statement, Load):
            self.needs[statement] += (("contents", root) for root in roots)
        elif roots and all(root in self._buffers for root in roots):
            for root in roots:
                self.needs["contents", root].append(statement)
                self.needs[statement] += [("contents", root)] * isinstance(statement, Atomic)
        elif isinstance(statement, Effect) and statement.operation == EXTENT:
            self.needs[statement.arguments[0]].append(statement)
        else:
            super().anchor(statement, owner)


def pruned(around: Surroundings, region: Region, buffers: Collection[Operand] = ()) -> Region:
    """Without what neither its yields need, nor any memory but those `buffers`."""
    return _Needed(around, region, buffers).region(region, ())


def cloned(
    around: Surroundings,
    region: Region,
    renaming: Mapping[Operand, Operand] | None = None,
    kept: Collection[Operand] = (),
) -> Region:
    """With values of its own, and with buffers of its own but for those that are `kept`."""
    new, used = dict(renaming or {}), {*free_values(region)}
    defined = set[Operand]().union(*map(defined_in, region.body))
    for s in walk(region):  # A region's own buffers are told by being younger than its indices.
        if isinstance(s, Effect) and s.operation == ITEMS:
            new |= {index: Value(index.type) for index in s.results}
    for buffer in [b for b in around.own if b.pointer in used and b.pointer not in kept]:
        size = buffer.capacity
        if size in defined and size is not None:
            size = cast(Value, new.setdefault(size, Value(size.type)))
        new[buffer.pointer] = pointer = Value(POINTER)
        around.own.append(buffer._replace(pointer=pointer, capacity=size))
        around.host.buffers.append(around.own[-1])
    for count in around.growing & defined:
        around.growing.add(new.setdefault(count, Value(count.type)))
    return duplicate(region, new)
