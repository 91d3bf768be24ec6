"""Puts ranges into a checked formula: indices count from zero, and boundaries are spelt out."""

from collections.abc import Sequence
from math import nan
from typing import NamedTuple

import numpy as np

from treadle.tensor import kinds, stages, tree
from treadle.tensor.accumulators import identity
from treadle.tensor.kinds import BOOL
from treadle.tensor.linear import linear
from treadle.tensor.notation.arguments import Arguments
from treadle.tensor.notation.checking import Checked, Use, check, extreme
from treadle.tensor.notation.ranges import Ranges, infer
from treadle.tensor.notation.syntax import Syntax
from treadle.tensor.stages import OUTPUT, Layout, packed
from treadle.tensor.tree import Access, Apply, Choice, Constant, Index, Known, Node, Reduce, cast

_IDENTITIES = {"sum": 0, "prod": 1, "mean": nan, "any": False, "all": True}


class Equation(NamedTuple):
    """For each point of `indices` at which `guard` holds, `value` goes to `target`.

    Values that meet there are combined by `operation`, and with what was there if it `adds`. For a
    `max` or a `min`, `old` is that element.
    """

    target: Access
    value: Node
    indices: tuple[Index, ...]
    guard: Node | None
    output: Layout
    ranges: dict[Index, range]
    adds: bool
    operation: str
    old: Node | None


def lower(syntax: Syntax, arguments: Arguments) -> Equation:
    checked = check(syntax, arguments)
    return lowered(
        syntax, arguments, checked, infer(syntax.source, checked, arguments.ranges), Lowering
    )


def lowered(
    syntax: Syntax, arguments: Arguments, checked: Checked, found: Ranges, cls: "type[Lowering]"
) -> Equation:
    ranges, shape = found
    for index, values in ranges.items():
        index.size = len(values)
    lowering = cls(syntax, arguments, checked, ranges)
    target, value = tree.rewritten([checked.target, checked.value], lowering.rule)
    assert isinstance(target, Access)
    output, operation, old = arguments.arrays.get(syntax.output), checked.operation, None
    repeats = not set(checked.left) <= set(stages.determined(target))
    if output is None and repeats and operation == "sum" and kinds.is_integer(target.kind):
        wide = kinds.kind_for(kinds.dtype_of(kinds.accumulating(target.kind)))
        target, value = Access(OUTPUT, wide, target.operands), tree.joining(value, wide)
    if output is not None and target.kind is not np.int64 and _is_numpys_total(value):
        value = cast(value, np.int64)  # As the result of `np.sum`, it wraps when it is stored.
    if operation in ("max", "min") and kinds.category(target.kind) == "i":
        # A term that loses must not wrap around, as it is stored, into one that wins.
        worst, own = (identity(operation, kind) for kind in (target.kind, value.kind))
        value = extreme(operation, value, Constant(worst)) if abs(own) > abs(worst) else value
    if checked.updates:
        old = Access(syntax.output, target.kind, target.operands)
    output = output or packed(shape, kinds.dtype_of(target.kind))
    how = (syntax.adds or checked.updates, operation, old)
    return Equation(target, value, tuple(checked.left), lowering.guard, output, ranges, *how)


def _is_numpys_total(value: Node) -> bool:
    """Whether it is an exact reduction of NumPy's narrow integers."""
    if not isinstance(value, Reduce) or value.kind is not int or value.locates:
        return False

    def into(node: Node) -> Sequence[Node]:
        converts = isinstance(node, Apply) and node.operation == "cast" and node is not value.body
        return node.operands if node.kind is int and not converts else ()

    parts = tree.walk(value, into=into)
    return any(node.kind is not int and kinds.category(node.kind) == "i" for node in parts)


