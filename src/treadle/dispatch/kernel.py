"""`tr.kernel`, and the calls that launch or inspect one."""

import functools
import importlib
import inspect
import math
import operator
import os
import types
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, ParamSpec, overload

import numpy as np

from treadle.capture.adapters import adapted
from treadle.capture.arrays import NARROW_LIMIT, DeviceArray
from treadle.capture.steps import is_const_annotation
from treadle.compiler.job import Geometry, Interface, Options
from treadle.dispatch import placement
from treadle.dispatch.specialise import Request, Variants
from treadle.errors import CompileError, needs_range
from treadle.runtime.devices import Shape, as_shape, find_gpu
from treadle.targets.names import backend_for, host_target, parse_target

P = ParamSpec("P")

_ITEM_LIMIT = 2**62
_GROUP_LIMIT = 1024
_RANK_LIMIT = 64


class Compilation(NamedTuple):
    """A kernel as text: Treadle's typed IR, LLVM IR, and PTX or native assembly."""

    ir: str
    llvm: str
    asm: str


class Kernel(Generic[P]):
    """A function that runs once for each item of a range, where its arrays are."""

    __name__: str

    def __init__(self, function: Callable[P, None], options: Options) -> None:
        if not isinstance(function, types.FunctionType):
            raise TypeError(
                f"tr.kernel takes a function or a lambda, not {type(function).__name__}. "
                "Pass other callables to a kernel as arguments, and give options by keyword."
            )
        functools.update_wrapper(self, function)
        self._function = function
        self._options = options
        self._variants = Variants()
        self._code: types.CodeType | None = None
        self._interpreted = os.environ.get("TREADLE_INTERPRET") == "1"

    def __repr__(self) -> str:
        return f"<treadle kernel {self._function.__qualname__}>"

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """Run over the shape of the first array, which the kernel must subscript with its index."""
        Launch(self, None, None)(*args, **kwargs)

    def over(self, shape: Shape, group: Shape | None = None, stream: None = None) -> "Launch[P]":
        """Choose the range: one item runs for each point of `shape`, in groups of shape `group`."""
        extents = as_shape(shape, "the range")
        if math.prod(extents) > _ITEM_LIMIT or len(extents) > _RANK_LIMIT:
            raise ValueError(f"a range can have at most 2**62 items and {_RANK_LIMIT} axes")
        sizes = None if group is None else as_shape(group, "the group")
        if sizes is not None and (
            len(sizes) != len(extents) or not 0 < math.prod(sizes) <= _GROUP_LIMIT
        ):
            raise ValueError(
                f"the group {sizes} must have one size for each axis of the range {extents}, "
                f"and from 1 to {_GROUP_LIMIT} items"
            )
        if stream is not None:
            raise ValueError("stream must be None: launches go to the GPU's default stream")
        return Launch(self, extents, sizes)

    def compile_for(self, target: str, /, *args: P.args, **kwargs: P.kwargs) -> Compilation:
        """Compile for "cpu", "cpu:x86-64-v3", "cuda:sm_90" and so on, without running.

        It works on any machine. NumPy arrays stand in for device arrays.
        """
        return Launch(self, None, None).compile_for(target, *args, **kwargs)

    def _roots(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """The function, and then one value for each of its parameters."""
        function = self._function
        if function.__code__ is not self._code:  # A reloader may swap a function's code.
            parameters = inspect.signature(function, follow_wrapped=False).parameters
            self._names = [function.__name__, *parameters]
            self._constants = tuple(is_const_annotation(p.annotation) for p in parameters.values())
            self._plain = all(p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters.values())
            self._code = function.__code__
        if self._plain and not kwargs and len(args) == len(self._constants):
            return (function, *args)
        try:
            bound = inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{function.__name__}(): {error}") from None
        bound.apply_defaults()
        return (function, *bound.arguments.values())


class Launch(Generic[P]):
    """A kernel with its range chosen. Call it with the kernel's own arguments."""

    def __init__(
        self, kernel: Kernel[P], extents: tuple[int, ...] | None, group: tuple[int, ...] | None
    ) -> None:
        self._kernel, self._extents, self._group = kernel, extents, group

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> None:
        request, extents, source = self._request(args, kwargs)
        if self._kernel._interpreted:
            implicit_range = (source or -1) if self._extents is None else 0
            function, *arguments = request.roots
            importlib.import_module("treadle.interpreter.launch").interpret(
                function, tuple(arguments), request.names, extents, self._group, implicit_range
            )
            return
        try:
            program, values = self._kernel._variants.resolve(request)
        except CompileError as error:
            raise self._explained(error, request, source).with_traceback(None) from None
        self._require_own_range(program.interface, request, source)
        group = self._group
        if program.interface.whole_groups and any(map(operator.mod, extents, group or ())):
            raise ValueError(
                f"`{request.names[0]}` uses shared memory, barriers or subgroups, so its range "
                f"{extents} must be a multiple of its group {group}. Round the range up, and "
                "guard the accesses with `if`."
            )
        placement.require_writable(program.interface, values, request.names)
        if 0 not in extents:
            program.launch(values, extents)

    def compile_for(self, target: str, /, *args: P.args, **kwargs: P.kwargs) -> Compilation:
        """As `Kernel.compile_for`, over this range."""
        from treadle.compiler.ir.printer import show

        on_gpu = find_gpu(target) if target == "cuda" else None
        machine = on_gpu.target if on_gpu else parse_target(target)
        request, _, source = self._request(args, kwargs)
        try:
            compiled = request.compile(machine, stand_ins=True)
        except CompileError as error:
            raise self._explained(error, request, source).with_traceback(None) from None
        self._require_own_range(compiled.interface, request, source)
        assembly = backend_for(machine).generate(request.job(machine), compiled.llvm, True)
        return Compilation(show(compiled.kernel), compiled.llvm, assembly.decode())

    def _request(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Request, tuple[int, ...], int]:
        """The call, its range, and the position of the array that gave the range (else 0)."""
        kernel, extents, source = self._kernel, self._extents, 0
        roots = kernel._roots(args, kwargs)
        if extents is None:
            arrays = (
                n
                for n, root in enumerate(roots)
                if isinstance(adapted(root), np.ndarray | DeviceArray)
            )
            source = next(arrays, 0)
            extents = adapted(roots[source]).shape if source else (1,)
        geometry = Geometry(len(extents), max(extents, default=0) <= NARROW_LIMIT, self._group)
        return (
            Request(roots, kernel._names, kernel._constants, geometry, kernel._options),
            extents,
            source,
        )

    def _require_own_range(self, interface: Interface, request: Request, source: int) -> None:
        # Root n is always read n.
        if self._extents is None and source not in interface.self_indexed:
            raise _needs_range(request, source)

    def _explained(self, error: CompileError, request: Request, source: int) -> Exception:
        """If the kernel compiles for a range of another rank, the guessed range is the fault."""
        for rank in {1, 2, 3} - {request.geometry.rank} if self._extents is None else ():
            try:
                request._replace(geometry=Geometry(rank, True, None)).compile(
                    host_target(), stand_ins=True
                )
            except (CompileError, ValueError):
                continue
            return _needs_range(request, source)
        return error


def _needs_range(request: Request, source: int) -> ValueError:
    name, *parameters = request.names
    return needs_range(name, parameters, request.names[source] if source else None)


@overload
def kernel(
    function: Callable[P, None], /, *, checks: bool = ..., fastmath: bool = ..., fma: bool = ...
) -> Kernel[P]: ...
@overload
def kernel(
    *, checks: bool = ..., fastmath: bool = ..., fma: bool = ...
) -> Callable[[Callable[P, None]], Kernel[P]]: ...
def kernel(
    function: Callable[..., None] | None = None,
    /,
    *,
    checks: bool = True,
    fastmath: bool = False,
    fma: bool = True,
) -> Any:
    """Make a function a kernel, compiled at its first call for each argument type and device.

    `checks=False` drops bounds checks. `fma=False` keeps `a * b + c` from fusing.
    `fastmath=True` lets float arithmetic be reordered and approximated.
    """
    options = Options(bool(checks), bool(fastmath), bool(fma))
    return (
        functools.partial(Kernel, options=options)
        if function is None
        else Kernel(function, options)
    )
