"""Long sums of float32 or complex64 for a device without float64, by Knuth's TwoSum."""

import math
from collections.abc import Sequence
from typing import cast

from treadle.compiler.frontend import calls
from treadle.compiler.frontend.static_arrays import dtypes
from treadle.compiler.frontend.static_arrays.folds import Fold
from treadle.compiler.frontend.values import (
    AbstractValue,
    Complex,
    Number,
    Scalar,
    StaticObject,
    Tuple,
)
from treadle.compiler.ir.nodes import Constant, Let, Operand, Value
from treadle.compiler.ir.types import FLOAT32
from treadle.language.derivatives import stop_gradient

_ZERO = Constant(FLOAT32, 0.0)


class CompensatedSum(Fold):
    """For each part of a number, its state has the total and what rounding has taken from that."""

    @property
    def start(self) -> AbstractValue:
        return Tuple((Scalar(_ZERO),) * (4 if self.type.kind == "c" else 2))

    def _exact(self, operation: str, *given: Operand) -> Operand:
        self.context.emit(let := Let(Value(FLOAT32), operation, given, self.context.at, "exact"))
        return let.result

    def _as_correction(self, error: Operand) -> Operand:
        """An infinite sum has none, and a derivative is that of the plain sum."""
        stopped = calls.call(self.context, StaticObject(stop_gradient), (Scalar(error),))
        let, error = self.context.let, cast(Scalar, stopped).operand
        is_finite = let("lt", let("abs", error), Constant(FLOAT32, math.inf))
        return let("select", is_finite, error, _ZERO)

    def step(self, state: AbstractValue, term: AbstractValue) -> AbstractValue:
        number, exact = dtypes.as_type(self.context, term, self.type), self._exact
        parts, found = cast(Sequence[Scalar], number.children() or (number,)), list[Operand]()
        for (old, lost), part in zip(_pairs(state), parts, strict=True):
            new = exact("add", old, part.operand)
            added = exact("sub", new, old)
            errors = exact("sub", old, exact("sub", new, added)), exact("sub", part.operand, added)
            lost = self._as_correction(exact("add", lost, exact("add", *errors)))
            high = exact("add", new, lost)  # Or `lost` would grow, and lose digits itself.
            found += high, self._as_correction(exact("sub", lost, exact("sub", high, new)))
        return Tuple(tuple(map(Scalar, found)))

    def result(self, state: AbstractValue) -> Number:
        parts = [Scalar(total) for total, _ in _pairs(state)]
        return Complex(*parts) if len(parts) > 1 else parts[0]


def _pairs(state: AbstractValue) -> list[tuple[Operand, Operand]]:
    numbers = [cast(Scalar, each).operand for each in state.children()]
    return [*zip(numbers[::2], numbers[1::2], strict=True)]
