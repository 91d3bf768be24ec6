"""Rewrites a function so that its operators, subscripts and calls go through the interpreter.

The new code has the file, lines and variables of the old, which is all that a debugger sees.
It reaches the interpreter through one of its constants, so no namespace is touched.
"""

import __future__

import ast
import copy
import types
from collections.abc import Iterator
from typing import Any, TypeVar

from treadle.capture.matching import compile_again, nested_code
from treadle.capture.source import Source, note_rewriting
from treadle.compiler.frontend.expressions import SYMBOLS
from treadle.compiler.frontend.operators import METHODS, UNARY_METHODS
from treadle.compiler.frontend.powers import has_minus
from treadle.compiler.frontend.scopes import assigned_names, mangled, parameter_names
from treadle.compiler.frontend.survey import Span, span_of
from treadle.debug import frames

_Node = TypeVar("_Node", bound=ast.AST)

_PLACEHOLDER = "<the operations of Treadle's interpreter>"
_DEBUGGERS = ("breakpoint", "set_trace")
_JOINING = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.IfExp, ast.BoolOp, ast.ListComp)
_TARGETS = (ast.Store, ast.Del)
# The special method of each operator's node.
_OPERATORS = {
    node: (UNARY_METHODS if issubclass(node, ast.unaryop) else METHODS)[symbol]
    for node, symbol in SYMBOLS.items()
}


def rewrite(source: Source, code: types.CodeType, operations: object) -> types.CodeType:
    """New code for a function. `operations` has the functions that the new code calls."""
    node = copy.deepcopy(source.definition)
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    if isinstance(node, ast.FunctionDef):
        node.name = "<function>"  # Under its own name it would hide a global of that name.
        # The decorators never run, but the function's first line is theirs.
        node.decorator_list = [_at(ast.Constant(None), line) for line in node.decorator_list]
    node = _Rewriter(code, source.file).visit(node)
    # The enclosing function never runs. It only makes the same names free variables.
    module = ast.parse(f"def enclosing({', '.join(code.co_freevars)}): pass")
    assert isinstance(module.body[0], ast.FunctionDef)
    module.body[0].body = [node if isinstance(node, ast.stmt) else _at(ast.Expr(node), node)]
    flags = __future__.annotations.compiler_flag
    compiled = compile_again(ast.fix_missing_locations(module), flags)
    # The code for a function's annotations and type parameters is not wanted.
    new = next(c for c in nested_code(compiled) if c.co_name in ("<function>", "<lambda>"))
    new = _linked(new, source.file, operations)
    new = new.replace(co_name=code.co_name, co_qualname=code.co_qualname)
    note_rewriting(source, new)
    return new


def _linked(code: types.CodeType, file: str, operations: object) -> types.CodeType:
    def link(constant: object) -> object:
        if isinstance(constant, types.CodeType):
            return _linked(constant, file, operations)
        return operations if isinstance(constant, str) and constant == _PLACEHOLDER else constant

    return code.replace(co_filename=file, co_consts=(*map(link, code.co_consts), frames.MARK))


def _at(node: _Node, model: ast.AST) -> _Node:
    return ast.copy_location(node, model)


def _operation(name: str, model: Any, *arguments: Any) -> ast.expr:
    """A call of one of the operations, in the place of `model`. Plain values become constants."""
    start = {"lineno": model.lineno, "col_offset": model.col_offset}
    point = {**start, "end_lineno": model.lineno, "end_col_offset": model.col_offset}
    function = ast.Attribute(ast.Constant(_PLACEHOLDER, **point), name, ast.Load(), **point)
    values = [a if isinstance(a, ast.expr) else ast.Constant(a, **point) for a in arguments]
    return _at(ast.Call(function, values, []), model)


def _pattern(target: ast.expr) -> Any:
    """How an assignment takes its value apart: None for a whole value, "*" for the rest."""
    if isinstance(target, ast.Tuple | ast.List):
        return tuple(map(_pattern, target.elts))
    return "*" if isinstance(target, ast.Starred) else None


