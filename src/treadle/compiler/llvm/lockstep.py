"""Lets one GPU thread run several items of a short kernel, statement by statement.

A thread that waits for one or two numbers leaves the memory system half idle. The loads of items
in lockstep are in flight together.

A place past the end of the range repeats the thread's first item. That needs no mask: the two
load the same numbers, since no store comes between, and so store the same numbers again.
"""

from collections import ChainMap
from collections.abc import Sequence

from treadle.compiler.ir.nodes import Atomic, Effect, Kernel, Let, Load, Loop, Operand, Store
from treadle.compiler.ir.operations import COSTLY
from treadle.compiler.ir.traversal import operands, regions, results, uses, walk
from treadle.compiler.llvm.scalar import ScalarEmitter
from treadle.compiler.llvm.writer import Register

_MOST_ITEMS = 4
# A thread takes no more items than bring its loads to this many bytes, or its work to this size.
_BYTES_IN_FLIGHT, _WORK = 32, 200
_COSTLY_WORK = 20


def items_per_thread(kernel: Kernel) -> int:
    if kernel.buffers or not kernel.indices:
        return 1
    statements, outermost = list(walk(kernel.region)), set(kernel.region.body)
    if kernel.region.yields is None or any(
        isinstance(s, Loop | Atomic | Effect) or (isinstance(s, Store) and s not in outermost)
        for s in statements
    ):
        return 1
    loaded = sum(v.type.size for s in statements if isinstance(s, Load) for v in s.results)
    work = sum(
        _COSTLY_WORK if isinstance(s, Let) and s.operation in COSTLY else 1 for s in statements
    )
    items = _MOST_ITEMS
    while items > 1 and (items * loaded > _BYTES_IN_FLIGHT or items * work > _WORK):
        items //= 2
    return items


def run_in_lockstep(emitter: ScalarEmitter, kernel: Kernel, places: Sequence[Register]) -> None:
    """Emit the kernel for each of `places` on the last axis. What they share is done once."""
    shared, varying = emitter.registers, set[Operand](kernel.indices[-1:])
    items = [ChainMap({kernel.indices[-1]: place}, shared) for place in places]
    for statement in kernel.region.body:
        used = (*operands(statement), *(o for inner in regions(statement) for o in uses(inner)))
        if varying.isdisjoint(used):
            emitter.statement(statement)
            continue
        varying.update(results(statement))
        for emitter.registers in items:
            emitter.statement(statement)
        emitter.registers = shared
