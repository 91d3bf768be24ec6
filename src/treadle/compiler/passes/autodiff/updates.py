"""Makes plain the updates that items share, as the analysis of races would only do afterwards.

The adjoint of `h[k] += w` must read that of `h[k]`, and not take it and put it back. A region that
has any other shared update runs in order, where an atomic is a load and a store like any other.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import cast

from treadle.compiler.ir.nodes import (
    TOTAL,
    Accumulate,
    Atomic,
    Block,
    Constant,
    Effect,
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
from treadle.compiler.ir.traversal import definitions, free_values, regions, uses, walk
from treadle.compiler.ir.types import UINT8
from treadle.compiler.passes.autodiff import snapshots
from treadle.compiler.passes.autodiff.activity import FROZEN, SLOPED, between, find_users
from treadle.compiler.passes.autodiff.copying import pruned, rewritten
from treadle.compiler.passes.autodiff.host import Extent, Surroundings, refuse
from treadle.compiler.passes.autodiff.markers import (
    DERIVED,
    EXCHANGE,
    EXTENT,
    RULE,
    opening,
    without_rule,
)
from treadle.compiler.passes.autodiff.pointers import Pointers, is_contained, never_equal
from treadle.compiler.passes.autodiff.structure import structured
from treadle.compiler.passes.dce import eliminate_dead_statements
from treadle.compiler.passes.host_builder import HostBuilder
from treadle.compiler.passes.integers.legalise import legalise_integers
from treadle.compiler.passes.parallel_regions import as_nest, inputs_of
from treadle.compiler.passes.races.regions import UsersRegion
from treadle.compiler.passes.races.resolve import Launch, resolve_races
from treadle.compiler.passes.races.shadows import moved, only_uses
from treadle.compiler.passes.races.views import View, overlap, span
from treadle.compiler.passes.simplify import simplify
from treadle.compiler.requests import ITEMS, KERNEL, USERS, VIEW
from treadle.tuples import NamedTuple

_BY_ANY_ITEM = ("barrier", "shuffle", "ballot", "print", "ptx", "intrinsic", EXCHANGE, EXTENT)


class Parallel(NamedTuple):
    """A parallel region, taken apart."""

    opening: Effect
    views: list[Effect]
    body: Region

    @classmethod
    def of(cls, block: Block) -> "Parallel":
        first, *rest = block.region.body
        assert isinstance(first, Effect)
        views = [s for s in rest if isinstance(s, Effect) and s.operation == VIEW]
        return cls(first, views, Region(rest[len(views) :], block.region.yields))

    @property
    def traits(self) -> list[str]:
        return str(self.opening.detail).split()


def with_sums(
    around: Surroundings,
    region: Region,
    pointers: Pointers,
    may_be_shared: Callable[[Operand], bool],
) -> Region:
    """Needs `structured`. A store of an element's old value plus a term becomes an `Accumulate`."""
    live = pruned(around, region)
    counts, lets = Counter(uses(live)), definitions(region)
    new: dict[Statement, Sequence[Statement]] = {}

    def load_behind(value: Operand, loads: dict[Operand, Load]) -> Load | None:
        if counts[value] != 1 or value in loads:
            return loads.get(value) if counts[value] == 1 else None
        let = lets.get(value)
        terms = {"add": 2, "sub": 1, "convert": 1}.get(let.operation, 0) if let else 0
        found = (load_behind(each, loads) for each in (let.arguments[:terms] if let else ()))
        return next(filter(None, found), None)

    def visit(region: Region) -> None:
        loads: list[Load] = []
        for s in region.body:
            if isinstance(s, Load) and s.results[0].type.is_float:
                loads.append(s)
            elif isinstance(s, Store):
                own: dict[Operand, Load] = {
                    each.results[0]: each for each in loads if each.address == s.address
                }
                if may_be_shared(s.address.pointer) and (load := load_behind(s.value, own)):
                    type = s.value.type
                    new[load] = (Let(load.results[0], "convert", (constant(type, -0.0),), s.at),)
                    new[s] = (Accumulate(Value(type), "add", s.address, (s.value,), s.at),)
                loads = [
                    each
                    for each in loads
                    if is_beside(each, s)
                    or not pointers.meet(each.address.pointer, s.address.pointer)
                ]
            elif regions(s) or isinstance(s, Atomic | Effect):
                inside = walk(Region((s,), None))
                loads *= not any(isinstance(each, Store | Atomic | Effect) for each in inside)
                for inner in regions(s):
                    visit(inner)

    visit(region)
    return rewritten(region, new.get) if new else region


