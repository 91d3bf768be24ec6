"""The CUDA target: an entry point that runs one item or a few in each thread, compiled to PTX.

The first parameter holds the slots, and then the words named in `job.GPU_WORDS`. The second,
if the kernel reads host arrays, holds their bytes.
"""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from treadle.backends.cuda import libdevice, ptx
from treadle.backends.cuda.emitter import GpuEmitter
from treadle.backends.gpu.clamps import with_hidden_clamps
from treadle.backends.gpu.passes import own_passes as own_passes
from treadle.backends.gpu.prefetching import with_prefetching
from treadle.backends.gpu.threads import choices as choices
from treadle.backends.gpu.threads import entry_name, lay_out, row_walking
from treadle.backends.gpu.threads import schedule as schedule
from treadle.backends.intrinsics import check_intrinsics
from treadle.compiler.ir.nodes import (
    Block,
    Call,
    Effect,
    Kernel,
    Loop,
)
from treadle.compiler.ir.traversal import walk, work
from treadle.compiler.ir.types import POINTER
from treadle.compiler.job import GPU_WORDS, RECORD_WORDS, SUMMING, TABLE_BYTES, Job, Target
from treadle.compiler.llvm.coarsening import emit_coarsened
from treadle.compiler.llvm.scalar import FAILED
from treadle.compiler.llvm.writer import Register
from treadle.compiler.passes.outline import outline
from treadle.compiler.passes.spin_loops import find_spin_loops
from treadle.compiler.pipeline import Emitted
from treadle.errors import CompileError
from treadle.language.elementary import whole_power
from treadle.language.elementary.overrides import OVERRIDES
from treadle.runtime.native import toolchain

SIMD = False

# LLVM's whole pipeline finds little more than these passes do in a short kernel that only computes
# and moves numbers, and takes three times as long. An attribute marks such a kernel.
_PLAIN, _PLAIN_WORK = '"treadle-plain"', 40
_PLAIN_PASSES = ("SROA", "SimplifyCFG", "InstCombine", "SimplifyCFG")

# A kernel whose threads walk along rows is marked too. Left to itself, the assembler would spare
# registers by waiting for each load, so it is told that two blocks to a multiprocessor will do.
_WALKS_ROWS, _ROOMY_BLOCKS = '"treadle-walks-rows"', 2

_SUMMING = f"""
define ptx_kernel void @{SUMMING}(ptr addrspace(1) %array, ptr addrspace(1) %sums, i64 %count) {{
entry:
  %group = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %size = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %group.wide = zext i32 %group to i64
  %size.wide = zext i32 %size to i64
  %thread.wide = zext i32 %thread to i64
  %first = mul i64 %group.wide, %size.wide
  %index = add i64 %first, %thread.wide
  %inside = icmp ult i64 %index, %count
  br i1 %inside, label %look, label %done
look:
  %sum.at = getelementptr double, ptr addrspace(1) %sums, i64 %index
  %sum = load double, ptr addrspace(1) %sum.at
  %touched = fcmp une double %sum, 0.0
  br i1 %touched, label %add, label %done
add:
  %place = getelementptr float, ptr addrspace(1) %array, i64 %index
  %term = fptrunc double %sum to float
  atomicrmw fadd ptr addrspace(1) %place, float %term syncscope("device") monotonic
  br label %done
done:
  ret void
}}
"""


def overrides(target: Target) -> Mapping[str, Callable[..., Any]]:
    """libdevice's `hypot` overflows if an argument is the greatest float64."""
    powers = dict.fromkeys(("pow_float32", "pow_float64"), whole_power.pow)
    return {**powers, "hypot_float64": OVERRIDES["hypot_float64"]}


