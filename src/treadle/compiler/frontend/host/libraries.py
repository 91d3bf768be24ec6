"""Heavy routines, which host code leaves to the library that does them best."""

import functools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from treadle.compiler.frontend import accesses, calls, elements, flow, operators, registry
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import outputs, requests, samples, small_routines
from treadle.compiler.frontend.signatures import descendants
from treadle.compiler.frontend.static_arrays import vectors
from treadle.compiler.frontend.values import (
    AbstractValue,
    Array,
    Closure,
    Complex,
    Compound,
    Dict,
    List,
    Method,
    Partial,
    Scalar,
    Stack,
    StaticObject,
    Tuple,
    literal,
    text_of,
)
from treadle.compiler.requests import flattened
from treadle.errors import CompileError
from treadle.language.values import unroll

# An accelerator has these as parallel regions.
_ON_EVERY_DEVICE = """sort argsort partition argpartition lexsort unique median nanmedian quantile
    nanquantile percentile nanpercentile cov corrcoef"""
_NAMES = {
    np: f"""{_ON_EVERY_DEVICE} polyfit polymul polydiv roots sort_complex kaiser i0 real_if_close
        unique_all unique_counts unique_inverse shares_memory may_share_memory""",
    np.emath: "sqrt log log2 log10 logn power arccos arcsin arctanh",
    time: "time perf_counter process_time monotonic",
    np.linalg: """cholesky qr eig eigvals eigh eigvalsh svd svdvals solve inv det slogdet lstsq pinv
        matrix_rank cond matrix_power tensorsolve tensorinv""",
    np.fft: "fft ifft rfft irfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn hfft ihfft",
}
_ROUTINES = {
    id(getattr(package, name)) for package, names in _NAMES.items() for name in names.split()
}
_IN_REGIONS = {id(getattr(np, name)) for name in _ON_EVERY_DEVICE.split()}
# All of these packages' functions are heavy, but for some that are array expressions.
_PACKAGES = tuple(
    f"scipy.{name}" for name in ("linalg", "fft", "signal", "ndimage", "spatial.distance")
)
# So are the calls of these that cannot be compiled.
_OF_SCIPY = """special stats._stats_py stats._entropy stats._morestats stats._mannwhitneyu
    stats._binned_statistic optimize._lsap optimize._nnls interpolate._fitpack_py
    interpolate._cubic"""
_REMAINDERS = ("numpy.polynomial", *(f"scipy.{name}" for name in _OF_SCIPY.split()))
# These of `scipy.ndimage` may give a list of tuples, whose length depends on the data.
_BY_LABEL = ("center_of_mass", "maximum_position", "minimum_position")
# Whether these give real or complex arrays depends on the data, as it does for `np.emath`.
_MAY_BE_COMPLEX = (
    "fractional_matrix_power",
    "eig",
    "eigvals",
    "roots",
    "sqrtm",
    "logm",
    "real_if_close",
)


def is_routine(context: Context, function: object, given: Iterable[AbstractValue]) -> bool:
    if function is np.histogram or function is np.histogram_bin_edges:
        return any(map(text_of, given))  # a rule for the number of bins
    if id(function) in _ROUTINES:
        is_seen = context.derivative_order and function not in (np.sort, np.argsort, np.lexsort)
        return not (id(function) in _IN_REGIONS and (context.job.is_offloaded or is_seen))
    if registry.package_of(function).startswith(_REMAINDERS):
        return True
    module = str(getattr(function, "__module__", ""))
    return (
        module.startswith(_PACKAGES)
        and not isinstance(function, type)
        and getattr(function, "__name__", "") != "norm"
    )


def call_either(
    context: Context,
    function: StaticObject,
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
    compiled: Callable[[], AbstractValue],
) -> AbstractValue:
    """As `call`, unless the routine is a light one whose `compiled` version takes the arguments."""
    is_light = registry.package_of(function.value).startswith(_REMAINDERS)
    if is_light and registry.handler_for(function.value):
        undo, length = context.checkpoint(), len(context.body)
        try:
            return compiled()
        except CompileError:
            if context.derivative_order:
                raise
            undo()
            del context.body[length:]
    return call(context, function, arguments, keywords)


def call(
    context: Context,
    function: StaticObject,
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
    typed_by: Any = None,
) -> AbstractValue:
    if context.derivative_order and typed_by is None:
        from treadle.compiler.frontend.derivatives import libraries

        if found := libraries.by_rule(context, function, arguments, keywords):
            return found
    if registry.package_of(function.value).startswith("scipy.linalg"):
        if function.value.__name__ == "lstsq":
            from treadle.language.ndarrays.scipy_routines import lstsq

            return calls.call_function(context, StaticObject(lstsq), arguments, keywords)
    by_library = functools.partial(_requested, context, function, arguments, keywords, typed_by)
    return small_routines.call(context, function.value, arguments, keywords, by_library)


