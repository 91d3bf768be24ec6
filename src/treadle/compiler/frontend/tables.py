"""Reads a tuple or a list at a run-time index: as a table, if the launch fixes its numbers."""

from collections.abc import Sequence

from treadle.compiler.frontend import flow
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.signatures import FEW_ITEMS, descendants, renamed
from treadle.compiler.frontend.unification import Unifier
from treadle.compiler.frontend.values import OUTSIDE, AbstractValue, Complex, List, Scalar, Tuple
from treadle.compiler.ir.nodes import Constant, Let, Operand, Value
from treadle.compiler.ir.types import BOOL, FLOAT16, INT64

_FEW_INTEGERS = 16  # Branches tell the passes more about an integer.


def _is_fixed(context: Context, part: AbstractValue) -> bool:
    if not isinstance(part, Scalar):
        is_outside = isinstance(part, List) and part.identities == {OUTSIDE}
        return is_outside or type(part) in (Tuple, Complex)
    operand = part.operand
    if part.variant or operand.type in (BOOL, FLOAT16):
        return False
    if isinstance(operand, Constant):
        return operand.type != INT64 or INT64.least <= operand.value <= INT64.greatest
    return context.is_launched(operand)


def _as_outside(_: AbstractValue, new: List) -> AbstractValue:
    new = new.renamed(frozenset({OUTSIDE}))
    new.born = OUTSIDE
    return new


def item(context: Context, items: Sequence[AbstractValue], index: Operand) -> AbstractValue:
    """The item at an index that is in bounds."""
    found = len(items) > FEW_ITEMS and _looked_up(context, items, index)
    return found or flow.switch(context, index, items, lambda item: item)


def _looked_up(
    context: Context, items: Sequence[AbstractValue], index: Operand
) -> AbstractValue | None:
    parts = [[*descendants(item)] for item in items]
    if len({tuple((type(part), part.type_key()) for part in each) for each in parts}) > 1:
        return None
    if not all(_is_fixed(context, part) for each in parts for part in each):
        return None
    unifier = Unifier(context)
    phi = unifier.start(items[0])
    for each in items[1:]:
        phi = unifier.widen("an item", phi, each)
    values = unifier.values(phi)
    if unifier.retyped and index in context.dependencies:
        return None  # The index had better be compiled in.
    if not all(v.type.is_float or len(items) > _FEW_INTEGERS for v in values):
        return None
    if any(getattr(part, "variant", None) for part in descendants(phi)):
        return None
    columns = zip(*(unifier.operands(context, phi, each) for each in items), strict=True)
    results: dict[Operand, Operand] = {value: Value(value.type) for value in values}
    for result, column in zip(results.values(), columns, strict=True):
        assert isinstance(result, Value)
        context.emit(Let(result, "lookup", (index, *column), context.at))
    return renamed(phi, results, _as_outside)  # type: ignore[arg-type]
