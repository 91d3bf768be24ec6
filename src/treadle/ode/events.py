"""What a user may ask to happen along a trajectory: at a function's roots, or at set times."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from treadle.ode.checks import require_function, whole


@dataclass(frozen=True)
class Event:
    """Happens where `condition(t, y, p, *args)` crosses zero.

    The condition is sampled on dense output as closely as its curvature needs, and at least four
    times a step. Only a smooth spike on a straight condition can be missed, which `max_step`
    prevents. An action gets the state just short of the root, so a ball stays above its floor.
    """

    condition: Callable[..., Any]
    """A function of `(t, y, p, *args)` that returns a number."""
    action: Callable[..., Any] | None = None
    """A function of the same, which returns the state to go on from."""
    _: KW_ONLY
    direction: int = 0
    """1 for only rising crossings, -1 for only falling ones, and 0 for both."""
    terminal: bool | int = False
    """True ends the trajectory at the first occurrence, and an int at that occurrence."""
    keep: int | None = None
    """How many occurrences are stored, from the first: by default `terminal`, or else 16."""

    def __post_init__(self) -> None:
        require_function(self.condition, "an event's condition")
        if self.action is not None:
            require_function(self.action, "an event's action")
        if self.direction not in (-1, 0, 1):
            raise ValueError(f"an event's direction must be -1, 0 or 1, not {self.direction!r:.40}")
        if not isinstance(self.terminal, np.bool_):
            whole(self.terminal, "terminal", 0)
        if self.keep is not None:
            whole(self.keep, "keep", 0)


@dataclass(frozen=True, eq=False)
class At:
    """At each of `times`, replaces the state with `action(t, y, p, *args)`."""

    times: Any
    """One list of times, or one for each trajectory. Steps stop at them."""
    action: Callable[..., Any]
    """A function of `(t, y, p, *args)` that returns the state to go on from."""
    amounts: Any = None
    """One for each time, and perhaps each trajectory. The action gets it as a last argument."""

    def __post_init__(self) -> None:
        require_function(self.action, "the action of `At`")


def listed(events: Any) -> list[Event | At]:
    """A plain function is an event too, with SciPy's attributes `direction` and `terminal`."""
    given = () if events is None else events if isinstance(events, list | tuple) else (events,)
    return [event if isinstance(event, Event | At) else _from_function(event) for event in given]


def _from_function(condition: Any) -> Event:
    direction = float(getattr(condition, "direction", 0))
    terminal = getattr(condition, "terminal", None) or False
    return Event(condition, direction=(direction > 0) - (direction < 0), terminal=terminal)
