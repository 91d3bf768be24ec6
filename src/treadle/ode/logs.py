"""A record of every step of one trajectory, and the dense output that is made from it."""

from typing import Any, NamedTuple

import numpy as np

from treadle.ode.states import is_number


class Log(NamedTuple):
    """Row `n` is for the end of step `n`, or the start. Steps without room are only counted."""

    work: Any  # evaluations of the right side, Jacobians and factorisations
    times: Any
    states: Any
    ends: Any  # where each step's curve ends, which an event may come before
    curves: Any  # their coefficients, or None

    def spend(self, rates: Any, jacobians: Any = 0, factorisations: Any = 0) -> None:
        self.work[0] += rates
        self.work[1] += jacobians
        self.work[2] += factorisations

    def step(self, number: Any, t: Any, y: Any) -> None:
        if number < len(self.times):
            self.times[number], self.states[number] = t, y

    def curve(self, number: Any, curve: Any, sign: Any) -> None:
        if self.curves is not None and number < len(self.times):
            self.ends[number] = sign * curve.end
            for n, coefficient in enumerate(curve.coefficients):
                self.curves[number, n] = coefficient


class OdeSolution:
    """The state at any time, from the solver's dense output. Kernels can call it too."""

    __module__ = "treadle.ode"

    ts: Any
    """The start, and the end of each step."""
    n_segments: int
    """How many steps there are."""
    ascending: bool
    """Whether the solve went forward in time."""
    t_min: float
    """The earliest time that it covers."""
    t_max: float
    """The latest."""

    def __init__(self, ts: Any, states: Any, ends: Any, curves: Any) -> None:
        self.ts, self.n_segments, self.ascending = ts, len(ts) - 1, bool(ts[-1] >= ts[0])
        self.t_min, self.t_max = min(ts[0], ts[-1]), max(ts[0], ts[-1])
        self._sign = 1.0 if self.ascending else -1.0
        self._joints, lengths = self._sign * ts[1:-1], ends - ts[:-1]
        self._lengths = np.where(lengths == 0, np.inf, lengths)
        self._states, self._curves = states, curves

    def __call__(self, t: Any) -> Any:
        """Shape `(states,)` for a number, and `(states, len(t))` for an array. It extrapolates."""
        if is_number(t):
            return self._at(t)
        t = np.asarray(t, float)
        if t.ndim > 1:
            raise ValueError(f"t must be a number or 1-D, not of shape {t.shape}")
        if t.ndim == 0:
            return self._at(float(t))
        n = np.searchsorted(self._joints, self._sign * t)
        y = self._along(n, ((t - self.ts[n]) / self._lengths[n])[:, None])
        return np.where((t == self.ts[n + 1])[:, None], self._states[n + 1], y).T

    def _at(self, t: Any) -> Any:
        n = np.searchsorted(self._joints, self._sign * t)
        if t == self.ts[n + 1]:
            return self._states[n + 1].copy()
        return self._along(n, (t - self.ts[n]) / self._lengths[n])

    def _along(self, n: Any, x: Any) -> Any:
        """As `steppers.stages.Curve`, at a share of step `n`."""
        total = self._curves[n, -1].copy()
        for k in range(self._curves.shape[1] - 2, -1, -1):
            total = self._curves[n, k] + (2 * x - 1) * total
        return self._states[n] + x * total
