"""The scalar reductions of a `prange`.

An item combines its own terms in the variable, and then accumulates that in a word of memory. Both
have 64 bits, whatever type the serial loop would give. The result is converted to that type.
"""

import ast
import functools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeAlias, cast

import numpy as np

from treadle.compiler.frontend import calls, elements, expressions, flow, operators, scopes
from treadle.compiler.frontend.context import Context, Variables
from treadle.compiler.frontend.host import memory
from treadle.compiler.frontend.static_arrays.compensation import CompensatedSum
from treadle.compiler.frontend.values import (
    AbstractValue,
    Array,
    Complex,
    Number,
    Scalar,
    StaticObject,
    literal,
)
from treadle.compiler.ir.nodes import (
    TOTAL,
    Accumulate,
    Address,
    CheckKind,
    Constant,
    Let,
    Operand,
    Value,
    integer,
)
from treadle.compiler.ir.operations import constant, identity
from treadle.compiler.ir.promotion import PYTHON_INT, Kind
from treadle.compiler.ir.totals import total_type
from treadle.compiler.ir.types import BOOL, FLOAT32, FLOAT64, INT64, UINT64, Type
from treadle.tuples import NamedTuple

# An operator's symbol or a function that combines a term with the variable, and that term.
_Terms: TypeAlias = list[tuple[object, ast.expr]]

# The accumulation for each. "set" raises a flag.
_ATOMICS: dict[object, str] = {
    **{"+": "add", "-": "add", "*": "mul", "/": "mul", "&": "and", "|": "or", "^": "xor"},
    **{"and": "and", "or": "or", "set": "or"},
    **dict.fromkeys((min, np.minimum), "least"),
    **dict.fromkeys((max, np.maximum), "greatest"),
}
_ON_INTEGERS = {"least": "min", "greatest": "max"}


class _Update(NamedTuple):
    """A statement that reduces into a variable, and how often it reads that."""

    terms: _Terms
    reads: int


def _is(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name


def _terms(context: Context, node: ast.expr, name: str) -> _Terms | None:
    """Those that an expression combines with the variable."""
    match node:
        case ast.Name() if node.id == name:
            return []
        case ast.BinOp(left, op, right) if (symbol := expressions.SYMBOLS[type(op)]) in _ATOMICS:
            if name not in scopes.mentioned_names(left) and symbol not in "-/":
                left, right = right, left
            inner = _terms(context, left, name)
            return None if inner is None else [*inner, (symbol, right)]
        case ast.BoolOp(op, parts) if any(_is(part, name) for part in parts):
            return [(type(op).__name__.lower(), part) for part in parts if not _is(part, name)]
        case ast.Call(ast.Name() | ast.Attribute(ast.Name()) as callee, parts, []):
            local = not context.frame.local_names.isdisjoint(scopes.mentioned_names(callee))
            function = None if local else getattr(expressions.evaluate(context, callee), "value", 0)
            if any(function is each for each in _ATOMICS) and any(_is(p, name) for p in parts):
                return [(function, part) for part in parts if not _is(part, name)]
    return None


def _update(context: Context, node: ast.stmt, name: str) -> _Update | None:
    match node:
        case ast.AugAssign(target, op, value) if _is(target, name):
            symbol = expressions.SYMBOLS[type(op)]
            return _Update([(symbol, value)], 0) if symbol in _ATOMICS else None
        case ast.Assign([target], ast.Constant(bool() | int() | float()) as value):
            return _Update([("set", value)], 0) if _is(target, name) else None
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            parts = (ast.Assign([t], v) for t, v in zip(targets, values, strict=True))
            return next(filter(None, (_update(context, part, name) for part in parts)), None)
        case ast.Assign([target], ast.IfExp(test, value, kept)) if _is(kept, name):
            found = _update(context, ast.If(test, [ast.Assign([target], value)], []), name)
            return found and found._replace(reads=2)
        case ast.Assign([target], value) if _is(target, name):
            terms = _terms(context, value, name)
            return _Update(terms, 1) if terms else None
        case ast.If(ast.Compare(left, [op], [right]), [ast.Assign([target], value)], []):
            other, orders = (right, (max, min)) if _is(left, name) else (left, (min, max))
            compares = isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE)
            if compares and _is(target, name) and (_is(left, name) or _is(right, name)):
                if ast.dump(other) == ast.dump(value):
                    return _Update([(orders[isinstance(op, ast.Gt | ast.GtE)], value)], 1)
    return None


