"""Atomic updates of array elements."""

from collections.abc import Sequence

from treadle.compiler.frontend import accesses, elements, flow, operators, subscripts
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.promotion import require_fit
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.values import (
    AbstractValue,
    Array,
    Complex,
    Scalar,
    TaggedUnion,
    Vector,
)
from treadle.compiler.ir.nodes import Address, Atomic, Value
from treadle.compiler.ir.types import TYPES
from treadle.compiler.passes.check_atomics import beyond_32_bits
from treadle.language import atomics

# The kinds of element that each operation takes.
_KINDS = {
    "add": "iufc",
    **dict.fromkeys(("min", "max", "swap", "cas"), "iuf"),
    **dict.fromkeys(("and", "or", "xor"), "iu"),
}


def _update(
    context: Context,
    operation: str,
    array: AbstractValue,
    index: AbstractValue,
    *values: AbstractValue,
) -> AbstractValue:
    name = f"`tr.atomic_{operation}`"
    if isinstance(array, TaggedUnion):
        return flow.for_each_alternative(
            context, array, lambda option: _update(context, operation, option, index, *values)
        )
    if not isinstance(operators.usable(context, array), Array):
        context.fail(f"{name} takes an array first, not {array.describe()}")
    assert isinstance(array, Array)
    type = array.dtype
    if type.kind not in _KINDS[operation] or type.name == "float16":
        allowed = "integers, float32 or float64" if "f" in _KINDS[operation] else "integers"
        context.fail(f"{name} takes an array of {allowed}, not {array.describe()}")
    if not array.aligned:
        context.fail(f"{name} needs an aligned array", "Pass a copy of it.")
    if operation in ("swap", "cas") and type.size == 8 and context.job.target.lacks("atomics64"):
        raise beyond_32_bits(operation, type, context.at)
    address = subscripts.locate(context, array, index, "the array")
    if not isinstance(address, Address):
        if not any(isinstance(value, Vector | Array) for value in values):
            context.fail(f"{name} needs the index of one element of {array.describe()}")
        from treadle.compiler.frontend.static_arrays import memory

        def each(place: Address, *numbers: AbstractValue) -> AbstractValue:
            return _element(context, operation, array, place, numbers)

        return memory.at_each_address(context, address, values, each)
    return _element(context, operation, array, address, values)


def _element(
    context: Context,
    operation: str,
    array: Array,
    address: Address,
    values: Sequence[AbstractValue],
) -> AbstractValue:
    def update(place: Address, numbers: Sequence[Scalar]) -> Scalar:
        result, arguments = Value(numbers[0].type), tuple(number.operand for number in numbers)
        context.emit(Atomic(result, operation, place, arguments, context.at))
        return Scalar(result)

    context.written |= array.origins
    role = f"a value of `tr.atomic_{operation}`"
    convert, first = elements.cast, values[0]
    if isinstance(first, Scalar) and first.type.is_integer and array.dtype.is_integer:
        if operation in ("min", "max"):
            require_fit(context, first, array.dtype)
        elif operation in ("add", "and", "or", "xor") and first.weak is True:
            # An unsigned element may be given -1, to count down or as a mask.
            size = Scalar(context.let("abs", first.operand, unbounded=True), True)
            require_fit(context, size, TYPES[f"uint{array.dtype.bits}"])
            convert = elements.cast_explicitly
    numbers = [convert(context, value, (array.dtype, False), role) for value in values]
    if isinstance(numbers[0], Complex):
        pairs = zip(
            accesses.part_addresses(address, array.dtype), numbers[0].children(), strict=True
        )
        return Complex(*(update(place, (part,)) for place, part in pairs))
    return update(address, [elements.real(context, number, role) for number in numbers])


def _register(operation: str) -> None:
    handles(getattr(atomics, f"atomic_{operation}"))(
        lambda context, array, index, value: _update(context, operation, array, index, value)
    )


for _operation in _KINDS.keys() - {"cas"}:
    _register(_operation)


@handles(atomics.atomic_cas)
def _compare_and_swap(
    context: Context,
    array: AbstractValue,
    index: AbstractValue,
    expected: AbstractValue,
    value: AbstractValue,
) -> AbstractValue:
    return _update(context, "cas", array, index, expected, value)
