"""Takes the steps of one leg, in the kernel language.

The *clock* is the time, negated if the trajectory goes backward, so that it always rises.
A *leg* is a run of steps between two points at which the state or the right side may jump.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from treadle.ode.constraints import consistent, whole_velocity
from treadle.ode.linear import is_finite
from treadle.ode.model import NOT_FINITE, RUNNING, TOO_MANY_STEPS
from treadle.ode.steppers.stages import Curve, Interval, Step, dense_error, release_error
from treadle.ode.tableaus import Explicit

# A sprint's block has so many steps, or so many times that.
_SPRINT, _LONG_SPRINT = 16, 8
# How many steps ahead a switch in time is looked for.
_FORESIGHT = 64
# A step that meets a switch within this share of its length has not yet been spoilt by it there.
_UNSPOILT = 1 / 50
_ROUNDING = 1e-14


class Parts(NamedTuple):
    """What stays the same along a trajectory. From the saver to `jumps`, each may be None."""

    system: Any
    method: Any
    control: Any
    saver: Any
    finder: Any
    timer: Any  # the switches in time, at which steps end
    jumps: Any  # the switches at which sensitivities jump
    outline: Any  # of the right side, with the timer's switches
    sign: Any


class Progress(NamedTuple):
    """What changes along it. From `memory` on, each belongs to one of the parts, in their order."""

    clock: Any
    y: Any
    status: Any
    steps: Any
    rejected: Any
    memory: Any
    cursor: Any
    watch: Any
    stride: Any
    trail: Any


class Trail(NamedTuple):
    """The last clock and state before any switch still to come, a stride, and the last step."""

    clock: Any
    state: Any
    stride: Any
    h: Any


class Way(NamedTuple):
    """Where a leg ends, the last clock for its right side, and how far no switch lies."""

    stop: Any
    last: Any
    clear: Any


def has_stops(parts: Parts) -> bool:
    return len(parts.system.model.timed) > 0 or _has_switches(parts)


def _has_switches(parts: Parts) -> bool:
    return parts.timer is not None or parts.jumps is not None


def _moment(parts: Parts, clock: Any) -> Any:
    """How far off a stop the right side is called, so that `t < 1` and `t <= 1` mean the same.

    In float32 that goes for the ends of the span too, which rounding may have moved outward.
    """
    limits = np.finfo(parts.system.model.clock)
    if has_stops(parts):
        return limits.eps * min(abs(clock), limits.max) + limits.tiny
    return limits.eps * min(abs(clock), limits.max) if isinstance(clock, np.float32) else 0


def just_after(parts: Parts, clock: Any, stop: Any) -> Any:
    return min(clock + _moment(parts, clock), stop)


def _way(parts: Parts, start: Any, stop: Any) -> Way:
    last = max(stop - _moment(parts, stop), start)
    return Way(stop, last, last if parts.timer is None else start)


def expect_changes(parts: Parts) -> None:
    """Ahead of a loop of steps."""
    parts.system.expect_changes()
    parts.control.expect_changes()


def as_left(parts: Parts, t: Any, y: Any) -> Any:
    """The state as the right side leaves it, if that clips it or sets its boundary values in place.

    A change that would go on at each call only uses the state as room to work in.
    """
    if not parts.outline.changes_state:
        return y
    system, once, twice = parts.system, y, y
    for _ in range(2):
        once, twice = twice, system.act(system.model.f.leaving(), t, twice)
    return once if np.abs(twice - once).max() <= _ROUNDING * np.abs(once).max() else y


def _first_rate(parts: Parts, now: Progress, y: Any, start: Any, way: Way) -> Any:
    """With the controller's memory, for which a first step is chosen from a second rate nearby."""
    system, control, real = parts.system, parts.control, parts.system.model.real
    rate, point, h, is_second = np.zeros_like(y), y, real(0), False
    while True:  # In a loop, the right side is compiled once.
        # The sum may round to past the stop.
        ahead = system.rate(parts.sign * (min(start + h, way.last) if is_second else start), point)
        _spend(parts, 1)
        if not (control.adapts and system.model.stepping.dt is None):
            return ahead, now.memory
        velocity = system.velocity(rate if is_second else ahead)
        if is_second:
            curvature = (system.velocity(ahead) - velocity) * (1 / h)
            return rate, control.with_first_step(h, y, velocity, curvature)
        if not control.needs_first_step(now.memory):
            return ahead, now.memory
        h = control.trial(real(way.stop - now.clock), y, velocity)
        rate, point, is_second = ahead, y + real(parts.sign) * h * velocity, True


