"""Brings Python values into a kernel. Every route goes through capture's recorder."""

import enum
import functools
import math
import types
from typing import Any, Literal, TypeAlias, cast

import numpy as np

from treadle.capture import containers
from treadle.capture.arrays import ARRAYS, NARROW_LIMIT, ArrayFingerprint, Unusable
from treadle.capture.fingerprints import MISSING, Fingerprint, entry_name, fingerprint, is_versioned
from treadle.capture.overrides import refusal_of
from treadle.capture.reads import name_of
from treadle.capture.steps import RELATIONS, STEPS
from treadle.compiler.frontend import elements
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.values import (
    NONE,
    OUTSIDE,
    AbstractValue,
    Array,
    Complex,
    Compound,
    DeferredError,
    Dict,
    List,
    Partial,
    Scalar,
    StaticObject,
    Tuple,
    literal,
    text_of,
)
from treadle.compiler.ir.nodes import Operand, Value, integer
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.types import FLOAT32, FLOAT64, INT64, POINTER, TYPES, Type
from treadle.compiler.job import Slot
from treadle.errors import ErrorCode

# How numbers found along a path are treated. "launch": passed at each launch. "global": compiled
# in until they are seen to change. "cell": ints and bools as "global", floats as "launch".
# "const": always compiled in.
Binding: TypeAlias = Literal["launch", "global", "cell", "const"]

TUPLE_LIMIT = 1024
_NESTING_LIMIT = 32
# A function compiles in a last axis this short, of an array this large, until it changes.
_COMPONENTS, _MANY = 4, 1 << 12


def argument(context: Context, position: int, is_const: bool | None) -> AbstractValue:
    """The kernel's function (position 0) or one of its arguments."""
    read = context.recorder.read(-1, "root", position, is_const, pinned=True)
    return value_of(context, read, "const" if is_const else "launch", 0)


def follow(
    context: Context,
    start: StaticObject,
    step: str,
    key: Any,
    binding: Binding = "const",
    depth: int = 0,
) -> AbstractValue | None:
    """The value one step on from a static object, or None if nothing is there."""
    if context.substitutes and (id(start.value), step, key) in context.substitutes:
        return context.substitutes[id(canonical(context, start).value), step, key]
    if start.read is None or (step == "global" and is_library(start.value)):
        value = STEPS[step](start.value, key)
        aval = _from_fingerprint(context, value, fingerprint(value, True), None, binding, depth)
    else:
        is_constant: bool | None = binding != "launch"
        if binding == "cell":
            found = fingerprint(context.recorder.peek(start.read, step, key), False)
            is_constant = found[0] != "number" or not found[1].startswith(("float", "complex"))
        if context.host and binding != "const":
            value = context.recorder.peek(start.read, step, key)
            changes = isinstance(value, list | dict) and context.recorder.has_changed(
                start.read, step, key
            )
            is_constant = (
                None if binding == "launch" or changes or _is_no_table(value) else is_constant
            )
            is_constant = False if type(value) is str else is_constant
        read = context.recorder.read(start.read, step, key, is_constant, binding == "const")
        aval = value_of(context, read, binding, depth)
    return None if isinstance(aval, StaticObject) and aval.value is MISSING else aval


def _is_no_table(value: Any) -> bool:
    """Whether a container that host code has captured had better not be compiled in."""
    most = TUPLE_LIMIT if type(value) is list else containers.SHORT * (type(value) is dict)
    return bool(containers.kind_of(type(value))) and not 0 < len(value) <= most


def ask(context: Context, start: StaticObject, step: str, key: Any = None) -> Any:
    """The answer to a step that gives a bool or a string. None if it does not apply."""
    answer = follow(context, start, step, key)
    return answer and (answer.known if isinstance(answer, Scalar) else text_of(answer))


def python_is_at_least(context: Context, minor: int) -> bool:
    """For what a version of Python 3 has changed. A bundle built under another must not match."""
    recorder = context.recorder
    if not recorder.reads:  # The interpreter compiles single operations, for no kernel.
        return bool(STEPS["python since"](None, minor))
    return bool(recorder.values[recorder.read(0, "python since", minor, True, pinned=True)])


def relate(
    context: Context, left: StaticObject, relation: str, right: StaticObject
) -> AbstractValue | None:
    """Apply one of capture's relations, recording it if the answer could change."""
    if left.read is not None and right.read is not None:
        return follow(context, left, relation, right.read)
    if relation == "subclass" and left.read is not None:
        base = f"{right.value.__module__}.{right.value.__name__}"
        return follow(context, left, "derives from", base)
    if relation == "subclass" and _may_have_been(left.value, right.value):
        context.fail(
            f"a kernel cannot tell {right.value.__name__} from its base {left.value.__name__}",
            "Test it before the launch, and pass the answer.",
            ErrorCode.UNUSABLE_VALUE,
        )
    # One side belongs to a library, and the other's fingerprint shows whether it is the same.
    answer = RELATIONS[relation](left.value, right.value)
    return literal(answer) if isinstance(answer, bool) else StaticObject(answer)


