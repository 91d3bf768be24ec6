"""Compiles in the sizes of arrays, but only those that turn out to fix the shape of something.

A size is a parameter of the launch until `a[i] - b[j]` or `np.zeros(len(a))` needs its value. It is
then read through capture, so the code is reused only for arrays of that size.
"""

from treadle.compiler.frontend.context import Context
from treadle.compiler.ir.nodes import Constant, Operand, integer
from treadle.compiler.ir.operations import fold

# Beyond this, it is far likelier that an item was given a whole array by mistake.
SIZE_LIMIT = 1024


def can_fix(context: Context, operand: Operand) -> bool:
    """Whether `fixed` would find a value."""
    return isinstance(operand, Constant) or operand in context.axes or operand in context.formulas


def fixed(context: Context, operand: Operand) -> int | None:
    """The value of an integer that depends only on constants and on the sizes of arrays."""
    found = _evaluate(context, operand)
    if not isinstance(found, Constant):
        return None
    if found is not operand and abs(found.value) > SIZE_LIMIT:
        context.fail(
            f"an array's size is needed at compile time here, but {found.value:,} is too large",
            f"The limit is {SIZE_LIMIT:,}. Select the item's own elements with `tr.index()`, "
            "loop over a `range`, or copy a long row with `tr.vector(row, n)`.",
        )
    return int(found.value)


def _evaluate(context: Context, operand: Operand) -> Operand:
    context.pin(operand)
    if operand in context.fixed_sizes:
        return context.fixed_sizes[operand]
    found = None
    if operand in context.axes:
        array, axis = context.axes[operand]
        read = context.recorder.read(array, "size", axis, True, pinned=True)
        found = integer(context.recorder.values[read])
    elif operand in context.formulas:
        operation, arguments = context.formulas[operand]
        folded = fold(operation, [_evaluate(context, each) for each in arguments], operand.type)
        found = folded if isinstance(folded, Constant) else None
    return operand if found is None else context.fixed_sizes.setdefault(operand, found)
