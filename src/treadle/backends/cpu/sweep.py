"""The loops in which a CPU's entry point sweeps a span of a range, a vector at a time."""

from collections.abc import Sequence
from typing import TypeAlias

from treadle.backends.cpu.emitter import CpuEmitter
from treadle.compiler.ir.loops import NOTHING
from treadle.compiler.ir.nodes import If, Kernel, Let, Region, Statement
from treadle.compiler.ir.traversal import (
    defined_in,
    definitions,
    has_loops,
    split_prologue,
    walk,
    work,
)
from treadle.compiler.llvm.vector import SETTLED_SIZE
from treadle.compiler.llvm.writer import Register, listed
from treadle.compiler.passes.partitioning import interior_of, is_partitioned
from treadle.compiler.passes.uniformity import analyse_dependence

Span: TypeAlias = tuple[Register, Register]

# A loop-free kernel up to this size gets an unmasked copy for whole vectors.
_DUPLICATED_SIZE = 60


def cost_of(kernel: Kernel) -> int:
    """The work for one vector, or 0 if loops make that unknown."""
    if has_loops(walk(kernel.region)):
        return 0
    return 1 + work(walk(interior_of(kernel)))


def tile_of(kernel: Kernel) -> tuple[int, ...]:
    """The items along each axis of the range that one number stands for."""
    width, across_items, folded, collapsed, rows = kernel.mapping
    sizes = (1,) * len(kernel.indices) + (rows, width if across_items else 1)
    return (*sizes[len(sizes) - len(kernel.indices) :], *folded, *[collapsed] * bool(collapsed))


def run_vectors(emitter: CpuEmitter, kernel: Kernel, span: Span) -> None:
    w, (prologue, region) = emitter.writer, split_prologue(kernel)
    emitter.run(Region(prologue, ()), emitter.masks.everyone)
    *_, rows, width = (1, 1, *tile_of(kernel)[: len(kernel.indices)])
    extents = [emitter.scalar(extent) for extent in kernel.extents] or [Register("i64", "1")]
    begin, end = span
    extents[-1] = w.binary("mul", extents[-1], kernel.mapping.collapsed or 1)
    if len(extents) == 1:
        _Row(emitter, kernel, region, span, extents[-1]).run()
        return
    width *= kernel.mapping.collapsed or 1
    per_row = w.binary("udiv", w.binary("add", extents[-1], width - 1), width)
    extents[-2] = w.binary("udiv", w.binary("add", extents[-2], rows - 1), rows)
    next_vector = w.slot("i64")
    w.store(next_vector, begin)
    w.start("row")
    first = w.load(next_vector)
    row, within = w.binary("udiv", first, per_row), w.binary("urem", first, per_row)
    for index, extent in zip(kernel.indices[-2::-1], extents[-2::-1], strict=True):
        outermost = index is kernel.indices[0]
        number = row if outermost else w.binary("urem", row, extent)
        emitter.registers[index] = w.binary(
            "mul", number, rows if index is kernel.indices[-2] else 1
        )
        row = w.binary("udiv", row, extent)
    count = w.intrinsic("umin", w.binary("sub", per_row, within), w.binary("sub", end, first))
    vectors = (within, w.binary("add", within, count))
    changing = {
        kernel.indices[-1],
        *(v for statement in region.body for v in defined_in(statement)),
    }
    with emitter.settling([*walk(_settled_part(kernel, region))], changing):
        _Row(emitter, kernel, region, vectors, extents[-1]).run()
    following = w.binary("add", first, count)
    w.store(next_vector, following)
    w.proceed_if(w.compare("icmp uge", following, end), "row")


def _settled_part(kernel: Kernel, region: Region) -> Region:
    """That in which what is the same along a row is worth doing once for the row."""
    if is_partitioned(kernel):
        inner = interior_of(kernel).body
        is_short = not has_loops(walk(Region(inner, None))) and len(inner) <= SETTLED_SIZE
        return Region((*region.body[:-1], *(inner if is_short else ())), None)
    return region if 0 < cost_of(kernel) <= SETTLED_SIZE else NOTHING


