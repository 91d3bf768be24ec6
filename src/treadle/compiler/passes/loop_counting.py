"""Turns `while i < n: ...; i += 1` into the `For` that it is, of which later passes know more."""

from collections.abc import Sequence

from treadle.compiler.ir.loops import NOTHING, leaves_early, rewrite_loops
from treadle.compiler.ir.nodes import (
    For,
    If,
    Kernel,
    Let,
    Loop,
    Operand,
    Region,
    Statement,
    integer,
)
from treadle.compiler.ir.traversal import add_let, defined_in, definitions, duplicate, split_offset
from treadle.compiler.ir.types import INT64


def count_loops(kernel: Kernel) -> Kernel:
    """Needs `simplify`. Run it again afterwards."""
    region = rewrite_loops(kernel.region, _counted)
    return kernel if region is kernel.region else kernel._replace(region=region)


def _counted(loop: Loop) -> Sequence[Statement]:
    match loop.region.body:
        case [
            Let(holds, "lt", pair) as test,
            Let(fails, "not", (negated,)) as no,
            If() as leave,
            *rest,
        ]:
            if not (negated is holds and leave.condition is fails and leave.then.yields is None):
                return [loop]
        case _:
            return [loop]
    following, body = loop.region.yields, Region(rest, None)
    if following is None or leave.otherwise.body or leave.results or leaves_early(body):
        return [loop]
    for counter, start, end in zip(loop.carried, loop.initial, following, strict=True):
        root, step = split_offset(end, definitions(body)) if counter.type == INT64 else (None, 0)
        if root is counter and abs(step) == 1 and pair[::step][0] is counter:
            stop = pair[::step][1]
            if stop in defined_in(loop) or isinstance(loop, For):
                break

            def tested(
                position: Operand, given: Sequence[Operand], step: int = step, stop: Operand = stop
            ) -> list[Statement]:
                body: list[Statement] = []
                done = add_let(body, test.at, "le", *(stop, position)[::step])
                way_out = Region((test, no, *leave.then.body), None)
                way_out = duplicate(way_out, dict(zip(loop.carried, given, strict=True)))
                return [*body, If((), done, way_out, NOTHING, leave.at)]

            region = Region((test, no, *rest, *tested(end, following)), following)
            counted = For(loop.carried, loop.initial, region, loop.at, counter, stop, integer(step))
            return [*tested(start, loop.initial), counted]
    return [loop]
