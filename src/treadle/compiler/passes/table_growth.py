"""Growth analysis: shows that a private table of dynamic programming stays within 32 bits.

Integers are added in 64 bits, and range analysis knows nothing of memory. But if a table is only
ever updated by minima, maxima and small steps, no entry can pass the largest start plus all the
steps that the item takes. The interior is limited to sizes for which that fits.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from treadle.compiler.ir.loops import loops_in
from treadle.compiler.ir.nodes import (
    Constant,
    For,
    Kernel,
    Let,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
    Value,
)
from treadle.compiler.ir.traversal import (
    add_let,
    definitions,
    joined_operands,
    reachable,
    regions,
    users_of,
    with_regions,
)
from treadle.compiler.ir.types import INT32, INT64
from treadle.compiler.passes.addresses import element_type
from treadle.compiler.passes.intervals import Interval, anything, exactly
from treadle.compiler.passes.partitioning import (
    in_interior,
    interior_of,
    is_partitioned,
    restrict_interior,
)
from treadle.compiler.passes.ranges import find_ranges
from treadle.compiler.passes.scalar_replacement import plain_accesses

_SMALL = 1 << 30
# A number of the launch may be so many times its typical size, if the tables then still fit.
_ALLOWANCES = (256, 4)
_STEPS = ("add", "sub")
# These give nothing further from zero than one of their operands.
_CHOICES = ("min", "max", "select", "abs", "neg", "convert", "exact_convert")


def narrow_tables(kernel: Kernel, typical: Mapping[Operand, int]) -> Kernel:
    """Truncates their sums, which changes none. Needs `simplify`.

    Run `simplify` and `eliminate_bounds_checks` afterwards.
    """
    sources = _sources(kernel)
    tables = [buffer.pointer for buffer in kernel.buffers if buffer.pointer in sources]
    derived, lets = reachable(tables, users_of(sources)), definitions(interior_of(kernel))
    if not any(let.operation in _STEPS and v in derived for v, let in lets.items()):
        return kernel
    loops = (loop for loop in loops_in(interior_of(kernel)) if isinstance(loop, For))
    inputs = sources | {v: [*let.arguments] for v, let in definitions(kernel.region).items()}
    needed = reachable((*derived, *(end for s in loops for end in (s.start, s.stop))), inputs)
    for allowance in _ALLOWANCES if is_partitioned(kernel) else (0,):
        limits = {
            value: min(allowance * max(abs(typical[value]), 4), _SMALL)
            for value, slot, *_ in kernel.parameters
            if allowance and value in needed and value in typical and value.type == INT64
            if slot.part != "stride"
        }
        limited = restrict_interior(kernel, limits)
        if fitting := _Growth(limited, sources, derived).fitting():
            return in_interior(limited, lambda region: _truncating(region, fitting))
    return kernel


def _sources(kernel: Kernel) -> dict[Operand, list[Operand]]:
    """What each integer and table takes its size from, for those that take it from nothing else."""
    region = interior_of(kernel)
    sources: dict[Operand, list[Operand]] = {}
    for (pointer, _, element, *_), own in plain_accesses(kernel, region).items():
        if element in (INT32, INT64) and element_type(own[0]) == element:
            stored = [v for s in own if isinstance(s, Store) for v in (s.value, *s.following)]
            loaded = [value for s in own if isinstance(s, Load) for value in s.results]
            sources |= {pointer: stored, **{value: [pointer] for value in loaded}}
    if sources:
        sources |= joined_operands(region)
        for value, let in definitions(region).items():
            given = let.arguments[let.operation == "select" :]
            is_signed = all(each.type in (INT32, INT64) for each in (value, *given))
            if is_signed and let.operation in (*_STEPS, *_CHOICES):
                sources[value] = [*given]
    return sources


class _Growth:
    def __init__(
        self, kernel: Kernel, sources: Mapping[Operand, list[Operand]], derived: set[Operand]
    ) -> None:
        self._region, self._ranges = interior_of(kernel), find_ranges(kernel).defined
        self._sources, self._derived = sources, derived

    def _range(self, operand: Operand) -> Interval:
        if isinstance(operand, Constant):
            return exactly(operand)
        return self._ranges.get(operand) or anything(operand.type)

    def _size(self, operand: Operand) -> float:
        return max(map(abs, self._range(operand)[:2])) if operand.type.is_integer else math.inf

    def _steps(self, region: Region, runs: float) -> Iterator[tuple[Value, float]]:
        """Each sum, and the most that it adds in all the times that it runs."""
        for statement in region.body:
            if isinstance(statement, Let) and statement.operation in _STEPS:
                step = min(map(self._size, statement.arguments))
                total = runs * step if step else 0  # even for infinite `runs`
                yield statement.result, total if step <= _SMALL else math.inf
            for inner in regions(statement):
                yield from self._steps(inner, runs * self._iterations(statement))

    def _iterations(self, statement: Statement) -> float:
        if not isinstance(statement, For) or not isinstance(statement.step, Constant):
            return math.inf if isinstance(statement, Loop) else 1
        counter = self._range(statement.counter)
        return max(counter.high - counter.low + 1, 1)

    def fitting(self) -> set[Operand]:
        """Values that fit 32 bits, though their ranges do not show it."""
        sources, steps = self._sources, dict[Operand, float](self._steps(self._region, 1))
        large = {v for v in self._derived if self._size(v) > _SMALL}
        unknown = {v for v in large if steps.get(v) == math.inf}
        unknown |= {
            s for v in large for s in sources[v] if s not in large and self._size(s) > _SMALL
        }
        users = users_of({value: sources[value] for value in large})
        fitting = large - reachable(unknown, users)
        starts = (self._size(s) for value in fitting for s in sources[value] if s not in fitting)
        most = max(starts, default=0) + sum(steps.get(value, 0) for value in fitting)
        return fitting if most <= INT32.greatest and not fitting.isdisjoint(steps) else set()


def _truncating(region: Region, fitting: set[Operand]) -> Region:
    body: list[Statement] = []
    for statement in region.body:
        wide = Value(INT64)
        match statement:
            case Let(result, "add" | "sub" | "min" | "max") if (
                result in fitting and result.type == INT64
            ):
                body.append(replace(statement, result=wide))
            case Load((result,)) if result in fitting and result.type == INT64:
                body.append(replace(statement, results=(wide,)))
            case _:
                body.append(with_regions(statement, lambda inner: _truncating(inner, fitting)))
                continue
        low = add_let(body, statement.at, "convert", wide, type=INT32)
        body.append(Let(result, "convert", (low,), statement.at))
    return Region(body, region.yields)
