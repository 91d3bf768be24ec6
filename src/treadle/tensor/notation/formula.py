"""`tr.formula` and `tr.compute`. A formula keeps a plan for each form of its arguments."""

import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import numpy as np

from treadle.driver.following import is_followed
from treadle.hooks import RESULT_FORMS
from treadle.runtime.devices import host
from treadle.tensor.notation.arguments import viewed
from treadle.tensor.notation.evaluation import Evaluation
from treadle.tensor.notation.syntax import parse
from treadle.tensor.placement import for_each_kind, joined, starts_a_trace

_PLANS_KEPT = 64
_FORMULAS_KEPT = 256

_Plan = TypeVar("_Plan")


class Formula:
    """A formula in index notation. Call it with its arrays, numbers and functions by name.

    Functions. sqrt, cbrt, exp, exp2, expm1, log, log2, log10, log1p, sin, cos, tan and their `h`
    and `a` forms, atan2, hypot, erf, erfc, gamma, lgamma, abs, sign, copysign, floor, ceil, trunc,
    round, isnan, isinf, isfinite, real, imag, conj, max, min, where, len, and the conversions int,
    float, float32, float64, complex64 and complex128. A name that is passed hides one of these.
    Only the chosen side of a condition is computed. A passed output may be narrower than the right
    side, but not of a lower kind, such as integers for floats.

    Ranges. A name in a subscript is an index, unless it is passed as a number. Its range is the
    `range` passed for it, which can have no step; or that of the axes which it subscripts alone;
    narrowed to what keeps linear subscripts in bounds, whatever condition is around them; or else
    the whole axis of its `wrap`, `clamp` or `pad`. On the left, `pad` drops what falls outside.

    Reducers. Over no elements, `mean` is NaN, and `max`, `min`, `argmax` and `argmin` raise. NaN
    wins an extreme, as in NumPy. Integer sums widen as in `np.sum`. A float scatter gathers in
    double precision if its output is float16, or if it has over 512 terms for each element or 2**24
    in all. A tiled contraction adds up to 16,384 terms in order. `fma=False` also avoids BLAS.

    Limits, each a ValueError. 10,000 characters; a depth of 100, with local names written out;
    5,000 operations; 64 nested conditions and loops; 20,000 statements in a generated kernel; 1,000
    branches and reducers under a gradient; 2**60 for an index; 2**62 points in a nest of loops;
    4,096 bits in an integer made of literals. Names cannot start with an underscore.
    """

    __module__ = "treadle"

    def __init__(self, text: str, /, *, fma: bool | None = None) -> None:
        self._syntax, self._fma = parse(text), None if fma is None else bool(fma)
        self._text = text
        self._plans: dict[Hashable, Any] = {}
        # The plans for NumPy arrays and floats alone, under a key that is quicker to make.
        self._quick: dict[Hashable, Evaluation] = {}

    def __repr__(self) -> str:
        option = "" if self._fma is None else f", fma={self._fma}"
        return f"treadle.formula({self._text!r}{option})"

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Formula, fma=self._fma), (self._text,)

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
        if evaluation is None:
            return self._evaluate(arguments, key)
        return evaluation.run(values, arguments)

    def _evaluate(self, arguments: dict[str, Any], quick_key: Hashable) -> Any:
        if starts_a_trace():
            return for_each_kind(self, **arguments)
        key, values = viewed(arguments, self._syntax.subscripting)
        try:
            evaluation = self._known(key, arguments) or self._new(key, Evaluation, arguments)
            if quick_key is not None and not host().recording:
                _keep(self._quick, quick_key, evaluation)
            return evaluation.run(values, arguments)
        except TypeError:
            if not is_followed(arguments):
                raise
        return joined(self, (), arguments, arguments.get(self._syntax.output), (), _pullback)

    def _result_form(self, /, **arguments: Any) -> Any:
        return RESULT_FORMS.load().formula(self._text, arguments)

    def _known(self, key: Hashable, arguments: dict[str, Any]) -> Any:
        """A function's result may change type with any global or field, so it is asked again."""
        plan = self._plans.get(key)
        for probe, kind in plan.results if plan else ():
            if probe.result(arguments[probe.name]) is not kind:
                return None
        return plan

    def _new(self, key: Hashable, make: Callable[..., _Plan], *arguments: Any) -> _Plan:
        try:
            plan = make(self._syntax, self._fma, *arguments)
        except RecursionError:
            raise ValueError("the formula is nested too deeply to plan: split it in two") from None
        if not host().recording:
            _keep(self._plans, key, plan)
        return plan

    def explain(self, /, **arguments: Any) -> None:
        """Print the ranges of the indices and the plan for these arguments, without running it."""
        with sys.modules["torch"].no_grad() if "torch" in sys.modules else contextlib.nullcontext():
            key, values = viewed(arguments, self._syntax.subscripting)
            print(self._new(key, Evaluation, arguments).describe(values))

    def vjp(
        self, cotangent: Any, names: Iterable[str] | None = None, /, **arguments: Any
    ) -> dict[str, Any]:
        """The gradient of `sum(cotangent * output)` for each of `names`, by name.

        The default is every float array, float, and callable that has an adjoint. The entry
        for a passed output is for its old contents. Of equal extremes, the first takes all. In a
        contraction such as a matrix product, NaN and infinity spread as they do in BLAS.

        An interpolator has an adjoint. So has an object whose `adjoint_of` names the attribute that
        holds its array, and whose `add_adjoint(gradient, cotangent, *arguments)` adds, by
        `tr.atomic_add`, `cotangent` times the derivative of its call by each element of that array.
        """
        wanted = None if names is None else (names,) if isinstance(names, str) else tuple(names)
        if starts_a_trace():
            return for_each_kind(self.vjp, cotangent, wanted, **arguments)
        if splines := [name for name, value in arguments.items() if _is_spline(value)]:
            chosen = [name for name in splines if wanted is None or name in wanted]
            if chosen:
                rest = None if wanted is None else tuple(n for n in wanted if n not in chosen)
                found = self._planned_vjp(cotangent, rest, arguments)
                return found | {
                    name: self._by_values(cotangent, name, arguments) for name in chosen
                }
        return self._planned_vjp(cotangent, wanted, arguments)

    def _by_values(self, cotangent: Any, name: str, arguments: dict[str, Any]) -> Any:
        """The gradient for an interpolator that solves for its table, which the compiler finds."""
        from treadle.tensor.notation.gradients import by_values

        return by_values(
            self, self._syntax.output, name, cotangent, tuple(arguments), *arguments.values()
        )

    def _planned_vjp(
        self, cotangent: Any, wanted: Any, arguments: dict[str, Any]
    ) -> dict[str, Any]:
        from treadle.tensor.notation.gradients import COTANGENT, Gradients

        key, values = viewed({**arguments, COTANGENT: cotangent}, self._syntax.subscripting)
        key = (key, wanted, *Gradients.looks_of(values))
        gradients: Gradients = self._known(key, arguments) or self._new(
            key, Gradients, arguments, cotangent, wanted
        )
        return gradients.run(values)


