"""Tells the user's frames from the interpreter's own, and says where they are."""

import sys
import types
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from treadle.capture.code_table import CodeTable
from treadle.capture.fingerprints import is_versioned
from treadle.capture.source import line_of

# The last constant of every rewritten code object.
MARK = object()
_POSITIONS: CodeTable[list[Any]] = CodeTable()


class Place(NamedTuple):
    """A line of source."""

    file: str
    line: int
    function: str

    def __str__(self) -> str:
        text = line_of(self.file, self.line, self.function).strip()
        return f'  File "{self.file}", line {self.line}, in {self.function}\n    {text}'


def is_rewritten(code: types.CodeType) -> bool:
    return bool(code.co_consts) and code.co_consts[-1] is MARK


def is_users(frame: types.FrameType) -> bool:
    """Whether a frame runs a kernel or a helper, other than Treadle's own helpers."""
    return is_rewritten(frame.f_code) and not is_versioned(frame.f_globals.get("__name__"))


def kernel_frames() -> Iterator[types.FrameType]:
    """This thread's frames that run rewritten code, innermost first."""
    frame: types.FrameType | None = sys._getframe(1)
    while frame is not None:
        if is_rewritten(frame.f_code):
            yield frame
        frame = frame.f_back


def located(error: Exception) -> Exception:
    """Mark an error whose text says where it arose, so that no note says so again."""
    vars(error)["_is_located"] = True
    return error


def is_located(error: Exception) -> bool:
    return "_is_located" in vars(error)


def here() -> Place:
    """The line that the running item is at."""
    frame = next(kernel_frames())
    return Place(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def spans() -> Counter[tuple[Any, ...]]:
    """The file, and the start and end, of what each of the running item's frames is evaluating."""
    found = Counter[tuple[Any, ...]]()
    for frame in kernel_frames():
        code = frame.f_code
        positions = _POSITIONS.get(code) or _POSITIONS.keep(code, list(code.co_positions()))
        line, end_line, column, end_column = (part or 0 for part in positions[frame.f_lasti // 2])
        found[code.co_filename, line, column, end_line, end_column] += 1
    return found


def call_path() -> tuple[tuple[int, int], ...]:
    """Identifies the current call as the compiler would, which inlines every helper."""
    return tuple((id(frame.f_code), frame.f_lasti) for frame in kernel_frames())


def users_part(traceback: types.TracebackType | None) -> types.TracebackType | None:
    """A traceback without the interpreter's frames, so that a post-mortem starts in the kernel."""
    entries = []
    while traceback is not None:
        entries += [traceback] * is_users(traceback.tb_frame)
        traceback = traceback.tb_next
    for entry in reversed(entries):
        traceback = types.TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback
