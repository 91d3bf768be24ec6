"""Compiles in the sizes of arrays, but only those that turn out to fix the shape of something.

A size is a parameter of the launch until `a[i] - b[j]` or `np.zeros(len(a))` could use its value.
If it is short, or nothing else will do, it is then read through capture, so the code is reused
only for arrays of that size.
"""

import math
from collections.abc import Hashable, Sequence

from treadle.compiler.frontend.context import Context
from treadle.compiler.ir.nodes import Constant, Let, Load, Operand, Statement, integer
from treadle.compiler.ir.operations import fold
from treadle.compiler.ir.traversal import operands

# Beyond this, it is far likelier that an item was given a whole array by mistake.
SIZE_LIMIT = 1024
# An axis up to the first length is always compiled in, and up to the second until it has changed.
_TINY, _SHORT = 4, 16
# Constant shapes of more elements than this would fill an item's fixed private memory.
_MOST_FIXED = 1 << 14
_RECENT = 200


def stay_open(context: Context, shape: Sequence[Operand]) -> bool:
    """Whether a new array of this shape is better left to run time than made a vector."""
    if context.on_host or any(is_open(context, size) for size in shape):
        return True
    known = []
    for size in shape:
        found = _evaluate(context, size)
        if not isinstance(found, Constant) or (found is not size and found.value > SIZE_LIMIT):
            return True
        known.append(int(found.value))
    is_huge = math.prod(known) > _MOST_FIXED and not context.job.options.shares_loops
    if is_huge or tuple(known) in context.open_arrays.in_memory:
        return context.is_in_users_code
    return 0 in known


def is_open(context: Context, size: Operand) -> bool:
    """Whether a size cannot be compiled in, or would then cost a compilation for each value."""
    if isinstance(size, Constant) or size in context.fixed_sizes or _fix_window(context, size):
        return False
    if context.host and (context.host.items is None or context.axes.get(size, (0, 1))[1] == 0):
        return True  # Only the rows of a user's parallel region are worth compiling in.
    recorder = context.recorder
    if size in context.dependencies:
        reads = context.dependencies[size]
        return any(read >= 0 and abs(recorder.values[read]) > _SHORT for read in reads)
    if size in context.formulas:
        return any(is_open(context, each) for each in context.formulas[size][1])
    if size not in context.axes:
        return True
    array, axis = context.axes[size]
    if (array, axis) in context.open_arrays.compiled_in:
        return False
    changed = recorder.has_changed(array, "size", axis)
    return _is_longer(context, size, _TINY if changed else _SHORT)


def _is_longer(context: Context, size: Operand, length: int) -> bool:
    """A yes is recorded. After a no, the caller compiles in the size itself."""
    array, axis = context.axes[size]
    if not context.recorder.peek(array, "longer than", (axis, length)):
        return False
    context.recorder.read(array, "longer than", (axis, length), True, pinned=True)
    return True


def _fix_window(context: Context, length: Operand) -> bool:
    """`a[i, :3]` has three elements, for all rows that are long enough."""
    size, start, stop = context.open_arrays.windows.get(length, (None, None, None))
    if size not in context.axes or not (isinstance(start, Constant) and isinstance(stop, Constant)):
        return False
    first, last = int(start.value), int(stop.value)
    if not (0 <= first < last or first < last <= 0):
        return False
    assert size is not None
    if not _is_longer(context, size, max(last, -first, _TINY + 1) - 1):
        return False
    context.fixed_sizes[length] = integer(last - first)
    return True


def has_index(context: Context, size: Operand, index: int) -> bool:
    """Whether an argument's axis is long enough for an index. A yes is recorded."""
    return size in context.axes and _is_longer(context, size, index if index >= 0 else -index - 1)


def recent_definitions(context: Context) -> dict[Operand, Let]:
    """Those that the current statement is likely to have made."""
    return {s.result: s for s in context.body[-_RECENT:] if isinstance(s, Let)}


def spelling(context: Context, operand: Operand, trial: Sequence[Statement] = ()) -> Hashable:
    """The same for two values that the current statement has computed in the same way.

    `trial` are statements that might come next. The caller knows that they load what they did.
    """
    lets = recent_definitions(context) | {s.result: s for s in trial if isinstance(s, Let)}
    loads: dict[Operand, Load] = {s.results[0]: s for s in trial if isinstance(s, Load)}

    def spelled(operand: Operand, depth: int) -> Hashable:
        statement = (lets.get(operand) or loads.get(operand)) if depth else None
        if statement is None:
            return operand
        parts = (spelled(each, depth - 1) for each in operands(statement))
        return (getattr(statement, "operation", "load"), operand.type, *parts)

    return spelled(operand, 8)


def axes_in(context: Context, size: Operand) -> set[tuple[int, int]]:
    """The axes of arrays that a size is made from."""
    _, parts = context.formulas.get(size, ("", ()))
    own = {context.axes[size]} if size in context.axes else set()
    return own.union(*(axes_in(context, part) for part in parts))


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
    if operand in context.fixed_sizes or _fix_window(context, operand):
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
