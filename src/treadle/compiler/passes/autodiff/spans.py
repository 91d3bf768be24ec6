"""Interval arithmetic at run time: host code works out where a region's accesses may go."""

from collections.abc import Hashable, Iterable

from treadle.compiler.ir.nodes import (
    Atomic,
    Constant,
    Effect,
    For,
    Let,
    Load,
    Operand,
    Region,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.traversal import defined_in, definitions, walk
from treadle.compiler.ir.types import INT64
from treadle.compiler.passes.addresses import element_size
from treadle.compiler.passes.autodiff.host import Extent
from treadle.compiler.passes.host_builder import HostBuilder
from treadle.compiler.passes.parallel_regions import inputs_of

Range = tuple[Operand, Operand]  # the least and the greatest
_ZERO, _ONE = integer(0), integer(1)


class Spans:
    """It appends to the host's code, which must be ahead of the region."""

    def __init__(self, builder: HostBuilder, opening: Effect, body: Region) -> None:
        self.builder, self.lets = builder, definitions(body)
        self.inner = set[Operand](opening.results).union(*map(defined_in, body.body))
        self.extents = dict[Operand, Operand](
            zip(inputs_of(opening)[0], opening.arguments[1:], strict=True)
        )
        self.loops: dict[Operand, For] = {s.counter: s for s in walk(body) if isinstance(s, For)}
        self._uniform: dict[Operand, bool] = {}
        self._hosted: dict[Operand, Operand] = {}
        self._numbered: dict[Hashable, Value] = {}
        self._ranges: dict[Operand, Range | None] = {}

    def is_uniform(self, value: Operand) -> bool:
        """Whether it is the same for all items, and host code can compute it."""
        if value not in self.inner:
            return True
        if value not in self._uniform:
            let = self.lets.get(value)
            self._uniform[value] = let is not None and all(map(self.is_uniform, let.arguments))
        return self._uniform[value]

    def hosted(self, value: Operand) -> Operand:
        """The host's copy of such a value."""
        if value in self.inner and value not in self._hosted:
            let = self.lets[value]
            arguments = tuple(map(self.hosted, let.arguments))
            key = let.operation, arguments, value.type
            if key not in self._numbered:
                own = self._numbered[key] = Value(value.type)
                self.lets[own] = Let(own, let.operation, arguments, let.at, let.rounding)
                self.builder.body.append(self.lets[own])
            self._hosted[value] = self._numbered[key]
        return self._hosted.get(value, value)

    def range_of(self, value: Operand) -> Range | None:
        if value not in self._ranges:
            self._ranges[value] = self._found(value) if value.type == INT64 else None
        return self._ranges[value]

    def _found(self, value: Operand) -> Range | None:
        emit = self.builder.let
        if self.is_uniform(value):
            return self.hosted(value), self.hosted(value)
        if value in self.extents:
            return _ZERO, emit("sub", self.extents[value], _ONE)
        if (loop := self.loops.get(value)) and isinstance(loop.step, Constant):
            if (start := self.range_of(loop.start)) and (stop := self.range_of(loop.stop)):
                if loop.step.value > 0:
                    return start[0], emit("sub", stop[1], _ONE)
                return emit("add", stop[0], _ONE), start[1]
        let = self.lets.get(value)
        if let and let.operation in (
            "normalise_index",
            "mod",
            "urem",
        ):  # A check follows the first.
            size = self.range_of(let.arguments[1])
            return size and (
                emit("min", size[0], _ZERO),
                emit("sub", emit("max", size[1], _ONE), _ONE),
            )
        if not let or let.operation not in ("add", "sub", "mul", "min", "max", "select", "convert"):
            return None
        ranges = [self.range_of(each) for each in let.arguments[let.operation == "select" :]]
        first, last = ranges[0], ranges[-1]
        return first and last and self.combined(let.operation, first, last)

    def combined(self, operation: str, first: Range, last: Range) -> Range:
        builder, emit = self.builder, self.builder.let
        if operation in ("select", "convert"):
            return emit("min", first[0], last[0]), emit("max", first[1], last[1])
        if operation == "mul":
            ends = [emit("mul", a, b) for a in dict.fromkeys(first) for b in dict.fromkeys(last)]
            return builder.reduce("min", *ends), builder.reduce("max", *ends)
        other = last[::-1] if operation == "sub" else last
        return emit(operation, first[0], other[0]), emit(operation, first[1], other[1])

    def reach(self, accesses: Iterable[Load | Store | Atomic], whole: Extent) -> Extent:
        """The part of an array in which some accesses lie."""
        builder, lows, highs = self.builder, [], []
        for access in accesses:
            total: Range = _ZERO, integer(element_size(access))
            for term in zip(access.address.indices, access.address.strides, strict=True):
                index, stride = map(self.range_of, term)
                if index is None or stride is None:
                    return whole
                total = self.combined("add", total, self.combined("mul", index, stride))
            lows.append(total[0])
            highs.append(total[1])
        low = builder.let("max", whole.low, builder.reduce("min", *lows))
        return Extent(low, builder.let("min", whole.high, builder.reduce("max", *highs)))
