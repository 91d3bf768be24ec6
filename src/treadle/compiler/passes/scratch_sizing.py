"""Has host code work out the capacities of a parallel region's scratch arrays.

A size that all items share is computed ahead of the region. Any other is measured by a region that
goes first. That is a slice of the original (Weiser, 1981), which only takes the greatest size.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from treadle.compiler.capacities import MOST_ELEMENTS
from treadle.compiler.ir.builder import Builder
from treadle.compiler.ir.loops import leaves_early
from treadle.compiler.ir.nodes import (
    FALSE,
    TOTAL,
    Accumulate,
    Address,
    Atomic,
    Block,
    Buffer,
    Call,
    Check,
    Effect,
    If,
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
from treadle.compiler.ir.traversal import (
    defined_in,
    definitions,
    duplicate,
    free_values,
    joined_operands,
    reachable,
    substituted,
    uses,
    walk,
    with_regions,
)
from treadle.compiler.ir.types import INT64, POINTER
from treadle.compiler.job import Sites
from treadle.compiler.passes.dce import eliminate_dead_statements
from treadle.compiler.passes.parallel_regions import opening_of
from treadle.compiler.requests import ALLOCATE, ITEMS


def size_on_host(
    host: Kernel, sizes: Collection[Operand], limits: Mapping[Operand, Operand], sites: Sites
) -> tuple[Kernel, dict[Operand, Value]]:
    """The capacity for each of those `sizes` that it can bound. `limits` bound some lengths."""
    sizer = _Sizer(host, sizes, limits, sites)
    return host._replace(region=sizer.rewrite(host.region)), sizer.capacities


def _kept(region: Region, mark: Statement, indices: Collection[Operand]) -> Region:
    """Its only effects are the `mark` and the checks of some indices. Needless loops go too."""

    def is_kept(s: Statement) -> bool:
        if isinstance(s, Check):
            return s.condition == FALSE or s.condition in indices
        if isinstance(s, If | Block):
            whole = Region((s,), None)
            return bool(s.results) or leaves_early(whole) or mark in walk(whole)
        return s is mark or not isinstance(s, Store | Atomic | Effect)

    def rewrite(region: Region) -> Region:
        return Region([with_regions(s, rewrite) for s in region.body if is_kept(s)], region.yields)

    return rewrite(region)


class _Sizer:
    def __init__(
        self,
        host: Kernel,
        sizes: Collection[Operand],
        limits: Mapping[Operand, Operand],
        sites: Sites,
    ) -> None:
        self._host, self._sizes, self._limits = host, sizes, limits
        self._builder = Builder(sites)
        self.capacities: dict[Operand, Value] = {}

    def rewrite(self, region: Region) -> Region:
        def build() -> tuple[Operand, ...] | None:
            for statement in region.body:
                if isinstance(statement, Block) and (opening := opening_of(statement)):
                    self._builder.at = opening.at
                    self._bound(opening, statement)
                    self._builder.body.append(statement)
                else:
                    self._builder.body.append(with_regions(statement, self.rewrite))
            return region.yields

        return self._builder.nested(build)

    def _bound(self, opening: Effect, block: Block) -> None:
        lets, inner = definitions(block.region), defined_in(block)
        # A count of what a mask selects would take as long to measure as to use.
        loose = {n: most for n, most in self._limits.items() if n in inner and n not in lets}
        body = substituted(block.region, loose)
        lets = definitions(body)
        sources = {value: [*let.arguments] for value, let in lets.items()}
        for size in (value for value in lets if value in self._sizes):
            behind = reachable([size], sources)
            if behind & inner <= lets.keys():
                ahead = duplicate(Region([lets[v] for v in lets if v in behind], (size,)))
                self._builder.body += ahead.body
                self._settle(size, *ahead.yields or ())
            else:
                self._measure(opening, body, size, inner - {*opening.results})

    def _settle(self, size: Operand, most: Operand) -> None:
        let, capacity = self._builder.let, Value(INT64)
        bounded = let("max", let("min", most, integer(MOST_ELEMENTS)), integer(0))
        self._builder.body.append(Let(capacity, "convert", (bounded,), self._builder.at))
        self.capacities[size] = capacity

    def _measure(self, opening: Effect, body: Region, size: Operand, inner: set[Operand]) -> None:
        builder, at, most = self._builder, opening.at, Value(INT64)
        word = Address(Value(POINTER), (integer(0),), (integer(8),), True, True)
        mark = Accumulate(Value(INT64), "max", word._replace(sharing=TOTAL), (size,), at)

        def marked(region: Region) -> Region:
            new: list[Statement] = []
            for s in region.body:
                new += (
                    with_regions(s, marked),
                    *[mark] * (isinstance(s, Let) and s.result is size),
                )
            return Region(new, region.yields)

        whole = marked(body)
        used = set(uses(self._sliced(whole, mark, ())))
        tests = (let for let in definitions(body).values() if let.operation == "in_bounds")
        checked = {let.result for let in tests if let.arguments[0] in used}
        sliced = self._sliced(whole, mark, checked)
        if not inner.isdisjoint(free_values(sliced)) or self._is_stale(sliced, body):
            return
        failure = builder.failure("MemoryError", "no room for an array of ", most, " bytes")
        assert isinstance(word.pointer, Value)
        own = tuple(Value(INT64) for _ in opening.results)
        sliced = duplicate(sliced, dict(zip(opening.results, own, strict=True)))
        groups = " ".join(t for t in str(opening.detail).split() if t.startswith("group"))
        first = replace(opening, results=own, operation=ITEMS, detail=groups)
        builder.body += (
            Effect((word.pointer,), ALLOCATE, (integer(8), integer(0)), at, failure),
            Store(word, integer(0), at),
            Block((), Label(), Region((first, *sliced.body), sliced.yields), at),
            Load((most,), word, at),
        )
        self._settle(size, most)

    def _sliced(self, region: Region, mark: Statement, checked: Collection[Operand]) -> Region:
        count = -1
        while count != (count := sum(1 for _ in walk(region))):
            kernel = self._host._replace(region=_kept(region, mark, checked), buffers=())
            region = eliminate_dead_statements(kernel).region
        return region

    def _is_stale(self, sliced: Region, body: Region) -> bool:
        """Whether it would load what the original has first stored."""
        buffers: Sequence[Buffer] = self._host.buffers
        sources = joined_operands(body) | {v: [*s.arguments] for v, s in definitions(body).items()}
        pointers = {v: given for v, given in sources.items() if v.type == POINTER}
        loaded = [s.address.pointer for s in walk(sliced) if isinstance(s, Load)]
        loaded += (a for s in walk(sliced) if isinstance(s, Call) for a in s.arguments)
        if not reachable(loaded, pointers).isdisjoint(buffer.pointer for buffer in buffers):
            return True
        kept, written = {s.results for s in walk(sliced) if isinstance(s, Load)}, set[Operand]()
        for s in walk(body):
            for inner in walk(Region((s,), None)) if isinstance(s, Loop) else (s,):
                if isinstance(inner, Store | Atomic):
                    written |= reachable([inner.address.pointer], pointers)
            if isinstance(s, Load) and s.results in kept:
                if not written.isdisjoint(reachable([s.address.pointer], pointers)):
                    return True
        return False
