"""Lays out a `CompileError`: the cause, the user's line, the calls that led there, a remedy."""

import linecache

from treadle.compiler.ir.nodes import Position
from treadle.errors import CompileError

_CALLERS_SHOWN = 5


def compile_error(cause: str, at: Position, remedy: str = "") -> CompileError:
    """The error for a fault at a position."""
    lines = [cause, f'  File "{at.file}", line {at.line}, in {at.function}', *_excerpt(at)]
    callers = []
    caller = at.caller
    while caller is not None:
        callers.append(f'  called from "{caller.file}", line {caller.line}, in {caller.function}')
        caller = caller.caller
    if len(callers) > _CALLERS_SHOWN:
        hidden = len(callers) - _CALLERS_SHOWN + 1
        callers[_CALLERS_SHOWN - 2 : -1] = [f"  ... through {hidden} more calls"]
    return CompileError("\n".join(filter(None, [*lines, *callers, remedy])))


def _excerpt(at: Position) -> list[str]:
    line = linecache.getline(at.file, at.line).rstrip()
    if not line:
        return []
    # The syntax tree counts columns in UTF-8 bytes.
    start, end = (
        len(line.encode()[:column].decode(errors="ignore")) for column in (at.column, at.end_column)
    )
    indent = len(line) - len(line.lstrip())
    start = max(start, indent)
    return [f"    {line[indent:]}", "    " + " " * (start - indent) + "^" * max(end - start, 1)]
