"""Solves ensembles of differential equations, one trajectory an item, on CPUs and GPUs."""

from treadle.ode.events import At, Event
from treadle.ode.ivp import FallbackWarning, OdeResult, solve_ivp
from treadle.ode.logs import OdeSolution
from treadle.ode.model import Occurrences
from treadle.ode.solution import FailureWarning, Solution, Statistics, Status
from treadle.ode.solvers import solve, solve_sde

__all__ = [
    "At",
    "Event",
    "FailureWarning",
    "FallbackWarning",
    "Occurrences",
    "OdeResult",
    "OdeSolution",
    "Solution",
    "Statistics",
    "Status",
    "solve",
    "solve_ivp",
    "solve_sde",
]


def __dir__() -> list[str]:
    return __all__
