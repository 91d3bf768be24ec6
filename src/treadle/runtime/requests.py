"""Python's side of a `tr.jit` function's requests: it builds results, and calls libraries."""

import builtins
import functools
import json
import operator
import struct
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from treadle.capture.arrays import DeviceArray, address_of
from treadle.compiler.requests import LEAF, Request, Template, flattened
from treadle.compiler.requests import closure as closure
from treadle.hooks import COMPILED_FORMULAS, SOLVES
from treadle.registry import library_member
from treadle.runtime import staging
from treadle.runtime.text import answer_of as answer_of
from treadle.runtime.text import codes_of as codes_of
from treadle.runtime.text import number_in as number_in
from treadle.runtime.text import text_from as text_from

# Makes the value that a template stands for, from its leaves.
Assembler = Callable[[Iterator[Any]], Any]

_FACTORS = ("tuple", LEAF, LEAF), ("dict", ("constant", "out"), LEAF)
_PRODUCT = Request(("tuple", ("library", "numpy", "matmul"), *_FACTORS), ())
_WORDS: dict[tuple[type, str], str] = {
    **dict.fromkeys(((float, "float64"), (np.float64, "float64")), "d"),
    **dict.fromkeys(((int, "int64"), (bool, "int64"), (np.int64, "int64")), "q"),
}


@functools.lru_cache(maxsize=256)
def dtype_from(text: str) -> np.dtype[Any]:
    """The inverse of the front end's `dtype_text`."""
    dtype: np.dtype[Any] = np.dtype(_dtype_fields(json.loads(text)))
    return dtype


def _dtype_fields(spelled: Any) -> Any:
    if isinstance(spelled, str):
        return spelled
    formats = [(_dtype_fields(base), tuple(shape)) for base, shape in spelled["formats"]]
    return spelled | {"formats": formats}


@functools.cache
def _copier() -> Any:
    from treadle.runtime.containers.taking import Copier

    return Copier


def _instance(cls: Any, fields: dict[str, Any]) -> Any:
    instance = cls.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance


# What each kind of template makes of the list of its parts' values.
_MAKERS: dict[str, Callable[[list[Any]], Any]] = {
    "tuple": tuple,
    "list": list,
    "copier": lambda values: _copier()(*values),
    "dict": lambda values: dict(zip(values[::2], values[1::2], strict=True)),
    "named tuple": lambda values: tuple.__new__(values[0], values[1:]),
    "instance": lambda values: _instance(*values),
}


def assembler_for(template: Template) -> Assembler:
    kind, *parts = template
    if kind == "leaf":
        return next
    if kind in ("constant", "dtype"):
        value = dtype_from(parts[0]) if kind == "dtype" else parts[0]
        return lambda leaves: value
    if kind == "library":
        module, name = parts
        return lambda leaves: library_member(module, name)
    label: str = parts.pop(0) if kind in ("builtin", "method") else ""
    each = [*map(assembler_for, parts)]
    if kind == "builtin":
        return lambda leaves: getattr(builtins, label)(*[part(leaves) for part in each])
    if kind == "method":
        owner = each.pop(0)
        return lambda leaves: getattr(owner(leaves), label)(*[part(leaves) for part in each])
    make = _MAKERS[kind]
    return lambda leaves: make([part(leaves) for part in each])


@functools.cache
def _generators() -> Any:
    from treadle.runtime import generators

    return generators


def for_generators(name: str, /, *arguments: Any, **keywords: Any) -> Any:
    return getattr(_generators(), name)(*arguments, **keywords)


def for_formulas(name: str, /, *arguments: Any, **keywords: Any) -> Any:
    return getattr(COMPILED_FORMULAS.load(), name)(*arguments, **keywords)


def change_in_place(array: Any, method: str, /, *arguments: Any, **keywords: Any) -> None:
    getattr(array, method)(*arguments, **keywords)


def warn(message: str, category: type[Warning] | None) -> None:
    import traceback

    frames = enumerate((frame for frame, _ in traceback.walk_stack(sys._getframe())), 1)
    outside = (
        n for n, frame in frames if not frame.f_globals.get("__name__", "").startswith("treadle.")
    )
    warnings.warn(message, category, stacklevel=next(outside, 1))


