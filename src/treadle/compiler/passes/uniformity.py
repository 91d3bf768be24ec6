"""Uniformity analysis: how each value varies between the items in the lanes of one SIMD vector.

A value is uniform (lane stride 0), affine (`first + stride * lane`, for a constant stride) or
varying (None). A block is masked if its lanes may arrive at different times. This is the divergence
analysis of SPMD compilers, with affine values as in Karrenberg and Hack's whole-function
vectorisation (2011).
"""

from typing import cast

from treadle.compiler.ir.nodes import (
    Address,
    Atomic,
    Block,
    Call,
    Check,
    Constant,
    Effect,
    Function,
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
)
from treadle.compiler.ir.operations import ACROSS_LANES
from treadle.compiler.ir.traversal import operands
from treadle.compiler.requests import NATIVE, RUNTIME_CALLS
from treadle.tuples import NamedTuple

# With at most 64 lanes, this keeps a vector's span within the room that `reduce_bit_widths` leaves.
_STRIDE_LIMIT = 1 << 14


class Uniformity(NamedTuple):
    """The result of uniformity analysis. Values that are not listed are uniform."""

    strides: dict[Operand, int | None]
    masked: set[Label]
    # The analysis of each function, for each signature: the lane strides of its arguments.
    callees: dict[tuple[Function, tuple[int | None, ...]], "Uniformity"]

    def lane_stride(self, operand: Operand) -> int | None:
        return 0 if type(operand) is Constant else self.strides.get(operand, 0)

    def inside(self, call: Call, whole_group: bool = False) -> "Uniformity":
        """How the values of a function vary in one call of it."""
        function, signature = call.function, tuple(map(self.lane_stride, call.arguments))
        if (function, signature) not in self.callees:
            strides = dict[Operand, int | None](zip(function.parameters, signature, strict=True))
            uniformity = Uniformity(strides, set(), self.callees)
            self.callees[function, signature] = _settled(uniformity, function.region, whole_group)
        return self.callees[function, signature]

    def byte_stride(self, address: Address) -> int | None:
        """The distance between the addresses of neighbouring lanes, if it is constant."""
        total = self.lane_stride(address.pointer)
        for index, stride in zip(address.indices, address.strides, strict=True):
            term = self.term_stride(index, stride)
            total = None if total is None or term is None else total + term
        return total

    def term_stride(self, index: Operand, factor: Operand) -> int | None:
        """The lane stride of `index * factor`."""
        step = self.lane_stride(index)
        if isinstance(factor, Constant):
            return None if step is None else step * int(factor.value)
        return 0 if step == 0 and self.lane_stride(factor) == 0 else None


def analyse_uniformity(kernel: Kernel, whole_group: bool = False) -> Uniformity:
    """Lanes run along the last axis of the range, or else within one item. Needs `simplify`.

    With `whole_group`, uniform means the same for all the items of a group instead.
    """
    if (Uniformity, whole_group) not in kernel.analyses:
        kernel.analyses[Uniformity, whole_group] = _analysed(kernel, whole_group)
    return cast(Uniformity, kernel.analyses[Uniformity, whole_group])


def _analysed(kernel: Kernel, whole_group: bool) -> Uniformity:
    group = kernel.group
    last = kernel.indices[-1:] if kernel.mapping.across_items else ()
    along = (*last, kernel.linear_index, *(group.locals[-1:] if group else ()))
    strides: dict[Operand, int | None] = dict.fromkeys(along, 1)
    if whole_group and group is not None:
        private = [buffer.pointer for buffer in kernel.buffers if buffer.space == "private"]
        strides = dict.fromkeys((*kernel.item_inputs, *private), None)
        strides.update(
            {i: 0 for i, size in zip(kernel.indices, group.shape, strict=True) if size == 1}
        )
    return _settled(Uniformity(strides, set(), {}), kernel.region, whole_group)


def analyse_dependence(region: Region, value: Value, stride: int | None = None) -> Uniformity:
    """What would vary, and which blocks be masked, if only this value differed between lanes."""
    return _settled(Uniformity({value: stride}, set(), {}), region, True)


def _settled(uniformity: Uniformity, region: Region, whole_group: bool) -> Uniformity:
    analysis = _UniformityAnalysis(uniformity, whole_group)
    while analysis.changed:
        analysis.changed = False
        analysis.region(region)
    return analysis.uniformity


