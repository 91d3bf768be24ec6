"""What a kernel gets in place of the builtins, `operator`, `math` and NumPy."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.compiler.frontend import calls, registry
from treadle.compiler.frontend.values import StaticObject
from treadle.debug import arrays, library, operations, scalars, standard_library
from treadle.debug.operations import binary, iterate, special, truth

# Python's own versions of these already mean what they do in a kernel.
_UNCHANGED = (
    *(callable, isinstance, ord, range, slice, str, functools.partial),
    *(np.dtype, np.errstate, np.finfo, np.iinfo, np.vectorize),
)


def substitute(function: Any) -> Any:
    """What to call in place of one of the functions that the compiler knows, else None."""
    handler = registry.handler_for(function)
    if id(function) in _SUBSTITUTES or handler is None:
        return _SUBSTITUTES.get(id(function))
    if str(getattr(function, "__module__", "")).startswith("treadle.language"):
        return function
    return functools.partial(library.call_or_else, function, _as_called(function))


@functools.cache
def _as_called(function: Any) -> Callable[..., Any]:
    callee = StaticObject(function)
    return lambda context, /, *arguments, **named: calls.call(context, callee, arguments, named)


def _conversion(cls: type) -> Callable[..., Any]:
    def convert(value: Any = 0, /, *rest: Any) -> Any:
        if written := special(value, cls.__name__):
            value = written()
        return (
            scalars.convert(value, cls) if isinstance(value, scalars.COMMON) else cls(value, *rest)
        )

    return convert


def _extreme(function: Any, better: str) -> Callable[..., Any]:
    def wins(other: Any, best: Any) -> bool:
        return truth(binary(better, other, best))

    def choose(best: Any, other: Any) -> Any:
        if isinstance(best, scalars.COMMON) and isinstance(other, scalars.COMMON):
            return library.call_or_else(function, registry.handler_for(function), best, other)
        return other if wins(other, best) else best

    def extreme(first: Any, /, *rest: Any, key: Any = None, **default: Any) -> Any:
        items = [first, *rest] if rest else list(iterate(first))
        if key is None or not items:
            return functools.reduce(choose, items) if items else function(items, **default)
        keys = list(map(operations.callee(key), items))
        positions = range(len(items))
        return items[functools.reduce(lambda a, b: b if wins(keys[b], keys[a]) else a, positions)]

    return extreme


def _folding(name: str, first: int) -> Callable[..., Any]:
    step = functools.partial(binary, name)
    return lambda items, /, start=first: functools.reduce(step, iterate(items), start)


def _length(sized: Any, /) -> Any:
    written = special(sized, "len")
    return written() if written else len(sized.dtype if arrays.is_record(sized) else sized)


def _divmod(left: Any, right: Any, /) -> Any:
    for owner, name, other in ((left, "divmod", right), (right, "rdivmod", left)):
        if (written := special(owner, name)) and (result := written(other)) is not NotImplemented:
            return result
    return binary("floordiv", left, right), binary("mod", left, right)


def _on_integers(function: Callable[..., int]) -> Callable[..., int]:
    """CPython's own is exact. The compiler's relies on a pass, for results past 64 bits."""
    return lambda *numbers: function(*map(scalars.weakened, numbers))


def _type(value: Any, /) -> type:
    return int if isinstance(value, scalars.Exact) else type(value)


def _reversed(items: Any, /) -> Any:
    if type(items) is list:
        return reversed(items)
    return (
        iterate(items[::-1])
        if isinstance(items, np.ndarray | range)
        else reversed([*iterate(items)])
    )


def _contiguous(a: Any, dtype: Any = None) -> Any:
    """The front end gets a copy of a vector, and so cannot see how it lies."""
    array = substitute(np.asarray)(a, dtype)
    return array if array.flags.c_contiguous else substitute(np.copy)(array)


_BUILTINS: dict[Any, Callable[..., Any]] = {
    **{function: function for function in (*_UNCHANGED, object.__init__)},
    **{function: functools.partial(binary, name) for name, function in scalars.OPERATORS.items()},
    **{
        getattr(operator, name): functools.partial(operations.unary, name)
        for name in ("neg", "pos", "invert", "abs")
    },
    abs: functools.partial(operations.unary, "abs"),
    pow: lambda base, exp, mod=None: (
        binary("pow", base, exp) if mod is None else pow(int(base), int(exp), int(mod))
    ),
    divmod: _divmod,
    bool: lambda value=False, /: truth(value),
    operator.truth: truth,
    int: _conversion(int),
    float: _conversion(float),
    type: _type,
    len: _length,
    min: _extreme(min, "lt"),
    max: _extreme(max, "gt"),
    sum: _folding("add", 0),
    math.prod: _folding("mul", 1),
    **{f: _on_integers(f) for f in (math.comb, math.factorial, math.perm, math.isqrt)},
    any: lambda items, /: any(map(truth, iterate(items))),
    all: lambda items, /: all(map(truth, iterate(items))),
    tuple: lambda items=(), /: tuple(iterate(items)),
    list: lambda items=(), /: list(iterate(items)),
    enumerate: lambda iterable, start=0: enumerate(iterate(iterable), start),
    zip: lambda *each, strict=False: zip(*map(iterate, each), strict=strict),
    reversed: _reversed,
    np.ascontiguousarray: _contiguous,
    **standard_library.SUBSTITUTES,
    print: lambda *values, **options: print(*map(operations.shown, values), **options),
}
# By identity, since a callee need not be hashable.
_SUBSTITUTES = {id(function): replacement for function, replacement in _BUILTINS.items()}
