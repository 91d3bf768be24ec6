"""What compiled code asks of Python when it calls `solve` or `solve_sde`, or differentiates them.

A call comes as the JSON of a template, as in `compiler/requests.py`, and the leaves that fill it.
"""

import functools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from treadle.ode import solvers
from treadle.ode.adjoints import samples
from treadle.ode.adjoints.multilinear import Multilinear
from treadle.ode.adjoints.samples import floats_of
from treadle.ode.events import listed
from treadle.ode.solution import Solution
from treadle.runtime.requests import Assembler, assembler_for


@functools.lru_cache(maxsize=256)
def _assembler(template: str) -> Assembler:
    return assembler_for(json.loads(template))


def _arguments(template: str, leaves: Sequence[Any]) -> dict[str, Any]:
    arguments: dict[str, Any] = _assembler(template)(iter(leaves))
    for event in listed(arguments.get("events")):
        event.__post_init__()  # Compiled code leaves that out.
    return arguments


def _flattened(value: Any) -> Iterator[Any]:
    if isinstance(value, dict) or hasattr(value, "__dataclass_fields__"):
        value = [*(value if isinstance(value, dict) else vars(value)).values()]
    if isinstance(value, (tuple, list)):
        for item in value:
            if item is not None:
                yield from _flattened(item)
    else:
        yield value


def _parts(solution: Solution) -> tuple[list[Any], list[Any]]:
    """Its numbers and arrays: those with derivatives, and the rest."""
    counts = [event.count for event in solution.events]
    rest = vars(solution) | {"y": None, "t": None, "y_last": None, "events": counts}
    return [x for x in floats_of(solution) if x is not None], [*_flattened(rest)]


def sample(template: str, leaves: Sequence[Any]) -> tuple[Solution, list[Any], list[Any]]:
    """A solution with the types that the call gives, and its parts. The leaves are samples too."""
    solution = samples.for_compiled_code(_arguments(template, leaves))
    return solution, *_parts(solution)


def solution(template: str, leaves: Sequence[Any], forms: str) -> list[Any]:
    """`forms` has the kind and the rank that compiled code expects of each part."""
    arguments = _arguments(template, leaves)
    solve: Any = solvers.solve_sde if "noise" in arguments else solvers.solve
    found = [x for part in _parts(solve(**arguments)) for x in part]
    for part, (kind, rank) in zip(found, json.loads(forms), strict=True):
        if np.ndim(part) != max(rank, 0) or (np.iscomplexobj(part) and kind != "c"):
            raise TypeError(
                "this solve gives arrays of another rank or type than compiled code expects. Say "
                "what is meant with state_shape= or sweep=, and make y0 complex if the state is."
            )
    return found


@functools.lru_cache(maxsize=256)
def _derived(floats: int, results: int, orders: tuple[Any, ...]) -> Multilinear:
    form = Multilinear.of_results(floats, range(results))
    for is_reverse, varies in orders:
        still = {n for n, flag in enumerate(varies) if not flag}
        derived = form.vjp if is_reverse else form.jvp
        form = derived(range(form.inputs), range(len(form.likes)), still)
    return form


def derivative(
    template: str, leaves: Sequence[Any], floats: str, results: int, others: Any, orders: Any
) -> list[Any]:
    """`floats` are the positions of the leaves that may vary, and `results` how many results do.

    The `others` are the inputs after those leaves. For each derivative, `orders` has whether it is
    in reverse mode, and which of the inputs so far vary.
    """
    from treadle.ode.adjoints.calls import evaluated

    places = json.loads(floats)

    def arguments(own: Sequence[Any]) -> dict[str, Any]:
        replaced = dict(zip(places, own, strict=True))
        return _arguments(template, [replaced.get(n, leaf) for n, leaf in enumerate(leaves)])

    inputs = [*(leaves[n] for n in places), *others]
    return evaluated(_derived(len(places), results, orders), inputs, arguments)


def result_form(name: str, template: str, leaves: Sequence[Any], *rest: Any) -> list[Any]:
    """Arrays with the shapes of what one of those two gives, for leaves that are stand-ins."""
    _, floats, others = sample(template, leaves)
    if name == "solution":
        return [*floats, *others]
    places = json.loads(rest[0])
    inputs = [*(leaves[n] for n in places), *rest[2]]
    likes = _derived(len(places), rest[1], rest[3]).likes
    return [floats[n] if like is None else inputs[like] for n, like in enumerate(likes)]
