"""`tr.formula` and `tr.compute`. A formula keeps a plan for each form of its arguments."""

import functools
import sys
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import numpy as np

from treadle.errors import CompileError
from treadle.notation.arguments import viewed
from treadle.notation.evaluation import Evaluation
from treadle.notation.syntax import parse
from treadle.ops.places import is_rehearsing, rehearse
from treadle.runtime import rehearsal

_PLANS_KEPT = 64
_FORMULAS_KEPT = 256

_Plan = TypeVar("_Plan")


class Formula:
    """A formula in index notation. Call it with its arrays, numbers and functions by name."""

    __module__ = "treadle"

    def __init__(self, text: str, /) -> None:
        self._syntax = parse(text)
        self._plans: dict[Hashable, Any] = {}
        # The plans for NumPy arrays and floats alone, under a key that is quicker to make.
        self._quick: dict[Hashable, Evaluation] = {}

    def __repr__(self) -> str:
        return f"treadle.formula({self._syntax.source.text!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Formula, (self._syntax.source.text,)

    def __call__(self, /, **arguments: Any) -> Any:
        """The output: a new array or a number, or the array that was passed under its name."""
        looks: list[Any] = [*arguments]
        values = [*arguments.values()]
        for value in values:
            if type(value) is np.ndarray:
                looks += value.shape, value.strides, value.dtype
            elif type(value) is not float:
                return self._evaluate(arguments, None)
            else:
                looks.append(None)
        key = tuple(looks)
        evaluation = self._quick.get(key)
        if evaluation is None or rehearsal.active:
            return self._evaluate(arguments, key)
        return evaluation.run(values, arguments)

    def _evaluate(self, arguments: dict[str, Any], quick_key: Hashable) -> Any:
        if rehearsal.active and is_rehearsing():
            return rehearse(self, **arguments)
        key, values, foreign = viewed(arguments, self._syntax.subscripting)
        if foreign and _needs_gradients(foreign):
            from treadle.notation.autograd import tracked

            return tracked(self, self._syntax.output, arguments)

        def run(evaluation: Evaluation) -> Any:
            if quick_key is not None and not rehearsal.active:
                _keep(self._quick, quick_key, evaluation)
            return evaluation.run(values, arguments)

        return self._with_plan(key, lambda: Evaluation(self._syntax, arguments), run)

    def _with_plan(
        self, key: Hashable, make: Callable[[], _Plan], run: Callable[[_Plan], Any]
    ) -> Any:
        plan = None if rehearsal.active else self._plans.get(key)
        if plan is not None:
            try:
                return run(plan)
            except CompileError:
                pass  # A function returns another type than it did. Any other fault will recur.
        plan = _within_stack(make)
        if not rehearsal.active:
            _keep(self._plans, key, plan)
        return run(plan)

    def explain(self, /, **arguments: Any) -> None:
        """Print the ranges of the indices and the plan for these arguments, without running it."""
        evaluation = _within_stack(lambda: Evaluation(self._syntax, arguments))
        print(evaluation.describe(viewed(arguments, self._syntax.subscripting)[1]))

    def vjp(
        self, cotangent: Any, names: Iterable[str] | None = None, /, **arguments: Any
    ) -> dict[str, Any]:
        """The gradient of `sum(cotangent * output)` for each of `names`, by name.

        The default is every float array, float, and callable that has an adjoint.
        """
        from treadle.notation.gradients import COTANGENT, Gradients

        wanted = None if names is None else (names,) if isinstance(names, str) else tuple(names)
        if is_rehearsing():
            return rehearse(self.vjp, cotangent, wanted, **arguments)
        key, values, _ = viewed({**arguments, COTANGENT: cotangent}, self._syntax.subscripting)
        found: dict[str, Any] = self._with_plan(
            (key, wanted, *Gradients.looks_of(values)),
            lambda: Gradients(self._syntax, arguments, cotangent, wanted),
            lambda gradients: gradients.run(values),
        )
        return found


def _needs_gradients(arrays: list[Any]) -> bool:
    wanted = any(getattr(array, "requires_grad", False) for array in arrays)
    return wanted and "torch" in sys.modules and sys.modules["torch"].is_grad_enabled()


def _keep(plans: dict[Hashable, Any], key: Hashable, plan: object) -> None:
    if len(plans) >= _PLANS_KEPT:
        plans.clear()
    plans[key] = plan


def _within_stack(make: Callable[[], _Plan]) -> _Plan:
    try:
        return make()
    except RecursionError:
        raise ValueError("the formula is nested too deeply to plan: split it in two") from None


_remembered = functools.lru_cache(maxsize=_FORMULAS_KEPT)(Formula)


def formula(text: str, /) -> Formula:
    """Parse a formula such as "y[i] = A[i,k] * x[k]", to call, explain or differentiate."""
    return _remembered(text) if isinstance(text, str) else Formula(text)


def compute(text: str, /, **arguments: Any) -> Any:
    """Compute a formula such as "y[i] = A[i,k] * x[k]" from the arrays given by name."""
    return formula(text)(**arguments)
