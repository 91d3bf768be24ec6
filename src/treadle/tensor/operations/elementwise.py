"""`tr.elementwise`: a function of numbers, applied to arrays that are broadcast together."""

import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, TypeAlias

from treadle.capture.adapters import adapted
from treadle.capture.arrays import ARRAYS, is_writable, stand_in
from treadle.runtime.tensors import note_store
from treadle.tensor import views
from treadle.tensor.fusing import with_fma
from treadle.tensor.operations import lowering
from treadle.tensor.operations.operands import layouts_of, new_result, returned, taken_in
from treadle.tensor.operations.result_types import ResultTypes, result_types
from treadle.tensor.placement import joins
from treadle.tensor.views import Axis, Sizes, View, broadcast_strides, sizes_of, viewed

_ROLE = "an elementwise function"
_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}

_Layouts: TypeAlias = tuple[View | None, ...]


@functools.lru_cache(maxsize=256)
def _shape_and_order(layouts: _Layouts) -> tuple[Sizes, Sizes]:
    arrays = [layout for layout in layouts if layout]
    shape = views.broadcast_shape([own for own, _ in arrays])
    return shape, views.memory_order(
        shape, [broadcast_strides(*layout, shape) for layout in arrays]
    )


@functools.lru_cache(maxsize=256)
def _plan(
    layouts: _Layouts, outputs: int, single: bool, fma: bool | None
) -> tuple[Callable[..., None], list[View | None]]:
    """A launch, and its view of each of the operands and then the outputs."""
    arrays = [layout for layout in layouts if layout]
    shape = arrays[-1][0]
    strides = [broadcast_strides(*layout, shape) for layout in arrays]
    axes = views.merged(shape, strides, views.memory_order(shape, strides[-outputs:]))
    axes = axes or [Axis(1, (0,) * len(arrays))]
    patterns, seen = lowering.subscripted(layouts[:-outputs], axes)
    seen += [
        (sizes_of(axes), tuple([axis.strides[n] for axis in axes])) for n in range(-outputs, 0)
    ]
    kernel = with_fma(lowering.elementwise_kernel(len(axes), patterns, outputs, single), fma)
    return kernel.over(sizes_of(axes)), seen


def launch(
    function: Any, operands: Any, outputs: Any, single: bool, fma: bool | None = None
) -> None:
    """Fill outputs that have one shape, to which the operands broadcast."""
    if 0 not in outputs[0].shape:
        values = (*operands, *outputs)
        run, seen = _plan(layouts_of(values), len(outputs), single, fma)
        run(function, *viewed(values, seen))


def unchanged(*values: Any) -> Any:
    return values[0] if len(values) == 1 else values


def _require_outputs(outputs: Sequence[Any], types: ResultTypes, shape: Sizes) -> None:
    if len(outputs) != len(types.dtypes):
        counts = f"{len(types.dtypes)} value(s), but `out` has {len(outputs)} array(s)"
        raise ValueError(f"the function returns {counts}")
    for output, dtype in zip(outputs, types.dtypes, strict=True):
        if not isinstance(output, ARRAYS):
            raise TypeError(f"`out` must be an array where the operands are, not {output!r:.40}")
        if output.shape != shape:
            raise ValueError(f"`out` has the shape {output.shape}, but the result has {shape}")
        if _RANKS.get(output.dtype.kind, -1) < _RANKS[dtype.kind]:
            raise TypeError(f"a result of {dtype} cannot be stored in an `out` of {output.dtype}")
        if not is_writable(output):
            raise ValueError("`out` is read-only")


def _role(function: Any, position: int, operands: int) -> str:
    if position >= operands:
        return "`out`"
    named = isinstance(function, FunctionType) and position < function.__code__.co_argcount
    return f"`{function.__code__.co_varnames[position]}`" if named else f"operand {position}"


def _mapped(function: Any, operands: Any, out: Any, fma: Any) -> Any:
    return elementwise(function, fma=fma)(*operands, out=out)


def _mapped_form(function: Any, operands: Any, out: Any, fma: Any) -> Any:
    arrays = taken_in(operands)[1]
    shape, types = _shape_and_order(layouts_of(arrays))[0], result_types(function, arrays, _ROLE)
    return returned([stand_in(shape, dtype) for dtype in types.dtypes], types.single)


vars(_mapped)["_result_form"] = _mapped_form


@joins(
    lambda _, function, given, out, fma=None: (_mapped, (function, given, out, fma), {}, out, {3})
)
def apply(
    function: Any,
    given: Sequence[Any],
    out: Any,
    types: ResultTypes | None = None,
    fma: bool | None = None,
) -> Any:
    """`function` on each element. `types` are those of its result, if the caller knows them."""
    outs = () if out is None else out if isinstance(out, tuple) else (out,)
    if any(isinstance(each, list) for each in outs):
        raise TypeError("`out` must be an array or a tuple of arrays, not a list")
    placement, arrays = taken_in((*given, *outs), lambda n: _role(function, n, len(given)))
    operands, outputs = arrays[: len(given)], arrays[len(given) :]
    shape, order = _shape_and_order(layouts_of(arrays))
    types = types or result_types(function, operands, _ROLE)
    if out is None:
        results = [new_result(placement, shape, order, dtype) for dtype in types.dtypes]
        launch(function, operands, [*map(adapted, results)], types.single, fma)
        return returned(results, types.single)
    _require_outputs(outputs, types, shape)
    for output in outputs:  # A plan would see only a view.
        note_store(output)
    launch(function, operands, outputs, types.single, fma)
    return outs[0] if types.single else outs


def elementwise(function: Callable[..., Any], *, fma: bool | None = None) -> Callable[..., Any]:
    """Turn a function of numbers into one of arrays, `f(*operands, out=None)`, as one kernel.

    Arrays are broadcast as in NumPy, and other operands are passed as they are. If the function
    returns a tuple, the result and `out` are tuples of arrays. `fma` is as for `tr.kernel`.
    """
    if not callable(function):
        raise TypeError(f"tr.elementwise takes a function, not {type(function).__name__}")

    def on_arrays(*operands: Any, out: Any = None) -> Any:
        return apply(function, operands, out, fma=fma)

    on_arrays.__name__ = getattr(function, "__name__", on_arrays.__name__)
    on_arrays.__doc__ = function.__doc__
    return on_arrays
