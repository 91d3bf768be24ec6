"""`dependences`: inlines a function, and has `passes/sparsity.py` rewrite it to work on masks."""

from treadle.compiler.frontend import accesses, calls
from treadle.compiler.frontend.context import Context, Unreachable
from treadle.compiler.frontend.derivatives.by_rule import marked, spelled_out
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.static_arrays import vectors
from treadle.compiler.frontend.values import NONE, AbstractValue, Array, Scalar, Vector
from treadle.compiler.ir.nodes import Address, Constant, Region, Statement
from treadle.compiler.ir.types import UINT32
from treadle.compiler.passes.sparsity import NONZERO, MaskRewriter
from treadle.language import sparsity


def _storage(aval: AbstractValue) -> Array:
    assert isinstance(aval, Vector) and aval.storage
    return aval.storage


def _address(array: Array, index: vectors.Index) -> Address:
    return accesses.address_of(array, index, array.strides)


@handles(sparsity.dependences)
def _dependences(
    context: Context,
    function: AbstractValue,
    x: AbstractValue,
    marks: AbstractValue,
    others: AbstractValue,
) -> AbstractValue:
    assert context.job.options.shares_loops
    at, first, body, result = context.at, len(context.buffers), list[Statement](), None
    x = vectors.copy(context, x)
    numbers = [marked(context, "convert", n) for n in others.children() if isinstance(n, Scalar)]
    with context.in_place(overrides={}), context.appending_to(body):
        result = vectors.copy(context, calls.call(context, function, (x, *numbers)))
    if result is None:  # It always raises.
        context.body += spelled_out(context, Region(body, None)).body
        raise Unreachable
    given, found = _storage(x), _storage(result)
    seeds, ends = [given.pointer, *(n.operand for n in numbers)], (given.pointer, found.pointer)
    own = context.buffers[first:]
    rewriter = MaskRewriter(Region(body, ()), [*seeds, found.pointer], ends, own, context.buffers)

    def seed(index: vectors.Index, _: AbstractValue) -> AbstractValue:
        mark = vectors.element(context, marks, index)
        assert isinstance(mark, Scalar)
        rewriter.body = context.body
        rewriter.store(_address(given, index), rewriter.let("or", mark.operand, NONZERO))
        return NONE

    def read(index: vectors.Index) -> AbstractValue:
        rewriter.body = context.body
        mask = rewriter.load(_address(found, index))
        return Scalar(rewriter.let("and", mask, Constant(UINT32, NONZERO.value - 1)))

    start, rewriter.at = len(context.body), at
    context.at = at
    vectors.repeat(context, given.shape, seed)
    rewriter.body = []
    rewriter.whole()
    context.body += spelled_out(context, Region(rewriter.body, ())).body
    context.at = at
    masks = vectors.build(context, vectors.known_shape(context, result), read)
    context.body[start:start] = rewriter.cleared()
    return masks
