"""The passes for a `tr.jit` function, which is host code and the kernels that it launches."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from treadle.capture.reads import Recorder
from treadle.compiler.frontend.entry import Lowered
from treadle.compiler.ir.functions import rewrite_callees
from treadle.compiler.ir.nodes import (
    Check,
    Constant,
    Effect,
    Kernel,
    Operand,
    Parameter,
    Region,
    Statement,
    Value,
    integer,
)
from treadle.compiler.ir.printer import show
from treadle.compiler.ir.traversal import has_loops, walk, with_regions
from treadle.compiler.ir.types import INT64
from treadle.compiler.job import NATIVE_SESSION, Geometry, Interface, Job, Sharing, Slot
from treadle.compiler.passes.addresses import on_heap
from treadle.compiler.passes.bounds_check_elimination import eliminate_bounds_checks
from treadle.compiler.passes.check_memory import check_memory
from treadle.compiler.passes.dce import eliminate_dead_code, eliminate_dead_statements
from treadle.compiler.passes.integers.legalise import legalise_integers
from treadle.compiler.passes.intervals import Interval
from treadle.compiler.passes.offloading import offload
from treadle.compiler.passes.parallel_regions import (
    Outlined,
    as_kernel,
    opening_of,
    outline_regions,
)
from treadle.compiler.passes.ranges import find_ranges
from treadle.compiler.passes.roots import add_roots, allocates
from treadle.compiler.passes.scratch import drop_dead_stores
from treadle.compiler.passes.simplify import simplify
from treadle.compiler.passes.small_launches import inline_small_launches
from treadle.compiler.passes.specialisation import Occasion, expected_numbers, typical_numbers
from treadle.compiler.pipeline import Backend, Emitted, HostBackend, optimise, run_passes, verified
from treadle.compiler.requests import (
    ALONE,
    BOUNDS,
    COLLECT,
    GATHER,
    HOLD,
    LAUNCH,
    OFFLOAD,
    PIN,
    REGISTERS,
    STENCIL,
    USERS,
    Offload,
    numbers_of,
)

_TYPICAL = {"extent": 1000, "stride": 8000}
_FEW = 16


def _typical(parameter: Parameter, is_stencil: bool) -> int | None:
    """What a launched kernel's number is taken to be near. A stencil's bounds tell its sizes."""
    low, high = parameter.bounds or (INT64.least, INT64.greatest)
    if not is_stencil or parameter.slot.part != "value" or low < -_FEW:
        return _TYPICAL.get(parameter.slot.part)
    return low if high <= _FEW else _TYPICAL["extent"] if high.bit_length() == 31 else None


def _sums_few(kernel: Kernel, region: Outlined, typical: Mapping[Operand, int]) -> bool:
    """Whether a gather's rows are too short for a vector, so that its sums should fill one."""
    is_short = typical.get(kernel.extents[-1], _FEW) < _FEW // 2
    return GATHER in region.traits and is_short and has_loops(walk(kernel.region))


def _with_effects(kernel: Kernel, change: Callable[[Effect], Sequence[Effect]]) -> Kernel:
    def changed(statement: Statement) -> Sequence[Statement]:
        return (
            change(statement)
            if isinstance(statement, Effect)
            else [with_regions(statement, rewrite)]
        )

    def rewrite(region: Region) -> Region:
        return Region([new for old in region.body for new in changed(old)], region.yields)

    return kernel._replace(region=rewrite(kernel.region))


