"""Emits a kernel's statements for a vector of items, one to a SIMD lane.

Uniform values are scalars. An affine value is the scalar of lane 0, spread out where a vector
is needed. Where lanes part, both ways run under masks. One rule makes the rest simple: loads,
stores and checks run only while some lane is on, so uniform ones need no mask.
"""

from collections.abc import Sequence

from treadle.compiler.ir.nodes import (
    Address,
    Block,
    Check,
    If,
    Jump,
    Label,
    Let,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
    Value,
)
from treadle.compiler.ir.operations import COSTLY
from treadle.compiler.ir.traversal import operands, regions, results, walk
from treadle.compiler.ir.types import BOOL, Type
from treadle.compiler.llvm.arithmetic import Arithmetic
from treadle.compiler.llvm.masks import Masks
from treadle.compiler.llvm.scalar import ScalarEmitter
from treadle.compiler.llvm.vector_memory import Place, Simd, VectorMemory
from treadle.compiler.llvm.writer import Register, listed, memory_type, vector_type
from treadle.compiler.passes.lanes import Lanes

# An arm of up to this many cheap operations runs without first testing for an empty mask.
_UNGUARDED_SIZE = 10


class VectorEmitter(ScalarEmitter):
    def __init__(self, lanes: Lanes, width: int, simd: Simd) -> None:
        super().__init__()
        self.lanes, self.width = lanes, width
        self.vectors = Arithmetic(self.writer, width, "")
        self.masks = Masks(self.writer, width, simd.mask_registers)
        self.memory = VectorMemory(self.writer, self.masks, width, simd)
        self._resume = ""  # where to go when the last lane is switched off
        self._arrived: dict[Label, Register] = {}
        self._offsets: dict[object, Register] = {}  # since the last branch or change of mask
        self._spread: dict[Operand, Register] = {}
        self._exits: dict[Statement, frozenset[Label]] = {}

    def run(self, region: Region, mask: Register) -> None:
        """Emit the whole kernel for the lanes in `mask`."""
        self._resume = self.writer.label("finished")
        self.masks.activate(mask)
        self.region(region, (), [], self._resume)
        self.writer.start(self._resume)

    def uniform(self, given: Sequence[Operand]) -> bool:
        return all(self.lanes.step(operand) == 0 for operand in given)

    def vector(self, operand: Operand) -> Register:
        step, value = self.lanes.step(operand), self.scalar(operand)
        if step is None:
            return value
        if operand in self._spread:
            return self._spread[operand]
        if operand.type == BOOL:
            return self.writer.splat(
                self.writer.cast("sext", value, self.masks.element), self.width
            )
        spread = self.writer.splat(value, self.width)
        if step == 0:
            return spread
        return self.writer.binary(
            "add", spread, listed(value.type, (step * k for k in range(self.width)))
        )

    def register_type(self, value: Value) -> str:
        if self.lanes.step(value) is not None:
            return super().register_type(value)
        return self.masks.type if value.type == BOOL else self.vectors.type(value.type)

    def as_value(self, operand: Operand, value: Value) -> Register:
        return self.vector(operand) if self.lanes.step(value) is None else self.scalar(operand)

    def let(self, let: Let) -> None:
        masks, arguments = self.masks, let.arguments
        if let.operation == "all_lanes" and not self.uniform(arguments):
            self.expected.add(let.result)
            result = masks.none(masks.without(masks.active, self.vector(arguments[0])))
        elif self.lanes.step(let.result) is not None:
            return super().let(let)
        elif let.operation in ("and", "or", "xor") and let.result.type == BOOL:
            result = self.writer.binary(let.operation, *map(self.vector, arguments))
        elif let.operation == "not":
            result = masks.without(masks.everyone, self.vector(arguments[0]))
        else:
            result = self.vectors.emit(let, [*map(self.plain_vector, arguments)])
            result = masks.held(result) if let.result.type == BOOL else result
        self.registers[let.result] = result
        return None

    def plain_vector(self, operand: Operand) -> Register:
        """A vector in which bools are `i1`."""
        return (
            self.masks.bits(self.vector(operand)) if operand.type == BOOL else self.vector(operand)
        )

    def pointer(self, address: Address) -> Register:
        """The address of lane 0, which may be switched off and so be out of bounds."""
        w, pointer = self.writer, self.scalar(address.pointer)
        for index, stride in zip(address.indices, address.strides, strict=True):
            pointer = w.offset(
                pointer,
                w.binary("mul", self.resized(self.scalar(index), "i64"), self.scalar(stride)),
            )
        return pointer

    def place(self, address: Address, type: Type) -> Place:
        w, step = self.writer, self.lanes.byte_step(address)
        offsets = None
        if step is None:
            terms = list(zip(address.indices, address.strides, strict=True))
            shared = [term for term in terms if self.uniform(term)]
            address = address._replace(
                indices=tuple(index for index, _ in shared), strides=tuple(s for _, s in shared)
            )
            width = vector_type("i32" if address.narrow else "i64", self.width)
            moving = tuple(term for term in terms if not self.uniform(term))
            offsets = self._offsets.get((width, moving))
            if offsets is None:
                offsets = Register(width, "zeroinitializer")
                for term in moving:
                    index, stride = (self.resized(self.vector(part), width) for part in term)
                    offsets = w.binary("add", offsets, w.binary("mul", index, stride))
                self._offsets[width, moving] = offsets
        alignment = type.size if address.aligned else 1
        return Place(self.pointer(address), step, offsets, memory_type(type), type.size, alignment)

    def load(self, load: Load) -> None:
        if self.uniform(operands(load)):
            return super().load(load)
        type = load.results[0].type
        loaded = self.memory.load(self.place(load.address, type), len(load.results))
        if type == BOOL:
            loaded = [
                self.masks.held(self.writer.compare("icmp ne", v, "zeroinitializer"))
                for v in loaded
            ]
        return self.registers.update(zip(load.results, loaded, strict=True))

    def store(self, store: Store) -> None:
        if self.uniform(operands(store)):
            return super().store(store)
        type = store.value.type
        held = vector_type(memory_type(type), self.width)
        value = self.writer.cast("zext", self.plain_vector(store.value), held)
        return self.memory.store(self.place(store.address, type), value)

    def failing(self, check: Check) -> Register:
        return self.masks.without(self.masks.active, self.vector(check.condition))

    def passes(self, check: Check) -> Register:
        if self.uniform([check.condition]):
            return super().passes(check)
        return self.masks.none(self.failing(check))

    def payload(self, check: Check) -> list[Register]:
        if self.uniform(check.payload):
            return super().payload(check)
        lane = self.masks.first(self.failing(check))
        return [
            self.scalar(value)
            if self.uniform([value])
            else self.writer.extract(self.plain_vector(value), lane)
            for value in check.payload
        ]

    def exits(self, statement: Statement) -> frozenset[Label]:
        """The masked blocks around a statement that lanes may leave it for."""
        if isinstance(statement, Jump):
            return frozenset({statement.label} & self.lanes.masked)
        if not isinstance(statement, If | Block | Loop):
            return frozenset()
        if statement not in self._exits:
            inside = (self.exits(inner) for region in regions(statement) for inner in region.body)
            own = {statement.label} if isinstance(statement, Block) else set()
            self._exits[statement] = frozenset[Label]().union(*inside) - own
        return self._exits[statement]

    def statements(self, body: Sequence[Statement]) -> None:
        self._forget_offsets()
        super().statements(body)
        self._forget_offsets()

    def _forget_offsets(self) -> None:
        self._offsets.clear()
        self.memory.lane_offsets.clear()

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
        then, first = self.arm(branch.then, masks.both(entering, condition), branch.results)
        otherwise, second = self.arm(
            branch.otherwise, masks.without(entering, condition), branch.results
        )
        for result, one, other in zip(branch.results, then, otherwise, strict=True):
            self.registers[result] = masks.blend(condition, one, other)
        if self.exits(branch):
            return self.carry_on(self.writer.binary("or", first, second))
        return masks.activate(entering)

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
        w.proceed_if(masks.any(mask), end)
        self.region(arm, results, slots, reached)
        w.start(reached)
        w.store(survivors, masks.active)
        w.start(end)
        self._resume = outer
        return [*map(w.load, slots)], w.load(survivors)

    def zeroed(self, values: Sequence[Value]) -> list[Register]:
        slots = self.slots(values)
        for slot in slots:
            self.writer.store(slot, "zeroinitializer")
        return slots

    def block(self, block: Block) -> None:
        if block.label not in self.lanes.masked:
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
        self.take_over(block.results, slots)
        if self.exits(block):
            return self.carry_on(w.load(self._arrived[block.label]))
        return masks.activate(entering)

    def loop(self, loop: Loop) -> None:
        """Spread invariants over the lanes first. LLVM does not, when registers are scarce."""
        inside, outer = list(walk(loop.region)), self._spread
        own = {v for s in (loop, *inside) for v in (*results(s), *getattr(s, "carried", ()))}
        self._spread = dict(outer)
        for statement in inside:
            if isinstance(statement, Let) and self.lanes.step(statement.result) is None:
                for operand in statement.arguments:
                    if isinstance(operand, Value) and operand not in own:
                        self._spread[operand] = self.vector(operand)
        super().loop(loop)
        self._spread = outer

    def arrive(self, jump: Jump) -> None:
        """Park the active lanes, with their results, at the end of a masked block."""
        w, active = self.writer, self.masks.active
        for value, slot in zip(jump.values, self.blocks[jump.label][2], strict=True):
            w.store(slot, self.masks.blend(active, self.vector(value), w.load(slot)))
        arrived = self._arrived[jump.label]
        w.store(arrived, w.binary("or", w.load(arrived), active))

    def jump(self, jump: Jump) -> None:
        if jump.label not in self.lanes.masked:
            return super().jump(jump)
        self.arrive(jump)
        return self.writer.jump(self._resume)


def _is_harmless(statement: Statement) -> bool:
    return isinstance(statement, Jump) or (
        isinstance(statement, Let) and statement.operation not in COSTLY
    )
