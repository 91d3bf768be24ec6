"""Compiles NumPy's other functions as their namesakes in `language/ndarrays/`."""

import functools
from collections.abc import Callable
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from treadle.compiler.frontend import (
    builtins,
    calls,
    elements,
    operators,
    sizes,
    static_objects,
    subscripts,
)
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.registry import Handler, handles
from treadle.compiler.frontend.static_arrays import (
    arrangement,
    gathering,
    keywords,
    reductions,
    scratch,
    striding,
    vectors,
)
from treadle.compiler.frontend.static_arrays.functions import as_grid
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Closure,
    Complex,
    Compound,
    Method,
    Number,
    Partial,
    Scalar,
    StaticObject,
    Tuple,
    Vector,
    is_none,
    literal,
    text_of,
)
from treadle.compiler.ir.nodes import Constant, integer
from treadle.compiler.requests import ALONE
from treadle.language.ndarrays import (
    basis,
    bit_packing,
    conversions,
    counting,
    extension,
    factorisations,
    fourier,
    joining,
    matrices,
    ordering,
    polynomials,
    scans,
    selection,
    shapes,
    statistics,
)

_NAMESAKES: dict[tuple[ModuleType, ModuleType], str] = {
    (np, shapes): """
        transpose swapaxes moveaxis matrix_transpose expand_dims squeeze atleast_1d atleast_2d
        broadcast_to flip fliplr flipud rot90 meshgrid logspace
        fromfunction diagonal diag fill_diagonal triu tril
        indices tri vander geomspace trace diagflat broadcast_arrays
        apply_along_axis fromiter atleast_3d rollaxis broadcast_shapes""",
    (np, conversions): """
        asarray_chkfinite frombuffer require isfortran iterable apply_over_axes broadcast nditer""",
    (np, extension): "roll tile repeat pad kron resize",
    (np, joining): """
        append insert delete split array_split hsplit vsplit stack vstack hstack column_stack
        block dstack dsplit unstack""",
    (np, selection): """
        select piecewise choose take take_along_axis ix_ flatnonzero nonzero unravel_index isin
        array_equal array_equiv mask_indices
        digitize argwhere compress extract ravel_multi_index diag_indices triu_indices
        tril_indices isposinf isneginf
        put_along_axis place trim_zeros iscomplex isreal
        isscalar copyto putmask put diag_indices_from triu_indices_from tril_indices_from""",
    (np, ordering): """
        sort argsort unique median nanmedian quantile nanquantile percentile nanpercentile
        partition argpartition lexsort union1d intersect1d setdiff1d setxor1d
        unique_values""",
    (np, statistics): """
        nansum nanprod nanmean nanvar nanstd nanmin nanmax nanargmin nanargmax nancumsum nancumprod
        ptp average cov corrcoef cumsum cumprod diff gradient trapezoid convolve correlate
        ediff1d unwrap cumulative_sum cumulative_prod""",
    (np, bit_packing): "packbits unpackbits",
    (np, counting): "bincount histogram histogram2d histogramdd histogram_bin_edges",
    (np, fourier): "hanning hamming blackman bartlett",
    (np, polynomials): "poly polyder polyint polyadd polysub",
    (np.lib.stride_tricks, shapes): "sliding_window_view",
    (np, matrices): "polyfit vecdot matvec vecmat",
    (np.linalg, factorisations): "cholesky qr eigh eigvalsh svd svdvals",
    (np.linalg, matrices): """
        lstsq pinv matrix_rank matrix_norm cond slogdet matrix_power multi_dot vecdot
        vector_norm""",
}
_FIRST = literal(0)
_REDUCTIONS: dict[Any, Any] = {
    **{np.add: np.sum, np.multiply: np.prod, np.maximum: np.max, np.minimum: np.min},
    **{np.logical_and: np.all, np.logical_or: np.any},
}
_SUBSCRIPTED: dict[str, Callable[..., Any]] = {
    **{"r_": joining.joined_by_rows, "c_": joining.joined_by_columns},
    **{"mgrid": joining.dense_grid, "ogrid": joining.open_grid},
}
_UFUNC_METHODS: dict[str, Callable[..., Any]] = {
    "outer": selection.outer_of,
    "reduce": selection.reduce_of,
    "at": selection.at_of,
    "accumulate": scans.accumulate_of,
    "reduceat": scans.reduceat_of,
}


def call(
    routine: Callable[..., Any], context: Context, /, *avals: AbstractValue, **named: AbstractValue
) -> AbstractValue:
    reduces = routine.__module__ in (ordering.__name__, statistics.__name__)
    if reduces and avals and isinstance(avals[0], Scalar | Complex):
        reductions.note_number(context)
    return operators.usable(
        context, calls.call_function(context, StaticObject(routine), avals, named)
    )


