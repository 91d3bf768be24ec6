"""Finds the one term that a variable has where several paths meet."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from treadle.compiler.frontend import elements
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.promotion import Kind, convert, join_kinds, kind_of
from treadle.compiler.frontend.values import (
    Array,
    Choice,
    Complex,
    Mutable,
    Refused,
    Scalar,
    Term,
    Vector,
    literal,
)
from treadle.compiler.ir.nodes import Constant, Operand, Value, integer, serial_numbers
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.types import FLOAT16, FLOAT32, INT64

_OPTION_LIMIT = 64


class _ConflictError(Exception):
    """Two terms cannot share a variable."""


def _options(term: Term) -> tuple[Term, ...]:
    return term.options if isinstance(term, Choice) else (term,)


def _literals(number: Scalar) -> tuple[int, ...]:
    known = number.known
    return (known,) if number.weak and isinstance(known, int) else number.literals


def _as_complex(number: Term) -> Complex:
    if isinstance(number, Complex):
        return number
    assert isinstance(number, Scalar)
    return Complex(number, Scalar(constant(number.type, 0), number.weak))


class Join:
    """Builds templates: terms with a fresh value wherever the incoming paths may differ.

    Make it before the construct's own statements, so that it can tell which values are older.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._first_inner = next(serial_numbers)
        self._fresh: set[Operand] = set()
        self.changed = False  # whether `widen` has had to alter a template
        self.retyped = False  # whether paths disagreed about a type
        self.has_mutables = False
        # Vectors in private memory are copied on each path: `operands` leaves that work here.
        self.copies: list[tuple[Vector, Vector]] = []

    def is_inner(self, serial: int) -> bool:
        """Whether a value or an identity was made within the construct."""
        return serial > self._first_inner

    def _is_inner(self, operand: Operand) -> bool:
        return isinstance(operand, Value) and operand.serial > self._first_inner

    def _new_storage(self, vector: Vector, kind: Kind) -> Vector:
        from treadle.compiler.frontend.small import memory

        storage = memory.allocate(self._context, vector.shape, kind[0])
        self._fresh.add(storage.pointer)
        self.changed = True
        return replace(vector, storage=storage, weak=kind[1])

    def _new(self, kind: Kind, literals: tuple[int, ...] = ()) -> Scalar:
        value = Value(kind[0])
        self._fresh.add(value)
        self.changed = True
        return Scalar(value, kind[1], literals)

    def start(self, term: Term, vary: bool = False) -> Term:
        """A template that covers one term. With `vary`, its numbers are expected to change."""
        if isinstance(term, Scalar):
            inner = self._is_inner(term.operand)
            return self._new(kind_of(term), _literals(term)) if inner or vary else term
        self.has_mutables |= isinstance(term, Mutable)
        if isinstance(term, Vector) and (storage := term.storage):
            inner = self._is_inner(storage.pointer) or self._is_inner(storage.offset)
            return self._new_storage(term, (storage.dtype, term.weak)) if inner or vary else term
        parts = term.parts()
        new = [self.start(part, vary and not isinstance(term, Array)) for part in parts]
        return (
            term if all(a is b for a, b in zip(parts, new, strict=True)) else term.with_parts(new)
        )

    def widen(self, name: str, template: Term, term: Term) -> Term:
        """A template that covers `term` as well."""
        try:
            return self._widen(template, term)
        except _ConflictError as conflict:
            self.changed = self.retyped = True
            subject = f"`{name}`" if name.isidentifier() else "the result"
            return Refused(f"{subject} {conflict.args[0]}", conflict.args[1])

    def _widen(self, template: Term, term: Term) -> Term:
        if template is term or isinstance(template, Refused):
            return template
        if isinstance(term, Refused):
            self.changed = True
            return term
        if isinstance(template, Scalar) and isinstance(term, Scalar):
            return self._widen_number(template, term)
        if isinstance(template, Choice) or template.form() != term.form():
            return self._widen_choice(template, term)
        if isinstance(template, Complex) or isinstance(term, Complex):
            self.changed |= isinstance(template, Scalar)
            self.retyped |= type(template) is not type(term)
            return self._widen_complex(_as_complex(template), _as_complex(term))
        if isinstance(template, Vector) and isinstance(term, Vector) and template.storage:
            return self._widen_stored(template, term)
        pairs = zip(template.parts(), term.parts(), strict=True)
        wider = template.with_parts([self._widen(old, new) for old, new in pairs])
        if isinstance(wider, Array) and isinstance(term, Array):
            traits = (wider.aligned, wider.narrow, wider.origins)
            wider = replace(
                wider,
                aligned=wider.aligned and term.aligned,
                narrow=wider.narrow and term.narrow,
                origins=wider.origins | term.origins,
            )
            self.changed |= traits != (wider.aligned, wider.narrow, wider.origins)
        return wider

    def _widen_number(self, template: Scalar, number: Scalar) -> Scalar:
        same_kind = kind_of(template) == kind_of(number)
        if same_kind and template.operand == number.operand:
            return template
        self.retyped |= not same_kind
        kind = join_kinds(kind_of(template), kind_of(number))
        literals = (*_literals(template), *_literals(number))
        literals = (min(literals), max(literals)) if literals and kind[0].is_integer else ()
        for known in literals:
            if kind[0].wrap(known) != known:
                raise _ConflictError(
                    f"is {known} on one path and {kind[0].name} on another, which cannot hold it",
                    "Convert one of them, with `int(...)` or a type such as `np.uint64(...)`.",
                )
        if template.operand in self._fresh and kind == kind_of(template):
            return Scalar(template.operand, kind[1], literals)
        return self._new(kind, literals)

    def _widen_complex(self, template: Complex, number: Complex) -> Complex:
        parts = list(map(self._widen_number, template.parts(), number.parts()))
        if parts[0].type == FLOAT16:
            parts = [self._new((FLOAT32, False)) for _ in parts]
        return Complex(*parts)

    def _widen_stored(self, template: Vector, vector: Vector) -> Vector:
        assert template.storage and vector.storage
        old, new = (template.storage.dtype, template.weak), (vector.storage.dtype, vector.weak)
        self.retyped |= old != new
        kind = elements.common_kind(old, new)
        covers = template.storage is vector.storage or template.storage.pointer in self._fresh
        return template if covers and kind == old else self._new_storage(template, kind)

    def _widen_choice(self, template: Term, term: Term) -> Choice:
        self.retyped = True
        options = {option.form(): option for option in _options(template)}
        for option in _options(term):
            if option.form() in options:
                options[option.form()] = self._widen(options[option.form()], option)
            else:
                options[option.form()] = self.start(option)
                self.changed = True
        if len(options) > _OPTION_LIMIT:
            raise _ConflictError(f"takes more than {_OPTION_LIMIT} forms", "Use arrays.")
        reuse = isinstance(template, Choice) and template.tag.operand in self._fresh
        tag = cast(Choice, template).tag if reuse else self._new((INT64, True))
        return Choice(tag, tuple(options.values()))

    def values(self, template: Term) -> list[Value]:
        """The fresh values of a template, in order."""
        if isinstance(template, Scalar):
            return [cast(Value, template.operand)] if template.operand in self._fresh else []
        return [value for part in template.parts() for value in self.values(part)]

    def operands(self, context: Context, template: Term, term: Term) -> Sequence[Operand]:
        """What one path gives for `values(template)`, after converting it."""
        if isinstance(template, Scalar):
            if template.operand not in self._fresh:
                return []
            number = cast(Scalar, term)
            as_is = number.type == template.type and not number.type.is_integer
            return [number.operand if as_is else convert(context, number, template.type)]
        if isinstance(template, Complex):
            term = _as_complex(term)
        elif isinstance(template, Vector) and template.storage:
            if template.storage.pointer in self._fresh:
                self.copies.append((template, cast(Vector, term)))
        elif isinstance(template, Choice):
            return self._choice_operands(context, template, term)
        pairs = zip(template.parts(), term.parts(), strict=False)  # A refusal has no parts.
        return [operand for old, new in pairs for operand in self.operands(context, old, new)]

    def _choice_operands(self, context: Context, template: Choice, term: Term) -> list[Operand]:
        given = {option.form(): option for option in _options(term)}
        forms = [option.form() for option in template.options]
        old_tag = (term.tag if isinstance(term, Choice) else literal(0)).operand
        tag: Operand = integer(0)
        for position, form in enumerate(given):
            taken = context.let("eq", old_tag, integer(position))
            tag = context.let("select", taken, integer(forms.index(form)), tag)
        operands = [tag] if template.tag.operand in self._fresh else []
        for form, option in zip(forms, template.options, strict=True):
            if form in given:
                operands.extend(self.operands(context, option, given[form]))
            else:
                operands.extend(Constant(value.type, 0) for value in self.values(option))
        return operands
