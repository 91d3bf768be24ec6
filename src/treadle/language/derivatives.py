"""Derivatives of functions, in forward and in reverse mode. They follow JAX's conventions."""

# mypy: disable-error-code="empty-body"

import functools
import numbers
import operator
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from treadle.hooks import DERIVATIVES
from treadle.language.intrinsic import intrinsic, portable

_Function = TypeVar("_Function", bound=Callable[..., Any])


@portable
def jvp(
    function: Callable[..., Any], primals: tuple[Any, ...], tangents: tuple[Any, ...]
) -> tuple[Any, Any]:
    """`function(*primals)`, and its derivative in the direction `tangents`, in the same structure.

    Both tuples have one entry for each argument. An argument is constant if it is an integer, or
    if its tangent is `None`.
    """
    __tracebackhide__ = True
    _require_function(function, "jvp")
    found: tuple[Any, Any] = DERIVATIVES.load().jvp(function, primals, tangents)
    return found


@portable
def jacobian(function: Callable[..., Any], x: Any = None, *, argnums: int = 0) -> Any:
    """The derivative of `function(x)` by a number, a tuple or an array. Rows are outputs.

    Without `x`, it is a function that takes all of the arguments, and differentiates by one.
    """
    __tracebackhide__ = True
    _require_function(function, "jacobian")
    if x is None:
        return Jacobian(function, argnums)
    return DERIVATIVES.load().jacobian(function, x)


class Jacobian:
    """What `tr.jacobian` gives for a function alone."""

    def __init__(self, function: Any, argnums: int) -> None:
        self._function, self.argnums = function, operator.index(argnums)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        x, others = args[self.argnums], (args[: self.argnums], args[self.argnums :][1:])
        return jacobian(functools.partial(between, self._function, *others, **kwargs), x)


def between(function: Any, before: Any, after: Any, x: Any, /, **kwargs: Any) -> Any:
    return function(*before, x, *after, **kwargs)


@portable
def vjp(function: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`function(*primals)`, and a *pullback*, which takes a cotangent in the structure of that.

    It gives a tuple with that of each argument. With `has_aux`, the function returns a pair, whose
    second is not differentiated and comes third here.
    """
    __tracebackhide__ = True
    _require_function(function, "vjp")
    found: tuple[Any, ...] = DERIVATIVES.load().vjp(function, primals, has_aux)
    return found


class Gradient:
    """What `tr.grad` and `tr.value_and_grad` give."""

    def __init__(self, function: Any, argnums: Any, has_aux: bool, has_value: bool) -> None:
        _require_function(function, "value_and_grad" if has_value else "grad")
        self._function, self.has_aux, self.has_value = function, bool(has_aux), has_value
        self.argnums = tuple(argnums) if isinstance(argnums, list) else argnums
        listed = self.argnums if isinstance(self.argnums, tuple) else (argnums,)
        if not all(isinstance(each, numbers.Integral) for each in listed):
            raise TypeError(f"`argnums` must be an integer or a tuple of them, not {argnums!r}")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        settings = self.argnums, self.has_aux, self.has_value
        return differentiated(self._function, *settings, args, tuple(kwargs.items()))

    def __repr__(self) -> str:
        return f"<treadle gradient of {getattr(self._function, '__qualname__', self._function)}>"


@portable
def differentiated(
    function: Any, argnums: Any, has_aux: bool, has_value: bool, args: Any, kwargs: Any
) -> Any:
    """A call of a `Gradient`. Its keywords come as pairs."""
    __tracebackhide__ = True
    return DERIVATIVES.load().gradient(function, (argnums, has_aux, has_value), args, kwargs)


def _require_function(function: object, taker: str) -> None:
    if not callable(function):
        raise TypeError(f"tr.{taker} takes a function, not {type(function).__name__}")


def grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The gradient of a function that returns a real number, by one argument or a tuple of them.

    It has the structure of that argument. With `has_aux`, the function returns a pair, and so does
    the gradient, whose second is the function's.
    """
    return Gradient(function, argnums, has_aux, False)


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """As `tr.grad`, but it gives what the function returns, and then the gradient."""
    return Gradient(function, argnums, has_aux, True)


@portable
def stop_gradient(x: Any) -> Any:
    """The value of numbers, arrays or a structure of them, with no derivative."""
    return x


class Custom:
    """A function with derivatives of its own. It may have a rule for each mode."""

    def __init__(self, function: Callable[..., Any], nondiff_argnums: Sequence[int]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._nondiff_argnums = function, tuple(sorted(nondiff_argnums))
        self._fwd: Any = None
        self._bwd: Any = None
        self._jvp: Any = None

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """`fwd(*args)` gives the result and residuals, and `bwd(residuals, cotangent)` a tuple."""
        self._fwd, self._bwd = fwd, bwd

    def defjvp(self, rule: _Function) -> _Function:
        """`rule(primals, tangents)` gives the result and its tangent. It can be a decorator."""
        self._jvp = rule
        return rule

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the function."""
        return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """By name if it has taken that of its function."""
        path, module = getattr(self, "__qualname__", ""), sys.modules.get(self.__module__)
        found: Any = functools.reduce(
            lambda part, name: getattr(part, name, None), path.split("."), module
        )
        return path if found is self else super().__reduce_ex__(protocol)


def custom_vjp(function: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> Custom:
    """The function, with a `defvjp` by which to give it a rule for reverse mode.

    The arguments at `nondiff_argnums` are constant, and the rule gets them first.
    """
    _require_function(function, "custom_vjp")
    return Custom(function, nondiff_argnums)


def custom_jvp(function: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> Custom:
    """The function, with a `defjvp` by which to give it a rule. Reverse mode transposes that."""
    _require_function(function, "custom_jvp")
    return Custom(function, nondiff_argnums)


@intrinsic
def beside(primal: Any, other: Any, is_shared: bool = False) -> Any:
    """Stands for an array that an item differentiates by without a copy. It must only read it.

    `other` has its shape, and strides in proportion. `tr.jvp` takes that for its tangent, and a
    pullback adds to that and gives `None`. Other items may add to one that `is_shared`.
    """


@intrinsic
def without_guards(function: Callable[[], Any]) -> Any:
    """`function()`, whose pullbacks are quicker, and may give NaN where zero meets infinity.

    The products in its derivatives fuse with sums.
    """


@intrinsic
def varies(x: Any) -> Any:
    """In a rule, for a number or an array among the arguments: whether its derivative is wanted."""


@intrinsic
def undifferentiated(function: Any, *args: Any) -> Any:
    """`function(*args)` as a constant, with no rule applied to it."""


@intrinsic
def require_same(first: Any, again: Any) -> None:
    """Raise unless a function has given the same when a pullback ran it again."""


def applied(function: Any, primals: Any) -> Any:
    return function(*primals)


def pulled_back(function: Any, primals: Any, has_aux: Any, cotangent: Any, first: Any) -> Any:
    """A call of a pullback that Python has been given, in the kernel language."""
    found = vjp(function, *primals, has_aux=has_aux)
    gradients = found[1](cotangent)
    require_same(first, found[0])
    return gradients
