"""Gives an interpreted launch the compiler's rules for accumulations and overlapping arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from treadle.capture.arrays import DeviceArray
from treadle.capture.reads import Recorder
from treadle.compiler.compilation import without_races
from treadle.compiler.frontend.entry import Lowered
from treadle.debug.state import InterpretedLaunch
from treadle.errors import RaceError
from treadle.runtime.race_checks import Occasion, RaceChecker


def share_as_compiled(
    launch: InterpretedLaunch, lowered: Lowered, recorder: Recorder, arguments: Sequence[Any]
) -> tuple[Any, ...]:
    """The arguments to run with. A refusal is kept back, as running may show the race better."""
    values, written, names = recorder.values, lowered.written, launch.names

    def on_host(read: int) -> Any:
        value = values[read]
        return launch.mirrors.on_host(value) if isinstance(value, DeviceArray) else value

    _, sharing, excuses = without_races(lowered, recorder, names, Occasion(launch.extents), False)
    for file, line, read, excuse in excuses:
        array = None if read < 0 else on_host(read)
        launch.excuses.setdefault((file, line), []).append((array, excuse))
    screen = RaceChecker(sharing, recorder.reads, written, launch.job.geometry)
    screen.refuse_broadcasts(values, launch.extents, names)
    try:
        copied = screen.inputs_to_copy(values, launch.extents, names)
    except RaceError as refusal:
        launch.refusal, copied = refusal, frozenset()
    roots = [None, *arguments]  # Root n is read n.
    for read in copied:
        copy, twins = np.array(on_host(read)), [n for n in written if values[n] is values[read]]
        if read < len(roots):
            roots[read] = copy
        elif all(twin < len(roots) for twin in twins):
            launch.placeholders[id(values[read])] = (values[read], copy)
            for twin in twins:
                roots[twin] = on_host(twin)[...]
    return tuple(roots[1:])
