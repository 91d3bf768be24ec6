"""Rewrites statements so that each value travels with its tangents, in several directions at once.

A tangent that is zero whatever happens at run time is absent, and costs nothing. The tangent of a
pointer is a second buffer, array or container with the same layout.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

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
    LifetimeStart,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
    Value,
)
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.traversal import (
    duplicate,
    operands,
    regions,
    results,
    uses,
    walk,
    writes_memory,
)
from treadle.compiler.ir.types import BOOL, POINTER, Type
from treadle.compiler.passes.autodiff import mirrors, snapshots
from treadle.compiler.passes.autodiff.activity import FROZEN, between, find_activity, find_users
from treadle.compiler.passes.autodiff.chain_rule import KEEP_IT_INSIDE, ChainRule, Tangents
from treadle.compiler.passes.autodiff.companions import Threader
from treadle.compiler.passes.autodiff.copying import cloned
from treadle.compiler.passes.autodiff.hazards import Hazards
from treadle.compiler.passes.autodiff.host import Extent, Host, Relocation, Surroundings, refuse
from treadle.compiler.passes.autodiff.markers import EXCHANGE, EXTENT, RULE, opening, without_rule
from treadle.compiler.passes.autodiff.outside import Outside, refuse_bits, refuse_what_is_lost
from treadle.compiler.passes.autodiff.pointers import Pointers, is_contained
from treadle.compiler.requests import ALLOCATE, CREATE, VIEW

Elsewhere: TypeAlias = Mapping[Operand, Relocation]


def differentiate(
    around: Surroundings,
    region: Region,
    tangents: Tangents,
    outputs: Sequence[Operand],
    elsewhere: Elsewhere,
) -> Region:
    """Adds to `tangents`, which holds those of the inputs.

    Guards only replace what is not finite. So code that can be run again goes without them, and
    has a guarded copy for when a tangent of its `outputs` is not finite.
    """
    host = around.host
    if host.on_host and any(map(writes_memory, walk(region))):
        from treadle.compiler.passes.autodiff.updates import in_order_where_needed

        region = in_order_where_needed(around, region, tangents, outputs)
    rewriter = _Rewriter(around, region, tangents, outputs, elsewhere)
    outputs = [o for o in dict.fromkeys(outputs) if rewriter.directions(o) and o.type.is_float]
    repeatable = not around.own and not any(map(writes_memory, walk(region)))
    # Copies of copies would multiply, so only the outermost derivative has one.
    if not (rewriter.hazards.guarded and outputs and repeatable) or host.derivative_order:
        return rewriter.region(region, ())
    places = [(output, d) for output in outputs for d in rewriter.directions(output)]
    # The copy shares the values that lie outside all branches and loops.
    shared = {statement for statement in region.body if not regions(statement)}
    guarded = [each for each in rewriter.region(region, ()).body if each not in shared]
    careful = duplicate(Region(guarded, tuple(tangents[output][d] for output, d in places)))
    rewriter.hazards.ignore()
    body = list(rewriter.region(region, ()).body)
    plain = tuple(tangents[output][d] for output, d in places)
    chosen = tuple(Value(tangent.type) for tangent in plain)
    with host.appending_to(body):
        host.emit(If(chosen, _all_finite(host, plain), Region((), plain), careful, host.at))
    for (output, d), before, tangent in zip(places, plain, chosen, strict=True):
        if isinstance(before, Value):
            tangents[output] = {**tangents[output], d: tangent}
    return Region(body, None)


def _all_finite(host: Host, numbers: Sequence[Operand]) -> Operand:
    """It tests their sums, which are seldom infinite for another reason."""
    totals: dict[Type, Operand] = {}
    for number in numbers:
        if isinstance(number, Value):
            earlier = totals.get(number.type)
            totals[number.type] = (
                host.let("add", earlier, number, exact=True) if earlier else number
            )
    tests = [TRUE, *(host.let("finite", total) for total in totals.values())]
    return functools.reduce(functools.partial(host.let, "and"), tests)


class _Rewriter(Threader):
    """What it makes for memory from outside goes to the host's present statements."""

    def __init__(
        self,
        around: Surroundings,
        region: Region,
        tangents: Tangents,
        outputs: Sequence[Operand],
        elsewhere: Elsewhere,
    ) -> None:
        super().__init__(around)
        host, self._own = self.host, {buffer.pointer for buffer in around.own}
        self._pointers = Pointers(region, self._own, around.are_apart)
        users = find_users(region, self._pointers if host.on_host else None)
        self.tangents, self.active = tangents, find_activity(users, tangents)
        refuse_bits(around, region, self.active)
        if host.on_host:
            wanted = between(users, tangents, outputs)
            self.active = {value: each for value, each in self.active.items() if value in wanted}
        self.hazards = Hazards(region, users, self.active, host.derivative_order > 0)
        self.chain, self._elsewhere = ChainRule(host, tangents, self.hazards), elsewhere
        # Memory that holds only the caller's seeds, whose zeros may have either sign.
        self.seeded = set(tangents) - {user for each in users.values() for user in each}
        refuse_what_is_lost(around, self._pointers, self.active)
        self._refuse_effects(region)
        self._outside: Outside | None = None
        self._add_memory()

    def directions(self, operand: Operand) -> list[int]:
        return sorted(self.active.get(operand, ()))

    def _refuse_effects(self, region: Region) -> None:
        """Stop wherever a derivative would be lost."""
        own, used = self._own | self.tangents.keys() - self._elsewhere.keys(), None
        for s in walk(region):
            own.update(s.carried if isinstance(s, Loop) else results(s))
            if not any(map(self.active.get, operands(s))):
                continue
            if isinstance(s, Store | Atomic) and s.address.pointer not in own:
                if any(map(self.active.get, operands(s)[1:])) and not self.host.on_host:
                    what = (
                        "an atomic operation"
                        if isinstance(s, Atomic)
                        else "a store to an array from outside"
                    )
                    refuse(self.host, s.at, what, KEEP_IT_INSIDE)
            if (
                isinstance(s, Atomic)
                and s.result.type.is_float
                and s.address.pointer in self.active
            ):
                used = used or set(uses(region))
                if s.operation != "add" or s.result in used:
                    refuse(self.host, s.at, "an atomic operation", "Apply it to the results.")
            elif isinstance(s, Effect) and s.operation in ("ptx", "intrinsic"):
                name = "inline PTX" if s.operation == "ptx" else "an LLVM intrinsic"
                refuse(self.host, s.at, name, "Write it with `math` functions.")

    def _add_memory(self) -> None:
        host, around, builder = self.host, self.around, self.builder
        for buffer in [buffer for buffer in around.own if buffer.pointer not in self.tangents]:
            for shadow in self.fresh((buffer.pointer,)):
                host.buffers.append(buffer._replace(pointer=shadow))
                if buffer.pointer in host.vector_memory:
                    host.vector_memory.add(shadow)
        if not host.on_host:
            return
        builder.body, builder.at = host.body, host.at
        self._outside = Outside(around, builder, self._pointers)
        for d in {d for pointer in self._pointers.outer for d in self.directions(pointer)}:

            def make(pointer: Operand, extent: Extent, d: int = d) -> Operand:
                return self.tangents.get(pointer, {}).get(d) or snapshots.zeros(builder, extent)

            wanted = [p for p in self._pointers.outer if d in self.directions(p)]
            wanted.sort(key=lambda pointer: pointer not in self.tangents)
            for pointer, tangent in self._outside.companions(wanted, make).items():
                self.tangents[pointer] = {**self.tangents.get(pointer, {}), d: tangent}

    def _has_flags(self, address: Address) -> bool:
        """Where items may add to an element at once, a tangent's sign must not matter."""
        is_own = not self.host.on_host or address.pointer in self._own
        return is_own and address.pointer not in self.seeded

    def flagged(self, value: Value) -> list[int]:
        """The directions in which a join also hands on whether its result moves."""
        return (
            self.directions(value) if value in self.hazards.watched and value.type.is_float else []
        )

    def fresh(self, values: Sequence[Value]) -> tuple[Value, ...]:
        """New values for the tangents and the flags of those that a construct defines."""
        made = {v: {d: Value(v.type) for d in self.directions(v)} for v in values}
        flags = {(v, d): Value(BOOL) for v in values for d in self.flagged(v)}
        self.tangents.update({value: dict(each) for value, each in made.items()})
        self.chain.flags.update(flags.items())
        return (*(tangent for each in made.values() for tangent in each.values()), *flags.values())

    def extended(self, given: tuple[Operand, ...], values: Sequence[Value]) -> tuple[Operand, ...]:
        """What is handed to `values`, and then what is handed to those of `fresh`."""
        pairs = list(zip(given, values, strict=True))
        tangents = (self.chain.tangent(g, d) for g, v in pairs for d in self.directions(v))
        flags = (self.chain.moves(g, d) for g, v in pairs for d in self.flagged(v))
        return (*given, *tangents, *flags)

    def shadow(self, address: Address, direction: int) -> Address:
        if moved := self._elsewhere.get(address.pointer):
            return moved(self.builder, address)
        return address._replace(pointer=self.chain.tangent(address.pointer, direction))

    def leaf(self, s: Statement) -> None:
        host = self.host
        if isinstance(s, Block) and (rule := opening(s, RULE)):
            return self._rule(s, rule)
        if (is_contained(s) or type(s) is Effect) and (changed := mirrors.container_changed_by(s)):
            for d in self.directions(changed):
                mirrors.repeat_change(self.builder, s, self.chain.tangent(changed, d))
        host.body.append(s)
        match s:
            case Let(result, "select", (condition, *options)) if result.type == POINTER:
                for d, own in zip(self.directions(result), self.fresh((result,)), strict=True):
                    given = (self.chain.tangent(option, d) for option in options)
                    host.emit(Let(own, "select", (condition, *given), s.at))
            case Let(result, operation) if self.active.get(result) and operation != FROZEN:
                self.chain.apply(s, self.directions(result))
            case Load((result,), address) if result not in self._pointers.foreign:
                self.tangents[result] = {
                    d: self.load(result, address, d) for d in self.directions(result)
                }
            case Store(address, stored) if stored.type.kind in "fp":
                for direction in self.directions(address.pointer):
                    self.store(stored, address, direction)
            case Atomic(result, _, address, (term,)) if result.type.is_float:
                for d in set(self.directions(term)) & set(self.directions(address.pointer)):
                    place, change = self.shadow(address, d), self.chain.tangent(term, d)
                    host.body.append(Accumulate(Value(result.type), "add", place, (change,), s.at))
            case Effect():
                self._effect(s)
            case LifetimeStart(at) if s in host.lifetime_starts:
                for shadow in self.tangents.get(host.lifetime_starts[s], {}).values():
                    marker = LifetimeStart(at)
                    host.lifetime_starts[marker] = shadow
                    host.emit(marker)
        return None

    def _effect(self, s: Effect) -> None:
        body, first = self.host.body, (*s.results, *s.arguments, TRUE)[0]
        if s.operation == EXTENT and first in self._pointers.foreign and self._outside:
            self._outside.admit(s)
        for d in self.directions(first):
            if s.operation == VIEW:
                body.append(replace(s, arguments=(self.chain.tangent(first, d), *s.arguments[1:])))
            elif (
                s.operation == EXTENT
                and d not in self.tangents.get(first, {})
                and self.host.on_host
            ):
                made = snapshots.zeros(self.builder, Extent(*s.arguments[1:]))
                self.tangents.setdefault(first, {})[d] = made
            elif s.operation in (ALLOCATE, CREATE, EXCHANGE):
                own = self.tangents.setdefault(first, {})[d] = Value(first.type)
                moved = [self.chain.tangent(s.arguments[0], d)] * (s.operation == EXCHANGE)
                body.append(
                    replace(s, results=(own,), arguments=(*moved, *s.arguments[len(moved) :]))
                )

    def _rule(self, block: Block, rule: Effect) -> None:
        """The function's own rule adds to the tangents that it has from what it captures."""
        if rule.detail != str(self.around.depth):
            return self.host.body.append(block)
        self.host.body += without_rule(block)
        code, chain = Region(block.region.body[1:], ()), self.chain
        captured = dict(zip(block.results, block.region.yields or (), strict=True))
        for d in sorted({d for result in block.results for d in self.directions(result)}):
            flags = [TRUE if d in self.directions(each) else FALSE for each in rule.arguments]
            given = [
                chain.tangent(each, d) if d in self.directions(each) else constant(each.type, 0)
                for each in (*rule.arguments, *captured.values())
            ]
            names = dict[Operand, Operand](zip(rule.results, (*given, *flags), strict=True))
            *statements, last = cloned(
                self.around, code, names, self._own - self._born_in(rule)
            ).body
            self.host.body += statements
            for result, old, new in zip(captured, given[len(flags) :], operands(last), strict=True):
                total = old if result.type == POINTER else self.host.let("add", old, new)
                self.tangents.setdefault(result, {})[d] = total
        return None

    def _born_in(self, rule: Effect) -> set[Value]:
        return {pointer for pointer in self._own if pointer.serial > rule.results[0].serial}

    def store(self, stored: Operand, address: Address, direction: int) -> None:
        """In memory a flag is the sign of a zero tangent: -0.0 moves, and 0.0 does not."""
        tangent, zero = self.chain.tangent(stored, direction), constant(stored.type, 0)
        if address.pointer in self.hazards.watched and tangent != zero and self._has_flags(address):
            let = functools.partial(self.host.let, exact=True)
            signed = let("neg", let("sub", zero, tangent)), let("add", tangent, zero)
            tangent = let("select", self.chain.moves(stored, direction), *signed)
        self.host.emit(Store(self.shadow(address, direction), tangent, self.host.at))

    def load(self, result: Value, address: Address, direction: int) -> Operand:
        tangent, let = Value(result.type), functools.partial(self.host.let, exact=True)
        self.host.emit(Load((tangent,), self.shadow(address, direction), self.host.at))
        if result in self.hazards.watched and result.type.is_float and self._has_flags(address):
            zero, one = constant(result.type, 0), constant(result.type, 1)
            negative = let("lt", let("copysign", one, tangent), zero)
            self.chain.flags[result, direction] = let("or", let("ne", tangent, zero), negative)
        return tangent
