"""Loop tiling with copying: where each lane walks along its own row, transposes tiles of the rows.

The loop is strip-mined. Ahead of each strip its part of the rows is transposed into a buffer, where
one column is one vector, and afterwards what it stored is transposed back. So each cache line is
fetched once, whatever the distance between the rows, and the iterations keep their order.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

from treadle.compiler.ir.loops import (
    Rotated,
    counted_loop,
    is_innermost,
    leaves_early,
    loops_in,
    take_apart,
)
from treadle.compiler.ir.nodes import (
    FALSE,
    Address,
    Block,
    Buffer,
    Check,
    Effect,
    For,
    If,
    Jump,
    Kernel,
    Let,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.traversal import (
    add_let,
    defined_in,
    duplicate,
    free_values,
    may_raise,
    reachable,
    users_of,
    walk,
    with_regions,
)
from treadle.compiler.ir.types import INT64, POINTER, UINT8
from treadle.compiler.passes.addresses import Aliases, element_size
from treadle.compiler.passes.partitioning import in_interior, interior_of
from treadle.compiler.passes.polynomials import Polynomial, evaluated
from treadle.compiler.passes.uniformity import analyse_uniformity
from treadle.tuples import NamedTuple

# The iterations in a strip, how far apart its accesses to one row may be, and the most rows. After
# a short strip, the processor transposes the next while it still waits on this one's arithmetic.
_STRIP, _HALO, _MOST_ROWS = 64, 8, 8
_SHORTEST = 12  # of a loop whose length is constant


class Row(NamedTuple):
    """A loop's accesses to `pointer + start + size * (counter + offset)`, by their offsets."""

    pointer: Operand
    start: Polynomial
    pitch: Polynomial  # the bytes from one lane's row to the next's
    size: int
    offsets: dict[Statement, int]


def tile_rows(kernel: Kernel) -> Kernel:
    """Needs `partition`, `hoist_invariants` and the width. Run `simplify` afterwards."""
    if not any(loops_in(interior_of(kernel))):
        return kernel
    tiler = RowTiler(kernel)
    tiled = in_interior(kernel, lambda region: tiler.tiled(region, kernel.mapping.width))
    return tiled._replace(buffers=(*kernel.buffers, *tiler.buffers)) if tiler.buffers else kernel


