"""Iterators that are advanced with `next`, and so cannot be fused with one loop.

Each becomes an object with a `__next__`. A generator's variables are then its fields, and its body
is rewritten as a state machine, which skips ahead to the `yield` that it last stopped at.
"""

import ast
import copy
import functools
import itertools
from collections.abc import Sequence
from typing import Any, cast

from treadle.compiler.frontend import calls, flow, generators, heap, iteration, scopes
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.values import (
    UNSET,
    AbstractValue,
    Closure,
    Compound,
    Method,
    Partial,
    Record,
    Scalar,
    StaticObject,
    TaggedUnion,
    is_none,
    literal,
    rebuilt,
)
from treadle.compiler.ir.nodes import Constant, integer, serial_numbers

# Until it is running, it skips to the `yield` of this number, which is -1 after the last.
_AT, _RUNNING = "<at>", "<running>"
_SAVE, _ITER, _NEXT = "<save>", "<iter>", "<next>"
_FUNCTION = "<function>"
_TEMPORARY = "<item"  # begins the name of each variable that need not outlast a `yield`


def _item_at(items: Any, position: int) -> Any:
    """The item of something whose length is known in advance."""


def _length_of(items: Any) -> Any:
    """That length."""


def _resume(generator: Any) -> Any:
    """The next item of a generator, in a tuple, or None if there is none."""


class Cursor:
    items: Any
    position: int

    def __next__(self) -> Any:
        if self.position >= _length_of(self.items):
            raise StopIteration
        self.position += 1
        return _item_at(self.items, self.position - 1)


class Generator:
    def __next__(self) -> Any:
        found = _resume(self)
        if found is None:
            raise StopIteration
        return found[0]


handles(_length_of)(lambda context, items: Scalar(iteration.length(context, items), True))


@handles(_item_at)
def _item(context: Context, items: AbstractValue, position: Scalar) -> AbstractValue:
    count = iteration.unrolled_length(context, items)
    if count is None or isinstance(position.operand, Constant):
        return iteration.item(context, items, position.operand)
    positions = [Scalar(integer(n)) for n in range(count)]
    return flow.switch(
        context, position.operand, positions, lambda n: _item(context, items, cast(Scalar, n))
    )


def stepper(context: Context, iterable: AbstractValue) -> AbstractValue:
    """An object whose `__next__` gives the items of an iterable."""
    if isinstance(iterable, iteration.Iterator):
        return iterable.stepper(context)
    return of_items(context, iteration.take(context, iterable))


def of_items(context: Context, items: AbstractValue) -> AbstractValue:
    """The same for what `iteration.take` gives."""
    match items:
        case Compound("next", (iterator,)):
            return iterator
        case Compound("generator", (Partial(function, _, arguments),)):
            definition = calls.open_frame(context, cast(StaticObject, function)).definition
            unset = dict.fromkeys(_variables(_as_machine(definition)), UNSET)
            given = {name: _kept(context, aval) for name, aval in arguments.items()}
            fields = {
                **unset,
                **given,
                _AT: literal(0),
                _RUNNING: literal(True),
                _FUNCTION: function,
            }
            return Record(StaticObject(Generator), fields)
    return Record(StaticObject(Cursor), {"items": items, "position": literal(0)})


def _variables(machine: ast.FunctionDef) -> list[str]:
    names = scopes.local_names(machine) - {_SAVE, _ITER, _NEXT}
    return sorted(name for name in names if not name.startswith(_TEMPORARY))


def _kept(context: Context, aval: AbstractValue) -> AbstractValue:
    """A variable of a generator, in a form that is the same at each resumption."""
    if isinstance(aval, iteration.Iterator):
        return UNSET if aval.progress.used else aval.stepper(context)
    return (
        rebuilt(aval, [_kept(context, part) for part in aval.children()])
        if aval.holds_mutable
        else aval
    )


@handles(_resume)
def _resumed(context: Context, generator: Record) -> AbstractValue:
    function = generator.fields[_FUNCTION]
    if isinstance(function, TaggedUnion):
        context.fail("`next` cannot advance a generator that depends on the path taken")
    frame = calls.open_frame(context, cast(StaticObject | Closure, function))
    if scopes.has_cells(frame.definition):
        context.fail(
            f"`next` cannot advance `{frame.name}`, whose inner functions use `nonlocal`",
            "Take its items in a `for` loop.",
        )
    frame.definition = machine = _as_machine(frame.definition)
    if not frame.library and any(each.definition is machine for each in context.frames):
        context.fail(
            f"`next` cannot advance `{frame.name}`, which runs itself",
            "Take its items in a `for` loop, or make a `list` of them.",
        )
    frame.local_names, names = scopes.local_names(machine), _variables(machine)

    def save(context: Context, at: AbstractValue, result: AbstractValue) -> AbstractValue:
        needed = () if is_none(result) else names
        now = {n: _kept(context, scopes.seal(context, frame.variables[n])) for n in needed}
        now |= {_AT: at, _RUNNING: literal(False)}
        heap.change(context, generator, lambda old: Record(old.cls, old.fields | now))
        return result

    frame.variables = {name: generator.fields[name] for name in names}
    frame.variables |= {_SAVE: Method(save), _ITER: Method(stepper)}
    frame.variables |= {_NEXT: Method(generators.following)}
    with context.looping(next(serial_numbers)):  # Like a loop's body, it runs many times.
        return calls.run(context, frame)


