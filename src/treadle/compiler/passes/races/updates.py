"""Recognises the stores that update an element from its old value, and which of them commute."""

import bisect
import itertools
import operator
from collections.abc import Collection, Iterator, Mapping
from types import MappingProxyType

from treadle.compiler.ir.nodes import (
    FALSE,
    Check,
    CheckKind,
    Constant,
    Let,
    Load,
    Operand,
    Statement,
    Store,
    Value,
)
from treadle.compiler.ir.traversal import operands
from treadle.compiler.ir.types import UINT32, UINT64, Type
from treadle.compiler.passes.races.accesses import Access, Flow
from treadle.compiler.passes.races.ownership import Prover
from treadle.tuples import NamedTuple

# Each operation on the old value, as an atomic one, and whether the old value may come second.
_CHAINS = {
    **{name: (name, True) for name in ("add", "mul", "and", "or", "xor")},
    **{"sub": ("add", False), "divide": ("mul", False)},
}
# For floats, "min" and "max" replace a NaN that they find, where "least" and "greatest" keep it.
EXTREMES = ("min", "max", "least", "greatest")
_KEEPING_NAN = {"min": "least", "max": "greatest"}
IGNORING_NAN = {keeping: ignoring for ignoring, keeping in _KEEPING_NAN.items()}

_TIME = operator.attrgetter("time")


class Update(NamedTuple):
    """A store that depends on a load from the same place.

    `operation` is the atomic one that does the same, or "" if the order of the items matters.
    If it is `absorbed`, the old value is used for nothing else, and the store's value is the
    operand of that atomic once the operation's identity is put in place of the old value.
    Otherwise the operation is one of `EXTREMES`, and the store's value is its operand as it is.
    """

    store: Access
    load: Access
    operation: str = ""
    absorbed: bool = False
    imaginary: "Update | None" = None  # with "complex_mul", the other part
    # The new conditions of the checks that use the old value, for when it is atomic.
    checks: Mapping[Statement, Operand] = MappingProxyType({})
    truncates: bool = False  # whether it makes a float of an integer element, and stores that back


def keeping_nan(operation: str, type: Type) -> str:
    """The form of an atomic operation that leaves a NaN in its element, as a comparison does."""
    return _KEEPING_NAN.get(operation, operation) if type.is_float else operation


def find_updates(flow: Flow, prover: Prover, accesses: list[Access]) -> dict[Access, Update]:
    """The updates among the accesses to one array, by their stores."""
    finder, found = _Finder(flow, prover, accesses), {}
    latest: dict[object, list[Access]] = {}
    for access in accesses:
        place = (access.address.pointer, prover.form(access).subscripts, access.size)
        if isinstance(access.statement, Load):
            latest.setdefault(place, []).append(access)
        elif isinstance(access.statement, Store):
            updates = (finder.update(load, access) for load in latest.get(place, [])[:-5:-1])
            if update := next(filter(None, updates), None):
                found[access] = update
    pairs = list(found.values())
    for real, imaginary in itertools.pairwise(pairs):
        if not real.operation and finder.is_complex_product(real, imaginary):
            imaginary = found[imaginary.store] = imaginary._replace(
                operation="complex_mul", absorbed=True
            )
            found[real.store] = Update(real.store, real.load, "complex_mul", True, imaginary)
    return found


def _stored(access: Access) -> Operand:
    assert isinstance(access.statement, Store)
    return access.statement.value


def _loaded(access: Access) -> Value:
    assert isinstance(access.statement, Load)
    return access.statement.results[0]


