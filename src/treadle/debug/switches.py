"""Runs `outline` and `switches`. A solver calls them often, so each is lowered once a launch."""

import weakref
from typing import Any

from treadle.compiler.frontend.values import Tuple
from treadle.compiler.ir.nodes import Value
from treadle.debug import derivatives, library
from treadle.debug.arrays import Vector
from treadle.debug.scalars import NUMBER
from treadle.debug.state import InterpretedLaunch, current
from treadle.errors import CompileError
from treadle.language import switches

_LOWERED: weakref.WeakKeyDictionary[InterpretedLaunch, dict[Any, Any]] = weakref.WeakKeyDictionary()


def _call(intrinsic: Any, function: Any, point: Any, by_state: bool, tables: Any) -> Any:
    """`function` and `tables` are methods, which must not differ between items but for `point`."""
    numbers: list[Any] = []
    forms = [
        library._form(value, "nothing", numbers) if isinstance(value, (*NUMBER, Vector)) else None
        for value in point
    ]
    key, lowered = (
        (intrinsic, function.__func__, by_state, *forms),
        _LOWERED.setdefault(current(), {}),
    )

    def lower(lowering: derivatives.Lowering) -> Any:
        inputs = list[Value]()
        given = tuple(
            lowering.aval(value) if form is None else library._aval(form, inputs)
            for value, form in zip(point, forms, strict=True)
        )
        avals = [lowering.aval(function), Tuple(given), *map(lowering.aval, (by_state, tables))]
        return lowering.evaluator, inputs, lowering.lowered(intrinsic, avals)

    if key not in lowered:
        lowered[key] = derivatives.lowered(lower)
    evaluator, inputs, run = lowered[key]
    for variable, number in zip(inputs, numbers, strict=True):
        evaluator.supply(variable, number)
    return run()


def report(*arguments: Any) -> Any:
    return _call(switches.switches, *arguments)


def outline(*arguments: Any) -> Any:
    """A function that does not compile shows no switches. The launch has warned of that."""
    try:
        return _call(switches.outline, *arguments)
    except CompileError:
        return False, False, False, (), False
