"""Reverse mode as the front end uses it: a forward sweep, and a template for the reverse one."""

from collections.abc import Mapping, Sequence

from treadle.compiler.ir.nodes import Effect, Operand, Region, Statement, Value
from treadle.compiler.ir.types import POINTER
from treadle.compiler.passes.autodiff import launches, loops, updates, versions
from treadle.compiler.passes.autodiff.adjoints import Adjoint, Adjoints
from treadle.compiler.passes.autodiff.handles import NULL
from treadle.compiler.passes.autodiff.host import Relocation, Surroundings
from treadle.compiler.passes.autodiff.pointers import Pointers, never_equal
from treadle.compiler.passes.autodiff.reverse_mode import Constructs, Reversal, Setting
from treadle.compiler.passes.autodiff.small_arrays import with_elements_apart
from treadle.compiler.passes.autodiff.structure import structured
from treadle.tuples import NamedTuple

# It marks the place in a template at which cotangents are added to the adjoints that it takes.
SEED = "seed"
_CONSTRUCTS = Constructs(loops.pull, loops.enter, launches.pull)


class Inputs(NamedTuple):
    """What a function is differentiated by: numbers, and pointers to arrays."""

    seeds: Sequence[Operand]
    shadows: Mapping[Operand, Operand]  # as in `Setting`
    elsewhere: Mapping[Operand, Relocation]


class Sweeps(NamedTuple):
    """The `reverse` one yields the adjoint of each seed. An array that does not vary has `NULL`."""

    forward: Sequence[Statement]
    reverse: Region
    cotangents: Sequence[Value]  # which it takes, for the outputs that are numbers
    written: set[Operand]  # the pointers from outside through which the function stores


def transpose(
    around: Surroundings,
    region: Region,
    inputs: Inputs,
    outputs: Sequence[Operand],
    group: tuple[int, ...] | None,
) -> Sweeps:
    on_host, own = around.host.on_host, {buffer.pointer for buffer in around.own}
    pointers = Pointers(region, own, around.are_apart)
    written = {root for _, pointer in pointers.writes for root in pointers.roots(pointer)}
    if on_host:
        region = updates.in_order_where_needed(around, region, inputs.seeds, outputs)
        region = versions.apart_from_stretching(around, region, around.factors)
    region = structured(region, {buffer.capacity for buffer in around.own if buffer.capacity})
    region = with_elements_apart(around, region) if on_host else region
    if shared := {
        buffer.pointer for buffer in around.own if buffer.space == "shared" and not on_host
    }:
        known = Pointers(region, own, around.are_apart)
        region = updates.with_sums(
            around, region, known, lambda pointer: known.roots(pointer) <= shared
        )
    setting = Setting(
        on_host, around.are_apart, inputs.shadows, inputs.elsewhere, around.is_kept, group
    )
    reversal = Reversal(around, region, (inputs.seeds, outputs), setting, _CONSTRUCTS)
    reversal.are_apart = never_equal(reversal.region, reversal.pointers)
    builder, cotangents = reversal.builder, [Value(o.type) for o in outputs if o.type != POINTER]
    builder.at = at = around.host.at

    def reverse() -> Sequence[Operand]:
        adjoints: Adjoints = {}
        with reversal.memory.mirroring(reversal.region):
            arrays = [each for each in outputs if each.type == POINTER]
            places = tuple(
                reversal.memory.shadow(p) if p in reversal.active else NULL for p in arrays
            )
            builder.body.append(Effect((), SEED, places, at))
            numbers = (each for each in outputs if each.type != POINTER)
            for number, cotangent in zip(numbers, cotangents, strict=True):
                reversal.transposer.give(adjoints, number, Adjoint(cotangent))
            reversal.pull(reversal.region, adjoints)
            builder.at = at
            found = [
                reversal.taken(adjoints, seed)
                if seed.type != POINTER
                else reversal.memory.shadow(seed)
                if seed in reversal.active
                and seed in reversal.pointers.outer
                and seed not in inputs.elsewhere
                else NULL
                for seed in inputs.seeds
            ]
            for pointer in reversal.pointers.outer:
                reversal.memory.release(pointer)
        return found

    template = builder.nested(reverse)
    forward = builder.collected(lambda: reversal.sweep.emit(reversal.region.body))
    return Sweeps(forward, template, cotangents, written)
