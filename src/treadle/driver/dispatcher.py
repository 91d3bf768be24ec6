"""The slow path of a launch: all that happens, in Python, when the inline cache misses."""

import functools
import math
import os
import struct
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from treadle.capture.adapters import adapted
from treadle.capture.arrays import ARRAYS, NARROW_LIMIT, Tracked, Unusable
from treadle.capture.fingerprints import is_versioned, needs_converting
from treadle.capture.generated import generated_digest
from treadle.compiler.job import STARTS, STEPS, Geometry, Interface, Options
from treadle.driver import following, placement
from treadle.driver.binding import Signature
from treadle.driver.specialise import Request, Specialisations
from treadle.errors import (
    CompileError,
    FollowedError,
    needs_range,
    needs_whole_groups,
    reduces_number,
)
from treadle.hooks import FRAMEWORKS
from treadle.interrupts import interruptible
from treadle.runtime.devices import host
from treadle.runtime.native import toolchain
from treadle.runtime.native.processors import host_target
from treadle.runtime.program import Program
from treadle.runtime.race_checks import Occasion, RaceChecker
from treadle.runtime.targets import generate, parse_target
from treadle.tuples import NamedTuple

if TYPE_CHECKING:
    from treadle.runtime.stubs.assembler import Stub

_STUBS_KEPT = 16
# Making a stub costs about as much as this many launches through Python.
_STUB_COST = 16


class Compilation(NamedTuple):
    """A compiled kernel as text."""

    ir: str
    """Treadle's typed IR, after its passes."""
    llvm: str
    """LLVM IR, before LLVM's own passes."""
    asm: str
    """PTX for a GPU, or native assembly."""


class Tuning(NamedTuple):
    """What `tune` chose."""

    lanes: int | None
    """The items in a CPU's vector, or None on a GPU."""
    group: tuple[int, ...] | None
    """The shape of the groups. On a CPU it is None unless the launch gave one."""
    seconds: float
    """The least time that the chosen form took."""
    default_seconds: float
    """The least time that Treadle's default took."""


def no_stub(*call: object) -> bool:
    return False


class InlineCache:
    """A polymorphic inline cache: the stubs of one kernel for one kind of range, newest first."""

    def __init__(self) -> None:
        self.first: Stub = no_stub  # the latest used, if arguments need no binding
        self.stubs: tuple[Stub, ...] = ()
        self.misses = 0

    def miss(self) -> bool:
        """Count a launch that no stub fitted, and say whether to make one for it.

        A kernel that runs once never needs a stub. Values that no stub fits should not keep
        paying for new ones.
        """
        self.misses += 1
        return 1 < self.misses <= _STUB_COST or self.misses % _STUB_COST == 0

    def add(self, stub: "Stub") -> None:
        """It replaces its like. A launch that must order streams misses a stub that fits it."""
        from treadle.runtime.stubs.assembler import outline_of

        others = [other for other in self.stubs if outline_of(other) != outline_of(stub)]
        self.stubs = (stub, *others[: _STUBS_KEPT - 1])


class Range:
    """What `over` was given. `extents` is None if the first array is to give them."""

    __slots__ = ("extents", "group", "inline_cache", "packed", "ranges", "stream")

    def __init__(
        self,
        inline_cache: InlineCache,
        extents: tuple[int, ...] | None = None,
        group: tuple[int, ...] | None = None,
        stream: object = None,
        ranges: tuple[tuple[int, ...], ...] = (),
    ) -> None:
        self.ranges = ranges  # the starts and the steps of any `range` objects
        self.inline_cache, self.extents, self.group, self.stream = (
            inline_cache,
            extents,
            group,
            stream,
        )
        self.packed = None if extents is None else struct.pack(f"={len(extents)}q", *extents)


class _Call(NamedTuple):
    request: Request
    extents: tuple[int, ...]
    source: int  # the position of the array that gave the range, else 0


