"""What `tr.reduce` and `tr.scan` share: their operands, and the types and laws of a function."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle.capture.arrays import ARRAYS
from treadle.driver.kernel import Kernel
from treadle.tensor.costs import LIGHT, WIDENING, Costs
from treadle.tensor.fusing import with_fma
from treadle.tensor.operations import lowering
from treadle.tensor.operations.elementwise import unchanged
from treadle.tensor.operations.operands import layouts_of, taken_in
from treadle.tensor.operations.result_types import ResultTypes, result_types
from treadle.tensor.placement import Placement
from treadle.tensor.reductions.passes import Pass, Terms
from treadle.tensor.views import Sizes, View, broadcast_shape, broadcast_strides, sizes_of, viewed

# The functions that are known to commute on numbers, as NumPy's versions. Python's own `min` and
# `max` are not associative where there is a NaN.
_COMMUTING: dict[int, np.ufunc] = {
    id(spelling): ufunc
    for ufunc, *others in (
        *((np.add, operator.add), (np.multiply, operator.mul)),
        *((np.minimum, min), (np.maximum, max), (np.fmin,), (np.fmax,)),
        *((np.bitwise_and, operator.and_), (np.bitwise_or, operator.or_)),
        *((np.bitwise_xor, operator.xor), (np.logical_and,), (np.logical_or,), (np.logical_xor,)),
    )
    for spelling in (ufunc, *others)
    if isinstance(ufunc, np.ufunc)
}
_LOSERS: dict[np.ufunc | None, float] = {
    **dict.fromkeys((np.minimum, np.fmin), np.inf),
    **dict.fromkeys((np.maximum, np.fmax), -np.inf),
}
_TYPING_ROUNDS = 8


class Strategy(NamedTuple):
    """All that a plan depends on, besides the axes."""

    name: str
    costs: Costs
    terms: Terms
    state: ResultTypes  # It may be wider than the results.
    arrays: tuple[bool, ...]  # which operands are
    fma: bool | None

    @property
    def later(self) -> "Strategy":
        """For partial results, which are bare elements, though combining them may be heavy."""
        terms = self.terms._replace(weight=0) if self.terms.weight <= LIGHT else self.terms
        arrays = (True,) * len(self.state.dtypes)
        return self._replace(terms=terms._replace(widens=False), arrays=arrays)

    def step(self, how: Pass) -> "ReadyPass":
        patterns, views = lowering.subscripted(self.arrays, how.axes)
        lengths = len(how.axes), len(how.results), len(how.counts)
        kernel = lowering.pass_kernel(self.name, how.schedule, patterns, self.state, *lengths)
        return ReadyPass(with_fma(kernel, self.fma), how, views, sizes_of(how.results))


class ReadyPass(NamedTuple):
    """A pass with its kernel, its view of each operand, and the shape of its results."""

    kernel: Kernel[...]
    how: Pass
    views: list[View | None]
    shape: Sizes

    def launch(self, runs: bool) -> Any:
        """Unless it `runs`, the kernel is only compiled, so arrays need not fill their views."""
        extents = self.how.extents
        return self.kernel.over(extents if runs else (0,) * len(extents), self.how.group)

    def sources(self, operands: Sequence[Any], runs: bool) -> list[Any]:
        return viewed(
            operands, self.views if runs else [v and (_tiny(v[0]), v[1]) for v in self.views]
        )


def _tiny(shape: Sizes) -> Sizes:
    """A view that reached far would be given a kernel for huge arrays."""
    return tuple([min(size, 2) for size in shape])


class Problem(NamedTuple):
    placement: Placement
    operands: list[Any]
    shape: Sizes
    strides: tuple[Sizes, ...]  # of the arrays among the operands, once broadcast
    function: Any
    map: Any
    init: Any  # a state, or None
    dtypes: tuple[np.dtype[Any], ...]  # of the results
    strategy: Strategy

    @property
    def later_map(self) -> Any:
        """For partial results, which have been through `map` already."""
        return unchanged if self.strategy.state.single else _as_tuple

    def scratch(self, shape: Sizes, dtypes: Sequence[Any], runs: bool) -> list[Any]:
        return [self.placement.scratch(shape if runs else _tiny(shape), each) for each in dtypes]


def _as_tuple(*values: Any) -> Any:
    return values


def _start(init: Any, types: ResultTypes) -> Sequence[Any]:
    parts = init if isinstance(init, tuple) else (init,)
    taken_in(parts, lambda _: "`init`")  # It refuses numbers that have operators of their own.
    numbers = all(isinstance(part, int | float | complex | np.number | np.bool_) for part in parts)
    if not numbers or len(parts) != len(types.dtypes) or isinstance(init, tuple) == types.single:
        wanted = "a number" if types.single else f"a tuple of {len(types.dtypes)} numbers"
        raise TypeError(f"`init` must be {wanted}, as the values are, not {init!r:.60}")
    return parts


def _holding(dtype: np.dtype[Any], number: Any) -> np.dtype[Any]:
    """A Python int takes the type that it meets, unless that is too narrow for it."""
    if isinstance(number, int) and dtype.kind in "iu":
        if not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
            for wider in map(np.dtype, ("i2", "i4", "i8")):
                limits = np.iinfo(wider)
                if np.can_cast(dtype, wider) and limits.min <= number <= limits.max:
                    return np.dtype(wider)
    return dtype


@functools.lru_cache(maxsize=256)
def _zeros(types: ResultTypes) -> Any:
    parts = tuple([dtype.type(0) for dtype in types.dtypes])
    return parts[0] if types.single else parts


def _settled(function: Any, types: ResultTypes) -> tuple[np.dtype[Any], ...]:
    """The narrowest types that hold the values, and all that `function` makes of them."""
    for _ in range(_TYPING_ROUNDS):
        given = result_types(function, (_zeros(types),) * 2, "the function")
        if (len(given.dtypes), given.single) != (len(types.dtypes), types.single):
            raise TypeError("the function must return a value of the same form as its arguments")
        dtypes = tuple(map(np.promote_types, types.dtypes, given.dtypes))
        if dtypes == types.dtypes:
            return dtypes
        types = types._replace(dtypes=dtypes)
    raise TypeError("the type of the function's result keeps changing")


def _as_numpy_does(ufunc: np.ufunc, dtype: np.dtype[Any]) -> np.dtype[Any]:
    if ufunc in (np.add, np.multiply) and dtype.kind in "biu":
        return np.dtype(np.uint64 if dtype.kind == "u" else np.int64)
    return np.dtype(bool) if ufunc.__name__.startswith("logical") else dtype


def problem_of(
    name: str, function: Any, x: Any, init: Any, mapping: Any, fma: bool | None
) -> Problem:
    if not callable(function) or not (mapping is None or callable(mapping)):
        wrong = mapping if callable(function) else function
        raise TypeError(f"{name} needs a function, not {type(wrong).__name__}")
    placement, operands = (
        taken_in(x, "`x[{}]`".format) if isinstance(x, tuple) else taken_in((x,), lambda _: "`x`")
    )
    layouts = [*filter(None, given := layouts_of(operands))]
    if not layouts:
        raise TypeError(f"{name} needs an array, or a tuple of arrays, not {x!r:.60}")
    shape = layouts[0][0] if len(layouts) == 1 else broadcast_shape([own for own, _ in layouts])
    strides = tuple([broadcast_strides(*layout, shape) for layout in layouts])
    weight = 0 if mapping is None else 1  # What the function does is not known here.
    if mapping is None:
        if any(isinstance(each, ARRAYS) and each.dtype.names for each in operands):
            raise TypeError(f"{name} cannot combine records: select their fields with `map`")
        mapping = _as_tuple if isinstance(x, tuple) else unchanged
    if mapping is unchanged:
        types = ResultTypes((operands[0].dtype,), True)
    else:
        types = result_types(mapping, operands, "`map`")
    start = () if init is None else _start(init, types)
    ufunc = _COMMUTING.get(id(function)) if types.single else None
    if start and types.dtypes[0].kind in "iu" and 0 not in shape and start[0] == _LOSERS.get(ufunc):
        start = ()  # It never wins, so it must not round the integer that does.
    if start:
        types = types._replace(dtypes=tuple(map(np.result_type, types.dtypes, start)))
    if ufunc is None:
        if start:
            types = types._replace(dtypes=tuple(map(_holding, types.dtypes, start)))
        dtypes = working = _settled(function, types)
    else:
        function, dtypes = ufunc, (_as_numpy_does(ufunc, types.dtypes[0]),)
        working = (np.dtype(np.float32),) if dtypes[0] == np.float16 else dtypes
    first = tuple([dtype.type(part) for dtype, part in zip(working, start, strict=False)])
    init = None if not first else first[0] if types.single else first
    size, ordered = sum([dtype.itemsize for dtype in working]), ufunc is None
    read = sum([x.dtype.itemsize for x in operands if isinstance(x, ARRAYS)]) if ordered else size
    terms = Terms(ordered, weight, size, size > WIDENING * read)
    state, arrays = ResultTypes(working, types.single), tuple(map(bool, given))
    strategy = Strategy(name.removeprefix("tr."), placement.costs, terms, state, arrays, fma)
    return Problem(placement, operands, shape, strides, function, mapping, init, dtypes, strategy)
