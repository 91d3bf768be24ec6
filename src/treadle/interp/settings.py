"""Reads and checks the arguments of `Interpolator`, and spells them out for each axis."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from treadle.capture.adapters import adapted
from treadle.capture.arrays import ELEMENT_TYPES, DeviceArray, Tracked, Unusable, untracked
from treadle.interp.axes import End, filled_with
from treadle.language.items import Const
from treadle.runtime.transfer import to

STEPS = ("nearest", "previous", "next", "exact")
DEGREES = {"quadratic": 2, "cubic": 3}
HERMITE = ("pchip", "akima", "hermite")
KINDS = (*STEPS, "linear", *DEGREES, "lanczos", *HERMITE)
BOUNDARIES = ("not-a-knot", "natural", "flat", "periodic", "reflect", "grid-constant")
_REPEATING = ("periodic", "reflect")
RULES = ("error", "clamp", "linear", *_REPEATING)


class Setting(NamedTuple):
    """`points` rise, or are None for 0, 1, 2, ... `precision` is the epsilon that they came in."""

    points: Any
    descending: Const
    precision: float
    kind: str
    boundary: str
    below: End
    above: End


def numbers_in(given: Any, name: str) -> Any:
    """A host or GPU array that a kernel can read, with no copy if `given` is one."""
    array = untracked(adapted(given))
    if isinstance(array, Unusable):
        raise TypeError(f"{name} is {array.what}. {array.remedy}")
    if not isinstance(array, DeviceArray):
        if np.any(getattr(array, "mask", False)) if isinstance(array, np.ndarray) else False:
            raise ValueError(f"{name} has masked entries: pass `.filled(np.nan)` or another fill")
        try:
            array = np.asarray(array)
        except ValueError as error:
            raise ValueError(f"{name} must be a rectangular array: {error}") from None
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype not in ELEMENT_TYPES:
        raise TypeError(f"{name} must hold numbers of at most double precision, not {array.dtype}")
    return array


def is_followed(given: Any) -> bool:
    """Whether PyTorch or JAX is differentiating or tracing an array."""
    return isinstance(adapted(given), Tracked)


def read_settings(values: Any, axes: Any, kind: Any, boundary: Any, outside: Any) -> list[Setting]:
    shape = values.shape
    axes = each_axis(axes, len(shape))
    count = len(axes)
    if not 0 < count <= len(shape):
        raise ValueError(
            f"values of shape {shape} have no axis {len(shape)}"
            if count or not shape
            else "`axes` is empty: give knots or None for each axis"
        )
    if 0 in shape[count:]:
        raise ValueError(f"axis {shape.index(0, count)} of the values is empty")
    if count == 1 and isinstance(outside, tuple | list) and len(outside) == 2:
        outside = (outside,)
    named = {"kind": kind, "boundary": boundary, "outside": outside}
    columns = [_repeated(given, count, name) for name, given in named.items()]
    settings = []
    for number, (knots, kind, boundary, outside) in enumerate(zip(axes, *columns, strict=True)):
        try:
            _require_word(kind, KINDS, "kind")
            _require_word(boundary, BOUNDARIES, "boundary")
            if kind in HERMITE and count > 1:
                raise ValueError(f'"{kind}" is for one dimension, and there are {count}')
            ends = _ends(outside, values.dtype)
            if boundary == "grid-constant":
                _require_blendable(shape[number], kind, knots, ends)
            elif shape[number] == 1:  # Whatever its kind, the function is constant.
                kind = kind if kind in (*STEPS, "hermite") else "nearest"
                ends = [End("clamp") if end.rule in _REPEATING else end for end in ends]
            else:
                _require_points(shape[number], kind, boundary)
            settings.append(Setting(*_knots(knots, shape[number]), kind, boundary, *ends))
        except (TypeError, ValueError) as error:
            raise type(error)(f"axis {number}: {error}") from None
    return settings


def each_axis(axes: Any, ndim: int) -> list[Any]:
    if axes is None:
        return [None] * ndim
    if isinstance(axes, tuple | list):
        return [axes] if axes and isinstance(axes[0], numbers.Number) else list(axes)
    return [axes]


def _repeated(given: Any, count: int, name: str) -> list[Any]:
    if not isinstance(given, tuple | list):
        return [given] * count
    if len(given) != count:
        raise ValueError(f"`{name}` has {len(given)} entries, and the grid has {count} axes")
    return list(given)


def _require_word(word: Any, known: tuple[str, ...], name: str, other: str = "") -> None:
    if not isinstance(word, str) or word not in known:
        choices = ", ".join(f'"{each}"' for each in known)
        raise ValueError(f"`{name}` must be one of {choices}{other}, not {word!r}")


def _ends(outside: Any, dtype: np.dtype[Any]) -> list[End]:
    sides = outside if isinstance(outside, tuple | list) else (outside, outside)
    if len(sides) != 2:
        raise ValueError(f"`outside` takes one rule or a pair (below, above), not {len(sides)}")
    ends = []
    for side in sides:
        if isinstance(side, numbers.Real):
            ends.append(filled_with(float(side)))
        elif isinstance(side, numbers.Complex):
            if dtype.kind != "c":
                raise ValueError(f"the fill value {side} is complex, and the values are real")
            ends.append(filled_with(complex(side)))
        else:
            _require_word(side, RULES, "outside", " or a number")
            ends.append(End(str(side)))
    return ends


def _require_points(count: int, kind: str, boundary: str) -> None:
    needed, subject = 1, f'"{kind}"'
    if kind in DEGREES and boundary == "not-a-knot":
        needed, subject = DEGREES[kind] + 1, f'"{kind}" with the boundary "not-a-knot"'
    if count < needed:
        raise ValueError(f"{subject} needs at least {needed} point(s), and there are {count}")


def _require_blendable(count: int, kind: str, knots: Any, ends: list[End]) -> None:
    name, solves = 'the boundary "grid-constant"', kind in DEGREES or kind in HERMITE
    if any(end.rule not in ("fill", "nan") for end in ends):
        raise ValueError(f"{name} needs a number as `outside`, to blend into")
    if solves and not all(end.rule == "fill" and np.isfinite(end.fill) for end in ends):
        raise ValueError(f'{name} needs a finite fill value for "{kind}"')
    if count < (1 if knots is None else 2):
        raise ValueError(f"{name} needs a spacing of the knots, and there are {count} point(s)")


def _knots(given: Any, count: int) -> tuple[Any, bool, float]:
    if given is None:
        return None, False, 0.0
    array = numbers_in(given, "the array of knots")
    if array.dtype.kind == "c":
        raise TypeError("the knots must be real")
    if array.shape != (count,):
        raise ValueError(f"the knots have shape {array.shape}, and there are {count} values")
    if is_followed(given):  # Compiled code checks the rest.
        return given, False, 0.0
    points = to(array, "cpu").astype(np.float64)
    if not np.isfinite(points).all():
        bad = np.isfinite(points).argmin()
        raise ValueError(f"the knots must be finite, and knot {bad} is {points[bad]}")
    descending = bool(points[-1] < points[0])
    with np.errstate(over="ignore", divide="ignore"):
        steps = np.diff(points) * (-1 if descending else 1)
        if (steps <= 0).any():
            bad = (steps <= 0).argmax()
            raise ValueError(
                f"the knots are {'repeated' if steps[bad] == 0 else 'not sorted'}: "
                f"knots {bad} and {bad + 1} are {points[bad]} and {points[bad + 1]}"
            )
        if not np.isfinite([2 * steps.sum(), (1 / steps).max(initial=0)]).all():
            raise ValueError("the knots are too far apart or too close for float64: rescale them")
    precision = float(np.finfo(array.dtype if array.dtype.kind == "f" else np.float64).eps)
    return np.ascontiguousarray(points[::-1] if descending else points), descending, precision
