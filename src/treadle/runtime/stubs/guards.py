"""Follows a kernel's reads in a stub, with guards that imply the same fingerprints."""

import ctypes
import enum
import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from treadle.capture import adapters
from treadle.capture.arrays import NARROW_LIMIT, ArrayFingerprint, DeviceArray, useful_alignments
from treadle.capture.fingerprints import MISSING, Fingerprint, fingerprint
from treadle.capture.reads import Read
from treadle.capture.steps import CLASS_FACTS, RELATIONS, STEPS, first_member
from treadle.language.overloads import overload_attribute
from treadle.runtime.stubs.assembler import ARGUMENTS, FUNCTION, HEADER, ITEMS, LOW_HALF, Assembler
from treadle.runtime.stubs.tensors import TensorReader
from treadle.runtime.tensors import note_store, tensor_behind
from treadle.tuples import NamedTuple

# The fields of an ndarray that NumPy's C API reads directly, and so never moves.
_DATA, _RANK, _SIZES, _STRIDES, _DTYPE, _FLAGS = (HEADER + 8 * n for n in (0, 1, 2, 3, 5, 6))
_WRITABLE, _WARNS_ON_WRITE = 1 << 10, 1 << 31


class ChangedError(Exception):
    """Another thread has changed a value while its stub was being made."""


class ArrayRegisters(NamedTuple):
    """The registers that hold an array's pointer, its first size and its first stride."""

    pointer: int
    shape: int
    stride: int


class ArrayReader(Protocol):
    """Reads an array that is not NumPy's."""

    pointer: int  # the register with its address

    def load_axes(self, rank: int, first: int) -> None:
        """Guard its rank, and put its sizes and then its strides in registers from `first` on."""


