"""The chain rule, from a formula's value back to the elements, numbers and calls that it uses.

Sums and products stay in the tree, so that the planner can contract them. The derivatives of all
else come from `tr.jvp`, through `segments.py`.
"""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from treadle.tensor import kinds, tree
from treadle.tensor.kinds import BOOL
from treadle.tensor.segments import LINEAR, Segments
from treadle.tensor.tree import Apply, Call, Choice, Constant, Index, Node, Reduce, binary, cast

_REGION_LIMIT = 1_000
_FLAT = ("//", "floor", "ceil", "trunc", "round", "sign", "imag")
_ZERO, _ONE = Constant(0), Constant(1)


class UnplannedError(TypeError):
    """Only the compiler can find this gradient."""


class Region(NamedTuple):
    """The points at which a node is computed: those of `indices` where `guard` holds."""

    indices: tuple[Index, ...]
    guard: Node | None


class Adjoint(NamedTuple):
    """`idle` says where a `value` of zero is exact, and so cancels an infinite slope.

    It is None if every zero is, as those of the cotangent are. That of `cos(u)` at 0 is not.
    """

    value: Node
    idle: Node | None = None

    def is_idle(self) -> Node:
        return self.idle or binary("==", self.value, _ZERO)

    def plus(self, other: "Adjoint") -> "Adjoint":
        idle = (self.idle or other.idle) and binary("&", self.is_idle(), other.is_idle())
        return Adjoint(binary("+", self.value, other.value), idle)


_NOTHING = Adjoint(_ZERO)
_Shares = Iterator[tuple[Node, Adjoint]]


