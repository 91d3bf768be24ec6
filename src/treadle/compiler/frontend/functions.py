"""Monomorphisation: lowers a helper once for each signature of its arguments, to an IR `Function`.

The first call is lowered on its own values, which then become the parameters. So inlining that
call gives exactly the statements that lowering it in place would.
"""

import contextlib
import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from treadle.compiler.frontend import calls, heap
from treadle.compiler.frontend.context import Context, Frame, MustBeConstant, Unreachable
from treadle.compiler.frontend.signatures import (
    Signature,
    descendants,
    is_plain,
    may_exceed_word,
    operands_in,
    renamed,
)
from treadle.compiler.frontend.values import AbstractValue, Literals, Mutable, Scalar
from treadle.compiler.ir.functions import make_function
from treadle.compiler.ir.nodes import Call, Constant, Function, Operand, Region, Statement, Value
from treadle.compiler.ir.traversal import add_let
from treadle.compiler.ir.types import INT64, POINTER, TYPES
from treadle.errors import CompileError
from treadle.tuples import NamedTuple

# What a call that may stay out of line counts against the limit on a kernel's size.
_CALL_SIZE = 100
# A kernel of this many operations stops lowering a function of that much work for each constant,
# once a parameter has had so many.
_LARGE_KERNEL, _SIZEABLE, _MANY_CONSTANTS = 1000, 60, 4
_NO_READ = frozenset({-1})
_NUMBER_TYPES = [type for type in TYPES.values() if type.kind in "iuf"]
# What code that is lowered notes in the context about the whole kernel.
_CLAIMS = ("written", "self_indexed", "reduced_number", "whole_groups", "group")


class Instance(NamedTuple):
    """A helper, as it has been lowered for one signature."""

    function: Function
    result: AbstractValue
    frame: Frame  # Its `arguments` keep alive the objects whose `id` is in the signature.
    objects: tuple[Mutable, ...]  # the first snapshots of those among the first call's arguments
    size: int


class Instances:
    """What one run of the front end has lowered. It holds only with these math routines."""

    def __init__(self, overrides: object) -> None:
        self.overrides = overrides
        self.by_signature: dict[Hashable, Instance] = {}
        # By sizeable function, the constants that each parameter has had; None if it needs them.
        self.constants: dict[object, dict[str, set[Operand]] | None] = {}
        self.literals: dict[Hashable, Literals] = {}  # by the types that hold them


def _key(context: Context, frame: Frame, signature: Signature) -> Hashable:
    modes = frame.checks, frame.sharing, context.on_host, context.follows_numpy
    return (signature.key, *frame.arguments, *modes, bool(context.on_stop))


def call(context: Context, frame: Frame, general: Sequence[Value] = ()) -> AbstractValue:
    """The result of a call whose parameters are bound. `general` arguments stand for constants."""
    instances = context.instances
    if instances is None or instances.overrides is not context.overrides or frame.enclosing:
        return calls.run(context, frame)
    signature = Signature(context, (frame.function, *frame.arguments.values()))
    if signature.key is None:
        return calls.run(context, frame)
    if instance := instances.by_signature.get(_key(context, frame, signature)):
        return _call_again(context, instance, signature)
    if not general and (result := _generalised(context, instances, frame)):
        return result
    signature.python_ints -= {*general}
    context.dependencies |= dict.fromkeys(general, _NO_READ)
    before, effects, changes = context.operations, _effects(context), len(context.changes)
    body: list[Statement] = []
    result = None
    with context.appending_to(body, nests=False):
        result = calls.run(context, frame)
    is_pure = all(min(each) > frame.born for each in context.changes[changes:])
    if not (
        result and is_pure and effects == _effects(context) and _is_own(frame, signature, result)
    ):
        context.body += body
        if result is None:
            raise Unreachable
        return result
    made = (o for o in operands_in(result) if isinstance(o, Value) and o.serial > frame.born)
    results = tuple(dict.fromkeys(value for value in made if not context.is_input(value)))
    function = make_function(frame.name, tuple(signature.values), Region(body, results), context.at)
    size = context.operations - before
    if signature.python_ints or _must_inline(context, frame, function, result):
        function = replace(function, always_inline=True)
    elif not function.writes:
        size = min(size, _CALL_SIZE)
        _note_constants(instances, frame, function)
    instance = Instance(function, result, frame, tuple(signature.objects), size)
    instances.by_signature[_key(context, frame, signature)] = instance
    context.body.append(Call(results, function, function.parameters, context.at))
    heap.forget_younger(context, frame.born, ())
    return _result(instance, signature, {}) if result.holds_mutable else result


def _effects(context: Context) -> tuple[int, ...]:
    """Each call needs its own memory, jumps to its caller, tests for aliases, powers and hints."""
    memory = len(context.buffers), len(context.lifetime_starts), getattr(context.host, "calls", 0)
    notes = len(context.powers), len(context.expected_changes)
    return *memory, len(context.edges), context.locations_compared, *notes


