"""An inline cache for solves, as stubs are for launches.

Posing a problem takes far longer than solving a small one. So a call that differs from an earlier
one only in its numbers fills them into that one's `Problem`. Any other takes the usual way.
"""

import math
from typing import Any

import numpy as np

from treadle.ode import timetables
from treadle.ode.batches import FLAGS, allocated, counted, prepared
from treadle.ode.ensembles import LAUNCHED_STATES
from treadle.ode.launching import maker
from treadle.ode.model import TABLES, Inputs, Model, Results
from treadle.ode.problem import Problem
from treadle.runtime.array import Array
from treadle.tensor.placement import HOST, Placement

_REMEMBERED = 128
_NUMBERS = frozenset({int, float, np.float64})
_SETTINGS = _NUMBERS | {str, type(None)}
_SEQUENCES = (tuple, list)
_NO_FLAGS = [0] * (TABLES + 1)
_new, _float64 = tuple.__new__, np.float64  # A named tuple's own `__new__` is Python code.


class Repeat:
    """A problem with no events, sensitivities or names, whose results stay where it is solved."""

    def __init__(self, problem: Problem, home: Placement) -> None:
        self.home, self.make, self.launch = home, home.allocator(), prepared(problem, home)
        rooms = allocated(problem, problem.trajectories, lambda shape, dtype: (shape, dtype))
        self.shapes, self.dtypes = zip(*rooms.arrays(), strict=True)
        model = problem.model._replace(f=None, args=(), saves=None, log=None)
        self.problem = problem._replace(model=model, inputs=Inputs(None, None, None, None))
        self.parts = model[2:6], model[7 : Model._fields.index("log")]
        self.rest = model[Model._fields.index("log") + 1 :]
        self.spare_flags: list[Any] = []

    def _flags(self) -> tuple[Any, Any]:
        """With their place on the host, where a copy into pinned memory takes 30 µs less."""
        flags = self.home.zeros(*FLAGS)
        if isinstance(flags, np.ndarray):
            return flags, flags
        return flags, flags._device.pinned_like(np.empty(*FLAGS))

    def __call__(
        self, f: Any, t0: Any, t1: Any, y0: Any, p: Any, args: Any, t_eval: Any, log: Any = None
    ) -> tuple[Results, list[int]] | None:
        """With the count of each failure, if there is any. None if it has met tables."""
        real, clock = self.parts[0][:2]
        number = real if clock is real else float
        if type(p) is tuple:
            p = tuple([x if type(x) is int else number(x) for x in p])
        elif type(p) is float or type(p) is _float64:
            p = number(p)
        inputs = _new(Inputs, (t0 := clock(t0), t1 := clock(t1), y0, p))
        saves = None if t_eval is None else timetables.saves(t_eval, clock, t0, t1)
        model = _new(Model, (f, args, *self.parts[0], saves, *self.parts[1], log, *self.rest))
        *arrays, last = map(self.make, self.shapes, self.dtypes)
        results = _new(Results, (*arrays, None, None, last, ()))
        try:
            flags, seen = self.spare_flags.pop()
        except IndexError:
            flags, seen = self._flags()
        self.launch(model, inputs, results, flags, 0)
        if seen is not flags:
            flags._device.fetch(seen, flags, True)
        found = seen.tolist()
        if found != _NO_FLAGS:
            flags[...] = 0
        self.spare_flags.append((flags, seen))
        if found == _NO_FLAGS:
            return results, []
        return None if found[TABLES] else (results, counted(found, results)[:TABLES])


KNOWN: dict[object, Repeat] = {}


def key_of(
    f: Any, t_span: Any, y0: Any, p: Any, args: Any, t_eval: Any, settings: tuple[Any, ...]
) -> tuple[object, Any]:
    """All that posing depends on, or None, and the start values. `settings` begin dt, max_steps."""
    if not (
        type(t_span) in _SEQUENCES
        and len(t_span) == 2
        and type(t_span[0]) in _NUMBERS
        and type(t_span[1]) in _NUMBERS
        and math.isfinite(t_span[1] - t_span[0])
        and type(args) is tuple
        and _SETTINGS.issuperset(map(type, settings))
    ):
        return None, None
    if type(y0) in _SEQUENCES and _NUMBERS.issuperset(map(type, y0)):
        start, width = tuple(map(float, y0)), 8
    elif (
        type(y0) is np.ndarray
        and y0.ndim == 1
        and y0.dtype.kind == "f"
        and len(y0) <= LAUNCHED_STATES
    ):
        start, width = tuple(y0.tolist()), y0.itemsize
    else:
        return None, None
    kind: Any = type(p)
    if kind is np.ndarray or kind is Array:
        kind = (p.shape, p.dtype, p.device) if p.ndim and not p.dtype.names else None
    elif kind is tuple or kind is dict:
        kind = _NUMBERS.issuperset(map(type, p if kind is tuple else p.values())) and kind
    elif hasattr(kind, "__dataclass_fields__") and hasattr(p, "__dict__"):
        kind = _NUMBERS.issuperset(map(type, vars(p).values())) and kind
    elif kind not in _SETTINGS:
        kind = None
    if not kind or (t_eval is not None and t_eval.ndim != 1):
        return None, None
    # A span decides the clock's precision in float32, and the allowance of fixed steps.
    span = tuple(t_span) if width != 8 or settings[0] is not None else None
    sizes = len(start), width, len(args), None if t_eval is None else len(t_eval)
    return (maker(f), type(f), kind, span, sizes, settings, type(settings[1])), start


def learn(key: object, problem: Problem, home: Placement) -> None:
    """Remember a problem that has been solved as one batch."""
    model = problem.model
    is_plain = model.form is None and model.size <= LAUNCHED_STATES
    if is_plain and (home is HOST or model.saves is None):
        if len(KNOWN) >= _REMEMBERED:
            KNOWN.clear()
        KNOWN[key] = Repeat(problem, home)