def stacked(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """A routine's list of tuples, as the rows of an array."""
    rows = function(*arguments, **keywords)
    return np.array(rows) if rows else np.empty((0, 0), np.bool_)


def partial(function: Any, arguments: Sequence[Any], keywords: Any) -> Any:
    return functools.partial(function, *arguments, **keywords)


def for_solves(name: str, /, *arguments: Any) -> Any:
    return getattr(SOLVES.load(), name)(*arguments)


vars(for_solves)["_result_form"] = functools.partial(for_solves, "result_form")


def server(requests: Sequence[Request], blas_time: Any) -> Callable[[list[Any]], bytes]:
    """As `ask` in `backends/cpu/host.ll` describes.

    The C integer `blas_time` gets the nanoseconds of each call that may have woken BLAS's threads.
    """

    def timed(serve: Callable[[list[Any]], bytes], leaves: list[Any]) -> bytes:
        start = time.perf_counter_ns()
        answer = serve(leaves)
        blas_time.value = time.perf_counter_ns() - start
        return answer

    servers = [
        functools.partial(timed, _server_of(each)) if _uses_blas(each) else _server_of(each)
        for each in requests
    ]
    return lambda leaves: servers[leaves.pop()](leaves)


def _uses_blas(request: Request) -> bool:
    match request.given:
        case ("tuple", ("library", str(module), _), *_):
            return request == _PRODUCT or ".linalg" in module
    return False


def _server_of(request: Request) -> Callable[[list[Any]], bytes]:
    if request == _PRODUCT:
        return _multiply
    match request:
        case Request(("tuple", function, ("tuple", *arguments), ("dict", *pairs)), [*_], None):
            parts = (function, *arguments, *pairs)
            if all(part[0] in ("leaf", "constant", "library") for part in parts):
                return _plain_call(request, parts, 1 + len(arguments))
    classes = request.caught and assembler_for(request.caught)
    return functools.partial(_serve, request, assembler_for(request.given), classes)


def _plain_call(
    request: Request, parts: Sequence[Template], end: int
) -> Callable[[list[Any]], bytes]:
    """The commonest request, in half the time. Its keywords and their values start at `end`."""
    answers, fixed = request.answers or (), [part for part in parts if part != LEAF]
    constants: list[Any] = []
    places = iter(range(len(parts) - len(fixed))), iter(range(-len(fixed), 0))
    pick = operator.itemgetter(*(next(places[part != LEAF]) for part in parts), 0)

    def serve(leaves: list[Any]) -> bytes:
        if not constants:  # A library is imported by the time that it is called.
            constants[:] = [assembler_for(part)(iter(())) for part in fixed]
        given = pick(leaves + constants)
        leaves.clear()
        if end == len(parts):
            return _answer(answers, given[0](*given[1:end]), given, leaves)
        keywords = {given[n]: given[n + 1] for n in range(end, len(parts), 2)}
        return _answer(answers, given[0](*given[1:end], **keywords), given, leaves)

    return serve


def _multiply(leaves: list[Any]) -> bytes:
    """A product empties the caches, after which `_serve` would add a twentieth to a large one."""
    np.matmul(*leaves)
    leaves.clear()
    return b""


def _serve(request: Request, assemble: Assembler, classes: Any, leaves: list[Any]) -> bytes:
    given = leaves[:]
    leaves.clear()
    value = assemble(rest := iter(given))
    if type(value) is bytes:  # from `Copier.take`
        return value
    if request.answers is None:
        leaves.append(value)
        return b""
    function, arguments, keywords = value[:3]
    session = value[3] if value[3:] else None
    caught = classes(rest) if classes else ()
    try:
        found = (
            session.call(function, arguments, keywords)
            if session
            else function(*arguments, **keywords)
        )
    except caught as error:
        return struct.pack("=Q", 1 + [isinstance(error, cls) for cls in caught].index(True))
    return bytes(8 * bool(caught)) + _answer(request.answers, found, given, leaves, session)


_OTHER_FORM = (
    "a library's routine gave a result with {} {}, where the compiled code expects {}. Its form "
    "depends on the data, so call it outside the `tr.jit` function"
)


def _answer(
    answers: Sequence[tuple[str, int]],
    found: Any,
    given: Sequence[Any],
    leaves: list[Any],
    session: Any = None,
) -> bytes:
    """The words for a call's results. Those that are arrays go into `leaves`."""
    parts, words = flattened(found) if answers else [], []
    if len(parts) != len(answers):
        raise NotImplementedError(_OTHER_FORM.format(len(parts), "parts", len(answers)))
    for position, (dtype, rank) in enumerate(answers):
        part = parts[position]
        if rank < 0 and (format := _WORDS.get((type(part), dtype))):
            words.append(struct.pack(format, part))
            continue
        shape = getattr(part, "shape", ())
        if len(shape) != rank and (rank >= 0 or any(size != 1 for size in shape)):
            raise NotImplementedError(_OTHER_FORM.format(len(shape), "axes", max(rank, 0)))
        if session and rank >= 0:
            words.append(_layout(rank)(session.adopt(part, dtype), *part.shape))
            continue
        if rank > 0 and _is_new(part, dtype) and id(part) not in map(id, (*given, *leaves)):
            leaves.append(part)
            words.append(_layout(rank)(address_of(part), *part.shape))
            continue
        part = staging.download(part) if isinstance(part, DeviceArray) else part
        part = np.asarray(part).astype(dtype, casting="safe", copy=False)
        if rank < 0:
            pieces = (part.real, part.imag) if part.dtype.kind == "c" else (part,)
            words += [piece.tobytes().ljust(8, b"\0") for piece in pieces]
        else:
            leaves.append(part := _apart(part, [*given, *leaves]))
            words.append(_layout(rank)(address_of(part), *part.shape))
    return b"".join(words)


@functools.cache
def _layout(rank: int) -> Callable[..., bytes]:
    return struct.Struct(f"={1 + rank}Q").pack


_dtype = functools.cache(np.dtype)


def _is_new(array: Any, dtype: str) -> bool:
    """A quick test that most results pass, and which spares them `_apart`."""
    is_own = isinstance(array, np.ndarray) and array.base is None
    return is_own and array.dtype is _dtype(dtype) and array.flags.carray


def _apart(array: np.ndarray[Any, Any], others: Sequence[Any]) -> np.ndarray[Any, Any]:
    """Host code takes each array that it is given to be packed, and to be the only one there."""
    is_shared = any(isinstance(o, np.ndarray) and np.may_share_memory(array, o) for o in others)
    flags = array.flags
    is_fit = flags.c_contiguous and flags.writeable and flags.aligned
    return array if is_fit and not is_shared else np.array(array, order="C")
