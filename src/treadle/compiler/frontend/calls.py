"""Calls: finds what is being called, binds its arguments, and lowers it if it is in Python."""

import ast
import functools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from treadle.capture import containers
from treadle.capture.generated import generated_digest
from treadle.capture.source import NoSourceError, definition_of
from treadle.compiler.frontend import (
    attributes,
    expressions,
    flow,
    generators,
    heap,
    instances,
    iteration,
    operators,
    recursion,
    registry,
    remedies,
    routines,
    scopes,
    sequences,
    statements,
    static_objects,
)
from treadle.compiler.frontend.context import Context, Frame
from treadle.compiler.frontend.signatures import descendants
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Closure,
    Compound,
    Dict,
    Method,
    Partial,
    Record,
    Stack,
    StaticObject,
    TaggedUnion,
    Tuple,
    literal,
)
from treadle.language.intrinsic import Jitted

CALL_DEPTH_LIMIT = 32
_SHARED_OPTIONS = {"copy", "dtype", "order", "out"}  # of NumPy's functions
_COROUTINE = 0x280  # among the flags of code
_PLACEHOLDER = getattr(functools, "Placeholder", object())

_OPAQUE = ("builtins", "itertools", "numpy", "random")  # Their classes keep their state in C.


def call(
    context: Context,
    callee: AbstractValue,
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue] | None = None,
) -> AbstractValue:
    """`callee(*arguments, **keywords)`."""
    keywords = keywords or {}
    if context.heap:
        callee, *arguments = (heap.current(context, aval) for aval in (callee, *arguments))
        keywords = {name: heap.current(context, aval) for name, aval in keywords.items()}
    if context.on_call and (taken := context.on_call(callee, arguments, keywords)) is not None:
        return taken
    if isinstance(callee, StaticObject) and isinstance(callee.value, Jitted):
        function = static_objects.follow(context, callee, "field", "__wrapped__") or NONE
        with context.following_numpy():
            return call(context, function, arguments, keywords)
    if isinstance(callee, StaticObject) and callee.read is not None:
        if remedies.is_numbas(callee.value) or remedies.is_numbas(type(callee.value)):
            return _of_numba(context, callee, arguments)
        if type(callee.value) is np.vectorize:
            from treadle.compiler.frontend.static_arrays import library

            callee = library.vectorized(context, callee)
    match operators.usable(context, callee):
        case TaggedUnion() as choice:
            return flow.for_each_alternative(
                context, choice, lambda o: call(context, o, arguments, keywords)
            )
        case Partial(Method() as built_in, (TaggedUnion() as receiver, *others), preset):
            rest = (*others, *arguments)
            return flow.for_each_alternative(
                context,
                receiver,
                lambda o: call(context, built_in, (o, *rest), preset | {**keywords}),
            )
        case Partial(function, bound, preset):
            return call(
                context, function, _after(context, bound, arguments), {**preset, **keywords}
            )
        case Closure() as closure:
            return call_function(context, closure, arguments, keywords)
        case Method(handler):
            return _built_in(context, "this method", handler, arguments, keywords)
        case StaticObject(value) as function:
            if any(map(_stands_for_array, (*arguments, *keywords.values()))) and _only_reads(value):
                given = [_as_array(context, aval, function) for aval in arguments]
                named = {
                    name: _as_array(context, aval, function) for name, aval in keywords.items()
                }
                return call(context, function, given, named)
            if context.host and _only_reads(value):
                from treadle.compiler.frontend.containers import arrays

                if found := arrays.call(context, function, arguments, keywords):
                    return found
            if len(arguments) > 1 and len(arguments) > (out := _place_of_out(value)) > 0:
                named = dict(zip(_parameters(value)[out:], arguments[out:], strict=False))
                if len(named) == len(arguments) - out:
                    return call(context, function, arguments[:out], {**named, **keywords})
            if (context.host or context.follows_numpy) and callable(value):
                from treadle.compiler.frontend.host import driving

                if own := driving.handler_for(context, function, arguments):
                    return _built_in(context, f"`{value.__name__}`", own, arguments, keywords)
            if context.host and (_only_reads(value) or getattr(value, "__module__", "") == "time"):
                from treadle.compiler.frontend.host import libraries

                is_routine = libraries.is_routine(context, value, (*arguments, *keywords.values()))
                if is_routine and not registry.handler_for(value):
                    context.prefer_order()
                if is_routine and context.on_host and "out" not in keywords:
                    compiled = functools.partial(
                        _by_handler, context, function, arguments, keywords
                    )
                    return libraries.call_either(context, function, arguments, keywords, compiled)
            if registry.handler_for(value):
                return _by_handler(context, function, arguments, keywords)
            if isinstance(value, types.FunctionType) and value.__module__ != "random":
                if value.__module__ == "treadle.driver.kernel" and not context.host:
                    context.fail("a kernel cannot launch a kernel", remedies.for_callee(value))
                if not static_objects.is_library(value) or value.__module__.startswith("treadle."):
                    return call_function(
                        context, _overloaded(context, function), arguments, keywords
                    )
            elif static_objects.is_enum(function) and len(arguments) == 1 and not keywords:
                return routine(context, routines.member_of, function, *arguments)
            elif isinstance(value, type) and value.__module__.partition(".")[0] not in _OPAQUE:
                return instances.construct(context, function, arguments, keywords)
    method = attributes.special_method(context, callee, "__call__")
    if method is not None:
        return call(context, method, arguments, keywords)
    if isinstance(callee, StaticObject) and callable(callee.value):
        name = getattr(callee.value, "__name__", type(callee.value).__name__)
        context.fail(f"`{name}` cannot be called in a kernel", remedies.for_callee(callee.value))
    context.fail(f"{callee.describe()} cannot be called")


