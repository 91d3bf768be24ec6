"""What the front end collects while it lowers a `tr.jit` function."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from treadle.compiler.frontend.values import AbstractValue, Array, Characters, Compound
from treadle.compiler.ir.nodes import Function, Label, Let, Operand, Position, Statement, Value
from treadle.compiler.job import Job
from treadle.compiler.requests import HostCode, Request

if TYPE_CHECKING:
    from treadle.compiler.frontend.containers.arguments import Given
    from treadle.compiler.frontend.containers.forms import Inference


def is_offloaded(job: Job) -> bool:
    """Whether the arrays are on an accelerator, so that only kernels can reach their elements."""
    return job.is_offloaded


@dataclass(eq=False, repr=False)
class Items:
    """The open region of a `prange` or of a kernel."""

    opening: int  # What has a lower serial number is older.
    is_kernel: bool
    updates: Mapping[ast.stmt, list[Callable[[], None]]] = field(default_factory=dict)  # reductions
    self_indexed: list[Array] = field(default_factory=list)  # as in `Context`


@dataclass(eq=False, repr=False)
class Host:
    inference: Inference
    given: Given
    exit: Label = field(default_factory=Label)  # of the block that a `return` leaves
    requests: dict[Request, int] = field(default_factory=dict)
    dtypes: dict[str, int] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)
    objects: dict[int, Value] = field(default_factory=dict)  # the parameter for each read
    reduced: list[tuple[Operand, ...]] = field(default_factory=list)  # within the open region
    session: Value | None = None  # that parameter, on an accelerator
    calls: int = 0  # of the runtime, so far
    items: Items | None = None
    parallel_loop: ast.For | None = None  # if that is a `prange`
    scratch: dict[Position, ast.For] = field(default_factory=dict)  # the arrays that those make
    generators: dict[int | None, Compound] = field(default_factory=dict)  # by their reads
    prologue: list[Statement] = field(default_factory=list)  # which makes those
    memos: dict[int, AbstractValue] = field(default_factory=dict)  # see `memoising.py`
    strings: dict[int | str, Characters] = field(default_factory=dict)  # by their reads or texts
    twins: dict[Function, Let] = field(default_factory=dict)  # as in `passes/scalar_math.py`

    @property
    def code(self) -> HostCode:
        return HostCode(tuple(self.requests), tuple(self.dtypes), tuple(self.names))
