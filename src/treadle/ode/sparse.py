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

# Elimination may add this power of the machine epsilon, times its own size, to a diagonal entry.
_GROWTH = -0.7
# In entries, what it costs a group of threads to share one row.
_SHARING = 6


class Sparse:
    """As `linear.Dense`. Columns of one colour share no row, so one derivative gives them all."""

    def __init__(self, model: Model) -> None:
        self.pattern, self.size, self.real = model.sparsity, model.size, model.real
        self.colours = len(self.pattern.colour_starts) - 1

    def mass(self) -> None:
        return None

    def blank(self) -> Any:
        return private(len(self.pattern.columns), self.real)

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
        return Factors(plan, private((2, len(plan.later)), dtype), np.empty(self.size, dtype))

    def factorised(self, shift: Any, matrix: Any) -> "Factors":
        factors = self.factors(self.real)
        factors.update(shift, None, matrix)
        return factors


class Factors(NamedTuple):
    """`L` by columns and `U` by rows, negated and without their ones, and the inverse of `D`."""

    plan: Any
    triangles: Any
    pivots: Any

    def update(self, shift: Any, mass: None, jacobian: Any) -> None:
        """Factor `shift - jacobian`. Where that needs pivoting they are NaN, which shortens a step.

        That makes the shift larger, and a large enough shift needs none.
        """
        plan, a, pivots = self
        lower, upper = np.empty_like(pivots), np.empty_like(pivots)
        limit = np.finfo(jacobian.dtype).eps ** _GROWTH

        def border(i: Any) -> None:
            """Row and column `i`. They reach only the states below it in the elimination tree."""
            first, last = plan.earlier_starts[i], plan.earlier_starts[i + 1]
            with unchecked():
                for n in prange(first, last):
                    k, left, above = plan.earlier[n], plan.sources[n, 0], plan.sources[n, 1]
                    lower[k] = jacobian[left] if left >= 0 else 0
                    upper[k] = jacobian[above] if above >= 0 else 0
                pivot = own = shift - jacobian[plan.diagonal[i]]
                growth = 0 * limit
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
                is_safe = growth <= limit * max(magnitude(own), magnitude(shift))
                pivots[i] = 1 / pivot if is_safe else math.nan

        self._sweep(border, plan.earlier_starts, False)

    def _sweep(self, visit: Any, starts: Any, backward: bool) -> None:
        """Each level's rows are independent. A group divides either them or the entries of each."""
        size, levels = len(self.pivots), self.plan.levels
        if levels is None:
            for i in range(size - 1, -1, -1) if backward else range(size):
                visit(i)
            return
        for n in range(len(levels) - 1):
            level = len(levels) - 2 - n if backward else n
            low, high = levels[level], levels[level + 1]
            if starts[high] - starts[low] < _SHARING * (high - low) ** 2:
                for i in prange(low, high):
                    visit(i)
            else:
                for i in range(low, high):
                    visit(i)

    def __call__(self, right: Any) -> Any:
        return self._solved(right, 0)

    def transposed(self, right: Any) -> Any:
        return self._solved(right, 1)

    def _solved(self, right: Any, first: int) -> Any:
        plan, a, pivots = self
        x, result = np.empty_like(right), np.empty_like(right)

        def forward(i: Any) -> None:
            with unchecked():
                total = right[plan.order[i]]
                for n in prange(plan.earlier_starts[i], plan.earlier_starts[i + 1]):
                    total += a[first, plan.places[n]] * x[plan.earlier[n]]
                x[i] = total

        def backward(i: Any) -> None:
            with unchecked():
                total = x[i] * pivots[i]
                for n in prange(plan.later_starts[i], plan.later_starts[i + 1]):
                    total += a[1 - first, n] * x[plan.later[n]]
                x[i] = result[plan.order[i]] = total

        self._sweep(forward, plan.earlier_starts, False)
        self._sweep(backward, plan.later_starts, True)
        return result
