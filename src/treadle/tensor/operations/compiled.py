"""`tr.reduce` and `tr.scan` as the code of a `tr.jit` function, for the compiler to differentiate.

A state is a tuple of parts, and each part is an array with a row for each result.
"""

import math
import operator
from typing import Any

import numpy as np

from treadle.driver.kernel import kernel
from treadle.language.items import Const, index, owned
from treadle.language.values import unroll
from treadle.tensor.operations.elementwise import elementwise


def reduced(
    function: Any,
    x: Any,
    axis: Any = None,
    init: Any = None,
    map: Any = None,
    keepdims: bool = False,
    *,
    fma: Any = None,
) -> Any:
    values = _terms(x, map, fma)
    single, function = not isinstance(values, tuple), _known(function, values)
    if single and function is np.add:
        total = np.sum(values, axis, keepdims=keepdims)
        return total if init is None else init + total
    parts = _widened(function, (values,) if single else values, single, init)
    shape = parts[0].shape
    axes = _axes(axis, len(shape))
    sizes = tuple(
        1 if n in axes else shape[n] for n in range(len(shape)) if keepdims or n not in axes
    )
    rows = _started(tuple(_rows(part, axes) for part in parts), init, single)
    if rows[0].shape[1] == 0:
        if function is not np.multiply:
            raise ValueError("cannot reduce an empty axis with this function: give `init`")
        rows = _started(rows, 1, True)
    if single and (function is np.maximum or function is np.minimum):
        results = (np.max(rows[0], 1) if function is np.maximum else np.min(rows[0], 1),)
    else:
        results = tuple(row[:, 0] for row in _running(function, rows, single, rows[0].shape[1] - 1))
    shaped = tuple(result.reshape(sizes) if len(sizes) else result[0] for result in results)
    return shaped[0] if single else shaped


def scanned(
    function: Any, x: Any, axis: Any = None, init: Any = None, map: Any = None, *, fma: Any = None
) -> Any:
    values = _terms(x, map, fma)
    single, function = not isinstance(values, tuple), _known(function, values)
    parts = _widened(function, (values,) if single else values, single, init)
    shape = parts[0].shape
    axes = _axes(axis, len(shape))
    rows = _started(tuple(_rows(part, axes) for part in parts), init, single)
    results = _running(function, rows, single, 0 if init is None else 1)
    if axis is None:
        shaped = tuple(result[0] for result in results)
    else:
        sizes = (*tuple(shape[n] for n in range(len(shape)) if n not in axes), shape[axes[0]])
        shaped = tuple(np.moveaxis(result.reshape(sizes), -1, axes[0]) for result in results)
    return shaped[0] if single else shaped


def _as_tuple(*values: Any) -> Any:
    return values


def _terms(x: Any, mapping: Any, fma: Any) -> Any:
    if mapping is None and not isinstance(x, tuple):
        return np.asarray(x)
    operands = x if isinstance(x, tuple) else (x,)
    return elementwise(_as_tuple if mapping is None else mapping, fma=fma)(*operands)


def _known(function: Any, values: Any) -> Any:
    if isinstance(values, tuple):
        return function
    if function is operator.add or function is operator.mul:
        return np.add if function is operator.add else np.multiply
    return np.maximum if function is max else np.minimum if function is min else function


def _combined(function: Any, single: bool, first: Any, second: Any) -> Any:
    return (function(first[0], second[0]),) if single else function(first, second)


def _widened(function: Any, parts: Any, single: bool, init: Any) -> Any:
    """The parts, in types that hold `init` and all that the function makes of them."""
    samples = tuple(np.zeros(0, part.dtype) for part in parts)
    if single and (function is np.add or function is np.multiply) and parts[0].dtype.kind in "biu":
        samples = (np.zeros(0, np.int64),)
    if init is not None:
        pairs = zip(samples, (init,) if single else init, strict=True)
        samples = tuple(sample + start for sample, start in pairs)
    for _ in unroll(range(2)):
        made = elementwise(lambda *state: _combined(function, single, state, state))(*samples)
        samples = tuple(old + new for old, new in zip(samples, made, strict=True))
    return tuple(np.asarray(part, own.dtype) for part, own in zip(parts, samples, strict=True))


def _axes(axis: Any, rank: int) -> tuple[int, ...]:
    given = tuple(range(rank)) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    for each in unroll(given):
        if not -rank <= each < rank:
            raise ValueError(f"axis {each} is out of bounds for an array of {rank} axes")
    return tuple(n for n in range(rank) if n in given or n - rank in given)


def _rows(part: Any, axes: tuple[int, ...]) -> Any:
    kept = tuple(n for n in range(part.ndim) if n not in axes)
    count, length = (math.prod(tuple(part.shape[n] for n in each)) for each in (kept, axes))
    return part.transpose((*kept, *axes)).reshape(count, length)


def _started(rows: Any, init: Any, single: bool) -> Any:
    if init is None:
        return rows
    pairs = zip(rows, (init,) if single else init, strict=True)
    return tuple(
        np.concatenate((np.full((len(row), 1), start, row.dtype), row), 1) for row, start in pairs
    )


def _running(function: Any, rows: Any, single: bool, first: int) -> Any:
    """The running totals from column `first` on: within blocks, then of them, and then of both."""
    count, length = rows[0].shape
    size = int(math.sqrt(length)) + 1
    within = tuple(np.empty(row.shape, row.dtype) for row in rows)
    _walk.over((count, -(-length // size)))(within, rows, function, single, size)
    ends = tuple(part[:, size - 1 :: size] for part in within)
    totals = tuple(np.empty(end.shape, end.dtype) for end in ends)
    _walk.over((count, min(length // size, 1)))(totals, ends, function, single, size)
    results = tuple(np.empty((count, length - first), row.dtype) for row in rows)
    _join.over((count, length - first))(results, totals, within, function, single, size, first)
    return results


def _state(parts: Any, row: int, column: int) -> Any:
    return tuple(part[row, column] for part in parts)


def _step(function: Any, single: bool, first: Any, second: Any) -> Any:
    made = _combined(function, single, first, second)
    return tuple(type(old)(new) for old, new in zip(first, made, strict=True))


def _put(parts: Any, row: int, column: int, state: Any) -> None:
    for n in unroll(range(len(parts))):
        with owned():
            parts[n][row, column] = state[n]


@kernel
def _walk(totals: Any, parts: Any, function: Any, single: Const, size: int) -> None:
    row, block = index()
    state = _state(parts, row, block * size)
    _put(totals, row, block * size, state)
    for column in range(block * size + 1, min((block + 1) * size, parts[0].shape[1])):
        state = _step(function, single, state, _state(parts, row, column))
        _put(totals, row, column, state)


@kernel
def _join(
    results: Any, totals: Any, within: Any, function: Any, single: Const, size: int, first: int
) -> None:
    row, place = index()
    state, block = _state(within, row, first + place), (first + place) // size
    if block > 0:
        state = _step(function, single, _state(totals, row, block - 1), state)
    _put(results, row, place, state)
