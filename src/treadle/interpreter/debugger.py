"""Keeps a debugger out of the interpreter's frames, and carries it from thread to thread."""

import sys
from typing import Any

from treadle.interpreter import frames


class Debuggers:
    """The debuggers seen during one launch. Those built on `bdb` stop only in the user's code."""

    def __init__(self) -> None:
        self._confined: list[Any] = []
        self._trace: Any = None
        self.notice(sys.gettrace())

    def notice(self, trace: Any) -> None:
        """Take note of the running thread's trace function."""
        bdb, debugger = sys.modules.get("bdb"), getattr(trace, "__self__", None)
        if bdb is None or not isinstance(debugger, bdb.Bdb):
            return
        self._trace = trace
        if "stop_here" not in vars(debugger):
            stop_here = debugger.stop_here
            debugger.stop_here = lambda frame: frames.is_users(frame) and stop_here(frame)
            self._confined.append(debugger)

    def follow(self) -> None:
        """Trace this thread too, if a debugger was started in another."""
        if self._trace is not None and sys.gettrace() is None:
            for frame in frames.kernel_frames():
                frame.f_trace = self._trace
            sys.settrace(self._trace)

    def release(self) -> None:
        """Leave each debugger as it was found."""
        # One line, so that a debugger that is stepping does not stop in the middle of this.
        list(map(delattr, self._confined, ["stop_here"] * len(self._confined)))
