"""Bounds-check versioning: gives a run of array accesses one test and an unchecked copy.

`a[i - 1]`, `a[i]` and `a[i + 1]` each normalise a negative index and check it. If `i - 1` and
`i + 1` are in bounds none of that is needed, and the accesses are seen to be contiguous neighbours.
The original statements stay as the other arm, so that edges and errors behave exactly as before.
"""

import functools
from collections.abc import Collection, Sequence
from dataclasses import replace

from treadle.compiler.ir.nodes import (
    TRUE,
    Check,
    Constant,
    If,
    Kernel,
    Let,
    Load,
    Operand,
    Region,
    Statement,
    Store,
    integer,
)
from treadle.compiler.ir.traversal import (
    add_let,
    definitions,
    duplicate,
    operands,
    results,
    split_offset,
    walk,
    with_regions,
)
from treadle.compiler.passes.licm import hoist_invariants
from treadle.compiler.passes.uniformity import Uniformity, analyse_uniformity
from treadle.tuples import NamedTuple

_OFFSET_LIMIT = 1 << 16
_INDEXING = ("normalise_index", "in_bounds")


class _Use(NamedTuple):
    """A "normalise_index" or a "in_bounds" of `root + offset` against `size`."""

    root: Operand
    offset: int
    size: Operand


def version_bounds_checks(kernel: Kernel, simd: bool) -> Kernel:
    """Needs `eliminate_bounds_checks`. Run `simplify` afterwards."""
    if not any(type(s) is Let and s.operation in _INDEXING for s in walk(kernel.region)):
        return kernel
    versioner = _RunVersioner(kernel, analyse_uniformity(kernel) if simd else None)
    region = versioner.region(kernel.region)
    return (
        hoist_invariants(kernel._replace(region=region), checks_are_trusted=True)
        if versioner.changed
        else kernel
    )


class _RunVersioner:
    def __init__(self, kernel: Kernel, uniformity: Uniformity | None) -> None:
        self.lets = definitions(kernel.region)
        self.uniformity = uniformity
        self.changed = False

    def use(self, statement: Statement) -> _Use | None:
        if not isinstance(statement, Let) or statement.operation not in _INDEXING:
            return None
        index, size = statement.arguments
        wrap = self.lets.get(index)
        if wrap is not None and wrap.operation == "normalise_index" and wrap.arguments[1] == size:
            index = wrap.arguments[0]
        root, offset = split_offset(index, self.lets)
        if isinstance(root, Constant) or abs(offset) > _OFFSET_LIMIT:
            return None
        return _Use(root, offset, size)

    def region(self, region: Region) -> Region:
        body: list[Statement] = []
        run: list[Statement] = []
        made: set[Operand] = set()
        for statement in region.body:
            if isinstance(statement, If) and self.is_partition(statement):  # Edges are rare.
                body += (*self.versioned(run), replace(statement, then=self.region(statement.then)))
                return Region(body, region.yields)
            straight = isinstance(statement, Let | Load | Store | Check)
            use = self.use(statement)
            # A guard comes before its run, so it can only test what exists by then.
            if not straight or (use is not None and (use.root in made or use.size in made)):
                body.extend(self.versioned(run))
                run, made = [], set()
            if straight and (run or use is not None):
                run.append(statement)
                made.update(results(statement))
            else:
                body.append(with_regions(statement, self.region))
        body.extend(self.versioned(run))
        return Region(body, region.yields)

    def is_partition(self, branch: If) -> bool:
        test = self.lets.get(branch.condition)
        return test is not None and test.operation == "whole_vector"

    def worthwhile(self, root: Operand, offsets: set[int], wraps: bool) -> bool:
        if self.uniformity is None or self.uniformity.lane_stride(root) is None:
            return len(offsets) > 1
        return wraps and self.uniformity.lane_stride(root) != 0

    def versioned(self, run: list[Statement]) -> Sequence[Statement]:
        uses = {statement: use for statement in run if (use := self.use(statement))}
        offsets: dict[tuple[Operand, Operand], set[int]] = {}
        wrapped = set()
        for statement, (root, offset, size) in uses.items():
            offsets.setdefault((root, size), set()).add(offset)
            if isinstance(statement, Let) and statement.operation == "normalise_index":
                wrapped.add((root, size))
        guarded = {k: v for k, v in offsets.items() if self.worthwhile(k[0], v, k in wrapped)}
        uses = {s: use for s, use in uses.items() if (use.root, use.size) in guarded}
        affected: set[Operand] = {value for statement in uses for value in results(statement)}
        ends = [n for n, s in enumerate(run) if not affected.isdisjoint(operands(s))]
        if not ends:
            return run
        self.changed = True
        inside, at = run[: ends[-1] + 1], run[0].at
        test: list[Statement] = []
        let = functools.partial(add_let, test, at)
        safe: Operand = TRUE
        for (root, size), found in guarded.items():
            reach = max(found) - min(found)
            room = let("max", let("add", size, integer(-reach)), integer(0)) if reach else size
            safe = let("and", safe, let("in_bounds", let("add", root, integer(min(found))), room))
        safe = let("all_lanes", safe)
        outputs = tuple(value for statement in inside for value in results(statement))
        fast, slow = (duplicate(Region(inside, outputs)) for _ in range(2))
        settled = [position for position, statement in enumerate(inside) if statement in uses]
        choice = If(outputs, safe, _unchecked(fast, settled), slow, at)
        return [*test, choice, *run[len(inside) :]]


def _unchecked(run: Region, safe: Collection[int]) -> Region:
    """The run with the index handling at the positions in `safe` left out."""
    body = list(run.body)
    for position in safe:
        let = body[position]
        assert isinstance(let, Let)
        known = let.arguments[:1] if let.operation == "normalise_index" else (TRUE,)
        body[position] = Let(let.result, "convert", known, let.at)
    return Region(body, run.yields)
