"""Barrier fission: turns the work of one item into that of a whole group, for a CPU.

This is the deep fission of MCUDA (Stratton et al., 2008). The control flow that the group shares
runs once. Each parallel region between its barriers becomes a loop over the group's items, a vector
at a time. A value that outlives its region is rematerialised if that is cheap, which keeps indices
affine, and is otherwise spilled to a buffer.
"""

import math
from collections.abc import Sequence

from treadle.compiler.ir.nodes import (
    NOWHERE,
    TRUE,
    Address,
    Block,
    Buffer,
    Check,
    Constant,
    For,
    Group,
    If,
    Jump,
    Kernel,
    Label,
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
from treadle.compiler.ir.operations import COSTLY
from treadle.compiler.ir.traversal import (
    add_let,
    defined_in,
    operands,
    regions,
    replaced,
    results,
    substitute,
    substituted,
    walk,
    with_operands,
)
from treadle.compiler.ir.types import INT32, INT64, POINTER, Type
from treadle.compiler.passes.barriers import is_barrier, shared_flow
from treadle.compiler.passes.uniformity import analyse_uniformity
from treadle.tuples import NamedTuple

_REMATERIALISED_DEPTH = 12


def split_at_barriers(kernel: Kernel, width: int, whole_groups: bool) -> Kernel:
    """Needs `check_barriers`. In the result, `linear_index` is the lane in a vector of `width`."""
    assert kernel.group is not None
    fission = _Fission(kernel, kernel.group, width, whole_groups)
    region = fission.region(kernel.region, ())
    return kernel._replace(
        indices=(),
        linear_index=fission.lane,
        group=kernel.group._replace(locals=()),
        buffers=(*kernel.buffers, *fission.buffers.values()),
        region=region,
    )


class _ParallelRegion(NamedTuple):
    """A loop over the items, still open to additions at the end of its body and after it."""

    body: list[Statement]
    linear_index: Operand
    loop: Statement
    parent: list[Statement]


def _let(
    body: list[Statement], operation: str, *arguments: Operand, type: Type | None = None
) -> Value:
    return add_let(body, NOWHERE, operation, *arguments, type=type)


class _Fission:
    def __init__(self, kernel: Kernel, group: Group, width: int, whole_groups: bool) -> None:
        self.kernel, self.group, self.width, self.whole_groups = kernel, group, width, whole_groups
        self.uniformity, self.shared = (
            analyse_uniformity(kernel, whole_group=True),
            shared_flow(kernel),
        )
        self.lane = Value(INT64)
        self.buffers: dict[Operand, Buffer] = {}
        self.homes: dict[Operand, _ParallelRegion] = {}
        self.rematerialisable: dict[Operand, tuple[Let, int]] = {}
        self.blocks: dict[Label, Block] = {}
        # What stands for a value outside the item loops.
        self.outer: dict[Operand, Operand] = {
            v: v for v in kernel.inputs if v not in kernel.item_inputs
        }
        for index, number, size in zip(kernel.indices, group.numbers, group.shape, strict=True):
            if size == 1:
                self.outer[index] = number

    def is_uniform(self, operand: Operand) -> bool:
        return self.uniformity.lane_stride(operand) == 0

    def place(self, value: Operand, linear_index: Operand) -> Address:
        """Where a value is kept: once for each item, unless it is the same for all."""
        if value not in self.buffers:
            length = math.prod(self.group.shape) + self.width
            self.buffers[value] = Buffer(Value(POINTER), "scratch", value.type, length, NOWHERE)
        index = integer(0) if self.is_uniform(value) else linear_index
        return Address(
            self.buffers[value].pointer, (index,), (integer(value.type.size),), True, True
        )

    def spill(self, value: Operand) -> None:
        """Have the region that computes a value store it, and load a uniform one afterwards."""
        home = self.homes.pop(value, None)
        if home is not None:
            address = self.place(value, home.linear_index)
            home.body.append(Store(address, value, NOWHERE))
            if self.is_uniform(value):
                copy = self.outer[value] = Value(value.type)
                home.parent.insert(
                    home.parent.index(home.loop) + 1, Load((copy,), address, NOWHERE)
                )

    def outside(self, given: Sequence[Operand], wanted: Sequence[Operand]) -> tuple[Operand, ...]:
        """Those of `given` that go to uniform values, as the shared flow sees them."""
        kept = tuple(
            operand for operand, value in zip(given, wanted, strict=True) if self.is_uniform(value)
        )
        for operand in kept:
            self.spill(operand)
        return replaced(kept, self.outer)

    def declared(self, values: Sequence[Value]) -> tuple[Value, ...]:
        uniform = tuple(filter(self.is_uniform, values))
        self.outer.update(zip(uniform, uniform, strict=True))
        return uniform

    def region(self, region: Region, outputs: Sequence[Value]) -> Region:
        body: list[Statement] = []
        pending: list[Statement] = []
        for statement in region.body:
            if statement in self.shared:
                self.parallel_region(body, pending, *self.phi_inputs(statement))
                pending = []
                body.extend([] if is_barrier(statement) else [self.construct(statement)])
            elif self.runs_once(statement, bool(pending)):
                body.append(substitute(statement, self.outer))
                self.declared(results(statement))
            else:
                pending.append(statement)
        self.parallel_region(body, pending, region.yields or (), outputs if region.yields else ())
        return Region(body, None if region.yields is None else self.outside(region.yields, outputs))

    def runs_once(self, statement: Statement, after_item_work: bool) -> bool:
        movable = isinstance(statement, Let) or (
            isinstance(statement, Load | Check) and not after_item_work
        )
        known = all(isinstance(o, Constant) or o in self.outer for o in operands(statement))
        return movable and known and all(map(self.is_uniform, results(statement)))

    def phi_inputs(self, statement: Statement) -> tuple[Sequence[Operand], Sequence[Value]]:
        if isinstance(statement, Loop):
            return statement.initial, statement.carried
        if isinstance(statement, Jump):
            return statement.values, self.blocks[statement.label].results
        return (), ()

    def construct(self, statement: Statement) -> Statement:
        match statement:
            case If(joined, condition, then, otherwise, at):
                (condition,) = self.outside([condition], [condition])
                arms = self.region(then, joined), self.region(otherwise, joined)
                return If(self.declared(joined), condition, *arms, at)
            case Block(joined, label, region, at):
                self.blocks[label] = statement
                return Block(self.declared(joined), label, self.region(region, joined), at)
            case Loop(carried, initial, region, at):
                start = self.outside(initial, carried)
                if isinstance(statement, For):
                    ends = statement.stop, statement.step
                    if all(map(self.is_uniform, (statement.counter, *ends))):
                        stop, step = self.outside(ends, ends)
                        uniform, inner = self.declared(carried), self.region(region, carried)
                        return For(uniform, start, inner, at, statement.counter, stop, step)
                return Loop(self.declared(carried), start, self.region(region, carried), at)
        return with_operands(statement, self.outside(*self.phi_inputs(statement)))

    def parallel_region(
        self,
        parent: list[Statement],
        statements: list[Statement],
        given: Sequence[Operand],
        wanted: Sequence[Value],
    ) -> None:
        """Run statements for every item, and then give each item's `wanted` values `given`."""
        moves = [
            (o, v)
            for o, v in zip(given, wanted, strict=True)
            if not self.is_uniform(v) and o is not v
        ]
        if not statements and not moves:
            return
        first, label, total = Value(INT32), Label(), math.prod(self.group.shape)
        head: list[Statement] = []
        new, inside = self.item(head, first)
        linear_index = new[self.kernel.linear_index]
        body: list[Statement] = []
        everything = list(walk(Region(statements, None)))
        own = set[Operand]().union(*map(defined_in, statements))
        for statement in everything:
            yields = (value for inner in regions(statement) for value in inner.yields or ())
            for operand in (*operands(statement), *yields):
                if operand not in own:
                    self.fetch(operand, body, new)
        for operand, _ in moves:
            if operand not in own:
                self.fetch(operand, body, new)
        body.extend(substituted(Region(statements, None), new).body)
        body.extend(Store(self.place(v, linear_index), new.get(o, o), NOWHERE) for o, v in moves)
        head.append(If((), inside, Region(body, ()), Region((), ()), NOWHERE))
        start, stop, step = (Constant(INT32, n) for n in (0, total, self.width))
        following = _let(head, "add", first, step)
        finished = _let(head, "le", stop, following)
        head.append(
            If((), finished, Region((Jump(label, (), NOWHERE),), None), Region((), ()), NOWHERE)
        )
        loop = For((first,), (start,), Region(head, (following,)), NOWHERE, first, stop, step)
        parent.append(Block((), label, Region((loop,), None), NOWHERE))
        home = _ParallelRegion(body, linear_index, parent[-1], parent)
        for statement in statements:
            self.homes.update(dict.fromkeys(results(statement), home))
            self.note_rematerialisable(statement)

    def note_rematerialisable(self, statement: Statement) -> None:
        if not isinstance(statement, Let) or statement.operation in (*COSTLY, "all_lanes"):
            return
        depth = 1
        for operand in statement.arguments:
            if operand in self.rematerialisable:
                depth = max(depth, self.rematerialisable[operand][1] + 1)
            elif not (
                isinstance(operand, Constant)
                or operand in self.outer
                or operand in self.kernel.item_inputs
            ):
                return
        if depth <= _REMATERIALISED_DEPTH:
            self.rematerialisable[statement.result] = (statement, depth)

    def fetch(self, operand: Operand, body: list[Statement], new: dict[Operand, Operand]) -> None:
        """Make a value from before this parallel region available in it."""
        if isinstance(operand, Constant) or operand in new:
            return
        if operand in self.rematerialisable:
            original = self.rematerialisable[operand][0]
            for argument in original.arguments:
                self.fetch(argument, body, new)
            new[operand] = copy = Value(operand.type)
            body.append(
                Let(
                    copy,
                    original.operation,
                    replaced(original.arguments, new),
                    original.at,
                    original.rounding,
                )
            )
            return
        self.spill(operand)
        if operand in self.outer:
            new[operand] = self.outer[operand]
        else:
            new[operand] = copy = Value(operand.type)
            body.append(Load((copy,), self.place(operand, new[self.kernel.linear_index]), NOWHERE))

    def item(self, body: list[Statement], first: Value) -> tuple[dict[Operand, Operand], Operand]:
        """The inputs of the items from linear index `first` on, and whether each of them exists."""
        kernel, shape = self.kernel, self.group.shape
        lane, total = _let(body, "convert", self.lane, type=INT32), math.prod(shape)
        linear_index = _let(body, "add", first, lane)
        new: dict[Operand, Operand] = {
            kernel.linear_index: _let(body, "exact_convert", linear_index, type=INT64)
        }
        inside = (
            _let(body, "lt", linear_index, Constant(INT32, total)) if total % self.width else TRUE
        )
        # If no vector straddles two rows, the last local index is affine and the others uniform.
        in_one_row = shape[-1] % self.width == 0 or shape[-1] == total
        rest = first if in_one_row else linear_index
        for axis in reversed(range(len(shape))):
            size = Constant(INT32, shape[axis])
            local = _let(body, "urem", rest, size)
            rest = _let(body, "udiv", rest, size)
            if in_one_row and axis == len(shape) - 1:
                local = _let(body, "add", local, lane)
            wide = new[self.group.locals[axis]] = _let(body, "exact_convert", local, type=INT64)
            start = _let(body, "mul", self.group.numbers[axis], integer(shape[axis]))
            index = new[kernel.indices[axis]] = _let(body, "add", start, wide)
            if not self.whole_groups:
                inside = _let(body, "and", inside, _let(body, "lt", index, kernel.extents[axis]))
        return new, inside
