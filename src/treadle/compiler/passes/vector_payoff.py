"""Estimates whether a loop gains from running a vector of its iterations at a time."""

import math
from collections.abc import Callable

from treadle.compiler.ir.nodes import Block, If, Load, Loop, Region, Statement, Store, Value
from treadle.compiler.ir.traversal import definitions, has_loops, regions, walk, work
from treadle.compiler.passes.addresses import element_size
from treadle.compiler.passes.interior import ITERATIONS
from treadle.compiler.passes.uniformity import Uniformity, analyse_dependence
from treadle.tuples import NamedTuple

# In simple operations: what a gather must be paid for with, and a load that is shuffled into place.
_GATHER, _SHUFFLED = 24, 6
_NEAR = 4  # elements, from lane to lane
_WAITING = 24  # what a scalar loop loses in each iteration, as it waits for a float that it carries


class Payoff(NamedTuple):
    """The work that lanes share less what they cost, and whether they gather or scatter."""

    gain: float
    gathers: bool


def estimate_payoff(
    iteration: Region, counter: Value, slope: Callable[[Load | Store], int | None]
) -> Payoff:
    """`slope` may know the bytes by which an address follows the counter."""
    varying, lets = analyse_dependence(iteration, counter, 1), definitions(iteration)
    gathers = False

    def gain(region: Region) -> float:
        return sum(map(gain_of, region.body))

    def gain_of(s: Statement) -> float:
        nonlocal gathers
        inside = sum(map(gain, regions(s)))
        if isinstance(s, Load | Store) and (step := varying.byte_stride(s.address)) != 0:
            distance = abs(step or slope(s) or math.inf) / element_size(s)
            gathers |= distance != 1
            is_near = distance <= _NEAR and isinstance(s, Load)
            return 1 - (0 if distance == 1 else _SHUFFLED if is_near else _GATHER)
        if isinstance(s, Loop):
            return ITERATIONS * (inside + _WAITING * _carries_floats(s))
        if isinstance(s, If) and varying.lane_stride(s.condition) != 0:
            test = lets.get(s.condition)
            if has_loops(walk(Region((s,), None))):
                return -math.inf
            if test is None or None in map(varying.lane_stride, test.arguments):
                return min(inside, inside / 4)  # One at a time, most iterations may skip it.
        if isinstance(s, Block) and s.label in varying.masked and has_loops(walk(s.region)):
            return inside if _only_iterates(s.region.body[-1], varying) else -math.inf
        return work([s]) + inside

    return Payoff(gain(iteration), gathers)


def _carries_floats(loop: Loop) -> bool:
    return any(value.type.is_float for value in loop.carried)


def _only_iterates(loop: Statement, varying: Uniformity) -> bool:
    """Such a loop gains even if its lanes leave it one by one."""
    if not (isinstance(loop, Loop) and _carries_floats(loop)):
        return False
    return not any(
        isinstance(s, Store | Loop) or (isinstance(s, Load) and varying.byte_stride(s.address) != 0)
        for s in walk(loop.region)
    )
