"""The types of IR values. All are scalars: the front end takes aggregates apart."""

from typing import NamedTuple


class Type(NamedTuple):
    """A scalar type. `kind` is NumPy's letter for it, or "p" for a pointer."""

    name: str
    kind: str
    bits: int

    @property
    def size(self) -> int:
        """The bytes that one takes in memory."""
        return max(self.bits // 8, 1)

    @property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def least(self) -> int:
        return -(1 << self.bits - 1) if self.kind == "i" else 0

    @property
    def greatest(self) -> int:
        return self.least + (1 << self.bits) - 1

    def wrap(self, number: int) -> int:
        """The value of this integer type that has the same low bits as `number`."""
        return (number - self.least) % (1 << self.bits) + self.least


BOOL = Type("bool", "b", 1)
INT8, INT16, INT32, INT64 = (Type(f"int{bits}", "i", bits) for bits in (8, 16, 32, 64))
UINT8, UINT16, UINT32, UINT64 = (Type(f"uint{bits}", "u", bits) for bits in (8, 16, 32, 64))
# float16 is only loaded, stored and converted: arithmetic takes a wider type.
FLOAT16, FLOAT32, FLOAT64 = (Type(f"float{bits}", "f", bits) for bits in (16, 32, 64))
POINTER = Type("pointer", "p", 64)

TYPES = {
    type.name: type
    for type in (
        *(BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64),
        *(FLOAT16, FLOAT32, FLOAT64, POINTER),
    )
}
