"""Takes explicit steps while a trajectory is not stiff, and those of BDF while it is."""

import math
from typing import Any

import numpy as np

from treadle.language.primitives import will_change
from treadle.ode.control import Adaptive, Plan
from treadle.ode.steppers import bdf, explicit
from treadle.ode.steppers.stages import Interval, Step, weighted
from treadle.ode.tableaus import Explicit, Switching

# In steps times the spectral radius: explicit steps are near their limit of stability above the
# first, and above the second they may be held back by stiff states, at a tight tolerance.
_UNSTABLE, _STRAINED = 2.5, 0.8
# So many steps near the limit make it stiff. Strained ones count for less, and others against.
_EVIDENCE, _STRAIN, _EASE = 10.0, 0.2, -0.5
# BDF has so many steps to reach its order. If it gives up within the second number, it was no use.
_SETTLING, _BRIEF = 20, 100
# Steps that chatter at a kink give no evidence, so BDF is also tried after this many for each unit.
_PATIENCE = 500


class Detector(bdf.History):
    """Its `evidence` of stiffness is from the last two stages, which lie at one time."""

    def __init__(self, system: Any, error_power: int) -> None:
        super().__init__(system, error_power)
        real = self.real
        self.stages = np.zeros((7, *self.move.shape), real)
        self.is_stiff, self.count = False, np.int32(0)
        self.evidence, self.needed = real(0), real(_EVIDENCE)
        self.reach = self.radius = real(0)  # that of the last explicit step, and the Jacobian's

    def expect_changes(self) -> None:
        will_change(self, "stages", "is_stiff", "count", "evidence", "needed", "reach", "radius")
        super().expect_changes()

    def needs_first_step(self, memory: Any) -> Any:
        return self.is_stiff or memory[0] == 0

    def restart(self, memory: Any, clock: Any, stop: Any, velocity: Any) -> Any:
        """A leg may be too short for BDF to get going, so each begins with explicit steps."""
        self.count = np.int32(0)
        self.evidence = self.needed / 2 if self.is_stiff else self.evidence
        self.is_stiff, self.power = False, np.float32(self.first_power)
        return Adaptive.restart(self, memory, clock, stop, velocity)

    def damp(self, defect: Any) -> Any:
        return super().damp(defect) if self.is_stiff else defect * math.inf

    def shortened(self, memory: Any) -> Any:
        return super().shortened(memory) if self.is_stiff else memory

    def accept(self, memory: Any, plan: Plan, interval: Interval, step: Step) -> Any:
        self.count = np.int32(self.count + 1)
        if self.is_stiff:
            if self.newton.age == 0:
                scales = self.newton.system.state(self.tolerance(step.y))
                self.radius = self.newton.spectral_radius(scales)
            memory = super().accept(memory, plan, interval, step)
            enough = min(max(self.reach, _STRAINED) / 2, 1)
            if self.count > _SETTLING and memory[0] * self.radius < enough:
                self.needed = 2 * self.needed if self.count < _BRIEF else self.real(_EVIDENCE)
                self.is_stiff, self.evidence, self.count = False, self.real(0), np.int32(0)
                self.power = np.float32(self.first_power)
            return memory
        gain = 1 if self.reach > _UNSTABLE else _STRAIN if self.reach > _STRAINED else _EASE
        self.evidence = max(self.evidence + gain, self.real(0))
        if self.evidence < self.needed and self.count < _PATIENCE * self.needed:
            return memory
        self.is_stiff, self.count = True, np.int32(0)
        self.begin(plan.h, step.rate)
        return plan.h / 8, memory[1]

    def note(self, tableau: Explicit, y: Any, step: Step) -> None:
        """Keeps an explicit step's stages, and estimates its length times the spectral radius."""
        gaps = [a - b for a, b in zip(tableau.a[-1], (*tableau.a[-2], 0), strict=True)]
        apart = weighted(1, gaps, step.stages)
        rates = self.mean_square(step.stages[6] - step.stages[5], y, step.y)
        self.reach = math.sqrt(
            rates / (self.mean_square(apart, y, step.y) + np.finfo(y.dtype).tiny)
        )
        for n, _ in enumerate(tableau.error or ()):
            self.stages[n] = step.stages[n]


def step(
    tableau: Switching, system: Any, interval: Interval, y: Any, rate: Any, control: Any
) -> Step:
    if control.is_stiff:
        return bdf.step(None, system, interval, y, rate, control)
    taken = explicit.step(tableau.explicit, system, interval, y, rate, control)
    control.note(tableau.explicit, y, taken)
    return Step(taken.y, taken.rate, taken.error, None, None, False, taken.work)


def dense(
    tableau: Switching, system: Any, interval: Interval, y: Any, step: Step, control: Any
) -> Any:
    if control.is_stiff:
        return bdf.dense(None, system, interval, y, step, control)
    rows = tableau.explicit.dense
    return (*[weighted(interval.h, row, control.stages) for row in rows], np.zeros_like(y))
