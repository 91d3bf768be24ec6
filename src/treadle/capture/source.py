"""Finds the syntax tree of a function, and proves that it is the code Python loaded."""

import contextlib
import importlib.util
import types

from treadle.capture import texts
from treadle.capture.code_table import CodeTable
from treadle.capture.fingerprints import is_versioned
from treadle.capture.generated import generated_digest, is_made_by_python, tree_of
from treadle.capture.matching import Definition as Definition
from treadle.capture.matching import NoSourceError as NoSourceError
from treadle.capture.matching import (
    ParsedText,
    definition_within,
    first_line,
    name_of,
    nested_code,
    parsed,
)
from treadle.tuples import NamedTuple


class Source(NamedTuple):
    """A function's tree, and where that is written. A reloader's code says otherwise."""

    definition: Definition
    file: str
    text: texts.Text

    @property
    def lines(self) -> range:
        return range(first_line(self.definition), (self.definition.end_lineno or 0) + 1)

    @property
    def digest(self) -> str:
        return texts.digest_of_lines(self.text, self.lines.start, len(self.lines))


SOURCES: CodeTable[Source] = CodeTable()


def source_of(function: types.FunctionType) -> Source:
    return SOURCES.get(function.__code__) or SOURCES.keep(function.__code__, _search(function))


def definition_of(function: types.FunctionType) -> Definition:
    """The `def` or `lambda` behind a function."""
    return source_of(function).definition


def _search(function: types.FunctionType) -> Source:
    if generated := tree_of(function):
        return Source(generated[0], function.__code__.co_filename, generated[1])
    code, trusted = function.__code__, is_versioned(function.__globals__.get("__name__"))
    first = ParsedText.starting_with if trusted else ParsedText.in_place
    for find in (first, ParsedText.moved, ParsedText.unparsed):
        for file, text in texts.behind(function):
            with contextlib.suppress(SyntaxError, ValueError):  # It is not Python, or not yet.
                if definition := find(parsed(text), code):
                    texts.keep(file, text)
                    return Source(definition, file, text)
    if code.co_filename.startswith("<") or not any(texts.versions(code.co_filename)):
        raise NoSourceError(
            f"the source of `{code.co_name}` is not available (it comes from {code.co_filename})",
            "Define it in a file or a notebook cell.",
        )
    raise NoSourceError(
        f"{code.co_filename} no longer holds the code that Python loaded for `{code.co_name}`",
        "Reload the module or restart Python. An import hook that rewrites code also causes this.",
    )


def note_rewriting(source: Source, rewritten: types.CodeType) -> None:
    """The interpreter has made this code of a source, and it means what that does."""
    for code in (rewritten, *nested_code(rewritten)):
        with contextlib.suppress(NoSourceError):
            if definition := definition_within(source.definition, code):
                SOURCES.keep(code, source._replace(definition=definition))


def start_of(code: types.CodeType) -> tuple[str, int]:
    """The file and the line from which places in a function are counted."""
    source = SOURCES.get(code)
    return (source.file, source.lines.start) if source else (code.co_filename, code.co_firstlineno)


def line_of(file: str, line: int, function: str = "") -> str:
    """A line as it was when Python loaded the function around it, or "" if that is not known."""
    around = [s for s in reversed(SOURCES.values()) if s.file == file and line in s.lines]
    named = [s for s in around if name_of(s.definition) == function]
    text = (named or around)[0].text if around else next(texts.versions(file), "")
    with contextlib.suppress(SyntaxError, UnicodeDecodeError, IndexError):
        decoded = text if isinstance(text, str) else importlib.util.decode_source(text)
        return decoded.split("\n")[line - 1].rstrip()
    return ""


def source_digest(function: types.FunctionType) -> str:
    """A hash of a function's text which, unlike one of its bytecode, suits every Python."""
    if digest := generated_digest(function):
        return digest
    code = function.__code__
    if is_made_by_python(function):  # Only its parameters are ever read.
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        return f"made with {code.co_argcount} of {' '.join(names)}"
    source = source_of(function)
    return " ".join((source.digest, str(source.definition.col_offset), *code.co_freevars))
