"""Sends each operator to numbers, tuples or an object's special method."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from treadle.compiler.frontend import (
    arithmetic,
    attributes,
    calls,
    elements,
    flow,
    heap,
    iteration,
    messages,
    refinement,
    remedies,
    routines,
    sequences,
    sizes,
    static_objects,
)
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.promotion import as_variant, convert
from treadle.compiler.frontend.values import (
    AbstractValue,
    Array,
    Characters,
    Closure,
    Complex,
    Compound,
    DeferredError,
    Dict,
    Fields,
    List,
    Mutable,
    Partial,
    Record,
    Reference,
    Scalar,
    Stack,
    StaticObject,
    TaggedUnion,
    Tuple,
    Vector,
    is_none,
    literal,
    text_of,
)
from treadle.compiler.ir.nodes import FALSE, TRUE, Operand, integer
from treadle.compiler.ir.types import BOOL
from treadle.errors import ErrorCode

# Each binary operator's special method. The reflected and in-place ones follow from it.
METHODS = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod"},
    **{"**": "pow", "@": "matmul", "&": "and", "|": "or", "^": "xor"},
    **{"<<": "lshift", ">>": "rshift"},
    **{"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"},
}
UNARY_METHODS = {"-": "neg", "+": "pos", "~": "invert", "abs": "abs"}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def reflected(name: str) -> str:
    """The special method that an operator tries on its right operand."""
    return _MIRRORED.get(name, f"r{name}")


def usable(context: Context, aval: AbstractValue) -> AbstractValue:
    """The value itself, unless it stands for something that a kernel cannot use."""
    if isinstance(aval, DeferredError):
        context.fail(aval.cause, aval.remedy, aval.code)
    return aval


def for_numpy(context: Context, aval: AbstractValue) -> AbstractValue:
    """The value, with a list that lies in memory in a form that NumPy's operations can read."""
    if isinstance(aval, Reference):
        from treadle.compiler.frontend.containers import arrays

        return arrays.as_array(context, aval)
    if context.follows_numpy and isinstance(aval, Compound) and aval.kind == "range":
        return calls.call(context, StaticObject(np.arange), aval.arguments)
    if not isinstance(aval, Stack):
        return aval
    from treadle.compiler.frontend import lists

    return lists.for_numpy(context, aval)


def whole_number(context: Context, aval: AbstractValue, role: str) -> Scalar:
    """The value as an integer."""
    complaint = f"'NoneType' object cannot be interpreted as an integer, which {role} must be"
    aval = refinement.require_not_none(context, aval, complaint)
    aval = refinement.require_no_container(context, aval, f"{role} must be an integer")
    aval = elements.unwrapped(context, usable(context, aval))
    if context.host and isinstance(aval, Scalar) and aval.type.is_float and aval.variant:
        context.check(aval.variant.where, "TypeError", f"{role} must be an integer, not a float")
        return as_variant(context, aval.variant)
    if not isinstance(aval, Scalar) or aval.type.is_float:
        remedy = "Use `//` for division, or convert it with `int(...)`."
        context.fail(
            f"{role} must be an integer, not {aval.describe()}",
            remedy if isinstance(aval, Scalar) else "",
        )
    return aval


def known_integer(context: Context, aval: AbstractValue, role: str) -> int:
    """The value as an integer that is known at compile time."""
    known = sizes.fixed(context, whole_number(context, aval, role).operand)
    if known is None:
        context.fail(
            f"{role} must be known at compile time",
            "Use a literal, a global, an array's size, or a parameter annotated with `tr.Const`.",
        )
    return known