def _is_spline(value: Any) -> bool:
    samples = getattr(value, "_samples", None) if hasattr(value, "_from_parts") else None
    return samples is not None and samples[0] is not None and samples[0].dtype.kind == "f"


def _pullback(call: Any, wanted: list[Any], cotangent: Any) -> list[Any] | None:
    """The planner's gradients, if each array is an argument or has a callable's adjoint."""
    from treadle.driver.skeletons import Skeleton
    from treadle.tensor.adjoints import UnplannedError
    from treadle.tensor.notation.gradients import adjoint_array

    formula, _, arguments = call
    names: list[list[str]] = [[] for _ in wanted]
    for name, value in arguments.items():
        own = adjoint_array(value) if callable(value) else value
        within = Skeleton(value, (type(wanted[0]),))
        for number, array in enumerate(wanted):
            if within.mentions(array) > (array is own):
                return None
            names[number] += [name] * (array is own)
    try:
        found = formula.vjp(cotangent, [name for each in names for name in each], **arguments)
    except UnplannedError:
        return None
    return [functools.reduce(operator.add, map(found.get, each)) for each in names]


def _keep(plans: dict[Hashable, Any], key: Hashable, plan: object) -> None:
    if len(plans) >= _PLANS_KEPT:
        plans.clear()
    plans[key] = plan


_remembered = functools.lru_cache(maxsize=_FORMULAS_KEPT)(Formula)


def formula(text: str, /, *, fma: bool | None = None) -> Formula:
    """Parse a formula such as "y[i] = A[i,k] * x[k]", to call, explain or differentiate.

    `fma` is as for `tr.kernel`.
    """
    make = _remembered if isinstance(text, str) else Formula
    return make(text) if fma is None else make(text, fma=bool(fma))


def compute(text: str, /, *, fma: Any = None, **arguments: Any) -> Any:
    """Compute a formula such as "y[i] = A[i,k] * x[k]" from the arrays given by name.

    `fma` is as for `tr.kernel`, unless the formula has an operand of that name.
    """
    parsed = _remembered(text) if type(text) is str else Formula(text)
    if fma is None:
        return parsed(**arguments)
    if "fma" in parsed._syntax.names:
        return parsed(fma=fma, **arguments)
    return formula(text, fma=fma)(**arguments)


vars(compute)["_result_form"] = lambda text, /, **given: RESULT_FORMS.load().formula(text, given)
