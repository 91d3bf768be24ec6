"""The program that `latency.py` times from start to exit: one saxpy, on the device it is given."""

import sys

import numpy as np

import treadle as tr


@tr.kernel
def saxpy(y, x, a):
    i = tr.index()
    y[i] = a * x[i] + y[i]


host = np.arange(1024, dtype=np.float32)
y, x = tr.to((host.copy(), host), sys.argv[1])
saxpy(y, x, 2.0)
assert (tr.to(y, "cpu") == 3 * host).all()
