"""Decides what to do wherever one item may write what another uses.

Accumulations become atomic. An update that is entangled with other accesses, at a place that
depends on data, is checked at run time. Whatever else is unproven goes into a sketch, in which the
launcher looks for a race that it can show.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from treadle.compiler.ir.builder import Builder
from treadle.compiler.ir.nodes import Atomic, Constant, Kernel, Load, Operand, Store, Value
from treadle.compiler.ir.traversal import operands, results
from treadle.compiler.job import Inequality, Overlap, Sharing, Sites, Slot
from treadle.compiler.passes.polynomials import Polynomial
from treadle.compiler.passes.races.accesses import Access, Flow
from treadle.compiler.passes.races.ownership import Proof, Prover
from treadle.compiler.passes.races.rewrite import Plan, rewrite
from treadle.compiler.passes.races.sketch import sketch
from treadle.compiler.passes.races.updates import EXTREMES, IGNORING_NAN, Update, find_updates
from treadle.tuples import NamedTuple

# Past this many sorts of access to an array, they are lumped together, and less may be proved.
_MOST_CLASSES = 48


class Launch(NamedTuple):
    """What the analysis may know of the launch that is being compiled for."""

    number: Callable[[Slot], int | None]  # a size or an integer, if it may be assumed
    overlaps: Callable[[Sharing], tuple[Overlap, ...]]  # those that no copy will remove
    name: Callable[[int], str]  # of an array, by its read
    interleaved: bool  # whether the items' private memory is
    wary: bool  # as in `Sharing`


class Resolved(NamedTuple):
    """Each excuse tells the interpreter what is no race, by file, line and the array's read.

    It is "updates", for an accumulation; "loads", for those that watch a relaxation; or "all".
    """

    kernel: Kernel
    sharing: Sharing
    excuses: set[tuple[str, int, int, str]]


def resolve_races(kernel: Kernel, launch: Launch, sites: Sites) -> Resolved:
    """Needs `simplify`. Run `simplify` afterwards."""
    resolver = _Resolver(kernel, launch)
    sharing, plan = resolver.overlap_facts(), resolver.plan
    proven = [pair[:2] for pair in launch.overlaps(sharing) if resolver.is_alike(*pair[:2], True)]
    sharing = sharing._replace(alike=(*sharing.alike, *proven), wary=launch.wary)
    sharing = sharing._replace(overlaps=launch.overlaps(sharing))
    resolver.decide(sharing.overlaps)
    alone = Polynomial.of(1) - functools.reduce(
        Polynomial.__mul__, kernel.extents, Polynomial.of(1)
    )
    if (plan.atomic or plan.claims) and resolver.holds(alone):
        return Resolved(kernel, sharing._replace(assumptions=resolver.spelled([alone])), set())
    if resolver.roles:
        sharing = sharing._replace(sketch=sketch(resolver.flow, resolver.roles, sites))
    sharing = sharing._replace(assumptions=resolver.spelled(resolver.assumed))
    kernel = rewrite(resolver.flow, plan, Builder(sites), launch.interleaved)
    return Resolved(kernel, sharing, resolver.excuses)


class _Resolver:
    def __init__(self, kernel: Kernel, launch: Launch) -> None:
        self.launch, self.flow = launch, Flow(kernel)
        self.slots: dict[Operand, Slot] = {p.value: p.slot for p in kernel.parameters}
        self.pointers = {s.read: v for v, s in self.slots.items() if s.part == "pointer"}
        self.prover = Prover(self.flow, self.holds)
        self.cautious = Prover(self.flow, lambda claim: False)
        self.plan = Plan({}, {}, {})
        self.roles: dict[Access, tuple[str, str]] = {}
        self.assumed: set[Polynomial] = set()
        self.by_array: dict[Operand, list[Access]] = defaultdict(list)
        self.excuses: set[tuple[str, int, int, str]] = set()
        for access in self.flow.accesses:
            for array in access.arrays:
                self.by_array[array].append(access)
            if access.address.sharing == "racy":
                self.excuse(access, "all")

    def read_of(self, array: Operand) -> int:
        return self.slots[array].read if array in self.slots else -1

    def excuse(self, access: Access, excuse: str) -> None:
        file, line, *_ = access.statement.at
        self.excuses.update((file, line, self.read_of(array), excuse) for array in access.arrays)

    def holds(self, claim: Polynomial) -> bool:
        numbers: dict[Value, Any] = {
            v: self.launch.number(self.slots[v]) if v in self.slots else None
            for v in claim.variables
        }
        terms = (c * math.prod(numbers[v] for v in term) for term, c in claim.terms.items())
        return None not in numbers.values() and sum(terms) >= 0

    def spelled(self, claims: Collection[Polynomial]) -> tuple[Inequality, ...]:
        def terms(claim: Polynomial) -> Inequality:
            return tuple(
                sorted((c, tuple(self.slots[v] for v in m)) for m, c in claim.terms.items())
            )

        return tuple(sorted(map(terms, claims)))

    def decide(self, overlaps: Sequence[Overlap]) -> None:
        families = {array: [array] for array in self.by_array}
        overlapped, overwritten = set(), set()
        for first, second, merged in overlaps:
            a, b = self.pointers[first], self.pointers[second]
            if merged and families[a] is not families[b]:
                families |= dict.fromkeys(joined := families[a] + families[b], joined)
            elif not merged:
                overlapped |= {a, b}
                overwritten |= {a, b} if b in self.flow.written else set()
        for array, family in families.items():
            if array is not family[0]:
                continue
            found = {access for each in family for access in self.by_array[each]}
            accesses = sorted(found, key=lambda access: access.time)
            checked = [access for access in accesses if access.address.sharing != "owned"]
            if not overlapped.isdisjoint(family):
                _Family(self, family, checked).decide(accesses, not overwritten.isdisjoint(family))
            elif any(access.writes for access in checked):
                _Family(self, family, checked).decide([], False)

    def overlap_facts(self) -> Sharing:
        """Which arrays may be the same view, and which may be read after another is written."""
        reads = {read: self.by_array[p] for read, p in self.pointers.items() if p in self.by_array}
        written = {read for read in reads if self.pointers[read] in self.flow.written}
        stored, alike, reloaded = [], [], []
        for target in sorted(written):
            stores = [access for access in reads[target] if access.writes]
            unowned = [store for store in stores if store.address.sharing != "owned"]
            stored += [target] * any(isinstance(store.statement, Store) for store in unowned)
            for other in sorted(reads.keys() - {target}):
                later = (a for a in reads[other] if a.loops or unowned[0].time < a.time)
                follows = unowned and any(a.may_follow(s) for a in later for s in unowned)
                if follows or (unowned and other in written):
                    reloaded.append((target, other))
                if self.is_alike(target, other, False):
                    alike.append((target, other))
        return Sharing(tuple(reads), tuple(stored), tuple(alike), tuple(reloaded))

    def is_alike(self, target: int, other: int, assuming: bool) -> bool:
        """Whether an item's stores to `target` would meet only itself, were `other` one view."""
        prover, assumed = self.prover if assuming else self.cautious, set[Polynomial]()
        stores = [access for access in self.by_array[self.pointers[target]] if access.writes]
        others = self.by_array[self.pointers[other]]
        proofs: Iterable[Proof] = [whole := prover.compare_all(stores + others)]
        sides = [[each[0] for each in _grouped(side, prover.form)] for side in (stores, others)]
        if not whole.same_item and sum(map(len, sides)) <= _MOST_CLASSES:
            proofs = itertools.starmap(prover.compare, itertools.product(*sides))
        for proof in proofs:
            if not proof.same_item:
                return False
            assumed |= proof.assumptions
        self.assumed |= assumed
        return True


