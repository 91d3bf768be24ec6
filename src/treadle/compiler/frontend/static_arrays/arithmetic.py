"""Binary operators on vectors. An expression of large ones is worked out in a single loop."""

import functools
import math
from dataclasses import dataclass

from treadle.compiler.frontend import operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.static_arrays import bools, scratch, vectors
from treadle.compiler.frontend.static_arrays.vectors import Index
from treadle.compiler.frontend.values import AbstractValue, Complex, Scalar, Vector

_FUSED_DEPTH = 32


@dataclass(eq=False, repr=False, kw_only=True)
class _Pending(Vector):
    """The result of an operator, not yet worked out. It never leaves its expression.

    Its operands are numbers and vectors, which nothing in that expression can change.
    """

    symbol: str
    operands: tuple[AbstractValue, AbstractValue]
    depth: int


def binary(
    context: Context, symbol: str, left: AbstractValue, right: AbstractValue
) -> AbstractValue:
    """`left <symbol> right`, where at least one is a vector or an array."""
    if symbol == "@":
        from treadle.compiler.frontend.static_arrays import linear_algebra

        return linear_algebra.matmul(context, left, right)
    compute = functools.partial(bools.operate, context, symbol)
    return vectors.elementwise(context, compute, left, right)


def fused(
    context: Context, symbol: str, left: AbstractValue, right: AbstractValue, lazily: bool
) -> AbstractValue:
    """The same within an expression. `lazily` says that another operator takes the result."""
    operands = (left, right)
    if symbol != "@" and all(isinstance(aval, Scalar | Complex | Vector) for aval in operands):
        shape = vectors.known_sizes(context, vectors.broadcast(context, operands))
        if math.prod(shape) > vectors.REGISTER_LIMIT:
            depth = 1 + max(aval.depth if isinstance(aval, _Pending) else 0 for aval in operands)
            result = _Pending(shape, (), symbol=symbol, operands=operands, depth=depth)
            return result if lazily and depth < _FUSED_DEPTH else _finished(context, result)
    return operators.binary(context, symbol, _finished(context, left), _finished(context, right))


def _finished(context: Context, aval: AbstractValue) -> AbstractValue:
    if not isinstance(aval, _Pending):
        return aval
    sizes = vectors.sizes_of(aval)
    leaves = {
        leaf: scratch.fused(context, leaf, True) if vectors.sizes_of(leaf) == sizes else leaf
        for leaf in _leaves(aval)
    }

    def element(node: AbstractValue, index: Index) -> AbstractValue:
        if not isinstance(node, _Pending):
            return vectors.element(context, leaves[node], index)
        left, right = node.operands
        return bools.operate(context, node.symbol, element(left, index), element(right, index))

    return vectors.make(context, sizes, functools.partial(element, aval), [*leaves.values()], True)


def _leaves(aval: AbstractValue) -> list[AbstractValue]:
    if not isinstance(aval, _Pending):
        return [aval]
    return [leaf for operand in aval.operands for leaf in _leaves(operand)]
