"""Makes named tuples, dataclasses and plain instances inside a kernel, and sets their fields."""

import types
from collections.abc import Mapping, Sequence
from typing import cast

from treadle.capture import containers
from treadle.compiler.frontend import (
    attributes,
    calls,
    flow,
    heap,
    operators,
    remedies,
    static_objects,
)
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.values import (
    UNSET,
    AbstractValue,
    Record,
    Reference,
    StaticObject,
    TaggedUnion,
    Tuple,
    is_none,
)
from treadle.errors import ErrorCode
from treadle.hooks import SCIPY_BUILDERS


def construct(
    context: Context,
    cls: StaticObject,
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
) -> AbstractValue:
    """`cls(*arguments, **keywords)`."""
    title = cls.value.__name__
    if cls.value is types.SimpleNamespace and not arguments:
        return Record(cls, dict(keywords))
    if context.host and cls.value.__module__.startswith("scipy.interpolate."):
        if builder := SCIPY_BUILDERS.load().BUILDERS.get(cls.value):
            return calls.call_function(context, StaticObject(builder), arguments, keywords)
    if context.has_heap and cls.value in containers.KINDS:
        from treadle.compiler.frontend.containers import methods

        return methods.filled(context, title, *arguments, **keywords)
    if cls.value.__module__ == "collections" and issubclass(cls.value, dict):
        context.prefer_order()
        if context.has_heap:
            context.fail(
                f"`{title}` cannot be created in a kernel", "Use a dict, which keeps its order."
            )
        context.fail(
            f"`{title}` cannot be created in a kernel, where a dict's keys are fixed",
            "Use an array, or a dict that has all its keys from the start.",
        )
    listed = static_objects.ask(context, cls, "field names")
    names = listed.split() if listed is not None else None
    is_tuple = static_objects.ask(context, cls, "derives from", "builtins.tuple")
    maker = static_objects.follow(context, cls, "member", "__new__")
    plain = isinstance(maker, StaticObject) and isinstance(maker.value, types.BuiltinFunctionType)
    if (names and names[-1] == "?") or not (is_tuple or plain):
        context.fail(
            f"`{title}` cannot be created in a kernel: it has a `__new__`, or fields that are "
            "not plain arguments",
            "Create it outside and pass it in.",
        )
    if refusal := static_objects.ask(context, cls, "refusal"):
        cause, _, remedy = refusal.partition("\n")
        context.fail(cause, remedy, ErrorCode.UNUSABLE_VALUE)
    if is_tuple:
        assert isinstance(maker, StaticObject)
        function = static_objects.follow(context, maker, "field", "__func__")
        fields = _fields(context, title, function, names or [], arguments, keywords)
        return Tuple(tuple(fields.values()), cls)
    if names is None:
        instance = Record(cls, {})
        return _finish(context, instance, "__init__", arguments, keywords)
    function = static_objects.follow(context, cls, "member", "__init__")
    taken = static_objects.ask(context, cls, "initialised fields").split()
    parameters = _parameters(context, title, function)
    given, fields = {**dict(zip(parameters, arguments, strict=False)), **keywords}, {}
    for name in (name for name in names if name not in given):
        if factory := static_objects.follow(context, cls, "default factory", name):
            fields[name] = calls.call(context, factory, ())
        elif name not in taken:
            fields[name] = (
                static_objects.follow(context, cls, "field default", name, "cell") or UNSET
            )
    needed = [name for name in taken if name not in fields]
    fields |= _fields(context, title, function, needed, arguments, keywords)
    instance = Record(cls, {name: aval for name, aval in fields.items() if aval is not UNSET})
    return _finish(context, instance, "__post_init__", (), {})


def _parameters(context: Context, title: str, initialiser: AbstractValue | None) -> Sequence[str]:
    """The positional ones, of an initialiser that Python generated."""
    if not isinstance(initialiser, StaticObject) or not isinstance(
        initialiser.value, types.FunctionType
    ):
        context.fail(
            f"`{title}` cannot be created in a kernel", "Create it outside and pass it in."
        )
    code = initialiser.value.__code__
    return code.co_varnames[1 : code.co_argcount]


