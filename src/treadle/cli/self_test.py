"""The doctor's self-test of an OpenCL device: kernels that a faulty driver would get wrong.

Each trial launches some, and gives pairs of what they found and what NumPy finds.
"""

import contextlib
import io
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

import treadle as tr
from treadle.runtime.devices import find_device

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.

Pairs: TypeAlias = Iterator[tuple[Any, Any]]

_ITEMS, _GROUP = 4096, 64
_TRIALS: list[Callable[[str], Pairs]] = []


def _trial(function: Callable[[str], Pairs]) -> Callable[[str], Pairs]:
    _TRIALS.append(function)
    return function


def _launched(device: str, function: Any, *arguments: Any, group: int | None = None) -> Any:
    """The arguments after a launch."""
    moved = tr.to(arguments, device)
    tr.kernel(function).over(_ITEMS, group=group)(*moved)
    return tr.to(moved, "cpu")


def _numbers(dtype: Any, rows: int = 2) -> Any:
    random, shape = np.random.default_rng(0), (rows, _ITEMS)
    if np.dtype(dtype).kind == "f":
        return (random.uniform(1, 2, shape) * 2.0 ** random.integers(-9, 9, shape)).astype(dtype)
    bits = random.integers(0, 2**64, shape, np.uint64) >> random.integers(0, 60, shape, np.uint64)
    return bits.astype(dtype) | np.array(1, dtype)


def _each(out: Any, function: Any, x: Any) -> None:
    i: Any = tr.index()
    for n, result in tr.unroll(enumerate(function(x[0, i], x[1, i]))):
        out[n, i] = result


def _mapped(device: str, function: Any, dtype: Any) -> tuple[Any, Any]:
    x = _numbers(dtype)
    expected = np.array(function(*x), dtype)
    return _launched(device, _each, np.zeros_like(expected), function, x)[0], expected


def _on_integers(a: Any, b: Any) -> Any:
    return a + b, a * b, a // b, a % b, a >> (b & 7), np.minimum(a, b), abs(a)


def _on_floats(a: Any, b: Any) -> Any:
    return a - b, a * b - a, a / b, np.sqrt(a), np.rint(a), a % b, np.float16(a), np.float32(b)


def _transcendental(a: Any, b: Any) -> Any:
    return np.sin(a), np.exp(-a / 16), np.log(b), np.arctan2(a, b), np.tanh(a)


@_trial
def memory(device: str) -> Pairs:
    """The driver's own fills and copies, at odd offsets."""
    for dtype in (np.uint8, np.int16, np.float32, np.int64, np.complex128):
        found, expected = tr.zeros(_ITEMS, dtype, device=device), np.zeros(_ITEMS, dtype)
        for array in (found, expected):
            array[3:1000] = 7 + 1j if dtype is np.complex128 else 7
            array[2001:3000] = array[:999]
        yield tr.to(found, "cpu"), expected


@_trial
def integers(device: str) -> Pairs:
    for dtype in (np.int8, np.uint16, np.int32, np.int64):
        yield _mapped(device, _on_integers, dtype)


@_trial
def rounding(device: str) -> Pairs:
    for dtype in (np.float32, np.float64):
        yield _mapped(device, _on_floats, dtype)


@_trial
def mathematics(device: str) -> Pairs:
    for dtype in (np.float32, np.float64):
        found, expected = _mapped(device, _transcendental, dtype)
        yield (
            np.where(abs(found - expected) <= 8 * np.spacing(abs(expected)), expected, found),
            expected,
        )


def _collatz(n: int) -> int:
    recent, steps = [0, 0, 0, 0, 0], 0
    while n != 1:
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
        recent[steps % 5] += n % 7
        if steps == 90:
            break
    return max(recent) + steps


def _tabulate(out: Any, function: Any) -> None:
    i: Any = tr.index()
    out[i] = function(i + 1)


@_trial
def loops(device: str) -> Pairs:
    expected = [_collatz(n + 1) for n in range(_ITEMS)]
    yield _launched(device, _tabulate, np.zeros(_ITEMS, np.int32), _collatz)[0], expected


def _grown(n: int) -> int:
    """The list's length and `k` are two counters that keep step, and a copy follows their loop."""
    numbers = [k for k in range(n % 3 + 1)]  # noqa: C416
    return sum(numbers)


@_trial
def lists(device: str) -> Pairs:
    expected = [_grown(n + 1) for n in range(_ITEMS)]
    yield _launched(device, _tabulate, np.zeros(_ITEMS, np.int64), _grown)[0], expected


def _swap_fields(records: Any) -> None:
    own = records[tr.index()]
    own["flag"], own["x"], own["y"] = own["x"] < own["y"], own["y"], own["x"]


@_trial
def records(device: str) -> Pairs:
    given = np.zeros(_ITEMS, [("flag", "?"), ("x", "f4"), ("y", "f4")])
    x, y = given["x"], given["y"] = _numbers(np.float32)
    (found,) = _launched(device, _swap_fields, given)
    yield from ((found["flag"], x < y), (found["x"], y), (found["y"], x))


