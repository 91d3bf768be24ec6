"""Makes a kernel of a user's parallel region, on which the analysis of races can work.

Its parameters are the host's own values. It computes again those that are simple, such as the
offset of a row, so that the analysis sees how they are related.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from treadle.compiler.ir.nodes import (
    Atomic,
    Effect,
    Kernel,
    Let,
    Load,
    Operand,
    Parameter,
    Region,
    Statement,
    Store,
    Value,
)
from treadle.compiler.ir.traversal import (
    duplicate,
    free_values,
    reachable,
    users_of,
    with_regions,
)
from treadle.compiler.ir.types import INT64, POINTER
from treadle.compiler.job import Slot
from treadle.compiler.passes.parallel_regions import MOST_ITEMS, inputs_of
from treadle.compiler.passes.races.views import View

_SIMPLE, _DEEPEST = ("add", "sub", "mul", "neg"), 4


class UsersRegion:
    """`given` is the host's operand for each parameter, and a slot's `read` is its position."""

    def __init__(
        self,
        host: Kernel,
        lets: Mapping[Operand, Let],
        opening: Effect,
        body: Region,
        views: Sequence[View],
    ) -> None:
        self.opening, self._lets = opening, lets
        free = free_values(body)
        self.views: dict[Operand, list[View]] = defaultdict(list)
        for view in views:
            known = self.views[view.pointer] if view.pointer in free else [view]
            known += [view] * all(view[1:] != other[1:] for other in known)
        self._axes = self._find_axes()
        self._sizes = {size for own in self.views.values() for v in own for size in v.shape}
        indices, group = inputs_of(opening)
        buffers = tuple(buffer for buffer in host.buffers if buffer.pointer in free)
        own = {*opening.results, host.linear_index, *(buffer.pointer for buffer in buffers)}
        again = self._computed_again([value for value in free if value not in own], host)
        region = duplicate(Region((*again, *body.body), body.yields))
        self.given: list[Operand] = []
        parameters: list[Parameter] = []
        for axis, extent in enumerate(opening.arguments[1:]):
            is_plain = isinstance(extent, Value) and extent not in (*self.given, *self._axes)
            value = extent if isinstance(extent, Value) and is_plain else Value(INT64)
            slot = Slot(len(parameters), "extent", axis, "int64")
            parameters.append(Parameter(value, slot, (1, MOST_ITEMS), 1))
            self.given.append(extent)
        extents = tuple(parameter.value for parameter in parameters)
        limits = {parameter.value: parameter.bounds for parameter in host.parameters}
        for value in free_values(region):
            if value not in own and value not in extents:
                bounds = limits.get(value) or ((0, MOST_ITEMS) if value in self._sizes else None)
                parameters.append(Parameter(value, self._slot(value, len(parameters)), bounds, 1))
                self.given.append(value)
        self.kernel = Kernel(
            host.name,
            tuple(parameters),
            indices,
            extents,
            host.linear_index,
            group,
            buffers,
            region,
        )

    def _find_axes(self) -> dict[Operand, int]:
        """The strides that are independent. Those of an array and of its reshaping are not."""
        axes: dict[Operand, int] = {}
        mixed = [own for own in self.views.values() if len({view.grid for view in own}) > 1]
        tangled = {stride for own in mixed for view in own for stride in view.strides}
        for own in self.views.values():
            for axis, stride in enumerate(reversed(own[0].strides)):
                if isinstance(stride, Value) and stride not in tangled:
                    axes.setdefault(stride, axis)
        return axes

    def _slot(self, value: Value, position: int) -> Slot:
        if value.type == POINTER:
            return Slot(position, "pointer", 0, "uint64")
        part = "stride" if value in self._axes else "shape" if value in self._sizes else "value"
        return Slot(position, part, self._axes.get(value, 0), value.type.name)

    def _computed_again(self, free: Sequence[Value], host: Kernel) -> list[Let]:
        """All that is made of strides must be, or its axes would be hidden."""
        offsets = (view.offset for own in self.views.values() for view in own)
        roots = {*self._axes, *offsets, *self.opening.arguments[1:]}
        lets = {v: let for v, let in self._lets.items() if v not in roots and v.type != POINTER}
        sources = {value: [*let.arguments] for value, let in lets.items()}
        behind = reachable(free, sources)
        later = users_of({value: sources[value] for value in behind & sources.keys()})
        chosen = reachable([*self._axes, host.linear_index], later)
        layer = {*free, *(source for value in chosen for source in sources.get(value, ()))}
        for _ in range(_DEEPEST):
            simple = (lets[value] for value in layer & lets.keys() if value.type == INT64)
            found = [let for let in simple if let.operation in _SIMPLE]
            chosen.update(let.result for let in found)
            layer = {argument for let in found for argument in let.arguments}
        return [let for value, let in lets.items() if value in chosen]

    def name(self, read: int) -> str:
        views = self.views.get(self.given[read])
        return views[0].name if views else "an array"

    def value_of(self, variable: Value) -> Operand:
        """The host's operand for a parameter."""
        extents = self.kernel.extents
        return self.given[extents.index(variable)] if variable in extents else variable


def on_trust(region: Region, pointers: set[Operand]) -> Region:
    """Declares racy the accesses through some pointers, so that they get no claims."""

    def marked(statement: Statement) -> Statement:
        if isinstance(statement, Load | Store | Atomic) and statement.address.pointer in pointers:
            if not statement.address.sharing:
                return replace(statement, address=statement.address._replace(sharing="racy"))
        return with_regions(statement, lambda inner: on_trust(inner, pointers))

    return Region([*map(marked, region.body)], region.yields) if pointers else region
