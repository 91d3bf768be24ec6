"""List comprehensions and generator expressions.

One that goes straight into what consumes it is compiled as a function of nested loops that folds
its items into one state, so it gets its own scope, and its run-time loops and filters are those of
ordinary statements. Any other generator expression is the same loops around a `yield`.
"""

import ast
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from treadle.compiler.frontend import (
    attributes,
    calls,
    elements,
    expressions,
    generators,
    heap,
    iteration,
    iteration_routines,
    lists,
    operators,
    refinement,
    scopes,
    sizes,
    subscripts,
)
from treadle.compiler.frontend.context import Context, Frame
from treadle.compiler.frontend.static_objects import TUPLE_LIMIT
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Closure,
    Compound,
    DeferredError,
    List,
    Method,
    Record,
    Scalar,
    StaticObject,
    TaggedUnion,
    Tuple,
    Vector,
    literal,
)
from treadle.compiler.ir.nodes import Constant, Operand, integer

_OUTERMOST, _PREPARE, _STEP, _STOP, _STATE = (
    "<outermost>",
    "<prepare>",
    "<step>",
    "<stop>",
    "<state>",
)
_ITEM = "<item>"


# A loop over a range or an array up to this long is unrolled, as one over a vector is.
_SHORT, _LONG = 16, 64
_REDUCTIONS = (np.sum, np.prod, np.mean, np.var, np.std, np.min, np.max, np.argmin, np.argmax)


@dataclass(eq=False, repr=False)
class Generator(AbstractValue):
    """A comprehension on its way into the call that uses it up. No variable ever holds one."""

    node: ast.ListComp | ast.GeneratorExp
    frame: Frame
    outermost: AbstractValue

    def describe(self) -> str:
        return "a generator"


def argument(
    context: Context, callee: AbstractValue, node: ast.ListComp | ast.GeneratorExp, alone: bool
) -> AbstractValue:
    """A comprehension as the first argument of a call, which may not need it as a list."""

    def calls_any(*functions: object) -> bool:
        return isinstance(callee, StaticObject) and any(callee.value is each for each in functions)

    is_list = isinstance(node, ast.ListComp)
    # A list is finished before `any` or `all` looks at it, which shows if an item raises.
    folds = calls_any(sum, math.prod) or (alone and calls_any(min, max))
    if folds or (not is_list and calls_any(any, all)):
        return begin(context, node)
    if calls_any(tuple):
        return unpacked(context, node)
    if calls_any(list):
        return collect(context, begin(context, node))
    if not is_list and calls_any(next):
        return _first_only(context, begin(context, node))
    if not is_list or not calls_any(np.array, np.asarray, np.stack, *_REDUCTIONS):
        return expressions.evaluate(context, node)
    generator, (clause, *others) = begin(context, node), node.generators
    if (
        not (others or clause.ifs or isinstance(node.elt, ast.Starred))
        and not iteration.is_lazy(generator.outermost)
        and iteration.unrolled_length(context, generator.outermost) is None
    ):
        size = Scalar(iteration.length(context, generator.outermost))
        if context.is_launched(size.operand) or context.is_static(size.operand):
            if sizes.stay_open(context, (size.operand,)):
                return _in_scratch(context, generator, size.operand)
            if (count := operators.known_integer(context, size, "a length")) > _SHORT:
                return _stacked(context, generator, count)
    return collect(context, generator)


def _first_only(context: Context, generator: Generator) -> AbstractValue:
    """An iterator of the first item, for a `next` that is the only use of a generator."""
    state = fold(context, generator, NONE, lambda _, item: Tuple((item,)), lambda state: state)
    return Record(StaticObject(iteration_routines.Once), {"found": state})


