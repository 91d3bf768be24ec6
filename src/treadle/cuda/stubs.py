"""Makes the stub that repeats a raw kernel's launch natively, for arguments of the same types.

It is called with the grid, the block and the shared bytes as one tuple, then the arguments, whether
the launch is cooperative, and the stream. Unless all is in order, it leaves the launch to Python.
"""

import functools
import math
import struct
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from treadle.backends.cuda import driver
from treadle.backends.cuda.ordering import BLOCKING
from treadle.backends.cuda.streams import current_ordinal
from treadle.backends.cuda.stub_arrays import GpuArrayReader
from treadle.backends.cuda.stubs import emit_launch
from treadle.capture import adapters
from treadle.capture.arrays import DeviceArray
from treadle.cuda.launch import Function, dimensions
from treadle.cuda.parameters import Kind, Parameter, Passing
from treadle.runtime import system
from treadle.runtime.stubs.assembler import (
    ARGUMENTS,
    FUNCTION,
    HEADER,
    ITEMS,
    RANGE,
    Assembler,
    Stub,
    has_machine,
    slot_offset,
)
from treadle.runtime.stubs.guards import direct_reader, layouts_are_known
from treadle.runtime.tensors import note_store

# Each limit here is one less than a power of two, so that a mask tests it. The driver refuses the
# blocks that are within these and still too large.
_BLOCK_LIMITS = (2047, 2047, 127)
_SHARED_LIMIT = 2**31 - 1


def make_stub(
    function: Function,
    place: tuple[Any, Any, Any],
    args: Sequence[Any],
    values: Sequence[Any],
    cooperative: bool,
    stream: object,
) -> Stub | None:
    """For a call that has just been launched, with its `args` adapted to `values`."""
    arrays = [value for value in values if isinstance(value, DeviceArray)]
    ordered = all(array._memory.streams for array in arrays)
    if BLOCKING or not (ordered and layouts_are_known() and has_machine()):
        return None
    code = Assembler()
    code.object(function)
    code.expect_unchanged(system.FORKS)
    code.expect_unchanged(adapters.EDITION)
    code.expect_object(RANGE, cooperative)
    code.expect_at(ARGUMENTS, HEADER, code.number(len(args)))
    packer = _Packer(code, function)
    addresses = [*map(packer.argument, range(len(args)), args, values)]
    parameters = code.words(*[0] * (len(addresses) + 1))
    for into, address in enumerate(addresses, parameters):
        code.emit("move", address, into=into)
    if not arrays:
        code.expect_object(code.call_without_arguments(current_ordinal), function.gpu.ordinal)
    module, variables = function.module, function.module.variables
    cls: type = type(module)
    code.expect_at(code.object(module), slot_offset(cls, "variables"), code.object(variables))
    if variables is not None:
        packer.arrays.append((GpuArrayReader(code, code.object(variables), variables), True))
    shape = [*_sizes(code, 0, place, driver.GRID_LIMITS), *_sizes(code, 1, place, _BLOCK_LIMITS)]
    code.expect_type(code.load(FUNCTION, ITEMS + 16), type(place[2]))
    shape.append(_within(code, FUNCTION, 2, _SHARED_LIMIT))
    # Other stubs spend nothing on this: the driver refuses them a grid that is too large.
    if cooperative and _overflows(function, *place):
        shape[0] = code.integer(code.apply(functools.partial(_fitted, function), FUNCTION))
    entry = "cuLaunchCooperativeKernel" if cooperative else "cuLaunchKernel"
    kernel = (function.gpu, function.name, function.ptr)
    emit_launch(code, *kernel, shape, parameters, packer.arrays, stream, entry)
    return code.finish()


def _overflows(function: Function, grid: Any, block: Any, shared_bytes: int) -> bool:
    most = function.resident_blocks(math.prod(dimensions(block, "block")), shared_bytes)
    return math.prod(dimensions(grid, "grid")) > most


def _fitted(function: Function, place: tuple[Any, Any, Any]) -> int:
    grid, block, shared_bytes = place
    return function.fitted(dimensions(grid, "grid"), dimensions(block, "block"), shared_bytes)[0]


def _within(code: Assembler, numbers: int, position: int, limit: int) -> int:
    """An item of a tuple as a word. One that cannot be converted gives -1."""
    word = code.emit("integer", numbers, code.number(ITEMS + 8 * position))
    code.expect(word, 0, ~limit)
    return word


def _sizes(
    code: Assembler, position: int, place: Sequence[Any], limits: Sequence[int]
) -> list[int]:
    """A grid or a block as three words, none of them zero."""
    sizes, sample = code.load(FUNCTION, ITEMS + 8 * position), place[position]
    code.expect_type(sizes, type(sample))
    if isinstance(sample, Collection):
        sizes = sizes if type(sample) is tuple else code.take("PySequence_Tuple", sizes)
        code.expect_at(sizes, HEADER, code.number(len(sample)))
        words = [_within(code, sizes, axis, limits[axis]) for axis in range(len(sample))]
    else:
        words = [_within(code, FUNCTION, position, limits[0])]
    for word in words:
        code.compare(word, code.number(0), agree=False)
    return [*words, code.number(1), code.number(1)][:3]


class _Packer:
    """`arrays` gathers each array, and whether the kernel may write it."""

    def __init__(self, code: Assembler, function: Function) -> None:
        self._code, self._signature = code, function.signature
        self.arrays: list[tuple[GpuArrayReader, bool]] = []

    def argument(self, position: int, given: Any, value: Any) -> int:
        """A register with the address of the parameter's bytes."""
        code, parameter = self._code, self._signature.parameters[position]
        register, array = code.load(ARGUMENTS, ITEMS + 8 * position), None
        code.expect_type(register, type(given))
        is_pointer = parameter.passing in (Passing.POINTER, Passing.CONST_POINTER)
        convert = adapters.conversion_for(given)
        if convert and is_pointer and isinstance(value, DeviceArray):
            array = direct_reader(code, register, given, convert, value)
        # An attribute can make one instance of a class an array.
        may_change = convert or (hasattr(given, "__dict__") and not isinstance(given, DeviceArray))
        if array is None and may_change:
            register = code.apply(adapters.adapted, register)
            code.expect_type(register, type(value))
            if isinstance(value, DeviceArray) and parameter.passing != Passing.CONST_POINTER:
                code.apply(note_store, register)
        if isinstance(value, DeviceArray):
            array = array or GpuArrayReader(code, register, value)
            self.arrays.append((array, parameter.passing != Passing.CONST_POINTER))
            if is_pointer:
                return self._pointer(array, parameter)
        if not _packs_as_it_is(parameter, value):
            register = code.apply(self._signature.converters[position], register)
        pack = struct.Struct(f"={self._signature.formats[position]}").pack
        return code.call("PyBytes_AsString", code.apply(pack, register))

    def _pointer(self, array: GpuArrayReader, parameter: Parameter) -> int:
        array.expect_contiguous()
        self._code.expect(array.pointer, 0, parameter.alignment - 1)
        if parameter.passing == Passing.POINTER:
            array.prepare_to_write()
        return self._code.emit("locate", array.pointer)


def _packs_as_it_is(parameter: Parameter, value: Any) -> bool:
    """`struct` itself converts such a number, and checks its range."""
    if parameter.passing != Passing.VALUE or parameter.lanes > 1:
        return False
    if parameter.kind == Kind.REAL:
        return type(value) in (int, float, np.float32, np.float64)
    is_integer = type(value) is int or isinstance(value, np.integer)
    return is_integer and parameter.kind in (Kind.SIGNED, Kind.UNSIGNED)
