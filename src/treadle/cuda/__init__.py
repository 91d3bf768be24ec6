"""Compiles, caches and launches CUDA C++, with the signatures of CuPy's classes."""

from treadle.cuda.kernel import RawKernel
from treadle.cuda.module import RawModule

__all__ = ["RawKernel", "RawModule"]


def __dir__() -> list[str]:
    return __all__