def _stands_for_array(aval: AbstractValue) -> bool:
    """Whether it is an array's `.flat` or a polynomial, or a tuple or a list with one."""
    if isinstance(aval, Record | StaticObject):
        cls = aval.cls.value if isinstance(aval, Record) else type(aval.value)
        return "_treadle_array" in vars(cls)
    return isinstance(aval, Tuple) and any(map(_stands_for_array, aval.items))


def _as_array(context: Context, aval: AbstractValue, function: StaticObject) -> AbstractValue:
    """As this one of NumPy's functions takes it."""
    if not _stands_for_array(aval):
        return aval
    if isinstance(aval, Tuple):
        return Tuple(tuple(_as_array(context, item, function) for item in aval.items))
    method = attributes.attribute(context, aval, "_treadle_array")
    return call(context, method, (StaticObject(function.value.__name__),))


def _parameters(function: Any) -> tuple[str, ...]:
    """The positional ones of a function that NumPy has written in Python."""
    code = getattr(getattr(function, "_implementation", None), "__code__", None)
    return code.co_varnames[: code.co_argcount] if code else ()


def _place_of_out(function: object) -> int:
    names = _parameters(function) if type(function) is type(np.sum) else ()
    return names.index("out") if "out" in names else 0


def _by_handler(
    context: Context,
    function: StaticObject,
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
) -> AbstractValue:
    value, handler = function.value, registry.handler_for(function.value)
    assert handler is not None
    _record_wrapped(context, function)
    if _only_reads(value):
        arguments = [*map(sequences.as_array, arguments)]
        if found := _of_numpy(context, function, arguments, keywords):
            return found
    return _built_in(context, f"`{value.__name__}`", handler, arguments, keywords)


def _record_wrapped(context: Context, function: AbstractValue | None) -> None:
    """Functions under one decorator have the same code, so the cache needs what they wrap."""
    while isinstance(function, StaticObject) and isinstance(function.value, types.FunctionType):
        if function.read is None or static_objects.is_library(function.value):
            return
        function = static_objects.follow(context, function, "field", "__wrapped__")


def _of_numpy(
    context: Context,
    function: StaticObject,
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
) -> AbstractValue | None:
    """A call that has to be simplified for its handler. None if it need not be."""
    found = flow.for_each_form(
        context,
        Tuple(tuple(arguments)),
        lambda own: call(context, function, own.children(), keywords),
    )
    if not found and not _SHARED_OPTIONS.isdisjoint(keywords):
        from treadle.compiler.frontend.static_arrays import keywords as options

        found = options.call(context, function.value, arguments, keywords)
    if not found and context.follows_numpy and isinstance(function.value, np.ufunc):
        given = [
            operators.for_numpy(context, a) if isinstance(a, Compound) else a for a in arguments
        ]
        if any(new is not old for new, old in zip(given, arguments, strict=True)):
            return call(context, function, given, keywords)
    if not found and any(isinstance(aval, Stack) for aval in arguments):
        return _on_lists(context, function, arguments, keywords)
    return found


