"""Functions that bring their own derivatives, and `tr.stop_gradient`.

The function is lowered on frozen arguments, and the rule into a block that only the pass runs.
"""

import contextlib
import functools
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from treadle.compiler.frontend import calls, flow, heap, operators, static_objects
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.derivatives import leaves, trees
from treadle.compiler.frontend.derivatives.by_rule import marked
from treadle.compiler.frontend.derivatives.enclosing import note_extent
from treadle.compiler.frontend.derivatives.pullbacks import Pullback
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.static_arrays import scratch, vectors
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Closure,
    Method,
    Scalar,
    StaticObject,
    TaggedUnion,
    Tuple,
    Vector,
    is_none,
    literal,
)
from treadle.compiler.ir.nodes import (
    Block,
    Effect,
    Label,
    Operand,
    Region,
    Statement,
    Value,
    integer,
)
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.types import BOOL
from treadle.compiler.passes.autodiff.activity import FROZEN
from treadle.compiler.passes.autodiff.markers import DERIVED, RULE
from treadle.compiler.passes.autodiff.versions import unguarded
from treadle.errors import ErrorCode
from treadle.language import derivatives

# The first takes the arguments, and gives the result and residuals. The second takes those and the
# result's cotangent, or the arguments' tangents, and gives the other.
Forward = Callable[[AbstractValue], tuple[AbstractValue, AbstractValue]]
Linear = Callable[[AbstractValue, AbstractValue], AbstractValue]


def _frozen_number(context: Context, number: AbstractValue, *depth: Operand) -> AbstractValue:
    if isinstance(number, Scalar):
        return replace(marked(context, FROZEN, number, *depth), variant=number.variant)
    new = number.with_children(
        [_frozen_number(context, part, *depth) for part in number.children()]
    )
    return new.renamed() if isinstance(new, Vector) else new


@handles(derivatives.stop_gradient)
def _stop_gradient(context: Context, x: AbstractValue) -> AbstractValue:
    def stopped(leaf: AbstractValue) -> AbstractValue:
        if not leaves.memory_of(leaf):
            return _frozen_number(context, leaf)
        source = scratch.fused(context, leaf)

        def element(index: Sequence[Operand]) -> AbstractValue:
            return _frozen_number(context, vectors.element(context, source, index))

        return vectors.make(context, vectors.sizes_of(leaf), element, (source,), True)

    return trees.mapped(trees.opened(context, x), stopped) if context.derivative_order else x


@handles(derivatives.undifferentiated)
def _undifferentiated(
    context: Context, function: AbstractValue, *args: AbstractValue
) -> AbstractValue:
    given = _stop_gradient(context, Tuple(args))
    with context.differentiated(()):
        return calls.call(context, function, given.children())


def outside_innermost(context: Context) -> contextlib.AbstractContextManager[None]:
    return context.differentiated(context.derivative_modes[:-1])


def _port(context: Context, leaf: AbstractValue) -> AbstractValue:
    """One whose adjoint can be added to element by element."""
    if isinstance(leaf, Array) and context.on_host:
        return leaves.packed(context, leaf)
    return leaves.copied(context, leaf)


def _frozen(context: Context, leaf: AbstractValue) -> AbstractValue:
    """Constant for the innermost derivative alone."""
    depth = integer(context.derivative_order)
    if not (array := leaves.memory_of(leaf)):
        return _frozen_number(context, leaf, depth)
    if not context.on_host:
        return leaves.tabulated(
            context,
            leaf,
            lambda i: _frozen_number(context, vectors.element(context, leaf, i), depth),
        )
    own = replace(array, pointer=marked(context, FROZEN, Scalar(array.pointer), depth).operand)
    note_extent(context, own)
    return own


def with_rule(
    context: Context, arguments: AbstractValue, forward: Forward, linear: Linear
) -> AbstractValue:
    """The result of `forward`, whose derivative in the innermost mode `linear` gives."""
    is_reverse, depth, at = (
        context.pulls_back,
        context.derivative_order,
        context.at,
    )
    arguments = trees.mapped(trees.opened(context, arguments), functools.partial(_port, context))
    inputs, frozen = (
        [*trees.leaves(arguments)],
        trees.mapped(arguments, functools.partial(_frozen, context)),
    )
    with context.holding(arguments, frozen):
        with outside_innermost(context):
            result, residuals = forward(frozen)
        with context.holding(residuals):
            result = trees.opened(context, operators.usable(context, result))
            result = trees.mapped(result, functools.partial(leaves.copied, context))
            outputs = [*trees.leaves(result)]
            ins, outs = (
                [p for leaf in side for p in leaves.ports(leaf)] for side in (inputs, outputs)
            )
            given, flags = [Value(p.type) for p in (*ins, *outs)], [Value(BOOL) for _ in ins]
            supply, body = iter(given).__next__, list[Statement]()
            before, after = (
                [leaves.with_ports(leaf, supply) for leaf in side] for side in (inputs, outputs)
            )
            varies = _flags(context, [*trees.leaves(frozen)], flags)
            derived = None
            with (
                outside_innermost(context),
                context.appending_to(body),
                _varying(context, varies),
                context.holding(result),
            ):
                if is_reverse:
                    derived = _pulled(
                        context,
                        (arguments, result),
                        (before, after),
                        [*varies.values()],
                        functools.partial(linear, residuals),
                    )
                else:
                    derived = _pushed(
                        context,
                        (arguments, result),
                        (before, after),
                        [*varies.values()],
                        functools.partial(linear, residuals),
                    )
    if derived is None:
        context.fail("the rule for this derivative never returns")
    names = tuple(Value(each.type) for each in outs)
    code = (
        Effect((*given, *flags), RULE, tuple(ins), at, str(depth)),
        *body,
        Effect((), DERIVED, tuple(derived), at),
    )
    context.emit(Block(names, Label(), Region(code, tuple(outs)), at))
    supply = iter(names).__next__
    return trees.mapped(result, lambda leaf: _named(context, leaf, supply))


