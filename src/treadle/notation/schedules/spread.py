"""Spreads an output's reduction over the items of a group, which then combine their results."""

import contextlib
from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

from treadle.language.groups import barrier, group_index, local_index, shared
from treadle.notation import kinds, tree
from treadle.notation.accumulators import Accumulator, combination, converted, state_kinds
from treadle.notation.schedules.chunks import Chunks, digits, store_state
from treadle.notation.stages import Launch, Stage, names
from treadle.notation.tree import Access, Index, Reduce
from treadle.notation.writer import Bounds, Point, Shifted, Writer

_TEAMS = (8, 16)


class Spread(NamedTuple):
    """A group has `rows` of `width` items, of which each takes `repeats` terms at once, untested.

    With no repeats every term is tested against the end of the range, and compiled only once.
    The `crossing` accesses are contiguous along `across`, not along `lane`. They are read in square
    tiles, and turned in shared memory.
    """

    reducer: Reduce
    lane: Index
    width: int
    rows: int = 1
    repeats: int = 1
    across: Index | None = None
    crossing: Sequence[Access] = ()

    @property
    def order(self) -> list[Index]:
        inner = [self.across, self.lane] if self.across else [self.lane]
        return [*(index for index in self.reducer.indices if index not in inner), *inner]

    def chunks(self, terms_per_item: int) -> Chunks:
        if self.across is None:
            return Chunks(self.order, terms_per_item, {self.lane: self.width})
        tiles = terms_per_item * self.rows // self.width
        return Chunks(self.order, tiles, {self.lane: self.width, self.across: self.width})


def spread(
    stage: Stage, how: Spread, chunks: Chunks, part: Index, partials: Sequence[Access]
) -> Launch:
    """Lanes run along a reduced index. Each chunk's state goes to `partials`, if there are any."""
    writer, reducer = Writer(), how.reducer
    y, x = writer.unpack(writer.call(local_index), 2)
    number = writer.let(f"{writer.call(group_index)}[1]")
    axes = [*([part] if partials else []), *reversed(stage.indices)]
    places = digits(writer, number, [axis.size for axis in axes])
    point = {axis: Shifted(place) for axis, place in zip(axes, places, strict=True)}
    if partials:
        bounds = chunks.bounds(writer, point[part].base)
    else:
        bounds = {index: ("0", writer.size(index)) for index in reducer.indices}
    writer.hoist(reducer.term, reducer.indices, point)
    total = Accumulator(writer, reducer)
    with writer.loops(how.order[: -2 if how.across else -1], bounds) as outer:
        if how.across is None:
            _along_lanes(writer, how, total, {**point, **outer}, bounds, x)
        else:
            _by_tiles(writer, how, how.across, total, {**point, **outer}, bounds, (y, x))
    own = writer.let(f"{y} * {how.width} + {x}") if how.rows > 1 else x
    _combine(writer, total, own, how.rows * how.width)
    with writer.block(f"if {own} == 0"):
        if partials:
            store_state(writer, partials, total.state, point)
        else:
            writer.settle(reducer, point, total.result)
            writer.store(stage, point)
    groups = tree.points(axes)
    description = f"a group of {how.rows * how.width} items"
    description += f" for each ({names(reversed(axes))})" if axes else ""
    description += f", lanes along {how.lane.name}, looping over {names(how.order)}"
    description += f" in {chunks.count} parts" if partials else ""
    description += (
        f"; {how.width} x {how.width} tiles turned in shared memory" if how.across else ""
    )
    return writer.launch((how.rows, groups * how.width), (how.rows, how.width), description)


