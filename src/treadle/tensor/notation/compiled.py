"""A formula as plain launches that serve all sizes, for the compiler to differentiate.

The kernels are written when a function is compiled. As it runs, a request lowers the formula
again for the true sizes, which gives the numbers that those kernels take.
"""

import functools
import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from treadle.capture.generated import generated_digest
from treadle.language.items import owned, racy
from treadle.language.values import unroll
from treadle.tensor import kinds, tree
from treadle.tensor.accumulators import Accumulator, identity
from treadle.tensor.builder import Expr
from treadle.tensor.fusing import with_fma
from treadle.tensor.kinds import NUMBER_TYPES, Kind
from treadle.tensor.notation.arguments import Arguments
from treadle.tensor.notation.checking import Checked, check
from treadle.tensor.notation.formula import formula
from treadle.tensor.notation.lowering import Lowering, lower, lowered
from treadle.tensor.notation.ranges import Ranges, infer
from treadle.tensor.notation.scatters import as_sum
from treadle.tensor.notation.syntax import Syntax, parse
from treadle.tensor.segments import Segments
from treadle.tensor.stages import OUTPUT, Stage
from treadle.tensor.tree import Access, Apply, Constant, Index, Known, Node, Reduce
from treadle.tensor.writer import Point, Writer

_SAMPLE = 4  # stands for every size and integer, as the kernels are written
_KINDS = {f"{kind.__module__}.{kind.__name__}": kind for kind in (*NUMBER_TYPES, kinds.BOOL)}
_NAMES = {kind: name for name, kind in _KINDS.items()}


class Form:
    """Sizes and integers are given by their positions among the numbers."""

    def __init__(self) -> None:
        self.temporaries: tuple[tuple[str, tuple[int, ...], Any], ...] = ()
        self.launches: tuple[tuple[Any, tuple[int, ...], tuple[str | int, ...]], ...] = ()
        self.output, self.count = "", 0
        self.description = ""  # all that `numbers_for` needs besides the sizes
        self.integers: tuple[str, ...] = ()  # the arguments whose values it needs
        self.result: tuple[np.dtype[Any], int] = np.dtype(float), 0  # with its rank
        self.suits_the_planner = False  # whether `Formula.vjp` has all its gradients


def run(form: Form, numbers: tuple[int, ...], /, **values: Any) -> Any:
    """In the kernel language."""
    for name, axes, dtype in unroll(form.temporaries):
        values[name] = np.zeros(tuple(numbers[n] for n in axes), dtype)
    if form.output in values:
        values[OUTPUT] = values[form.output].copy()
    for kernel, extents, sources in unroll(form.launches):
        launch = kernel.over(tuple(numbers[n] for n in extents) if extents else 1)
        launch(*tuple(values[each] if isinstance(each, str) else numbers[each] for each in sources))
    if form.output not in values:
        return values[OUTPUT] if values[OUTPUT].ndim else values[OUTPUT][()]
    values[form.output][...] = values[OUTPUT]
    return values[form.output]


class _Described(Arguments):
    def __init__(
        self, samples: Mapping[str, Any], syntax: Syntax, result: Callable[..., Any]
    ) -> None:
        super().__init__(syntax, samples)
        self._result, self.kinds = result, list[str | None]()

    def result_of(self, name: str, operands: Sequence[Node]) -> Kind | None:
        given = [o.value if isinstance(o, Constant) else o.kind for o in operands]
        found = self._result(name, given)
        found = kinds.BOOL if found is bool else found if isinstance(found, type) else None
        self.kinds.append(_NAMES.get(found))
        return found


class _AnySizes(Lowering):
    """The tree that it makes is the same whatever the sizes are."""

    def rule(self, node: Node, original: Node) -> Node:
        if isinstance(node, Index):
            return node if node in self._from_zero else tree.binary("+", node, self._start(node))
        if isinstance(node, Apply) and kinds.category(node.kind) == "f":
            return Segments(bool, ()).differentiable(node)
        return super().rule(node, original)

    @functools.cached_property
    def _from_zero(self) -> set[Node]:
        strict = [use for uses in self.checked.uses.values() for use in uses if not use.boundary]
        plain = {use.subscript for use in strict if use.size is not None}
        others = tree.free_in(
            use.subscript for use in strict if not isinstance(use.subscript, Index)
        )
        indices = (
            index for index in self.checked.indices if index.name not in self.arguments.ranges
        )
        return {index for index in indices if index in plain and index not in others}

    def _start(self, index: Index) -> Known:
        return Known(self.ranges[index].start)

    def fixed(self, position: int, size: int, subscript: Node) -> Node:
        return Known(position + size * (position < 0))

    def is_empty(self, node: Reduce) -> bool:
        return False


