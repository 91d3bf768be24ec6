"""A container that holds what varies has a *mirror*, which is built and changed as it is.

Where the container has a float or a pointer, the mirror has that one's companion.
"""

from dataclasses import replace

from treadle.compiler.ir.nodes import Effect, Operand, Statement, Store, Value, integer
from treadle.compiler.ir.types import INT64
from treadle.compiler.passes.autodiff.pointers import is_header
from treadle.compiler.passes.host_builder import HostBuilder
from treadle.compiler.requests import BUFFER_WORDS, MOVE, REHASH, RESERVE, Header

_DATA_WORDS = [integer(BUFFER_WORDS * part + Header.DATA) for part in range(3)]


def container_changed_by(statement: Statement) -> Operand | None:
    """For a change that involves no float and no pointer."""
    if isinstance(statement, Effect) and statement.operation in (MOVE, REHASH, RESERVE):
        return statement.arguments[0]
    is_plain = isinstance(statement, Store) and statement.value.type.kind not in "fp"
    return statement.address.pointer if isinstance(statement, Store) and is_plain else None


def repeat_change(builder: HostBuilder, change: Statement, mirror: Operand) -> None:
    """Comes before the change itself."""
    if isinstance(change, Effect):
        found = tuple(Value(each.type) for each in change.results)
        builder.body.append(
            replace(change, results=found, arguments=(mirror, *change.arguments[1:]))
        )
        for each in found:
            builder.check(each, "MemoryError", "no room for the derivative of a list or a dict")
        return
    assert isinstance(change, Store)
    place, value = change.address._replace(pointer=mirror), change.value
    if is_header(change) and place.indices[0] in _DATA_WORDS:  # It moves a pointer on.
        step = builder.let("sub", value, builder.load(change.address, INT64))
        value = builder.let("add", builder.load(place, INT64), step)
    builder.store(place, value)
