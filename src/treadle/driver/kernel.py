"""`tr.kernel`, and the calls that launch or inspect one. Each tries a native stub first."""

import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any, Generic, NoReturn, ParamSpec, Self, overload

from treadle.capture.arrays import NARROW_LIMIT
from treadle.compiler.job import Options
from treadle.driver.dispatcher import Compilation, Dispatcher, Range, Tuning
from treadle.driver.methods import BoundLaunch
from treadle.driver.wrappers import Wrapper
from treadle.registry import ACCELERATORS, description_of
from treadle.runtime.devices import Shape, as_shape
from treadle.runtime.native import toolchain

P = ParamSpec("P")

_ITEM_LIMIT = 2**62
_GROUP_LIMIT = 1024
_RANK_LIMIT = 64
_RANGES_KEPT = 256


class Bound:
    """A launch with its arguments fixed. Calling it runs the kernel on their present contents."""

    __slots__ = ("_fallback", "_stub")

    def __init__(self, stub: Callable[[], bool], fallback: Callable[[], None]) -> None:
        self._stub, self._fallback = stub, fallback

    def __call__(self) -> None:
        """Run the kernel."""
        if not self._stub():
            self._fallback()


class Launch(Generic[P]):
    """A kernel with its range chosen. Call it with the kernel's own arguments."""

    def __init__(self, dispatcher: Dispatcher, over: Range) -> None:
        self._dispatcher, self._range = dispatcher, over

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Run the kernel where its arrays are. On a GPU this returns before it has finished."""
        over = self._range
        if kwargs or not over.inline_cache.first(
            self._dispatcher.function, args + over.ranges, over.packed, over.stream
        ):
            self._dispatcher.launch(over, args, kwargs)

    def bind(self, /, *args: P.args, **kwargs: P.kwargs) -> Bound:
        """Compile for these arguments now, and return a launch to call with none, in hot loops."""
        dispatcher, over = self._dispatcher, self._range
        arguments = dispatcher.bind(over, args, kwargs)
        stub = dispatcher.prepare(over, arguments)
        return Bound(
            functools.partial(stub, dispatcher.function, arguments, over.packed, over.stream),
            functools.partial(dispatcher.launch, over, args, kwargs),
        )

    def tune(self, /, *args: P.args, **kwargs: P.kwargs) -> Tuning:
        """Time this launch with each number of CPU lanes or shape of GPU group, and keep the best.

        It runs on duplicates, so the arrays do not change. Later launches with arguments of the
        same types use the result, in other processes too, unless they were bound earlier or come
        from a bundle. The default stays unless another form is 3% faster.
        """
        dispatcher = self._dispatcher
        arguments = dispatcher.bind(self._range, args, kwargs)
        return dispatcher.tune(self._range, arguments)

    def compile_for(self, target: str, /, *args: P.args, **kwargs: P.kwargs) -> Compilation:
        """Compile for "cpu", "cpu:x86-64-v3", "cuda:sm_90" and so on, without running.

        It works on any machine. NumPy arrays stand in for device arrays.
        """
        return self._dispatcher.compile_for(target, self._range, args, kwargs)


class Kernel(Launch[P], Wrapper):
    """A function that runs once for each item of a range, where its arrays are.

    Calling it runs over the shape of its first array, which it must subscript with its index.
    """

    def __init__(self, function: Callable[P, None], options: Options) -> None:
        remedy = "Pass other callables to a kernel as arguments, and give options by keyword."
        self._wrap(function, options, "tr.kernel", remedy)
        super().__init__(self._dispatcher, Range(self._dispatcher.inline_cache(None)))
        self._launches: dict[object, Launch[P]] = {}

    def __repr__(self) -> str:
        return f"<treadle kernel {self.__qualname__}>"

    def __getitem__(self, configuration: object) -> NoReturn:
        raise TypeError(f"write {self.__name__}.over(shape, group=...)(...) to choose the range")

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Any: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """A kernel whose first parameter is `self` is a method."""
        is_method = instance is not None and self._dispatcher.signature.names[1:2] == ["self"]
        return BoundLaunch(self, instance) if is_method else self

    def over(
        self,
        shape: Shape | range | Sequence[int | range],
        group: Shape | None = None,
        stream: object = None,
    ) -> Launch[P]:
        """Choose the range: one item runs for each point of `shape`, in groups of shape `group`.

        For an axis that is a `range`, `tr.index()` gives its items. `stream` is a Treadle, PyTorch
        or CuPy stream to use in place of the current one.
        """
        if type(shape) not in _AXES and not (type(shape) is tuple and _all_axes(map(type, shape))):
            shape = _as_axes(shape)
        if group is not None and type(group) is not int:
            group = as_shape(group, "the group")
        launch = self._launches.get((shape, group))
        if launch is None:
            if len(self._launches) >= _RANGES_KEPT:
                self._launches.clear()
            launch = self._launches[shape, group] = self._new_launch(shape, group)
        if stream is None:
            return launch
        over = launch._range
        return Launch(
            self._dispatcher,
            Range(over.inline_cache, over.extents, over.group, stream, over.ranges),
        )

    def _new_launch(self, shape: Any, group: Shape | None) -> Launch[P]:
        ranges: tuple[tuple[int, ...], ...] = ()
        shape = (shape,) if type(shape) is range else shape
        if type(shape) is tuple and range in map(type, shape):
            shape = tuple(map(_axis, shape))
            ranges = tuple(axis.start for axis in shape), tuple(axis.step for axis in shape)
            shape = tuple(map(len, shape))
        extents = as_shape(shape, "the range")
        largest = max(extents, default=0)
        if max(math.prod(extents), largest) > _ITEM_LIMIT or len(extents) > _RANK_LIMIT:
            raise ValueError(f"a range can have at most 2**62 items and {_RANK_LIMIT} axes")
        sizes = None if group is None else as_shape(group, "the group")
        limit = (self._dispatcher.options.launch_bounds or (_GROUP_LIMIT,))[0]
        if sizes is not None and (len(sizes) != len(extents) or not 0 < math.prod(sizes) <= limit):
            raise ValueError(
                f"the group {sizes} must have one size for each axis of the range {extents}, "
                f"and from 1 to {limit} items"
            )
        key = (len(extents), largest <= NARROW_LIMIT, sizes, bool(ranges))
        over = Range(self._dispatcher.inline_cache(key), extents, sizes, None, ranges)
        return Launch(self._dispatcher, over)


def _as_axes(shape: Any) -> Any:
    has_range = isinstance(shape, tuple | list) and range in map(type, shape)
    return tuple(map(_axis, shape)) if has_range else as_shape(shape, "the range")


def _axis(axis: Any) -> range:
    span = axis if type(axis) is range else range(*as_shape((axis,), "the range"))
    if max(map(abs, (span.start, span.stop, span.step))) >= _ITEM_LIMIT:
        raise ValueError("the start, stop and step of a range must lie within 2**62 of zero")
    return span


_AXES = frozenset({int, range})
_all_axes = _AXES.issuperset


def _within(value: object, name: str, least: int, greatest: int) -> int:
    if type(value) is not int or not least <= value <= greatest:
        raise ValueError(f"{name} must be an int from {least} to {greatest}, not {value!r:.40}")
    return value


def wants_line_info() -> bool:
    """Whether GPU code carries its source lines: on request, or under a profiler or a sanitizer."""
    chosen = os.environ.get("TREADLE_LINE_INFO")
    signs = (name for kind in ACCELERATORS for name in description_of(kind).profiler_variables)
    profiled = any(name in os.environ for name in signs) and toolchain.may_compile()
    return chosen == "1" if chosen else profiled


def options_from(
    checks: bool,
    fastmath: bool,
    fma: bool | None,
    max_registers: int | None,
    launch_bounds: int | tuple[int, int] | None,
) -> Options:
    bounds = None
    if max_registers is not None:
        _within(max_registers, "max_registers", 24, 255)
    if launch_bounds is not None:
        if max_registers is not None:
            raise ValueError("max_registers and launch_bounds both limit registers: give only one")
        paired = isinstance(launch_bounds, tuple) and len(launch_bounds) == 2
        items, groups = launch_bounds if paired else (launch_bounds, 1)  # type: ignore[misc]
        bounds = (
            _within(items, "the items of launch_bounds", 1, _GROUP_LIMIT),
            _within(groups, "the groups of launch_bounds", 1, 32),
        )
    flags = (bool(checks), bool(fastmath), None if fma is None else bool(fma))
    return Options(*flags, max_registers, bounds, wants_line_info())


@overload
def kernel(
    function: Callable[P, None],
    /,
    *,
    checks: bool = ...,
    fastmath: bool = ...,
    fma: bool | None = ...,
    max_registers: int | None = ...,
    launch_bounds: int | tuple[int, int] | None = ...,
) -> Kernel[P]: ...
@overload
def kernel(
    *,
    checks: bool = ...,
    fastmath: bool = ...,
    fma: bool | None = ...,
    max_registers: int | None = ...,
    launch_bounds: int | tuple[int, int] | None = ...,
) -> Callable[[Callable[P, None]], Kernel[P]]: ...
def kernel(
    function: Callable[..., None] | None = None,
    /,
    *,
    checks: bool = True,
    fastmath: bool = False,
    fma: bool | None = None,
    max_registers: int | None = None,
    launch_bounds: int | tuple[int, int] | None = None,
) -> Any:
    """Make a function a kernel, compiled at its first call for each argument type and device.

    `checks=False` drops bounds checks. `fma=True` fuses every `a * b + c` into one rounding, and
    `fma=False` none; by default only accumulations in loops and sums of squares are fused.
    `fastmath=True` lets float arithmetic be reordered and approximated.
    On a GPU, `max_registers` caps the registers of an item. Or `launch_bounds` gives the most
    items in a group, and optionally the fewest groups that a multiprocessor should hold at once.
    """
    options = options_from(checks, fastmath, fma, max_registers, launch_bounds)
    if function is None:
        return functools.partial(Kernel, options=options)
    return Kernel(function, options)


def always_compiled(library_kernel: Kernel[P]) -> Kernel[P]:
    """Exempts from the interpreter a library's kernel that runs no code of its user's."""
    library_kernel._dispatcher._interpreted = False
    return library_kernel
