"""Assignments: to names, subscripts and fields, plain or with an operator."""

import ast
from collections.abc import Callable, Sequence

from treadle.compiler.frontend import (
    attributes,
    expressions,
    flow,
    heap,
    instances,
    items,
    iteration,
    operators,
    scopes,
    subscripts,
)
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Compound,
    List,
    Mutable,
    Record,
    Reference,
    Scalar,
    StaticObject,
    Tuple,
    Vector,
    literal,
)
from treadle.compiler.ir.nodes import integer


def assign(context: Context, target: ast.expr, aval: AbstractValue) -> None:
    """Bind a value to the left side of an assignment."""
    if isinstance(target, ast.Name):
        return scopes.bind(context, target.id, aval)

    def store(owner: AbstractValue, key: AbstractValue, name: str) -> None:
        items.put(context, owner, key, heap.current(context, aval), name)

    with context.holding(aval):
        match target:
            case ast.Subscript():
                _at_item(context, target, store)
            case ast.Attribute(value, name):
                owner = expressions.evaluate(context, value)
                context.locate(target)
                name = scopes.mangled(context.frame.code, name)
                _set_attribute(context, owner, name, heap.current(context, aval))
            case ast.Tuple(targets) | ast.List(targets):
                context.locate(target)
                parts = _unpack(context, targets, heap.current(context, aval))
                context.held += parts
                for inner, item in zip(targets, parts, strict=True):
                    assign(context, inner.value if isinstance(inner, ast.Starred) else inner, item)
    return None


def _set_attribute(context: Context, owner: AbstractValue, name: str, value: AbstractValue) -> None:
    if not isinstance(owner, Array):
        return instances.set_attribute(context, owner, name, value)
    if name == "shape" and context.follows_numpy:
        from treadle.compiler.frontend.static_arrays import reshaping

        return reshaping.reshape_in_place(context, owner, value)
    if context.follows_numpy and owner.dtype.kind != "V" and name in ("real", "imag", "flat"):
        if name != "imag" or owner.dtype.kind == "c":
            key = Compound("slice", (NONE,) * 3) if name == "flat" else StaticObject(...)
            subscripts.put(context, attributes.attribute(context, owner, name), key, value)
            return None
    from treadle.compiler.frontend import records

    if not records.has_attribute(owner, name):  # as a `np.recarray` has for each field
        context.fail(f"cannot assign to `.{name}` of {owner.describe()}", "Assign to a subscript.")
    subscripts.put(context, owner, StaticObject(name), value)
    return None


def _at_item(
    context: Context,
    target: ast.Subscript,
    use: Callable[[AbstractValue, AbstractValue, str], None],
) -> None:
    """`use(owner, key, name for messages)`, for a subscript that is assigned to."""
    nodes = [target]
    while isinstance(nodes[-1].value, ast.Subscript):
        nodes.append(nodes[-1].value)

    def descend(owner: AbstractValue, depth: int, name: str, earlier: tuple[Scalar, ...]) -> None:
        node = nodes[depth]
        with context.holding(owner):
            key = expressions.evaluate(context, node.slice)
        context.locate(node)
        owner = operators.usable(context, heap.current(context, owner))

        def select(key: AbstractValue) -> None:
            # `m[i][j]` of a matrix is `m[i, j]`, which needs no view.
            if isinstance(owner, Vector) and isinstance(key, Scalar) and node is not target:
                if len(earlier) + 1 < len(owner.shape):
                    return descend(owner, depth - 1, name, (*earlier, key))
            if earlier:
                key = Tuple((*earlier, *(key.items if type(key) is Tuple else (key,))))
            if node is target:
                return use(owner, key, name)
            return descend(items.get(context, owner, key, name), depth - 1, "an array", ())

        # Choosing an item first would copy it, so each gets its own branch.
        if isinstance(owner, Tuple) and isinstance(key, Scalar) and key.known is None:
            if node is not target and any(item.holds_mutable for item in owner.items):
                index = subscripts.tuple_index(context, owner, key)
                return flow.cases(context, index, len(owner.items), lambda n: select(literal(n)))
        return select(key)

    root = nodes[-1].value
    descend(
        expressions.evaluate(context, root), len(nodes) - 1, subscripts.name_in_messages(root), ()
    )


