"""Counter-based random numbers, which are the same in a kernel and in plain Python.

The arithmetic is on Python ints. No result depends on more than their low 64 bits, so a kernel
needs no checks for overflow.
"""

import math
from typing import Any, NamedTuple

import numpy as np

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.

__all__ = ["Philox"]

_WORD = 2**32 - 1
_GREATEST = 2**63 - 1


def __dir__() -> list[str]:
    return __all__


class Philox(NamedTuple):
    """A place in a stream of Philox4x32-10 random numbers. Each field counts modulo 2**64.

    It never changes, so each method returns its result and the generator to use next:

        rng = Philox(seed, tr.index())
        x, rng = rng.uniform()
    """

    seed: int | np.integer[Any]
    """Chooses the key."""
    stream: int | np.integer[Any] = 0
    """Chooses one of the seed's independent sequences. Give each item its own."""
    counter: int | np.integer[Any] = 0
    """The place in that sequence, in blocks of 128 bits."""

    def block(self) -> tuple[tuple[int, int, int, int], "Philox"]:
        """Four random ints of 32 bits each."""
        seed, stream, counter = _whole(self.seed), _whole(self.stream), _whole(self.counter)
        a, b, c, d = counter, counter >> 32, stream, stream >> 32
        low_key, high_key = seed, seed >> 32
        for _ in range(10):
            first, second = (a & _WORD) * 0xD2511F53, (c & _WORD) * 0xCD9E8D57
            a, b = (second >> 32 & _WORD) ^ b ^ low_key, second
            c, d = (first >> 32 & _WORD) ^ d ^ high_key, first
            low_key, high_key = low_key + 0x9E3779B9, high_key + 0xBB67AE85
        words = a & _WORD, b & _WORD, c & _WORD, d & _WORD
        return words, Philox(self.seed, self.stream, counter + 1)

    def integer(self, low: Any, high: Any) -> tuple[int, "Philox"]:
        """An int from `low` up to but not including `high`, each exactly as likely."""
        span = _whole(high) - _whole(low)
        if not (-_GREATEST - 1 <= low < high <= _GREATEST and 0 < span <= _GREATEST):
            raise ValueError("a random integer needs int64 bounds with 0 < high - low < 2**63")
        rng = self
        while True:
            words, rng = rng.block()
            offset, fair = _below(span, words)
            if fair:
                return int(low) + offset, rng

    def uniform(self, dtype: Any = float, size: int | None = None) -> tuple[Any, "Philox"]:
        """A float in [0, 1), or a tuple of `size` of them."""
        single = _is_single(dtype)
        numbers, rng = _numbers(self, single, _count(size))
        values: tuple[Any, ...] = ()
        for number in numbers:
            values += (_fraction(number, single),)
        return values[0] if size is None else values, rng

    def normal(self, dtype: Any = float, size: int | None = None) -> tuple[Any, "Philox"]:
        """A standard normal float, or a tuple of `size` of them, by the Box-Muller transform."""
        single, count = _is_single(dtype), _count(size)
        numbers, rng = _numbers(self, single, count + count % 2)
        real = np.float32 if single else float
        values: tuple[Any, ...] = ()
        for first, second in zip(numbers[::2], numbers[1::2], strict=True):
            radius = real(math.sqrt(-2 * math.log(_positive_fraction(first, single))))
            angle = math.tau * _fraction(second, single)
            values += (radius * real(math.cos(angle)),)
            if len(values) < count:
                values += (radius * real(math.sin(angle)),)
        return values[0] if size is None else values, rng


def _whole(number: Any) -> int:
    if not isinstance(number, (int, np.integer)):
        raise TypeError(
            "the seed, stream, counter and bounds of a Philox must be integers. "
            "In a 2-D range, use `i * columns + j` as the stream."
        )
    return int(number)


def _is_single(dtype: Any) -> bool:
    if dtype not in (np.float32, np.float64, float):
        raise TypeError(
            "the dtype of a random float must be np.float32, np.float64 or float. "
            "For other bounds or another width, scale the result."
        )
    return dtype in (np.float32,)


def _count(size: int | None) -> int:
    if size is None:
        return 1
    if not 1 <= size <= 64:
        raise ValueError("the size of a tuple of random floats must be from 1 to 64")
    return size


def _numbers(rng: Philox, single: bool, count: int) -> tuple[tuple[int, ...], Philox]:
    """`count` ints, of 32 bits each if `single` and otherwise of 53."""
    numbers: tuple[int, ...] = ()
    # A kernel unrolls a loop over a tuple, which lets `numbers` grow.
    for _ in (None,) * -(-count // (4 if single else 2)):
        (a, b, c, d), rng = rng.block()
        numbers += (a, b, c, d) if single else (b << 21 | a >> 11, d << 21 | c >> 11)
    return numbers[:count], rng


def _fraction(number: int, single: bool) -> Any:
    return np.float32(number >> 8) * 2.0**-24 if single else number * 2.0**-53


def _positive_fraction(number: int, single: bool) -> Any:
    """A fraction that is never zero. Its low bits count too, since they make the far tail."""
    return np.float32(np.int32(number >> 1 | 1)) * 2.0**-31 if single else (number | 1) * 2.0**-53


def _below(span: int, words: tuple[int, int, int, int]) -> tuple[int, bool]:
    """An int below `span`, and False if it is from the surplus that would bias the result."""
    if span <= 2**31:  # Lemire's method, which seldom has to divide.
        product = words[0] * span
        rest = product & _WORD
        return product >> 32, rest >= span or rest >= 2**32 % span
    number = words[1] << 31 | words[0] >> 1
    offset = number % span
    return offset, number - offset <= _GREATEST - (span - 1)