def _stacked(context: Context, generator: Generator, count: int) -> AbstractValue:
    """The vector of a comprehension's items, filled in by a loop."""
    from treadle.compiler.frontend.static_arrays import memory, vectors

    lifetime = memory.LifetimeMarker(context)

    def put(position: AbstractValue, item: AbstractValue) -> AbstractValue:
        row = vectors.copy(context, item) if isinstance(item, Tuple | Array) else item
        row = row if isinstance(row, Vector) else elements.number(context, row, "an element")
        kind = vectors.kind_of(row) if isinstance(row, Vector) else elements.kind_of(row)
        storage = lifetime.storage((count, *vectors.known_shape(context, row)), kind)
        with context.unchecked():
            subscripts.put(context, storage, position, row)
        return operators.binary(context, "+", position, literal(1))

    fold(context, generator, literal(0), put)
    return lifetime.vector()


def _in_scratch(context: Context, generator: Generator, count: Operand) -> AbstractValue:
    """The same for a count that stays open. Its items are compiled twice, to learn their form."""
    from treadle.compiler.frontend.static_arrays import scratch, vectors

    rows: list[AbstractValue] = []

    def note(state: AbstractValue, item: AbstractValue) -> AbstractValue:
        rows.append(vectors.operand(context, item))
        return state

    undo, before = context.checkpoint(), context.state(context.frame.variables)
    with context.appending_to([]):
        fold(context, generator, NONE, note)
    undo()
    context.frame.variables = context.resume(before)
    row = rows[-1] if rows else literal(0.0)
    if isinstance(row, Vector | Array):
        type, weak = vectors.kind_of(row)
    else:
        type, weak = elements.kind_as_number(context, row, "an element")
    inner = vectors.sizes_of(row)
    if not all(map(context.is_launched, inner)):
        if context.has_heap and not all(isinstance(size, Constant) for size in inner):
            return collect(context, generator)
        inner = tuple(map(integer, vectors.known_sizes(context, inner)))
    array = replace(scratch.allocate(context, (count, *inner), type), weak=weak)

    def put(position: AbstractValue, item: AbstractValue) -> AbstractValue:
        item = refinement.require_not_none(context, item, "an element must be a number, not None")
        subscripts.put(context, array, position, item)
        return operators.binary(context, "+", position, literal(1))

    with context.holding(array):
        fold(context, generator, literal(0), put)
    return array


def begin(context: Context, node: ast.ListComp | ast.GeneratorExp) -> Generator:
    """As in Python, the outermost iterable is evaluated at once, and the rest on demand."""
    if any(clause.is_async for clause in node.generators):
        context.fail("`async for` cannot be used in a kernel")
    outermost = iteration.take(context, expressions.evaluate(context, node.generators[0].iter))
    context.locate(node)
    return Generator(node, context.frame, outermost)


@functools.lru_cache(maxsize=256)
def _definition(node: ast.ListComp | ast.GeneratorExp, folds: bool) -> ast.FunctionDef:
    def name(identifier: str) -> ast.Name:
        return ast.Name(identifier, ast.Load())

    def call(function: str, *arguments: ast.expr) -> ast.expr:
        return ast.copy_location(ast.Call(name(function), list(arguments), []), arguments[-1])

    def finish() -> ast.Return:
        return ast.Return(name(_STATE))

    item, clauses = node.elt, node.generators
    if isinstance(item, ast.Starred):  # `*row for row in rows` has one more loop.
        target = ast.copy_location(ast.Name(_ITEM, ast.Store()), item)
        clauses = [*clauses, ast.comprehension(target, item.value, [], 0)]
        item = ast.copy_location(name(_ITEM), item)
    body: list[ast.stmt] = [
        ast.Assign([ast.Name(_STATE, ast.Store())], call(_STEP, name(_STATE), item)),
        ast.If(call(_STOP, name(_STATE)), [finish()], []),
    ]
    if not folds:
        body = [ast.Expr(ast.Yield(item))]
    for clause in reversed(clauses):
        for test in reversed(clause.ifs):
            body = [ast.If(test, body, [])]
        outermost = clause is node.generators[0]
        iterable = ast.copy_location(name(_OUTERMOST), clause.iter) if outermost else clause.iter
        body = [ast.For(clause.target, call(_PREPARE, iterable), body, [])]
    parameters = [ast.arg(each) for each in (_OUTERMOST, _PREPARE, _STEP, _STOP, _STATE)]
    definition = ast.FunctionDef(
        name="<listcomp>" if isinstance(node, ast.ListComp) else "<genexpr>",
        args=ast.arguments([], parameters if folds else parameters[:2], None, [], [], None, []),
        body=[*body, finish()] if folds else body,
        decorator_list=[],
    )
    return ast.fix_missing_locations(ast.copy_location(definition, node))


