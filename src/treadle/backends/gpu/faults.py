"""Turns the records that a GPU's kernels fill in into exceptions and printed lines."""

import collections
import itertools
import warnings
from collections.abc import Callable, Sequence

from treadle.compiler.job import PRINTED_LINES
from treadle.runtime.program import Site


class Reporters:
    """The kernels that may report to one GPU, by number."""

    def __init__(self) -> None:
        self._reporters: dict[int, Callable[[int], Site]] = {}
        self._retired: collections.deque[int] = collections.deque()
        self._numbers = itertools.count(1)

    def enrol(self, site: Callable[[int], Site]) -> int:
        """A number under which a kernel can report its failures."""
        number = next(self._numbers)
        self._reporters[number] = site
        return number

    def retire(self, number: int) -> None:
        """Forget a number, once the launches that carry it have finished."""
        self._retired.append(number)

    def retired(self) -> int:
        return len(self._retired)

    def forget(self, finished: int) -> None:
        """So many had been retired when the host last began to wait."""
        for _ in range(finished):
            del self._reporters[self._retired.popleft()]

    def error(self, record: Sequence[int]) -> BaseException:
        number, *payload, kernel = record
        return self._reporters[kernel](number).error(payload)

    def print(self, records: Sequence[Sequence[int]], count: int) -> None:
        """`count` lines were printed, of which these were kept."""
        lines = (self._reporters[kernel](n).text(payload) for n, *payload, kernel in records)
        print("".join(lines), end="")
        if count > PRINTED_LINES:
            warnings.warn(
                f"{count - PRINTED_LINES:,} printed lines were dropped: a GPU holds "
                f"{PRINTED_LINES:,} between synchronisations",
                RuntimeWarning,
                stacklevel=2,
            )
