"""Random generators in host code. Each is a `Compound` of its class's name and its handle."""

import contextlib
import random
import types
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np

from treadle.compiler.frontend import builtins, elements, static_objects
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import memory, requests
from treadle.compiler.frontend.promotion import convert
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Compound,
    Scalar,
    StaticObject,
    text_of,
)
from treadle.compiler.generators import FUNCTIONS, Word
from treadle.compiler.ir.nodes import Operand, Value, integer
from treadle.compiler.ir.types import FLOAT64, INT64, UINT64, Type
from treadle.compiler.requests import CALL, PEEK, POKE
from treadle.language import draws

KINDS = {
    np.random.Generator: "Generator",
    np.random.RandomState: "RandomState",
    random.Random: "Random",
}
# What a call of each of `np.random`'s names gives.
MADE = {"default_rng": "Generator", **{kind: kind for kind in KINDS.values()}}
MADE |= dict.fromkeys(("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64", "SeedSequence"), "seed")


# It calls the function of `runtime/generators.py` that its first argument names.
ROUTINE = requests.Named("for_generators")


def _require_host(context: Context) -> None:
    if not context.on_host:
        context.prefer_order()
        context.fail(
            "the items of a kernel cannot draw from NumPy's or Python's generators, "
            "whose numbers come in one order",
            "Give each its own, as in `rng = tr.random.Generator(seed, i)`. Or draw an array "
            "beforehand.",
        )


def _requested(
    context: Context, kind: str, name: str, given: Sequence[AbstractValue], /, **named: Any
) -> Compound:
    (words,) = requests.call(
        context, ROUTINE, (StaticObject(name), *given), named, [(UINT64, 1)], stays=True
    )
    return Compound(kind, (Scalar(cast(Array, words).pointer),))


@contextlib.contextmanager
def unseen(context: Context) -> Iterator[None]:
    """For a request that is not the user's, and so concerns no `except` and no derivative."""
    handlers, context.handlers = context.handlers, []
    with context.enclosed(False):
        yield
    context.handlers = handlers


def make(context: Context, name: str, /, *given: AbstractValue, **named: AbstractValue) -> Compound:
    """`np.random.default_rng(...)` and its like."""
    _require_host(context)
    return _requested(context, MADE[name], "make", (StaticObject(name), *given), **named)


def handle_of(context: Context, owner: AbstractValue) -> Compound:
    """That of a generator from outside is made once, at the start of the function."""
    _require_host(context)
    host = context.host
    if isinstance(owner, Compound):
        return owner
    assert host is not None and isinstance(owner, StaticObject)
    owner = static_objects.canonical(context, owner)
    if owner.read not in host.generators:
        is_method = isinstance(owner.value, types.BuiltinMethodType)
        kind = KINDS[type(owner.value.__self__ if is_method else owner.value)]
        with context.appending_to(host.prologue, nests=False), unseen(context):
            made = _requested(context, kind, "handle", (NONE if owner.read is None else owner,))
        host.generators[owner.read] = made
    return host.generators[owner.read]


def _at(handle: Operand) -> Compound:
    """A request takes any kind of generator alike."""
    return Compound("Generator", (Scalar(handle),))


def copy(context: Context, handle: Operand) -> Operand:
    with unseen(context):
        made = _requested(context, "Generator", "copy", (_at(handle),))
    return cast(Scalar, made.children()[0]).operand


def assign(context: Context, handle: Operand, source: Operand) -> None:
    with unseen(context):
        requests.call(context, ROUTINE, (StaticObject("assign"), _at(handle), _at(source)), {}, ())


def _peek(context: Context, base: Operand, offset: Operand, type: Type) -> Value:
    return memory.call_runtime(context, PEEK, (base, offset), (type,))[0]


def word(context: Context, rng: AbstractValue, position: int) -> Value:
    return _peek(context, cast(Scalar, rng.children()[0]).operand, integer(8 * position), INT64)


@handles(draws.native)
def _native(
    context: Context, rng: AbstractValue, name: AbstractValue, dtype: AbstractValue, *given: Scalar
) -> AbstractValue:
    text, type = text_of(name) or "", builtins.dtype_of(context, dtype)
    if text.startswith("next_"):
        places = [int(Word[text.upper()]), Word.STATE]
    else:
        places = [len(Word) + FUNCTIONS.index(text), Word.BIT_GENERATOR]
    arguments = [*(word(context, rng, place) for place in places), *(n.operand for n in given)]
    arguments += [word(context, rng, Word.SPARE)] if text == "binomial" else []
    (result,) = memory.call_runtime(context, CALL, arguments, (type,))
    return elements.as_python(context, Scalar(result))


@handles(draws.waiting)
def _waiting(context: Context, rng: AbstractValue) -> Scalar:
    return Scalar(_peek(context, word(context, rng, Word.SPARE), integer(0), FLOAT64), True)


@handles(draws.wait)
def _wait(context: Context, rng: AbstractValue, number: Scalar) -> AbstractValue:
    memory.call_runtime(context, POKE, (word(context, rng, Word.SPARE), integer(0), number.operand))
    return NONE


@handles(draws.peek)
def _read(context: Context, rng: AbstractValue, offset: Scalar, dtype: AbstractValue) -> Scalar:
    base, type = word(context, rng, Word.OWN_STATE), builtins.dtype_of(context, dtype)
    return Scalar(_peek(context, base, convert(context, offset, INT64), type))


@handles(draws.poke)
def _write(
    context: Context, rng: AbstractValue, offset: Scalar, number: AbstractValue
) -> AbstractValue:
    stored = elements.real(context, number, "a word").operand
    place = word(context, rng, Word.OWN_STATE), convert(context, offset, INT64)
    memory.call_runtime(context, POKE, (*place, stored))
    return NONE
