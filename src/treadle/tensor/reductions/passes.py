"""Chooses the next pass of a reduction from sizes and strides alone: its schedule and its range."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from treadle.language.groups import SUBGROUP_SIZE
from treadle.tensor import costs as model
from treadle.tensor.costs import Costs
from treadle.tensor.reductions import scans, schedules
from treadle.tensor.views import Axis, Sizes, is_packed, sizes_of


class Terms(NamedTuple):
    """What a schedule may know of the terms, besides where they lie."""

    ordered: bool
    weight: int  # 0 for a bare element, else as `stages.weight` gives it
    state_bytes: int
    widens: bool = False  # whether a state is much wider than the elements that it is made of


class Schedule(NamedTuple):
    """What is compiled in: a kernel-language function, its first arguments, and a fold's steps."""

    function: Callable[..., None]
    constants: tuple[Any, ...]
    steps: Sizes
    rows: int  # the number of the axis that it shortens


class Pass(NamedTuple):
    """One launch. It reads along `axes`, and later passes take its `results` that are `reduced`."""

    schedule: Schedule
    counts: Sizes
    extents: Sizes
    group: Sizes | None
    axes: list[Axis]
    results: list[Axis]
    members: int = 1  # the items that share a result
    lanes: int = -1  # the axis along which items are neighbours

    @property
    def leaves(self) -> list[Axis]:
        """The axes of the results, with joined ones apart again."""
        return [leaf for axis in self.results for leaf in axis.joins or (axis,)]


