"""The `match` statement. Each test that fails jumps to the next case."""

import ast
import functools
from collections.abc import Sequence

from treadle.compiler.frontend import (
    attributes,
    calls,
    dicts,
    expressions,
    flow,
    heap,
    items,
    iteration,
    lists,
    operators,
    scopes,
    statements,
    static_objects,
)
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Compound,
    List,
    Reference,
    Scalar,
    Stack,
    StaticObject,
    TaggedUnion,
    Tuple,
    literal,
    text_of,
)
from treadle.compiler.ir.nodes import FALSE, Label, Operand, integer
from treadle.compiler.requests import SEQUENCES

# A pattern such as `int(x)` binds the whole subject.
_SELF_MATCHING = (bool, dict, float, int, list, str, tuple)


def match_statement(context: Context, node: ast.Match) -> None:
    frame, done = context.frame, Label()
    subject = expressions.evaluate(context, node.subject)

    def attempt(case: ast.match_case, subject: AbstractValue, failed: Label) -> None:
        bound = _Matcher(context, failed).bindings(case.pattern, heap.current(context, subject))
        for name, aval in bound.items():
            scopes.bind(context, name, aval)
        if case.guard is not None:
            holds = expressions.condition(context, case.guard).operand
            flow.leave_if(context, context.let("not", holds), failed)
        statements.execute_all(context, case.body)
        context.leave(done, frame.variables)

    def in_turn(subject: AbstractValue) -> None:
        for case in node.cases:
            failed = Label()
            flow.statement_block(context, failed, functools.partial(attempt, case, subject, failed))

    def option(choice: TaggedUnion, position: int) -> None:
        if isinstance(node.subject, ast.Name) and frame.variables.get(node.subject.id) is choice:
            frame.variables[node.subject.id] = choice.options[position]
        in_turn(choice.options[position])

    def whole() -> None:
        if isinstance(subject, TaggedUnion):
            count = len(subject.options)
            flow.cases(context, subject.tag.operand, count, functools.partial(option, subject))
        else:
            in_turn(subject)

    with context.holding(subject):
        flow.statement_block(context, done, whole)


