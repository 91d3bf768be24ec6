"""Runs one program both ways, and says how the results differ."""

import linecache
import math
import os
import traceback
from random import Random
from typing import NamedTuple

import numpy as np
from fuzz.inputs import arguments, contents
from fuzz.oracle import RAISED, Oracle, TooLong

import treadle as tr
from treadle.backends.cpu.widths import possible_widths


class Verdict(NamedTuple):
    """The status is in `PASSED` for a pass, and in `NOT_RUN` for a program set aside."""

    status: str
    detail: str = ""

    @property
    def failed(self):
        return self.status not in (*PASSED, *NOT_RUN)


# "overflowed" is an `OverflowError` that the rules allow where the exact result would do as well.
_ERRORS = ("raised", "overflowed")
PASSED = ("agreed", *_ERRORS)
NOT_RUN = ("too long", "unspecified", "refused as stated")


def _load(source, name):
    """The globals of a generated module."""
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    namespace = {"__name__": "generated"}
    exec(compile(source, name, "exec"), namespace)
    return namespace


def nearest_width(lanes):
    """Stands in for `widths.default_width`."""
    return lambda kernel, *_: min(possible_widths(kernel), key=lambda width: abs(width - lanes))


def check(program, device):
    return judge(_check, program, device)


def judge(compare, program, device):
    """The verdict of `compare` on a loaded program, or one for the exception that it raises."""
    name = f"<program {program.seed}>"
    try:
        return compare(program, _load(program.source, name), device)
    except TooLong:
        return Verdict("too long")
    except tr.CompileError as error:
        return Verdict("did not compile", str(error))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{os.path.basename(frame.filename)}:{frame.name}"
        return Verdict(f"{type(error).__name__} in {place}", traceback.format_exc(-4)[-1500:])
    finally:
        linecache.cache.pop(name, None)


def _check(program, namespace, device):
    kernel = tr.kernel(fma=False)(namespace["kernel"])
    oracle, random = Oracle(program.source), Random(program.seed)
    items, statuses = list(np.ndindex(program.extent)), []

    def launch(skipped):
        if "skip" in numbers:
            numbers["skip"] = [item in skipped for item in items]
        outcome, verdict = _launch(program, oracle, kernel, device, numbers)
        if verdict.status != "agreed" or len(skipped) < len(items):
            statuses.append(verdict)
        return outcome, verdict.status

    for attempt in range(3):
        numbers, skipped = contents(random, program.parameters, tame=attempt == 2), set()
        outcome, status = launch(skipped)
        if "skip" in numbers and status == "unspecified":
            skipped = outcome.unspecified
            outcome, status = launch(skipped)
        if "skip" in numbers and status in _ERRORS:
            # Outputs mean nothing after an exception. Switch off the items that raise: first all
            # but one, whose exception must not be lost, and then that one too.
            doubtful = skipped | outcome.errors.keys()
            if outcome.failing:
                launch(doubtful - {random.choice(sorted(outcome.failing))})
            if not outcome.failing or launch(skipped | outcome.failing)[1] in _ERRORS:
                launch(doubtful)
        if any(verdict.failed for verdict in statuses):
            return next(verdict for verdict in statuses if verdict.failed)
        if attempt and Verdict("agreed") in statuses:
            break
    return min(statuses, key=lambda verdict: (*PASSED, *NOT_RUN).index(verdict.status))


def _launch(program, oracle, kernel, device, numbers):
    """What the oracle's items do, and whether the compiled kernel does the same."""
    expected = arguments(program.parameters, numbers)
    outcome = oracle.launch(program.extent, expected)
    if outcome.unspecified:
        return outcome, Verdict("unspecified")
    moved = tr.to(tuple(arguments(program.parameters, numbers).values()), device)
    try:
        kernel.over(program.extent)(*moved)
        tr.synchronize()
    except RAISED as error:
        if f"<program {program.seed}>" not in str(error) + str(getattr(error, "__notes__", "")):
            raise  # It is the compiler's own.
        if any(type(error) in classes for classes in outcome.errors.values()):
            return outcome, Verdict("raised" if outcome.failing else "overflowed")
        return outcome, Verdict("wrong exception", f"{error!r}, but CPython: {_summary(outcome)}")
    if outcome.failing:
        inputs = _inputs(program, numbers, min(outcome.failing))
        return outcome, Verdict("no exception", f"CPython: {_summary(outcome)}; {inputs}")
    for (name, wanted), found in zip(expected.items(), tr.to(moved, "cpu"), strict=True):
        for place, number in outcome.choices.get(name, {}).items():
            if _is_among(found[place].item(), [reading.value for reading in number.readings]):
                wanted[place] = found[place]
        wrong = _differences(found, wanted) if isinstance(wanted, np.ndarray) else ()
        if len(wrong):
            place = tuple(map(int, wrong[0]))
            detail = f"{name}{list(place)} is {found[place]!r}, not {wanted[place]!r}"
            inputs = _inputs(program, numbers, place[-len(program.extent) :])
            return outcome, Verdict("wrong value", f"{detail} ({len(wrong)} differ); {inputs}")
    return outcome, Verdict("agreed")


def _is_among(found, values):
    """A float may also lie between two of them, which are then the ends of a rounding error."""
    if str(found) in map(str, values):
        return True
    near = [value for value in values if math.isclose(found, value, rel_tol=1e-3)]
    return isinstance(found, float) and bool(near) and min(near) < found < max(near)


def _differences(found, wanted):
    """Where the bits differ. All NaNs count as one."""
    differ = found != wanted
    if wanted.dtype.kind == "f":
        differ |= np.signbit(found) != np.signbit(wanted)
        differ &= ~(np.isnan(found) & np.isnan(wanted))
    return np.argwhere(differ)


def _summary(outcome):
    raised = {item: outcome.errors[item] for item in sorted(outcome.failing)}
    first = [(item, *(cls.__name__ for cls in classes)) for item, classes in raised.items()][:3]
    return f"{len(raised)} items raise {first}"


def _inputs(program, numbers, item):
    shown = []
    for name, value in arguments(program.parameters, numbers).items():
        if program.source.count(name) > 1 and not np.ndim(value):
            shown.append(f"{name} = {value!r}")
        elif program.source.count(name) > 1 and name.startswith("each_"):
            if len(item) == value.ndim and np.all(np.less(item, value.shape)):
                shown.append(f"{name}{list(item)} = {value[item]!r}")
    return ", ".join(shown)
