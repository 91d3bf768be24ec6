"""Keeps a group converged, so that all of its items come to each barrier, whatever they do.

OpenCL lets no item skip a barrier, though it has failed a check. And it has no subgroups, so
shuffles and votes need barriers too, where only some subgroups may make the call.

So the constructs around these are predicated. Each item runs through both arms of a branch, and a
loop repeats while any item is in it. An item that would be elsewhere does nothing on the way:
`waiting` then holds the number of the place at which it resumes.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence

from treadle.backends.opencl.emitter import BARRIER, LOCAL_BARRIER, Emitter
from treadle.backends.opencl.module import Module
from treadle.compiler.ir.nodes import Block, Effect, If, Kernel, Loop, Region, Statement, Value
from treadle.compiler.ir.traversal import may_raise, regions, results, split_prologue, walk
from treadle.language.groups import SUBGROUP_SIZE

_EXCHANGES = ("shuffle", "ballot")


def _synchronises(
    statement: Statement, operations: Sequence[str] = ("barrier", *_EXCHANGES)
) -> bool:
    return isinstance(statement, Effect) and statement.operation in operations


def may_diverge(kernel: Kernel) -> bool:
    """Otherwise `passes/barriers.py` has shown that a group takes one path to each barrier."""
    body = split_prologue(kernel)[1].body
    wholes = [[*walk(Region((statement,), None))] for statement in body]
    end = max((n + 1 for n, s in enumerate(wholes) if any(map(_synchronises, s))), default=0)
    inside = [statement for whole in wholes[:end] for statement in whole]
    return may_raise(inside) or any(_synchronises(s, _EXCHANGES) for s in inside)


class ConvergingEmitter(Emitter):
    def __init__(self, module: Module, kernel: Kernel) -> None:
        super().__init__(module)
        assert kernel.group is not None
        self._items = math.prod(kernel.group.shape)
        self._shared: set[Statement] = set()
        self._find_shared(kernel.region)
        self._resumptions = {"finished": 1}
        self._skipping = ""  # the label after the present run of an item's own statements
        self._voting: set[Statement] = set()  # the barriers that also decide whether a loop ends
        exchanges = any(_synchronises(statement, _EXCHANGES) for statement in self._shared)
        room = self._items if exchanges else 1
        # Both are double-buffered, so that one barrier serves each use.
        self.first_lines += (
            f"    SHARED uint exchanged[2][{room}], votes[2];",
            "    uint waiting = 0, exchanges = 0, polls = 0;",
        )
        if any(isinstance(statement, Loop) for statement in self._shared):
            self.first_lines += (
                "    if (thread == 0) votes[0] = votes[1] = 0;",
                f"    {LOCAL_BARRIER}",
            )
        self.shared_bytes = 8 * room + 8

    def _find_shared(self, region: Region) -> bool:
        found = False
        for s in region.body:
            if any([_synchronises(s), *map(self._find_shared, regions(s))]):
                self._shared.add(s)
                found = True
        return found

    def leaving(self, label: str) -> str:
        if label not in self._resumptions or not self._skipping:
            return super().leaving(label)
        return f"waiting = {self._resumptions[label]}; goto {self._skipping};"

    @contextlib.contextmanager
    def _if_active(self) -> Iterator[None]:
        self._skipping = self.module.fresh("skipped")
        with self.braces("if (!waiting)"):
            yield
        self.line(f"{self._skipping}:;")
        self._skipping = ""

    def _place(self, name: str = "") -> int:
        name = name or self.module.fresh("place")
        return self._resumptions.setdefault(name, len(self._resumptions) + 1)

    def shared_region(self, region: Region, outputs: Sequence[Value]) -> None:
        """One that the whole group runs through."""
        run: list[Statement] = []
        for statement in region.body:
            if statement not in self._shared:
                run.append(statement)
                continue
            if run:
                self.declare(value for own in run for value in results(own))
                with self._if_active():
                    self.region(Region(run, None), ())
            run = []
            self._shared_statement(statement)
        if run or region.yields:
            with self._if_active():
                self.region(Region(run, region.yields), outputs)

    def _shared_statement(self, s: Statement) -> None:
        self.declare(results(s))
        if isinstance(s, If):
            other, end = self._place(), self._place()
            self.line(f"if (!waiting && !{self.name(s.condition)}) waiting = {other};")
            self.shared_region(s.then, s.results)
            self.line(f"waiting = !waiting ? {end} : waiting == {other} ? 0 : waiting;")
            self.shared_region(s.otherwise, s.results)
            self.line(f"if (waiting == {end}) waiting = 0;")
        elif isinstance(s, Block):
            self._blocks[s.label] = (label := self.module.fresh("end")), s.results
            end = self._place(label)
            self.shared_region(s.region, s.results)
            self.line(f"if (waiting == {end}) waiting = 0;")
        elif isinstance(s, Loop):
            self._shared_loop(s)
        else:
            assert isinstance(s, Effect)
            self._synchronise(s)

    def _shared_loop(self, loop: Loop) -> None:
        self.assign_all(loop.carried, loop.initial)
        first = next(filter(_synchronises, loop.region.body), None)
        with self.braces("LOOP"):
            if loop in self.module.spin_loops:
                with self._if_active():
                    self.look_for_failures(loop)
            if first is None:
                self._barrier(LOCAL_BARRIER, votes=True)
            else:
                self._voting.add(first)
            self.shared_region(loop.region, loop.carried)
            # Without it, PoCL 5 has waiting items make the last stores of the others.
            for line in ("#ifdef IS_CPU", LOCAL_BARRIER, "#endif"):
                self.line(line)

    def _barrier(self, text: str, votes: bool) -> None:
        """A vote is never cleared, since each poll has a number of its own."""
        if votes:
            self.line("polls++;")
            self.line("if (!waiting) votes[polls & 1] = polls;")
        self.line(text)
        if votes:
            self.line("if (votes[polls & 1] != polls) break;")

    def _synchronise(self, effect: Effect) -> None:
        if effect.operation == "barrier":
            return self._barrier(BARRIER, effect in self._voting)
        value, *lane = map(self.name, effect.arguments)
        row, first = "exchanged[exchanges & 1]", f"(thread & ~{SUBGROUP_SIZE - 1}u)"
        self.line("exchanges++;")
        self.line(f"{row}[thread] = waiting ? 0u : (uint){value};")
        self._barrier(LOCAL_BARRIER, effect in self._voting)
        (result,) = effect.results
        if lane:
            source = f"{first} | ((uint){lane[0]} & {SUBGROUP_SIZE - 1}u)"
            return self.assign(result, f"{row}[min({source}, {self._items - 1}u)]")
        lanes = f"min({SUBGROUP_SIZE}u, {self._items}u - {first})"
        self.line(f"for (uint lane = 0; lane < {lanes}; lane++)")
        return self.line(f"    {self.name(result)} |= {row}[{first} | lane] << lane;")