class _PlainWriter(Writer):
    def fold(
        self, node: Reduce, points: Sequence[Point], unrolled: Collection[Index] = ()
    ) -> list[Expr]:
        (point,), is_float = points, kinds.category(node.kind) == "f"
        total = Accumulator(self, node, *(self.value(start, point) for start in tree.certain(node)))
        with self.loops(node.indices) as inner:
            term = self.term(node, {**point, **inner})
            if node.operation in ("max", "min") and is_float:
                pick = np.maximum if node.operation == "max" else np.minimum
                self.assign(total.state, self.call(pick, total.state, term))
            else:
                total.add(term)
        return [total.state]


class _Drafter:
    """Stands in for the planner. Its new arrays start as zeros."""

    def __init__(self, fma: bool | None) -> None:
        self.form, self.numbers, self._fma = Form(), list[int](), fma

    def _positions(self, numbers: Sequence[int]) -> tuple[int, ...]:
        self.numbers += numbers
        return tuple(range(len(self.numbers) - len(numbers), len(self.numbers)))

    def allocate(self, name: str, shape: Sequence[int], kind: Kind) -> None:
        self.form.temporaries += ((name, self._positions(shape), kinds.dtype_of(kind).type),)

    def temporary(self, role: str, kind: Kind, indices: Sequence[Index]) -> Access:
        name = f"_{role}{len(self.form.temporaries)}"
        self.allocate(name, [index.size for index in indices], kind)
        return Access(name, kinds.kind_for(kinds.dtype_of(kind)), indices)

    def assign(
        self,
        target: Access,
        value: Node,
        indices: Sequence[Index],
        guard: Node | None,
        adds: bool,
        operation: str = "sum",
    ) -> None:
        repeats = not set(indices) <= {*map(_index_in, target.operands)}
        if repeats and not adds:
            start = Constant(identity(operation, target.kind))
            self._launch(Stage(target, start, tuple(indices), "set", guard), racy)
        if operation != "sum":  # It only finds the winners.
            value = Apply("constant", value.kind, (value,))
        value = value if guard is not None else self._with_stored_reductions(value, indices)
        mode: Any = "atomic" if repeats else "add" if adds else "set"
        self._launch(Stage(target, value, tuple(indices), mode, guard, operation), owned)

    def _with_stored_reductions(self, root: Node, loops: Sequence[Index]) -> Node:
        """One that many points share is computed once. A total has an item for each term."""
        new: dict[Node, Node] = {}
        for node in tree.outer_reducers(root):
            is_total = not node.free and node.operation == "sum" and node.kind is not int
            inside = (
                *(node.free if is_total or set(node.free) < set(loops) else loops),
                *node.indices,
            )
            term = [self._with_stored_reductions(part, inside) for part in node.term]
            new[node] = node.with_operands([*term, *tree.certain(node)])
            if is_total or (set(node.free) < set(loops) and (node.kind is not int or node.locates)):
                stored = self.temporary("stored", node.kind, node.free)
                stage = Stage(stored, term[0], inside, "atomic") if is_total else None
                self._launch(stage or Stage(stored, new[node], node.free), owned)
                new[node] = tree.cast(stored, node.kind)
        return tree.rewritten([root], lambda node, original: new.get(original, node))[0]

    def _launch(self, stage: Stage, promise: Any) -> None:
        writer = _PlainWriter()
        with writer.promising(promise):
            writer.store(stage, writer.item(stage.indices))
        kernel, sources = writer.kernel("formula")
        extents = self._positions([index.size for index in stage.indices])
        given = tuple(x if isinstance(x, str) else self._positions([x])[0] for x in sources)
        self.form.launches += ((with_fma(kernel, self._fma), extents, given),)


def _index_in(subscript: Node) -> Node | None:
    """The index that a subscript is, but for a shift."""
    while isinstance(subscript, Apply) and subscript.operation in ("+", "-"):
        varying = [operand for operand in subscript.operands if operand.free]
        if len(varying) != 1:
            return None
        (subscript,) = varying
    return subscript


