"""Changes in place, of arrays and of vectors."""

from dataclasses import replace

from treadle.compiler.frontend import accesses, elements, heap, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.static_arrays import (
    bools,
    indexing,
    overlap,
    scratch,
    vectors,
    views,
)
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Complex,
    Scalar,
    StaticObject,
    Tuple,
    Vector,
)
from treadle.compiler.ir.nodes import Address
from treadle.compiler.ir.promotion import Kind, is_logical
from treadle.compiler.ir.types import BOOL

# NumPy's `same_kind` rule allows a cast to an equal or higher rank.
_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def fits(found: Kind, kind: Kind) -> bool:
    return _RANKS[found[0].kind] <= _RANKS[kind[0].kind]


def put(
    context: Context, vector: Vector, key: AbstractValue, value: AbstractValue, name: str = ""
) -> None:
    """`vector[key] = value`."""

    def assign(target: Vector) -> Vector:
        return indexing.replaced(context, target, key, value, name or "a vector")

    vector = heap.writable(context, vector)
    is_plain = isinstance(value, Scalar | Complex) and not Tuple((key,)).holds_mutable
    views.record(context, vector, assign(vector), assign if is_plain else None)


def fill(context: Context, vector: Vector, value: AbstractValue, /) -> AbstractValue:
    put(context, vector, StaticObject(Ellipsis), value)
    return NONE


def update(
    context: Context, symbol: str, left: Vector | Array, right: AbstractValue
) -> AbstractValue | None:
    """`left <symbol>= right`. A vector or an array keeps its shape, and its type unless weak."""
    if vectors.kind_of(left) == (BOOL, False) and _is_logical(right):
        symbol = {"+": "|", "*": "&"}.get(symbol, symbol)
    new = _updated(context, symbol, left, right)
    if isinstance(left, Vector) and isinstance(new, Vector):
        views.record(context, left, new)
    return new


def _is_logical(aval: AbstractValue) -> bool:
    if isinstance(aval, Vector | Array):
        return is_logical(vectors.kind_of(aval))
    return isinstance(aval, Scalar) and is_logical(elements.kind_of(aval))


def _updated(
    context: Context, symbol: str, left: Vector | Array, right: AbstractValue
) -> AbstractValue | None:
    kind, sizes = vectors.kind_of(left), vectors.sizes_of(left)
    if kind[0].kind == "V":
        return None

    def require_fit(found: Kind) -> None:
        if not fits(found, kind):
            context.fail(
                f"`{symbol}=` cannot store {found[0].name} values in {kind[0].name} elements",
                f"Make it hold {found[0].name} from the start, or write `x = x {symbol} y`.",
            )

    if isinstance(left, Array) and getattr(context.open_arrays.expressions.get(left), "mask", None):
        if not scratch.is_named(context, left):  # `a[mask] += x` stores the result under the mask.
            result = operators.binary(context, symbol, left, right)
            assert isinstance(result, Vector | Array)
            require_fit(vectors.kind_of(result))
            return result
    target = left if isinstance(left, Array) else None if kind[1] else left.storage
    if symbol != "@" and not context.on_host:
        right = vectors.assignable(context, sizes, right)
    if target is None or symbol == "@" or context.on_host:
        result = vectors.assignable(context, sizes, operators.binary(context, symbol, left, right))
        if target is not None and not sizes and isinstance(result, Scalar | Complex):
            require_fit(elements.kind_of(result))
            accesses.store(context, target, accesses.address_of(target), result)
            return left
        if not isinstance(result, Vector | Array):
            return None
        require_fit(vectors.kind_of(result))
        if target is not None:
            accesses.fill(context, target, result)
            return left
        if not kind[1] and vectors.kind_of(result) != kind:
            return vectors.copy(context, result, kind)
        return result if isinstance(result, Vector) else vectors.copy(context, result)

    def each(address: Address, other: AbstractValue) -> AbstractValue:
        new = bools.operate(context, symbol, accesses.load(context, target, address), other)
        require_fit(elements.kind_as_number(context, new, "an updated element"))
        accesses.store(context, target, address, new)
        found.append(elements.kind_as_number(context, new, ""))
        return new

    found: list[Kind] = []
    overlap.visit(context, target, right, each)
    is_settled = isinstance(left, Array) and left.weak and found[-1:] == [(left.dtype, False)]
    return replace(left, weak=False) if is_settled else left
