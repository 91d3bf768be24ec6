"""Definite assignment analysis: finds the variables that some path may read before it sets them.

Only those need a run-time record of whether they are set.
"""

import ast
from collections.abc import Iterable, Sequence
from typing import TypeAlias

# The variables that are certainly set, or None where no path leads.
_Known: TypeAlias = frozenset[str] | None


def read_while_unset(
    body: Sequence[ast.stmt] | ast.expr, parameters: Iterable[str], loops_run: bool = False
) -> set[str]:
    """The names, local or not, that a function may read without having assigned them.

    If `loops_run`, none is taken to be empty.
    """
    analysis = _Analysis(loops_run)
    analysis.block([ast.Expr(body)] if isinstance(body, ast.expr) else body, frozenset(parameters))
    return analysis.found


def _common(paths: Iterable[_Known]) -> _Known:
    reached = [known for known in paths if known is not None]
    return frozenset.intersection(*reached) if reached else None


class _Analysis:
    def __init__(self, loops_run: bool) -> None:
        self._loops_run = loops_run
        self.found: set[str] = set()
        self._breaks: list[_Known] = []

    def block(self, nodes: Sequence[ast.stmt], known: _Known) -> _Known:
        for node in nodes:
            known = known if known is None else self._statement(node, known)
        return known

    def _simple(self, node: ast.AST, known: frozenset[str]) -> frozenset[str]:
        """What `:=` and inner functions assign does not count, since that may not happen."""
        stored, pending = set(), [(node, True)]
        while pending:
            part, is_certain = pending.pop()
            if isinstance(part, ast.Name):
                if isinstance(part.ctx, ast.Store) and is_certain:
                    stored.add(part.id)
                elif part.id not in known or isinstance(part.ctx, ast.Del):
                    self.found.update([part.id] * (not isinstance(part.ctx, ast.Store)))
                continue
            if isinstance(part, ast.alias):
                stored.add(part.asname or part.name.partition(".")[0])
            if isinstance(part, ast.pattern):
                stored.update(filter(None, (getattr(part, "name", ""), getattr(part, "rest", ""))))
            is_certain &= not isinstance(part, ast.NamedExpr | ast.comprehension | ast.FunctionDef)
            pending += [(child, is_certain) for child in ast.iter_child_nodes(part)]
        return known | stored

    def _statement(self, node: ast.stmt, known: frozenset[str]) -> _Known:
        match node:
            case ast.If(test, then, otherwise):
                self._simple(test, known)
                return _common((self.block(then, known), self.block(otherwise, known)))
            case ast.For() | ast.While():
                return self._loop(node, known)
            case ast.With(items, body):
                return self.block(body, self._simple(ast.Tuple(items), known))  # type: ignore[arg-type]
            case ast.Try(body, handlers, otherwise):
                caught = (self.block(each.body, known | {each.name or ""}) for each in handlers)
                return _common((self.block(otherwise, self.block(body, known)), *caught))
            case ast.Match(subject, cases):
                ends = [self._simple(subject, known)]
                for case in cases:
                    bound = self._simple(case.pattern, known)
                    self._simple(case.guard or ast.Pass(), bound)
                    ends.append(self.block(case.body, bound))  # type: ignore[arg-type]
                return _common(ends)
            case ast.FunctionDef(name=name):
                return self._simple(node, known | {name})
            case ast.AugAssign(ast.Name(name)) if name not in known:
                self.found.add(name)
            case ast.AnnAssign(value=None):
                return known
            case ast.Break():
                self._breaks.append(known)
        known = self._simple(node, known)
        return (
            None if isinstance(node, ast.Return | ast.Raise | ast.Break | ast.Continue) else known
        )

    def _loop(self, node: ast.For | ast.While, known: frozenset[str]) -> _Known:
        outer, self._breaks = self._breaks, []
        head = node.iter if isinstance(node, ast.For) else node.test
        self._simple(head, known)
        after = self.block(
            node.body, self._simple(node.target, known) if isinstance(node, ast.For) else known
        )
        known = after if self._loops_run and after else known
        breaks, self._breaks = self._breaks, outer
        is_endless = isinstance(head, ast.Constant) and bool(head.value)
        return _common([*breaks, None if is_endless else self.block(node.orelse, known)])
