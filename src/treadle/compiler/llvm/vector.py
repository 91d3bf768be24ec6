"""SPMD on SIMD, as in ISPC: control flow for a vector of items, with masks where lanes diverge."""

import itertools
from collections.abc import Hashable, Iterator, Sequence

from treadle.compiler.ir.loops import with_depths
from treadle.compiler.ir.nodes import (
    Block,
    Call,
    Check,
    Function,
    If,
    Jump,
    Label,
    Let,
    Load,
    Loop,
    Region,
    Statement,
    Store,
    Value,
)
from treadle.compiler.ir.operations import COSTLY
from treadle.compiler.ir.traversal import defined_in, regions, walk
from treadle.compiler.llvm.scalar import RETURNING, ScalarEmitter
from treadle.compiler.llvm.vector_accesses import VectorAccesses
from treadle.compiler.llvm.vector_memory import Simd
from treadle.compiler.llvm.writer import Register
from treadle.compiler.passes.grid_stride import find_grid_stride_loads
from treadle.compiler.passes.uniformity import Uniformity

# An arm of up to this many cheap operations runs without first testing for an empty mask.
_UNGUARDED_SIZE = 10
# An arm of up to this many statements may get a second copy, for when all lanes take it.
_COPIED_SIZE = 120
# A loop of up to this many statements does ahead what is the same in each iteration.
SETTLED_SIZE = 400


