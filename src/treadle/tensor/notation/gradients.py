"""Reverse-mode gradients of a formula, as further assignments for the planner."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from treadle.capture.adapters import adapted
from treadle.capture.arrays import ARRAYS
from treadle.driver.jit import jit
from treadle.language.derivatives import vjp
from treadle.tensor import kinds, tree
from treadle.tensor.adjoints import Adjoint, Backward, Region, UnplannedError
from treadle.tensor.notation.arguments import (
    Arguments,
    common_placement,
    number_kind,
)
from treadle.tensor.notation.lowering import Equation, lower
from treadle.tensor.notation.scatters import as_sum
from treadle.tensor.notation.syntax import Syntax
from treadle.tensor.placement import HOST
from treadle.tensor.plan import Plan
from treadle.tensor.planner import Planner
from treadle.tensor.stages import Layout, packed
from treadle.tensor.tree import Access, Call, Node, Scalar

COTANGENT = "_cotangent"


def adjoint_array(function: Any) -> Any:
    """The array that a callable's `add_adjoint` gives gradients for, or None if it has none."""
    name = getattr(function, "adjoint_of", None)
    if name is None:
        return None
    array = getattr(function, name, None) if isinstance(name, str) else None
    if not isinstance(adapted(array), ARRAYS) or not hasattr(function, "add_adjoint"):
        raise TypeError(
            f"`{type(function).__name__}.adjoint_of` must be the name of an attribute that holds "
            "an array, and the class must have the method `add_adjoint`"
        )
    return array


@jit
def by_values(
    formula: Any, output: str, name: str, cotangent: Any, names: tuple[str, ...], *values: Any
) -> Any:
    """The gradient by the values of the interpolator that is passed as `name`."""
    given = {names[n]: values[n] for n in range(len(names))}

    def evaluate(interpolator: Any) -> Any:
        own = {key: value.copy() if key == output else value for key, value in given.items()}
        own[name] = interpolator
        return formula(**own)

    return vjp(evaluate, given[name])[1](cotangent)[0].values


class Gradients:
    """For calls of `vjp` whose arguments look like these. It keeps none of them."""

    def __init__(
        self,
        syntax: Syntax,
        fma: bool | None,
        given: Mapping[str, Any],
        cotangent: Any,
        wanted: Sequence[str] | None,
    ) -> None:
        arguments = Arguments(syntax, given)
        equation = lower(syntax, arguments)
        target, output = equation.target, equation.output
        if kinds.category(target.kind) != "f":
            cause = (
                f"only a real float output has gradients, and `{syntax.output}` is {output.dtype}"
            )
            raise UnplannedError(cause)
        self.results = [*arguments.results.values()]
        layouts = _differentiable(arguments)
        for name in wanted or ():
            if name not in layouts:
                raise UnplannedError(
                    f"`{name}` has no gradient: it must be passed as a float array, a float, or a "
                    "callable with `adjoint_of`"
                )
        self._names = list(layouts if wanted is None else dict.fromkeys(wanted))
        arguments.add(COTANGENT, cotangent)
        placement = common_placement({**given, "the cotangent": cotangent})
        self._gives_numbers = placement == HOST
        self._planner = planner = Planner(placement, arguments.arrays, fma)
        for name in self._names:
            planner.result(_gradient(name), layouts[name])
        equation = as_sum(planner, equation)
        _, value, indices, guard, *_ = equation
        seed = _cotangent_at(arguments, output, target.operands)
        if syntax.output in self._names:
            self._keep_old(syntax, arguments, equation)
        backward = Backward(set(self._names))
        if tree.points(indices):
            backward.propagate(value, Adjoint(seed), Region(indices, guard))
        for leaf, adjoint, region in backward.contributions:
            self._contribute(leaf, adjoint, region)
        self._plan = Plan(planner, [*given, COTANGENT])

    @staticmethod
    def looks_of(values: Sequence[Any]) -> Iterator[Hashable]:
        """What else a plan depends on: the shapes of the arrays within callables."""
        for value in values:
            array = adjoint_array(value) if callable(value) else None
            yield None if array is None else (tuple(array.shape), adapted(array).dtype)

    def _keep_old(self, syntax: Syntax, arguments: Arguments, equation: Equation) -> None:
        """The old contents of a passed output count wherever they are not overwritten."""
        name, layout = _gradient(syntax.output), equation.output
        axes = layout.axes()
        whole = _cotangent_at(arguments, layout, axes)
        self._planner.assign(Access(name, layout.kind, axes), whole, axes, None, adds=False)
        if not equation.adds:
            reached = Access(name, layout.kind, equation.target.operands)
            self._planner.fill(reached, equation.indices, equation.guard, 0)

    def _contribute(self, leaf: Node, adjoint: Node, region: Region) -> None:
        assert isinstance(leaf, Access | Scalar | Call)
        planner, name = self._planner, _gradient(leaf.name)
        target = Access(name, planner.layouts[name].kind, leaf.operands)
        if isinstance(leaf, Call):
            planner.clear(name)
            with planner.accumulating(target) as total:
                call = Call(leaf.name, leaf.kind, [adjoint, *leaf.operands], into=total.name)
                planner.perform(call, region.indices, region.guard)
        else:
            planner.assign(target, adjoint, region.indices, region.guard, adds=True)

    def run(self, values: list[Any]) -> dict[str, Any]:
        results = self._plan.run(values)
        if self._gives_numbers:
            results = [result if result.ndim else result[()] for result in results]
        return dict(zip(self._names, results, strict=True))


def _gradient(name: str) -> str:
    return f"_d{name}"


def _differentiable(arguments: Arguments) -> dict[str, Layout]:
    """The layout of each gradient that there is."""
    found = {name: (layout.shape, layout.dtype) for name, layout in arguments.arrays.items()}
    for name, number in arguments.numbers.items():
        found[name] = ((), kinds.dtype_of(number_kind(number)))
    for name, function in arguments.functions.items():
        if (array := adjoint_array(function)) is not None:
            found[name] = (adapted(array).shape, adapted(array).dtype)
    return {
        name: packed(shape, dtype) for name, (shape, dtype) in found.items() if dtype.kind == "f"
    }


def _cotangent_at(arguments: Arguments, output: Layout, subscripts: Sequence[Node]) -> Node:
    layout = arguments.arrays.get(COTANGENT)
    if layout is not None and layout.shape == output.shape:
        node: Node = Access(COTANGENT, layout.kind, subscripts)
    elif COTANGENT in arguments.numbers and not output.shape:
        node = Scalar(COTANGENT, number_kind(arguments.numbers[COTANGENT]))
    else:
        found = f"has shape {layout.shape}" if layout else "is not an array"
        raise ValueError(f"the output has shape {output.shape}, but the cotangent {found}")
    if kinds.category(node.kind) == "c":
        raise TypeError("the cotangent must be real")
    return tree.cast(node, np.float32 if output.kind is np.float16 else output.kind)