def _on_lists(
    context: Context,
    function: StaticObject,
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
) -> AbstractValue:
    """One of NumPy's functions on lists of run-time length. Its result is never a view of one."""
    given = [operators.for_numpy(context, aval) for aval in arguments]
    if function.value in (np.concatenate, np.hstack, np.stack, np.vstack):
        if isinstance(given[0], Stack):
            given[0] = call(context, StaticObject(np.array), given[:1])
    handler, name = registry.handler_for(function.value), f"`{function.value.__name__}`"
    assert handler is not None
    result = _built_in(context, name, handler, given, keywords)
    memory = [new.pointer for new in given if isinstance(new, Array) and new not in arguments]
    if any(isinstance(part, Array) and part.pointer in memory for part in descendants(result)):
        return call(context, StaticObject(np.array), (result,))
    return result


def _only_reads(function: object) -> bool:
    package = str(getattr(function, "__module__", "numpy")).partition(".")[0]
    return package in ("numpy", "scipy") or function is print


def _of_numba(
    context: Context, callee: StaticObject, arguments: Sequence[AbstractValue]
) -> AbstractValue:
    name = getattr(callee.value, "__name__", type(callee.value).__name__)
    if context.has_heap and (kind := containers.kind_of(callee.value)):
        from treadle.compiler.frontend.containers import methods

        return methods.filled(context, kind, *arguments)
    if name == "get_num_threads" and context.on_host:
        from treadle.compiler.frontend.host import libraries

        return libraries.call(context, callee, arguments, {})
    if name in ("literal_unroll", "literally") and len(arguments) == 1:  # Nothing needs telling.
        return arguments[0]
    if name in ("_ObjModeContextType", "_ParallelChunksize"):
        return Compound("idle", ())
    if name in ("set_parallel_chunksize", "set_num_threads"):  # Neither changes a result.
        return literal(0)
    if name in ("pndindex", "cross2d", "to_fixed_tuple", "tuple_setitem"):
        from treadle.language import numba_objects

        return call(context, StaticObject(getattr(numba_objects, name)), arguments)
    if name == "get_thread_id" and context.host:  # What it picks is then safe to change.
        context.prefer_order()
        return literal(0)
    if name != "prange":
        context.fail(f"Numba's `{name}` cannot be called in a kernel", remedies.for_numba(name))
    return iteration.make_parallel_range(context, *arguments)


def _after(
    context: Context, bound: Sequence[AbstractValue], arguments: Sequence[AbstractValue]
) -> Sequence[AbstractValue]:
    """A partial's arguments and then the call's, which first fill any `functools.Placeholder`."""
    gaps = [
        n for n, t in enumerate(bound) if isinstance(t, StaticObject) and t.value is _PLACEHOLDER
    ]
    if len(arguments) < len(gaps):
        context.fail(f"this partial needs {len(gaps)} positional arguments, not {len(arguments)}")
    filled = dict(zip(gaps, arguments, strict=False))
    return (*(filled.get(n, aval) for n, aval in enumerate(bound)), *arguments[len(gaps) :])


def _overloaded(context: Context, function: StaticObject) -> StaticObject:
    """The target's own version of a function, unless that version is the caller."""
    special = static_objects.follow(context, function, "overload", context.job.target.device)
    if isinstance(special, StaticObject) and isinstance(special.value, types.FunctionType):
        if context.frame.code is not special.value.__code__:
            return special
    return function


def routine(
    context: Context, function: Callable[..., Any], *arguments: AbstractValue
) -> AbstractValue:
    """Call one of Treadle's own functions."""
    return call_function(context, StaticObject(function), arguments, {})


def _built_in(
    context: Context,
    name: str,
    handler: Callable[..., AbstractValue],
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
) -> AbstractValue:
    with context.holding(*arguments, *keywords.values()):
        try:
            return handler(context, *arguments, **keywords)
        except TypeError as error:
            if error.__traceback__ is None or error.__traceback__.tb_next is not None:
                raise
    # The handler was never entered, so its signature is what refused the call.
    named = "".join(f", `{keyword}=`" for keyword in keywords)
    context.fail(
        f"in a kernel, {name} does not take these arguments ({len(arguments)} positional{named})"
    )


