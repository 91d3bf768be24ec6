"""Python's side of a `tr.jit` function's random draws, as `compiler/generators.py` describes."""

import ctypes
import functools
import math
import os
import random
import threading
import weakref
from copy import deepcopy
from typing import Any, cast

import numpy as np

from treadle.capture.arrays import address_of
from treadle.compiler.generators import FUNCTIONS, Word
from treadle.runtime.native import pieces
from treadle.runtime.transfer import to

_BINOMIAL_WORDS = 32  # It has 17.
_SPARE = int(Word.SPARE)
_CONTENTS = pieces.python_function(
    "PyCapsule_GetPointer", ctypes.c_uint64, ctypes.py_object, ctypes.c_char_p
)
_NUMPYS = np.random.mtrand._rand
_PYTHONS = random.random.__self__  # type: ignore[attr-defined]
# A function holds it while it may draw from either, which all threads share.
_shared = threading.RLock()


def _renew_lock() -> None:
    global _shared
    _shared = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class _Handle(np.ndarray[Any, Any]):
    generator: object
    waiting: object


class _LockingHandle(_Handle):
    lock: Any = None

    def __del__(self) -> None:
        if self.lock is not None:
            self.lock.release()


class _Waiting:
    """Stands in for the `gauss_next` of Python's generator, while that has a handle."""

    def __init__(self, generator: Any) -> None:
        self.number, self._generator = ctypes.c_double(), generator
        self.load()

    def load(self) -> None:
        found = self._generator.gauss_next
        self.number.value = math.nan if found is None else found

    def store(self) -> None:
        number = self.number.value
        self._generator.gauss_next = number if number == number else None

    __del__ = store


_WAITING: weakref.WeakValueDictionary[int, _Waiting] = weakref.WeakValueDictionary()


def _words(address: int, count: int) -> Any:
    return (ctypes.c_uint64 * count).from_address(address)


@functools.cache
def _blank() -> np.ndarray[Any, Any]:
    """A build of NumPy that lacks one of the functions leaves every draw to a request."""
    words = np.zeros(len(Word) + len(FUNCTIONS) + _BINOMIAL_WORDS, np.uint64)
    try:
        library = ctypes.CDLL(np.random._generator.__file__)
        found = (ctypes.cast(library[f"random_{name}"], ctypes.c_void_p) for name in FUNCTIONS)
        words[len(Word) : -_BINOMIAL_WORDS] = [each.value or 0 for each in found]
        words[Word.IS_NATIVE] = 1
    except (AttributeError, OSError):
        pass
    return words


@functools.cache
def _legacy_offset() -> int:
    """Where a `RandomState` keeps a pointer, a flag and the normal number in waiting, or -1."""
    sample = np.random.RandomState(0)
    sample.standard_normal()
    waiting = np.float64(sample.get_state()[4]).view(np.uint64)  # type: ignore[index]
    words = _words(id(sample), type(sample).__basicsize__ // 8)
    places = (n for n in range(2, len(words)) if (words[n - 1] % 2**32, words[n]) == (1, waiting))
    return next((8 * (n - 2) for n in places), -1)


@functools.cache
def _python_offset() -> int:
    """Where a `random.Random` keeps its position, and then its words, or -1."""
    sample = random.Random(0)
    sample.random()
    *words, position = sample.getstate()[1]
    whole = ctypes.string_at(id(sample), type(sample).__basicsize__)
    return whole.find(np.array([position, *words], np.uint32).tobytes())


def handle(owner: Any) -> np.ndarray[Any, Any]:
    """For a generator, or one of its methods. None stands for that of `np.random.rand`."""
    generator = _NUMPYS if owner is None else getattr(owner, "__self__", owner)
    made: Any = _words_for(generator, getattr(generator, "_bit_generator", None)).copy()
    if type(made) is _LockingHandle:
        _shared.acquire()
        made.lock = _shared
    made.generator = generator
    if type(generator) is random.Random:
        made.waiting = _WAITING[id(generator)] = _WAITING.get(id(generator)) or _Waiting(generator)
        made[_SPARE] = ctypes.addressof(made.waiting.number)
    else:
        made[_SPARE] = address_of(made) + made.nbytes - 8 * _BINOMIAL_WORDS
    return cast(_Handle, made)


@functools.lru_cache(maxsize=16)
def _words_for(generator: Any, bit_generator: Any) -> _Handle:
    """What all the handles of a generator have in common."""
    is_shared = generator is _NUMPYS or generator is _PYTHONS
    words: Any = _blank().view(_LockingHandle if is_shared else _Handle).copy()
    words[Word.OBJECT], offset = id(generator), 0
    if type(generator) is random.Random:
        offset, words[Word.IS_NATIVE] = _python_offset(), 1
    elif isinstance(generator, np.random.Generator | np.random.RandomState):
        words[Word.BIT_GENERATOR] = address = _CONTENTS(bit_generator.capsule, b"BitGenerator")
        words[Word.STATE], _, words[Word.NEXT_UINT32], words[Word.NEXT_DOUBLE] = _words(address, 4)
        offset = _legacy_offset() if isinstance(generator, np.random.RandomState) else 0
    if offset < 0:
        words[Word.IS_NATIVE] = 0
    words[Word.OWN_STATE] = id(generator) + offset
    return cast(_Handle, words)


def make(name: str, /, *arguments: Any, **keywords: Any) -> np.ndarray[Any, Any]:
    """The handle of a new generator, or of NumPy's bit generator or seed sequence."""
    maker = random.Random if name == "Random" else getattr(np.random, name)
    return handle(maker(*arguments, **keywords))


def copy(generator: Any) -> np.ndarray[Any, Any]:
    """The handle of another in the same state."""
    if waiting := _WAITING.get(id(generator)):
        waiting.store()
    return handle(deepcopy(generator))


def assign(generator: Any, source: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = source.bit_generator.state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(source.get_state(legacy=False))
    else:
        ask(generator, "setstate", False, source.getstate())


def ask(generator: Any, name: str, is_offloaded: bool, /, *arguments: Any, **keywords: Any) -> Any:
    """Call a method, with the host's arrays."""
    if is_offloaded:
        arguments, keywords = to((arguments, keywords), "cpu")
    if name == "seed" and generator is _NUMPYS:
        return np.random.seed(*arguments, **keywords)
    if waiting := _WAITING.get(id(generator)):
        waiting.store()
    found = getattr(generator, name)(*arguments, **keywords)
    if waiting:
        waiting.load()
    return found
