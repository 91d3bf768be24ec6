"""Dead-code elimination, by marking what is live from the effects backwards (Cytron et al., 1991).

Parameters, buffers and loop variables go too. An atomic with a dead result becomes an `Accumulate`.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from treadle.compiler.ir.nodes import (
    Accumulate,
    Atomic,
    Block,
    Call,
    Constant,
    Effect,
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
    Value,
)
from treadle.compiler.ir.traversal import operands, regions, results
from treadle.compiler.requests import ALLOCATE, CREATE

_Item = TypeVar("_Item")


def eliminate_dead_code(kernel: Kernel) -> Kernel:
    liveness = Liveness(kernel.region)
    kernel, live = _swept(kernel, liveness), liveness.live
    live.update(buffer.capacity for buffer in kernel.buffers)
    live.update(part for each in kernel.footprints for part in (each.pointer, *each.strides))
    used = tuple(p for p in kernel.parameters if p.value in live or p.slot.part == "extent")
    return kernel._replace(parameters=used)


def eliminate_dead_statements(kernel: Kernel) -> Kernel:
    """The same, but the parameters stay, for passes that may yet use them."""
    return _swept(kernel, Liveness(kernel.region))


def _swept(kernel: Kernel, liveness: "Liveness") -> Kernel:
    buffers = tuple(buffer for buffer in kernel.buffers if buffer.pointer in liveness.live)
    region = liveness.region(kernel.region, ())
    changed = liveness.changed or len(buffers) < len(kernel.buffers)
    return kernel._replace(buffers=buffers, region=region) if changed else kernel


class Liveness:
    """A `Let` is live by its result, and any other statement by itself."""

    def __init__(self, region: Region, needs: Mapping[Any, list[Any]] | None = None) -> None:
        """`needs` says what values from outside depend on."""
        self.needs: dict[object, list[object]] = defaultdict(list, needs or {})
        self.blocks: dict[Label, Block] = {}
        self.pending: list[object] = [*(region.yields or ())]
        self.changed = False
        self.scan(region, None)
        self.live: set[object] = set()
        live, pending, needs = self.live, self.pending, self.needs
        while pending:
            item = pending.pop()
            if type(item) is not Constant and item not in live:
                live.add(item)
                pending += needs.get(item, ())

    def feed(self, values: Sequence[Value], given: Sequence[Operand] | None) -> None:
        for value, operand in zip(values, given, strict=False) if values and given else ():
            self.needs[value].append(operand)

    def scan(self, region: Region, owner: Statement | None) -> None:
        """Note what each value and statement needs. A statement needs the construct around it."""
        needs = self.needs
        for statement in region.body:
            if type(statement) is Let:
                needs[statement.result] = [owner, *statement.arguments]
                continue
            needs[statement], outputs = [owner], results(statement)
            for result in outputs:
                needs[result].append(statement)
            if isinstance(statement, Block):
                self.blocks[statement.label] = statement
            elif isinstance(statement, Jump):
                self.feed(self.blocks[statement.label].results, statement.values)
            elif isinstance(statement, Loop):
                self.feed(outputs := statement.carried, statement.initial)
                if isinstance(statement, For):
                    needs[statement] += (statement.counter, statement.stop, statement.step)
            else:
                needs[statement] += operands(statement)
            for inner in regions(statement):
                self.feed(outputs, inner.yields)
                self.scan(inner, statement)
            self.anchor(statement, owner)

    def anchor(self, statement: Statement, owner: Statement | None) -> None:
        """Keep a statement that matters for more than its results."""
        if isinstance(statement, Call):
            self.pending += [statement] * (statement.function.loops or statement.function.raises)
        elif type(statement) is Effect:
            self.pending += [statement] * (statement.operation not in (ALLOCATE, CREATE))
        elif not isinstance(statement, (Load, If, Block)):
            self.pending.append(statement)

    def kept(self, items: tuple[_Item, ...], values: Sequence[Value]) -> tuple[_Item, ...]:
        if self.live.issuperset(values):
            return items
        self.changed = True
        return tuple(item for item, value in zip(items, values, strict=True) if value in self.live)

    def region(self, region: Region, outputs: Sequence[Value]) -> Region:
        live = self.live
        body = [
            s if type(s) is Let else self.statement(s)
            for s in region.body
            if (s.result if type(s) is Let else s) in live
        ]
        self.changed |= len(body) < len(region.body)
        return Region(body, region.yields and self.kept(region.yields, outputs))

    def statement(self, s: Statement) -> Statement:
        if type(s) is If:
            arms = self.region(s.then, s.results), self.region(s.otherwise, s.results)
            return If(self.kept(s.results, s.results), s.condition, *arms, s.at)
        if type(s) is Block:
            inner = self.region(s.region, s.results)
            return Block(self.kept(s.results, s.results), s.label, inner, s.at)
        if type(s) is Jump:
            return Jump(s.label, self.kept(s.values, self.blocks[s.label].results), s.at)
        if isinstance(s, Loop):
            live, start = self.kept(s.carried, s.carried), self.kept(s.initial, s.carried)
            return replace(s, carried=live, initial=start, region=self.region(s.region, s.carried))
        if type(s) is Atomic and s.result not in self.live and s.operation not in ("swap", "cas"):
            self.changed = True
            return Accumulate(s.result, s.operation, s.address, s.arguments, s.at)
        return s
