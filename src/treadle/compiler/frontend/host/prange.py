"""A loop over `prange` in host code, which is a parallel region with an item for each iteration."""

import ast
import re
from collections.abc import Iterable, Sequence
from typing import cast

from treadle.compiler.frontend import (
    assignments,
    expressions,
    flow,
    iteration,
    scopes,
    statements,
)
from treadle.compiler.frontend.context import Context, Variables
from treadle.compiler.frontend.definite_assignment import read_while_unset
from treadle.compiler.frontend.host import regions
from treadle.compiler.frontend.host.state import Host, Items
from treadle.compiler.frontend.host.totals import Totals, rebinds_an_array
from treadle.compiler.frontend.iteration import ParallelRange
from treadle.compiler.frontend.signatures import descendants
from treadle.compiler.frontend.values import (
    UNSET,
    AbstractValue,
    Array,
    Cell,
    Closure,
    DeferredError,
    Scalar,
)
from treadle.compiler.ir.nodes import Label, Operand, Value, integer
from treadle.compiler.ir.types import INT64
from treadle.errors import CompileError

_SERIAL_DECORATOR = re.compile(r"(\w+\.)?njit\b|(numba|nb)\.jit\b")


def can_run(context: Context, loop: ast.For) -> bool:
    """One that may end early runs in order, as Numba's does. So does one that needs the host."""
    if context.host and loop in context.host.inference.in_order:
        return False
    return not _has(loop.body, ast.Break) and not _has(loop.body, ast.Return | ast.Yield, True)


def _has(nodes: Iterable[ast.AST], kinds: object, in_loops: bool = False) -> bool:
    pending = list(nodes)
    while pending:
        if isinstance(node := pending.pop(), cast(type, kinds)):
            return True
        if isinstance(node, ast.For | ast.While) and not in_loops:
            pending += node.orelse
        elif not isinstance(node, ast.FunctionDef | ast.Lambda):
            pending += ast.iter_child_nodes(node)
    return False


def run(context: Context, loop: ast.For, span: ParallelRange, done: Label) -> None:
    """The caller has opened the `statement_block` named `done`."""
    frame, nest, spans = context.frame, [loop], [span]
    extents = [_extent(context, span, done)]
    assignments.assign(context, loop.target, _last(context, span, extents[0]))
    while inner := _nested_range(context, nest):
        nest.append(cast(ast.For, nest[-1].body[0]))
        spans.append(inner)
        extents.append(_extent(context, inner, done))
        assignments.assign(context, nest[-1].target, _last(context, inner, extents[-1]))
    context.locate(loop.iter)
    body, before = nest[-1].body, frame.variables
    private = _private(before, nest)
    counters = set(scopes.assigned_names(each.target for each in nest))
    defined = {n for n in private - counters if _is_defined(before.get(n))}
    carried = defined & read_while_unset(body, counters, True)
    if any(rebinds_an_array(context, body, name) for name in sorted(carried)):
        context.run_in_order(loop)
    try:
        totals = Totals(context, body, defined, carried)
    except CompileError:
        if _is_serial_to_numba(context):
            context.run_in_order(loop)
        raise

    def item() -> None:
        frame.variables = before | dict.fromkeys(private & before.keys(), UNSET) | totals.start()
        for each, own, index in zip(nest, spans, indices, strict=True):
            assignments.assign(context, each.target, iteration.item(context, own, index))
        frame.loops.append((done, following := Label()))
        try:
            flow.statement_block(context, following, lambda: statements.execute_all(context, body))
        finally:
            frame.loops.pop()
        totals.accumulate()

    undo, host = context.checkpoint(), cast(Host, context.host)
    host.parallel_loop = loop
    while True:
        indices = [Value(INT64) for _ in nest]
        region = regions.lowered(context, Items(indices[0].serial, False, totals.updates), item)
        if totals.are_settled():
            break
        undo()
    frame.variables, host.parallel_loop = before, None
    totals.store_initial()
    arrays = regions.captured(context) | regions.arrays_in(context, _in_reach(context, loop))
    regions.emit(context, indices, extents, region, arrays)
    lost = private - (counters - set(scopes.assigned_names(body)))
    frame.variables = before | {name: _undecided(name) for name in lost} | totals.results()


