"""Builds the syntax tree of one kernel, statement by statement.

Until a kernel is made, a node is a tuple of its `ast` class and its fields. Such trees can be
hashed, so plans that differ only in their numbers find the same kernel.
"""

import ast
import contextlib
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeAlias

from treadle.capture.generated import function_from
from treadle.driver.kernel import Kernel, kernel
from treadle.language.items import owned, unchecked

_STATEMENT_LIMIT = 20_000
_NESTING_LIMIT = 64
_KERNELS_KEPT = 512
# Bounds on a count that keep sums of a few within 32 bits, and within 64.
_NARROW, _WIDE = 2**29, 2**60

_Syntax: TypeAlias = tuple[Any, ...]
_BINDING = (ast.Assign, ast.AugAssign, ast.For)  # The first field of each is a target.

OPERATORS: dict[str, type[ast.AST]] = {
    **{"+": ast.Add, "-": ast.Sub, "*": ast.Mult, "/": ast.Div, "//": ast.FloorDiv},
    **{"%": ast.Mod, "**": ast.Pow, "&": ast.BitAnd, "|": ast.BitOr, "^": ast.BitXor},
    **{"<<": ast.LShift, ">>": ast.RShift},
    **{"<": ast.Lt, "<=": ast.LtE, ">": ast.Gt, ">=": ast.GtE, "==": ast.Eq, "!=": ast.NotEq},
}


def _operator(symbol: str) -> Callable[["Expr", object], "Expr"]:
    return lambda left, right: left.operate(symbol, right)


class Expr:
    """An expression. Python's operators build larger ones, from numbers and tuples too."""

    __slots__ = ("syntax",)

    def __init__(self, *syntax: Any) -> None:
        self.syntax = syntax

    def operate(self, symbol: str, other: object) -> "Expr":
        operator = OPERATORS[symbol]
        if issubclass(operator, ast.cmpop):
            return Expr(ast.Compare, self.syntax, (list, (operator,)), _listed([other]))
        return Expr(ast.BinOp, self.syntax, (operator,), expr(other).syntax)

    __add__, __sub__, __mul__ = _operator("+"), _operator("-"), _operator("*")
    __floordiv__, __mod__, __and__ = _operator("//"), _operator("%"), _operator("&")
    __lt__, __le__, __ge__ = _operator("<"), _operator("<="), _operator(">=")

    def __neg__(self) -> "Expr":
        return Expr(ast.UnaryOp, (ast.USub,), self.syntax)

    def __invert__(self) -> "Expr":
        return Expr(ast.UnaryOp, (ast.Invert,), self.syntax)

    def __getitem__(self, key: object) -> "Expr":
        return Expr(ast.Subscript, self.syntax, expr(key).syntax)

    def __call__(self, *arguments: object) -> "Expr":
        return Expr(ast.Call, self.syntax, _listed(arguments), (list,))

    def attribute(self, name: str) -> "Expr":
        return Expr(ast.Attribute, self.syntax, name)

    def only_if(self, condition: "Expr", otherwise: object) -> "Expr":
        return Expr(ast.IfExp, condition.syntax, self.syntax, expr(otherwise).syntax)


