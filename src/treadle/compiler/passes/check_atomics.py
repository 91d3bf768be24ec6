"""Refuses the 64-bit atomics that a device cannot supply if its own have only 32 bits.

An update whose old value is unused is an accumulation, like `a[k] += v`, which any device supplies.
So that is known only after dead-code elimination. The front end refuses a user's swaps, since
those that the passes make are supplied too.
"""

from treadle.compiler.diagnostics import compile_error
from treadle.compiler.ir.nodes import Accumulate, Atomic, Kernel, Position
from treadle.compiler.ir.traversal import walk
from treadle.compiler.ir.types import Type
from treadle.errors import CompileError


def check_atomics(kernel: Kernel) -> None:
    for s in walk(kernel.region):
        if isinstance(s, Atomic) and not isinstance(s, Accumulate):
            if s.result.type.size == 8 and s.operation != "swap":
                raise beyond_32_bits(s.operation, s.result.type, s.at)


def beyond_32_bits(operation: str, type: Type, at: Position) -> CompileError:
    return compile_error(
        f"`tr.atomic_{operation}` on {type.name} needs 64-bit atomics, and this device's atomics "
        "are limited to 32 bits",
        at,
        "Use an array of 32-bit numbers. An update that needs no old value, such as `a[k] += v`, "
        "works on any array.",
    )
