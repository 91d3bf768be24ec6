"""Finds how `y0` and `p` are meant, where their shapes alone do not say.

A 2-D `y0` is a row for each trajectory, and an array in a named `p` is shared, if the user's
functions work with that. Otherwise they are one matrix, and a column. To find out, the functions
are tried once at the start.
"""

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from treadle.capture.adapters import adapted
from treadle.capture.arrays import ARRAYS
from treadle.capture.objects import children_of, reachable
from treadle.driver.kernel import kernel
from treadle.driver.result_types import maker_of, result_type
from treadle.errors import CompileError
from treadle.language.values import vector
from treadle.ode import checks, names
from treadle.ode.ensembles import Reading, span
from treadle.ode.states import Form, is_number
from treadle.runtime.transfer import to

_REMEMBERED = 256
_FOUND: dict[object, Any] = {}
# The makers of right sides that have been seen to turn a real state into a complex one.
WIDENING: set[object] = set()


class Functions(NamedTuple):
    """Those that a solve calls, and the `args` that it passes them."""

    f: Any
    args: tuple[Any, ...]
    actions: tuple[Any, ...] = ()
    conditions: tuple[Any, ...] = ()
    noise: Any = None
    output: Any = None


@kernel
def _try(kinds: Any, functions: Functions, form: Form, t: float, start: Any, p: Any) -> None:
    """It raises unless each function gives what it should. `kinds` gets whether one is complex."""
    y, args = form.unpacked(vector(start, form.size)), functions.args
    widest = Form(form.shape, True, form.real)
    for function in (functions.f, *functions.actions):
        result = function(t, y.copy(), p, *args)
        kinds[0] |= np.iscomplexobj(np.array(result))
        widest.packed(result)
    for condition in functions.conditions:
        if not is_number(condition(t, y.copy(), p, *args)):
            raise TypeError("a condition gives no number")
    if functions.noise is not None:
        noise = widest.converted(functions.noise(t, y.copy(), p, *args))
        kinds[0] |= np.iscomplexobj(np.array(functions.noise(t, y.copy(), p, *args)))
        if noise.shape[: len(form.shape)] != form.shape:
            raise TypeError("the noise has another shape")
    if functions.output is not None:
        functions.output(t, y.copy(), p, *args)


class Trial:
    """The user's functions, and the start of the first trajectory, on the host."""

    def __init__(self, functions: Functions, t_span: Any, y0: Any, p: Any) -> None:
        self.functions, self.t_span, self.y0, self.p = functions, t_span, y0, p

    def key(self) -> object:
        """All that decides what fits, but for values and globals."""
        parts = reachable((self.functions, self.p), lambda item: _inside(adapted(item)))
        return self.y0.shape, self.y0.dtype, *(_outline(adapted(part)) for part in parts)

    def outcome(self, reading: Reading, floats: Iterable[names.Path] = ()) -> Reading | None:
        """The reading, with complex states if it needs them, or None if it does not work."""
        y0, p = self.y0, self.p
        y0 = checks.on_host(_first(y0) if y0.ndim > reading.axes else y0)
        form = Form(y0.shape, reading.is_complex or y0.dtype.kind == "c", np.float64)
        start = form.flat(y0.astype(complex if form.is_complex else float))
        if (array := checks.as_array(p)) is not None:
            p = checks.on_host(_first(array) if array.ndim else array)[()]
            p = p.astype(complex if p.dtype.kind == "c" else float)
        for path in reading.columns:
            column = checks.number_array(names.at(p, path), "p")
            p = names.replaced(p, path, checks.on_host(_first(column))[()])
        for path in floats:
            p = names.replaced(
                p, path, checks.on_host(checks.number_array(names.at(p, path), "p"))[()] * 1.0
            )
        t0, kinds = span(self.t_span)[0], np.zeros(1, bool)
        t0 = t0 if type(t0) is float else float(checks.on_host(_first(t0)))
        functions, p = to((self.functions, p), "cpu")
        try:
            _try.over(1)(kinds, functions, form, t0, start, p)
        except (TypeError, ValueError):
            return None
        except (ArithmeticError, LookupError, AssertionError):
            pass  # An action or a table may not be meant for the start.
        if kinds[0] and not form.is_complex:
            return self.outcome(reading._replace(is_complex=True), floats)
        return reading


