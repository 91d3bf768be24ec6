"""Chooses how the reverse of a loop comes by the values of each iteration."""

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import cast

from treadle.compiler.ir.builder import Builder
from treadle.compiler.ir.nodes import (
    Atomic,
    Block,
    Constant,
    Effect,
    For,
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
from treadle.compiler.ir.traversal import defined_in, definitions, free_values, source_of, walk
from treadle.compiler.ir.types import POINTER
from treadle.compiler.passes.autodiff import replay
from treadle.compiler.passes.autodiff.checkpoints import Checkpointed
from treadle.compiler.passes.autodiff.copying import cloned, pruned
from treadle.compiler.passes.autodiff.markers import DERIVED, RULE, is_opaque
from treadle.compiler.passes.autodiff.pointers import is_contained
from treadle.compiler.passes.autodiff.repeats import Repeat, as_repeat
from treadle.compiler.passes.autodiff.reruns import state_of
from treadle.compiler.passes.autodiff.reverse_mode import Reversal
from treadle.compiler.passes.autodiff.sweeps import Backward
from treadle.compiler.passes.autodiff.tapes import (
    HeapTape,
    PrivateTape,
    Reader,
    Slots,
    run_backward,
)

# A tape of up to so many records lies in ordinary private memory.
_FIXED_RECORDS = 1024


@contextlib.contextmanager
def enter(reversal: Reversal, block: Block, loop: Repeat) -> Iterator[None]:
    """While its mirror is built. That of a loop which runs again sees one iteration alone."""
    before = reversal.replayed, reversal.dropped
    if not reversal.setting.on_host and (local := _local_memory(reversal, block, loop)) is not None:
        writes = [s for s in walk(loop.body) if isinstance(s, Store | Atomic)]
        own = {s for s in writes if reversal.pointers.roots(s.address.pointer) <= local}
        adjoints = {*reversal.handles.of.values()}
        unread = {s for s in own if s.address.pointer in adjoints}
        reversal.sweep.plans[block] = replay.Replayed({*unread, *reversal.dropped})
        reversal.replayed, reversal.dropped = block.region.body[0], {*writes} - own
    yield
    reversal.replayed, reversal.dropped = before


def _local_memory(reversal: Reversal, block: Block, loop: Repeat) -> set[Operand] | None:
    """The buffers that last for one iteration. None if another is read and then changed."""
    pointers, node = reversal.pointers, block.region.body[0]
    born = min(value.serial for value in defined_in(block) if isinstance(value, Value))
    local = {each for each in reversal.around.temporary if cast(Value, each).serial > born}
    for s, place in pointers.places.items():
        if isinstance(s, Load | Store | Atomic) and node not in place.loops:
            local -= pointers.roots(s.address.pointer)
    lasting = (*loop.carried, *loop.results, *reversal.outputs)
    for pointer in (v for v in lasting if v.type == POINTER):
        local -= pointers.roots(pointer)
    local |= {handle for pointer, handle in reversal.handles.of.items() if pointer in local}
    used = {*free_values(loop.body)} | {
        each for s in walk(loop.body) for each in getattr(s, "arguments", ())
    }
    for s in walk(loop.body):
        if isinstance(s, Effect) and s.operation not in ("print", RULE, DERIVED):
            return None
        if isinstance(s, Atomic) and s.result in used:
            return None
        if isinstance(s, Load) and s not in reversal.setting.instead:
            if not (pointers.roots(s.address.pointer) <= local or reversal.is_stable(s)):
                return None
    return local


def pull(
    reversal: Reversal, block: Block, loop: Repeat, backward: Backward, only_sums: bool
) -> Sequence[Operand]:
    """Append the mirror. `only_sums` says that it hands on nothing but sums over the iterations."""
    builder, sweep, around = reversal.builder, reversal.sweep, reversal.around
    in_any_order = only_sums and _commutes(reversal, block, loop)
    if reversal.replayed is block.region.body[0]:
        return _by_replay(reversal, loop, backward, in_any_order)
    backward.region, saved = sweep.recovered(loop.body, backward.region, loop.carried)
    span = integer(0), loop.trips(builder)
    read: Reader = lambda _: ()  # noqa: E731
    if saved and reversal.setting.on_host:
        sweep.held.update(r for v in saved if v.type == POINTER for r in _roots(reversal, v))
        if plan := _checkpointed(reversal, block, loop, saved):
            sweep.plans[block] = plan
            sweep.extra[block] += plan.defined
            return plan.pull(loop, backward)
        sweep.plans[block] = heap = HeapTape(builder, saved, around.depth)
        sweep.extra[block].append(heap.tape)
        read = functools.partial(heap.records.read, heap.tape)
    elif saved:
        around_it = _loops_of_sweep(reversal)
        make = functools.partial(_slots, reversal, saved)
        bound = _bound(reversal, [*around_it, loop]) or reversal.setting.most_turns
        tape = PrivateTape(around, make, bound, reversal.dropped)
        sweep.plans[block] = tape
        sweep.counted.add(tape)
        sweep.extra[block].append(tape.end)
        first = builder.let("sub", tape.end, span[1]) if around_it else integer(0)
        read = functools.partial(tape.read, first)
    return run_backward(
        builder, loop, backward, span, backward.initial, (saved, read), in_any_order
    )


def _checkpointed(
    reversal: Reversal, block: Block, loop: Repeat, saved: Sequence[Value]
) -> Checkpointed | None:
    """A loop within one expression is taken to be short, as is one of numbers within another."""
    inside = list(walk(loop.body))
    is_inner = any(scope.loop for scope in reversal.memory.scopes)
    if {*reversal.around.outer_modes} - {"forward"} or all(s.at == loop.at for s in inside):
        return None
    if is_inner and not any(isinstance(s, Loop) or is_opaque(s) for s in inside):
        return None
    known = reversal.pointers, reversal.handles
    state = state_of(block, loop, *known, reversal.setting.is_exposed)
    return state and Checkpointed(reversal.around, reversal.sweep, saved, *known[::-1], loop, state)


def _commutes(reversal: Reversal, block: Block, loop: Repeat) -> bool:
    """Whether no iteration changes the adjoint of an element that another reads."""
    pointers, node, inside = reversal.pointers, block.region.body[0], list(walk(loop.body))
    if any(isinstance(s, Effect) or is_contained(s) for s in inside):
        return False
    lets = definitions(loop.body)
    for s in inside:
        if not isinstance(s, Load | Store | Atomic) or s.address.pointer not in reversal.active:
            continue
        if reversal.replayed is node and s not in reversal.dropped and not isinstance(s, Load):
            continue  # It is to memory of that iteration.
        rivals = [
            w for w, _ in pointers.writes_to(s.address.pointer) if node in pointers.places[w].loops
        ]
        if isinstance(s, Load):
            if any(reversal.replayed is not node or w in reversal.dropped for w in rivals):
                return False
        elif isinstance(s, Store) and not (rivals == [s] and follows_counter(s, node, lets)):
            return False
    return True


def follows_counter(store: Store, loop: Statement, lets: Mapping[Operand, Let]) -> bool:
    """Whether each iteration stores to an element of its own."""
    if not (isinstance(loop, For) and isinstance(loop.start, Constant)):
        return False
    subscripts = {source_of(index, lets) for index in store.address.indices}
    rises = loop.start.value >= 0 < cast(Constant, loop.step).value
    return rises and subscripts & defined_in(loop) == {loop.counter}


def _loops_of_sweep(reversal: Reversal) -> list[Repeat]:
    """Those around the present statement, within the innermost that runs again."""
    found = []
    for block in (scope.loop for scope in reversed(reversal.memory.scopes) if scope.loop):
        if block.region.body[0] is reversal.replayed:
            break
        found.append(cast(Repeat, as_repeat(block)))
    return found


def _bound(reversal: Reversal, loops: Sequence[Repeat]) -> int | None:
    scratch = Builder(reversal.host.sites)
    trips = [loop.stop and loop._replace(leaves=None).trips(scratch) for loop in loops]
    known = [int(each.value) for each in trips if isinstance(each, Constant)]
    total = math.prod(max(count, 1) for count in known)
    return total if len(known) == len(trips) and total <= _FIXED_RECORDS else None


def _slots(reversal: Reversal, values: Sequence[Value], count: int | Value) -> Slots:
    private = functools.partial(reversal.around.private, count=count, group=reversal.setting.group)
    return Slots.make(reversal.builder, values, private, functools.partial(_roots, reversal))


def _roots(reversal: Reversal, saved: Value) -> frozenset[Operand]:
    return reversal.pointers.roots(reversal.sweep.origin(saved))


def _by_replay(
    reversal: Reversal, loop: Repeat, backward: Backward, in_any_order: bool
) -> Sequence[Operand]:
    builder, sweep, around = reversal.builder, reversal.sweep, reversal.around
    before = sweep.cursors, sweep.is_rerun
    sweep.cursors, sweep.is_rerun = {}, True
    ahead = Region(builder.collected(lambda: sweep.emit(loop.body.body, reversal.dropped)), ())
    sweep.cursors, sweep.is_rerun = before
    writes = [s for s in walk(ahead) if isinstance(s, Store | Atomic)]
    inner = {root for s in writes for root in reversal.pointers.roots(s.address.pointer)}
    known = set(reversal.pointers.own)
    buffers = {b.pointer for b in around.own if b.pointer in inner or b.pointer not in known}
    prune = functools.partial(pruned, around, buffers=buffers)
    kept = {b.pointer for b in around.own} - buffers

    def closed(region: Region) -> Region:
        return cloned(around, region, kept=kept)

    whole = Region((*ahead.body, *backward.region.body), backward.region.yields)
    if in_any_order:
        region, state = replay.with_state(loop, whole, (), prune)
        backward.region = closed(region)
        return replay.in_one_pass(builder, loop, backward, state)
    backward.region = closed(prune(whole))
    needed = [value for value in free_values(backward.region) if value in loop.carried]
    if not needed:
        span = integer(0), loop.trips(builder)
        return run_backward(builder, loop, backward, span, backward.initial, ((), lambda _: ()))
    plain = sweep.plain(Region(loop.body.body, ()), True, reversal.dropped)
    region, state = replay.with_state(loop, plain, needed, prune)
    first = [loop.initial[loop.carried.index(value)] for value in state]
    advance = Backward(state, first, closed(region))
    return replay.by_levels(
        builder, loop, backward, advance, functools.partial(_slots, reversal, state)
    )
