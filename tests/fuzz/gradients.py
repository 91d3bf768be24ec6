"""Checks reverse against forward mode, and both against finite differences of CPython's results."""

import contextlib
import copy
import itertools
import os
import re
import types
from unittest import mock

import numpy as np
from differences import direction_like, dot, leaves, mapped
from fuzz.compare import Verdict, judge

import treadle as tr
from treadle.compiler.passes.autodiff import checkpoints, gather_regions

_ITEMS, _STEP = 19, 1e-5
_REFUSALS = tr.CompileError, RuntimeError, ValueError
# Rows, columns, the length of `w`, and steps. One compilation serves them all.
_SIZES = ((6, 5, 6, 3), (7, 7, 1, 9), (5, 6, 5, 0), (35, 9, 35, 2))


class _Serial:
    """Stands in for Treadle. A kernel stores to its first array, and has copies of the rest."""

    prange, jit = range, staticmethod(lambda function: function)

    def index(self):
        return self.item

    def atomic_add(self, array, index, value):
        array[index] += value

    def kernel(self, function):
        def over(extent):
            axes = extent if isinstance(extent, tuple) else (extent,)
            axes = [axis if isinstance(axis, range) else range(axis) for axis in axes]

            def launch(out, *inputs):
                inputs = [*map(copy.copy, inputs)]
                for self.item in itertools.product(*axes) if len(axes) > 1 else axes[0]:
                    function(out, *inputs)

            return launch

        return types.SimpleNamespace(over=over)


def _reference(program, namespace):
    """CPython cannot run a function that takes a gradient, and other programs check those."""
    if program.order > 1:
        return tr.jit(namespace["f"])
    namespace = {"tr": _Serial(), "unset_like": lambda x: np.full_like(x, np.nan)}
    source = program.source.replace("import treadle as tr", "")
    exec(source.replace("np.empty_like", "unset_like"), namespace)
    return namespace["f"]


def _differences(function, arguments, direction):
    """The value and the slope, or None near a kink, near a jump, or in chaos."""

    def at(size):
        return float(
            function(*copy.deepcopy(mapped(lambda x, d: x + size * d, arguments, direction)))
        )

    try:
        with np.errstate(all="ignore"):
            values = np.array([at(_STEP * n) for n in range(-2, 3)])
    except (ArithmeticError, NameError, TypeError, IndexError, AttributeError, ValueError):
        return None  # as in a program that has been cut down
    if not np.abs(values).max() < 1e4:
        return None
    slope = values @ (1, -8, 0, 8, -1) / (12 * _STEP)
    bend, roughness = (np.abs(np.diff(values, n)).max() / _STEP for n in (2, 3))
    return (values[2], slope) if max(bend / 1e4, roughness) < 1e-6 * (1 + abs(slope)) else None


def _compare(wanted, values, gradient, tangent, direction):
    scale = 1 + dot(*(mapped(np.abs, each) for each in (gradient, direction)))
    reverse = dot(gradient, direction)
    detail = f"values {values}, reverse {reverse}, forward {tangent}; CPython {wanted}"
    if not np.allclose(values, wanted[0], 1e-8, 1e-8):
        return Verdict("wrong value", detail)
    if not abs(tangent - wanted[1]) < 1e-5 * (1 + abs(wanted[1])):
        return Verdict("wrong tangent", detail)
    if not (
        abs(reverse - tangent) < 1e-9 * scale < np.inf and abs(reverse - wanted[1]) < 1e-5 * scale
    ):
        return Verdict("wrong gradient", detail)
    return Verdict("agreed")


def _overall(verdicts):
    failed = (verdict for verdict in verdicts if verdict.failed)
    return next(failed, Verdict("agreed" if verdicts else "unspecified"))


def _kernel_for(f, size):
    def parts(row):
        return row[0], row[1], tr.vector(row[2:], size)

    @tr.kernel
    def both_modes(found, gradients, points, directions, counts, m):
        i = tr.index()
        value, gradient = tr.value_and_grad(f, (0, 1, 2))(*parts(points[i]), counts[i], m)
        gradients[i, 0], gradients[i, 1], gradients[i, 2:] = gradient
        found[i, 0] = value
        found[i, 1], found[i, 2] = tr.jvp(
            f, (*parts(points[i]), counts[i], m), (*parts(directions[i]), None, None)
        )

    return both_modes


