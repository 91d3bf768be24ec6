"""A `Problem`, and the checks of the options that say how its steps are taken."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from treadle.ode import checks, methods, names
from treadle.ode.ensembles import Ensemble
from treadle.ode.launching import MANY_STATES, MOST_DENSE, MOST_STATES, MOST_STIFF
from treadle.ode.linear import Diagonal
from treadle.ode.model import Inputs, Model, Stepping

DEFAULT_RTOL = {np.float32: 1e-4, np.float64: 1e-6}
_DEFAULT_STEPS = 1_000_000
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_NUMBERS = frozenset({type(None), int, float, np.float64})


class Problem(NamedTuple):
    """`first` is the number of its first trajectory, if it is a part of a larger ensemble."""

    model: Model
    inputs: Inputs
    swept: tuple[str, ...]  # the inputs that are an array with a row for each trajectory
    first: int
    trajectories: int
    kept: tuple[int, ...]  # for each of the model's roots
    t_eval: Any
    output: Any
    fma: bool | None
    columns: tuple[names.Path, ...]  # all arrays that have such rows, those of `swept` too
    is_single: bool  # whether nothing sweeps, so that the solution has no axis for trajectories

    @property
    def time_dtype(self) -> np.dtype[Any]:
        """Times come back in the clock's precision, unless the spans were given in float32."""
        model = self.model
        narrows = model.clock is not model.real and {_FLOAT32} == {
            end.dtype for end in self.inputs[:2] if checks.is_array(end)
        }
        return _FLOAT32 if narrows or model.clock is np.float32 else _FLOAT64

    def rows(self) -> list[Any]:
        return [names.at(self, path) for path in self.columns]

    def with_rows(self, rows: Any) -> "Problem":
        """With other arrays in the places of `rows()`."""
        problem = self
        for path, old, new in zip(self.columns, self.rows(), rows, strict=True):
            problem = problem if new is old else names.replaced(problem, path, new)
        return problem

    def changing_shared(self, change: Callable[["Problem"], "Problem"]) -> "Problem":
        """Apply a function that is not to see the rows."""
        return change(self.with_rows([None] * len(self.columns))).with_rows(self.rows())

    def part(self, start: int, stop: int) -> "Problem":
        if stop - start == self.trajectories:
            return self
        problem = self.with_rows([array[start:stop] for array in self.rows()])
        return problem._replace(first=self.first + start, trajectories=stop - start)


def method_named(name: Any, choices: tuple[methods.Method, ...]) -> methods.Method:
    wanted = name.lower() if isinstance(name, str) else ""
    wanted = methods.ALIASES.get(wanted, wanted)
    for method in choices:
        if method.name == wanted:
            return method
    known = ", ".join(f'"{method.name}"' for method in choices)
    raise ValueError(f"unknown method {name!r:.40}: choose from {known}")


def stepping(
    given: Ensemble,
    method: methods.Method,
    dt: Any,
    max_steps: Any,
    rtol: Any = None,
    atol: Any = None,
    max_step: Any = None,
) -> Stepping:
    options = dt, max_steps, rtol, atol, max_step
    if not _NUMBERS.issuperset(map(type, options)) or "t0" in given.swept or "t1" in given.swept:
        return _stepping(given, method, *options)
    ends = (0, 0) if dt is None else given.inputs[:2]
    return _known_stepping(method.name, given.real, given.clock, given.size, *ends, *options)


@functools.lru_cache(maxsize=64, typed=True)
def _known_stepping(
    name: str, real: Any, clock: Any, size: int, t0: Any, t1: Any, *options: Any
) -> Stepping:
    """The checks would take longer than a small solve."""
    given = Ensemble(Inputs(t0, t1, None, None), (), None, real, clock, size, None, None)
    return _stepping(given, methods.named(name), *options)


