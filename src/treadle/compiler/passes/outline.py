"""Function outlining: moves runs of a huge kernel's statements into functions of their own.

Several of LLVM's passes take time quadratic in a function's length, and this keeps it linear.
"""

from collections import Counter
from collections.abc import Collection, Iterable

from treadle.compiler.ir.functions import make_function
from treadle.compiler.ir.nodes import (
    Atomic,
    Block,
    Call,
    Effect,
    Jump,
    Kernel,
    Loop,
    Region,
    Statement,
)
from treadle.compiler.ir.traversal import free_values, results, uses, walk, with_regions

# In statements. Without SIMD each makes fewer instructions, so a kernel may have half as many more.
_HUGE_KERNEL, _PIECE = 4000, 800
# What a loop counts as. Its blocks, and LLVM's analyses of it, cost far more than a statement.
_LOOP = 10


def outline(kernel: Kernel, simd: bool, pinned: Collection[Loop] = (), room: int = 1) -> Kernel:
    """The last pass: no other expects a call to touch memory. Pieces share the kernel's values.

    The `pinned` loops stay in the kernel's own function, though parts of their bodies may not.
    With more `room`, a kernel stays whole up to so many times the usual size.
    """
    if _size(walk(kernel.region)) <= room * _HUGE_KERNEL * (1 if simd else 1.5):
        return kernel
    counts = Counter(uses(kernel.region))

    def called(run: list[Statement]) -> Call:
        inside = Counter(uses(Region(run, ())))
        given = tuple(v for s in run for v in results(s) if counts[v] > inside[v])
        region, at = Region(run, given), run[0].at
        function = make_function("piece", free_values(region), region, at)
        return Call(given, function, function.parameters, at)

    def cut_short(run: list[Statement], size: int) -> list[Statement]:
        """Exits may be so frequent that no run grows to a whole piece."""
        return [called(run)] if size > max(_PIECE // 8, _LOOP) else run

    def rewrite(region: Region) -> Region:
        body: list[Statement] = []
        run: list[Statement] = []
        size = 0
        for statement in region.body:
            inside = list(walk(Region((statement,), None)))
            if (own := _size(inside)) <= _PIECE and _can_move(inside, pinned):
                run.append(statement)
                if (size := size + own) <= _PIECE:
                    continue
                body.append(called(run))
            else:
                body += (*cut_short(run, size), with_regions(statement, rewrite))
            run, size = [], 0
        return Region((*body, *cut_short(run, size)), region.yields)

    return kernel._replace(region=rewrite(kernel.region))


def _size(statements: Iterable[Statement]) -> int:
    return sum(_LOOP if isinstance(statement, Loop) else 1 for statement in statements)


def _can_move(inside: list[Statement], pinned: Collection[Loop]) -> bool:
    """Whether a statement, listed with its contents, stays within itself and this item."""
    labels = {statement.label for statement in inside if isinstance(statement, Block)}
    return not isinstance(inside[0], Loop) and not any(
        isinstance(s, Atomic | Effect)
        or s in pinned
        or (isinstance(s, Jump) and s.label not in labels)
        for s in inside
    )
