"""Lays out a `CompileError`: the cause, the user's line, the calls that led there, a remedy."""

import os

from treadle.capture.generated import is_hidden
from treadle.capture.notebooks import cell_name
from treadle.capture.source import line_of
from treadle.compiler.ir.nodes import Position
from treadle.errors import CompileError, ErrorCode, coded_error

_CALLERS_SHOWN = 5
_STANDARD = os.path.dirname(os.__file__) + os.sep
_TREADLE = os.path.dirname(os.path.dirname(__file__)) + os.sep

_BEFOREHAND = "Work that out before the launch, and pass the arrays or numbers."
_INSTEAD: dict[tuple[str, ...], str] = {
    ("scipy", "integrate"): "For a differential equation, use `treadle.ode`.",
    ("scipy", "interpolate"): "Build it beforehand and pass it in, or use `treadle.interp`.",
}


def compile_error(
    cause: str, at: Position, remedy: str = "", code: ErrorCode = ErrorCode.UNSUPPORTED
) -> CompileError:
    """The error for a fault at a position."""
    chain = [at]
    while chain[-1].caller is not None:
        chain.append(chain[-1].caller)
    own = next((n for n, position in enumerate(chain) if not _is_installed(position.file)), 0)
    if own and not any(position.file.startswith(_TREADLE) for position in chain[:own]):
        # The user cannot mend another library's source, so the error points at the way into it.
        entered, chain = chain[own - 1], chain[own:]
        within = entered.file.rpartition("-packages" + os.sep)[2].removeprefix(_STANDARD)
        package = within.partition(os.sep)[0]
        cause += f" (within `{entered.function}` of {package.removesuffix('.py')})"
        advice = _INSTEAD.get(tuple(within.split(os.sep)[:2]), _BEFOREHAND)
        remedy = (
            f"Your call at {_place(chain[0])} goes into an installed package, which may not be "
            f"written for kernels. {advice}"
        )
    chain = [position for position in chain if not is_hidden(position.file, position.function)]
    lines = [cause, f"  {_place(chain[0], 'File ')}", *_excerpt(chain[0])] if chain else [cause]
    callers = [f"  called from {_place(caller)}" for caller in chain[1:]]
    if len(callers) > _CALLERS_SHOWN:
        hidden = len(callers) - _CALLERS_SHOWN + 1
        callers[_CALLERS_SHOWN - 2 : -1] = [f"  ... through {hidden} more calls"]
    return coded_error("\n".join(filter(None, [*lines, *callers, remedy])), code)


def _is_installed(file: str) -> bool:
    return "-packages" in file or file.startswith((_STANDARD, "<frozen "))


def _place(at: Position, label: str = "") -> str:
    source = cell_name(at.file) or f'{label}"{at.file}"'
    return f"{source}, line {at.line}, in {at.function}"


def _excerpt(at: Position) -> list[str]:
    line = line_of(at.file, at.line, at.function)
    if not line:
        return []
    # The syntax tree counts columns in UTF-8 bytes.
    start, end = (
        len(line.encode()[:column].decode(errors="ignore")) for column in (at.column, at.end_column)
    )
    indent = len(line) - len(line.lstrip())
    start = max(start, indent)
    return [f"    {line[indent:]}", "    " + " " * (start - indent) + "^" * max(end - start, 1)]
