"""Floating-point contraction: chooses the products that fuse with a sum, under the default options.

A fused product is not rounded, so `h * h - b * b` would be noise where `h == b`. Only three sorts
of sum are safe enough: an accumulation in a loop, a sum of squares, and Treadle's own arithmetic.
Only in that last sort, two constant factors of a product become one.
"""

from treadle.compiler.ir.nodes import Constant, Kernel, Let, Loop, Operand, Region, Statement
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.traversal import (
    definitions,
    joined_operands,
    reachable,
    users_of,
    walk,
    with_regions,
)

_UNDECIDED = ("written", "library")
_USERS = ("mul", "written")


def contract(kernel: Kernel) -> Kernel:
    """Needs `simplify`. Run `simplify` and `eliminate_dead_code` afterwards."""
    lets = definitions(kernel.region)
    sums = [s for s in lets.values() if s.operation == "add" and s.rounding in _UNDECIDED]

    def is_product(operand: Operand) -> bool:
        let = lets.get(operand)
        return let is not None and let.operation == "mul" and let.rounding in _UNDECIDED

    sums = [s for s in sums if any(map(is_product, s.arguments))]
    if not sums:
        return kernel
    squares: set[Operand] = set()
    for let in lets.values():
        first, last = let.arguments[0], let.arguments[-1]
        if (let.operation == "mul" and first is last) or (
            let.operation == "add" and first in squares and last in squares
        ):
            squares.add(let.result)
    # In serial code each term would wait for a whole multiply-add, and not just for an addition.
    accumulators = set() if kernel.is_host else _accumulators(kernel.region, lets)

    def fuses(total: Let, product: Operand, other: Operand) -> bool:
        return is_product(product) and (
            total.result in squares
            or (total.result in accumulators and other in accumulators)
            or total.rounding == lets[product].rounding == "library"
        )

    chosen: dict[Statement, int] = {}
    for total in sums:
        for position in (0, 1):
            if fuses(total, total.arguments[position], total.arguments[1 - position]):
                chosen[total] = position

    def rewrite(region: Region) -> Region:
        body: list[Statement] = []
        for statement in region.body:
            if isinstance(statement, Let) and statement in chosen:
                product, other = statement.arguments[:: -1 if chosen[statement] else 1]
                factors = lets[product].arguments
                if statement.rounding == lets[product].rounding == "library":
                    factors = _with_one_constant(factors, lets)
                arguments = (*factors, other)
                statement = Let(statement.result, "multiply_add", arguments, statement.at)
            body.append(with_regions(statement, rewrite))
        return Region(body, region.yields)

    return kernel._replace(region=rewrite(kernel.region)) if chosen else kernel


def _with_one_constant(
    factors: tuple[Operand, ...], lets: dict[Operand, Let]
) -> tuple[Operand, ...]:
    """A library's weight takes in the constant factor of a user's term, as in `10 * (y - x)`."""
    for weight, term in (factors, factors[::-1]):
        inner = lets.get(term)
        if isinstance(weight, Constant) and inner and (inner.operation, inner.rounding) == _USERS:
            for factor, rest in (inner.arguments, inner.arguments[::-1]):
                if isinstance(factor, Constant) and 1e-30 < abs(weight.value * factor.value) < 1e30:
                    return constant(weight.type, weight.value * factor.value), rest
    return factors


def _accumulators(region: Region, lets: dict[Operand, Let]) -> set[Operand]:
    """The values on a path of additions and joins from a loop's variable back to itself."""
    carried = [v for s in walk(region) if isinstance(s, Loop) for v in s.carried if v.type.is_float]
    if not carried:
        return set()
    earlier = joined_operands(region)
    earlier |= {v: list(let.arguments) for v, let in lets.items() if let.operation == "add"}
    earlier |= {v: list(let.arguments[1:]) for v, let in lets.items() if let.operation == "select"}
    later = users_of(earlier)
    found: set[Operand] = set()
    for value in carried:
        if value not in found:
            after, before = (reachable(edges.get(value, ()), edges) for edges in (later, earlier))
            found |= after & before
    return found