class RowTiler:
    """For the parts of a kernel that run with all lanes on."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._aliases = kernel, Aliases(kernel)
        self._uniformity = analyse_uniformity(kernel)
        self.buffers: list[Buffer] = []

    def plans(self, region: Region) -> dict[Loop, list[Row]]:
        """The loops to tile. Those that some lanes might not be in are left out."""
        found = {}
        for statement in region.body:
            if self._parts_lanes(statement):
                if leaves_early(Region((statement,), None)):
                    break
            elif isinstance(statement, Loop) and is_innermost(statement):
                found[statement] = self._rows(statement)
            elif isinstance(statement, If):
                test = self._aliases.lets.get(statement.condition)
                is_version = test is not None and test.operation == "all_lanes"
                found |= self.plans(statement.then)
                found |= {} if is_version else self.plans(statement.otherwise)
            elif isinstance(statement, Block | Loop):
                found |= self.plans(statement.region)
        return {loop: rows for loop, rows in found.items() if rows}

    def _parts_lanes(self, statement: Statement) -> bool:
        if isinstance(statement, If) and self._uniformity.lane_stride(statement.condition) != 0:
            return True
        masked = self._uniformity.masked
        if isinstance(statement, Block) and statement.label in masked:
            return True
        inside = [*walk(Region((statement,), None))] if masked else []
        own = {s.label for s in inside if isinstance(s, Block)}
        return any(isinstance(s, Jump) and s.label in masked - own for s in inside)

    def _rows(self, loop: Loop) -> list[Row]:
        parts = take_apart(loop)
        if parts is None or abs(parts.step) != 1 or leaves_early(parts.iteration):
            return []
        assert isinstance(loop, For)
        changing, inside = defined_in(loop), list(walk(parts.iteration))
        kept = {*(loop.region.yields or ())} - {self._following(loop)}
        if not changing.intersection(free_values(parts.exit)) <= kept:
            return []
        is_uniform = self._uniformity.lane_stride(loop.counter) == 0
        if not is_uniform or (loop.trip_count or _SHORTEST) < _SHORTEST:
            return []
        if loop.counter.type != INT64 or self._may_stop_short(loop, inside):
            return []
        grouped: dict[object, Row] = {}
        for access in inside:
            if isinstance(access, Load | Store) and (row := self._row(access, loop, changing)):
                grouped.setdefault(row[:4], row).offsets.update(row.offsets)
        rows = [row for row in grouped.values() if self._is_safe(row, parts, inside)]
        return rows if len(rows) <= _MOST_ROWS else []

    def _following(self, loop: For) -> Operand:
        assert loop.region.yields is not None
        return loop.region.yields[loop.carried.index(loop.counter)]

    def _may_stop_short(self, loop: For, inside: list[Statement]) -> bool:
        """Whether an exception may be what keeps the later iterations in bounds."""
        users = users_of({s.result: [*s.arguments] for s in inside if isinstance(s, Let)})
        counted = reachable([loop.counter], users)
        tests = [statement.condition for statement in inside if isinstance(statement, Check)]
        return any(test in counted or test == FALSE or not self._kernel.checked for test in tests)

    def _row(self, access: Load | Store, loop: For, changing: set[Operand]) -> Row | None:
        place, size = self._aliases.location(access), element_size(access)
        slope, start = place.variable.divided_by(loop.counter)
        if slope.constant != size or place.size != size or place.offset % size:
            return None
        if not changing.isdisjoint((place.pointer, *start.variables)):
            return None
        moving = [
            v for v in (place.pointer, *start.variables) if self._uniformity.lane_stride(v) != 0
        ]
        if moving != [*self._kernel.indices[-1:]] or access.address.sharing == "racy":
            return None
        pitch, _ = start.divided_by(self._kernel.indices[-1])
        if pitch.constant in (0, size, -size) or moving[0] in pitch.variables:
            return None
        return Row(place.pointer, start, pitch, size, {access: place.offset // size})

    def _is_safe(self, row: Row, parts: Rotated, inside: list[Statement]) -> bool:
        """Whether all that is copied would have been used, and nothing else can meet it."""
        sure = [
            *itertools.takewhile(
                lambda s: not may_raise(walk(Region((s,), None))), parts.iteration.body
            )
        ]
        reached = [row.offsets[s] for s in sure if s in row.offsets]
        every = [*row.offsets.values()]
        if not reached or (min(reached), max(reached)) != (min(every), max(every)):
            return False
        stored = {offset for s, offset in row.offsets.items() if isinstance(s, Store)}
        always = {
            row.offsets[s]
            for s in parts.iteration.body
            if isinstance(s, Store) and s in row.offsets
        }
        rivals = (s for s in inside if s not in row.offsets and (stored or not isinstance(s, Load)))
        alone = not any(self._aliases.may_touch(rival, row.pointer) for rival in rivals)
        return alone and max(every) - min(every) <= _HALO and len(stored) <= 1 and stored == always

    def tiled(self, region: Region, width: int) -> Region:
        plans = self.plans(region)

        def rewrite(region: Region) -> Region:
            body = [with_regions(statement, rewrite) for statement in region.body]
            if region.body and (last := region.body[-1]) in plans:
                assert isinstance(last, For)
                body[-1:] = self._strips(last, plans[last], width)
            return Region(body, region.yields)

        return rewrite(region) if plans else region

    def _buffer(self, number: int, loop: For, length: int) -> Value:
        """The loops take turns with the buffers."""
        if number == len(self.buffers):
            self.buffers.append(Buffer(Value(POINTER), "scratch", UINT8, 0, loop.at))
        known = self.buffers[number]
        self.buffers[number] = known._replace(length=max(known.length, length))
        return known.pointer

    def _strips(self, loop: For, rows: list[Row], width: int) -> Sequence[Statement]:
        parts, at, lane = take_apart(loop), loop.at, self._kernel.linear_index
        assert parts is not None and loop.region.yields is not None
        item = self._kernel.indices[-1]
        step, position = parts.step, loop.carried.index(loop.counter)
        variables, initial, following = (
            (*given[:position], *given[position + 1 :])
            for given in (loop.carried, loop.initial, loop.region.yields)
        )
        sizes = ((_STRIP + _HALO) * width * row.size for row in rows)
        buffers = [self._buffer(number, loop, size) for number, size in enumerate(sizes)]

        def strip(first: Value, given: tuple[Value, ...]) -> Region:
            body: list[Statement] = []
            let = functools.partial(add_let, body, at)
            count = let("min", let("sub", *(loop.stop, first)[::step]), integer(_STRIP))
            end = let("add" if step > 0 else "sub", first, count)
            lowest = first if step > 0 else let("add", end, integer(1))

            def copy(direction: str, row: Row, buffer: Value, offsets: list[int]) -> None:
                skipped = (min(offsets) - min(row.offsets.values())) * row.size * width
                start = row.start + row.pitch * (Polynomial.of(let("sub", item, lane)) - item)
                source = start + (Polynomial.of(lowest) + min(offsets)) * row.size
                columns = Polynomial.of(count) + (max(offsets) - min(offsets))
                numbers = (evaluated(form, let) for form in (source, row.pitch, columns))
                arguments = buffer, integer(skipped), row.pointer, *numbers, integer(row.size)
                body.append(Effect((), direction, arguments, next(iter(row.offsets)).at))

            def iteration(counter: Value, carried: tuple[Value, ...]) -> Region:
                inner: list[Statement] = []
                column, places = add_let(inner, at, "sub", counter, lowest), {}
                for row, buffer in zip(rows, buffers, strict=True):
                    strides = integer(row.size * width), integer(row.size)
                    for access, offset in row.offsets.items():
                        shifted = integer(offset - min(row.offsets.values()))
                        indices = add_let(inner, at, "add", column, shifted), lane
                        places[access] = Address(buffer, indices, strides, True, True)
                renaming = dict[Operand, Operand](zip(variables, carried, strict=True))
                staged = _redirected(parts.iteration._replace(yields=following), places)
                new = duplicate(staged, renaming | {loop.counter: counter})
                return Region((*inner, *new.body), new.yields)

            for row, buffer in zip(rows, buffers, strict=True):
                if _reads_memory(row, parts):
                    copy("transpose_in", row, buffer, [*row.offsets.values()])
            body.append(within := counted_loop((first, end, step), given, iteration, at))
            for row, buffer in zip(rows, buffers, strict=True):
                if stored := [n for access, n in row.offsets.items() if isinstance(access, Store)]:
                    copy("transpose_out", row, buffer, stored)
            return Region(body, within.results)

        whole = counted_loop((loop.start, loop.stop, step * _STRIP), initial, strip, at)
        way_out = duplicate(parts.exit, dict(zip(following, whole.results, strict=True)))
        return [whole, *way_out.body]


def _reads_memory(row: Row, parts: Rotated) -> bool:
    """Whether a load may see something that its own iteration has not stored."""
    first = next(iter(row.offsets))
    overwrites = isinstance(first, Store) and first in parts.iteration.body
    return not overwrites or len({*row.offsets.values()}) > 1


def _redirected(region: Region, places: dict[Statement, Address]) -> Region:
    body = [
        replace(s, address=places[s])
        if isinstance(s, Load | Store) and s in places
        else with_regions(s, lambda inner: _redirected(inner, places))
        for s in region.body
    ]
    return Region(body, region.yields)