class Guards:
    """`values` are what the reads find now, and `registers` hold them when the stub runs."""

    def __init__(self, code: Assembler, reads: Sequence[Read], roots: Sequence[Any]) -> None:
        self.code = code
        self.values: list[Any] = []
        self.registers: list[int] = []
        self.given: list[int] = []  # those that hold them before any conversion
        self.layouts: dict[int, ArrayRegisters] = {}
        self.device_arrays: dict[int, Any] = {}
        self._host_tensors: dict[int, TensorReader] = {}
        self._converted: set[int] = set()
        code.expect_unchanged(adapters.EDITION)
        code.expect_at(ARGUMENTS, HEADER, code.number(len(roots) - 1))
        for read in reads:
            value, register = self._follow(read, roots)
            self.given.append(register)
            convert = adapters.conversion_for(value)
            if convert is not None:
                code.expect_type(register, type(value))
                value, register = self._convert(read, convert, value, register)
            if fingerprint(value, read.constant) != read.found:
                raise ChangedError
            if not self._is_settled(read):
                self._guard(read, value, register)
            self.values.append(value)
            self.registers.append(register)

    def _convert(
        self, read: Read, convert: Callable[[Any], Any], given: Any, register: int
    ) -> tuple[Any, int]:
        value = convert(given)
        if read.found.kind == "array" and (
            reader := direct_reader(self.code, register, given, convert, value)
        ):
            readers = self.device_arrays if isinstance(value, DeviceArray) else self._host_tensors
            readers[len(self.values)] = reader
            return value, self.code.helper(object())  # As a new view, it is no other value.
        self._converted.add(len(self.values))
        return value, self.code.apply(convert, register)

    def _is_settled(self, read: Read) -> bool:
        """Whether the guards so far fix a step's answer. An abstract class can gain subclasses."""
        if read.step == "subclass" and type(self.values[read.key]) is not type:
            return False
        return read.step in ("class", "is", "size", "unit stride", "longer than", *CLASS_FACTS)

    def _follow(self, read: Read, roots: Sequence[Any]) -> tuple[Any, int]:
        code, step, key = self.code, read.step, read.key
        if read.parent < 0:
            item = key and code.load(ARGUMENTS, ITEMS + 8 * (key - 1))
            return roots[key], item or FUNCTION
        parent, start = self.values[read.parent], self.registers[read.parent]
        value = STEPS[step](parent, self.values[key] if step in RELATIONS else key)
        if step == "is":
            code.compare(start, self.registers[key], agree=value)
        elif step == "size":
            code.expect(self.layouts[read.parent].shape + key, value)
        elif step == "unit stride":
            size = code.number(parent.dtype.itemsize)
            code.compare(self.layouts[read.parent].stride + key, size, agree=value)
        elif step == "longer than":
            size, minus = self.layouts[read.parent].shape + key[0], code.number(-1)
            spare = code.emit("multiply", size, minus, code.number(key[1]))
            code.expect(spare, value << 63, 1 << 63)
        if self._is_settled(read):
            return value, code.object(value)
        key = self.values[key] if step in RELATIONS else key
        register = self._step(step, key, parent, start, value)
        return value, register or code.apply(functools.partial(_take_step, step, key), start)

    def _step(self, step: str, key: Any, parent: Any, start: int, value: Any) -> int | None:
        """Take a common step without running Python code. None for the others."""
        code = self.code
        if step == "item" and type(parent) is list:
            return code.take("PySequence_GetItem", start, code.number(key))
        if step == "entry" and key in parent:
            return code.take("PyObject_GetItem", start, code.object(key))
        if step == "item":
            return code.load(start, ITEMS + 8 * key)  # The tuple holds it.
        if step == "global" and type(parent.__globals__) is dict:
            if key in parent.__globals__:
                return self._entry(code.object(parent.__globals__), key, value)
            self._entry(code.object(parent.__globals__), key, MISSING)
            return self._entry(code.object(parent.__builtins__), key, value)
        if step == "member" and not isinstance(parent, enum.EnumType):
            if value is not MISSING:
                return code.member(start, key)
            code.expect(code.call("_PyType_Lookup", start, code.object(key)), 0)
            return code.object(MISSING)
        if step == "overload" and overload_attribute(key) not in parent.__dict__:
            self._entry(self._dictionary(start), overload_attribute(key), MISSING)
            return code.object(None)
        if step == "field":
            return self._field(key, parent, start, value)
        if value is MISSING:
            return None
        if step == "cell":
            position = code.number(parent.__code__.co_freevars.index(key))
            cells = code.call("PyFunction_GetClosure", start)
            return code.take("PyCell_Get", code.call("PyTuple_GetItem", cells, position))
        return self._default(key, parent, start, value) if step == "default" else None

    def _dictionary(self, owner: int) -> int:
        return self.code.take("PyObject_GenericGetDict", owner, self.code.number(0))

    def _entry(self, table: int, key: str, value: Any) -> int:
        code = self.code
        if value is not MISSING:
            return code.take("PyObject_GetItem", table, code.object(key))
        code.expect(code.call("PyDict_Contains", table, code.object(key)), 0, LOW_HALF)
        return code.object(MISSING)

    def _field(self, name: str, parent: Any, start: int, value: Any) -> int | None:
        code, cls = self.code, type(parent)
        member = first_member(cls.__mro__, name)
        if isinstance(member, types.MemberDescriptorType) and value is not MISSING:
            code.expect_object(code.member(code.object(cls), name), member)
            return code.take("PyObject_GenericGetAttr", start, code.object(name))
        if cls.__dictoffset__ and not isinstance(parent, type):
            if not isinstance(member, types.MemberDescriptorType):
                return self._entry(self._dictionary(start), name, value)
        return None

    def _default(self, name: str, function: types.FunctionType, start: int, value: Any) -> int:
        code = self.code
        from_end = function.__code__.co_argcount - function.__code__.co_varnames.index(name)
        if from_end <= 0:
            return self._entry(code.attribute(start, "__kwdefaults__"), name, value)
        defaults = code.attribute(start, "__defaults__")
        count = len(function.__defaults__ or ())
        code.expect(code.call("PyTuple_Size", defaults), count)
        return code.load(defaults, ITEMS + 8 * (count - from_end))

    def _guard(self, read: Read, value: Any, register: int) -> None:
        code, kind = self.code, read.found.kind
        singular = kind in ("module", "class", "builtin", "missing") or isinstance(value, enum.Enum)
        if singular or value is None:
            code.expect_object(register, value)
            return
        if len(self.values) not in self.device_arrays | self._host_tensors:
            code.expect_type(register, type(value))
        if isinstance(read.found, ArrayFingerprint):
            self._guard_array(read.found, value, register)
        elif kind in ("function", "library function"):
            code.expect_object(code.call("PyFunction_GetCode", register), value.__code__)
            code.expect_object(code.call("PyFunction_GetGlobals", register), value.__globals__)
        elif kind in ("tuple", "list"):
            code.expect_at(register, HEADER, code.number(len(value)))
        elif kind == "dict" and all(type(key) is str for key in value):
            code.expect_equal(code.take("PySequence_Tuple", register), tuple(value))
        elif kind == "number" and read.found.name == "int":
            code.integer(register)
        elif kind == "constant" and not isinstance(value, int):
            self._guard_bits(value, register, np.dtype(read.found.name).itemsize)
        elif kind in ("constant", "literal") and (
            type(value) in (bool, int, str) or isinstance(value, np.dtype)
        ):
            code.expect_equal(register, value)
        elif kind not in ("number", "object", "text"):
            matches = functools.partial(_has_fingerprint, read.constant, read.found)
            code.expect_object(code.apply(matches, register), True)

    def _guard_bits(self, number: Any, register: int, size: int) -> None:
        """Python's and NumPy's floats hold their bits right after the header."""
        for offset in range(0, size, 8):
            bits = ctypes.c_uint64.from_address(id(number) + HEADER + offset).value
            mask = 2 ** (8 * min(size, 8)) - 1
            self.code.expect_at(register, HEADER + offset, self.code.number(bits), mask)

    def _guard_array(self, found: ArrayFingerprint, array: Any, register: int) -> None:
        code, rank = self.code, len(array.shape)
        first = code.words(*[0] * (1 + 2 * rank))
        layout = self.layouts[len(self.values)] = ArrayRegisters(first, first + 1, first + 1 + rank)
        if isinstance(array, DeviceArray):
            self._load_device_array(array, register, layout)
        elif tensor := self._host_tensors.get(len(self.values)):
            self._load_layout(tensor, rank, layout)
        else:
            code.expect_at(register, _RANK, code.number(rank), LOW_HALF)
            code.expect_equal(code.load(register, _DTYPE), array.dtype)
            code.load(register, _DATA, into=layout.pointer)
            for field, start in ((_SIZES, layout.shape), (_STRIDES, layout.stride)):
                numbers = code.load(register, field)
                for axis in range(rank):
                    code.load(numbers, 8 * axis, into=start + axis)
        for tested in sorted(useful_alignments(array.dtype)):
            expected = found.unit_stride | (found.alignment >= tested) << 1 | found.narrow << 2
            facts = (rank, array.dtype.itemsize, tested - 1, NARROW_LIMIT, expected)
            code.emit("describe", layout.pointer, layout.shape, *map(code.number, facts))

    def _load_device_array(
        self, sample: DeviceArray, register: int, layout: ArrayRegisters
    ) -> None:
        code, read, rank = self.code, len(self.values), len(sample.shape)
        array = self.device_arrays.get(read) or sample._device.stub_reader(
            code, register, sample, sample
        )
        self.device_arrays[read] = array
        self._load_layout(array, rank, layout)

    def _load_layout(self, array: ArrayReader, rank: int, layout: ArrayRegisters) -> None:
        self.code.emit("move", array.pointer, into=layout.pointer)
        array.load_axes(rank, layout.shape)

    def prepare_to_write(self, read: int) -> None:
        """Guard that an array is writable, and note the store if it is a tensor."""
        code, register = self.code, self.registers[read]
        if read in self._converted:
            code.apply(note_store, register)
        if read in self.device_arrays:
            self.device_arrays[read].prepare_to_write()
        elif read in self._host_tensors:
            self._host_tensors[read].note_store()
        else:
            code.expect_at(register, _FLAGS, code.number(_WRITABLE), _WRITABLE | _WARNS_ON_WRITE)

    def load_number(self, read: int, part: str, into: int) -> None:
        """Put a number, or its "real" or "imag" part, in the low end of a register."""
        code, value, register = self.code, self.values[read], self.registers[read]
        if isinstance(value, int):
            code.call("PyLong_AsLongLong", register, into=into)
        else:
            second = 4 if isinstance(value, np.complex64) else 8
            code.load(register, HEADER + second * (part == "imag"), into=into)


