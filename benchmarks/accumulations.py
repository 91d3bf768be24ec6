"""Plain updates from many items, beside the same kernels with atomics written by hand.

They are `+=` and `max` of float32, and `v[p] += 1; x[p] += v[p]` for a permutation. A CPU has 2²⁴
items, and a GPU 2²⁶.
"""

from functools import partial

import numpy as np
import timing

import treadle as tr

COUNT = 2**26 if timing.ON_GPU else 2**24
RANDOM = np.random.default_rng(0)


def plain_sum(total, x):
    total[0] += x[tr.index()]


def atomic_sum(total, x):
    tr.atomic_add(total, 0, x[tr.index()])


def plain_bins(bins, x):
    bins[int(x[tr.index()] * len(bins))] += 1


def atomic_bins(bins, x):
    tr.atomic_add(bins, int(x[tr.index()] * len(bins)), 1)


def plain_maximum(most, x):
    most[0] = max(most[0], x[tr.index()])


def atomic_maximum(most, x):
    tr.atomic_max(most, 0, x[tr.index()])


def checked_kick(x, v, order):
    p = order[tr.index()]
    v[p] += 1
    x[p] += v[p]


def owned_kick(x, v, order):
    p = order[tr.index()]
    with tr.owned():
        v[p] += 1
        x[p] += v[p]


def compare(name, functions, arguments, expected):
    contenders = {}
    for label, function in functions.items():
        out, *others = tr.to([array.copy() for array in arguments], timing.DEVICE)
        launch = tr.kernel(function).over(COUNT)
        contenders[label] = partial(launch, out, *others), partial(tr.to, out, "cpu")
    timing.compare(f"Update: {name}", contenders, expected, 1e-6)


def total():
    x, functions = RANDOM.random(COUNT, np.float32), {"": plain_sum, "by hand": atomic_sum}
    compare("one sum", functions, (np.zeros(1, np.float32), x), x.sum(dtype=float))


def histogram():
    x, functions = RANDOM.random(COUNT, np.float32), {"": plain_bins, "by hand": atomic_bins}
    compare("4,096 bins", functions, (np.zeros(4096, np.int32), x), np.bincount(np.int64(x * 4096)))


def maximum():
    x, functions = RANDOM.random(COUNT, np.float32), {"": plain_maximum, "by hand": atomic_maximum}
    compare("one maximum", functions, (np.zeros(1, np.float32), x), x.max())


def permutation():
    x, functions = np.zeros(COUNT, np.float32), {"": checked_kick, "`tr.owned`": owned_kick}
    compare("checked ownership", functions, (x, x, RANDOM.permutation(COUNT)), x + 1)


if __name__ == "__main__":
    every = [total, histogram, maximum, permutation]
    timing.run_chosen(every, every)
