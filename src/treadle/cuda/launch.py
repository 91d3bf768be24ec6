"""Loads machine code on a GPU, and launches its kernels in order with all other work."""

import ctypes
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from treadle.backends.cuda import driver, streams
from treadle.backends.cuda.context import Context, when_dropped
from treadle.backends.cuda.ordering import Memory, using
from treadle.backends.cuda.program import refusal
from treadle.capture.arrays import DeviceArray
from treadle.cuda.arguments import Signature
from treadle.cuda.parameters import Kind, Parameter, Passing
from treadle.errors import CompileError, DeviceError, warn_caller
from treadle.runtime.array import Array, make

_INVALID_VALUE, _NOT_FOUND, _OUT_OF_RESOURCES, _TOO_LARGE_TO_COOPERATE = 1, 500, 701, 720
_LISTS_PARAMETERS = 12040  # the first driver that can
_BLOCK_LIMITS = (1024, 1024, 64)


def dimensions(sizes: Any, role: str) -> tuple[int, int, int]:
    """A grid or a block as three sizes."""
    try:
        given = [*map(operator.index, sizes if isinstance(sizes, Iterable) else (sizes,))]
    except TypeError:
        raise TypeError(f"{role} must be a tuple of ints, not {sizes!r:.80}") from None
    limits = driver.GRID_LIMITS if role == "grid" else _BLOCK_LIMITS
    if not 1 <= len(given) <= 3 or min(given) < 0 or any(map(operator.gt, given, limits)):
        raise ValueError(f"{role} must have one to three sizes, from 0 to {limits}, not {sizes}")
    x, y, z, *_ = *given, 1, 1
    return x, y, z


@functools.cache
def _native(function: str) -> Callable[..., int]:
    """Without declared argument types, ctypes is quicker than the bindings."""
    return ctypes.CFUNCTYPE(ctypes.c_int)(driver.address(function))


class _Variables(Memory):
    """A module's variables, which last as long as it does."""

    __slots__ = ("module",)

    module: object


class _Handle:
    """Unloads a module once no kernel, graph or view of a variable refers to it."""

    __slots__ = ("__weakref__", "value", "variables")

    def __init__(self, gpu: Context, code: bytes) -> None:
        self.value = gpu.call("cuModuleLoadData", code + b"\0")
        self.variables: Array | None = None
        when_dropped(self, gpu.garbage.append, ("cuModuleUnload", self.value))


class Loaded:
    """A module on one GPU. `ptx` serves if there is no cubin, or it is for an older GPU."""

    def __init__(self, gpu: Context, cubin: bytes, ptx: bytes = b"") -> None:
        self.gpu = gpu
        self._functions: dict[tuple[str, bool], Function] = {}
        try:
            self._handle = _Handle(gpu, cubin or ptx)
        except DeviceError:
            if not (cubin and ptx):
                raise
            self._handle = _Handle(gpu, ptx)
        self.ptr = int(self._handle.value)

    def _find(self, query: str, what: str, symbol: str) -> list[int]:
        with self.gpu.current():
            status, *found = getattr(driver.api(), query)(self._handle.value, symbol.encode())
        if status == _NOT_FOUND:
            raise CompileError(f"the module has no {what} named `{symbol}`")
        if status:
            raise driver.failure(query, status)
        return [*map(int, found)]

    def function(self, name: str, symbol: str, codes: list[int] | None) -> "Function":
        key = (name, codes is None)
        if key not in self._functions:
            (pointer,) = self._find("cuModuleGetFunction", "kernel", symbol)
            self._functions[key] = Function(self.gpu, self._handle, name, pointer, codes)
        return self._functions[key]

    def untyped(self, symbol: str) -> "Function":
        return self.function(symbol, symbol, None)

    def variable(self, symbol: str, ordered: bool) -> Array:
        """A variable's bytes. If `ordered`, launches keep in step with other streams' use of it."""
        pointer, size = self._find("cuModuleGetGlobal", "variable", symbol)
        handle, ordinal = self._handle, self.gpu.ordinal
        memory = handle.variables._memory if handle.variables is not None else None
        if memory is None:
            memory = _Variables(streams.choose(ordinal))
            memory.module = handle
        array = make(memory, self.gpu, pointer, np.dtype(np.uint8), (size,), (1,))
        if ordered and handle.variables is None:
            self.gpu.synchronize()  # Earlier launches left no record of their streams.
            handle.variables = array
        return array


