"""Alias analysis: where accesses go, as polynomials, and whether two of them may meet."""

import functools
from collections.abc import Mapping
from itertools import product, starmap

from treadle.compiler.ir.nodes import (
    Atomic,
    Block,
    Call,
    Constant,
    Effect,
    If,
    Kernel,
    Let,
    Load,
    Loop,
    Operand,
    Statement,
    Store,
)
from treadle.compiler.ir.traversal import definitions, joined_operands, reachable, walk
from treadle.compiler.ir.types import INT64, POINTER, Type
from treadle.compiler.passes.polynomials import Polynomial
from treadle.compiler.requests import HEAP
from treadle.tuples import NamedTuple

_DEPTH, _FULL_DEPTH, _TERMS = 6, 10, 8


def expanded(operand: Operand, lets: Mapping[Operand, Let], depth: int = _DEPTH) -> Polynomial:
    """An integer in terms of what it was added and multiplied from. It is equal modulo 2**64."""
    if isinstance(operand, Constant):
        return Polynomial.of(int(operand.value))
    let = lets.get(operand)
    if let and depth and operand.type == INT64 and let.operation in ("add", "sub", "mul", "neg"):
        form = combined(let.operation, [expanded(a, lets, depth - 1) for a in let.arguments])
        if len(form.terms) <= _TERMS:
            return form
    return Polynomial.of(operand)


def difference(left: Operand, right: Operand, lets: Mapping[Operand, Let]) -> Polynomial:
    """It looks further back, so that what the two have in common cancels."""
    return expanded(left, lets, _FULL_DEPTH) - expanded(right, lets, _FULL_DEPTH)


def combined(operation: str, forms: list[Polynomial]) -> Polynomial:
    first, last = forms[0], forms[-1]
    if operation in ("add", "sub"):
        return first + last if operation == "add" else first - last
    return first * (last if operation == "mul" else -1)


class Location(NamedTuple):
    """The `size` bytes at `pointer + variable + offset`."""

    pointer: Operand
    variable: Polynomial
    offset: int
    size: int

    def overlaps(self, other: "Location") -> bool:
        """For two with the same pointer and the same variable part."""
        return -self.size < self.offset - other.offset < other.size


def element_type(access: Load | Store | Atomic) -> Type:
    if isinstance(access, Load):
        return access.results[0].type
    return (access.value if isinstance(access, Store) else access.result).type


def element_size(access: Load | Store | Atomic) -> int:
    return element_type(access).size


def element_count(access: Load | Store | Atomic) -> int:
    if isinstance(access, Load):
        return len(access.results)
    return 1 + len(access.following) if isinstance(access, Store) else len(access.arguments)


def on_heap(host: Kernel) -> dict[Operand, str]:
    """The pointers into containers, with the `sharing` that tells their kinds of memory apart."""
    addresses = (s.address for s in walk(host.region) if isinstance(s, Load | Store))
    return {each.pointer: each.sharing for each in addresses if each.sharing.startswith(HEAP)}


class Aliases:
    """Answers for the accesses of one item."""

    def __init__(self, kernel: Kernel) -> None:
        self.lets = definitions(kernel.region)
        self._own = {buffer.pointer for buffer in kernel.buffers}
        effects = (s for s in walk(kernel.region) if type(s) is Effect) if kernel.is_host else ()
        self._own.update(value for effect in effects for value in effect.results)
        self._on_heap = on_heap(kernel) if kernel.is_host else {}
        self._given = {parameter.value for parameter in kernel.parameters}
        self._restricted, self.are_checked = kernel.restricted, kernel.checked
        self._region, self._apart = kernel.region, dict[tuple[Operand, Operand], bool]()
        self._locations: dict[Statement, Location] = {}
        self._products: dict[tuple[Operand, Operand], Polynomial] = {}

    def location(self, access: Load | Store | Atomic) -> Location:
        if access not in self._locations:
            address, terms = access.address, zip(*access.address[1:3], strict=True)
            total = Polynomial(item for term in terms for item in self._product(term).terms.items())
            offset, size = total.terms.get((), 0), element_size(access) * element_count(access)
            self._locations[access] = Location(address.pointer, total - offset, offset, size)
        return self._locations[access]

    def _product(self, term: tuple[Operand, Operand]) -> Polynomial:
        if term not in self._products:
            self._products[term] = expanded(term[0], self.lets) * expanded(term[1], self.lets)
        return self._products[term]

    def are_apart(self, first: Operand, second: Operand) -> bool:
        """Whether nothing that is written through one pointer is seen through the other."""
        if self._on_heap.get(first) != self._on_heap.get(second):
            return True
        if all(p in self._own or p in self._given for p in (first, second)):
            return self._are_distinct(first, second)
        if (first, second) not in self._apart:
            self._apart[first, second] = self._stay_apart(first, second)
        return self._apart[first, second]

    def _stay_apart(self, first: Operand, second: Operand) -> bool:
        """By induction for two that one statement joins, as a time loop does its swapped arrays."""
        pending = [(first, second)]
        seen = set(pending)
        for pair in pending:
            ours, theirs = (self._joins.get(each) for each in pair)
            if ours and ours is theirs and pair[0] is not pair[1]:
                new = set(zip(*(self._arriving[each] for each in pair), strict=True)) - seen
                seen |= new
                pending += new
            elif not all(starmap(self._are_distinct, product(*map(self._sources, pair)))):
                return False
        return True

    def _sources(self, pointer: Operand) -> set[Operand]:
        if pointer not in self._joins:
            return {pointer}
        return reachable([pointer], self._arriving) - self._arriving.keys()

    def _are_distinct(self, first: Operand, second: Operand) -> bool:
        pair = {first, second}
        known = len(pair) == 2 and all(p in self._own or p in self._given for p in pair)
        return known and (self._restricted or not pair.isdisjoint(self._own))

    @functools.cached_property
    def _joins(self) -> dict[Operand, Statement]:
        """The pointers that depend on the path taken, with their statements."""
        joins = (s for s in walk(self._region) if isinstance(s, If | Block | Loop))
        found = ((s, s.carried if isinstance(s, Loop) else s.results) for s in joins)
        return {value: s for s, values in found for value in values if value.type == POINTER}

    @functools.cached_property
    def _arriving(self) -> dict[Operand, list[Operand]]:
        return joined_operands(self._region)

    def may_touch(self, statement: Statement, pointer: Operand) -> bool:
        """Whether a statement, leaving out its regions, may use an array's elements.

        An atomic may take or release a lock, and so let other items at any of them.
        """
        if isinstance(statement, Load | Store):
            return not self.are_apart(statement.address.pointer, pointer)
        return isinstance(statement, Atomic | Effect | Call)

    def may_meet(self, statement: Statement, access: Load | Store) -> bool:
        """Whether it may use the bytes of an access, while their operands keep their values."""
        return self.may_use(statement, self.location(access))

    def may_use(self, statement: Statement, place: Location) -> bool:
        if not self.may_touch(statement, place.pointer):
            return False
        if not isinstance(statement, Load | Store):
            return True
        theirs = self.location(statement)
        return place[:2] != theirs[:2] or place.overlaps(theirs)
