"""A cost model: roughly the cycles that an item takes, alone or in a vector of items.

The numbers were fitted to `benchmarks/suite.py`, with each kernel forced to either form.
"""

from collections.abc import Mapping

from treadle.compiler.ir.nodes import (
    Atomic,
    Block,
    Call,
    Check,
    Constant,
    For,
    If,
    Kernel,
    Let,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
)
from treadle.compiler.ir.operations import COSTLY, LIBRARY_FUNCTIONS, VOTES
from treadle.compiler.ir.traversal import definitions, regions
from treadle.compiler.llvm.remainders import REMAINDERS
from treadle.compiler.llvm.vector_memory import Simd
from treadle.compiler.passes.addresses import element_size
from treadle.compiler.passes.uniformity import Uniformity

_OPERATION, _ACCESS, _DIVISION, _INTEGER_DIVISION, _LIBRARY_CALL = 0.35, 0.6, 5.0, 14.0, 20.0
_FLOAT_LATENCY = 3.5  # of each step of a chain that a loop carries
# A branch on the data, alone: it is mispredicted now and then, and at the end of most loops.
_BRANCH, _LOOP_END = 6.0, 14.0
# For each lane, with all of them on. A mask adds to it where there are no mask registers.
_GATHER, _SCATTER, _SHUFFLED, _MASKED = 0.9, 1.3, 0.35, 0.7
_UNFORESEEN = 4.0  # A scatter then branches for each lane, by a mask that keeps changing.
_VECTOR_BRANCH = 3.0
# The iterations of a loop that lanes leave together, or each in its own time. The latter runs on
# for the slowest of them.
_LONG_LOOP, _DIVERGENT_LOOP, _SLOWEST_LANE = 64, 8, 2.0
_SLOWEST_GATHERING_LANE = 1.3  # A gather instruction costs less as the lanes finish.


class Costs:
    """`width` items at a time. `cheap` has factors for loops or accesses that a pass will help."""

    def __init__(
        self,
        kernel: Kernel,
        uniformity: Uniformity,
        simd: Simd,
        width: int,
        cheap: Mapping[Statement, float],
    ) -> None:
        self._lets, self._uniformity, self._simd = definitions(kernel.region), uniformity, simd
        self._width, self._cheap = width, cheap

    def per_item(self, region: Region) -> float:
        return self._region(region, False, False) / self._width

    def _region(self, region: Region, is_masked: bool, diverges: bool) -> float:
        """`diverges` says that the lanes leave the enclosing block one by one."""
        return sum(self._statement(statement, is_masked, diverges) for statement in region.body)

    def _varies(self, operand: Operand) -> bool:
        return self._uniformity.lane_stride(operand) is None

    def _registers(self, bits: int) -> float:
        return max(self._width * bits / self._simd.register_bits, 1.0)

    def _statement(self, statement: Statement, is_masked: bool, diverges: bool) -> float:
        match statement:
            case Let():
                return self._let(statement)
            case Load() | Store():
                return self._access(statement, is_masked, diverges) * self._cheap.get(statement, 1)
            case If():
                return self._branch(statement, is_masked, diverges)
            case Block(_, label, region):
                return self._region(region, is_masked, label in self._uniformity.masked)
            case Loop():
                return self._loop(statement, is_masked, diverges)
            case Check(condition):
                return _ACCESS * (2 if self._width > 1 and self._varies(condition) else 1)
            case Atomic():
                return (_SCATTER + _GATHER) * self._width
            case Call(function=function):
                return function.work * _OPERATION * self._registers(64)
        return _OPERATION

    def _let(self, let: Let) -> float:
        type, operation = let.arguments[-1].type, let.operation
        lanes = self._width if self._varies(let.result) else 1
        registers = self._registers(max(type.bits, 32)) if lanes > 1 else 1
        if operation in REMAINDERS:
            return 2 * _DIVISION * registers
        if operation in LIBRARY_FUNCTIONS:
            return _LIBRARY_CALL * lanes
        if operation not in COSTLY:
            return (
                _OPERATION * registers * (3 if operation == "mul" and type.name == "int64" else 1)
            )
        if type.is_float or isinstance(let.arguments[-1], Constant):
            return _DIVISION * registers
        return _INTEGER_DIVISION if lanes == 1 else 2 * _DIVISION * self._registers(64)

    def _access(self, access: Load | Store, is_masked: bool, diverges: bool) -> float:
        step, size = self._uniformity.byte_stride(access.address), element_size(access)
        if self._width == 1 or step == 0:
            return _ACCESS
        if step in (size, -size):
            return _ACCESS * self._registers(8 * size) * (1 + is_masked)
        if step is not None and not is_masked:
            return _SHUFFLED * self._width
        each, extra = (_GATHER, _MASKED / 2) if isinstance(access, Load) else (_SCATTER, _MASKED)
        if diverges and isinstance(access, Store):
            extra = _UNFORESEEN
        is_hoisted = isinstance(access, Load) and not any(map(self._varies, access.address.indices))
        is_slow = is_masked and not (self._simd.fast_gather or (is_hoisted and not diverges))
        return (each + extra * is_slow) * self._width

    def _branch(self, branch: If, is_masked: bool, diverges: bool) -> float:
        parts = self._uniformity.lane_stride(branch.condition) != 0
        arms = [self._region(arm, is_masked or parts, diverges) for arm in regions(branch)]
        test = self._lets.get(branch.condition)
        if test is not None and test.operation in VOTES:
            return arms[0] + _OPERATION
        if parts and self._width > 1:
            # Neighbours agree on a test of their own indices.
            agree = test is not None and not any(map(self._varies, test.arguments))
            return sum(arms) / (1 + agree) + _VECTOR_BRANCH
        if all(
            type(s) is Let and s.operation not in COSTLY
            for arm in regions(branch)
            for s in arm.body
        ):
            return sum(arms) + _OPERATION  # It becomes a select.
        leaves = any(arm.yields is None for arm in regions(branch))
        return (max(arms) if leaves else sum(arms) / 2) + (
            _BRANCH if parts and not leaves else _ACCESS
        )

    def _loop(self, loop: Loop, is_masked: bool, diverges: bool) -> float:
        iteration = self._region(loop.region, is_masked or diverges, diverges)
        if loop in self._cheap:
            iteration *= self._cheap[loop]
        else:
            iteration = max(iteration, self._recurrence(loop))
        count = loop.trip_count if isinstance(loop, For) else None
        if not diverges:
            return iteration * (count or _LONG_LOOP)
        turns = iteration * (count or _DIVERGENT_LOOP)
        if self._width == 1:
            return turns + _LOOP_END
        return turns * (_SLOWEST_GATHERING_LANE if self._simd.fast_gather else _SLOWEST_LANE)

    def _recurrence(self, loop: Loop) -> float:
        """The latency of the longest chain of float operations from one iteration to the next."""
        depths = dict[Operand, float]({value: 0 for value in loop.carried if value.type.is_float})
        for let in loop.region.body:
            if isinstance(let, Let) and (
                steps := [depths[a] for a in let.arguments if a in depths]
            ):
                depths[let.result] = max(steps) + _FLOAT_LATENCY * (
                    1 + 3 * (let.operation in COSTLY)
                )
        return max((depths.get(value, 0) for value in loop.region.yields or ()), default=0)
