"""Reads attributes by Python's rules: properties, then fields, then the class."""

import functools
import itertools
import types
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from treadle.capture.generated import is_made_by_python
from treadle.compiler.frontend import (
    calls,
    elements,
    flow,
    items,
    messages,
    operators,
    refinement,
    remedies,
    routines,
    sequences,
    static_objects,
)
from treadle.compiler.frontend.context import Context, Unreachable
from treadle.compiler.frontend.values import (
    AbstractValue,
    Array,
    Characters,
    Complex,
    Compound,
    Dict,
    Fields,
    List,
    Method,
    Number,
    Partial,
    Record,
    Reference,
    Scalar,
    Stack,
    StaticObject,
    TaggedUnion,
    Tuple,
    Vector,
    code_for_non_vector,
    is_none,
    literal,
)
from treadle.compiler.ir.nodes import FALSE, Operand, integer
from treadle.compiler.ir.operations import constant
from treadle.language import values
from treadle.language.derivatives import Custom
from treadle.language.intrinsic import Jitted


def _integers(operands: tuple[Operand, ...]) -> Tuple:
    return Tuple(tuple(Scalar(operand, True) for operand in operands))


def _size(context: Context, array: Array) -> AbstractValue:
    multiply = functools.partial(context.let, "mul")
    return Scalar(functools.reduce(multiply, [integer(1), *array.shape]), True)


_ARRAY_ATTRIBUTES: dict[str, Callable[[Context, Array], AbstractValue]] = {
    "shape": lambda _, array: _integers(array.shape),
    "ndim": lambda _, array: literal(len(array.shape)),
    "size": _size,
    "dtype": lambda _, array: StaticObject(elements.dtype_of((array.dtype, array.weak))),
    "itemsize": lambda _, array: literal(array.dtype.size),
    "T": lambda _, array: array.transposed(),
}


# The methods that `dataclass` writes.
# `+` is not among them, since a sum of f-strings is another, which a kernel can print.
_OF_STRINGS = ("__len__", "__getitem__", "__eq__", "__contains__", "__reversed__", "__lt__")
_COMPARISONS = {"__eq__": "==", "__lt__": "<", "__le__": "<=", "__gt__": ">", "__ge__": ">="}
_CLASS_METHODS = ((dict, "fromkeys"), (str, "maketrans"), (itertools.chain, "from_iterable"))
# Methods of numbers, and the functions that do the same.
_ALSO_OF_ARRAYS = ("all", "any", "astype", "clip", "round", "sum", "mean", "min", "max")
_NUMBER_METHODS: dict[str, Any] = {"view": values.bitcast, "conj": np.conjugate, "copy": np.asarray}
_NUMBER_METHODS |= {name: getattr(np, name) for name in _ALSO_OF_ARRAYS}


def attribute(context: Context, owner: AbstractValue, name: str) -> AbstractValue:
    """`owner.name`."""
    if isinstance(owner, TaggedUnion):
        return _of_choice(context, owner, name)
    if name == "value" and isinstance(owner, Scalar) and owner.weak and owner.type.is_integer:
        return owner  # A member of an `IntEnum` is a plain int here.
    return find(context, operators.usable(context, owner), name) or _refuse(context, owner, name)


def _refuse(context: Context, owner: AbstractValue, name: str) -> NoReturn:
    cause = f"{owner.describe()} has no attribute `{name}` that a kernel can use"
    context.fail(cause, remedies.for_attribute(owner, name), code_for_non_vector(owner))


def _of_choice(context: Context, choice: TaggedUnion, name: str) -> AbstractValue:
    """An option that lacks the attribute raises, if it is taken. A test may have ruled it out."""
    lacking = []

    def of_option(option: AbstractValue) -> AbstractValue:
        if found := find(context, operators.usable(context, option), name):
            return found
        if not (is_none(option) or class_of(context, option)):
            _refuse(context, option, name)
        lacking.append(option)
        if len(lacking) == len(choice.options) and not context.loops:
            _refuse(context, option, name)
        context.check(FALSE, "AttributeError", f"{option.describe()} has no attribute `{name}`")
        raise Unreachable

    return flow.for_each_alternative(context, choice, of_option)