def _ceiling(total: int, unit: int) -> int:
    return -(-total // unit)


def _bits(count: int) -> int:
    return (count - 1).bit_length()


def _parts(rows: int, span: int) -> Axis:
    return Axis(_ceiling(rows, span), (), True)


def _joined(outer: Axis, inner: Axis) -> Axis:
    return Axis(outer.size * inner.size, inner.strides, True, None, (outer, inner))


def _steps(costs: Costs, terms: Terms, span: int) -> Sizes:
    """A CPU spells each math function out, so many copies of a term would be slow to compile."""
    if terms.weight > model.LIGHT:
        return (model.HEAVY_CHAIN, 1) if span > model.BLOCK else (1,)
    batch = costs.batch // (2 if terms.weight else 1)
    return (*[n for n in (batch * model.CHAIN**2, batch * model.CHAIN) if 2 * n < span], batch)


def packs(costs: Costs, rows: Axis, columns: Axis) -> bool:
    """Whether a CPU's vector should take several rows. That reorders the terms."""
    narrow = not costs.is_gpu and columns.size < costs.group and not columns.joins
    return narrow and rows.size >= model.SHARED_ROWS and is_packed(rows, columns)


def next_pass(costs: Costs, axes: Sequence[Axis], terms: Terms) -> Pass:
    """`axes` go from the slowest in memory to the fastest, and one at least is reduced."""
    *others, chosen = (number for number, axis in enumerate(axes) if axis.reduced)
    is_shared = chosen == len(axes) - 1 and not costs.is_gpu
    if others and not terms.ordered:
        # A short axis would leave many results. If it is the last, its lanes are columns for now.
        longest = max(others, key=lambda number: axes[number].size)
        if axes[chosen].size < (model.SHARED_ROWS if is_shared else model.FEW):
            chosen = longest if axes[longest].size >= min(axes[chosen].size, model.FEW) else chosen
    rows, outer = axes[chosen], [*axes[:chosen], *axes[chosen + 1 :]]
    columns = [outer.pop()] if chosen < len(axes) - 1 else []
    if chosen < len(axes) - 2 and columns[0].reduced and is_packed(outer[-1], columns[0]):
        columns = [_joined(outer.pop(), columns[0])]
    return (_on_gpu if costs.is_gpu else _on_cpu)(costs, outer, rows, columns, terms)


def _on_cpu(costs: Costs, outer: list[Axis], rows: Axis, columns: list[Axis], terms: Terms) -> Pass:
    lanes, span, is_light = costs.group, costs.span, terms.weight <= model.LIGHT
    axes, at, ones = [*outer, rows, *columns], len(outer), (1,) * (len(outer) + 1)

    def schedule(function: Callable[..., None], span: int, *constants: int) -> Schedule:
        return Schedule(function, (span, *constants), _steps(costs, terms, span), at)

    if columns and not terms.ordered and packs(costs, rows, column := columns[0]):
        copies, flat = lanes // math.gcd(column.size, lanes), _joined(rows, column)
        results = [*outer, _parts(rows.size // copies, span), Axis(copies, (), True), column]
        how, extents = schedule(schedules.by_packed_rows, span), sizes_of(results[:-2])
        counts, extents = (flat.size, copies, column.size), (*extents, copies * column.size)
        return Pass(how, counts, extents, None, [*outer, flat], results)
    if not (columns or terms.ordered) and rows.size >= (costs.short if is_light else lanes):
        if terms.weight > model.MATH_WEIGHT:  # Wider vectors hide its latency better than copies.
            terms = terms._replace(weight=model.CALL_WEIGHT)
            lanes *= 2 if rows.size >= model.SHARED_ROWS else 1
        elif terms.state_bytes > 4:  # A whole batch of these would not fit in the registers.
            terms = terms._replace(weight=1)
        span = min(span, model.ONE_CHAIN) if rows.size <= model.ONE_CHAIN * lanes else span
        results = [*outer, _parts(rows.size // lanes, span)]
        how, extents = schedule(schedules.by_groups, span), (*sizes_of(results), lanes)
        return Pass(how, (rows.size,), extents, (*ones, lanes), axes, results, lanes)
    if columns and columns[0].size >= model.SWEPT_COLUMNS and rows.size > model.FEW and is_light:
        width = model.SWEEP_BYTES // max(1 << _bits(terms.state_bytes), 8)
        results = [*outer, _parts(rows.size, model.SWEPT_ROWS), *columns]
        extents = (*sizes_of(results[:-1]), _ceiling(columns[0].size, width), lanes)
        how = schedule(schedules.by_sweeps, model.SWEPT_ROWS, lanes, width // lanes)
        return Pass(how, sizes_of(axes[at:]), extents, None, axes, results)
    kept = [*outer, *columns]
    after = int(
        bool(columns or (kept and (kept[-1].size >= costs.lanes or rows.size <= model.RUN)))
    )
    how = schedule(schedules.by_items, span if after else model.RUN, after)
    if rows.size <= model.UNROLLED and is_light and math.prod(sizes_of(kept)) >= costs.busy:
        how = Schedule(schedules.by_items, (rows.size, after), (rows.size,), at)
    elif after and not (columns or terms.weight):  # The compiler transposes a plain loop's rows.
        how = how._replace(steps=(model.HEAVY_CHAIN, 1) if rows.size > model.BLOCK else (1,))
    results = [*kept]
    results.insert(len(kept) - after, _parts(rows.size, how.constants[0]))
    along = -2 if after and not columns else -1
    return Pass(how, (rows.size,), sizes_of(results), None, axes, results, 1, along)


def _on_gpu(costs: Costs, outer: list[Axis], rows: Axis, columns: list[Axis], terms: Terms) -> Pass:
    column_bits, group_bits = _bits(math.prod(sizes_of(columns))), _bits(costs.group)
    share = math.prod(sizes_of((*outer, rows, *columns))) // model.SATURATING
    # Only a whole subgroup can read neighbouring rows and keep their order. It shuffles states.
    is_long = rows.size >= costs.batch * SUBGROUP_SIZE
    together = costs.shuffles and terms.ordered and is_long and not (columns or terms.widens)
    apart = terms.ordered and not together
    # Few members spend less time on combining their results, if they still keep the GPU busy.
    wanted = costs.short if apart else min(max(share, costs.short), costs.span)
    room = group_bits - min(column_bits, _bits(SUBGROUP_SIZE))
    member_bits = min(_bits(_ceiling(rows.size, wanted)), room)
    member_bits = max(member_bits, _bits(SUBGROUP_SIZE) * together)
    width_bits = min(column_bits, group_bits - member_bits)
    each = _ceiling(rows.size, 1 << member_bits)
    if apart and 1 << width_bits < model.SECTOR:  # An item's rows must share cache lines.
        each = min(each, costs.short)
    elif each > costs.span // 2:
        each = min(each, max(1 << _bits(share + 1), costs.short), costs.span)
    steps = _steps(costs, terms, costs.span)
    how = Schedule(schedules.by_blocks, (apart, bool(columns)), steps, len(outer))
    if together:
        batch = min(steps[-1], max(model.BATCH_BYTES >> _bits(terms.state_bytes), model.UNROLLED))
        steps = (*steps[:-1], batch)
        how = Schedule(schedules.by_subgroups, (), steps, len(outer))
        each = _ceiling(each, batch) * batch
    return _in_blocks(how, outer, rows, columns, (each, width_bits, member_bits), costs.group)


def in_narrow_blocks(costs: Costs, axes: Sequence[Axis], terms: Terms) -> Pass:
    """For a GPU that a few times more items would fill. The axes end with rows and columns."""
    (*outer, rows, columns), (members, width) = axes, model.NARROW_BLOCK
    each = min(_ceiling(rows.size, members), costs.span)
    how = Schedule(schedules.by_blocks, (True, True), _steps(costs, terms, each), len(outer))
    shape = (each, _bits(width), _bits(members))
    return _in_blocks(how, outer, rows, [columns], shape, members * width)


def _in_blocks(
    how: Schedule, outer: list[Axis], rows: Axis, columns: list[Axis], shape: Sizes, group: int
) -> Pass:
    each, width_bits, member_bits = shape
    results = [*outer, _parts(rows.size, each << member_bits)]
    jobs = math.prod(sizes_of(results)) * _ceiling(math.prod(sizes_of(columns)), 1 << width_bits)
    items = _ceiling(jobs << width_bits + member_bits, group) * group
    results += columns
    counts, axes = (rows.size, *shape, *sizes_of(results)), [*outer, rows, *columns]
    return Pass(how, counts, (items,), (group,), axes, results, 1 << member_bits)


def scan_pass(costs: Costs, axes: Sequence[Axis], terms: Terms) -> Pass:
    """The one axis that is `reduced` is the last but for one at most, and is not the first."""
    at = len(axes) - 1 - (not axes[-1].reduced)
    outer, rows, columns = [*axes[:at]], axes[at], [*axes[at + 1 :]]
    if not (costs.is_gpu and costs.shuffles) or columns or rows.size <= costs.scan_span:
        parts, span = _parts(rows.size, costs.scan_span), costs.scan_span
        totals, counts = [*outer, parts, *columns], sizes_of((rows, parts, outer[-1]))
        extents = sizes_of(totals) if columns else (*sizes_of(outer[:-1]), math.prod(counts[1:]))
        how = Schedule(scans.by_items, (span, bool(columns)), _steps(costs, terms, span), at)
        return Pass(how, counts, extents, None, [*axes], totals)
    if rows.size <= model.SUBGROUP_SPAN:
        items = _ceiling(outer[-1].size * SUBGROUP_SIZE, costs.group) * costs.group
        extents, group = (*sizes_of(outer[:-1]), items), (*[1] * (at - 1), costs.group)
        how, counts = Schedule(scans.by_subgroups, (), (1,), at), sizes_of((rows, outer[-1]))
        return Pass(how, counts, extents, group, [*axes], [*outer, _parts(1, 1)])
    span = model.SCAN_BYTES >> _bits(max(terms.state_bytes, 4))
    if SUBGROUP_SIZE < span < model.SCAN_ROWS:  # The widest states have no room for more.
        span *= 2
    items = min(max(span // model.SCAN_RUN, SUBGROUP_SIZE), model.SCAN_GROUP)
    how = Schedule(scans.by_tiles, (span // items,), _steps(costs, terms, 1), at)
    totals = [*outer, _parts(rows.size, span)]
    counts, extents = sizes_of((rows, *totals)), (math.prod(sizes_of(totals)) * items,)
    return Pass(how, counts, extents, (items,), [*axes], totals)
