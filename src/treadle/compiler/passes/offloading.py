"""Moves host code's own loads and stores to an accelerator, as kernels of one item.

The floats and bools that such a kernel gives stay there, each in a slot of one array, until host
code needs them. Integers decide shapes and addresses, so they are fetched at once, and so is all
that comes from a kernel which may fail: a later kernel must not run on what it never stored.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from treadle.compiler.ir.loops import leaves_early
from treadle.compiler.ir.nodes import (
    NOWHERE,
    Address,
    Atomic,
    Block,
    Call,
    Effect,
    If,
    Jump,
    Kernel,
    Label,
    Load,
    Loop,
    Operand,
    Position,
    Region,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.traversal import (
    definitions,
    duplicate,
    free_values,
    joined_operands,
    may_raise,
    operands,
    reachable,
    replaced,
    results,
    substitute,
    substituted,
    users_of,
    uses,
    walk,
)
from treadle.compiler.ir.types import BOOL, INT64, POINTER
from treadle.compiler.passes.parallel_regions import Outlined
from treadle.compiler.requests import ALLOCATE, FETCH, LAUNCH

Fetched = dict[Operand, Operand]  # the host's copy of each value that it has fetched


def offload(host: Kernel, outlined: list[Outlined], on_host: Collection[Operand]) -> Kernel:
    """Needs `outline_regions`, to whose list it adds. `on_host` point to the host's own memory."""
    mover = _Mover(host, outlined, on_host)
    region = mover.region(host.region, (), {})
    if not mover.slots:
        return host._replace(region=region)
    size = integer(8 * len(mover.slots)), integer(0)
    first = Effect((mover.scalars,), ALLOCATE, size, host.region.body[0].at)
    return host._replace(region=Region((first, *region.body), region.yields))


def _may_stay(value: Operand) -> bool:
    return value.type.is_float or value.type == BOOL


class _Mover:
    def __init__(
        self, host: Kernel, outlined: list[Outlined], on_host: Collection[Operand]
    ) -> None:
        self._outlined, self._uses = outlined, Counter(uses(host.region))
        sources = joined_operands(host.region)
        sources |= {value: [*let.arguments] for value, let in definitions(host.region).items()}
        pointers = {value: given for value, given in sources.items() if value.type == POINTER}
        self._own = reachable(on_host, users_of(pointers))
        loads = (s for s in walk(host.region) if isinstance(s, Load) and self._is_remote(s))
        staying = users_of({value: given for value, given in sources.items() if _may_stay(value)})
        # What may come from the device. A join of such floats gets a slot.
        self._tainted = reachable((v for s in loads for v in s.results if _may_stay(v)), staying)
        self._joins: dict[Label, tuple[Value, ...]] = {}
        self.scalars = Value(POINTER)
        self.slots: dict[Operand, int] = {}

    def _is_remote(self, statement: Statement) -> bool:
        is_access = isinstance(statement, Load | Store | Atomic)
        return is_access and statement.address.pointer not in self._own  # type: ignore[union-attr]

    def _is_movable(self, statement: Statement) -> bool:
        whole = Region((statement,), None)
        return not isinstance(statement, Loop) and not (
            leaves_early(whole)
            or any(
                isinstance(s, Effect) or (isinstance(s, Call) and s.function.reads)
                for s in walk(whole)
            )
            or not self._own.isdisjoint(uses(whole))
        )

    def _slot(self, value: Operand, scalars: Operand | None = None) -> Address:
        number = self.slots.setdefault(value, len(self.slots))
        return Address(scalars or self.scalars, (integer(number),), (integer(8),), True, True)

    def _staying(self, values: Sequence[Value]) -> list[Value]:
        return [value for value in values if value.type.is_float and value in self._tainted]

    def _local(self, values: Sequence[Value], given: Sequence[Operand]) -> tuple[Operand, ...]:
        staying = self._staying(values)
        return tuple(
            each for value, each in zip(values, given, strict=True) if value not in staying
        )

    def region(self, region: Region, outputs: Sequence[Value], fetched: Fetched) -> Region:
        """`outputs` are what its yields become."""
        out = _Output(self, dict(fetched))
        for statement in region.body:
            whole = Region((statement,), None)
            if not self._is_movable(statement):
                self._hosted(statement, out)
            elif any(map(self._is_remote, walk(whole))) or any(map(out.lacks, free_values(whole))):
                out.defer(statement)
            else:
                out.body += substituted(whole, out.fetched).body
        if region.yields is None:
            out.flush()
            return Region(out.body, None)
        at = region.body[-1].at if region.body else NOWHERE
        yields = self._edge(outputs, region.yields, out, at)
        return Region(out.body, yields)

    def _edge(
        self, values: Sequence[Value], given: Sequence[Operand], out: "_Output", at: Position
    ) -> tuple[Operand, ...]:
        """Hand values to a join. Gives those that the host's own part of it gets."""
        staying = self._staying(values)
        for value, operand in zip(values, given, strict=True):
            if value in staying and operand is not value:
                out.defer(Store(self._slot(value), operand, at))
        local = self._local(values, given)
        out.fetch(local, at)
        return replaced(local, out.fetched)

    def _hosted(self, s: Statement, out: "_Output") -> None:
        if isinstance(s, Effect) and s.operation == LAUNCH:
            return self._launch(s, out)
        if isinstance(s, Jump):
            given = self._edge(self._joins[s.label], s.values, out, s.at)
            return out.body.append(replace(s, values=given))
        if isinstance(s, Loop):
            initial = self._edge(s.carried, s.initial, out, s.at)
            kept = tuple(value for value in s.carried if value not in self._staying(s.carried))
            inner = self.region(s.region, s.carried, out.fetched)
            new = replace(s, carried=kept, initial=initial, region=inner)
            return out.body.append(substitute(new, out.fetched))
        if isinstance(s, Effect) and s.operation == ALLOCATE and out.can_wait(s):
            out.fresh.update(s.results)
        else:
            out.fetch(operands(s), s.at)
        s = substitute(s, out.fetched)
        if isinstance(s, If | Block):
            joined, staying = s.results, self._staying(s.results)
            for value in staying:
                self._slot(value)
            s = replace(s, results=tuple(value for value in joined if value not in staying))
            if isinstance(s, If):
                then, otherwise = (
                    self.region(r, joined, out.fetched) for r in (s.then, s.otherwise)
                )
                s = replace(s, then=then, otherwise=otherwise)
            else:
                self._joins[s.label] = joined
                s = replace(s, region=self.region(s.region, joined, out.fetched))
        return out.body.append(s)

    def _launch(self, launch: Effect, out: "_Output") -> None:
        """Its kernel loads for itself the numbers that are on the device."""
        number = int(str(launch.detail))
        region = self._outlined[number]
        first = len(launch.arguments) - len(region.used)
        passed: Fetched = dict(zip(region.used, launch.arguments[first:], strict=True))
        written = (s.address.pointer for s in walk(region.region) if isinstance(s, Store | Atomic))
        if not (out.can_wait(launch) and out.fresh.issuperset(map(passed.get, written))):
            out.fetch(launch.arguments[:first], launch.at)
        given = replaced(launch.arguments, out.fetched)
        pairs, scalars = [*zip(region.used, given[first:], strict=True)], Value(POINTER)
        loads = [
            Load((own,), self._slot(v, scalars), launch.at) for own, v in pairs if out.lacks(v)
        ]
        if loads:
            used, kept = zip(
                *(p for p in pairs if not out.lacks(p[1])), (scalars, self.scalars), strict=True
            )
            body = region.region._replace(body=(*loads, *region.region.body))
            self._outlined[number] = region._replace(region=body, used=used)
            given = (*given[:first], *kept)
        out.body.append(replace(launch, arguments=given))

    def as_launch(self, run: Sequence[Statement], out: "_Output") -> tuple[Effect, list[Value]]:
        """For some statements, and the values of theirs that it stores for later ones."""
        region, at = substituted(Region(run, ()), out.fetched), run[0].at
        inside = Counter(uses(Region(run, ())))
        given = [v for s in run for v in results(s) if self._uses[v] > inside[v]]
        remote = (value for value in free_values(region) if value in self.slots)
        loads = [Load((value,), self._slot(value), at) for value in remote]
        stores = [Store(self._slot(value), value, at) for value in given]
        body = duplicate(Region((*loads, *region.body, *stores), ()))
        used = free_values(body)
        self._outlined.append(Outlined((Value(INT64),), body, used, (), ()))
        detail = str(len(self._outlined) - 1)
        return Effect((), LAUNCH, (integer(1), integer(1), *used), at, detail), given


