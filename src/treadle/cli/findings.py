"""Says what the compiler made of each source line, from the IR that the emitter is given."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from treadle.compiler.ir.functions import callees
from treadle.compiler.ir.nodes import (
    Atomic,
    Call,
    Check,
    CheckKind,
    Constant,
    Function,
    If,
    Kernel,
    Let,
    Load,
    Position,
    Region,
    Statement,
    Store,
)
from treadle.compiler.ir.operations import LIBRARY_FUNCTIONS, VOTES
from treadle.compiler.ir.traversal import definitions, operands, regions, results
from treadle.compiler.ir.types import FLOAT64
from treadle.compiler.job import Target
from treadle.compiler.passes.addresses import element_count, element_size
from treadle.compiler.passes.uniformity import Uniformity

_INTEGER_DIVISIONS = ("floordiv", "mod", "udiv", "urem")
# These move or convert a number. A Python float on its way to float32 passes through them.
_NOT_ARITHMETIC = ("convert", "exact_convert", "bitcast", "select")
_ALWAYS, _SOME_VALUES, _EDGES = "always", "some values", "edges"


class Finding(NamedTuple):
    """A cost on a line.

    `when` is "always", "some values" (on a branch inside a built-in function), or "edges" (only
    once a single test for a run of accesses has found an index negative or out of bounds).
    """

    kind: str
    when: str
    function: str = ""  # of the C library


class Line(NamedTuple):
    """A line that left code behind. `lanes` is 1 if that runs once for a whole vector of items."""

    file: str
    number: int
    function: str
    lanes: int | None  # None on a GPU
    findings: list[Finding]


def examine(kernel: Kernel, target: Target, whole_groups: bool) -> tuple[int | None, list[Line]]:
    """The items in each CPU vector, and the lines of the kernel and then of its helpers."""
    width = uniformity = None
    if target.device == "cpu":
        from treadle.backends.cpu.entry import vector_form

        kernel, uniformity, width = vector_form(kernel, whole_groups)
    bodies = (kernel.region, *(function.region for function in callees(kernel.region)))
    lets = (let for body in bodies for let in definitions(body).values())
    guards = {let.result for let in lets if let.operation in VOTES}
    visited: set[Function] = set()
    lines: dict[tuple[str, int], Line] = {}
    depths: dict[tuple[str, str], int] = {}

    def visit(
        region: Region, uniformity: Uniformity | None, branch: Position | None, at_edge: bool
    ) -> None:
        for statement in region.body:
            at = statement.at
            if at.file:  # The loops over a group's items stand for no line.
                # The statements of a built-in function all have the position of its call.
                when = _EDGES if at_edge else _SOME_VALUES if at == branch else _ALWAYS
                note(statement, uniformity, when)
            if isinstance(statement, Call) and statement.function not in visited:
                visited.add(statement.function)
                inside = uniformity.inside(statement) if uniformity and width != 1 else uniformity
                visit(statement.function.region, inside, branch, at_edge)
            elif isinstance(statement, If) and statement.condition in guards:
                visit(statement.then, uniformity, branch, at_edge)
                visit(statement.otherwise, uniformity, branch, True)
            else:
                for inner in regions(statement):
                    visit(inner, uniformity, at if isinstance(statement, If) else branch, at_edge)

    def note(statement: Statement, uniformity: Uniformity | None, when: str) -> None:
        at = statement.at
        line = lines.get((at.file, at.line)) or Line(at.file, at.line, at.function, width and 1, [])
        if uniformity is not None and _varies(statement, uniformity):
            line = line._replace(lanes=width)
        line.findings.extend(
            Finding(kind, when, name) for kind, name in _costs(statement, uniformity)
        )
        lines[at.file, at.line] = line
        depths.setdefault((at.file, at.function), _depth(at))

    visit(kernel.region, uniformity, None, False)
    ordered = sorted(
        lines.values(),
        key=lambda line: (depths[line.file, line.function], line.file, line.number),
    )
    items = width if kernel.mapping.across_items else 1
    return items, [line._replace(findings=_worst_of_each(line.findings)) for line in ordered]


def merged(parts: Iterable[Iterable[Line]]) -> list[Line]:
    """The lines of a function's host code and of its kernels, each once."""
    lines: dict[tuple[str, int], Line] = {}
    order: dict[tuple[str, str], int] = {}
    for line in itertools.chain.from_iterable(parts):
        earlier = lines.get(line[:2], line)
        lanes = line.lanes and max(line.lanes, earlier.lanes or 1)
        found = _worst_of_each([*earlier.findings, *line.findings])
        lines[line[:2]] = line._replace(lanes=lanes, findings=found)
        order.setdefault((line.file, line.function), len(order))
    return sorted(lines.values(), key=lambda line: (order[line.file, line.function], line.number))


def _depth(at: Position) -> int:
    return 0 if at.caller is None else 1 + _depth(at.caller)


def _varies(statement: Statement, uniformity: Uniformity) -> bool:
    return any(
        uniformity.lane_stride(value) != 0 for value in (*operands(statement), *results(statement))
    )


def _costs(statement: Statement, uniformity: Uniformity | None) -> Iterator[tuple[str, str]]:
    """The kinds of finding that apply to a statement, each with its C function if it has one."""
    match statement:
        case Check(kind=CheckKind.BOUNDS):
            yield "bounds check", ""
        case Let(operation=operation, arguments=given) if operation not in _NOT_ARITHMETIC:
            if given[-1].type == FLOAT64:
                yield "float64", ""
        case Atomic(result, "add" | "min" | "max") if result.type == FLOAT64:
            yield "float64", ""
    if uniformity is None or not _varies(statement, uniformity):
        return
    match statement:
        case Load() | Store():
            size, step = element_size(statement), uniformity.byte_stride(statement.address)
            is_dense = step == size * element_count(statement) or step == -size
            if not is_dense:
                yield "gather" if isinstance(statement, Load) else "scatter", ""
        case Atomic():
            yield "atomic", ""
        case Let(operation=operation) if operation in LIBRARY_FUNCTIONS:
            yield "libm", operation
        case Let(operation=operation, arguments=(_, divisor)) if operation in _INTEGER_DIVISIONS:
            if not isinstance(divisor, Constant):
                yield "integer division", ""


def _worst_of_each(findings: list[Finding]) -> list[Finding]:
    worst: dict[tuple[str, str], Finding] = {}
    for finding in sorted(findings, key=lambda f: (_ALWAYS, _SOME_VALUES, _EDGES).index(f.when)):
        worst.setdefault((finding.kind, finding.function), finding)
    return list(worst.values())