def _stepping(
    given: Ensemble,
    method: methods.Method,
    dt: Any,
    max_steps: Any,
    rtol: Any,
    atol: Any,
    max_step: Any,
) -> Stepping:
    clock, steps = given.clock, _DEFAULT_STEPS
    dt = None if dt is None else checks.positive(dt, "dt", clock)
    unbounded = max_step is None or (isinstance(max_step, float) and max_step == math.inf)
    max_step = None if unbounded else checks.positive(max_step, "max_step", clock)
    if given.size > (most := MOST_STIFF if method.is_stiff else MOST_STATES):
        raise checks.TooLargeError(
            f'"{method.name}" takes at most {most:,} states, not {given.size:,}'
        )
    if dt is not None and rtol is None and atol is None:
        if method.is_multistep:
            raise ValueError(f'"{method.name}" cannot take fixed steps: give rtol too, or no dt')
        dt, max_step = dt if max_step is None else min(dt, max_step), None
        if not {"t0", "t1"} & set(given.swept):
            length = abs(float(given.inputs.t1) - float(given.inputs.t0))
            needed = length / float(dt) if length < math.inf else 0
            steps = int(min(steps + needed, checks.GREATEST_COUNT))
    elif method.error_power is None:
        raise ValueError(f'"{method.name}" takes fixed steps: give dt, and no tolerances')
    else:
        rtol, atol = _tolerances(given, rtol, atol)
    steps = steps if max_steps is None else checks.whole(max_steps, "max_steps", 1)
    return Stepping(method.name, dt, rtol, atol, max_step, steps)


def _tolerances(given: Ensemble, rtol: Any, atol: Any) -> tuple[Any, Any]:
    real, limits = given.real, np.finfo(given.real)
    rtol = checks.finite(DEFAULT_RTOL[real] if rtol is None else rtol, "rtol", real)
    atol = rtol / real(1000) if atol is None else checks.finite(atol, "atol", real)
    for name, tolerance in (("rtol", rtol), ("atol", atol)):
        if tolerance.shape not in ((), (given.size,)):
            raise ValueError(
                f"{name} must be one number or one for each of the {given.size} state(s), "
                f"not of shape {tolerance.shape}"
            )
    if rtol.min() < 4 * limits.eps:
        remedy = ", or pass y0 as float64" * (real is np.float32)
        raise ValueError(
            f"{real.__name__} cannot meet rtol={rtol.min():.2g}: "
            f"use at least {4.2 * limits.eps:.1g}{remedy}"
        )
    if atol.min() < 0:
        raise ValueError(f"atol cannot be negative, but it is {atol.min():.2g}")
    # A state that stays at zero would otherwise give 0 / 0.
    return rtol[()], np.maximum(atol, limits.tiny)


def mass_matrix(given: Ensemble, method: methods.Method, mass: Any) -> Any:
    """The `mass` and the `constraints` of a `Model`."""
    if not method.takes_mass:
        able = (f'"{m.name}"' for m in methods.ORDINARY if m.takes_mass)
        raise ValueError(f'"{method.name}" cannot use a mass matrix: choose {", ".join(able)}')
    is_sparse, shape = hasattr(mass, "tocsr"), (given.size, given.size)
    matrix = mass.tocsr() if is_sparse else checks.finite(mass, "mass", given.real)
    if matrix.shape != shape:
        raise ValueError(f"mass must have shape {shape}, not {matrix.shape}")
    diagonal = checks.finite(matrix.diagonal(), "mass", given.real)
    if given.size > MANY_STATES and (matrix != 0).sum() == np.count_nonzero(diagonal):
        kept = diagonal != 0
        inverse = np.divide(1, diagonal, out=np.zeros_like(diagonal), where=kept)
        both, constraints = (
            tuple(Diagonal(entries.astype(given.real), given.size) for entries in pair)
            for pair in ((diagonal, inverse), (kept, ~kept))
        )
    elif given.size > MOST_DENSE:
        raise ValueError(f"a mass matrix for over {MOST_DENSE:,} states must be diagonal")
    else:
        matrix = checks.finite(matrix.toarray(), "mass", given.real) if is_sparse else matrix
        both, constraints, kept = _decomposed(matrix)
    return both, None if kept.all() else constraints


def _decomposed(matrix: Any) -> Any:
    """The same two for a whole matrix, and which of its singular values count."""
    # Rows may be in very different units, which must not pass for a loss of rank.
    scales = np.where(matrix.any(axis=1), abs(matrix).max(axis=1), 1).astype(float)
    balanced, cutoff = matrix / scales[:, None], len(matrix) * np.finfo(matrix.dtype).eps
    left, sizes, right = np.linalg.svd(balanced)
    kept = (sizes > cutoff * sizes[0])[:, None]
    both = np.array([matrix, np.linalg.pinv(balanced, cutoff) / scales], matrix.dtype)
    return both, np.array([right * kept, left.T * ~kept / scales], matrix.dtype), kept
