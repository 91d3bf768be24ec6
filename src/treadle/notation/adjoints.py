"""The chain rule, from a formula's value back to the elements, numbers and calls that it uses."""

import functools
import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from treadle.notation import kinds, tree
from treadle.notation.kinds import BOOL
from treadle.notation.linear import linear
from treadle.notation.tree import (
    Access,
    Apply,
    Call,
    Choice,
    Constant,
    Index,
    Known,
    Node,
    Reduce,
    Scalar,
    Slope,
    binary,
    cast,
)

_REGION_LIMIT = 1_000
_FLAT = ("//", "floor", "ceil", "trunc", "round", "sign", "imag")
_ZERO, _ONE = Constant(0), Constant(1)


class Region(NamedTuple):
    """The points at which a node is computed: those of `indices` where `guard` holds."""

    indices: tuple[Index, ...]
    guard: Node | None


class Backward:
    """Each of `contributions` is a leaf, with what to add to its gradient over a region."""

    def __init__(self, wanted: set[str]) -> None:
        self.wanted = wanted
        self.contributions: list[tuple[Node, Node, Region]] = []
        self._active: dict[Node, bool] = {}
        self._positions: dict[object, int] = {}
        self._regions = 0

    def is_active(self, root: Node) -> bool:
        """Whether a node varies smoothly with something whose gradient is wanted."""
        known = self._active
        for node in tree.walk(root, into=lambda node: () if node in known else node.operands):
            if node not in known:
                own = isinstance(node, Access | Scalar | Call) and node.name in self.wanted
                inherited = any(known[operand] for operand in node.operands)
                known[node] = (own or inherited) and not kinds.is_integer(node.kind)
                if kinds.category(node.kind) == "c" and inherited:
                    raise TypeError("gradients cannot pass through complex numbers")
        return known[root]

    def propagate(
        self, root: Node, seed: Node, region: Region, stops: Collection[Node] = ()
    ) -> dict[Node, Node]:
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
                for operand, share in self._shares(node, adjoints[node], region):
                    earlier = adjoints.get(operand)
                    adjoints[operand] = binary("+", earlier, share) if earlier else share
        return {node: adjoints[node] for node in stops if node in adjoints}

    def _shares(self, node: Node, adjoint: Node, region: Region) -> Iterator[tuple[Node, Node]]:
        if isinstance(node, Access | Scalar | Call) and node.name in self.wanted:
            self._contribute(node, adjoint, region)
        if isinstance(node, Choice):
            yield from self._choice(node, adjoint, region)
        elif isinstance(node, Reduce):
            self._reducer(node, adjoint, region)
        elif isinstance(node, Apply | Call):
            for position, operand in enumerate(node.operands):
                if self.is_active(operand) and (share := _share(node, position, adjoint)):
                    yield operand, share

    def _contribute(self, leaf: Access | Scalar | Call, adjoint: Node, region: Region) -> None:
        """Mentions of one element are gathered, so that they take one pass."""
        place = [linear(operand) if operand.safe else None for operand in leaf.operands]
        alike = not isinstance(leaf, Call) and None not in place
        key = (leaf.name, region, *((*form.terms.items(), *form[1:]) for form in place if form))
        position = self._positions.setdefault(key if alike else object(), len(self.contributions))
        if position < len(self.contributions):
            adjoint = binary("+", self.contributions[position][1], adjoint)
        self.contributions[position : position + 1] = [(leaf, adjoint, region)]

    def _choice(self, node: Choice, adjoint: Node, region: Region) -> Iterator[tuple[Node, Node]]:
        condition, *branches = node.operands
        tests = (condition, Apply("invert", BOOL, (condition,)))
        then, otherwise = (
            self.propagate(
                branch, adjoint, region._replace(guard=tree.both(region.guard, test)), node.shared
            )
            for test, branch in zip(tests, branches, strict=True)
        )
        for needed in then | otherwise:
            yield needed, Choice(condition, then.get(needed, _ZERO), otherwise.get(needed, _ZERO))

    def _reducer(self, node: Reduce, adjoint: Node, region: Region) -> None:
        if node.function:
            raise TypeError(f"gradients cannot pass through `reduce({node.function}, ...)`")
        # Where the reduction is the same for many points, their adjoints are added up first.
        spare, guard = [index for index in region.indices if index not in node.free], region.guard
        if guard is not None and set(guard.free) & set(spare):
            adjoint, guard = _unless(guard, adjoint), Reduce("any", spare, guard)
        adjoint = tree.summed(spare, adjoint)
        indices = tuple(index for index in region.indices if index in node.free)
        if node.operation in ("max", "min"):
            (body,) = tree.substituted([node.body], _winner(node))
            self.propagate(body, adjoint, Region(indices, guard))
            return
        # The adjoint may hold this very reduction, so the loops over its terms get new indices.
        fresh = {index: Index(index.name, index.size) for index in node.indices}
        (body,) = tree.substituted([node.body], fresh)
        if node.operation == "prod":
            kind = kinds.promoted(adjoint.kind, node.kind)
            adjoint = cast(binary("*", adjoint, _other_factors(node, body)), kind)
        self.propagate(body, adjoint, Region((*indices, *fresh.values()), guard))


