"""What rewritten code calls in place of Python's operators, subscripts, attributes and calls."""

import dataclasses
import enum
import functools
import itertools
import operator
import sys
import types
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from treadle.capture.annotations import signature_of
from treadle.capture.code_table import CodeTable
from treadle.capture.fingerprints import is_versioned
from treadle.capture.generated import is_made_by_python
from treadle.capture.source import NoSourceError, source_of, start_of
from treadle.capture.steps import first_member
from treadle.compiler.frontend import (
    accesses,
    attributes,
    builtins,
    calls,
    elements,
    items,
    list_routines,
    operators,
    subscripts,
)
from treadle.compiler.frontend.static_arrays import library as ndarrays
from treadle.debug import arrays, frames, joins, library, rewriting, scalars
from treadle.debug.arrays import Vector
from treadle.debug.outside import entered
from treadle.debug.races import Scratch
from treadle.debug.scalars import COMMON, NUMBER
from treadle.debug.state import current
from treadle.errors import RECURSION_LIMIT, CompileError, too_deep
from treadle.language.overloads import overload_of

joined, is_typed = joins.joined, joins.is_typed

_SYMBOLS = {name: symbol for symbol, name in operators.METHODS.items()}
_UNARY_SYMBOLS = {name: symbol for symbol, name in operators.UNARY_METHODS.items()}
_NUMERIC = (*NUMBER, np.ndarray)
_REWRITTEN: CodeTable[types.CodeType] = CodeTable()


def callee(function: Any) -> Any:
    """What to call in place of `function`."""
    if (known := current().substitute(function)) is not None:
        return known
    if isinstance(function, types.FunctionType):
        return _within_depth(_interpreted(_overloaded(function)))
    if isinstance(function, types.MethodType):
        return types.MethodType(callee(function.__func__), function.__self__)
    if isinstance(function, functools.partial):
        keywords = {name: entered(value) for name, value in function.keywords.items()}
        return functools.partial(callee(function.func), *entered(function.args), **keywords)
    if isinstance(function, type):
        written = isinstance(first_member(function.__mro__, "__init__"), types.FunctionType)
        plain = written and not issubclass(function, BaseException | enum.Enum)
        ours = is_versioned(function.__module__) and not function.__module__.startswith("treadle")
        return functools.partial(_construct, function) if plain and not ours else function
    return special(function, "call") or function


def _within_depth(function: types.FunctionType) -> types.FunctionType:
    depth = sum(frame.f_code is function.__code__ for frame in frames.kernel_frames())
    if depth >= RECURSION_LIMIT:
        raise RecursionError(too_deep(function.__code__.co_name))
    return function


def _overloaded(function: types.FunctionType) -> Any:
    """The device's own version of a function, unless that version is the caller."""
    own = overload_of(function, current().job.target.device)
    caller = own and next(frames.kernel_frames(), None)
    if not isinstance(own, types.FunctionType) or caller is None:
        return function
    return function if caller.f_code is _interpreted(own).__code__ else own


def _is_plain_python(function: types.FunctionType) -> bool:
    """Whether a function is no part of the kernel, and so runs as it is."""
    code, module = function.__code__, str(function.__globals__.get("__name__"))
    package, file = module.partition(".")[0], start_of(code)[0]
    if package == "treadle":
        return module.startswith(("treadle.debug.", "treadle.language.intrinsic"))
    if is_made_by_python(function):
        return True
    return file not in current().files and (
        package in sys.stdlib_module_names or is_versioned(module) or "-packages" in file
    )


def _interpreted(function: types.FunctionType) -> Any:
    code = function.__code__
    if frames.is_rewritten(code) or _is_plain_python(function):
        return function
    rewritten = _REWRITTEN.get(code)
    if rewritten is None:
        try:
            source = source_of(function)
        except NoSourceError as error:
            raise CompileError("\n".join(error.args)) from None
        rewritten = _REWRITTEN.keep(code, rewriting.rewrite(source, code, sys.modules[__name__]))
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(cells[name] for name in rewritten.co_freevars)
    defaults = entered(function.__defaults__)
    new = types.FunctionType(rewritten, function.__globals__, None, defaults, closure)
    new.__kwdefaults__ = {k: entered(v) for k, v in (function.__kwdefaults__ or {}).items()}
    return new


