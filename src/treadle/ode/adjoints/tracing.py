"""A solve that PyTorch or JAX is following, whose derivatives need no compiled caller."""

import inspect
import os
from collections.abc import Mapping, Sequence
from typing import Any

from treadle.capture.adapters import adapted
from treadle.capture.arrays import stand_in
from treadle.frameworks.calls import Entry, LibraryCall
from treadle.frameworks.operators import Operator, Positions, Spec
from treadle.ode.adjoints.calls import evaluated
from treadle.ode.adjoints.multilinear import Multilinear
from treadle.ode.adjoints.samples import floats_of, for_a_trace


def entry_of(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Entry:
    named = dict(inspect.signature(function).bind(*args, **kwargs).arguments)
    if "noise" in named and named.get("seed") is None:
        named["seed"] = int.from_bytes(os.urandom(7))  # A derivative needs the same noise.
    return Entry(function, (), named, kind=SolveCall)


class SolveCall(LibraryCall):
    def _itself(self, count: int) -> "_Derivative":
        assert self._form is not None
        outputs = range(len(self._form.paths))
        floats = floats_of(self._form.fill([*outputs], True).root[0])
        results = [floats.index(n) if n in floats else None for n in outputs]
        return _Derivative(self, Multilinear.of_results(count, results))

    def vjp(self, wanted: Positions, used: Positions) -> Operator:
        return self._itself(len(self.reached)).vjp(wanted, used)

    def jvp(self, wanted: Positions, used: Positions) -> Operator:
        return self._itself(len(self.reached)).jvp(wanted, used)

    def _forms(self, specs: Sequence[Spec]) -> list[Any] | None:
        return [for_a_trace(self.arguments([stand_in(*spec) for spec in specs]))]

    def arguments(self, leaves: Sequence[Any]) -> dict[str, Any]:
        """The entry has them all by name."""
        named: dict[str, Any] = self._filled(leaves).root[2]
        return named


class _Derivative(Operator):
    def __init__(self, call: SolveCall, form: Multilinear) -> None:
        self.call, self.form, self.name = call, form, f"derivative of {call.name}"

    def __call__(self, *arrays: Any) -> Sequence[Any]:
        return evaluated(self.form, [*map(adapted, arrays)], self.call.arguments)

    def vjp(self, wanted: Positions, used: Positions) -> Operator:
        return _Derivative(self.call, self.form.vjp(wanted, used))

    def jvp(self, wanted: Positions, used: Positions) -> Operator:
        return _Derivative(self.call, self.form.jvp(wanted, used))