def emit(job: Job, kernel: Kernel, whole_groups: bool, lanes: int) -> Emitted:
    check_intrinsics(kernel, job.target, 1)
    kernel, threads, short, axis, items, tile, cost, order = lay_out(job, kernel, lanes)
    name = entry_name(kernel.name)
    spin_loops = find_spin_loops(kernel)  # Only the entry point can leave for another's failure.
    if not job.options.line_info:  # It describes one whole function.
        kernel = outline(kernel, SIMD, spin_loops)
    parameters = _parameters(kernel)
    emitter = GpuEmitter(kernel, job.options.line_info, spin_loops=spin_loops)
    w = emitter.writer
    places = _find_items(emitter, job, kernel, whole_groups, tile, short)
    if items > 1:
        emit_coarsened(emitter, kernel, kernel.indices[axis], places)
        w.end("unreachable" if kernel.region.yields is None else "br label %finished")
    else:
        emitter.region(kernel.region, (), [], "finished")
    if emitter.report:
        _report_failure(emitter)
    w.start("finished")
    emitter.atomics.finish()
    w.end("ret void")
    header = f"define ptx_kernel void @{name}({parameters}) {_attributes(job, kernel, threads)}"
    text = w.text(header, "convergent nounwind")
    if job.options.line_info:
        from treadle.compiler.llvm.line_info import with_line_info

        text = with_line_info(text, name)
    if any(parameter.slot.part == "sums" for parameter in kernel.parameters):
        text += _SUMMING
    return Emitted(text, tuple(emitter.failures), name, threads, cost, order, tile=tile)


def _attributes(job: Job, kernel: Kernel, threads: int) -> str:
    """The entry point's limits for the assembler, and its marks for `generate`."""
    walks_rows, is_roomy = row_walking(kernel, threads)
    _, groups = job.options.launch_bounds or (0, _ROOMY_BLOCKS * (walks_rows and is_roomy))
    limits = {"minctasm": groups, "maxntid": threads}
    if job.options.max_registers:  # The assembler ignores it beside a bound on the threads.
        limits = {"maxnreg": min(job.options.max_registers, ptx.registers_for(threads))}
    text = " ".join(f'"nvvm.{key}"="{limit}"' for key, limit in limits.items() if limit)
    return text + f" {_PLAIN}" * _is_plain(kernel) + f" {_WALKS_ROWS}" * walks_rows


def _parameters(kernel: Kernel) -> str:
    sizes = {"data": 8 * (len(kernel.parameters) + len(GPU_WORDS))}
    if any(parameter.slot.part == "table" for parameter in kernel.parameters):
        sizes["tables"] = TABLE_BYTES
    if (total := sum(sizes.values())) > ptx.PARAMETER_LIMIT:
        raise CompileError(
            f"`{kernel.name}` needs {total:,} bytes of parameters, and a GPU launch can pass "
            f"{ptx.PARAMETER_LIMIT:,}. A number takes 8. An array takes 8, and up to 16 more "
            "for each axis.\n"
            "Stack arrays of one shape into one array, and put many numbers in an array."
        )
    by_value = 'ptr byval([{} x i8]) align 8 "nvvm.grid_constant" %{}'
    return ", ".join(by_value.format(size, name) for name, size in sizes.items())


def _is_plain(kernel: Kernel) -> bool:
    statements = list(walk(kernel.region))
    return (
        not kernel.buffers
        and work(statements) <= _PLAIN_WORK
        and not any(isinstance(statement, Loop | Block | Effect | Call) for statement in statements)
    )


