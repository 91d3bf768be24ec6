"""The derivatives of one call of a solver, in the shapes of its arguments and of its solution.

Leaves go by their numbers, and results by their positions in `floats_of`. What is missing is zero.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from treadle.ode import placements, presenting
from treadle.ode.adjoints import passes
from treadle.ode.adjoints.leaves import Leaves
from treadle.ode.adjoints.multilinear import Multilinear
from treadle.ode.adjoints.samples import floats_of, posed
from treadle.ode.batches import allocated, settled
from treadle.ode.checks import is_array
from treadle.ode.model import Occurrences, Results
from treadle.ode.problem import Problem
from treadle.ode.solution import FailureWarning
from treadle.ode.summaries import output_type
from treadle.runtime.devices import device_of
from treadle.runtime.requests import warn
from treadle.runtime.transfer import to
from treadle.tensor.placement import Placement, placement_of


def _require_differentiable(problem: Problem, arguments: Mapping[str, Any]) -> None:
    for name in ("sensitivity", "statistics", "sink", "client"):
        if arguments.get(name):
            raise TypeError(f"a solve with {name}= cannot be differentiated: leave that out")
    if problem.model.noise is not None and arguments.get("seed") is None:
        raise TypeError("give solve_sde a seed, so that its derivative meets the same noise")


class Call:
    def __init__(
        self,
        problem: Problem,
        arguments: Mapping[str, Any],
        given: Sequence[Any],
        wanted: list[int],
    ) -> None:
        _require_differentiable(problem, arguments)
        device = arguments.get("device")
        home = placement_of(
            [arguments.get(name) for name in ("f", "noise", "t_span", "y0", "p", "args")]
        )
        self.place = placements.of(problem, Placement(home.device), device)[0]
        self.leaves = Leaves(problem, arguments, given, wanted, self.place)
        problem = settled(self.leaves.problem, self.place.device, device is not None)
        self.problem = problem.with_rows([to(rows, self.place.device) for rows in problem.rows()])
        self.varying = self.leaves.varying()

    def pushed(self, tangents: Mapping[int, Any]) -> list[Any]:
        """The tangents of the results."""
        problem, along = self.problem, self.leaves.directions(tangents)
        results = passes.tangents(problem, self.varying, along, self.place)._replace(dy_dp=None)
        return floats_of(presenting.solution(problem, results, problem.is_single, 0, None))

    def pulled(
        self, cotangents: Mapping[int, Any], tangents: Mapping[int, Any] | None = None
    ) -> dict[int, Any]:
        """The gradient of the weighed results, or with tangents its derivative along those."""
        along = None if tangents is None else self.leaves.directions(tangents)
        found = passes.gradients(
            self.problem, self.varying, self._flat(cotangents), self.place, along
        )
        if found.failures:
            warn(
                f"{found.failures:,} of {self.problem.trajectories:,} trajectories have no "
                "gradient, and make it NaN: they fail, or only touch an event or a jump",
                FailureWarning,
            )
        return self.leaves.gradients(found)

    def _flat(self, cotangents: Mapping[int, Any]) -> Results:
        """As the solver lays its results out."""
        problem, place, form = self.problem, self.place, self.problem.model.form
        specs = allocated(problem, problem.trajectories, lambda *spec: spec)
        if problem.output is not None and 0 not in cotangents:
            found = output_type(problem, allocated(problem, 1, place.scratch), place)
            specs = specs._replace(y=((problem.trajectories, *found.shape), found.base))

        def laid_out(position: int, spec: Any, is_state: bool) -> Any:
            if (array := cotangents.get(position)) is None:
                return place.zeros(*spec)
            array = to(array if is_array(array) else np.array(array), place.device)
            array = array[None] if problem.is_single else array
            return passes.conjugated(form, form.flat(array)) if is_state and form else array

        t, y, last = (
            laid_out(1, specs.t, False),
            laid_out(0, specs.y, problem.output is None),
            laid_out(2, specs.last, True),
        )
        events = (
            Occurrences(laid_out(3 + 2 * n, each.t, False), laid_out(4 + 2 * n, each.y, True), t)
            for n, each in enumerate(specs.events)
        )
        return Results(y, t, None, None, None, None, None, None, last, tuple(events))


def evaluated(
    form: Multilinear, inputs: Sequence[Any], arguments: Callable[[Sequence[Any]], dict[str, Any]]
) -> list[Any]:
    """A derivative of the call whose arguments are made from the leaves among the inputs."""

    def call(wanted: list[int]) -> Call:
        # Each is then known by its identity, though one array may be passed twice.
        leaves = [_copy(x) if n in wanted else x for n, x in enumerate(inputs[: form.leaves])]
        given = arguments(leaves)
        return Call(posed(given), given, leaves, wanted)

    found = zip(form.evaluated(inputs, call), form.likes, strict=True)
    return [_zeros_like(inputs[like or 0]) if x is None else x for x, like in found]


def _copy(leaf: Any) -> Any:
    return leaf[...] if is_array(leaf) else leaf * 1


def _zeros_like(value: Any) -> Any:
    return device_of(value).zeros(value.shape, value.dtype) if is_array(value) else type(value)(0)
