"""An accelerator's versions of NumPy's heavy routines, which `tr.jit` functions ask for.

Products go to the device's BLAS. CuPy reaches NVIDIA's other libraries.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from treadle.capture.adapters import adapted
from treadle.capture.arrays import DeviceArray
from treadle.compiler.requests import flattened
from treadle.errors import DeviceError
from treadle.runtime.devices import Accelerator
from treadle.tensor.blas import Matrices
from treadle.tensor.operations import namesakes


def call(
    device: Accelerator,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
) -> Any:
    if function is np.matmul:
        return _multiply(device, *arguments, **keywords)
    name = function.__name__
    if not device.description.blas:  # Its kind has no libraries.
        raise _missing(device, f"`{name}`")
    try:
        import cupy
        import cupyx
    except ImportError:
        raise DeviceError(
            f"`{name}` on {device.name} needs NVIDIA's libraries, which Treadle reaches through "
            "CuPy.\nInstall the `cuda-libraries` extra, or run this part on the CPU."
        ) from None

    def lent(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return type(value)(map(lent, value))
        return cupy.from_dlpack(value) if isinstance(value, DeviceArray) else value

    with cupy.cuda.Device(device.dlpack_device()[1]), cupyx.errstate(linalg="raise"):
        named = {key: lent(value) for key, value in keywords.items()}
        try:
            found = namesakes.call(function, lent(tuple(arguments)), named)
        except namesakes.LackingError as lack:
            raise _missing(device, str(lack)) from None
        return [*map(adapted, flattened(found))]


def _missing(device: Accelerator, routine: str) -> DeviceError:
    return DeviceError(f"{device.name} has no version of {routine}.\nRun this part on the CPU.")


def _multiply(device: Accelerator, a: Any, b: Any, out: Any) -> bool:
    """False, having done nothing, if the device has no BLAS or this is no stack of products."""
    if not device.has_blas():
        return False
    if a.ndim != 2 or b.ndim != 2:  # Views take longer to make than a small product does.
        a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
        if b.ndim == 2:
            a = a.reshape(-1, a.shape[-1])
        elif a.ndim > 2 and a.shape[:-2] != b.shape[:-2]:
            return False
        out = out.reshape(-1, a.shape[-2], b.shape[-1])
    result, left, right = map(_as_matrices, (out, a, b))
    fits = all(max(*each.shape, *each.strides[1:]) < 2**31 for _, each in (result, left, right))
    return fits and device.multiply([result, left, right])


def _as_matrices(array: Any) -> tuple[Any, Matrices]:
    """It is copied if no BLAS takes its strides."""
    stack = array.reshape(-1, *array.shape[-2:]) if array.ndim > 3 else array
    count, rows, columns = shape = (1, *stack.shape)[-3:]
    size = stack.dtype.itemsize
    between, down, across = (stride // size for stride in (0, *stack.strides)[-3:])
    across = across if columns > 1 else 1
    down = down if rows > 1 else columns if across == 1 else 1
    found = Matrices("", shape, (between if count > 1 else 0, down, across))
    is_whole = all(stride >= 0 and stride % size == 0 for stride in stack.strides)
    if is_whole and (found.is_row_major or found.transposed.is_row_major):
        return stack, found
    return _as_matrices(stack.copy())
