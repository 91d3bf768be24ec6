"""Adds up rows on a CPU, as in `total += row`, by giving each chunk of items a copy of the array.

An atomic in a loop would keep the lanes from running along it. In a copy it is a plain update.
The chunks follow from the sizes alone, so the number of threads does not change the sums.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from treadle.compiler.ir.builder import Builder
from treadle.compiler.ir.loops import counted_loop, loops_in
from treadle.compiler.ir.nodes import (
    TOTAL,
    TRUE,
    Accumulate,
    Address,
    Atomic,
    Effect,
    For,
    Kernel,
    Let,
    Load,
    Operand,
    Region,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.traversal import duplicate, source_of, walk, with_regions
from treadle.compiler.ir.types import FLOAT64, INT64, Type
from treadle.compiler.passes.races.accesses import Flow
from treadle.compiler.passes.races.shadows import Shadows, only_uses, shifted
from treadle.compiler.passes.races.views import View, span

_MOST_CHUNKS, _LEAST_ITEMS, _MOST_WORDS = 64, 16, 1 << 24


class Chunks:
    """`types` are those of the arrays, each of which is only added to. A copy has 64-bit words."""

    def __init__(
        self,
        builder: Builder,
        shadows: Shadows,
        types: Mapping[Operand, Type],
        views: Mapping[Operand, Sequence[View]],
        is_dense: bool,
    ) -> None:
        self._builder, self._shadows, self._types = builder, shadows, types
        self._is_dense, let = is_dense, builder.let
        self._spans = {pointer: span(builder, views[pointer]) for pointer in types}
        self._counts = {
            pointer: let("udiv", let("sub", high, low), integer(types[pointer].size))
            for pointer, (low, high) in self._spans.items()
        }
        self._words = builder.reduce("add", *self._counts.values())

    @classmethod
    def plan(
        cls,
        builder: Builder,
        shadows: Shadows,
        kernel: Kernel,
        views: Mapping[Operand, Sequence[View]],
    ) -> "Chunks | None":
        """None unless an inner loop adds along an axis, and all the atomics are such sums."""
        sums = [
            s for s in walk(kernel.region) if isinstance(s, Atomic) and s.address.sharing != TOTAL
        ]
        types = {s.address.pointer: s.result.type for s in sums}

        def is_plain(s: object) -> bool:
            if not (isinstance(s, Accumulate) and s.operation == "add" and s.address.aligned):
                return False
            return s.result.type == types.get(s.address.pointer) and s.result.type.size >= 4

        if len(kernel.indices) > 1 or kernel.group or not sums or types.keys() - views.keys():
            return None
        if not all(only_uses(kernel.region, pointer, is_plain) for pointer in types):
            return None
        flow = Flow(kernel)
        counters = {loop.counter for loop in loops_in(kernel.region) if isinstance(loop, For)}
        if not any(
            source_of(n, flow.lets) in counters for s in sums for n in s.address.indices[-1:]
        ):
            return None
        own = flow.reached_from(kernel.indices)
        return cls(
            builder, shadows, types, views, all(own.isdisjoint(s.address.indices) for s in sums)
        )

    def suit(self, items: Operand) -> Operand:
        """Whether the items do enough to pay for the copies. They do if each adds to all."""
        return TRUE if self._is_dense else self._builder.let("le", self._words, items)

    def emit(
        self, opening: Effect, body: Region, launch: Callable[[Effect, Region], object]
    ) -> tuple[()]:
        builder, let, (iterations, items) = self._builder, self._builder.let, opening.arguments
        room = let("udiv", integer(_MOST_WORDS), let("add", self._words, integer(1)))
        most = builder.reduce(
            "min", let("udiv", items, integer(_LEAST_ITEMS)), room, integer(_MOST_CHUNKS)
        )
        most = let(
            "max", let("max", most, let("min", let("min", items, room), integer(4))), integer(1)
        )
        each = let("udiv", let("add", items, let("sub", most, integer(1))), most)
        # A line of the cache lies between the copies of two threads.
        pitches = {p: let("add", count, integer(8)) for p, count in self._counts.items()}
        copies = {p: self._shadows.zeros(let("mul", most, pitch)) for p, pitch in pitches.items()}
        (chunk,) = opening.results

        def run() -> tuple[()]:
            places = {}
            for pointer, copy in copies.items():
                low = let("mul", self._spans[pointer][0], integer(8 // self._types[pointer].size))
                places[pointer] = (
                    copy,
                    let("sub", let("mul", let("mul", chunk, pitches[pointer]), integer(8)), low),
                )
            first, plain = let("mul", chunk, each), self._plain(body, places)
            last = let("min", let("add", first, each), items)
            builder.body.append(
                counted_loop(
                    (first, last, 1), (), lambda n, _: duplicate(plain, {chunk: n}), opening.at
                )
            )
            return ()

        given = (let("mul", iterations, each), most)
        traits = f"{opening.detail} alone"
        launch(replace(opening, arguments=given, detail=traits), builder.nested(run))
        for pointer, copy in copies.items():
            self._add_back(pointer, copy, most, pitches[pointer])
        return ()

    def _plain(self, region: Region, places: Mapping[Operand, tuple[Operand, Operand]]) -> Region:
        builder, let = self._builder, self._builder.let

        def build() -> tuple[Operand, ...] | None:
            for s in region.body:
                if not (isinstance(s, Atomic) and s.address.pointer in places):
                    builder.body.append(with_regions(s, lambda inner: self._plain(inner, places)))
                    continue
                scale, old = integer(8 // s.result.type.size), Value(_wide(s.result.type))
                strides = tuple(let("mul", stride, scale) for stride in s.address.strides)
                place = shifted(s.address._replace(strides=strides), *places[s.address.pointer])
                builder.body.append(Load((old,), place, s.at))
                new = let("add", old, let("convert", *s.arguments, type=old.type))
                builder.body.append(Store(place, new, s.at))
            return region.yields

        return builder.nested(build)

    def _add_back(self, pointer: Operand, copy: Operand, chunks: Operand, pitch: Operand) -> None:
        builder, let, at, type = (
            self._builder,
            self._builder.let,
            self._builder.at,
            self._types[pointer],
        )
        row, wide = let("mul", pitch, integer(8)), _wide(type)

        def add(chunk: Value, given: tuple[Value, ...], index: Value) -> Region:
            term, total = Value(wide), Value(wide)
            place = Address(copy, (chunk, index), (row, integer(8)), True, False)
            body: list[Statement] = [
                Load((term,), place, at),
                Let(total, "add", (*given, term), at),
            ]
            return Region(body, (total,))

        def total(index: Value) -> Operand:
            zero = (constant(wide, 0),)
            builder.body.append(
                loop := counted_loop(
                    (integer(0), chunks, 1), zero, lambda n, given: add(n, given, index), at
                )
            )
            return loop.results[0]

        self._shadows.add_back(pointer, self._spans[pointer][0], self._counts[pointer], type, total)


def _wide(type: Type) -> Type:
    return FLOAT64 if type.is_float else INT64
