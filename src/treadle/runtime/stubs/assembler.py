"""Writes the instructions of `machine.ll`, and makes a Python callable of them."""

import contextlib
import copy
import ctypes
import functools
import itertools
import os
import struct
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from treadle.errors import CompileError
from treadle.runtime.native import pieces

# A stub takes the kernel's function, its arguments, the packed range or None, and the stream or
# None. It returns whether it has launched the kernel. cuda/stubs.py has its own first and third.
Stub: TypeAlias = Callable[[Any, tuple[Any, ...], Any, Any], bool]

STARTED, FUNCTION, ARGUMENTS, RANGE, STREAM = range(5)
# An object's header ends with its type.
HEADER = object.__basicsize__
# A tuple's length follows its header, and then come its items.
ITEMS = tuple.__basicsize__
LOW_HALF = 2**32 - 1

_WORD = 2**64 - 1
_INSTRUCTIONS = (
    *("move", "locate", "load", "compare", "doubt", "expect", "integer"),
    *("call", "take", "borrow", "describe", "span", "crowd", "packed", "skip", "multiply"),
    *("launch", "stop"),
)
_FASTCALL, _WITH_KEYWORDS = 0x80, 0x3
_EQUAL = 2

# Direct threading: an instruction ends with a jump of its own to the next.
_THREADED = """
define void @do_NAME(ptr %frame, ptr %at) nounwind {
  %next = call ptr @NAME(ptr %frame, ptr %at)
  %stopped = icmp eq ptr %next, null
  br i1 %stopped, label %stop, label %jump
jump:
  %code = load ptr, ptr %next
  musttail call void %code(ptr %frame, ptr %next)
  ret void
stop:
  ret void
}
"""


def _threaded(target: object) -> str:
    return "".join(_THREADED.replace("NAME", name) for name in _INSTRUCTIONS)


PIECE = pieces.Piece("stubs", os.path.dirname(__file__), ("machine.ll",), _threaded)


@functools.cache
def _machine() -> tuple[Any, int]:
    """The native code, and the address of a `PyMethodDef` for its entry."""
    library = pieces.load(
        PIECE, (*(f"do_{name}" for name in _INSTRUCTIONS), "run", "call_function")
    )
    return library, _method(library["run"], _FASTCALL)


@functools.cache
def _method(address: int, flags: int) -> int:
    name = pieces.immortal(ctypes.create_string_buffer(b"stub"))
    fields = (ctypes.addressof(name), address, flags, 0)
    return ctypes.addressof(pieces.immortal((ctypes.c_uint64 * 4)(*fields)))


def _callable(method: int, own: tuple[Any, ...]) -> Any:
    pointer, held = ctypes.c_void_p, ctypes.py_object
    return pieces.python_function("PyCFunction_NewEx", held, pointer, held, pointer)(
        method, own, None
    )


def as_function(stub: Any, function: object, fallback: Callable[..., Any]) -> Callable[..., Any]:
    """What tries the stub of a `tr.jit` function, and gives its result, with no Python frame."""
    method = _method(_machine()[0]["call_function"], _WITH_KEYWORDS)
    made: Callable[..., Any] = _callable(method, (stub.__self__, function, b"", fallback, None))
    return made


def has_machine() -> bool:
    """False if nothing holds the native code, and it may not be compiled."""
    try:
        return bool(_machine())
    except CompileError:
        return False


