"""What all interpolants share: calls and derivatives, in kernels and from Python."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from treadle.language.derivatives import jacobian
from treadle.language.items import Const
from treadle.language.overloads import overload
from treadle.registry import KINDS

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Interpolant:
    """A subclass gives `_at(point, component)`, in the kernel language.

    `component` is `()` for a whole value, or the indices of one number in it.
    """

    _table: Any
    _ndim: Const
    _value_shape: Const
    _is_table = False

    def __call__(self, *coordinates: Any) -> Any:
        """The value at a point, or at each of the points that arrays broadcast to."""
        return self._evaluate(self._unpacked(coordinates), 0)

    def gradient(self, *coordinates: Any) -> Any:
        """The derivative along each axis. The result's first index is that axis."""
        return self._evaluate(self._unpacked(coordinates), 1)

    def hessian(self, *coordinates: Any) -> Any:
        """The second derivatives. The result's first two indices are the axes."""
        return self._evaluate(self._unpacked(coordinates), 2)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"an interpolator is immutable, so `{name}` cannot be set")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"an interpolator is immutable, so `{name}` cannot be deleted")

    def _evaluate(self, coordinates: tuple[Any, ...], order: int) -> Any:
        from treadle.interp.whole_arrays import evaluate  # Kernels alone need none of its imports.

        return evaluate(self, coordinates, order)

    def _at(self, point: tuple[Any, ...], component: tuple[int, ...]) -> Any:
        raise NotImplementedError

    def _result_type(self, coordinates: list[Any]) -> np.dtype[Any]:
        """The type of `_at` for coordinates of these dtypes, on the host."""
        raise NotImplementedError

    def _unpacked(self, given: tuple[Any, ...]) -> tuple[Any, ...]:
        """The coordinates that the arguments of a call from Python stand for."""
        return given

    def _point(self, coordinates: tuple[Any, ...]) -> tuple[Any, ...]:
        """Likewise in a kernel."""
        if len(coordinates) != self._ndim:
            raise TypeError(
                f"this interpolator takes {self._ndim} coordinate(s), not {len(coordinates)}"
            )
        return coordinates

    def _in_kernel(self, coordinates: tuple[Any, ...]) -> Any:
        return self._at(self._point(coordinates), ())

    def _derivative(self, point: tuple[Any, ...], component: tuple[int, ...], order: int) -> Any:
        if order == 0:
            return self._at(point, component)
        point = tuple(np.float32(x) if isinstance(x, np.float16) else x for x in point)

        def first(at: Any) -> Any:
            return jacobian(lambda inner: self._at(inner, component), at)

        result = first(point) if order == 1 else jacobian(first, point)
        if result.ndim == order:
            return result
        axes = result.shape[-order:]
        return result.reshape(-1, math.prod(axes)).T.reshape(axes + result.shape[:-order])


def in_kernels(method: Any) -> Callable[[_Function], _Function]:
    """Makes the decorated function what kernels call in place of a method."""

    def register(own: _Function) -> _Function:
        for kind in KINDS:
            overload(method, target=kind)(own)
        return own

    return register


@in_kernels(Interpolant.__call__)
def _value(self: Interpolant, *coordinates: Any) -> Any:
    return self._in_kernel(coordinates)


@in_kernels(Interpolant.gradient)
def _gradient(self: Interpolant, *coordinates: Any) -> Any:
    return self._derivative(self._point(coordinates), (), 1)


@in_kernels(Interpolant.hessian)
def _hessian(self: Interpolant, *coordinates: Any) -> Any:
    return self._derivative(self._point(coordinates), (), 2)


def nan_at(point: tuple[Any, ...]) -> Any:
    """NaN, written so that its first and second derivatives are NaN too. It folds to a constant."""
    total = sum(point[1:], point[0])
    return math.nan * total * total


def spread(number: Any, shape: tuple[int, ...]) -> Any:
    """A number or a small vector of it. Unlike `np.full`, this keeps a Python number weak."""
    if len(shape) == 0:
        return number
    return np.array([number for _ in range(math.prod(shape))]).reshape(shape)
