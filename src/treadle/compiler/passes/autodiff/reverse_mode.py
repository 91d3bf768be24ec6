"""Reverse mode, as the transposition of each statement's linearisation, from last to first.

Each construct has a mirror in the reverse sweep. A mirror computes again the values that it needs,
if they are pure or come from memory that nothing overwrites, and has the forward sweep save the
others. So the reverse sweep never changes the function's own memory.

The same pass serves host code and one item. The first runs the second on each parallel region.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from treadle.compiler.ir.nodes import (
    FALSE,
    TRUE,
    Accumulate,
    Address,
    Atomic,
    Block,
    Effect,
    If,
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
from treadle.compiler.ir.totals import total_type
from treadle.compiler.ir.traversal import (
    definitions,
    free_values,
    operands,
    reachable,
    regions,
    results,
    substituted,
    walk,
)
from treadle.compiler.ir.types import FLOAT64, POINTER, UINT32, Type
from treadle.compiler.passes.autodiff.activity import between, find_users
from treadle.compiler.passes.autodiff.adjoints import Adjoint, Adjoints, Transposer
from treadle.compiler.passes.autodiff.handles import NULL, Handles
from treadle.compiler.passes.autodiff.hazards import Hazards
from treadle.compiler.passes.autodiff.host import Relocation, Surroundings, refuse
from treadle.compiler.passes.autodiff.markers import EXCHANGE, EXTENT, RULE, opening
from treadle.compiler.passes.autodiff.outside import refuse_bits, refuse_what_is_lost
from treadle.compiler.passes.autodiff.pointers import Pointers, is_contained
from treadle.compiler.passes.autodiff.repeats import Repeat, as_repeat, repeat
from treadle.compiler.passes.autodiff.shadows import Memory
from treadle.compiler.passes.autodiff.structure import is_guard
from treadle.compiler.passes.autodiff.sweeps import Backward, Sweep
from treadle.compiler.passes.host_builder import HostBuilder
from treadle.compiler.requests import ALLOCATE, ITEMS
from treadle.language.groups import SUBGROUP_SIZE
from treadle.tuples import NamedTuple


class Setting(NamedTuple):
    """Where the code runs, and what is known of its memory from outside."""

    on_host: bool
    are_apart: Callable[[Operand, Operand], bool]
    shadows: Mapping[Operand, Operand]  # for one item: the pointers to adjoints
    elsewhere: Mapping[Operand, Relocation] = {}  # those with another layout
    is_exposed: bool = False  # whether it may change before the reverse sweep
    group: tuple[int, ...] | None = None
    instead: Mapping[Statement, Sequence[Statement]] = {}  # as in `Sweep`
    first_stores: Collection[Statement] = ()  # nothing earlier has written their elements
    shared_stores: Collection[Statement] = ()  # other items may store to the same
    most_turns: Value | None = None  # of an item's loops, if its launch has to count them


class Constructs(NamedTuple):
    """What reverses a loop, and a parallel region."""

    loop: Callable[["Reversal", Block, Repeat, Backward, bool], Sequence[Operand]]
    enter: Callable[["Reversal", Block, Repeat], contextlib.AbstractContextManager[None]]
    region: Callable[["Reversal", Block], None]


class _Pending(NamedTuple):
    """Stands for the adjoint of an element that a loop reads again and again."""

    address: Address
    type: Type
    loop: Statement
    is_certain: bool  # whether it does read it, so that the address is good


class Reversal:
    """Needs `structured`. Build the reverse sweep first, since the forward one serves it."""

    def __init__(
        self,
        around: Surroundings,
        region: Region,
        ends: tuple[Iterable[Operand], Iterable[Operand]],
        setting: Setting,
        constructs: Constructs,
    ) -> None:
        """`ends` are what it is differentiated by, and what is differentiated."""
        self.around, self.setting, self.constructs = around, setting, constructs
        self.host, self.builder = around.host, HostBuilder(around.host.sites)
        pointers = self._analysed(region)
        users = find_users(region, pointers)
        self.outputs = [*ends[1]]
        self.active = between(users, ends[0], self.outputs)
        refuse_bits(around, region, reachable(ends[0], users))
        refuse_what_is_lost(around, pointers, self.active)
        numbers = {
            v: [u for u in each if u.type != POINTER]
            for v, each in users.items()
            if v.type != POINTER
        }
        hazards = Hazards(region, numbers, self.active, self.host.derivative_order > 0)
        self.transposer = Transposer(self.host, self.builder, hazards, self.active)
        moved = {*setting.elsewhere}  # A derivative within gives these other names.
        for let in walk(region) if moved else ():
            if isinstance(let, Let) and let.operation == "convert" and let.arguments[0] in moved:
                moved.add(let.result)
        self.handles = Handles(
            around, pointers, self.active - moved, setting.shadows, setting.on_host
        )
        self.region = self.handles.threaded(region)
        self.pointers = self._analysed(self.region)
        self.replayed: Statement | None = None  # the loop that is being run again, if any
        self.dropped: Collection[Statement] = ()  # its stores that are left out then
        self.sweep = Sweep(
            self.builder, around, setting.instead, self.is_stable, not setting.on_host
        )
        self.memory = Memory(
            self.host, self.builder, self.handles, self.pointers, self.active, setting.on_host
        )
        self.lets = definitions(self.region) if setting.on_host else {}
        self.are_apart = setting.are_apart  # Host code's also answers for its own pointers.

    def _analysed(self, region: Region) -> Pointers:
        shadows, apart = set(self.setting.shadows.values()), self.setting.are_apart
        own = {buffer.pointer for buffer in self.around.own}
        return Pointers(region, own, lambda *pair: not shadows.isdisjoint(pair) or apart(*pair))

    def is_overwritten(self, reader: Statement, pointer: Operand) -> bool:
        if self.setting.is_exposed and self.pointers.is_outside(pointer):
            return True
        return self.pointers.is_overwritten(reader, pointer, self.replayed, self.setting.instead)

    def is_stable(self, load: Load) -> bool:
        return not (is_contained(load) or self.is_overwritten(load, load.address.pointer))

    def take(self, adjoints: Adjoints, value: Operand) -> Adjoint | None:
        """The whole adjoint of a value of the present scope."""
        if place := self.memory.scopes[-1].totals.pop(value, None):
            total = self.builder.total(place, total_type(value.type, self.around.has_float64))
            total = self.builder.let("convert", total, type=value.type)
            self.transposer.add(adjoints, value, Adjoint(total))
        return adjoints.pop(value, None)

    def taken(self, adjoints: Adjoints, value: Operand) -> Operand:
        """The same as a number."""
        found = self.take(adjoints, value)
        return self.transposer.cleaned(found) if found else constant(value.type, 0)

    def pull(self, region: Region, adjoints: Adjoints) -> None:
        for s in reversed(region.body):
            if isinstance(s, Let):
                if s.result in self.active and (found := self.take(adjoints, s.result)):
                    self.builder.at = s.at
                    self.transposer.pull(s, found, adjoints)
            elif not is_guard(s):
                self.builder.at = s.at
                self._statement(s, adjoints)

    def _statement(self, s: Statement, adjoints: Adjoints) -> None:
        match s:
            case Load((result,)) if found := self.take(adjoints, result):
                self._load(s, found, adjoints)
            case Store(address, value) if address.pointer in self.active and value.type.is_float:
                self._store(s, adjoints)
            case Atomic(result, _, address) if (
                address.pointer in self.active and result.type.is_float
            ):
                self._atomic(s, adjoints)
            case Effect(_, "barrier"):
                self.builder.body.append(Effect((), "barrier", (), s.at))
            case Effect(given, operation, arguments) if operation in (ALLOCATE, EXTENT):
                pointer = (*given, *arguments)[0]
                if (
                    not isinstance(self.pointers.makers.get(pointer), Load)
                    or pointer in self.pointers.foreign
                ):
                    self.memory.release(pointer)
            case Effect((result,), operation) if operation == EXCHANGE and result in self.active:
                self._exchange(s, self.taken(adjoints, result), adjoints)
            case If():
                self._branch(s, adjoints)
            case Block() if loop := as_repeat(s):
                self._loop(s, loop, adjoints)
            case Block() if opening(s, ITEMS):
                self.constructs.region(self, s)
            case Block() if rule := opening(s, RULE):
                self._rule(s, rule, adjoints)

    def _place(self, access: Load | Store | Atomic | _Pending) -> Address:
        """That of the adjoint."""
        address, handles = access.address, self.handles
        if not isinstance(access, _Pending) and access in handles.sums:
            return handles.sum_records(self.builder).places(handles.all_sums, handles.sums[access])[
                0
            ]
        if moved := self.setting.elsewhere.get(handles.base(address.pointer)):
            return moved(self.builder, address)
        return address._replace(pointer=self.memory.shadow(address.pointer), sharing="owned")

    def _accumulate(self, access: Load | _Pending, term: Operand) -> None:
        builder, place = self.builder, self._place(access)
        spaces: dict[Operand, str] = {buffer.pointer: buffer.space for buffer in self.host.buffers}
        roots = self.pointers.roots(place.pointer)
        if self.setting.on_host or all(spaces.get(root) == "private" for root in roots):
            type = FLOAT64 if access in self.handles.sums else term.type
            old, new = builder.load(place, type), builder.let("convert", term, type=type)
            builder.store(place, self.transposer.compute("add", old, new))
        else:
            builder.body.append(Accumulate(Value(term.type), "add", place, (term,), builder.at))

    def _load(self, load: Load, adjoint: Adjoint, adjoints: Adjoints) -> None:
        """Within a loop that leaves the element alone, its adjoint is summed in a variable."""
        parts, target, is_certain = operands(load), None, True
        for number in reversed(range(len(self.memory.scopes))) if not is_contained(load) else ():
            scope = self.memory.scopes[number]
            node = scope.loop and scope.loop.region.body[0]
            if not scope.defined.isdisjoint(parts):
                break
            if node is None:
                is_certain = False
            elif self.pointers.is_written_in(node, load.address.pointer):
                break
            elif is_certain or not self.host.derivative_order:
                target = _Pending(load.address, adjoint.value.type, node, is_certain)
        if target:
            self.transposer.add(adjoints, target, adjoint)
        else:
            self._accumulate(load, self.transposer.cleaned(adjoint))

    def _store(self, store: Store, adjoints: Adjoints) -> None:
        builder, value = self.builder, store.value
        if store in self.setting.first_stores and value not in self.active:
            return
        place, type = self._place(store), FLOAT64 if store in self.handles.sums else value.type
        if store in self.setting.shared_stores:
            found = Value(type)
            builder.body.append(Atomic(found, "swap", place, (constant(type, 0),), store.at))
        else:
            found = builder.load(place, type)
            if store not in self.setting.first_stores:
                builder.store(place, constant(type, 0))
        self.transposer.give(
            adjoints, value, Adjoint(builder.let("convert", found, type=value.type))
        )

    def _atomic(self, atomic: Atomic, adjoints: Adjoints) -> None:
        if atomic.operation != "add" or atomic.result in self.active:
            remedy = "Here only a sum can be atomic, and its old value must go unused."
            refuse(self.host, atomic.at, "this atomic operation", remedy)
        if (term := atomic.arguments[0]) in self.active:
            self.transposer.give(
                adjoints, term, Adjoint(self.builder.load(self._place(atomic), term.type))
            )

    def _exchange(self, shuffle: Effect, adjoint: Operand, adjoints: Adjoints) -> None:
        """Each lane adds up the adjoints of those that have read it."""
        builder, let, (value, source) = self.builder, self.builder.let, shuffle.arguments
        linear = self.around.as_kernel().linear_index
        position = let("and", linear, integer(SUBGROUP_SIZE - 1))
        lanes = let(
            "sub", integer(math.prod(self.setting.group or ())), let("sub", linear, position)
        )
        own, zero = let("convert", position, type=UINT32), constant(value.type, 0)

        def ask(lane: Value, totals: Sequence[Operand]) -> Sequence[Operand]:
            other, term, wanted = (
                let("convert", lane, type=UINT32),
                Value(value.type),
                Value(UINT32),
            )
            builder.body.append(Effect((term,), EXCHANGE, (adjoint, other), shuffle.at))
            builder.body.append(Effect((wanted,), "shuffle", (source, other), shuffle.at))
            has_read = let("and", let("eq", wanted, own), let("lt", lane, lanes))
            return (let("add", totals[0], let("select", has_read, term, zero)),)

        (total,) = repeat(builder, (integer(0), integer(SUBGROUP_SIZE)), (zero,), ask)
        self.transposer.give(adjoints, value, Adjoint(total))

    def _rule(self, block: Block, rule: Effect, adjoints: Adjoints) -> None:
        if rule.detail != str(self.around.depth) or self.active.isdisjoint(block.results):
            return
        given = [
            (self.memory.shadow(each) if each in self.active else NULL)
            if each.type == POINTER
            else (constant(each.type, 0) if n < len(rule.arguments) else self.taken(adjoints, each))
            for n, each in enumerate((*rule.arguments, *block.results))
        ]
        known = dict(zip((*rule.arguments, *block.results), given, strict=True))
        given += [TRUE if each in self.active else FALSE for each in rule.arguments]
        names = dict[Operand, Operand](zip(rule.results, given, strict=True))
        *code, last = substituted(
            Region(block.region.body[1:], ()), names | self._saved_for(block)
        ).body
        self.builder.body += code
        for argument, found in zip(rule.arguments, operands(last), strict=True):
            self.transposer.give(adjoints, argument, Adjoint(found))
        for result, captured in zip(block.results, block.region.yields or (), strict=True):
            self.transposer.give(adjoints, captured, Adjoint(known[result]))

    def _saved_for(self, rule: Block) -> dict[Operand, Operand]:
        """Copies of the arrays that a rule reads, if they will be overwritten."""
        free = (p for p in free_values(Region(rule.region.body[1:], ())) if p.type == POINTER)
        read = [
            p for p in free if p not in results(rule.region.body[0]) and self._is_older(p, rule)
        ]
        changed = [p for p in read if self.is_overwritten(rule.region.body[-1], p)]
        if not changed:
            return {}
        ahead = self.builder.nested(functools.partial(self.memory.copies, changed))
        self.sweep.primals[rule] = (*ahead.body, *self.sweep.plain(Region((rule,), ()), False).body)
        self.sweep.extra[rule] += [each for each in ahead.yields or () if isinstance(each, Value)]
        return dict(zip(changed, ahead.yields or (), strict=True))

    def _is_older(self, pointer: Operand, rule: Block) -> bool:
        """Than the rule's own code, whose buffers are not."""
        places = self.pointers.places
        return (
            any(places[s].time < places[rule].time for s, _ in self.pointers.writes_to(pointer))
            or pointer not in self.pointers.own
        )

    def _branch(self, branch: If, adjoints: Adjoints) -> None:
        builder, transposer = self.builder, self.transposer
        incoming = [self.take(adjoints, result) for result in branch.results]
        found: list[dict[object, Operand]] = []

        def mirror(arm: Region) -> Sequence[Operand]:
            own: Adjoints = {}
            with self.memory.mirroring(arm):
                for value, adjoint in zip(arm.yields or (), incoming, strict=False):
                    if adjoint:
                        transposer.give(own, value, adjoint)
                self.pull(arm, own)
            found.append({key: transposer.cleaned(adjoint) for key, adjoint in own.items()})
            return ()

        bodies = [builder.nested(functools.partial(mirror, arm)).body for arm in regions(branch)]
        joined: dict[object, Value] = {}
        for key, value in (found[0] | found[1]).items():
            if found[0].get(key) != found[1].get(key):
                joined[key] = Value(value.type)
        arms = []
        for number, (body, own) in enumerate(zip(bodies, found, strict=True)):
            yields = tuple(own.get(key) or constant(v.type, 0) for key, v in joined.items())
            arms.append(self.sweep.export(branch, number, Region(body, yields)))
        if joined or any(arm.body for arm in arms):
            builder.body.append(
                If(tuple(joined.values()), branch.condition, arms[0], arms[1], branch.at)
            )
        for key, value in (found[0] | found[1]).items():
            transposer.add(adjoints, key, Adjoint(joined.get(key, value)))

    def _loop(self, block: Block, loop: Repeat, adjoints: Adjoints) -> None:
        builder, transposer, node = self.builder, self.transposer, block.region.body[0]
        numbers = [
            n
            for n, v in enumerate(loop.results)
            if v.type.is_float and {v, loop.carried[n]} & self.active
        ]
        initial = [self.taken(adjoints, loop.results[n]) for n in numbers]
        variables = [Value(each.type) for each in initial]
        sums: dict[object, Value] = {}

        def mirror() -> Sequence[Operand]:
            own: Adjoints = {}
            with self.memory.mirroring(loop.body, block):
                for n, variable in zip(numbers, variables, strict=True):
                    transposer.give(own, loop.yields[n], Adjoint(variable))
                self.pull(loop.body, own)
                earlier = [self.taken(own, loop.carried[n]) for n in numbers]
            for key, adjoint in own.items():
                total = sums[key] = Value(adjoint.value.type)
                earlier.append(transposer.compute("add", total, transposer.cleaned(adjoint)))
            return earlier

        with self.constructs.enter(self, block, loop):
            region = builder.nested(mirror)
            every = [*variables, *sums.values()]
            initial += [constant(total.type, 0) for total in sums.values()]
            rows = [*zip(every, initial, region.yields or (), strict=True)]
            same: dict[Operand, Operand] = {
                variable: first for variable, first, following in rows if following is variable
            }
            rows = [row for row in rows if row[0] not in same]
            region = substituted(Region(region.body, tuple(row[2] for row in rows)), same)
            backward = Backward([row[0] for row in rows], [row[1] for row in rows], region)
            final = dict(same)
            if rows or region.body:
                found = self.constructs.loop(
                    self, block, loop, backward, len(same) == len(variables)
                )
                final |= zip(backward.variables, found, strict=True)
        for n, variable in zip(numbers, variables, strict=True):
            transposer.give(adjoints, loop.initial[n], Adjoint(final[variable]))
        for key, total in sums.items():
            if isinstance(key, _Pending) and key.loop is node:
                is_some = (
                    TRUE
                    if key.is_certain
                    else builder.let("ne", final[total], constant(key.type, 0))
                )
                builder.when(is_some, functools.partial(self._accumulate, key, final[total]))
            else:
                transposer.add(adjoints, key, Adjoint(final[total]))