def _unless(guard: Node, value: Node) -> Node:
    return Choice(guard, value, cast(_ZERO, value.kind))


def _winner(node: Reduce) -> dict[Index, Node]:
    """The indices of the first extreme term. A test for equality would depend on rounding."""
    order = sorted(node.indices, key=lambda i: (*node.body.free, i).index(i))
    position: Node = order[0]
    for index in order[1:]:
        position = binary("+", binary("*", position, Known(index.size, is_size=True)), index)
    found: Node = Reduce(f"arg{node.operation}", node.indices, node.body, position)
    values = {}
    for index in reversed(order[1:]):
        values[index], found = (
            binary(symbol, found, Known(index.size, is_size=True)) for symbol in ("%", "//")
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


def _share(node: Apply | Call, position: int, adjoint: Node) -> Node | None:
    """The part of a node's adjoint that goes to one operand."""
    times = functools.partial(binary, "*", adjoint)
    if isinstance(node, Call):
        return times(Slope(node, position))
    first, last = node.operands[0], node.operands[-1]
    match node.operation, position:
        case ("cast" | "+" | "real" | "conj", _) | ("-" | "%", 0):
            return adjoint
        case "-" | "negative", _:
            return tree.negated(adjoint)
        case "%", _:
            return tree.negated(times(binary("//", first, last)))
        case "*", _:
            return times(node.operands[1 - position])
        case "/", 0:
            return binary("/", adjoint, last)
        case "/", _:
            return tree.negated(binary("/", times(node), last))
        case "**", 0:
            lower = (
                Constant(last.value - 1) if isinstance(last, Constant) else binary("-", last, _ONE)
            )
            slope = times(binary("*", last, binary("**", first, lower)))
            if isinstance(last, Constant):
                return slope if last.value else None
            return _unless(binary("!=", last, _ZERO), slope)
        case "**", _:
            logarithm = Apply("log", node.kind, (cast(first, node.kind),))
            return _unless(binary("!=", first, _ZERO), times(binary("*", node, logarithm)))
        case "max" | "min", _:
            # A NaN wins, as it does in the value.
            holds = binary(">=" if node.operation == "max" else "<=", first, last)
            second_wins = Apply("invert", BOOL, (binary("|", holds, binary("!=", first, first)),))
            wins = second_wins if position else Apply("invert", BOOL, (second_wins,))
            return _unless(wins, adjoint)
        case "abs", _:
            return times(Apply("sign", node.kind, (first,)))
        case "exp", _:
            return times(node)
        case "sqrt", _:
            return binary("/", adjoint, binary("*", Constant(2), node))
    return None if node.operation in _FLAT else times(Slope(node, position))