def in_teams(stage: Stage, reducer: Reduce, axes: Sequence[Index]) -> Launch:
    """Lanes run along the last of the output's `axes`, and a group's rows share the reduction."""
    writer, lane, (members, width) = Writer(), axes[-1], _TEAMS
    y, x = writer.unpack(writer.call(local_index), 2)
    counts = [-(-lane.size // width), *(axis.size for axis in axes[-2::-1])]
    block, *places = digits(writer, writer.let(f"{writer.call(group_index)}[1]"), counts)
    point = {axis: Shifted(place) for axis, place in zip(axes[-2::-1], places, strict=True)}
    position, size = (
        writer.bounded(f"{block} * {width} + {x}", lane.size + width),
        writer.size(lane),
    )
    # Every item must reach the barriers, so those past the edge repeat the last output.
    point[lane] = Shifted(writer.let(writer.call(min, position, f"{size} - 1")))
    split = max(reducer.indices, key=lambda index: index.size)
    length = writer.count(-(-split.size // members))
    start = writer.bounded(f"{y} * {length}", split.size + members)
    stop = writer.let(writer.call(min, f"{start} + {length}", writer.size(split)))
    (total,) = writer.fold(reducer, [point], {split: (start, stop)})
    _combine(writer, total, writer.let(f"{y} * {width} + {x}"), members * width, width)
    with writer.block(f"if ({y} == 0) & ({position} < {size})"):
        writer.settle(reducer, point, total.result)
        writer.store(stage, point)
    description = (
        f"{members} items for each ({names(axes)}), lanes along {lane.name}, looping over "
        f"{names(reducer.indices)}"
    )
    return writer.launch((members, prod(counts) * width), _TEAMS, description)


def _along_lanes(
    writer: Writer, how: Spread, total: Accumulator, point: Point, bounds: Bounds, x: str
) -> None:
    start, stop = bounds[how.lane]
    rest, length = start, how.repeats * how.width
    if length:
        rest = writer.bounded(f"{stop} - ({stop} - {start}) % {length}", how.lane.size)
        with writer.loop(start, rest, length) as block:
            first = writer.let(f"{block} + {x}")
            points = [{**point, how.lane: Shifted(first, n)} for n in range(0, length, how.width)]
            for term in [[writer.value(part, at) for part in how.reducer.term] for at in points]:
                total.add(term)
    with writer.loop(rest, stop, how.width) as block:
        first = writer.let(f"{block} + {x}")
        with writer.block(f"if {first} < {stop}"):
            here = {**point, how.lane: Shifted(first)}
            total.add([writer.value(part, here) for part in how.reducer.term])


def _by_tiles(
    writer: Writer,
    how: Spread,
    across: Index,
    total: Accumulator,
    point: Point,
    bounds: Bounds,
    own: tuple[str, str],
) -> None:
    (y, x), lane, width = own, how.lane, how.width
    # The extra column keeps the elements of a column in different banks.
    tiles = {
        access: writer.variable(
            writer.call(shared, (width, width + 1), writer.outside(access.kind))
        )
        for access in how.crossing
    }

    def fill(row: str, here: Point) -> None:
        for access, tile in tiles.items():
            writer.line(f"{tile}[{row}, {x}] = {writer.value(access, here)}", checks=False)

    def add(row: str, here: Point) -> None:
        for access, tile in tiles.items():
            writer.settle(access, here, writer.let(f"{tile}[{x}, {row}]", checks=False))
        total.add([writer.value(part, here) for part in how.reducer.term])

    def visit(action: Callable[[str, Point], None], corner: dict[Index, str], whole: bool) -> None:
        """The rows of a tile run along the first index of its corner."""
        with writer.loop(0, width, how.rows) as step, contextlib.ExitStack() as edge:
            row = writer.let(f"{step} + {y}")
            at = {
                i: writer.let(f"{corner[i]} + {n}") for i, n in zip(corner, (row, x), strict=True)
            }
            if not whole:
                test = " & ".join(f"({at[index]} < {bounds[index][1]})" for index in at)
                edge.enter_context(writer.block(f"if {test}"))
            action(row, {**point, **{index: Shifted(at[index]) for index in at}})

    with writer.loop(*bounds[across], width) as top, writer.loop(*bounds[lane], width) as left:
        corners = {lane: left, across: top}, {across: top, lane: left}
        fits = " & ".join(f"({at} + {width} <= {bounds[i][1]})" for i, at in corners[0].items())
        for action, corner in zip((fill, add), corners, strict=True):
            for header in (f"if {fits}", "else"):
                with writer.block(header):
                    visit(action, corner, header != "else")
            writer.line(writer.call(barrier))


def _combine(writer: Writer, total: Accumulator, own: str, count: int, kept: int = 1) -> None:
    """Leaves the group's states in its first `kept` items, by way of a tree in shared memory."""
    held = [
        (
            writer.variable(writer.call(shared, count, writer.outside(kinds.dtype_of(kind).type))),
            kind,
        )
        for kind in state_kinds(total.node)
    ]

    def publish() -> None:
        for (array, _), value in zip(held, total.state, strict=True):
            writer.line(f"{array}[{own}] = {value}", checks=False)

    publish()
    with writer.loop((count // kept).bit_length() - 1) as level:
        writer.line(writer.call(barrier))
        distance = writer.let(f"{count // 2} >> {level}")
        with writer.block(f"if {own} < {distance}"):
            other = [
                writer.let(converted(writer, f"{array}[{own} + {distance}]", kind), checks=False)
                for array, kind in held
            ]
            combined = combination(writer, total.node, total.state, other)
            writer.line(f"{', '.join(total.state)} = {combined}")
            publish()