class Function:
    """A loaded kernel. `ptr` is its `CUfunction`."""

    def __init__(
        self, gpu: Context, module: _Handle, name: str, pointer: int, codes: list[int] | None
    ) -> None:
        self.gpu, self.module, self.name, self.ptr = gpu, module, name, pointer
        self._codes = codes

    @functools.cached_property
    def signature(self) -> Signature:
        if self._codes is not None:
            return Signature(self.name, [*map(Parameter.decode, self._codes)])
        if driver.version() < _LISTS_PARAMETERS:
            raise DeviceError(
                f"the parameters of `{self.name}` are unknown, and this driver cannot list them.\n"
                "Update to a driver for CUDA 12.4 or later, or give the kernel's source."
            )
        parameters: list[Parameter] = []
        with self.gpu.current():
            while not (found := driver.api().cuFuncGetParamInfo(self.ptr, len(parameters)))[0]:
                parameters.append(Parameter(Passing.VALUE, Kind.UNKNOWN, found[2]))
        if found[0] != _INVALID_VALUE:  # which marks the end
            raise driver.failure("cuFuncGetParamInfo", found[0])
        return Signature(self.name, parameters)

    def get(self, attribute: str) -> int:
        return int(self.gpu.call("cuFuncGetAttribute", _attribute(attribute), self.ptr))

    def set(self, attribute: str, value: int) -> None:
        status = _INVALID_VALUE
        if abs(operator.index(value)) < 2**31:
            with self.gpu.current():
                (status,) = driver.api().cuFuncSetAttribute(self.ptr, _attribute(attribute), value)
        if status == _INVALID_VALUE:
            raise ValueError(f"this GPU does not allow {attribute} = {value} for `{self.name}`")
        if status:
            raise driver.failure("cuFuncSetAttribute", status)

    def launch(
        self,
        grid: Any,
        block: Any,
        values: Sequence[Any],
        shared_bytes: int,
        stream: object,
        cooperative: bool,
    ) -> None:
        signature = self.signature
        data = ctypes.create_string_buffer(signature.layout.pack(*signature.convert(values)))
        addresses = [*itertools.accumulate(signature.sizes, initial=ctypes.addressof(data))]
        shape: tuple[int, ...] = (*dimensions(grid, "grid"), *dimensions(block, "block"))
        if not isinstance(shared_bytes, int | np.integer) or not 0 <= shared_bytes < 2**31:
            raise ValueError(f"shared_mem must be a number of bytes, not {shared_bytes!r:.40}")
        queue, (read, written) = streams.choose(self.gpu.ordinal, stream), self._arrays(values)
        if 0 in shape:
            return
        if cooperative:
            shape = (*self.fitted(shape[:3], shape[3:], shared_bytes), *shape[3:])
        launch = _native("cuLaunchCooperativeKernel" if cooperative else "cuLaunchKernel")
        place = (int(shared_bytes), ctypes.c_void_p(queue._handle))
        parameters = [(ctypes.c_void_p * len(addresses))(*addresses), *[None] * (not cooperative)]
        with using(queue, read, written, self.module):
            driver.RECENT.append(self.name)
            status = launch(ctypes.c_void_p(self.ptr), *shape, *place, *parameters)
            if status:
                raise self._failure(status, shape[3:], shared_bytes)

    def resident_blocks(self, threads: int, shared_bytes: int) -> int:
        """How many blocks the GPU can hold at once. It is 0 if one block asks for too much."""
        with self.gpu.current():
            query = driver.api().cuOccupancyMaxActiveBlocksPerMultiprocessor
            status, each = query(self.ptr, threads, int(shared_bytes))
        return 0 if status else int(each) * self.gpu.attribute("MULTIPROCESSOR_COUNT")

    def fitted(self, grid: Sequence[int], block: Sequence[int], shared_bytes: int) -> Sequence[int]:
        """The grid of a cooperative launch. As in CuPy, a 1-D one is cut to what the GPU holds."""
        most = self.resident_blocks(math.prod(block), shared_bytes)
        if not 0 < most < math.prod(grid):
            return grid
        problem = (
            f"a cooperative launch of `{self.name}` needs all its blocks on the GPU at once, "
            f"and there is room for {most}"
        )
        if grid[1] * grid[2] > 1:
            raise ValueError(f"{problem}. The grid {tuple(grid)} exceeds the limit.")
        warn_caller(
            f"The grid size will be reduced from {grid[0]} to {most}: {problem}. "
            "The kernel must step through its work by gridDim.x."
        )
        return most, 1, 1

    def _arrays(self, values: Sequence[Any]) -> tuple[list[DeviceArray], list[DeviceArray]]:
        """Those that the kernel can only read, and those that it may write."""
        read: list[DeviceArray] = []
        written: list[DeviceArray] = []
        for position, array in enumerate(values):
            if isinstance(array, DeviceArray):
                if array._device.ordinal != self.gpu.ordinal:
                    raise ValueError(
                        f"args[{position}] of `{self.name}` is on {array._device.name}, and an "
                        f"earlier array is on {self.gpu.name}.\nMove them to one GPU with `tr.to`."
                    )
                is_const = self.signature.parameters[position].passing == Passing.CONST_POINTER
                (read if is_const else written).append(array)
        variables = self.module.variables
        return read, written if variables is None else [*written, variables]

    def _failure(self, status: int, block: Sequence[int], shared_bytes: int) -> Exception:
        """The exception for a launch that the driver refused."""
        if status == _TOO_LARGE_TO_COOPERATE:
            return ValueError(
                f"a cooperative launch of `{self.name}` needs all its blocks on the GPU at once, "
                "and this grid has too many"
            )
        if status in (_INVALID_VALUE, _OUT_OF_RESOURCES):
            if math.prod(block) > (threads := self.get("max_threads_per_block")):
                return ValueError(f"`{self.name}` allows {threads} threads in a block, not {block}")
            if shared_bytes > (allowed := self.get("max_dynamic_shared_size_bytes")):
                return ValueError(
                    f"`{self.name}` allows shared_mem={allowed}, not {shared_bytes}.\n"
                    "Raise its `max_dynamic_shared_size_bytes`."
                )
        return refusal(self.gpu, self.name, self.ptr, status)


def _attribute(name: str) -> Any:
    return getattr(driver.api().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name.upper()}")
