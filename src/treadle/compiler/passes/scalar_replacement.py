"""Scalar replacement of small private arrays, which a GPU can then keep in registers.

Registers cannot be subscripted at run time. So the loops that step through such an array are
unrolled, and any other subscript becomes a chain of selects. LLVM does the rest.
"""

import functools
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace

from treadle.compiler.ir.loops import rewrite_loops, with_depths
from treadle.compiler.ir.nodes import (
    Address,
    Buffer,
    Constant,
    For,
    Kernel,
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
    add_let,
    definitions,
    duplicate,
    joined_operands,
    reachable,
    substituted,
    uses,
    walk,
    with_regions,
)
from treadle.compiler.ir.types import POINTER
from treadle.compiler.passes.addresses import Aliases, element_size, element_type
from treadle.compiler.passes.induction import find_inductions
from treadle.compiler.passes.interior import ITERATIONS
from treadle.compiler.passes.partitioning import in_interior, interior_of, is_partitioned
from treadle.compiler.passes.polynomials import evaluated
from treadle.compiler.passes.ranges import Ranges, find_ranges
from treadle.compiler.passes.simplify import simplify, simplify_region
from treadle.compiler.passes.unrolling import unrolled_whole

_REGISTERS, _REGISTER_BYTES = 160, 4  # of a thread's 255
_MOST_STATEMENTS = 4000
_ACCESS = 8  # selects cost as much as one access to local memory


def replace_private_arrays(kernel: Kernel) -> Kernel:
    """In the interior, which gets buffers of its own. Needs `simplify`, and that afterwards."""
    buffers = _candidates(kernel)
    if not buffers or not any(_dynamic(kernel, buffers)):
        return kernel
    new, unroller = kernel, _Unroller(buffers)
    while (unrolled := unroller.round(new)) is not new:
        new = simplify(unrolled)
    aliases, ranges = Aliases(new), find_ranges(new)
    dynamic = {s: _offsets(s, buffers[s.address.pointer], ranges) for s in _dynamic(new, buffers)}
    saved = spent = 0
    for statement, depth in with_depths(interior_of(new)):
        if isinstance(statement, Load | Store) and statement.address.pointer in buffers:
            saved += _ACCESS * ITERATIONS**depth
            spent += 2 * len(dynamic.get(statement, ())) * ITERATIONS**depth
    if spent > saved or unroller.room < 0:
        return kernel

    def rewrite(region: Region) -> Region:
        body: list[Statement] = []
        for statement in region.body:
            if isinstance(statement, Load | Store) and statement in dynamic:
                body += _by_selects(statement, dynamic[statement], aliases)
            else:
                body.append(with_regions(statement, rewrite))
        return Region(body, region.yields)

    new = in_interior(new, rewrite)
    if not is_partitioned(new):
        return new
    own = {pointer: b._replace(pointer=Value(POINTER)) for pointer, b in buffers.items()}
    new = in_interior(new, lambda r: substituted(r, {old: b.pointer for old, b in own.items()}))
    return new._replace(buffers=(*new.buffers, *own.values()))


def plain_accesses(kernel: Kernel, region: Region) -> dict[Buffer, list[Load | Store]]:
    """Those to each private buffer that a region only loads from and stores to, as one type."""
    found: dict[Operand, list[Load | Store]] = {b.pointer: [] for b in kernel.buffers}
    for access in _accesses(region, found):
        found[access.address.pointer].append(access)
    used = Counter(uses(region))
    return {
        buffer: own
        for buffer, own in zip(kernel.buffers, found.values(), strict=True)
        if buffer.space == "private" and len(own) == used[buffer.pointer]
        if len({*map(element_type, own)}) == 1 and all(s.address.aligned for s in own)
    }