class Backward:
    """Each of `contributions` is a leaf, with what to add to its gradient over a region."""

    def __init__(self, wanted: set[str]) -> None:
        self.wanted = wanted
        self.contributions: list[tuple[Node, Node, Region]] = []
        self._names: dict[Node, frozenset[str]] = {}
        self._positions: dict[object, int] = {}
        self._segments = Segments(self.is_active, wanted)
        self._regions = 0

    def is_active(self, root: Node) -> bool:
        return bool(self._varies_with(root))

    def _varies_with(self, root: Node) -> frozenset[str]:
        """Those of the wanted arguments with which a node varies smoothly."""
        known = self._names
        for node in tree.walk(root, into=lambda node: () if node in known else node.operands):
            if node not in known:
                names = frozenset[str]().union(*map(known.__getitem__, node.operands))
                if kinds.category(node.kind) == "c" and names:
                    raise UnplannedError("gradients cannot pass through complex numbers")
                if isinstance(node, tree.Access | tree.Scalar | Call) and node.name in self.wanted:
                    names |= {node.name}
                flat = isinstance(node, Apply) and node.operation in _FLAT
                known[node] = frozenset() if flat or kinds.is_integer(node.kind) else names
        return known[root]

    def propagate(
        self, root: Node, seed: Adjoint, region: Region, stops: Collection[Node] = ()
    ) -> dict[Node, Adjoint]:
        """Returns the adjoints that arrive at `stops`, which are not followed further."""
        if not self.is_active(root):
            return {}
        self._regions += 1
        if self._regions > _REGION_LIMIT:
            raise ValueError(
                f"a gradient can pass through at most {_REGION_LIMIT:,} branches and reducers"
            )
        adjoints = {root: seed}
        order = list(tree.walk(root, into=lambda n: () if n in stops else tree.unavoidable(n)))
        for node in reversed(order):
            if node in adjoints and node not in stops:
                for operand, share in self._shares(node, adjoints[node], region, stops):
                    earlier = adjoints.get(operand)
                    adjoints[operand] = earlier.plus(share) if earlier else share
        return {node: adjoints[node] for node in stops if node in adjoints}

    def _shares(
        self, node: Node, adjoint: Adjoint, region: Region, stops: Collection[Node]
    ) -> _Shares:
        if isinstance(node, Choice):
            yield from self._choice(node, adjoint, region)
        elif isinstance(node, Reduce):
            self._reducer(node, adjoint, region)
        elif isinstance(node, Apply) and node.operation in LINEAR:
            for position, operand in enumerate(node.operands):
                negates = (node.operation, position) in (("-", 1), ("negative", 0))
                if self.is_active(operand):
                    value = tree.negated(adjoint.value) if negates else adjoint.value
                    yield operand, adjoint._replace(value=value)
        elif isinstance(node, Apply | Call):
            yield from self._nonlinear(node, adjoint, region, stops)
        else:
            self._contribute(node, adjoint.value, region)

    def _nonlinear(
        self, node: Apply | Call, adjoint: Adjoint, region: Region, stops: Collection[Node]
    ) -> _Shares:
        segments, followed = self._segments, node.operands
        symbol = node.operation if isinstance(node, Apply) else ""
        if symbol in ("*", "/") and not segments.is_entangled(node, stops):
            for position in (0, 1) if symbol == "*" else (0,):
                operand, other = node.operands[position], node.operands[1 - position]
                if self.is_active(operand):
                    exact = not self._varies_with(operand) & self._varies_with(other)
                    guards = _is_elementwise(region, adjoint.value, node)
                    yield operand, _scaled(adjoint, symbol, other, exact, guards)
            followed = node.operands[1:] if symbol == "/" else ()
        smooth = all(map(segments.is_polynomial, (node, *segments.parts(followed, stops)[0])))
        is_repeated = followed == node.operands and not set(region.indices) <= set(node.free)
        if is_repeated and not smooth and not _is_elementwise(region, adjoint.value):
            # The guard below would keep the sum over the other indices from being contracted.
            summed, inner = _summed(node, adjoint, region)
            self.propagate(node, summed, inner)
            return
        if isinstance(node, Call) and node.name in self.wanted:
            self._contribute(node, adjoint.value, region)
        for operand, slope in segments.slopes(node, followed, stops):
            product, flat = binary("*", adjoint.value, slope), slope.is_flat()
            if not smooth or _is_elementwise(region, adjoint.value, slope):
                product = _guarded(product, adjoint, flat)
            yield operand, Adjoint(product, binary("|", adjoint.is_idle(), flat))

    def _contribute(self, leaf: Node, adjoint: Node, region: Region) -> None:
        """Mentions of one element are gathered, so that they take one pass."""
        key = object() if isinstance(leaf, Call) else (self._segments.identity(leaf), region)
        position = self._positions.setdefault(key, len(self.contributions))
        if position < len(self.contributions):
            adjoint = binary("+", self.contributions[position][1], adjoint)
        self.contributions[position : position + 1] = [(leaf, adjoint, region)]

    def _choice(self, node: Choice, adjoint: Adjoint, region: Region) -> _Shares:
        condition, *branches = node.operands
        tests = (condition, Apply("invert", BOOL, (condition,)))
        then, otherwise = (
            self.propagate(
                branch, adjoint, region._replace(guard=tree.both(region.guard, test)), node.shared
            )
            for test, branch in zip(tests, branches, strict=True)
        )
        for needed in then | otherwise:
            yield (
                needed,
                _chosen(condition, *(each.get(needed, _NOTHING) for each in (then, otherwise))),
            )

    def _reducer(self, node: Reduce, adjoint: Adjoint, region: Region) -> None:
        if node.function:
            raise UnplannedError(f"gradients cannot pass through `reduce({node.function}, ...)`")
        adjoint, region = _summed(node, adjoint, region)
        if node.operation in ("max", "min"):
            (body,) = tree.substituted([node.body], _winner(node))
            self.propagate(body, adjoint, region)
            return
        # The adjoint may hold this very reduction, so the loops over its terms get new indices.
        fresh = {index: Index(index.name, index.size) for index in node.indices}
        (body,) = tree.substituted([node.body], fresh)
        region = region._replace(indices=(*region.indices, *fresh.values()))
        if node.operation == "prod":
            kind = kinds.promoted(adjoint.value.kind, node.kind)
            value, idle = _scaled(adjoint, "*", _other_factors(node, body), False, True)
            adjoint = Adjoint(cast(value, kind), idle)
        self.propagate(body, adjoint, region)