def _begin(parts: Parts, now: Progress, y: Any, start: Any, way: Way, finish: Any) -> Any:
    """The state, its rate, the status, the controller's memory and the finder's watch."""
    system, control, sign, watch = parts.system, parts.control, parts.sign, now.watch
    y = consistent(system, control, sign * start, y)
    rate, memory = _first_rate(parts, now, y, start, way)
    memory, status = control.restart(memory, now.clock, way.stop, system.velocity(rate))
    if not (is_finite(y) and is_finite(rate)):
        status = NOT_FINITE
    if parts.finder is not None:
        h = control.plan(memory, now.clock, way.stop).h
        heading = whole_velocity(system, control, sign * start, y, rate)
        watch = parts.finder.restart(watch, now.clock, y, heading, h, finish)
    return y, rate, status, memory, watch


def follow(parts: Parts, now: Progress, y: Any, start: Any, stop: Any, finish: Any) -> Progress:
    """From the state `y`, and with the right side as it is at the clock `start`."""
    system, _, control, saver, finder, timer, jumps = parts[:7]
    clock, _, _, steps, rejected, _, cursor, _, stride, trail = now
    whole, log = _way(parts, start, stop), system.model.log
    y, rate, status, memory, watch = _begin(parts, now, y, start, whole, finish)
    if status == NOT_FINITE and (has_stops(parts) or system.model.constraints is not None):
        y = now.y  # It is the last finite state.
    # A variable that the loop assigns would take a register for each lane, even if it is constant.
    shortened: Any = whole if _has_switches(parts) else None
    expect_changes(parts)
    while status == RUNNING:
        if _can_sprint(parts, y):
            save = math.inf if saver is None else cursor[1]
            here = (clock, start, y, rate, steps, memory)
            clock, start, y, rate, steps, memory = _sprint(parts, here, stop, save)
        if steps + rejected >= system.model.stepping.max_steps:
            status = TOO_MANY_STEPS
            break
        if timer is not None:
            plan = control.plan(memory, clock, shortened.stop)
            shortened, stride = _look_ahead(parts, shortened, start, system.state(y), plan, stride)
            if shortened.clear != shortened.clear:
                status = TOO_MANY_STEPS
                break
        way = whole if shortened is None else shortened
        plan = control.plan(memory, clock, way.stop)
        # Only an event can end a span that has no end.
        if finder is not None and way.stop == math.inf and not clock < plan.end < math.inf:
            status = NOT_FINITE
            break
        end = min(plan.end, way.last)
        is_dense = finder is not None or jumps is not None
        is_dense = is_dense or (log is not None and log.curves is not None)
        is_dense = is_dense or (saver is not None and cursor[1] < plan.end)
        interval, step = _attempt(
            parts, clock, (start, end, way.clear), plan, y, rate, steps, is_dense
        )
        earlier = memory
        _spend(parts, *step.work)
        memory, stands, trouble = control.judge(memory, clock, plan, y, step)
        if not stands:
            status = trouble
            if not control.adapts:
                break
            rejected += 1
            continue
        reached, state, interrupted = plan.end, step.y, False
        if is_dense or (saver is not None and cursor[1] <= reached):
            curve = _curve(parts, clock, plan, interval, y, step)
            if log is not None:
                log.spend(len(getattr(parts.method.tableau, "extra", ())))
                log.curve(steps + 1, curve, parts.sign)
            if jumps is not None:
                found, beyond = _look_along(parts, curve, start, end, trail)
                if found.clock != found.clock:
                    status = TOO_MANY_STEPS
                    break
                interrupted, distance = beyond < math.inf, found.clock - clock
                if interrupted and distance > max(_UNSPOILT * plan.h, 64 * _moment(parts, beyond)):
                    shortened = _way(parts, start, found.clock - distance * (_UNSPOILT / 2))
                    memory, rejected = earlier, rejected + 1
                    continue
                trail, reached = found, min(beyond, reached)
                state = curve(reached)
            if finder is not None:
                watch, reached, state, acted, status = finder.scan(
                    watch, curve, reached, start, end
                )
                if control.adapts and acted:
                    memory = control.cut_short(memory, plan, reached - clock)
                if jumps is not None and acted:
                    trail = Trail(min(max(reached, start), end), system.state(state), *trail[2:])
                interrupted = interrupted or acted
            if saver is not None and finder is None and jumps is None:
                cursor = saver.save(cursor, reached, curve)
            elif saver is not None:
                cursor = saver.save_before_action(cursor, reached, curve)
        status = system.stepped(status, interval, (clock, plan.end, reached), y, step, cursor)
        if control.adapts:
            memory = control.accept(memory, plan, interval, step)
        clock, y, rate, steps = reached, state, step.rate, steps + 1
        if log is not None:
            log.step(steps, parts.sign * clock, y)
        start = end if has_stops(parts) else clock
        if plan.arrives or interrupted:
            break
    return Progress(clock, y, status, steps, rejected, memory, cursor, watch, stride, trail)


