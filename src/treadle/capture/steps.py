"""The ways of getting from one Python value to the next, which run no code but lazy imports.

Each step takes the value it starts from and a key. The steps in `RELATIONS` compare two values
that were both read earlier; their key is the other value.
"""

import collections
import enum
import functools
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

from treadle.capture import containers
from treadle.capture.annotations import annotations_of, is_const_annotation
from treadle.capture.fingerprints import MISSING, entry_name
from treadle.capture.generated import is_made_by_python
from treadle.capture.objects import fields_of
from treadle.capture.overrides import refusal_of
from treadle.language.overloads import overload_of

# How named tuples, and the tuples of modules written in C, give their fields.
_GETTERS = (type(vars(collections.namedtuple("_", "x"))["x"]), types.MemberDescriptorType)
_LAZY_IMPORT = getattr(types, "LazyImportType", None)


def _resolved(namespace: dict[str, Any], name: str) -> Any:
    """A module's variable. As in Python, the first use of a lazy import replaces it."""
    value = namespace.get(name, MISSING)
    if type(value) is _LAZY_IMPORT:
        value = namespace[name] = value.resolve()
    return value


def _global(function: Any, name: str) -> Any:
    value = _resolved(function.__globals__, name)
    return function.__builtins__.get(name, MISSING) if value is MISSING else value


def _cell(function: types.FunctionType, name: str) -> Any:
    cell = (function.__closure__ or ())[function.__code__.co_freevars.index(name)]
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _default(function: types.FunctionType, name: str) -> Any:
    code = function.__code__
    from_end = code.co_argcount - code.co_varnames.index(name)
    if from_end <= 0:
        return (function.__kwdefaults__ or {}).get(name, MISSING)
    defaults = function.__defaults__ or ()
    return defaults[-from_end] if from_end <= len(defaults) else MISSING


def first_member(classes: Iterable[type], name: str) -> Any:
    for cls in classes:
        if name in cls.__dict__:
            return cls.__dict__[name]
    return MISSING


def _member(cls: type, name: str) -> Any:
    """A class's attribute as it is stored: a property or a function, not its result."""
    if isinstance(cls, enum.EnumType) and name in cls.__members__:
        return cls.__members__[name]
    return first_member(cls.__mro__, name)


def _field(instance: Any, name: str) -> Any:
    """What an instance or a module holds itself, in a slot or in its dictionary."""
    if type(instance) is types.ModuleType:
        if name not in vars(instance):  # A package may import its parts on first use.
            found = getattr(instance, name, MISSING)
            if instance.__name__ != "numba.typed" or found is MISSING:
                return found
            vars(instance)[name] = found  # Numba does not keep it, and a stub looks only there.
        return _resolved(vars(instance), name)
    slot = first_member(type(instance).__mro__, name)
    try:
        if isinstance(slot, types.MemberDescriptorType):
            return slot.__get__(instance)
        return object.__getattribute__(instance, "__dict__").get(name, MISSING)
    except AttributeError:
        return MISSING


def _entry(entries: dict[Any, Any], name: Any) -> Any:
    """What a dict holds under the key that has this `entry_name`."""
    if name in entries:
        return entries[name]
    return next((value for key, value in entries.items() if entry_name(key) == name), MISSING)


def _unlabelled(value: Any, _: None) -> Any:
    from treadle.language.unlabelled import unlabelled

    return MISSING if (found := unlabelled(value)) is None else found


def _described(container: Any) -> containers.Description:
    return containers.describe(container) or containers.Description((), (), ())


def _const_field(cls: type, name: str) -> bool:
    for base in cls.__mro__:
        annotations = annotations_of(base)
        if name in annotations:
            return is_const_annotation(annotations[name])
    return False


def _field_names(cls: Any, _: None) -> Any:
    """The fields of a named tuple, or those of a dataclass whose `__init__` is the plain one."""
    if issubclass(cls, tuple):
        generated = "_fields" in next(b for b in cls.__mro__ if "__new__" in vars(b)).__dict__
        return " ".join(getattr(cls, "_fields", ())) + ("" if generated else " ?")
    initialiser = _member(cls, "__init__")
    if not hasattr(cls, "__dataclass_fields__") or not isinstance(initialiser, types.FunctionType):
        return MISSING
    import dataclasses  # It is slow to import, and whoever made this class has paid for that.

    code = initialiser.__code__
    if not is_made_by_python(initialiser):
        return MISSING
    fields = dataclasses.fields(cls)
    plain = sum(f.init for f in fields) == code.co_argcount + code.co_kwonlyargcount - 1
    return " ".join(f.name for f in fields) + ("" if plain else " ?")