class Lowering:
    def __init__(
        self, syntax: Syntax, arguments: Arguments, checked: Checked, ranges: dict[Index, range]
    ) -> None:
        self.source, self.arguments = syntax.source, arguments
        self.checked, self.ranges = checked, ranges
        self.guard: Node | None = None
        self.sizes: dict[tuple[str, int], Known] = {}

    def size(self, use: Use) -> Known:
        return self.sizes.setdefault((use.array, use.axis), Known(use.size or 0, is_size=True))

    def rule(self, node: Node, original: Node) -> Node:
        if isinstance(node, Index) and self.ranges[node].start:
            start = self.ranges[node].start
            return tree.binary("+", node, Known(start, is_size=start > 0))
        if isinstance(node, Access):
            return self.access(node, self.checked.uses[original], original is self.checked.target)
        return self.reducer(node, original) if isinstance(node, Reduce) else node

    def access(self, node: Access, uses: list[Use], on_left: bool) -> Node:
        subscripts = list(map(self.subscript, uses, node.operands))
        kind = node.kind if on_left else self.arguments.arrays[node.name].kind
        element: Node = Access(OUTPUT if on_left else node.name, kind, subscripts)
        fills = list(node.operands[len(uses) :])
        for use, subscript in reversed(list(zip(uses, subscripts, strict=True))):
            if use.boundary == "pad":
                inside = Apply("inside", BOOL, (subscript.operands[0], self.size(use)))
                if on_left:
                    self.guard = tree.both(self.guard, inside)
                else:
                    fill = fills.pop() if use.fill else cast(Constant(0), element.kind)
                    element = Choice(inside, element, fill)
        return cast(element, node.kind)

    def subscript(self, use: Use, subscript: Node) -> Node:
        if use.size is None:
            return subscript
        if use.boundary == "pad":
            return Apply("guarded", int, (cast(subscript, int),))
        if use.boundary and subscript.kind is np.uint64:  # As an int, it might need two words.
            size = cast(self.size(use), np.uint64)
            wraps = use.boundary == "wrap"
            subscript = (
                tree.binary("%", subscript, size) if wraps else extreme("min", subscript, size)
            )
        if use.boundary:
            return Apply(use.boundary, int, (cast(subscript, int), self.size(use)))
        form = linear(subscript)
        if form is None:
            detail = f"axis {use.axis} of `{use.array}`\n{self.source.excerpt(use.at)}"
            return Apply("checked", int, (subscript, self.size(use)), detail)
        return subscript if subscript.free else self.fixed(form.offset, use.size, subscript)

    def fixed(self, position: int, size: int, subscript: Node) -> Node:
        return Known(position + size) if position < 0 else subscript

    def is_empty(self, node: Reduce) -> bool:
        return not tree.points(node.indices)

    def reducer(self, node: Reduce, original: Node) -> Node:
        start = None if node.locates or len(node.operands) == 1 else node.operands[1]
        count = tree.points(node.indices)
        if not self.is_empty(node):
            if node.operation == "mean":
                size = Known(count, is_size=True) if count < 2**63 else Constant(float(count))
                return tree.binary("/", Reduce("sum", node.indices, node.body), size)
            if start is None or node.function:
                return node
            total = node.over(node.indices, node.term)
            beaten = tree.never_wins(node.operation, start, total)
            return total if beaten else extreme(node.operation, start, total)
        if node.operation in _IDENTITIES:
            start = Constant(_IDENTITIES[node.operation])
        remedy = "" if node.locates else "Give it a start value with `init=`."
        if start is not None and tree.never_wins(node.operation, start, node) and not node.function:
            start, remedy = None, "Its result is an integer, so give it an integer as `init=`."
        if start is None and tree.points((*self.checked.left, *node.free)):
            empty = next(index for index in node.indices if not index.size)
            raise self.source.error(
                f"this `{node.operation}` has no elements: the range of `{empty.name}` is empty",
                self.checked.reducers[original],
                remedy,
            )
        if start is not None and node.operation in ("min", "max"):
            return start  # The cast around it gives it its kind.
        return cast(start or Constant(0), node.kind)
