"""Pins what users can reach, and requires its docstrings.

Signatures are read from the source, as an editor reads them, so they do not depend on how a version
of Python or NumPy prints a type.
"""

import ast
import functools
import importlib
import inspect
import sys
from pathlib import Path

from golden import assert_golden

MODULES = ("treadle", "treadle.cuda", "treadle.interp", "treadle.ode", "treadle.random")
# Only Treadle makes these, so their constructors may change.
MADE_FOR_USERS = {"treadle.Array", "treadle.Event", "treadle.Kernel", "Bound", "Launch"}
DOCUMENTED_BY_PYTHON = "documented by Python"


@functools.cache
def tree_of(module):
    return ast.parse(Path(sys.modules[module].__file__).read_text(encoding="utf-8"))


@functools.cache
def definitions(thing):
    """The module that defines a class or a function, and its nodes there, overloads first."""
    for module in [name for name in sys.modules if name.partition(".")[0] == "treadle"]:
        if vars(sys.modules[module]).get(thing.__name__) is thing:
            body = tree_of(module).body
            body = [*body, *(inner for node in body for inner in getattr(node, "orelse", ()))]
            nodes = [node for node in body if getattr(node, "name", None) == thing.__name__]
            if nodes:
                return module, nodes
    return None


def signature(node):
    assert node.returns, f"`{node.name}` needs types"
    if any(ast.unparse(decorator) == "property" for decorator in node.decorator_list):
        return f": {ast.unparse(node.returns)}"
    return f"({ast.unparse(node.args)}) -> {ast.unparse(node.returns)}"


def members(node):
    """The name, the description, the docstring and the type's node, of all that a class defines."""
    for statement, following in zip(node.body, [*node.body[1:], None]):
        match following:
            case ast.Expr(ast.Constant(str() as doc)):
                pass
            case _:
                doc = None
        match statement:
            case ast.FunctionDef(name):
                yield name, signature(statement), ast.get_docstring(statement), statement.returns
            case ast.AnnAssign(ast.Name("_")):
                yield "*", "", DOCUMENTED_BY_PYTHON, None  # The later fields are keywords.
            case ast.AnnAssign(ast.Name(name), annotation):
                yield name, ast.unparse(statement).removeprefix(name), doc, annotation
            case ast.Assign(targets):
                for target in ast.walk(ast.Tuple(targets)):
                    if isinstance(target, ast.Name):
                        yield target.id, "", doc, None
    for inner in ast.walk(node):  # Attributes that methods set, and that may be undeclared.
        match inner:
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name, "", None, None


def is_public(name):
    special = name.startswith("__") and name not in ("__module__", "__slots__", "__post_init__")
    return special or not name.startswith("_")


@functools.cache
def surface():
    """A line and a docstring for each public name, and for the classes that those give out."""
    pending = []
    for name in MODULES:
        module = importlib.import_module(name)
        pending += [(f"{name}.{each}", getattr(module, each)) for each in module.__all__]
    seen, lines = {thing for _, thing in pending}, []

    def follow(module, annotation):
        for node in ast.walk(annotation) if annotation else ():
            thing = vars(sys.modules[module]).get(getattr(node, "id", None))
            if inspect.isclass(thing) and thing not in seen and definitions(thing):
                seen.add(thing)
                pending.append((thing.__name__, thing))

    for title, thing in pending:
        module, nodes = definitions(thing)
        doc = ast.get_docstring(nodes[-1])
        if not inspect.isclass(thing):
            lines += [(title + signature(node), doc) for node in nodes]
            follow(module, nodes[-1].returns)
            continue
        ours = [cls for cls in thing.__mro__ if definitions(cls)]
        base = next(cls for cls in thing.__mro__ if cls not in ours)
        lines.append((f"class {title}({base.__name__})", doc))
        known = {"__init__"} if title in MADE_FOR_USERS else set()
        for module, (node,) in map(definitions, ours):
            for name, text, doc, annotation in members(node):
                if is_public(name) and name not in known:
                    known.add(name)
                    plain = name.startswith("__") and name != "__call__"
                    lines.append((f"    {name}{text}", DOCUMENTED_BY_PYTHON if plain else doc))
                    follow(module, annotation)
    return lines


def test_the_public_names_and_signatures_are_pinned():
    assert_golden("public_names.txt", "\n".join(line for line, _ in surface()))


def test_every_public_name_has_a_docstring():
    assert [line for line, doc in surface() if not doc] == []


def test_completion_offers_only_public_names():
    for name in MODULES:
        module = importlib.import_module(name)
        libraries = {each.rpartition(".")[2] for each in MODULES[1:] if name == "treadle"}
        assert set(dir(module)) - {"__version__"} == {*module.__all__, *libraries}
        assert all(hasattr(module, each) for each in dir(module))
