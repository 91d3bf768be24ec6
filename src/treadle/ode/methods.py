"""The table of methods. A new one is its coefficients and a row here."""

from typing import Any, NamedTuple

from treadle.ode.coefficients import classical, dop853, stiff, verner
from treadle.ode.control import Adaptive
from treadle.ode.steppers import bdf, explicit, implicit, lsoda, radau, rosenbrock, stochastic
from treadle.ode.tableaus import Switching


class Method(NamedTuple):
    """`error_power` is the power of the step in its error estimate, or None if it has none."""

    name: str
    error_power: int | None
    tableau: Any
    step: Any
    dense: Any
    controller: Any = Adaptive  # which also holds what the method remembers between steps

    @property
    def is_stiff(self) -> bool:
        """Whether it has Jacobians."""
        return self.step is not explicit.step and self.error_power is not None

    @property
    def is_multistep(self) -> bool:
        """Its dense output then needs the controller, and its steps cannot be fixed."""
        return self.step is bdf.step or self.step is lsoda.step

    @property
    def takes_mass(self) -> bool:
        return self.is_stiff and self.step is not implicit.step and self.step is not lsoda.step

    @property
    def degree(self) -> int:
        """How many coefficients its dense output has."""
        return bdf.ORDERS if self.is_multistep else len(self.tableau.dense) if self.tableau else 1


ORDINARY = (
    Method("rk23", 3, classical.RK23, explicit.step, explicit.dense),
    Method("rk4", None, classical.RK4, explicit.step, explicit.dense),
    Method("tsit5", 5, classical.TSIT5, explicit.step, explicit.dense),
    Method("dopri5", 5, classical.DOPRI5, explicit.step, explicit.dense),
    Method("vern7", 7, verner.VERN7, explicit.step, explicit.dense),
    Method("dop853", 8, dop853.DOP853, explicit.step, explicit.dense),
    Method("vern9", 9, verner.VERN9, explicit.step, explicit.dense),
    Method("rosenbrock23", 3, stiff.ROSENBROCK23, rosenbrock.step, rosenbrock.dense),
    Method("rodas4", 4, stiff.RODAS4, rosenbrock.step, rosenbrock.dense),
    Method("rodas5p", 5, stiff.RODAS5P, rosenbrock.step, rosenbrock.dense),
    Method("kvaerno3", 3, stiff.KVAERNO3, implicit.step, implicit.dense),
    Method("kvaerno5", 5, stiff.KVAERNO5, implicit.step, implicit.dense),
    Method("radau", 4, stiff.RADAU, radau.step, radau.dense, radau.Collocator),
    Method("bdf", 2, None, bdf.step, bdf.dense, bdf.History),
    Method("lsoda", 5, Switching(classical.TSIT5), lsoda.step, lsoda.dense, lsoda.Detector),
)
STOCHASTIC = (
    Method("euler", None, None, stochastic.euler, stochastic.dense),
    Method("platen", None, None, stochastic.platen, stochastic.dense),
)
ALIASES = {"rk45": "dopri5"}
# The compiler reads the whole of a tuple or a dict, but only the attributes that are used.
_BY_NAME = type("Methods", (), {method.name: method for method in ORDINARY + STOCHASTIC})


def named(name: str) -> Any:
    """A kernel is passed only the name, so that no launch has to check a whole tableau."""
    return getattr(_BY_NAME, name)
