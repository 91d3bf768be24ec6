"""Runs the kernels that give a problem's tangents, or its gradients, on one device."""

import contextlib
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle.driver.kernel import always_compiled, kernel
from treadle.language.items import index
from treadle.ode import methods
from treadle.ode.adjoints import outputs
from treadle.ode.adjoints.reels import Reel
from treadle.ode.adjoints.sweep import Sweep
from treadle.ode.adjoints.tapes import (
    DirectedTaping,
    Taping,
)
from treadle.ode.adjoints.variations import Leaf, Reporting, Variation
from treadle.ode.batches import allocated, integrated
from treadle.ode.checks import GREATEST_COUNT, on_host
from treadle.ode.model import Results
from treadle.ode.problem import DEFAULT_RTOL, Problem
from treadle.ode.states import viewed
from treadle.ode.summaries import output_type
from treadle.ode.tableaus import Explicit, Rosenbrock
from treadle.tensor.fusing import with_fma
from treadle.tensor.placement import Placement

# It stands in for the stiff methods whose steps depend on earlier ones, or on Newton's iterations.
_STIFF = "rodas5p"


class Varying(NamedTuple):
    """What a problem is differentiated by. `values` are the leaves as `Leaf` lays them out."""

    places: str
    leaves: tuple[Leaf, ...]
    values: tuple[Any, ...]
    start: Any  # `y0` as an array, if that varies
    moving: Any  # if it is a list, then 1 for each element that does, and 0 for the rest


class Directions(NamedTuple):
    """An array or None for each leaf, and for the start values."""

    leaves: Sequence[Any]
    start: Any


def _varied(problem: Problem, varying: Varying, along: Directions, rows: slice, **more: Any) -> Any:
    """The problem of some rows, with its variation."""
    part = problem.part(rows.start, rows.stop)
    leaves = tuple(
        leaf._replace(
            direction=_rows(direction, rows, leaf.is_own),
            packed=_rows(leaf.packed, rows, leaf.is_own),
        )
        for leaf, direction in zip(varying.leaves, along.leaves, strict=True)
    )
    start = _rows(along.start, rows, "y0" in problem.swept)
    variation = Variation(
        places=varying.places,
        leaves=leaves,
        start=start,
        first=part.first,
        output=problem.output,
        **more,
    )
    by_p = int(more["kind"] is not Taping)
    return part._replace(model=part.model._replace(variation=variation, by_p=by_p))


def _rows(array: Any, rows: slice, is_own: bool) -> Any:
    return array[rows] if is_own and array is not None else array


def _solved(problem: Problem, place: Placement) -> Results:
    results = allocated(problem, problem.trajectories, place.scratch)
    integrated(problem, results, place, {})
    return _shown(problem, results)


def _shown(problem: Problem, results: Results) -> Results:
    form = problem.model.form
    return results if form is None else results._replace(y=form.shown(results.y))


def tangents(problem: Problem, varying: Varying, along: Directions, place: Placement) -> Results:
    """The results, with tangents in place of the floats."""
    count = problem.trajectories
    found = allocated(problem._replace(t_eval=None), count, place.zeros)
    varied = _varied(problem, varying, along, slice(0, count), kind=Reporting, tangents=found)
    results = allocated(varied, count, place.scratch)
    integrated(varied, results, place, {})
    found = found._replace(y=results.dy_dp.reshape(results.y.shape))
    if problem.output is None:
        return found
    form = output_type(problem, results, place)
    out = place.scratch((count, *form.shape), form.base)
    given = (
        varied.model,
        varied.inputs,
        varied.t_eval,
        _shown(problem, results),
        _shown(problem, found),
    )
    with_fma(outputs.push, problem.fma).over(count)(out, *given)
    return found._replace(y=out)