def open_frame(context: Context, callee: StaticObject | Closure) -> Frame:
    """A frame for a call, with no variables yet."""
    caller = context.at if context.frames else None
    if isinstance(callee, Closure):
        function, definition = callee.frame.function, callee.definition
        enclosing, captured = callee.frame, callee.captured
    else:
        function, enclosing, captured = callee, None, {}
        if callee.value.__code__.co_flags & _COROUTINE:
            context.fail(f"`{callee.value.__name__}` is a coroutine", "Define it without `async`.")
        try:
            definition = definition_of(callee.value)
        except NoSourceError as error:
            context.fail(*error.args)
    if len(context.frames) >= CALL_DEPTH_LIMIT:
        if any(frame.definition is definition for frame in context.frames):
            name = getattr(definition, "name", "<lambda>")
            context.refuse_size(
                f"recursion: `{name}` calls itself on new kinds of argument, without a known end",
                "Pass the same functions and objects, and tuples of one length, at each level.",
            )
        context.refuse_size(f"calls are nested more than {CALL_DEPTH_LIMIT} deep")
    library = static_objects.is_library(function.value)
    checks = context.frame.checks if library and caller else context.job.options.checks
    names = scopes.local_names(definition)
    frame = Frame(function, definition, names, {}, enclosing, captured, caller, library, checks)
    frame.derivative_order = context.derivative_order
    if library and caller:
        frame.sharing = context.frame.sharing
    elif not caller and (library or generated_digest(function.value)):
        frame.sharing = "owned"  # A library's planner shares out the work.
    return frame


def call_function(
    context: Context,
    callee: StaticObject | Closure,
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
    may_remember: bool = True,
) -> AbstractValue:
    """Compile a call of a Python function."""
    if context.derivative_order and isinstance(callee, StaticObject) and not keywords:
        from treadle.compiler.frontend.derivatives.by_rule import call_by_rule

        result = call_by_rule(context, callee.value, arguments)
        if result is not None:
            return result
    if isinstance(callee, StaticObject):
        callee = static_objects.canonical(context, callee)
    frame = open_frame(context, callee)
    is_decorated = getattr(frame.definition, "decorator_list", ()) and not frame.library
    if is_decorated and may_remember and context.on_host and isinstance(callee, StaticObject):
        from treadle.compiler.frontend.host import memoising

        if not (keywords or context.derivative_order) and memoising.applies(frame, arguments):
            return memoising.call(context, callee, arguments)
    bound = bind(context, callee, frame.definition, arguments, keywords)
    frame.arguments = {name: heap.current(context, aval) for name, aval in bound.items()}
    if scopes.is_generator(frame.definition):
        return generators.suspended(callee, frame.arguments)
    frame.variables = dict(frame.arguments)
    return recursion.call(context, frame)


def run(context: Context, frame: Frame) -> AbstractValue:
    """Compile the body of a frame whose parameters are bound."""

    def body() -> flow.Variables:
        if isinstance(frame.definition, ast.Lambda):
            return returned(context, expressions.evaluate(context, frame.definition.body))
        statements.execute_all(context, frame.definition.body)
        return returned(context, NONE)

    at, site = context.at, context.site
    context.frames.append(frame)
    scopes.declare(frame)
    try:
        result = flow.block(context, frame.exit, body)[flow.RESULT]
        waiting = (v for each in frame.consumers() for v in each.frame.variables.values())
        heap.forget_younger(context, frame.born, (result, *waiting, *context.held))
        return heap.current(context, result)
    finally:
        context.frames.pop()
        context.at, context.site = at, site


def returned(context: Context, result: AbstractValue) -> flow.Variables:
    """What a `return` hands to the end of its function."""
    return {flow.RESULT: scopes.seal(context, result)}


def bind(
    context: Context,
    callee: StaticObject | Closure,
    definition: ast.FunctionDef | ast.Lambda,
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
) -> flow.Variables:
    signature, title = definition.args, f"`{getattr(definition, 'name', '<lambda>')}()`"
    positional = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
    named = [parameter.arg for parameter in (*signature.args, *signature.kwonlyargs)]
    variables: flow.Variables = dict(zip(positional, arguments, strict=False))
    if signature.vararg is not None:
        variables[signature.vararg.arg] = Tuple(tuple(arguments[len(positional) :]))
    elif len(arguments) > len(positional):
        context.fail(f"{title} takes {len(positional)} positional arguments, not {len(arguments)}")
    others = {}
    for name, aval in keywords.items():
        if name not in named:
            others[name] = aval
        elif variables.setdefault(name, aval) is not aval or name in positional[: len(arguments)]:
            context.fail(f"{title} got two values for `{name}`")
    if signature.kwarg is not None:
        variables[signature.kwarg.arg] = Dict(others)
    elif others:
        context.fail(f"{title} has no parameter `{next(iter(others))}`")
    for name in (*positional, *named):
        if name not in variables:
            if isinstance(callee, Closure):
                default = callee.defaults.get(name)
            else:
                default = static_objects.follow(context, callee, "default", name, "cell")
            if default is None:
                context.fail(f"{title} needs an argument for `{name}`")
            variables[name] = default
    return variables
