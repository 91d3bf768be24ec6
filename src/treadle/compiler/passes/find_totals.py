"""Finds the arrays that a kernel only adds to, which each CPU thread may then sum apart."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from treadle.compiler.ir.nodes import Atomic, Footprint, Kernel, Operand, Parameter, Value, integer
from treadle.compiler.ir.traversal import uses, walk
from treadle.compiler.ir.types import Type


def find_totals(kernel: Kernel, offered: Sequence[Parameter], values: Sequence[Any]) -> Kernel:
    """Needs `prune`. `offered` are the parameters from before it, and `values` what was read."""
    additions = [s for s in walk(kernel.region) if isinstance(s, Atomic) and s.operation == "add"]
    if not additions:
        return kernel
    counts = Counter(uses(kernel.region))
    types: dict[Operand, list[Type]] = defaultdict(list)
    for addition in additions:
        if addition.address.aligned and not counts[addition.result]:
            types[addition.address.pointer].append(addition.result.type)
    summed = {
        pointer: found[0]
        for pointer, found in types.items()
        if len(found) == counts[pointer] and len(set(found)) == 1
    }
    arrays = {p.slot.read: p.value for p in kernel.parameters if p.slot.part == "pointer"}
    if summed.keys().isdisjoint(arrays.values()):
        return kernel
    layout = {p.slot[:3]: p.value for p in offered if p.slot.read in arrays}

    def footprint(read: int, pointer: Value) -> Footprint:
        axes, size = range(len(values[read].shape)), values[read].dtype.itemsize
        shape = tuple(layout[read, "shape", axis] for axis in axes)
        # A stride that is no parameter is that of a contiguous last axis.
        strides = tuple(layout.get((read, "stride", axis), integer(size)) for axis in axes)
        return Footprint(pointer, shape, strides, size, summed.get(pointer))

    return kernel._replace(
        parameters=tuple(p for p in offered if p in kernel.parameters or p.slot.read in arrays),
        footprints=tuple(footprint(*array) for array in arrays.items()),
    )