def truth(context: Context, aval: AbstractValue) -> Operand:
    """`bool(aval)`."""
    match usable(context, aval):
        case Scalar() as scalar:
            return convert(context, scalar, BOOL)
        case Complex(real, imag):
            return context.let("or", truth(context, real), truth(context, imag))
        case Vector(items=(only,)):
            return truth(context, only)
        case Vector() | Fields():
            context.fail(f"{aval.describe()} has no truth value", "Use `.any()` or `.all()`.")
        case TaggedUnion() as choice:
            each = flow.for_each_alternative(context, choice, lambda t: Scalar(truth(context, t)))
            return truth(context, each)
        case Compound("range" | "values" | "items"):
            return context.let("lt", integer(0), iteration.length(context, aval))
        case Array(is_sequence=True):
            return context.let("lt", integer(0), iteration.length(context, aval))
        case Array() if context.follows_numpy:
            from treadle.compiler.frontend.static_arrays import methods

            return truth(context, methods.only_item(context, aval, "a truth value needs"))
        case Array():
            context.fail("an array has no truth value", "Test one element, or its `size`.")
        case Stack() | Dict():
            return context.let("lt", integer(0), iteration.length(context, aval))
    for name in ("__bool__", "__len__"):
        method = attributes.special_method(context, aval, name)
        if method is not None:
            return truth(context, calls.call(context, method, ()))
        _refuse_native(context, aval, name)
    if isinstance(aval, Tuple):
        return TRUE if aval.items else FALSE
    empty = isinstance(aval, StaticObject) and isinstance(aval.value, str | None) and not aval.value
    return FALSE if empty else TRUE


def _refuse_native(context: Context, aval: AbstractValue, name: str) -> None:
    """Taking the default meaning in place of a special method in C would give a wrong answer."""
    cls = attributes.class_of(context, aval) if isinstance(aval, StaticObject) else None
    member = cls and static_objects.follow(context, cls, "member", name)
    if (
        isinstance(member, StaticObject)
        and getattr(member.value, "__objclass__", object) is not object
    ):
        context.fail(
            f"`{name}` of {aval.describe()} is not written in Python, so a kernel cannot call it",
            "Work out the answer before the launch, and pass that.",
        )


def unary(context: Context, symbol: str, aval: AbstractValue) -> AbstractValue:
    """`-x`, `+x`, `~x` or `abs(x)`."""
    result: AbstractValue | None
    if isinstance(usable(context, aval), TaggedUnion):
        assert isinstance(aval, TaggedUnion)
        return flow.for_each_alternative(
            context, aval, lambda option: unary(context, symbol, option)
        )
    if isinstance(aval, Scalar):
        if symbol == "~":
            _refuse_flags(context, aval)
        result = arithmetic.unary(context, symbol, aval)
    elif isinstance(aval, Complex):
        from treadle.compiler.frontend.complexes import arithmetic as complex_arithmetic

        result = complex_arithmetic.unary(context, symbol, aval)
    elif isinstance(aval, Vector | Array):
        from treadle.compiler.frontend.static_arrays import bools, vectors

        compute = functools.partial(bools.operate, context, symbol)
        result = vectors.elementwise(context, compute, aval)
    else:
        result = _call_special(context, aval, UNARY_METHODS[symbol])
    if result is None:
        context.fail(f"`{symbol}` does not apply to {aval.describe()}")
    return result


def _refuse_flags(context: Context, number: Scalar) -> None:
    """`~` of an `enum.IntFlag` keeps to its class's bits, but here it is a plain int."""
    reads = context.recorder.reads if number.weak is True and not context.frame.library else ()
    if any(getattr(read.found, "is_flag", False) for read in reads):
        context.fail(
            "`~` is ambiguous in a kernel that uses a set of flags (`enum.IntFlag`)",
            "Invert the flags before the launch. To invert a plain int, write `-1 - x`.",
            ErrorCode.UNUSABLE_VALUE,
        )


