"""Finds where the user's functions jump or bend, in the kernel language.

The compiler shows each *switch* in them: a comparison, a rounding or a corner of a table. Those
that depend on time alone are found ahead of a step, which ends there. Sensitivities also need those
that depend on the state, which are found along dense output.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from treadle.language.switches import Outline, outline, switches
from treadle.ode import sampling
from treadle.ode.tables import pieces

# The most states whose rates are worth writing out.
_SHORT = 32


class Reading(NamedTuple):
    """Vectors with an element for each switch, as in `language/switches.py`."""

    outcomes: Any
    margins: Any
    noise: Any
    smooth: Any


def outlines(system: Any) -> Any:
    """That in time alone, and that by the state, which only sensitivities need."""
    is_sensitive = system.model.by_p + system.model.by_y0 > 0
    by_state = Switches(system, True).outline() if is_sensitive else None
    return Switches(system, False).outline(), by_state


class Switches:
    """Those of `f` if `by_state`, and otherwise those of `f` and the conditions in time alone."""

    def __init__(self, system: Any, by_state: bool) -> None:
        self.system, self.by_state = system, by_state

    def _tables(self, table: Any, *coordinates: Any) -> Any:
        return pieces(self.system.model.table_stops, self.by_state, table, coordinates)

    def _visit(self, t: Any, y: Any, p: Any) -> Any:
        system = self.system
        system.derivatives(t, y, p)
        if not self.by_state:
            for root in system.model.roots:
                system.value(root.condition, t, y, p)
        return ()

    def outline(self) -> Any:
        model = self.system.model
        point = model.clock(0), np.zeros(model.size, model.real), self.system.p
        return Outline(*outline(self._visit, point, self.by_state, self._tables))

    def _rate(self, t: Any, y: Any, p: Any) -> Any:
        return tuple(self.system.derivatives(t, y, p))

    def with_rate(self, t: Any, y: Any, p: Any) -> Any:
        """The right side, the outcomes and the margins, from one evaluation if it is short."""
        if len(y) > _SHORT:
            rates = self.system.derivatives(t, y, p)
            _, outcomes, margins, _, _ = switches(self._visit, (t, y, p), True, self._tables)
        else:
            rates, outcomes, margins, _, _ = switches(self._rate, (t, y, p), True, self._tables)
        return np.array(rates), np.array(outcomes), np.array(margins, self.system.model.real)

    def _read(self, t: Any, y: Any) -> Reading:
        point, real = (t, y, self.system.p), self.system.model.real
        _, outcomes, margins, noise, smooth = switches(
            self._visit, point, self.by_state, self._tables
        )
        floats = np.array(margins, real), np.array(noise, real)
        return Reading(np.array(outcomes), *floats, np.array(smooth))

    def first(self, path: Any, clocks: Any, stride: Any, h: Any) -> Any:
        """Look along `path(clock)`, a time and a state, for the first switch.

        `clocks` are where to begin, how far it must look, and how far it may. It gives how far the
        way is clear, or NaN if that takes too long; the next clock if a switch lies between the
        two, or else infinity; and the next stride.
        """
        model, (low, needed, limit) = self.system.model, clocks

        def read(clock: Any) -> Reading:
            return self._read(*path(clock))

        beyond, a = model.clock(math.inf), read(low)
        stride = stride if stride > 0 else h / 16
        for _ in range(sampling.allowance(model)):
            if low >= min(needed, limit):
                return low, beyond, stride
            least = sampling.shortest(model, low, h)
            high = min(low + max(stride, least), limit)
            middle = sampling.inner(low, high)
            m = b = a
            for n in range(2):  # In a loop, the functions are compiled once.
                m, b = b, read(high if n else middle)
            # A bracket holds the first change of an index, but perhaps a later one of a sign.
            watched = a.smooth | (beyond == math.inf)
            is_long = high - low > 1024 * np.finfo(model.clock).eps * abs(low)
            early, late = (watched & _changed(a, each, is_long) for each in (m, b))
            if early.any() or late.any():
                part = (early, low, middle, a, m) if early.any() else (late, middle, high, m, b)
                limit, beyond = _bracket(read, *part)
                needed = limit
                continue
            samples = a.margins, m.margins, b.margins
            rough = sampling.roughness((low, middle, high), samples, a.noise + b.noise)
            worst = np.where(a.smooth, rough, 0).max()
            stands = worst <= 1 or stride <= least
            stride = sampling.next_stride(stride, high - low, worst)
            if stands:
                low, a = high, b
        return model.clock(math.nan), beyond, stride


def _changed(a: Reading, b: Reading, is_long: Any) -> Any:
    """Two numbers that stay equal to within rounding may change places at random."""
    level = (np.abs(a.margins) <= a.noise) & (np.abs(b.margins) <= b.noise)
    return (a.outcomes != b.outcomes) & ~(level & a.smooth & is_long)


def _bracket(read: Any, changed: Any, low: Any, high: Any, first: Reading, last: Reading) -> Any:
    """Neighbouring clocks, of which only the second has a different outcome."""

    def probe(reading: Reading) -> Any:
        margins = np.where(changed, reading.margins, math.inf)
        nearest = margins[np.abs(margins).argmin()]
        return (changed & (reading.outcomes != first.outcomes)).any(), nearest

    ends = probe(first)[1], probe(last)[1]
    return sampling.narrowed(lambda clock: probe(read(clock)), low, high, *ends, 1)