@functools.cache
def ufunc_method(ufunc: np.ufunc, name: str) -> Handler | None:
    """What `ufunc.name(...)` compiles to."""
    if name not in _UFUNC_METHODS or (ufunc.nin != 2 and name != "at"):
        return None

    def reduce(
        context: Context,
        array: AbstractValue,
        axis: AbstractValue = _FIRST,
        **named: AbstractValue,
    ) -> AbstractValue:
        return calls.call(context, StaticObject(_REDUCTIONS[ufunc]), (array, axis), named)

    def method(context: Context, /, *avals: AbstractValue, **named: AbstractValue) -> AbstractValue:
        if (out := named.pop("out", None)) and not is_none(out):
            return keywords.stored(context, method(context, *avals, **named), out)
        if name == "reduce":
            named["identity"] = NONE if ufunc.identity is None else literal(ufunc.identity)
        if name == "at" and context.on_host and len(avals) == ufunc.nin + 1:
            array, key, *value = avals
            if isinstance(array, Array) and subscripts.holds_indices(key):
                gathering.scatter(context, array, key, next(iter(value), None), "an array", ufunc)
                return NONE
        return call(_UFUNC_METHODS[name], context, StaticObject(ufunc), *avals, **named)

    return reduce if name == "reduce" and ufunc in _REDUCTIONS else method


def subscripted(context: Context, name: AbstractValue, key: AbstractValue) -> AbstractValue:
    """`np.r_[key]` and the like, by its name in `subscripts.MAKERS`."""
    routine = _SUBSCRIPTED.get(text_of(name) or "")
    parts = key.items if type(key) is Tuple else (key,)
    return call(routine, context, *parts) if routine else key


def _on_elements(
    context: Context, function: AbstractValue, /, *avals: AbstractValue
) -> AbstractValue:
    result = vectors.elementwise(context, lambda *each: calls.call(context, function, each), *avals)
    if context.follows_numpy:  # The function may read any array.
        context.open_arrays.expressions.pop(result, None)
    return result


@handles(np.vectorize)
def _vectorize(
    context: Context, pyfunc: AbstractValue, otypes: AbstractValue = NONE
) -> AbstractValue:
    if is_none(otypes):
        return Partial(Method(_on_elements), (pyfunc,), {})
    dtype = otypes.items[0] if isinstance(otypes, Tuple) and len(otypes.items) == 1 else otypes
    kind = builtins.dtype_of(context, dtype), False

    def typed(context: Context, /, *numbers: AbstractValue) -> AbstractValue:
        found = elements.number(context, calls.call(context, pyfunc, numbers), "the result")
        return elements.cast_explicitly(context, found, kind)

    return _vectorize(context, Method(typed))


def vectorized(context: Context, instance: StaticObject) -> AbstractValue:
    """What `np.vectorize` has made outside the kernel."""
    function, *options = (
        static_objects.follow(context, instance, "field", name) or NONE
        for name in ("pyfunc", "otypes", "signature")
    )
    if not is_none(options[1]):
        context.fail("in a kernel, `np.vectorize` takes no `signature`")
    is_weak = text_of(options[0]) == "d" and not context.follows_numpy
    return _vectorize(context, function, NONE if is_weak else options[0])


@handles(np.errstate)
def _errstate(context: Context, **actions: AbstractValue) -> AbstractValue:
    if any(text_of(action) not in ("ignore", "warn") for action in actions.values()):
        context.fail('in a kernel, `np.errstate` can only "ignore" or "warn"')
    return Compound("idle", ())  # A kernel gives none of NumPy's warnings.


@handles(np.issubdtype)
def _is_subdtype(context: Context, own: AbstractValue, other: AbstractValue, /) -> AbstractValue:
    dtype, cls = (
        elements.numpy_dtype(builtins.dtype_of(context, own)),
        getattr(other, "value", None),
    )
    if not (isinstance(cls, type) and issubclass(cls, np.generic)):
        cls = elements.numpy_dtype(builtins.dtype_of(context, other))
    return literal(bool(np.issubdtype(dtype, cls)))


@handles(np.result_type, np.promote_types)
def _result_type(context: Context, *avals: AbstractValue) -> StaticObject:
    from treadle.compiler.frontend.static_arrays import dtypes

    kinds = [
        vectors.kind_of(aval)
        if isinstance(aval, Vector | Array)
        else elements.kind_of(aval)
        if isinstance(aval, Number)
        else (builtins.dtype_of(context, aval), False)
        for aval in avals
    ]
    return StaticObject(elements.numpy_dtype(dtypes.result_type(kinds)))


@handles(np.can_cast)
def _can_cast(
    context: Context, from_: AbstractValue, to: AbstractValue, casting: AbstractValue = NONE
) -> AbstractValue:
    own, other = (_result_type(context, each).value for each in (from_, to))
    rule: Any = text_of(casting) or "safe"
    return literal(bool(np.can_cast(own, other, rule)))


def _is_complex(context: Context, x: AbstractValue, /) -> bool:
    x = vectors.operand(context, x)
    if isinstance(x, Vector | Array):
        return vectors.kind_of(x)[0].kind == "c"
    return isinstance(elements.number(context, x, "this argument"), Complex)


handles(np.iscomplexobj)(lambda context, x: literal(_is_complex(context, x)))
handles(np.isrealobj)(lambda context, x: literal(not _is_complex(context, x)))
handles(np.fix)(lambda context, x: calls.call(context, StaticObject(np.trunc), (x,)))