@functools.cache
def slot_offset(cls: type, name: str) -> int:
    """Where instances keep a slot, found by looking for a marker in one."""
    sample: object = object.__new__(cls)
    marker = object()
    setattr(sample, name, marker)
    words = (ctypes.c_uint64 * (cls.__basicsize__ // 8)).from_address(id(sample))
    return 8 * list(words).index(id(marker))


class Assembler:
    """Methods take and return register numbers. Each guard stops the stub unless it holds."""

    def __init__(self) -> None:
        self._library, self._definition = _machine()
        self._words = [0] * (1 + STREAM)
        self._constants: dict[int, int] = {}
        self._owned = 0
        self._code: list[int] = []
        self._kept: list[object] = []
        self._marks: dict[int, int] = {}
        self._done: set[object] = set()
        self._unused = self.words(0)

    def once(self, write: Callable[["Assembler"], None]) -> None:
        """Write guards that concern the whole call, unless they are there already."""
        if write not in self._done:
            self._done.add(write)
            write(self)

    def words(self, *initial: int) -> int:
        """The first of some new registers that lie side by side."""
        self._words.extend(initial)
        return len(self._words) - len(initial)

    def number(self, number: int) -> int:
        if number not in self._constants:
            self._constants[number] = self.words(number)
        return self._constants[number]

    def object(self, value: Any) -> int:
        """A register that holds an object, which the stub keeps alive."""
        self._kept.append(sys.intern(value) if type(value) is str else value)
        return self.number(id(self._kept[-1]))

    def helper(self, value: Any, mark: int = 0) -> int:
        """As `object`, for one that each stub makes anew. In the outline it counts as `mark`."""
        self._kept.append(value)
        register = self.words(id(value))
        self._marks[register] = mark
        return register

    def guesses(self, *initial: int) -> int:
        """As `words`, for numbers that only make some calls quicker. The outline omits them."""
        first = self.words(*initial)
        self._marks |= dict.fromkeys(range(first, len(self._words)), 0)
        return first

    @contextlib.contextmanager
    def unless_at(self, address: int, offset: int, first: int, count: int = 1) -> Iterator[None]:
        """The block is skipped if some words in memory equal the registers from `first` on."""
        operands = (address, self.number(offset), first, self.number(count))
        self.emit("skip", *operands, distance := self.words(0), into=self._unused)
        start = len(self._code)
        yield
        self._words[distance] = len(self._code) - start

    def emit(self, instruction: str, *operands: int, into: int | None = None) -> int:
        result = self.words(0) if into is None else into
        self._code += (self._library[f"do_{instruction}"], result, *operands)
        return result

    def load(self, address: int, offset: int, into: int | None = None) -> int:
        return self.emit("load", address, self.number(offset), into=into)

    def _call(self, instruction: str, function: str | int, given: tuple[int, ...], to: int) -> int:
        address = pieces.python_address(function) if isinstance(function, str) else function
        padded = (*given, *[self._unused] * 3)[:3]
        return self.emit(instruction, self.number(address), *padded, into=to)

    def call(self, function: str | int, *arguments: int, into: int | None = None) -> int:
        """The word that a C function, or one of CPython's by name, returns."""
        return self._call("call", function, arguments, self.words(0) if into is None else into)

    def take(self, function: str, *arguments: int) -> int:
        """The object that a function makes. Guards that there is one."""
        self._owned += 1
        return self._call("take", function, arguments, -self._owned)

    def member(self, cls: int, name: str) -> int:
        """What a class or its bases hold under a name. Guards that there is something."""
        if sys.version_info >= (3, 13):  # Without the GIL, a borrowed object may go at any time.
            return self.take("_PyType_LookupRef", cls, self.object(name))
        self._owned += 1
        return self._call("borrow", "_PyType_Lookup", (cls, self.object(name)), -self._owned)

    def apply(self, function: Callable[[Any], Any], argument: int) -> int:
        return self.take("PyObject_CallOneArg", self.helper(function), argument)

    def hand_over(self, function: Callable[[int], Any], *registers: int) -> None:
        """Start, by calling a function with the address of these words."""
        first = self.words(*[0] * len(registers))
        for into, register in enumerate(registers, first):
            self.emit("move", register, into=into)
        address = self.take("PyLong_FromVoidPtr", self.emit("locate", first))
        self.emit("move", self.number(1), into=STARTED)
        self.apply(function, address)

    def call_without_arguments(self, function: Callable[[], Any]) -> int:
        return self.take("PyObject_CallNoArgs", self.object(function))

    def attribute(self, owner: int, name: str) -> int:
        return self.take("PyObject_GetAttr", owner, self.object(name))

    def integer(self, number: int, into: int | None = None) -> int:
        """A Python int as a word. Guards that it fits."""
        word = self.call("PyLong_AsLongLong", number, into=into)
        self.expect(self.call("PyErr_Occurred", into=self._unused), 0)
        return word

    def integers(self, numbers: int, count: int, first: int) -> None:
        """Guard that a tuple of ints has so many, and put them in the registers from `first` on."""
        self.expect_at(numbers, HEADER, self.number(count))
        for n in range(count):
            self.emit("integer", numbers, self.number(ITEMS + 8 * n), into=first + n)

    def compare(self, first: int, second: int, mask: int = _WORD, agree: bool = True) -> None:
        self.emit("compare", first, second, *map(self.number, (mask, agree)), into=self._unused)

    def expect(self, word: int, number: int, mask: int = _WORD) -> None:
        self.compare(word, self.number(number), mask)

    def expect_at(self, address: int, offset: int, expected: int, mask: int = _WORD) -> None:
        """Guard that the word in memory is the same as the register `expected`."""
        operands = (address, self.number(offset), expected, self.number(mask))
        self.emit("expect", *operands, into=self._unused)

    def slot(self, owner: int, cls: type, name: str) -> int:
        """What an instance holds in one of its `__slots__`. It is not held.

        So the slot must never be rebound, unless the word is only compared.
        """
        return self.load(owner, slot_offset(cls, name))

    def expect_object(self, register: int, value: Any) -> None:
        self.compare(register, self.object(value))

    def expect_type(self, register: int, cls: type) -> None:
        self.expect_at(register, HEADER - 8, self.object(cls))

    def expect_equal(self, register: int, value: Any) -> None:
        """The fields of a structured dtype can be renamed in place, so a copy is compared."""
        kept = copy.deepcopy(value) if getattr(value, "names", None) else value
        operands = (register, self.helper(kept, hash(value)), self.number(_EQUAL))
        self.expect(self.call("PyObject_RichCompareBool", *operands), 1, LOW_HALF)

    def expect_unchanged(self, word: Any) -> None:
        """Guard that a ctypes object still starts with the word that it does now."""
        self.object(word)
        now = ctypes.c_uint64.from_buffer(word).value
        self.expect_at(self.number(ctypes.addressof(word)), 0, self.number(now))

    def launch(self, function: int, *arguments: int) -> int:
        return self.emit("launch", function, *(*arguments, *[self._unused] * 11)[:11])

    def finish(self) -> Stub:
        self.emit("stop", into=self._unused)
        words = (self._owned, len(self._words), *self._words, *self._code)
        packed = struct.pack(f"={len(words)}Q", *(word & _WORD for word in words))
        outline = hash((*map(self._marks.get, itertools.count(), self._words), *self._code))
        stub: Stub = _callable(self._definition, (packed, Exception, outline, *self._kept))
        return stub


def outline_of(stub: Any) -> int:
    """A number that is the same for stubs which serve the same calls, and seldom for others."""
    return int(stub.__self__[2])