def _check_items(program, namespace, device):
    rng, plain = np.random.default_rng(program.seed), _reference(program, namespace)
    # The interpreter differentiates afresh for each item.
    items = 1 if os.environ.get("TREADLE_INTERPRET") == "1" else _ITEMS
    points, directions = rng.uniform(-1, 1, (2, items, 2 + program.size))
    counts, m = np.resize((4, 0, 1, 6, 2, 3, 35), items), 5
    wanted = [
        _differences(lambda row: plain(row[0], row[1], row[2:], int(n), m), (point,), (direction,))
        for point, direction, n in zip(points, directions, counts, strict=True)
    ]
    if not any(wanted):
        return Verdict("unspecified")
    kept = [each is not None for each in wanted]
    points, directions, counts = points[kept], directions[kept], counts[kept]
    arrays = tr.to((np.zeros((len(points), 3)), 0 * points, points, directions, counts), device)
    _kernel_for(namespace["f"], program.size).over(len(points))(*arrays, m)
    rows = zip(filter(None, wanted), *tr.to(arrays[:2], "cpu"), directions, strict=True)
    return _overall([_compare(w, found[:2], g, found[2], d) for w, found, g, d in rows])


def _races(f, device):
    """Whether `tr.jit` itself refuses a launch in it, whose input overlaps its output."""
    compiled, rng = tr.jit(f), np.random.default_rng(0)
    try:
        for sizes in _SIZES:  # The first length of a short row is compiled in, and later ones not.
            compiled(*tr.to(_arguments(rng, *sizes), device))
    except _REFUSALS as error:
        return "data race" in str(error)
    return False


def _arguments(rng, n, m, length, steps):
    arrays = (rng.uniform(-1, 1, shape) for shape in (n, n, (n, m), (n, m), length))
    return (*arrays, rng.uniform(-1, 1), rng.integers(0, n, n), steps)


def _check_in_threads(program, f, device):
    """One mode against the other, at a size for which a race in an adjoint would show."""
    n = 700 if re.search(r"for [jh] in|None\] - ", program.source) else 40_000
    arguments = _arguments(np.random.default_rng(program.seed), n, 5, n, 2)
    direction = direction_like(arguments)
    ours, others, tangents = (
        tr.to(copy.deepcopy(a), device) for a in (arguments, arguments, direction)
    )
    gradient = tr.to(tr.value_and_grad(f, tuple(range(6)))(*ours)[1], "cpu")
    reverse, forward = dot(gradient, direction), tr.jvp(f, others, (*tangents[:6], None, None))[1]
    scale = 1 + dot(*(mapped(np.abs, each) for each in (gradient, direction)))
    if abs(reverse - forward) > 1e-8 * scale:
        return Verdict("the modes differ", f"reverse {reverse}, forward {forward}; {n} rows")
    return Verdict("agreed")


def _check_host(program, namespace, device):
    rng, plain, f = (
        np.random.default_rng(program.seed),
        _reference(program, namespace),
        namespace["f"],
    )
    verdicts = []
    for sizes in _SIZES:
        arguments = _arguments(rng, *sizes)
        direction = direction_like(arguments, program.seed)
        if not (wanted := _differences(plain, arguments, direction)):
            continue
        ours, others, theirs = (copy.deepcopy(arguments) for _ in range(3))
        ours, others, tangents = tr.to((ours, others, copy.deepcopy(direction)), device)
        try:
            value, gradient = tr.to(tr.value_and_grad(f, tuple(range(6)))(*ours), "cpu")
        except _REFUSALS as error:
            if re.search("data race|overlaps", str(error)) and _races(f, device):
                return Verdict("refused as stated", str(error))
            raise
        again, tangent = tr.to(tr.jvp(f, others, (*tangents[:6], None, None)), "cpu")
        verdict = _compare(wanted, (value, again), gradient, tangent, direction)
        plain(*theirs)
        changed = zip(leaves(tr.to((ours, others), "cpu")), leaves(theirs) * 2, strict=True)
        if not (verdict.failed or all(np.allclose(*pair, 1e-7, 1e-7) for pair in changed)):
            verdict = Verdict("wrong arguments afterwards")
        verdicts.append(verdict._replace(detail=f"{verdict.detail}; sizes {sizes}"))
    if _overall(verdicts).status == "agreed" and "total += weight(" not in program.source:
        verdicts.append(_check_in_threads(program, f, device))
    return _overall(verdicts)


def check(program, device):
    """Half of the programs checkpoint their loops, and split their sums, as often as they can."""
    with contextlib.ExitStack() as patches:
        if program.seed // 8 % 2:
            patches.enter_context(mock.patch.multiple(checkpoints, BUDGET=8, SHARE=1 << 60))
            patches.enter_context(mock.patch.object(gather_regions, "_LEAST_TERMS", 1))
        return judge(_check_items if program.size else _check_host, program, device)
