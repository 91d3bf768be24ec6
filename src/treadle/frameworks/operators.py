"""Pure functions of arrays that are closed under differentiation, by `tr.vjp` and `tr.jvp`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from treadle.capture.adapters import adapted
from treadle.compiler.job import Options
from treadle.driver.jit import Function
from treadle.language import derivatives
from treadle.language.items import Const
from treadle.language.placeholders import substituting
from treadle.language.values import unroll

Positions: TypeAlias = tuple[int, ...]


class Spec(NamedTuple):
    """What tracing knows of an array."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class UntraceableError(TypeError):
    """A call has to run in Python's order, or on the data, to show what it does."""


class Operator:
    """It changes none of its arrays. Its results may be numbers, and are cast to what is needed."""

    name: str

    def __call__(self, *arrays: Any) -> Sequence[Any]:
        raise NotImplementedError

    def shapes(self, *specs: Spec) -> Sequence[Spec]:
        """Those of its results. A derivative is never asked."""
        raise NotImplementedError

    def vjp(self, wanted: Positions, used: Positions) -> "Operator":
        """It also takes cotangents of the `used` results, and gives the `wanted` gradients."""
        return Derivative(self, Pullback, wanted, used)

    def jvp(self, wanted: Positions, used: Positions) -> "Operator":
        """It also takes tangents of the `wanted` arrays, and gives those of the `used` results."""
        return Derivative(self, Pushforward, wanted, used)

    def compiled(
        self, arrays: Sequence[Any], varying: frozenset[int], used: Positions
    ) -> tuple[Any, Callable[[Any, tuple[Any, ...]], Any]]:
        """Itself in the kernel language, and what runs the outermost such stage on its arrays.

        A stage takes a tuple of arrays and gives one, with the `used` results. Each has an axis.
        """
        raise NotImplementedError


class Derivative(Operator):
    def __init__(self, inner: Operator, stage: Any, wanted: Positions, used: Positions) -> None:
        self.inner, self.stage, self.wanted, self.used = inner, stage, wanted, used
        self.name = f"{'vjp' if stage is Pullback else 'jvp'} of {inner.name}"

    def __call__(self, *arrays: Any) -> Sequence[Any]:
        count = len(self.wanted if self.stage is Pullback else self.used)
        # A function that takes NumPy's arrays has a launch stub, and gives NumPy's.
        views = [*map(adapted, arrays)]
        arrays = tuple(views) if all(isinstance(x, np.ndarray) for x in views) else arrays
        stage, run = self.compiled(arrays, frozenset(), tuple(range(count)))
        results: Sequence[Any] = run(stage, with_axes(arrays))
        return results

    def compiled(
        self, arrays: Sequence[Any], varying: frozenset[int], used: Positions
    ) -> tuple[Any, Callable[[Any, tuple[Any, ...]], Any]]:
        count = len(arrays) - len(self.used if self.stage is Pullback else self.wanted)
        inner, run = self.inner.compiled(arrays[:count], varying.union(self.wanted), self.used)
        return self.stage(inner, count, self.wanted, used), run


def with_axes(arrays: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(x if x.ndim else x[None] for x in arrays)


def _by(stage: Any, arrays: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """The inner stage as a function of the wanted arrays alone, and those."""
    wanted = stage.wanted

    def inner(*varying: Any) -> Any:
        return stage.inner(
            tuple(
                varying[_position(wanted, n)] if n in wanted else arrays[n]
                for n in range(stage.arity)
            )
        )

    return inner, tuple(arrays[n] for n in wanted)


def _position(positions: Positions, number: int) -> int:
    return sum([int(each < number) for each in positions])


class Pullback(NamedTuple):
    inner: Any
    arity: Const
    wanted: Const
    used: Const

    def __call__(self, arrays: tuple[Any, ...]) -> tuple[Any, ...]:
        inner, primals = _by(self, arrays)
        results, pull = derivatives.vjp(inner, *primals)
        pairs = zip(arrays[self.arity :], results, strict=True)
        gradients = pull(tuple(_like(result, given) for given, result in pairs))
        return tuple(gradients[n] for n in self.used)


class Pushforward(NamedTuple):
    inner: Any
    arity: Const
    wanted: Const
    used: Const

    def __call__(self, arrays: tuple[Any, ...]) -> tuple[Any, ...]:
        inner, primals = _by(self, arrays)
        tangents = derivatives.jvp(inner, primals, arrays[self.arity :])[1]
        return tuple(tangents[n] for n in self.used)


def _like(result: Any, cotangent: Any) -> Any:
    return cotangent if cotangent.dtype == result.dtype else cotangent.astype(result.dtype)


class Fixed(NamedTuple):
    """An argument that is compiled in."""

    value: Const


class View(NamedTuple):
    """Where a placeholder's elements are, among a stage's arrays. The layout is in elements."""

    position: Const
    is_number: Const
    layout: Any = None  # an offset, a shape and strides, if it is a part of that array


class Held:
    """Its fields are read only when they are used."""

    def __init__(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.function, self.args, self.kwargs = function, tuple(args), kwargs


class Pure(NamedTuple):
    """A call whose stores go to copies. A result is a path, or the position of such a copy."""

    call: Held
    views: tuple[View | None, ...]
    written: Const
    results: Const

    def __call__(self, given: tuple[Any, ...]) -> tuple[Any, ...]:
        arrays = tuple(x.copy() if n in self.written else x for n, x in enumerate(given))

        def body() -> tuple[Any, ...]:
            function, args = self.call.function, tuple(_plain(x) for x in self.call.args)
            kwargs = {name: _plain(value) for name, value in self.call.kwargs.items()}
            found = function(*args, **kwargs), (function, args, kwargs)
            return tuple(
                arrays[path] if isinstance(path, int) else _with_an_axis(_picked(found, path))
                for path in self.results
            )

        return substituting(tuple(_viewed(arrays, view) for view in self.views), body)  # type: ignore[no-any-return]


def _plain(argument: Any) -> Any:
    return argument.value if isinstance(argument, Fixed) else argument


def _viewed(arrays: tuple[Any, ...], view: View | None) -> Any:
    if view is None:
        return None
    array = arrays[view.position]
    if view.layout is not None:
        offset, shape, strides = view.layout
        return as_strided(array[offset:], shape, tuple(n * array.itemsize for n in strides))
    return array.reshape(()) if view.is_number else array


def _picked(value: Any, path: Any) -> Any:
    for is_field, key in unroll(path):
        value = getattr(value, key) if is_field else value[key]
    return value


def _with_an_axis(value: Any) -> Any:
    """A number in an array stays on a GPU."""
    return value if np.ndim(value) else np.full(1, value)


def derivative(stage: Any, arrays: tuple[Any, ...], label: str) -> Any:
    """`label` only keeps unrelated stages apart in the cache."""
    return stage(arrays)


@functools.lru_cache(maxsize=256)
def runner(label: str, options: Options) -> Callable[[Any, tuple[Any, ...]], Any]:
    """Each has variants of its own, so that a call tries few."""
    function: Any = Function(derivative, options._replace(is_function=True))
    function._dispatcher._interpreted = False
    return lambda stage, arrays: function(stage, arrays, label)
