"""SciPy's `fun` and events as the solver takes them, and `solve_ivp` itself in compiled code."""

from typing import Any, NamedTuple

import numpy as np

from treadle.language.derivatives import custom_jvp
from treadle.language.ndarrays.basis import refuse
from treadle.language.switches import lent
from treadle.ode.solvers import solve
from treadle.ode.states import is_number

# A difference moves a state by this share of its size, or of the second number if that is more.
_NUDGE, _LEAST_SIZE = 2.0**-26, 1e-5


class Rate(NamedTuple):
    function: Any
    columns: Any  # None, unless it takes a column for each state

    def given(self, y: Any) -> Any:
        return y.copy() if self.columns is None else y.copy()[:, None]

    def __call__(self, t: Any, y: Any, p: Any, *args: Any) -> Any:
        rate = lent(self.function, t, self.given(y), *args)
        if rate is None:
            raise TypeError("fun returns None: it must return the derivatives")
        return np.zeros_like(y) + rate if is_number(rate) else np.ravel(np.array(rate))

    def leaving(self) -> Any:
        """The function that gives the state as this one leaves it."""
        return _Leaving(self)


def _evaluated(rate: Rate, t: Any, args: Any, y: Any) -> Any:
    return rate(t, y, None, *args)


_by_differences = custom_jvp(_evaluated, (0, 1, 2))


@_by_differences.defjvp
def _difference(rate: Rate, t: Any, args: Any, primals: Any, tangents: Any) -> Any:
    (y,), (dy,) = primals, tangents
    sizes = np.abs(dy)
    square = np.sum(sizes * sizes)
    h = _NUDGE * np.sum(sizes * np.maximum(np.abs(y), _LEAST_SIZE)) / square if square else 1.0
    moved = _evaluated(rate, t, args, y + h * dy)
    value = _evaluated(rate, t, args, y)
    return value, (moved - value) / h


class Differenced(NamedTuple):
    """A right side whose slopes come from differences, as one that fills its own arrays needs."""

    function: Rate

    def __call__(self, t: Any, y: Any, p: Any, *args: Any) -> Any:
        return _by_differences(self.function, t, args, y)

    def leaving(self) -> Any:
        return self.function.leaving()


class _Leaving(NamedTuple):
    rate: Rate

    def __call__(self, t: Any, y: Any, p: Any, *args: Any) -> Any:
        state = self.rate.given(y)
        self.rate.function(t, state, *args)
        return state.ravel()


class Condition(NamedTuple):
    event: Any

    def __call__(self, t: Any, y: Any, p: Any, *args: Any) -> Any:
        value = self.event(t, y.copy(), *args)
        if isinstance(value, (int, float, np.number, np.bool_)):
            return float(value)
        numbers = np.array(value).ravel()
        if len(numbers) != 1:
            raise ValueError("an event's function must return one number")
        return float(numbers[0])


class _Saves(NamedTuple):
    """The result in compiled code."""

    t: Any
    y: Any
    success: Any
    y_last: Any


def in_a_function(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: Any = False,
    events: Any = None,
    vectorized: Any = False,
    args: Any = None,
    *,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    first_step: Any = None,
    max_step: Any = None,
    jac: Any = None,
    jac_sparsity: Any = None,
) -> Any:
    """What `tr.jit` and `tr.grad` call. What a failed solve does not reach is NaN."""
    if t_eval is None or dense_output or events is not None:
        refuse(
            "in compiled code, `solve_ivp` needs `t_eval`, and has no events or dense output. "
            "`ode.solve` has events there."
        )
    rate: Any = Rate(fun, "columns" if vectorized else None)
    extra = () if args is None else tuple(args)
    times, start = np.array(t_eval), np.array(y0) * np.float64(1)
    span = t_span[0], t_span[1]
    sol: Any = solve(
        rate, span, start, None, extra, method, rtol, atol, first_step, times, max_step=max_step
    )
    return _Saves(times, sol.y.T, sol.success, sol.y_last)
