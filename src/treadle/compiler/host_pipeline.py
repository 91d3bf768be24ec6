"""The passes for a `tr.jit` function, which is host code and the kernels that it launches."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import replace

from treadle.capture.reads import Recorder
from treadle.compiler.frontend.entry import Lowered
from treadle.compiler.ir.functions import rewrite_callees
from treadle.compiler.ir.nodes import Check, Effect, Kernel, Operand, Region, Statement
from treadle.compiler.ir.printer import show
from treadle.compiler.ir.traversal import walk, with_regions
from treadle.compiler.job import Job, Sharing
from treadle.compiler.passes.check_memory import check_memory
from treadle.compiler.passes.dce import eliminate_dead_code, eliminate_dead_statements
from treadle.compiler.passes.integers.legalise import legalise_integers
from treadle.compiler.passes.parallel_regions import as_kernel, outline_regions
from treadle.compiler.passes.ranges import find_ranges
from treadle.compiler.passes.roots import add_roots
from treadle.compiler.passes.simplify import simplify
from treadle.compiler.passes.specialisation import Occasion, typical_numbers
from treadle.compiler.pipeline import Backend, optimise, verified
from treadle.compiler.requests import LAUNCH

# What a kernel's numbers are taken to be near. Of its other numbers nothing is assumed.
_TYPICAL = {"extent": 1000, "stride": 8000}


def optimised(
    job: Job, backend: Backend, lowered: Lowered, recorder: Recorder, occasion: Occasion | None
) -> tuple[Kernel, Sequence[Kernel], Sharing]:
    """A launch is then given its iterations, its extents, and its kernel's parameters."""

    def legalised(kernel: Kernel) -> Kernel:
        return simplify(verified(legalise_integers(kernel, lowered.sites)))

    def finished(kernel: Kernel, typical: dict[Operand, int], lanes: int) -> Kernel:
        schedule = functools.partial(
            backend.schedule, job, typical=typical, lanes=lanes, is_users=True
        )
        done = check_memory(optimise(kernel, backend.SIMD, schedule, True), None)
        return backend.own_passes(done, (), recorder)

    whole = rewrite_callees(lowered.kernel, lambda k: optimise(legalised(k), backend.SIMD))
    host, outlined = outline_regions(whole)
    host = eliminate_dead_statements(legalised(host))
    ranges = find_ranges(host).defined
    launched, numbers = list[Kernel](), dict[Hashable, int]()

    def linked(launch: Statement) -> Statement:
        if not (isinstance(launch, Effect) and launch.operation == LAUNCH):
            return with_regions(launch, rewrite)
        region = outlined[int(str(launch.detail))]
        kernel = eliminate_dead_code(legalised(as_kernel(host, region, launch, ranges)))
        given = [launch.arguments[parameter.slot.read] for parameter in kernel.parameters]
        kernel = _renumbered(kernel)
        failures = (s.failure for s in walk(kernel.region) if isinstance(s, Check))
        key = (show(kernel), *region.traits, *failures)
        if (number := numbers.setdefault(key, len(launched))) == len(launched):
            slots = ((p.value, p.slot) for p in kernel.parameters if p.slot.part in _TYPICAL)
            typical: dict[Operand, int] = {value: _TYPICAL[slot.part] for value, slot in slots}
            launched.append(finished(kernel, typical, int("alone" in region.traits)))
        used = (given[parameter.slot.read] for parameter in launched[number].parameters)
        head = launch.arguments[: 1 + len(kernel.indices)]
        return replace(launch, arguments=(*head, *used), detail=str(number))

    def rewrite(region: Region) -> Region:
        return Region([*map(linked, region.body)], region.yields)

    host, sharing = _apart(host._replace(region=rewrite(host.region)), lowered, recorder, occasion)
    host = finished(host, typical_numbers(host, occasion, recorder.values), 1)
    return verified(add_roots(host)), launched, sharing


def _renumbered(kernel: Kernel) -> Kernel:
    """Each slot's `read` becomes its own position, so that like kernels are written alike."""
    numbered = (p._replace(slot=p.slot._replace(read=n)) for n, p in enumerate(kernel.parameters))
    return kernel._replace(parameters=tuple(numbered))


def _apart(
    host: Kernel, lowered: Lowered, recorder: Recorder, occasion: Occasion | None
) -> tuple[Kernel, Sharing]:
    """The code may count on its arguments keeping apart, if they do so now."""
    arrays = tuple(p.slot.read for p in host.parameters if p.slot.part == "pointer")
    pairs = {(a, b) for a in arrays if a in lowered.written for b in arrays if a != b}
    if occasion and occasion.keeps_apart(pairs, recorder.values):
        apart = tuple(sorted({*lowered.apart, *pairs}))
        return host._replace(restricted=True), Sharing(arrays, apart=apart)
    return host, Sharing(arrays, apart=lowered.apart)
