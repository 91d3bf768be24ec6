"""Thread coarsening: one GPU thread runs several items of a short kernel, statement by statement.

A thread that waits for one or two numbers leaves the memory system half idle. The loads of
coarsened items are in flight together.

It needs no masks. An item that is past the end of the range, or that does not take a branch, is
clamped to a duplicate of one that is active. Duplicates load the same numbers, since no store comes
between their loads, and so they store the same numbers to the same addresses.
"""

import functools
import itertools
from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from typing import TypeAlias

from treadle.compiler.ir.nodes import (
    Atomic,
    Block,
    Effect,
    If,
    Kernel,
    Let,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
)
from treadle.compiler.ir.traversal import operands, regions, results, uses, walk, work
from treadle.compiler.llvm.scalar import ScalarEmitter
from treadle.compiler.llvm.writer import Register
from treadle.compiler.passes.early_returns import eliminate_early_returns

_MOST_ITEMS = 4
# A thread takes no more items than bring it to this many bytes (an element of each array that
# it reads), this many loads, or this much work.
_BYTES, _LOADS, _WORK = 32, 32, 400

_Item: TypeAlias = MutableMapping[Operand, Register]


def coarsen(kernel: Kernel, usual: Region) -> tuple[Kernel, int]:
    """The kernel to emit, and how many items each thread runs. Most run only the `usual` part."""
    statements = list(walk(usual))
    if kernel.buffers or not kernel.indices:
        return kernel, 1
    if any(isinstance(statement, Loop) for statement in statements):
        return kernel, 1
    if any(isinstance(statement, Atomic | Effect) for statement in walk(kernel.region)):
        return kernel, 1
    loads = [statement for statement in statements if isinstance(statement, Load)]
    sizes = {load.address.pointer: load.results[0].type.size * len(load.results) for load in loads}
    needs = ((_BYTES, sum(sizes.values())), (_LOADS, len(loads)), (_WORK, work(statements)))
    most = min(_MOST_ITEMS, *(limit // (need or 1) for limit, need in needs))
    if most < 2:
        return kernel, 1
    nested = eliminate_early_returns(kernel)
    if any(isinstance(s, Block | Loop) and _holds(s, Store) for s in walk(nested.region)):
        return kernel, 1
    return nested, 1 << most.bit_length() - 1


def _holds(statement: Statement, kinds: type | tuple[type, ...]) -> bool:
    return any(isinstance(s, kinds) for inner in regions(statement) for s in walk(inner))


def emit_coarsened(
    emitter: ScalarEmitter, kernel: Kernel, index: Operand, places: Sequence[Register]
) -> None:
    """Emit the kernel with each of `places` as that index. What they share is done once."""
    items: list[_Item] = [ChainMap({index: p}, emitter.registers) for p in places]
    _Coarsener(emitter, {index}).statements(kernel.region.body, items)


class _Coarsener:
    def __init__(self, emitter: ScalarEmitter, varying: set[Operand]) -> None:
        self.emitter, self.writer, self.varying = emitter, emitter.writer, varying
        self.shared = emitter.registers

    def statements(self, body: Sequence[Statement], items: list[_Item]) -> None:
        stores: list[Store] = []
        for statement in body:
            inside = (operand for inner in regions(statement) for operand in uses(inner))
            varies = not self.varying.isdisjoint((*operands(statement), *inside))
            if varies and isinstance(statement, Store):
                if stores and stores[0].address.pointer != statement.address.pointer:
                    self.flush(stores, items)
                stores.append(statement)
                continue
            if not isinstance(statement, Let):
                self.flush(stores, items)
            if not varies:
                self.emit(statement, self.shared)
                continue
            if isinstance(statement, If) and _holds(statement, (Load, Store)):
                self.branch(statement, items)
            else:
                for item in items:
                    self.emit(statement, item)
            self.varying.update(results(statement))
        self.flush(stores, items)

    def flush(self, stores: list[Store], items: list[_Item]) -> None:
        """An item's stores to one array stay together, so that LLVM can merge neighbours."""
        for item, store in itertools.product(items, stores):
            self.emit(store, item)
        stores.clear()

    def emit(self, statement: Statement, item: _Item) -> None:
        self.emitter.registers = item
        self.emitter.statement(statement)
        self.emitter.registers = self.shared

    def value(self, operand: Operand, item: _Item) -> Register:
        return item[operand] if operand in self.varying else self.emitter.scalar(operand)

    def branch(self, branch: If, items: list[_Item]) -> None:
        w, usual = self.writer, branch.condition in self.emitter.expected
        taken = [self.value(branch.condition, item) for item in items]
        if usual:
            taken = [functools.reduce(functools.partial(w.binary, "and"), taken)] * len(items)
        passed = [w.binary("xor", condition, "true") for condition in taken]
        then = self.arm(branch.then, branch, items, taken, rare=False)
        otherwise = self.arm(branch.otherwise, branch, items, passed, rare=usual)
        for item, condition, *sides in zip(items, taken, then, otherwise, strict=True):
            for result, *slots in zip(branch.results, *sides, strict=True):
                item[result] = w.select(condition, *map(w.load, slots))

    def arm(
        self, arm: Region, branch: If, items: list[_Item], taken: list[Register], rare: bool
    ) -> list[list[Register]]:
        """Run it if any item takes it. Returns the slots that hold each item's yields."""
        w, end = self.writer, self.writer.label("rejoin")
        slots = [self.emitter.slots(branch.results) for _ in items]
        w.proceed_if(functools.reduce(functools.partial(w.binary, "or"), taken), end)
        duplicates: list[_Item] = [ChainMap({}, self.shared) for _ in items]
        for value in dict.fromkeys(used for used in uses(arm) if used in self.varying):
            active = items[0][value]
            for item, condition in zip(items[1:], taken[1:], strict=True):
                active = w.select(condition, item[value], active)
            for duplicate, item, condition in zip(duplicates, items, taken, strict=True):
                duplicate[value] = w.select(condition, item[value], active)
        self.statements(arm.body, duplicates)
        if arm.yields is None:
            w.end("unreachable")
        else:
            for duplicate, own in zip(duplicates, slots, strict=True):
                for slot, given in zip(own, arm.yields, strict=True):
                    w.store(slot, self.value(given, duplicate))
            if rare:
                self.emitter.keep_apart()
        w.start(end)
        return slots
