"""Appends what host code does with memory, for a pass: allocations, lists and parallel regions."""

from collections.abc import Callable, Sequence

from treadle.compiler.ir.builder import Builder
from treadle.compiler.ir.nodes import (
    Address,
    Block,
    Effect,
    Label,
    Let,
    Load,
    Operand,
    Region,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.totals import total_parts
from treadle.compiler.ir.types import BOOL, INT64, POINTER, Type
from treadle.compiler.requests import (
    ALLOCATE,
    BUFFER_WORDS,
    CREATE,
    HEAP,
    ITEMS,
    RESERVE,
    Contents,
    Header,
)

_ZERO, _ONE, _WORD = integer(0), integer(1), integer(8)


def element_at(pointer: Operand, start: Operand, index: Operand, size: int) -> Address:
    """An element of a packed array that starts so many bytes after a pointer."""
    return Address(pointer, (start, index), (_ONE, integer(size)), True, False)


def word_of(block: Operand, number: int, kind: str) -> Address:
    """A word of a block on the heap. Blocks of different kinds never meet."""
    return Address(block, (integer(int(number)),), (_WORD,), True, False, f"{HEAP} {kind}")


class HostBuilder(Builder):
    def load(self, address: Address, type: Type) -> Value:
        self.body.append(Load((value := Value(type),), address, self.at))
        return value

    def store(self, address: Address, value: Operand) -> None:
        self.body.append(Store(address, value, self.at))

    def total(self, word: Address, type: Type) -> Operand:
        """The sum in one of the words of `ir/totals.py`."""
        return self.reduce("add", *(self.load(part, type) for part in total_parts(word, type)))

    def name(self, name: Value, operand: Operand) -> None:
        """Define a value that has been made beforehand."""
        self.body.append(Let(name, "convert", (operand,), self.at))

    def when(self, condition: Operand, build: Callable[[], object]) -> None:
        self.branch(condition, lambda: (build(), ())[1])

    def allocate(self, size: Operand, zeroed: bool = False, pointer: Value | None = None) -> Value:
        """Only a CPU heeds `zeroed`."""
        pointer = pointer or Value(POINTER)
        failure = self.failure("MemoryError", "no room for an array of ", size, " bytes")
        self.body.append(
            Effect((pointer,), ALLOCATE, (size, integer(zeroed + 0)), self.at, failure)
        )
        return pointer

    def new_word(self) -> Address:
        """Eight bytes with no contents yet, which regions can reach too."""
        return Address(self.allocate(integer(8)), (integer(0),), (integer(8),), True, True)

    def word_strides(self, extents: Sequence[Operand]) -> tuple[Operand, ...]:
        """The bytes of a packed table of words, and then the stride of each of its axes."""
        strides = list[Operand]((integer(8),))
        for extent in reversed(extents):
            strides.insert(0, self.let("mul", strides[0], extent))
        return tuple(strides)

    def for_each(self, count: Operand, step: Callable[[Value], object]) -> tuple[()]:
        """A parallel region, of whose arrays none that it writes overlaps another."""
        index = Value(INT64)
        opening = Effect((index,), ITEMS, (_ONE, count), self.at, "restricted")
        self.region(opening, self.nested(lambda: (step(index), ())[1]))
        return ()

    def region(self, opening: Effect, body: Region) -> None:
        self.body.append(Block((), Label(), Region((opening, *body.body), body.yields), opening.at))

    def create(self, words: int, contents: Contents, pointer: Value | None = None) -> Value:
        """A block of zeros on the heap."""
        pointer, size = pointer or Value(POINTER), integer(8 * words)
        failure = self.failure("MemoryError", "no room for ", size, " bytes")
        self.body.append(
            Effect((pointer,), CREATE, (size, integer(int(contents))), self.at, failure)
        )
        return pointer


class Records:
    """Lists on the heap whose items have words of some types. `kind` tells them from all others."""

    def __init__(self, builder: HostBuilder, types: Sequence[Type], kind: str) -> None:
        self._builder, self._types, self._kind = builder, types, kind
        self.size = 8 * len(types)

    def create(self, pointer: Value | None = None) -> Value:
        return self._builder.create(BUFFER_WORDS, Contents.BUFFERS, pointer)

    def _header(self, records: Operand, word: Header) -> Address:
        return word_of(records, word, f"header of {self._kind}")

    def length(self, records: Operand) -> Value:
        return self._builder.load(self._header(records, Header.LENGTH), INT64)

    def places(self, records: Operand, number: Operand) -> list[Address]:
        """Where the words of one lie, until the next is appended."""
        data = self._builder.load(self._header(records, Header.DATA), POINTER)
        strides, sharing = (integer(self.size), _WORD), f"{HEAP} {self._kind}"
        words = (integer(word) for word in range(len(self._types)))
        return [Address(data, (number, word), strides, True, False, sharing) for word in words]

    def read(self, records: Operand, number: Operand) -> list[Value]:
        return [*map(self._builder.load, self.places(records, number), self._types)]

    def append(self, records: Operand, words: Sequence[Operand]) -> Value:
        """Gives its number."""
        builder, length = self._builder, self.length(records)
        longer = builder.let("add", length, _ONE)

        def grow() -> None:
            layout = map(integer, (0, self.size, self.size * (POINTER in self._types)))
            room, found = builder.let("max", longer, integer(16)), Value(BOOL)
            builder.body.append(
                Effect((found,), RESERVE, (records, *layout, room, _ZERO), builder.at)
            )
            builder.check(found, "MemoryError", "no room for what a derivative must remember")

        capacity = builder.load(self._header(records, Header.CAPACITY), INT64)
        builder.when(builder.let("lt", capacity, longer), grow)
        for place, word in zip(self.places(records, length), words, strict=True):
            builder.store(place, word)
        builder.store(self._header(records, Header.LENGTH), longer)
        return length
