"""What `torch.compile` traces in place of a call of Treadle.

It takes the arguments apart, so that Dynamo guards all that they hold. The graph then has one node
of `dynamo.in_graph`, whose arguments are their tensors and numbers.
"""

import functools
import sys
import types
from typing import Any

import numpy as np

from treadle.frameworks import dynamo
from treadle.frameworks.dynamo import torch


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    leaves: list[Any] = []
    key = dynamo.key_for(_template((function, args, kwargs), leaves))
    results = dynamo.in_graph(key, *leaves)
    return _built(dynamo.result_template(key), results)


def instead_of(function: Any) -> Any:
    def traced(*args: Any, **kwargs: Any) -> Any:
        return call(function, *args, **kwargs)

    return traced


def deferring(function: Any) -> Any:
    """For one that makes a callable, such as `tr.formula`. It runs when that is called."""

    def traced(*args: Any, **kwargs: Any) -> Any:
        return functools.partial(call, dynamo.call_made, function, args, kwargs)

    return traced


# These replace methods, for which Dynamo cannot guard a closure.


def as_call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    return call(self, *args, **kwargs)


def as_over(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    return functools.partial(call, dynamo.call_over, self, args, kwargs)


def as_gradient(self: Any, /, *args: Any) -> Any:
    return call(dynamo.call_method, self, "gradient", *args)


def as_hessian(self: Any, /, *args: Any) -> Any:
    return call(dynamo.call_method, self, "hessian", *args)


def as_get(self: Any, instance: Any, owner: Any = None) -> Any:
    return _Bound(self, instance) if instance is not None and dynamo.is_method(self) else self


class _Bound:
    def __init__(self, function: Any, instance: Any) -> None:
        self.function, self.instance = function, instance

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(self.instance, *args, **kwargs)

    def over(self, /, *args: Any, **kwargs: Any) -> "_Bound":
        return _Bound(self.function.over(*args, **kwargs), self.instance)


def as_init(self: Any, /, *args: Any, **kwargs: Any) -> None:
    fields = call(dynamo.call_method, type(self), "_flexible_fields", *args, **kwargs)
    for name, value in fields.items():
        object.__setattr__(self, name, value)


def _template(value: Any, leaves: list[Any]) -> Any:
    """A tuple of constants, as `dynamo.assembled` takes it."""
    if value is None or isinstance(value, (str, bool)):
        return "constant", value
    if isinstance(value, (torch.Tensor, int, float, complex, np.ndarray)):
        leaves.append(torch.from_numpy(value) if isinstance(value, np.ndarray) else value)
        return "leaf", len(leaves) - 1
    if isinstance(value, torch.Size):
        value = tuple(value)
    if isinstance(value, range):
        return "range", *_each((value.start, value.stop, value.step), leaves)
    if isinstance(value, (tuple, list)):
        return "sequence", dynamo.name_for(type(value)), *_each(value, leaves)
    if isinstance(value, dict):
        return "dict", tuple(value.keys()), *_each(value.values(), leaves)
    if isinstance(value, functools.partial):
        return "partial", *_each((value.func, value.args, value.keywords), leaves)
    if (parts := dynamo.opened(value)) is not None:
        return "closure", 0, _template(parts[0], leaves), *_each(parts[1:], leaves)
    if not isinstance(value, (type, types.FunctionType, types.BuiltinFunctionType, np.ufunc)):
        if dynamo.is_plain_class(type(value)):
            fields = {name: getattr(value, name) for name in dynamo.field_names(value)}
            return "instance", dynamo.name_for(type(value)), _template(fields, leaves)
    name = dynamo.name_for(value)
    captured = [_reached(value, path) for path in dynamo.captured_by(name)]
    return "object", name, *_each(captured, leaves)


def _each(values: Any, leaves: list[Any]) -> list[Any]:
    return [_template(value, leaves) for value in values]


def _reached(value: Any, path: Any) -> Any:
    for step, key in path:
        if step == "cell":
            value = value.__closure__[key].cell_contents
        elif step == "module":
            value = sys.modules[key]
        elif step == "global":
            value = value.__globals__[key]
        else:
            value = getattr(value, key) if step == "field" else value[key]
    return value


def _built(template: Any, results: Any) -> Any:
    kind, detail, *rest = template
    if kind == "leaf":
        return results[detail]
    if kind == "constant":
        return detail
    parts = [_built(part, results) for part in rest]
    if kind == "dict":
        return dict(zip(detail, parts, strict=True))
    found = getattr(dynamo.OBJECTS, detail)
    if kind == "object":
        return found
    if kind == "sequence":
        return found(parts) if found is tuple or found is list else found(*parts)
    instance = object.__new__(found)
    for name, value in parts[0].items():
        object.__setattr__(instance, name, value)
    return instance
