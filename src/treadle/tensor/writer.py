"""Lowers nodes of the expression tree to a kernel's statements, at a point of their indices."""

import contextlib
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from math import prod
from typing import TypeAlias

import numpy as np

from treadle.language.atomics import atomic_add
from treadle.language.groups import group_index
from treadle.language.items import index as item_index
from treadle.language.items import owned, racy
from treadle.language.slopes import constant, length
from treadle.tensor import kinds, routines, tree
from treadle.tensor.accumulators import (
    Accumulator,
    CompensatedSum,
    as_state,
    converted,
    extreme,
    is_float_sum,
    named,
    settled,
)
from treadle.tensor.builder import Builder, Expr, expr
from treadle.tensor.costs import BARE_BLOCK, BLOCK, LONG_SUM
from treadle.tensor.functions import FUNCTIONS
from treadle.tensor.stages import Launch, Stage
from treadle.tensor.tree import Access, Apply, Call, Choice, Constant, Index, Node, Reduce

# Python compiles at most 20 loops within each other in one function.
_LOOPS_IN_A_NEST, _LOOPS_AROUND_A_NEST = 4, 8
# The operations that only gradients have.
_ROUTINES = {
    **{"cofactor": routines.cofactor, "zeroed": routines.zeroed, "length": length},
    **{"maximum": np.maximum, "minimum": np.minimum, "constant": constant},
}

Point: TypeAlias = Mapping[Index, Expr]