class _UniformityAnalysis:
    """Starts from "all is uniform", and weakens that until nothing changes."""

    def __init__(self, uniformity: Uniformity, whole_group: bool) -> None:
        self.whole_group = whole_group
        self.uniformity = uniformity
        self.changed = True
        # The constructs around the current statement: a block, or None for a divergent `if`.
        self.enclosing: list[Block | None] = []

    def merge(
        self, values: tuple[Value, ...], given: tuple[Operand, ...] | None, apart: bool
    ) -> None:
        """Let `values` take `given` too. `apart` says that other lanes may take something else."""
        if not (values and given):
            return
        strides = self.uniformity.strides
        for value, operand in zip(values, given, strict=False):
            step = None if apart else strides.get(operand, 0) if type(operand) is Value else 0
            if strides.setdefault(value, step) not in (step, None):
                strides[value] = None
                self.changed = True

    def region(self, region: Region) -> None:
        strides = self.uniformity.strides
        for statement in region.body:
            if type(statement) is Let:
                step: int | None = 0
                for argument in statement.arguments:
                    if type(argument) is Value and strides.get(argument, 0) != 0:
                        step = self.let(statement)
                        break
                strides[statement.result] = None if step and abs(step) > _STRIDE_LIMIT else step
            elif type(statement) is not Store and type(statement) is not Check:
                self.statement(statement)

    def statement(self, s: Statement) -> None:
        uniformity = self.uniformity
        if isinstance(s, Load):
            uniform = {*map(uniformity.lane_stride, operands(s))} == {0}
            uniformity.strides.update(dict.fromkeys(s.results, 0 if uniform else None))
        elif isinstance(s, If):
            divergent = uniformity.lane_stride(s.condition) != 0
            depth = len(self.enclosing)
            self.enclosing.extend([None] * divergent)
            for arm in (s.then, s.otherwise):
                self.region(arm)
                self.merge(s.results, arm.yields, divergent)
            del self.enclosing[depth:]
        elif isinstance(s, Jump):
            self.jump(s)
        elif isinstance(s, Block):
            self.enclosing.append(s)
            self.region(s.region)
            self.merge(s.results, s.region.yields, s.label in uniformity.masked)
            self.enclosing.pop()
        elif isinstance(s, Loop):  # The lanes still in a loop are all on the same iteration.
            self.merge(s.carried, s.initial, False)
            self.region(s.region)
            self.merge(s.carried, s.region.yields, False)
        elif isinstance(s, Atomic):
            uniformity.strides[s.result] = None
        elif isinstance(s, Effect):
            uniform = s.operation == "ballot" and not self.whole_group
            uniform |= s.operation in RUNTIME_CALLS or s.operation in NATIVE
            uniformity.strides.update(dict.fromkeys(s.results, 0 if uniform else None))
        elif isinstance(s, Call):
            inside = uniformity.inside(s, self.whole_group)
            strides = map(inside.lane_stride, s.function.region.yields or ())
            uniformity.strides.update(zip(s.results, strides, strict=False))

    def jump(self, jump: Jump) -> None:
        """A jump can be a real branch only if it leaves no lane waiting on the way."""
        masked, waiting = self.uniformity.masked, False
        for construct in reversed(self.enclosing):
            if construct is not None and construct.label is jump.label:
                if waiting and jump.label not in masked:
                    masked.add(jump.label)
                    self.changed = True
                self.merge(construct.results, jump.values, jump.label in masked)
                return
            waiting = waiting or construct is None or construct.label in masked

    def let(self, let: Let) -> int | None:
        """For one with an argument that is not uniform."""
        operation, source, target = let.operation, let.arguments[-1].type, let.result.type
        if operation in ACROSS_LANES and not self.whole_group:
            return 0
        if not (target.kind == source.kind == "i" and target.bits >= 32):
            return None
        strides = [*map(self.uniformity.lane_stride, let.arguments)]
        first, last = strides[0], strides[-1]
        if first is None or last is None:
            return None
        match operation:
            case "add":
                return first + last
            case "sub":
                return first - last
            case "neg":
                return -first
            case "mul":
                return self.uniformity.term_stride(*let.arguments)
            case "select" if first == 0 and strides[1] == last:
                return last
            case "exact_convert":
                return first
            case "convert" if target.bits <= source.bits:  # Widening would expose a wrap.
                return first
        return None