def has_attribute(context: Context, owner: AbstractValue, name: str) -> AbstractValue:
    """`hasattr(owner, name)`."""
    if isinstance(owner, TaggedUnion):
        return flow.for_each_alternative(context, owner, lambda o: has_attribute(context, o, name))
    if isinstance(owner, Reference) and owner.cls:
        from treadle.compiler.frontend.containers import objects

        if static_objects.follow(context, owner.cls, "member", name, "global") is None:
            return Scalar(objects.is_set(context, owner, name))
    if isinstance(owner, Record) and refinement.may_be_unset(owner.fields.get(name, owner)):
        if static_objects.follow(context, owner.cls, "member", name, "global") is None:
            return Scalar(refinement.is_set(context, owner.fields[name]))
    return literal(find(context, operators.usable(context, owner), name) is not None)


def find(context: Context, owner: AbstractValue, name: str) -> AbstractValue | None:
    """`owner.name`, or None if there is no such attribute."""
    if context.host and isinstance(owner, StaticObject | Compound | Partial):
        from treadle.compiler.frontend.host import driving

        if driven := driving.attribute(owner, name):
            return driven
    if context.job.options.follows_scipy and isinstance(owner, Array | Vector):
        from treadle.compiler.frontend import series

        if found := series.attribute(context, owner, name):
            return found
    match owner:
        case Array() | Vector() | List() | Stack() | Dict() | Tuple(cls=None) if (
            name == "__getitem__"
        ):
            return Partial(Method(items.get), (owner,), {})
        case Array() if name in _ARRAY_ATTRIBUTES:
            return _ARRAY_ATTRIBUTES[name](context, owner)
        case Array(dtype) | Fields(dtype) if dtype.kind == "V":
            from treadle.compiler.frontend import records

            return records.attribute(context, owner, name)
        case Array() | Vector():
            from treadle.compiler.frontend.static_arrays import methods

            return methods.attribute(context, sequences.as_array(owner), name)
        case Scalar() | Complex():
            return _of_number(owner, name)
        case List() | Stack():
            from treadle.compiler.frontend import lists

            return lists.attribute(context, owner, name)
        case Dict():
            from treadle.compiler.frontend import dicts

            return dicts.attribute(context, owner, name)
        case Reference(cls=None):
            from treadle.compiler.frontend.containers import methods as of_containers

            return of_containers.attribute(context, owner, name)
        case Tuple(cls=None) if name in ("count", "index"):
            from treadle.compiler.frontend import lists

            return lists.attribute(context, owner, name)
        case Compound("range" | "slice", bounds) if name in ("start", "stop", "step"):
            return bounds[("start", "stop", "step").index(name)]
        case Compound("super", (StaticObject() as after, instance)):
            return _inherited(context, after, instance, name)
        case StaticObject(str(text)) if not static_objects.is_enum_member(owner):
            from treadle.compiler.frontend import strings

            return strings.attribute(text, name)
        case messages.Text():
            from treadle.compiler.frontend import strings

            return (
                None
                if (made := strings.made(context, owner)) is owner
                else find(context, made, name)
            )
        case Characters():
            from treadle.compiler.frontend.host import characters

            return characters.attribute(owner, name)
        case StaticObject(type() as own) if (own, name) in _CLASS_METHODS:
            from treadle.compiler.frontend import iteration_routines

            return StaticObject(getattr(iteration_routines, name))
        case StaticObject(type()) if remedies.is_numbas(owner.value):
            from treadle.compiler.frontend.containers import displays

            return displays.of_numba(owner.value, name) if context.has_heap else None
        case StaticObject(types.ModuleType()):
            return static_objects.follow(context, owner, "field", name, "global")
        case StaticObject(np.dtype() | np.finfo() | np.iinfo()):
            return _library_attribute(context, owner, name)
        case StaticObject(value) if _is_distribution(value):
            from treadle.compiler.frontend import distributions

            return distributions.attribute(owner, name, context.host is not None)
        case StaticObject(np.ufunc() as ufunc):
            from treadle.compiler.frontend.static_arrays import library

            handler = library.ufunc_method(ufunc, name)
            return handler and Method(handler)
        case StaticObject(type()):
            member = static_objects.follow(context, owner, "member", name, "global")
            return member and _bind(context, member, None, owner)
    cls = class_of(context, owner)
    return cls and _of_instance(context, owner, cls, name)


def _is_distribution(value: object) -> bool:
    return str(type(value).__module__).startswith("scipy.stats._") and hasattr(value, "cdf")


