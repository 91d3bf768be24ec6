"""`fmod` and `remainder` by one division, with the library's loop only for a huge quotient.

While whole numbers of its size are exact, the rounded quotient of `|x| / |y|` truncates to the true
one or to one more. Either leaves a multiple of the last place of `y` that is no larger than `y`,
which a fused multiply-add therefore gives exactly.
"""

import math
from collections.abc import Callable, Sequence

from treadle.compiler.ir.nodes import Constant, Let
from treadle.compiler.ir.types import FLOAT64
from treadle.compiler.llvm.writer import Register, Writer

REMAINDERS = ("fmod", "remainder")


def emit_remainder(
    w: Writer,
    let: Let,
    arguments: Sequence[Register],
    number: Callable[[float], Register],
    library: Callable[[], Register],
) -> Register:
    """`number` makes a constant of the operands' type, and `library` emits the call."""
    (x, y), zero = arguments, number(0)
    a, b = w.intrinsic("fabs", x), w.intrinsic("fabs", y)
    quotient = w.intrinsic("trunc", w.binary("fdiv", a, b))
    rest = w.intrinsic("fma", w.value(a.type, f"fneg {quotient}"), b, a)

    def signed(rest: Register) -> Register:
        if let.operation == "fmod":
            return w.intrinsic("copysign", rest, x)
        half, other = w.binary("fmul", quotient, number(0.5)), w.binary("fsub", b, rest)
        is_odd = w.compare("fcmp one", w.intrinsic("trunc", half), half)  # It is exact at a tie.
        tie = w.binary("and", is_odd, w.compare("fcmp oeq", rest, other))
        up = w.binary("or", tie, w.compare("fcmp ogt", rest, other))
        rest = w.select(up, w.binary("fsub", rest, b), rest)
        return w.binary("fmul", rest, w.intrinsic("copysign", number(1), x))

    if _divides_exactly(let):
        return signed(rest)
    result, huge, done = w.slot(x.type), w.label("huge"), w.label("reduced")
    limit = number(2.0 ** (53 if let.result.type == FLOAT64 else 24))
    # NaN is the right result of a zero divisor or an infinite dividend.
    is_nan = w.compare("fcmp uno", rest, zero)
    usual = w.binary("or", w.compare("fcmp olt", quotient, limit), is_nan)
    if x.type.startswith("<"):
        usual = w.compare("icmp eq", w.cast("bitcast", usual, f"i{x.lanes}"), -1)
    w.proceed_if(usual, huge, likely=True)
    rest = w.select(w.compare("fcmp olt", rest, zero), w.binary("fadd", rest, b), rest)
    w.store(result, signed(w.select(w.compare("fcmp olt", a, b), a, rest)))  # `b` may be infinite.
    w.jump(done)
    w.start(huge)
    w.store(result, library())
    w.start(done)
    return w.load(result)


def _divides_exactly(let: Let) -> bool:
    """Whether the divisor is a power of two by which no quotient overflows."""
    divisor = let.arguments[1]
    size = abs(divisor.value) if isinstance(divisor, Constant) else 0
    return size >= 1 and math.frexp(size)[0] == 0.5
