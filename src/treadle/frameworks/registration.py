"""Tells Dynamo to trace `inlined.py` in place of each of Treadle's entries."""

import types
from collections.abc import Iterable
from typing import Any

from treadle.driver.jit import Function
from treadle.driver.kernel import Kernel, Launch
from treadle.frameworks import dynamo, inlined
from treadle.frameworks.dynamo import torch

_REPLACEMENT = "_torchdynamo_inline"
internal: Any = torch._dynamo
variables: Any = internal.variables


def register(
    calls: Iterable[Any], makers: Iterable[Any], methods: Iterable[Any], plain: Any
) -> None:
    """`makers` give callables. The file of the `plain` function may be traced as it is."""
    for file in (inlined.__file__, plain.__code__.co_filename):
        internal.trace_rules.get_mod_inlinelist().add(file.replace("\\", "/"))
    internal.allow_in_graph(dynamo.in_graph)
    for cls in (Function, dynamo.Inspector, dynamo.Untraced):
        variables.builder.VariableBuilder._type_dispatch()[cls] = _wrap
    for function in calls:
        vars(function)[_REPLACEMENT] = inlined.instead_of(_Entry(function))
    for function in makers:
        vars(function)[_REPLACEMENT] = inlined.deferring(_Entry(function))
    for method in (Launch.__call__, Kernel.over, Kernel.__get__, Function.__get__, *methods):
        vars(method)[_REPLACEMENT] = getattr(inlined, f"as_{method.__name__.strip('_')}")


class _Callable(variables.UserDefinedObjectVariable):  # type: ignore[misc]
    def call_function(self, tracer: Any, args: Any, kwargs: Any) -> Any:
        if isinstance(self.value, dynamo.Untraced):
            return variables.ConstantVariable.create(self.value(*map(_value_of, args)))
        if isinstance(self.value, dynamo.Inspector):
            return _INSPECTORS[self.value.name](tracer.output.side_effects, args[0].realize())
        # The `__call__` of a `tr.jit` function is no function, for the sake of speed.
        function = variables.base.VariableTracker.build(tracer, inlined.call)
        return function.call_function(tracer, [self, *args], kwargs)


def _wrap(builder: Any, value: Any) -> Any:
    builder.install_guards(internal.guards.GuardBuilder.ID_MATCH)
    return _Callable(value, source=builder.source)


def _value_of(variable: Any) -> Any:
    variable = variable.realize()
    if isinstance(variable, variables.UserDefinedObjectVariable) and variable.source:
        guard = variable.source.make_guard(internal.guards.GuardBuilder.ID_MATCH)
        internal.guards.install_guard(guard)
        return variable.value
    try:
        return variable.as_python_constant()
    except NotImplementedError:
        raise internal.exc.Unsupported(f"Treadle cannot take {variable} in a graph") from None


def _opened(effects: Any, made: Any) -> Any:
    """A function that the traced code has made, with empty cells, its defaults, and its cells."""
    none = variables.ConstantVariable.create(None)
    if not isinstance(made, variables.NestedUserFunctionVariable):
        return none
    cells = made.closure.items if made.closure else []
    empty = tuple(types.CellType() for _ in cells)
    blank = types.FunctionType(made.get_code(), made.f_globals, closure=empty)
    parts = [variables.UserFunctionVariable(blank), made.defaults or none, made.kwdefaults or none]
    return variables.TupleVariable([*parts, *map(effects.load_cell, cells)])


def _field_names(effects: Any, instance: Any) -> Any:
    """Those that it came with, and those that the traced code has set."""
    if not isinstance(instance, variables.UserDefinedObjectVariable):
        raise internal.exc.Unsupported(f"Treadle cannot take {instance} in a graph")
    names = {**vars(instance.value), **effects.store_attr_mutations.get(instance, {})}
    return variables.ConstantVariable.create(tuple(name for name in names if name != "__dict__"))


_INSPECTORS = {"opened": _opened, "field_names": _field_names}


class _Entry:
    """Dynamo passes it on as it is, where it would replace the function again."""

    __module__ = "treadle"  # Nothing looks into it.

    def __init__(self, function: Any) -> None:
        self.function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)
