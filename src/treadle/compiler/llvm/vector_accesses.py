"""Forms the addresses of a vector of items, and moves their fixed parts out of loops."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from treadle.compiler.ir.nodes import (
    Address,
    Atomic,
    Constant,
    Load,
    Operand,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.traversal import operands, split_offset
from treadle.compiler.ir.types import BOOL, INT64, Type
from treadle.compiler.llvm.scalar import ScalarEmitter
from treadle.compiler.llvm.vector_memory import Place, Simd
from treadle.compiler.llvm.vector_values import VectorValues
from treadle.compiler.llvm.writer import Register, memory_type, vector_type
from treadle.compiler.passes.uniformity import Uniformity


class VectorAccesses(VectorValues):
    def __init__(
        self, uniformity: Uniformity, width: int, simd: Simd, caller: ScalarEmitter | None
    ) -> None:
        super().__init__(uniformity, width, simd, caller)
        self.array_strides: set[Operand] = set()
        self.interleaved: set[Operand] = set()  # the buffers in which each lane has a copy
        self._grid_strides: dict[Load, tuple[Operand, Operand]] = {}
        self._rows: dict[Address, Register] = {}
        self._offsets: dict[object, Register] = {}  # since the last branch or change of mask
        # Like `_offsets` and the memory's `lane_offsets`, for as long as a loop keeps its mask.
        self._hoisted: dict[Statement, tuple[Register, list[Register]]] = {}

    def pointer(self, address: Address, type: Type | None = None) -> Register:
        """The address of lane 0, which may be switched off and so be out of bounds."""
        w, terms = self.writer, [*zip(address.indices, address.strides, strict=True)]
        pointer = self._rows.get(self._row_of(address)) if self._rows else None
        if pointer is None:
            pointer = self.scalar(address.pointer)
        else:
            terms = [term for term in terms if not self._is_in_row(term)]
        displacement = 0
        for index, stride in terms:
            if isinstance(stride, Constant):  # A constant part goes into the instruction.
                index, offset = split_offset(index, self._lets)
                if isinstance(index, Constant):
                    displacement += (int(index.value) + offset) * int(stride.value)
                    continue
                displacement += offset * int(stride.value)
            distance = w.binary("mul", self.resized(self.scalar(index), "i64"), self.scalar(stride))
            pointer = w.offset(pointer, distance)
        return w.offset(pointer, INT64.wrap(displacement)) if displacement else pointer

    @contextlib.contextmanager
    def settling(self, statements: Sequence[Statement], changing: set[Operand]) -> Iterator[None]:
        """Likewise the parts of addresses."""
        with super().settling(statements, changing):
            outer, self._rows = self._rows, {}
            rows: dict[Address, Register] = {}
            for access in statements:
                if isinstance(access, Load | Store) and self._is_settled([access.address.pointer]):
                    row = self._row_of(access.address)
                    if row.indices and row not in rows and self.uniform([row.pointer]):
                        rows[row] = outer.get(row) or self.pointer(row)
            self._rows = rows
            yield
            self._rows = outer

    def _is_in_row(self, term: tuple[Operand, Operand]) -> bool:
        """Whether it is a fixed part of an address that would cost something to compute."""
        is_scalar = None not in map(self.uniformity.lane_stride, term)
        return is_scalar and self._is_settled(term) and any(isinstance(o, Value) for o in term)

    def _row_of(self, address: Address) -> Address:
        terms = [*filter(self._is_in_row, zip(address.indices, address.strides, strict=True))]
        indices, strides = (tuple(term[n] for term in terms) for n in range(2))
        return address._replace(indices=indices, strides=strides)

    def place(self, access: Load | Store | Atomic, type: Type) -> Place:
        address = access.address
        step, alignment = self.uniformity.byte_stride(address), type.size if address.aligned else 1
        element, offsets = (memory_type(type), type.size, alignment), None
        if step is None:
            if pitch := self._pitch(address):
                return Place(self.pointer(address), None, None, *element, pitch)
            if access in self._hoisted:
                offsets, by_lane = self._hoisted[access]
                self.memory.lane_offsets[offsets, False] = by_lane
            offsets, terms = offsets or self._varying_part(address), zip(*address[1:3], strict=True)
            shared = [term for term in terms if self.uniform(term)]
            address = address._replace(
                indices=tuple(index for index, _ in shared), strides=tuple(s for _, s in shared)
            )
        is_readable = isinstance(access, Load) and step is None and access not in self._hoisted
        is_readable = is_readable and all(
            map(self._goes_forwards, address.indices, address.strides)
        )
        is_private = step == type.size and address.pointer in self.interleaved
        return Place(self.pointer(address), step, offsets, *element, None, is_readable, is_private)

    def has_own_axes(self, load: Load) -> bool:
        """Whether what differs between lanes is in bounds whatever the other terms are.

        It is not where two terms lie along one axis, as the start of a slice and an index in it do.
        """
        strides = load.address.strides
        plain = all(
            isinstance(stride, Constant) or stride in self.array_strides for stride in strides
        )
        own = [stride for _, stride in self._varying_terms(load.address)[1]]
        apart = all(stride in self.array_strides and strides.count(stride) == 1 for stride in own)
        return plain and apart and strides[:1] != (integer(1),)

    def _goes_forwards(self, index: Operand, stride: Operand) -> bool:
        """Whether a term stays in bounds even if another along the same axis is taken away."""
        onwards = stride.value > 0 if isinstance(stride, Constant) else stride in self.array_strides
        return onwards and not (isinstance(index, Constant) and index.value < 0)

    def _pitch(self, address: Address) -> Register | None:
        """The distance between the lanes' addresses, if loads for each lane can go by that."""
        w, steps = self.writer, [*map(self.uniformity.lane_stride, address.indices)]
        even = None not in steps and self.uniform((address.pointer, *address.strides))
        if not even or not self.masks.full or self.simd.fast_gather:
            return None
        total = Register("i64", "0")
        for step, stride in zip(steps, address.strides, strict=True):
            total = w.binary("add", total, w.binary("mul", self.scalar(stride), step))
        return total

    def _varying_terms(self, address: Address) -> tuple[str, tuple[tuple[Operand, Operand], ...]]:
        terms = zip(address.indices, address.strides, strict=True)
        width = vector_type("i32" if address.narrow else "i64", self.width)
        return width, tuple(term for term in terms if not self.uniform(term))

    def _varying_part(self, address: Address) -> Register:
        w, key = self.writer, self._varying_terms(address)
        if key not in self._offsets:
            offsets = Register(key[0], "zeroinitializer")
            for term in key[1]:
                index, stride = (self.resized(self.vector(part), key[0]) for part in term)
                offsets = w.binary("add", offsets, w.binary("mul", index, stride))
            self._offsets[key] = offsets
        return self._offsets[key]

    def _hoist_offsets(self, accesses: Iterable[Load | Store], changing: set[Operand]) -> None:
        """Take apart, ahead of a loop, the offsets of accesses that run under its mask."""
        self._hoisted = dict(self._hoisted)
        for access in accesses:
            address = access.address
            fixed = all(changing.isdisjoint(term) for term in self._varying_terms(address)[1])
            if (
                fixed
                and access not in self._hoisted
                and self.uniformity.byte_stride(address) is None
            ):
                if not self._pitch(address):
                    offsets = self._varying_part(address)
                    self._hoisted[access] = offsets, self.memory.offsets_by_lane(offsets, False)

    def load(self, load: Load) -> None:
        if self.uniform(operands(load)):
            return super().load(load)
        type = load.results[0].type
        if repeated := self._repeated(load):
            return self.registers.update({load.results[0]: repeated})
        place = self.place(load, type)
        if load in self._grid_strides:
            step, stride = (
                self.resized(self.scalar(part), "i64") for part in self._grid_strides[load]
            )
            self.memory.prefetch(place, self.writer.binary("mul", step, stride))
        loaded = self.memory.load(place, len(load.results))
        if type == BOOL:
            loaded = [
                self.masks.held(self.writer.compare("icmp ne", v, "zeroinitializer"))
                for v in loaded
            ]
        return self.registers.update(zip(load.results, loaded, strict=True))

    def _repeated(self, load: Load) -> Register | None:
        """For `x[j // 2]`: the even lanes read neighbouring elements, and so do the odd ones."""
        w, address, type = self.writer, load.address, load.results[0].type
        match self._varying_terms(address)[1]:
            case [(index, Constant(value=stride))] if stride == type.size and type != BOOL:
                root, offset = split_offset(index, self._lets)
            case _:
                return None
        shift = self._lets.get(root)
        if not (shift and shift.operation == "shr" and self.masks.full) or load.results[1:]:
            return None
        dividend, count = shift.arguments
        times = {1: 2, 2: 4}.get(int(count.value), 0) if isinstance(count, Constant) else 0
        is_even = self.uniformity.lane_stride(dividend) == 1 and self.uniform([address.pointer])
        if not (is_even and 0 < 2 * times <= self.width):
            return None
        row = self.pointer(
            address._replace(
                indices=tuple(integer(offset) if i is index else i for i in address.indices)
            )
        )
        piece, pieces = vector_type(memory_type(type), self.width // times), []
        for lane in range(times):
            own = w.binary("ashr", w.binary("add", self.scalar(dividend), lane), self.scalar(count))
            start = w.offset(row, w.binary("mul", self.resized(own, "i64"), type.size))
            pieces.append(w.value(piece, f"load {piece}, {start}, align 1"))
        order = (k % times * (self.width // times) + k // times for k in range(self.width))
        return w.shuffle(w.concatenate(pieces), None, order)

    def store(self, store: Store) -> None:
        if self.uniform(operands(store)):
            return super().store(store)
        type = store.value.type
        held = vector_type(memory_type(type), self.width)
        vectors = map(self.plain_vector, (store.value, *store.following))
        values = [self.writer.cast("zext", vector, held) for vector in vectors]
        return self.memory.store(self.place(store, type), values)

    def statements(self, body: Sequence[Statement]) -> None:
        self._forget_offsets()
        super().statements(body)
        self._forget_offsets()

    def _forget_offsets(self) -> None:
        self._offsets.clear()
        self.memory.lane_offsets.clear()
