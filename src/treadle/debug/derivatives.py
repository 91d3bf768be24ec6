"""Runs derivatives: the front end lowers each call afresh for the evaluator.

So the derivatives are those of compiled code, but a debugger cannot step into the function.
"""

import ast
import copy
import functools
import inspect
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from treadle.capture.objects import cells_of, children_of, fields_of, reachable
from treadle.capture.reads import Recorder
from treadle.capture.source import NoSourceError, definition_of
from treadle.compiler.frontend import calls, heap, iteration, registry, static_objects
from treadle.compiler.frontend import values as avals
from treadle.compiler.frontend.context import Context, Frame
from treadle.compiler.frontend.open_arrays import MustBeInMemory
from treadle.compiler.frontend.values import AbstractValue, StaticObject
from treadle.compiler.ir.nodes import Effect, Position, Region, Statement, Value, integer
from treadle.compiler.ir.traversal import walk
from treadle.debug import frames, library, operations, scalars
from treadle.debug.arrays import Vector
from treadle.debug.evaluator import Evaluator, unboxed
from treadle.debug.outside import entered
from treadle.debug.state import current
from treadle.errors import CompileError
from treadle.language import derivatives as language


def call(intrinsic: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    arguments = inspect.signature(intrinsic).bind(*args, **kwargs).args
    return lowered(lambda it: it.lowered(intrinsic, [it.aval(each) for each in arguments]))()


def differentiated(function: Any, *others: Any) -> Any:
    """A call of what `tr.grad` gives."""
    return call(language.differentiated, function, *others)


def jacobian(function: Any, x: Any = None, *, argnums: int = 0) -> Any:
    if x is None:
        return language.Jacobian(function, argnums)
    return call(language.jacobian, function, x)


def vjp(function: Any, *primals: Any, has_aux: bool = False) -> Any:
    """Its pullback runs the function again."""
    saved = copy.deepcopy(primals)
    result = call(language.applied, function, primals)
    first = copy.deepcopy(result[0] if has_aux else result)

    def pullback(cotangent: Any) -> Any:
        return call(language.pulled_back, function, copy.deepcopy(saved), has_aux, cotangent, first)

    return (result[0], pullback, result[1]) if has_aux else (result, pullback)


def lowered(lower: Callable[["Lowering"], Any]) -> Any:
    """`lower` on a new `Lowering`, and again while it finds vectors that must be arrays."""
    in_memory: frozenset[tuple[int, ...]] = frozenset()
    while True:
        lowering = Lowering()
        lowering.context.open_arrays.in_memory = in_memory
        try:
            return lower(lowering)
        except MustBeInMemory as needed:
            in_memory |= needed.shapes


def _slot_value(value: Any, part: str, axis: int) -> Any:
    if part in ("shape", "stride"):
        return (value.shape if part == "shape" else value.strides)[axis]
    return value if part == "pointer" else unboxed(getattr(value, part, value))


def _is_made_here(value: Any) -> bool:
    """Whether a value is, or holds, something that only the interpreter makes."""

    def held_by(item: Any) -> Iterable[Any]:
        is_leaf = isinstance(item, types.FunctionType | types.ModuleType | type | dict)
        return () if is_leaf else children_of(item)

    return any(
        isinstance(item, Vector)
        or id(item) in current().scheduler.item.made
        or (isinstance(item, types.FunctionType) and frames.is_rewritten(item.__code__))
        for item in reachable(value, held_by)
    )


class Lowering:
    """Turns the running item's values into values. Its numbers become constants."""

    def __init__(self) -> None:
        launch, place = current(), frames.here()
        self.roots: list[Any] = []
        self.closures: dict[int, AbstractValue] = {}
        self.objects: dict[int, tuple[Any, AbstractValue]] = {}  # what the call may change, by `id`
        self.evaluator = Evaluator()
        context = self.context = Context(launch.job, Recorder(self.roots), [], {})
        context.at = Position(place.file, place.line, 0, 999, place.function, None)
        context.frames.append(library.calling_frame(context))
        index: Any = launch.scheduler.item.index
        context.indices = tuple(map(self.number, index if isinstance(index, tuple) else (index,)))
        context.extents = tuple(map(self.number, launch.extents))

    def lowered(
        self, intrinsic: Callable[..., Any], given: list[AbstractValue]
    ) -> Callable[[], Any]:
        """A function that runs the call."""
        context, evaluator, handler = self.context, self.evaluator, registry.handler_for(intrinsic)
        callee = avals.Method(handler) if handler else StaticObject(intrinsic)
        result: AbstractValue = avals.NONE
        try:
            with context.appending_to(context.body):
                result = calls.call(context, callee, given)
        except CompileError as error:
            raise frames.located(error) from None
        region = Region(context.body, ())
        for effect in walk(region):
            if isinstance(effect, Effect):
                cause = (
                    f"under TREADLE_INTERPRET=1, a function that is differentiated cannot use "
                    f'{effect.operation}\n  File "{effect.at.file}", line {effect.at.line}'
                )
                raise frames.located(CompileError(cause))
        evaluator.outside = context.recorder.values
        for variable, (read, part, axis, *_), *_ in context.parameters:
            evaluator.supply(variable, _slot_value(entered(evaluator.outside[read]), part, axis))
        evaluator.allocate(context.buffers)

        def run() -> Any:
            evaluator.run(region)
            for value, aval in self.objects.values():
                self.write_back(value, aval)
            return self.value(result)

        return run

    def value(self, aval: AbstractValue) -> Any:
        """What the call has computed, as Python's own. An object that it was given is itself."""
        known, aval = self.evaluator, heap.current(self.context, aval)
        if isinstance(aval, avals.Mutable):
            for value, given in self.objects.values():
                if isinstance(given, avals.Mutable) and given.first is aval.first:
                    return value
        match aval:
            case avals.TaggedUnion(tag, options):
                return self.value(options[known[tag.operand]])
            case avals.Record(cls):
                return self.fill(operations.made(object.__new__(cls.value)), aval)
            case avals.List() | avals.Stack() | avals.Dict():
                return self.fill({} if isinstance(aval, avals.Dict) else [], aval)
            case avals.Tuple(items, cls):
                return tuple.__new__(cls.value if cls else tuple, map(self.value, items))
        return aval if aval is avals.UNSET else library.value_of(aval, known)

    def fill(self, value: Any, aval: AbstractValue) -> Any:
        """Give an object of Python's the contents of a snapshot."""
        match aval:
            case avals.Record(_, parts) | avals.Dict(parts):
                put = (
                    value.__setitem__
                    if isinstance(value, dict)
                    else functools.partial(object.__setattr__, value)
                )
                for name, part in parts.items():
                    if (item := self.value(part)) is not avals.UNSET:
                        put(name, item)
            case avals.List(items):
                value[:] = map(self.value, items)
            case avals.Stack(length):
                body: list[Statement] = []
                with self.context.appending_to(body):
                    positions = map(integer, range(self.evaluator[length.operand]))
                    loaded = [iteration.item(self.context, aval, index) for index in positions]
                self.evaluator.run(Region(body, ()))
                value[:] = map(self.value, loaded)
            case avals.Cell(contents):
                value.cell_contents = self.value(contents)
            case avals.Vector():
                value[...] = library.value_of(aval, self.evaluator)
        return value

    def write_back(self, value: Any, aval: AbstractValue) -> None:
        if isinstance(aval, avals.Mutable) and any(
            aval.identities & c for c in self.context.changes
        ):
            self.fill(value, heap.current(self.context, aval))

    def number(self, known: int) -> Value:
        variable = Value(integer(known).type)
        self.evaluator.supply(variable, known)
        return variable

    def root(self, value: Any) -> Any:
        self.roots.append(value)
        self.context.root_names.append(getattr(value, "__name__", type(value).__name__))
        return static_objects.argument(self.context, len(self.roots) - 1, False)

    def aval(self, value: Any) -> AbstractValue:
        value = entered(value)
        if id(value) not in self.objects:
            self.objects[id(value)] = (value, self.converted(value))
        return self.objects[id(value)][1]

    def converted(self, value: Any) -> AbstractValue:
        if isinstance(value, (*scalars.NUMBER, np.ndarray)):
            return library.aval_of(value, self.evaluator)
        if isinstance(value, list):
            return avals.List(tuple(map(self.aval, value)))
        if isinstance(value, dict):
            return avals.Dict(self.each(value))
        if isinstance(value, tuple):
            cls = None if type(value) is tuple else self.root(type(value))
            return avals.Tuple(tuple(map(self.aval, value)), cls)
        if isinstance(value, types.MethodType):
            return avals.Partial(self.aval(value.__func__), (self.aval(value.__self__),), {})
        if isinstance(value, functools.partial):
            bound = tuple(map(self.aval, value.args))
            return avals.Partial(self.aval(value.func), bound, self.each(value.keywords))
        if not _is_made_here(value):
            whole: AbstractValue = self.root(value)
            return whole
        if isinstance(value, types.FunctionType):
            return self.closures.get(id(value)) or self.closure(value)
        return avals.Record(self.root(type(value)), self.each(fields_of(value)))

    def each(self, values: dict[str, Any]) -> dict[str, AbstractValue]:
        return {name: self.aval(value) for name, value in values.items()}

    def closure(self, function: types.FunctionType) -> AbstractValue:
        try:
            definition = definition_of(function)
        except NoSourceError as error:
            raise CompileError("\n".join(error.args)) from None
        owner: StaticObject = self.root(function)
        frame = Frame(owner, definition, frozenset(), {}, None, {}, None, False, True)
        parameters = inspect.signature(function).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        closure = avals.Closure(definition, frame, self.each(defaults), {})
        self.closures[id(function)] = closure
        assigned = {n for s in ast.walk(definition) if isinstance(s, ast.Nonlocal) for n in s.names}
        for position, held in cells_of(function).items():
            name = function.__code__.co_freevars[position]
            aval = self.aval(held)
            if name in assigned:
                cell = (function.__closure__ or ())[position]
                _, aval = self.objects.setdefault(id(cell), (cell, avals.Cell(aval)))
            frame.captured = {**frame.captured, name: aval}
        return closure
