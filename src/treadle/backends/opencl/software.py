"""Prepares a kernel for a device without float64, where each such operation is a long routine."""

import os
import warnings
from collections.abc import Iterator
from typing import Any

from treadle.backends.opencl.demotion import demote_fast_floats
from treadle.backends.opencl.precomputing import can_precompute
from treadle.backends.opencl.routines import with_routines
from treadle.compiler.ir.loops import with_depths
from treadle.compiler.ir.nodes import (
    Call,
    Constant,
    Kernel,
    Let,
    Operand,
    Parameter,
    Position,
    Region,
)
from treadle.compiler.ir.operations import COSTLY
from treadle.compiler.ir.traversal import definitions, uses, with_regions
from treadle.compiler.ir.types import FLOAT64, POINTER
from treadle.compiler.job import Job, Slot
from treadle.compiler.passes.dce import eliminate_dead_statements
from treadle.compiler.pipeline import verified
from treadle.errors import warn_caller

_ARITHMETIC = frozenset({"add", "sub", "mul", "fma", "multiply_add", *COSTLY})
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep

_warned: set[tuple[str, int]] = set()


def without_float64(kernel: Kernel, job: Job) -> tuple[Kernel, list[list[Any]], list[int]]:
    """The kernel, with more parameters. Then the steps and outputs by which the host gets those."""
    if job.options.fastmath:
        kernel = verified(demote_fast_floats(kernel, _known_to_host(kernel)))
    kernel, steps, outputs = _precomputed(kernel)
    _warn(kernel)
    return verified(with_routines(kernel, job.target)), steps, outputs


def _known_to_host(kernel: Kernel) -> set[Operand]:
    """The values that follow from the launch's numbers alone."""
    known: set[Operand] = {
        p.value
        for p in kernel.parameters
        if p.value.type is not POINTER and p.slot.part != "copies"
    }
    for value, let in definitions(kernel.region).items():
        if can_precompute(let) and all(
            isinstance(a, Constant) or a in known for a in let.arguments
        ):
            known.add(value)
    return known


def _precomputed(kernel: Kernel) -> tuple[Kernel, list[list[Any]], list[int]]:
    """Leave to the host those of its values that involve float64."""
    known, lets = _known_to_host(kernel), definitions(kernel.region)
    moved = {
        value: None
        for value, let in lets.items()
        if value in known and any(each.type is FLOAT64 for each in (value, *let.arguments))
    }
    if not moved:
        return kernel, [], []

    def without(region: Region) -> Region:
        kept = (s for s in region.body if not (isinstance(s, Let) and s.result in moved))
        return Region([with_regions(s, without) for s in kept], region.yields)

    region = without(kernel.region)
    used = {*uses(region)}
    given = [lets[value].result for value in moved if value in used]
    needed = set[Operand](given)
    for let in reversed(lets.values()):
        needed.update(let.arguments if let.result in needed else ())
    steps: dict[Operand, list[Any]] = {
        p.value: ["word", p.value.type.name, position]
        for position, p in enumerate(kernel.parameters)
        if p.value in needed
    }
    numbers = {value: n for n, value in enumerate(steps)}
    for let in (let for let in lets.values() if let.result in needed):
        for each in let.arguments:
            if isinstance(each, Constant) and each not in steps:
                numbers[each], steps[each] = len(steps), ["number", each.type.name, each.value]
        numbers[let.result] = len(steps)
        steps[let.result] = [let.operation, let.result.type.name, *map(numbers.get, let.arguments)]
    more = (Parameter(value, Slot(-1, "value", 0, value.type.name), None, 1) for value in given)
    kernel = kernel._replace(region=region, parameters=(*kernel.parameters, *more))
    return eliminate_dead_statements(kernel), [*steps.values()], [numbers[v] for v in given]


def _costs(region: Region, depth: int = 0) -> Iterator[tuple[int, Position]]:
    """Each float64 operation, with the number of loops around it."""
    for s, loops in with_depths(region):
        if isinstance(s, Call):
            yield from _costs(s.function.region, depth + loops)
        elif isinstance(s, Let) and s.result.type is FLOAT64 and s.operation in _ARITHMETIC:
            yield depth + loops, s.at


def _warn(kernel: Kernel) -> None:
    """Name the user's line that probably pays most, unless it has been named."""
    places = []
    at: Position | None
    for depth, at in _costs(kernel.region):
        while at is not None and not (os.path.isabs(at.file) and not at.file.startswith(_PACKAGE)):
            at = at.caller
        places.append((at is not None, depth, at[:2] if at else ("", 0)))
    if not places or (place := max(places, key=lambda each: each[:2])[2]) in _warned:
        return
    _warned.add(place)
    message = (
        f"this {'line' if place[0] else 'call'} computes in float64, which this OpenCL device does "
        "slowly, in software. Use float32 arrays, and `np.float32(...)` or `fastmath=True` for "
        "Python floats."
    )
    if place[0]:
        warnings.warn_explicit(message, RuntimeWarning, *place)
    else:
        warn_caller(message, RuntimeWarning)