def _fields(
    context: Context,
    title: str,
    initialiser: AbstractValue | None,
    names: Sequence[str],
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
) -> dict[str, AbstractValue]:
    """Match arguments to fields, for an initialiser that Python generated."""
    given = dict(zip(_parameters(context, title, initialiser), arguments, strict=False))
    assert isinstance(initialiser, StaticObject)
    if len(given) < len(arguments) or any(n in given or n not in names for n in keywords):
        context.fail(f"these arguments do not match the fields of `{title}`: {', '.join(names)}")
    given.update(keywords)
    fields = {}
    for name in names:
        field = given.get(name) or static_objects.follow(
            context, initialiser, "default", name, "cell"
        )
        if field is None:
            context.fail(f"`{title}()` needs an argument for `{name}`")
        fields[name] = field
    return fields


def _finish(
    context: Context,
    record: Record,
    method_name: str,
    arguments: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
) -> AbstractValue:
    instance: AbstractValue = record
    cls = record.cls.value
    if context.has_heap:
        from treadle.compiler.frontend.containers import placement

        instance = placement.made(context, record)
    method = attributes.special_method(context, instance, method_name)
    is_native = method_name == "__init__" and cls.__init__ is not object.__init__
    if method is None and (arguments or keywords or is_native):
        if is_native:
            remedy = "Use a list, a dict, or a class that is written in Python."
            context.fail(f"`{cls.__name__}` cannot be created in a kernel", remedy)
        context.fail(f"`{cls.__name__}()` takes no arguments")
    if method is not None:
        calls.call(context, method, arguments, keywords)
    return heap.current(context, instance)


def set_attribute(context: Context, owner: AbstractValue, name: str, value: AbstractValue) -> None:
    """`owner.name = value`."""
    if isinstance(owner, TaggedUnion):
        options, tag = owner.options, owner.tag.operand
        return flow.cases(
            context, tag, len(options), lambda n: set_attribute(context, options[n], name, value)
        )
    operators.usable(context, owner)
    can_change = isinstance(owner, Record) or (context.has_heap and not isinstance(owner, Tuple))
    cls = attributes.class_of(context, owner) if can_change else None
    if cls and static_objects.ask(context, cls, "is frozen"):
        context.fail(
            f"cannot assign to the field `{name}` of the frozen class {cls.value.__name__}",
            f"Make a new one with `dataclasses.replace(..., {name}=...)`.",
            ErrorCode.MUTATION,
        )
    if cls and (hook := attributes.special_method(context, owner, "__setattr__")):
        calls.call(context, hook, (StaticObject(name), value))
    else:
        set_field(context, owner, name, value)
    return None


def set_field(context: Context, owner: AbstractValue, name: str, value: AbstractValue) -> None:
    """`object.__setattr__(owner, name, value)`."""
    cls = attributes.class_of(context, owner)
    member = cls and static_objects.follow(context, cls, "member", name, "global")
    descriptor = member.value if isinstance(member, StaticObject) else None
    if isinstance(member, StaticObject) and isinstance(descriptor, property):
        setter = static_objects.follow(context, member, "field", "fset")
        if setter is None or is_none(setter):
            context.fail(f"the property `{name}` has no setter")
        calls.call(context, setter, (owner, value))
    elif not (isinstance(owner, Record) or (context.has_heap and _has_fields(context, owner))):
        context.fail(*remedies.for_assignment(owner, name), ErrorCode.MUTATION)
    elif (
        hasattr(type(descriptor), "__set__") and type(descriptor) is not types.MemberDescriptorType
    ):
        context.fail(
            f"`{name}` is managed by a {type(descriptor).__name__}, which a kernel cannot run",
            "Make it a property.",
        )
    elif context.has_heap:
        from treadle.compiler.frontend.containers import placement

        placement.set_field(context, owner, name, value)
    else:
        set_in_record(context, cast(Record, owner), name, value)


def set_in_record(context: Context, owner: Record, name: str, value: AbstractValue) -> None:
    heap.change(context, owner, lambda now: Record(now.cls, {**now.fields, name: value}))


def _has_fields(context: Context, owner: AbstractValue) -> bool:
    """Whether it is on the heap, or else is from Python and lets Python set them as usual."""
    if not isinstance(owner, StaticObject | Reference) or not attributes.class_of(context, owner):
        return False
    return isinstance(owner, Reference) or containers.has_only_fields(type(owner.value))
