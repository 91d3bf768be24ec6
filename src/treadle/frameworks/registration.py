"""Tells Dynamo to trace `inlined.py` in place of each of Treadle's entries."""

import functools
import types
from collections.abc import Iterable
from typing import Any

from treadle.driver.jit import Function
from treadle.driver.kernel import Kernel, Launch
from treadle.frameworks import dynamo, inlined
from treadle.frameworks.dynamo import torch

_REPLACEMENT = "_torchdynamo_inline"


def register(
    calls: Iterable[Any], makers: Iterable[Any], methods: Iterable[Any], plain: Any
) -> None:
    """`makers` give callables. The file of the `plain` function may be traced as it is."""
    internal, variables = torch._dynamo, torch._dynamo.variables
    for file in (inlined.__file__, plain.__code__.co_filename):
        internal.trace_rules.get_mod_inlinelist().add(file.replace("\\", "/"))
    internal.allow_in_graph(dynamo.in_graph)

    class Jitted(variables.UserDefinedObjectVariable):  # type: ignore[misc, name-defined]
        """Its `__call__` is no function, for the sake of speed."""

        def call_function(self, tracer: Any, args: Any, kwargs: Any) -> Any:
            function = variables.base.VariableTracker.build(tracer, inlined.call)
            return function.call_function(tracer, [self, *args], kwargs)

    class Opener(variables.UserDefinedObjectVariable):  # type: ignore[misc, name-defined]
        def call_function(self, tracer: Any, args: Any, kwargs: Any) -> Any:
            (made,), none = args, variables.ConstantVariable.create(None)
            if not isinstance(made, variables.NestedUserFunctionVariable):
                return none
            cells = made.closure.items if made.closure else []
            empty = tuple(types.CellType() for _ in cells)
            blank = types.FunctionType(made.get_code(), made.f_globals, closure=empty)
            parts = [
                variables.UserFunctionVariable(blank),
                made.defaults or none,
                made.kwdefaults or none,
            ]
            return variables.TupleVariable(
                [*parts, *map(tracer.output.side_effects.load_cell, cells)]
            )

    class Untraced(variables.UserDefinedObjectVariable):  # type: ignore[misc, name-defined]
        def call_function(self, tracer: Any, args: Any, kwargs: Any) -> Any:
            return variables.ConstantVariable.create(self.value(*map(value_of, args)))

    def value_of(variable: Any) -> Any:
        variable = variable.realize()
        if isinstance(variable, variables.UserDefinedObjectVariable) and variable.source:
            guard = variable.source.make_guard(internal.guards.GuardBuilder.ID_MATCH)
            internal.guards.install_guard(guard)
            return variable.value
        try:
            return variable.as_python_constant()
        except NotImplementedError:
            raise internal.exc.Unsupported(f"Treadle cannot take {variable} in a graph") from None

    def wrap(cls: Any, builder: Any, value: Any) -> Any:
        builder.install_guards(internal.guards.GuardBuilder.ID_MATCH)
        return cls(value, source=builder.source)

    for cls, own in ((Function, Jitted), (dynamo.Opener, Opener), (dynamo.Untraced, Untraced)):
        variables.builder.VariableBuilder._type_dispatch()[cls] = functools.partial(wrap, own)
    for function in calls:
        vars(function)[_REPLACEMENT] = inlined.instead_of(_Entry(function))
    for function in makers:
        vars(function)[_REPLACEMENT] = inlined.deferring(_Entry(function))
    for method in (Launch.__call__, Kernel.over, Kernel.__get__, Function.__get__, *methods):
        vars(method)[_REPLACEMENT] = getattr(inlined, f"as_{method.__name__.strip('_')}")


class _Entry:
    """Dynamo passes it on as it is, where it would replace the function again."""

    __module__ = "treadle"  # Nothing looks into it.

    def __init__(self, function: Any) -> None:
        self.function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)