def binary(
    context: Context, symbol: str, left: AbstractValue, right: AbstractValue, in_place: bool = False
) -> AbstractValue:
    """`left <symbol> right`, for arithmetic and comparisons."""
    usable(context, left)
    usable(context, right)
    if isinstance(left, Vector | Array) or isinstance(right, Vector | Array):
        if sequences.are_operands(context, left, right):
            return sequences.binary(context, symbol, left, right)
        left, right = (sequences.as_array(for_numpy(context, side)) for side in (left, right))
    result: AbstractValue | None
    if symbol == "+" and context.loops and TaggedUnion in (type(left), type(right)):
        from treadle.compiler.frontend import strings

        if result := strings.joined_in_a_loop(context, left, right):
            return result
    if isinstance(left, Scalar) and isinstance(right, Scalar):
        result = arithmetic.binary(context, symbol, left, right)
    elif isinstance(left, TaggedUnion):
        return flow.for_each_alternative(
            context, left, lambda option: binary(context, symbol, option, right, in_place)
        )
    elif isinstance(right, TaggedUnion):
        return flow.for_each_alternative(
            context, right, lambda option: binary(context, symbol, left, option, in_place)
        )
    elif isinstance(left, Scalar | Complex) and isinstance(right, Scalar | Complex):
        from treadle.compiler.frontend.complexes import arithmetic as complex_arithmetic

        result = complex_arithmetic.binary(context, symbol, left, right)
    elif isinstance(left, List | Stack) and in_place and not isinstance(right, Vector | Array):
        from treadle.compiler.frontend import lists

        result = lists.update(context, symbol, left, right)
    elif in_place and isinstance(left, Vector | Array) and _is_numeric(right):
        from treadle.compiler.frontend.static_arrays import mutation

        result = mutation.update(context, symbol, left, right)
    else:
        name = METHODS[symbol]
        first, second = (left, name, right), (right, reflected(name), left)
        if _has_priority(context, right, left, name):
            first, second = second, first
        result = (
            (_call_special(context, left, f"i{name}", right) if in_place else None)
            or _call_special(context, *first)
            or _call_special(context, *second)
            or _built_in(context, symbol, left, right)
        )
    if result is None:
        context.fail(
            f"`{symbol}` does not apply to {left.describe()} and {right.describe()}",
            "Use an f-string."
            if text_of(left) is not None
            else remedies.for_number(left) or remedies.for_number(right),
        )
    return result


def quotient_and_remainder(
    context: Context, left: AbstractValue, right: AbstractValue
) -> AbstractValue:
    """`divmod(left, right)`."""
    return (
        _call_special(context, left, "divmod", right)
        or _call_special(context, right, "rdivmod", left)
        or Tuple(tuple(binary(context, symbol, left, right) for symbol in ("//", "%")))
    )


def _has_priority(context: Context, right: AbstractValue, left: AbstractValue, name: str) -> bool:
    """A subclass is asked first if it has a reflected method of its own, and in comparisons."""
    base = attributes.class_of(context, left)
    derived = base and attributes.class_of(context, right)
    if base is None or derived is None or derived.value is base.value:
        return False
    is_subclass = static_objects.relate(context, derived, "subclass", base)
    if not (isinstance(is_subclass, Scalar) and is_subclass.known):
        return False
    if name in _MIRRORED:
        return True
    own, inherited = (
        static_objects.follow(context, c, "member", f"__r{name}__") for c in (derived, base)
    )
    return getattr(own, "value", None) is not getattr(inherited, "value", None)


def _is_numeric(aval: AbstractValue) -> bool:
    """Whether NumPy would compute with it."""
    return isinstance(aval, Scalar | Complex | Vector | Array | Tuple)


def _call_special(
    context: Context, aval: AbstractValue, name: str, *arguments: AbstractValue
) -> AbstractValue | None:
    method = attributes.special_method(context, aval, f"__{name}__")
    result = method and calls.call(context, method, arguments)
    return None if isinstance(result, StaticObject) and result.value is NotImplemented else result


