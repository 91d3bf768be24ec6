"""The CPU target: an entry point that runs vectors of items, compiled to an object file.

The entry is `i32 kernel(ptr data, i64 begin, i64 end)`. It runs the numbered vectors from
`begin` up to `end`, counted along the last axis and then row by row, and returns 1 on failure.
A kernel that uses its groups numbers those instead. `data` holds the failure record and then
the slots.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

from treadle.compiler.ir.nodes import (
    Check,
    Constant,
    Effect,
    Group,
    Kernel,
    Let,
    Load,
    Loop,
    Region,
    Store,
)
from treadle.compiler.ir.operations import COSTLY
from treadle.compiler.ir.traversal import operands, results, walk
from treadle.compiler.job import RECORD_WORDS, Job, Target
from treadle.compiler.llvm.scalar import FAILED
from treadle.compiler.llvm.vector import VectorEmitter
from treadle.compiler.llvm.vector_effects import CpuEmitter
from treadle.compiler.llvm.vector_memory import Simd
from treadle.compiler.llvm.writer import Register, listed
from treadle.compiler.passes.lanes import Lanes, find_lanes
from treadle.compiler.passes.prune import prune
from treadle.compiler.passes.simplify import simplify
from treadle.compiler.pipeline import Emitted, verified
from treadle.language.elementary import OVERRIDES
from treadle.language.groups import SUBGROUP_SIZE
from treadle.targets import platforms, toolchain
from treadle.targets.intrinsics import check_intrinsics

SIMD = True

# The IR is already optimised, so LLVM only has to tidy the stack slots and branches away.
_PASSES = ("sroa", "simplify_cfg", "sinking", "dead_code_elimination")
# A loop-free kernel up to this size gets an unmasked copy for whole vectors.
_DUPLICATED_SIZE = 60


def overrides(target: Target) -> Mapping[str, Callable[..., Any]]:
    """The vector math rests on fused multiply-add. An x86 without it keeps the C library."""
    fused = "+fma" in target.features.split(",") or not target.triple.startswith("x86")
    return OVERRIDES if fused else {}


def _simd(target: Target) -> Simd:
    features = target.features.split(",")
    # AMD's gather instructions are microcoded, and slower than a load for each lane.
    amd = target.processor.startswith(("znver", "bdver"))
    if "+avx512f" in features and "+avx512bw" in features:
        return Simd(512, True, not amd)
    return Simd(256 if "+avx" in features else 128, False, False)


def _width(kernel: Kernel, simd: Simd) -> int:
    """A register of float32, or more where a loop would otherwise wait on its own results."""
    statements = list(walk(kernel.region))
    if any(isinstance(s, Effect) and s.operation in ("shuffle", "ballot") for s in statements):
        return SUBGROUP_SIZE
    width, lanes = simd.register_bits // 32, find_lanes(kernel)
    loops = [statement for statement in statements if isinstance(statement, Loop)]
    if loops and all(_is_light(loop, lanes) for loop in loops):
        width = SUBGROUP_SIZE if kernel.group else 2 * width
    if kernel.group is not None:
        # A vector that stays within one row of the group can use contiguous accesses.
        row, total = (1, *kernel.group.shape)[-1], math.prod(kernel.group.shape)
        fitting = 1 << (row - 1).bit_length() if row == total else row & -row
        width = min(width, max(fitting, 4)) if fitting >= 4 or row == total else width
    return width


def _is_light(loop: Loop, lanes: Lanes) -> bool:
    """Whether a loop leaves registers and load ports free for a second vector."""
    carried = sum(value.type.bits for value in loop.carried if lanes.step(value) is None)
    return carried <= 4 * 32 and not any(
        isinstance(statement, Load | Store) and lanes.byte_step(statement.address) is None
        for statement in walk(loop.region)
    )


def _cost(kernel: Kernel) -> int:
    statements = list(walk(kernel.region))
    if any(isinstance(statement, Loop) for statement in statements):
        return 0
    return 1 + sum(20 if isinstance(s, Let) and s.operation in COSTLY else 1 for s in statements)


def vector_form(kernel: Kernel, target: Target, whole_groups: bool) -> tuple[Kernel, int]:
    """The kernel as it is emitted, and the number of items in each vector."""
    width = _width(kernel, _simd(target))
    if kernel.group is not None:
        from treadle.compiler.passes.fission import split_into_item_loops

        looped = prune(simplify(verified(split_into_item_loops(kernel, width, whole_groups))))
        kernel = verified(looped._replace(parameters=kernel.parameters))
    return kernel, width


def emit(job: Job, kernel: Kernel, whole_groups: bool) -> Emitted:
    simd, cost, group = _simd(job.target), _cost(kernel), kernel.group
    kernel, width = vector_form(kernel, job.target, whole_groups)
    if group is not None:
        cost *= -(-math.prod(group.shape) // width)
    emitter = CpuEmitter(
        kernel, find_lanes(kernel), width, simd, check_intrinsics(kernel, job.target, width)
    )
    emitter.registers[kernel.seat] = Register("i64", "0")
    w, data = emitter.writer, Register("ptr", "%data")
    emitter.load_parameters(kernel, w.offset(data, 8 * RECORD_WORDS))
    if group is None:
        _run_vectors(emitter, kernel, duplicate=0 < cost <= _DUPLICATED_SIZE)
    else:
        _run_groups(emitter, kernel, group)
    emitter.leave(0)
    if emitter.report:
        w.start(FAILED)
        number, *payload = map(w.load, emitter.report)
        outcome = w.value("{i64, i1}", f"cmpxchg {data}, i64 0, {number} monotonic monotonic")
        w.proceed_if(w.value("i1", f"extractvalue {outcome}, 1"), "reported")
        for position, word in enumerate(payload, 1):
            w.do(f"store {word}, {w.offset(data, 8 * position)}")
        w.start("reported")
        emitter.leave(1)
    bits = simd.register_bits
    attributes = (
        f'nounwind "no-builtins" "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
        f" {platforms.stack_probe(job.target)}"
    )
    text = w.text("define i32 @kernel(ptr %data, i64 %begin, i64 %end)", attributes)
    return Emitted(text, tuple(emitter.failures), "kernel", 0 if group else width, cost)


def _run_groups(emitter: VectorEmitter, kernel: Kernel, group: Group) -> None:
    w = emitter.writer
    counter = w.slot("i64")
    w.store(counter, "%begin")
    w.start("group")
    rest = current = w.load(counter)
    for number, extent, size in reversed(
        list(zip(group.numbers, kernel.extents, group.shape, strict=True))
    ):
        count = w.binary("udiv", w.binary("add", emitter.scalar(extent), size - 1), size)
        emitter.registers[number], rest = (
            w.binary("urem", rest, count),
            w.binary("udiv", rest, count),
        )
    emitter.run(kernel.region, emitter.masks.everyone)
    following = w.binary("add", current, 1)
    w.store(counter, following)
    w.proceed_if(w.compare("icmp uge", following, "%end"), "group")


def _after_prologue(emitter: VectorEmitter, kernel: Kernel) -> Region:
    """Emit, just once, the start of the kernel as far as it is the same for all items."""
    known = {parameter.value for parameter in kernel.parameters}
    body, count = kernel.region.body, 0
    for statement in body:
        fixed = all(isinstance(o, Constant) or o in known for o in operands(statement))
        if not (fixed and isinstance(statement, Let | Check)):
            break
        known.update(results(statement))
        count += 1
    emitter.run(Region(body[:count], ()), emitter.masks.everyone)
    return Region(body[count:], kernel.region.yields)


def _run_vectors(emitter: VectorEmitter, kernel: Kernel, duplicate: bool) -> None:
    w, width = emitter.writer, emitter.width
    region = _after_prologue(emitter, kernel)
    extents = [emitter.scalar(extent) for extent in kernel.extents] or [Register("i64", "1")]
    begin, end = Register("i64", "%begin"), Register("i64", "%end")
    if len(extents) == 1:
        _run_row(emitter, kernel, region, (begin, end), extents[-1], duplicate)
        return
    per_row = w.binary("udiv", w.binary("add", extents[-1], width - 1), width)
    next_vector = w.slot("i64")
    w.store(next_vector, begin)
    w.start("row")
    first = w.load(next_vector)
    row, within = w.binary("udiv", first, per_row), w.binary("urem", first, per_row)
    for index, extent in zip(kernel.indices[-2::-1], extents[-2::-1], strict=True):
        outermost = index is kernel.indices[0]
        emitter.registers[index] = row if outermost else w.binary("urem", row, extent)
        row = w.binary("udiv", row, extent)
    count = w.intrinsic("umin", w.binary("sub", per_row, within), w.binary("sub", end, first))
    span = (within, w.binary("add", within, count))
    _run_row(emitter, kernel, region, span, extents[-1], duplicate)
    following = w.binary("add", first, count)
    w.store(next_vector, following)
    w.proceed_if(w.compare("icmp uge", following, end), "row")


def _run_row(
    emitter: VectorEmitter,
    kernel: Kernel,
    region: Region,
    vectors: tuple[Register, Register],
    length: Register,
    duplicate: bool,
) -> None:
    """Run a span of a row's vectors. With `duplicate`, only the last can be masked."""
    w, width = emitter.writer, emitter.width
    column, stop = w.slot("i64"), w.intrinsic("umin", w.binary("mul", vectors[1], width), length)
    w.store(column, w.binary("mul", vectors[0], width))
    for masked in (False, True) if duplicate else (True,):
        head, after = w.label("vector"), w.label("after")
        w.start(head)
        start = w.load(column)
        remaining = w.binary("sub", stop, start)
        w.proceed_if(w.compare("icmp sge", remaining, 1 if masked else width), after)
        emitter.registers.update(dict.fromkeys(kernel.indices[-1:], start))
        mask, emitter.memory.in_tail = emitter.masks.everyone, masked and duplicate
        if masked:
            live = w.intrinsic("umin", remaining, Register("i64", str(width)))
            live = w.splat(w.cast("trunc", remaining if duplicate else live, "i32"), width)
            mask = emitter.masks.held(w.compare("icmp sgt", live, listed("i32", range(width))))
        emitter.run(region, mask)
        if not emitter.memory.in_tail:
            w.store(column, w.binary("add", start, width))
            w.jump(head)
        w.start(after)


def generate(job: Job, llvm: str, assembly: bool) -> bytes:
    return toolchain.generate(job.target, llvm, _PASSES, assembly)
