"""Discrete Fourier transforms along one axis, in double precision, and windows."""

import math
from typing import Any

import numpy as np

from treadle.language.items import unchecked
from treadle.language.ndarrays.basis import (
    along,
    axes_of,
    on_lines,
    refuse,
    steps,
    tabulate,
    with_axis,
    with_item,
)


def _transform_line(line: Any, room: Any) -> None:
    """Stockham's algorithm, with a pass for each prime factor of the length."""
    n, done, radix = len(line), 1, 2
    old, new = n, 2 * n
    with unchecked():
        for k in steps(n, 16, n):
            room[old + k] = line[k]
        while done < n:
            while n // done % radix:
                radix += 1
            rest = n // (done * radix)
            for k in range(done if radix == 2 else 0):
                root, first = room[k * rest], old + 2 * k * rest
                for j in range(rest):
                    even, odd = room[first + j], root * room[first + rest + j]
                    room[new + k * rest + j] = even + odd
                    room[new + (k + done) * rest + j] = even - odd
            for k in range(0 if radix == 2 else done * radix):
                first = old + k % done * rest * radix
                for j in range(rest):
                    total, turn = room[first + j], 0
                    for r in range(1, radix):
                        turn += k * rest - (n if turn + k * rest >= n else 0)
                        total += room[turn] * room[first + r * rest + j]
                    room[new + k * rest + j] = total
            old, new, done = new, old, done * radix
        for k in steps(n, 16, n):
            line[k] = room[old + k]


def _room(size: Any, sign: int) -> Any:
    """The roots of unity, and then two lines. It is kept out of registers, to be indexed.

    Each root is a product of one for each bit of its number.
    """
    room, done = np.ones(3 * size + 16, complex), 1
    with unchecked():
        while done < size:
            angle = sign * math.tau * done / size
            root = complex(math.cos(angle), math.sin(angle))
            for k in range(min(done, size - done)):
                room[done + k] = root * room[k]
            done *= 2
    return room


def _transform(a: Any, n: Any, axis: Any, norm: Any, sign: int) -> Any:
    array, place = with_axis(a, axis)
    size = array.shape[place] if n is None else n
    if norm is not None and norm not in ("backward", "ortho", "forward"):
        refuse('the norm of a transform must be "backward", "ortho" or "forward"')
    if size < 1:
        raise ValueError("a Fourier transform needs at least one point")
    scale = size**-0.5 if norm == "ortho" else 1 / size if (norm == "forward") == (sign < 0) else 1
    work = tabulate(
        with_item(array.shape, place, size),
        lambda i: np.complex128(array[i] if i[place] < array.shape[place] else 0) * scale,
    )
    room = _room(size, sign)
    on_lines(lambda line: _transform_line(line, room), place, work)
    is_single = array.dtype in (np.float16, np.float32, np.complex64)
    return work.astype(np.complex64) if is_single else work


def fft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    return _transform(a, n, axis, norm, -1)


def ifft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    return _transform(a, n, axis, norm, 1)


def fft2(a: Any, *, norm: Any = None) -> Any:
    return fft(fft(a, norm=norm), None, -2, norm)


def ifft2(a: Any, *, norm: Any = None) -> Any:
    return ifft(ifft(a, norm=norm), None, -2, norm)


def rfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    whole, place = with_axis(fft(a, n, axis, norm), axis)
    return whole[along(place, slice(whole.shape[place] // 2 + 1))].copy()


def irfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    half, place = with_axis(a, axis)
    size = 2 * (half.shape[place] - 1) if n is None else n

    def element(i: Any) -> Any:
        k = min(i[place], size - i[place])
        z = half[with_item(i, place, k)] if k < half.shape[place] else False
        return z if k == i[place] else z.conjugate()

    whole = tabulate(with_item(half.shape, place, size), element, half)
    return ifft(whole, None, place, norm).real.copy()


def fftfreq(n: int, d: Any = 1.0) -> Any:
    return tabulate((n,), lambda i: np.float64(i[0] - n if 2 * i[0] >= n else i[0]) / (n * d))


def rfftfreq(n: int, d: Any = 1.0) -> Any:
    return np.arange(n // 2 + 1) / (n * d)


def _shifted(x: Any, axes: Any, sign: int) -> Any:
    chosen = axes_of(np.ndim(x), axes)
    return np.roll(x, tuple(sign * (np.shape(x)[n] // 2) for n in chosen), chosen)


def fftshift(x: Any, axes: Any = None) -> Any:
    return _shifted(x, axes, 1)


def ifftshift(x: Any, axes: Any = None) -> Any:
    return _shifted(x, axes, -1)


def _cosines(size: int, mean: float, first: float, second: float) -> Any:
    angles = np.arange(1 - size, size, 2) * (math.pi / max(size - 1, 1))
    return mean + first * np.cos(angles) + second * np.cos(2 * angles)


def hanning(M: int) -> Any:  # noqa: N803
    return _cosines(M, 0.5, 0.5, 0.0)


def hamming(M: int) -> Any:  # noqa: N803
    return _cosines(M, 0.54, 0.46, 0.0)


def blackman(M: int) -> Any:  # noqa: N803
    return _cosines(M, 0.42, 0.5, 0.08)


def bartlett(M: int) -> Any:  # noqa: N803
    return 1 - np.abs(np.arange(1 - M, M, 2)) / max(M - 1, 1)
