"""Has a launch count the iterations of its items, so that their adjoints have room for a tape.

No slice of a loop can tell its length beforehand if that depends on what the loop stores.
"""

from collections.abc import Sequence

from treadle.compiler.ir.nodes import (
    TOTAL,
    Accumulate,
    Address,
    Region,
    Statement,
    Value,
    integer,
)
from treadle.compiler.ir.types import INT64
from treadle.compiler.passes.autodiff.copying import rewritten
from treadle.compiler.passes.autodiff.host import Surroundings
from treadle.compiler.passes.autodiff.repeats import as_repeat
from treadle.compiler.passes.host_builder import HostBuilder

_ZERO = integer(0)


def new_tally(builder: HostBuilder) -> Address:
    """A word for the most that any item makes, in all of its loops."""
    tally = builder.new_word()
    builder.store(tally, _ZERO)
    return tally


def counting(
    around: Surroundings, body: Region, tally: Address, group: tuple[int, ...] | None
) -> Region:
    """Needs `structured`."""
    builder = HostBuilder(around.host.sites)
    builder.at = body.body[0].at
    with around.host.appending_to(builder.body):
        count = around.private(INT64, 1, group)(_ZERO)

    def change(s: Statement) -> Sequence[Statement] | None:
        if (loop := as_repeat(s)) is None:
            return None
        step = builder.collected(
            lambda: builder.store(count, builder.let("add", builder.load(count, INT64), integer(1)))
        )
        inner = rewritten(loop.body, change)
        return (loop.with_body(Region((*step, *inner.body), inner.yields)).as_block(),)

    builder.store(count, _ZERO)
    builder.body += rewritten(body, change).body
    place, most = tally._replace(sharing=TOTAL), builder.load(count, INT64)
    builder.body.append(Accumulate(Value(INT64), "max", place, (most,), builder.at))
    return Region(builder.body, body.yields)