def _construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    instance = (
        cls.__new__(cls) if cls.__new__ is object.__new__ else cls.__new__(cls, *args, **kwargs)
    )
    made(instance)
    initialiser = callee(cls.__init__)
    if initialiser is cls.__init__ and hasattr(cls, "__dataclass_fields__"):
        # A dataclass's own `__init__` would call its factories and `__post_init__` as written.
        given, fields = signature_of(cls).bind(*args, **kwargs).arguments, dataclasses.fields(cls)
        if signature_of(cls).parameters.keys() == {field.name for field in fields if field.init}:
            for field in fields:
                value = given.get(field.name, field.default)
                if field.name not in given and field.default_factory is not dataclasses.MISSING:
                    value = callee(field.default_factory)()
                if value is not dataclasses.MISSING:
                    object.__setattr__(instance, field.name, entered(value))
            if hasattr(cls, "__post_init__"):
                callee(instance.__post_init__)()
            return instance
    initialiser(instance, *args, **kwargs)
    return instance


def made(instance: Any) -> Any:
    """Note that an object is the running item's own."""
    current().scheduler.item.made[id(instance)] = instance
    return instance


def special(owner: Any, name: str) -> Any:
    """An object's special method, bound to it, if that is written in Python."""
    member = first_member(type(owner).__mro__, f"__{name}__")
    if isinstance(member, types.FunctionType):
        return types.MethodType(callee(member), owner)
    return None


def attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, np.ndarray) and name in (owner.dtype.names or ()):
        if not hasattr(owner, name):
            return Items(owner, "", "").get(name)
    if name == "value" and type(owner) is int:  # It was a member of an `IntEnum`.
        return owner
    if isinstance(owner, Vector) and name in ("dtype", "itemsize"):
        return getattr(owner.plain(), name)
    if isinstance(owner, super):
        order = type(owner.__self__).__mro__  # type: ignore[attr-defined]
        later = order[order.index(owner.__thisclass__) + 1 :]  # type: ignore[attr-defined]
        member = first_member(later, name)
        if isinstance(member, property):
            return callee(member.fget)(owner.__self__)  # type: ignore[attr-defined]
    elif not isinstance(owner, types.ModuleType):
        member = first_member(type(owner).__mro__, name)
        if isinstance(member, property):
            return callee(member.fget)(owner)
        if isinstance(member, functools.cached_property) and name not in vars(owner):
            return callee(member.func)(owner)
    return entered(getattr(owner, name))


@functools.cache
def _method_handler(name: str) -> Callable[..., Any]:
    return lambda context, owner, /, *arguments, **keywords: calls.call(
        context, attributes.attribute(context, owner, name), arguments, keywords
    )


@functools.cache
def _binary_handler(name: str, in_place: bool) -> Callable[..., Any]:
    return lambda context, a, b: operators.binary(context, _SYMBOLS[name], a, b, in_place)


@functools.cache
def _unary_handler(name: str) -> Callable[..., Any]:
    return lambda context, operand: operators.unary(context, _UNARY_SYMBOLS[name], operand)


