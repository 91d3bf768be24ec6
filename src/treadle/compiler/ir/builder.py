"""Appends statements for a pass, folding what it can."""

from collections.abc import Callable, Sequence

from treadle.compiler.ir.nodes import (
    NOWHERE,
    TRUE,
    Check,
    CheckKind,
    Constant,
    If,
    Let,
    Operand,
    Region,
    Statement,
    Value,
)
from treadle.compiler.ir.operations import fold, result_type
from treadle.compiler.ir.types import Type
from treadle.compiler.job import AS_STR, Failure, Sites

Arm = Callable[[], Sequence[Operand] | None]


class Builder:
    """New statements go to `body`, and come from the position `at`."""

    def __init__(self, sites: Sites) -> None:
        self.body: list[Statement] = []
        self.at = NOWHERE
        self._sites = sites

    def let(self, operation: str, *arguments: Operand, type: Type | None = None) -> Operand:
        type = type or result_type(operation, arguments)
        result = fold(operation, arguments, type)
        if result is None:
            result = Value(type)
            self.body.append(Let(result, operation, arguments, self.at))
        return result

    def reduce(self, operation: str, first: Operand, *others: Operand) -> Operand:
        for other in others:
            first = self.let(operation, first, other)
        return first

    def check(
        self,
        condition: Operand,
        exception: str,
        *message: str | Operand,
        kind: CheckKind = CheckKind.OTHER,
    ) -> None:
        """Raise at run time unless `condition` holds. Operands in the message are filled in."""
        if condition != TRUE:
            failure = self.failure(exception, *message)
            payload = tuple(part for part in message if not isinstance(part, str))
            self.body.append(Check(condition, failure, payload, self.at, kind))

    def failure(self, exception: str, *message: str | Operand) -> Failure:
        parts = tuple(p if isinstance(p, str) else (p.type.name, AS_STR) for p in message)
        return Failure(exception, parts, *self._sites.get(self.at[:2], (0, 0)))

    def nested(self, build: Arm) -> Region:
        """A region of what `build` appends, which yields what it returns."""
        outer, at, self.body = self.body, self.at, []
        yields = build()
        body, self.body, self.at = self.body, outer, at
        return Region(body, None if yields is None else tuple(yields))

    def collected(self, build: Callable[[], object]) -> list[Statement]:
        """What `build` appends, which is then not among these statements."""
        return [*self.nested(lambda: (build(), ())[1]).body]

    def branch(self, condition: Operand, then: Arm, otherwise: Arm = tuple) -> Sequence[Operand]:
        """What the arm that is taken yields."""
        if isinstance(condition, Constant):
            return (then() if condition.value else otherwise()) or ()
        arms = self.nested(then), self.nested(otherwise)
        results = tuple(Value(each.type) for each in arms[0].yields or arms[1].yields or ())
        self.body.append(If(results, condition, *arms, self.at))
        return results