def _samples(arguments: Mapping[str, Any], sizes: Iterator[int], syntax: Syntax) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, (role, *details) in arguments.items():
        if role == "array":
            shape = [next(sizes) for _ in range(details[1])]
            found[name] = np.broadcast_to(np.zeros((), details[0]), shape)
        elif role == "range":
            found[name] = range(next(sizes), next(sizes), next(sizes))
        elif role == "number":
            kind = _KINDS[details[0]]
            found[name] = kind(next(sizes) if _is_needed(name, kind, syntax) else 1)
        else:
            found[name] = callable
    return found


def _is_needed(name: str, kind: Kind, syntax: Syntax) -> bool:
    return name in syntax.subscripting and kinds.category(kind) == "i"


def _drafted(
    syntax: Syntax, fma: bool | None, arguments: Arguments, checked: Checked, ranges: Ranges
) -> _Drafter:
    equation, drafter = lowered(syntax, arguments, checked, ranges, _AnySizes), _Drafter(fma)
    if syntax.output not in arguments.arrays:
        drafter.allocate(OUTPUT, equation.output.shape, equation.target.kind)
    equation = as_sum(cast(Any, drafter), equation)
    drafter.assign(*equation[:4], equation.adds)
    drafter.form.output, drafter.form.count = syntax.output, len(drafter.numbers)
    return drafter


def _digest(form: Form) -> str:
    return " ".join(str(generated_digest(each[0].__wrapped__))[:8] for each in form.launches)


def form_for(
    text: str, fma: bool | None, given: Mapping[str, Any], result: Callable[..., Any]
) -> Form:
    """Each argument is ("array", dtype, rank), ("number", class), ("range",) or ("function",).

    `result` takes a function's name and its operands' classes or values, and gives its result's.
    """
    syntax = parse(text)
    named = {n: (x[0], _NAMES[x[1]]) if x[0] == "number" else x for n, x in given.items()}
    samples = _samples(named, iter(lambda: _SAMPLE, None), syntax)
    samples |= {name: range(_SAMPLE) for name in named if named[name][0] == "range"}
    arguments = _Described(samples, syntax, result)
    checked = check(syntax, arguments)
    shape = (_SAMPLE,) * len(checked.uses[checked.target])
    ranges = Ranges(dict.fromkeys(checked.indices, range(_SAMPLE)), shape)
    form = _drafted(syntax, fma, arguments, checked, ranges).form
    form.description = json.dumps([text, fma, named, arguments.kinds, _digest(form)])
    numbers = (name for name in given if given[name][0] == "number")
    form.integers = tuple(name for name in numbers if _is_needed(name, given[name][1], syntax))
    form.result = kinds.dtype_of(checked.target.kind), len(shape)
    is_real = all(kinds.category(node.kind) != "c" for node in tree.walk(checked.value))
    is_closed = not arguments.functions and syntax.output not in given
    form.suits_the_planner = is_real and is_closed and form.result[0].kind == "f"
    return form


def planned(text: str, fma: bool | None, /, *pullback: Any, **arguments: Any) -> Any:
    """The output, or after an argument's name and a cotangent, that argument's gradient."""
    made = formula(text, fma=fma)
    if not pullback:
        return made(**arguments)
    name, cotangent = pullback
    return made.vjp(cotangent, name, **arguments)[name]


@functools.lru_cache(maxsize=256)
def numbers_for(description: str, *sizes: int) -> tuple[int, ...]:
    """`sizes` are the arguments' shapes, integers and ranges, in their order."""
    text, fma, named, results, digest = json.loads(description)
    syntax = parse(text)

    def described() -> Arguments:
        known = iter(results)
        return _Described(
            _samples(named, map(int, sizes), syntax), syntax, lambda *_: _KINDS[next(known)]
        )

    lower(syntax, described())  # It has the last word on empty ranges.
    checked = check(syntax, arguments := described())
    ranges = infer(syntax.source, checked, arguments.ranges)
    drafter = _drafted(syntax, fma, arguments, checked, ranges)
    if _digest(drafter.form) != digest:
        raise ValueError(
            f"to be differentiated here, {text!r} needs divisors above 0 in its subscripts, and "
            "sizes below 2**29"
        )
    return tuple(drafter.numbers)
