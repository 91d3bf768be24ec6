"""The `Effect`s by which the front end tells a derivative what the code does not show.

None outlasts the outermost derivative.
"""

from treadle.compiler.ir.nodes import Block, Effect, Let, Statement
from treadle.compiler.requests import ITEMS

# A pointer that the runtime has just given, and the offsets between which its array lies.
EXTENT = "extent"
# The pointers through which the request before it has written.
WRITES = "writes"
# A pointer whose memory is also seen as numbers of another type.
REINTERPRETS = "reinterprets"
# A shuffle of a float, whose bits are not yet taken apart.
EXCHANGE = "exchange"
# It opens a `Block` that holds a function's own derivative, and whose results are what it yields:
# the numbers that the function gives, and the pointers to its arrays. The marker takes the same
# for its arguments, and its `detail` is the depth of the derivative that it is for.
#
# It gives an operand for each argument and result, and then whether each argument varies. That of
# an array points to its tangent or adjoint. That of a number is the one which is known, and the
# others come from the `DERIVED` that ends the block.
RULE, DERIVED = "rule", "derived"


def opening(statement: Statement, operation: str) -> Effect | None:
    first = (
        statement.region.body[0] if isinstance(statement, Block) and statement.region.body else None
    )
    return first if isinstance(first, Effect) and first.operation == operation else None


def is_opaque(statement: Statement) -> bool:
    """Whether it is a parallel region or a rule, whose code runs apart from its neighbours'."""
    return bool(opening(statement, ITEMS) or opening(statement, RULE))


def without_rule(rule: Block) -> list[Statement]:
    pairs = zip(rule.results, rule.region.yields or (), strict=True)
    return [Let(name, "convert", (value,), rule.at) for name, value in pairs]