def _unrolled_if_short(context: Context, iterable: AbstractValue) -> AbstractValue:
    return iteration.unrolled_if_short(context, iterable, _SHORT)


def _unrolled(context: Context, iterable: AbstractValue) -> AbstractValue:
    iterable = iteration.take(context, iterable)
    if isinstance(iterable, TaggedUnion) or not iteration.has_known_length(context, iterable):
        return iterable
    return iteration.unrolled(context, iterable, "a list or a tuple")


def lazy(context: Context, generator: Generator) -> AbstractValue:
    """A generator expression, as a call of a generator function."""
    function = Closure(_definition(generator.node, False), generator.frame, {}, {})
    arguments = {_OUTERMOST: generator.outermost, _PREPARE: Method(iteration.take)}
    _hide_assigned(generator)
    return generators.suspended(function, arguments)


def _hide_assigned(generator: Generator) -> None:
    for name in scopes.assigned_names([generator.node]):
        cause = f"`{name}` is assigned with `:=` in a comprehension, and cannot be used outside it"
        generator.frame.variables[name] = DeferredError(cause, "Write the loop.")


def fold(
    context: Context,
    generator: Generator,
    state: AbstractValue,
    step: Callable[[AbstractValue, AbstractValue], AbstractValue],
    stop: Callable[[AbstractValue], AbstractValue] = lambda state: literal(False),
    prepare: Callable[[Context, AbstractValue], AbstractValue] = _unrolled_if_short,
) -> AbstractValue:
    """`state = step(state, item)` for each item, until `stop(state)` is true."""
    frame = calls.open_frame(
        context, Closure(_definition(generator.node, True), generator.frame, {}, {})
    )
    frame.checks = generator.frame.checks
    frame.variables = {
        _OUTERMOST: generator.outermost,
        _PREPARE: Method(prepare),
        _STEP: Method(lambda _, state, item: step(state, item)),
        _STOP: Method(lambda _, state: stop(state)),
        _STATE: state,
    }
    result = calls.run(context, frame)
    _hide_assigned(generator)
    return operators.usable(context, result)


def unpacked(context: Context, node: ast.ListComp | ast.GeneratorExp) -> AbstractValue:
    """The items of a comprehension, of which a tuple is to be made."""
    generator = begin(context, node)
    outermost = generator.outermost
    if context.has_heap and isinstance(outermost, Compound) and outermost.kind == "range":
        generator.outermost = iteration.unrolled_if_short(context, outermost, TUPLE_LIMIT)
    return collect(context, generator)


def _is_long(context: Context, generator: Generator) -> bool:
    """Whether its list is better built by a loop, in a kernel that has room for that."""
    if not context.job.options.longest_list or iteration.is_lazy(generator.outermost):
        return False
    if context.frame.library or isinstance(generator.outermost, TaggedUnion):
        return False
    count = Scalar(iteration.length(context, generator.outermost)).known
    return count is None or count ** len(generator.node.generators) > _LONG


def collect(context: Context, generator: Generator) -> AbstractValue:
    """The list of all the items. Its length is known at compile time wherever it can be."""
    items: AbstractValue = List(())
    if context.has_heap:
        from treadle.compiler.frontend.containers import displays

        items = displays.for_comprehension(context, generator.outermost)

    def append(state: AbstractValue, item: AbstractValue) -> AbstractValue:
        if isinstance(items, List):
            return lists.append(context, items, item)
        return calls.call(context, attributes.attribute(context, items, "append"), (item,))

    with context.holding(items):
        prepare = _unrolled_if_short if _is_long(context, generator) else _unrolled
        fold(context, generator, NONE, append, prepare=prepare)
    return operators.usable(context, heap.current(context, items))