def _first(array: Any) -> Any:
    return array[0, ...] if len(array) else np.ones(array.shape[1:], array.dtype)


def _inside(item: Any) -> Iterable[Any]:
    return () if isinstance(item, (*ARRAYS, type, type(math))) else children_of(item)


def _outline(item: Any) -> object:
    if isinstance(item, ARRAYS):
        return item.shape, item.dtype
    if isinstance(item, (tuple, list, dict)):
        return type(item), tuple(item) if isinstance(item, dict) else len(item)
    return item if isinstance(item, str) else maker_of(item)


def _remembered(key: object, find: Any) -> Any:
    found = _FOUND.get(key)
    if found is None:
        if len(_FOUND) >= _REMEMBERED:
            _FOUND.clear()
        found = _FOUND[key] = find()
    return found


def _rate(f: Any, form: Form, p: Any, args: Any) -> Any:
    if isinstance(p, np.ndarray):
        p = p[0] * 1.0
    return np.array(f(0.0, np.zeros(form.shape), p, *args))


def _rate_type(functions: Functions, shape: tuple[int, ...], p: Any) -> Any:
    """The type of `f` for a real state, from the front end alone, or None."""
    with contextlib.suppress(CompileError):
        return result_type(_rate, (functions.f, Form(shape, False, np.float64), p, functions.args))
    return None


def _axes(y0: Any, state_shape: Any) -> list[int]:
    if state_shape is None:
        return [1, 2] if y0.ndim == 2 else [max(min(y0.ndim - 1, 2), 1)]
    shape = tuple(state_shape) if isinstance(state_shape, (tuple, list)) else (state_shape,)
    if not shape or shape not in (y0.shape, y0.shape[1:]):
        raise ValueError(
            f"y0 has shape {y0.shape}, which is neither state_shape={shape} "
            "nor that with a first axis for the trajectories"
        )
    return [len(shape)]


def _sweeps(p: Any, sweep: Any, rows: set[int]) -> list[tuple[names.Path, ...]]:
    """The sets of fields that may be the columns."""
    if not names.has_names(p):
        if sweep is not None:
            raise TypeError("sweep names fields of p, which must be a dict or a dataclass")
        return [()]
    leaves = list(names.leaves(p))
    if sweep is not None:
        return [tuple(leaf.path for leaf in chosen(leaves, sweep, "sweep"))]
    arrays = {
        x.path: len(x.value) for x in leaves if getattr(x.value, "ndim", type(x.value) is list)
    }
    if isinstance(p, names.Record):
        return [tuple(arrays) if p._sweeps else ()]
    lengths = [length for length in dict.fromkeys(arrays.values()) if not rows or length in rows]
    return [(), *(tuple(path for path in arrays if arrays[path] == n) for n in lengths)]


def chosen(leaves: list[names.Leaf], wanted: Any, role: str) -> list[names.Leaf]:
    """The leaves at or under some names."""
    wanted = [wanted] if isinstance(wanted, str) else list(wanted)
    for name in wanted:
        if not any(f"{leaf.name}.".startswith(f"{name}.") for leaf in leaves):
            known = ", ".join(leaf.name for leaf in leaves)
            raise ValueError(f"{role} has {name!r}, which is not among the numbers of p: {known}")
    return [x for x in leaves if any(f"{x.name}.".startswith(f"{name}.") for name in wanted)]


