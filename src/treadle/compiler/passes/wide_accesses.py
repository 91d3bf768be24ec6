"""Memory vectorisation for a GPU: one thread loads or stores 16 bytes at a time.

Where each thread walks its own row, every access of a warp touches 32 cache lines, and their number
sets the speed. Such a loop is peeled until its row is aligned, and then strip-mined, if a test
finds its other rows aligned too. Neighbouring accesses are merged, there and elsewhere. The emitter
tests any that no such test covers, so only the speed depends on what is expected of the strides.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from treadle.capture.arrays import WIDEST_ACCESS
from treadle.compiler.ir.loops import (
    Rotated,
    is_innermost,
    leaves_early,
    rewrite_loops,
    take_apart,
)
from treadle.compiler.ir.nodes import (
    Atomic,
    Call,
    Check,
    Constant,
    Effect,
    For,
    Kernel,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
    integer,
)
from treadle.compiler.ir.traversal import defined_in, reachable, walk, with_regions, work
from treadle.compiler.ir.types import INT64
from treadle.compiler.passes.addresses import Aliases, Location, element_count, element_size
from treadle.compiler.passes.coalescing import merge_accesses
from treadle.compiler.passes.partitioning import in_interior
from treadle.compiler.passes.polynomials import Polynomial, evaluated
from treadle.compiler.passes.ranges import Ranges, find_ranges
from treadle.compiler.passes.simplify import simplify
from treadle.compiler.passes.strip_mining import StripMiner

# A strip covers at most this many bytes of a row, iterations, and operations.
_STRIP_BYTES, _LONGEST_STRIP, _STRIP_WORK = 128, 32, 800
_STRIPS = 3  # that a loop should have at least
_ALL_STRIPS_WORK = 4000  # in a kernel, since strips take several times as long to compile
_FAR = 1 << 62  # A counter that starts within this cannot wrap on its way to a strip.


def widen_accesses(
    kernel: Kernel, typical: Mapping[Operand, int], multiples: Mapping[Operand, int]
) -> Kernel:
    """In the interior. `multiples` has a divisor for some of the indices. Needs `simplify`."""
    widener = _Widener(kernel, typical, multiples)
    mined = in_interior(kernel, lambda region: rewrite_loops(region, widener.mined))
    if mined is not kernel:
        kernel = simplify(mined)
        widener.aliases = Aliases(kernel)
    candidates = set(widener.accesses(walk(kernel.region)))
    merged = merge_accesses(kernel, widener.aliases, candidates, widener.pieces)
    return merged._replace(region=widener.marked(merged.region)) if widener.tested else merged


def merge_stores(kernel: Kernel, typical: Mapping[Operand, int]) -> Kernel:
    """An item's stores to neighbours, before other items' come between them. Needs `simplify`."""
    widener = _Widener(kernel, typical, {})
    stores = {s for s in widener.accesses(walk(kernel.region)) if isinstance(s, Store)}
    return merge_accesses(kernel, widener.aliases, stores, widener.pieces)


class _Widener:
    def __init__(
        self, kernel: Kernel, typical: Mapping[Operand, int], multiples: Mapping[Operand, int]
    ) -> None:
        self.aliases, self._kernel = Aliases(kernel), kernel
        self._typical, self._multiples = typical, multiples
        self._slots: dict[Operand, str] = {p.value: p.slot.part for p in kernel.parameters}
        self._common = {*self._slots, *kernel.indices[:-1]}
        self._ranges: Ranges | None = None
        self._room = _ALL_STRIPS_WORK
        # Pointers and offsets whose sums a test has shown to be aligned.
        self.tested: set[tuple[Operand, Polynomial]] = set()

    def accesses(self, statements: Iterable[Statement]) -> Iterator[Load | Store]:
        return (
            s
            for s in statements
            if isinstance(s, Load | Store)
            and s.address.pointer in self._slots
            and s.address.aligned
            and element_count(s) == 1
            and s.address.sharing != "racy"
        )

    def _expected(self, offset: Polynomial) -> Polynomial:
        """With the typical strides in it, and with indices as multiples of their divisors."""
        terms = []
        for monomial, factor in offset.terms.items():
            strides = [value for value in monomial if self._slots.get(value) == "stride"]
            factor *= math.prod(self._typical.get(stride, 1 << 10) for stride in strides)
            factor *= math.prod(self._multiples.get(value, 1) for value in monomial)
            terms.append((tuple(value for value in monomial if value not in strides), factor))
        return Polynomial(terms)

    def pieces(self, run: list[int], first: Load | Store) -> Iterator[list[int]]:
        """Cut the offsets of neighbouring elements into pieces that are likely to be aligned."""
        size, place = element_size(first), self.aliases.location(first)
        is_tested = place[:2] in self.tested
        expected = self._expected(place.variable) + self._typical.get(place.pointer, 0)
        steps = () if is_tested else expected.terms.values()
        is_odd = len(run) & (len(run) - 1) and len(run) * size < 2 * WIDEST_ACCESS
        if isinstance(first, Store) and is_odd and math.gcd(WIDEST_ACCESS, *steps) == size:
            yield run  # They go one by one, but the cache merges them if nothing comes between.
            return
        # A test of its own costs more than it saves on an element that a warp reads as one.
        while run and (is_tested or not self._common.issuperset(place.variable.variables)):
            span = math.gcd(WIDEST_ACCESS, run[0], *steps)
            while span > len(run) * size:
                span //= 2
            if span == WIDEST_ACCESS and (isinstance(first, Load) or not is_tested):
                span *= min(len(run) * size, _STRIP_BYTES) // span
            count = max(span // size, 1)
            if count > 1:
                yield run[:count]
            run = run[count:]

    def marked(self, region: Region) -> Region:
        body = [with_regions(statement, self.marked) for statement in region.body]
        for position, access in enumerate(body):
            if isinstance(access, Load | Store) and element_count(access) > 1:
                place = self.aliases.location(access)
                if place[:2] in self.tested and place.offset % min(place.size, WIDEST_ACCESS) == 0:
                    body[position] = replace(access, address=access.address._replace(wide=True))
        return Region(body, region.yields)

    def mined(self, loop: Loop) -> Sequence[Statement]:
        parts = take_apart(loop) if type(loop) is For and is_innermost(loop) else None
        if parts is None or abs(parts.step) != 1 or leaves_early(parts.iteration):
            return [loop]
        assert isinstance(loop, For)
        inside = list(walk(parts.iteration))
        if any(isinstance(statement, Check | Atomic | Effect | Call) for statement in inside):
            return [loop]
        rows = sorted(dict.fromkeys(self._rows(loop, inside)), key=self._rank)
        length = self._length(loop, rows[0].size, work(inside)) if rows else 0
        miner, cost = StripMiner(loop, parts), length * work(inside)
        if not 0 < cost <= self._room or not miner.is_possible or self._is_far(loop):
            return [loop]
        self._room -= cost
        self._in_strips(miner, loop, parts, rows, length)
        return miner.finish()

    def _is_far(self, loop: For) -> bool:
        """Whether its counter might wrap, or is too narrow to be a part of an address."""
        if loop.counter.type != INT64:
            return True
        if isinstance(loop.start, Constant):
            return abs(loop.start.value) >= _FAR
        self._ranges = self._ranges or find_ranges(self._kernel)
        known = self._ranges.defined.get(loop.start)
        return known is None or max(-known.low, known.high) >= _FAR

    def _length(self, loop: For, size: int, operations: int) -> int:
        """The iterations of a strip, or 0 if the loop is too long or too brief for any."""
        count = loop.trip_count or self._typical_count(loop)
        length = min(_STRIP_BYTES // size, _LONGEST_STRIP)
        while length * size > WIDEST_ACCESS and (
            length * operations > _STRIP_WORK or count < _STRIPS * length
        ):
            length //= 2
        return 0 if count < 2 * length or length * operations > _STRIP_WORK else length

    def _typical_count(self, loop: For) -> int:
        """The largest number that its ends are made from. Where data give them, that is 0."""
        sources = {value: [*let.arguments] for value, let in self.aliases.lets.items()}
        extents = dict[Operand, Operand](
            zip(self._kernel.indices, self._kernel.extents, strict=True)
        )
        ends = (extents.get(end, end) for end in reachable((loop.start, loop.stop), sources))
        sizes = (end for end in ends if self._slots.get(end) not in ("stride", "pointer"))
        return max(
            int(n.value) if isinstance(n, Constant) and n.type == INT64 else self._typical.get(n, 0)
            for n in sizes
        )

    def _rows(self, loop: For, inside: list[Statement]) -> Iterator[Location]:
        """Those that each iteration takes one step along, and whose accesses could be merged."""
        changing, accesses = defined_in(loop), [s for s in inside if isinstance(s, Load | Store)]
        for access in self.accesses(loop.region.body):
            place = self.aliases.location(access)
            slope, rest = place.variable.divided_by(loop.counter)
            if slope.constant != place.size or place.offset % place.size:
                continue
            if place.size == WIDEST_ACCESS or not changing.isdisjoint(rest.variables):
                continue
            # Threads that start at neighbouring elements already share their cache lines.
            if any(abs(rest.terms.get((i,), 0)) == place.size for i in self._kernel.indices):
                continue
            if not any(
                self.aliases.may_use(other, place) and self.aliases.location(other)[:2] != place[:2]
                for other in accesses
                if isinstance(other, Store) or isinstance(access, Store)
            ):
                yield place

    def _rank(self, row: Location) -> tuple[bool, bool, int]:
        """First those that differ between the threads of a warp, and of these the narrowest."""
        own, indices = row.variable.variables, self._kernel.indices
        return indices[-1] not in own, own.isdisjoint(indices), row.size

    def _in_strips(
        self, miner: StripMiner, loop: For, parts: Rotated, rows: list[Location], length: int
    ) -> None:
        """Three loops in place of one: up to an aligned element, whole strips, and the rest."""
        let, step, lead = miner.let, parts.step, rows[0]
        forward, back = ("add", "sub")[::step]
        # The strips' counter is at their lowest element, as the leading row counts it.
        shift = lead.offset // lead.size - (length - 1) * (step < 0)

        def excess(row: Location, counter: Operand) -> Operand:
            offset = row.variable + shift * row.size
            place = evaluated(offset, let, lambda v: counter if v is loop.counter else v)
            return let("add", let("address", row.pointer, type=INT64), place)

        gap = excess(lead, loop.start)
        gap = let("and", let("neg", gap) if step > 0 else gap, integer(WIDEST_ACCESS - 1))
        head = let(forward, loop.start, let("udiv", gap, integer(lead.size)))
        middle = let("min" if step > 0 else "max", head, loop.stop)
        left = let("and", let("sub", *(loop.stop, middle)[::step]), integer(length - 1))
        rows = [row for row in rows if row.size >= lead.size and self._keeps_step(row, lead)]
        bits: Operand = integer(0)
        for row in rows:
            bits = let("or", bits, excess(row, middle))
        is_aligned = let("eq", let("and", bits, integer(WIDEST_ACCESS - 1)), integer(0))
        end = let("select", is_aligned, let(back, loop.stop, left), middle)
        miner.run(loop.start, middle)
        counter = miner.run(middle, end, length, shift)
        miner.run(end, loop.stop)
        for row in rows:
            _, rest = row.variable.divided_by(loop.counter)
            self.tested.add((row.pointer, rest + Polynomial.of(counter) * row.size))

    def _keeps_step(self, row: Location, lead: Location) -> bool:
        """Whether it is likely to be aligned wherever the leading row is."""
        apart = self._expected(row.variable - lead.variable * (row.size // lead.size))
        starts = (self._typical.get(each.pointer, 0) for each in (row, lead))
        apart += next(starts) - next(starts) * (row.size // lead.size)
        return all(factor % WIDEST_ACCESS == 0 for factor in apart.terms.values())
