"""The functions that `inlined.py` has Dynamo run, or put in its graph, without tracing them."""

import functools
import importlib
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treadle.capture.adapters import converted
from treadle.driver.kernel import Launch
from treadle.driver.skeletons import Skeleton, parts_of, set_parts
from treadle.driver.wrappers import Wrapper
from treadle.runtime import tensors

torch: Any = importlib.import_module("torch")

# A graph may be run at any time, so these are kept for ever.
OBJECTS = types.ModuleType("objects")  # Of a dict, Dynamo would guard every key.
_CALLS: list["_Call"] = []

_CAPTURED = (torch.Tensor, np.ndarray, int, float, complex)


class Inspector:
    """Looks at how Dynamo holds a value. `registration.py` has a function of this name for it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, value: Any) -> Any:
        raise NotImplementedError


opened, field_names = Inspector("opened"), Inspector("field_names")


class _Call:
    def __init__(self, template: Any) -> None:
        self.template = template
        self.result: Any = None  # its template


class Untraced:
    """Dynamo calls it as it compiles, on the values of its arguments, and keeps the constant."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


@Untraced
def key_for(template: Any) -> int:
    _CALLS.append(_Call(template))
    return len(_CALLS) - 1


@Untraced
def name_for(value: Any) -> str:
    setattr(OBJECTS, name := f"at_{id(value)}", value)
    return name


@Untraced
def is_plain_class(cls: type) -> bool:
    """Whether its instances are all in their `__dict__`."""
    if issubclass(cls, Wrapper | Launch | torch.nn.Module) or not cls.__dictoffset__:
        return False
    is_simple = cls.__new__ is object.__new__ or cls is types.SimpleNamespace
    return is_simple and parts_of(cls.__new__(cls)) is not None


@Untraced
def is_method(wrapper: Wrapper) -> bool:
    return not isinstance(wrapper, Launch) or wrapper._dispatcher.signature.names[1:2] == ["self"]


@Untraced
def captured_by(name: str) -> tuple[Any, ...]:
    """The steps to each array and number that a function reaches."""
    found = []
    for path in Skeleton(getattr(OBJECTS, name), _CAPTURED).paths:
        steps, value = [], getattr(OBJECTS, name)
        for is_field, key in path:
            if isinstance(value, Wrapper | Launch):
                steps += [("field", "_dispatcher"), ("field", "function")]
            elif not isinstance(value, types.FunctionType):
                steps.append(("field" if is_field else "item", key))
            elif isinstance(key, tuple):
                steps.append(("field", key[0]))
            elif isinstance(key, str) and (module := _module_of(value)):
                steps = [("module", module), ("field", key)]
            else:
                steps.append(("cell" if isinstance(key, int) else "global", key))
            value = (parts_of(converted(value)) or {})[key]
        found.append(tuple(steps))
    return tuple(found)


def _module_of(function: types.FunctionType) -> str | None:
    name = function.__globals__.get("__name__")
    return (
        name
        if getattr(sys.modules.get(name or ""), "__dict__", None) is function.__globals__
        else None
    )


@Untraced
def result_template(key: int) -> Any:
    return _CALLS[key].result


def call_made(make: Any, made_of: Any, options: Any, /, *args: Any, **kwargs: Any) -> Any:
    return make(*made_of, **options)(*args, **kwargs)


def call_over(kernel: Any, shape: Any, options: Any, /, *args: Any, **kwargs: Any) -> Any:
    return kernel.over(*shape, **options)(*args, **kwargs)


def call_method(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(owner, name)(*args, **kwargs)


def assembled(template: Any, leaves: Sequence[Any]) -> Any:
    kind, detail, *rest = template
    if kind in ("leaf", "constant"):
        return leaves[detail] if kind == "leaf" else detail
    parts = [assembled(part, leaves) for part in rest]
    if kind in ("range", "partial"):
        first = assembled(detail, leaves)
        return (
            range(first, *parts)
            if kind == "range"
            else functools.partial(first, *parts[0], **parts[1])
        )
    if kind == "dict":
        return dict(zip(detail, parts, strict=True))
    if kind == "closure":
        function, defaults, keywords, *cells = parts
        closure = tuple(map(types.CellType, cells))
        made = types.FunctionType(function.__code__, function.__globals__, None, defaults, closure)
        made.__kwdefaults__ = keywords
        return made
    found = getattr(OBJECTS, detail)
    if kind == "object":
        skeleton = Skeleton(found, _CAPTURED)
        is_same = all(
            a is b or (not hasattr(a, "shape") and a == b)
            for a, b in zip(skeleton.leaves, parts, strict=True)
        )
        return found if is_same else skeleton.fill(parts, True).root
    if kind == "sequence":
        return parts if found is list else tuple.__new__(found, parts)
    set_parts(instance := found.__new__(found), parts[0])
    return instance


def _taken_apart(value: Any, like: Any, results: list[Any]) -> Any:
    """Its template. A number is a tensor if it was one in the trace, whose template is `like`."""
    if isinstance(value, torch.Tensor | np.ndarray) or (like and like[0] == "leaf"):
        results.append(
            value if isinstance(value, torch.Tensor) else torch.as_tensor(np.asarray(value))
        )
        return "leaf", len(results) - 1
    if value is None or isinstance(value, str | int | float | complex):
        return "constant", value
    detail: Any
    if isinstance(value, tuple | list):
        kind, detail, parts = "sequence", name_for(type(value)), [*value]
    elif isinstance(value, dict):
        kind, detail, parts = "dict", tuple(value), [*value.values()]
    elif not callable(value) and is_plain_class(type(value)):
        kind, detail, parts = "instance", name_for(type(value)), [vars(value)]
    else:
        return "object", name_for(value)
    pairs = zip(parts, like[2:] if like else [None] * len(parts), strict=True)
    return kind, detail, *(_taken_apart(part, own, results) for part, own in pairs)


def in_graph(key: int, *leaves: Any) -> tuple[Any, ...]:
    """It runs on fake tensors in each of the compiler's traces, and then on real ones or never."""
    from treadle.frameworks.pytorch import MAY_BREAK

    call = _CALLS[key]
    is_first = call.result is None
    plain = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
    leaves = tuple(plain[type(x)](x) if type(x) in plain else x for x in leaves)
    function, args, kwargs = assembled(call.template, leaves)
    token = MAY_BREAK.set(is_first and not _is_whole_graph())
    try:
        if is_first and not any(
            isinstance(x, torch.Tensor) and tensors.is_followed(x) for x in leaves
        ):
            raise TypeError("the call has no tensor")
        result = function(*args, **kwargs)
    except Exception as error:
        if not is_first:
            raise
        # This is a graph break. The call then runs outside, where any true error is raised.
        raise NotImplementedError(str(error)) from error
    finally:
        MAY_BREAK.reset(token)
    results: list[Any] = []
    template = _taken_apart(result, call.result, results)
    call.result = call.result or template
    return tuple(results)


def _is_whole_graph() -> bool:
    return bool(torch._dynamo.symbolic_convert.InstructionTranslator.current_tx().one_graph)
