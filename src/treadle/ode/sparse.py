"""Sparse Jacobians and their factors, in the kernel language. `sparsity.py` finds their pattern.

A matrix is an array of its entries, row by row. It is factored as `L D U` in an order that is fixed
beforehand, so a band stays a band. There is no pivoting, but a test of whether it was needed.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from treadle.language.derivatives import jvp
from treadle.language.groups import private
from treadle.language.items import prange, unchecked
from treadle.language.values import vector
from treadle.ode.linear import magnitude
from treadle.ode.model import Model
from treadle.ode.patterns import NO_ENTRY

# Pivoting is needed if a pivot is below this power of the machine epsilon times the shift, or if
# elimination has cancelled terms that are greater by its inverse than all else on that diagonal.
_LEAST_PIVOT = 0.4


class Sparse:
    """As `linear.Dense`. Columns of one colour share no row, so one derivative gives them all."""

    def __init__(self, model: Model) -> None:
        self.pattern, self.size, self.real = model.sparsity, model.size, model.real
        self.model, self.colours = model, len(self.pattern.colour_starts) - 1

    def mass(self) -> Any:
        return None if self.model.mass is None else self.model.mass[0]

    def blank(self) -> Any:
        return np.zeros(len(self.pattern.columns), self.real)

    def members(self, colour: Any) -> Any:
        return vector(self.pattern.colours, self.size) == colour

    def jacobian(self, rates: Any, y: Any) -> Any:
        matrix = self.blank()
        for colour in range(self.colours):
            slopes = jvp(rates, (y,), (self.members(colour).astype(self.real),))[1]
            self.revise(matrix, colour, lambda row, column, old, new=slopes: new[row])
        return matrix

    def revise(self, matrix: Any, colour: Any, revised: Any) -> None:
        pattern = self.pattern
        with unchecked():
            for n in prange(pattern.colour_starts[colour], pattern.colour_starts[colour + 1]):
                entry = pattern.coloured[n]
                matrix[entry] = revised(pattern.rows[entry], pattern.columns[entry], matrix[entry])

    def diagonal(self, matrix: Any) -> Any:
        return np.array([matrix[self.pattern.diagonal[n]] for n in range(self.size)])

    def product(self, matrix: Any, x: Any) -> Any:
        pattern, result = self.pattern, np.empty_like(x)
        with unchecked():
            for row in prange(self.size):
                total = self.real(0)
                for entry in range(pattern.row_starts[row], pattern.row_starts[row + 1]):
                    total += matrix[entry] * x[pattern.columns[entry]]
                result[row] = total
        return result

    def factors(self, dtype: Any) -> "Factors":
        plan = self.pattern.elimination
        room = plan.room or len(plan.later)
        return Factors(plan, private((2, room), dtype), np.empty(self.size, dtype))

    def factorised(self, shift: Any, matrix: Any) -> "Factors":
        factors = self.factors(self.real)
        factors.update(shift, self.mass(), matrix)
        return factors

    def constrained(self, kept: Any, combined: Any, matrix: Any) -> "Factors":
        factors = self.factors(self.real)
        factors.update(self.real(1), kept, matrix * combined.entries[self.pattern.rows])
        return factors


class Factors(NamedTuple):
    """`L` by columns and `U` by rows, negated and without their ones, and the inverse of `D`."""

    plan: Any
    triangles: Any
    pivots: Any

    def update(self, shift: Any, mass: Any, jacobian: Any) -> None:
        """Factor `shift * mass - jacobian`, where the mass is a `Diagonal` or None.

        Where that needs pivoting they are NaN. The step is then shortened, which makes the shift
        larger, and a large enough shift needs none unless the mass is singular.
        """
        plan, a, pivots = self
        lower, upper = np.empty_like(pivots), np.empty_like(pivots)
        least = np.finfo(jacobian.dtype).eps ** _LEAST_PIVOT

        def border(i: Any) -> None:
            """Row and column `i`. They reach only the states below it in the elimination tree."""
            first, last = plan.earlier_starts[i], plan.earlier_starts[i + 1]
            with unchecked():
                for n in prange(first, last):
                    k, left, above = plan.earlier[n], plan.sources[n, 0], plan.sources[n, 1]
                    lower[k] = jacobian[left] if left != NO_ENTRY else 0
                    upper[k] = jacobian[above] if above != NO_ENTRY else 0
                inertia = shift if mass is None else shift * mass.entries[plan.order[i]]
                pivot = own = inertia - jacobian[plan.diagonal[i]]
                growth = 0 * least
                for n in range(first, last):
                    k, place = plan.earlier[n], plan.places[n]
                    left, above = lower[k], upper[k]
                    for m in prange(plan.later_starts[k], place):
                        j = plan.later[m]
                        lower[j] += left * a[1, m]
                        upper[j] += above * a[0, m]
                    factor = left * pivots[k]
                    a[0, place], a[1, place] = factor, above * pivots[k]
                    pivot, growth = pivot - factor * above, growth + magnitude(factor * above)
                size = magnitude(pivot)
                is_safe = least * growth <= max(size, magnitude(own))
                is_safe &= least * magnitude(inertia) <= size
                pivots[i] = 1 / pivot if is_safe else math.nan

        if plan.schedule is None:
            for i in range(len(pivots)):
                border(i)
            return
        for level in range(len(plan.schedule.is_wide)):
            low, high = plan.schedule.levels[level], plan.schedule.levels[level + 1]
            if plan.schedule.is_wide[level]:
                for i in prange(low, high):
                    border(i)
            else:
                for i in range(low, high):
                    border(i)

    def __call__(self, right: Any) -> Any:
        return self._solved(right, 0)

    def transposed(self, right: Any) -> Any:
        return self._solved(right, 1)

    def _solved(self, right: Any, first: int) -> Any:
        plan, a, pivots = self
        x, result = np.empty_like(right), np.empty_like(right)

        def forward(entry: Any, row: Any, column: Any) -> None:
            with unchecked():
                x[row] += a[first, entry] * x[column]

        def backward(entry: Any, row: Any, column: Any) -> None:
            with unchecked():
                x[column] += a[1 - first, entry] * x[row]

        with unchecked():
            for i in prange(len(x)):
                x[i] = right[plan.order[i]]
            self._sweep(forward, False)
            x *= pivots
            self._sweep(backward, True)
            for i in prange(len(x)):
                result[plan.order[i]] = x[i]
        return result

    def _sweep(self, visit: Any, is_backward: bool) -> None:
        """Visits the entries of `L`, each after those of its column's row, or else all reversed."""
        plan, schedule = self.plan, self.plan.schedule
        with unchecked():
            if schedule is None:
                for n in (
                    range(len(plan.later) - 1, -1, -1) if is_backward else range(len(plan.later))
                ):
                    visit(n, plan.later[n], plan.columns[n])
                return
            count = len(schedule.rounds)
            for k in range(count - 1, -1, -1) if is_backward else range(count):
                for n in prange(schedule.threads):
                    entry, row, column = [schedule.rounds[k, part, n] for part in (0, 1, 2)]
                    if entry != NO_ENTRY:
                        visit(entry, row, column)
