"""The CPU target: an entry point that runs vectors of items, compiled to an object file.

The entry is `i32 kernel(ptr data, i64 begin, i64 end)`. It runs the numbered vectors from
`begin` up to `end`, counted along the last axis and then row by row, and returns 1 on failure.
`data` holds the failure record and then the slots.
"""

from collections.abc import Callable, Mapping
from typing import Any

from treadle.compiler.ir.nodes import Kernel, Let, Load, Loop, Store
from treadle.compiler.ir.operations import COSTLY
from treadle.compiler.ir.traversal import walk
from treadle.compiler.job import RECORD_WORDS, Job, Target
from treadle.compiler.llvm.scalar import FAILED
from treadle.compiler.llvm.vector import VectorEmitter
from treadle.compiler.llvm.vector_memory import Simd
from treadle.compiler.llvm.writer import Register, listed
from treadle.compiler.passes.lanes import Lanes, find_lanes
from treadle.compiler.pipeline import Emitted
from treadle.targets import toolchain

SIMD = True

# The IR is already optimised, so LLVM only has to tidy the stack slots and branches away.
_PASSES = ("sroa", "simplify_cfg", "sinking", "dead_code_elimination")
# A loop-free kernel up to this size gets an unmasked copy for whole vectors.
_DUPLICATED_SIZE = 60


def overrides() -> Mapping[str, Callable[..., Any]]:
    return {}


def _simd(target: Target) -> Simd:
    features = target.features.split(",")
    # AMD's gather instructions are microcoded, and slower than a load for each lane.
    amd = target.processor.startswith(("znver", "bdver"))
    if "+avx512f" in features and "+avx512bw" in features:
        return Simd(512, True, not amd)
    return Simd(256 if "+avx" in features else 128, False, False)


def _width(kernel: Kernel, lanes: Lanes, simd: Simd) -> int:
    """A register of float32, or two where a loop would otherwise wait on its own results."""
    width = simd.register_bits // 32
    loops = [statement for statement in walk(kernel.region) if isinstance(statement, Loop)]
    for loop in loops:
        carried = sum(value.type.bits for value in loop.carried if lanes.step(value) is None)
        gathers = any(
            isinstance(statement, Load | Store) and lanes.byte_step(statement.address) is None
            for statement in walk(loop.region)
        )
        if gathers or carried > 4 * 32:
            return width
    return 2 * width if loops else width


def _cost(kernel: Kernel) -> int:
    statements = list(walk(kernel.region))
    if any(isinstance(statement, Loop) for statement in statements):
        return 0
    return 1 + sum(20 if isinstance(s, Let) and s.operation in COSTLY else 1 for s in statements)


def emit(job: Job, kernel: Kernel) -> Emitted:
    lanes, simd, cost = find_lanes(kernel), _simd(job.target), _cost(kernel)
    width = _width(kernel, lanes, simd)
    emitter = VectorEmitter(lanes, width, simd)
    w, data = emitter.writer, Register("ptr", "%data")
    emitter.load_parameters(kernel, w.offset(data, 8 * RECORD_WORDS))
    _run_vectors(emitter, kernel, duplicate=0 < cost <= _DUPLICATED_SIZE)
    w.end("ret i32 0")
    if emitter.report:
        w.start(FAILED)
        number, *payload = map(w.load, emitter.report)
        outcome = w.value("{i64, i1}", f"cmpxchg {data}, i64 0, {number} monotonic monotonic")
        w.proceed_if(w.value("i1", f"extractvalue {outcome}, 1"), "reported")
        for position, word in enumerate(payload, 1):
            w.do(f"store {word}, {w.offset(data, 8 * position)}")
        w.start("reported")
        w.end("ret i32 1")
    bits = simd.register_bits
    attributes = (
        f'nounwind "no-builtins" "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
    )
    text = w.text(f"define i32 @kernel(ptr %data, i64 %begin, i64 %end) {attributes}")
    return Emitted(text, tuple(emitter.failures), width, cost)


def _run_vectors(emitter: VectorEmitter, kernel: Kernel, duplicate: bool) -> None:
    w, width = emitter.writer, emitter.width
    extents = [emitter.scalar(extent) for extent in kernel.extents] or [Register("i64", "1")]
    per_row = w.binary("udiv", w.binary("add", extents[-1], width - 1), width)
    next_vector, column = w.slot("i64"), w.slot("i64")
    w.store(next_vector, "%begin")
    w.start("row")
    first = w.load(next_vector)
    row, within = w.binary("udiv", first, per_row), w.binary("urem", first, per_row)
    for index, extent in zip(kernel.indices[-2::-1], extents[-2::-1], strict=True):
        outermost = index is kernel.indices[0]
        emitter.registers[index] = row if outermost else w.binary("urem", row, extent)
        row = w.binary("udiv", row, extent)
    count = w.intrinsic(
        "umin", w.binary("sub", per_row, within), w.binary("sub", Register("i64", "%end"), first)
    )
    stop = w.intrinsic("umin", w.binary("mul", w.binary("add", within, count), width), extents[-1])
    w.store(column, w.binary("mul", within, width))
    for masked in (False, True) if duplicate else (True,):
        head, after = w.label("vector"), w.label("after")
        w.start(head)
        start = w.load(column)
        remaining = w.binary("sub", stop, start)
        w.proceed_if(w.compare("icmp sge", remaining, 1 if masked else width), after)
        emitter.registers.update(dict.fromkeys(kernel.indices[-1:], start))
        mask = emitter.masks.everyone
        if masked:
            live = w.cast(
                "trunc", w.intrinsic("umin", remaining, Register("i64", str(width))), "i32"
            )
            mask = emitter.masks.held(
                w.compare("icmp sgt", w.splat(live, width), listed("i32", range(width)))
            )
        emitter.run(kernel.region, mask)
        w.store(column, w.binary("add", start, width))
        w.jump(head)
        w.start(after)
    following = w.binary("add", first, count)
    w.store(next_vector, following)
    w.proceed_if(w.compare("icmp uge", following, "%end"), "row")


def generate(job: Job, llvm: str, assembly: bool) -> bytes:
    return toolchain.generate(job.target, llvm, _PASSES, assembly)