def _may_have_been(seen: type, cls: type) -> bool:
    """Whether a value of the class `seen` may have entered the kernel as an instance of `cls`."""
    erases = seen in (int, float, complex, np.ndarray) or issubclass(seen, np.number)
    kept = cls in (seen, bool, np.ma.MaskedArray) or cls in np.sctypeDict.values()
    return erases and issubclass(cls, seen) and not kept and refusal_of(cls) is None


def canonical(context: Context, found: StaticObject) -> StaticObject:
    """A class or a function as it was first reached, with a record that the two are one.

    One that refers to itself would otherwise be reached by ever longer paths.
    """
    if found.read is None:
        return found
    first = context.first_reached.setdefault(id(found.value), found)
    if first.read != found.read:
        relate(context, found, "is", first)
    return first


def class_of(context: Context, instance: StaticObject) -> StaticObject:
    cls = follow(context, instance, "class", None)
    assert isinstance(cls, StaticObject)
    return cls


def is_library(function: types.FunctionType) -> bool:
    """Whether a Python function belongs to a package that counts by version."""
    return is_versioned(function.__globals__.get("__name__"))


def path_name(context: Context, read: int) -> str:
    return name_of(context.recorder.reads, read, context.root_names)


def value_of(context: Context, read: int, binding: Binding, depth: int = 0) -> AbstractValue:
    """What a read has found."""
    if read not in context.avals:
        value, found = context.recorder.values[read], context.recorder.reads[read].found
        context.avals[read] = _from_fingerprint(context, value, found, read, binding, depth)
    return context.avals[read]


def _unlabelled(context: Context, given: StaticObject) -> AbstractValue | None:
    if given.read is None or not context.job.options.follows_scipy:
        return None
    return follow(context, given, "unlabelled", None, "launch")


def _from_fingerprint(
    context: Context, value: Any, found: Fingerprint, read: int | None, binding: Binding, depth: int
) -> AbstractValue:
    kind = found[0]
    if kind in ("constant", "number"):
        return _number(context, value, found, read)
    if isinstance(found, ArrayFingerprint) and read is not None:
        return _array(context, value, found, read)
    if kind == "text":
        from treadle.compiler.frontend.host import characters

        return characters.given(context, StaticObject(str, read))
    if kind == "container" and read is not None:
        from treadle.compiler.frontend.containers import arguments

        return arguments.opened(context, read, binding, depth)
    if kind == "refused" and context.substitute:
        if (substituted := context.substitute(StaticObject(value, read))) is not None:
            return substituted
    if kind in ("array", "refused"):
        if kind == "refused" and (plain := _unlabelled(context, StaticObject(value, read))):
            return plain
        what, remedy = ("an array", "") if isinstance(found, ArrayFingerprint) else found[1:3]
        refused = _refused(context, read, what, remedy)
        if isinstance(value, (*ARRAYS, Unusable)) or refusal_of(type(value)) is not None:
            refused.code = ErrorCode.UNUSABLE_VALUE
        return refused
    if kind == "module" and found[1]:
        return StaticObject(value)
    if isinstance(value, range | slice):
        bounds = (value.start, value.stop, value.step)
        if not all(bound is None or isinstance(bound, int) for bound in bounds):
            return _refused(context, read, "a slice of non-integers", "")
        parts = (StaticObject(None) if bound is None else literal(bound) for bound in bounds)
        return Compound(type(value).__name__, tuple(parts))
    whole = StaticObject(value, read, binding == "const")
    if read is not None and kind in ("literal", "object"):
        whole.path = path_name(context, read)
    if kind == "class":
        return canonical(context, whole)
    if kind in ("list", "dict") or isinstance(value, tuple | types.MethodType | functools.partial):
        if depth >= _NESTING_LIMIT:
            return _refused(context, read, f"nested more than {_NESTING_LIMIT} deep", "")
        if isinstance(value, tuple | list | dict):
            return _container(context, whole, binding, depth + 1)
        return _partial(context, whole, depth + 1)
    return whole


def _refused(context: Context, read: int | None, what: str, remedy: str) -> DeferredError:
    name = "this value" if read is None else f"`{path_name(context, read)}`"
    return DeferredError(f"{name} is {what}, which a kernel cannot use", remedy)


def _number(context: Context, value: Any, found: Fingerprint, read: int | None) -> AbstractValue:
    weak = found[1] in ("int", "float", "complex")

    def part(name: str, number: Any, type: Type) -> Scalar:
        if found[0] == "constant" or read is None:
            number = float(number) if type.is_float else int(number)
            return literal(number) if weak else Scalar(constant(type, number))
        parameter = context.parameter(Slot(read, name, 0, type.name), type)
        if read in context.recorder.demoted:
            context.dependencies[parameter] = frozenset({read})
        return Scalar(parameter, weak)

    if found[1].startswith("complex"):
        type = FLOAT32 if found[1] == "complex64" else FLOAT64
        return Complex(part("real", value.real, type), part("imag", value.imag, type))
    return part("value", value, TYPES[found[1] + "64" if weak else found[1]])