@functools.lru_cache(maxsize=256)
def _as_machine(definition: ast.FunctionDef | ast.Lambda) -> ast.FunctionDef:
    names = (*scopes.parameter_names(definition), _AT, _RUNNING, _SAVE, _ITER, _NEXT)
    body = definition.body if isinstance(definition.body, list) else [ast.Expr(definition.body)]
    rewriter = _Rewriter()
    machine = ast.FunctionDef(
        name=getattr(definition, "name", "<lambda>"),
        args=ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, []),
        body=[*rewriter.block(body), _stop(-1, ast.Constant(None))],
        decorator_list=[],
    )
    return ast.fix_missing_locations(ast.copy_location(machine, definition))


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _call(function: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(_name(function), list(arguments), [])


def _stop(at: int, result: ast.expr) -> ast.stmt:
    return ast.Return(_call(_SAVE, ast.Constant(at), result))


def _is_within(first: int, last: int) -> ast.expr:
    return ast.Compare(
        ast.Constant(first), [ast.LtE(), ast.LtE()], [_name(_AT), ast.Constant(last)]
    )


def _is_running() -> ast.expr:
    return _name(_RUNNING)


class _Returns(ast.NodeTransformer):
    def visit_Return(self, node: ast.Return) -> ast.AST:
        return ast.copy_location(_stop(-1, ast.Constant(None)), node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return node


class _Rewriter:
    def __init__(self) -> None:
        self._count = 0  # of the yields so far
        self._loops = 0

    def block(self, nodes: Sequence[ast.stmt]) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for yields, run in itertools.groupby(nodes, scopes.yields):
            if not yields:
                plain = [_Returns().visit(copy.deepcopy(node)) for node in run]
                result.append(ast.copy_location(ast.If(_is_running(), plain, []), plain[0]))
            for node in run if yields else ():
                first, inner = self._count + 1, self._statement(node)
                is_entered = ast.BoolOp(ast.Or(), [_is_running(), _is_within(first, self._count)])
                result.append(ast.copy_location(ast.If(is_entered, inner, []), node))
        return result

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        first = self._count + 1
        match node:
            case ast.Expr(ast.Yield(value)):
                self._count += 1
                item = ast.Tuple([value or ast.Constant(None)], ast.Load())
                return [
                    ast.If(
                        _is_running(), [_stop(first, item)], [_assign(_RUNNING, ast.Constant(True))]
                    )
                ]
            case ast.Expr(ast.YieldFrom(ast.Tuple(parts) | ast.List(parts) as value)) if not any(
                isinstance(part, ast.Starred) for part in parts
            ):  # With no loop, the number of items can be known at compile time.
                name = f"<display {first}>"
                given = (
                    ast.Subscript(_name(name), ast.Constant(n), ast.Load())
                    for n in range(len(parts))
                )
                steps = [_assign(name, value), *(ast.Expr(ast.Yield(item)) for item in given)]
                return self.block([ast.copy_location(step, node) for step in steps])
            case ast.Expr(ast.YieldFrom(value)):
                passed = f"{_TEMPORARY} {first}>"
                each = ast.Expr(ast.Yield(_name(passed)))
                return self._statement(ast.For(ast.Name(passed, ast.Store()), value, [each], []))
            case ast.If(test, then, otherwise):
                then = self.block(then)
                taken = ast.IfExp(_is_running(), test, _is_within(first, self._count))
                return [ast.If(taken, then, self.block(otherwise))]
            case ast.While(test, body, otherwise):
                body = self.block(body)
                goes_on = ast.IfExp(_is_running(), test, _is_within(first, self._count))
                return [ast.While(goes_on, body, self.block(otherwise))]
            case ast.For(target, iterable, body, otherwise):
                self._loops += 1
                iterator, box = f"<iterator {self._loops}>", f"{_TEMPORARY} in loop {self._loops}>"
                advanced = ast.NamedExpr(ast.Name(box, ast.Store()), _call(_NEXT, _name(iterator)))
                test = ast.Compare(advanced, [ast.IsNot()], [ast.Constant(None)])
                # This never leaves, but tells the front end what the test has shown.
                is_none = ast.Compare(_name(box), [ast.Is()], [ast.Constant(None)])
                first_item = ast.Subscript(_name(box), ast.Constant(0), ast.Load())
                bound = ast.If(is_none, [ast.Break()], [ast.Assign([target], first_item)])
                start = ast.If(_is_running(), [_assign(iterator, _call(_ITER, iterable))], [])
                return [start, *self._statement(ast.While(test, [bound, *body], otherwise))]
        return [node]  # Its `yield` will be refused.
