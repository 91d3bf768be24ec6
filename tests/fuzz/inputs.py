"""The arguments of generated kernels: edge values, in arrays of every layout."""

import math
from typing import NamedTuple

import numpy as np
from fuzz.kinds import FLOATS, LEAST, MASK
from fuzz.rules import convert

EDGE_INTEGERS = sorted(
    {
        sign * (2**power + step)
        for power in (0, 7, 8, 15, 16, 24, 30, 31, 32, 53, 62, 63)
        for step in (-2, -1, 0, 1)
        for sign in (1, -1)
        if -(2**63) <= sign * (2**power + step) < 2**63
    }
    | {2**31 - 2**20, 2**31 - 40, 40 - 2**31, 46341, 2**63 - 40, 3037000500, 1700000001}
)
FINITE_FLOATS = [0.0, -0.0, 0.1, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, -2.5, 3.0, 1 / 3, 7.75, 255.5]
FINITE_FLOATS += [1e-40, 5e-324, 1e10, 1e30, -3e38, 2.0**31 - 0.5, -(2.0**31) - 1, 2.0**24 + 1]
FINITE_FLOATS += [sign * 2.0**power for power in (24, 31, 32, 53, 63, 64) for sign in (1, -1)]
FINITE_FLOATS += [1700000001.25, 127.5, -128.5, 256.0, 65535.5, 2.0**32 - 0.5, 2.0**63 - 1024]
EDGE_FLOATS = [*FINITE_FLOATS, 1e308, *[math.nan, math.inf, -math.inf] * 3]

LAYOUTS = ("plain",) * 5 + ("reversed", "strided", "transposed", "offset")


class Parameter(NamedTuple):
    """How to make one argument."""

    name: str
    kind: str
    shape: tuple | None  # None for a number
    fill: str  # "small", "mixed", "edges", "zeros", "permutation", or another parameter's name
    layout: str = "plain"


def _numbers(random, kind, fill, count):
    if fill == "zeros":
        return [0] * count
    if fill == "permutation":
        return random.sample(range(count), count)
    if kind == "bool":
        share = random.choice((0.03, 0.5, 0.5, 0.97))
        return [random.random() < share for _ in range(count)]
    if kind in FLOATS:
        edges, usual = EDGE_FLOATS, [random.uniform(-9, 9) for _ in range(12)] + FINITE_FLOATS[:13]
    else:
        ends = [LEAST[kind] + step for step in (0, 1, 2, MASK[kind] - 1, MASK[kind])]
        edges, usual = EDGE_INTEGERS + ends * 6, range(0 if kind[0] == "u" else -6, 12)
    share = {"small": 0, "mixed": 0.15, "edges": 0.8}[fill]
    return [random.choice(edges if random.random() < share else usual) for _ in range(count)]


def contents(random, parameters, tame=False):
    """The numbers in each argument. If `tame`, they are all small."""
    if tame:
        wild = ("mixed", "edges")
        parameters = [p._replace(fill="small") if p.fill in wild else p for p in parameters]
    return {
        name: [convert(kind, x) for x in _numbers(random, kind, fill, math.prod(shape or ()))]
        for name, kind, shape, fill, layout in parameters
        if layout != "alias"
    }


def laid_out(data, layout):
    if layout == "reversed":
        return np.flip(np.flip(data).copy())
    if layout == "transposed":
        return np.asfortranarray(data)
    if layout == "plain":
        return data
    size = data.shape[-1]
    whole = np.full((*data.shape[:-1], 3 * size + 1), 77).astype(data.dtype)
    view = whole[..., 1::3] if layout == "strided" else whole[..., 1 : size + 1]
    view[...] = data
    return view


def arguments(parameters, numbers):
    """Fresh arguments by name, holding `numbers`."""
    made = {}
    for name, kind, shape, fill, layout in parameters:
        if layout == "alias":
            made[name] = made[fill]
        elif shape is not None:
            made[name] = laid_out(np.array(numbers[name], kind).reshape(shape), layout)
        else:
            weak = kind in ("int", "float", "bool")
            made[name] = numbers[name][0] if weak else np.dtype(kind).type(numbers[name][0])
    return made
