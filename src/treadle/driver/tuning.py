"""Autotuning: times a launch with each number of lanes or shape of group, to keep the best."""

import itertools
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from treadle.driver import placement
from treadle.driver.specialise import Request, Specialisations, remember
from treadle.driver.statistics import COUNTS
from treadle.runtime.cache import kernels
from treadle.runtime.devices import Device, synchronize
from treadle.runtime.duplicates import Duplicates
from treadle.runtime.native import toolchain
from treadle.runtime.program import Program
from treadle.runtime.targets import backend_for
from treadle.tuples import NamedTuple

if TYPE_CHECKING:
    from treadle.compiler.compilation import Compiled

_LEAST_ROUNDS, _MOST_ROUNDS, _PATIENCE_SECONDS = 5, 200, 0.5
# After two rounds, a candidate that takes this many times the best time is given up.
_HOPELESS = 2
# Another candidate must take less than this much of the default's time, or noise would choose.
_MARGIN = 0.97


class _Candidate(NamedTuple):
    entry: kernels.Entry
    program: Program
    seconds: list[float]


def tune(
    variants: Specialisations, request: Request, extents: tuple[int, ...], stream: object
) -> tuple[int | None, tuple[int, ...] | None, float, float]:
    """Put the fastest candidate in `variants` and on disk. Returns the fields of a `Tuning`."""
    program, values = variants.resolve(request)
    name = request.names[0]
    if program.prints:
        raise ValueError(f"`{name}` prints, so it cannot be run again and again to tune it")
    if 0 in extents:
        raise ValueError(f"`{name}` cannot be tuned over the empty range {extents}")
    toolchain.permit_compiling(f"`{name}`", "tuning compiles it in several ways")
    device = placement.device_for(program.interface, values, request.names)
    if request.occasion and not program.interface.sharing.assumptions:  # Serve the same sizes.
        request = request._replace(occasion=request.occasion._replace(specialises=False))
    compiled = request.compile(device.target, request.history.changing)
    candidates = list(_candidates(request, compiled, device, extents))
    duplicates = Duplicates.of_outputs(compiled.interface, compiled.values, device)
    _race(candidates, duplicates, extents, stream, request.names)
    default, best = candidates[0], min(candidates, key=lambda each: min(each.seconds))
    if min(best.seconds) > _MARGIN * min(default.seconds):
        best = default
    variants.replace(program, best.program)
    remember(request, device, best.entry)
    lanes = best.entry.interface.lanes if device.description.is_host else None
    return lanes, best.program.group_for(extents), min(best.seconds), min(default.seconds)


def _candidates(
    request: Request, default: "Compiled", device: Device, extents: tuple[int, ...]
) -> Iterator[_Candidate]:
    """The default first, and then each that would run differently."""
    job, backend = request.job(device.target), backend_for(device.target)
    others = (
        request.compile(device.target, request.history.changing, lanes=lanes)
        for lanes in backend.choices(job, default.kernel)
        if lanes != default.interface.lanes
    )
    shaped = request.geometry.group is None and len(extents) > 1
    seen = set()
    for compiled in (default, *others):
        if compiled.interface.reads != default.interface.reads:
            raise RuntimeError(f"something that `{request.names[0]}` uses changed during tuning")
        code = device.assemble(backend.generate(job, compiled.llvm, False))
        COUNTS["compiled"] += 1
        for across in (0, *(device.description.group_widths if shaped else ())):
            entry = kernels.Entry(compiled.interface._replace(across=across), code)
            program = device.load(request.names[0], request.geometry, *entry)
            way = (entry.interface.lanes, program.group_for(extents))
            if way not in seen:
                seen.add(way)
                yield _Candidate(entry, program, [])


def _race(
    candidates: list[_Candidate],
    duplicates: Duplicates,
    extents: tuple[int, ...],
    stream: object,
    names: list[str],
) -> None:
    """Each run starts from the user's data, as the kernel may depend on what it overwrites."""
    deadline = time.perf_counter() + _PATIENCE_SECONDS
    for rounds in itertools.count(1):
        for _, program, seconds in candidates:
            duplicates.refill()
            synchronize()
            start = time.perf_counter()
            program.launch(list(duplicates.values), extents, stream, names)
            synchronize()
            seconds.append(time.perf_counter() - start)
        if rounds == _MOST_ROUNDS or (rounds >= _LEAST_ROUNDS and time.perf_counter() > deadline):
            return
        if rounds >= 2:
            bar = _HOPELESS * min(min(each.seconds) for each in candidates)
            candidates = [each for each in candidates if min(each.seconds) <= bar]
