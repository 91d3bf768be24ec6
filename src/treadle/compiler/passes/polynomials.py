"""Polynomials with integer coefficients, whose variables are a kernel's values."""

import operator
from collections.abc import Callable, Collection, Iterable
from typing import TypeAlias

from treadle.compiler.ir.nodes import Operand, Value, integer
from treadle.compiler.ir.types import INT64

Monomial: TypeAlias = tuple[Value, ...]
_SERIAL = operator.attrgetter("serial")


class Polynomial:
    __slots__ = ("terms",)

    def __init__(self, terms: Iterable[tuple[Monomial, int]] = ()) -> None:
        summed: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            summed[monomial] = summed.get(monomial, 0) + coefficient
        self.terms = {m: c for m, c in summed.items() if c} if 0 in summed.values() else summed

    @classmethod
    def of(cls, item: "Polynomial | Value | int") -> "Polynomial":
        return item if isinstance(item, Polynomial) else cls(_terms(item))

    def __add__(self, other: "Polynomial | Value | int") -> "Polynomial":
        return Polynomial((*self.terms.items(), *_terms(other)))

    def __sub__(self, other: "Polynomial | Value | int") -> "Polynomial":
        return Polynomial((*self.terms.items(), *[(m, -c) for m, c in _terms(other)]))

    def __mul__(self, other: "Polynomial | Value | int") -> "Polynomial":
        return Polynomial(
            [
                (
                    tuple(sorted(ours + theirs, key=_SERIAL)) if ours and theirs else ours + theirs,
                    a * b,
                )
                for ours, a in self.terms.items()
                for theirs, b in _terms(other)
            ]
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def with_one_added_to(self, variables: Collection[Value]) -> "Polynomial":
        if self.variables.isdisjoint(variables):
            return self
        total = ZERO
        for monomial, coefficient in self.terms.items():
            term = Polynomial.of(coefficient)
            for value in monomial:
                term *= Polynomial.of(value) + int(value in variables)
            total += term
        return total

    def divided_by(self, variable: Value) -> tuple["Polynomial", "Polynomial"]:
        """The quotient and the remainder."""
        quotient, remainder = [], []
        for monomial, coefficient in self.terms.items():
            if variable in monomial:
                position = monomial.index(variable)
                quotient.append(((*monomial[:position], *monomial[position + 1 :]), coefficient))
            else:
                remainder.append((monomial, coefficient))
        return Polynomial(quotient), Polynomial(remainder)

    @property
    def constant(self) -> int | None:
        """Its value, if it has no variables."""
        return self.terms.get((), 0) if self.terms.keys() <= {()} else None

    @property
    def variables(self) -> set[Value]:
        return {value for monomial in self.terms for value in monomial}


ZERO = Polynomial()


def _terms(item: Polynomial | Value | int) -> Iterable[tuple[Monomial, int]]:
    if isinstance(item, Polynomial):
        return item.terms.items()
    return (((item,), 1) if isinstance(item, Value) else ((), item),)


def evaluated(
    form: Polynomial,
    let: Callable[..., Operand],
    value_of: Callable[[Value], Operand] = lambda variable: variable,
) -> Operand:
    """Compute it modulo 2**64, with operations that `let` appends. Run `simplify` afterwards."""
    total: Operand = integer(0)
    for monomial, coefficient in sorted(form.terms.items(), key=lambda term: not term[0]):
        term: Operand = integer(INT64.wrap(coefficient))
        for factor in map(value_of, monomial):
            term = let("mul", factor, term)
        total = let("add", total, term)
    return total
