"""Finds the syntax tree of a function, and proves that it is the code Python loaded."""

import __future__

import ast
import contextlib
import copy
import functools
import hashlib
import linecache
import sys
import types
import warnings
from collections.abc import Iterator
from typing import TypeAlias

from treadle.capture.fingerprints import code_digest, is_versioned
from treadle.capture.generated import generated_digest, register_text

Definition: TypeAlias = ast.FunctionDef | ast.Lambda


class NoSourceError(Exception):
    """A function's source cannot be had. The arguments are the cause and a remedy."""


def definition_of(function: types.FunctionType, rewritten: bool = False) -> Definition:
    """The `def` or `lambda` behind `function`, which the interpreter may have `rewritten`."""
    code, namespace = function.__code__, function.__globals__
    register_text(function)
    text = ""
    for _ in range(2):
        text = "".join(linecache.getlines(code.co_filename, namespace))
        found = _find(text, function, rewritten) if text else None
        if found is not None:
            return found
        # The line cache may hold an older text than the one a reloaded module came from.
        entry = linecache.cache.get(code.co_filename)
        if entry is None or len(entry) != 4 or entry[1] is None:
            break
        del linecache.cache[code.co_filename]
    # Python 3.13 may keep the text of `python -c` under the name that `exec` gives to all code.
    if not text or code.co_filename == "<string>":
        from treadle.capture.notebooks import timed_texts

        for candidate in timed_texts(code.co_filename):
            with contextlib.suppress(NoSourceError):  # Another cell's lambdas may be in the way.
                if found := _find(candidate, function, False):
                    return found
        raise NoSourceError(
            f"the source of `{code.co_name}` is not available (it comes from {code.co_filename})",
            "Define it in a file or a notebook cell.",
        )
    raise NoSourceError(
        f"{code.co_filename} no longer holds the code that Python loaded for `{code.co_name}`",
        "Reload the module or restart Python. An import hook that rewrites code also causes this.",
    )


def source_digest(function: types.FunctionType) -> str:
    """A hash of a function's text which, unlike one of its bytecode, suits every Python."""
    if digest := generated_digest(function):
        return digest
    code = function.__code__
    if code.co_filename == "<string>" and code.co_name in ("__init__", "<lambda>", "__new__"):
        # Python made it for a dataclass or a named tuple. Only its parameters are ever read.
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        return f"made with {code.co_argcount} of {' '.join(names)}"
    node = definition_of(function)
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 : node.end_lineno]
    text = "\n".join(line.rstrip("\r\n") for line in lines)
    return hashlib.blake2b(
        repr((text, node.col_offset, code.co_freevars)).encode(), digest_size=16
    ).hexdigest()


class _File:
    """A parsed source text, with its functions by first line and name."""

    def __init__(self, text: str) -> None:
        self.tree = ast.parse(text)
        self.definitions: dict[tuple[int, str], list[tuple[Definition, ast.stmt]]] = {}
        self._indexed: set[ast.stmt] = set()
        self._digests: dict[tuple[ast.stmt | None, int, bool], set[tuple[int, str]]] = {}

    def candidates(self, code: types.CodeType) -> list[tuple[Definition, ast.stmt]]:
        """The definitions that start where `code` does, each with its top-level statement."""
        for statement in self.tree.body:
            holds = _first_line(statement) <= code.co_firstlineno <= (statement.end_lineno or 0)
            if holds and statement not in self._indexed:
                for node in ast.walk(statement):
                    if isinstance(node, Definition):
                        key = (_first_line(node), getattr(node, "name", "<lambda>"))
                        self.definitions.setdefault(key, []).append((node, statement))
                self._indexed.add(statement)
        return self.definitions.get((code.co_firstlineno, code.co_name), [])

    def compiles_to(self, code: types.CodeType, part: ast.stmt | None, by_pytest: bool) -> bool:
        """Whether compiling the file, or one statement of it, gives `code` among the rest."""
        flags = code.co_flags & __future__.annotations.compiler_flag
        key = (part, flags, by_pytest)
        if key not in self._digests:
            tree = self.tree if part is None else ast.Module([part], [])
            if by_pytest:
                tree = copy.deepcopy(tree)
                sys.modules["_pytest.assertion.rewrite"].rewrite_asserts(
                    tree, "".join(linecache.getlines(code.co_filename)).encode()
                )
            flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            module = compile(tree, code.co_filename, "exec", flags, dont_inherit=True)
            self._digests[key] = {(c.co_firstlineno, _identity(c)) for c in _nested(module)}
        return (code.co_firstlineno, _identity(code)) in self._digests[key]


def _identity(code: types.CodeType) -> str:
    """Lambdas are told apart by their columns, so those must not have moved either."""
    columns = list(code.co_positions()) if code.co_name == "<lambda>" else ""
    return f"{code_digest(code)}{columns}"


def _first_line(node: ast.stmt | ast.Lambda) -> int:
    decorators = getattr(node, "decorator_list", None)
    return int(decorators[0].lineno) if decorators else node.lineno


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield constant
            yield from _nested(constant)


_parse = functools.lru_cache(maxsize=32)(_File)


def _find(text: str, function: types.FunctionType, rewritten: bool) -> Definition | None:
    code = function.__code__
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python has already shown this file's warnings.
        try:
            file = _parse(text)
            candidates = file.candidates(code)
            if not candidates:
                return None
            node, statement = _by_columns(candidates, code)
            if rewritten or is_versioned(function.__globals__.get("__name__")):
                return node
            by_pytest = any("@pytest_ar" in c.co_names for c in (code, *_nested(code)))
            # A notebook compiles each statement alone, which changes the bytecode slightly.
            loaded = any(file.compiles_to(code, part, by_pytest) for part in (None, statement))
        except (SyntaxError, ValueError):
            return None
    return node if loaded else None


def _by_columns(
    candidates: list[tuple[Definition, ast.stmt]], code: types.CodeType
) -> tuple[Definition, ast.stmt]:
    """Among lambdas on one line, the innermost whose body holds all of the code's positions."""
    if len(candidates) == 1:
        return candidates[0]
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]
    for node, statement in reversed(candidates):  # `ast.walk` lists outer nodes first.
        if isinstance(node, ast.Lambda) and spans:
            start = (node.body.lineno, node.body.col_offset)
            end = (node.body.end_lineno or 0, node.body.end_col_offset or 0)
            if all(start <= first and last <= end for first, last in spans):
                return node, statement
        elif isinstance(node, ast.Lambda):  # One that returns a constant may have no positions.
            alone = next(_nested(compile(ast.Expression(node), "", "eval", dont_inherit=True)))
            # The interpreter marks its code with one more constant.
            unmarked = code.replace(co_consts=code.co_consts[: len(alone.co_consts)])
            if code_digest(alone) == code_digest(unmarked):
                return node, statement
    raise NoSourceError(
        f"line {code.co_firstlineno} of {code.co_filename} has lambdas that cannot be told apart",
        "Put each lambda on a line of its own.",
    )
