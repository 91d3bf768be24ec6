"""Finds where a call's numbers and arrays have gone in its `Problem`, and maps between the two."""

import functools
import json
import math
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle.capture.adapters import adapted
from treadle.capture.arrays import ARRAYS
from treadle.driver.skeletons import parts_of
from treadle.language.intrinsic import Jitted
from treadle.ode import checks, timetables
from treadle.ode.adjoints.passes import Directions, Gradients, Varying, conjugated, summed
from treadle.ode.adjoints.variations import Leaf, Variation
from treadle.ode.events import At, listed
from treadle.ode.model import Model, Timed
from treadle.ode.names import at
from treadle.ode.problem import Problem
from treadle.runtime.layouts import packed_strides
from treadle.runtime.transfer import to
from treadle.tensor import costs
from treadle.tensor.placement import Placement

Path = tuple[Any, ...]

# Each trajectory sums a gradient of its own, if that has so many numbers, or all of them have.
_COPIED_NUMBERS, _COPIED_IN_ALL = 1 << 14, 1 << 24
# Up to these sizes, a gradient's shape is compiled in, and a vector is held in registers.
_FIXED_NUMBERS, _IN_REGISTERS = 256, 16
# The solution does not depend on these.
_SETTINGS = ("rtol", "atol", "dt", "max_step", "t_stops")
_MODEL, _P = (0,), (1,)
_OUTPUT = (*_MODEL, Model._fields.index("variation"), Variation._fields.index("output"))