def _find_items(
    emitter: GpuEmitter,
    job: Job,
    kernel: Kernel,
    whole_groups: bool,
    tile: tuple[int, ...],
    short: tuple[int, ...],
) -> list[Register]:
    """Set the indices of a thread's first item. Returns the last long index of each of its items.

    `tile` has a thread's items along each long axis. Grid axes x and y number the groups along the
    last two of those, and z those of all the rest.
    """
    w, group = emitter.writer, job.geometry.group
    type = "i32" if job.geometry.narrow else "i64"

    def group_number(axis: str, type: str) -> Register:
        # Any narrow range fits one grid, but its scratch arrays may not fit the memory.
        if axis == "x" and job.geometry.narrow and not any(b.capacity for b in kernel.buffers):
            return emitter.special("ctaid.x", type)
        first = w.cast("trunc", emitter.launch_word(f"first_{axis}"), type)
        return w.binary("add", emitter.special(f"ctaid.{axis}", type), first)

    thread, outer = emitter.special("tid.x", type), group_number("z", "i64")
    inside, places = Register("i1", "true"), []
    for value, length in zip(kernel.indices[::-1], short[::-1], strict=False):
        emitter.registers[value] = w.cast("zext", w.binary("urem", thread, length), "i64")
        thread = w.binary("udiv", thread, length)
    for axis, items in reversed(list(enumerate(tile))):
        extent = w.cast("trunc", emitter.scalar(kernel.extents[axis]), type)
        name = "xyz"[min(len(tile) - 1 - axis, 2)]
        if group is not None:
            size = Register(type, str(group[axis]))
            local = w.binary("urem", thread, size) if axis else thread
            thread = w.binary("udiv", thread, size)
        elif name == "z":
            size, local = Register(type, "1"), Register(type, "0")
        elif name == "y":
            size, local = emitter.special("ntid.y", type), emitter.special("tid.y", type)
        else:
            size = w.binary("udiv", emitter.special("ntid.x", type), math.prod(short))
            local = thread
        if name == "z":
            groups = w.binary("udiv", w.binary("add", extent, w.binary("sub", size, 1)), size)
            groups = w.cast("zext", groups, "i64")
            number = w.cast("trunc", w.binary("urem", outer, groups) if axis else outer, type)
            outer = w.binary("udiv", outer, groups)
        else:
            number = group_number(name, type)
        # A thread's rows are neighbours, and its items along a row are a group's width apart.
        first = w.binary("mul nsw", number, w.binary("mul nsw", size, items))
        index = w.binary("add nsw", first, w.binary("mul nsw", local, 1 if name == "x" else items))
        for step in range(items if name == "x" else 0):
            further = w.binary("add nsw", index, w.binary("mul nsw", size, step))
            further = w.select(w.compare("icmp slt", further, extent), further, index)
            places.append(w.cast("sext", further, "i64"))
        inside = w.binary("and", inside, w.compare("icmp slt", index, extent))
        emitter.registers[kernel.indices[axis]] = w.cast("sext", index, "i64")
        if kernel.group is not None:
            emitter.registers[kernel.group.numbers[axis]] = w.cast("sext", number, "i64")
            emitter.registers[kernel.group.locals[axis]] = w.cast("sext", local, "i64")
    emitter.registers[kernel.linear_index] = emitter.special("tid.x", "i64")
    if not whole_groups:
        w.proceed_if(inside, "finished")
    return places


def _report_failure(emitter: GpuEmitter) -> None:
    """The first thread to claim a word of GPU memory fills in the record in host memory.

    The host waits for the GPU before it reads the payload, so no fence is needed.
    """
    w = emitter.writer
    w.start(FAILED)
    number, *payload = map(w.load, emitter.report)
    claim, record = (emitter.launch_word(n, POINTER) for n in ("claim", "record"))
    if emitter.spin_loops:
        w.do(f"store volatile i32 1, {emitter.failure_flag()}")
    earlier = w.value("i32", f'atomicrmw xchg {claim}, i32 1 syncscope("device") monotonic')
    w.proceed_if(w.compare("icmp eq", earlier, 0), "finished")
    for position, word in (
        *enumerate(payload, 1),
        (RECORD_WORDS - 1, emitter.launch_word("kernel")),
    ):
        w.do(f"store volatile {word}, {w.offset(record, 8 * position)}")
    w.do(f"store volatile {number}, {record}")


def generate(job: Job, llvm: str, assembly: bool) -> bytes:
    """PTX either way: only the driver knows the machine code of the GPU at hand."""
    needed = sorted(set(re.findall(r"^declare \S+ @(__nv_\w+)", llvm, re.MULTILINE)))
    libraries = [libdevice.extract(name, job.target) for name in needed]
    passes = _PLAIN_PASSES if _PLAIN in llvm and not libraries else None
    generated = toolchain.generate(job.target, llvm, passes, True, libraries)
    generated = ptx.with_reductions(ptx.with_explicit_truncations(with_hidden_clamps(generated)))
    if _WALKS_ROWS in llvm and job.target.capability >= 80:
        generated = with_prefetching(generated)
    return ptx.with_room_for_parameters(generated)
