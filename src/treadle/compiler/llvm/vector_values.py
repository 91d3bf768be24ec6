"""Emits operations and checks for a vector of items, one to a SIMD lane.

Uniform values are scalars. An affine value is the scalar of lane 0, spread out where a vector
is needed. One rule makes the rest simple: loads, stores and checks run only while some lane is
on, so uniform ones need no mask.
"""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from treadle.compiler.ir.nodes import (
    Check,
    Constant,
    Let,
    Operand,
    Statement,
    Value,
)
from treadle.compiler.ir.operations import ACROSS_LANES, COSTLY, VOTES
from treadle.compiler.ir.types import BOOL
from treadle.compiler.llvm import lookups
from treadle.compiler.llvm.arithmetic import Arithmetic
from treadle.compiler.llvm.masks import Masks
from treadle.compiler.llvm.scalar import ScalarEmitter
from treadle.compiler.llvm.vector_memory import Place, Simd, VectorMemory
from treadle.compiler.llvm.writer import Register, listed, memory_type
from treadle.compiler.passes.uniformity import Uniformity

# A division of integers is settled, since `(i + 1) % n` would otherwise be redone for each vector.
_UNSETTLED = (COSTLY | ACROSS_LANES) - {"floordiv", "mod", "udiv", "urem"}


