"""Shows the ODE solvers where a function of a time and a state stops being smooth.

A *switch* is a comparison, a rounding, a remainder, a kink or a lookup in a table. Both intrinsics
take `function(t, y, p)`, those three arguments, and `tables(table, *coordinates)`. That is offered
each call of a library's object, and each `np.interp` or subscript as `(knots, values, axis)`. It
gives nothing for what is no table, and else for each axis a piece's number, the distance to its
edge, and the coordinate.
"""

from typing import Any, NamedTuple

from treadle.language.intrinsic import intrinsic


class Outline(NamedTuple):
    """What is known of a function at compile time."""

    has_switches: bool
    is_guarded: bool  # whether the state decides which of them are reached
    is_steep: bool  # whether its slope by the state may be unbounded
    tables: Any  # each table and axis that is a switch
    has_regimes: bool  # whether it compares the state with anything, so that this slope may jump
    copies: int  # how many of it are worth compiling
    changes_state: bool  # whether it changes in place what it is `lent`


def lent(function: Any, t: Any, y: Any, *args: Any) -> Any:
    """A call whose changes to `y` an outline reports."""
    return function(t, y, *args)


@intrinsic
def outline(function: Any, arguments: Any, by_state: bool, tables: Any) -> Any:
    """The fields of an `Outline`. The function does not run.

    Without `by_state`, switches that depend on the state are left out. With it, there are said to
    be none unless one of them depends on the state or on `p`.
    """


@intrinsic
def switches(function: Any, arguments: Any, by_state: bool, tables: Any) -> Any:
    """The tuple of floats that the function returns, and four tuples with an entry for each switch.

    These are an integer that changes when it does; its margin, which is zero there; the rounding
    error of that; and whether the margin is as smooth as what is compared. The margin of a switch
    that is not reached is infinite. Nothing is raised, printed or stored.
    """
