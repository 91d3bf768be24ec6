"""What the functions of one OpenCL program share: names, pointers, failures and declarations."""

import itertools
import re
from collections.abc import Sequence

from treadle.backends.opencl.atomics import Atomics
from treadle.backends.opencl.description import Limits
from treadle.backends.opencl.expressions import Expressions
from treadle.backends.opencl.library import with_callees
from treadle.backends.opencl.manifest import CLAIM, FLAGS
from treadle.backends.opencl.pointers import Pointers
from treadle.compiler.ir.functions import callees
from treadle.compiler.ir.nodes import (
    Accumulate,
    Atomic,
    Check,
    Constant,
    Function,
    Kernel,
    Load,
    Operand,
)
from treadle.compiler.ir.traversal import definitions, walk
from treadle.compiler.job import FAILURE_FLAGS, RECORD_WORDS, Failure
from treadle.compiler.passes.alignment import Alignment
from treadle.compiler.passes.spin_loops import find_spin_loops

FAILURE_FLAG = f"status + {FLAGS} + (uint)reporter % {FAILURE_FLAGS}"

_REPORTING = f"""static {{attribute}}void {{name}}(global uint *status, ulong reporter, {{words}})
{{{{
    atomic_xchg({FAILURE_FLAG}, 1u);
    if (atomic_xchg(status + {CLAIM}, 1u))
        return;
    global any_ulong *record = (global any_ulong *)status;
    record[{RECORD_WORDS - 1}] = reporter;{{stores}}
}}}}"""
# With more checks than this, their reports would take long to compile in line.
_MANY_CHECKS = 100

# A driver for a CPU turns barriers into loops over the items. Intel's may then move a load from
# local memory ahead of those loops, and of the stores in them.
_SHARED = """#ifdef IS_CPU
#define SHARED volatile local
#else
#define SHARED local
#endif"""
# Its loop optimiser may drop the first value of one of two counters that keep step, but it leaves
# alone a loop with a volatile store. Vectorising across items is turned off as a precaution.
_SCALAR = """#if defined(IS_CPU) && defined(cl_intel_vec_len_hint)
#define SCALAR __attribute__((intel_vec_len_hint(1)))
#define LOOP for (volatile int turn;; turn = 0)
#else
#define SCALAR
#define LOOP for (;;)
#endif"""


class Module:
    def __init__(self, kernel: Kernel, limits: Limits) -> None:
        self.c = Expressions(bool(limits.float64))
        self._checks = sum(isinstance(statement, Check) for statement in walk(kernel.region))
        self.atomics, self.pointers = Atomics(self.c, bool(limits.atomics64)), Pointers(kernel)
        self.failures: dict[Failure, int] = {}
        self.callees: dict[Function, str] = {}
        self.tables: dict[str, str] = {}  # the name for each content
        self.spin_loops = find_spin_loops(kernel)
        self.lets = definitions(kernel.region)
        for function in callees(kernel.region):
            self.lets |= definitions(function.region)
        self.alignment = Alignment(kernel.parameters, self.lets.values())
        arrays = {p.slot.read: p.value for p in kernel.parameters if p.slot.part == "pointer"}
        self.sums: dict[Operand, Operand] = {
            arrays[p.slot.read]: p.value for p in kernel.parameters if p.slot.part == "sums"
        }
        self.unseen = self._unseen_additions(kernel)
        self._limits, self._numbers = limits, itertools.count()
        self._names: dict[object, int] = {}

    def _unseen_additions(self, kernel: Kernel) -> set[Atomic]:
        """Those whose element nothing can look at before the launch ends."""
        statements = [s for s in walk(kernel.region) if isinstance(s, Load | Atomic)]
        additions = [s for s in statements if isinstance(s, Accumulate) and s.operation == "add"]
        others = {*statements}.difference(additions) if additions else ()
        looked_at = {root for s in others for root in self.pointers.roots(s.address.pointer)}
        # Two arguments may be one array. A plain load of it would then be of a copy.
        shared = {
            (s.result if isinstance(s, Atomic) else s.results[0]).type.size
            for s in others
            if isinstance(s, Atomic) or s.address.sharing
            if not kernel.restricted and "global" in self.pointers.by_space(s.address.pointer)
        }
        return {
            s
            for s in additions
            if s.address.aligned and s.result.type.size not in shared
            if looked_at.isdisjoint(self.pointers.roots(s.address.pointer))
        }

    def report(self, words: Sequence[str]) -> str:
        """A statement by which the first item to fail fills in the record."""
        name, numbers = f"report_{len(words)}", range(len(words))
        self.c.functions[name] = _REPORTING.format(
            attribute="__attribute__((noinline)) " * (self._checks > _MANY_CHECKS),
            name=name,
            words=", ".join(f"ulong word{n}" for n in numbers),
            stores="".join(f"\n    record[{n}] = word{n};" for n in numbers),
        )
        return f"{name}(status, reporter, {', '.join(words)});"

    def fresh(self, hint: str) -> str:
        return f"{hint}{next(self._numbers)}"

    def name(self, operand: Operand) -> str:
        if isinstance(operand, Constant):
            return self.c.constant(operand)
        return f"v{self._names.setdefault(operand, len(self._names))}"

    def root(self, pointer: Operand) -> str:
        """The C pointer to a root's bytes."""
        return "p" + self.name(pointer)[1:]

    def text(self, entries: str) -> str:
        """The whole program around its entry points."""
        tables = (content.format(name=name) for content, name in self.tables.items())
        text = "\n".join((*tables, with_callees(entries, self.c.functions)))
        extensions = ["cl_khr_fp64"] * self._limits.float64
        if self._limits.atomics64:
            extensions += "cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"
        # Views and reused buffers let one place be read as several types.
        types = sorted({*re.findall(r"\bany_(\w+)", text)})
        return "\n".join(
            (
                *(f"#pragma OPENCL EXTENSION {name} : enable" for name in extensions),
                "#pragma OPENCL FP_CONTRACT OFF",
                _SHARED,
                _SCALAR,
                *(f"typedef {name} __attribute__((may_alias)) any_{name};" for name in types),
                f"\n{text}\n",
            )
        )
