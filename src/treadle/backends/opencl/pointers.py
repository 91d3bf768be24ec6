"""Points-to analysis: which arrays and buffers, its *roots*, each pointer may be.

The IR has no arithmetic on pointers, but it chooses among them and stores them, and a choice may
mix OpenCL's address spaces. So only a root is a C pointer. Any pointer is also a made-up address,
and an access through one that is no root compares that with those of its roots.
"""

from treadle.compiler.ir.functions import callees
from treadle.compiler.ir.nodes import Call, Kernel, Let, Load, Operand, Store
from treadle.compiler.ir.traversal import joined_operands, reachable, users_of, walk
from treadle.compiler.ir.types import POINTER


class Pointers:
    def __init__(self, kernel: Kernel) -> None:
        self.spaces: dict[Operand, str] = {
            p.value: "global" for p in kernel.parameters if p.value.type is POINTER
        }
        for buffer in kernel.buffers:
            space = "local" if buffer.space == "shared" else "private"
            self.spaces[buffer.pointer] = "global" if buffer.capacity else space
        functions = callees(kernel.region)
        sources: dict[Operand, list[Operand]] = {}
        escaped: list[Operand] = []  # to memory or to an integer, from where they may come back
        for region in (kernel.region, *(function.region for function in functions)):
            sources |= joined_operands(region)
            for s in walk(region):
                if isinstance(s, Let) and s.operation == "select":
                    sources[s.result] = [*s.arguments[1:]]
                elif isinstance(s, Let):
                    sources[s.result] = escaped
                    escaped += s.arguments if s.operation == "convert" else ()
                elif isinstance(s, Load):
                    sources |= dict.fromkeys(s.results, escaped)
                elif isinstance(s, Store):
                    escaped += (s.value, *s.following)
                elif isinstance(s, Call):
                    inner, outer = s.function.parameters, s.arguments
                    pairs = zip(s.results, s.function.region.yields or (), strict=False)
                    for value, given in (*zip(inner, outer, strict=True), *pairs):
                        sources.setdefault(value, []).append(given)
        escaped[:] = (value for value in escaped if value.type is POINTER)
        users = users_of({v: given for v, given in sources.items() if v.type is POINTER})
        self._roots: dict[Operand, list[Operand]] = {}
        for root in self.spaces:
            for pointer in reachable([root], users):
                self._roots.setdefault(pointer, []).append(root)
        passed = {r for f in functions for v in f.parameters for r in self._roots.get(v, ())}
        self.passed = [root for root in self.spaces if root in passed]  # to any function

    def roots(self, pointer: Operand) -> list[Operand]:
        """Empty for a null pointer."""
        return self._roots.get(pointer, [])

    def by_space(self, pointer: Operand) -> dict[str, list[Operand]]:
        found: dict[str, list[Operand]] = {}
        for root in self.roots(pointer):
            found.setdefault(self.spaces[root], []).append(root)
        return found