def reading_of(trial: Trial, state_shape: Any, sweep: Any, rows: set[int]) -> Reading:
    """`rows` has the numbers of trajectories that other inputs give."""
    y0, p, functions = trial.y0, trial.p, trial.functions
    options = []
    for axes in _axes(y0, state_shape):
        own = rows | {len(y0)} if y0.ndim > axes else rows
        options += [Reading(axes, False, paths) for paths in _sweeps(p, sweep, own) if len(own) < 2]
    if not options:
        return Reading(_axes(y0, state_shape)[0])
    usual, is_real = options[0], y0.dtype.kind != "c"
    may_widen = is_real and maker_of(functions.f) in WIDENING
    if len(options) == 1 and not may_widen and (y0.ndim != 2 or usual.axes == 1 or state_shape):
        return usual
    if is_real and usual.axes == 1 and not any(option.columns for option in options):
        found = _rate_type(functions, y0.shape[-1:], p)
        if isinstance(found, np.dtype) and found.base.kind != "c":
            if (found.shape or (1,)) in (y0.shape[-1:], (y0.shape[-1], 1)):
                return usual
    key = trial.key(), tuple(options), not state_shape
    working = _remembered(key, lambda: list(_working(trial, options, not state_shape)))
    if not working:
        del _FOUND[key]
        # The solve itself says what is wrong.
        return Reading(1) if y0.ndim == 2 and not state_shape and rows - {len(y0)} else usual
    return working[0] if len(working) == 1 else _settled(trial, working)


def _working(trial: Trial, options: list[Reading], guesses: bool) -> Iterator[Reading]:
    """The readings that work. Real rows that share all of `p` have no rival."""
    shape = trial.y0.shape
    for axes in dict.fromkeys(option.axes for option in options):
        # Rows whose number is wrong must not pass for a matrix.
        may_be_rows = guesses and axes == len(shape) == 2 and shape[0] != shape[1]
        for option in options:
            if option.axes == axes and (found := trial.outcome(option)):
                if may_be_rows and trial.outcome(option._replace(axes=1)):
                    return
                yield found
                is_real = not found.is_complex and trial.y0.dtype.kind != "c"
                if is_real and not found.columns:
                    return
                if not found.columns:
                    break


def _settled(trial: Trial, working: list[Reading]) -> Reading:
    first = working[0]
    if rivals := [each for each in working[1:] if each.axes == first.axes]:
        label = {leaf.path: leaf.name for leaf in names.leaves(trial.p)}
        one, other = ([label[path] for path in each.columns] for each in (first, rivals[0]))
        raise ValueError(f"which fields of p sweep is not clear: pass sweep={one} or sweep={other}")
    y0 = trial.y0
    y0 = checks.on_host(y0)
    if np.allclose(y0, y0.conj().T, atol=1e-6) and np.isclose(y0.trace(), 1):  # a density matrix
        return working[1]
    if not first.is_complex and y0.dtype.kind != "c":
        return first
    raise ValueError(
        f"y0 of shape {y0.shape} may be one matrix, or a vector for each of {len(y0)} "
        f"trajectories: pass state_shape={y0.shape} or state_shape={y0.shape[1:]}"
    )


def varied(trial: Trial, reading: Reading, wanted: list[str]) -> list[names.Leaf]:
    """The fields that have sensitivities. For "p", an int is one if it works as a float."""
    leaves = list(names.leaves(trial.p))
    if "p" not in wanted:
        return chosen(leaves, wanted, "sensitivity")
    kinds = {x.path: checks.number_array(x.value, "p").dtype.kind for x in leaves}
    ints = [path for path, kind in kinds.items() if kind in "iu"]

    def needed_whole() -> list[names.Path]:
        if trial.outcome(reading, ints):
            return []
        return [path for path in ints if not trial.outcome(reading, [path])]

    whole = _remembered((trial.key(), reading), needed_whole) if ints else []
    return [leaf for leaf in leaves if kinds[leaf.path] != "b" and leaf.path not in whole]
