"""A CPU kernel's entry point, which runs vectors of items.

The entry runs the numbered vectors from `begin` up to `end`, counted along the last axis and then
row by row, and returns 1 if the launch has failed or been interrupted. A kernel that uses its
groups numbers those instead. `data` holds the failure record and then the slots. Unless `next` is
null, it points to the counter from which threads take `chunk` numbers at a time, up to `units`. A
kernel with reductions takes the rest of its chunks from there itself, so that each thread makes
one private copy of each.
"""

import contextlib
import math
from collections.abc import Callable, Iterator

from treadle.backends.cpu import polling
from treadle.backends.cpu.emitter import DATA, CpuEmitter
from treadle.backends.cpu.safepoints import ENDED
from treadle.backends.cpu.sweep import Span, cost_of, run_vectors, tile_of
from treadle.backends.intrinsics import check_intrinsics
from treadle.compiler.ir.nodes import (
    Group,
    Kernel,
)
from treadle.compiler.job import Job, Target
from treadle.compiler.llvm.scalar import FAILED
from treadle.compiler.llvm.vector_memory import Simd
from treadle.compiler.llvm.writer import Register
from treadle.compiler.passes.dce import eliminate_dead_code
from treadle.compiler.passes.outline import outline
from treadle.compiler.passes.simplify import simplify
from treadle.compiler.passes.uniformity import Uniformity, analyse_uniformity
from treadle.compiler.pipeline import Emitted, verified
from treadle.runtime.native import platforms

HEADER = "define {}i32 @{}(ptr %data, i64 %begin, i64 %end, ptr %next, i64 %chunk, i64 %units)"
# The attribute that marks a module with loops.
LOOPS = '"treadle-loops"'


def simd_of(target: Target) -> Simd:
    features = target.features.split(",")
    # AMD's gather instructions are microcoded, and slower than a load for each lane.
    amd = target.processor.startswith(("znver", "bdver"))
    if "+avx512f" in features and "+avx512bw" in features:
        return Simd(512, True, not amd)
    return Simd(
        256 if "+avx" in features else 128, False, False, not target.triple.startswith("x86")
    )


def vector_form(
    kernel: Kernel, whole_groups: bool, is_hot: bool = False
) -> tuple[Kernel, Uniformity, int]:
    """The kernel as it is emitted, how its values vary, and the number of lanes.

    One that `is_hot`, as a solver's is, would lose more by calls than it takes to compile whole.
    """
    width = kernel.mapping.width
    if kernel.group is not None:
        from treadle.compiler.passes.barrier_fission import split_at_barriers

        looped = eliminate_dead_code(
            simplify(verified(split_at_barriers(kernel, width, whole_groups)))
        )
        kernel = verified(looped._replace(parameters=kernel.parameters))
    kernel = verified(outline(kernel, True, room=3 if is_hot and width <= 4 else 1))
    return kernel, analyse_uniformity(kernel) if width > 1 else Uniformity({}, set(), {}), width


def emit_entry(
    job: Job,
    kernel: Kernel,
    whole_groups: bool = False,
    make: Callable[..., CpuEmitter] = CpuEmitter,
) -> tuple[CpuEmitter, Emitted]:
    """The body of an entry point, in the emitter that `make` gives. There is no text yet."""
    simd, cost, group = simd_of(job.target), cost_of(kernel), kernel.group
    kernel, uniformity, width = vector_form(kernel, whole_groups, job.options.shares_loops is False)
    if group is not None:
        cost *= -(-math.prod(group.shape) // width)
    tile = group.shape if group else tile_of(kernel)
    intrinsics = check_intrinsics(kernel, job.target, width)
    emitter = make(kernel, uniformity, width, simd, intrinsics, polling.call(job.target))
    emitter.registers[kernel.linear_index] = Register("i64", "0")
    w, data, greedy = emitter.writer, DATA, bool(kernel.footprints)
    cost *= kernel.mapping.collapsed or 1
    each = emitter.safepoints.work_of(kernel.region) if cost and greedy else 0
    with _chunks(emitter, greedy, each) as span:
        if group is None:
            run_vectors(emitter, kernel, span)
        else:
            _run_groups(emitter, kernel, span, group, polls=not cost)
    emitter.leave(0)
    if emitter.report:
        w.start(FAILED)
        number, *payload = map(w.load, emitter.report)
        outcome = w.value("{i64, i1}", f"cmpxchg {data}, i64 0, {number} monotonic monotonic")
        w.proceed_if(w.value("i1", f"extractvalue {outcome}, 1"), ENDED)
        for position, word in enumerate(payload, 1):
            w.do(f"store {word}, {w.offset(data, 8 * position)}")
    if emitter.report or emitter.safepoints.leaves:
        w.start(ENDED)
        emitter.leave(1)
    items = width if kernel.mapping.across_items else 1
    return emitter, Emitted("", (), "kernel", items, cost, greedy=greedy, tile=tile)


# Shrink-wrapping may move the making of a frame past the first tests. On x86-64 the loop that
# probes a large frame then overwrites r11, even if that is in use. A store to the frame pins it.
_FRAME_FIRST = "  %frame = alloca i8\n  store volatile i8 0, ptr %frame"


def finished(job: Job, emitter: CpuEmitter, emitted: Emitted, loops: bool) -> Emitted:
    bits = emitter.simd.register_bits
    attributes = (
        f'nounwind "no-builtins" "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
        f" {platforms.stack_probe(job.target)}"
    )
    header = HEADER.format("", "kernel") + f" {LOOPS}" * loops
    text = emitter.writer.text(header, attributes, _FRAME_FIRST)
    return emitted._replace(llvm=text, failures=tuple(emitter.failures))


@contextlib.contextmanager
def _chunks(emitter: CpuEmitter, greedy: bool, each: int) -> Iterator[Span]:
    """The numbers to run. If `greedy`, what is emitted inside runs again for further chunks.

    `each` is the work for one number, or 0 if what is emitted inside has safepoints of its own.
    """
    w, given = emitter.writer, (Register("i64", "%begin"), Register("i64", "%end"))
    if not greedy:
        yield given
        return
    begin, end = w.slot("i64"), w.slot("i64")
    w.store(begin, given[0])
    w.store(end, given[1])
    w.start("taken")
    yield w.load(begin), w.load(end)
    w.proceed_if(w.compare("icmp ne", Register("ptr", "%next"), "null"), "exhausted")
    if each:
        emitter.safepoints.charge(w.binary("mul", Register("i64", "%chunk"), each))
    first = w.value("i64", "atomicrmw add ptr %next, i64 %chunk monotonic")
    w.store(begin, first)
    w.store(end, w.intrinsic("umin", w.binary("add", first, "%chunk"), Register("i64", "%units")))
    w.branch(w.compare("icmp ult", first, "%units"), "taken", "exhausted")
    w.start("exhausted")


def _run_groups(emitter: CpuEmitter, kernel: Kernel, span: Span, group: Group, polls: bool) -> None:
    w = emitter.writer
    counter = w.slot("i64")
    w.store(counter, span[0])
    w.start("group")
    if polls:
        emitter.safepoints.charge(emitter.safepoints.work_of(kernel.region))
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
    w.proceed_if(w.compare("icmp uge", following, span[1]), "group")