def _numbers(index: vectors.Index) -> Tuple:
    return Tuple(tuple(Scalar(n, True) for n in index))


@handles(basis.tabulated)
def _tabulated(
    context: Context,
    shape: AbstractValue,
    element: AbstractValue,
    like: AbstractValue,
    reads: AbstractValue,
) -> AbstractValue:
    operands = reads.items if isinstance(reads, Tuple) and context.on_host else None
    if operands is not None and isinstance(element, Closure):  # It may outlive its frame.
        element = replace(element, captured=element.frame.variables | element.captured)

    def compute(index: vectors.Index) -> AbstractValue:
        with context.unchecked():
            number = calls.call(context, element, (_numbers(index),))
        if isinstance(like, Vector | Array):
            return elements.cast(context, number, vectors.kind_of(like))
        assert is_none(like)
        return number

    return vectors.make(context, vectors.sizes_from(context, shape), compute, operands)


@handles(basis.in_parallel)
def _in_parallel(
    context: Context, shape: AbstractValue, step: AbstractValue, turns: AbstractValue, alone: Scalar
) -> AbstractValue:
    from treadle.compiler.frontend.host import loops
    from treadle.compiler.frontend.static_arrays import folds

    own, inner = vectors.sizes_from(context, shape), vectors.sizes_from(context, turns)

    def item(index: vectors.Index) -> None:
        folds.note_loop(context, inner)
        calls.call(context, step, (_numbers(index),))

    loops.for_each(context, own, item, ALONE if alone.known else "")
    return NONE


handles(basis.follows_numpy)(lambda context: literal(context.follows_numpy))


@handles(basis.in_library)
def _in_library(
    context: Context, function: StaticObject, /, *avals: AbstractValue, **named: AbstractValue
) -> AbstractValue:
    from treadle.compiler.frontend.host import libraries

    context.prefer_order()
    if not context.on_host:
        context.fail("this runs in SciPy, which a kernel cannot call", "Do it before the launch.")
    return libraries.call(
        context, function, [operators.for_numpy(context, a) for a in avals], named
    )


@handles(np.poly1d)
def _poly1d(context: Context, /, *avals: AbstractValue, **named: AbstractValue) -> AbstractValue:
    from treadle.language.polynomial_objects import Descending

    return calls.call(context, StaticObject(Descending), avals, named)


handles(basis.on_host)(lambda context: literal(context.on_host))
handles(basis.is_offloaded)(lambda context: literal(context.on_host and context.job.is_offloaded))
handles(basis.in_function_on_cpu)(
    lambda context: literal(bool(context.host) and not context.job.is_offloaded)
)
handles(basis.on_elements)(
    lambda context, ufunc, *avals: vectors.apply(context, ufunc.value, *avals)
)
handles(basis.stretched)(striding.broadcast_to)
handles(basis.periodic)(lambda context, a: scratch.Periodic(**vars(a)))
handles(basis.read_only)(striding.read_only)


@handles(basis.sort_by_library)
def _sort_by_library(context: Context, array: AbstractValue, axis: Scalar) -> AbstractValue:
    from treadle.compiler.frontend.host import libraries

    return libraries.sort_in_place(context, array, axis)


@handles(basis.is_small)
def _is_small(context: Context, size: Scalar, limit: Scalar, *others: Scalar) -> AbstractValue:
    known = Scalar(context.fixed_sizes.get(size.operand, size.operand)).known
    are_known = all(
        other.known is not None if context.host else sizes.can_fix(context, other.operand)
        for other in others
    )
    return literal(known is not None and known <= (limit.known or 0) and are_known)


@handles(basis.is_one)
def _is_one(context: Context, size: Scalar) -> AbstractValue:
    operand = context.fixed_sizes.get(size.operand, size.operand)
    if not context.on_host or isinstance(operand, Constant):
        return literal(operators.known_integer(context, size, "a squeezed size") == 1)
    if operand in context.axes:
        return literal(
            not sizes.has_index(context, operand, 1) and sizes.fixed(context, operand) == 1
        )
    cause = "`squeeze` has met a length of 1 that was not known at compile time: give it the `axis`"
    context.check(context.let("ne", operand, integer(1)), "ValueError", cause)
    return literal(False)


@handles(basis.known)
def _known(context: Context, number: AbstractValue, role: AbstractValue) -> AbstractValue:
    return literal(operators.known_integer(context, number, text_of(role) or ""))


handles(basis.is_numeric)(lambda context, x: literal(isinstance(x, Number | Vector | Array)))
handles(basis.refuse)(lambda context, cause: context.fail(text_of(cause)))


@handles(basis.rearranged)
def _rearranged(context: Context, a: AbstractValue, *groups: AbstractValue) -> AbstractValue:
    axes = [vectors.shape_from(context, group) for group in groups]
    return arrangement.rearranged(context, as_grid(context, a, "np.transpose"), axes)


for (_package, _module), _names in _NAMESAKES.items():
    for _name in _names.split():
        if hasattr(_package, _name):  # A few are newer than the oldest NumPy that will do.
            handles(getattr(_package, _name))(functools.partial(call, getattr(_module, _name)))