def _updates(context: Context, nodes: Sequence[ast.AST], name: str) -> dict[ast.stmt, _Update]:
    found, pending = {}, list(nodes)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.stmt) and (update := _update(context, node, name)):
            found[node] = update
        elif not isinstance(node, ast.expr | ast.FunctionDef):
            pending += ast.iter_child_nodes(node)
    return found


def _wide(context: Context, type: Type, weak: object) -> Type:
    if type.is_float:
        may_narrow = weak is True and context.job.options.fastmath
        return total_type(FLOAT32 if may_narrow else type, not context.job.target.lacks("float64"))
    return elements.COMPLEX128 if type.kind == "c" else type if type == UINT64 else INT64


def _parts(number: AbstractValue) -> list[Operand]:
    return [cast(Scalar, part).operand for part in number.children() or (number,)]


def _number(parts: Sequence[Operand], weak: bool = False) -> Number:
    return Complex(*map(Scalar, parts)) if len(parts) > 1 else Scalar(parts[0], weak)


class _Total:
    """One variable's reduction, which has two words of memory."""

    def __init__(self, context: Context, name: str, terms: _Terms, place: Address) -> None:
        self._context, self._name, self._place = context, name, place
        self._initial = elements.number(context, scopes.look_up(context, name), f"`{name}`")
        self._atomic = _ATOMICS[terms[0][0]]
        self._flag = terms[0][1] if terms[0][0] == "set" else None
        self._counts = all(isinstance(term, ast.Constant) for _, term in terms)
        self._kind: Kind = (BOOL, False) if self._flag else elements.kind_of(self._initial)
        self._form = self._wanted

    @property
    def _wanted(self) -> tuple[Type, bool]:
        """The wide type, and whether the total is a Python int, which must not wrap."""
        may_overflow = self._atomic == "mul" or (self._atomic == "add" and not self._counts)
        return _wide(self._context, *self._kind), self._kind == PYTHON_INT and may_overflow

    def settle(self) -> bool:
        """Whether the body was lowered with the right type. If not, it will be next time."""
        before, self._form = self._form, self._wanted
        return before == self._form

    def _operation(self, type: Type) -> str:
        return self._atomic if type.kind in "fc" else _ON_INTEGERS.get(self._atomic, self._atomic)

    @property
    def _compensated(self) -> CompensatedSum | None:
        """How an item keeps its own sum, if that is not of the widest type."""
        is_narrow = (self._form[0], self._atomic) == (FLOAT32, "add")
        return CompensatedSum(self._context, "add", FLOAT32) if is_narrow else None

    def start(self) -> AbstractValue:
        type, is_exact = self._form
        if self._compensated:
            return self._compensated.start
        if type.kind == "c":
            return _number([constant(FLOAT64, n) for n in (self._atomic == "mul", 0)])
        return _number(identity(self._operation(type), type), is_exact)

    def update(self, terms: _Terms) -> None:
        for how, node in terms:
            context = self._context
            at, site = context.at, context.site
            term = literal(True) if how == "set" else expressions.evaluate(context, node)
            context.at, context.site = at, site
            self._note_kind(how, term)
            if self._form == self._wanted:
                new = self._combined(how, context.frame.variables[self._name], term)
                context.frame.variables[self._name] = new

    def _note_kind(self, how: object, term: AbstractValue) -> None:
        """Follow the kind that the variable would have in a serial loop."""
        context, (type, weak) = self._context, self._kind
        if not isinstance(term, Number):
            context.fail(
                f"`{self._name}` is a number that a `prange` reduces, not {term.describe()}",
                "To add up arrays, start from an array of zeros.",
            )
        if how in ("and", "or") and {type, elements.kind_of(term)[0]} != {BOOL}:
            context.fail(f"in a `prange`, `{how}` can reduce only bools", "Use `&=` or `|=`.")
        part = Scalar(Value(elements.part_type(type)), weak)
        old = Complex(part, part) if type.kind == "c" else part
        with context.appending_to([]):
            if not isinstance(how, str):
                old = cast(Number, calls.call(context, StaticObject(how), (old, term)))
            elif not how.isalpha():
                old = cast(Number, operators.binary(context, how, old, term))
        self._kind = elements.kind_of(old)

    def _combined(self, how: object, old: AbstractValue, term: AbstractValue) -> AbstractValue:
        context, (type, is_exact) = self._context, self._form
        if is_exact:
            return operators.binary(
                context, str(how), old, elements.cast(context, term, PYTHON_INT)
            )
        wide = elements.cast_explicitly(context, term, (type, False))
        if self._compensated:
            signed = Scalar(context.let("neg", *_parts(wide))) if how == "-" else wide
            return self._compensated.step(old, signed)
        if how == "/" or (type.kind == "c" and how == "*"):
            return operators.binary(context, str(how), old, wide)
        operation = "sub" if how == "-" else _ON_INTEGERS.get(self._atomic, self._atomic)
        rounding = "fast" if type.kind in "fc" and self._atomic in ("add", "mul") else "exact"
        parts = []
        for pair in zip(_parts(old), _parts(wide), strict=True):
            context.emit(let := Let(Value(pair[0].type), operation, pair, context.at, rounding))
            new: Operand = let.result
            if isinstance(how, np.ufunc) and type.is_float:  # A NaN wins.
                new = context.let("select", context.let("ne", pair[1], pair[1]), pair[1], new)
            parts.append(new)
        return _number(parts)

    def _words(self, number: AbstractValue) -> Iterator[tuple[Address, Operand]]:
        """An exact total has an estimate beside it, which shows an overflow."""
        parts = _parts(number)
        if self._form[1]:
            parts.append(self._context.let("convert", parts[0], type=self._estimate_type))
        return ((self._word(n), part) for n, part in enumerate(parts))

    @property
    def _estimate_type(self) -> Type:
        return _wide(self._context, FLOAT32, False)

    def _word(self, n: int) -> Address:
        return self._place._replace(indices=(integer(int(_known(self._place.indices[0])) + n),))

    def accumulate(self) -> None:
        context, own = self._context, self._context.frame.variables[self._name]
        own = self._compensated.result(own) if self._compensated else own
        if isinstance(own, Complex) and self._atomic == "mul":
            place = self._place._replace(sharing="owned")
            context.body.append(
                Accumulate(Value(FLOAT64), "complex_mul", place, (*_parts(own),), context.at)
            )
            return
        for place, part in self._words(own):
            operation, place = self._operation(part.type), place._replace(sharing=TOTAL)
            context.body.append(Accumulate(Value(part.type), operation, place, (part,), context.at))

    def store_initial(self) -> None:
        context, first = self._context, literal(0) if self._flag else self._initial
        for place, part in self._words(elements.cast_explicitly(context, first, self._form)):
            memory.store_total(context, place, part)

    def _load(self, n: int, type: Type) -> Operand:
        return memory.load_total(self._context, self._word(n), type)

    def result(self) -> AbstractValue:
        context, (type, is_exact), let = self._context, self._form, self._context.let
        total = _number(
            [self._load(n, elements.part_type(type)) for n in range(1 + (type.kind == "c"))]
        )
        if is_exact:
            real = self._estimate_type
            error = let("sub", self._load(1, real), let("convert", *_parts(total), type=real))
            fits = let("not", let("le", Constant(real, math.ldexp(1, 62)), let("abs", error)))
            message = f"`{self._name}` does not fit in 64 bits: compute in floats"
            context.check(fits, "OverflowError", message, kind=CheckKind.OVERFLOW)
        if self._flag is None:
            return elements.cast_explicitly(context, total, self._kind)
        raised = functools.partial(expressions.evaluate, context, self._flag)
        return flow.choose(context, operators.truth(context, total), raised, lambda: self._initial)