def is_beside(first: Load | Store, second: Load | Store) -> bool:
    ours, theirs = first.address, second.address
    if (ours.pointer, ours.strides) != (theirs.pointer, theirs.strides):
        return False
    differing = [
        pair for pair in zip(ours.indices, theirs.indices, strict=True) if pair[0] != pair[1]
    ]
    return len(differing) == 1 and all(isinstance(each, Constant) for each in differing[0])


def summed(
    around: Surroundings, body: Region, are_apart: Callable[[Operand, Operand], bool]
) -> Region:
    """`with_sums` for a user's region, but for the arrays that it also reads plainly."""
    spaces: dict[Operand, str] = {buffer.pointer: buffer.space for buffer in around.own}
    pointers = Pointers(body, spaces, are_apart)

    def is_public(pointer: Operand) -> bool:
        return all(spaces.get(root) != "private" for root in pointers.roots(pointer))

    trial = with_sums(around, body, pointers, is_public)
    read = {s.address.pointer for s in walk(trial) if isinstance(s, Load)}

    def is_only_summed(pointer: Operand) -> bool:
        if all(spaces.get(root) == "shared" for root in pointers.roots(pointer)):
            return True
        return is_public(pointer) and not any(pointers.meet(pointer, other) for other in read)

    return body if trial is body else with_sums(around, body, pointers, is_only_summed)


def in_order_where_needed(
    around: Surroundings,
    region: Region,
    seeds: Iterable[Operand],
    outputs: Iterable[Operand],
) -> Region:
    """Host code in which no atomic is left that has no derivative."""
    pointers = Pointers(region, {buffer.pointer for buffer in around.own}, around.are_apart)
    active = between(find_users(region, pointers), seeds, outputs)
    are_apart = never_equal(region, pointers)
    pinned = {buffer.capacity for buffer in around.own if buffer.capacity}

    def change(s: Statement) -> Sequence[Statement] | None:
        if isinstance(s, Atomic):
            return _in_steps(around, s) if s.address.pointer in active else (s,)
        if isinstance(s, Block) and opening(s, RULE):
            return (s,)
        if not (isinstance(s, Block) and opening(s, ITEMS)):
            return None
        parallel, writes = (
            Parallel.of(s),
            (w for w in walk(s.region) if isinstance(w, Store | Atomic)),
        )
        if not any(write.address.pointer in active for write in writes):
            return (s,)
        body = structured(parallel.body, pinned)
        body = summed(around, body, are_apart) if USERS in parallel.traits else body
        if not _needs_order(around, parallel._replace(body=body), pointers, active, are_apart):
            return (s,)
        builder = HostBuilder(around.host.sites)
        builder.at = s.at
        if KERNEL in parallel.traits:
            inner = Pointers(body, pointers.own, are_apart)
            if copied := _with_inputs_copied(builder, parallel, inner):
                region = Region((parallel.opening, *copied.body), copied.yields)
                return (*builder.body, *(change(replace(s, region=region)) or ()))
        if inputs_of(parallel.opening)[1] is not None:
            remedy = (
                "With groups, items may share only sums: `+=` or `tr.atomic_add`, with no result."
            )
            refuse(around.host, s.at, "the updates that this kernel's items share", remedy)
        return (*builder.body, as_nest(parallel.opening, rewritten(parallel.body, change)))

    return rewritten(region, change)


def _with_inputs_copied(builder: HostBuilder, parallel: Parallel, inner: Pointers) -> Region | None:
    """A kernel reads an input as it was before the launch, even where an output overlaps it.

    It gives the views and the body, if there is such an input.
    """
    let, body, views = builder.let, parallel.body, [*map(View.of, parallel.views)]
    written = {root for _, pointer in inner.writes for root in inner.roots(pointer)}
    copies: dict[Operand, tuple[Operand, Operand]] = {}
    for pointer in (p for p in inner.outer if p not in written and inner.writes_to(p)):
        ours = [view for view in views if view.pointer is pointer]
        if not ours:
            continue
        unit = snapshots.unit_of(inner, pointer)
        is_uniform = unit != UINT8 or ours[0].item_size == integer(1)
        if is_uniform and only_uses(body, pointer, bool) and not inner.is_reloaded(pointer):
            low, high = span(builder, ours)
            high = let("select", overlap(builder, ours, ours), high, low)  # It may be empty.
            copy = snapshots.copy(builder, pointer, Extent(low, high), unit, integer(0))
            copies[pointer] = copy, let("neg", low)
            body = moved(body, pointer, *copies[pointer])
            continue
        for out in (view for view in views if view.pointer in written):
            message = f"cannot differentiate a launch whose `{out.name}` overlaps another array"
            builder.check(let("not", overlap(builder, [out], ours)), "ValueError", message)

    def of_copy(view: Effect) -> Effect:
        pointer, size, offset, *axes = view.arguments
        copy, shift = copies.get(pointer, (pointer, integer(0)))
        return replace(view, arguments=(copy, size, let("add", offset, shift), *axes))

    return Region((*map(of_copy, parallel.views), *body.body), body.yields) if copies else None