def _grouped(accesses: Iterable[Access], key: Callable[[Access], object]) -> list[list[Access]]:
    groups: dict[object, list[Access]] = defaultdict(list)
    for access in accesses:
        groups[key(access)].append(access)
    return list(groups.values())


class _Family:
    """The accesses to one array, which may go by several pointers."""

    def __init__(self, resolver: _Resolver, arrays: list[Operand], accesses: list[Access]) -> None:
        self.resolver, self.flow, self.prover = resolver, resolver.flow, resolver.prover
        self.arrays, self.accesses = arrays, accesses
        self.updates: dict[Access, Update] = {}

    def is_safe(self, proof: Proof, first: Access, second: Access) -> bool:
        together = self.flow.kernel.group is None or bool(first.phase & second.phase)
        safe = proof.same_item or (proof.same_group and not together)
        self.resolver.assumed |= proof.assumptions if safe else set()
        return safe

    def rivals(self) -> dict[Access, list[Access]]:
        """For each access, those that another item may make at the same place and time."""
        prover, accesses = self.prover, self.accesses
        rivals: dict[Access, list[Access]] = defaultdict(list)
        if not accesses:
            return rivals
        if (whole := prover.compare_all(accesses)).same_item:
            self.resolver.assumed |= whole.assumptions
            return rivals
        classes = _grouped(accesses, lambda a: (prover.form(a), a.phase, a.writes))
        alike = len(classes) <= _MOST_CLASSES
        classes = (
            classes
            if alike
            else _grouped(accesses, lambda a: (prover.outline(a), a.phase, a.writes))
        )
        if len(classes) > _MOST_CLASSES:
            writers = [access for access in accesses if access.writes]
            return defaultdict(
                list, {access: accesses if access.writes else writers for access in accesses}
            )
        found: list[list[Access]] = [[] for _ in classes]
        for (m, ours), (n, theirs) in itertools.combinations_with_replacement(
            enumerate(classes), 2
        ):
            first, second = ours[0], theirs[0]
            if first.writes or second.writes:
                proof = (
                    prover.compare(first, second) if alike else prover.compare_all(ours + theirs)
                )
                if not self.is_safe(proof, first, second):
                    found[m] += theirs
                    found[n] += ours * (m != n)
        return defaultdict(
            list, {a: met for each, met in zip(classes, found, strict=True) if met for a in each}
        )

    def operation(self, access: Access) -> str:
        """The commutative update that an access makes, if any."""
        if isinstance(access.statement, Atomic):
            return access.statement.operation
        return self.updates[access].operation if access in self.updates else ""

    def commuting(self, access: Access) -> str:
        """The same, with one name for operations that differ only in what they make of NaN."""
        operation = self.operation(access)
        return IGNORING_NAN.get(operation, operation)

    def decide(self, overlapped: list[Access], overwritten: bool) -> None:
        """The accesses in `overlapped` may meet another array's, which writes if `overwritten`."""
        rivals = self.rivals()
        if not rivals and not overlapped:
            return
        self.updates = updates = find_updates(self.flow, self.prover, self.accesses)
        absorbed = {update.load for update in updates.values() if update.absorbed}
        for store, update in updates.items():
            if update.operation and (overwritten or any(a.writes for a in rivals[store])):
                self.resolver.plan.atomic[store.statement] = update
                for access in (store, update.load):
                    self.resolver.excuse(access, "updates")
        relaxed: set[Access] = set()
        extremes = (store for store in updates if self.operation(store) in EXTREMES)
        for stores in _grouped(extremes, lambda a: (id(rivals[a]), self.operation(a))):
            if self.relaxes(stores[0], rivals):
                relaxed.update(stores)
                for load in (access for access in rivals[stores[0]] if not access.writes):
                    self.resolver.excuse(load, "loads")

        def conflict(a: Access, b: Access) -> bool:
            if a in absorbed or b in absorbed or "racy" in (a.address.sharing, b.address.sharing):
                return False
            if not (a.writes and b.writes):
                writer = a if a.writes else b
                return writer not in relaxed and not isinstance(writer.statement, Atomic)
            if isinstance(a.statement, Atomic) and isinstance(b.statement, Atomic):
                return False
            if (
                self.is_flag(a)
                and self.is_flag(b)
                and operands(a.statement)[-1] == operands(b.statement)[-1]
            ):
                return False
            first, second = map(self.commuting, (a, b))
            return not first or first != second

        def sort(a: Access) -> object:
            flag = self.is_flag(a) and operands(a.statement)[-1]
            traits = (type(a.statement), a.address.sharing, self.operation(a), flag)
            return id(rivals[a]), a in absorbed, a in relaxed, traits

        conflicts: dict[Access, list[Access]] = {}
        for alike in _grouped(rivals, sort):
            found = [other for other in rivals[alike[0]] if conflict(alike[0], other)]
            conflicts.update((access, found) for access in alike)
        followed = overlapped or [access for access in conflicts if conflicts[access]]
        if not overlapped and all(map(self.is_scatter, followed)):
            return
        claimed = self.contested(conflicts, rivals) - absorbed
        self.claim({access for access in claimed if not access.address.sharing})
        for access in followed:
            action, excuse = self.role(access, relaxed, absorbed)
            settled = access in claimed or (self.is_flag(access) and access in rivals[access])
            self.resolver.roles[access] = action, excuse or "settled" * settled

    def is_flag(self, access: Access) -> bool:
        """Whether it is a plain store of a value that is the same for all items."""
        statement = access.statement
        plain = isinstance(statement, Store) and access not in self.updates
        return plain and operands(statement)[-1] not in self.flow.varying

    def is_scatter(self, access: Access) -> bool:
        """Whether it is a plain store to a place that the data choose, so that no race can show."""
        chosen = not self.flow.from_data.isdisjoint(self.flow.place_of(access))
        return chosen and access.writes and access not in self.updates

    def role(self, access: Access, relaxed: set[Access], absorbed: set[Access]) -> tuple[str, str]:
        action = self.commuting(access) or ("store" if access.writes else "load")
        if access.address.sharing or access in absorbed:
            return action, "all"
        if access in relaxed or isinstance(access.statement, Atomic):
            return action, "loads" if access in relaxed else "atomic"
        counter = access in self.updates and self.flow.varying.isdisjoint(
            self.flow.place_of(access)
        )
        return action, "counter" if counter else ""

    def relaxes(self, store: Access, rivals: dict[Access, list[Access]]) -> bool:
        """Whether it may not matter which of its improvements the loads of this array have seen."""
        if not any(other.writes for other in rivals[store]):
            return True
        flow, loads = self.flow, (a for a in rivals[store] if not a.writes)
        reached = flow.reached_from(value for load in loads for value in results(load.statement))
        scattered = not flow.varying.isdisjoint(flow.place_of(store))
        for access in flow.accesses:
            statement = access.statement
            if isinstance(statement, Load) or self.operation(access) == self.operation(store):
                continue
            given = (statement.value,) if isinstance(statement, Store) else statement.arguments
            flag = flow.varying.isdisjoint(given) or (scattered and self.is_tally(access))
            used = (*operands(statement), *(() if flag else access.deciders))
            if not reached.isdisjoint(used):
                return False
        return True

    def is_tally(self, access: Access) -> bool:
        """Whether it adds a constant to one element for all items, as a count of changes does."""
        statement, flow = access.statement, self.flow
        let = flow.lets.get(flow.bare(statement.value)) if isinstance(statement, Store) else None
        counts = (
            let is not None and let.operation == "add" and isinstance(let.arguments[1], Constant)
        )
        return counts and flow.varying.isdisjoint(flow.place_of(access))

    def contested(
        self, conflicts: dict[Access, list[Access]], rivals: dict[Access, list[Access]]
    ) -> set[Access]:
        """The stores whose conflicts with loads depend on data, and all that they may meet.

        A flag that many items may raise is left alone, and so is one at a place that data choose.
        """
        flow, wary = self.flow, self.resolver.launch.wary
        found: set[Access] = set()
        for store, others in conflicts.items():
            if not (others and isinstance(store.statement, Store)):
                continue
            shared, flag = store in rivals[store], self.is_flag(store)
            if (flag and shared) or (store not in self.updates and all(a.writes for a in others)):
                continue
            chosen = any(
                not flow.from_memory.isdisjoint(flow.place_of(access))
                or (shared and not flow.from_data.isdisjoint(access.deciders))
                for access in (store, *others)
            )
            if wary or (chosen and not flag):
                found |= {store, *rivals[store]}
        return found

    def claim(self, claimed: set[Access]) -> None:
        """Have these checked at run time."""
        plan = self.resolver.plan
        if not claimed:
            return
        operations = sorted({self.operation(access) for access in claimed} - {""})
        places: dict[object, list[Access]] = defaultdict(list)
        for access in sorted(claimed, key=lambda access: access.time):
            places[access.address, access.size, access.deciders, access.loops, access.phase].append(
                access
            )
        for first, *rest in places.values():
            kinds = {
                2 + operations.index(self.operation(a)) if self.operation(a) else int(not a.writes)
                for a in (first, *rest)
            }
            kind = kinds.pop() if len(kinds) == 1 else 0
            plan.claims.setdefault(first.statement, []).extend(
                (array, kind) for array in self.arrays if array in first.arrays
            )
            for access in (first, *rest) if kind == 0 else ():
                update = self.updates.get(access)
                if update is None or update.operation != "complex_mul":
                    plan.atomic.pop(access.statement, None)
        aligned = all(access.address.aligned for access in claimed)
        granule = math.gcd(8, *(access.size for access in claimed)) if aligned else 1
        read = self.resolver.read_of(self.arrays[0])
        name = f"`{self.resolver.launch.name(read)}`" if read >= 0 else "a shared array"
        if any(self.updates[access].truncates for access in claimed if access in self.updates):
            name += " (integers, updated with a float: use a float array, or `int` of the value)"
        plan.tables[tuple(self.arrays)] = (read, granule, name)
