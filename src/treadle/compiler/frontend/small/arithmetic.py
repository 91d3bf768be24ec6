"""Binary operators on vectors. An expression of large ones is worked out in a single loop."""

import functools
import math
from dataclasses import dataclass

from treadle.compiler.frontend import operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.small import vectors
from treadle.compiler.frontend.small.vectors import Index
from treadle.compiler.frontend.values import Complex, Scalar, Term, Vector

_FUSED_DEPTH = 32


@dataclass(eq=False, repr=False, kw_only=True)
class _Pending(Vector):
    """The result of an operator, not yet worked out. It never leaves its expression.

    Its operands are numbers and vectors, which nothing in that expression can change.
    """

    symbol: str
    operands: tuple[Term, Term]
    depth: int


def binary(context: Context, symbol: str, left: Term, right: Term) -> Term:
    """`left <symbol> right`, where at least one is a vector or an array."""
    if symbol == "@":
        from treadle.compiler.frontend.small import linear_algebra

        return linear_algebra.matmul(context, left, right)
    compute = functools.partial(operators.binary, context, symbol)
    return vectors.elementwise(context, compute, left, right)


def fused(context: Context, symbol: str, left: Term, right: Term, lazily: bool) -> Term:
    """The same within an expression. `lazily` says that another operator takes the result."""
    operands = (left, right)
    if symbol != "@" and all(isinstance(term, Scalar | Complex | Vector) for term in operands):
        shape = vectors.known_sizes(context, vectors.broadcast(context, operands))
        if math.prod(shape) > vectors.REGISTER_LIMIT:
            depth = 1 + max(term.depth if isinstance(term, _Pending) else 0 for term in operands)
            result = _Pending(shape, (), symbol=symbol, operands=operands, depth=depth)
            return result if lazily and depth < _FUSED_DEPTH else _finished(context, result)
    return operators.binary(context, symbol, _finished(context, left), _finished(context, right))


def _finished(context: Context, term: Term) -> Term:
    if not isinstance(term, _Pending):
        return term
    return vectors.build(context, term.shape, functools.partial(_element, context, term))


def _element(context: Context, term: Term, index: Index) -> Term:
    if not isinstance(term, _Pending):
        return vectors.element(context, term, index)
    left, right = term.operands
    return operators.binary(
        context, term.symbol, _element(context, left, index), _element(context, right, index)
    )