def _needs_order(
    around: Surroundings,
    parallel: Parallel,
    outer: Pointers,
    active: Collection[Operand],
    are_apart: Callable[[Operand, Operand], bool],
) -> bool:
    body, born = parallel.body, parallel.opening.results[0].serial
    spaces: dict[Operand, str] = {buffer.pointer: buffer.space for buffer in around.host.buffers}
    inside, used, own = list(walk(body)), set(uses(body)), Pointers(body, spaces, are_apart)
    for pointer in (each for each in free_values(body) if each.type.kind == "p"):
        if any(root in spaces and cast(Value, root).serial < born for root in outer.roots(pointer)):
            return True
    loads = [
        s
        for s in inside
        if isinstance(s, Load) and not own.roots(s.address.pointer) <= spaces.keys()
    ]
    for s in inside:
        if isinstance(s, Effect) and s.operation not in (*_BY_ANY_ITEM, RULE, DERIVED):
            return True
        if isinstance(s, Load | Store) and is_contained(s):
            reached = (
                s.address.pointer,
                *(v for v in getattr(s, "results", ()) if v.type.kind == "p"),
            )
            if any(each in active or outer.writes_to(each) for each in reached):
                return True
        if isinstance(s, Atomic) and s.address.sharing != TOTAL:
            if s.result in used or any(
                own.meet(s.address.pointer, n.address.pointer) for n in loads
            ):
                return True
        if isinstance(s, Atomic) and s.operation != "add" and s.address.pointer in active:
            return True
    return USERS in parallel.traits and _has_shared_update(around, parallel, own, spaces)


def unmarked(s: Statement) -> Sequence[Statement] | None:
    """For `rewritten`, if other passes are to see the code."""
    if isinstance(s, Let) and s.operation in (FROZEN, SLOPED):
        return (Let(s.result, "convert", s.arguments[:1], s.at),)
    return without_rule(s) if isinstance(s, Block) and opening(s, RULE) else None


def _has_shared_update(
    around: Surroundings, parallel: Parallel, own: Pointers, spaces: dict[Operand, str]
) -> bool:
    """Whether the analysis of races would make a store atomic."""
    plain = [s for s in own.places if isinstance(s, Load | Store) and s.address.sharing != "owned"]
    public = [
        s for s in plain if any(spaces.get(r) != "private" for r in own.roots(s.address.pointer))
    ]
    stored, loaded = (
        {s.address.pointer for s in public if type(s) is kind} for kind in (Store, Load)
    )
    if not any(own.meet(first, second) for first in stored for second in loaded):
        return False

    sites, views = around.host.sites, [*map(View.of, parallel.views)]
    region = UsersRegion(
        around.as_kernel(), {}, parallel.opening, rewritten(parallel.body, unmarked), views
    )
    kernel = eliminate_dead_statements(simplify(legalise_integers(region.kernel, sites)))
    resolved = resolve_races(
        kernel, Launch(lambda _: None, lambda _: (), region.name, False, False), sites
    )
    return any(excuse[-1] == "updates" for excuse in resolved.excuses)


def _in_steps(around: Surroundings, atomic: Atomic) -> Sequence[Statement]:
    builder, place = HostBuilder(around.host.sites), atomic.address._replace(sharing="")
    let, old, operation, new = builder.let, atomic.result, atomic.operation, atomic.arguments[-1]
    builder.at = atomic.at
    builder.body.append(Load((old,), place, atomic.at))
    if operation == "complex_mul":
        refuse(around.host, atomic.at, "a complex product that items share", "Use `np.prod`.")
    if operation == "cas":
        new = let("select", let("eq", old, atomic.arguments[0]), new, old)
    elif operation in ("least", "greatest"):
        new = let(
            "select",
            let("ne", new, new),
            new,
            let("min" if operation == "least" else "max", old, new),
        )
    elif operation in ("min", "max"):
        new = let("select", let("ne", old, old), new, let(operation, old, new))
    elif operation != "swap":
        new = let(operation, old, new)
    builder.store(place, new)
    return builder.body