def direct_reader(
    code: Assembler, register: int, given: Any, convert: Callable[[Any], Any], view: Any
) -> Any:
    """An `ArrayReader` to replace `convert`, which made `view` of `given`, if one can."""
    if not (isinstance(view, DeviceArray) or tensor_behind(view) is given):
        return None
    from treadle.runtime import foreign

    if convert is not foreign.viewer(type(given)):
        return None
    if isinstance(view, DeviceArray):
        return view._device.stub_reader(code, register, given, view)
    return TensorReader(code, register, given) if given.data_ptr() else None


def _take_step(step: str, key: Any, start: Any) -> Any:
    return STEPS[step](start, key)


def _has_fingerprint(constant: bool | None, found: Fingerprint, value: Any) -> bool:
    return fingerprint(value, constant) == found


@functools.cache
def layouts_are_known() -> bool:
    """Whether this Python and NumPy keep their fields where stubs look for them."""

    def word(address: int) -> int:
        return ctypes.c_uint64.from_address(address).value

    array, number = np.zeros((3, 5), np.int16), np.uint64(12345)
    at, pair = id(array), (array, number)
    return (
        ctypes.sizeof(ctypes.c_void_p) == 8
        and (word(at + HEADER - 8), word(id(number) + HEADER)) == (id(np.ndarray), 12345)
        and (word(id(pair) + HEADER), word(id(pair) + ITEMS)) == (2, at)
        and (word(at + _DATA), word(at + _DTYPE)) == (array.ctypes.data, id(array.dtype))
        and (word(word(at + _SIZES)), word(word(at + _STRIDES))) == (3, 10)
    )