class Held:
    """A function in a field, which is read at each call. A method's object may then be replaced."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def _steps(node: Any) -> Iterator[tuple[Any, Any]]:
    """What it holds, each with its step as in `language/parts.py`."""
    if isinstance(node, tuple | list | dict):
        yield from enumerate(node.values() if isinstance(node, dict) else node)
    elif isinstance(node, types.MethodType):
        yield from enumerate((node.__func__, node.__self__))
    elif isinstance(node, functools.partial):
        yield from enumerate((node.func, *node.args, *node.keywords.values()))
    elif isinstance(node, Jitted):
        yield ("field", "__wrapped__"), node.__wrapped__  # type: ignore[attr-defined]
    elif isinstance(node, types.FunctionType):
        code = node.__code__
        for key, value in (parts_of(node) or {}).items():
            if not isinstance(key, tuple):
                yield (
                    ("global", key) if isinstance(key, str) else ("cell", code.co_freevars[key]),
                    value,
                )
        names = code.co_varnames[: code.co_argcount][::-1]
        defaults = dict(zip(names, (node.__defaults__ or ())[::-1], strict=False))
        yield from (
            (("default", k), v) for k, v in (defaults | (node.__kwdefaults__ or {})).items()
        )
    elif not isinstance(node, (*ARRAYS, types.ModuleType)):
        yield from ((("field", name), value) for name, value in (parts_of(node) or {}).items())


class _Search:
    """`wanted` has the number of each leaf that varies, by its `id`."""

    def __init__(self, wanted: Mapping[int, int]) -> None:
        self.wanted, self.known = wanted, dict[int, tuple[Any, list[tuple[int, Path]]]]()

    def __call__(self, node: Any) -> list[tuple[int, Path]]:
        """Each that lies within a value, with each path to it."""
        if id(node) in self.wanted:
            return [(self.wanted[id(node)], ())]
        if isinstance(node, int | float | str | None):
            return []
        if id(node) not in self.known:
            self.known[id(node)] = node, []  # That ends a cycle.
            found = [(n, (step, *path)) for step, x in _steps(adapted(node)) for n, path in self(x)]
            self.known[id(node)] = node, found
        return self.known[id(node)][1]


class _Target(NamedTuple):
    """What the solver has in place of one leaf, or of a list of them.

    `members` are their numbers and their indices in the array that the user's list stands for.
    `order` has the position in that array of each element of `value`, unless they are the same.
    """

    paths: list[Path]
    value: Any
    is_own: bool
    members: list[tuple[int, Path]]
    shape: tuple[int, ...]
    order: Any = None
    is_unpicked: bool = False  # whether it has rows, of which the system holds all


def _held(model: Model, search: _Search) -> Model:
    def held(function: Any) -> Any:
        is_bound = isinstance(function, tuple | types.MethodType | functools.partial)
        return Held(function) if is_bound and search(function) else function

    roots = (r._replace(condition=held(r.condition), action=held(r.action)) for r in model.roots)
    timed = (each._replace(action=held(each.action)) for each in model.timed)
    return model._replace(
        f=held(model.f), noise=held(model.noise), roots=(*roots,), timed=(*timed,)
    )


class Leaves:
    """The `given` leaves of a call with these `arguments`, of which those `wanted` vary."""

    def __init__(
        self,
        problem: Problem,
        arguments: Mapping[str, Any],
        given: Sequence[Any],
        wanted: Sequence[int],
        place: Placement,
    ) -> None:
        self.given, self.wanted, self.place = given, wanted, place
        search = _Search({id(given[n]): n for n in wanted})
        doses = [event for event in listed(arguments.get("events")) if isinstance(event, At)]
        fixed = {name: arguments.get(name) for name in ("t_span", "t_eval", "mass")}
        for name, value in (*fixed.items(), *(("the times of `At`", e.times) for e in doses)):
            if search(value):
                raise TypeError(
                    f"a solve has no derivative by {name}. Put that in tr.stop_gradient, or detach "
                    "it. For a time that varies, put it in p and use an Event of t - p."
                )
        self.problem = problem._replace(model=_held(problem.model, search))
        self.start = None
        if members := search(arguments["y0"]):
            y0, form = problem.inputs.y0, problem.model.form
            y0 = np.array(y0, problem.model.real) if isinstance(y0, tuple) else y0
            shape = y0.shape if form is None else (*y0.shape[:-1], *form.shape)
            self.start = _Target([], y0, "y0" in problem.swept, members, shape)
        self.targets = [*self._in_functions(search), *self._in_p(search, arguments.get("p"))]
        for n, event in enumerate(doses):
            if members := search(event.amounts):
                self.targets.append(self._amounts(n, event, members))
        known = [member for each in (*self.targets, self.start) if each for member in each.members]
        known += search([arguments.get(name) for name in _SETTINGS])
        if {*wanted} - {n for n, _ in known}:
            raise TypeError(
                "a solve cannot be differentiated by an array in this place. Pass it in args."
            )

    def _in_functions(self, search: _Search) -> Iterator[_Target]:
        model, paths = self.problem.model, dict[int, list[Path]]()
        timed = tuple(Timed(None, each.action) for each in model.timed)
        for name in ("f", "args", "noise", "roots", "timed"):
            part = timed if name == "timed" else getattr(model, name)
            for n, path in search(part):
                paths.setdefault(n, []).append((*_MODEL, Model._fields.index(name), *path))
        for n, path in search(self.problem.output):
            paths.setdefault(n, []).append((*_OUTPUT, *path))
        for n, own in paths.items():
            yield _Target(own, self.given[n], False, [(n, ())], np.shape(self.given[n]))

    def _in_p(self, search: _Search, p: Any) -> Iterator[_Target]:
        """It keeps its structure, but that a list may have become an array."""
        found: dict[Path, _Target] = {}
        rows, named = {*map(id, self.problem.rows())}, self.problem.model.names
        columns = () if named is None else named.columns
        long = {id(at(self.problem.inputs.p, path)) for path, shape in columns if shape is None}
        root = (*_P, 0) if long else _P  # as in `rows.py`
        for n, path in search(p):
            node, depth = self.problem.inputs.p, 0
            while depth < len(path) and not isinstance(node, ARRAYS):
                node, depth = dict(_steps(adapted(node)))[path[depth]], depth + 1
            paths, is_own = [(*root, *path[:depth])], id(node) in rows
            target = _Target(paths, node, is_own, [], np.shape(node), None, id(node) in long)
            found.setdefault(path[:depth], target).members.append((n, path[depth:]))
        return iter(found.values())

    def _amounts(self, which: int, event: At, members: list[tuple[int, Path]]) -> _Target:
        """They have been broadcast and sorted, which their positions can be as well."""
        model, times = self.problem.model, timetables.listed(event.times, "times")
        shape = timetables.amounts_given(event.amounts).shape
        positions = timetables.amounts_of(np.arange(math.prod(shape)).reshape(shape), times)
        order = timetables.timed(times, "times", model.clock, None, positions, model.real).amounts
        path = (*_MODEL, Model._fields.index("timed"), which, Timed._fields.index("amounts"))
        return _Target([path], model.timed[which].amounts, order.ndim > 1, members, shape, order)

    def _laid_out(self, value: Any, like: Any = None) -> Any:
        """On the device, in C order, with an axis, and in the type of `like`."""
        dtype = _dtype(value if like is None else like)
        if not getattr(value, "ndim", 0) or value.dtype != dtype:
            value = np.array(_on_host(value), dtype, ndmin=1)
        value = to(value, self.place.device)
        return value if value.strides == packed_strides(dtype, value.shape) else value.copy()

    def varying(self) -> Varying:
        values = tuple(self._laid_out(target.value) for target in self.targets)
        leaves = tuple(map(self._leaf, self.targets, values))
        places = json.dumps([target.paths for target in self.targets])
        if self.start is None:
            return Varying(places, leaves, values, None, None)
        start, moving = self._laid_out(self.start.value), None
        if self.start.members[0][1]:
            marked = np.zeros(self.start.shape, bool)
            for _, index in self.start.members:
                marked[index] = True
            moving = self._laid_out(
                marked.repeat(start.size // marked.size).reshape(start.shape), start
            )
        return Varying(places, leaves, values, start, moving)

    def _leaf(self, target: _Target, value: Any) -> Leaf:
        if target.is_unpicked:
            return Leaf(None, value, True, True, True, ())
        if target.is_own and target.order is not None:
            return Leaf(None, None, True, False, True, ())
        if target.is_own:  # It is a number or a vector.
            shape = value.shape[1:]
            return Leaf(None, None, True, False, math.prod(shape) > _IN_REGISTERS, shape)
        if not np.ndim(target.value):
            return Leaf(None, None, False, False, False, ())
        most = max(_COPIED_NUMBERS, _COPIED_IN_ALL // max(self.problem.trajectories, 1))
        shape = value.shape if 0 < value.size <= _FIXED_NUMBERS else ()
        # A GPU's thread would wait for each load of a private sum, and never waits for an atomic.
        is_sent = _has_quick_atomics(self.place) and _IN_REGISTERS < value.size <= most
        return Leaf(None, value, False, value.size > most, True, shape, is_sent)

    def directions(self, tangents: Mapping[int, Any]) -> Directions:
        leaves, form = (
            [self._gathered(each, tangents) for each in self.targets],
            self.problem.model.form,
        )
        start = self.start and self._gathered(self.start, tangents)
        return Directions(leaves, start if start is None or form is None else form.flat(start))

    def _gathered(self, target: _Target, tangents: Mapping[int, Any]) -> Any:
        parts = [(index, tangents[n]) for n, index in target.members if n in tangents]
        if not parts:
            return None
        like = None if target is self.start else target.value
        if not parts[0][0] and target.order is None:
            return self._laid_out(parts[0][1], like)
        parts = [(index, _on_host(part)) for index, part in parts]
        whole = np.zeros(target.shape, np.result_type(*{part.dtype for _, part in parts}))
        for index, part in parts:
            _place(whole, index, part.shape)[...] = part
        return self._laid_out(whole if target.order is None else whole.ravel()[target.order], like)

    def gradients(self, found: Gradients) -> dict[int, Any]:
        """One for each leaf that is wanted, in its shape and type."""
        pairs, form = [*zip(self.targets, found.leaves, strict=True)], self.problem.model.form
        if self.start is not None:
            start = found.start if self.start.is_own else summed(found.start)
            pairs.append(
                (self.start, start if form is None else form.shown(conjugated(form, start)))
            )
        totals: dict[int, Any] = {}
        for target, gradient in pairs:
            if target.order is not None:
                in_order, gradient = _on_host(gradient), np.zeros(target.shape, gradient.dtype)
                np.add.at(gradient.reshape(-1), target.order, in_order)
            for n, index in target.members:
                shape = np.shape(self.given[n])
                part = (
                    _place(_on_host(gradient), index, shape) if index else gradient.reshape(shape)
                )
                totals[n] = _on_host(totals[n]) + _on_host(part) if n in totals else part
        return {n: self._like(totals.get(n), self.given[n]) for n in self.wanted}

    def _like(self, gradient: Any, leaf: Any) -> Any:
        dtype = _dtype(leaf)
        if gradient is None:  # It is a setting such as a tolerance.
            return self.place.zeros(np.shape(leaf), dtype)
        if gradient.dtype == dtype:
            return gradient
        gradient = _on_host(gradient)
        return to(
            (gradient if dtype.kind == "c" else gradient.real).astype(dtype), self.place.device
        )


def _has_quick_atomics(place: Placement) -> bool:
    return place.costs is costs.GPU


def _dtype(value: Any) -> Any:
    return value.dtype if hasattr(value, "dtype") else np.dtype(type(value))


def _on_host(value: Any) -> Any:
    return checks.on_host(value) if isinstance(value, ARRAYS) else np.asarray(value)


def _place(whole: Any, index: Path, shape: tuple[int, ...]) -> Any:
    """The view for one item of a list, which may be shorter than the others."""
    return whole[(*index, *map(slice, shape), ...)]