class _Matcher:
    """Tests one pattern, and jumps to `failed` where it does not match."""

    def __init__(self, context: Context, failed: Label) -> None:
        self._context, self._failed = context, failed

    def _require(self, condition: Operand | AbstractValue) -> None:
        context = self._context
        if isinstance(condition, AbstractValue):
            condition = operators.truth(context, condition)
        flow.leave_if(context, context.let("not", condition), self._failed)

    def bindings(self, pattern: ast.pattern, subject: AbstractValue) -> flow.Variables:
        """What the pattern captures. Nothing is bound until all of it has matched."""
        context = self._context
        context.locate(pattern)  # type: ignore[arg-type]
        if isinstance(pattern, ast.MatchAs):
            inner = self.bindings(pattern.pattern, subject) if pattern.pattern else {}
            return inner | ({pattern.name: subject} if pattern.name else {})
        names = sorted(set(scopes.assigned_names([pattern])))

        def packed(matcher: _Matcher, pattern: ast.pattern, aval: AbstractValue) -> Tuple:
            found = matcher.bindings(pattern, aval)
            return Tuple(tuple(found[name] for name in names))

        if isinstance(operators.usable(context, subject), TaggedUnion):
            assert isinstance(subject, TaggedUnion)
            each = functools.partial(packed, self, pattern)
            captured = flow.for_each_alternative(context, subject, each)
        elif isinstance(pattern, ast.MatchOr):
            frame, matched = context.frame, Label()

            def attempt(alternative: ast.pattern, failed: Label) -> None:
                result = packed(_Matcher(context, failed), alternative, subject)
                context.leave(matched, {**frame.variables, flow.RESULT: result})

            def alternatives() -> None:
                for alternative in pattern.patterns:
                    failed = Label()
                    flow.statement_block(
                        context, failed, functools.partial(attempt, alternative, failed)
                    )
                self._require(FALSE)

            flow.statement_block(context, matched, alternatives)
            captured = flow.take_result(context)
        else:
            return self._plain(pattern, subject)
        return dict(zip(names, operators.usable(context, captured).children(), strict=True))

    def _plain(self, pattern: ast.pattern, subject: AbstractValue) -> flow.Variables:
        context = self._context
        match pattern:
            case ast.MatchValue(value):
                wanted = expressions.evaluate(context, value)
                self._require(operators.binary(context, "==", subject, wanted))
            case ast.MatchSingleton(value):
                is_bool = isinstance(subject, Scalar) and subject.type.kind == "b"
                if value is not None and not is_bool:
                    self._require(FALSE)
                wanted = NONE if value is None else literal(value)
                self._require(operators.identical(context, subject, wanted))
            case ast.MatchSequence(parts):
                return self._sequence(parts, subject)
            case ast.MatchMapping():
                return self._mapping(pattern, subject)
            case ast.MatchClass():
                return self._instance(pattern, subject)
        return {}

    def _sequence(self, parts: Sequence[ast.pattern], subject: AbstractValue) -> flow.Variables:
        """As in Python, an array is no sequence here."""
        context = self._context
        if isinstance(subject, Compound) and subject.kind == "range":
            subject = lists.collected(context, subject)
        is_on_heap = isinstance(subject, Reference) and subject.kind in SEQUENCES
        if not (is_on_heap or isinstance(subject, Tuple | Stack)):
            self._require(FALSE)
        stars = [n for n, part in enumerate(parts) if isinstance(part, ast.MatchStar)]
        least, length = integer(len(parts) - len(stars)), iteration.length(context, subject)
        self._require(context.let("le" if stars else "eq", least, length))
        listed = List(subject.items) if isinstance(subject, Tuple) else subject
        found: flow.Variables = {}
        for position, part in enumerate(parts):
            if not isinstance(part, ast.MatchStar):
                index = position - len(parts) if stars and position > stars[0] else position
                found |= self.bindings(part, items.get(context, listed, literal(index)))
            elif part.name:
                after = position + 1 - len(parts)
                bounds = literal(position), literal(after) if after else NONE, NONE
                found[part.name] = items.get(context, listed, Compound("slice", bounds))
        return found

    def _mapping(self, pattern: ast.MatchMapping, subject: AbstractValue) -> flow.Variables:
        context = self._context
        self._require(calls.call(context, StaticObject(isinstance), (subject, StaticObject(dict))))
        found: flow.Variables = {}
        keys = expressions.in_turn(context, pattern.keys)
        for key, part in zip(keys, pattern.patterns, strict=True):
            self._require(operators.contains(context, subject, key))
            found |= self.bindings(part, items.get(context, subject, key))
        if pattern.rest:
            rest = dicts.make(context, subject)
            for key in keys:
                calls.call(context, attributes.attribute(context, rest, "pop"), (key,))
            found[pattern.rest] = heap.current(context, rest)
        return found

    def _instance(self, pattern: ast.MatchClass, subject: AbstractValue) -> flow.Variables:
        context = self._context
        cls = expressions.evaluate(context, pattern.cls)
        self._require(calls.call(context, StaticObject(isinstance), (subject, cls)))
        assert isinstance(cls, StaticObject)
        if cls.value in _SELF_MATCHING and len(pattern.patterns) == 1:
            return self.bindings(pattern.patterns[0], subject)
        listed = pattern.patterns and static_objects.follow(
            context, cls, "member", "__match_args__"
        )
        names = [text_of(name) or "" for name in listed.children()] if listed else []
        if len(names) < len(pattern.patterns):
            context.fail(f"`{cls.value.__name__}()` takes {len(names)} positional patterns at most")
        found: flow.Variables = {}
        parts = (
            *zip(names, pattern.patterns, strict=False),
            *zip(pattern.kwd_attrs, pattern.kwd_patterns, strict=True),
        )
        for name, part in parts:
            self._require(attributes.has_attribute(context, subject, name))
            found |= self.bindings(part, attributes.attribute(context, subject, name))
        return found