def _built_in(
    context: Context, symbol: str, left: AbstractValue, right: AbstractValue
) -> AbstractValue | None:
    if isinstance(left, Vector | Array) or isinstance(right, Vector | Array):
        if not (_is_numeric(left) and _is_numeric(right)):
            return None
        from treadle.compiler.frontend.static_arrays import arithmetic as vector_arithmetic

        return vector_arithmetic.binary(context, symbol, left, right)
    if symbol == "!=":
        equal = None
        for one, other in ((left, right), (right, left)):
            if not isinstance(one, Tuple):  # A tuple's `!=` does not ask its subclass's `==`.
                equal = equal or _call_special(context, one, "eq", other)
        equal = equal or _built_in(context, "==", left, right)
        return equal and Scalar(context.let("not", truth(context, equal)))
    if isinstance(left, Tuple) and isinstance(right, Tuple) and type(left) is type(right):
        if symbol == "+":
            return make_tuple(context, left.items + right.items, type(left))
        if symbol in arithmetic.COMPARISONS:
            return Scalar(_compare_tuples(context, symbol, left.items, right.items))
    if isinstance(left, Stack | Dict) or isinstance(right, Stack | Dict):
        from treadle.compiler.frontend import lists

        return lists.binary(context, symbol, left, right)
    if symbol == "*" and {type(left), type(right)} in ({Tuple, Scalar}, {List, Scalar}):
        repeated, count = (left, right) if isinstance(left, Tuple) else (right, left)
        if isinstance(repeated, List) and isinstance(count, Scalar):
            if context.has_heap and (count.known is None or count.known * len(repeated.items) > 64):
                from treadle.compiler.frontend.containers import displays

                return displays.repeated(context, repeated, count)
            is_long = context.job.options.longest_list and (count.known or 0) > 64
            if is_long or not context.is_static(count.operand):
                from treadle.compiler.frontend import list_routines

                return calls.routine(context, list_routines.repeated, repeated, count)
        times = known_integer(context, count, "the count that repeats a tuple")
        items = tuple(repeated.children()) * min(times, static_objects.TUPLE_LIMIT + 1)
        return make_tuple(context, items, List if isinstance(repeated, List) else Tuple)
    are_text = [
        text_of(side) is not None or isinstance(side, messages.Text) for side in (left, right)
    ]
    if symbol == "+" and all(are_text):
        return messages.as_text(messages.shown(context, left) + messages.shown(context, right))
    if symbol in ("<", "<=", ">", ">=") and None not in (texts := (text_of(left), text_of(right))):
        return literal(getattr(operator, METHODS[symbol])(*texts))
    if symbol == "*" and text_of(left) is not None and isinstance(right, Scalar):
        from treadle.compiler.frontend import strings

        return strings.repeated(context, text_of(left) or "", right)
    if symbol == "%" and (template := text_of(left)) is not None:
        from treadle.compiler.frontend import strings

        return strings.interpolated(context, template, right)
    if symbol != "==" or isinstance(left, Fields) or isinstance(right, Fields):
        return None
    for one, other in ((left, right), (right, left)):
        if text_of(other) is not None:
            if isinstance(one, messages.Text):  # Its text is made only by the host.
                return None
        elif not is_none(other):
            _refuse_native(context, one, "__eq__")
    if isinstance(left, StaticObject) and isinstance(right, StaticObject):
        if any(isinstance(side.value, str | np.dtype) for side in (left, right)):
            plain = all(isinstance(s.value, str | np.dtype | type | None) for s in (left, right))
            return literal(plain and bool(operator.eq(left.value, right.value)))
        return identical(context, left, right)
    if all(isinstance(s, Record | Reference) and s.cls for s in (left, right)):
        return None if _compares_fields(context, left) else identical(context, left, right)
    if type(left) is type(right) or {type(left), type(right)} == {StaticObject, Record}:
        return None
    return literal(False)


def _compares_fields(context: Context, record: Any) -> bool:
    member = static_objects.follow(context, record.cls, "member", "__eq__")
    return getattr(getattr(member, "value", None), "__objclass__", None) is not object


def make_tuple(context: Context, items: Sequence[AbstractValue], cls: type[Tuple] = Tuple) -> Tuple:
    if len(items) > static_objects.TUPLE_LIMIT:
        context.fail(
            f"a tuple or a list can have at most {static_objects.TUPLE_LIMIT} items",
            "Use an array.",
        )
    return cls(tuple(items))


