"""`Interpolator` beside inline code, SciPy and CuPy.

Random points lie in a grid of 128³ whose coefficients are ready: 4 million on a CPU, and 2²⁶ on a
GPU. On uneven knots there are 10⁶ sorted points, and 20,000 single calls from Python.
"""

import tracemalloc
from functools import partial

import numpy as np
import problems
import timing
import workloads
from problems import RANDOM, SAMPLED
from scipy import ndimage
from scipy.interpolate import CubicSpline, RegularGridInterpolator, interp1d

import treadle as tr
from treadle.interp import Interpolator

SIDE = 128
KINDS = {1: "linear", 3: "cubic"}


def radon():
    problem = problems.radon(1024 if timing.ON_GPU else 512)
    out, inline, *rest = problem.arguments
    contenders = {}
    for label, function in (
        ("Interpolator", Interpolator(inline.values, outside=0.0)),
        ("inline code", inline),
    ):
        arguments = tr.to((out.copy(), function, *rest), timing.DEVICE)
        contenders[label] = (
            partial(workloads.radon, *arguments),
            lambda sinogram=arguments[0]: tr.to(sinogram, "cpu")[SAMPLED],
        )
    timing.compare(f"Interpolator: {problem.name}", contenders, problem.expected, 1e-4)


def _volume_problem(count, order, dtype):
    """The interpolator, SciPy's coefficients for the same function, points, and sampled answers."""
    values = RANDOM.random((SIDE,) * 3, dtype)
    points = RANDOM.random((3, count), dtype) * (SIDE - 1)
    exact = values.astype(np.float64)
    exact = ndimage.spline_filter(exact, order, mode="mirror") if order > 1 else exact
    expected = _map(ndimage, exact, points[:, SAMPLED].astype(np.float64), order)
    own = Interpolator(values, kind=KINDS[order], boundary="reflect")
    return own, exact.astype(dtype), points, expected


def _map(module, coefficients, points, order):
    return module.map_coordinates(coefficients, points, order=order, mode="mirror", prefilter=False)


def _contender(run):
    return run, lambda: tr.to(run(), "cpu")[SAMPLED]


def linear(count=4_000_000):
    for dtype in (np.float64, np.float32):
        own, values, points, expected = _volume_problem(count, 1, dtype)
        theirs = RegularGridInterpolator((np.arange(SIDE),) * 3, values)
        contenders = {
            "Treadle": _contender(partial(own, *points)),
            "SciPy": _contender(partial(theirs, points.T.copy())),
        }
        timing.compare(f"Interpolator: linear, {dtype.__name__}", contenders, expected, 1e-5)


def cubic(count=4_000_000):
    for dtype in (np.float64, np.float32):
        own, coefficients, points, expected = _volume_problem(count, 3, dtype)
        contenders = {
            "Treadle": _contender(partial(own, *points)),
            "SciPy": _contender(partial(_map, ndimage, coefficients, points, 3)),
        }
        timing.compare(f"Interpolator: cubic, {dtype.__name__}", contenders, expected, 1e-5)


def _curve(count):
    knots = np.sort(RANDOM.random(count))
    return knots, RANDOM.random(count)


def in_order(count=1_000_000):
    for size in (1_000, 100_000):
        knots, values = _curve(size)
        x = np.sort(RANDOM.uniform(knots[0], knots[-1], count))
        theirs = partial(np.interp, x, knots, values)
        contenders = {
            "Treadle": _contender(partial(Interpolator(values, knots), x)),
            "np.interp": _contender(theirs),
        }
        name = f"Interpolator: sorted points, {size:,} uneven knots"
        timing.compare(name, contenders, theirs()[SAMPLED], 1e-12)


def one_point(calls=20_000):
    knots, values = _curve(1_000)
    x = RANDOM.uniform(knots[0], knots[-1], calls).tolist()
    peers = {"linear": interp1d(knots, values), "cubic": CubicSpline(knots, values)}
    for kind, theirs in peers.items():
        functions = {"Treadle": Interpolator(values, knots, kind), type(theirs).__name__: theirs}
        runs = {label: partial(lambda f: [f(at) for at in x], f) for label, f in functions.items()}
        contenders = {label: (run, lambda run=run: np.array(run())) for label, run in runs.items()}
        name = f"Interpolator: one point from Python, {kind}"
        (_, own), (peer, other) = timing.checked_medians(name, contenders, theirs(x), 1e-9).items()
        timing.record(name, own / calls, peer, other / calls)


def memory(count=4_000_000):
    own, _, points, _ = _volume_problem(count, 3, np.float64)
    own(*points), own(*points)
    tracemalloc.start()
    output = own(*points).nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"{'memory':14} output {output:,} bytes, and {peak - output:,} more at the peak")


def volume(count=2**26):
    import cupy
    from cupyx.scipy import ndimage as cupy_ndimage

    for order, kind in KINDS.items():
        own, coefficients, points, expected = _volume_problem(count, order, np.float32)
        coefficients, points = cupy.asarray(coefficients), cupy.asarray(points)
        contenders = {
            "Treadle": _contender(partial(tr.to(own, "cuda"), *points)),
            "cupyx": _contender(partial(_map, cupy_ndimage, coefficients, points, order)),
        }
        timing.compare(f"Interpolator: {kind}, float32", contenders, expected, 1e-5)


if __name__ == "__main__":
    timing.run_chosen([radon, linear, cubic, in_order, one_point, memory], [radon, volume])