def _known(operand: Operand) -> int | float:
    return cast(Constant, operand).value


class Totals:
    """The reductions of a loop's body.

    `defined` are the variables that it assigns and that have a value before it. Of those, it may
    read the `carried` ones before it assigns them.
    """

    def __init__(
        self,
        context: Context,
        body: Sequence[ast.stmt],
        defined: Collection[str],
        carried: Collection[str],
    ) -> None:
        self._totals: dict[str, _Total] = {}
        self.updates: dict[ast.stmt, list[Callable[[], None]]] = {}
        found = {name: _reduction(context, body, name, name in carried) for name in sorted(defined)}
        found = {name: updates for name, updates in found.items() if updates}
        words = memory.allocate(context, (integer(2 * len(found)),), INT64) if found else None
        for n, (name, updates) in enumerate(found.items()):
            place = Address(
                cast(Array, words).pointer, (integer(2 * n),), (integer(8),), True, True
            )
            terms = [term for update in updates.values() for term in update.terms]
            total = self._totals[name] = _Total(context, name, terms, place)
            for statement, update in updates.items():
                self.updates.setdefault(statement, []).append(
                    functools.partial(total.update, update.terms)
                )
        for statement, steps in self.updates.items():
            if len(steps) < len(set(scopes.assigned_names([statement]))):
                context.locate(statement)
                context.fail("this assigns to a reduction and to another variable", "Split it.")

    def start(self) -> Variables:
        return {name: total.start() for name, total in self._totals.items()}

    def accumulate(self) -> None:
        """End an item."""
        for total in self._totals.values():
            total.accumulate()

    def are_settled(self) -> bool:
        return all([total.settle() for total in self._totals.values()])  # noqa: C419

    def store_initial(self) -> None:
        for total in self._totals.values():
            total.store_initial()

    def results(self) -> Variables:
        return {name: total.result() for name, total in self._totals.items()}


