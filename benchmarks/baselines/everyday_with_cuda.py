"""Launches the kernels of `everyday.cu` in the usual blocks: 256 threads, or 32 x 8."""

import inspect
import math
import re
from functools import partial
from pathlib import Path

import cupy
import numpy as np

SOURCE = Path(__file__).with_name("everyday.cu").read_text(encoding="utf-8")
MODULE = cupy.RawModule(code=SOURCE)
_TYPES = {"int": np.int32, "float": np.float32, "double": np.float64}


def peer(function, extents, *arguments):
    """A call that runs the kernel of the same name, on CuPy's arrays."""
    given = dict(zip(inspect.signature(function).parameters, arguments, strict=True))
    for name, array in list(given.items()):
        given |= {f"{name}_{axis}": size for axis, size in enumerate(getattr(array, "shape", ()))}
    given |= dict(zip("nml", extents, strict=False))
    declared = re.search(rf"KERNEL {function.__name__}\((.*?)\) {{", SOURCE, re.DOTALL)[1]
    values = tuple(
        _TYPES.get(type.strip(), cupy.asarray)(given[name.removesuffix("_")])
        for type, name in (parameter.rsplit(" ", 1) for parameter in declared.split(","))
    )
    while len(extents) > 1 and extents[-1] <= 16:
        extents = (*extents[:-2], math.prod(extents[-2:]))
    block = (256, 1, 1) if len(extents) == 1 else (32, 8, 1)
    grid = tuple(-(-extent // size) for extent, size in zip(extents[::-1], block, strict=False))
    return partial(MODULE.get_function(function.__name__), grid, block, values)
