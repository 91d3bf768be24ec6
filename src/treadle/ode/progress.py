"""A progress bar, which appears only once a solve has proved to be long."""

import sys
import time
from typing import Any

_PATIENCE = 2.0


class Progress:
    """`wanted` is True, False, or None for a bar on long solves that someone is watching."""

    def __init__(self, total: int, wanted: bool | None) -> None:
        self._total, self._done, self._began = total, 0, time.perf_counter()
        self._bar: Any = None
        self._waiting = wanted is None
        if wanted and not self._open():
            raise ImportError("progress=True needs tqdm: pip install 'treadle[progress]'")

    def _open(self) -> bool:
        try:
            from tqdm.auto import tqdm
        except ImportError:
            return False
        self._bar = tqdm(
            total=self._total, initial=self._done, unit=" trajectories", unit_scale=True
        )
        return True

    def advance(self, count: int) -> None:
        self._done += count
        if self._bar is not None:
            self._bar.update(count)
        elif self._waiting and time.perf_counter() - self._began > _PATIENCE:
            self._waiting = False
            watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
            if watched and self._done < self._total:
                self._open()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
