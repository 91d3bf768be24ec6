"""Calls `math`, NumPy and the builtins as compiled code would.

The front end knows what each of these means in a kernel. Given numbers that are all known it
works most results out on the spot, so no second definition of them can drift from the first.
"""

import ast
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.capture.reads import Recorder
from treadle.compiler.frontend import calls
from treadle.compiler.frontend import values as terms
from treadle.compiler.frontend.context import Context, Frame
from treadle.compiler.frontend.values import Outside, Scalar, Term, literal
from treadle.compiler.ir.nodes import Constant, Operand, Position, Region, Value, integer
from treadle.compiler.ir.types import INT64, POINTER, TYPES
from treadle.errors import CompileError
from treadle.interpreter import arrays, frames, scalars
from treadle.interpreter.evaluator import Evaluator
from treadle.interpreter.state import current


class UnsupportedError(CompileError):
    """The front end has no meaning for a call, so it is left to Python."""


# Stands for the function that makes the call.
_FRAME = Frame(
    Outside(lambda: None),
    ast.Lambda(ast.arguments([], [], None, [], [], None, []), ast.Constant(None)),
    frozenset(),
    {},
    None,
    {},
    None,
    True,
    True,
)


def call(handler: Callable[..., Term], /, *args: Any, **kwargs: Any) -> Any:
    """Apply one of the front end's handlers to Python values."""
    try:
        return _Call(known_shapes=True).run(handler, args, kwargs)
    except CompileError:
        # Shapes that do not fit are a run-time error, where the compiler does not know them.
        return _Call(known_shapes=False).run(handler, args, kwargs)


def kind_of(term: Term) -> Any:
    """The class of the numbers that a term may stand for, or None."""
    if isinstance(term, terms.Choice):
        return next(filter(None, map(kind_of, term.options)), None)
    if not isinstance(term, Scalar):
        return None
    if term.weak:
        return float if term.type.is_float else int
    return scalars.kind_of_class(np.dtype(term.type.name).type)


class _Call:
    """Turns values into terms, and the resulting term back into a value."""

    def __init__(self, known_shapes: bool) -> None:
        self._known_shapes = known_shapes
        self._evaluator = Evaluator()

    def run(self, handler: Callable[..., Term], args: Any, kwargs: dict[str, Any]) -> Any:
        context = Context(current().job, Recorder(()), [], {})
        context.at = Position(*frames.here()[:2], 0, 0, "", None)
        context.frames.append(dataclasses.replace(_FRAME, variables={}, caller=context.at))
        body = context.body
        result: Term = terms.NONE
        given, named = map(self._term, args), {k: self._term(v) for k, v in kwargs.items()}
        try:
            with context.appending_to(body):
                result = calls.call(context, terms.Method(handler), list(given), named)
        except CompileError as error:
            raise UnsupportedError(str(error).partition("\n")[0]) from None
        self._evaluator.run(Region(body, ()))
        return self._value(result)

    def _pointer(self, array: np.ndarray[Any, Any]) -> Constant:
        self._evaluator.memory.append(array)
        return Constant(POINTER, len(self._evaluator.memory) - 1)

    def _size(self, size: int) -> Operand:
        if self._known_shapes:
            return integer(size)
        unknown = Value(INT64)
        self._evaluator.values[unknown] = integer(size)
        return unknown

    def _term(self, value: Any) -> Term:
        if isinstance(value, np.integer | np.floating):
            return Scalar(Constant(TYPES[value.dtype.name], value.item()))
        if isinstance(value, int | float):
            return literal(scalars.kind_of_class(type(value))(value))
        if isinstance(value, np.ndarray):
            shape, strides = map(self._size, value.shape), map(integer, value.strides)
            layout = (integer(0), tuple(shape), tuple(strides), True, False, frozenset[int]())
            return terms.Array(TYPES[value.dtype.name], self._pointer(value), *layout)
        if isinstance(value, tuple | list | range):
            return terms.Tuple(tuple(map(self._term, value)))
        if value is None or value is Ellipsis or isinstance(value, str | np.dtype | type):
            return Outside(value)
        raise UnsupportedError(f"this cannot be done with a {type(value).__name__} in a kernel")

    def _value(self, term: Term) -> Any:
        known = self._evaluator
        match term:
            case Scalar(operand):
                return kind_of(term)(known[operand])
            case terms.Tuple(items):
                return tuple(map(self._value, items))
            case terms.Choice(tag, options):
                return self._value(options[known[tag.operand]])
            case terms.Array():
                shape, strides = (tuple(known[o] for o in p) for p in (term.shape, term.strides))
                memory, dtype = known.memory[known[term.pointer]], np.dtype(term.dtype.name)
                return arrays.view(memory, known[term.offset], dtype, shape, strides)
            case Outside(value):
                return value
        raise UnsupportedError(f"{term.describe()} cannot be used in a kernel")
