"""What a GPU's emitter can tell the compiler after it about loops, arrays and accumulations."""

from treadle.compiler.ir.nodes import (
    Atomic,
    Call,
    Check,
    Constant,
    Effect,
    For,
    Kernel,
    Load,
    Loop,
    Operand,
    Store,
)
from treadle.compiler.ir.traversal import definitions, walk, work, writes_memory

# A loop over a constant range of step 1 is unrolled whole, up to this many statements.
_UNROLLED_SIZE = 400
# Any other loop of up to so much work runs so many iterations at a time, unless it has enough
# loads in flight as it is.
_SHORT_LOOP, _UNROLL_COUNT, _FEW_LOADS = 120, 4, 4


def iterations_at_once(loop: Loop) -> int:
    """How many to run between two jumps back, or 0 to leave that to the compiler."""
    inside = list(walk(loop.region))
    if any(isinstance(s, Load | Store) and s.address.wide for s in inside):
        return 1
    plain = not any(isinstance(statement, Loop | Effect | Call) for statement in inside)
    checked = any(isinstance(statement, Check) for statement in loop.region.body)
    loads = sum(isinstance(statement, Load) for statement in loop.region.body)
    short = work(inside) <= _SHORT_LOOP and loads <= _FEW_LOADS
    return _UNROLL_COUNT if plain and short and not checked else 0


def iterations_to_unroll(loop: Loop) -> int:
    """Constant subscripts let neighbouring loads merge, and private arrays live in registers."""
    match loop:
        case For(step=Constant(value=1), trip_count=int(count)):
            statements = list(walk(loop.region))
            if count * len(statements) <= _UNROLLED_SIZE:
                return 0 if any(isinstance(s, Loop) for s in statements) else count
    return 0


def constant_arrays(kernel: Kernel) -> set[Operand]:
    """Those that nothing changes during the launch, so that their loads may pass any store."""
    if not kernel.restricted:
        return set()
    arrays = {p.value for p in kernel.parameters if p.slot.part == "pointer"}
    known = arrays.union(buffer.pointer for buffer in kernel.buffers)
    writers = [*filter(writes_memory, walk(kernel.region))]
    written = {s.address.pointer if isinstance(s, Store | Atomic) else None for s in writers}
    return set(arrays - written) if written <= known else set()


def at_one_address(kernel: Kernel, accumulations: list[Atomic]) -> list[Atomic]:
    """Those on whole words whose address is the same for all the threads of a group."""
    same = set[Operand](kernel.inputs).difference(kernel.item_inputs)

    def are_same(*operands: Operand) -> bool:
        return all(isinstance(operand, Constant) or operand in same for operand in operands)

    for value, let in definitions(kernel.region).items():
        same.update([value] * are_same(*let.arguments))
    return [
        atomic
        for atomic in accumulations
        if atomic.result.type.bits >= 32 and atomic.address.aligned
        if are_same(atomic.address.pointer, *atomic.address.indices, *atomic.address.strides)
    ]
