"""The meanings of Treadle's own functions for kernels."""

import copy
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from treadle.compiler.frontend import entry, registry  # noqa: F401  (`entry` registers the handlers)
from treadle.debug import derivatives, frames, library, operations, races, switches
from treadle.debug.arrays import Vector
from treadle.debug.scheduler import Item
from treadle.debug.state import current
from treadle.errors import CompileError
from treadle.language import atomics, primitives, values
from treadle.language.derivatives import jvp
from treadle.language.groups import SUBGROUP_SIZE

_add = functools.partial(operations.binary, "add")


def coordinates(numbers: tuple[int, ...]) -> Any:
    """One int for a 1-D range, and a tuple for any other."""
    return numbers[0] if len(numbers) == 1 else numbers


def _member(whole: bool = False) -> Item:
    current().group_shape(whole)
    return current().scheduler.item


def _shared(shape: Any, dtype: Any) -> Any:
    """As in compiled code, a call in a loop gives the same memory each time, unless unrolled."""
    item, unrolled = _member(whole=True), current().unrolled
    turns = (n for loop, n in item.positions.items() if unrolled is None or loop in unrolled)
    key = (frames.call_path(), *turns)
    if key not in item.group.shared:
        item.group.shared[key] = races.allocate("shared", shape, dtype)
    return item.group.shared[key]


def _across_group(name: str, value: Any, combine: Callable[[list[Any]], Any]) -> Any:
    group = _member(whole=True).group

    def pass_barrier(values: list[Any]) -> Any:
        group.barriers += 1
        return combine(values)

    return current().scheduler.meet(name, range(group.size), value, pass_barrier)


def _collective(name: str, value: Any, combine: Callable[[list[Any]], list[Any]]) -> Any:
    """`combine` gives each item's result. Tuples and vectors are combined part by part."""
    if isinstance(value, Vector):
        numbers = [_collective(name, value.kind(number), combine) for number in value.flat]
        return Vector.of(numbers, type(numbers[0])).reshape(value.shape)
    if isinstance(value, tuple | list):
        parts = [_collective(name, part, combine) for part in value]
        return parts if isinstance(value, list) else tuple.__new__(type(value), parts)
    if hasattr(value, "__dict__"):
        result = copy.copy(value)
        vars(result).update({k: _collective(name, v, combine) for k, v in vars(value).items()})
        return result
    return _across_group(name, value, combine)[_member().seat]


def _tree(combine: Callable[[Any, Any], Any], numbers: list[Any]) -> list[Any]:
    """Combine in the order that compiled code does, so that floats round alike."""
    count = len(numbers)
    while count > 1:
        kept = (count + 1) // 2
        numbers[: count - kept] = map(combine, numbers, numbers[kept:count])
        count = kept
    return [numbers[0]] * len(numbers)


def _extreme(name: str, better: str, value: Any) -> Any:
    def choose(best: Any, other: Any) -> Any:
        return other if other != other or operations.binary(better, other, best) else best

    return _collective(name, value, functools.partial(_tree, choose))


def _group_sum(value: Any) -> Any:
    return _collective("group_sum", value, lambda numbers: _tree(_add, _computing(numbers)))


def _computing(numbers: list[Any]) -> list[Any]:
    return [operations.unary("pos", number) for number in numbers]


def _group_scan(value: Any, exclusive: bool = False) -> Any:
    def scan(numbers: list[Any]) -> list[Any]:
        totals, distance = _computing(numbers), 1
        while distance < len(totals):
            totals[distance:] = map(_add, totals, totals[distance:])
            distance *= 2
        return [type(totals[0])(0), *totals[:-1]] if exclusive else totals

    return _collective("group_scan", value, scan)


def _across_subgroup(name: str, value: Any) -> list[Any]:
    item = _member(whole=True)
    first = item.seat - item.seat % SUBGROUP_SIZE
    seats = range(first, min(first + SUBGROUP_SIZE, item.group.size))
    return list(current().scheduler.meet(name, seats, value, list))


def _shuffle(value: Any, lane: Any) -> Any:
    source = operator.index(lane) % SUBGROUP_SIZE
    offered = _across_subgroup("subgroup_shuffle", copy.deepcopy(value))
    return copy.deepcopy(offered[source]) if source < len(offered) else value


def _votes(name: str, condition: Any) -> list[bool]:
    return _across_subgroup(f"subgroup_{name}", operations.truth(condition))


def _ballot(condition: Any) -> Any:
    return np.uint32(sum(vote << lane for lane, vote in enumerate(_votes("ballot", condition))))


def _only_compiled(name: str, *args: Any) -> NoReturn:
    raise CompileError(
        f"`tr.{name}` cannot run under TREADLE_INTERPRET=1.\nCall it straight from a `tr.overload` "
        "of a helper in plain Python: the interpreter then runs the plain one."
    )


MEANINGS: dict[str, Callable[..., Any]] = {
    "index": lambda: current().scheduler.item.index,
    "extent": lambda: coordinates(current().extents),
    "local_index": lambda: coordinates(_member().local),
    "group_index": lambda: coordinates(_member().group.index),
    "group_size": lambda: coordinates(current().group_shape()),
    "linear_index": lambda: (_member().seat, math.prod(current().group_shape())),
    "shared": _shared,
    "private": lambda shape, dtype: races.allocate("private", shape, dtype),
    "barrier": lambda: _across_group("barrier", None, lambda values: None),
    "group_sum": _group_sum,
    "group_min": lambda value: _extreme("group_min", "lt", value),
    "group_max": lambda value: _extreme("group_max", "gt", value),
    "group_scan": _group_scan,
    "subgroup_size": lambda: SUBGROUP_SIZE,
    "subgroup_lane": lambda: _member().seat % SUBGROUP_SIZE,
    "subgroup_shuffle": _shuffle,
    "subgroup_ballot": _ballot,
    "subgroup_any": lambda condition: any(_votes("any", condition)),
    "subgroup_all": lambda condition: all(_votes("all", condition)),
    "unroll": lambda iterable: tuple(operations.iterate(iterable)),
    "jvp": functools.partial(derivatives.call, jvp),
    "jacobian": derivatives.jacobian,
    "vjp": derivatives.vjp,
    "differentiated": derivatives.differentiated,
    "stop_gradient": lambda x: x,
    "outline": switches.outline,
    "switches": switches.report,
    "inline_ptx": functools.partial(_only_compiled, "inline_ptx"),
    "llvm_intrinsic": functools.partial(_only_compiled, "llvm_intrinsic"),
}

for _function in (
    *(function for name, function in vars(atomics).items() if name.startswith("atomic_")),
    *(values.vector, values.popcount, values.bitcast, primitives.operation),
):
    _handler = registry.handler_for(_function)
    assert _handler is not None
    MEANINGS[_function.__name__] = functools.partial(library.call, _handler)
