"""Inlines a function with its math calls left whole, and notes where it reads tables."""

import contextlib
import types
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from treadle.compiler.frontend import calls, operators, registry, static_objects
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.derivatives.by_rule import marked
from treadle.compiler.frontend.survey import Survey
from treadle.compiler.frontend.switches.sites import Lookup, Trace, subscripts
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Partial,
    Scalar,
    StaticObject,
    Tuple,
    Vector,
    literal,
)
from treadle.compiler.ir.nodes import (
    Constant,
    Let,
    Operand,
    Region,
    Statement,
    integer,
    serial_numbers,
)
from treadle.compiler.ir.traversal import with_regions
from treadle.language.switches import lent

_FINE_DIGITS = 4


@contextlib.contextmanager
def _spanning(spans: list[range]) -> Iterator[None]:
    start = next(serial_numbers)
    yield
    spans.append(range(start, next(serial_numbers)))


def _is_library_method(callee: Partial) -> bool:
    function, bound = callee.function, callee.arguments
    if not (isinstance(function, StaticObject) and isinstance(function.value, types.FunctionType)):
        return False
    return (
        static_objects.is_library(function.value)
        and len(bound) == 1
        and isinstance(bound[0], StaticObject)
    )


def _is_smooth(callee: AbstractValue) -> bool:
    """Whether it branches only to choose a method. Those with a steep edge must show it."""
    function = callee.value if isinstance(callee, StaticObject) else None
    is_steep = getattr(function, "__name__", "") in ("norm", "xlogy", "xlog1py", "entr", "rel_entr")
    package = registry.package_of(function)
    iterates = package.startswith(("scipy.optimize", "scipy.integrate._quadpack"))
    return iterates or (package in ("numpy.linalg", "scipy.special") and not is_steep)


def _rounds_finely(callee: AbstractValue, arguments: Sequence[AbstractValue]) -> bool:
    """`round(t, 9)` only clears away rounding errors, and no solver could stop at all its jumps."""
    if not (
        isinstance(callee, StaticObject) and (callee.value is round or callee.value is np.round)
    ):
        return False
    return any(isinstance(n, Scalar) and (n.known or 0) >= _FINE_DIGITS for n in arguments[1:])


