"""Dormand and Prince's method for Lorenz's equations, written out by hand for Numba."""

import numpy as np
from numba import njit, prange

parallel = njit(parallel=True, fastmath=True)


def _stepper(real):
    """One step, with every literal in the given precision. States are tuples, kept in registers."""
    inline = njit(fastmath=True, forceinline=True)
    sigma, beta = real(10), real(8 / 3)

    @inline
    def lorenz(u, rho):
        return sigma * (u[1] - u[0]), u[0] * (rho - u[2]) - u[1], u[0] * u[1] - beta * u[2]

    @inline
    def times(a, k):
        return real(a) * k[0], real(a) * k[1], real(a) * k[2]

    @inline
    def add(u, a, k):
        return u[0] + real(a) * k[0], u[1] + real(a) * k[1], u[2] + real(a) * k[2]

    @inline
    def step(u, k1, h, rho):
        k2 = lorenz(add(u, h * real(1 / 5), k1), rho)
        k3 = lorenz(add(u, h, add(times(3 / 40, k1), 9 / 40, k2)), rho)
        s = add(add(times(44 / 45, k1), -56 / 15, k2), 32 / 9, k3)
        k4 = lorenz(add(u, h, s), rho)
        s = add(add(times(19372 / 6561, k1), -25360 / 2187, k2), 64448 / 6561, k3)
        k5 = lorenz(add(u, h, add(s, -212 / 729, k4)), rho)
        s = add(add(times(9017 / 3168, k1), -355 / 33, k2), 46732 / 5247, k3)
        k6 = lorenz(add(u, h, add(add(s, 49 / 176, k4), -5103 / 18656, k5)), rho)
        s = add(add(times(35 / 384, k1), 500 / 1113, k3), 125 / 192, k4)
        v = add(u, h, add(add(s, -2187 / 6784, k5), 11 / 84, k6))
        k7 = lorenz(v, rho)
        s = add(add(times(71 / 57600, k1), -71 / 16695, k3), 71 / 1920, k4)
        s = add(add(add(s, -17253 / 339200, k5), 22 / 525, k6), -1 / 40, k7)
        return v, k7, times(h, s)

    return lorenz, step


_lorenz32, _step32 = _stepper(np.float32)
_lorenz64, _step64 = _stepper(np.float64)


@parallel
def fixed(out, rhos, h, steps):
    for i in prange(len(rhos)):
        u = (np.float32(1), np.float32(0), np.float32(0))
        k = _lorenz32(u, rhos[i])
        for _ in range(steps):
            u, k, _error = _step32(u, k, h, rhos[i])
        out[i, 0], out[i, 1], out[i, 2] = u


@parallel
def adaptive(out, rhos, tolerance):
    for i in prange(len(rhos)):
        u, t, h = (1.0, 0.0, 0.0), 0.0, 1e-3
        k = _lorenz64(u, rhos[i])
        while t < 1:
            h = min(h, 1 - t)
            v, last, error = _step64(u, k, h, rhos[i])
            square = 0.0
            for n in range(3):
                square += (error[n] / (tolerance + tolerance * max(abs(u[n]), abs(v[n])))) ** 2 / 3
            if square <= 1:
                t, u, k = t + h, v, last
            h *= min(10.0, max(0.2, 0.9 * square**-0.1))
        out[i, 0], out[i, 1], out[i, 2] = u
