"""Host code's memory that was there before the derivative began, and what cannot be followed."""

from collections.abc import Callable, Collection

from treadle.compiler.ir.nodes import FALSE, Effect, Let, Operand, Region, Store, integer
from treadle.compiler.ir.traversal import walk
from treadle.compiler.ir.types import INT64
from treadle.compiler.passes.autodiff.activity import overlapping
from treadle.compiler.passes.autodiff.host import Extent, Surroundings, refuse
from treadle.compiler.passes.autodiff.markers import (
    EXCHANGE,
    EXTENT,
    REINTERPRETS,
    RULE,
    WRITES,
    opening,
)
from treadle.compiler.passes.autodiff.pointers import Pointers, is_contained
from treadle.compiler.passes.host_builder import HostBuilder
from treadle.compiler.requests import REQUEST

_OVERLAP = (
    "cannot differentiate a function that changes an array which partly overlaps another. "
    "Pass a copy of one, or pass the whole array and slice it inside"
)
_BACKWARDS = (
    "cannot differentiate a function that changes or passes on an array with negative strides. "
    "Pass a copy of it"
)
_OWN_RULE = "Give it a derivative with `tr.custom_vjp`, or use `tr.stop_gradient` on its arguments."


def refuse_bits(around: Surroundings, region: Region, varying: Collection[Operand]) -> None:
    """Integers carry no derivative, so nothing shows whether the result depends on these."""
    for s in walk(region):
        if isinstance(s, Effect) and s.operation == REINTERPRETS and s.arguments[0] in varying:
            remedy = "Use `astype`, or take the view of `tr.stop_gradient(x)`."
            refuse(around.host, s.at, "the bits of an array", remedy)
        if isinstance(s, Let) and s.operation == "bitcast" and s.arguments[0] in varying:
            refuse(around.host, s.at, "the bits of a number", "Use arithmetic, or `math.frexp`.")


def refuse_what_is_lost(
    around: Surroundings, pointers: Pointers, active: Collection[Operand]
) -> None:
    """Stop wherever a derivative would pass through code or memory that the pass cannot see."""
    host, asked = around.host, ""
    for s in pointers.places:
        if (rule := opening(s, RULE)) and rule.detail != str(around.depth):
            if any(each in active for each in rule.arguments):
                refuse(host, s.at, "a rule that captures what varies", "Pass it as an argument.")
        elif isinstance(s, Effect) and s.operation not in (EXCHANGE, RULE):
            asked = str(s.detail) if s.operation == REQUEST else asked
            given = s.arguments if s.operation == WRITES else s.results
            if any(each in active for each in s.arguments) and any(
                each in active for each in given
            ):
                if s.operation in (REQUEST, WRITES) and asked:
                    refuse(host, s.at, asked, _OWN_RULE)
                if s.operation in ("ptx", "intrinsic"):
                    name = "inline PTX" if s.operation == "ptx" else "an LLVM intrinsic"
                    refuse(host, s.at, name, "Write it with `math` functions.")
                remedy = "Scale and shift a standard one, as in `loc + scale * rng.normal()`."
                refuse(host, s.at, "a random draw by its parameters", remedy)
        elif isinstance(s, Store) and s.address.pointer not in active:
            if any(
                root in active for root in pointers.roots(s.address.pointer)
            ) and not is_contained(s):
                refuse(host, s.at, "a function with its own rule that changes its argument")
        elif isinstance(s, Store) and host.on_host:
            is_foreign = not pointers.foreign.isdisjoint(pointers.roots(s.address.pointer))
            if is_foreign or (is_contained(s) and pointers.is_outside(s.address.pointer)):
                what = "a change to a list, a dict or an object from outside"
                refuse(host, s.at, what, "Change a copy that the function makes.")


class Outside:
    """Appends the tests that arrays from outside are one array or are apart."""

    def __init__(self, around: Surroundings, builder: HostBuilder, pointers: Pointers) -> None:
        self._around, self._builder = around, builder
        self._pairs = [p for p in overlapping(pointers) if all(map(around.extent_of, p))]
        roots = {root for _, pointer in pointers.writes for root in pointers.roots(pointer)}
        self._written = [p for p in pointers.outer if p in roots and around.extent_of(p)]
        for first, second in self._pairs:
            meet = self._meet(around.origin_of(first), around.origin_of(second))
            others = builder.let("eq", first, second), around.interleave(builder, first, second)
            self._require(builder.reduce("or", builder.let("not", meet), *others))

    def _require(self, holds: Operand) -> None:
        self._builder.check(holds, "ValueError", _OVERLAP)

    def _meet(self, *arrays: tuple[Operand, Extent] | None) -> Operand:
        let, ends = self._builder.let, []
        for array in filter(None, arrays):
            ends.append([let("add", let("address", array[0], type=INT64), n) for n in array[1]])
        (low, high), (start, end) = ends
        return let("lt", let("max", low, start), let("min", high, end))

    def admit(self, marker: Effect) -> None:
        """For an array that has come out of a container from outside."""
        assert marker.operation == EXTENT
        pointer, *extent = marker.arguments
        met = (
            self._meet((pointer, Extent(*extent)), self._around.origin_of(p)) for p in self._written
        )
        self._require(self._builder.let("not", self._builder.reduce("or", FALSE, *met)))

    def companions(
        self, wanted: Collection[Operand], make: Callable[[Operand, Extent], Operand]
    ) -> dict[Operand, Operand]:
        """`make` one for each array. Two pointers that turn out to be equal get the same."""
        let, made = self._builder.let, dict[Operand, Operand]()
        for pointer in wanted:
            if (extent := self._around.extent_of(pointer)) is None:
                continue
            others = [
                p for pair in self._pairs if pointer in pair for p in pair if p is not pointer
            ]
            for other in others:
                same, theirs = let("eq", pointer, other), self._around.extent_of(other) or extent
                widest = map(let, ("min", "max"), extent, theirs)
                extent = Extent(*map(let, ("select",) * 2, (same,) * 2, widest, extent))
            own = make(pointer, extent)
            for other in (other for other in others if other in made):
                own = let("select", let("eq", pointer, other), made[other], own)
            made[pointer] = own
        return made


def room_for(builder: HostBuilder, extent: Extent) -> Operand:
    """The size of memory in which an array's elements have the same offsets."""
    builder.check(builder.let("le", integer(0), extent.low), "ValueError", _BACKWARDS)
    return extent.high
