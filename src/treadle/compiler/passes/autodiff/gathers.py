"""Launches the adjoint of a region."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from treadle.compiler.ir.nodes import Effect, Operand, Region
from treadle.compiler.ir.traversal import substituted
from treadle.compiler.passes.autodiff.host import Extent, Surroundings
from treadle.compiler.passes.host_builder import HostBuilder


class Adjoined(NamedTuple):
    opening: Effect
    code: Region
    # For what stands for each adjoint in the code: its pointer, and what gives its extent.
    arrays: Mapping[Operand, tuple[Operand, Callable[[], Extent | None]]]
    meeting: Sequence[tuple[Operand, Operand]]  # the pairs of those that may be one array
    is_simple: bool  # whether no other arrays that it writes can be


def emit_adjoint(around: Surroundings, builder: HostBuilder, adjoined: Adjoined) -> None:
    code = substituted(adjoined.code, {name: own[0] for name, own in adjoined.arrays.items()})
    builder.region(adjoined.opening, code)
