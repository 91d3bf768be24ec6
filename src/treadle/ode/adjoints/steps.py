"""The transposes of single steps, in the kernel language.

Each takes the cotangents of the step's result and of its dense output's coefficients, and gives
that of the state at its start.
"""

from typing import Any

import numpy as np

from treadle.language.derivatives import jvp, vjp
from treadle.language.groups import private
from treadle.language.values import unroll, vector
from treadle.ode.linear import is_finite
from treadle.ode.steppers.stages import Interval
from treadle.ode.tableaus import Explicit, Rosenbrock

# With more numbers or stages than these, loops are as fast, and compile much sooner.
_WRITTEN_OUT, _WRITTEN_STAGES = 8, 7


class Cotangents:
    """Those of a `Curve`. Without dense output there are no `coefficients`.

    Those count only while it `is_dense`, so that most steps need not clear them.
    """

    def __init__(self, degree: Any, like: Any) -> None:
        self.first, self.last, self.is_dense = np.zeros_like(like), np.zeros_like(like), False
        self.coefficients = None if degree is None else _room(degree, like)

    def clear(self) -> None:
        self.first[...], self.last[...], self.is_dense = 0, 0, False

    def add(self, x: Any, cotangent: Any) -> None:
        """That of the state at a share of the step."""
        if self.coefficients is None or x == 1:
            self.last += cotangent
            return
        weight = x = cotangent.dtype.type(x)
        for n in unroll(range(len(self.coefficients))):
            earlier = np.where(self.is_dense, self.coefficients[n], 0)
            self.coefficients[n] = earlier + weight * cotangent
            weight = weight * (2 * x - 1)
        self.first += cotangent
        self.is_dense = True


def _room(count: int, like: Any) -> Any:
    return private((count, *like.shape), like.dtype)


def transposed(
    parts: Any, products: Any, interval: Interval, y: Any, after: Cotangents, known: Any
) -> Any:
    """`known` has the rates of an explicit step's stages up to its result, or is None."""
    tableau = parts.method.tableau
    if isinstance(tableau, Explicit):
        return after.first + _explicit(tableau, products, interval, y, after, known)
    take = _rosenbrock if isinstance(tableau, Rosenbrock) else _stochastic
    return after.first + take(parts, products, interval, y, after)


def _flat(rows: Any, width: int) -> Any:
    """A table that takes an index which is known only at run time."""
    return tuple([x for row in rows for x in (*row, *(0.0,) * (width - len(row)))])


def _stages(y: Any, count: int, *bounds: Any) -> Any:
    stages = range(*bounds)
    return unroll(stages) if y.size <= _WRITTEN_OUT and count <= _WRITTEN_STAGES else stages


def _from_dense(tableau: Any, count: int, stage: Any, total: Any, after: Cotangents) -> Any:
    if after.coefficients is not None and after.is_dense:
        weights = _flat(tableau.dense, count)
        for n in unroll(range(len(tableau.dense))):
            total = total + weights[n * count + stage] * after.coefficients[n]
    return total


def _explicit(
    tableau: Explicit, products: Any, interval: Interval, y: Any, after: Any, known: Any
) -> Any:
    rows, result = ((), *tableau.a, *tableau.extra), len(tableau.a)
    rows = rows[: result + 1] if after.coefficients is None else rows
    count, h = len(rows), interval.h
    a, c = _flat(rows, count), (0.0, *tableau.c)
    used = count if after.is_dense else result
    points, rates = _room(count, y), _room(count, y)
    for i in _stages(y, count, count):
        if i < used:
            move = np.zeros_like(y)
            for j in _stages(y, count, i):
                move += a[i * count + j] * rates[j]
            points[i] = point = y + h * move
            if known is not None and i < result:
                rates[i] = known[i]
            elif (known is None or count > result + 1) and i + 1 < used:
                rates[i] = products.system.rate(interval.at(c[i]), point)
    pulled, total = rates, after.last.copy()
    pulled[result] = after.last
    for i in _stages(y, count, count - 1, -1, -1):
        if i < used:
            weight = np.zeros_like(y)
            for j in _stages(y, count, i + 1, count):
                if j < used or j == result:
                    weight += a[j * count + i] * pulled[j]
            weight = h * _from_dense(tableau, count, i, weight, after)
            t, point = interval.at(c[i]), vector(points[i], y.shape)
            part = products.pulled(lambda system, y, t=t: system.rate(t, y), point, weight)
            pulled[i] = part + after.last if i == result else part
            total += part
    return total


def _rosenbrock(parts: Any, products: Any, interval: Interval, y: Any, after: Any) -> Any:
    """The Jacobian and the drift depend on the state too, which takes second derivatives."""
    system, method, h = products.system, parts.method, interval.h
    tableau, count, start = method.tableau, len(method.tableau.c), interval.start
    step = method.step(tableau, system, interval, y, system.rate(start, y), parts.control)
    a, coupling, b = (
        _flat(tableau.a, count),
        _flat(tableau.coupling, count),
        _flat((tableau.b,), count),
    )
    stages = np.array(step.stages)
    pulled, solved, total = np.zeros_like(stages), np.zeros_like(stages), after.last.copy()

    def slope(system: Any, y: Any, dt: Any, dy: Any) -> Any:
        return jvp(system.rate, (start, y), (dt, dy))[1]

    # At a point such as the zero of a square root they are infinite, and are left out.
    ones = np.ones_like(y)
    bends = not system.is_steep or is_finite(
        jvp(lambda y: slope(system, y, h, ones), (y,), (ones,))[1]
    )
    for i in range(count - 1, -1, -1):
        weight, carried, point = b[i] * after.last, np.zeros_like(y), y.copy()
        for j in range(i + 1, count):
            weight += a[j * count + i] * pulled[j]
            carried += coupling[j * count + i] * solved[j]
        for j in range(i):
            point += a[i * count + j] * stages[j]
        weight = weight + vjp(system.times_mass, y)[1](carried * (1 / h))[0]
        right = _solved(system, step.damp, start, y, _from_dense(tableau, count, i, weight, after))
        t, dt, dy = interval.at(tableau.c[i]), h * tableau.d[i], stages[i].copy()
        part = products.pulled(lambda system, y, t=t: system.rate(t, y), point, right)
        pulled[i], solved[i] = part, right
        total += part
        if bends:
            total += products.pulled(lambda s, y, dt=dt, dy=dy: slope(s, y, dt, dy), y, right)
    return total


def _solved(system: Any, solve: Any, t: Any, y: Any, right: Any) -> Any:
    """With a tangent, the matrix is block triangular, as in `Sensitive.linearised`."""
    if y.ndim == 1:
        return solve.transposed(right)
    x, late = np.zeros_like(right), solve.block.transposed(right[1].copy())
    pull = vjp(lambda state: system._along(system.tolerant, t, state, None, y[1], 1), y[0].copy())[
        1
    ]
    x[0], x[1] = solve.block.transposed(right[0] + pull(late)[0]), late
    return x


def _stochastic(parts: Any, products: Any, interval: Interval, y: Any, after: Any) -> Any:
    method = parts.method

    def advanced(system: Any, y: Any) -> Any:
        rate = system.rate(interval.start, y)
        return method.step(None, system, interval, y, rate, parts.control).y

    if after.coefficients is None:
        return products.pulled(advanced, y, after.last)
    chord = np.where(after.is_dense, vector(after.coefficients[0], y.shape), 0)
    return products.pulled(advanced, y, after.last + chord) - chord
