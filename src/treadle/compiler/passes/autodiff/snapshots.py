"""New arrays of host code: adjoints that start from zero, and copies of what is overwritten."""

from collections.abc import Sequence

from treadle.compiler.ir.nodes import FALSE, Atomic, Load, Operand, Store, Value, integer
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.types import FLOAT64, UINT8, Type
from treadle.compiler.passes.addresses import element_type
from treadle.compiler.passes.autodiff.host import Extent
from treadle.compiler.passes.autodiff.outside import room_for
from treadle.compiler.passes.autodiff.pointers import Pointers
from treadle.compiler.passes.host_builder import HostBuilder, element_at
from treadle.tuples import NamedTuple

_ZERO = integer(0)


def zeros(builder: HostBuilder, extent: Extent, is_left: Operand = FALSE) -> Value:
    """Memory in which an array's elements have the same offsets.

    All the threads fill it, unless it `is_left` to the caller.
    """
    let = builder.let
    first, end = (
        let("shr", extent.low, integer(3)),
        let("shr", let("add", room_for(builder, extent), integer(7)), integer(3)),
    )
    pointer, start = builder.allocate(let("mul", end, integer(8))), let("mul", first, integer(8))
    count = let("select", is_left, _ZERO, let("max", let("sub", end, first), _ZERO))
    builder.for_each(
        count, lambda n: builder.store(element_at(pointer, start, n, 8), constant(FLOAT64, 0))
    )
    return pointer


def unit_of(pointers: Pointers, pointer: Operand) -> Type:
    """What an array is copied by: its own type of number, if it has just one."""
    accesses = [s for s in pointers.places if isinstance(s, Load | Store | Atomic)]
    own = [
        s
        for s in accesses
        if not pointers.roots(s.address.pointer).isdisjoint(pointers.roots(pointer))
    ]
    types = {element_type(s) if s.address.aligned else UINT8 for s in own}
    return types.pop() if len(types) == 1 and own[0] and element_type(own[0]).kind != "b" else UINT8


def copy(
    builder: HostBuilder, pointer: Operand, extent: Extent, unit: Type, start: Operand
) -> Value:
    """A new array that has those bytes from the offset `start` on."""
    let = builder.let
    size = let("max", let("sub", extent.high, extent.low), _ZERO)
    new = builder.allocate(let("add", start, size))

    def step(index: Value) -> None:
        number = builder.load(element_at(pointer, extent.low, index, unit.size), unit)
        builder.store(element_at(new, start, index, unit.size), number)

    builder.for_each(let("udiv", size, integer(unit.size)), step)
    return new


class Original(NamedTuple):
    pointer: Operand
    extent: Extent
    unit: Type
    like: Operand  # the pointer that the analysis knows it by


def copies(builder: HostBuilder, pointers: Pointers, arrays: Sequence[Original]) -> list[Operand]:
    """With the same offsets. Two pointers that are equal get one copy."""
    let, made = builder.let, list[Operand]()
    for array in arrays:
        extent, earlier = array.extent, list[tuple[Operand, Operand]]()
        for number, other in enumerate(arrays):
            if other is not array and pointers.meet(array.like, other.like):
                same = let("eq", array.pointer, other.pointer)
                widest = map(let, ("min", "max"), extent, other.extent)
                extent = Extent(*map(let, ("select",) * 2, (same,) * 2, widest, extent))
                earlier += [(same, own) for own in made[number : number + 1]]

        def known(earlier: Sequence[tuple[Operand, Operand]] = earlier) -> Sequence[Operand]:
            chosen = earlier[0][1]
            for same, own in earlier[1:]:
                chosen = let("select", same, own, chosen)
            return (chosen,)

        def fresh(array: Original = array, extent: Extent = extent) -> Sequence[Operand]:
            room_for(builder, extent)
            return (copy(builder, array.pointer, extent, array.unit, extent.low),)

        made += builder.branch(builder.reduce("or", FALSE, *(e[0] for e in earlier)), known, fresh)
    return made
