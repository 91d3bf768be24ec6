"""What compiled code sees in place of the objects that Numba's other decorators make."""

from typing import Any

import numpy as np

from treadle.language.items import Const
from treadle.language.ndarrays.basis import as_tuple, refuse, tabulate
from treadle.language.values import unroll

pndindex = np.ndindex


def cross2d(a: Any, b: Any, /) -> Any:
    x, y = np.asarray(a), np.asarray(b)
    if x.shape[-1] != 2 or y.shape[-1] != 2:
        raise ValueError("cross2d needs 2 elements")
    return x[..., 0] * y[..., 1] - x[..., 1] * y[..., 0]


def to_fixed_tuple(array: Any, length: int, /) -> Any:
    return tuple(array[n] for n in unroll(range(length)))


def tuple_setitem(items: Any, index: int, value: Any, /) -> Any:
    return tuple(value if n == index else items[n] for n in unroll(range(len(items))))


def _takes(cls: Any, given: Any) -> Any:
    """As a ufunc chooses its loop. A Python number takes any type of its kind or a higher one."""
    if isinstance(given, (int, float, complex)) and not isinstance(given, np.generic):
        return np.result_type(cls, given) == cls
    return np.can_cast(np.asarray(given).dtype, cls)


def _loop_for(loops: Any, given: Any) -> Any:
    for types in loops:
        if all([_takes(types[n], given[n]) for n in unroll(range(len(given)))]):  # noqa: C419
            return types
    return refuse("none of this function's signatures takes these arguments")


class Vectorized:
    """Of `numba.vectorize`. Each of its `loops` has the types of the inputs and the output."""

    count: Const

    def __init__(self, function: Any, loops: Any) -> None:
        self.function, self.loops, self.count = function, loops, function.__code__.co_argcount

    def __call__(self, *arguments: Any, out: Any = None) -> Any:
        given = arguments[: self.count]
        target = arguments[self.count] if len(arguments) > self.count else out
        types: Any = _loop_for(self.loops, given) if self.loops else None

        def typed(*numbers: Any) -> Any:
            return types[-1](self.function(*[types[n](x) for n, x in enumerate(numbers)]))

        found = np.vectorize(self.function if types is None else typed)(*given)
        if target is None:
            return found
        target[...] = found
        return target


def _core_sizes(arrays: Any, cores: Any) -> Any:
    """The size that each name of a layout stands for."""
    sizes: dict[str, Any] = {}
    for array, names in zip(arrays, cores, strict=False):
        if np.ndim(array) < len(names):
            raise ValueError("an operand does not have enough dimensions")
        for name, size in zip(names, np.shape(array)[np.ndim(array) - len(names) :], strict=True):
            if sizes.setdefault(name, size) != size:
                raise ValueError("the operands differ in a core dimension")
    return sizes


def _stack_of(array: Any, names: Any) -> Any:
    return np.shape(array)[: np.ndim(array) - len(names)]


class Generalised:
    """Of `numba.guvectorize`. A parameter that is `boxed` takes a number as an array of one."""

    count: Const
    boxed: Const

    def __init__(self, function: Any, loops: Any, cores: Any, count: int, boxed: Any) -> None:
        self.function, self.loops, self.cores = function, loops, cores
        self.count, self.boxed = count, boxed

    def __call__(self, *arguments: Any) -> Any:
        count, cores = self.count, self.cores
        if len(arguments) != len(cores) and not (self.loops and len(arguments) == count):
            refuse("this function needs its inputs, and its outputs unless it has signatures")
        types = _loop_for(self.loops, arguments[:count]) if self.loops else (None,) * count
        sizes = _core_sizes(arguments, cores)
        stack = np.broadcast_shapes(*[_stack_of(*p) for p in zip(arguments, cores, strict=False)])
        shapes = [stack + tuple(sizes[name] for name in names) for names in cores]
        outputs = arguments[count:] or tuple(
            np.empty(shapes[n], types[n]) for n in unroll(range(count, len(cores)))
        )
        inputs = [
            _spread(np.asarray(arguments[n], types[n]), shapes[n]) for n in unroll(range(count))
        ]
        for index in np.ndindex(stack):
            pairs = zip((*inputs, *outputs), self.boxed, strict=True)
            self.function(*[_core(array, index, is_boxed) for array, is_boxed in pairs])
        found = tuple(out if np.ndim(out) else out[()] for out in outputs)
        return found if len(found) > 1 else found[0]


def _spread(array: Any, shape: Any) -> Any:
    """An input that needs no more axes stays writable."""
    return np.broadcast_to(array, shape) if np.shape(array) != shape else array


def _core(array: Any, index: Any, is_boxed: bool) -> Any:
    if not isinstance(array, np.ndarray):
        return np.full(1, array) if is_boxed else array
    return array[(*index, None)] if is_boxed else array[index]


class _Window:
    """An array, subscripted from one of its elements."""

    def __init__(self, array: Any, centre: Any) -> None:
        self._array, self._centre = array, centre

    def __getitem__(self, key: Any) -> Any:
        pairs = zip(key if isinstance(key, tuple) else (key,), self._centre, strict=True)
        return self._array[
            tuple(
                slice(k.start + c, k.stop + c) if isinstance(k, slice) else k + c for k, c in pairs
            )
        ]


class Stencil:
    """Of `numba.stencil`. `reach` has the least and the greatest offset along each axis."""

    is_relative: Const  # for each parameter

    def __init__(self, function: Any, reach: Any, is_relative: Any, border: Any) -> None:
        self.function, self.reach = function, reach
        self.is_relative, self.border = is_relative, border

    def __call__(self, *arguments: Any, out: Any = None) -> Any:
        shape = arguments[0].shape
        if len(self.reach) != len(shape):
            refuse("give this stencil a `neighborhood`, with a pair for each axis")
        starts = tuple(max(-low, 0) for low, _ in self.reach)
        sizes = tuple(
            max(size - start - max(high, 0), 0)
            for size, start, (_, high) in zip(shape, starts, self.reach, strict=True)
        )

        def element(i: Any) -> Any:
            centre = tuple(k + start for k, start in zip(as_tuple(i), starts, strict=True))
            pairs = zip(arguments, self.is_relative, strict=False)
            return self.function(
                *[_Window(a, centre) if np.ndim(a) and on else a for a, on in pairs]
            )

        inner = tabulate(sizes, element)
        whole = np.zeros(shape, inner.dtype) if out is None else out
        if self.border is not None:
            whole[...] = self.border
        whole[tuple(slice(k, k + size) for k, size in zip(starts, sizes, strict=True))] = inner
        return whole


class Snapshot:
    """Among the bases of a copy of an instance of a `jitclass`. It shares the instance's arrays."""

    def __setattr__(self, name: str, value: Any) -> None:
        refuse("the fields of a `jitclass` from outside cannot be assigned: remove that decorator")
