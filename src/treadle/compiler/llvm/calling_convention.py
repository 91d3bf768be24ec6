"""How emitted functions return several values: a few in registers, and more through memory."""

from collections.abc import Iterator, Sequence

from treadle.compiler.llvm.writer import Register, Writer
from treadle.tuples import NamedTuple

# LLVM's instruction selection takes quadratic time in the size of a returned structure.
_IN_REGISTERS = 4


class Callee(NamedTuple):
    """An emitted function."""

    name: str
    returned: list[str]  # the types

    @property
    def structure(self) -> str:
        return f"{{{', '.join(self.returned)}}}"

    def field(self, w: Writer, memory: str, position: int) -> Register:
        """One of the returned values in memory, as a slot."""
        place = w.value(
            "ptr", f"getelementptr {self.structure}, ptr {memory}, i32 0, i32 {position}"
        )
        return Register(self.returned[position], place.name)

    def call(self, w: Writer, arguments: Sequence[Register]) -> Iterator[Register]:
        """Emit a call. Each returned value is fetched where the iterator is asked for it."""
        listed, fields = [*map(str, arguments)], enumerate(self.returned)
        if len(self.returned) <= _IN_REGISTERS:
            whole = w.value(
                self.structure, f"call fastcc {self.structure} @{self.name}({', '.join(listed)})"
            )
            return (w.value(type, f"extractvalue {whole}, {n}") for n, type in fields)
        memory = w.slot(self.structure, f"{self.name}.returned").name
        w.do(f"call fastcc void @{self.name}({', '.join((*listed, f'ptr {memory}'))})")
        return (w.load(self.field(w, memory, n)) for n, _ in fields)


def finish_function(w: Writer, parameters: Sequence[Register], slots: Sequence[Register]) -> Callee:
    """Return the contents of some slots, and add the writer's function to its module."""
    callee, listed = (
        Callee(f"function{len(w.callees)}", [s.type for s in slots]),
        [*map(str, parameters)],
    )
    if len(slots) <= _IN_REGISTERS:
        whole = Register(callee.structure, "undef")
        for position, slot in enumerate(slots):
            whole = w.value(whole.type, f"insertvalue {whole}, {w.load(slot)}, {position}")
    else:
        whole = Register("void", "")
        listed.append("ptr noalias %returned")
        for position, slot in enumerate(slots):
            w.store(callee.field(w, "%returned", position), w.load(slot))
    w.end(f"ret {whole}")
    header = f"define internal fastcc {whole.type} @{callee.name}({', '.join(listed)}) noinline"
    w.callees.append((header, w))
    return callee
