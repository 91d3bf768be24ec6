"""Gives what follows `int(x)` a copy for the usual case, in which `x` is far within 32 bits.

Range analysis then clears that copy of the conversion's checks, and it computes in 32 bits.
"""

from itertools import takewhile

from treadle.compiler.ir.nodes import (
    Check,
    If,
    Kernel,
    Let,
    Load,
    Operand,
    Region,
    Statement,
    Store,
)
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.traversal import (
    add_let,
    definitions,
    duplicate,
    reachable,
    results,
    users_of,
    with_regions,
)
from treadle.compiler.ir.types import FLOAT32, FLOAT64, INT64
from treadle.compiler.passes.partitioning import in_interior

_LIMIT, _MOST_STATEMENTS = 2.0**30, 64


def version_conversions(kernel: Kernel) -> Kernel:
    """Run `simplify` and `eliminate_bounds_checks` afterwards."""
    lets = definitions(kernel.region)
    reals = {
        let.arguments[0]: let.result
        for let in lets.values()
        if let.operation == "convert" and let.result.type == INT64
        if let.arguments[0].type in (FLOAT32, FLOAT64)
    }
    changed = False

    def tested(statement: Statement) -> Operand | None:
        """The float that it checks for NaN, as a conversion does first."""
        test = lets.get(statement.condition) if isinstance(statement, Check) else None
        is_nan_test = test and test.operation == "eq" and test.arguments[0] is test.arguments[1]
        return test.arguments[0] if test and is_nan_test and test.arguments[0] in reals else None

    def rewrite(region: Region) -> Region:
        nonlocal changed
        body = [with_regions(statement, rewrite) for statement in region.body]
        for start, statement in enumerate(body):
            if (real := tested(statement)) is None:
                continue
            run = [*takewhile(lambda s: isinstance(s, Let | Load | Store | Check), body[start:])]
            derived = reachable(
                [reals[real]],
                users_of({s.result: [*s.arguments] for s in run if isinstance(s, Let)}),
            )
            accesses = [
                n
                for n, s in enumerate(run)
                if isinstance(s, Load | Store) and not derived.isdisjoint(s.address.indices)
            ]
            if not accesses or accesses[-1] >= _MOST_STATEMENTS:
                continue
            inside, at, test = run[: accesses[-1] + 1], statement.at, list[Statement]()
            size = add_let(test, at, "abs", real)
            small = add_let(
                test, at, "all_lanes", add_let(test, at, "lt", size, constant(real.type, _LIMIT))
            )
            outputs = tuple(value for each in inside for value in results(each))
            run_of = Region(inside, outputs)
            usual = rewrite(run_of._replace(body=inside[1:]))  # It is no NaN.
            choice = If(outputs, small, duplicate(usual), duplicate(run_of), at)
            changed = True
            return Region(
                [*body[:start], *test, choice, *body[start + len(inside) :]], region.yields
            )
        return Region(body, region.yields)

    is_jammed = (
        kernel.mapping.folded or kernel.mapping.rows > 1
    )  # Its accesses are to stay together.
    new = in_interior(kernel, rewrite) if reals and not is_jammed else kernel
    return new if changed else kernel