def _spend(parts: Parts, *work: Any) -> None:
    if parts.system.model.log is not None:
        parts.system.model.log.spend(*work)


def _look_ahead(parts: Parts, way: Way, start: Any, state: Any, plan: Any, stride: Any) -> Any:
    """Ends the leg at a switch in time, if the step would meet one."""
    stop, last, clear = way
    clear = start if parts.outline.is_guarded else clear
    if clear < min(plan.end, last):
        # Items that run together then look at the same time, and seldom.
        needed = plan.end if parts.outline.is_guarded else plan.end + _FORESIGHT * plan.h
        clear, beyond, stride = parts.timer.first(
            lambda clock: (parts.sign * clock, state), (clear, needed, last), stride, plan.h
        )
        if beyond < math.inf:
            stop, last = beyond, clear
    return Way(stop, last, clear), stride


def _look_along(parts: Parts, curve: Curve, start: Any, end: Any, trail: Trail) -> Any:
    """The trail up to a step's first switch, and the clock past that, or infinity."""

    def path(clock: Any) -> Any:
        """It begins at the very state that the last switch was read at, or one could slip by."""
        return parts.sign * clock, parts.system.state(
            curve(clock if clock > start else curve.start)
        )

    h = curve.end - curve.start
    seen, beyond, stride = parts.jumps.first(path, (start, end, end), trail.stride, h)
    return Trail(seen, path(seen)[1], stride, h), beyond


def _attempt(
    parts: Parts, clock: Any, clocks: Any, plan: Any, y: Any, rate: Any, number: Any, is_dense: Any
) -> Any:
    """`clocks` are the step's start, its end, and the limit for the right side."""
    system, method, control, sign = parts.system, parts.method, parts.control, parts.sign
    start, end, limit = (sign * each for each in clocks)
    interval = Interval(start, end, system.model.real(sign * plan.h), number, limit)
    step = method.step(method.tableau, system, interval, y, rate, control)
    if (
        control.adapts
        and step.damp is not None
        and ((is_dense and step.may_stray) or step.is_rough)
    ):
        curve = _curve(parts, clock, plan, interval, y, step)
        step = step.revised(dense_error(system, interval, step, curve), 2)
    if control.adapts and parts.outline.has_regimes and method.is_stiff:
        curve = _curve(parts, clock, plan, interval, y, step)
        damp = control.damp if method.is_multistep else step.damp
        error = release_error(system, interval, step, curve, damp, control.shortest(clock))
        step = step.revised(error, 1)
    if parts.outline.changes_state:
        step = Step(as_left(parts, end, step.y), *step[1:])
    return interval, step


def _curve(parts: Parts, clock: Any, plan: Any, interval: Interval, y: Any, step: Step) -> Curve:
    method = parts.method
    history = (parts.control,) if method.is_multistep else ()
    coefficients = method.dense(method.tableau, parts.system, interval, y, step, *history)
    return Curve(clock, plan.end, y, step.y, coefficients)


def _can_sprint(parts: Parts, y: Any) -> Any:
    """Whether a step is so cheap that the tests around it count. A sprint compiles it again."""
    tableau = parts.method.tableau
    cheap = (
        isinstance(tableau, Explicit)
        and len(tableau.a) <= min(6, parts.system.copies)
        and y.size <= 8
    )
    return (
        cheap
        and parts.system.model.variation is None
        and not parts.control.adapts
        and parts.finder is None
        and parts.timer is None
        and parts.jumps is None
    )


def _sprint(parts: Parts, here: Any, stop: Any, save: Any) -> Any:
    """Take fixed steps in blocks, for as long as nothing is due within the next block.

    A block that does not end finite is dropped, so that single steps find where it went wrong.
    """
    system, method, control, sign = parts.system, parts.method, parts.control, parts.sign
    clock, start, y, rate, steps, (origin, count) = here
    for is_short in range(2):
        rounds = 1 if is_short else _LONG_SPRINT
        length = rounds * _SPRINT
        while steps + length <= system.model.stepping.max_steps:
            last = control.plan((origin, count + (length - 1)), clock, stop)
            if last.arrives or last.end >= save:
                break
            begin, state, slope, taken = start, y, rate, count
            for _ in range(rounds):
                for n in range(_SPRINT):
                    end = origin + (taken + (n + 1)) * control.dt
                    h = system.model.real(sign * control.dt)
                    interval = Interval(sign * begin, sign * end, h, None, sign * end)
                    step = method.step(method.tableau, system, interval, state, slope, control)
                    begin, state, slope = end, step.y, step.rate
                taken += _SPRINT
            if not is_finite(state):
                break
            clock, start, y, rate = last.end, last.end, state, slope
            steps, count = steps + length, taken
    return clock, start, y, rate, steps, (origin, count)
