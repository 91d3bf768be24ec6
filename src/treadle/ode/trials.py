"""Tries the user's functions on one `Reading` of their inputs, without compiling them.

The front end checks the types along every path. It cannot know the lengths of arrays, so the
functions are also called once as plain Python, at the start of the first trajectory.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from treadle.capture.adapters import adapted
from treadle.capture.arrays import ARRAYS
from treadle.capture.objects import children_of, reachable
from treadle.driver.result_types import maker_of, result_type
from treadle.errors import CompileError
from treadle.ode import checks, names, squares
from treadle.ode.ensembles import Reading, span
from treadle.ode.states import Form, complex_type, is_number
from treadle.runtime.devices import find_device
from treadle.runtime.transfer import to
from treadle.tensor.placement import placement_of


class Functions(NamedTuple):
    """Those that a solve calls with one state, and the `args` that it passes them."""

    f: Any
    args: tuple[Any, ...]
    actions: tuple[Any, ...] = ()
    conditions: tuple[Any, ...] = ()
    noises: tuple[Any, ...] = ()
    outputs: tuple[Any, ...] = ()


class Outcome(NamedTuple):
    """`reading` is complex if it must be. `fits` counts the functions that gave the right shape."""

    reading: Reading
    fits: int
    trouble: str  # the first thing that went wrong


def _state(form: Form) -> Any:
    return np.zeros(form.shape, complex_type(form.real) if form.is_complex else form.real)


def _rate(f: Any, form: Form, p: Any, args: Any) -> Any:
    return np.array(f(0.0, _state(form), p[0] * 1.0 if isinstance(p, np.ndarray) else p, *args))


def _widest(functions: Functions, form: Form, p: Any) -> Any:
    """A number that is complex if any new state would be."""
    number: Any = 0.0
    for function in (functions.f, *functions.actions, *functions.noises):
        result = function(0.0, _state(form), p[0], *functions.args)
        number = number + (1j if np.iscomplexobj(np.array(result)) else 0)
    for function in (*functions.conditions, *functions.outputs):
        function(0.0, _state(form), p[0], *functions.args)
    return number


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


class Trial:
    def __init__(self, functions: Functions, t_span: Any, y0: Any, p: Any) -> None:
        self.functions, self.t_span, self.y0, self.p = functions, t_span, y0, p

    def key(self) -> object:
        """All that decides what fits, but for values and globals."""
        parts = reachable((self.functions, self.p), lambda item: _inside(adapted(item)))
        return self.y0.shape, self.y0.dtype, *(_outline(adapted(part)) for part in parts)

    def takes_real(self, shape: tuple[int, ...]) -> bool:
        """Whether the front end alone shows that `f` turns a real state of this shape into one."""
        f, args, *_ = self.functions
        device = find_device(placement_of((f, self.p, args)).device)
        try:
            given = f, Form(shape, False, np.float64), self.p, args
            found = result_type(_rate, given, device=device)
        except CompileError:
            return False
        is_real = isinstance(found, np.dtype) and found.base.kind != "c"
        return is_real and (found.shape or (1,)) in (shape, (*shape, 1))

    def verdict_on_square(self, columns: tuple[names.Path, ...]) -> squares.Verdict:
        """For a real, square `y0` whose rows the functions take."""
        t0, _, p = self._start(Reading(1, False, columns), ())
        (f, args, *_), p = to((self.functions, p), "cpu")
        end = span(self.t_span)[1]
        end = end if type(end) is float else float(checks.on_host(_first(end)))
        # A coefficient may well be zero at the start.
        t = t0 + 0.382 * (end - t0 if math.isfinite(end) else 1)
        return squares.verdict(lambda y: f(t, y, p, *args), len(self.y0))

    def _start(self, reading: Reading, floats: Iterable[names.Path]) -> tuple[Any, Any, Any]:
        """The first trajectory's time, state and parameters, on the host."""
        t0, y0, p = span(self.t_span)[0], self.y0, self.p
        y0 = checks.on_host(_first(y0) if y0.ndim > reading.axes else y0)
        if (array := checks.as_array(p)) is not None:
            p = checks.on_host(_first(array) if array.ndim else array)[()] * 1.0
        for path in reading.columns:
            column = checks.number_array(names.at(p, path), "p")
            p = names.replaced(p, path, checks.on_host(_first(column))[()])
        for path in floats:
            whole = checks.number_array(names.at(p, path), "p")
            p = names.replaced(p, path, checks.on_host(whole)[()] * 1.0)
        t0 = t0 if type(t0) is float else float(checks.on_host(_first(t0)))
        return t0, y0.astype(complex if reading.is_complex else float), p

    def outcome(self, reading: Reading, floats: Iterable[names.Path] = ()) -> Outcome:
        """`floats` are the paths of ints in `p` to convert. Wrong types fit -1 functions."""
        reading = reading._replace(is_complex=reading.is_complex or self.y0.dtype.kind == "c")
        t0, y0, p = self._start(reading, floats)
        functions, p = to((self.functions, p), "cpu")
        try:
            found = result_type(
                _widest, (functions, Form(y0.shape, reading.is_complex, np.float64), (p,))
            )
        except CompileError as error:
            return Outcome(reading, -1, str(error))
        if found is complex and not reading.is_complex:
            return self.outcome(reading._replace(is_complex=True), floats)
        f, args, actions, conditions, noises, outputs = functions
        states = {y0.shape, (*y0.shape, 1), *[()] * (y0.shape == (1,))}
        tests: list[tuple[Any, Any]] = [(g, lambda x: np.shape(x) in states) for g in (f, *actions)]
        tests += [(g, is_number) for g in conditions] + [(g, lambda _: True) for g in outputs]
        tests += [(g, lambda x: np.shape(np.atleast_1d(x))[: y0.ndim] == y0.shape) for g in noises]
        troubles = []
        for function, fits in tests:
            try:
                with np.errstate(all="ignore"):
                    if not fits(result := function(t0, y0.copy(), p, *args)):
                        troubles.append(f"a function returns the shape {np.shape(result)}")
            except Exception as error:  # If it is not meant for the start, it fails each reading.
                troubles.append(f"{type(error).__name__}: {error}")
        return Outcome(reading, len(tests) - len(troubles), troubles[0] if troubles else "")
