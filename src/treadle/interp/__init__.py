"""Tables and images as functions of real coordinates, in kernels and on whole arrays."""

from treadle.interp.interpolator import Interpolator

__all__ = ["Interpolator"]


def __dir__() -> list[str]:
    return __all__
