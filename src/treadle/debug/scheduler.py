"""A cooperative scheduler: it runs one item at a time, switching where one must wait for others.

An item that waits keeps its Python stack, so it needs a thread. Only one thread ever runs, and
a kernel that never waits stays on the calling thread.
"""

import contextlib
import contextvars
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from treadle.debug import frames
from treadle.debug.debugger import THREAD_NAME, Relay
from treadle.errors import CompileError


class _Abandoned(BaseException):
    """Unwinds an item after another has failed."""


class _Strand:
    """A thread, which sleeps until it is given the turn."""

    def __init__(self) -> None:
        # Unlike a semaphore, this is written in C, and so survives Ctrl-C at any moment.
        self._turns: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.thread: threading.Thread | None = None

    def wake(self) -> None:
        self._turns.put(None)

    def sleep(self) -> None:
        """A signal that comes just before a wait is seen only after it, so each wait is short."""
        while True:
            with contextlib.suppress(queue.Empty):
                return self._turns.get(timeout=0.5)


@dataclass(eq=False)
class Group:
    """The items that may wait for each other. Without `group=`, each item is alone in one."""

    index: tuple[int, ...]
    size: int
    barriers: int = 0  # how many it has passed
    shared: dict[Any, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Item:
    """One run of the kernel. `seat` is its row-major position in its group."""

    index: Any
    local: tuple[int, ...]
    seat: int
    group: Group
    strand: _Strand | None = None
    positions: dict[Any, int] = field(default_factory=dict)  # how far each of its loops is
    made: dict[int, Any] = field(default_factory=dict)  # the instances that it has made, by `id`
    # By `id`: each list that compiled code keeps in private memory, and how many items fit there.
    capacities: dict[int, tuple[Any, int]] = field(default_factory=dict)


@dataclass
class _Meeting:
    """A call that several items must make together, and the values that they have brought."""

    name: str
    place: frames.Place
    seats: range
    values: dict[Item, Any] = field(default_factory=dict)
    result: Any = None


class Scheduler:
    """The scheduler of one launch. `item` is the one that is running."""

    item: Item

    def __init__(self, groups: Iterator[list[Item]]) -> None:
        self._relay = Relay()
        self._groups = groups
        self._members: list[Item] = []
        self._ready: deque[Item] = deque()
        self._stalled: list[Item] = []
        self._meetings: dict[Any, _Meeting] = {}
        self._caller = _Strand()
        self._strands: list[_Strand] = []
        self._idle: list[_Strand] = []
        self._over = False
        self._failure: BaseException | None = None

    def run(self, body: Callable[[], Any]) -> BaseException | None:
        """Run every item, or stop at the first exception and give that."""
        self._body = body
        self._serve(self._caller)
        for strand in self._strands:
            assert strand.thread is not None
            strand.wake()
            strand.thread.join()
        self._relay.arrive()
        return self._failure

    def poll(self) -> None:
        """Stop the running item if the launch is over, as it is after Ctrl-C."""
        if self._over:
            raise _Abandoned

    def meet(self, name: str, seats: range, value: Any, combine: Callable[[list[Any]], Any]) -> Any:
        """Wait until the items in `seats` are at this call. Gives `combine` of their values."""
        key = (frames.call_path(), seats)
        meeting = self._meetings.get(key)
        if meeting is None:
            meeting = self._meetings[key] = _Meeting(name, frames.here(), seats)
        item = self.item
        meeting.values[item] = value
        if len(meeting.values) == len(seats):
            del self._meetings[key]
            members = self._members[seats.start : seats.stop]
            meeting.result = combine([meeting.values[member] for member in members])
            self._ready.extend(members)
        self._wait(item)
        return meeting.result

    def stall(self) -> None:
        """Let the rest of the group run as far as it can."""
        self._stalled.append(self.item)
        self._wait(self.item)

    def _serve(self, strand: _Strand) -> None:
        """Start items on this thread for as long as it is the turn of one that has not started."""
        is_last = True  # to have had the turn
        try:
            while not self._over and (item := self._next()) is not None:
                if item.strand is None:
                    self.item, item.strand = self._ready.popleft(), strand
                    self._body()
                else:
                    self._idle.append(strand)
                    self._switch(strand, item.strand)
        except _Abandoned:
            is_last = False
        except BaseException as error:
            self._failure = self._failure or error
        self._over = True
        if is_last:
            self._relay.leave()
        self._caller.wake()

    def _next(self) -> Item | None:
        if not self._ready:
            if self._stalled:
                self._ready.append(self._stalled.pop(0))
            elif self._meetings:
                raise frames.located(CompileError(self._describe_deadlock()))
            else:
                self._members = next(self._groups, [])
                self._ready.extend(self._members)
        return self._ready[0] if self._ready else None

    def _wait(self, item: Item) -> None:
        following = self._next()
        assert following is not None and item.strand is not None
        if following is not item:
            self._switch(item.strand, following.strand or self._free_strand())
        self.item = self._ready.popleft()

    def _switch(self, strand: _Strand, other: _Strand) -> None:
        self._relay.leave()
        other.wake()
        strand.sleep()
        self.poll()
        self._relay.arrive()

    def _free_strand(self) -> _Strand:
        if self._idle:
            return self._idle.pop()
        strand = _Strand()

        def start() -> None:
            strand.sleep()
            if not self._over:
                self._relay.arrive()
                self._serve(strand)

        # The context holds the launch, and NumPy's error state.
        run = contextvars.copy_context().run
        strand.thread = threading.Thread(target=run, args=(start,), name=THREAD_NAME, daemon=True)
        strand.thread.start()
        self._strands.append(strand)
        return strand

    def _describe_deadlock(self) -> str:
        first, *others = self._meetings.values()
        absent = next(m for m in self._members if m.seat in first.seats and m not in first.values)
        instead = "finishes without reaching it"
        for other in others:
            if absent in other.values:
                instead = f"waits at another call, to `tr.{other.name}`\n{other.place}"
        whole = "subgroup" if first.name.startswith("subgroup") else "group"
        return (
            f"only some items of a {whole} reach this `tr.{first.name}`.\n"
            f"Item {next(iter(first.values)).index} waits at\n{first.place}\n"
            f"but item {absent.index} {instead}\n"
            f"Move the call to where every item of the {whole} makes it."
        )
