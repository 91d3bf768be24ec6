"""Picks one trajectory's share of what has a row for each, in the kernel language."""

from typing import Any, NamedTuple

import numpy as np

from treadle.language.values import vector
from treadle.ode.model import Inputs, Model, Saves, Timed
from treadle.ode.names import Packed, at, replaced
from treadle.ode.states import complex_type


def _number(model: Model, value: Any) -> Any:
    if isinstance(value, (complex, np.complexfloating)):
        return complex_type(model.real)(value)
    # Where the clock is wide, it may be a time too.
    is_wide = model.clock is not model.real and not isinstance(value, np.float32)
    return float(value) if is_wide else model.real(value)


def _numbers(model: Model, row: Any, shape: Any) -> Any:
    numbers = vector(row, shape)
    if np.iscomplexobj(numbers):
        return numbers.astype(complex_type(model.real))
    if model.clock is model.real or numbers.dtype == np.float32:
        return numbers.astype(model.real)
    return np.array([float(x) for x in numbers.ravel()]).reshape(shape)


class _Unpicked(NamedTuple):
    """Named parameters whose long rows are picked at each call.

    Such a row may be a table, which the search for switches must not take for a shared one.
    """

    p: Any
    row: Any


def _picked(model: Model, inputs: Inputs, row: Any) -> Any:
    p, has_long_rows = inputs.p, False
    if isinstance(p, np.ndarray):
        return _number(model, p[row]) if p.ndim == 1 else _numbers(model, p[row], model.p_size)
    for path, shape in () if model.names is None else model.names.columns:
        if shape is None:
            has_long_rows = True
            continue
        column = at(p, path)
        if np.issubdtype(column.dtype, np.inexact):
            own = _numbers(model, column[row], shape) if shape else _number(model, column[row])
        elif shape:
            own = vector(column[row], shape)
        else:
            own = int(column[row]) if np.issubdtype(column.dtype, np.integer) else column[row]
        p = replaced(p, path, own)
    return _Unpicked(p, row) if has_long_rows else p


def parameters(model: Model, inputs: Inputs, row: Any) -> Any:
    """As a `System` holds them."""
    p = _picked(model, inputs, row)
    if model.names is None or len(model.names.varied) == 0:
        return p
    parts: tuple[Any, ...] = ()
    for path, shape in model.names.varied:
        value = at(as_given(model, p), path)
        value = np.real(value if shape else np.array([value]))
        parts += (_numbers(model, value, shape or 1).ravel(),)
    return Packed(np.concatenate(parts), p)


def as_given(model: Model, p: Any) -> Any:
    """What `parameters` gave, as the user's functions get it."""
    if isinstance(p, Packed):
        return model.names.filled(as_given(model, p.rest), p.numbers)
    if not isinstance(p, _Unpicked):
        return p
    named = p.p
    for path, shape in model.names.columns:
        if shape is None:
            named = replaced(named, path, at(named, path)[p.row])
    return named


def own_times(times: Any, row: Any) -> Any:
    return times[row] if times.ndim == 2 else times


def own_model(model: Model, row: Any) -> Any:
    """With one list of times for the saves, and one for each kind of stop."""
    saves, timed = model.saves, tuple(_own_timed(each, row) for each in model.timed)
    if saves is not None:
        saves = Saves(own_times(saves.times, row), own_times(saves.slots, row))
    return model._replace(saves=saves, timed=timed)


def _own_timed(timed: Timed, row: Any) -> Timed:
    amounts = timed.amounts
    amounts = amounts if amounts is None or amounts.ndim == 1 else amounts[row]
    return Timed(own_times(timed.times, row), timed.action, amounts)
