"""Safepoints: where a CPU kernel lets Python's signal handlers run, and leaves if one raises.

Each iteration takes its work off a budget, and the kernel polls `backends/cpu/callbacks.ll`
when that runs out. Even this one instruction shows in a tight loop, so two kinds that cannot run
for long have none, and pay in advance: a short one of constant length, and a light one that makes
one pass along an array of less than 2 GB.
"""

from collections.abc import Callable

from treadle.compiler.ir.nodes import (
    Atomic,
    Block,
    Call,
    Constant,
    For,
    Jump,
    Let,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
)
from treadle.compiler.ir.operations import COSTLY
from treadle.compiler.ir.traversal import (
    defined_in,
    definitions,
    regions,
    source_of,
    walk,
    work,
)
from treadle.compiler.llvm.writer import Register, Writer
from treadle.compiler.passes.uniformity import Uniformity
from treadle.tuples import NamedTuple

# The block in which a kernel leaves a launch that has ended.
ENDED = "ended"

# All in simple operations. The budget takes from 0.2 ms, to 25 ms if every load misses the cache.
_BUDGET = 1 << 21
_SHORT_LOOP, _LIGHT_ITERATION, _ACCESS = 1 << 14, 128, 4


class _Payment(NamedTuple):
    """Who pays for a loop: the code around it, its entry for each step, or each iteration."""

    around: int = 0
    each_step: int = 0
    each_iteration: int = 0


class Safepoints:
    """`poll` emits the call, and gives a word that is not zero if the launch has ended."""

    def __init__(
        self,
        writer: Writer,
        poll: Callable[[], Register],
        scalar: Callable[[Operand], Register],
        uniformity: Uniformity,
        width: int,
    ) -> None:
        self._writer, self._poll, self._scalar = writer, poll, scalar
        self._uniformity, self._width = uniformity, width
        self._payments: dict[Loop, _Payment] = {}
        self.budget = writer.slot("i64")
        writer.store(self.budget, str(_BUDGET))
        self.leaves = False

    def work_of(self, region: Region) -> int:
        """The most that it does, apart from loops that pay for themselves."""
        return sum(map(self._work, region.body))

    def _work(self, statement: Statement) -> int:
        uniformity, width = self._uniformity, self._width
        if isinstance(statement, Loop):
            return self._payment(statement).around
        if isinstance(statement, Load | Store | Atomic):
            in_turn = (
                isinstance(statement, Atomic) or uniformity.byte_stride(statement.address) is None
            )
            return _ACCESS * (width if in_turn else -(-width // 16))
        if isinstance(statement, Call):
            return statement.function.work * -(-width // 8)
        if isinstance(statement, Let) and uniformity.lane_stride(statement.result) is None:
            return work([statement]) * -(-width // (4 if statement.operation in COSTLY else 16))
        return work([statement]) + sum(map(self.work_of, regions(statement)))

    def _payment(self, loop: Loop) -> _Payment:
        if loop not in self._payments:
            self._payments[loop] = self._choose(loop, 1 + self.work_of(loop.region))
        return self._payments[loop]

    def _choose(self, loop: Loop, iteration: int) -> _Payment:
        inner = (self._payment(s) for s in walk(loop.region) if isinstance(s, Loop))
        if isinstance(loop, For) and isinstance(loop.step, Constant):
            uniform = (
                self._uniformity.lane_stride(loop.counter)
                == self._uniformity.lane_stride(loop.stop)
                == 0
            )
            if uniform and all(payment.around for payment in inner):
                if loop.trip_count and (whole := (2 + loop.trip_count) * iteration) <= _SHORT_LOOP:
                    return _Payment(around=whole)
                if iteration <= _LIGHT_ITERATION and _is_one_pass(loop):
                    return _Payment(each_step=-(-iteration // abs(int(loop.step.value))))
        return _Payment(each_iteration=iteration)

    def enter(self, loop: Loop) -> None:
        """Emit what precedes a loop. The next charge finds out whether the budget is spent."""
        if each_step := self._payment(loop).each_step:
            assert isinstance(loop, For) and isinstance(loop.step, Constant)
            w, ends = self._writer, (loop.stop, loop.start)[:: 1 if loop.step.value > 0 else -1]
            low_words = (w.cast("trunc", self._scalar(end), "i32") for end in ends)
            steps = w.cast("zext", w.binary("sub", *low_words), "i64")
            left = w.binary("sub", w.load(self.budget), w.binary("mul", steps, each_step))
            w.store(self.budget, left)

    def begin_iteration(self, loop: Loop) -> None:
        if cost := self._payment(loop).each_iteration:
            self.charge(cost)

    def charge(self, operations: Register | int) -> None:
        w = self._writer
        spent, onward = w.label("spent"), w.label("onward")
        w.store(self.budget, left := w.binary("sub", w.load(self.budget), operations))
        w.branch(w.compare("icmp sge", left, 0), onward, spent, likely=True)
        w.start(spent)
        w.store(self.budget, str(_BUDGET))
        self.leave_if(self._poll())
        w.start(onward)

    def leave_if(self, ended: Register) -> None:
        self.leaves = True
        self._writer.proceed_if(self._writer.compare("icmp eq", ended, 0), ENDED, likely=True)


def _is_one_pass(loop: For) -> bool:
    """Whether it subscripts an array of less than 2 GB with the counter, plus something fixed.

    A search that may leave early does not count, as it would pay far too much.
    """
    inside, lets = [*walk(Region(loop.region.body[:-1], None))], definitions(loop.region)
    own = {statement.label for statement in inside if isinstance(statement, Block)}
    if any(isinstance(statement, Jump) and statement.label not in own for statement in inside):
        return False
    accesses = (s.address for s in loop.region.body if isinstance(s, Load | Store | Atomic))
    indices = (index for address in accesses if address.narrow for index in address.indices)
    changing = defined_in(loop)

    def follows(index: Operand) -> bool:
        let = lets.get(source := source_of(index, lets))
        if let is None or let.operation not in ("add", "sub"):
            return source is loop.counter
        moving = [argument for argument in let.arguments if source_of(argument, lets) in changing]
        return len(moving) == 1 and follows(moving[0])

    return any(map(follows, indices))
