"""What a plan may know about a call's arguments, and the key under which it is kept."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from treadle.capture.adapters import adapted
from treadle.capture.arrays import ARRAYS, ELEMENT_TYPES, Unusable, refusal
from treadle.capture.fingerprints import needs_converting
from treadle.driver.result_types import maker_of
from treadle.runtime.array import Array
from treadle.tensor import kinds
from treadle.tensor.kinds import NUMBER_TYPES, Kind
from treadle.tensor.notation.callables import Probe, held_arrays, probe_for
from treadle.tensor.notation.syntax import Syntax
from treadle.tensor.placement import Placement, placement_of
from treadle.tensor.stages import Layout
from treadle.tensor.tree import Constant, Node

NUMBERS = (int, float, complex, np.number, np.bool_)
_INTEGERS = (int, np.integer)
_AS_THEY_ARE = frozenset({np.ndarray, Array, range, *NUMBER_TYPES})


def viewed(given: Mapping[str, Any], by_value: frozenset[str]) -> tuple[Hashable, list[Any]]:
    """A key for the call's plan, and its values as kernels see them."""
    key: list[Any] = [*given]
    values = []
    for name, value in given.items():
        cls = type(value)
        view = value if cls in _AS_THEY_ARE else adapted(value)
        values.append(view)
        if isinstance(view, ARRAYS):
            key += cls, view.shape, view.strides, view.dtype, getattr(view, "_device", None)
        elif isinstance(view, Unusable):
            key.append(Unusable)
        elif isinstance(view, NUMBERS):
            is_known = name in by_value and isinstance(view, _INTEGERS)
            key += type(view), view if is_known else None
        elif cls is range:
            key += cls, view.start, view.stop, view.step
        else:
            key.append(maker_of(view))
            for held, array in held_arrays(view):
                key.append((type(held), array.dtype, getattr(array, "_device", None)))
    return tuple(key), values


class Arguments:
    """The arguments of one call, checked and sorted by what they are."""

    def __init__(self, syntax: Syntax, given: Mapping[str, Any]) -> None:
        self.arrays: dict[str, Layout] = {}
        self.numbers: dict[str, Any] = {}
        self.ranges: dict[str, range] = {}
        self.functions: dict[str, Any] = {}
        for name, value in given.items():
            if name in syntax.locals:
                raise TypeError(f"`{name}` was passed, but is a local variable of the formula")
            if name not in syntax.names:
                raise TypeError(f"`{name}` was passed, but is not in the formula")
            self.add(name, value)
        self.placement = common_placement(given)
        self.results: dict[Hashable, tuple[Probe, Kind | None]] = {}

    def add(self, name: str, value: Any) -> None:
        view = adapted(value)
        refused = view if isinstance(view, Unusable) else needs_converting(view)
        if isinstance(view, ARRAYS):
            refused = refusal(view)
            if refused is None and view.dtype not in ELEMENT_TYPES:
                refused = Unusable("an array of records", "Pass each field as an array of its own.")
            self.arrays[name] = Layout(view.shape, view.strides, view.dtype)
        elif isinstance(view, range):
            if view.step != 1:
                refused = Unusable(
                    "a range with a step", f"Put the step in the subscripts, as in `x[2*{name}]`."
                )
            self.ranges[name] = range(view.start, max(view.start, view.stop))
        elif isinstance(view, NUMBERS) and number_kind(view) in NUMBER_TYPES:
            if isinstance(view, int) and not -(2**63) <= view < 2**63:
                refused = Unusable(
                    "an int beyond 64 signed bits", "Pass `np.uint64(...)` or a float."
                )
            self.numbers[name] = view
        elif callable(view):
            self.functions[name] = view
        elif refused is None:
            refused = Unusable(
                f"of type {type(value).__name__}",
                "Pass an array (see `np.asarray`), a number, a function or a range.",
            )
        if refused is not None:
            shown = f"the {name[1:]}" if name.startswith("_") else f"`{name}`"
            raise TypeError(
                f"{shown} is {refused.what}, which a formula cannot use. {refused.remedy}"
            )

    @property
    def values(self) -> set[str]:
        return {*self.arrays, *self.numbers, *self.functions}

    def result_of(self, name: str, operands: Sequence[Node]) -> Kind | None:
        """The kind that a passed function returns, or None if that is not one number."""
        key = (name, *((o.kind, o.value) if isinstance(o, Constant) else o.kind for o in operands))
        if key not in self.results:
            probe = probe_for(name, operands)
            self.results[key] = probe, probe.result(self.functions[name])
        return self.results[key][1]


def number_kind(number: Any) -> Kind:
    if isinstance(number, np.generic):
        return kinds.kind_for(number.dtype)
    if isinstance(number, bool):
        return kinds.BOOL
    return next(kind for kind in (int, float, complex) if isinstance(number, kind))


def common_placement(given: Mapping[str, Any]) -> Placement:
    """Where the formula runs. The arrays that it subscripts must all be there."""
    placement = placement_of(given.values())
    for name, value in given.items() if placement.is_gpu and not placement.records else ():
        own = placement_of([value]).device
        if isinstance(adapted(value), ARRAYS) and own != placement.device:
            other = next(
                n for n, v in given.items() if placement_of([v]).device == placement.device
            )
            raise ValueError(
                f"`{name}` is on {own} and `{other}` is on {placement.device}, but a formula's "
                f'arrays must be on one device.\nMove it with tr.to(..., "{placement.device}").'
            )
    return placement