class VectorEmitter(VectorAccesses):
    def __init__(
        self, uniformity: Uniformity, width: int, simd: Simd, caller: ScalarEmitter | None
    ) -> None:
        super().__init__(uniformity, width, simd, caller)
        self._resume = ""  # where to go when the last lane is switched off
        self._in_loop = False
        self._arrived: dict[Label, Register] = {}
        self._exits: dict[Statement, frozenset[Label]] = {}

    def run(self, region: Region, mask: Register) -> None:
        """Emit the whole kernel for the lanes in `mask`."""
        self._resume = self.writer.label("finished")
        self.masks.activate(mask)
        self.region(region, (), [], self._resume)
        self.writer.start(self._resume)

    def specialisation(self, call: Call) -> Hashable:
        """As in ISPC, a function is compiled for which of its arguments are uniform."""
        forms = ((self.uniformity.lane_stride(a), a in self.interleaved) for a in call.arguments)
        return call.function, self.width, *forms

    def context_arguments(self) -> list[tuple[Register, str]]:
        return [(self.masks.active, "%mask")]

    def function_body(self, function: Function, slots: list[Register]) -> None:
        self._resume = RETURNING
        self.masks.activate(Register(self.masks.type, "%mask"))
        super().function_body(function, slots)

    def exits(self, statement: Statement) -> frozenset[Label]:
        """The masked blocks around a statement that lanes may leave it for."""
        if isinstance(statement, Jump):
            return frozenset({statement.label} & self.uniformity.masked)
        if not isinstance(statement, If | Block | Loop):
            return frozenset()
        if statement not in self._exits:
            inside = (self.exits(inner) for region in regions(statement) for inner in region.body)
            own = {statement.label} if isinstance(statement, Block) else set()
            self._exits[statement] = frozenset[Label]().union(*inside) - own
        return self._exits[statement]

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, If | Block | Loop):
            self._forget_offsets()
        if not isinstance(statement, Jump) and self.exits(statement):
            self.masks.full = False  # Every path through it must keep the mask up to date.
        super().statement(statement)

    def carry_on(self, survivors: Register) -> None:
        self.masks.activate(survivors)
        self.writer.proceed_if(self.masks.any(survivors), self._resume)

    def branch(self, branch: If) -> None:
        if self.uniform([branch.condition]):
            return super().branch(branch)
        masks, entering, condition = self.masks, self.masks.active, self.vector(branch.condition)
        if self._in_loop and _is_heavy_exit(branch):
            return self.rare_exit(branch.then, entering, condition)
        then, first = self.arm(branch.then, masks.both(entering, condition), branch.results)
        otherwise, second = self.arm(
            branch.otherwise, masks.without(entering, condition), branch.results
        )
        for result, one, other in zip(branch.results, then, otherwise, strict=True):
            self.registers[result] = masks.blend(condition, one, other)
        if self.exits(branch):
            return self.carry_on(self.writer.binary("or", first, second))
        return masks.activate(entering)

    def rare_exit(self, way_out: Region, entering: Register, condition: Register) -> None:
        """On most iterations no lane leaves, and testing for that is cheaper than parking."""
        w, masks, (jump,) = self.writer, self.masks, way_out.body
        assert isinstance(jump, Jump)
        leaving, some, onward = masks.both(entering, condition), w.label("leave"), w.label("stay")
        w.branch(masks.none(leaving), onward, some, likely=True)
        w.start(some)
        masks.activate(leaving)
        self.arrive(jump)
        self.carry_on(masks.without(entering, condition))
        w.start(onward)

    def arm(
        self, arm: Region, mask: Register, results: Sequence[Value]
    ) -> tuple[list[Register], Register]:
        """Run one arm for the lanes in `mask`. Returns its yields, and the lanes that got there."""
        w, masks = self.writer, self.masks
        slots = self.zeroed(results)
        masks.activate(mask)
        if len(arm.body) <= _UNGUARDED_SIZE and all(map(_is_harmless, arm.body)):
            for statement in arm.body:
                self.arrive(statement) if isinstance(statement, Jump) else self.statement(statement)
            if arm.yields is None:
                return [*map(w.load, slots)], masks.nobody
            return [*map(self.vector, arm.yields)], mask
        survivors, reached, end = w.slot(masks.type), w.label("reached"), w.label("rejoin")
        w.store(survivors, masks.nobody)
        outer, self._resume = self._resume, end
        in_tail = self.memory.in_tail
        if self.gains_from_no_mask(arm):
            partial = w.label("partial")
            w.proceed_if(masks.all(mask), partial, likely=True)
            masks.activate(masks.everyone)
            self.region(arm, results, slots, reached)
            w.start(partial)
            masks.activate(mask)
            self.memory.in_tail = True
        w.proceed_if(masks.any(mask), end)
        self.region(arm, results, slots, reached)
        self.memory.in_tail = in_tail
        w.start(reached)
        w.store(survivors, masks.active)
        w.start(end)
        self._resume = outer
        return [*map(w.load, slots)], w.load(survivors)

    def gains_from_no_mask(self, arm: Region) -> bool:
        """Whether one test for a full vector can replace those of several contiguous accesses."""
        if self.simd.mask_registers or self.memory.in_tail or self.memory.is_cold:
            return False
        inside = [*itertools.islice(walk(arm), _COPIED_SIZE + 1)]
        steps = (
            self.uniformity.byte_stride(s.address) for s in inside if isinstance(s, Load | Store)
        )
        together = all(
            isinstance(s, Let | Load | Store | Check)
            or (isinstance(s, If) and self.uniform([s.condition]))
            for s in inside
        )
        return together and len(inside) <= _COPIED_SIZE and sum(map(bool, steps)) > 2

    def zeroed(self, values: Sequence[Value]) -> list[Register]:
        slots = self.slots(values)
        for slot in slots:
            self.writer.store(slot, "zeroinitializer")
        return slots

    def block(self, block: Block) -> None:
        if block.label not in self.uniformity.masked:
            return super().block(block)
        w, masks = self.writer, self.masks
        entering, slots, end = masks.active, self.zeroed(block.results), w.label("end")
        self.blocks[block.label] = (end, block.results, slots)
        self._arrived[block.label] = w.slot(masks.type)
        w.store(self._arrived[block.label], masks.nobody)
        outer, self._resume = self._resume, end
        self.statements(block.region.body)
        if block.region.yields is not None:
            self.arrive(Jump(block.label, block.region.yields, block.at))
        w.start(end)
        self._resume = outer
        self.read_phis(block.results, slots)
        if self.exits(block):
            return self.carry_on(w.load(self._arrived[block.label]))
        return masks.activate(entering)

    def loop(self, loop: Loop) -> None:
        own, outer = defined_in(loop), (self._in_loop, self._hoisted)
        if self.width > 1 and not (self.simd.fast_gather or self.memory.is_cold):
            # Lanes that have left may go on loading from where they began.
            start = itertools.takewhile(
                lambda s: isinstance(s, Let | Load | Check), loop.region.body
            )
            loads = (
                statement
                for statement in start
                if isinstance(statement, Load) and self.has_own_axes(statement)
            )
            self._hoist_offsets(
                loads if self.exits(loop) else self._under_one_mask(loop.region), own
            )
        self._grid_strides |= find_grid_stride_loads(loop, self.uniformity)
        self._in_loop = True
        inside = [statement for statement, depth in with_depths(loop.region) if not depth]
        with self.settling(inside if len(inside) <= SETTLED_SIZE else (), own):
            super().loop(loop)
        self._in_loop, self._hoisted = outer

    def _under_one_mask(self, region: Region) -> Iterator[Load | Store]:
        """The accesses that all the lanes make together, in a region that no lane leaves alone."""
        for statement in region.body:
            if isinstance(statement, Load | Store):
                yield statement
            elif isinstance(statement, Loop | Block):
                if getattr(statement, "label", None) not in self.uniformity.masked:
                    yield from self._under_one_mask(statement.region)

    def arrive(self, jump: Jump) -> None:
        """Park the active lanes, with their results, at the end of a masked block."""
        w, active = self.writer, self.masks.active
        for value, slot in zip(jump.values, self.blocks[jump.label][2], strict=True):
            w.store(slot, self.masks.blend(active, self.vector(value), w.load(slot)))
        arrived = self._arrived[jump.label]
        w.store(arrived, w.binary("or", w.load(arrived), active))

    def jump(self, jump: Jump) -> None:
        if jump.label not in self.uniformity.masked:
            return super().jump(jump)
        self.arrive(jump)
        return self.writer.jump(self._resume)


def _is_heavy_exit(branch: If) -> bool:
    """Whether it is just `if ...: break`, with more to hand over than one 32-bit number."""
    match branch:
        case If((), _, Region([Jump(_, values)]), Region([], ())):
            return sum(value.type.bits for value in values) > 32
    return False


def _is_harmless(statement: Statement) -> bool:
    return isinstance(statement, Jump) or (
        isinstance(statement, Let) and statement.operation not in COSTLY
    )