@always_compiled
@kernel
def _scatter(out: Any, values: Any, floor: float) -> None:
    """Random signs and sizes, on the scale of each value, so that the tangent has the state's."""
    n = index()
    word = np.uint64(n + 1) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(len(out))
    word = (word ^ (word >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    share = (word >> np.uint64(40)) / 2**23 - 1
    size = max(abs(values[n]), floor)
    out[n] = math.copysign(0.5 + abs(share), share) * (size if 0 < size < math.inf else 1)


def _random(value: Any, floor: float, place: Placement) -> Any:
    out = place.scratch(value.shape, value.dtype)
    _scatter.over(out.size)(out.reshape(-1), value.reshape(-1), floor)
    return out


def _transposable(problem: Problem) -> Problem:
    """With a method whose steps can be transposed one by one, and room for more of them."""
    model, stepping = problem.model, problem.model.stepping
    tableau = methods.named(stepping.method).tableau
    if model.noise is None and not isinstance(tableau, Explicit | Rosenbrock):
        stepping = stepping._replace(method=_STIFF)
        if stepping.rtol is None:  # A step that suits another method may be too long.
            rtol = model.real(DEFAULT_RTOL[model.real])
            stepping = stepping._replace(rtol=rtol, atol=rtol / 1000, max_step=stepping.dt, dt=None)
    if stepping.rtol is not None:
        stepping = stepping._replace(max_steps=min(4 * stepping.max_steps + 10_000, GREATEST_COUNT))
    return problem._replace(model=model._replace(stepping=stepping))


class Gradients(NamedTuple):
    """Those of the leaves, those of each trajectory's start, and how many could not be found."""

    leaves: list[Any]
    start: Any
    failures: int


def gradients(
    problem: Problem,
    varying: Varying,
    cotangents: Results,
    place: Placement,
    along: Directions | None = None,
) -> Gradients:
    """Of the results weighed by the cotangents, or with `along` of their tangents weighed so.

    Guards only replace what is not finite, so the first try goes without them.
    """
    is_guarded = along is not None or any(leaf.is_large for leaf in varying.leaves)
    given = problem, varying, cotangents, place, along
    found = _gradients(*given, is_guarded) or _gradients(*given, True)
    assert found is not None
    return found


def _gradients(
    problem: Problem,
    varying: Varying,
    cotangents: Results,
    place: Placement,
    along: Directions | None,
    is_guarded: bool,
) -> Gradients | None:
    given, problem = problem, _transposable(problem)
    count, is_whole = problem.trajectories, along is not None
    model, stepping = problem.model, problem.model.stepping
    kind = DirectedTaping if is_whole or model.noise is None else Taping
    if along is None and kind is Taping:
        along = Directions([None] * len(varying.leaves), None)
    elif along is None:
        floor = 0.0 if stepping.rtol is None else _smallest_state(stepping)
        start = None if varying.start is None else _random(varying.start, floor, place)
        start = start if varying.moving is None else start * varying.moving
        along = Directions([_random(value, 0.0, place) for value in varying.values], start)
    sums, shape = _Sums(varying, place), (2, model.size) if is_whole else (model.size,)
    if is_whole and not (problem.output is model.constraints is None):
        raise NotImplementedError(
            "a solve with output= or a singular mass has no second derivatives"
        )
    if problem.output is not None:
        varied = _varied(given, varying, along, slice(0, count), kind=Taping)
        cotangents = _before_output(varied, _solved(given, place), cotangents, sums, place)
    adjoints = place.zeros((count, *shape), np.dtype(model.real))
    reel, rows = Reel(problem, shape, sums.bytes_each, place), slice(0, 0)
    doubtful = place.zeros((1,), np.dtype(np.int32))
    while rows.stop < count:
        rows = slice(rows.stop, min(rows.stop + reel.batch(), count))
        weights = cotangents.map(operator.itemgetter(rows))
        with sums.of(rows) as own:
            part = _varied(problem, varying, along, rows, kind=kind)
            task = Sweep(weights, adjoints[rows], own, is_guarded, doubtful, True, True)
            reel.reverse(part, task, rows.stop == count)
    reel.put_back()
    if on_host(doubtful)[0] or not (is_guarded or sums.are_finite()):
        return None
    lost = np.isnan(on_host(adjoints)).reshape(count, -1).any(axis=1).sum() if reel.fails else 0
    return Gradients(sums.finished(), adjoints[:, 0] if is_whole else adjoints, int(lost))


def _before_output(
    problem: Problem, results: Results, cotangents: Results, sums: "_Sums", place: Placement
) -> Results:
    """The cotangents of the states and times that the output function takes."""
    count, form = problem.trajectories, problem.model.form
    found = allocated(problem, count, place.zeros)
    with sums.of(slice(0, count)) as own:
        given = problem.model, problem.inputs, problem.t_eval, results, cotangents.y
        with_fma(outputs.pull, problem.fma).over(count)(_shown(problem, found), own, *given)
    return cotangents._replace(y=conjugated(form, found.y), t=cotangents.t + found.t)


def conjugated(form: Any, flat: Any) -> Any:
    """The cotangent of a complex number is the conjugate of those of its two parts."""
    if form is None or not form.is_complex:
        return flat
    flat = flat.copy()
    flat[..., 1::2] *= -1
    return flat


class _Sums:
    """The gradients of the leaves. Trajectories add to all but large ones in a set order."""

    def __init__(self, varying: Varying, place: Placement) -> None:
        self.totals = [place.zeros(value.shape, value.dtype) for value in varying.values]
        self._leaves, self._place = varying.leaves, place
        self._summed = [
            n for n, leaf in enumerate(self._leaves) if not (leaf.is_own or leaf.is_large)
        ]
        self.bytes_each = sum(self.totals[n].nbytes for n in self._summed)

    def are_finite(self) -> bool:
        """Of those that the sweep has not looked at."""
        found = zip(self.totals, self._leaves, strict=True)
        return all(np.isfinite(on_host(total)).all() for total, leaf in found if leaf.is_sent)

    def finished(self) -> list[Any]:
        """What has been added in memory is the pair of real adjoints, and not their conjugate."""
        for total, leaf in zip(self.totals, self._leaves, strict=True):
            if leaf.in_memory and total.dtype.kind == "c":
                viewed(total, np.finfo(total.dtype).dtype)[..., 1::2] *= -1
        return self.totals

    @contextlib.contextmanager
    def of(self, rows: slice) -> Iterator[tuple[Any, ...]]:
        """The `gradients` of `Products`, for some trajectories."""
        own = [
            _rows(x, rows, leaf.is_own) for x, leaf in zip(self.totals, self._leaves, strict=True)
        ]
        for n in self._summed:
            count, (shape, dtype) = rows.stop - rows.start, (own[n].shape, own[n].dtype)
            if self._leaves[n].is_sent:  # Neighbouring threads' sums lie side by side.
                own[n] = self._place.zeros((*shape, count), dtype).transpose(-1, *range(len(shape)))
            else:
                own[n] = self._place.zeros((count, *shape), dtype)
        yield tuple(own)
        for n in self._summed:
            self.totals[n] += summed(own[n])


def summed(rows: Any) -> Any:
    if isinstance(rows, np.ndarray):
        return rows.sum(axis=0, dtype=np.promote_types(rows.dtype, np.float64))
    return rows.sum(axis=0)


def _smallest_state(stepping: Any) -> float:
    """Below this, the error is controlled only in absolute terms."""
    atol, rtol = (
        on_host(x) if getattr(x, "ndim", 0) else x for x in (stepping.atol, stepping.rtol)
    )
    return float(np.min(atol / rtol))
