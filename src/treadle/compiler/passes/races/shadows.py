"""Memory that host code supplies to a user's region: copies of inputs, claims, and float64 sums.

`runtime/shadows.py` does the same for a kernel that Python launches. Each kind is an ordinary
array, and is given as a pointer and the bytes by which accesses are to be shifted.
"""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from treadle.compiler.ir.nodes import (
    TOTAL,
    Accumulate,
    Address,
    Atomic,
    Group,
    Load,
    Operand,
    Region,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.totals import total_type
from treadle.compiler.ir.traversal import has_loops, uses, walk, with_regions
from treadle.compiler.ir.types import FLOAT32, UINT8, Type
from treadle.compiler.job import CLAIM_BYTES, CLAIMING_GROUPS
from treadle.compiler.passes.host_builder import HostBuilder, element_at
from treadle.compiler.passes.races.views import View, span

# Sums are kept for so many terms in all, or for so many to each element. An item that adds in a
# loop counts as that many.
_MANY_TERMS, _CROWD = 1 << 22, 64


def shifted(address: Address, pointer: Operand, shift: Operand) -> Address:
    indices, strides = (*address.indices, shift), (*address.strides, integer(1))
    return address._replace(pointer=pointer, indices=indices, strides=strides, narrow=False)


def moved(region: Region, pointer: Operand, new: Operand, shift: Operand) -> Region:
    """The region with its accesses through a pointer made so many bytes after another."""
    body = [
        replace(s, address=shifted(s.address, new, shift))
        if isinstance(s, Load | Store | Atomic) and s.address.pointer is pointer
        else with_regions(s, lambda inner: moved(inner, pointer, new, shift))
        for s in region.body
    ]
    return Region(body, region.yields)


def only_uses(region: Region, pointer: Operand, kinds: Callable[[object], bool]) -> bool:
    """Whether it has no use but as the pointer of some kinds of access."""
    accesses = (s for s in walk(region) if isinstance(s, Load | Store | Atomic) and kinds(s))
    return Counter(uses(region))[pointer] == sum(s.address.pointer is pointer for s in accesses)


class Shadows:
    def __init__(self, builder: HostBuilder, is_offloaded: bool, has_float64: bool) -> None:
        self._builder, self._is_offloaded = builder, is_offloaded
        self._sum_type = total_type(FLOAT32, has_float64)

    def zeros(self, words: Operand) -> Value:
        pointer = self._builder.allocate(
            self._builder.let("mul", words, integer(8)), not self._is_offloaded
        )
        if self._is_offloaded:
            self._builder.for_each(
                words,
                lambda n: self._builder.store(element_at(pointer, integer(0), n, 8), integer(0)),
            )
        return pointer

    def copy(self, views: Sequence[View]) -> tuple[Operand, Operand]:
        low, high = span(self._builder, views)
        new = self._builder.allocate(size := self._builder.let("sub", high, low))

        def step(index: Value) -> None:
            byte = self._builder.load(element_at(views[0].pointer, low, index, 1), UINT8)
            self._builder.store(element_at(new, integer(0), index, 1), byte)

        self._builder.for_each(size, step)
        return new, self._builder.let("neg", low)

    def claims(self, views: Sequence[View], granule: int) -> tuple[Operand, Operand]:
        """A word for every `granule` bytes."""
        let, (low, high) = self._builder.let, span(self._builder, views)
        words = let("add", let("udiv", let("sub", high, low), integer(granule)), integer(1))
        return self.zeros(words), let("mul", low, integer(-CLAIM_BYTES // granule))

    def shared_claims(
        self, words: int, group: Group, extents: Sequence[Operand]
    ) -> tuple[Operand, Operand]:
        """So many words for each group that runs at a time."""
        let = self._builder.let
        count: Operand = integer(1)
        for extent, size in zip(extents, group.shape, strict=True):
            count = let(
                "mul", count, let("udiv", let("add", extent, integer(size - 1)), integer(size))
            )
        return self.zeros(
            let("mul", let("min", count, integer(CLAIMING_GROUPS)), integer(words))
        ), integer(0)

    def with_sums(
        self,
        body: Region,
        pointer: Operand,
        ends: tuple[Operand, Operand],
        extents: Sequence[Operand],
    ) -> tuple[Region, Callable[[], object]]:
        """Where many float32 terms meet in an element, an accelerator adds them more exactly.

        It gives the new region, and what is to emit the addition of the sums to the array.
        """
        builder, let, (low, high) = self._builder, self._builder.let, ends
        if not (self._is_offloaded and only_uses(body, pointer, _is_narrow_sum)):
            return body, tuple
        count = let("udiv", let("sub", high, low), integer(4))
        each = integer(_CROWD if has_loops(walk(body)) else 1)
        terms = builder.reduce("mul", each, *extents)
        is_crowded = let(
            "le", let("min", let("mul", count, integer(_CROWD)), integer(_MANY_TERMS)), terms
        )
        (sums,) = builder.branch(
            is_crowded, lambda: [self.zeros(count)], lambda: [self._builder.allocate(integer(8))]
        )
        shift = let("mul", low, integer(-2))

        def add(narrow: Atomic) -> tuple[()]:
            strides = tuple(let("mul", stride, integer(2)) for stride in narrow.address.strides)
            place = shifted(narrow.address._replace(strides=strides), sums, shift)
            place = place._replace(sharing=TOTAL) if self._sum_type is FLOAT32 else place
            term = let("convert", *narrow.arguments, type=self._sum_type)
            builder.body.append(Accumulate(Value(term.type), "add", place, (term,), narrow.at))
            return ()

        def keep(narrow: Atomic) -> tuple[()]:
            builder.body.append(narrow)
            return ()

        def rewrite(region: Region) -> Region:
            def build() -> tuple[Operand, ...] | None:
                for s in region.body:
                    if isinstance(s, Atomic) and s.address.pointer is pointer:
                        plain = functools.partial(keep, s)
                        builder.branch(is_crowded, functools.partial(add, s), plain)
                    else:
                        builder.body.append(with_regions(s, rewrite))
                return region.yields

            return builder.nested(build)

        def total(index: Value) -> Operand:
            return self._builder.total(element_at(sums, integer(0), index, 8), self._sum_type)

        add_back = functools.partial(self.add_back, pointer, low, count, FLOAT32, total)
        return rewrite(body), lambda: builder.branch(is_crowded, add_back)

    def add_back(
        self,
        pointer: Operand,
        low: Operand,
        count: Operand,
        type: Type,
        total: Callable[[Value], Operand],
    ) -> tuple[()]:
        """Add a wide total to each of some elements. The gaps between an array's get none."""
        builder, let = self._builder, self._builder.let

        def step(index: Value) -> None:
            term, place = total(index), element_at(pointer, low, index, type.size)

            def add() -> tuple[()]:
                old = let("convert", self._builder.load(place, type), type=term.type)
                self._builder.store(place, let("convert", let("add", old, term), type=type))
                return ()

            builder.branch(let("ne", term, constant(term.type, 0)), add)

        return self._builder.for_each(count, step)


def _is_narrow_sum(access: object) -> bool:
    if not isinstance(access, Accumulate):
        return False
    return (access.operation, access.result.type, access.address.aligned) == ("add", FLOAT32, True)
