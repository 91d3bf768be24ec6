"""The entry point: it unpacks a launch, finds a thread's items, and ends its accumulations."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from treadle.backends.gpu.hints import at_one_address, constant_arrays
from treadle.backends.gpu.threads import Layout
from treadle.backends.opencl.convergence import ConvergingEmitter, may_diverge
from treadle.backends.opencl.description import Limits
from treadle.backends.opencl.emitter import LOCAL_BARRIER, Emitter
from treadle.backends.opencl.manifest import MOST_GATHERED, OFFSET_MASK
from treadle.backends.opencl.module import Module
from treadle.compiler.diagnostics import compile_error
from treadle.compiler.ir.loops import with_depths
from treadle.compiler.ir.nodes import (
    TOTAL,
    Accumulate,
    Atomic,
    Effect,
    Let,
    Operand,
    Region,
    Value,
)
from treadle.compiler.ir.operations import identity
from treadle.compiler.ir.traversal import duplicate, operands, split_prologue, uses, walk
from treadle.compiler.ir.types import FLOAT32, FLOAT64, POINTER, TYPES, UINT32
from treadle.compiler.job import GPU_WORDS, SUMMING, Geometry
from treadle.errors import CompileError

# A group combines its items' totals first in so many of its threads.
_GATHERERS = 16

_SUMMING = f"""

