"""Cuts the elementwise functions out of a formula, for `tr.jvp` to differentiate.

So formulas have no derivative rules of their own. A segment ends at elements, numbers, conditions
and reductions, which are its *inputs*.
"""

import copy
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from treadle.tensor import tree
from treadle.tensor.linear import linear
from treadle.tensor.tree import Apply, Call, Constant, Index, Node, Reduce, Slope, cast

LINEAR = ("cast", "+", "-", "negative", "real", "conj")
_EXPONENTIAL = ("exp", "exp2", "expm1", "sinh", "cosh")
_LOGARITHMIC = ("log", "log2", "log10", "log1p", "atanh", "lgamma")
# What a GPU has for these in float32 is one instruction, which has no derivative.
_DIFFERENTIABLE = {"max": "maximum", "min": "minimum"}


class Segments:
    """`varies` tells the nodes that have a gradient. A call to one of `wanted` is an input."""

    def __init__(self, varies: Callable[[Node], bool], wanted: Collection[str]) -> None:
        self.varies, self.wanted = varies, wanted
        self._identities: dict[Node, int] = {}
        self._numbers: dict[object, int] = {}

    def identity(self, root: Node) -> int:
        """A number that is the same for two mentions of one element, or of one expression."""
        known = self._identities
        for node in tree.walk(root, into=lambda node: () if node in known else node.operands):
            if node not in known:
                known[node] = self._numbers.setdefault(self._key(node), len(self._numbers))
        return known[root]

    def _key(self, node: Node) -> object:
        if isinstance(node, Index | Reduce):
            return node
        if (form := linear(node) if node.safe else None) is not None:
            return (frozenset(form.terms.items()), *form[1:])
        labels = (repr(getattr(node, name, "")) for name in ("name", "operation", "value"))
        return (type(node), node.kind, *labels, *map(self._identities.get, node.operands))

    def parts(
        self, roots: Sequence[Node], stops: Collection[Node]
    ) -> tuple[list[Node], list[Node]]:
        """The operations that vary, from these nodes down, and the inputs at which they end."""

        def is_inner(node: Node) -> bool:
            own = isinstance(node, Apply) or (
                isinstance(node, Call) and node.name not in self.wanted
            )
            return own and node not in stops and self.varies(node)

        nodes = list(tree.walk(*roots, into=lambda node: node.operands if is_inner(node) else ()))
        return [n for n in nodes if is_inner(n)], [n for n in nodes if not is_inner(n)]

    def is_entangled(self, node: Node, stops: Collection[Node]) -> bool:
        """Whether both sides of a product or a quotient go in one segment, as in `x * sqrt(x)`."""
        (inner, inputs), (more, others) = (self.parts([each], stops) for each in node.operands)
        own, other = (
            {self.identity(n) for n in side if self.varies(n)} for side in (inputs, others)
        )
        return bool(own & other) and not all(map(self.is_polynomial, (node, *inner, *more)))

    def is_polynomial(self, node: Node) -> bool:
        if not isinstance(node, Apply):
            return False
        last = node.operands[-1]
        if node.operation == "**":
            return isinstance(last, Constant) and last.value in range(1, 5)
        return node.operation in (*LINEAR, "*") or (node.operation == "/" and not self.varies(last))

    def slopes(
        self, root: Apply | Call, followed: Sequence[Node], stops: Collection[Node]
    ) -> Iterator[tuple[Node, Slope]]:
        """Each input that varies, with the derivative of `root` by it through `followed`."""
        inner, inputs = self.parts(followed, stops)
        fixed = [n for n in root.operands if n not in followed]
        given: dict[int, Node] = {}
        for node in itertools.chain(inputs, fixed):
            if not isinstance(node, Constant):
                given.setdefault(self.identity(node), node)
        parameters = {number: Node(_widened(node.kind)) for number, node in given.items()}
        new = {
            node: node if isinstance(node, Constant) else parameters[self.identity(node)]
            for node in itertools.chain(inputs, fixed)
        }
        for node in (*inner, root):
            new[node] = self._rebuilt(node, [new[operand] for operand in node.operands])
        operands = [cast(node, _widened(node.kind)) for node in given.values()]
        for position, node in enumerate(given.values()):
            if node in inputs and self.varies(node):
                body, names = new[root], tuple(parameters.values())
                yield node, Slope(body, names, operands, position, self._may_have_pole(node))

    def _rebuilt(self, node: Node, operands: list[Node]) -> Node:
        made = copy.copy(node).with_operands(operands)
        made.kind = _widened(node.kind)
        return self.differentiable(made, node) if isinstance(made, Apply) else made

    def differentiable(self, node: Apply, original: Node | None = None) -> Node:
        """The same operation in a form that has the right derivative."""
        first, last = (original or node).operands[0], node.operands[-1]
        halves = node.operation == "**" and isinstance(last, Constant) and last.value == 0.5
        if (halves or node.operation == "sqrt") and self._sums_squares(first):
            return Apply("length", node.kind, node.operands[:1])
        name = _DIFFERENTIABLE.get(node.operation)
        return Apply(name, node.kind, node.operands) if name else node

    def _sums_squares(self, root: Node) -> bool:
        """A kernel sees this for itself, unless a reduction hides the terms."""

        def terms(node: Node) -> Sequence[Node]:
            return node.operands if getattr(node, "operation", "") in ("cast", "+", "sum") else ()

        nodes = list(tree.walk(root, into=terms))
        hidden = any(isinstance(node, Reduce) for node in nodes)
        return hidden and all(terms(node) or self._is_square(node) for node in nodes)

    def _is_square(self, node: Node) -> bool:
        if not isinstance(node, Apply):
            return False
        first, last = node.operands[0], node.operands[-1]
        if node.operation == "**":
            return isinstance(last, Constant) and last.value == 2
        return node.operation == "*" and self.identity(first) == self.identity(last)

    def _may_have_pole(self, root: Node) -> bool:
        """Whether an input may be infinite other than by overflow, which its segment cannot see."""

        def name(node: Node) -> str:
            return str(getattr(node, "operation", ""))

        def below(node: Node) -> list[Node]:
            return [operand for operand in node.operands if self.varies(operand)]

        if any(isinstance(n, Call) or name(n) in _LOGARITHMIC for n in tree.walk(root, into=below)):
            return True
        exposed = tree.walk(
            root, into=lambda node: () if name(node) in _EXPONENTIAL else below(node)
        )
        return any(name(n) in ("/", "**", "gamma") and not self.is_polynomial(n) for n in exposed)


def _widened(kind: object) -> object:
    """The slopes of float16 need the range of float32."""
    return np.float32 if kind is np.float16 else kind
