"""Scalar replacement of host code's short arrays, such as the state of a small system of equations.

On a tape an array costs an allocation for itself, one for its adjoint, and the collector's time.
Its elements cost a word each.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from treadle.compiler.ir.nodes import (
    Address,
    Constant,
    Effect,
    Let,
    Load,
    Operand,
    Region,
    Statement,
    Store,
    Value,
)
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.traversal import regions, replaced, uses, walk, with_regions
from treadle.compiler.ir.types import POINTER
from treadle.compiler.passes.autodiff.copying import rewritten
from treadle.compiler.passes.autodiff.host import Surroundings
from treadle.compiler.passes.autodiff.markers import is_opaque
from treadle.compiler.passes.autodiff.pointers import Pointers
from treadle.compiler.passes.autodiff.repeats import Repeat, as_repeat
from treadle.compiler.passes.autodiff.structure import folded
from treadle.compiler.passes.host_builder import HostBuilder
from treadle.compiler.requests import ALLOCATE
from treadle.tuples import NamedTuple


class _Short(NamedTuple):
    """An array that gets each of its elements once, right where it is made."""

    allocation: Effect
    stores: Mapping[int | None, Store]  # by their offsets


def with_elements_apart(around: Surroundings, region: Region) -> Region:
    """Needs `structured`. Each round takes the arrays out of one more loop of a nest."""
    while True:
        pointers = Pointers(region, {buffer.pointer for buffer in around.own}, around.are_apart)
        if not (arrays := _find(region, pointers)):
            return region
        replacer = _Replacer(around, arrays, pointers)
        region = replacer.in_loops(rewritten(region, replacer.forwarded))
        if not replacer.has_moved:
            return region


def _settled(loop: Repeat) -> dict[Operand, Operand]:
    """The integers that are constants in every iteration but the first, as sizes are."""
    pairs = zip(loop.carried, loop.yields, strict=True)
    known: dict[Operand, Operand] = {v: n for v, n in pairs if isinstance(n, Constant)}
    for s in loop.body.body:
        if isinstance(s, Let) and isinstance(
            n := folded(s, replaced(s.arguments, known)), Constant
        ):
            known[s.result] = n
    return known


def _offset(address: Address, known: Mapping[Operand, Operand]) -> int | None:
    total, terms = 0, (replaced(each, known) for each in (address.indices, address.strides))
    for index, stride in zip(*terms, strict=True):
        if not (isinstance(index, Constant) and isinstance(stride, Constant)):
            return None
        total += int(index.value * stride.value)
    return total


def _find(region: Region, pointers: Pointers) -> dict[Operand, _Short]:
    found, here = dict[Operand, _Short](), set(region.body)
    for s in region.body:
        if isinstance(s, Effect) and s.operation == ALLOCATE:
            writes = [write for write, _ in pointers.writes_to(s.results[0])]
            own = [w for w in writes if isinstance(w, Store) and w.address.pointer is s.results[0]]
            stores = {_offset(store.address, {}): store for store in own if store in here}
            is_plain = len(stores) == len(writes) and None not in stores
            if is_plain and len({store.value.type for store in own}) <= 1:
                size = own[0].value.type.size if own else 1
                found |= {s.results[0]: _Short(s, stores)} if _are_whole(stores, size) else {}
        elif not is_opaque(s):
            for inner in regions(s):
                found |= _find(inner, pointers)
    return found


def _are_whole(offsets: Mapping[int | None, Store], size: int) -> bool:
    """Whether no two overlap."""
    return not any((offset or 0) % size for offset in offsets)


def _source(load: Load, array: _Short | None, known: Mapping[Operand, Operand]) -> Store | None:
    store = array.stores.get(_offset(load.address, known)) if array else None
    return store if store and [v.type for v in load.results] == [store.value.type] else None


def _without_aliases(body: Region) -> Region:
    """`structured` leaves each pointer's other names, which nothing uses."""
    used = set(uses(body))

    def change(s: Statement) -> Sequence[Statement] | None:
        is_idle = isinstance(s, Let) and s.result.type == POINTER and s.result not in used
        return () if is_idle else (s,) if is_opaque(s) else None

    return rewritten(body, change)


