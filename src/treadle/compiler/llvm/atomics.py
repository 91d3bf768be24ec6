"""The LLVM instructions for one item's atomic update."""

from collections.abc import Sequence

from treadle.compiler.ir.nodes import Atomic
from treadle.compiler.llvm.writer import Register, Writer

# Opcodes for signed, unsigned and float elements.
_OPCODES = {
    "add": ("add", "add", "fadd"),
    "min": ("min", "umin", "fmin"),
    "max": ("max", "umax", "fmax"),
    "swap": ("xchg",) * 3,
    **{name: (name,) * 3 for name in ("and", "or", "xor")},
}
_INTRINSICS = {
    "min": "smin",
    "max": "smax",
    "umin": "umin",
    "umax": "umax",
    "fmin": "minnum",
    "fmax": "maxnum",
}


def update(
    w: Writer, atomic: Atomic, pointer: Register, values: Sequence[Register], scope: str | None
) -> Register:
    """Emit the update and return the old value.

    `scope` is LLVM's name for who must see it as indivisible, or None if no other thread looks.
    """
    type, element = atomic.result.type, values[0].type
    if atomic.operation == "cas":
        bits = f"i{type.bits}"
        expected, new = (w.cast("bitcast", value, bits) for value in values)
        if scope is None:
            old = w.value(bits, f"load {bits}, {pointer}")
            w.do(f"store {w.select(w.compare('icmp eq', old, expected), new, old)}, {pointer}")
        else:
            instruction = f"cmpxchg {pointer}, {expected}, {new} {scope} monotonic monotonic"
            old = w.value(bits, f"extractvalue {w.value(f'{{{bits}, i1}}', instruction)}, 0")
        return w.cast("bitcast", old, element)
    opcode, (value,) = _OPCODES[atomic.operation]["iuf".index(type.kind)], values
    if scope is not None:
        return w.value(element, f"atomicrmw {opcode} {pointer}, {value} {scope} monotonic")
    old = w.value(element, f"load {element}, {pointer}")
    if opcode in _INTRINSICS:
        value = w.intrinsic(_INTRINSICS[opcode], old, value)
    elif opcode != "xchg":
        value = w.binary(opcode, old, value)
    w.do(f"store {value}, {pointer}")
    return old