def _is_own(frame: Frame, signature: Signature, result: AbstractValue) -> bool:
    """Whether a result is plain, and each object in it is an argument or overlaps nothing."""
    parts = list(descendants(result))
    objects = {part.first for part in parts if isinstance(part, Mutable) and part.born >= 0}
    identities = [each for made in objects - signature.objects.keys() for each in made.identities]
    are_new = len(set(identities)) == len(identities) and all(n > frame.born for n in identities)
    return are_new and all(map(is_plain, parts))


def _must_inline(context: Context, frame: Frame, function: Function, result: AbstractValue) -> bool:
    yields = set(function.region.yields or ())
    numbers = (aval for aval in descendants(result) if isinstance(aval, Scalar))
    return (
        # A Python int may need more than a word.
        any(may_exceed_word(n) and not yields.isdisjoint(operands_in(n)) for n in numbers)
        # The analysis of races must see every access, and where each pointer comes from.
        or not function.reads <= context.vector_memory
        or any(value.type == POINTER for value in yields)
        # Library code fails at the line of each call.
        or (frame.library and function.raises)
        or context.job.options.line_info
    )


def _note_constants(instances: Instances, frame: Frame, function: Function) -> None:
    if function.work > _SIZEABLE and not frame.library:
        if (seen := instances.constants.setdefault(frame.definition, {})) is not None:
            for name, number in _constant_arguments(frame).items():
                seen.setdefault(name, set()).add(number)


def _constant_arguments(frame: Frame) -> dict[str, Constant]:
    return {
        name: aval.operand
        for name, aval in frame.arguments.items()
        if isinstance(aval, Scalar) and aval.weak is True and isinstance(aval.operand, Constant)
        if abs(aval.operand.value) <= INT64.greatest
    }


def _generalised(context: Context, instances: Instances, frame: Frame) -> AbstractValue | None:
    """Call one function for all the constants that a parameter takes, if it has had many.

    They are treated as the captured numbers that are passed at launch are: the attempt is given up
    if one of them turns out to decide a type or a shape.
    """
    seen = instances.constants.get(frame.definition)
    if not seen or context.operations < _LARGE_KERNEL:
        return None
    body: list[Statement] = []
    arguments, passed = dict(frame.arguments), []
    for name, number in _constant_arguments(frame).items():
        if len(seen.get(name, ())) >= _MANY_CONSTANTS:
            literals = Literals(number.value)
            holders = number.type, *(literals.are_held_by(type) for type in _NUMBER_TYPES)
            literals = instances.literals.setdefault(holders, literals)
            passed.append(add_let(body, context.at, "convert", number, type=number.type))
            arguments[name] = Scalar(passed[-1], True, literals)
    if not passed:
        return None
    undo, known, result = context.checkpoint(), len(instances.by_signature), None
    claims = {name: copy.copy(getattr(context, name)) for name in _CLAIMS}
    with contextlib.suppress(CompileError, MustBeConstant), context.appending_to(body, nests=False):
        result = call(context, frame.restarted(arguments, arguments=arguments), passed)
    last = body[-1]
    if result and isinstance(last, Call) and not (last.function.writes or last.function.reads):
        if not any(isinstance(o, Value) and context.is_static(o) for o in operands_in(result)):
            context.body += body
            return result
    undo()
    vars(context).update(claims)
    while len(instances.by_signature) > known:  # Calling one again would not renew its claims.
        instances.by_signature.popitem()
    instances.constants[frame.definition] = None
    return None


def _call_again(context: Context, instance: Instance, signature: Signature) -> AbstractValue:
    function, arguments = instance.function, tuple(signature.values)
    yields = function.region.yields or ()
    results = tuple(Value(each.type) for each in yields)
    for old, new in zip(yields, results, strict=True):
        if old in context.dependencies:
            context.dependencies[new] = context.dependencies[old]
        if old in context.formulas:
            context.formulas[new] = context.formulas[old]
    context.spend(instance.size)
    context.body.append(Call(results, function, arguments, context.at))
    values: dict[Operand, Operand] = dict(
        zip((*function.parameters, *yields), (*arguments, *results), strict=True)
    )
    return _result(instance, signature, values)


def _result(
    instance: Instance, signature: Signature, values: Mapping[Operand, Operand]
) -> AbstractValue:
    """What one call of a function gives, with its own objects."""
    given = (aval for _, aval in signature.objects.values())
    objects = dict(zip(instance.objects, given, strict=True))

    def remake(old: Mutable, new: Mutable) -> Mutable:
        return old if old.born < 0 else objects.setdefault(old.first, new.renamed())

    return renamed(instance.result, values, remake)
