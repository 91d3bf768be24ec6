"""Finds how `y0` and `p` are meant, where their shapes alone do not say.

A 2-D `y0` is a row for each trajectory, and an array in a named `p` is shared, if the user's
functions work with that. Otherwise they are one matrix, and a column. `squares.py` has the
exception.
"""

from typing import Any

import numpy as np

from treadle.driver.result_types import maker_of
from treadle.ode import checks, names
from treadle.ode.ensembles import Reading
from treadle.ode.trials import Outcome, Trial
from treadle.runtime.requests import warn

_REMEMBERED = 256
_FOUND: dict[object, Any] = {}
# The makers of right sides that have been seen to turn a real state into a complex one.
WIDENING: set[object] = set()
# Why no other reading was taken, for the maker of a right side that has just fitted none.
DOUBTS: dict[object, str] = {}


def _remembered(key: object, find: Any) -> Any:
    found = _FOUND.get(key)
    if found is None:
        if len(_FOUND) >= _REMEMBERED:
            _FOUND.clear()
        found = _FOUND[key] = find()
    return found


def forget() -> None:
    """After a fault, which may come from a global that has changed, or that will."""
    _FOUND.clear()


def _axes(y0: Any, state_shape: Any) -> list[int]:
    if state_shape is None:
        return [1, 2] if y0.ndim == 2 else [max(min(y0.ndim - 1, 2), 1)]
    shape = tuple(state_shape) if isinstance(state_shape, (tuple, list)) else (state_shape,)
    if not shape or shape not in (y0.shape, y0.shape[1:]):
        raise ValueError(
            f"y0 has shape {y0.shape}, which is neither state_shape={shape} "
            "nor that with a first axis for the trajectories"
        )
    return [len(shape)]


def _sweeps(p: Any, sweep: Any, rows: set[int]) -> list[tuple[names.Path, ...]]:
    """The sets of fields that may be the columns."""
    if not names.has_names(p):
        if sweep is not None:
            raise TypeError("sweep names fields of p, which must be a dict or a dataclass")
        return [()]
    leaves = list(names.leaves(p))
    arrays = {
        x.path: len(x.value) for x in leaves if getattr(x.value, "ndim", type(x.value) is list)
    }
    if sweep is not None or isinstance(p, names.Record):
        is_table = sweep is None and p._sweeps
        paths = tuple(
            arrays if is_table else [x.path for x in chosen(leaves, sweep or (), "sweep")]
        )
        # A y0 of another length may still be a matrix.
        return [paths] if len(rows | {arrays.get(path) for path in paths}) < 2 or not rows else []
    lengths = [length for length in dict.fromkeys(arrays.values()) if not rows or length in rows]
    return [(), *(tuple(path for path in arrays if arrays[path] == n) for n in lengths)]


def chosen(leaves: list[names.Leaf], wanted: Any, role: str) -> list[names.Leaf]:
    """The leaves at or under some names."""
    wanted = [wanted] if isinstance(wanted, str) else list(wanted)
    for name in wanted:
        if not any(f"{leaf.name}.".startswith(f"{name}.") for leaf in leaves):
            known = ", ".join(leaf.name for leaf in leaves)
            raise ValueError(f"{role} has {name!r}, which is not among the numbers of p: {known}")
    return [x for x in leaves if any(f"{x.name}.".startswith(f"{name}.") for name in wanted)]


def reading_of(trial: Trial, state_shape: Any, sweep: Any, rows: set[int]) -> Reading:
    """`rows` has the numbers of trajectories that other inputs give."""
    reading, shape = _first_that_works(trial, state_shape, sweep, rows), trial.y0.shape
    is_real = trial.y0.dtype.kind != "c" and not reading.is_complex
    is_square = len(shape) == 2 and shape[0] == shape[1] > 1
    if not (is_square and is_real and reading.axes == 1 and state_shape is None):
        return reading
    verdict = trial.verdict_on_square(reading.columns)
    if verdict == "matrix":
        return _first_that_works(trial, shape, sweep, rows)
    if verdict == "one-sided" and np.array_equal(checks.on_host(trial.y0), np.eye(shape[0])):
        verdict = "unclear"  # It is how the equation of a propagator starts.
    if verdict == "unclear" or (verdict == "unknown" and trial.takes_real(shape)):
        text = (
            f"y0 of shape {shape} is taken as a vector for each of {shape[0]} trajectories, but f "
            f"may be meant for one matrix. Pass state_shape={shape} for that, or else "
            f"state_shape={shape[1:]}."
        )
        warn(text, UserWarning)
    return reading