def _named(context: Context, leaf: AbstractValue, supply: Callable[[], Operand]) -> AbstractValue:
    new = leaves.with_ports(leaf, supply)
    if isinstance(new, Array) and context.on_host:
        context.open_arrays.chosen.add(new.pointer)
    return new if context.on_host else leaves.copied(context, new)


def _flags(
    context: Context, given: Sequence[AbstractValue], flags: Sequence[Operand]
) -> dict[AbstractValue, Operand]:
    """Whether each leaf varies. They are only known within the rule's block."""
    supply = iter(flags)
    return {leaf: [next(supply) for _ in leaves.ports(leaf)].pop() for leaf in given}


@contextlib.contextmanager
def _varying(context: Context, varies: dict[AbstractValue, Operand]) -> Iterator[None]:
    known = context.open_arrays
    before, known.varying = (
        known.varying,
        {leaves.ports(leaf)[0]: flag for leaf, flag in varies.items()},
    )
    try:
        yield
    finally:
        known.varying = before


@handles(derivatives.varies)
def _varies(context: Context, x: AbstractValue) -> AbstractValue:
    if not trees.is_leaf(x):
        return literal(False)
    flag = context.open_arrays.varying.get(leaves.ports(x)[0])
    return Scalar(flag) if flag else literal(True)


def _pulled(
    context: Context,
    trees_of: tuple[AbstractValue, AbstractValue],
    adjoints: tuple[Sequence[AbstractValue], Sequence[AbstractValue]],
    varies: Sequence[Operand],
    backward: Callable[[AbstractValue], AbstractValue],
) -> list[Operand]:
    (arguments, result), (before, after) = trees_of, adjoints
    cotangent = trees.filled(result, [_cotangent(context, leaf) for leaf in after])
    found, derived = trees.matching(context, arguments, backward(cotangent), "cotangent"), []
    for leaf, own, flag in zip(before, found, varies, strict=True):
        derived += _added(context, leaf, own, flag, "cotangent")
    return derived


def _cotangent(context: Context, adjoint: AbstractValue) -> AbstractValue:
    """The rule gets a copy, which it may change or return."""
    return leaves.tabulated(
        context, adjoint, lambda i: leaves.conjugate(context, vectors.element(context, adjoint, i))
    )


def _pushed(
    context: Context,
    trees_of: tuple[AbstractValue, AbstractValue],
    tangents: tuple[Sequence[AbstractValue], Sequence[AbstractValue]],
    varies: Sequence[Operand],
    onward: Callable[[AbstractValue], AbstractValue],
) -> list[Operand]:
    (arguments, result), (before, after) = trees_of, tangents

    def tangent(leaf: AbstractValue, flag: Operand) -> AbstractValue:
        def element(index: Sequence[Operand]) -> AbstractValue:
            return flow.choose(
                context, flag, lambda: vectors.element(context, leaf, index), lambda: literal(0)
            )

        return leaves.tabulated(context, leaf, element) if leaves.memory_of(leaf) else leaf

    given = trees.filled(arguments, [*map(tangent, before, varies)])
    found = trees.matching(context, result, onward(given), "tangent")
    return [
        port
        for pair in zip(after, found, strict=True)
        for port in _added(context, *pair, None, "tangent")
    ]


def _added(
    context: Context, target: AbstractValue, given: AbstractValue, varies: Operand | None, role: str
) -> list[Operand]:
    """Adds to an array. The ports of anything else are handed on."""
    array = leaves.memory_of(target)

    def add(given: AbstractValue = given) -> AbstractValue:
        if isinstance(given, TaggedUnion):
            return flow.for_each_alternative(context, given, add)
        if isinstance(given, Closure | Method):  # It is worked out only if it is wanted.
            return add(calls.call(context, given, ()))
        if is_none(given):
            return NONE if array else leaves.zeros(context, target)
        grid = trees.shaped_like(context, target, given, role)

        def element(index: Sequence[Operand]) -> AbstractValue:
            found = vectors.element(context, grid, index)
            return leaves.conjugate(context, found) if role == "cotangent" else found

        if not array:
            return leaves.tabulated(context, target, element)
        leaves.add_to(context, array, element)
        return NONE

    if not array:
        return leaves.ports(add())
    flow.choose(context, varies or literal(True).operand, add, lambda: NONE)
    return [constant(array.pointer.type, 0)]


