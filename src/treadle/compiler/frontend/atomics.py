"""Atomic updates of array elements."""

from treadle.compiler.frontend import flow, operators, subscripts
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.promotion import convert
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.values import Array, Choice, Scalar, Term
from treadle.compiler.ir.nodes import Address, Atomic, Value
from treadle.compiler.ir.types import Type
from treadle.language import atomics

# The kinds of element that each operation takes.
_KINDS = {
    **dict.fromkeys(("add", "min", "max", "swap", "cas"), "iuf"),
    **dict.fromkeys(("and", "or", "xor"), "iu"),
}


def _update(context: Context, operation: str, array: Term, index: Term, *values: Term) -> Term:
    name = f"`tr.atomic_{operation}`"
    if isinstance(array, Choice):
        return flow.for_each_option(
            context, array, lambda option: _update(context, operation, option, index, *values)
        )
    if not isinstance(operators.usable(context, array), Array):
        context.fail(f"{name} takes an array first, not {array.describe()}")
    assert isinstance(array, Array)
    type = array.dtype
    if not isinstance(type, Type) or type.kind not in _KINDS[operation] or type.name == "float16":
        allowed = "integers, float32 or float64" if "f" in _KINDS[operation] else "integers"
        context.fail(f"{name} takes an array of {allowed}, not {array.describe()}")
    if not array.aligned:
        context.fail(f"{name} needs an aligned array", "Pass a copy of it.")
    address = subscripts.locate(context, array, index, "the array")
    if not isinstance(address, Address):
        context.fail(f"{name} needs the index of one element of {array.describe()}")
    numbers = (operators.number(context, value, f"a value of {name}") for value in values)
    arguments = tuple(convert(context, number, type) for number in numbers)
    context.written |= array.origins
    result = Value(type)
    context.emit(Atomic(result, operation, address, arguments, context.at))
    return Scalar(result)


def _register(operation: str) -> None:
    handles(getattr(atomics, f"atomic_{operation}"))(
        lambda context, array, index, value: _update(context, operation, array, index, value)
    )


for _operation in _KINDS.keys() - {"cas"}:
    _register(_operation)


@handles(atomics.atomic_cas)
def _compare_and_swap(
    context: Context, array: Term, index: Term, expected: Term, value: Term
) -> Term:
    return _update(context, "cas", array, index, expected, value)