class VectorValues(ScalarEmitter):
    def __init__(
        self, uniformity: Uniformity, width: int, simd: Simd, caller: ScalarEmitter | None
    ) -> None:
        super().__init__(caller)
        self.uniformity, self.simd = uniformity, simd
        self.set_width(width)
        self._settled: set[Operand] = set()  # those that were emitted ahead of their place
        self._changing: set[Operand] = set()
        self._lets: dict[Operand, Let] = {}  # tests, and sums and shifts with a small constant

    def set_width(self, width: int) -> None:
        """For what is emitted next. No vector that exists so far may be used there."""
        simd, self.width = self.simd, width
        self._spread: dict[Operand, Register] = {}
        self.vectors = Arithmetic(self.writer, width, "", simd.converts_int64)
        self.masks = Masks(self.writer, width, 0 if simd.mask_registers else simd.register_bits)
        self.memory = VectorMemory(self.writer, self.masks, width, simd)

    def uniform(self, given: Sequence[Operand]) -> bool:
        return all(self.uniformity.lane_stride(operand) == 0 for operand in given)

    def vector(self, operand: Operand) -> Register:
        step, value = self.uniformity.lane_stride(operand), self.scalar(operand)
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

    def register_type(self, value: Operand) -> str:
        if self.uniformity.lane_stride(value) is not None:
            return super().register_type(value)
        return self.masks.type if value.type == BOOL else self.vectors.type(value.type)

    def as_value(self, operand: Operand, value: Operand) -> Register:
        return (
            self.vector(operand)
            if self.uniformity.lane_stride(value) is None
            else self.scalar(operand)
        )

    def let(self, let: Let) -> None:
        masks, arguments = self.masks, let.arguments
        if let.result in self._settled:
            return None
        if let.result.type == BOOL or (let.operation in ("add", "shr") and _is_near(arguments[1])):
            self._lets[let.result] = let
        if let.operation in VOTES and self.width > 1:
            self.expected.add(let.result)
            result = self._vote(let)
        elif let.operation in ACROSS_LANES and self.width > 1:
            result = self.vectors.across_lanes(let, self.plain_vector(arguments[0]))
        elif self.uniformity.lane_stride(let.result) is not None:
            return super().let(let)
        elif let.operation in ("and", "or", "xor") and let.result.type == BOOL:
            result = self.writer.binary(let.operation, *map(self.vector, arguments))
        elif let.operation == "lookup":
            result = self._lookup(*arguments)
        elif let.operation == "not":
            result = masks.without(masks.everyone, self.vector(arguments[0]))
        else:
            result = self.vectors.emit(let, [*map(self.plain_vector, arguments)])
            is_of_subwords = arguments[-1].type.is_integer and arguments[-1].type.size <= 2
            result = masks.held(result, is_of_subwords) if let.result.type == BOOL else result
        self.registers[let.result] = result
        return None

    def _lookup(self, index: Operand, *entries: Operand) -> Register:
        assert self.uniform(entries)
        w, type = self.writer, entries[0].type
        offsets = lookups.offsets(w, self.vector(index), self.width, len(entries), type.size)
        base, element = lookups.table(w, [*map(self.scalar, entries)]), memory_type(type)
        place = Place(base, None, offsets, element, type.size, type.size, base_is_readable=True)
        return self.memory.load(place, 1)[0]

    def _vote(self, vote: Let) -> Register:
        masks, (condition,) = self.masks, vote.arguments
        if vote.operation == "whole_vector" and not masks.full:
            return self.writer.binary("and", self._holds_in_all(condition), masks.all(masks.active))
        if masks.full or self.uniform([condition]):
            return self._holds_in_all(condition)
        return masks.none(masks.without(masks.active, self.vector(condition)))

    def _holds_in_all(self, condition: Operand) -> Register:
        """Affine numbers that do not wrap are in order throughout, if they are at both ends."""
        w, test = self.writer, self._lets.get(condition)
        if self.uniform([condition]):
            return self.scalar(condition)
        if test is not None and test.operation == "and":
            return w.binary("and", *map(self._holds_in_all, test.arguments))
        steps = [*map(self.uniformity.lane_stride, test.arguments)] if test else []
        if test is None or test.operation not in ("le", "lt", "in_bounds") or None in steps:
            return self.masks.all(self.vector(condition))
        firsts = [*map(self.scalar, test.arguments)]
        reaches = [(step or 0) * (self.width - 1) for step in steps]
        lasts = [w.binary("add", first, n) for first, n in zip(firsts, reaches, strict=True)]
        holds = w.binary("and", *(self.scalars.emit(test, ends) for ends in (firsts, lasts)))
        for first, last, reach in zip(firsts, lasts, reaches, strict=True):
            if reach:
                unwrapped = w.compare("icmp slt" if reach > 0 else "icmp sgt", first, last)
                holds = w.binary("and", holds, unwrapped)
        return holds

    def plain_vector(self, operand: Operand) -> Register:
        """A vector in which bools are `i1`."""
        return (
            self.masks.bits(self.vector(operand)) if operand.type == BOOL else self.vector(operand)
        )

    @contextlib.contextmanager
    def settling(self, statements: Sequence[Statement], changing: set[Operand]) -> Iterator[None]:
        """Emit first the cheap operations that need nothing `changing`.

        LLVM would not move them out of the branches of the loop that is emitted inside.
        """
        outer = self._settled, self._changing, self._spread
        self._settled, self._changing = {*self._settled}, {*changing}
        for let in statements:
            if isinstance(let, Let) and let.operation not in _UNSETTLED:
                if (
                    self._is_settled(let.arguments)
                    and self.uniformity.lane_stride(let.result) is not None
                ):
                    self.let(let)
                    self._settled.add(let.result)
                    self._changing.discard(let.result)
        self._spread_invariants(statements)
        yield
        self._settled, self._changing, self._spread = outer

    def _is_settled(self, given: Iterable[Operand]) -> bool:
        return self._changing.isdisjoint(given)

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

    def _spread_invariants(self, statements: Iterable[Statement]) -> None:
        """Spread them over the lanes ahead of a loop. LLVM does not, when registers are scarce."""
        self._spread = dict(self._spread)
        for statement in statements:
            if isinstance(statement, Let) and self.uniformity.lane_stride(statement.result) is None:
                for operand in statement.arguments:
                    if isinstance(operand, Value) and operand not in self._changing:
                        self._spread[operand] = self.vector(operand)


def _is_near(offset: Operand) -> bool:
    """An index that is in bounds is this far from wrapping, even in 32 bits."""
    return (
        isinstance(offset, Constant)
        and offset.type.kind == "i"
        and offset.type.bits >= 32
        and abs(offset.value) <= 1 << 16
    )
