"""The table of methods. A new one is its coefficients and a row here."""

from typing import Any, NamedTuple

from treadle.ode.coefficients import classical, stiff, verner
from treadle.ode.steppers import explicit, implicit, rosenbrock, stochastic


class Method(NamedTuple):
    """`error_power` is the power of the step in its error estimate, or None if it has none."""

    name: str
    error_power: int | None
    tableau: Any
    step: Any
    dense: Any


ORDINARY = (
    Method("rk4", None, classical.RK4, explicit.step, explicit.dense),
    Method("tsit5", 5, classical.TSIT5, explicit.step, explicit.dense),
    Method("dopri5", 5, classical.DOPRI5, explicit.step, explicit.dense),
    Method("vern7", 7, verner.VERN7, explicit.step, explicit.dense),
    Method("vern9", 9, verner.VERN9, explicit.step, explicit.dense),
    Method("rosenbrock23", 3, stiff.ROSENBROCK23, rosenbrock.step, rosenbrock.dense),
    Method("rodas4", 4, stiff.RODAS4, rosenbrock.step, rosenbrock.dense),
    Method("rodas5p", 5, stiff.RODAS5P, rosenbrock.step, rosenbrock.dense),
    Method("kvaerno3", 3, stiff.KVAERNO3, implicit.step, implicit.dense),
    Method("kvaerno5", 5, stiff.KVAERNO5, implicit.step, implicit.dense),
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