def _array(context: Context, value: Any, found: ArrayFingerprint, read: int) -> Array:
    _, _, rank, unit_stride, alignment, narrow, *_ = found
    type = elements.type_of(value.dtype)
    assert type is not None
    limit = NARROW_LIMIT if narrow else INT64.greatest
    aligned, factor, recorder = alignment > 0, alignment or 1, context.recorder

    def size_of(axis: int) -> Operand:
        is_short = 0 < axis == rank - 1 and 1 < value.shape[axis] <= _COMPONENTS
        if is_short and context.job.options.is_function and math.prod(value.shape) >= _MANY:
            if not recorder.has_changed(read, "size", axis):
                return integer(
                    recorder.values[recorder.read(read, "size", axis, True, pinned=True)]
                )
        return context.parameter(Slot(read, "shape", axis, "int64"), INT64, bounds=(0, limit))

    def stride_of(axis: int) -> Operand:
        if unit_stride and axis == rank - 1:
            return integer(type.size)
        asks = context.job.options.is_function and not unit_stride and axis < rank - 1
        if asks and recorder.values[recorder.read(read, "unit stride", axis, True, pinned=True)]:
            return integer(type.size)
        return context.parameter(Slot(read, "stride", axis, "int64"), INT64, alignment=factor)

    pointer = context.parameter(Slot(read, "pointer", 0, "uint64"), POINTER, alignment=factor)
    shape = tuple(map(size_of, range(rank)))
    context.axes.update(
        {size: (read, axis) for axis, size in enumerate(shape) if isinstance(size, Value)}
    )
    strides = tuple(map(stride_of, range(rank)))
    array = Array(type, pointer, integer(0), shape, strides, aligned, narrow, frozenset({read}))
    array.is_sequence = found.is_sequence
    return array


def _container(
    context: Context, whole: StaticObject, binding: Binding, depth: int
) -> AbstractValue:
    value = whole.value
    if len(value) > TUPLE_LIMIT:
        if plain := _unlabelled(context, whole):
            return plain
        what = f"a {type(value).__name__} of more than {TUPLE_LIMIT} items"
        return _refused(context, whole.read, what, "Convert it with `np.asarray(...)`.")
    if isinstance(value, tuple):
        return _tuple(context, whole, binding, depth)
    context.spend(len(value))
    keys = range(len(value)) if isinstance(value, list) else list(value)
    step = "item" if isinstance(value, list) else "entry"
    parts = [follow(context, whole, step, entry_name(key), binding, depth) or NONE for key in keys]
    made = (
        List(tuple(parts)) if isinstance(value, list) else Dict(dict(zip(keys, parts, strict=True)))
    )
    made = made.renamed(frozenset({OUTSIDE}))
    made.born = OUTSIDE  # It is older than any branch that is the first to read it.
    if context.host and whole.read is not None:
        from treadle.compiler.frontend.containers import arguments

        return arguments.closed(context, made, arguments.Source(whole.read, binding))
    return made


def _tuple(context: Context, whole: StaticObject, binding: Binding, depth: int) -> AbstractValue:
    cls = None if type(whole.value) is tuple else class_of(context, whole)
    names = (ask(context, cls, "field names") or "").split() if cls else []
    items = []
    for position in range(len(whole.value)):
        const = cls and position < len(names) and ask(context, cls, "const field", names[position])
        context.spend()
        item = follow(context, whole, "item", position, "const" if const else binding, depth)
        assert item is not None
        items.append(item)
    return Tuple(tuple(items), cls)


def _partial(context: Context, whole: StaticObject, depth: int) -> AbstractValue:
    def part(step: str, key: str) -> AbstractValue:
        aval = follow(context, whole, step, key, "const" if whole.constant else "launch", depth)
        assert aval is not None
        return aval

    if isinstance(whole.value, types.MethodType):
        return Partial(part("field", "__func__"), (part("field", "__self__"),), {})
    arguments = part("field", "args")
    if not isinstance(arguments, Tuple):
        return arguments
    names = ask(context, whole, "keyword names").split()
    return Partial(part("field", "func"), arguments.items, {n: part("keyword", n) for n in names})


def is_enum_member(aval: AbstractValue) -> bool:
    return isinstance(aval, StaticObject) and isinstance(aval.value, enum.Enum)


def is_enum(aval: AbstractValue) -> bool:
    """Whether it is the class of an enum, other than of flags, which combine."""
    cls = aval.value if isinstance(aval, StaticObject) else None
    return isinstance(cls, enum.EnumType) and not issubclass(cls, enum.Flag)


def members(context: Context, cls: StaticObject, aliases: bool = False) -> Dict:
    """Those of an enum, by their names."""
    if aliases:
        return cast(Dict, follow(context, cls, "own member", "_member_map_", "global"))
    names = follow(context, cls, "own member", "_member_names_") or NONE
    texts = (text_of(name) or "" for name in names.children())
    return Dict({name: follow(context, cls, "member", name, "global") or NONE for name in texts})