def method(owner: Any, name: str) -> Any:
    """What to call for `owner.name(...)`."""
    if type(owner) is list and name in ("count", "extend", "index", "remove", "sort"):
        return functools.partial(callee(getattr(list_routines, name)), owner)
    if type(owner) in (list, deque) and name in ("append", "appendleft", "extend", "insert"):
        return functools.partial(_lengthen, owner, name)
    if isinstance(owner, np.ufunc) and (handler := ndarrays.ufunc_method(owner, name)):
        return functools.partial(library.call_or_else, getattr(owner, name), handler)
    if not isinstance(owner, _NUMERIC):
        return callee(attribute(owner, name))

    def otherwise(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(owner, name)(*args, **kwargs)

    return functools.partial(library.call_or_else, otherwise, _method_handler(name), owner)


def _lengthen(items: Any, name: str, /, *arguments: Any) -> None:
    getattr(items, name)(*arguments)
    joins.require_room(items)


def binary(name: str, left: Any, right: Any, in_place: bool = False) -> Any:
    if isinstance(left, COMMON) and isinstance(right, COMMON):
        if (result := scalars.binary(name, left, right)) is not None:
            return result
    attempts = [(left, name, right), (right, operators.reflected(name), left)]
    if _has_priority(type(right), type(left), name):
        attempts.reverse()
    for owner, spelling, other in [(left, f"i{name}", right)] * in_place + attempts:
        written = special(owner, spelling)
        result = written(other) if written else NotImplemented
        if result is not NotImplemented:
            return result
    if name == "ne" and special(left, "eq") and not isinstance(left, tuple):
        return not truth(binary("eq", left, right))
    if in_place and name == "add" and type(left) is list and not isinstance(right, np.ndarray):
        _lengthen(left, "extend", [*iterate(right)])
        return left
    numbers = isinstance(left, NUMBER) and isinstance(right, NUMBER)
    if numbers or isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
        try:
            return library.call(_binary_handler(name, in_place), left, right)
        except library.UnsupportedError:
            pass
        except OverflowError:
            if not scalars.outgrows(left, right):
                raise
            return binary(name, int(left), int(right))
    return entered(getattr(operator, f"__{'i' * in_place}{name}__")(left, right))


def power(span: Any, base: Any, exponent: Any) -> Any:
    return joins.power(span, base, exponent, binary("pow", base, exponent))


def _has_priority(right: type, left: type, name: str) -> bool:
    """A subclass is asked first if it has a reflected method of its own, and in comparisons."""
    if right is left or not issubclass(right, left):
        return False
    own, inherited = (first_member(cls.__mro__, f"__r{name}__") for cls in (right, left))
    return name in scalars.COMPARISONS or own is not inherited


def unary(name: str, operand: Any) -> Any:
    if written := special(operand, name):
        return written()
    try:
        return library.call(_unary_handler(name), operand)
    except library.UnsupportedError:
        return getattr(operator, name)(operand)


def truth(value: Any) -> bool:
    current().scheduler.poll()  # Every `while` comes through here.
    written = not isinstance(value, NUMBER) and (special(value, "bool") or special(value, "len"))
    return bool(written() if written else value)


class Compared:
    """An operand in a chain of comparisons, so that Python still short-circuits the chain."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __contains__(self, item: "Compared") -> bool:
        written = special(self.value, "contains")
        if written:
            return truth(written(item.value))
        if isinstance(self.value, tuple | list | np.ndarray):
            return any(truth(binary("eq", item.value, part)) for part in iterate(self.value))
        if special(self.value, "iter"):
            return item.value in iterate(self.value)
        return item.value in self.value


def _comparison(name: str) -> Callable[[Compared, Compared], Any]:
    return lambda left, right: binary(name, left.value, right.value)


for _name in scalars.COMPARISONS:
    setattr(Compared, f"__{_name}__", _comparison(_name))


class Items:
    """Stands for the owner in a subscript. `update` is the operator of an augmented assignment.

    Those are all rewritten to `+=`, for which this object also stands for the old value.
    """

    def __init__(self, owner: Any, name: str, update: str) -> None:
        self.owner, self.name, self.update = owner, name, update

    def get(self, key: Any) -> Any:
        if isinstance(self.owner, np.ndarray):
            key = [*key] if isinstance(key, range) else key
            if arrays.holds_indices(key):
                return library.call(_get, self.owner, key, arrays.called(self.name))
            array, index = arrays.locate(self.owner, key, self.name)
            return array if index is None else arrays.load(array, index, self.name_of(array))
        if (maker := subscripts.MAKERS.get(id(self.owner), "s_")) != "s_":
            return library.call(ndarrays.subscripted, maker, key)
        written = special(self.owner, "getitem")
        return written(key) if written else self.owner[key]

    def name_of(self, array: Any) -> str:
        return self.name if array is self.owner else ""

    def __getitem__(self, key: Any) -> Any:
        self.old = self.get(key)
        return self if self.update else self.old

    def __iadd__(self, value: Any) -> Any:
        return binary(self.update, self.old, value, True)

    def __setitem__(self, key: Any, value: Any) -> None:
        # A view is updated where it lies.
        if not (self.update and type(self.old) in (np.ndarray, Scratch)):
            self.put(key, value)

    def __delitem__(self, key: Any) -> None:
        (special(self.owner, "delitem") or self.owner.__delitem__)(key)

    def put(self, key: Any, value: Any) -> None:
        key = [*key] if isinstance(key, range) and isinstance(self.owner, np.ndarray) else key
        if isinstance(self.owner, np.ndarray) and arrays.holds_indices(key):
            library.call(_put, self.owner, key, value, arrays.called(self.name))
        elif isinstance(self.owner, np.ndarray):
            array, index = arrays.locate(self.owner, key, self.name)
            dtype = array.plain().dtype if isinstance(array, Vector) else array.dtype
            if index is not None and scalars.is_stored_as_is(value, dtype):
                arrays.store(array, index, value, self.name_of(array))
            elif index is not None and isinstance(value, NUMBER):
                number = library.call(_as_stored, value, dtype)
                arrays.store(array, index, number, self.name_of(array))
            elif index is not None:
                library.call(accesses.fill, arrays.element_view(array, index), value)
            elif library.is_small(array):
                library.call(_put, array, ..., value, "")
            else:
                library.call(accesses.fill, array, value)
        elif written := special(self.owner, "setitem"):
            written(key, value)
        else:
            self.owner[key] = value


def _get(context: Any, owner: Any, key: Any, name: Any) -> Any:
    return items.get(context, owner, key, name.value)


def _put(context: Any, owner: Any, key: Any, value: Any, name: Any) -> Any:
    items.put(context, owner, key, value, name.value)
    return name


def _as_stored(context: Any, value: Any, dtype: Any) -> Any:
    kind = (builtins.dtype_of(context, dtype), False)
    return elements.cast(context, value, kind, "a value stored in an array")


class Fields(Items):
    """The same for an assignment to an attribute, whose name is the key."""

    def get(self, key: Any) -> Any:
        return attribute(self.owner, key)

    def put(self, key: Any, value: Any) -> None:
        if isinstance(self.owner, np.ndarray):
            super().put(key, value)
        else:
            set_attribute(self.owner, key, value)


def set_attribute(owner: Any, name: str, value: Any, /) -> None:
    hook = first_member(type(owner).__mro__, "__setattr__")
    member = first_member(type(owner).__mro__, name)
    if isinstance(hook, types.FunctionType):
        callee(hook)(owner, name, value)
    elif isinstance(member, property) and member.fset:
        callee(member.fset)(owner, value)
    else:
        setattr(owner, name, value)


def loop(iterable: Any, pattern: Any, name: str, span: Any) -> Iterator[Any]:
    """The items of a loop, each ready to be assigned to targets of this pattern."""
    turns = current().scheduler
    positions = turns.item.positions
    try:
        for positions[span], item in enumerate(iterate(iterable, name)):
            turns.poll()
            yield unpack(item, pattern)
    finally:
        positions.pop(span, None)


def iterate(iterable: Any, name: str = "") -> Iterator[Any]:
    items: Iterator[Any]
    if isinstance(iterable, np.ndarray):
        keys = iterable.dtype.names if arrays.is_record(iterable) else range(len(iterable))
        items = map(Items(iterable, name, "").get, keys or ())
    elif isinstance(iterable, tuple):
        items = tuple.__iter__(iterable)
    elif written := special(iterable, "iter"):
        iterator = written()
        items = _stepped(iterator) if special(iterator, "next") else iterate(iterator)
    elif (get := special(iterable, "getitem")) and (length := special(iterable, "len")):
        items = map(get, range(length()))
    else:
        items = iter(iterable)
    return items


def _stepped(iterator: Any) -> Iterator[Any]:
    while True:
        try:
            item = special(iterator, "next")()
        except StopIteration:
            return
        yield item


def unpack(value: Any, pattern: Any) -> Any:
    """The value as nested lists, as deep as an assignment to such targets takes it apart."""
    if not isinstance(pattern, tuple):
        return value
    if "*" not in pattern:
        parts = list(itertools.islice(iterate(value), len(pattern) + 1))
        return list(map(unpack, parts, (*pattern, None)))
    parts, star = list(iterate(value)), pattern.index("*")
    patterns = (*pattern[:star], *[None] * (len(parts) - len(pattern) + 1), *pattern[star + 1 :])
    return list(map(unpack, parts, patterns))


def shown(value: Any) -> Any:
    """A value on its way to `print` or into an f-string. Its numbers do not show their types."""
    if isinstance(value, Vector) and value.dtype.names is None:
        return f"[{' '.join(str(shown(row)) for row in iterate(value))}]"
    if not isinstance(value, tuple | list):
        return value
    inner = ", ".join(str(shown(item)) for item in value)
    return f"[{inner}]" if isinstance(value, list) else f"({inner}{',' * (len(value) == 1)})"
