"""Dicts, whose keys are known at compile time. A key that is not is compared with each of them."""

import ast
import enum
import functools
from collections.abc import Callable
from typing import Any

from treadle.compiler.frontend import (
    attributes,
    calls,
    expressions,
    flow,
    heap,
    iteration,
    list_routines,
    messages,
    operators,
    refinement,
    subscripts,
)
from treadle.compiler.frontend.context import Context, Unreachable
from treadle.compiler.frontend.values import (
    UNSET,
    AbstractValue,
    Characters,
    Compound,
    Dict,
    List,
    Method,
    Partial,
    Reference,
    Scalar,
    StaticObject,
    TaggedUnion,
    Tuple,
    literal,
)
from treadle.compiler.ir.nodes import FALSE, integer

_EMPTY = Tuple(())
_VARIES = object()


def _key(context: Context, aval: AbstractValue) -> Any:
    """The Python value of a key, or `_VARIES`."""
    if isinstance(aval, Scalar):
        return _VARIES if aval.known is None else aval.known
    if isinstance(aval, StaticObject) and isinstance(aval.value, str | enum.Enum | None):
        return aval.value
    if isinstance(aval, Tuple) and not isinstance(aval, List):
        parts = tuple(_key(context, item) for item in aval.items)
        return _VARIES if any(part is _VARIES for part in parts) else parts
    if not isinstance(operators.usable(context, aval), TaggedUnion | Characters | messages.Text):
        context.fail(
            f"{aval.describe()} cannot be the key of a dict in a kernel",
            "Use strings, numbers, members of an enum, or tuples of them.",
        )
    return _VARIES


def _known_key(context: Context, aval: AbstractValue) -> Any:
    if (key := _key(context, aval)) is _VARIES:
        if isinstance(aval, Scalar):
            context.pin(aval.operand)
        context.prefer_order()
        context.fail(
            "a dict can gain or lose only a key that is known at compile time",
            "Give it all its keys where it is made, or use an array.",
        )
    return key


def _prefer_heap(context: Context, owner: Dict) -> None:
    """Where host code needs more of a dict than one with known keys can do."""
    if context.has_heap:
        from treadle.compiler.frontend.containers import placement

        placement.start_again(context, owner)


def _on_heap(context: Context, *sources: AbstractValue, **named: AbstractValue) -> AbstractValue:
    from treadle.compiler.frontend.containers import methods

    table = methods.filled(context, "dict")
    for source in (*sources, Dict(named)):
        calls.call(context, attributes.attribute(context, table, "update"), (source,))
    return table


def as_value(context: Context, key: Any) -> AbstractValue:
    if isinstance(key, tuple):
        return Tuple(tuple(as_value(context, part) for part in key))
    if isinstance(key, int | float):
        return literal(key if type(key) is bool else key + 0)
    found = (a for a in context.avals.values() if isinstance(a, StaticObject) and a.value is key)
    return next(found, StaticObject(key)) if isinstance(key, enum.Enum) else StaticObject(key)


def entries(context: Context, aval: AbstractValue) -> dict[Any, AbstractValue]:
    """All that a dict holds, which must be the same keys on every path."""
    if not isinstance(aval, Dict):
        context.fail(f"`**` needs a dict, not {operators.usable(context, aval).describe()}")
    for key, value in aval.items.items():
        if refinement.may_be_unset(value):
            _prefer_heap(context, aval)
            context.fail(
                f"this dict has the key {key!r} on some paths only",
                "Give it that key from the start.",
            )
    return aval.items


def keys(context: Context, owner: AbstractValue, /) -> Tuple:
    return Tuple(tuple(as_value(context, key) for key in entries(context, owner)))


def entry(context: Context, view: Compound, position: int) -> AbstractValue:
    """An item of `owner.values()` or `owner.items()`, which show later changes to the values."""
    key, value = list(entries(context, view.arguments[0]).items())[position]
    return value if view.kind == "values" else Tuple((as_value(context, key), value))


def _view(kind: str, context: Context, owner: Dict, /) -> Compound:
    return Compound(kind, (owner,))


def display(context: Context, node: ast.Dict | ast.DictComp) -> AbstractValue:
    """`{...}`."""
    if isinstance(node, ast.DictComp):
        return make(context, expressions.evaluate(context, _as_pairs(node)))
    nodes = [part for pair in zip(node.keys, node.values, strict=True) for part in pair if part]
    avals, found = iter(expressions.in_turn(context, nodes)), dict[Any, AbstractValue]()
    context.locate(node)
    parts = [Tuple((next(avals), next(avals))) if key else next(avals) for key in node.keys]
    sources = [Tuple((part,)) if key else part for key, part in zip(node.keys, parts, strict=True)]
    if context.has_heap and not all(_are_known(context, source) for source in sources):
        return _on_heap(context, *sources)
    for key, part in zip(node.keys, parts, strict=True):
        pair = part.children()
        found |= {_known_key(context, pair[0]): pair[1]} if key else entries(context, part)
    return Dict(found)


def _are_known(context: Context, source: AbstractValue) -> bool:
    """Whether it is a dict with known keys, or pairs that make one."""
    if not isinstance(source, Tuple):
        return isinstance(source, Dict)
    keys = (
        pair.items[0] if isinstance(pair, Tuple) and pair.items else None for pair in source.items
    )
    return all(key and _key(context, key) is not _VARIES for key in keys)


