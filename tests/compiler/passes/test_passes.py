"""Each pass turns a few lines of IR into those beside them in `cases/`.

`REFRESH_GOLDENS=1` rewrites what follows `=== after`.
"""

import os
import re
from pathlib import Path

import numpy as np
import pytest

from treadle.backends.cpu import loops, scheduling
from treadle.backends.gpu import scheduling as gpu
from treadle.compiler import pipeline
from treadle.compiler.ir.parser import parse
from treadle.compiler.ir.printer import show
from treadle.compiler.ir.verifier import verify
from treadle.compiler.passes import axes, outline
from treadle.compiler.passes.barrier_fission import split_at_barriers
from treadle.compiler.passes.early_returns import eliminate_early_returns
from treadle.compiler.passes.inline import inline
from treadle.compiler.passes.integers.legalise import legalise_integers
from treadle.compiler.passes.races.resolve import Launch, resolve_races
from treadle.compiler.passes.specialisation import typical_numbers
from treadle.compiler.passes.subword import narrow_to_subwords

CASES = {path.stem: path for path in sorted((Path(__file__).parent / "cases").glob("*.ir"))}
ANY_LAUNCH = Launch(lambda slot: None, lambda sharing: (), str, False, False)
ANY_VALUES = [np.empty((0, 0))] * 4


def tidy(kernel):
    return scheduling.eliminate_dead_statements(pipeline.simplify(kernel))


def vectorised(kernel):
    return tidy(loops.vectorise_loops(kernel, False))


# These run outside `optimise`.
ELSEWHERE = {
    "inline": lambda kernel: inline(kernel, {}),
    "legalise_integers": lambda kernel: legalise_integers(kernel, {}),
    "resolve_races": lambda kernel: resolve_races(kernel, ANY_LAUNCH, {}).kernel,
    "eliminate_early_returns": eliminate_early_returns,
    "split_at_barriers": lambda kernel: pipeline.eliminate_dead_code(
        pipeline.simplify(split_at_barriers(kernel, 4, True))
    ),
    "split_view_offsets": scheduling.split_view_offsets,
    "collapse_last_axes": lambda kernel: axes.collapse_last_axes(kernel, 3),
    "fold_last_axis": lambda kernel: tidy(axes.fold_last_axis(kernel, 2)),
    "block_rows": lambda kernel: tidy(axes.block_rows(kernel, 4)),
    "partition": lambda kernel: tidy(
        scheduling.partition(kernel, typical_numbers(kernel, None, ANY_VALUES), True)
    ),
    "unroll": lambda kernel: tidy(loops.in_interior(kernel, loops.unroll)),
    "unroll_and_jam": lambda kernel: tidy(loops.in_interior(kernel, loops.unroll_and_jam)),
    "promote_scalars": lambda kernel: tidy(loops.promote_scalars(kernel)),
    "common_loads": lambda kernel: tidy(loops.common_loads(kernel)),
    "version_conversions": loops.version_conversions,
    "eliminate_loads": lambda kernel: tidy(loops.eliminate_loads(kernel)),
    "tile_rows": lambda kernel: tidy(loops.tile_rows(kernel)),
    "vectorise_loops": vectorised,
    "vectorise_searches": vectorised,
    "interleave_private_memory": lambda kernel: scheduling.interleave_private_memory(kernel, 8),
    "widen_accesses": lambda kernel: tidy(
        gpu.widen_accesses(kernel, dict.fromkeys(kernel.extents, 8), {})
    ),
    "merge_arms": lambda kernel: tidy(scheduling.merge_arms(kernel)),
    "narrow_to_subwords": lambda kernel: tidy(narrow_to_subwords(kernel)),
    "narrow_tables": lambda kernel: gpu.narrow_tables(kernel, {}),
    "replace_private_arrays": lambda kernel: tidy(gpu.replace_private_arrays(kernel)),
    "with_best_axis_last": lambda kernel: gpu.with_best_axis_last(
        kernel, dict.fromkeys(kernel.extents, 100), 256
    ),
    "outline": lambda kernel: outline.outline(kernel, simd=True),
}
FOR_SIMD = ("coalesce_accesses", "reduce_gather_offsets", "thread_jumps", "convert_branches")


def text_of(kernel):
    verify(kernel)
    return re.sub(" +# line 0", "", show(kernel))


def before(name):
    return parse(CASES[name].read_text().partition("=== before\n")[2].partition("=== after")[0])


def apply(name, kernel):
    if name.startswith("version_") and name not in ELSEWHERE:
        return getattr(pipeline, name)(kernel, simd=False)
    return (ELSEWHERE.get(name) or getattr(pipeline, name))(kernel)


@pytest.mark.parametrize("name", CASES)
def test_before_and_after(name, monkeypatch):
    monkeypatch.setattr(outline, "_HUGE_KERNEL", 0)
    monkeypatch.setattr(outline, "_PIECE", 2)
    after = text_of(apply(name, before(name)))
    head, _, expected = CASES[name].read_text().partition("=== after\n")
    if os.environ.get("REFRESH_GOLDENS") == "1":
        CASES[name].write_text(f"{head.rstrip()}\n\n=== after\n{(expected := after)}")
    assert after == expected != text_of(before(name))


@pytest.mark.parametrize("name", [name for name in CASES if name not in ELSEWHERE])
def test_the_pipeline_would_miss_it(name, monkeypatch):
    whole = text_of(pipeline.optimise(before(name), name in FOR_SIMD))
    monkeypatch.setattr(pipeline, name, lambda kernel, **options: kernel._replace())
    assert text_of(pipeline.optimise(before(name), name in FOR_SIMD)) != whole


@pytest.mark.parametrize("name", CASES)
def test_the_parser_reads_what_the_printer_writes(name):
    text = CASES[name].read_text().partition("=== after\n")[2]
    assert text_of(parse(text)) == text


def test_the_parser_names_a_line_that_it_cannot_read():
    with pytest.raises(ValueError, match="frobnicate"):
        parse("kernel k(%i: int64)\n  %x: int64 = frobnicate %i")


def calls_of(size, count, statement="%v{n}: float32 = mul %v{m}, %v{m}"):
    """A kernel that calls one function of `size` statements `count` times."""
    calls = (f"  %x{n + 1}: float32 = call f.0(%x{n})" for n in range(count))
    body = (f"  {statement.format(n=n + 1, m=n)}" for n in range(size))
    head = "kernel k(%i: int64)\n  %a: pointer = pointer of read 1\n  %x0: float32 = load %a[]"
    lines = (head, *calls, "function f.0(%v0: float32)", *body, f"  yield %v{size}")
    return parse("\n".join(lines))


@pytest.mark.parametrize(
    "size, count, stays", [(100, 10, False), (100, 50, True), (5000, 1, False), (5, 1000, False)]
)
def test_a_function_stays_only_if_its_copies_would_bloat_a_large_kernel(size, count, stays):
    assert text_of(inline(calls_of(size, count), {})).count("= call ") == count * stays


def test_a_function_that_waits_for_other_items_is_always_inlined():
    kernel = calls_of(100, 50, "%v{n}: float32 = shuffle %v{m}, 0i32")
    assert "call" not in text_of(inline(kernel, {}))
