"""Runs one program both ways, and says how the results differ."""

import linecache
import os
import re
import traceback
from random import Random
from typing import NamedTuple

import numpy as np
from fuzz.inputs import arguments, contents
from fuzz.oracle import RAISED, Oracle, TooLong

import treadle as tr
from treadle.targets.widths import possible_widths


class Verdict(NamedTuple):
    """The status is "agreed" or "raised" for a pass, and in `NOT_RUN` for a program set aside."""

    status: str
    detail: str = ""

    @property
    def failed(self):
        return self.status not in ("agreed", "raised", *NOT_RUN)


NOT_RUN = ("too long", "refused")


def load(source, name):
    """The compiled kernel of a generated module."""
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    namespace = {"__name__": "generated"}
    exec(compile(source, name, "exec"), namespace)
    return tr.kernel(fma=False)(namespace["kernel"])


def nearest_width(lanes):
    """Stands in for `widths.default_width`."""
    return lambda kernel, _: min(possible_widths(kernel), key=lambda width: abs(width - lanes))


def check(program, device):
    name = f"<program {program.seed}>"
    try:
        return _check(program, load(program.source, name), device)
    except TooLong:
        return Verdict("too long")
    except tr.CompileError as error:
        # Changing a literal's value is the one refusal that a program may earn.
        earned = re.search("cannot hold it|the divisor -.* does not fit", str(error))
        status = "refused" if earned else "did not compile"
        return Verdict(status, str(error))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{os.path.basename(frame.filename)}:{frame.name}"
        return Verdict(f"{type(error).__name__} in {place}", traceback.format_exc(-4)[-1500:])
    finally:
        linecache.cache.pop(name, None)


def _check(program, kernel, device):
    oracle, random = Oracle(program.source), Random(program.seed)
    status = "raised"
    for _ in range(2):
        numbers = contents(random, program.parameters)
        raised, verdict = _launch(program, oracle, kernel, device, numbers)
        if raised and "skip" in numbers and not verdict:
            # Outputs mean nothing after an exception. Switch off the items that raise: first all
            # but one, whose exception must not be lost, and then that one too.
            items, spared = list(np.ndindex(program.extent)), random.choice(list(raised))
            for skipped in (raised.keys() - {spared}, set(raised)):
                if not verdict:
                    numbers["skip"] = [item in skipped for item in items]
                    raised, verdict = _launch(program, oracle, kernel, device, numbers)
        if verdict:
            return verdict
        status = status if raised else "agreed"
    return Verdict(status)


def _launch(program, oracle, kernel, device, numbers):
    """What the oracle's items raise, and a verdict if the compiled kernel does otherwise."""
    expected = arguments(program.parameters, numbers)
    raised = oracle.launch(program.extent, expected.values())
    allowed = set().union(*raised.values())
    moved = tr.to(tuple(arguments(program.parameters, numbers).values()), device)
    try:
        kernel.over(program.extent)(*moved)
        tr.synchronize()
    except RAISED as error:
        if f"<program {program.seed}>" not in str(error) + str(getattr(error, "__notes__", "")):
            raise  # It is the compiler's own.
        if type(error) in allowed:
            return raised, None
        return raised, Verdict("wrong exception", f"{error!r}, but CPython: {_summary(raised)}")
    if raised:
        return raised, Verdict("no exception", f"CPython: {_summary(raised)}")
    for (name, wanted), found in zip(expected.items(), tr.to(moved, "cpu"), strict=True):
        wrong = _differences(found, wanted) if isinstance(wanted, np.ndarray) else ()
        if len(wrong):
            place = tuple(map(int, wrong[0]))
            detail = f"{name}{list(place)} is {found[place]!r}, not {wanted[place]!r}"
            inputs = _inputs(program, numbers, place[-len(program.extent) :])
            return raised, Verdict("wrong value", f"{detail} ({len(wrong)} differ); {inputs}")
    return raised, None


def _differences(found, wanted):
    """Where the bits differ. All NaNs count as one."""
    differ = found != wanted
    if wanted.dtype.kind == "f":
        differ |= np.signbit(found) != np.signbit(wanted)
        differ &= ~(np.isnan(found) & np.isnan(wanted))
    return np.argwhere(differ)


def _summary(raised):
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
