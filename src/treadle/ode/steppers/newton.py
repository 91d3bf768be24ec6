"""The simplified Newton method of BDF and Radau, which keeps its Jacobian and factors for long."""

import math
from typing import Any

import numpy as np

from treadle.language.primitives import will_change

GOING, CONVERGED, FAILED = range(3)
_OLDEST = 50  # steps, for a Jacobian
# The ratio of changes at which it diverges, and the share of a residual that a change must remove.
_DIVERGING, _STALLED = 0.9, 0.2
_ULPS = 16


class Newton:
    """`pair` has the factors for a complex shift, if there is one."""

    def __init__(self, system: Any, is_paired: bool) -> None:
        matrices, real = system.matrices(), system.model.real
        both = np.complex64 if real is np.float32 else np.complex128
        self.system, self.matrix, self.factors = system, matrices.blank(), matrices.factors(real)
        self.pair = matrices.factors(both) if is_paired else None
        self.age, self.is_rough = np.int32(_OLDEST), False
        self.shift = real(0)  # of the factors
        self.contraction = self.size = real(1)

    def expect_changes(self) -> None:
        will_change(self, "matrix", "factors", "pair", "age", "shift", "contraction", "size")
        if self.system.is_steep:
            will_change(self, "is_rough")

    def expire(self) -> None:
        self.age = np.int32(_OLDEST)

    def restart(self) -> None:
        """The right side may have changed."""
        self.age, self.contraction = np.int32(_OLDEST), self.system.model.real(1)

    def is_expired(self) -> Any:
        return self.age >= _OLDEST

    def stepped(self) -> None:
        """Secants hold for one step only. A rate of convergence is trusted less as it ages."""
        self.age = np.int32(_OLDEST if self.is_rough else self.age + 1)
        self.contraction = min(1.3 * self.contraction + 1e-3, self.system.model.real(1))

    def prepare(self, control: Any, point: Any, shift: Any, slack: float, pair: Any = None) -> Any:
        """Factors for a shift within `slack` of this one. It counts Jacobians and factorisations.

        `point` is a time, a state and its rate.
        """
        system, (t, y, rate) = self.system, point
        has_drifted = abs(shift - self.shift) > slack * abs(self.shift)
        renews = self.is_expired() or (self.is_rough and has_drifted)
        if renews:
            matrix, self.is_rough = system.jacobian(
                t, system.state(y), system.state(rate), 1 / shift, control
            )
            self.matrix[:] = matrix
            self.age = np.int32(0)
        if not (renews or has_drifted):
            return 0, 0
        mass = system.matrices().mass()
        self.factors.update(shift, mass, self.matrix)
        if self.pair is not None:
            self.pair.update(pair, mass, self.matrix)
        longer = max(abs(self.shift / shift), 1)  # A longer step converges more slowly.
        self.shift, self.contraction = shift, min(self.contraction * longer, system.model.real(0.5))
        return int(renews), 1 if self.pair is None else 2

    def progress(self, size: Any, done: Any, most: int, least: Any = 0) -> Any:
        """How it stands after a change of this size, in units of the error that may be left.

        `done` iterations came before, of `most` in all. `least` bounds the rate of convergence.
        """
        rate = size / self.size if done and size else self.contraction
        self.size = size
        if done:
            self.contraction = max(rate, 0.1 * self.contraction) if rate < 1 else type(size)(1)
        bound = max(self.contraction, least)
        if size * bound <= max(1 - bound, 0.25) and (rate < _DIVERGING or size < 0.1 or not done):
            return CONVERGED
        for _ in range(most - done if done else 0):
            size *= rate
        has_hope = math.isfinite(size) and (not done or (rate < _DIVERGING and size <= 1 - rate))
        return GOING if has_hope and done + 1 < most else FAILED

    def verdict(self, outcome: Any, control: Any, y: Any, change: Any, residuals: Any) -> Any:
        """The outcome, given the residuals around the last change. `GOING` means to start again.

        A state that the Jacobian wrongly takes for stiff gets changes so small that they seem to
        have converged. But its residual stays as it was, and large enough to matter. With a new
        Jacobian, that is put down to rounding if the change was too small to show.
        """
        is_old = self.age > 0
        if outcome == CONVERGED:
            (before, after), limit = residuals, abs(self.shift) * control.tolerance(y)
            least = y.dtype.type(0 if is_old else _ULPS * np.finfo(y.dtype).eps)
            size, shows = np.abs(after), np.abs(change) >= least * np.abs(y)
            if ((np.abs(after - before) < _STALLED * size) & (size > limit) & shows).any():
                outcome = FAILED
        if outcome == FAILED and is_old:
            self.expire()
            return GOING
        return outcome

    def spectral_radius(self, scales: Any) -> Any:
        """An estimate by the power method, for states of these scales."""
        matrices, real = self.system.matrices(), self.system.model.real
        x = scales * (np.arange(len(scales)) * 40503 % 127 - 63.5).astype(real)
        total = real(0)
        for n in range(8):
            x = matrices.product(self.matrix, x)
            size = np.sum(np.abs(x) / scales) + np.finfo(real).tiny
            x, total = x * (1 / size), total + (math.log2(size) if n >= 2 else 0)
        return real(math.exp2(total / 6))


def by_rows(solve: Any, right: Any) -> Any:
    """Sensitivities have the state's own Jacobian. The iteration makes up for their coupling."""
    if right.ndim == 1:
        return solve(right)
    x = np.zeros_like(right)
    for row in range(len(right)):
        x[row] = solve(right[row])
    return x