@functools.lru_cache(maxsize=256)
def _as_pairs(node: ast.DictComp) -> ast.ListComp:
    pair = ast.copy_location(ast.Tuple([node.key, node.value], ast.Load()), node)
    return ast.copy_location(ast.ListComp(pair, node.generators), node)


def make(
    context: Context, source: AbstractValue = _EMPTY, /, **named: AbstractValue
) -> AbstractValue:
    """`dict(source, **named)`."""
    if isinstance(source, Dict):
        return Dict(source.items | named)
    if context.has_heap:
        source = source if isinstance(source, Reference) else iteration.take(context, source)
        if not isinstance(source, Reference) and iteration.has_known_length(context, source):
            source = Tuple(iteration.unpack(context, source))
        if not _are_known(context, source):
            return _on_heap(context, source, **named)
    pairs = [iteration.unpack(context, pair, 2) for pair in iteration.unpack(context, source)]
    if any(len(pair) != 2 for pair in pairs):
        context.fail("`dict` needs pairs of a key and a value")
    return Dict({_known_key(context, key): value for key, value in pairs} | named)


def _search(
    context: Context,
    owner: Dict,
    key: AbstractValue,
    found: Callable[[Any], AbstractValue],
    missing: Callable[[], AbstractValue],
) -> AbstractValue:
    """`found(the key of the dict that equals this one)`, or else `missing()`."""
    if isinstance(key, TaggedUnion):
        return flow.for_each_alternative(
            context, key, lambda option: _search(context, owner, option, found, missing)
        )
    if (known := _key(context, key)) is not _VARIES:
        return found(known) if known in owner.items else missing()
    let, position, candidates = context.let, integer(0), []
    for each in owner.items:
        equal = operators.truth(
            context, operators.binary(context, "==", key, as_value(context, each))
        )
        if equal != FALSE:
            candidates.append(each)
            position = let("select", equal, integer(len(candidates)), position)  # type: ignore[assignment]
    arms = [Method(missing), *(Method(functools.partial(found, each)) for each in candidates)]
    return flow.switch(context, position, arms, lambda arm: arm.handler())  # type: ignore[attr-defined]


def _missing(context: Context, owner: Dict, key: AbstractValue, name: str) -> AbstractValue:
    known = _key(context, key)
    if known is not _VARIES and not (context.loops or context.frame.library):
        listed = ", ".join(map(repr, list(owner.items)[:20]))
        context.fail(
            f"{name if name[0] == '`' else 'the dict'} has no key {known!r}",
            f"Its keys are {listed}." * bool(listed),
        )
    shown = (
        key.operand if isinstance(key, Scalar) else "the key" if known is _VARIES else str(known)
    )
    context.check(FALSE, "KeyError", shown)
    raise Unreachable


def get(context: Context, owner: Dict, key: AbstractValue, name: str = "a dict") -> AbstractValue:
    """`owner[key]`."""

    def found(known: Any) -> AbstractValue:
        return refinement.require_set(context, owner.items[known], "KeyError", str(known))

    return _search(context, owner, key, found, lambda: _missing(context, owner, key, name))


def contains(context: Context, owner: Dict, key: AbstractValue) -> AbstractValue:
    """`key in owner`."""

    def found(known: Any) -> AbstractValue:
        return Scalar(refinement.is_set(context, owner.items[known]))

    return _search(context, owner, key, found, lambda: literal(False))


def put(context: Context, owner: Dict, key: AbstractValue, value: AbstractValue) -> None:
    """`owner[key] = value`."""

    def at(known: Any) -> AbstractValue:
        heap.change(context, owner, lambda now: Dict({**now.items, known: value}))
        return UNSET

    def new() -> AbstractValue:
        if _key(context, key) is _VARIES and owner.items:
            context.prefer_order()
            context.check(FALSE, "KeyError", "a dict in a kernel cannot gain a run-time key")
            raise Unreachable
        return at(_known_key(context, key))

    if isinstance(key, TaggedUnion):
        tag, options = key.tag.operand, key.options
        flow.cases(context, tag, len(options), lambda n: put(context, owner, options[n], value))
    elif context.has_heap and _key(context, key) is _VARIES:
        from treadle.compiler.frontend.containers import placement

        subscripts.put(context, placement.moved(context, owner), key, value)
    else:
        _search(context, owner, key, at, new)


def _pop(
    context: Context, owner: Dict, key: AbstractValue, /, *default: AbstractValue
) -> AbstractValue:
    if _key(context, key) is _VARIES:
        _prefer_heap(context, owner)
    known = _known_key(context, key)
    if default:
        value = calls.routine(context, list_routines.get, owner, key, *default)
    else:
        value = get(context, owner, key)
    heap.change(
        context, owner, lambda now: Dict({k: v for k, v in now.items.items() if k != known})
    )
    return value


_METHODS: dict[str, Callable[..., AbstractValue]] = {
    **{kind: functools.partial(_view, kind) for kind in ("values", "items")},
    **{"keys": keys, "copy": make, "pop": _pop},
}


def attribute(context: Context, owner: Dict, name: str) -> AbstractValue | None:
    """`owner.name`, or None if a dict has no such method."""
    if name in ("clear", "popitem"):
        _prefer_heap(context, owner)
    if name in ("get", "setdefault", "update"):
        return Partial(StaticObject(getattr(list_routines, name)), (owner,), {})
    return Partial(Method(_METHODS[name]), (owner,), {}) if name in _METHODS else None
