"""Outlines the parallel regions of host code as kernels, and leaves launches in their places."""

from collections.abc import Mapping, Sequence
from typing import cast

from treadle.compiler.diagnostics import compile_error
from treadle.compiler.ir.loops import counted_loop
from treadle.compiler.ir.nodes import (
    Atomic,
    Block,
    Buffer,
    Constant,
    Effect,
    Footprint,
    Group,
    Kernel,
    Let,
    Load,
    Operand,
    Parameter,
    Region,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.traversal import (
    add_let,
    defined_in,
    definitions,
    duplicate,
    free_values,
    joined_operands,
    reachable,
    substituted,
    users_of,
    uses,
    walk,
    with_regions,
)
from treadle.compiler.ir.types import INT64, POINTER
from treadle.compiler.job import Failure, Slot
from treadle.compiler.passes.addresses import Aliases
from treadle.compiler.passes.dce import eliminate_dead_statements
from treadle.compiler.passes.intervals import Interval
from treadle.compiler.passes.polynomials import Polynomial, evaluated
from treadle.compiler.requests import (
    ALLOCATE,
    GROUP,
    IN_ORDER,
    ITEMS,
    LAUNCH,
    SPAN,
    USERS,
    WHOLE_GROUPS,
    numbers_of,
)
from treadle.tuples import NamedTuple

MOST_ITEMS = 1 << 56
_NO_ROOM = Failure("MemoryError", ("no room for the arrays of a parallel loop",), 0, 0)


class Outlined(NamedTuple):
    """A region's body, with the host's values. Its launch takes iterations, extents, and `used`."""

    indices: tuple[Value, ...]
    region: Region
    used: tuple[Value, ...]
    buffers: tuple[Buffer, ...]
    traits: Sequence[str]
    group: Group | None = None


def opening_of(statement: Statement) -> Effect | None:
    first = statement.region.body[:1] if isinstance(statement, Block) else ()
    return next((s for s in first if isinstance(s, Effect) and s.operation == ITEMS), None)


def inputs_of(opening: Effect) -> tuple[tuple[Value, ...], Group | None]:
    """A region's indices, and its group."""
    rank, given = len(opening.arguments) - 1, opening.results
    shape = numbers_of(GROUP, str(opening.detail).split())
    return given[:rank], Group(shape, given[rank : 2 * rank], given[2 * rank :]) if shape else None


class Outliner:
    def __init__(self, host: Kernel) -> None:
        self._host, lets = host, definitions(host.region)
        sources = joined_operands(host.region) | {v: [*let.arguments] for v, let in lets.items()}
        private = reachable([b.pointer for b in host.buffers], users_of(sources))
        self._private = {value for value in private if value.type == POINTER}

    def can_outline(self, opening: Effect, body: Region) -> bool:
        """Not if it uses the host's private memory."""
        free, first = set(free_values(body)), opening.results[0].serial
        own = {b.pointer for b in self._host.buffers if b.pointer.serial > first}
        if self._private & free <= own:
            return True
        if inputs_of(opening)[1] is not None:
            cause = "a kernel with groups cannot take a list whose length is known only at run time"
            raise compile_error(cause, opening.at, "Pass `np.array(...)` of it.")
        return False


def outline_regions(host: Kernel) -> tuple[Kernel, list[Outlined]]:
    """A launch's `detail` is its region's number. Needs `inline`.

    A region that uses the host's private memory becomes a nest of loops.
    """
    found, outliner = list[Outlined](), Outliner(host)
    # Where an item's private memory starts is worked out at the top of the function.
    own_lets = [s for s in host.region.body if isinstance(s, Let) and _is_own(host, s)]

    def expanded(block: Block, opening: Effect) -> Sequence[Statement]:
        body = Region(block.region.body[1:], block.region.yields)
        if IN_ORDER in str(opening.detail).split() or not outliner.can_outline(opening, body):
            return _in_order(host, opening, body)
        free, (indices, group) = set(free_values(body)), inputs_of(opening)
        buffers = tuple(b for b in host.buffers if b.pointer in free)
        body = Region((*(s for s in own_lets if s.result in free), *body.body), body.yields)
        inputs = {*opening.results, host.linear_index, *(b.pointer for b in buffers)}
        needed = dict.fromkeys((*free_values(body), *(b.capacity for b in buffers if b.capacity)))
        used = tuple(value for value in needed if value not in inputs)
        found.append(Outlined(indices, body, used, buffers, str(opening.detail).split(), group))
        ahead: list[Statement] = []
        iterations, *extents = opening.arguments
        given = (iterations, *_collapsed(host, found[-1], extents, ahead), *used)
        return [*ahead, Effect((), LAUNCH, given, block.at, str(len(found) - 1))]

    def rewrite(region: Region) -> Region:
        body: list[Statement] = []
        for statement in region.body:
            if isinstance(statement, Block) and (opening := opening_of(statement)):
                body += expanded(statement, opening)
            else:
                body.append(with_regions(statement, rewrite))
        return Region(body, region.yields)

    return host._replace(region=rewrite(host.region)), found


def _in_order(host: Kernel, opening: Effect, body: Region) -> list[Statement]:
    """The items share one copy of each scratch array, which the host allocates."""
    free, ahead, renaming = set(free_values(body)), list[Statement](), dict[Operand, Operand]()
    for buffer in host.buffers:
        if buffer.capacity and buffer.pointer in free:
            size = add_let(ahead, buffer.at, "mul", buffer.capacity, integer(buffer.element.size))
            renaming[buffer.pointer] = pointer = Value(POINTER)
            ahead.append(Effect((pointer,), ALLOCATE, (size, integer(0)), buffer.at, _NO_ROOM))
    return [*ahead, as_nest(opening, substituted(body, renaming))]


def _is_own(host: Kernel, let: Let) -> bool:
    copies = (p.value for p in host.parameters if p.slot.part == "copies")
    return not {host.linear_index, *copies}.isdisjoint(let.arguments)


def as_nest(opening: Effect, body: Region) -> Statement:
    """A region's items, one after another."""
    for index, extent in reversed([*zip(opening.results, opening.arguments[1:], strict=True)]):

        def turn(counter: Value, _: object, index: Value = index, inner: Region = body) -> Region:
            return Region(
                (Let(index, "convert", (counter,), opening.at), *inner.body), inner.yields
            )

        body = Region((counted_loop((integer(0), extent, 1), (), turn, opening.at),), ())
    return body.body[0]


def _collapsed(
    host: Kernel, outlined: Outlined, extents: list[Operand], ahead: list[Statement]
) -> list[Operand]:
    """Where each array's rows follow one another, the last axis runs on through them."""
    slopes = _slopes(host, outlined) if len(extents) > 1 and not outlined.group else None
    at = outlined.region.body[0].at if slopes else None

    def let(operation: str, *arguments: Operand) -> Operand:
        assert at is not None
        return add_let(ahead, at, operation, *arguments)

    follows: Operand | None = None
    for axis in reversed(range(len(extents) - 1)) if slopes else ():
        if any(each[axis].terms and not each[-1].terms for each in slopes or ()):
            break  # A column is broadcast, so a constant extent can stay one.
        for outer, inner in dict.fromkeys((each[axis], each[-1]) for each in slopes or ()):
            same = let("eq", evaluated(outer, let), let("mul", evaluated(inner, let), extents[-1]))
            follows = same if follows is None else let("and", follows, same)
        assert follows is not None
        extents[-1] = let("select", follows, let("mul", extents[-1], extents[axis]), extents[-1])
        extents[axis] = let("select", follows, integer(1), extents[axis])
    return extents


def _slopes(host: Kernel, outlined: Outlined) -> list[list[Polynomial]] | None:
    """The bytes by which each access follows each index, unless an index has another use."""
    kernel = eliminate_dead_statements(host._replace(region=outlined.region, buffers=()))
    aliases, statements = Aliases(kernel), list(walk(kernel.region))
    sums = {
        value: [*let.arguments]
        for value, let in aliases.lets.items()
        if let.operation in ("add", "mul") and value.type == INT64
    }
    moving, inner = reachable(outlined.indices, users_of(sums)), set[Operand]()
    for statement in kernel.region.body:
        inner |= defined_in(statement)
    slopes, addressing = [], 0
    for statement in statements:
        if isinstance(statement, Let) and statement.result in sums:
            addressing += sum(argument in moving for argument in statement.arguments)
        elif isinstance(statement, Load | Store) and not moving.isdisjoint(
            statement.address.indices
        ):
            addressing += sum(index in moving for index in statement.address.indices)
            rest, own = aliases.location(statement).variable, []
            for index in outlined.indices:
                slope, rest = rest.divided_by(index)
                own.append(slope)
            variables = {variable for slope in own for variable in slope.variables}
            if variables & (inner | moving) or not moving.isdisjoint(rest.variables):
                return None
            slopes.append(own)
    return slopes if addressing == sum(each in moving for each in uses(kernel.region)) else None


def as_kernel(
    host: Kernel, outlined: Outlined, launch: Effect, ranges: Mapping[Operand, Interval]
) -> Kernel:
    """The kernel for a launch. A slot's `read` is the position of its argument there.

    `ranges` are those of the host's values.
    """
    rank, accesses = len(outlined.indices), (Load, Store, Atomic)
    addresses = [s.address for s in walk(outlined.region) if isinstance(s, accesses)]
    strides = {stride for address in addresses for stride in address.strides}
    parameters: list[Parameter] = []
    for axis, extent in enumerate(launch.arguments[1 : 1 + rank]):
        low, high = (extent.value,) * 2 if isinstance(extent, Constant) else (1, MOST_ITEMS)
        bounds = max(int(low), 1), max(int(high), 1)
        parameters.append(
            Parameter(Value(INT64), Slot(1 + axis, "extent", axis, "int64"), bounds, 1)
        )
    extents = tuple(parameter.value for parameter in parameters)
    renaming: dict[Operand, Operand] = {}
    passed: dict[Operand, Value] = {}
    if USERS in outlined.traits:  # An extent that is also a size shows an index to be in bounds.
        passed = {n: own for n, own in zip(launch.arguments[1:], extents) if isinstance(n, Value)}  # noqa: B905
    parts = {p.value: "copies" for p in host.parameters if p.slot.part == "copies"}
    parts |= {buffer.capacity: "capacity" for buffer in outlined.buffers if buffer.capacity}
    for position, value in enumerate(outlined.used, 1 + rank):
        given = launch.arguments[position]
        known, own = ranges.get(given), Value(value.type)
        if value in parts or (isinstance(given, Value) and passed.setdefault(given, own) is own):
            part = "pointer" if value.type == POINTER else "stride" if value in strides else "value"
            dtype = "uint64" if value.type == POINTER else value.type.name
            limits = (known.low, known.high) if known and value.type == INT64 else None
            parameters.append(
                Parameter(own, Slot(position, parts.get(value, part), 0, dtype), limits, 1)
            )
        renaming[value] = own if value in parts else passed.get(given, given)
    indices, lane = tuple(Value(INT64) for _ in range(rank)), Value(INT64)
    renaming |= dict(zip((*outlined.indices, host.linear_index), (*indices, lane), strict=True))
    region = duplicate(outlined.region, renaming)
    spans = [s for s in region.body if isinstance(s, Effect) and s.operation == SPAN]
    ends = (integer(2),) * 2  # Two axes reach the two ends.
    return Kernel(
        host.name,
        tuple(parameters),
        indices,
        extents,
        lane,
        outlined.group,
        tuple(b._replace(capacity=cast(Value, renaming.get(b.capacity))) for b in outlined.buffers),  # type: ignore[arg-type]
        Region([s for s in region.body if s not in spans], region.yields),
        tuple(
            Footprint(
                cast(Value, s.arguments[0]), ends, s.arguments[1:], 0, None, "", bool(s.detail)
            )
            for s in spans
        ),
        restricted="restricted" in outlined.traits,
        idempotent="idempotent" in outlined.traits,
        checked=host.checked,
        whole_groups=WHOLE_GROUPS in outlined.traits,
    )