class Writer(Builder):
    """A node is lowered once for each point. Finding equal ones is left to the compiler."""

    def size(self, index: Index) -> Expr:
        return self.count(index.size, index)

    def item(self, axes: Sequence[Index]) -> dict[Index, Expr]:
        """This item's point, in a range that has these axes."""
        return dict(zip(axes, self.coordinates(item_index, len(axes)), strict=True))

    def group(self, counts: Mapping[Index, int]) -> dict[Index, Expr]:
        """This group's point, where the groups are numbered along the second axis of the range."""
        digits = self.digits(self.let(self.call(group_index)[1]), [*counts.values()])
        return dict(zip(counts, digits, strict=True))

    def launch(
        self, extents: tuple[int, ...], group: tuple[int, ...] | None, description: str
    ) -> Launch:
        return Launch(*self.kernel("formula"), extents, group, description)

    def value(self, node: Node, point: Point) -> Expr:
        """A variable or a literal that holds the node's value."""
        found = self.recall(_key(node, point))
        if found is None:
            self.settle(node, point, found := self._compute(node, point))
        return found

    def settle(self, node: Node, point: Point, value: Expr) -> None:
        """Note that a variable holds the node's value."""
        self.remember(_key(node, point), value)

    def settle_state(self, node: Reduce, point: Point, state: Expr) -> None:
        self.settle(node, point, state[1] if node.locates else state)

    def term(self, node: Reduce, point: Point) -> Expr:
        """The state that a reduction has for one term alone."""
        return as_state(self, node, [self.value(part, point) for part in node.term])

    def element(self, access: Access, point: Point) -> Expr:
        return self.argument(access.name)[[self.value(each, point) for each in access.operands]]

    def _compute(self, node: Node, point: Point) -> Expr:
        match node:
            case Constant():
                return self.literal(node.value)
            case tree.Known():
                return (self.count if node.is_size else self.integer)(node.value, node)
            case tree.Scalar():
                return self.argument(node.name)
            case Index():
                return point[node]
            case Access():
                return self.let(self.element(node, point), checks=False)
            case Choice():
                return self._choice(node, point)
            case Reduce():
                return self._reduction(node, point)
        operands = [self.value(operand, point) for operand in node.operands]
        if isinstance(node, Call):
            return self._passed(node, operands)
        if isinstance(node, tree.Slope):
            return self._slope(node, operands)
        assert isinstance(node, Apply)
        return operands[0] if node.operation == "guarded" else self.let(self._apply(node, operands))

    def _apply(self, node: Apply, operands: list[Expr]) -> Expr:
        first, last = operands[0], operands[-1]
        match node.operation:
            case "cast":
                return converted(self, first, node.kind)
            case "held":
                return self.call(routines.held, first, named(self, node.kind))
            case "item":
                return first[last]
            case "negative":
                return -first
            case "invert":
                return ~first
            case "inside":
                return (first >= 0) & (first < last)
            case "clamp":
                return self.call(max, self.call(min, first, last - 1), 0)
            case "wrap":
                return self.call(routines.wrapped, first, last)
            case "checked":
                return self.call(routines.checked, first, last, self.outside(node.detail))
            case name if name in _ROUTINES:
                return converted(self, self.call(_ROUTINES[name], *operands), node.kind)
            case "max" | "min":
                return extreme(self, node.operation, node.kind, first, last)
            case name if name in FUNCTIONS:
                is_complex = kinds.category(node.operands[0].kind) == "c"
                function = FUNCTIONS[name].on_complex if is_complex else FUNCTIONS[name].on_reals
                convert = settled if name == "abs" else converted
                return convert(self, self.call(function, *operands), node.kind)
        return settled(self, first.operate(node.operation, last), node.kind)

    def _passed(self, node: Call, operands: list[Expr]) -> Expr:
        function = self.argument(node.name)
        if node.into:
            self.do(function.attribute("add_adjoint")(self.argument(node.into), *operands))
            return expr(None)
        return self.let(settled(self, function(*operands), node.kind))

    def _slope(self, node: tree.Slope, operands: list[Expr]) -> Expr:
        with self.closure(1) as (function, variable):
            for position, parameter in enumerate(node.parameters):
                given = variable if position == node.position else operands[position]
                self.settle(parameter, {}, given)
            self.give(self.value(node.body, {}))
        at = converted(self, operands[node.position], node.operands[node.position].kind)
        if node.kind is kinds.BOOL:
            return self.let(self.call(routines.is_flat, function, at, node.at_pole))
        return self.let(converted(self, self.call(routines.slope, function, at), node.kind))

    def _choice(self, node: Choice, point: Point) -> Expr:
        condition, result = self.value(node.operands[0], point), self.fresh()
        for needed in node.shared:
            self.value(needed, point)
        with self.when(condition):
            self.assign(result, self.value(node.operands[1], point))
        with self.otherwise():
            self.assign(result, self.value(node.operands[2], point))
        return result

    def _reduction(self, node: Reduce, point: Point) -> Expr:
        if self.open_loops > _LOOPS_AROUND_A_NEST:
            with self.closure(0) as (function,):
                self.give(self._reduction(node, point))
            return self.let(function())
        (state,) = self.fold(node, [point])
        return state[1] if node.locates else state

    def hoist(self, node: Reduce, point: Point) -> None:
        """Compute now what every term of a reduction would.

        The compiler moves a load or a costly function out of the innermost loop alone, since it
        cannot know that the loops around that one run at all.
        """
        for part in tree.walk(*node.term, into=tree.certain):
            if part.safe and all(i in point and i not in node.indices for i in part.free):
                self.value(part, point)

    @contextlib.contextmanager
    def loops(self, indices: Sequence[Index]) -> Iterator[dict[Index, Expr]]:
        """The outer loops of a deep nest are collapsed into one."""
        point: dict[Index, Expr] = {}
        with contextlib.ExitStack() as nest:
            if len(indices) > _LOOPS_IN_A_NEST:
                sizes = [index.size for index in indices[: 1 - _LOOPS_IN_A_NEST]]
                counter = nest.enter_context(self.loop(self.count(prod(sizes))))
                point.update(zip(indices, self.digits(counter, sizes), strict=False))
            for index in indices[len(point) :]:
                point[index] = nest.enter_context(self.loop(self.size(index)))
            yield point

    def fold(
        self, node: Reduce, points: Sequence[Point], unrolled: Collection[Index] = ()
    ) -> list[Expr]:
        """The states of a reduction at several points, from one nest of this item's own loops."""
        starts = [[self.value(start, at) for start in tree.certain(node)] for at in points]
        for point in points:
            self.hoist(node, point)
        looped = [index for index in node.indices if index not in unrolled]
        written_out = [
            dict(zip(unrolled, map(expr, values), strict=True))
            for values in itertools.product(*(range(index.size) for index in unrolled))
        ]

        def add_terms(totals: Sequence[Accumulator], outer: Point, rest: Sequence[Index]) -> None:
            with self.loops(rest) as inner:
                pairs = zip(points, totals, strict=True)
                for fixed, (point, total) in itertools.product(written_out, pairs):
                    total.add(self.term(node, {**point, **outer, **inner, **fixed}))

        bare = isinstance(node.body, Access)
        size, longest = (BARE_BLOCK, 2 * BARE_BLOCK) if bare else (BLOCK, LONG_SUM)
        if not is_float_sum(node) or tree.points(looped) <= longest:
            totals = [Accumulator(self, node, *start) for start in starts]
            add_terms(totals, {}, looped)
            return [total.state for total in totals]
        cut = max(n for n in range(len(looped)) if tree.points(looped[n:]) > size)
        totals = [CompensatedSum(self, node) for _ in points]
        index, inside = looped[cut], looped[cut + 1 :]
        span, stop = self.count(size // tree.points(inside)), self.size(index)
        with self.loops(looped[:cut]) as outer, self.loop(0, stop, self.call(max, span, 1)) as top:
            first = self.bounded(top, index.size)
            blocks = [Accumulator(self, node) for _ in points]
            with self.loop(first, self.call(min, first + span, stop)) as outer[index]:
                add_terms(blocks, outer, inside)
            for total, block in zip(totals, blocks, strict=True):
                total.add(block.state)
        return [total.state for total in totals]

    def store(self, stage: Stage, point: Point) -> None:
        with contextlib.ExitStack() as guard:
            if stage.guard is not None:
                guard.enter_context(self.when(self.value(stage.guard, point)))
            value = self.value(stage.value, point)
            if stage.target is None:
                return
            if stage.operation != "sum" and stage.mode != "set":
                element, kind = self.element(stage.target, point), stage.target.kind
                pick = self.outside(_ROUTINES[f"{stage.operation}imum"])
                # An atomic would let a number beat NaN. The compiler makes a racy update safe.
                with self.promising(racy if stage.mode == "atomic" else owned):
                    self.assign(element, pick(element, converted(self, value, kind)), checks=False)
            elif stage.mode == "atomic":
                at = [self.value(subscript, point) for subscript in stage.target.operands]
                array = self.argument(stage.target.name)
                self.do(self.call(atomic_add, array, at, value), checks=False)
            elif stage.mode == "add":
                self.add_to(self.element(stage.target, point), value)
            else:
                self.assign(self.element(stage.target, point), value, checks=False)


def _key(node: Node, point: Point) -> tuple[object, ...]:
    return (node, *[point[index] for index in node.free])
