"""Walks and rebuilds the IR, so that a pass spells out only the nodes it cares about."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import cast

from treadle.compiler.ir.nodes import (
    Address,
    Atomic,
    Block,
    Call,
    Check,
    Constant,
    Effect,
    For,
    If,
    ItemLoop,
    Jump,
    Kernel,
    Label,
    Let,
    LifetimeStart,
    Load,
    Loop,
    Operand,
    Position,
    Region,
    Statement,
    Store,
    Value,
)
from treadle.compiler.ir.operations import COSTLY, result_type
from treadle.compiler.ir.types import Type

# Most statements are a `Let`, and these functions see each many times, so they test for it first.
# They do not use `match`, whose class patterns take several times as long as these tests.
_ONE_REGION, _ONE_RESULT = (Block, Loop), (Let, Atomic)
_NESTING = frozenset({If, Block, Loop, For, ItemLoop})


def regions(statement: Statement) -> tuple[Region, ...]:
    """The regions directly inside a statement."""
    if type(statement) not in _NESTING:
        return ()
    if isinstance(statement, _ONE_REGION):
        return (statement.region,)
    assert isinstance(statement, If)
    return (statement.then, statement.otherwise)


def walk(region: Region) -> Iterator[Statement]:
    """Every statement in a region, at any depth, in order."""
    unfinished = [iter(region.body)]
    while unfinished:
        for statement in unfinished[-1]:
            yield statement
            if type(statement) in _NESTING:
                if isinstance(statement, If):
                    unfinished += iter(statement.otherwise.body), iter(statement.then.body)
                else:
                    unfinished.append(iter(statement.region.body))  # type: ignore[union-attr]
                break
        else:
            unfinished.pop()


def results(statement: Statement) -> tuple[Value, ...]:
    """The values that a statement defines for those that follow it."""
    return (
        (statement.result,)
        if isinstance(statement, _ONE_RESULT)
        else getattr(statement, "results", ())
    )


def defined_in(statement: Statement) -> set[Operand]:
    """The values that a statement defines, for those that follow it or within its regions."""
    found: set[Operand] = set()
    for inner in walk(Region((statement,), None)):
        if type(inner) is Let:
            found.add(inner.result)
        else:
            found.update(inner.carried if isinstance(inner, Loop) else results(inner))
    return found


def operands(s: Statement) -> tuple[Operand, ...]:
    """What a statement reads itself, leaving out its regions."""
    if type(s) is Let:
        return s.arguments
    if type(s) is Load:
        return (s.address.pointer, *s.address.indices, *s.address.strides)
    if type(s) is If:
        return (s.condition,)
    if type(s) is Jump:
        return s.values
    if type(s) is Check:
        return (s.condition, *s.payload)
    if type(s) is Store:
        return (s.address.pointer, *s.address.indices, *s.address.strides, s.value, *s.following)
    if isinstance(s, Loop):
        return (*s.initial, s.stop, s.step) if isinstance(s, For) else s.initial
    if isinstance(s, Atomic):
        return (s.address.pointer, *s.address.indices, *s.address.strides, *s.arguments)
    return getattr(s, "arguments", ())


def substitute(statement: Statement, new: Mapping[Operand, Operand]) -> Statement:
    """The statement reading other operands. Its regions stay as they are."""
    old = operands(statement)
    given = replaced(old, new)
    return statement if given is old else with_operands(statement, given)


def replaced(old: tuple[Operand, ...], new: Mapping[Operand, Operand]) -> tuple[Operand, ...]:
    """Operands after a substitution. It is the same tuple if none is in `new`."""
    for operand in old:
        if type(operand) is Value and operand in new:
            return tuple([new.get(item, item) if type(item) is Value else item for item in old])
    return old


def _address_with(address: Address, new: tuple[Operand, ...]) -> Address:
    count = len(address.indices)
    indices, strides = new[1 : 1 + count], new[1 + count : 1 + 2 * count]
    return Address(new[0], indices, strides, *address[3:])


def with_operands(s: Statement, new: tuple[Operand, ...]) -> Statement:
    """The inverse of `operands`."""
    if type(s) is Let:
        return Let(s.result, s.operation, new, s.at, s.rounding)
    if type(s) is Load:
        return Load(s.results, _address_with(s.address, new), s.at)
    if type(s) is If:
        return If(s.results, new[0], s.then, s.otherwise, s.at)
    if type(s) is Jump:
        return Jump(s.label, new, s.at)
    if type(s) is Check:
        return Check(new[0], s.failure, new[1:], s.at, s.kind)
    if type(s) is Store:
        value, *rest = new[-1 - len(s.following) :]
        return Store(_address_with(s.address, new), value, s.at, tuple(rest))
    if isinstance(s, For):
        return type(s)(s.carried, new[:-2], s.region, s.at, s.counter, *new[-2:])
    if isinstance(s, Loop):
        return Loop(s.carried, new, s.region, s.at)
    if isinstance(s, Atomic):
        place = _address_with(s.address, new)
        return type(s)(s.result, s.operation, place, new[-len(s.arguments) :], s.at)
    return replace(s, arguments=new) if isinstance(s, Effect | Call) else s


def with_regions(s: Statement, rewrite: Callable[[Region], Region]) -> Statement:
    """The statement with each of its regions rewritten."""
    if type(s) not in _NESTING:
        return s
    if type(s) is If:
        return If(s.results, s.condition, rewrite(s.then), rewrite(s.otherwise), s.at)
    if type(s) is Block:
        return Block(s.results, s.label, rewrite(s.region), s.at)
    if isinstance(s, For):
        return type(s)(s.carried, s.initial, rewrite(s.region), s.at, s.counter, s.stop, s.step)
    assert isinstance(s, Loop)
    return Loop(s.carried, s.initial, rewrite(s.region), s.at)


def duplicate(
    region: Region,
    renaming: Mapping[Operand, Operand] | None = None,
    adjust: Callable[[Statement], Statement] = lambda statement: statement,
) -> Region:
    """The region with values and labels of its own, and `adjust` applied to each statement.

    `renaming` replaces values that it uses, and may choose the new ones for some that it defines.
    """
    chosen = renaming or {}
    new = dict(chosen)
    labels: dict[Label, Label] = {}

    def fresh(old: tuple[Value, ...]) -> tuple[Value, ...]:
        values = tuple([cast(Value, chosen.get(value)) or Value(value.type) for value in old])
        new.update(zip(old, values, strict=True))
        return values

    def renamed(statement: Statement) -> Statement:
        if isinstance(statement, Let):
            arguments, old = replaced(statement.arguments, new), statement.result
            new[old] = result = cast(Value, chosen.get(old)) or Value(old.type)
            return Let(result, statement.operation, arguments, statement.at, statement.rounding)
        statement = substitute(statement, new)
        match statement:
            case Atomic():
                return replace(statement, result=fresh((statement.result,))[0])
            case Load() | Effect() | If() | Call():
                return replace(statement, results=fresh(statement.results))
            case Block(joined, label):
                labels[label] = Label()
                return replace(statement, results=fresh(joined), label=labels[label])
            case For(carried, counter=counter):
                return replace(statement, carried=fresh(carried), counter=cast(Value, new[counter]))
            case Loop(carried):
                return replace(statement, carried=fresh(carried))
            case Jump(label):
                return replace(statement, label=labels.get(label, label))
            case LifetimeStart():  # The front end knows it by its identity.
                return statement
        return replace(statement)

    def copied(region: Region) -> Region:
        body = [adjust(with_regions(renamed(s), copied)) for s in region.body]
        return Region(body, None if region.yields is None else replaced(region.yields, new))

    return copied(region)


def substituted(region: Region, new: Mapping[Operand, Operand]) -> Region:
    """The region reading other operands, at any depth."""

    def rewrite(region: Region) -> Region:
        body = [with_regions(substitute(s, new), rewrite) for s in region.body]
        return Region(body, region.yields and replaced(region.yields, new))

    return rewrite(region) if new else region


def split_prologue(kernel: Kernel) -> tuple[list[Statement], Region]:
    """The start of a kernel as far as it is the same for all items, and the rest."""
    known = {parameter.value for parameter in kernel.parameters}
    body, count = kernel.region.body, 0
    for statement in body:
        fixed = all(isinstance(o, Constant) or o in known for o in operands(statement))
        if not (fixed and isinstance(statement, Let | Check)):
            break
        if isinstance(statement, Let) and statement.operation == "whole_vector":
            break
        known.update(results(statement))
        count += 1
    return [*body[:count]], Region(body[count:], kernel.region.yields)


def free_values(region: Region) -> tuple[Value, ...]:
    """Those that a region uses and does not define, in the order of their first use."""
    own = set[Operand]().union(*map(defined_in, region.body))
    return tuple(dict.fromkeys(v for v in uses(region) if isinstance(v, Value) and v not in own))


def uses(region: Region) -> Iterator[Operand]:
    """Each operand and each yield in a region, at any depth."""
    yield from region.yields or ()
    for statement in walk(region):
        yield from operands(statement)
        for inner in () if type(statement) is Let else regions(statement):
            yield from inner.yields or ()


def add_let(
    body: list[Statement],
    at: Position,
    operation: str,
    *arguments: Operand,
    type: Type | None = None,
) -> Value:
    """Append an operation. Its result's type follows from its operands, unless it is given."""
    result = Value(type or result_type(operation, arguments))
    body.append(Let(result, operation, arguments, at))
    return result


