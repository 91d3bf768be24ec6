"""Keeps a `prange`'s scalar reductions in registers, for as long as an entry point runs."""

from collections.abc import Callable
from typing import cast

from treadle.compiler.ir.nodes import TOTAL, Atomic, Constant, Kernel, Operand
from treadle.compiler.ir.operations import identity
from treadle.compiler.ir.traversal import walk
from treadle.compiler.llvm import atomics
from treadle.compiler.llvm.writer import Register, Writer, scalar_type, vector_type


def _place(atomic: Atomic) -> tuple[Operand, int]:
    pointer, indices, strides, *_ = atomic.address
    terms = zip(indices, strides, strict=True)
    return pointer, sum(int(cast(Constant, a).value * cast(Constant, b).value) for a, b in terms)


class Totals:
    """Each has a partial result in each of `width` lanes."""

    def __init__(
        self, writer: Writer, kernel: Kernel, width: int, scalar: Callable[[Operand], Register]
    ) -> None:
        self._writer, self._width, self._scalar = writer, width, scalar
        self._held: dict[tuple[Operand, int], tuple[Atomic, Register]] = {}
        given = {parameter.value for parameter in kernel.parameters}
        for s in walk(kernel.region):
            if isinstance(s, Atomic) and s.address.sharing == TOTAL and s.address.pointer in given:
                type, start = scalar_type(s.result.type), self.start(s)
                slot = writer.slot(vector_type(type, width) if width > 1 else type)
                writer.store(slot, start)
                self._held.setdefault(_place(s), (s, slot))

    def __bool__(self) -> bool:
        return bool(self._held)

    def __contains__(self, atomic: Atomic) -> bool:
        return atomic.address.sharing == TOTAL and _place(atomic) in self._held

    def start(self, atomic: Atomic) -> Register:
        """What changes nothing."""
        one = self._scalar(identity(atomic.operation, atomic.result.type)[0])
        return self._writer.splat(one, self._width) if self._width > 1 else one

    def add(self, atomic: Atomic, terms: Register) -> None:
        w, slot = self._writer, self._held[_place(atomic)][1]
        w.store(slot, atomics.combine(w, atomic, [w.load(slot)], [terms])[0])

    def finish(self) -> None:
        w = self._writer
        for (pointer, offset), (atomic, slot) in self._held.items():
            total = atomics.of_lanes(w, atomic, [w.load(slot)], self._width)
            atomics.update(w, atomic, w.offset(self._scalar(pointer), offset), total, "")
