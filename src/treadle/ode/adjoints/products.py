"""Products with transposed Jacobians, and the sums of the gradients, in the kernel language."""

from typing import Any

import numpy as np

from treadle.language.derivatives import beside, vjp, without_guards
from treadle.language.groups import private
from treadle.ode.linear import is_finite


class Products:
    """`gradients` has an array for each leaf, with a row for each trajectory unless it is large."""

    def __init__(self, system: Any, gradients: Any, is_guarded: bool = True) -> None:
        self.is_guarded = is_guarded
        self.system, self.gradients, self.leaves = system, gradients, system.model.variation.leaves
        found = zip(self.leaves, system.p, gradients, strict=True)
        self.sums = tuple(
            whole if leaf.is_large else whole[system.row] if leaf.is_sent else _zeros(leaf, x)
            for leaf, x, whole in found
        )

    def pulled(
        self, function: Any, y: Any, cotangent: Any, p: Any = None, is_rare: bool = False
    ) -> Any:
        """The gradient of `function(system, y)` by `y`. That by the leaves goes into the sums."""
        system = self.system
        own = system.p if p is None else tuple(map(_in_memory, self.leaves, p))
        found = zip(self.leaves, own, self.sums, strict=True)
        given = tuple(
            beside(x, total, leaf.is_sent or (leaf.is_large and not leaf.is_own))
            if leaf.in_memory
            else x
            for leaf, x, total in found
        )

        def pull() -> Any:
            return vjp(lambda y, p: function(system.at(p), y), y, given)[1](cotangent)

        by_state, by_leaves = pull() if self.is_guarded or is_rare else without_guards(pull)
        for total, part in zip(self.sums, by_leaves, strict=True):
            if part is not None:
                total += part
        return by_state

    def are_finite(self) -> Any:
        """Of the sums that are the trajectory's own."""
        found = True
        for leaf, total in zip(self.leaves, self.sums, strict=True):
            found = found and (leaf.is_large or leaf.is_sent or is_finite(total))
        return found

    def finish(self, spoilt: Any) -> None:
        """Hand in the sums, plus a number that is 0 or NaN."""
        system = self.system
        found = zip(self.leaves, system.p, self.sums, self.gradients, strict=True)
        for leaf, value, total, whole in found:
            if not (leaf.is_large or leaf.is_sent):
                is_number = leaf.is_own and not np.ndim(value)
                whole[system.row] += (total[0] if is_number else total) + spoilt
            elif spoilt != 0:
                whole[system.row if leaf.is_own or leaf.is_sent else ...] = spoilt


def _in_memory(leaf: Any, value: Any) -> Any:
    """A short array that has been computed is a vector in registers."""
    if leaf.is_large or not leaf.in_memory:
        return value
    array = _zeros(leaf, value)
    array[...] = value
    return array


def _zeros(leaf: Any, value: Any) -> Any:
    if not np.ndim(value):
        return np.zeros_like(np.array([value]))
    if not leaf.in_memory or (leaf.is_own and leaf.shape):
        return np.zeros_like(value)
    total = private(leaf.shape or value.shape, value.dtype)
    total[...] = 0
    return total