def _summed(node: Node, adjoint: Adjoint, region: Region) -> tuple[Adjoint, Region]:
    """Where a node is the same for many points, their adjoints are added up first."""
    spare, guard = [index for index in region.indices if index not in node.free], region.guard
    if guard is not None and set(guard.free) & set(spare):
        adjoint, guard = _chosen(guard, adjoint, _NOTHING), Reduce("any", spare, guard)
    idle = adjoint.idle
    if idle is not None and spare:
        # As it is not safe, it is computed only where a guard asks for it, which is seldom.
        idle = Reduce("all", spare, Apply("guarded", BOOL, (idle,)))
    indices = tuple(index for index in region.indices if index in node.free)
    return Adjoint(tree.summed(spare, adjoint.value), idle), Region(indices, guard)


def _chosen(condition: Node, then: Adjoint, otherwise: Adjoint) -> Adjoint:
    idle = (then.idle or otherwise.idle) and Choice(condition, then.is_idle(), otherwise.is_idle())
    return Adjoint(Choice(condition, then.value, otherwise.value), idle)


def _is_elementwise(region: Region, *nodes: Node) -> bool:
    """Whether the nodes read as many elements as there are points. If not, they contract."""
    read = [n for n in tree.walk(*nodes, into=tree.certain) if isinstance(n, tree.Access | Reduce)]
    return tree.points(region.indices) <= max((tree.points(n.free) for n in read), default=1)


def _scaled(adjoint: Adjoint, symbol: str, factor: Node, exact: bool, guards: bool) -> Adjoint:
    """Times or over a factor. `exact` says that it does not vary with what it scales.

    Without `guards` the product is part of a contraction, which needs its factors as they are.
    """
    product = binary(symbol, adjoint.value, factor)
    vanishes = binary("==", factor, _ZERO if symbol == "*" else Constant(math.inf))
    flat = vanishes if exact else Constant(False)
    harmless = isinstance(factor, Constant) and 0 < abs(factor.value) < math.inf
    if not harmless and (guards or set(factor.free) == set(adjoint.value.free)):
        product = _guarded(product, adjoint, flat)
    if exact and adjoint.idle is None:
        return Adjoint(product)
    return Adjoint(product, binary("|", adjoint.is_idle(), flat))


def _guarded(product: Node, adjoint: Adjoint, flat: Node) -> Node:
    """An adjoint times a slope, which is zero if the one is idle or the other flat."""
    idle = adjoint.is_idle()
    if not idle.safe and adjoint.idle is not None:
        idle = tree.both(binary("==", adjoint.value, _ZERO), idle)
    idle = binary("|", idle, flat)
    if adjoint.idle is not None or isinstance(flat, tree.Slope):  # It takes some finding out.
        idle = tree.both(binary("!=", product, product), idle)
    return Apply("zeroed", product.kind, (product, idle))


def _winner(node: Reduce) -> dict[Index, Node]:
    """The indices of the first extreme term. A test for equality would depend on rounding."""
    order = sorted(node.indices, key=lambda i: (*node.body.free, i).index(i))
    found: Node = Reduce(f"arg{node.operation}", node.indices, node.body, tree.position(order))
    values = {}
    for index in reversed(order[1:]):
        values[index], found = (
            binary(symbol, found, tree.Known(index.size, is_size=True)) for symbol in ("%", "//")
        )
    return {**values, order[0]: found}


def _other_factors(node: Reduce, factor: Node) -> Node:
    """The product of all the terms but one, in double precision."""
    size: Node = Apply("abs", np.float64, (cast(node.body, np.float64),))
    nonzero, finite = binary(">", size, _ZERO), binary("<", size, Constant(math.inf))
    size = Choice(binary("&", nonzero, finite), size, _ONE)
    terms = (
        Apply("log2", np.float64, (size,)),
        binary("<", node.body, _ZERO),
        *(Apply("invert", BOOL, (test,)) for test in (nonzero, finite)),
    )
    totals = [tree.summed(node.indices, size, "prod")]
    totals += [tree.summed(node.indices, term) for term in terms]
    return Apply("cofactor", np.float64, (cast(factor, np.float64), *totals))
