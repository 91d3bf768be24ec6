"""Access coalescing: merges the gathers, or the scatters, of neighbouring elements.

Each lane then moves several elements at once. Where the lanes' runs touch, as the points of an
(N, 3) array do, one contiguous access and some shuffles serve them all (Nuzman, Rosen and Zaks,
2006). Loads move up to the first of their group, and stores down to the last.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import TypeAlias

from treadle.compiler.ir.nodes import (
    Address,
    Check,
    Kernel,
    Let,
    Load,
    Region,
    Statement,
    Store,
    integer,
)
from treadle.compiler.ir.traversal import walk, with_regions
from treadle.compiler.ir.types import BOOL
from treadle.compiler.passes.addresses import Aliases, element_size, element_type
from treadle.compiler.passes.side_exits import has_side_exit
from treadle.compiler.passes.uniformity import analyse_uniformity

_LONGEST = 16  # elements
_FARTHEST = 400  # statements that an access may move

# The positions in a body of some accesses, by their offsets.
_Group: TypeAlias = dict[int, int]


def coalesce_accesses(kernel: Kernel) -> Kernel:
    """Needs `version_bounds_checks`, which clears away the checks between the accesses."""
    if kernel.mapping.width == 1 or not kernel.mapping.across_items:  # Iterations may meet.
        return kernel
    uniformity = analyse_uniformity(kernel)
    scattered = {
        s
        for s in walk(kernel.region)
        if isinstance(s, Load | Store)
        and uniformity.byte_stride(s.address) not in (0, size := element_size(s), -size)
        and element_type(s) != BOOL
    }

    def runs(run: list[int], first: Load | Store) -> Iterator[list[int]]:
        for start in range(0, len(run), _LONGEST):
            piece = run[start : start + _LONGEST]
            interleaves = uniformity.byte_stride(first.address) == len(piece) * element_size(first)
            if len(piece) > 1 and (isinstance(first, Load) or interleaves):
                yield piece

    return merge_accesses(kernel, Aliases(kernel), scattered, runs) if scattered else kernel


def merge_accesses(
    kernel: Kernel,
    aliases: Aliases,
    candidates: Collection[Statement],
    pieces: Callable[[list[int], Load | Store], Iterable[list[int]]],
) -> Kernel:
    """`pieces` gets the offsets of neighbours and the first of them, and picks what to merge."""
    if len(candidates) < 2:
        return kernel
    count = sum(1 for _ in walk(kernel.region))

    def groups(body: list[Statement], kind: type[Load | Store]) -> Iterator[_Group]:
        """Those whose accesses can all be made at the first one, or for stores at the last."""
        growing: dict[Hashable, _Group] = {}
        for position in range(len(body))[:: 1 if kind is Load else -1]:
            access = body[position]
            if isinstance(access, kind) and access in candidates:
                place = aliases.location(access)
                type = element_type(access)
                group = growing.setdefault(key := (*place[:2], type, *access.address[3:]), {})
                anchor = next(iter(group.values()), position)
                if place.offset in group or not can_move(body, position, anchor):
                    yield group
                    group = growing[key] = {}
                group[place.offset] = position
        yield from growing.values()

    def can_move(body: list[Statement], position: int, anchor: int) -> bool:
        access, low, high = body[position], *sorted((position, anchor))
        assert isinstance(access, Load | Store)
        between = [s for s in body[low + 1 : high] if type(s) is not Let]
        return high - low <= _FARTHEST and not any(
            (isinstance(s, Check) and isinstance(access, Load))
            or (
                (not isinstance(s, Load) or isinstance(access, Store))
                and (aliases.may_meet(s, access) or (s in between and has_side_exit(s)))
            )
            for s in walk(Region(between, None))
        )

    def rewrite(region: Region) -> Region:
        body = list(region.body)
        for kind in (Load, Store):
            new: dict[int, list[Statement]] = {}
            for group in groups(body, kind):
                for run in _runs(group, body):
                    new |= _merged(run, group, body)
            body = [s for position, old in enumerate(body) for s in new.get(position, [old])]
        return Region([with_regions(statement, rewrite) for statement in body], region.yields)

    def _runs(group: _Group, body: list[Statement]) -> Iterator[list[int]]:
        run: list[int] = []
        for offset in (*sorted(group), None):
            first = body[group[run[0]]] if run else None
            if isinstance(first, Load | Store) and offset != run[-1] + element_size(first):
                yield from pieces(run, first)
                run = []
            run += [] if offset is None else [offset]

    region = rewrite(kernel.region)
    return kernel._replace(region=region) if sum(1 for _ in walk(region)) < count else kernel


def _merged(run: list[int], group: _Group, body: list[Statement]) -> dict[int, list[Statement]]:
    """What takes the place of each access. Only the anchor's operands are sure to exist there."""
    accesses = [body[group[offset]] for offset in run]
    loads = [access for access in accesses if isinstance(access, Load)]
    offset = (min if loads else max)(run, key=group.__getitem__)
    anchor = body[group[offset]]
    assert isinstance(anchor, Load | Store)
    start = _shifted(anchor.address, run[0] - offset)
    if loads:
        whole: Statement = Load(tuple(load.results[0] for load in loads), start, anchor.at)
    else:
        first, *rest = (access.value for access in accesses if isinstance(access, Store))
        whole = Store(start, first, anchor.at, tuple(rest))
    return {group[each]: [whole] * (each == offset) for each in run}


def _shifted(address: Address, distance: int) -> Address:
    if not distance:
        return address
    indices, strides = (*address.indices, integer(distance)), (*address.strides, integer(1))
    return address._replace(indices=indices, strides=strides)