class _Output:
    """The new statements of one region, and those that wait to become its next kernel."""

    def __init__(self, mover: _Mover, fetched: Fetched) -> None:
        self._mover, self.fetched = mover, fetched
        self.body: list[Statement] = []
        self._run: list[Statement] = []
        self._pending: set[Operand] = set()
        self.fresh: set[Operand | None] = set()  # the arrays that are newer than all of the run

    def lacks(self, value: Operand) -> bool:
        """Whether only the device has it."""
        return value in self._pending or (value in self._mover.slots and value not in self.fetched)

    def can_wait(self, effect: Effect) -> bool:
        """Whether the run only loads, and so may follow an effect that spares its arrays."""
        run = [*walk(Region(self._run, ()))]
        changes = may_raise(run) or any(isinstance(s, Store | Atomic) for s in run)
        return not (changes or any(map(self.lacks, effect.arguments)))

    def defer(self, statement: Statement) -> None:
        self.fresh.clear()
        self._run.append(statement)
        self._pending.update(results(statement))

    def flush(self) -> None:
        if not self._run:
            return
        launch, given = self._mover.as_launch(self._run, self)
        waits = may_raise(walk(Region(self._run, ())))
        self._run, self._pending = [], set()
        self.body.append(launch)
        if waits or not all(map(_may_stay, given)):
            self._wait_for(given, launch.at)

    def fetch(self, values: Sequence[Operand], at: Position) -> None:
        """Queue what is waiting, and bring these to the host."""
        self.flush()
        if lacking := [*dict.fromkeys(filter(self.lacks, values))]:
            self._wait_for(lacking, at)

    def _wait_for(self, values: Sequence[Operand], at: Position) -> None:
        slots = [self._mover.slots[value] for value in values]
        first, last = min(slots, default=0), max(slots, default=-1)
        copies = {slot: Value(value.type) for slot, value in zip(slots, values, strict=True)}
        words = tuple(copies.get(slot) or Value(INT64) for slot in range(first, last + 1))
        place = (
            self._mover.scalars if words else integer(0),
            integer(8 * first),
            integer(8 * len(words)),
        )
        self.body.append(Effect(words, FETCH, place, at))
        self.fetched.update(
            {value: copies[slot] for slot, value in zip(slots, values, strict=True)}
        )
