"""Every tableau meets the order conditions of its method, error estimate and dense output."""

import functools
import itertools
import math

import numpy as np
import pytest

from treadle.ode import methods
from treadle.ode.tableaus import Collocation, Explicit, Implicit, padded

# The orders of the result, of the embedded result, and of dense output
ORDERS = {
    "rk23": (3, 2, 3),
    "rk4": (4, None, 3),
    "tsit5": (5, 4, 4),
    "dopri5": (5, 4, 4),
    "vern7": (7, 6, 6),
    "dop853": (8, 5, 7),
    "vern9": (9, 8, 9),
    "rosenbrock23": (2, 3, 2),
    "rodas4": (4, 3, 3),
    "rodas5p": (5, 4, 4),
    "kvaerno3": (3, 2, 3),
    "kvaerno5": (5, 4, 4),
    "radau": (5, None, 3),
}
ONE_STEP = [method for method in methods.ORDINARY if not method.is_multistep]


@functools.cache
def trees(order):
    """Rooted trees with so many nodes, each as the sorted tuple of its subtrees."""
    if order == 1:
        return {()}
    return {
        tuple(sorted((*rest, branch)))
        for size in range(1, order)
        for branch, rest in itertools.product(trees(size), trees(order - size))
    }


def nodes(tree):
    return 1 + sum(map(nodes, tree))


def density(tree):
    return nodes(tree) * math.prod(map(density, tree))


def classical(tableau):
    """The matrices A and Gamma, and the weights of the result, the error and dense output."""
    if isinstance(tableau, Collocation):
        a = np.linalg.inv(tableau.slopes)
        return a, 0 * a, np.array([a[-1], 0 * a[-1], *tableau.dense @ a])
    if isinstance(tableau, Explicit):
        rows = [(), *tableau.a, *tableau.extra]
        b, error = tableau.a[-1], tableau.error or ()
    elif isinstance(tableau, Implicit):
        rows = [(), *((*row, tableau.gamma) for row in tableau.a)]
        b, error = rows[-1], tableau.error
    else:
        rows, b, error = tableau.a, tableau.b, tableau.error
    n = len(rows)
    a, weights = padded(rows, n), padded([b, error, *tableau.dense], n)
    if isinstance(tableau, Explicit | Implicit):
        return a, 0 * a, weights
    gamma = np.linalg.inv(np.eye(n) / tableau.gamma - padded(tableau.coupling, n))
    return a @ gamma, gamma, weights @ gamma


def order_of(weights, a, gamma, x=1.0, tolerance=2e-13):
    """Hairer and Wanner, Solving ODEs II, section IV.7: Gamma counts under an only child."""

    @functools.cache
    def stage_weights(tree):
        matrix = a + gamma if len(tree) == 1 else a
        return math.prod((matrix @ stage_weights(b) for b in tree), start=np.ones(len(a)))

    for order in itertools.count(1):
        for tree in trees(order):
            if abs(weights @ stage_weights(tree) - x**order / density(tree)) > tolerance:
                return order - 1


def test_the_trees_are_all_there():
    assert [len(trees(n)) for n in range(1, 11)] == [1, 1, 2, 4, 9, 20, 48, 115, 286, 719]
    assert list(ORDERS) == [method.name for method in ONE_STEP]


@pytest.mark.parametrize("method", ONE_STEP, ids=lambda method: method.name)
def test_order_conditions(method):
    order, embedded, dense_order = ORDERS[method.name]
    a, gamma, (b, error, *dense) = classical(method.tableau)
    assert order_of(b, a, gamma) == order
    if embedded is not None:
        assert max(order_of(b + sign * error, a, gamma) for sign in (1, -1)) == embedded
        power = min(order, embedded) + 1
        if coarse := getattr(method.tableau, "coarse", None):  # It divides the error's square.
            power = 2 * power - (order_of(b + padded([coarse], len(b))[0], a, gamma) + 1)
        assert method.error_power == power
    for x in np.linspace(0.3, 1, 9):
        weights = x * sum((2 * x - 1) ** j * row for j, row in enumerate(dense))
        assert order_of(weights, a, gamma, x, 1e-11) >= dense_order
    assert weights == pytest.approx(b, abs=1e-11)
    c = method.tableau.c
    assert c == pytest.approx(a.sum(axis=1)[-len(c) :], abs=1e-13)


@pytest.mark.parametrize(
    "method", [m for m in ONE_STEP if m.is_stiff], ids=lambda method: method.name
)
def test_stiff_methods_are_l_stable_with_bounded_dense_output(method):
    a, gamma, (b, _, *dense) = classical(method.tableau)

    def growth(weights, z):
        return abs(
            1 + z * weights @ np.linalg.solve(np.eye(len(a)) - z * (a + gamma), [1] * len(a))
        )

    assert max(growth(b, 1j * y) for y in np.logspace(-2, 5, 200)) < 1 + 1e-9
    assert growth(b, -1e7) < 1e-5
    assert growth(dense[0] / 2, -1e7) < 5


def test_only_kvaerno5_has_a_node_past_its_step():
    outside = {m.name: c for m in ONE_STEP for c in m.tableau.c if not 0 <= c <= 1}
    assert outside == {"kvaerno5": pytest.approx(1.23, abs=0.01)}
