"""Puts the entries of a "lookup" in memory."""

from collections.abc import Sequence

from treadle.capture.digests import hex_digest
from treadle.compiler.llvm.writer import Register, Writer, repeated, vector_type


def table(writer: Writer, entries: Sequence[Register]) -> Register:
    """Constants go in the module. Other entries go on the stack, each as soon as it is known."""
    type, listed = f"[{len(entries)} x {entries[0].type}]", ", ".join(map(str, entries))
    name = f"table.{hex_digest(listed.encode(), 12)}"
    if not any(entry.name.startswith("%") for entry in entries):
        writer.declarations[name] = f"@{name} = private unnamed_addr constant {type} [{listed}]"
        return Register("ptr", f"@{name}")
    slot, lines = writer.slot(type, writer.label("table")), writer.lines
    defined = {line.partition(" =")[0].strip(): n for n, line in enumerate(lines)}
    for position, entry in enumerate(entries):
        place = f"{slot.name}.{position}"
        store = (
            f"  {place} = getelementptr {entry.type}, ptr {slot.name}, i32 {position}\n"
            f"  store {entry}, ptr {place}"
        )
        if entry.name in defined:
            lines[defined[entry.name]] += f"\n{store}"
        else:
            lines[0] = f"{store}\n{lines[0]}"
    return Register("ptr", slot.name)


def offsets(writer: Writer, index: Register, lanes: int, count: int, size: int) -> Register:
    """In bytes, and within the table whatever the index."""
    narrow = writer.cast("trunc", index, vector_type("i32", lanes))
    inside = writer.intrinsic("umin", narrow, repeated("i32", count - 1, lanes))
    return writer.binary("mul", inside, repeated("i32", size, lanes))