class HostPipeline:
    """`job` and `backend` are those of the kernels."""

    def __init__(
        self,
        job: Job,
        backend: Backend,
        host_backend: HostBackend,
        host_job: Job,
        lowered: Lowered,
        recorder: Recorder,
    ) -> None:
        self._job, self._backend, self._lowered, self._recorder = job, backend, lowered, recorder
        self._host_job, self._host_backend = host_job, host_backend
        self.launched: list[Kernel] = []
        self._jobs: list[Job] = []
        self._numbers: dict[Hashable, int] = {}
        self._sites = 0

    def _legalised(self, kernel: Kernel) -> Kernel:
        return simplify(verified(legalise_integers(kernel, self._lowered.sites)))

    def optimised(self, occasion: Occasion | None) -> tuple[Kernel, Sharing]:
        """The host code. A launch has its iterations, its extents, and its kernel's parameters."""
        simd, values = self._backend.SIMD, self._recorder.values
        whole = rewrite_callees(self._lowered.kernel, lambda k: optimise(self._legalised(k), simd))
        host, outlined = outline_regions(drop_dead_stores(self._without_races(whole, occasion)))
        host = eliminate_dead_statements(self._legalised(host))
        if outlined:  # A test that is sure to pass may guard a launch, which then needs no kernel.
            host = run_passes(host, eliminate_bounds_checks, simplify, eliminate_dead_statements)
        if self._job.is_offloaded:
            own = [*(buffer.pointer for buffer in host.buffers), *on_heap(host)]
            host = verified(offload(host, outlined, own))
        elif (inlined := inline_small_launches(host, outlined)) is not host:
            host = self._legalised(inlined)
        expected = expected_numbers(host, occasion, values) if outlined else {}
        link = functools.partial(self._linked, host, outlined, find_ranges(host).defined, expected)
        host, sharing = self._apart(_with_effects(host, lambda effect: [link(effect)]), occasion)
        typical = typical_numbers(host, occasion, values)
        host = add_roots(_finished(self._host_backend, self._host_job, host, typical, 1))
        return verified(self._by_session(host) if self._job.is_offloaded else host), sharing

    def _without_races(self, host: Kernel, occasion: Occasion | None) -> Kernel:
        openings = filter(None, map(opening_of, walk(host.region)))
        if not any(USERS in str(opening.detail).split() for opening in openings):
            return host
        from treadle.compiler.passes.races.launches import Call, resolve_launches

        lowered, values = self._lowered, self._recorder.values
        assert lowered.host is not None
        requests, apart = [*lowered.host.requests], {*lowered.apart}

        def are_apart(*pair: int) -> bool:
            first, second = sorted(pair)
            if holds := occasion is not None and occasion.keeps_apart([(first, second)], values):
                apart.add((first, second))
            return holds

        def number(slot: Slot) -> int | None:
            return int(slot.number(values, ())) if occasion and slot.read >= 0 else None

        device = self._backend.SIMD, self._job.is_offloaded, not self._job.target.lacks("float64")
        call = Call(are_apart, number, self._legalised, *device)
        host = resolve_launches(host, call, lowered.sites, requests)
        code = lowered.host._replace(requests=tuple(requests))
        self._lowered = lowered._replace(host=code, apart=tuple(sorted(apart)))
        return host

    def _linked(
        self,
        host: Kernel,
        outlined: Sequence[Outlined],
        ranges: Mapping[Operand, Interval],
        expected: Mapping[Operand, Constant],
        launch: Effect,
    ) -> Effect:
        """Compile a launch's kernel, unless one like it has been."""
        if launch.operation != LAUNCH:
            return launch
        region = outlined[int(str(launch.detail))]
        kernel = eliminate_dead_code(self._legalised(as_kernel(host, region, launch, ranges)))
        given = [launch.arguments[parameter.slot.read] for parameter in kernel.parameters]
        kernel = _renumbered(kernel)
        failures = (s.failure for s in walk(kernel.region) if isinstance(s, Check))
        key = (show(kernel), *region.traits, *failures)
        if (number := self._numbers.setdefault(key, len(self.launched))) == len(self.launched):
            known = ((p.value, _typical(p, STENCIL in region.traits)) for p in kernel.parameters)
            typical: dict[Operand, int] = {value: n for value, n in known if n is not None}
            if {USERS, STENCIL} & {*region.traits}:
                pairs = zip(kernel.parameters, map(expected.get, given), strict=True)
                typical |= {p.value: int(n.value) for p, n in pairs if n and p.value.type == INT64}
            has_heap = allocates(kernel)
            is_alone = ALONE in region.traits or has_heap or _sums_few(kernel, region, typical)
            lanes = int(is_alone and self._backend.SIMD)
            self._jobs.append(self._job_for(kernel, region.traits))
            done = _finished(self._backend, self._jobs[-1], kernel, typical, lanes)
            self.launched.append(add_roots(done) if has_heap else done)
        used = (given[parameter.slot.read] for parameter in self.launched[number].parameters)
        head = launch.arguments[: 1 + len(kernel.indices)]
        return replace(launch, arguments=(*head, *used), detail=str(number))

    def _job_for(self, kernel: Kernel, traits: Sequence[str]) -> Job:
        """A launched kernel's own limit on registers comes before the function's."""
        group, options = kernel.group and kernel.group.shape, self._job.options
        registers, bounds = numbers_of(REGISTERS, traits), numbers_of(BOUNDS, traits)
        if registers or bounds:
            limits: Any = {REGISTERS: min(registers, default=None), BOUNDS: bounds or None}
            options = options._replace(**limits)
        return self._job._replace(
            geometry=Geometry(_rank_of(kernel), False, group), options=options
        )

    def _apart(self, host: Kernel, occasion: Occasion | None) -> tuple[Kernel, Sharing]:
        """The code may count on its arguments keeping apart, if they do so now."""
        lowered = self._lowered
        arrays = tuple(p.slot.read for p in host.parameters if p.slot.part == "pointer")
        pairs = {(a, b) for a in arrays if a in lowered.written for b in arrays if a != b}
        if occasion and occasion.keeps_apart(pairs, self._recorder.values):
            apart = tuple(sorted({*lowered.apart, *pairs}))
            return host._replace(restricted=True), Sharing(arrays, apart=apart)
        return host, Sharing(arrays, apart=lowered.apart)

    def _by_session(self, host: Kernel) -> Kernel:
        """What concerns the device's memory and kernels goes to the session."""
        session = Parameter(Value(INT64), NATIVE_SESSION, None, 1)

        pins = any(isinstance(s, Effect) and s.operation == PIN for s in walk(host.region))

        def redirected(effect: Effect) -> Sequence[Effect]:
            action = Offload.__members__.get(effect.operation.upper())
            if action is None:
                return [effect]
            head = [int(action)]
            if action is Offload.LAUNCH:
                head += self._sites, int(str(effect.detail))
                self._sites += 1
            words = (session.value, *map(integer, head), *effect.arguments)
            new = replace(effect, operation=OFFLOAD, arguments=words)
            if action is Offload.PIN:  # The host's collector takes over a block of either memory.
                given = Value(INT64), Value(INT64)
                taken = Effect((), HOLD, (*effect.arguments, *given), effect.at)
                return [effect, replace(new, results=given), taken]
            collects = pins and action in (Offload.ALLOCATE, Offload.COLLECT)
            return [*[Effect((), COLLECT, effect.arguments, effect.at)] * collects, new]

        return _with_effects(host, redirected)._replace(parameters=(*host.parameters, session))

    def emit(self, host: Kernel) -> tuple[Emitted, Sequence[str], dict[str, Any]]:
        """The host's module, those of an accelerator's kernels, and more of the `Interface`."""
        further: dict[str, Any] = {"host": self._lowered.host}
        if not self._job.is_offloaded:
            return (
                self._host_backend.emit_function(self._host_job, host, self.launched),
                (),
                further,
            )
        modules, described = [], []
        for kernel, job in zip(self.launched, self._jobs, strict=True):
            own = self._backend.emit(job, kernel, kernel.whole_groups, 0)
            slots = tuple(parameter.slot for parameter in kernel.parameters)
            launching = own.failures, False, own.entry, own.lanes, own.cost
            interface = Interface((), slots, (), (), (), *launching, order=own.order, tile=own.tile)
            modules.append(own.llvm)
            described.append((job.geometry, interface._replace(greedy=own.greedy)))
        further |= {"launched": tuple(described), "launch_sites": self._sites}
        return self._host_backend.emit_function(self._host_job, host, ()), modules, further


def _rank_of(kernel: Kernel) -> int:
    return sum(parameter.slot.part == "extent" for parameter in kernel.parameters)


def _finished(
    backend: Backend, job: Job, kernel: Kernel, typical: Mapping[Operand, int], lanes: int
) -> Kernel:
    schedule = functools.partial(backend.schedule, job, typical=typical, lanes=lanes, is_users=True)
    done = check_memory(optimise(kernel, backend.SIMD, schedule, True), job.geometry.group)
    return backend.own_passes(done, (), None)


def _renumbered(kernel: Kernel) -> Kernel:
    """Each slot's `read` becomes its own position, so that like kernels are written alike."""
    numbered = (p._replace(slot=p.slot._replace(read=n)) for n, p in enumerate(kernel.parameters))
    return kernel._replace(parameters=tuple(numbered))