def expr(value: Any) -> Expr:
    """An expression for a finite real number, None, or a sequence."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, tuple | list):
        return Expr(ast.Tuple, _listed(value))
    if value is not None and str(value).startswith("-"):
        return -expr(-value)
    return Expr(ast.Constant, value, type(value).__name__)  # As keys, 1, 1.0 and True are equal.


def every(tests: Sequence[Expr]) -> Expr:
    return functools.reduce(Expr.__and__, tests)


def _listed(values: Sequence[object]) -> _Syntax:
    return (list, *[expr(value).syntax for value in values])


class Builder:
    """Made-up names start with an underscore. Unchecked accesses are owned: no two items meet."""

    def __init__(self) -> None:
        self._blocks: list[list[_Syntax]] = [[]]
        self._scopes: list[dict[Hashable, Expr]] = [{}]
        self._statements = self._variables = self.open_loops = 0
        self._parameters: dict[Hashable, tuple[str, str | int]] = {}
        self._globals: dict[Any, str] = {}
        self._promises: tuple[Any, ...] = (unchecked,)

    def argument(self, name: str) -> Expr:
        """The parameter for an array, a number or a function. Errors show a user's name for it."""
        shown = f"_a{len(self._parameters)}" if name.startswith("_") else name
        return Expr(ast.Name, self._parameters.setdefault(name, (shown, name))[0])

    def integer(self, value: int, role: Hashable = None) -> Expr:
        """A parameter for a number that the plan knows. Those of one `role` are one parameter."""
        count = len(self._parameters)
        return Expr(ast.Name, self._parameters.setdefault(role or count, (f"_n{count}", value))[0])

    def count(self, value: int, role: Hashable = None) -> Expr:
        """The same for a number that is never negative."""
        return self.bounded(self.integer(value, role), value)

    def bounded(self, number: Expr, greatest: int = _WIDE) -> Expr:
        """A number from 0 to `greatest`, in a form that shows range analysis as much.

        It can then drop the wrapping of negative subscripts, and work in 32 bits.
        """
        limit = _NARROW if greatest <= _NARROW else max(_WIDE, 1 << (greatest - 1).bit_length())
        return self.let(self.call(min, self.call(max, number, 0), limit))

    def digits(self, number: Expr, radices: Sequence[int]) -> list[Expr]:
        """A number's digits in a mixed radix. The first is the most significant."""
        found = []
        for radix in radices[:0:-1]:
            divisor = self.let(self.call(max, self.count(radix), 1))
            found.append(self.let(number % divisor))
            number = self.let(number // divisor)
        return [number, *found[::-1]][: len(radices)]

    def outside(self, value: Any) -> Expr:
        """A global for a function, a class, a module or a string."""
        label = getattr(value, "__name__", "text")
        return Expr(ast.Name, self._globals.setdefault(value, f"_{label}_{len(self._globals)}"))

    def call(self, function: Any, *arguments: object) -> Expr:
        return self.outside(function)(*arguments)

    def literal(self, number: Any) -> Expr:
        if isinstance(number, complex):
            return self.call(complex, self.literal(number.real), self.literal(number.imag))
        if isinstance(number, float) and not math.isfinite(number):
            special = self.outside(math).attribute(str(abs(number)))
            return -special if number < 0 else special
        return expr(number)

    def fresh(self) -> Expr:
        self._variables += 1
        return Expr(ast.Name, f"_v{self._variables}")

    def _add(self, statement: _Syntax, checks: bool = True) -> None:
        self._statements += 1
        if self._statements > _STATEMENT_LIMIT:
            raise ValueError(f"a formula's kernel can have at most {_STATEMENT_LIMIT:,} statements")
        block = self._blocks[-1]
        if not checks:
            items = (list, *[(ast.withitem, self.call(each).syntax) for each in self._promises])
            earlier = block.pop()[2] if block and block[-1][:2] == (ast.With, items) else (list,)
            statement = (ast.With, items, (*earlier, statement))
        block.append(statement)

    def do(self, call: Expr, checks: bool = True) -> None:
        self._add((ast.Expr, call.syntax), checks)

    def assign(self, target: object, value: object, checks: bool = True) -> None:
        self._add((ast.Assign, _listed([target]), expr(value).syntax), checks)

    def add_to(self, element: Expr, value: Expr) -> None:
        self._add((ast.AugAssign, element.syntax, (ast.Add,), value.syntax), checks=False)

    def give(self, result: object) -> None:
        self._add((ast.Return, expr(result).syntax))

    def let(self, value: object, checks: bool = True) -> Expr:
        """A new variable."""
        self.assign(variable := self.fresh(), value, checks)
        return variable

    def coordinates(self, function: Any, rank: int) -> list[Expr]:
        """Variables for `tr.index()` or its like, which is a tuple unless the rank is 1."""
        variables = [self.fresh() for _ in range(rank)]
        if variables:
            self.assign(variables if rank > 1 else variables[0], self.call(function))
        return variables

    def recall(self, key: Hashable) -> Expr | None:
        """What was remembered in this block, or in one around it."""
        return next((scope[key] for scope in reversed(self._scopes) if key in scope), None)

    def remember(self, key: Hashable, value: Expr) -> None:
        self._scopes[-1][key] = value

    @contextlib.contextmanager
    def _block(self, around: Callable[[_Syntax], _Syntax], loops: int) -> Iterator[None]:
        if len(self._blocks) > _NESTING_LIMIT:
            raise ValueError(
                f"a formula's conditions and loops can nest at most {_NESTING_LIMIT} deep"
            )
        self._blocks.append([])
        self._scopes.append({})
        self.open_loops += loops
        yield
        self.open_loops -= loops
        self._scopes.pop()
        body = self._blocks.pop()
        self._add(around((list, *body)))

    def when(self, condition: Expr) -> contextlib.AbstractContextManager[None]:
        return self._block(lambda body: (ast.If, condition.syntax, body, (list,)), 0)

    def otherwise(self) -> contextlib.AbstractContextManager[None]:
        """It must follow a `when`."""
        branch = self._blocks[-1].pop()
        return self._block(lambda body: (*branch[:3], body), 0)

    @contextlib.contextmanager
    def loop(self, *bounds: object) -> Iterator[Expr]:
        counter, values = self.fresh(), self.call(range, *bounds)
        with self._block(lambda body: (ast.For, counter.syntax, values.syntax, body, (list,)), 1):
            yield counter

    @contextlib.contextmanager
    def closure(self, parameters: int) -> Iterator[list[Expr]]:
        """Gives a new function, and then its parameters."""
        variables = [self.fresh() for _ in range(1 + parameters)]
        name, *names = (variable.syntax[1] for variable in variables)
        definition = functools.partial(_definition, name, names)
        # Only the kernel's own lines are owned without saying so.
        with self._block(definition, -self.open_loops), self.promising(owned):
            yield variables

    @contextlib.contextmanager
    def promising(self, promise: Any) -> Iterator[None]:
        """Make unchecked accesses under `tr.owned` or `tr.racy`."""
        before, self._promises = self._promises, (unchecked, promise)
        yield
        self._promises = before

    def kernel(self, name: str) -> tuple[Kernel[...], list[str | int]]:
        """The kernel, and for each of its parameters the name of a value, or an integer."""
        names = [shown for shown, _ in self._parameters.values()]
        definition = _definition(name, names, (list, *self._blocks[0]))
        made = _kernel(definition, tuple(self._globals.items()))
        return made, [source for _, source in self._parameters.values()]


def _definition(name: str, parameters: Sequence[str], body: _Syntax) -> _Syntax:
    named, none = (list, *[(ast.arg, parameter) for parameter in parameters]), (list,)
    return (
        ast.FunctionDef,
        name,
        (ast.arguments, none, named, None, none, none, None, none),
        body,
        none,
    )


def _node(syntax: Any, is_target: bool = False) -> Any:
    if not isinstance(syntax, tuple):
        return syntax
    cls, *fields = syntax
    if cls is list:
        return [_node(item, is_target) for item in fields]
    first_is_target = cls in _BINDING or (is_target and cls is ast.Tuple)
    parts = [_node(field, first_is_target and not n) for n, field in enumerate(fields)]
    if "ctx" in cls._fields:
        parts.append(ast.Store() if is_target else ast.Load())
    return cls(*parts)


@functools.lru_cache(maxsize=_KERNELS_KEPT)
def _kernel(definition: _Syntax, outside: tuple[tuple[Any, str], ...]) -> Kernel[...]:
    return kernel(function_from(_node(definition), {name: value for value, name in outside}))