def _candidates(kernel: Kernel) -> dict[Operand, Buffer]:
    """The smallest first. A store by selects rewrites every element, so they need one type."""
    found: dict[Operand, Buffer] = {}
    room, plain = _REGISTERS, plain_accesses(kernel, kernel.region) if kernel.buffers else {}
    for buffer in sorted(plain, key=lambda buffer: buffer.size):
        if buffer.length and not (buffer.capacity or buffer.is_stack):
            room -= max(buffer.size // _REGISTER_BYTES, buffer.length)
            if room >= 0:
                found[buffer.pointer] = buffer
    return found


def _accesses(region: Region, buffers: Container[Operand]) -> Iterator[Load | Store]:
    return (s for s in walk(region) if isinstance(s, Load | Store) and s.address.pointer in buffers)


def _dynamic(kernel: Kernel, buffers: Mapping[Operand, Buffer]) -> Iterator[Load | Store]:
    return (
        access
        for access in _accesses(interior_of(kernel), buffers)
        if not all(
            isinstance(term, Constant)
            for term in (*access.address.indices, *access.address.strides)
        )
    )


class _Unroller:
    def __init__(self, buffers: Mapping[Operand, Buffer]) -> None:
        self._buffers, self.room = buffers, _MOST_STATEMENTS

    def round(self, kernel: Kernel) -> Kernel:
        """Each gives constant starts to the next loops inwards."""
        return in_interior(kernel, lambda region: rewrite_loops(region, self._unrolled))

    def _unrolled(self, loop: Loop) -> Sequence[Statement]:
        accesses, lets = [*_accesses(loop.region, self._buffers)], definitions(loop.region)
        edges = joined_operands(loop.region) | {v: [*let.arguments] for v, let in lets.items()}
        sources = reachable((i for access in accesses for i in access.address.indices), edges)
        if not any(
            variable in sources and isinstance(start, Constant) and isinstance(step, Constant)
            for variable, (start, step, _) in find_inductions(loop).items()
        ):
            return [loop]
        size = sum(1 for _ in walk(loop.region))
        if isinstance(loop, For):
            self.room -= (loop.trip_count or 0) * size
            return unrolled_whole(loop) if loop.trip_count and self.room >= 0 else [loop]
        longest = max(self._buffers[access.address.pointer].length for access in accesses)
        return self._until_it_ends(loop, min(longest + 1, self.room // size), size)

    def _until_it_ends(self, loop: Loop, most: int, size: int) -> Sequence[Statement]:
        """A `while` may stop at the end of the array, as an insertion sort's does."""
        body: list[Statement] = []
        given: Sequence[Operand] = loop.initial
        for count in range(1, most + 1):
            copy = simplify_region(
                duplicate(loop.region, dict(zip(loop.carried, given, strict=True)))
            )
            body += copy.body
            if copy.yields is None:
                self.room -= count * size
                return body
            given = copy.yields
        return [loop]


def _offsets(access: Load | Store, buffer: Buffer, ranges: Ranges) -> range:
    """Those that it may have. There is at least one, even if it is never reached."""
    size, (indices, strides) = element_size(access), access.address[1:3]
    known = ranges.defined.get(indices[0]) if strides == (integer(size),) else None
    count = max(buffer.size // size, 1)
    low, high = (min(max(int(end), 0), count - 1) for end in known[:2]) if known else (0, count - 1)
    return range(low * size, (max(low, high) + 1) * size, size)


def _by_selects(access: Load | Store, offsets: range, aliases: Aliases) -> list[Statement]:
    body: list[Statement] = []
    let, place = functools.partial(add_let, body, access.at), aliases.location(access)
    offset = evaluated(place.variable + place.offset, let)
    found: Operand | None = None
    for position in offsets:
        address = Address(place.pointer, (integer(position),), (integer(1),), True, True)
        old = Value(element_type(access))
        body.append(Load((old,), address, access.at))
        is_here = let("eq", offset, integer(position))
        if isinstance(access, Store):
            body.append(
                replace(access, address=address, value=let("select", is_here, access.value, old))
            )
        else:
            found = old if found is None else let("select", is_here, old, found)
    if isinstance(access, Load) and found is not None:
        body.append(Let(access.results[0], "convert", (found,), access.at))
    return body