class _Replacer:
    def __init__(
        self, around: Surroundings, arrays: Mapping[Operand, _Short], pointers: Pointers
    ) -> None:
        self._around, self._arrays, self._pointers = around, arrays, pointers
        self._stores = {store for array in arrays.values() for store in array.stores.values()}
        self.has_moved = False

    def forwarded(self, s: Statement) -> Sequence[Statement] | None:
        if isinstance(s, Load) and (store := _source(s, self._arrays.get(s.address.pointer), {})):
            if self._pointers.places[store].time < self._pointers.places[s].time:
                return (Let(s.results[0], "convert", (store.value,), s.at),)
        return (s,) if is_opaque(s) else None

    def in_loops(self, region: Region) -> Region:
        body: list[Statement] = []
        for s in region.body:
            new = s if is_opaque(s) else with_regions(s, self.in_loops)
            loop, afterwards = as_repeat(new), list[Statement]()
            loop = loop and loop._replace(body=_without_aliases(loop.body))
            for variable in loop.carried if loop else ():
                assert loop is not None
                loop = self._carried_apart(loop, variable, afterwards)
            body += (loop.as_block(), *afterwards) if loop and afterwards else (new,)
        return Region(body, region.yields)

    def _reads(self, loop: Repeat, variable: Value, array: _Short) -> dict[Statement, Store] | None:
        """For each use of a variable, the store that it reads after the first iteration."""
        used, inside, known = Counter(uses(loop.body)), list(walk(loop.body)), _settled(loop)
        hidden = {each for s in inside if is_opaque(s) for each in walk(Region((s,), None))}
        loads = (s for s in inside if isinstance(s, Load) and s.address.pointer is variable)
        reads = {s: store for s in loads if s not in hidden and (store := _source(s, array, known))}
        writes = {write for write, _ in self._pointers.writes_to(variable)} - self._stores
        is_alone = used[array.allocation.results[0]] == len(array.stores) + 1
        is_fixed = array.allocation in loop.body.body and all(
            isinstance(argument, Constant) for argument in array.allocation.arguments
        )
        is_set = isinstance(loop.initial[loop.carried.index(variable)], Value) or not reads
        is_simple = is_alone and is_fixed and is_set and used[variable] == len(reads)
        return dict(reads.items()) if is_simple and writes.isdisjoint(inside) else None

    def _carried_apart(self, loop: Repeat, variable: Value, afterwards: list[Statement]) -> Repeat:
        """The loop with a variable for each element. The array is made once, `afterwards`."""
        n = loop.carried.index(variable)
        array = self._arrays.get(loop.yields[n])
        if not array or (reads := self._reads(loop, variable, array)) is None:
            return loop
        stores, builder = [*array.stores.values()], HostBuilder(self._around.host.sites)
        elements = {store: Value(store.value.type) for store in stores}

        def change(s: Statement) -> Sequence[Statement] | None:
            if not (isinstance(s, Load) and s in reads):
                return () if s is array.allocation or s in stores else None
            builder.body, builder.at = [], s.at
            first = s.address._replace(pointer=loop.initial[n])
            (found,) = builder.branch(
                builder.let("eq", loop.counter, loop.start),
                lambda: (builder.load(first, s.results[0].type),),
                lambda: (elements[reads[s]],),
            )
            builder.name(s.results[0], found)
            return builder.body

        self.has_moved, made = True, loop.results[n]
        more = [(Value(v.type), v, constant(v.type, 0)) for v in elements.values()]
        afterwards.append(replace(array.allocation, results=(made,)))
        for store, (last, *_) in zip(stores, more, strict=True):
            afterwards.append(Store(store.address._replace(pointer=made), last, store.at))
        yields = (*loop.yields[:n], *loop.yields[n + 1 :], *(store.value for store in stores))
        shorter = loop._replace(
            results=loop.results[:n] + loop.results[n + 1 :],
            carried=loop.carried[:n] + loop.carried[n + 1 :],
            initial=loop.initial[:n] + loop.initial[n + 1 :],
        )
        return shorter.with_body(Region(rewritten(loop.body, change).body, yields), *more)