def transposed(
    context: Context,
    linear: Callable[[AbstractValue], AbstractValue],
    like: AbstractValue,
    cotangent: AbstractValue,
) -> AbstractValue:
    """The transpose of a linear function of what has some structure, applied to a cotangent."""
    nothing = trees.filled(like, [leaves.zeros(context, leaf) for leaf in trees.leaves(like)])
    with context.holding(like, cotangent):
        pullback = Pullback(
            context, nothing, lambda given: (linear(given), NONE), NONE, mode="transpose"
        )
        return pullback.pull(cotangent, {})


def _field(context: Context, custom: StaticObject, name: str) -> AbstractValue:
    return (
        static_objects.follow(
            context, custom, "field", f"_{name}", "const" if name == "nondiff_argnums" else "launch"
        )
        or NONE
    )


def _pair(context: Context, aval: AbstractValue, what: str) -> tuple[AbstractValue, AbstractValue]:
    aval = heap.current(context, aval)
    if not isinstance(aval, Tuple) or len(aval.items) != 2:
        context.fail(f"this rule must return {what}, not {aval.describe()}")
    return aval.items[0], aval.items[1]


@handles(derivatives.Custom.__call__)
def call_custom(
    context: Context, custom: StaticObject, /, *args: AbstractValue, **kwargs: AbstractValue
) -> AbstractValue:
    function = _field(context, custom, "function")
    if not context.derivative_order:
        return calls.call(context, function, args, kwargs)
    fwd, bwd, jvp, fixed = (
        _field(context, custom, n) for n in ("fwd", "bwd", "jvp", "nondiff_argnums")
    )
    if isinstance(function, StaticObject) and isinstance(function.value, types.FunctionType):
        definition = calls.open_frame(context, function).definition
        if not definition.args.vararg:  # The rules get every argument by position.
            bound = calls.bind(context, function, definition, args, kwargs)
            names = [each.arg for each in (*definition.args.posonlyargs, *definition.args.args)]
            args, kwargs = (
                tuple(bound[name] for name in names),
                {k: v for k, v in kwargs.items() if k not in names},
            )
    if kwargs:
        context.fail(f"a function with its own rule cannot take `{min(kwargs)}` by keyword")
    places = [
        operators.known_integer(context, each, "`nondiff_argnums`") for each in fixed.children()
    ]
    return with_rules(context, (function, fwd, bwd, jvp), args, places, custom)


def with_rules(
    context: Context,
    functions: Sequence[AbstractValue],
    args: Sequence[AbstractValue],
    fixed: Sequence[int],
    itself: AbstractValue,
) -> AbstractValue:
    """`functions` are those of a `Custom`. Calling `itself` comes back here."""
    _, fwd, bwd, jvp = functions
    is_reverse, ahead = context.pulls_back, [args[n] for n in fixed]

    def every(given: AbstractValue) -> list[AbstractValue]:
        others = iter(given.children())
        return [args[n] if n in fixed else next(others) for n in range(len(args))]

    def pushed(primals: AbstractValue, tangents: AbstractValue) -> AbstractValue:
        found = calls.call(context, jvp, (*ahead, primals, tangents))
        return _pair(context, found, "the result and its tangent")[1]

    def pulled(primals: AbstractValue, cotangent: AbstractValue) -> AbstractValue:
        return transposed(context, functools.partial(pushed, primals), primals, cotangent)

    varying = Tuple(tuple(aval for n, aval in enumerate(args) if n not in fixed))
    if is_reverse and not is_none(fwd):
        return with_rule(
            context,
            varying,
            lambda given: _pair(
                context, calls.call(context, fwd, every(given)), "the result and its residuals"
            ),
            lambda residuals, cotangent: calls.call(context, bwd, (*ahead, residuals, cotangent)),
        )
    if context.derivative_modes[-1] == "transpose":  # Its argument is a primal, or it is linear.
        with outside_innermost(context):
            return calls.call(context, itself, args)
    if is_none(jvp):
        remedy = (
            "Give it one with `defjvp`."
            if not is_reverse
            else "Call its `defvjp` or `defjvp` first."
        )
        context.fail(
            f"this function has no rule for {context.derivative_modes[-1]} mode",
            remedy,
            ErrorCode.NO_RULE,
        )
    linear = pulled if is_reverse else pushed
    return with_rule(
        context, varying, lambda given: (calls.call(context, itself, every(given)), given), linear
    )


@handles(derivatives.without_guards)
def _without_guards(context: Context, function: AbstractValue) -> AbstractValue:
    start, before, context.fuses_tangents = len(context.body), context.fuses_tangents, True
    try:
        with context.in_place():
            result = calls.call(context, function, ())
    finally:
        context.fuses_tangents = before
    context.body[start:] = unguarded(Region(context.body[start:], ())).body
    return result