def sort_in_place(context: Context, array: AbstractValue, axis: Scalar) -> AbstractValue:
    assert isinstance(array, Array)
    if outputs.may_ask(context, array):
        return outputs.by_method(context, "sort", array, (axis,), {})
    ordered = calls.call(context, StaticObject(np.sort), (array,), {"axis": axis})
    return accesses.fill(context, array, ordered)


def _requested(
    context: Context,
    function: StaticObject,
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
    typed_by: Any,
) -> AbstractValue:
    """Its results have the types that a call of it, or of `typed_by`, gives on small samples."""

    def run(given: AbstractValue) -> AbstractValue:
        avals = [
            vectors.operand(context, a) if isinstance(a, Stack) or _is_range(a, typed_by) else a
            for a in given.children()
        ]
        positional = avals[: len(arguments)]
        named = dict(zip(keywords, avals[len(arguments) :], strict=True))
        sample = samples.result_of(context, typed_by or function.value, positional, named)
        if typed_by is None and _has_row_for_each_label(function.value, sample):
            answer = _answer(context, function.value, np.array(sample))
            stacked = requests.Named("stacked"), (function, *positional)
            (rows,) = requests.call(context, *stacked, named, [answer])
            return calls.routine(context, _as_tuples, rows, literal(len(sample[0])))
        name, of_emath = getattr(function.value, "__name__", ""), _is_of_emath(function.value)
        if name.endswith("roots") or of_emath:  # The sample's need not be real.
            sample = sample if _is_complex(positional) else sample.real
        parts = flattened(sample)
        answers = [_answer(context, function.value, part) for part in parts]
        varies = typed_by is None and (name.endswith(_MAY_BE_COMPLEX) or of_emath)
        widened = [n for n, (kind, _) in enumerate(answers) if varies and kind.is_float]
        for n in widened:
            answers[n] = elements.complex_kind((answers[n][0], False))[0], answers[n][1]
        found = requests.call(context, function, positional, named, answers)
        if isinstance(output := named.get("output"), Array) and isinstance(sample, np.ndarray):
            return output  # A filter of `scipy.ndimage` gives the very array that it has filled.
        found = [
            elements.as_python(context, aval) if type(part) in (int, float) else aval
            for aval, part in zip(found, parts, strict=True)
        ]

        def result(avals: Sequence[AbstractValue]) -> AbstractValue:
            return _shaped(sample, iter(avals))

        def as_real() -> AbstractValue:
            real = functools.partial(calls.routine, context, _real_part)
            return result([real(a) if n in widened else a for n, a in enumerate(found)])

        if not widened:
            return result(found)
        is_real = calls.routine(context, _are_real, *(found[n] for n in widened))
        return flow.choose(
            context, operators.truth(context, is_real), as_real, lambda: result(found)
        )

    if typed_by is None and any(
        isinstance(aval, Closure | Partial | Method)
        for aval in descendants(Tuple((*arguments, *keywords.values())))
    ):
        context.fail(
            f"`{function.value.__name__}` runs in its library, which cannot call compiled functions"
        )
    return requests.for_each_form(context, Tuple((*arguments, *keywords.values())), run)


def _is_range(aval: AbstractValue, typed_by: Any) -> bool:
    return typed_by is None and isinstance(aval, Compound) and aval.kind == "range"


def _has_row_for_each_label(function: Any, sample: Any) -> bool:
    return isinstance(sample, list) and function.__name__ in _BY_LABEL


def _as_tuples(rows: Any, width: int) -> Any:
    return [tuple([row[n] for n in unroll(range(width))]) for row in rows]


def _shaped(sample: Any, parts: Iterator[AbstractValue]) -> AbstractValue:
    """The inverse of `flattened`."""
    if isinstance(sample, dict):
        return Dict({key: _shaped(value, parts) for key, value in sample.items()})
    if not isinstance(sample, tuple | list):
        return next(parts)
    items = tuple(_shaped(each, parts) for each in sample)
    cls = StaticObject(type(sample)) if hasattr(sample, "_fields") else None
    return List(items) if isinstance(sample, list) else Tuple(items, cls)


def _is_of_emath(function: Any) -> bool:
    return getattr(np.emath, getattr(function, "__name__", ""), None) is function


def _is_complex(avals: Sequence[AbstractValue]) -> bool:
    parts = descendants(Tuple(tuple(avals)))
    return any(
        isinstance(p, Complex) or (isinstance(p, Array) and p.dtype.kind == "c") for p in parts
    )


def _are_real(*arrays: Any) -> Any:
    return not any(array.imag.any() for array in arrays)


def _real_part(array: Any) -> Any:
    return array.real.copy()


def _answer(context: Context, function: Any, part: Any) -> tuple[Any, int]:
    is_numeric = isinstance(part, np.ndarray | np.generic | int | float | complex)
    type = elements.type_of(np.asarray(part).dtype) if is_numeric else None
    if type is None or type.kind == "V":
        context.fail(f"`{function.__name__}` gives a result that compiled code cannot hold")
    return type, part.ndim if isinstance(part, np.ndarray) else -1