def _exchange(x: Any, turns: int) -> None:
    i: Any = tr.index()
    own, tile = tr.local_index(), tr.shared(_GROUP, x.dtype)
    for _ in range(turns):
        tile[own] = x[0, i]
        tr.barrier()
        x[0, i] = tile[(own + 1) % _GROUP]
        tr.barrier()
    x[1, i] = tr.group_scan(x[1, i])


@_trial
def barriers(device: str) -> Pairs:
    x = _numbers(np.int32) >> 8
    found = _launched(device, _exchange, x, 3, group=_GROUP)[0].reshape(2, -1, _GROUP)
    yield found[0], np.roll(x[0].reshape(-1, _GROUP), -3, axis=1)
    yield found[1], x[1].reshape(-1, _GROUP).cumsum(axis=1)


def _rotate(x: Any) -> None:
    i: Any = tr.index()
    for _ in range(i // 32 % 4):
        x[0, i] = tr.subgroup_shuffle(x[0, i], tr.subgroup_lane() + 1)
    if i // 32 % 2:
        x[1, i] = tr.subgroup_ballot(x[1, i] & 2)


@_trial
def subgroups(device: str) -> Pairs:
    x = _numbers(np.uint32)
    found, x = (
        _launched(device, _rotate, x, group=_GROUP)[0].reshape(2, -1, 32),
        x.reshape(2, -1, 32),
    )
    yield found[0], [np.roll(row, -(n % 4)) for n, row in enumerate(x[0])]
    yield found[1, 1::2, 0], ((x[1, 1::2] >> 1 & 1) << np.arange(32)).sum(axis=1)


def _accumulate(bins: Any, totals: Any, tickets: Any, counter: Any) -> None:
    i: Any = tr.index()
    for each in tr.unroll(bins):
        tr.atomic_add(each, i % 5, i % 3)
    for each in tr.unroll(totals):
        tr.atomic_add(each, 0, i)
    tickets[i] = tr.atomic_add(counter, 0, 1)


@_trial
def atomics(device: str) -> Pairs:
    i, types = np.arange(_ITEMS), (np.int32, np.int64, np.float32, np.float64)
    bins = tuple(np.zeros(5, dtype) for dtype in (np.uint8, np.int16, *types))
    first = np.int32(9) if find_device(device).target.lacks("atomics64") else np.int64(2**32 - 9)
    given = bins, tuple(np.zeros(1, dtype) for dtype in types), 0 * i, np.array([first])
    bins, totals, tickets, _ = _launched(device, _accumulate, *given)
    counts = np.bincount(i % 5, i % 3).astype(np.int64)
    yield from ((each, counts.astype(each.dtype)) for each in bins)
    yield from ((each, [i.sum()]) for each in totals)
    yield np.sort(tickets), i + first


def _overrun(out: Any, x: Any) -> None:
    i: Any = tr.index()
    if i == 7:
        print("item", i, x[i])
    out[i] = tr.group_sum(x[i + 1])


@_trial
def failures(device: str) -> Pairs:
    x, raised = np.zeros(_ITEMS, np.int32), ""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            _launched(device, _overrun, x.copy(), x, group=_GROUP)
        except IndexError as error:
            raised = " ".join(error.args[0].split()[:2])
    yield [raised, printed.getvalue()], [f"index {_ITEMS}", "item 7 0\n"]


def _whole_arrays(x: Any) -> Any:
    square = (x[0] & 7).reshape(-1, math.isqrt(_ITEMS))
    return np.sort(x[0]), np.cumsum(x[1]), square @ square.T, x[0][x[1] > 0]


@_trial
def functions(device: str) -> Pairs:
    x = _numbers(np.int32)
    yield from zip(
        tr.to(tr.jit(_whole_arrays)(tr.to(x, device)), "cpu"), _whole_arrays(x), strict=True
    )


def faults_of(device: str) -> dict[str, str]:
    """What went wrong in each trial, or "" if nothing did."""
    faults = {}
    for trial in _TRIALS:
        print(f"in the trial of {trial.__name__}", file=sys.stderr)  # the last words of a crash
        try:
            with warnings.catch_warnings(action="ignore"):
                faults[trial.__name__] = next(filter(None, map(_difference, trial(device))), "")
        except Exception as error:
            faults[trial.__name__] = f"{type(error).__name__}: {error}"
    return faults


def _difference(pair: tuple[Any, Any]) -> str:
    found, expected = map(np.asarray, pair)
    if found.shape != expected.shape:
        return f"it gave the shape {found.shape}, and not {expected.shape}"
    wrong = np.argwhere(found != expected)
    if not len(wrong):
        return ""
    first = tuple(wrong[0].tolist())
    example = f"{found[first].item()!r} for {expected[first].item()!r} at {first}"
    return f"{len(wrong)} of {found.size} {found.dtype} results are wrong, such as {example}"