def _is_serial_to_numba(context: Context) -> bool:
    """Whether the function keeps an `@njit` without `parallel`, to which a `prange` is a range."""
    texts = map(ast.unparse, getattr(context.frame.definition, "decorator_list", ()))
    return any(_SERIAL_DECORATOR.match(text) and "parallel=True" not in text for text in texts)


def _extent(context: Context, span: ParallelRange, done: Label) -> Operand:
    """Leaves an empty loop."""
    start, stop, step = (cast(Scalar, part).operand for part in span.arguments)
    if step == integer(1):
        flow.leave_if(context, context.let("le", stop, start), done)
        return context.let("sub", stop, start)
    count = iteration.range_length(context, start, stop, step)
    flow.leave_if(context, context.let("le", count, integer(0)), done)
    return count


def _last(context: Context, span: ParallelRange, extent: Operand) -> AbstractValue:
    return iteration.item(context, span, context.let("sub", extent, integer(1)))


def _nested_range(context: Context, nest: Sequence[ast.For]) -> ParallelRange | None:
    """That of a loop which is the whole body of the last, and which adds an axis to the region.

    Its bounds must be the same for all items. If it updates what its counter does not choose, as
    in `total[i] += x[i, j]`, it is quicker within the item.
    """
    inner, *others = nest[-1].body
    if others or not isinstance(inner, ast.For) or inner.orelse or not can_run(context, inner):
        return None
    call, changing = inner.iter, scopes.loop_names(nest[0])
    if not isinstance(call, ast.Call) or not ast.unparse(call.func).endswith("prange"):
        return None
    for part in (part for bound in call.args for part in ast.walk(bound)):
        if isinstance(part, ast.Call) and ast.unparse(part.func) not in ("len", "min", "max"):
            return None
        if isinstance(part, ast.Name) and part.id in changing.assigned:
            return None
        if isinstance(part, ast.Subscript) and not isinstance(part.value, ast.Attribute):
            return None
    counter = scopes.mentioned_names(inner.target)
    for part in ast.walk(inner):
        if isinstance(part, ast.Subscript) and isinstance(part.ctx, ast.Store):
            if counter.isdisjoint(scopes.mentioned_names(part)):
                return None
    found = expressions.evaluate(context, call)
    return found if isinstance(found, ParallelRange) else None


def _private(variables: Variables, nest: Sequence[ast.For]) -> set[str]:
    """The variables that the loops assign. `+=` leaves an array's variable as it is."""
    names = scopes.loop_names(nest[0])
    own = set(scopes.assigned_names(part for loop in nest for part in (loop.target, *loop.body)))
    arrays = {n for n in names.updated - names.rebound if isinstance(variables.get(n), Array)}
    return own - arrays - {name for name, aval in variables.items() if isinstance(aval, Cell)}


def _is_defined(aval: AbstractValue | None) -> bool:
    parts = () if aval is None or isinstance(aval, DeferredError) else [*descendants(aval)]
    return bool(parts) and UNSET not in parts


def _undecided(name: str) -> DeferredError:
    return DeferredError(
        f"`{name}` is assigned in a `prange`, whose iterations run in no order",
        "Store it in an array there, or reduce it with `+=`, `min` or `max`.",
    )


def _in_reach(context: Context, loop: ast.For) -> Variables:
    """The variables that it names, and those that the functions among them can see."""
    found: Variables = {}
    pending = [(name, context.frame) for name in sorted(scopes.mentioned_names(loop))]
    seen = set(pending)
    for name, frame in pending:
        aval = frame.variables.get(name) if name in frame.local_names else frame.captured.get(name)
        more = [(name, frame.enclosing)] if aval is None and frame.enclosing else []
        if aval is not None:
            found[name if name not in found else f"{frame.name}.{name}"] = aval
            closures = (part for part in descendants(aval) if isinstance(part, Closure))
            more = [(n, c.frame) for c in closures for n in scopes.mentioned_names(c.definition)]
        pending += [each for each in more if each not in seen]
        seen.update(more)
    return found
