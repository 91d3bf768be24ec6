"""The stack of a recursion in host code: a list on the heap, with a word for each saved value."""

from collections.abc import Sequence
from dataclasses import replace

from treadle.compiler.frontend.containers import buffers
from treadle.compiler.frontend.context import Context
from treadle.compiler.ir.builder import Builder
from treadle.compiler.ir.functions import as_kernel, make_function
from treadle.compiler.ir.nodes import (
    Address,
    Call,
    Effect,
    Load,
    Operand,
    Region,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.types import BOOL, INT64, POINTER, Type
from treadle.compiler.passes.scratch import drop_unread
from treadle.compiler.requests import BUFFER_WORDS, HEAP, RESERVE, Contents, Header

DEEPEST = 1_000_000


def without_unread(context: Context, call: Call) -> Call:
    """The fills that nothing reads must go now, since copies of them are not known as fills."""
    function = call.function
    if function.region.yields is None or not context.open_arrays.fills:
        return call
    body = drop_unread(as_kernel(function), context.open_arrays.fills).region.body[:-1]
    region = Region(body, function.region.yields)
    return replace(
        call, function=make_function(function.name, function.parameters, region, function.at)
    )


class OnHeap:
    """Host code makes it at its start, so that a recursion in a loop allocates nothing."""

    limit, holds_pointers = DEEPEST, True

    def __init__(self, context: Context) -> None:
        assert context.host is not None
        context.host.calls += 1
        is_early = context.on_host and not context.is_enclosed
        body = context.host.given.start_up if is_early else context.body
        with context.appending_to(body, nests=False):
            self._list = buffers.create(context, 8 * BUFFER_WORDS, Contents.BUFFERS)
        if is_early:
            self._list.serial = context.host.given.start
        self._size, self._is_traced = 0, False

    def prepare(self, saved: Sequence[Sequence[Operand]]) -> None:
        self._size = 8 * max(map(len, saved), default=1)
        self._is_traced = any(value.type == POINTER for values in saved for value in values)

    def _header(self, word: Header) -> Address:
        place = (integer(int(word)),), (integer(8),)
        return Address(self._list, *place, True, False, f"{HEAP} header of frames")

    def _read(self, builder: Builder, word: Header, type: Type) -> Value:
        builder.body.append(Load((value := Value(type),), self._header(word), builder.at))
        return value

    def places(self, builder: Builder, values: Sequence[Operand], depth: Operand) -> list[Address]:
        data, strides = self._read(builder, Header.DATA, POINTER), (integer(self._size), integer(8))
        depth = builder.let("convert", depth, type=INT64)
        return [
            Address(data, (depth, integer(n)), strides, True, False, f"{HEAP} frames")
            for n in range(len(values))
        ]

    def resize(self, builder: Builder, depth: Operand, grows: bool) -> None:
        depth = builder.let("convert", depth, type=INT64)

        def grow() -> tuple[()]:
            room = builder.let("add", builder.let("add", depth, depth), integer(32))
            numbers = map(integer, (0, self._size, self._size * self._is_traced))
            given, found = (self._list, *numbers, room, integer(0)), Value(BOOL)
            builder.body.append(Effect((found,), RESERVE, given, builder.at))
            builder.check(found, "MemoryError", "no room for a deeper recursion")
            return ()

        if grows:
            capacity = self._read(builder, Header.CAPACITY, INT64)
            builder.branch(builder.let("lt", capacity, depth), grow)
        if self._is_traced:
            builder.body.append(Store(self._header(Header.LENGTH), depth, builder.at))