kernel void {SUMMING}(global uchar *array, ulong offset, global const float *pairs, ulong count)
{{
    size_t n = get_global_id(0);
    float sum = n < count ? pairs[2 * n] + pairs[2 * n + 1] : 0.0f;
    if (sum != 0.0f)
        ((global float *)(array + offset))[n] += sum;
}}"""


class Entry:
    """The kernel's first `slots` parameters have slots. The host computes the others."""

    def __init__(
        self, layout: Layout, geometry: Geometry, limits: Limits, slots: int, width: Value
    ) -> None:
        """`width` is to be the distance between a thread's items."""
        self._kernel, self._layout, self._geometry = layout.kernel, layout, geometry
        self._limits, self._slots, self._width = limits, slots, width
        self.module = Module(layout.kernel, limits)
        self.buffers: list[int] = []
        self._arguments: list[str] = []
        self._out = Emitter(self.module)
        self._shared_bytes = 0
        if may_diverge(layout.kernel):
            self._out = out = ConvergingEmitter(self.module, layout.kernel)
            self._shared_bytes = out.shared_bytes
        self._words = len(layout.kernel.parameters) + len(GPU_WORDS)
        self.in_memory = False

    def text(self, name: str, whole_groups: bool) -> str:
        kernel, out = self._kernel, self._out
        out.line("uint thread = get_local_id(0), turns = 0;")
        self._unpack()
        self._allocate()
        inside = self._find_items()
        self._choose_partials()
        out._inputs.update(kernel.inputs)
        inputs = len(out.lines)
        if inside and not whole_groups:
            out.line(f"if (!({' && '.join(inside)})) goto finished;")
        if isinstance(out, ConvergingEmitter):
            prologue, rest = split_prologue(kernel)
            out.region(Region(prologue, None), ())
            out.shared_region(rest, ())
        else:
            out.region(kernel.region, ())
        body = out.whole(self._gathering(), inputs)
        text = f"typedef struct {{ ulong words[{self._words}]; }} Launch;\n\n{self._header(name)}\n"
        return self.module.text(text + body + _SUMMING * bool(self.module.sums))

    def _header(self, name: str) -> str:
        room, size = self._limits.parameter_bytes, 8 * len(self.buffers)
        if size + 8 > room:
            raise CompileError(
                f"`{self._kernel.name}` uses {len(self.buffers) - 1} arrays, and this OpenCL "
                f"device takes {room // 8 - 2} in one launch.\n"
                "Stack arrays of one shape into one array."
            )
        self.in_memory = size + 8 * self._words > room
        first = "global const Launch *launch" if self.in_memory else "Launch given"
        shape = f"__attribute__((reqd_work_group_size({self._layout.threads}, 1, 1)))\n"
        listed = ",\n    ".join((first, *self._arguments))
        word = "launch->" if self.in_memory else "given."
        header = f"{shape * (self._geometry.group is not None)}SCALAR kernel void {name}({listed})"
        return f"#define WORD(n) {word}words[n]\n\n{header}"

    def _position(self, name: str) -> int:
        return self._slots + GPU_WORDS.index(name)

    def _buffer(self, position: int, is_constant: bool = False) -> str:
        """Take a buffer as an argument, and give the pointer into it that a word stands for."""
        name = f"buffer{len(self.buffers)}"
        self.buffers.append(position)
        self._arguments.append(
            f"global const uchar *restrict {name}" if is_constant else f"global uchar *{name}"
        )
        start = (
            f"{'(global uchar *)' * is_constant}{name} + (WORD({position}) & {OFFSET_MASK:#x}UL)"
        )
        # The test also keeps a compiler from adding the offset anew at each access.
        return f"WORD({position}) ? {start} : 0"

    def _unpack(self) -> None:
        kernel, out, module = self._kernel, self._out, self.module
        constant = constant_arrays(kernel)
        for n, (value, slot, *_) in enumerate(kernel.parameters):
            position = n if n < self._slots else n + len(GPU_WORDS)
            word = out.c.from_bits(f"WORD({position})", value.type)
            out.assign(value, "get_local_size(0)" if slot.part == "copies" else word)
            if value.type is POINTER or slot.part == "sums":
                pointer = self._buffer(position, value in constant)
                out.line(f"global uchar *{module.root(value)} = {pointer};")
        self._whole_buffer("claim", "uint *status")
        out.line(f"ulong reporter = WORD({self._position('kernel')});")
        if any(isinstance(s, Effect) and s.operation == "print" for s in walk(kernel.region)):
            self._whole_buffer("printout", "ulong *printout")

    def _whole_buffer(self, name: str, declaration: str) -> None:
        self.buffers.append(self._position(name))
        self._arguments.append(f"global {declaration}")

    def _allocate(self) -> None:
        kernel, out, module = self._kernel, self._out, self.module
        supplied = (p.value for p in kernel.parameters if p.slot.part == "scratch")
        for number, buffer in enumerate(kernel.buffers, 1):
            pointer, space = buffer.pointer, module.pointers.spaces[buffer.pointer]
            if buffer.capacity:  # The threads of a group's row are interleaved.
                row = "(get_group_id(2) * get_num_groups(1) + get_group_id(1)) * get_num_groups(0)"
                row = f"((ulong){row} + get_group_id(0)) * get_local_size(1) + get_local_id(1)"
                each = f"{out.name(buffer.capacity)} * {buffer.element.size}"
                start, base = f"({row}) * get_local_size(0) * {each}", next(supplied)
                out.assign(pointer, f"{out.name(base)} + {start}")
                bytes = f"{module.root(base)} + {start}"
            else:
                # An atomic on one or two bytes works on the whole word around them.
                unit = buffer.element if buffer.element in TYPES.values() else UINT32
                length = max(-(-buffer.size // 4) * 4, 8) // unit.size
                declared = f"{space} {out.c.stored(unit)} memory{number}[{length}]"
                out.line(f"{declared} __attribute__((aligned(16)));")
                out.assign(pointer, str(16 * number))
                bytes = f"({space} uchar *)memory{number}"
            out.line(f"{space} uchar *{module.root(pointer)} = {bytes};")
            self._shared_bytes += -(-buffer.size // 16) * 16 * (space == "local")
            if self._shared_bytes > self._limits.shared_bytes:
                raise compile_error(
                    f"this brings the kernel's shared memory to {self._shared_bytes:,} bytes, and "
                    f"this OpenCL device's limit is {self._limits.shared_bytes:,}",
                    buffer.at,
                    "Use smaller arrays or groups. Shuffles and votes take 8 bytes for each item.",
                )

    def _find_items(self) -> list[str]:
        """Set the indices of a thread's first item. Returns the tests that they are in range.

        Dimensions 0 and 1 number the groups along the last two long axes, and 2 all the rest.
        """
        kernel, out, layout, group = self._kernel, self._out, self._layout, self._geometry.group
        type, inside = "int" if self._geometry.narrow else "long", []
        numbers = [
            f"((long)get_group_id({n}) + (long)WORD({self._position(f'first_{name}')}))"
            for n, name in enumerate("xyz")
        ]
        out.line(f"uint within = thread; ulong outer = {numbers[2]};")
        for value, length in zip(kernel.indices[::-1], layout.short[::-1], strict=False):
            out.assign(value, f"within % {length}u; within /= {length}u")
        for axis, items in reversed([*enumerate(layout.tile)]):
            dimension, extent = len(layout.tile) - 1 - axis, out.name(kernel.extents[axis])
            size, own, number = (f"{name}{axis}" for name in ("size", "own", "number"))
            if group is not None:
                place = f"{group[axis]}", f"within % {group[axis]}u; within /= {group[axis]}u"
            elif dimension:
                place = ("get_local_size(1)", "get_local_id(1)") if dimension == 1 else ("1", "0")
            else:
                place = f"(uint)get_local_size(0) / {math.prod(layout.short)}u", "within"
            out.line(f"{type} {size} = {place[0]}, {own} = {place[1]};")
            found = numbers[min(dimension, 2)] if dimension < 2 else "outer"
            if dimension >= 2 and axis:
                count = f"(({extent} + {size} - 1) / {size})"
                found = f"outer % {count}; outer /= {count}"
            out.line(f"{type} {number} = {found};")
            # A thread's rows are neighbours, and its items along a row are a group's width apart.
            index = f"{number} * ({size} * {items}) + {own}" + f" * {items}" * bool(dimension)
            out.assign(kernel.indices[axis], index)
            inside.append(f"({type}){out.name(kernel.indices[axis])} < ({type}){extent}")
            if not dimension:
                out.assign(self._width, size)
            if kernel.group is not None:
                out.assign(kernel.group.numbers[axis], number)
                out.assign(kernel.group.locals[axis], own)
        out.assign(kernel.linear_index, "thread")
        return inside

    def _choose_partials(self) -> None:
        """Where a whole group accumulates at one address, each item keeps a total of its own."""
        kernel, out, size = self._kernel, self._out, 8 * self._layout.threads
        depths: dict[Atomic, int] = {
            s: depth for s, depth in with_depths(kernel.region) if isinstance(s, Accumulate)
        }
        if not depths or self._shared_bytes + size > self._limits.shared_bytes:
            return
        counts = Counter(uses(kernel.region))
        counts.subtract(atomic.address.pointer for atomic in depths)
        for atomic in at_one_address(kernel, [*depths])[:MOST_GATHERED]:
            pointer, type = atomic.address.pointer, atomic.result.type
            is_global = self.module.pointers.spaces.get(pointer) == "global"
            if is_global and not counts[pointer] and len(atomic.arguments) == 1:
                is_long = depths[atomic] or atomic.address.sharing == TOTAL
                is_long = is_long and (type, atomic.operation) == (FLOAT32, "add")
                out.partials[atomic] = total = Value(FLOAT64 if is_long else type)
                nothing = out.name(*identity(atomic.operation, total.type))
                is_pair = is_long and out.c.is_soft(FLOAT64)
                out.assign(total, "as_ulong((float2)(-0.0f))" if is_pair else nothing)
        if out.partials:
            out.line(f"SHARED ulong gathered[{self._layout.threads}];")

    def _gathering(self) -> Sequence[str]:
        """The end of the kernel, to which every thread comes."""
        out, c = Emitter(self.module), self.module.c
        if self._out.partials:
            out.line("uint place = get_local_id(1) * get_local_size(0) + thread;")
            out.line("uint threads = get_local_size(1) * get_local_size(0);")
        for number, (atomic, partial) in enumerate(self._out.partials.items()):
            type, total = atomic.result.type, Value(atomic.result.type)
            own, other = out.name(total), c.from_bits("gathered[n]", type)
            if partial.type is not type and c.is_soft(partial.type):
                pair = out.name(partial)
                _gather(out, pair, pair, f"add_compensated({pair}, compensated_sum(gathered[n]))")
                out.assign(total, f"compensated_sum({pair})")
            else:
                out.assign(total, c.converted(out.name(partial), partial.type, type))
                (combined,) = self.module.atomics.combined(atomic.operation, type, [own], [other])
                _gather(out, own, c.bits(own, type), combined)
            # Unless some item has come to the statement, its address may be out of bounds.
            nothing = c.bits(out.name(*identity(atomic.operation, type)), type)
            is_unseen = atomic in self.module.unseen
            tests = ["place == 0", f"{c.bits(own, type)} != {nothing}"]
            if meeting := self.module.atomics.meeting(atomic.operation, type, is_unseen):
                tests.insert(1, f"{meeting}(status, {number}, &{own})")
            with out.braces(f"if ({' && '.join(tests)})"):
                last = replace(atomic, arguments=(total,))
                *lets, update = duplicate(Region((*self._behind(last), last), ())).body
                out.region(Region(lets, None), ())
                assert isinstance(update, Atomic)
                out.atomic(update, is_unseen)
        return [*out.declarations, *out.lines]

    def _behind(self, atomic: Atomic) -> list[Let]:
        """The operations that compute its operands, in order."""
        lets, needed = self.module.lets, set[Operand](operands(atomic))
        for let in reversed(lets.values()):
            needed.update(let.arguments if let.result in needed else ())
        return [let for let in lets.values() if let.result in needed]


def _gather(out: Emitter, own: str, bits: str, combined: str) -> None:
    """Leave a group's total in its first thread's `own`. `combined` takes in `gathered[n]`."""
    for step, end in ((_GATHERERS, "threads"), (1, f"min(threads, {_GATHERERS}u)")):
        out.line(f"if (place < {end}) gathered[place] = {bits};")
        out.line(LOCAL_BARRIER)
        out.line(f"for (uint n = place + {step}; place < {step} && n < {end}; n += {step})")
        out.line(f"    {own} = {combined};")
    out.line(LOCAL_BARRIER)