def definitions(region: Region) -> dict[Operand, Let]:
    """The `Let` behind each value that has one."""
    return {s.result: s for s in walk(region) if type(s) is Let}


def joined_operands(region: Region) -> dict[Operand, list[Operand]]:
    """What may arrive in each result of a branch or a block, and in each variable of a loop."""
    arriving: dict[Operand, list[Operand]] = {}
    blocks: dict[Label, tuple[Value, ...]] = {}

    def arrive(values: tuple[Value, ...], given: tuple[Operand, ...] | None) -> None:
        for position, value in enumerate(values):
            arriving.setdefault(value, []).extend(given[position : position + 1] if given else ())

    for s in walk(region):
        if type(s) is Let:
            continue
        if type(s) is If:
            arrive(s.results, s.then.yields)
            arrive(s.results, s.otherwise.yields)
        elif type(s) is Block:
            blocks[s.label] = s.results
            arrive(s.results, s.region.yields)
        elif isinstance(s, Loop):
            arrive(s.carried, s.initial)
            arrive(s.carried, s.region.yields)
        elif type(s) is Jump and s.label in blocks:
            arrive(blocks[s.label], s.values)
    return arriving


def reachable(start: Iterable[Operand], edges: Mapping[Operand, list[Operand]]) -> set[Operand]:
    """These values, and all that the edges lead to from them."""
    pending = list(start)
    seen = set(pending)
    while pending:
        new = [value for value in edges.get(pending.pop(), ()) if value not in seen]
        seen.update(new)
        pending += new
    return seen