def _last_statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Those after which a function ends. Its return takes its line from them."""
    for statement in body[-1:]:
        yield statement
        yield from _last_statements(getattr(statement, "orelse", []))
        if isinstance(statement, ast.If | ast.With | ast.Try):
            yield from _last_statements(statement.body)


def _plain_name(node: ast.expr) -> str:
    return ast.unparse(node) if isinstance(node, ast.Name | ast.Attribute) else ""


class _Rewriter(ast.NodeTransformer):
    def __init__(self, code: types.CodeType, file: str) -> None:
        self.code, self.file = code, file
        self.locals: frozenset[str] = frozenset()  # those that `:=` can assign here
        self.last: set[ast.stmt] = set()

    def visit(self, node: Any) -> Any:
        if isinstance(node, ast.If | ast.For | ast.While) and node not in self.last:
            names = sorted(self.locals.intersection(assigned_names([node])))
            return [super().visit(node), *(self.promotion(name, node) for name in names)]
        if not isinstance(node, _JOINING) or isinstance(getattr(node, "ctx", None), _TARGETS):
            return super().visit(node)
        if isinstance(node, ast.Call) and _plain_name(node.func).rpartition(".")[2] in _DEBUGGERS:
            return node  # It stops in the frame that calls it.
        value = _operation("joined", node, self.key(node), super().visit(node))
        if isinstance(node, ast.Name) and node.id in self.locals:
            return _at(ast.NamedExpr(_at(ast.Name(node.id, ast.Store()), node), value), node)
        return value

    def promotion(self, name: str, node: ast.stmt) -> ast.stmt:
        """Gives a variable its type after a statement, since a later join may widen it again."""
        key = (f"{name}=", span_of(self.file, node))
        value = _operation("joined", node, key, ast.Name(name, ast.Load()))
        assignment = ast.Assign([ast.Name(name, ast.Store())], value)
        # An unrolled loop may be empty in one call of a helper, and set its variables in another.
        unset = ast.ExceptHandler(ast.Name("NameError", ast.Load()), None, [ast.Pass()])
        attempt = ast.Try([assignment], [unset], [], [])
        statement = ast.If(_operation("is_typed", node, key), [attempt], [])
        for part in ast.walk(statement):  # With no line, it is nowhere for a debugger to stop.
            vars(part).update(dict.fromkeys(part._attributes, -1))
        return statement

    def key(self, node: ast.expr) -> tuple[str, Span]:
        return type(node).__name__, span_of(self.file, node)

    def visit_FunctionDef(self, node: ast.AST) -> ast.AST:
        outer, self.locals = self.locals, frozenset()
        if isinstance(node, ast.FunctionDef):
            self.generic_visit(node.args)
            node.decorator_list = [self.function(each) for each in node.decorator_list]
            self.locals = frozenset((*parameter_names(node), *assigned_names(node.body)))
            self.last.update(_last_statements(node.body))
            node.body = self.generic_visit(ast.Module(node.body, [])).body  # type: ignore[attr-defined]
        else:
            self.generic_visit(node)
        self.locals = outer
        return node

    visit_Lambda = visit_ListComp = visit_GeneratorExp = visit_FunctionDef  # noqa: N815
    visit_SetComp = visit_DictComp = visit_ClassDef = visit_FunctionDef  # noqa: N815

    def visit_Name(self, node: ast.Name) -> ast.expr:
        outside = isinstance(node.ctx, ast.Load) and node.id not in self.locals
        return _operation("entered", node, node) if outside else node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        operands = (self.visit(node.left), self.visit(node.right))
        if isinstance(node.op, ast.Pow) and not has_minus(node.right):
            return _operation("power", node, span_of(self.file, node), *operands)
        return _operation("binary", node, _OPERATORS[type(node.op)], *operands)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            node.operand = self.condition(node.operand)
            return node
        return _operation("unary", node, _OPERATORS[type(node.op)], self.visit(node.operand))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        operands = [self.visit(operand) for operand in (node.left, *node.comparators)]
        if len(node.ops) == 1 and type(node.ops[0]) in _OPERATORS:
            return _operation("binary", node, _OPERATORS[type(node.ops[0])], *operands)
        if not any(isinstance(operator, ast.Is | ast.IsNot) for operator in node.ops):
            operands = [_operation("Compared", operand, operand) for operand in operands]
        node.left, *node.comparators = operands
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function = self.function(node.func)
        arguments = [self.visit(argument) for argument in node.args]
        return _at(ast.Call(function, arguments, [self.visit(k) for k in node.keywords]), node)

    def visit_Attribute(self, node: ast.Attribute, update: str = "") -> ast.expr:
        owner, name = self.visit(node.value), mangled(self.code, node.attr)
        if isinstance(node.ctx, ast.Load):
            return _operation("attribute", node, owner, name)
        fields = _operation("Fields", node, owner, "", update)
        return _at(ast.Subscript(fields, ast.Constant(name), node.ctx), node)

    def visit_Subscript(self, node: ast.Subscript, update: str = "") -> ast.expr:
        name = _plain_name(node.value)
        items = _operation("Items", node, self.visit(node.value), name, update)
        return _at(ast.Subscript(items, self.visit(node.slice), node.ctx), node)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        name, value, target = _OPERATORS[type(node.op)], self.visit(node.value), node.target
        if isinstance(target, ast.Name):
            old = self.visit(_at(ast.Name(target.id, ast.Load()), target))
            new = _operation("binary", node, name, old, value, True)
            return _at(ast.Assign([target], new), node)
        visit: Any = getattr(self, f"visit_{type(target).__name__}")
        return _at(ast.AugAssign(visit(target, name), ast.Add(), value), node)

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        self.generic_visit(node)
        pattern = _pattern(node.targets[0])
        if pattern is not None and len(node.targets) == 1:
            node.value = _operation("unpack", node.value, node.value, pattern)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.annotation = ast.Constant(None)  # It is never evaluated, and could not hold a `:=`.
        return self.generic_visit(node)

    def visit_Starred(self, node: ast.Starred) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = _operation("iterate", node.value, node.value)
        return node

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        name, span = _plain_name(node.iter), span_of(self.file, node.iter)
        self.generic_visit(node)
        node.iter = _operation("loop", node.iter, node.iter, _pattern(node.target), name, span)
        return node

    visit_comprehension = visit_For

    def visit_If(self, node: ast.If | ast.IfExp | ast.While | ast.Assert) -> ast.AST:
        self.generic_visit(node)
        node.test = _operation("truth", node.test, node.test)
        return node

    visit_IfExp = visit_While = visit_Assert = visit_If  # noqa: N815

    def visit_YieldFrom(self, node: ast.YieldFrom) -> ast.expr:
        self.generic_visit(node)
        node.value = _operation("iterate", node.value, node.value)
        return node

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        self.generic_visit(node)
        node.value = _operation("shown", node.value, node.value)
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.match_case:
        pattern, node.pattern = node.pattern, ast.MatchAs()  # A pattern cannot hold a call.
        self.generic_visit(node)
        node.guard = node.guard and _operation("truth", node.guard, node.guard)
        node.pattern = pattern
        return node

    def function(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Attribute):
            return _operation("method", node, self.visit(node.value), mangled(self.code, node.attr))
        return _operation("callee", node, self.visit(node))

    def condition(self, node: ast.expr) -> ast.expr:
        return _operation("truth", node, self.visit(node))