def _unpack(
    context: Context, targets: Sequence[ast.expr], aval: AbstractValue
) -> Sequence[AbstractValue]:
    stars = [i for i, target in enumerate(targets) if isinstance(target, ast.Starred)]
    if stars and isinstance(aval, Reference) and aval.kind == "list":
        return _around_star(context, aval, stars[0], len(targets) - 1 - stars[0])
    parts = iteration.unpack(context, aval, None if stars else len(targets))
    if stars and len(parts) >= len(targets) - 1:
        end = len(parts) - (len(targets) - 1 - stars[0])
        return (*parts[: stars[0]], List(parts[stars[0] : end]), *parts[end:])
    if len(parts) != len(targets):
        operands = tuple(getattr(item, "operand", None) for item in parts)
        ranged = operands in (context.indices, context.extents)
        context.fail(
            f"cannot unpack {len(parts)} values into {len(targets)} variables",
            f"The launched range is {len(parts)}-D. Choose another with `.over(shape)`." * ranged,
        )
    return parts


def _around_star(
    context: Context, owner: Reference, before: int, after: int
) -> list[AbstractValue]:
    length = iteration.length(context, owner)
    enough = context.let("le", integer(before + after), length)
    context.check(enough, "ValueError", "not enough values to unpack: got ", length)
    rest = Compound("slice", (literal(before), literal(-after) if after else NONE, NONE))
    keys = (*map(literal, range(before)), rest, *map(literal, range(-after, 0)))
    return [items.get(context, owner, key) for key in keys]


def _is_same(old: AbstractValue, new: AbstractValue) -> bool:
    """Whether an update has changed its operand in place."""
    if isinstance(old, Mutable) and isinstance(new, Mutable):
        return old.first is new.first
    return isinstance(new, Array) and new is old


def update(context: Context, node: ast.AugAssign) -> None:
    """`target += value` and its kin, evaluating the parts of the target once."""
    target, symbol = node.target, expressions.SYMBOLS[type(node.op)]

    def updated(owner: AbstractValue, old: AbstractValue) -> AbstractValue:
        with context.holding(owner, old):
            value = expressions.evaluate(context, node.value)
        context.locate(node)
        old = heap.current(context, old)
        if isinstance(owner, Vector) and isinstance(old, Vector) and not old.storage:
            old = old.renamed()  # Storing it back costs less than changing it as a view.
        with context.holding(owner):
            return operators.binary(context, symbol, old, value, in_place=True)

    def update_item(owner: AbstractValue, key: AbstractValue, name: str) -> None:
        at, site = context.at, context.site
        old = items.get(context, owner, key, name)
        new = updated(owner, old)
        context.at, context.site = at, site
        is_view = not subscripts.holds_indices(key) and not isinstance(owner, Record | StaticObject)
        if not (is_view and _is_same(old, new) and type(owner) is not Tuple):
            items.put(context, heap.current(context, owner), key, new, name)

    if isinstance(target, ast.Subscript):
        _at_item(context, target, update_item)
    elif isinstance(target, ast.Attribute):
        owner = expressions.evaluate(context, target.value)
        name = scopes.mangled(context.frame.code, target.attr)
        old = heap.current(context, attributes.attribute(context, owner, name))
        new = updated(Tuple((owner,)), old)
        if not (isinstance(new, Array) and new is old):  # A view is updated where it lies.
            _set_attribute(context, heap.current(context, owner), name, new)
    else:
        old = expressions.evaluate(context, target)
        new = updated(Tuple(()), old)
        if not (isinstance(old, Mutable) and _is_same(old, new)):
            assign(context, target, new)
