"""Finds the loads that leap through memory, as those of `range(tr.index(), n, tr.extent())` do.

A CPU fetches ahead only along short steps, so it has to be told of these.
"""

import functools

from treadle.compiler.ir.nodes import Load, Loop, Operand, Value
from treadle.compiler.ir.traversal import definitions, results, source_of, walk
from treadle.compiler.passes.lanes import Lanes


def find_leaps(loop: Loop, lanes: Lanes) -> dict[Load, tuple[Operand, Operand]]:
    """The step and the stride by which a contiguous load's address moves at each turn."""
    if not any(lanes.step(counter) == 1 for counter in loop.carried):
        return {}
    lets, own = definitions(loop.region), {v for s in walk(loop.region) for v in results(s)}

    source = functools.partial(source_of, lets=lets)
    steps: dict[Operand, Operand] = {}
    for counter, following in zip(loop.carried, loop.region.yields or (), strict=False):
        let = lets.get(source(following))
        if lanes.step(counter) == 1 and let is not None and let.operation == "add":
            first, step = map(source, let.arguments)
            outside = isinstance(step, Value) and step not in own and step not in loop.carried
            if first is counter and outside and step.type.is_integer and lanes.step(step) == 0:
                steps[first] = step
    return {
        load: (steps[source(index)], stride)
        for load in walk(loop.region)
        if isinstance(load, Load) and lanes.byte_step(load.address) == load.results[0].type.size
        for index, stride in zip(load.address.indices, load.address.strides, strict=True)
        if source(index) in steps
    }
