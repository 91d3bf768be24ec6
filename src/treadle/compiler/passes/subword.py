"""Subword parallelism: computes on bytes in 8 or 16 bits, where range analysis allows it.

A register then holds two or four times the pixels. Like `reduce_bit_widths`, it must run last.
"""

from treadle.compiler.ir.nodes import Constant, If, Kernel, Let, Operand, Region, Statement
from treadle.compiler.ir.operations import COMPARISONS
from treadle.compiler.ir.traversal import add_let, joined_operands, reachable, walk, with_regions
from treadle.compiler.ir.types import INT8, INT16, INT32, UINT8, UINT16, Type
from treadle.compiler.passes.intervals import Interval
from treadle.compiler.passes.ranges import find_ranges

# Processors multiply, divide and shift no lanes of less than 16 bits.
_ON_BYTES = frozenset({"add", "sub", "min", "max", "and", "or", "xor", "select", *COMPARISONS})
_BY_CONSTANTS = frozenset({"shl", "shr", "udiv", "urem"})
_OPERATIONS = _ON_BYTES | _BY_CONSTANTS | {"mul", "neg", "abs"}


def narrow_to_subwords(kernel: Kernel) -> Kernel:
    """Needs `simplify`. Run it again afterwards, and `eliminate_dead_code`."""
    ranges = find_ranges(kernel)
    wanted = _wanted(kernel.region)
    narrow: dict[Operand, Operand] = {}  # the subword that each int32 is a widening of

    def rewrite(region: Region) -> Region:
        body: list[Statement] = []
        for statement in region.body:
            if isinstance(statement, Let):
                statement = narrowed(statement, body)
            body.append(with_regions(statement, rewrite))
        return Region(body, region.yields)

    def narrowed(let: Let, body: list[Statement]) -> Let:
        result, skipped = let.result, int(let.operation == "select")
        numbers = let.arguments[skipped:]
        if let.operation == "convert":
            if result.type == INT32 and _is_subword(numbers[0].type):
                narrow[result] = numbers[0]
            is_direct = numbers[0] in narrow and _is_subword(result.type)
            return Let(result, "convert", (narrow[numbers[0]],), let.at) if is_direct else let
        held = [narrow[number] for number in numbers if number in narrow]
        if (
            result not in wanted
            or not held
            or not all(number in narrow or isinstance(number, Constant) for number in numbers)
        ):
            return let
        known = [
            *ranges.arguments[let][skipped:],
            *[ranges.defined[result]] * (result.type == INT32),
        ]
        type = _type_for(let, known, max(each.type.size for each in held))
        if type is None:
            return let
        given = (add_let(body, let.at, "convert", narrow.get(n, n), type=type) for n in numbers)
        small = add_let(body, let.at, let.operation, *let.arguments[:skipped], *given)
        if result.type == INT32:
            narrow[result] = small
        return Let(result, "convert", (small,), let.at)

    return kernel._replace(region=rewrite(kernel.region))


def _wanted(region: Region) -> set[Operand]:
    """What subwords are made from or chosen by. Anything else would only be widened again."""
    sources = joined_operands(region)
    for statement in walk(region):
        if isinstance(statement, Let):
            sources[statement.result] = [*statement.arguments]
        elif isinstance(statement, If):
            for result in statement.results:
                sources[result].append(statement.condition)
    return reachable((value for value in sources if _is_subword(value.type)), sources)


def _is_subword(type: Type) -> bool:
    return type.is_integer and type.size <= 2


def _type_for(let: Let, known: list[Interval], least_size: int) -> Type | None:
    """The narrowest that holds its operands and its result."""
    operation, last = let.operation, let.arguments[-1]
    if operation not in _OPERATIONS or (
        operation in _BY_CONSTANTS and not isinstance(last, Constant)
    ):
        return None
    if operation in ("shl", "shr") and not 0 <= known[1].low < 16:
        return None
    first = 0 if least_size == 1 and operation in _ON_BYTES else 2
    for type in (UINT8, INT8, INT16, UINT16)[first : 3 if operation == "abs" else 4]:
        if all(type.least <= each.low and each.high <= type.greatest for each in known):
            return type
    return None