def users_of(sources: Mapping[Operand, list[Operand]]) -> dict[Operand, list[Operand]]:
    """The same edges the other way: for each value, those that have it as a source."""
    users: dict[Operand, list[Operand]] = {}
    for value, given in sources.items():
        for source in given:
            users.setdefault(source, []).append(value)
    return users


def source_of(index: Operand, lets: Mapping[Operand, Let]) -> Operand:
    """What an index was before it changed its width or had a negative value wrapped."""
    while index in lets and lets[index].operation in (
        "convert",
        "exact_convert",
        "normalise_index",
    ):
        index = lets[index].arguments[0]
    return index


def split_offset(operand: Operand, lets: Mapping[Operand, Let]) -> tuple[Operand, int]:
    """An integer as `root + constant`. Needs `simplify`, which moves constants to the right."""
    let = lets.get(operand)
    if let is not None and let.operation == "add" and isinstance(let.arguments[1], Constant):
        return let.arguments[0], int(let.arguments[1].value)
    return operand, 0


def work(statements: Iterable[Statement]) -> int:
    """Roughly how many simple operations they come to, leaving out their regions."""
    total = 0
    for statement in statements:
        if isinstance(statement, Let):
            total += 20 if statement.operation in COSTLY else 1
        else:
            total += statement.function.work if isinstance(statement, Call) else 1
    return total


def has_loops(statements: Iterable[Statement]) -> bool:
    """Whether one of them is a loop, or calls a function that has one."""
    return any(
        isinstance(s, Loop) or (isinstance(s, Call) and s.function.loops) for s in statements
    )


def may_raise(statements: Iterable[Statement]) -> bool:
    """Whether one of them is a check, or calls a function that has one."""
    return any(
        isinstance(s, Check) or (isinstance(s, Call) and s.function.raises) for s in statements
    )


def writes_memory(statement: Statement) -> bool:
    """Whether a load after this statement, leaving out its regions, may see something new."""
    if isinstance(statement, Call):
        return statement.function.writes
    return isinstance(statement, (Store, Atomic, Effect))