def _of_number(number: Number, name: str) -> AbstractValue | None:
    type = elements.kind_of(number)[0]
    if name == "real":
        return number.real if isinstance(number, Complex) else number
    if name == "imag":
        return (
            number.imag if isinstance(number, Complex) else Scalar(constant(type, 0), number.weak)
        )
    if name in ("conjugate", "item", "tolist"):
        method = elements.conjugate if name == "conjugate" else elements.as_python
        return Partial(Method(method), (number,), {})
    if name in ("bit_count", "bit_length") and type.kind in "biu":
        from treadle.compiler.frontend import bits

        return Partial(Method(getattr(bits, name)), (number,), {})
    if name == "is_integer" and type.kind != "c":
        return Partial(StaticObject(routines.is_integer), (number,), {})
    # What computes as a Python int here may be a narrow NumPy integer to the user.
    if name in _NUMBER_METHODS:
        return Partial(StaticObject(_NUMBER_METHODS[name]), (number,), {})
    if number.weak:
        return None
    if name in ("reshape", "ravel", "flatten"):
        return Partial(StaticObject(np.reshape if name == "reshape" else np.ravel), (number,), {})
    facts = {
        "itemsize": literal(type.size),
        "ndim": literal(0),
        "size": literal(1),
        "shape": Tuple(()),
    }
    return StaticObject(np.dtype(type.name)) if name == "dtype" else facts.get(name)


def _library_attribute(context: Context, owner: StaticObject, name: str) -> AbstractValue | None:
    if not hasattr(owner.value, name):
        return None
    return static_objects.follow(context, StaticObject((getattr(owner.value, name),)), "item", 0)


def class_of(context: Context, instance: AbstractValue) -> StaticObject | None:
    """The user-defined class of an instance, if it has one."""
    if isinstance(instance, Tuple | Record | Reference):
        return instance.cls
    if isinstance(instance, StaticObject) and instance.read is not None:
        if context.recorder.reads[instance.read].found[0] == "object":
            return static_objects.class_of(context, instance)
    elif isinstance(instance, StaticObject):  # such as a library's own kernel
        if type(instance.value).__module__.startswith("treadle."):
            return static_objects.class_of(context, instance)
    return None


def _of_instance(
    context: Context, instance: AbstractValue, cls: StaticObject, name: str
) -> AbstractValue | None:
    if name == "__class__":
        return cls
    if static_objects.is_enum_member(instance) and name in ("name", "value"):
        assert isinstance(instance, StaticObject)
        return static_objects.follow(context, instance, "field", f"_{name}_")
    if isinstance(instance, Tuple):
        names: list[str] = static_objects.ask(context, cls, "plain fields").split()
        if name in names:
            return instance.items[names.index(name)]
        if name in ("_replace", "_asdict"):
            from treadle.compiler.frontend import copies

            method = copies.replaced_tuple if name == "_replace" else copies.tuple_as_dict
            return Partial(Method(method), (instance,), {})
    member = static_objects.follow(context, cls, "member", name, "global")
    descriptor = member.value if isinstance(member, StaticObject) else None
    outranks_field = hasattr(type(descriptor), "__set__") or hasattr(type(descriptor), "__delete__")
    if outranks_field and not isinstance(descriptor, property | types.MemberDescriptorType):
        context.fail(
            f"`{name}` is managed by a {type(descriptor).__name__}, which a kernel cannot run",
            "Make it a property, or pass its value.",
        )
    if not isinstance(descriptor, property):
        field = None
        if isinstance(instance, Record):
            field = instance.fields.get(name)
            if field and refinement.may_be_unset(field):
                return _maybe_field(context, instance, name, member)
        elif isinstance(instance, Reference):
            from treadle.compiler.frontend.containers import objects

            if objects.has_field(instance, name) or not (
                member or special_method(context, instance, "__getattr__")
            ):
                shared = member and _as_method(context, member, instance, cls, name, cls)
                return objects.get(context, instance, name, shared)
        elif isinstance(instance, StaticObject):
            field = own_field(context, instance, cls, name)
        if field is not None:
            return field
    if member is None and (fallback := special_method(context, instance, "__getattr__")):
        return calls.call(context, fallback, (StaticObject(name),))
    return member and _as_method(context, member, instance, cls, name, cls)


