"""Arrays that a region takes out of a list or an object. Host code has no view of them to watch.

Any two of one type may be the same array, or views of one.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import cast

from treadle.compiler.ir.nodes import Address, Operand, Store, Value, integer
from treadle.compiler.ir.traversal import results
from treadle.compiler.ir.types import POINTER
from treadle.compiler.passes.addresses import element_type
from treadle.compiler.passes.polynomials import Polynomial
from treadle.compiler.passes.races.accesses import Access, Flow
from treadle.compiler.passes.races.subscripts import Subscripts
from treadle.compiler.requests import HEAP

# The loads that lead from a pointer to an array, and then an access to that.
_Path = Sequence[Access]


def _pointer_loads(flow: Flow) -> dict[Operand, Access]:
    return {v: a for a in flow.accesses for v in results(a.statement) if v.type == POINTER}


def rivals(flow: Flow, named: Iterable[Operand]) -> list[Operand]:
    """The named arrays that would race if the region also took them out of a container."""
    loads = _pointer_loads(flow)
    taken = [
        access
        for access in flow.accesses
        if not (access.arrays.isdisjoint(loads) or access.address.sharing.startswith(HEAP))
    ]
    writes = any(access.writes for access in taken)
    return [array for array in named if taken and (writes or array in flow.written)]


def may_race(flow: Flow) -> bool:
    """Unless each item that stores to one has its own subscript. A list may hold an array twice."""
    loads = _pointer_loads(flow)
    if flow.written.isdisjoint(loads):
        return False
    subscripts = Subscripts(flow, lambda claim: False)

    @functools.cache
    def expanded(access: Access) -> list[Polynomial]:
        subscripts.start(access.facts, set())
        return [*map(subscripts.expand, access.address.indices)]

    def are_own(first: _Path, second: _Path) -> bool:
        """Whether, for each index of the region, both have a subscript that it alone moves."""
        fixed = set[Operand]()
        ours, theirs = first[-1].address, second[-1].address
        if _offsets(ours) != _offsets(theirs):
            return False
        for here, there in zip(expanded(first[-1]), expanded(second[-1]), strict=False):
            moving = [v for term in here.terms if flow.varying & {*term} for v in term]
            fixed.update(moving if here == there and len(moving) == 1 else ())
        return fixed >= {*flow.kernel.indices}

    def paths_to(path: _Path) -> Iterator[_Path]:
        for array in path[0].arrays:
            if array in loads and loads[array] not in path:
                yield from paths_to([loads[array], *path])
            elif len(path) > 1 and (array in loads or array in flow.kernel.inputs):
                yield path

    paths = [path for access in flow.accesses for path in paths_to([access])]
    stores = (p for p in paths if isinstance(p[-1].statement, Store) and not p[-1].address.sharing)
    return any(_may_meet(s, other) and not are_own(s, other) for s in stores for other in paths)


def _offsets(address: Address) -> set[Operand]:
    """Those by which a view may be shifted along its array."""
    terms = zip(address.indices, address.strides, strict=True)
    return {index for index, stride in terms if stride == integer(1) and isinstance(index, Value)}


def _may_meet(first: _Path, second: _Path) -> bool:
    """The other must reach an element too, and not a container's own words."""
    ours, theirs = first[-1], second[-1]
    if theirs.address.sharing.startswith(HEAP):
        return False
    return len({element_type(cast(Store, each.statement)) for each in (ours, theirs)}) == 1
