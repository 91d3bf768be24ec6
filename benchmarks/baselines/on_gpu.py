"""The peers of each kernel workload on a GPU: `kernels.cu`, built by CuPy, and for one PyTorch."""

import importlib.util
from functools import partial
from pathlib import Path

import cupy
import numpy as np

PLAIN = cupy.RawModule(code=Path(__file__).with_name("kernels.cu").read_text(encoding="utf-8"))


def _launch(workload, arguments):
    """The grid, the block and the arguments of a workload's kernel."""
    out, first, *rest = arguments
    n, size = len(out), np.int32(len(out))
    match workload:
        case "radon":
            return (n // 128, n), (128,), (out, first.values, size, rest[0], size, rest[1], size)
        case "mandelbrot" | "ray_march":
            return (n // 16, n // 16), (16, 16), (*arguments, size)
        case "matmul":
            return (n // 32, n // 32), (32, 32), (*arguments, size)
        case "stencil":
            return (n // 64, n // 4, n), (64, 4), (*arguments, size)
        case "histogram":
            return (2048,), (256,), (*arguments, np.int64(len(first)))
        case "deposit":
            return (len(first) // 256,), (256,), (*arguments, size, np.int32(len(first)))
    return (-(-n // 256),), (256,), (*arguments, np.int64(n) if workload == "triad" else size)


def _moved(value):
    if isinstance(value, np.ndarray):
        return cupy.asarray(value)
    return {int: np.int32, float: np.float32}.get(type(value), type(value))(value)


def peers(workload, problem):
    """By name, the call to time and one that gives its result."""
    grid, block, arguments = _launch(workload, problem.arguments)
    arguments = tuple(map(_moved, arguments))
    kernel = PLAIN.get_function("matmul_tiled" if workload == "matmul" else workload)
    found = {
        "CUDA C++": (
            partial(kernel, grid, block, arguments),
            lambda: arguments[0].get()[problem.checked],
        )
    }
    if workload == "triad" and importlib.util.find_spec("torch"):
        import torch

        a, b, c = (torch.from_numpy(array).cuda() for array in problem.arguments[:3])
        found["PyTorch"] = (
            partial(torch.add, b, c, alpha=problem.arguments[3], out=a),
            lambda: a[problem.checked].cpu().numpy(),
        )
    return found
