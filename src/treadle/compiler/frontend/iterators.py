"""`enumerate`, `zip` and `reversed`."""

from treadle.compiler.frontend import iteration, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.promotion import cast
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.values import Compound, Term, literal
from treadle.compiler.ir.promotion import PYTHON_INT

_ZERO = literal(0)

handles(reversed)(lambda context, iterable, /: Compound("reversed", (iterable,)))


@handles(enumerate)
def _enumerate(context: Context, iterable: Term, start: Term = _ZERO) -> Term:
    first = operators.whole_number(context, start, "the start of `enumerate`")
    return Compound("enumerate", (iterable, cast(context, first, PYTHON_INT)))


@handles(zip)
def _zip(context: Context, *iterables: Term, strict: Term = _ZERO) -> Term:
    lenient = context.let("not", operators.truth(context, strict))
    lengths = [iteration.length(context, iterable) for iterable in iterables]
    for other in lengths[1:]:
        allowed = context.let("or", lenient, context.let("eq", lengths[0], other))
        context.check(allowed, "ValueError", "zip() got lengths ", lengths[0], " and ", other)
    return Compound("zip", iterables)
