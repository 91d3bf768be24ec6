"""Reduction privatisation: finds the arrays that a kernel only accumulates into.

Each thread may then have a copy, as with OpenMP's `reduction`: see `llvm/private_copies.py`.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from treadle.compiler.ir.nodes import (
    Accumulate,
    Atomic,
    Footprint,
    Kernel,
    Loop,
    Operand,
    Parameter,
    Value,
    integer,
)
from treadle.compiler.ir.traversal import uses, walk
from treadle.compiler.ir.types import FLOAT16, FLOAT32, INT64, Type
from treadle.compiler.job import Slot

# The others seldom change an element, which a test finds out without a lock.
_GATHERED = ("add", "mul", "xor")


def _reductions(kernel: Kernel) -> dict[Operand, tuple[Type, str]]:
    updates = [
        s for s in walk(kernel.region) if isinstance(s, Accumulate) and s.operation in _GATHERED
    ]
    counts = Counter(uses(kernel.region) if updates else ())
    kinds: dict[Operand, list[tuple[Type, str]]] = defaultdict(list)
    for update in updates:
        if update.address.aligned and update.result.type != FLOAT16:
            kinds[update.address.pointer].append((update.result.type, update.operation))
    return {
        pointer: found[0]
        for pointer, found in kinds.items()
        if len(found) == counts[pointer] and len(set(found)) == 1
    }


def privatise_reductions(
    kernel: Kernel, offered: Sequence[Parameter], values: Sequence[Any]
) -> Kernel:
    """For a CPU, each of whose threads may have a copy. Needs `eliminate_dead_code`.

    `offered` are the parameters from before that, and `values` what was read.
    """
    reductions = _reductions(kernel)
    if not offered:  # Host code launches it, and has said where those lie that overlap no other.
        known = (each for each in kernel.footprints if each.pointer in reductions)
        found = (Footprint(*each[:4], *reductions[each.pointer], *each[6:]) for each in known)
        return kernel._replace(footprints=tuple(found))
    arrays = {p.slot.read: p.value for p in kernel.parameters if p.slot.part == "pointer"}
    if reductions.keys().isdisjoint(arrays.values()):
        return kernel
    layout = {p.slot[:3]: p.value for p in offered if p.slot.read in arrays}

    def footprint(read: int, pointer: Value) -> Footprint:
        axes, size = range(len(values[read].shape)), values[read].dtype.itemsize
        shape = tuple(layout[read, "shape", axis] for axis in axes)
        # A stride that is no parameter is that of a contiguous last axis.
        strides = tuple(layout.get((read, "stride", axis), integer(size)) for axis in axes)
        return Footprint(pointer, shape, strides, size, *reductions.get(pointer, (None, "")))

    return kernel._replace(
        parameters=tuple(p for p in offered if p in kernel.parameters or p.slot.read in arrays),
        footprints=tuple(footprint(*array) for array in arrays.items()),
    )


def offer_sums(kernel: Kernel) -> Kernel:
    """For a GPU: let a launch supply float64 sums for each float32 reduction.

    Needs `eliminate_dead_code`. The new slot's axis is 1 if an item may add again and again.
    """
    reductions = _reductions(kernel)
    loops = (s for s in walk(kernel.region) if isinstance(s, Loop)) if reductions else ()
    repeated = {
        s.address.pointer for loop in loops for s in walk(loop.region) if isinstance(s, Atomic)
    }
    sums = (
        Parameter(
            Value(INT64), Slot(p.slot.read, "sums", int(p.value in repeated), "uint64"), None, 1
        )
        for p in kernel.parameters
        if reductions.get(p.value) == (FLOAT32, "add")
    )
    return kernel._replace(parameters=(*kernel.parameters, *sums))
