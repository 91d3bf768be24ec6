"""Shows the ODE solvers where a function of a time and a state stops being smooth.

A *switch* is a comparison, a rounding, a remainder, a kink or a lookup in a table. Both intrinsics
take `function(t, y, p)`, those three arguments, and `tables(table, *coordinates)`. That is offered
each call of a library's object, and each `np.interp` or subscript as `(knots, values, axis)`. It
gives nothing for what is no table, and else for each axis a piece's number, the distance to its
edge, and the coordinate.
"""

from typing import Any

from treadle.language.intrinsic import intrinsic


@intrinsic
def outline(function: Any, arguments: Any, by_state: bool, tables: Any) -> Any:
    """What is known at compile time. The function does not run.

    It is whether there are switches; whether the state decides which of them are reached; whether
    the function's slope by the state may be unbounded; each table and axis that is a switch; and
    whether it compares the state with anything, so that this slope may jump.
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