def own_field(
    context: Context, instance: StaticObject, cls: StaticObject, name: str
) -> AbstractValue | None:
    """What an instance from outside the kernel holds itself."""
    if context.host and context.host.given.fields:
        from treadle.compiler.frontend.containers import fields

        if changed := fields.get(context, instance, name):
            return changed
    const = instance.constant or static_objects.ask(context, cls, "const field", name)
    return static_objects.follow(context, instance, "field", name, "const" if const else "launch")


def _maybe_field(
    context: Context, instance: Record, name: str, member: AbstractValue | None
) -> AbstractValue:
    """A field that only some paths have set. On the others it is the class's, if that has one."""

    def own() -> AbstractValue:
        message = f"{instance.describe()} has no attribute `{name}`"
        return refinement.require_set(context, instance.fields[name], "AttributeError", message)

    shared = member and _bind(context, member, instance, instance.cls)
    if shared is None:
        return own()
    return flow.choose(
        context, refinement.is_set(context, instance.fields[name]), own, lambda: shared
    )


def _as_method(
    context: Context,
    member: AbstractValue,
    instance: AbstractValue,
    cls: StaticObject,
    name: str,
    base: StaticObject,
) -> AbstractValue | None:
    """`instance.name`, where `member` was found by looking in `base` and its own bases."""
    if isinstance(member, Partial) and static_objects.ask(context, base, "holds partial", name):
        if static_objects.python_is_at_least(context, 14):
            return Partial(member, (instance,), {})
    return _bind(context, member, instance, cls)


def _bind(
    context: Context, member: AbstractValue, instance: AbstractValue | None, cls: StaticObject
) -> AbstractValue | None:
    """Apply the descriptor protocol to what a class holds."""
    if not isinstance(member, StaticObject):
        return member
    value = member.value
    if isinstance(value, staticmethod | classmethod):
        function = static_objects.follow(context, member, "field", "__func__")
        assert function is not None
        return function if isinstance(value, staticmethod) else Partial(function, (cls,), {})
    if instance is None or not hasattr(type(value), "__get__"):
        return member
    if isinstance(value, types.FunctionType | Jitted | Custom) or value in (
        object.__init__,
        object.__setattr__,
    ):
        return Partial(member, (instance,), {})
    if context.host and type(value).__module__ == "treadle.driver.kernel":
        is_method = value.__wrapped__.__code__.co_varnames[:1] == ("self",)
        return Partial(member, (instance,), {}) if is_method else member
    if isinstance(value, property | functools.cached_property):
        field = "fget" if isinstance(value, property) else "func"
        getter = static_objects.follow(context, member, "field", field)
        return getter and calls.call(context, getter, (instance,))
    return None


def _inherited(
    context: Context, after: StaticObject, instance: AbstractValue, name: str
) -> AbstractValue | None:
    cls = class_of(context, instance)
    base: AbstractValue | None = after
    while cls is not None and isinstance(base, StaticObject):
        base = static_objects.relate(context, cls, "next class", base)
        if isinstance(base, StaticObject):
            member = static_objects.follow(context, base, "own member", name, "global")
            if member is not None:
                return _as_method(context, member, instance, cls, name, base)
    return None


def converted(context: Context, aval: AbstractValue, name: str) -> AbstractValue:
    """The result of a method such as `__float__`, or the value itself if it has none."""
    method = special_method(context, aval, name)
    return calls.call(context, method, ()) if method else aval


def special_method(context: Context, instance: AbstractValue, name: str) -> AbstractValue | None:
    """A method such as `__call__` or `__add__`, if the instance's class defines it in Python."""
    if isinstance(instance, messages.Text) and name in _OF_STRINGS:
        return find(context, instance, name)
    if isinstance(instance, Characters) or (isinstance(instance, Reference) and not instance.cls):
        return find(context, instance, name)
    if name == "__call__" and _is_distribution(getattr(instance, "value", None)):
        return find(context, instance, name)
    cls = class_of(context, instance)
    member = cls and static_objects.follow(context, cls, "member", name)
    if cls is None or member is None:
        return None
    value = member.value if isinstance(member, StaticObject) else member
    if name in _COMPARISONS and isinstance(value, types.FunctionType) and is_made_by_python(value):
        from treadle.compiler.frontend import copies

        return Partial(
            Method(copies.compare_fields), (StaticObject(_COMPARISONS[name]), instance), {}
        )
    if isinstance(
        value, types.FunctionType | Jitted | Custom | staticmethod | classmethod | Partial
    ):
        return _as_method(context, member, instance, cls, name, cls)
    return None
