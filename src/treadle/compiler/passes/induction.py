"""Induction variable analysis: finds the integers that a loop advances by a fixed step.

A `For` states its counter. Other variables, such as that of a `while`, are matched through
conversions, so what is found of them may guide a choice, but proves nothing.
"""

from dataclasses import replace

from treadle.compiler.ir.loops import rewrite_loops
from treadle.compiler.ir.nodes import Constant, For, Kernel, Let, Loop, Operand, Statement, Value
from treadle.compiler.ir.traversal import add_let, defined_in, definitions, source_of
from treadle.compiler.ir.types import INT64
from treadle.tuples import NamedTuple


class Induction(NamedTuple):
    """`stop` is the one invariant number that the variable is tested against, if there is one."""

    start: Operand
    step: Operand
    stop: Operand | None


def find_inductions(loop: Loop) -> dict[Value, Induction]:
    lets, own = definitions(loop.region), defined_in(loop)
    found = {}
    for value, start, end in zip(
        loop.carried, loop.initial, loop.region.yields or (), strict=False
    ):
        if isinstance(loop, For) and value is loop.counter:
            found[value] = Induction(start, loop.step, loop.stop)
        elif value.type.is_integer and (let := lets.get(source_of(end, lets))):
            first, step = (source_of(let.arguments[n], lets) for n in (0, -1))
            if (
                let.operation == "add"
                and first is value
                and step.type.is_integer
                and step not in own
            ):
                tests = (s.arguments for s in lets.values() if s.operation == "lt")
                stops = [stop for tested, stop in tests if tested is value]
                fixed = len(stops) == 1 and stops[0] not in own
                found[value] = Induction(start, step, stops[0] if fixed else None)
    return found


def eliminate_inductions(kernel: Kernel) -> Kernel:
    """Computes from a loop's counter each variable that keeps step with it. Needs `simplify`.

    Such a variable, as the position in a comprehension, would hide that iterations are independent.
    """
    lets = definitions(kernel.region)

    def rewrite(loop: Loop) -> list[Statement]:
        if not (isinstance(loop, For) and isinstance(loop.step, Constant) and loop.region.yields):
            return [loop]
        ahead: list[Statement] = []
        derived: list[Statement] = []
        kept = []
        for variable in zip(loop.carried, loop.initial, loop.region.yields, strict=True):
            (value, start, _), let = variable, lets.get(variable[2])
            follows = let and (let.operation, *let.arguments) == ("add", value, loop.step)
            if follows and value is not loop.counter and value.type == loop.counter.type == INT64:
                lead = add_let(ahead, loop.at, "sub", start, loop.start)
                derived.append(Let(value, "add", (loop.counter, lead), loop.at))
            else:
                kept.append(variable)
        if not derived:
            return [loop]
        carried, initial, yields = zip(*kept, strict=True)
        region = loop.region._replace(body=[*derived, *loop.region.body], yields=yields)
        return [*ahead, replace(loop, carried=carried, initial=initial, region=region)]

    region = rewrite_loops(kernel.region, rewrite)
    return kernel if region is kernel.region else kernel._replace(region=region)
