"""What the front end can tell of a call without running it: its reads, stores and results."""

import contextlib
import itertools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from treadle.capture.reads import Read, changed_numbers, replay
from treadle.compiler.requests import REQUEST, UNBOX, Action, HostCode, Leaf
from treadle.driver.dispatcher import Dispatcher, Range
from treadle.driver.specialise import Request, through_front_end
from treadle.runtime.devices import host
from treadle.runtime.requests import assembler_for, dtype_from
from treadle.runtime.targets import backend_for

_KEPT = 16
_NUMBERS = {Leaf.BOOL: bool, Leaf.INT: int, Leaf.FLOAT: float, Leaf.COMPLEX: complex}


class Survey:
    def __init__(self, reads: Sequence[Read], lowered: Any) -> None:
        from treadle.compiler.ir.traversal import walk

        self.reads, self.written, self.kernel = reads, lowered.written, lowered.kernel
        self.code: HostCode | None = lowered.host
        requests = self.code.requests if self.code else ()
        words = {word for request in requests for word in _words(request.given)}
        self.draws = "for_generators" in words
        self.has_containers = any(read.found.kind == "container" for read in reads)
        # What it hands to Python, or has within containers, is not among its reads.
        self.reads_more = self.has_containers or any(r.answers is not None for r in requests)
        unboxes = any(getattr(s, "operation", "") == UNBOX for s in walk(self.kernel.region))
        self.may_change_objects = (
            unboxes or "copier" in words or bool(self.code and self.code.names)
        )


def _words(template: Any) -> Iterator[Any]:
    for part in template:
        yield from _words(part) if isinstance(part, tuple) else (part,)


_SURVEYS: weakref.WeakKeyDictionary[Any, tuple[tuple[Any, Survey], ...]]
_SURVEYS = weakref.WeakKeyDictionary()


def survey(
    dispatcher: Dispatcher, over: Range, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Survey, list[Any]]:
    """With what each read finds."""
    call = dispatcher._call(over, dispatcher.bind(over, args, kwargs))
    request, known = call.request, _SURVEYS.get(dispatcher._variants, ())
    key = request.geometry, len(request.roots)
    for own, found in known:
        if own == key and (values := replay(found.reads, request.roots)) is not None:
            return found, values
    for _, found in known[:1]:
        request.history.changing |= changed_numbers(found.reads, request.roots)
    found, values = through_front_end(lambda: _lowered(request), request.names[0])
    _SURVEYS[dispatcher._variants] = ((key, found), *known[: _KEPT - 1])
    return found, values


def _lowered(request: Request) -> tuple[Survey, list[Any]]:
    from treadle.compiler.compilation import lower_job

    target, changing = host().target, set(request.history.changing)
    given = request.job(target), backend_for(target), request.roots, request.names, changing
    lowered, recorder = lower_job(*given, False)
    return Survey(recorder.reads, lowered), recorder.values


class _UnknownError(Exception):
    pass


def result_forms(found: Survey, values: list[Any]) -> list[Any] | None:
    """What each `return` that may be reached would give, with arrays of zeros.

    It is None if only running the function can tell.
    """
    from treadle.compiler.ir.operations import constant
    from treadle.compiler.passes.shape_inference import STEP_LIMIT, serve_requests

    given = {}
    for value, slot, *_ in found.kernel.parameters:
        if slot.part in ("shape", "stride", "value", "object"):
            number = slot.read if slot.part == "object" else slot.number(values, (1,))
            given[value] = constant(
                value.type, float(number) if value.type.is_float else int(number)
            )
    for steps in (0, STEP_LIMIT):
        server = _Server(found, values)
        with contextlib.suppress(_UnknownError):
            serve_requests(found.kernel, given, server, steps)
            return server.results or (None if _returns(found) else [None])
    return None


def _returns(found: Survey) -> bool:
    from treadle.compiler.ir.traversal import walk

    requests = (s for s in walk(found.kernel.region) if getattr(s, "operation", "") == REQUEST)
    return any(request.arguments[0].value != Action.CALL for request in requests)  # type: ignore[union-attr]


class _Server:
    """Stands in for `runtime/requests.py:serve`."""

    def __init__(self, found: Survey, values: list[Any]) -> None:
        assert found.code is not None
        self._code, self._values = found.code, values
        self.results: list[Any] = []

    def __call__(self, words: Sequence[Any]) -> list[int | None] | None:
        action, *rest = words
        if action == Action.CALL:
            with contextlib.suppress(_UnknownError, ArithmeticError, TypeError, ValueError):
                return self._answer([*self._leaves(rest, True)])
            return None
        leaves = [*self._leaves(rest, False)]
        if action == Action.RETURN:
            request = self._code.requests[leaves.pop()]
            self.results.append(assembler_for(request.given)(iter(leaves)))
        else:
            self.results.append(leaves[0] if action == Action.RETURN_LEAF else tuple(leaves))
        return None

    def _leaves(self, words: Sequence[Any], needs_integers: bool) -> Iterator[Any]:
        rest = iter(words)
        for header in rest:
            if header is None:
                raise _UnknownError
            kind, own = header & 255, [*itertools.islice(rest, (header >> 8 & 0xFFFFFF) - 1)]
            dtype = dtype_from(self._code.dtypes[(header >> 32) - 1]) if header >> 32 else None
            is_whole = kind in (Leaf.BOOL, Leaf.INT) or (dtype is not None and dtype.kind in "biu")
            if kind == Leaf.ARRAY:
                if None in (shape := own[3 : 3 + (len(own) - 3) // 2]):
                    raise _UnknownError
                yield np.broadcast_to(np.zeros((), dtype), shape)
            elif kind == Leaf.OBJECT and own[0] is not None:
                yield self._values[own[0]]
            elif (
                kind > Leaf.SCALAR
                or kind == Leaf.OBJECT
                or (needs_integers and is_whole and None in own)
            ):
                raise _UnknownError
            else:
                yield (_NUMBERS[kind] if dtype is None else dtype.type)(own[0] or 0)

    def _answer(self, leaves: list[Any]) -> list[int | None] | None:
        request = self._code.requests[leaves.pop()]
        function, arguments, keywords = assembler_for(request.given)(iter(leaves))[:3]
        form = getattr(function, "_result_form", None)
        if form is None or not request.answers or request.caught:
            return None
        found = form(*arguments, **keywords)
        words: list[int | None] = []
        parts = found if isinstance(found, tuple | list) else (found,)
        for part, (dtype, rank) in zip(parts, request.answers, strict=True):
            words += [None, *part.shape] if rank >= 0 else [None] * (1 + ("complex" in dtype))
        return words
