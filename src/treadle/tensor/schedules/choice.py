"""Chooses a stage's schedule from its sizes and strides, by the cost model."""

import itertools
from collections.abc import Iterator, Sequence
from math import inf, prod

from treadle.language.groups import SUBGROUP_SIZE
from treadle.tensor import costs as model
from treadle.tensor import kinds, stages, tree
from treadle.tensor.accumulators import is_float_sum, state_kinds
from treadle.tensor.coalescing import coalesced
from treadle.tensor.costs import LIGHT
from treadle.tensor.linear import linear
from treadle.tensor.plan import Draft
from treadle.tensor.reductions import passes
from treadle.tensor.schedules import items, reductions, transposes
from treadle.tensor.schedules.reductions import in_parallel
from treadle.tensor.schedules.tiles import Panel, Tiling, tiled
from treadle.tensor.schedules.transposes import Transpose
from treadle.tensor.stages import Launch, Stage, accesses, certain_accesses, step, weight
from treadle.tensor.tree import Access, Index, Reduce


def schedule(draft: Draft, stage: Stage | None) -> None:
    while stage is not None:
        stage = _Chooser(draft, coalesced(stage, draft.layouts, draft.view)).choose()


class _Chooser:
    def __init__(self, draft: Draft, stage: Stage) -> None:
        self.draft, self.costs, self.layouts = draft, draft.costs, draft.layouts
        self.stage, self.outputs = stage, tree.points(stage.indices)
        self.reducers = [] if stage.guard else tree.outer_reducers(stage.value)
        self.main = max(self.reducers, key=lambda node: tree.points(node.indices), default=None)
        self.terms = tree.points(self.main.indices) if self.main else 1
        reduced = set(self.main.indices if self.main else ())
        self.inner = [a for a in accesses(self.main) if reduced & set(a.free)] if self.main else []
        self.outer = [a for a in accesses(*stage.roots) if a not in self.inner]
        ordering = [stage.target] if stage.target else self.outer
        self.axes = stages.by_stride(stage.indices, ordering, self.layouts)
        if self.axes:
            self.axes = _ending_with(self.axes, min(reversed(self.axes), key=self.cost))

    def launch(self, launch: Launch) -> Stage | None:
        self.draft.launch(launch, self.stage.target)
        return None

    def cost(self, lane: Index) -> float:
        """The work for each term if the lanes run along an index."""

        def loads(among: Sequence[Access]) -> float:
            steps = (step(access, lane, self.layouts) for access in among)
            return sum(distance if distance <= 1 else model.GATHER for distance in steps)

        work = model.TERM + loads(self.inner) + loads(self.outer) / self.terms
        if lane not in self.stage.indices:
            waste = _waste(lane.size, min(self.costs.group, SUBGROUP_SIZE))
            return work * waste * (1 + self.costs.combining / self.terms)
        # Boundaries cannot be peeled off an axis that is all edge.
        edges = (
            subscript
            for access in self.inner
            for subscript in access.operands
            if lane in subscript.free and (linear(subscript) is None or not subscript.safe)
        )
        work += model.BOUNDARY * (lane.size < model.FEW and any(edges))
        lanes = self.costs.lanes if self.outputs >= SUBGROUP_SIZE else SUBGROUP_SIZE
        return work * _waste(lane.size, lanes) if lane.size > 1 else inf

    def choose(self) -> Stage | None:
        """Adds a launch, and gives what is left to do."""
        main, stage, axes, costs = self.main, self.stage, self.axes, self.costs
        if stage.mode == "atomic" and (owners := self.owners()) is not None:
            order = stages.by_stride(stage.indices, accesses(*stage.roots), self.layouts)
            return self.launch(
                items.plain(stage._replace(indices=tuple(order), mode="add"), owners)
            )
        if main is None:
            return self.launch(self.without_loops())
        if self.outputs * self.terms <= costs.alone:
            return self.launch(items.plain(stage, ()))
        if (tiling := self.tiling(main)) is not None:
            return self.launch(tiled(stage, tiling))
        lane = min(reversed(main.indices), key=self.cost)
        by_columns = [*axes[:-1], *main.indices, *axes[-1:]]
        if self.packs(main):
            return in_parallel(self.draft, stage, main, by_columns)
        better = not axes or self.cost(lane) < self.cost(axes[-1])
        if better and self.terms >= model.SHARED_TERMS and not main.function:
            return self.along(main, lane)
        if self.suits_narrow_blocks(main):
            order = [*axes[:-1], max(main.indices, key=lambda index: index.size), axes[-1]]
            return in_parallel(self.draft, stage, main, order, is_narrow=True)
        launch = None if self.is_worth_splitting() else self.in_rows(main)
        if launch is None and (self.is_worth_splitting() or self.is_strided(main)):
            gathers = any(across > 1 and down == 1 for _, across, down in self.steps(main))
            by_rows = gathers or self.outputs < model.COLUMNS
            return in_parallel(
                self.draft, stage, main, [*axes, *main.indices] if by_rows else by_columns
            )
        return self.launch(launch or items.plain(stage, axes))

    def owners(self) -> list[Index] | None:
        """For a scatter without atomics, the indices whose items have no target in common."""
        target = self.stage.target
        assert target is not None
        known = stages.determined(target)
        owners = [axis for axis in self.axes if axis in known]
        layout = self.layouts[target.name]
        if layout.dtype.kind == "b":  # Bools have no atomic addition.
            return owners
        if self.costs.is_gpu:
            return None
        crowded = layout.dtype.itemsize * prod(layout.shape) < model.CROWDED_BYTES
        return owners if crowded or tree.points(owners) >= self.costs.lanes else None

    def without_loops(self) -> Launch:
        stage, axes = self.stage, self.axes
        if axes and stage.guard is None and weight(stage.value) <= model.TILED_WEIGHT:
            if how := self.transpose(certain_accesses(stage.value), axes[-1], axes[:-1]):
                return transposes.transposing(stage._replace(indices=tuple(axes)), how)
        return items.plain(stage, axes)

    def transpose(
        self, among: Sequence[Access], lane: Index, others: Sequence[Index]
    ) -> Transpose | None:
        """For the accesses that the lanes stride through, if another index is contiguous there."""
        strided = [a for a in among if step(a, lane, self.layouts) >= model.TRANSPOSED]
        for other in others:
            found = [access for access in strided if step(access, other, self.layouts) == 1]
            element = sum(kinds.dtype_of(access.kind).itemsize for access in found)
            for width in self.costs.transpose_widths:
                fits = 0 < width * (width + 1) * element <= model.TRANSPOSE_BYTES
                if fits and min(lane.size, other.size) >= model.TRANSPOSED:
                    return Transpose(lane, other, found, self.costs.transpose_rows, width)
        return None

    def along(self, main: Reduce, lane: Index) -> Stage | None:
        """The lanes run along a reduced index."""
        draft, stage, order = self.draft, self.stage, _ending_with(main.indices, lane)
        how = self.transpose(certain_accesses(*main.term), lane, order[:-1])
        if how is None:
            order = stages.by_stride((*stage.indices, *order), self.inner, self.layouts)
            return in_parallel(draft, stage, main, _ending_with(order, lane))
        how = how._replace(tiles=self.costs.tiles_each)
        part = Index("part", prod(how.groups(order).values()))
        partials = reductions.partials_of(draft, main, (*stage.indices, part))
        draft.launch(transposes.reducing(main, stage.indices, how, part, partials), *partials)
        return reductions.remainder(stage, main, [part], partials)

    def packs(self, main: Reduce) -> bool:
        order = (main.indices[-1], *self.axes[-1:])
        if main.function or len(order) < 2:
            return False
        return passes.packs(self.costs, *reductions.axes_of(main, order, self.layouts))

    def suits_narrow_blocks(self, main: Reduce) -> bool:
        """A few times more items would fill the GPU, which needs no second launch."""
        (members, width), busy = model.NARROW_BLOCK, self.costs.busy
        fills = 2 * busy <= members * self.outputs and 2 * self.outputs < members * busy
        is_long = max(index.size for index in main.indices) >= members**2
        is_wide = bool(self.axes) and self.axes[-1].size >= width
        return self.costs.is_gpu and fills and is_long and is_wide and not main.function

    def is_worth_splitting(self) -> bool:
        is_large = self.outputs * self.terms >= self.costs.worth_splitting
        return is_large and self.terms >= model.BLOCK and self.outputs < self.costs.busy

    def steps(self, main: Reduce) -> Iterator[tuple[Access, float, float]]:
        """Each access of the terms, with its steps along the lanes and along the inner loop."""
        for access, lane in itertools.product(self.inner, self.axes[-1:]):
            yield (
                access,
                step(access, lane, self.layouts),
                step(access, main.indices[-1], self.layouts),
            )

    def is_strided(self, main: Reduce) -> bool:
        """Whether a CPU's lanes would gather their rows, or defeat its prefetcher down columns."""
        if self.costs.is_gpu or len(self.reducers) > 1 or weight(*main.term) > LIGHT:
            return False
        for access, across, down in self.steps(main):
            sweeps = (
                across == 1 and down >= model.SWEPT_COLUMNS and main.indices[-1].size > model.FEW
            )
            gathers = across > 1 and down == 1 and self.terms <= model.UNROLLED
            if (sweeps or gathers) and tree.points(access.free) >= model.SWEPT_ELEMENTS:
                return True
        return False

    def in_rows(self, main: Reduce) -> Launch | None:
        if len(self.axes) < 2 or self.outputs < self.costs.tiled_outputs or main.function:
            return None
        row, lane = self.axes[-2:]
        if row.size < model.TAPS or len(self.reducers) > 1 or weight(*main.term) > LIGHT:
            return None
        varying = [access for access in self.inner if lane in access.free]
        forms = (stages.form_of(subscript) for access in varying for subscript in access.operands)
        sliding = [
            index
            for form in forms
            if form and form.divisor == 1 and abs(form.terms.get(row, 0)) == 1
            for index in form.terms
            if index in main.indices and index.size <= model.TAPS and abs(form.terms[index]) == 1
        ]
        if not sliding and all(row in access.free for access in varying):
            return None
        is_grouped = self.costs.is_gpu and lane.size >= SUBGROUP_SIZE
        group = (*[1] * (len(self.axes) - 2), *model.STENCIL_GROUP) if is_grouped else None
        return items.in_rows(self.stage, self.axes, self.costs.rows_at_once, sliding[:1], group)

    def tiling(self, main: Reduce) -> Tiling | None:
        if self.outputs < self.costs.tiled_outputs or main.function or len(self.reducers) > 1:
            return None
        is_long = is_float_sum(main) and self.terms > model.TILED_TERMS
        if is_long or weight(*main.term) > model.TILED_WEIGHT:
            return None
        inner = max(reversed(main.indices), key=lambda index: min(index.size, model.DEEP))
        operands = [access for access in certain_accesses(*main.term) if inner in access.free]
        wide = [axis for axis in self.axes if axis.size >= model.TILE_SIDE]
        pairs = [(row, column) for column in wide[::-1] for row in wide[::-1] if row is not column]
        for row, column in pairs if inner.size >= model.TILE_DEPTH else ():
            panels = [
                self.panel(access, side, inner, side is row)
                for access in operands
                for side, other in ((row, column), (column, row))
                if side in access.free and other not in access.free
            ]
            if len({panel.side for panel in panels}) == 2:
                return self.sized(Tiling(main, row, column, inner, panels, (0, 0), (0, 0), 0))
        return None

    def panel(self, access: Access, side: Index, inner: Index, is_row: bool) -> Panel:
        """A processor's lanes must find a column panel contiguous, whatever its source is."""
        along_inner = step(access, inner, self.layouts) < step(access, side, self.layouts)
        return Panel(access, side, along_inner and (is_row or self.costs.is_gpu))

    def sized(self, tiling: Tiling) -> Tiling | None:
        """The first of the device's tiles that suits, and whose panels fit in shared memory."""
        load = weight(self.stage.value) - model.CALL_WEIGHT
        state = sum(kinds.dtype_of(kind).itemsize for kind in state_kinds(tiling.reducer))
        side = min(tiling.row.size, tiling.column.size)
        for tile in self.costs.tiles:
            how = tiling._replace(group=tile.group, block=tile.block, depth=tile.depth)
            memory = sum(
                how.extent(panel.side)
                * (how.depth + 1)
                * kinds.dtype_of(panel.access.kind).itemsize
                for panel in how.panels
            )
            suits = load <= tile.weight and state <= tile.state_bytes
            if suits and self.outputs >= tile.outputs and side >= tile.side:
                if memory <= self.costs.panel_bytes:
                    return how
        return None


def _ending_with(indices: Sequence[Index], last: Index) -> list[Index]:
    return [*(index for index in indices if index is not last), last]


def _waste(size: int, lanes: int) -> float:
    return -(-size // lanes) * lanes / size
