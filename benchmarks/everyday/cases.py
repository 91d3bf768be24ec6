"""Pairs each kernel with its inputs, and makes of it the same loops for Numba and for CPython."""

import ast
import inspect
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

f32, i32 = np.float32, np.int32
RANDOM = np.random.default_rng(0)

# The range of a launch, and then its arguments.
Launch = tuple[Any, ...]


class Case(NamedTuple):
    """`make(n)` gives a launch. `size` and `gpu_size` are timed, and CPython can run `small`."""

    name: str
    function: types.FunctionType
    make: Callable[[int], Launch]
    size: int
    gpu_size: Any
    small: int
    fastmath: bool


CASES: dict[str, Case] = {}


def case(
    make: Callable[[int], Launch],
    *sizes: int,
    gpu: tuple[Any, ...],
    small: int = 19,
    fastmath: bool = False,
):
    def register(function: types.FunctionType) -> types.FunctionType:
        for size, gpu_size in zip(sizes, gpu, strict=True):
            name = f"{function.__name__}_{size}" if len(sizes) > 1 else function.__name__
            CASES[name] = Case(name, function, make, size, gpu_size, small, fastmath)
        return function

    return register


def floats(*shape: int, dtype: Any = f32) -> np.ndarray:
    return RANDOM.random(shape).astype(dtype)


def integers(limit: int, *shape: int, dtype: Any = i32) -> np.ndarray:
    return RANDOM.integers(0, limit, shape).astype(dtype)


def zeros(*shape: int, dtype: Any = f32) -> np.ndarray:
    return np.zeros(shape, dtype)


def as_loops(
    function: types.FunctionType, outer: Any = range, helper: Callable[..., Any] = lambda f: f
) -> types.FunctionType:
    """A function of the range and the arguments, with loops in place of `... = tr.index()`.

    Calls of `tr.private` that come next become `np.empty`, and precede serial loops.
    """
    (definition,) = ast.parse(inspect.getsource(function)).body
    first, *body = (s for s in definition.body if not isinstance(s, ast.Expr))
    scratch = []
    while ast.unparse(body[0]).count("tr.private("):
        scratch += ast.parse(ast.unparse(body.pop(0)).replace("tr.private(", "np.empty(")).body
    if outer is not range:
        scratch, body = [], scratch + body
    names = getattr(first.targets[0], "elts", first.targets)
    for axis, name in reversed(list(enumerate(names))):
        (loop,) = ast.parse(f"for _ in {'range' if axis else 'outer'}(extents[{axis}]): pass").body
        loop.target, loop.body = name, body
        body = [loop]
    definition.body, definition.decorator_list = scratch + body, []
    definition.args.args.insert(0, ast.arg("extents"))
    space = dict(function.__globals__, outer=outer)
    for name, value in space.items():
        if isinstance(value, types.FunctionType) and value.__globals__ is function.__globals__:
            space[name] = helper(types.FunctionType(value.__code__, space))
    module = ast.fix_missing_locations(ast.Module([definition], []))
    exec(compile(module, function.__code__.co_filename, "exec"), space)
    return space[function.__name__]