class Tracer:
    """`result` is None if the function never returns."""

    def __init__(self, context: Context, tables: AbstractValue, by_state: bool) -> None:
        self.by_state = by_state
        self.context, self.tables, self.born = context, tables, next(serial_numbers)
        self.trace = Trace(Region((), None), [], [], [], {}, [], [])
        self.result: AbstractValue | None = None
        self.changes_state = False

    def run(self, function: AbstractValue, arguments: Sequence[AbstractValue]) -> Trace:
        context, trace = self.context, self.trace
        body: list[Statement] = []
        before = context.overrides, context.on_call, context.survey, context.at
        context.overrides, context.on_call, heap = {}, self.call, dict(context.heap)
        context.survey = (
            Survey()
        )  # It passes over a `breakpoint()` that is there to be interpreted.
        try:
            with context.appending_to(body):
                seeds = trace.time, trace.state, trace.parameters
                given = [self.opaque(*pair) for pair in zip(arguments, seeds, strict=True)]
                self.result = calls.call(context, function, given)
            context.on_call, region = None, Region(body, None if self.result is None else ())
            # A subscript jumps at every whole number, and sensitivities need each jump.
            return trace._replace(region=region if self.by_state else self.with_subscripts(region))
        finally:
            context.overrides, context.on_call, context.survey, context.at = before
            context.heap = heap

    def opaque(self, aval: AbstractValue, seeds: list[Operand]) -> AbstractValue:
        """The interpreter gives numbers as constants, which would fold their switches away."""
        if isinstance(aval, Scalar) and aval.type.is_float:
            aval = marked(self.context, "convert", aval)
            seeds.append(aval.operand)
        elif isinstance(aval, Vector) and aval.storage:
            seeds.append(aval.storage.pointer)
        elif isinstance(aval, Array) and self.by_state:
            seeds.append(aval.pointer)
        elif isinstance(aval, Vector) or (self.by_state and isinstance(aval, Tuple)):
            aval = aval.with_children([self.opaque(item, seeds) for item in aval.children()])
        return aval

    def call(
        self,
        callee: AbstractValue,
        arguments: Sequence[AbstractValue],
        named: Mapping[str, AbstractValue],
    ) -> AbstractValue | None:
        """Compile a call if it reads a table, or if its switches do not count."""
        context, table, coordinates = self.context, None, arguments
        if isinstance(callee, StaticObject) and callee.value is lent:
            before, state = len(context.changes), arguments[2]
            result = calls.call(context, arguments[0], arguments[1:])
            own = state.identities if isinstance(state, Vector) else frozenset()
            self.changes_state |= any(own & each for each in context.changes[before:])
            return result
        if _is_smooth(callee) or _rounds_finely(callee, (*arguments, *named.values())):
            with self.unwatched(), _spanning(self.trace.muted):
                return calls.call(context, callee, arguments, named)
        if isinstance(callee, StaticObject) and callee.value is np.interp:
            given = {**dict(zip(("x", "xp", "fp"), arguments, strict=False)), **named}
            if isinstance(x := given.get("x"), Scalar):
                table, coordinates = self.interpolated(given.get("xp"), given.get("fp")), (x,)
        elif isinstance(callee, Partial) and _is_library_method(callee):
            table = callee.arguments[0]
        if table is None or not coordinates:
            return None
        with self.unwatched():
            if not self.locate(table, coordinates):
                return None
            with _spanning(self.trace.reading):
                return calls.call(context, callee, arguments, named)

    @contextlib.contextmanager
    def unwatched(self) -> Iterator[None]:
        self.context.on_call = None
        try:
            yield
        finally:
            self.context.on_call = self.call

    def locate(self, table: AbstractValue, coordinates: Sequence[AbstractValue]) -> bool:
        with _spanning(self.trace.muted):
            axes = calls.call(self.context, self.tables, (table, *coordinates)).children()
        for axis, found in enumerate(axes):
            piece, margin, x = found.children()
            assert isinstance(piece, Scalar) and isinstance(margin, Scalar)
            assert isinstance(x, Scalar)
            place = marked(self.context, "convert", x).operand
            self.trace.lookups[place] = Lookup(table, axis, piece.operand, margin.operand, place)
        return bool(axes)

    def is_shared(self, aval: AbstractValue | None) -> bool:
        """Whether it is an array that is the same whatever the function is called with."""
        if not isinstance(aval, Array) or aval.dtype.kind not in "biuf":
            return False
        launched = {parameter.value for parameter in self.context.parameters}
        return all(
            isinstance(o, Constant) or o in launched or o.serial < self.born
            for o in (aval.pointer, aval.offset, *aval.shape, *aval.strides)
        )

    def whole(self, pointer: Operand, stride: Operand) -> tuple[Array, int] | None:
        """The outside array at a pointer, and its axis of this stride."""
        for aval in self.context.avals.values():
            if isinstance(aval, Array) and aval.pointer is pointer and self.is_shared(aval):
                if stride in aval.strides:
                    return aval, aval.strides.index(stride)
        return None

    def interpolated(
        self, knots: AbstractValue | None, values: AbstractValue | None
    ) -> AbstractValue | None:
        """A row or a column that is chosen at run time gives way to the array that it is from."""
        if not (isinstance(knots, Array) and isinstance(values, Array) and self.is_shared(knots)):
            return None
        if len(knots.shape) != 1 or len(values.shape) != 1:
            return None
        if self.is_shared(values):
            return Tuple((knots, values, literal(0)))
        found = self.whole(values.pointer, values.strides[0])
        if found is None or found[0].shape[found[1]] != values.shape[0]:
            return None
        return Tuple((knots, found[0], literal(found[1])))

    def with_subscripts(self, region: Region) -> Region:
        """Makes a lookup of each `table[int(x)]`, in place of its rounding."""
        context, wanted = self.context, dict[Statement, dict[object, AbstractValue]]()
        for load, position, shift, roundings in subscripts(region):
            address, made = load.address, roundings[0].result.serial
            found = self.whole(address.pointer, address.strides[position])
            # An offset may be that of a slice along the same axis.
            if found is None or (address.strides[0] == integer(1) and position):
                continue
            if not any(made in span for span in self.trace.reading):
                table = Tuple((NONE, found[0], literal(found[1])))
                key = (address.pointer, found[1], shift)
                wanted.setdefault(roundings[-1], {})[key] = Tuple((table, literal(shift)))
                self.trace.muted.extend(
                    range(let.result.serial, let.result.serial + 1) for let in roundings
                )

        def rewrite(region: Region) -> Region:
            body: list[Statement] = []
            with context.appending_to(body):
                for statement in region.body:
                    body.append(with_regions(statement, rewrite))
                    for read in wanted.get(statement, {}).values():
                        assert isinstance(statement, Let)
                        (table, shift), x = read.children(), Scalar(statement.arguments[0])
                        self.locate(table, (operators.binary(context, "+", x, shift),))
            return Region(body, region.yields)

        return rewrite(region) if wanted else region
