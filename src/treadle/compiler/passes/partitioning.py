"""Loop partitioning, or index-set splitting: gives the interior of a range a copy of its own.

One test ahead of the kernel, or of a loop, chooses a copy without the bounds checks, clamps and
tests for edges that `interior.py` can settle. Its accesses are then seen to be contiguous. The
original stays for the edges, so that they and any errors behave exactly as before.
"""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from treadle.compiler.ir.loops import loops_in, with_depths
from treadle.compiler.ir.nodes import (
    TRUE,
    Atomic,
    Check,
    Constant,
    Effect,
    For,
    If,
    Kernel,
    Let,
    Load,
    Loop,
    Operand,
    Position,
    Region,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.traversal import (
    add_let,
    defined_in,
    definitions,
    duplicate,
    free_values,
    operands,
    split_prologue,
    substituted,
    walk,
    with_regions,
    work,
)
from treadle.compiler.ir.types import INT64
from treadle.compiler.passes.addresses import element_size
from treadle.compiler.passes.axes import is_serial
from treadle.compiler.passes.interior import ITERATIONS, Facts, Interior
from treadle.compiler.passes.intervals import Interval
from treadle.compiler.passes.polynomials import Polynomial, evaluated
from treadle.compiler.passes.ranges import find_ranges
from treadle.compiler.passes.uniformity import Uniformity, analyse_uniformity

# Code is copied if it has at most this many statements, and this part of its work is saved.
_MOST_STATEMENTS, _LEAST_GAIN = 700, 0.05
_TINY_NEST = 48  # statements of serial code, which are copied for any gain: they may then collapse
# The tests of a copy that is made for a loop are at most this many.
_MOST_LOOP_CONDITIONS = 24
_ANY_WORK = 1 << 60
_ATOMIC = 100  # simple operations, since each lane takes its turn


def partition(
    kernel: Kernel,
    typical: Mapping[Operand, int],
    masks_cost: bool,
    uniformity: Uniformity | None = None,
) -> Kernel:
    """Needs `eliminate_bounds_checks` and `simplify`. Run both again afterwards.

    `typical` has numbers for the parameters. `masks_cost` says that an access gains from a vector
    that is known to be whole.
    """
    ahead, region = split_prologue(kernel)
    if not any(_may_gain(loop.region) for loop in loops_in(region)) and not _may_gain(region):
        return kernel
    facts = facts_of(kernel, typical, uniformity)
    statements = [*with_depths(region)]
    bonus = sum(
        _gain_without_mask(s, facts.uniformity, masks_cost, depth) * ITERATIONS**depth
        for s, depth in statements
        if isinstance(s, Load | Store)
    )
    bonus += _ANY_WORK * (kernel.mapping.rows > 1)  # Only a copy can have them jammed.
    chosen = _partitioned(region, facts, "whole_vector", bonus)
    if chosen is None:
        inner = _partition_loops(kernel.region, facts)
        return kernel if inner is None else kernel._replace(region=inner)
    return kernel._replace(region=Region((*ahead, *chosen), region.yields))


def partition_loops(
    kernel: Kernel, typical: Mapping[Operand, int], uniformity: Uniformity | None = None
) -> Kernel:
    """Likewise for the interior's loops, whose ends may be known only once they are reached."""
    loops = (loop for loop in loops_in(interior_of(kernel)) if isinstance(loop, For))
    if not any(any(map(_is_guard, walk(loop.region))) and _may_gain(loop.region) for loop in loops):
        return kernel
    facts = facts_of(kernel, typical, uniformity)
    return in_interior(kernel, lambda copy: _partition_loops(copy, facts) or copy)


def _is_guard(statement: Statement) -> bool:
    wraps = isinstance(statement, Let) and statement.operation == "normalise_index"
    return wraps or isinstance(statement, Check)


def _may_gain(region: Region) -> bool:
    """A quick look: whether it is short, and does more than use the item's own elements."""
    inside = list(itertools.islice(walk(region), _MOST_STATEMENTS + 1))
    return len(inside) <= _MOST_STATEMENTS and any(
        isinstance(s, Loop)
        or (isinstance(s, Let) and s.arguments[-1].type == INT64)
        or (isinstance(s, Load | Store) and len(s.address.indices) > 1)
        for s in inside
    )


def without_edges(kernel: Kernel, rewrite: Callable[[Kernel], Kernel]) -> Kernel:
    """Run passes that have nothing more to do in the copy for the edges, and spare them that."""
    choice = _choice(kernel)
    if choice is None:
        return rewrite(kernel)
    used = free_values(choice.otherwise)
    stand_in = Region((Effect((), "edges", used, choice.at),), ())
    kernel = rewrite(_with_choice(kernel, replace(choice, otherwise=stand_in)))
    new = _choice(kernel)
    assert new is not None
    renaming = dict[Operand, Operand](zip(used, operands(new.otherwise.body[0]), strict=True))
    return _with_choice(kernel, replace(new, otherwise=substituted(choice.otherwise, renaming)))


def _with_choice(kernel: Kernel, choice: If) -> Kernel:
    return kernel._replace(region=kernel.region._replace(body=(*kernel.region.body[:-1], choice)))


def _gain_without_mask(
    access: Load | Store, uniformity: Uniformity, masks_cost: bool, depth: int
) -> int:
    """In a whole vector, evenly spaced accesses can be shuffled or transposed."""
    step, size = uniformity.byte_stride(access.address), element_size(access)
    if step in (0, size, -size):
        ends_by_lanes = isinstance(access, Store) and size < 4 and len(access.address.indices) > 1
        return bool(step and masks_cost) * (8 * ends_by_lanes or 2 * bool(depth))
    is_even = None not in map(uniformity.lane_stride, access.address.indices)
    return 8 * (is_even and (step is not None or depth > 0))


def interior_of(kernel: Kernel) -> Region:
    """What most items run: the copy for the interior if there is one, and else the whole kernel."""
    choice = _choice(kernel)
    return kernel.region if choice is None else choice.then


def is_partitioned(kernel: Kernel) -> bool:
    """Whether it has such a copy, which only ever runs with all lanes on."""
    return _choice(kernel) is not None


def has_edges(kernel: Kernel) -> bool:
    """Whether a row's first vector is likely to be outside the interior, as in a stencil."""
    tests = (s for s in kernel.region.body if isinstance(s, Let) and s.operation == "le")
    return any((analyse_uniformity(kernel).lane_stride(s.arguments[1]) or 0) > 0 for s in tests)


def in_interior(kernel: Kernel, rewrite: Callable[[Region], Region]) -> Kernel:
    """Apply a transformation to that alone."""
    choice = _choice(kernel)
    if choice is None:
        region = rewrite(kernel.region)
        return kernel if region is kernel.region else kernel._replace(region=region)
    if (then := rewrite(choice.then)) is choice.then:
        return kernel
    return _with_choice(kernel, replace(choice, then=then))


def with_loops_replaced(region: Region, new: Mapping[Loop, Sequence[Statement]]) -> Region:
    """The region with statements, which do not reach their end, in place of these loops."""

    def rewrite(region: Region) -> Region:
        body = [with_regions(statement, rewrite) for statement in region.body]
        if body and isinstance(last := region.body[-1], Loop) and last in new:
            body[-1:] = new[last]
        return Region(body, region.yields)

    return rewrite(region) if new else region


def restrict_interior(kernel: Kernel, limits: Mapping[Value, int]) -> Kernel:
    """Leave to the edges any launch in which one of these parameters is further from zero."""
    return _within(kernel, {value: (-limit, limit) for value, limit in limits.items()})


def with_unit_strides(kernel: Kernel, typical: Mapping[Operand, int]) -> Kernel:
    """Stride versioning: the interior takes an axis to be contiguous if it typically is.

    That is the first axis of an array in Fortran's order. Run `simplify` afterwards.
    """
    strides = {p.value for p in kernel.parameters if p.slot.part == "stride"}
    sizes = {
        stride: element_size(access)
        for access in (walk(interior_of(kernel)) if is_partitioned(kernel) else ())
        if isinstance(access, Load | Store)
        for stride in access.address.strides
        if isinstance(stride, Value) and stride in strides
        if typical.get(stride) == element_size(access)
    }
    if not sizes:
        return kernel
    known: dict[Operand, Operand] = {stride: integer(size) for stride, size in sizes.items()}
    kernel = in_interior(kernel, lambda copy: substituted(copy, known))
    return _within(kernel, {stride: (size, size) for stride, size in sizes.items()})


def _within(kernel: Kernel, limits: Mapping[Value, tuple[int, int]]) -> Kernel:
    choice = _choice(kernel)
    if choice is None or not limits:
        return kernel
    body = list(kernel.region.body)
    position, vote = next(
        (n, s) for n, s in enumerate(body) if isinstance(s, Let) and s.result is choice.condition
    )
    test: list[Statement] = []
    let, holds = functools.partial(add_let, test, vote.at), vote.arguments[0]
    for value, (low, high) in limits.items():
        within = let("and", let("le", integer(low), value), let("le", value, integer(high)))
        holds = let("and", holds, within)
    body[position : position + 1] = (*test, replace(vote, arguments=(holds,)))
    return kernel._replace(region=kernel.region._replace(body=body))


def _choice(kernel: Kernel) -> If | None:
    match kernel.region.body:
        case [*ahead, If() as last]:
            tests = [s.result for s in ahead if type(s) is Let and s.operation == "whole_vector"]
            return last if last.condition in tests else None
    return None


def facts_of(
    kernel: Kernel, numbers: Mapping[Operand, int], uniformity: Uniformity | None
) -> Facts:
    typical: dict[Operand, Interval | None] = {v: Interval(n, n) for v, n in numbers.items()}
    lets, ranges = definitions(kernel.region), find_ranges(kernel)
    facts = Facts(
        lets,
        ranges,
        uniformity or analyse_uniformity(kernel),
        typical,
        uniformity is None and is_serial(kernel),
    )

    def middle(low: Interval | None, high: Interval | None) -> Interval | None:
        if low is None or high is None:
            return None
        low, high = (low, high) if low.low <= high.high else (high, low)
        quarter = (high.high - low.low) // 4
        return Interval(low.low + quarter, max(high.high - quarter - 1, low.low + quarter))

    for index, extent in zip(kernel.indices, kernel.extents, strict=True):
        typical[index] = middle(Interval(0, 0), typical.get(extent))
    for loop in loops_in(kernel.region):
        if isinstance(loop, For):
            typical[loop.counter] = middle(*map(facts.typical_of, (loop.start, loop.stop)))
    return facts


def _partition_loops(region: Region, facts: Facts) -> Region | None:
    """Copy the outermost loops that gain from it. None if none does."""
    changed = False

    def rewrite(region: Region) -> Region:
        nonlocal changed
        body = list(region.body)
        if body and isinstance(body[-1], Loop):
            chosen = _partitioned(Region(body[-1:], None), facts, "all_lanes", 0)
            if chosen is not None:
                changed = True
                return Region([*(with_regions(s, rewrite) for s in body[:-1]), *chosen], None)
        return Region([with_regions(statement, rewrite) for statement in body], region.yields)

    region = rewrite(region)
    return region if changed else None


def _partitioned(region: Region, facts: Facts, vote: str, bonus: int) -> list[Statement] | None:
    """The test, and the choice between the copy and the original."""
    statements = [*with_depths(region)]
    if not statements or len(statements) > _MOST_STATEMENTS:
        return None
    interior = Interior(region, facts)
    gain, conditions = interior.gain + bonus, len(interior.conditions)
    least = 0 if facts.is_serial and len(statements) <= _TINY_NEST else _LEAST_GAIN
    if gain <= least * sum(_work(s) * ITERATIONS**depth for s, depth in statements):
        return None
    if vote == "all_lanes" and (conditions > _MOST_LOOP_CONDITIONS or gain < 2 * conditions):
        return None
    test = Test(region, facts, statements[0][0].at)
    holds = test.let(vote, test.all_of(interior.conditions))
    copy = duplicate(settled(region, interior, test))
    return [*test.body, If((), holds, copy, region, test.at)]


def _work(statement: Statement) -> int:
    return _ATOMIC if isinstance(statement, Atomic) else work([statement])


class Test:
    """Computes polynomials ahead of a region."""

    def __init__(self, region: Region, facts: Facts, at: Position) -> None:
        self.body: list[Statement] = []
        self.at, self._facts = at, facts
        self.let = functools.partial(add_let, self.body, at)
        self._inside = set[Operand]().union(*map(defined_in, region.body))
        self._copies: dict[Operand, Operand] = {}

    def all_of(self, conditions: Mapping[Polynomial, int]) -> Operand:
        """Those on parameters come first, so that their part of it can be hoisted."""
        holds: Operand = TRUE
        for part in sorted(conditions, key=self._lateness):
            rising, falling = (
                Polynomial((m, c * sign) for m, c in part.terms.items() if c * sign > 0)
                for sign in (1, -1)
            )
            ends = self.value(falling - conditions[part]), self.value(rising)
            holds = self.let("and", holds, self.let("le", *ends))
        return holds

    def _lateness(self, part: Polynomial) -> bool:
        return any(self._facts.uniformity.lane_stride(value) != 0 for value in part.variables)

    def value(self, form: Polynomial) -> Operand:
        return evaluated(form, self.let, self._early)

    def _early(self, operand: Operand) -> Operand:
        """The same value, computed here if the region is what defines it."""
        pending = [operand]
        while pending:
            value = pending[-1]
            if value not in self._inside or value in self._copies:
                pending.pop()
                continue
            let = self._facts.lets[value]
            missing = [a for a in let.arguments if a in self._inside and a not in self._copies]
            pending += missing
            if not missing:
                arguments = tuple(self._copies.get(a, a) for a in let.arguments)
                self._copies[value] = copy = Value(value.type)
                self.body.append(replace(let, result=copy, arguments=arguments))
        return self._copies.get(operand, operand)


def settled(region: Region, interior: Interior, test: Test) -> Region:
    """The region as it is where the interior's conditions hold."""
    body: list[Statement] = []
    for statement in region.body:
        new = with_regions(statement, lambda inner: settled(inner, interior, test))
        if isinstance(statement, Let) and statement in interior.settled:
            given = interior.settled[statement]
            new = Let(statement.result, "add" if given[1:] else "convert", given, statement.at)
        elif isinstance(new, For) and statement in interior.lengths:
            assert isinstance(statement, For)
            new = _normalised(new, test.value(interior.lengths[statement]))
        body.append(new)
    return Region(body, region.yields)


def _normalised(loop: For, length: Operand) -> For:
    """Loop normalisation: count from zero, so that all lanes are seen to end together."""
    *iteration, leave = loop.region.body
    assert isinstance(leave, If) and isinstance(loop.step, Constant) and loop.region.yields
    counter, at, position = Value(loop.counter.type), loop.at, loop.carried.index(loop.counter)
    body = [Let(loop.counter, "add", (loop.start, counter), at), *iteration]
    following = add_let(body, at, "add", counter, loop.step)
    done = add_let(body, at, "le", *(length, following)[:: 1 if loop.step.value > 0 else -1])

    def with_count(given: Sequence[Any], count: Operand) -> tuple[Any, ...]:
        return (*given[:position], count, *given[position + 1 :])

    region = Region(
        (*body, replace(leave, condition=done)), with_count(loop.region.yields, following)
    )
    carried, initial = with_count(loop.carried, counter), with_count(loop.initial, integer(0))
    return replace(
        loop, carried=carried, initial=initial, region=region, counter=counter, stop=length
    )
