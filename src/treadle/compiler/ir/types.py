"""The types of IR values. All are scalars: the front end takes aggregates apart."""


class Type:
    """A scalar type. `kind` is NumPy's letter for it, or "p" for a pointer.

    There is one object for each, so that they compare and hash by identity.
    """

    __slots__ = ("bits", "greatest", "is_float", "is_integer", "kind", "least", "name", "size")

    def __init__(self, name: str, kind: str, bits: int) -> None:
        self.name, self.kind, self.bits = name, kind, bits
        self.size = max(bits // 8, 1)  # the bytes that one takes in memory
        self.is_integer, self.is_float = kind in "iu", kind == "f"
        self.least = -(1 << bits - 1) if kind == "i" else 0
        self.greatest = self.least + (1 << bits) - 1

    def __repr__(self) -> str:
        return self.name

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