def _first_that_works(trial: Trial, state_shape: Any, sweep: Any, rows: set[int]) -> Reading:
    y0, p, maker = trial.y0, trial.p, maker_of(trial.functions.f)
    options, usual = [], Reading(_axes(y0, state_shape)[0])
    for axes in _axes(y0, state_shape):
        own = rows | {len(y0)} if y0.ndim > axes else rows
        if len(own) < 2:
            options += [Reading(axes, False, paths) for paths in _sweeps(p, sweep, own)]
    if not options:  # The numbers of trajectories differ, and `ensemble` says how.
        return usual._replace(columns=_sweeps(p, sweep, set())[0])
    is_first = options[0].axes == usual.axes
    usual = options[0] if is_first else usual._replace(columns=_sweeps(p, sweep, set())[0])
    is_real = y0.dtype.kind != "c"
    if options == [usual] and not (is_real and maker in WIDENING):
        return usual
    if is_real and options[0].axes == 1 and not any(option.columns for option in options):
        if trial.takes_real(y0.shape[-1:]):
            return usual
    key = trial.key(), tuple(options), usual
    outcomes = _remembered(key, lambda: _outcomes(trial, options, usual))
    best = max(outcome.fits for outcome in outcomes)
    if all(outcome.trouble for outcome in outcomes):
        DOUBTS.clear()
        DOUBTS[maker] = "\n".join(_doubt(each, p) for each in outcomes if each.reading != usual)
    working = [outcome.reading for outcome in outcomes if outcome.fits == best]
    if best <= 0 and (best < 0 or working[0].axes != usual.axes):
        return usual  # The solve itself says what is wrong.
    return working[0] if len(working) == 1 or not best else _settled(trial, working)


def _doubt(outcome: Outcome, p: Any) -> str:
    axes, _, columns = outcome.reading
    swept = [leaf.name for leaf in names.leaves(p) if leaf.path in columns] if columns else []
    ways = ["y0 as one matrix"] * (axes > 1) + [f"sweep={swept}"] * bool(swept)
    return f"With {' and '.join(ways) or 'complex states'}: {outcome.trouble}"


def _outcomes(trial: Trial, options: list[Reading], usual: Reading) -> list[Outcome]:
    """Real rows that work with all of `p` shared have no rival."""
    shape, outcomes = trial.y0.shape, list[Outcome]()
    for option in options:
        if any(
            x.reading.axes == option.axes and not (x.trouble or x.reading.columns) for x in outcomes
        ):
            continue
        outcomes.append(outcome := trial.outcome(option))
        if option.axes != usual.axes and shape[0] != shape[1] and not outcome.trouble:
            # Rows whose number is wrong must not pass for a matrix.
            if not trial.outcome(option._replace(axes=1)).trouble:
                outcomes[-1] = Outcome(option, -1, f"that needs state_shape={shape}")
        if outcome.reading == Reading() and not outcome.trouble:
            break
    return outcomes


def _settled(trial: Trial, working: list[Reading]) -> Reading:
    first, others = working[0], [each for each in working if each.axes != working[0].axes]
    rivals = [each for each in working[1:] if each.axes == first.axes]
    if rivals and first.columns:
        label = {leaf.path: leaf.name for leaf in names.leaves(trial.p)}
        one, other = ([label[path] for path in way.columns] for way in (first, rivals[0]))
        raise ValueError(f"which fields of p sweep is not clear: pass sweep={one} or sweep={other}")
    if not (others and first.is_complex and trial.y0.shape[0] == trial.y0.shape[1]):
        return first
    y0 = checks.on_host(trial.y0)
    if np.allclose(y0, y0.conj().T, atol=1e-6) and np.isclose(y0.trace(), 1):  # a density matrix
        return others[0]
    raise ValueError(
        f"y0 of shape {y0.shape} may be one matrix, or a vector for each of {len(y0)} "
        f"trajectories: pass state_shape={y0.shape} or state_shape={y0.shape[1:]}"
    )


def varied(trial: Trial, reading: Reading, wanted: list[str]) -> list[names.Leaf]:
    """The fields that have sensitivities. For "p", an int is one if it works as a float."""
    leaves = list(names.leaves(trial.p))
    if "p" not in wanted:
        return chosen(leaves, wanted, "sensitivity")
    kinds = {x.path: checks.number_array(x.value, "p").dtype.kind for x in leaves}
    ints = [path for path, kind in kinds.items() if kind in "iu"]

    def needed_whole() -> list[names.Path]:
        fits = trial.outcome(reading).fits
        if trial.outcome(reading, ints).fits >= fits:
            return []
        return [path for path in ints if trial.outcome(reading, [path]).fits < fits]

    whole = _remembered((trial.key(), reading), needed_whole) if ints else []
    return [leaf for leaf in leaves if kinds[leaf.path] != "b" and leaf.path not in whole]