class _Finder:
    def __init__(self, flow: Flow, prover: Prover, accesses: list[Access]) -> None:
        self.flow, self.prover, self.accesses = flow, prover, accesses

    def update(self, load: Access, store: Access) -> Update | None:
        old, new = _loaded(load), _stored(store)
        reached = self.flow.reached_from([old])
        guarded = not reached.isdisjoint(store.deciders)
        if new not in reached:
            operation = self.guarded_extreme(old, new, store) if old.type == new.type else ""
            depends = guarded and (operation or new in self.flow.varying or self.counts(reached))
            return Update(store, load, operation) if depends else None
        if old.type != new.type or load.loops != store.loops or self.is_disturbed(load, store):
            return Update(store, load)
        real = (
            self.flow.bare(new)
            if old.type.is_integer and self.flow.bare(new).type.is_float
            else None
        )
        checks = self.stricter_checks(load, reached)
        if real is not None and self.counts_up(real, old):  # Its checks then see only the step.
            checks = {
                c: c.condition
                for c, _ in self.flow.effects
                if isinstance(c, Check) and c.at == store.statement.at
            }
        absorbed = self.is_absorbed(reached, (store,), checks)
        if operation := self.extreme(new, old, reached):
            return Update(store, load, operation, absorbed, checks=checks if absorbed else {})
        let = self.flow.lets.get(self.flow.bare(new))
        if let and let.operation in _KEEPING_NAN and old in map(self.flow.bare, let.arguments):
            kept = keeping_nan(let.operation, old.type)
            return Update(store, load, kept)  # Its other operand depends on the old value too.
        if real is not None and not (absorbed and self.counts_up(real, old)):
            return Update(store, load, truncates=True)
        operation = self.chain(real or new, old, reached) if absorbed else ""
        return Update(store, load, operation, bool(operation), checks=checks)

    def counts_up(self, real: Operand, old: Value) -> bool:
        """Whether it is an integer element plus a constant such as 1.0, which loses nothing."""
        let = self.flow.lets.get(real)
        if let is None or let.operation != "add" or self.flow.bare(let.arguments[0]) is not old:
            return False
        step = let.arguments[1]
        return (
            isinstance(step, Constant) and step.value >= 0 == step.value % 1 and old.type.bits >= 32
        )

    def counts(self, reached: set[Operand]) -> bool:
        """Whether these values decide an accumulation, as a test-and-set that counts does."""
        flow = self.flow
        for access in flow.accesses:
            if access.writes and not reached.isdisjoint(access.deciders):
                loads = (a for a in flow.accesses if a.arrays == access.arrays and not a.writes)
                if not isinstance(access.statement, Store) or _stored(access) in flow.reached_from(
                    map(_loaded, loads)
                ):
                    return True
        return False

    def is_disturbed(self, load: Access, store: Access, *own: Access) -> bool:
        """Whether the item may write the element, or pass a barrier, between the two."""
        first, last = (bisect.bisect(self.accesses, a.time, key=_TIME) for a in (load, store))
        between = (access for access in self.accesses[first : last - 1] if access.writes)
        return load.phase != store.phase or any(
            other not in own and not self.prover.compare(other, store).never for other in between
        )

    def is_absorbed(
        self, reached: set[Operand], stores: tuple[Access, ...], checks: Collection[Statement] = ()
    ) -> bool:
        for taker in self.flow.takers_of(reached):
            if isinstance(taker, Access) and taker in stores:
                if not reached.isdisjoint((*self.flow.place_of(taker), *taker.deciders)):
                    return False
            elif taker.statement not in checks or not reached.isdisjoint(taker.deciders):
                return False
        return True

    def stricter_checks(self, load: Access, reached: set[Operand]) -> dict[Statement, Operand]:
        """Conditions without the old value, for the checks that a result fits its element.

        These arise for an operand that NumPy refuses, and which is then refused here too.
        """
        flow, found = self.flow, dict[Statement, Operand]()
        for taker in flow.takers_of(reached):
            check, deciders = taker.statement, taker.deciders
            if isinstance(check, Check) and check.kind is CheckKind.OVERFLOW:
                let = flow.lets.get(check.condition)
                if let and let.operation == "or" and let.arguments[1] not in reached:
                    found[check] = let.arguments[1]
                elif _loaded(load).type in (UINT32, UINT64) and deciders != load.deciders:
                    found[check] = FALSE
        return {check: found[check] for check in found if not reached.isdisjoint(operands(check))}

    def chain(self, new: Operand, old: Value, reached: set[Operand]) -> str:
        """The one commutative operation that leads from the old value to the new on every path."""
        found, seen, pending = set(), {old, new}, [new] * (new is not old)
        while pending:
            value = pending.pop()
            let, type = self.flow.lets.get(value), value.type
            narrower = type.is_float == old.type.is_float and type.bits < old.type.bits
            if value not in reached or type.is_float != new.type.is_float or narrower:
                return ""
            if let is None or let.operation == "select":
                earlier = list(let.arguments[1:]) if let else self.flow.joins.get(value, [])
                choosing = [each for each in self.flow.sources[value] if each not in earlier]
                if not earlier or not reached.isdisjoint(choosing):
                    return ""
            else:
                earlier = [each for each in let.arguments if each in reached]
                if let.operation != "convert":
                    operation, either = _CHAINS.get(let.operation, ("", False))
                    if len(earlier) != 1 or not (either or earlier[0] is let.arguments[0]):
                        return ""
                    found.add(operation)
            pending += [each for each in earlier if each not in seen]
            seen.update(earlier)
        return found.pop() if len(found) == 1 else ""

    def extreme(self, new: Operand, old: Value, reached: set[Operand], depth: int = 0) -> str:
        """The atomic operation, if the new value is an extreme of the old one and others."""
        new = self.flow.bare(new)
        let, given = self.flow.lets.get(new), self.flow.sources.get(new, [])

        def ordered(name: str, *operands: Operand) -> str:
            inner = [each for each in operands if each in reached]
            operation = keeping_nan(name, old.type)
            if len(inner) != 1 or depth > 8:
                return ""
            same = (
                self.flow.bare(inner[0]) is old
                or self.extreme(inner[0], old, reached, depth + 1) == operation
            )
            return operation if same else ""

        if let is not None and let.operation in ("min", "max"):
            return ordered(let.operation, *let.arguments)
        if len(given) != 3 or not (new in self.flow.joins or (let and let.operation == "select")):
            return ""
        condition, then, otherwise = given if let else (given[2], *given[:2])
        test = self.flow.lets.get(condition)
        if test is None or len(test.arguments) != 2:
            return ""
        left, right, then, otherwise = map(self.flow.bare, (*test.arguments, then, otherwise))
        if test.operation in ("lt", "le") and {left, right} == {then, otherwise}:
            return ordered("min" if then is left else "max", then, otherwise)
        if test.operation == "ne" and left is right and depth < 8:  # NumPy's test for NaN
            inner = self.extreme(otherwise, old, reached, depth + 1)
            replaces = inner in IGNORING_NAN and then is not left
            return IGNORING_NAN[inner] if replaces else inner
        return ""

    def guarded_extreme(self, old: Value, new: Operand, store: Access) -> str:
        """The same for `if new > old: store`."""
        for condition, truth in store.facts:
            test = self.flow.lets.get(condition)
            if test is not None and test.operation in ("lt", "le"):
                low, high = map(self.flow.bare, test.arguments if truth else test.arguments[::-1])
                for name, pair in (("max", (low, high)), ("min", (high, low))):
                    if pair[0] is old and _is_same(pair[1], self.flow.bare(new)):
                        return keeping_nan(name, old.type)
        return ""

    def is_complex_product(self, real: Update, imaginary: Update) -> bool:
        olds = (_loaded(real.load), _loaded(imaginary.load))
        reached, stores = self.flow.reached_from(olds), (real.store, imaginary.store)

        def factors(update: Update, operation: str) -> Iterator[dict[Operand, Operand]]:
            """What multiplies each old part."""
            total = self.flow.lets.get(self.flow.bare(_stored(update.store)))
            for term in total.arguments if total and total.operation == operation else ():
                product = self.flow.lets.get(term)
                if isinstance(product, Let) and product.operation == "mul":
                    a, b = map(self.flow.bare, product.arguments)
                    yield {a: b} if b not in reached else {b: a} if a not in reached else {}

        first, second = (
            {k: v for each in factors(*part) for k, v in each.items()}
            for part in ((real, "sub"), (imaginary, "add"))
        )
        return (
            first.keys() == second.keys() == set(olds)
            and (first[olds[0]], first[olds[1]]) == (second[olds[1]], second[olds[0]])
            and real.store.deciders == imaginary.store.deciders
            and real.load.loops == imaginary.store.loops
            and not self.is_disturbed(real.load, imaginary.store, *stores)
            and self.is_absorbed(reached, stores)
        )


def _is_same(first: Operand, second: Operand) -> bool:
    if isinstance(first, Constant) and isinstance(second, Constant):
        return first.value == second.value
    return first is second
