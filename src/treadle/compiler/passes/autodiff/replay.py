"""Reverses a loop of an item by running it again, in a fixed amount of private memory.

It suits a loop whose iterations hand on nothing but its variables. Their values before iteration
`j` lie in a slot that the lowest digit of `j` other than zero names, in base 32. Going backwards,
each run of 32 is made again from the nearest that is left, so `n` steps cost `log32(n)` passes.
"""

import functools
from collections.abc import Callable, Collection, Sequence

from treadle.compiler.ir.nodes import Constant, Operand, Region, Statement, Value, integer
from treadle.compiler.ir.traversal import free_values
from treadle.compiler.passes.autodiff.repeats import Repeat, repeat
from treadle.compiler.passes.autodiff.sweeps import Backward, Sweep
from treadle.compiler.passes.autodiff.tapes import Slots, run_backward
from treadle.compiler.passes.host_builder import HostBuilder

_BITS, _DIGITS = 5, 6
_BASE, _ONE = 1 << _BITS, integer(1)
_TOO_LONG = "cannot differentiate a loop in a kernel that makes more than 2**30 iterations"


class Replayed:
    """The forward sweep saves nothing."""

    def __init__(self, dropped: Collection[Statement]) -> None:
        self._dropped = dropped

    def emit(self, sweep: Sweep, loop: Repeat) -> None:
        body = sweep.plain(loop.body, sweep.is_rerun, self._dropped)
        sweep.builder.body.append(loop.with_body(body).as_block())


def with_state(
    loop: Repeat, region: Region, state: Sequence[Value], prune: Callable[[Region], Region]
) -> tuple[Region, list[Value]]:
    """Code of an iteration that also yields the next values of the variables that it needs."""
    following = dict(zip(loop.carried, loop.yields, strict=True))
    while True:
        whole = prune(Region(region.body, (*(region.yields or ()), *(following[v] for v in state))))
        more = [v for v in free_values(whole) if v in following and v not in state]
        if not more:
            return whole, [*state]
        state = [*state, *more]


def in_one_pass(
    builder: HostBuilder, loop: Repeat, backward: Backward, state: Sequence[Value]
) -> Sequence[Operand]:
    """For iterations whose adjoints are independent. `backward` yields the `state` too."""
    first = dict(zip(loop.carried, loop.initial, strict=True))
    initial = (*backward.initial, *(first[value] for value in state))
    whole = Backward((*backward.variables, *state), initial, backward.region)
    if loop.step == 1 and loop.leaves is None and loop.stop is not None:
        # With the same range, its subscripts are as plain as the original's.
        found: Sequence[Operand] = repeat(
            builder,
            (loop.start, loop.stop),
            initial,
            lambda counter, values: whole.run(builder, values, {loop.counter: counter}),
        )
    else:
        span = integer(0), loop.trips(builder)
        found = run_backward(builder, loop, whole, span, initial, ((), lambda _: ()), True)
    return found[: len(backward.variables)]


def by_levels(
    builder: HostBuilder,
    loop: Repeat,
    backward: Backward,
    advance: Backward,
    make_slots: Callable[[int], Slots],
) -> Sequence[Operand]:
    """`advance` is an iteration on the variables that the slots keep."""
    let, trips = builder.let, loop.trips(builder)
    known = int(trips.value) if isinstance(trips, Constant) else None
    digits = _DIGITS if known is None else min(-(-max(known - 1, 1).bit_length() // _BITS), _DIGITS)
    is_flat = known is not None and known <= 2 * _BASE
    slots = make_slots(known if known and is_flat else digits * _BASE)

    def level_of(number: Operand) -> Operand:
        zeros = let("popcount", let("sub", let("and", number, let("neg", number)), _ONE))
        return let("min", let("udiv", zeros, integer(_BITS)), integer(digits - 1))

    def slot_of(number: Operand) -> Operand:
        if is_flat:
            return number
        level = level_of(number)
        digit = let(
            "and", let("shr", number, let("mul", level, integer(_BITS))), integer(_BASE - 1)
        )
        return let("add", let("mul", level, integer(_BASE)), digit)

    def step(number: Value, state: Sequence[Operand]) -> Sequence[Operand]:
        state = advance.run(builder, state, {loop.counter: loop.counter_at(builder, number)})
        slots.write(slot_of(let("add", number, _ONE)), state)
        return state

    def run(
        base: Operand, first: Operand, end: Operand, values: Sequence[Operand]
    ) -> Sequence[Operand]:
        span = base, let("sub", end, _ONE)
        builder.when(
            let("lt", *span), lambda: repeat(builder, span, slots.read(slot_of(base)), step)
        )
        record = advance.variables, lambda number: slots.read(slot_of(number))
        return run_backward(builder, loop, backward, (first, end), values, record)

    def chunk(chunks: Operand, done: Value, values: Sequence[Operand]) -> Sequence[Operand]:
        first = let("mul", let("sub", let("sub", chunks, _ONE), done), integer(_BASE))
        end = let("min", let("add", first, integer(_BASE)), trips)
        nearest = let("sub", end, let("shl", _ONE, let("mul", level_of(end), integer(_BITS))))
        return run(
            let("select", let("eq", done, integer(0)), integer(0), nearest), first, end, values
        )

    slots.write(slot_of(integer(0)), advance.initial)
    if is_flat:
        return run(integer(0), integer(0), trips, backward.initial)
    builder.check(let("le", trips, integer(1 << _BITS * _DIGITS)), "ValueError", _TOO_LONG)
    chunks = let("shr", let("add", trips, integer(_BASE - 1)), integer(_BITS))
    return repeat(builder, (integer(0), chunks), backward.initial, functools.partial(chunk, chunks))
