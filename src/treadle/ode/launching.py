"""Decides whether a trajectory is one lane's or thread's work, or is shared by many of them."""

import functools
import inspect
from types import FunctionType
from typing import Any

import numpy as np

from treadle.driver.kernel import Kernel, always_compiled, options_from
from treadle.driver.result_types import maker_of
from treadle.ode import methods
from treadle.ode.model import Model

MOST_STATES, MOST_STIFF = 1 << 22, 1 << 16
# The most states with a dense Jacobian, and the most that are dense whatever their pattern is.
MOST_DENSE, ALWAYS_DENSE = 4096, 32
# Beyond so many states, or bytes of private memory, trajectories do not run side by side.
MANY_STATES, _MUCH_MEMORY = 100, 200_000
# How many vectors and dense matrices a trajectory needs at once, at the most.
_VECTORS, _MATRICES = 60, 6
# Trajectories end at different times, and a small group gives its place to the next one sooner.
_GPU_GROUP = 64
# The warps for a multiprocessor to hold. Of 8 to 32, none was quicker for 200 states on an H200.
_WARP, _WARPS = 32, 12


def sharing_loops(
    function: Any, model: Model, fma: bool | None = None, threads: int = 0
) -> Kernel[...]:
    """A kernel with the option `shares_loops`."""
    longest_list = 1 << model.size.bit_length() if model.size > MANY_STATES else 0
    is_ivp = model.log is not None
    return _variant(function, maker(model.f), fma, True, longest_list, threads, is_ivp)


def maker(f: Any) -> object:
    """`maker_of` the user's right side, which may be within the solver's wrappers."""
    while type(f) is not FunctionType and type(f).__module__.startswith("treadle.ode."):
        f = f.function
    return maker_of(f)


@functools.lru_cache(maxsize=512)
def _variant(
    function: Any,
    model: object,
    fma: bool | None,
    shares: bool | None,
    longest_list: int = 0,
    threads: int = 0,
    is_ivp: bool = False,
) -> Kernel[...]:
    """Each model has its own, since a kernel keeps only a few stubs."""
    options = options_from(True, False, fma, None, (_WARP, _WARPS) if threads == _WARP else None)
    options = options._replace(shares_loops=shares, longest_list=longest_list, follows_scipy=is_ivp)
    return Kernel(inspect.unwrap(function), options)


def in_dialect(kernel: Kernel[...], model: Model) -> Kernel[...]:
    """A kernel that reads the user's functions as the solver's does."""
    if model.log is None:
        return kernel
    return always_compiled(_variant(kernel, maker(model.f), None, None, 0, 0, True))


def over(kernel: Kernel[...], count: int, threads: int) -> Any:
    """The launch of such a kernel for `count` items, each with a group of `threads` if any."""
    return kernel.over(count * threads, threads) if threads else kernel.over(count)


def _is_large(model: Model) -> bool:
    size = model.size
    numbers = _VECTORS * size * (1 + model.by_p + model.by_y0)
    if methods.named(model.stepping.method).is_stiff and model.sparsity is None:
        numbers += _MATRICES * size * size
    return bool(size > MANY_STATES or numbers * np.dtype(model.real).itemsize > _MUCH_MEMORY)


def group_size(model: Model, is_gpu: bool) -> int:
    """The threads that would share a trajectory: a warp, unless there is work for several."""
    return 0 if not is_gpu else _WARP if model.size < 1024 else 128


def launcher(kernel: Kernel[...], problem: Any, model: Model, is_gpu: bool) -> Any:
    """The launch of a kernel whose items are the trajectories of a problem.

    `model` is the problem's `with_sparsity`.
    """
    is_alone = problem.is_single and model.noise is None
    if model.size <= ALWAYS_DENSE:
        is_alone &= not is_gpu
    if is_alone or (model.size + model.by_p > 8 and _is_large(model)):
        threads = group_size(model, is_gpu)
        return over(
            sharing_loops(kernel, model, problem.fma, threads), problem.trajectories, threads
        )
    return _variant(kernel, maker(model.f), problem.fma, False).over(
        problem.trajectories, _GPU_GROUP if is_gpu else None
    )
