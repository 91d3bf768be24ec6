"""`tr.grad`, `tr.value_and_grad` and `tr.vjp`."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from treadle.compiler.frontend import calls, heap, operators, refinement
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.derivatives import leaves, parts, trees
from treadle.compiler.frontend.derivatives.enclosing import Enclosure
from treadle.compiler.frontend.derivatives.functions import positions, settings_of
from treadle.compiler.frontend.open_arrays import MustBeInMemory
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.static_arrays import memory, vectors
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Complex,
    Compound,
    Dict,
    Method,
    Partial,
    Scalar,
    StaticObject,
    Tuple,
    is_none,
    literal,
    text_of,
)
from treadle.compiler.ir.nodes import Effect, LifetimeStart, Operand, Region, Value
from treadle.compiler.ir.traversal import free_values, walk
from treadle.compiler.ir.types import POINTER
from treadle.compiler.passes.autodiff.copying import cloned, rewritten
from treadle.compiler.passes.autodiff.handles import NULL
from treadle.compiler.passes.autodiff.pointers import Pointers
from treadle.compiler.passes.autodiff.pullback import SEED, Inputs, transpose
from treadle.language import derivatives

_NO, _FIRST = literal(False), literal(0)
# With a line and a column, it says among `in_memory` that a pullback is not called at once.
_KEPT = -1


class Pullback:
    """Emits the forward sweep. `call` takes the primals, and gives the result and anything else."""

    def __init__(
        self,
        context: Context,
        primals: AbstractValue,
        call: Callable[[AbstractValue], tuple[AbstractValue, AbstractValue]],
        held: AbstractValue,
        is_kept: bool = False,
        mode: str = "reverse",
    ) -> None:
        self._context, enclosure = context, Enclosure(context, mode, is_kept)
        whole = trees.opened(context, primals)
        self._enclosure, self._primals = enclosure, parts.split(context, whole)
        self._given = [*trees.leaves(self._primals)]
        seeds = self._seeds = [leaves.seeded(enclosure, leaf) for leaf in self._given]
        pairs = [*zip(self._given, seeds, strict=True)]
        moved = {
            leaves.ports(s)[0]: leaves.relocation(context, g)
            for g, s in pairs
            if isinstance(g, Compound)
        }
        for pair in (each for each in self._given if isinstance(each, Compound)):
            context.written |= cast(Array, pair.arguments[1]).origins
        private = (
            s for s in seeds if leaves.memory_of(s) and leaves.ports(s)[0] not in enclosure.seeds
        )
        self._sums = {leaves.ports(seed)[0]: leaves.blank_like(context, seed) for seed in private}
        supply = iter(seeds)
        arguments = trees.mapped(self._primals, lambda _: next(supply))

        def compute() -> AbstractValue:
            result, others = call(parts.joined(context, whole, arguments))
            result = trees.opened(context, operators.usable(context, result))
            is_own = context.on_host and not is_kept
            return Tuple((trees.mapped(result, functools.partial(self._output, is_own)), others))

        with context.holding(arguments, held):
            region, both = enclosure.lower(compute)
            self.result, self.others = both.children()
            self._outputs = [*trees.leaves(self.result)]
            ports = [port for seed in seeds for port in leaves.ports(seed)]
            inputs = Inputs(ports, {p: own.pointer for p, own in self._sums.items()}, moved)
            with enclosure.transforming(region, arguments, held):
                outputs = [port for leaf in self._outputs for port in leaves.ports(leaf)]
                self._sweeps = transpose(
                    enclosure, self._unshared(region), inputs, outputs, context.job.geometry.group
                )
        enclosure.emit(self._sweeps.forward)
        leaves.copy_back(enclosure, self._sweeps.written)
        self._read = {*Pointers(region, (), lambda *_: True).outer}

    def _output(self, may_stay: bool, leaf: AbstractValue) -> AbstractValue:
        """An array may stay if it has been made whole, so that each element has its own adjoint."""
        context = self._context
        if isinstance(leaf, Array) and may_stay and leaf in context.open_arrays.expressions:
            if cast(Value, leaf.pointer).serial > self._enclosure.born:
                return leaf
        if isinstance(leaf, Array) and not context.on_host:
            return vectors.duplicate(context, leaf)
        return leaves.copied(context, leaf)

    def _unshared(self, region: Region) -> Region:
        """The reverse sweep makes vectors live longer, so they must not share their memory."""
        context, own = self._context, {buffer.pointer for buffer in self._enclosure.own}
        own.update(cast(Value, pointer) for pointer in self._sums)
        if context.vector_memory.isdisjoint(own) and not context.lifetime_starts:
            return region
        touched = {
            context.lifetime_starts.get(s) for s in walk(region) if isinstance(s, LifetimeStart)
        }
        context.vector_memory -= own | touched
        return rewritten(region, lambda s: () if isinstance(s, LifetimeStart) else None)

    def needs(self) -> list[Value]:
        """The values from the forward sweep that the reverse one uses."""
        context, given = self._context, {*self._sweeps.cotangents}
        fixed = {buffer.pointer for buffer in context.buffers} | {
            let.result for let in context.private_offsets.values()
        }
        found = free_values(self._sweeps.reverse)
        return [
            v
            for v in found
            if v not in given
            and v not in fixed
            and v.serial > self._enclosure.born
            and not context.is_input(v)
        ]

    def is_disturbed(self, since: Region) -> bool:
        """Whether some statements may change what the reverse sweep reads."""
        pointers = Pointers(since, (), lambda *_: True)
        targets = {
            root for _, p in pointers.writes for root in pointers.roots(p) if root in pointers.outer
        }
        read = self._read | {port for leaf in self._outputs for port in leaves.ports(leaf)}
        self._enclosure.look_for(targets)
        return any(
            t is p or not self._enclosure.are_apart(t, p)
            for t in targets
            for p in read
            if p.type == POINTER
        )

    def pull(self, cotangent: AbstractValue, names: dict[Operand, Operand]) -> AbstractValue:
        """Emit a reverse sweep. `names` are the present ones of what it `needs`."""
        context, enclosure, sweeps = self._context, self._enclosure, self._sweeps
        given, numbers = trees.matching(context, self.result, cotangent, "cotangent"), []
        arrays: list[tuple[Array, leaves.Element | None]] = []
        for leaf, own in zip(self._outputs, given, strict=True):
            grid = None if is_none(own) else trees.shaped_like(context, leaf, own, "cotangent")
            element: leaves.Element | None = (
                functools.partial(_conjugate_element, context, grid) if grid else None
            )
            if array := leaves.memory_of(leaf):
                arrays.append((array, element))
            else:
                numbers += leaves.ports(
                    leaves.tabulated(context, leaf, element or (lambda _: literal(0)))
                )
        for sums in self._sums.values():
            memory.write(context, sums, literal(0))
        names = names | dict(zip(sweeps.cotangents, numbers, strict=True))
        forward = {*free_values(Region(sweeps.forward, ()))}
        code = cloned(enclosure, sweeps.reverse, names, forward)
        place = next(
            n for n, s in enumerate(code.body) if isinstance(s, Effect) and s.operation == SEED
        )
        enclosure.emit(code.body[:place])
        for (array, element), shadow in zip(
            arrays, cast(Effect, code.body[place]).arguments, strict=True
        ):
            if element and shadow != NULL:
                leaves.add_to(context, replace(array, pointer=shadow, origins=frozenset()), element)
        enclosure.emit(code.body[place + 1 :])
        found = iter(code.yields or ())
        gradients = [
            self._gradient(*pair, found.__next__)
            for pair in zip(self._given, self._seeds, strict=True)
        ]
        return trees.filled(self._primals, gradients)

    def _gradient(
        self, given: AbstractValue, seed: AbstractValue, port: Callable[[], Operand]
    ) -> AbstractValue:
        context, found = self._context, leaves.with_ports(seed, port)
        array = leaves.memory_of(found)
        if isinstance(given, Compound):
            return NONE
        if array and array.pointer == NULL:
            return leaves.zeros(context, seed)
        if isinstance(found, Array) and context.on_host and found.dtype.kind == "f":
            return found
        return leaves.tabulated(
            context, found, functools.partial(_conjugate_element, context, found)
        )


def _conjugate_element(
    context: Context, grid: AbstractValue, index: Sequence[Operand]
) -> AbstractValue:
    return leaves.conjugate(context, vectors.element(context, grid, index))


def _split(
    context: Context, result: AbstractValue, has_aux: bool
) -> tuple[AbstractValue, AbstractValue]:
    result = refinement.require_not_none(context, result, "the function returned None")
    if not has_aux:
        return result, NONE
    result = heap.current(context, result)
    if not isinstance(result, Tuple) or len(result.items) != 2:
        context.fail(f"with `has_aux`, the function must return a pair, not {result.describe()}")
    return result.items[0], result.items[1]


def _flag(context: Context, aval: AbstractValue) -> bool:
    return bool(operators.known_integer(context, aval, "`has_aux`"))


@handles(derivatives.vjp)
def vjp(
    context: Context, function: AbstractValue, *primals: AbstractValue, has_aux: AbstractValue = _NO
) -> AbstractValue:
    """If its pullback turns out to be kept for later, the front end starts again."""
    mark, is_pair = (_KEPT, context.at.line, context.at.column), _flag(context, has_aux)
    is_kept = mark in context.open_arrays.in_memory

    def call(given: AbstractValue) -> tuple[AbstractValue, AbstractValue]:
        return _split(context, calls.call(context, function, given.children()), is_pair)

    pullback = Pullback(context, Tuple(primals), call, function, is_kept)
    needs, unused = pullback.needs(), [(context.body, len(context.body))]

    def pull(context: Context, saved: AbstractValue, cotangent: AbstractValue) -> AbstractValue:
        if not is_kept:
            body, count = unused.pop() if unused else ([], 0)
            if body is not context.body or pullback.is_disturbed(Region(body[count:], ())):
                raise MustBeInMemory({mark})
        now = (cast(Scalar, each).operand for each in saved.children())
        return pullback.pull(cotangent, dict(zip(needs, now, strict=True)))

    made = Partial(Method(pull), (Tuple(tuple(map(Scalar, needs))),), {})
    return Tuple((pullback.result, made, *[pullback.others] * is_pair))


def _real_number(context: Context, result: AbstractValue) -> AbstractValue:
    result = operators.usable(context, result)
    if isinstance(result, Array) and not result.shape:
        result = vectors.element(context, result, ())
    if not isinstance(result, Scalar):
        context.fail(
            f"a gradient needs a function that returns a real number, not {result.describe()}",
            "Take its real part or its `abs`."
            if isinstance(result, Complex)
            else "Sum it, or use `tr.vjp`.",
        )
    return result


@handles(derivatives.differentiated)
def _differentiated(
    context: Context,
    function: AbstractValue,
    argnums: AbstractValue,
    has_aux: AbstractValue,
    has_value: AbstractValue,
    args: AbstractValue,
    kwargs: AbstractValue,
) -> AbstractValue:
    given, is_pair = [*args.children()], _flag(context, has_aux)
    listed = argnums.items if isinstance(argnums, Tuple) else (argnums,)
    chosen = positions(context, listed, len(given))
    places = [*dict.fromkeys(chosen)]
    named = {
        str(text_of(name)): aval for name, aval in (pair.children() for pair in kwargs.children())
    }
    for aval in (trees.opened(context, operators.usable(context, given[n])) for n in places):
        if not any(True for _ in trees.leaves(aval)) and not (
            isinstance(aval, Tuple | Dict) and not aval.children()
        ):
            context.fail(
                f"cannot take a gradient by {aval.describe()}",
                "Pass floats, or choose another argument with `argnums`.",
            )

    def call(primals: AbstractValue) -> tuple[AbstractValue, AbstractValue]:
        own = dict(enumerate(given)) | dict(zip(places, primals.children(), strict=True))
        found = calls.call(context, function, [*own.values()], named)
        result, others = _split(context, found, is_pair)
        return _real_number(context, result), others

    pullback = Pullback(
        context, Tuple(tuple(given[n] for n in places)), call, Tuple((function, args, kwargs))
    )
    found = dict(zip(places, pullback.pull(literal(1), {}).children(), strict=True))
    gradient = (
        Tuple(tuple(found[n] for n in chosen)) if isinstance(argnums, Tuple) else found[chosen[0]]
    )
    if not _flag(context, has_value):
        return Tuple((gradient, pullback.others)) if is_pair else gradient
    return Tuple(
        (Tuple((pullback.result, pullback.others)) if is_pair else pullback.result, gradient)
    )


def _called(
    context: Context, settings: AbstractValue, /, *args: AbstractValue, **kwargs: AbstractValue
) -> AbstractValue:
    function, argnums, has_aux, has_value = settings.children()
    named = Tuple(tuple(Tuple((StaticObject(name), aval)) for name, aval in kwargs.items()))
    return _differentiated(context, function, argnums, has_aux, has_value, Tuple(args), named)


def _made(
    has_value: bool,
    context: Context,
    function: AbstractValue,
    argnums: AbstractValue = _FIRST,
    has_aux: AbstractValue = _NO,
) -> AbstractValue:
    return Partial(Method(_called), (Tuple((function, argnums, has_aux, literal(has_value))),), {})


handles(derivatives.grad)(functools.partial(_made, False))
handles(derivatives.value_and_grad)(functools.partial(_made, True))


@handles(derivatives.Gradient.__call__)
def _call_gradient(
    context: Context, made: AbstractValue, /, *args: AbstractValue, **kwargs: AbstractValue
) -> AbstractValue:
    settings = settings_of(context, made, "argnums", "has_aux", "has_value")
    return _called(context, Tuple(tuple(settings)), *args, **kwargs)


@handles(derivatives.require_same)
def _require_same(context: Context, first: AbstractValue, again: AbstractValue) -> AbstractValue:
    tree = trees.opened(context, again)
    for pair in zip(
        trees.leaves(tree), trees.matching(context, tree, first, "result"), strict=True
    ):
        differs = operators.truth(context, calls.routine(context, _differs, *pair))
        context.check(context.let("not", differs), "RuntimeError", _CHANGED)
    return NONE


_CHANGED = (
    "the function gave another result when its pullback ran it again. Pass as arguments the arrays "
    "and generators that change, or call `tr.vjp` in a `tr.jit` function"
)


def _differs(first: Any, again: Any) -> Any:
    """By more than the order of a sum could explain."""
    return np.sum(np.abs(first - again)) > 1e-4 * np.sum(np.abs(first))
