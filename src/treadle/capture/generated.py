"""Makes a function that kernels can use from a syntax tree and its bindings, with no file.

Such a function is like a user's in every way: it counts by its code, its globals are tracked, and
its text is in the line cache, where tracebacks and debuggers look for it. The front end is given
the tree itself.
"""

import ast
import linecache
import sys
import types
from collections.abc import Mapping
from typing import Any

from treadle.capture.digests import hex_digest

# Outside the `treadle` package, whose functions count by name alone.
_MODULE = "treadle_generated"
_PREFIX = "<generated "
_TEXT, _TREE = "__treadle_text__", "__treadle_tree__"
_BLOCKS = ("body", "orelse")


def function_from(definition: ast.FunctionDef, bindings: Mapping[str, Any]) -> types.FunctionType:
    """The function that a `def` describes, with `bindings` as its globals. Nothing is executed.

    So it can have no decorators or defaults, and annotations are ignored.
    """
    parameters = definition.args
    if definition.decorator_list or parameters.defaults or any(parameters.kw_defaults):
        raise ValueError(f"generated function `{definition.name}` has a decorator or a default")
    digest = hex_digest(repr(_structure(definition)).encode())
    name = f"{_PREFIX}{digest}>"
    lines: list[str] = []
    _lay_out(definition, lines, "")
    module = compile(ast.Module([definition], []), name, "exec", dont_inherit=True)
    code = next(
        constant
        for constant in module.co_consts
        if isinstance(constant, types.CodeType) and constant.co_name == definition.name
    )
    own = {"__name__": _MODULE, _TEXT: "".join(lines), _TREE: definition}
    function = types.FunctionType(code, {**bindings, **own})
    register_text(function)
    return function


def _lay_out(statement: ast.stmt, lines: list[str], indent: str) -> None:
    """Give a statement a line to be shown on, which is the place of all its expressions too."""
    blocks = {name: getattr(statement, name) for name in _BLOCKS if hasattr(statement, name)}
    head = type(statement)(**{**vars(statement), **{name: [] for name in blocks}, "lineno": 0})
    lines.append(f"{indent}{ast.unparse(head)}\n")
    place = {"lineno": len(lines), "end_lineno": len(lines), "col_offset": len(indent)}
    placed = (node for node in (statement, *ast.walk(head)) if node._attributes)
    # The interpreter tells expressions apart by their places, so each ends further past the line.
    for end, node in enumerate(placed, len(lines[-1].encode()) - 1):
        vars(node).update(place, end_col_offset=end)
    for name, block in blocks.items():
        lines += [f"{indent}else:\n"] * (name == "orelse" and bool(block))
        for inner in block:
            _lay_out(inner, lines, indent + "    ")
    statement.end_lineno = len(lines)
    statement.end_col_offset = len(lines[-1].encode()) - 1


def tree_of(function: types.FunctionType) -> tuple[ast.FunctionDef, str] | None:
    """The tree that a function was generated from in this process, and its text."""
    own = function.__globals__
    return (own[_TREE], own[_TEXT]) if _TREE in own and generated_digest(function) else None


def register_text(function: types.FunctionType) -> None:
    """Put a generated function's text in the line cache, which anyone may have cleared."""
    name, text = function.__code__.co_filename, function.__globals__.get(_TEXT)
    if text is not None:
        # With no modification time, `linecache.checkcache` leaves the entry alone.
        linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)


def generated_digest(function: types.FunctionType) -> str | None:
    """A hash of a generated function's tree, or None for any other function.

    Its text would not do: `ast.unparse` spells some forms differently in each version of Python.
    """
    code = function.__code__
    if code.co_filename.startswith(_PREFIX) and code.co_qualname == code.co_name:
        return code.co_filename.removeprefix(_PREFIX).removesuffix(">")
    return None


def is_hidden(file: str, function: str) -> bool:
    """Whether it is a generated function with a private name. Errors leave those out."""
    return file.startswith(_PREFIX) and function.startswith("_")


def is_made_by_python(function: types.FunctionType) -> bool:
    """Whether a function is one of those written for a dataclass or a named tuple."""
    module = str(function.__globals__.get("__name__"))
    made = function.__code__.co_qualname.startswith("__create_fn__.")
    return made or (module.startswith("namedtuple_") and module not in sys.modules)


def _structure(item: Any) -> Any:
    """Empty fields are left out, since each version of Python adds some."""
    if isinstance(item, list):
        return [_structure(element) for element in item]
    if not isinstance(item, ast.AST):
        return item
    fields = [
        (field, _structure(value))
        for field, value in ast.iter_fields(item)
        if field != "ctx" and value is not None and value != []
    ]
    return type(item).__name__, fields
