"""What the solver's kernel is passed, and the statuses that it gives."""

from collections.abc import Callable
from typing import Any, NamedTuple

from treadle.language.items import Const

DONE, EVENT, TOO_MANY_STEPS, STEP_UNDERFLOW, NOT_FINITE = range(5)
RUNNING = -1
# After the count of each status comes the number of tables whose stops have yet to be found.
TABLES = NOT_FINITE + 1


class Root(NamedTuple):
    """An `ode.Event`. `last` is the occurrence that ends the trajectory, or 0 for none."""

    condition: Any
    action: Any
    direction: Any
    last: int


class Timed(NamedTuple):
    """Ascending times at which steps end, and what happens there, if anything."""

    times: Any
    action: Any
    amounts: Any = None

    def action_at(self, place: Any) -> Any:
        return self.action if self.amounts is None else _Dose(self.action, self.amounts[place])


class _Dose(NamedTuple):
    action: Any
    amount: Any

    def __call__(self, t: Any, y: Any, p: Any, *args: Any) -> Any:
        return self.action(t, y, p, *args, self.amount)


class Saves(NamedTuple):
    """Ascending times, and the place of each in `t_eval`."""

    times: Any
    slots: Any


class Stepping(NamedTuple):
    """With no tolerances `dt` is fixed. Otherwise it is the first step, or None to choose one."""

    method: str
    dt: Any
    rtol: Any
    atol: Any
    max_step: Any
    max_steps: int


class Model(NamedTuple):
    """What all trajectories share, and their lists of times, which `rows.py` may pick from."""

    f: Any
    args: tuple[Any, ...]
    real: Any
    clock: Any  # the type of times, which is float64 where float32 would blur them
    size: Const
    stepping: Stepping
    saves: Saves | None
    roots: tuple[Root, ...]
    timed: tuple[Timed, ...]
    mass: Any  # the matrix and its pseudo-inverse, stacked, or as a tuple of two `Diagonal`s
    constraints: Any  # as in `constraints.py`, if the matrix is singular
    noise: Any
    seed: int
    p_size: Const  # the length of a row of a swept `p`, or 0
    by_p: Const  # how many sensitivities there are to parameters
    by_y0: Const  # and to start values
    form: Any = None  # as in `states.py`, unless the state is a real vector
    names: Any = None  # as in `names.py`, if fields of `p` sweep or have sensitivities
    log: Any = None  # as in `logs.py`, if each step is wanted
    table_stops: Any = None  # as in `features.py`
    variation: Any = None  # what it is differentiated by, as in `adjoints/variations.py`
    sparsity: Any = None  # as in `patterns.py`, unless the Jacobian is dense


class Inputs(NamedTuple):
    """Each is either an array with a row for each trajectory, or shared. So is a 1-D `y0`."""

    t0: Any
    t1: Any
    y0: Any
    p: Any


class Occurrences(NamedTuple):
    """When one event happened to each trajectory. Unused places in `t` and `y` hold NaN."""

    t: Any
    """The times, of shape `(n, keep)`."""
    y: Any
    """The states before any action, of shape `(n, keep, d)`."""
    count: Any
    """How often it happened, counting those past the event's `keep`, which are not stored."""


class Results(NamedTuple):
    """Arrays with a row for each trajectory, or None for what is not wanted."""

    y: Any
    t: Any
    status: Any
    success: Any
    steps: Any
    rejected: Any
    dy_dp: Any
    dy_dy0: Any
    last: Any  # the last finite states. With no saves, the kernel stores only those of failures.
    events: tuple[Occurrences, ...]

    def map(self, function: Callable[[Any], Any]) -> "Results":
        arrays: list[Any] = [None if array is None else function(array) for array in self[:-1]]
        events = tuple(Occurrences(*map(function, event)) for event in self.events)
        return Results._make([*arrays, events])

    def arrays(self) -> list[Any]:
        events = [array for event in self.events for array in event]
        return [array for array in self[:-1] if array is not None] + events