class Dispatcher:
    def __init__(self, function: types.FunctionType, options: Options) -> None:
        self.function, self.options = function, options
        self._variants = Specialisations()
        self._inline_caches: dict[object, InlineCache] = {}
        self._signature: Signature | None = None
        self._interpreted = os.environ.get("TREADLE_INTERPRET") == "1"

    def replace(self, function: types.FunctionType, options: Options) -> None:
        """Launch another function from now on."""
        self.function, self.options, self._variants = function, options, Specialisations()
        self._forget_stubs()

    def _forget_stubs(self) -> None:
        for inline_cache in list(self._inline_caches.values()):
            inline_cache.first, inline_cache.stubs, inline_cache.misses = no_stub, (), 0

    def inline_cache(self, key: object) -> InlineCache:
        return self._inline_caches.get(key) or self._inline_caches.setdefault(key, InlineCache())

    @property
    def signature(self) -> Signature:
        # A reloader may swap a function's code.
        if self._signature is None or self._signature.code is not self.function.__code__:
            self._signature = Signature(self.function)
        return self._signature

    def launch(self, over: Range, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        __tracebackhide__ = True  # from IPython and pytest
        arguments = self.bind(over, args, kwargs)
        try:
            return self.run(over, arguments, may_join=self._may_join)
        except FollowedError:
            if not self._may_join:
                raise
        if not FRAMEWORKS.load().launch(self, over, args, kwargs):
            self.run(over, arguments)
        return None

    @functools.cached_property
    def _may_join(self) -> bool:
        """A library hands over its whole call, and not each of its kernels."""
        is_own = is_versioned(self.function.__module__) or generated_digest(self.function)
        return self.options.is_function or not is_own

    def with_function(self, function: types.FunctionType) -> "Dispatcher":
        """For a function with the same code. They share all that has been compiled."""
        if function is self.function:
            return self
        other = object.__new__(type(self))
        vars(other).update(vars(self), function=function)
        return other

    def bind(self, over: Range, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """One argument for each parameter, and then those of the range."""
        return self.signature.bind(self.function, args, kwargs) + over.ranges

    def run(self, over: Range, arguments: tuple[Any, ...], may_join: bool = False) -> None:
        """Launch with one argument for each parameter."""
        __tracebackhide__ = True
        inline_cache, function = over.inline_cache, self.function
        for stub in inline_cache.stubs:
            if stub(function, arguments, over.packed, over.stream):
                if self.signature.is_plain:
                    inline_cache.first = stub
                return
        self._run_in_python(over, self._call(over, arguments, may_join))

    def _run_in_python(self, over: Range, call: _Call) -> None:
        __tracebackhide__ = True
        function, *arguments = call.request.roots
        if self._interpreted:
            implicit_range = (call.source or -1) if over.extents is None else 0
            _interpreter()(
                function,
                (*arguments,),
                call.request.names,
                call.extents,
                over.group,
                implicit_range,
            )
            return
        program, values = self._resolve(over, call)
        if 0 in call.extents:
            return
        if over.inline_cache.miss():
            self._stub(over, call, program)
        program.launch(values, call.extents, over.stream, call.request.names)

    def prepare(self, over: Range, arguments: tuple[Any, ...]) -> "Stub":
        """Compile now, and return the stub for these arguments."""
        if self._interpreted:
            return no_stub
        call = self._call(over, arguments)
        return self._stub(over, call, self._resolve(over, call)[0])

    def tune(self, over: Range, arguments: tuple[Any, ...]) -> Tuning:
        from treadle.driver.tuning import tune

        self.prepare(over, arguments)
        if self._interpreted or host().recording:  # No time would mean anything.
            return Tuning(None, None, math.nan, math.nan)
        call = self._call(over, arguments)
        tuning = Tuning(*tune(self._variants, call.request, call.extents, over.stream))
        self._forget_stubs()
        return tuning

    def _stub(self, over: Range, call: _Call, program: Program) -> "Stub":
        from treadle.runtime.stubs.builder import make_stub

        if host().recording:  # It must see every launch.
            return no_stub
        stub, inline_cache = (
            make_stub(program, call.request.roots, call.extents, call.source, over.stream),
            over.inline_cache,
        )
        if stub is not None:
            inline_cache.add(stub)
            inline_cache.first = stub if self.signature.is_plain else no_stub
        return stub or no_stub

    def _resolve(self, over: Range, call: _Call) -> tuple[Program, list[Any]]:
        request = call.request
        try:
            program, values = self._variants.resolve(request)
        except FollowedError:
            raise
        except CompileError as error:
            raise _explained(error, over, call).with_traceback(None) from None
        _require_own_range(program.interface, values, over, call)
        if not program.fits_groups(call.extents):
            raise needs_whole_groups(request.names[0], call.extents, over.group)
        placement.require_writable(program.interface, values, request.names)
        if recording := host().recording:
            recording.add_launch(request, program)
        if program.race_checker.needs_wary_code(values, call.extents, request.names):
            wary = request._replace(occasion=Occasion(call.extents, wary=True))
            return self._resolve(over, call._replace(request=wary))
        return program, values

    @interruptible
    def compile_for(
        self, target: str, over: Range, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Compilation:
        from treadle.compiler.ir.printer import show

        machine = parse_target(target)
        call = self._call(over, self.bind(over, args, kwargs))
        try:
            compiled = call.request.compile(machine, placeholders=True)
        except CompileError as error:
            raise _explained(error, over, call).with_traceback(None) from None
        _require_own_range(compiled.interface, compiled.values, over, call)
        interface = compiled.interface
        checker = RaceChecker(
            interface.sharing, interface.reads, interface.written, call.request.geometry
        )
        if checker.needs_wary_code(compiled.values, call.extents, call.request.names):
            wary = call.request._replace(occasion=Occasion(call.extents, wary=True))
            compiled = wary.compile(machine, placeholders=True)
        assembly = generate(call.request.job(machine), compiled.llvm, compiled.modules, True)
        text = "\n".join(map(show, (compiled.kernel, *compiled.launched)))
        return Compilation(text, "\n".join((compiled.llvm, *compiled.modules)), assembly.decode())

    def _call(self, over: Range, arguments: tuple[Any, ...], may_join: bool = False) -> _Call:
        if may_join and self._interpreted:
            following.refuse_followed((self.function, arguments))
        extents, source, signature = over.extents, 0, self.signature
        for position, value in enumerate(map(adapted, arguments) if extents is None else (), 1):
            value = needs_converting(value) or value
            if isinstance(value, Unusable):
                cause = f"`{signature.names[position]}` is {value.what}, which a kernel cannot use"
                error = FollowedError if may_join and isinstance(value, Tracked) else CompileError
                raise error(f"{cause}\n{value.remedy}")
            if isinstance(value, ARRAYS):
                extents, source = value.shape, position
                break
        extents = (1,) if extents is None else extents
        geometry = Geometry(len(extents), max(extents, default=0) <= NARROW_LIMIT, over.group)
        roots = (self.function, *arguments)
        names, constants = signature.names, signature.constants
        if over.ranges:
            names, constants = [*names, STARTS, STEPS], (*constants, False, True)
        occasion = Occasion(extents)
        request = Request(roots, names, constants, geometry, self.options, occasion, may_join)
        return _Call(request, extents, source)


@interruptible
def _interpreter() -> Callable[..., None]:
    with toolchain.LOCK:  # Two threads cannot import modules that import each other.
        from treadle.debug.launch import interpret

    return interruptible(interpret)


def _require_own_range(interface: Interface, values: list[Any], over: Range, call: _Call) -> None:
    if over.extents is None and call.source not in interface.self_indexed:  # Root n is read n.
        raise _needs_range(call)
    if over.extents is None and interface.reduced_number:
        raise reduces_number(call.request.names, interface.reduced_number, values)


def _explained(error: CompileError, over: Range, call: _Call) -> Exception:
    """If the kernel compiles for a range of another rank, the guessed range is the fault."""
    guessed = over.extents is None and toolchain.may_compile()
    for rank in {1, 2, 3} - {call.request.geometry.rank} if guessed else ():
        other = call.request._replace(geometry=Geometry(rank, True, None), occasion=None)
        try:
            compiled = other.compile(host_target(), placeholders=True)
        except (CompileError, ValueError):
            continue
        if compiled.kernel.region.yields is not None:  # Else it raises before the faulty line.
            return _needs_range(call)
    return error


def _needs_range(call: _Call) -> ValueError:
    name, *parameters = call.request.names
    return needs_range(name, parameters, call.request.names[call.source] if call.source else None)
