"""What a loop of host code needs in order to give the same when it runs again, much later.

Arrays and random generators are copied. A list, a dict or an object is left as it is: the first run
logs what it reads there, and the second reads the log and changes nothing. An array that the second
makes for a container takes the adjoint of the one that the first has put there.
"""

from collections.abc import Sequence

from treadle.compiler.ir.nodes import (
    Address,
    Atomic,
    Block,
    Effect,
    Let,
    Load,
    Operand,
    Region,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.traversal import free_values, operands, results, uses, walk
from treadle.compiler.ir.types import INT64, POINTER
from treadle.compiler.passes.autodiff import mirrors
from treadle.compiler.passes.autodiff.copying import pruned, rewritten
from treadle.compiler.passes.autodiff.handles import NULL, Handles
from treadle.compiler.passes.autodiff.host import Surroundings
from treadle.compiler.passes.autodiff.markers import EXTENT, WRITES, is_opaque
from treadle.compiler.passes.autodiff.pointers import Pointers, is_contained, is_header, written_by
from treadle.compiler.passes.autodiff.repeats import Repeat
from treadle.compiler.passes.host_builder import HostBuilder, Records
from treadle.compiler.requests import CALL, NATIVE, PEEK, REQUEST
from treadle.tuples import NamedTuple

_HANDED = "handed"  # stands for a store of a cell that is left out


class State(NamedTuple):
    changed: list[Operand]  # the pointers to arrays that must be copied
    kept: list[Operand]  # the loop's variables that point to others
    generators: list[Operand]  # their handles
    logged: set[Statement]  # the accesses to containers that do not run again
    handed: set[Statement]  # the stores of arrays' cells to containers, logged or not


def state_of(
    block: Block, loop: Repeat, pointers: Pointers, handles: Handles, is_exposed: bool
) -> State | None:
    """None if it cannot run again."""
    return _Survey(block, loop, pointers, handles, is_exposed).state()


def prints(statement: Statement) -> bool:
    if not isinstance(statement, Effect):
        return False
    is_asked = statement.operation == REQUEST and statement.detail == "`print`"
    return is_asked or statement.operation == "print"


class _Survey:
    def __init__(
        self, block: Block, loop: Repeat, pointers: Pointers, handles: Handles, is_exposed: bool
    ) -> None:
        self._node, self._loop, self._is_exposed = block.region.body[0], loop, is_exposed
        self._pointers, self._handles, self._inside = pointers, handles, list(walk(loop.body))
        opaque = (s for s in self._inside if isinstance(s, Block) and is_opaque(s))
        self._by_items = {each for s in opaque for each in walk(s.region)}
        self._used, self._free = set(uses(loop.body)), free_values(loop.body)
        peeks = [s for s in self._inside if isinstance(s, Effect) and s.operation == PEEK]
        self._peeked = {s.results[0] for s in peeks}
        owners = (s.arguments[0] for s in peeks if s.arguments[0].type == POINTER)
        self._state = State([], [], [*dict.fromkeys(owners)], set(), set())

    def _is_changed(self, pointer: Operand) -> bool:
        is_exposed = self._is_exposed and self._pointers.is_outside(pointer)
        return is_exposed or self._pointers.is_overwritten(self._node, pointer)

    def _is_fresh(self, pointer: Operand) -> bool:
        makers = map(self._pointers.makers.get, self._pointers.roots(pointer))
        return all(maker and self._node in self._pointers.places[maker].loops for maker in makers)

    def state(self) -> State | None:
        loop, generators = self._loop, self._state.generators
        if any(each not in self._free or each in loop.carried for each in generators):
            return None
        given = dict.fromkeys(p for p in (*loop.carried, *self._free) if p.type == POINTER)
        can_repeat = all(map(self._admit, self._inside)) and all(
            self._sort(pointer) for pointer in given if pointer not in generators
        )
        if not any(isinstance(s, Store) and s.value.type == POINTER for s in self._state.logged):
            self._state.handed.clear()
        return self._state if can_repeat else None

    def _admit(self, s: Statement) -> bool:
        """Whether it can run again, or else be left out."""
        if self._handles.concerns_cell(s) or prints(s):
            return True
        if isinstance(s, Atomic) and s.result in self._used:
            return False
        if isinstance(s, Load | Store) and is_contained(s):
            return self._admit_access(s)
        if isinstance(s, Effect) and (owner := mirrors.container_changed_by(s)):
            return self._is_fresh(owner) or self._log(s)
        if isinstance(s, Effect) and not self._is_repeatable(s):
            return False
        return s in self._by_items or not any(map(self._handles.is_direct, written_by(s)))

    def _admit_access(self, s: Load | Store) -> bool:
        owner, held = s.address.pointer, s.value if isinstance(s, Store) else s.results[0]
        if isinstance(s, Store) and self._handles.is_cell(held):
            self._state.handed.add(s)
        if self._is_fresh(owner):
            return True
        if isinstance(s, Load) and held.type == POINTER and not is_header(s):
            reached = (each for each in (owner, held) if not self._handles.is_cell(each))
            return not any(map(self._is_changed, reached))
        return self._log(s) if isinstance(s, Store) or self._is_changed(owner) else True

    def _log(self, s: Statement) -> bool:
        self._state.logged.add(s)
        return s not in self._by_items

    def _is_repeatable(self, s: Effect) -> bool:
        """A request without a name keeps a state. That of a generator is copied."""
        given = [each for each in s.arguments if each.type == POINTER]
        if s.operation in NATIVE or (s.operation == REQUEST and not s.detail):
            is_drawn = s.operation == PEEK or not self._peeked.isdisjoint(s.arguments)
            return is_drawn and not (s.operation == CALL and given)
        containers = (p for p in given if s.operation not in (EXTENT, WRITES) and self._holds(p))
        return not any(self._is_changed(p) and not self._is_fresh(p) for p in containers)

    def _holds(self, pointer: Operand) -> bool:
        """Whether it leads to a container, or to a mirror of one."""
        return self._handles.is_container(pointer) or pointer in self._handles.of.values()

    def _sort(self, pointer: Operand) -> bool:
        """Whether it is known what to do with a pointer that an iteration is handed."""
        handles, is_carried = self._handles, pointer in self._loop.carried
        if handles.is_cell(pointer) or handles.is_direct(pointer):
            return True
        if self._holds(pointer):
            return not is_carried
        if pointer not in handles.of and handles.base(pointer) not in handles.extents:
            users = {s for s in self._inside if pointer in operands(s)}
            is_logged = bool(users) and users <= self._state.logged and not is_carried
            return is_logged or not self._is_changed(pointer)
        if self._is_changed(pointer):
            self._state.changed.append(pointer)
        elif is_carried:
            self._state.kept.append(pointer)
        return True


class Log:
    """A record for each load that the second run needs, and for each cell. Build that run first."""

    def __init__(
        self, around: Surroundings, builder: HostBuilder, state: State, handles: Handles
    ) -> None:
        self._around, self._builder, self._handles = around, builder, handles
        self._logged, self._handed, self._needed = state.logged, state.handed, set[Statement]()
        self._records = Records(
            builder, (INT64, POINTER)[: 1 + bool(state.handed)], f"log {around.depth}"
        )
        self.pointer = Value(POINTER)

    def create(self) -> None:
        self._records.create(self.pointer)

    def length(self) -> Operand:
        return self._records.length(self.pointer)

    def written_by(self, code: Region) -> Region:
        def change(s: Statement) -> Sequence[Statement] | None:
            if s not in self._needed and s not in self._handed:
                return None
            both: tuple[Operand, ...] = (*results(s), NULL)
            both = (integer(0), s.value) if isinstance(s, Store) else both
            words = both[: 1 + bool(self._handed)]
            return (s, *self._builder.collected(lambda: self._records.append(self.pointer, words)))

        return rewritten(code, change) if self._logged else code

    def read_by(self, code: Region, cursor: Address) -> Region:
        """`cursor` holds the number of the next record."""
        builder = self._builder

        def without_changes(s: Statement) -> Sequence[Statement] | None:
            is_number = isinstance(s, Load) and s.results[0].type != POINTER
            if s not in self._logged or is_number:
                return None
            if isinstance(s, Store) and s in self._handed:
                return (Effect((), _HANDED, (s.value,), s.at),)
            # What made room has found it, and only what is logged uses a buffer's address.
            given = ((v, constant(v.type, v.type != POINTER)) for v in results(s))
            return [Let(value, "convert", (known,), s.at) for value, known in given]

        def next_record() -> list[Address]:
            number = builder.load(cursor, INT64)
            builder.store(cursor, builder.let("add", number, integer(1)))
            return self._records.places(self.pointer, number)

        def take_adjoint(cell: Operand) -> None:
            first, word = builder.load(next_record()[1], POINTER), self._handles.cell_word
            builder.store(word(cell, 0), builder.load(word(first, 0), POINTER))

        def from_log(s: Statement) -> Sequence[Statement] | None:
            if isinstance(s, Effect) and s.operation == _HANDED:
                return builder.collected(lambda: take_adjoint(s.arguments[0]))
            if isinstance(s, Store) and s in self._handed:
                return (s, *builder.collected(lambda: take_adjoint(s.value)))
            if s not in self._logged:
                return None
            self._needed.add(s)
            (value,) = results(s)
            return builder.collected(
                lambda: builder.name(value, builder.load(next_record()[0], value.type))
            )

        return rewritten(pruned(self._around, rewritten(code, without_changes)), from_log)