def _compare_tuples(
    context: Context, symbol: str, left: Sequence[AbstractValue], right: Sequence[AbstractValue]
) -> Operand:
    result: Operand = TRUE if arithmetic.COMPARISONS[symbol][2](len(left), len(right)) else FALSE
    for first, second in reversed(list(zip(left, right, strict=False))):
        same = truth(context, binary(context, "==", first, second))
        differs = (
            FALSE if symbol == "==" else truth(context, binary(context, symbol, first, second))
        )
        result = context.let("select", same, result, differs)
    return result


def identical(context: Context, left: AbstractValue, right: AbstractValue) -> AbstractValue:
    """`left is right`."""
    if isinstance(left, TaggedUnion):
        return flow.for_each_alternative(context, left, lambda o: identical(context, o, right))
    if isinstance(right, TaggedUnion):
        return identical(context, right, left)
    if isinstance(left, StaticObject) and isinstance(right, StaticObject):
        if left.value is None or right.value is None:
            return literal(left.value is right.value)
        return static_objects.relate(context, left, "is", right) or literal(False)
    usable(context, left)
    usable(context, right)
    if isinstance(left, Scalar) and isinstance(right, Scalar) and left.type == right.type == BOOL:
        return Scalar(context.let("eq", left.operand, right.operand))
    if isinstance(left, Reference) and isinstance(right, Reference):
        return Scalar(context.let("eq", left.pointer, right.pointer))
    if isinstance(left, Mutable) and isinstance(right, Mutable):
        return Scalar(heap.identical(context, left, right))
    if isinstance(left, Array) and isinstance(right, Array) and context.follows_numpy:
        return Scalar(_are_one_view(context, left, right))
    if type(left) is type(right) or {type(left), type(right)} == {Closure, Partial}:
        context.fail(f"`is` cannot compare {left.describe()} in a kernel", "Use `==`.")
    return literal(False)


def _are_one_view(context: Context, left: Array, right: Array) -> Operand:
    """An array has no identity here but its place and its layout."""
    if left.type_key() != right.type_key():
        return FALSE
    ours, theirs = ((a.pointer, a.offset, *a.shape, *a.strides) for a in (left, right))
    same = map(functools.partial(context.let, "eq"), ours, theirs)
    return functools.reduce(functools.partial(context.let, "and"), same)


def contains(context: Context, container: AbstractValue, item: AbstractValue) -> AbstractValue:
    """`item in container`."""
    result = _call_special(context, container, "contains", item)
    if result is not None:
        return Scalar(truth(context, result))
    if isinstance(container, TaggedUnion):
        return flow.for_each_alternative(context, container, lambda o: contains(context, o, item))
    if (text := text_of(container)) is not None and (part := text_of(item)) is not None:
        return literal(part in text)
    if text is not None and isinstance(item, TaggedUnion):
        return flow.for_each_alternative(context, item, lambda o: contains(context, container, o))
    if text is not None and isinstance(item, Characters):
        from treadle.language.text import Methods

        return calls.routine(context, Methods.__contains__, container, item)
    if isinstance(container, Dict):
        from treadle.compiler.frontend import dicts

        return dicts.contains(context, container, item)
    container = iteration.take(context, usable(context, container))
    if isinstance(container, Compound) and container.kind == "range" and isinstance(item, Scalar):
        from treadle.compiler.frontend import iteration_routines

        return calls.routine(context, iteration_routines.is_in_range, container, item)
    is_line = isinstance(container, Vector | Array) and len(container.shape) == 1
    if (is_line and isinstance(item, Scalar | Complex)) or isinstance(container, Stack | Compound):
        return calls.routine(context, routines.contains, container, item)
    if not isinstance(container, Tuple):
        context.fail(
            f"`in` needs a tuple, a list, a dict or a 1-D array, not {container.describe()}",
            "Write the loop.",
        )
    matches = (truth(context, binary(context, "==", item, part)) for part in container.children())
    return Scalar(functools.reduce(functools.partial(context.let, "or"), [FALSE, *matches]))
