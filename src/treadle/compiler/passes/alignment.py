"""Alignment analysis: each offset's remainder by a power of two, and so each address's."""

import functools
import math
from collections.abc import Iterable

from treadle.capture.arrays import WIDEST_ACCESS
from treadle.compiler.ir.nodes import Address, Constant, Let, Operand, Parameter
from treadle.tuples import NamedTuple


class _Congruence(NamedTuple):
    """A number that is `remainder` more than a multiple of `modulus`."""

    modulus: int
    remainder: int = 0

    def plus(self, other: "_Congruence") -> "_Congruence":
        return _Congruence(math.gcd(self.modulus, other.modulus), self.remainder + other.remainder)

    def times(self, other: "_Congruence") -> "_Congruence":
        (m, r), (n, s) = self, other
        return _Congruence(math.gcd(m * n, m * s, n * r, WIDEST_ACCESS), r * s % WIDEST_ACCESS)


_MINUS = _Congruence(WIDEST_ACCESS, -1)


class Alignment:
    """Wrapping and narrowing keep the low bits, so neither changes an alignment."""

    def __init__(self, parameters: Iterable[Parameter], lets: Iterable[Let]) -> None:
        """`lets` are in the kernel's order."""
        self._known: dict[Operand, _Congruence] = {
            p.value: _Congruence(p.alignment) for p in parameters
        }
        for let in lets:
            if all(operand.type.kind in "iu" for operand in (let.result, *let.arguments)):
                first, last = self._of(let.arguments[0]), self._of(let.arguments[-1])
                match let.operation:
                    case "mul":
                        self._known[let.result] = first.times(last)
                    case "add":
                        self._known[let.result] = first.plus(last)
                    case "sub":
                        self._known[let.result] = first.plus(last.times(_MINUS))
                    case "neg":
                        self._known[let.result] = first.times(_MINUS)
                    case "convert" | "exact_convert":
                        self._known[let.result] = first

    def _of(self, operand: Operand) -> _Congruence:
        if isinstance(operand, Constant):
            return _Congruence(WIDEST_ACCESS, int(operand.value) % WIDEST_ACCESS)
        return self._known.get(operand) or _Congruence(1)

    def of_address(self, address: Address) -> int:
        pairs = zip(address.indices, address.strides, strict=True)
        terms = (self._of(index).times(self._of(stride)) for index, stride in pairs)
        return math.gcd(*functools.reduce(_Congruence.plus, terms, self._of(address.pointer)))
