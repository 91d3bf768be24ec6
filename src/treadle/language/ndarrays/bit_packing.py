"""Arrays of bits, eight to a byte."""

from typing import Any

import numpy as np

from treadle.language.ndarrays.basis import refuse, tabulate, with_axis, with_item
from treadle.language.values import unroll


def _shift(bit: Any, order: str) -> Any:
    if order not in ("big", "little"):
        refuse('the order of bits must be "big" or "little"')
    return 7 - bit if order == "big" else bit


def packbits(a: Any, /, axis: Any = None, bitorder: str = "big") -> Any:
    bits, n = with_axis(a, axis)

    def element(i: Any) -> Any:
        byte = 0
        for bit in unroll(range(8)):
            if 8 * i[n] + bit < bits.shape[n]:
                byte |= int(bits[with_item(i, n, 8 * i[n] + bit)] != 0) << _shift(bit, bitorder)
        return np.uint8(byte)

    return tabulate(with_item(bits.shape, n, (bits.shape[n] + 7) // 8), element)


def unpackbits(a: Any, /, axis: Any = None, count: Any = None, bitorder: str = "big") -> Any:
    packed, n = with_axis(a, axis)
    if packed.dtype != np.uint8:
        refuse("`np.unpackbits` takes an array of uint8")
    whole = 8 * packed.shape[n]

    def element(i: Any) -> Any:
        byte = int(packed[with_item(i, n, i[n] >> 3)]) if i[n] < whole else 0
        return np.uint8(byte >> _shift(i[n] & 7, bitorder) & 1)

    size = whole if count is None else count if count >= 0 else whole + count
    return tabulate(with_item(packed.shape, n, size), element)