class _Row:
    """Emits the loop over a span of one row's vectors."""

    def __init__(
        self, emitter: CpuEmitter, kernel: Kernel, region: Region, vectors: Span, length: Register
    ) -> None:
        self._emitter, self._kernel, self._region, self._length = emitter, kernel, region, length
        self._w = w = emitter.writer
        self._width = width = emitter.width if kernel.mapping.across_items else 1
        first, last = (w.binary("mul", n, width * (kernel.mapping.collapsed or 1)) for n in vectors)
        self._column, self._stop = w.slot("i64"), w.intrinsic("umin", last, length)
        w.store(self._column, first)

    def run(self) -> None:
        if is_partitioned(self._kernel):
            return self._run_partitioned()
        w, emitter = self._w, self._emitter
        duplicate = 0 < cost_of(self._kernel) <= _DUPLICATED_SIZE  # Then only the last is masked.
        for masked in (False,) if self._width == 1 else (False, True) if duplicate else (True,):
            head, after, start = self._begin(1 if masked else self._width)
            emitter.memory.in_tail = emitter.memory.ends_row = masked and duplicate
            self._run_vector(self._region, start, masked)
            if not emitter.memory.in_tail:
                w.jump(head)
            w.start(after)
        return None

    def _begin(self, least: int) -> tuple[str, str, Register]:
        """Start a loop that goes on while so many items are left. Gives its labels and column."""
        w = self._w
        head, after = w.label("vector"), w.label("after")
        w.start(head)
        start = w.load(self._column)
        w.proceed_if(w.compare("icmp sge", w.binary("sub", self._stop, start), least), after)
        return head, after, start

    def _run_vector(self, region: Region, start: Register, masked: bool) -> None:
        w, emitter, width = self._w, self._emitter, self._width
        if not cost_of(self._kernel):  # Else chunks are short enough for the pool to poll.
            emitter.safepoints.charge(1 + emitter.safepoints.work_of(region))
        emitter.registers.update(dict.fromkeys(self._kernel.indices[-1:], start))
        mask = emitter.masks.everyone
        if masked:
            live = w.intrinsic(
                "umin", w.binary("sub", self._stop, start), Register("i64", str(width))
            )
            live = w.splat(w.cast("trunc", live, "i32"), width)
            mask = emitter.masks.held(w.compare("icmp sgt", live, listed("i32", range(width))))
        emitter.run(region, mask)
        w.store(self._column, w.binary("add", start, width))

    def _run_partitioned(self) -> None:
        """A vector that passes the test for the interior starts a run of those that are sure to."""
        w, emitter, width, (*test, choice) = self._w, self._emitter, self._width, self._region.body
        assert isinstance(choice, If)
        head, after, start = self._begin(1)
        if self._kernel.idempotent and width > 1:
            # The last vector of a row steps back, and is whole, by running some items again.
            last = w.intrinsic("smax", w.binary("sub", self._length, width), Register("i64", "0"))
            start = w.intrinsic("umin", start, last)
        emitter.registers.update(dict.fromkeys(self._kernel.indices[-1:], start))
        emitter.run(Region(test, ()), emitter.masks.everyone)
        spare = w.binary("sub", w.binary("sub", self._stop, start), width)
        is_inside = w.binary(
            "and", emitter.scalar(choice.condition), w.compare("icmp sge", spare, 0)
        )
        edge, inside = w.label("edge"), w.label("inside")
        w.proceed_if(is_inside, edge, likely=True)
        last = w.binary("add", start, self._reach(test, choice, spare))
        w.store(self._column, start)
        w.start(inside)
        self._run_vector(
            Region((*test, *choice.then.body), choice.then.yields), w.load(self._column), False
        )
        w.branch(w.compare("icmp sle", w.load(self._column), last), inside, head)
        w.start(edge)
        self._run_edge(Region((*test, *choice.otherwise.body), choice.otherwise.yields))
        w.jump(head)
        w.start(after)

    def _run_edge(self, region: Region) -> None:
        """It takes a register of lanes at a time, since LLVM's time goes with their number.

        It goes on for as long as no whole vector is left, so that none steps back for ever.
        """
        w, emitter, whole = self._w, self._emitter, self._width
        if emitter.may_change_width and whole > (narrow := emitter.simd.register_bits // 32):
            emitter.set_width(narrow)
            self._width = narrow
        emitter.memory.is_cold = whole > 1
        w.start(part := w.label("part"))
        self._run_vector(region, w.load(self._column), whole > 1)
        if self._width < whole:
            left = w.binary("sub", self._stop, w.load(self._column))
            w.proceed_if(w.compare("icmp uge", w.binary("sub", left, 1), whole - 1), part)

    def _reach(self, test: Sequence[Statement], choice: If, most: Register) -> Register:
        """By how many items the vector may move on before one of the conditions would fail."""
        w, emitter, region = self._w, self._emitter, Region(test, ())
        if not self._kernel.indices:
            return most
        lets, slopes = definitions(region), analyse_dependence(region, self._kernel.indices[-1], 1)
        pending = [choice.condition]
        while pending:
            condition = pending.pop()
            let = lets.get(condition)
            steps = [*map(slopes.lane_stride, let.arguments)] if let else []
            if isinstance(let, Let) and let.operation in ("whole_vector", "and"):
                pending += let.arguments
            elif slopes.lane_stride(condition) == 0:
                continue
            elif let is None or let.operation != "le" or steps[0] is None or steps[1] is None:
                return Register("i64", "0")
            else:
                low, high = (emitter.resized(emitter.scalar(a), "i64") for a in let.arguments)
                type, (lower, upper) = let.arguments[0].type, (steps[0], steps[1])
                least, greatest = (Register("i64", str(n)) for n in (type.least, type.greatest))
                # The two must not cross, and neither may wrap.
                gaps = (low, high, lower - upper), (least, low, -lower), (high, greatest, upper)
                for below, above, closing in gaps:
                    if closing > 0:
                        room = w.binary("udiv", w.binary("sub", above, below), closing)
                        most = w.intrinsic("umin", most, w.binary("sub", room, self._width - 1))
        return most