def rebinds_an_array(context: Context, body: Sequence[ast.stmt], name: str) -> bool:
    """Whether it is a reduction such as `total = total + row`, whose steps make new arrays."""
    updates = _updates(context, body, name)
    uses = sum(_is(node, name) for statement in body for node in ast.walk(statement))
    is_only = uses == sum(1 + update.reads for update in updates.values())
    return is_only and isinstance(scopes.look_up(context, name), Array)


def _reduction(
    context: Context, body: Sequence[ast.stmt], name: str, is_carried: bool
) -> dict[ast.stmt, _Update]:
    """The updates of a variable, if it has no other use. One that is carried must have none."""
    updates, first = _updates(context, body, name), scopes.look_up(context, name)
    terms = [term for update in updates.values() for term in update.terms]
    kinds = {ast.dump(term) if how == "set" else _ATOMICS[how] for how, term in terms}
    uses = [n for statement in body for n in ast.walk(statement) if _is(n, name)]
    is_only = len(uses) == sum(1 + update.reads for update in updates.values())
    if is_only and len(kinds) == 1 and isinstance(first, Number):
        return updates
    if not is_carried:
        return {}
    inside = {node for update in updates for node in ast.walk(update)}
    context.locate(cast(ast.expr, next((use for use in uses if use not in inside), uses[0])))
    context.fail(
        f"data race: `{name}` passes from one iteration of a `prange` to the next",
        "Change the array in place, as with `+=`."
        if isinstance(first, Array)
        else "Only a reduction may: update it with just one of `+=`, `*=`, `&=`, `|=`, `^=`, `min` "
        "and `max`, and read it after the loop. Otherwise assign it first in the body, or use "
        "`range`.",
    )
