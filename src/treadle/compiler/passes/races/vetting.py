"""Has host code ask Python for a witness of a race, as `runtime/race_checks.py:vet` describes.

A small table in private memory keeps the answers of one call, by a hash of the numbers.
"""

from collections.abc import Collection
from typing import Any

from treadle.compiler.ir.builder import Builder
from treadle.compiler.ir.nodes import (
    Address,
    Buffer,
    Effect,
    Kernel,
    Load,
    Operand,
    Parameter,
    Region,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.types import INT64, POINTER
from treadle.compiler.job import Sharing, Slot
from treadle.compiler.passes.races.regions import UsersRegion
from treadle.compiler.requests import LEAF, REQUEST, Action, Leaf, Request

_BITS, _MIXING = 4, INT64.wrap(0x9E3779B97F4A7C15)
_VET = ("library", "treadle.runtime.race_checks", "vet")


def _plain(value: Any) -> Any:
    return tuple(map(_plain, value)) if isinstance(value, tuple | list) else value


def _functions(steps: Any) -> set[int]:
    """The reads of those in which a sketch's accesses stand."""
    if not isinstance(steps, tuple):
        return set()
    if steps[:1] in (("load",), ("store",), ("atomic",)):
        return {place[0] for place in steps[-1]}
    return set[int]().union(*map(_functions, steps))


class Vetting:
    def __init__(self, host: Kernel, builder: Builder, requests: list[Request]) -> None:
        self._builder, self._requests, self._table = builder, requests, Value(POINTER)
        self._objects = {p.slot.read: p for p in host.parameters if p.slot.part == "object"}
        self._asked = False

    def _entry(self, index: Operand) -> Address:
        return Address(self._table, (index,), (integer(8),), True, True)

    def _object(self, read: int) -> Value:
        new = Parameter(Value(INT64), Slot(read, "object", 0, "int64"), None, 1)
        return self._objects.setdefault(read, new).value

    def ask(
        self,
        region: UsersRegion,
        sharing: Sharing,
        written: Collection[Operand],
        group: tuple[int, ...] | None,
    ) -> Operand:
        """Whether the items race for some data. The request raises if they are seen to."""
        builder, let, sketch = self._builder, self._builder.let, sharing.sketch
        assert sketch is not None
        self._asked, given, rank = True, region.given, len(sketch.indices)
        reads = sorted(
            {*range(rank), *(s.read for _, s in sketch.parameters if s.part != "pointer")}
        )
        numbers = [let("convert", given[read], type=INT64) for read in reads]
        functions = sorted(_functions(sketch.steps))
        names = [region.name(read) for read in range(len(given))]
        stored = [read for read, pointer in enumerate(given) if pointer in written]
        described = ("constant", _plain((sketch, group, names, stored, reads, functions)))
        arguments = ("tuple", described, *[LEAF] * (len(numbers) + len(functions)))
        self._requests.append(Request(("tuple", _VET, arguments, ("dict",)), (("int64", -1),)))
        leaves = [(Leaf.INT, number) for number in numbers]
        leaves += [(Leaf.OBJECT, self._object(read)) for read in functions]
        leaves.append((Leaf.INT, integer(len(self._requests) - 1)))
        words = [word for kind, own in leaves for word in (integer(kind.header(1)), own)]
        mixed: Operand = integer(len(self._requests))
        for number in (*numbers, integer(0)):
            mixed = let("mul", let("add", mixed, number), integer(_MIXING))
            mixed = let(
                "xor", mixed, let("and", let("shr", mixed, integer(32)), integer(2**32 - 1))
            )
        entry = self._entry(let("and", mixed, integer(2**_BITS - 1)))
        key, kept = let("or", mixed, integer(3)), Value(INT64)
        builder.body.append(Load((kept,), entry, builder.at))

        def request() -> tuple[Operand]:
            answer = Value(INT64)
            builder.body.append(
                Effect((answer,), REQUEST, (integer(Action.CALL), *words), builder.at)
            )
            builder.body.append(
                Store(entry, new := let("add", let("sub", key, integer(1)), answer), builder.at)
            )
            return (new,)

        is_known = let("eq", let("or", kept, integer(1)), key)
        (word,) = builder.branch(is_known, lambda: (kept,), request)
        return let("eq", word, key)

    def finish(self, host: Kernel) -> Kernel:
        """Host code with the table, and with the parameters that the requests need."""
        if not self._asked:
            return host
        at = host.region.body[0].at
        cleared = (Store(self._entry(integer(n)), integer(0), at) for n in range(2**_BITS))
        return host._replace(
            parameters=tuple(dict.fromkeys((*host.parameters, *self._objects.values()))),
            buffers=(*host.buffers, Buffer(self._table, "private", INT64, 2**_BITS, at)),
            region=Region((*cleared, *host.region.body), host.region.yields),
        )
