"""Holds vectors of bools, and tracks which lanes are switched on."""

from treadle.compiler.llvm.writer import Register, Writer, repeated, vector_type


class Masks:
    """Without mask registers a bool is held as 32 equal bits, the form that comparisons give.

    LLVM would otherwise pack each `<N x i1>` that crosses a branch, and unpack it again.
    """

    def __init__(self, writer: Writer, lanes: int, register_bits: int) -> None:
        """`register_bits` is 0 where there are mask registers."""
        self._writer = writer
        self._lanes, self._register_lanes = lanes, register_bits // 32 or lanes
        self.element = element = "i32" if register_bits else "i1"
        self.type = vector_type(element, lanes)
        self.everyone = repeated(element, -1, lanes)
        self.nobody = Register(self.type, "zeroinitializer")
        self._slot = writer.slot(self.type)
        self._compared: dict[Register, Register] = {}
        self.full = True  # whether all lanes are known to be on

    @property
    def active(self) -> Register:
        return self.everyone if self.full else self._writer.load(self._slot)

    def activate(self, mask: Register) -> None:
        self._writer.store(self._slot, mask)
        self.full = mask == self.everyone

    def held(self, bits: Register, is_of_subwords: bool = False) -> Register:
        """A comparison of subwords is remembered, since a choice of them can use it as it is."""
        mask = self._writer.cast("sext", bits, self.type)
        self._compared.update([(mask, bits)] * is_of_subwords)
        return mask

    def bits(self, mask: Register) -> Register:
        if mask.type.endswith(" i1>"):
            return mask
        return self._compared.get(mask) or self._writer.compare("icmp slt", mask, "zeroinitializer")

    def both(self, first: Register, second: Register) -> Register:
        return second if first == self.everyone else self._writer.binary("and", first, second)

    def without(self, first: Register, second: Register) -> Register:
        return self.both(first, self._writer.binary("xor", second, self.everyone))

    def packed(self, mask: Register) -> Register:
        """One integer with a bit for each lane."""
        return self._writer.cast("bitcast", self.bits(mask), f"i{self._lanes}")

    def _folded(self, opcode: str, mask: Register) -> Register:
        """Packed, once its registers have been combined into one."""
        w, lanes = self._writer, self._lanes
        while lanes > self._register_lanes:
            lanes //= 2
            low, high = (w.shuffle(mask, None, range(start, start + lanes)) for start in (0, lanes))
            mask = w.binary(opcode, low, high)
        return w.cast("bitcast", self.bits(mask), f"i{lanes}")

    def any(self, mask: Register) -> Register:
        return self._writer.compare("icmp ne", self._folded("or", mask), 0)

    def none(self, mask: Register) -> Register:
        return self._writer.compare("icmp eq", self._folded("or", mask), 0)

    def all(self, mask: Register) -> Register:
        return self._writer.compare("icmp eq", self._folded("and", mask), -1)

    def first(self, mask: Register) -> Register:
        """The number of the lowest lane that is on."""
        return self._writer.intrinsic("cttz", self.packed(mask), Register("i1", "false"))

    def last(self, mask: Register) -> Register:
        """The number of the highest lane that is on."""
        above = self._writer.intrinsic("ctlz", self.packed(mask), Register("i1", "true"))
        return self._writer.binary("xor", above, self._lanes - 1)

    def blend(self, mask: Register, then: Register, otherwise: Register) -> Register:
        return self._writer.select(self.bits(mask), then, otherwise)
