"""Three workloads in Dr.Jit, which traces array code and vectorises it.

Each takes its inputs, and gives the function that traces one launch.
"""

import math

import drjit as dr
import numpy as np
from drjit.llvm import Float, Int32


def _bilinear(pixels, rows, columns, y, x):
    inside = (y >= 0) & (x >= 0) & (y <= rows - 1) & (x <= columns - 1)
    i, j = dr.minimum(Int32(y), rows - 2), dr.minimum(Int32(x), columns - 2)
    fy, fx, corner = y - Float(i), x - Float(j), i * columns + j
    a, b, c, d = (
        dr.gather(Float, pixels, corner + n, inside) for n in (0, 1, columns, columns + 1)
    )
    return dr.lerp(dr.lerp(a, b, fx), dr.lerp(c, d, fx), fy)


def radon(image, angles, zs, mid):
    pixels, angles, zs = map(Float, (image.ravel(), angles, zs))

    def trace():
        offset, angle = dr.meshgrid(zs, angles)
        sin, cos = dr.sincos(angle)
        y0, x0 = offset * sin + float(mid), offset * cos + float(mid)

        def step(k, total):
            z = dr.gather(Float, zs, k)
            return k + 1, total + _bilinear(pixels, *image.shape, y0 - z * cos, x0 + z * sin)

        start = dr.zeros(Int32, len(offset)), dr.zeros(Float, len(offset))
        return dr.while_loop(start, lambda k, _: k < len(zs), step)[1]

    return trace


def mandelbrot(xs, ys, limit):
    xs, ys = Float(xs), Float(ys)

    def trace():
        cx, cy = dr.meshgrid(xs, ys)
        return dr.while_loop(
            tuple(dr.zeros(type, len(cx)) for type in (Int32, Float, Float)),
            lambda n, x, y: (n < limit) & (x * x + y * y <= 4),
            lambda n, x, y: (n + 1, x * x - y * y + cx, 2 * x * y + cy),
        )[0]

    return trace


def _normal_cdf(x):
    return 0.5 * (1 + dr.erf(x * math.sqrt(0.5)))


def black_scholes(spots, strikes, years, rate, volatility):
    spot, strike, t = map(Float, (spots, strikes, years))
    rate, volatility = float(rate), float(volatility)

    def trace():
        spread = volatility * dr.sqrt(t)
        d1 = (dr.log(spot / strike) + (rate + 0.5 * volatility**2) * t) / spread
        return spot * _normal_cdf(d1) - strike * dr.exp(-rate * t) * _normal_cdf(d1 - spread)

    return trace


def contender(trace, problem, threads):
    """The call to time, and one that gives its result."""
    dr.set_thread_count(threads)

    def run():
        dr.eval(result := trace())
        dr.sync_thread()
        return result

    return run, lambda: np.array(run()).reshape(problem.arguments[0].shape)[problem.checked]