def _fields_with(option: str, cls: Any, _: None) -> Any:
    """The fields of a dataclass for which an option, such as "init", is on."""
    if not hasattr(cls, "__dataclass_fields__"):
        return MISSING
    import dataclasses

    return " ".join(field.name for field in dataclasses.fields(cls) if getattr(field, option))


def _unless_missing(value: Any) -> Any:
    import dataclasses

    return MISSING if value is dataclasses.MISSING else value


def _default_factory(cls: Any, name: str) -> Any:
    return _unless_missing(cls.__dataclass_fields__[name].default_factory)


def _is_frozen(cls: type, _: None) -> bool:
    """Whether a class has the `__setattr__` of a frozen dataclass."""
    hook = _member(cls, "__setattr__")
    return isinstance(hook, types.FunctionType) and is_made_by_python(hook)


def _plain_fields(cls: Any, _: None) -> str:
    """The fields of a named tuple, with "?" for each that a subclass has redefined."""
    fields = getattr(cls, "_fields", ())
    return " ".join(
        n if isinstance(first_member(cls.__mro__, n), _GETTERS) else "?" for n in fields
    )


def _refusal(cls: type, _: None) -> Any:
    """Why an instance cannot be made in a kernel, as the cause and the remedy on two lines."""
    if isinstance(first_member(type(cls).__mro__, "__call__"), types.FunctionType):
        return f"{cls.__name__} has a metaclass with its own `__call__`\nCreate it outside."
    refused = refusal_of(cls)
    return MISSING if refused is None else f"this is {refused.what}\n{refused.remedy}"


def _next_class(cls: type, after: type) -> Any:
    """The class that follows `after` in the method resolution order of `cls`."""
    order = cls.__mro__
    return order[order.index(after) + 1] if after in order[:-1] else MISSING


RELATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "is": lambda value, other: value is other,
    "subclass": issubclass,
    "next class": _next_class,
}

# These depend only on how classes were defined, and so on which classes they are, or on Python.
CLASS_FACTS = (
    "derives from",
    "holds partial",
    "is frozen",
    "initialised fields",
    "compared fields",
    "python since",
    "const field",
    "field names",
    "plain fields",
    "refusal",
    "subclass",
    "next class",
)

STEPS: dict[str, Callable[[Any, Any], Any]] = {
    "global": _global,
    "cell": _cell,
    "default": _default,
    "overload": overload_of,
    "class": lambda instance, _: type(instance),
    "member": _member,
    "derives from": lambda cls, base: any(
        f"{ancestor.__module__}.{ancestor.__name__}" == base for ancestor in cls.__mro__
    ),
    "own member": lambda cls, name: cls.__dict__.get(name, MISSING),
    "field": _field,
    "holds partial": lambda cls, name: isinstance(_member(cls, name), functools.partial),
    "initialised fields": functools.partial(_fields_with, "init"),
    "compared fields": functools.partial(_fields_with, "compare"),
    "own fields": lambda instance, _: " ".join(fields_of(instance)),
    "default factory": _default_factory,
    "field default": lambda cls, name: _unless_missing(cls.__dataclass_fields__[name].default),
    "is frozen": _is_frozen,
    "python since": lambda _, minor: sys.version_info >= (3, minor),
    "const field": _const_field,
    "field names": _field_names,
    "plain fields": _plain_fields,
    "refusal": _refusal,
    "item": lambda items, n: items[n] if type(items) is list else tuple.__getitem__(items, n),
    "entry": _entry,
    "class within": lambda container, n: _described(container).named[n],
    "array within": lambda container, n: _described(container).arrays[n],
    "size": lambda array, axis: array.shape[axis],
    "unit stride": lambda array, axis: array.strides[axis] == array.dtype.itemsize,
    "longer than": lambda array, key: array.shape[key[0]] > key[1],  # an axis, and a length
    "unlabelled": _unlabelled,
    "keyword names": lambda partial, _: " ".join(partial.keywords),
    "keyword": lambda partial, name: partial.keywords[name],
    **RELATIONS,
}
