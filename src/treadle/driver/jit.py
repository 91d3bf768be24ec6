"""`tr.jit`, which compiles a whole function."""

import functools
import operator
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, overload

from treadle.compiler.job import Options
from treadle.driver.dispatcher import Compilation, Dispatcher, Range, _Call, no_stub
from treadle.driver.kernel import options_from
from treadle.driver.wrappers import Wrapper
from treadle.hooks import DERIVATIVES
from treadle.language.derivatives import Custom, Gradient, Jacobian
from treadle.language.intrinsic import Jitted
from treadle.runtime import lending
from treadle.runtime.devices import require_device_name

P = ParamSpec("P")
R = TypeVar("R")


class _FunctionDispatcher(Dispatcher):
    """In place of a stream, a call has an empty list, which then ends with any result."""

    def _run_in_python(self, over: Range, call: _Call) -> None:
        __tracebackhide__ = True
        found: Any = over.stream
        request = call.request
        lenders = lending.lenders_in(request.roots[1:])
        if self._interpreted:
            from treadle.debug.functions import interpret

            found.append(interpret(self.function, request.roots[1:], self.options.device))
        else:
            program, values = self._resolve(over, call)
            used = [values[read] for read in program.interface.arrays]
            is_lent = not lenders or (program.stub_lends and lending.are_among(lenders, used))
            # Not at the second call, which is the one that people time.
            if is_lent and over.inline_cache.miss() and over.inline_cache.misses > 2:
                self._stub(over, call, program)
            program.launch(values, (), found, request.names)
        if lenders and found:
            found.append(lending.as_lent(found[-1], lenders))


class Function(Wrapper, Jitted, Generic[P, R]):
    """A function that runs compiled, where its arrays are."""

    __wrapped__: Callable[P, R]
    _dispatching = _FunctionDispatcher

    def __init__(self, function: Callable[P, R], options: Options) -> None:
        is_derived = isinstance(function, Gradient | Jacobian | Custom | functools.partial)
        self._derived = function if is_derived else None
        plain = DERIVATIVES.load().as_function(function) if is_derived else function
        self._wrap(plain, options, "tr.jit", "Give options by keyword.")
        self._stubs = self._dispatcher.inline_cache(None)
        self._entry: Callable[..., Any] = self._dispatch
        self._entered: object = no_stub

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
            """Run it. On a GPU this may return before its arrays are finished."""

    else:  # A method's frame would take as long as all the rest of a small call.
        __call__ = property(operator.attrgetter("_entry"))

    def _dispatch(self, /, *args: Any, **kwargs: Any) -> Any:
        """A call that the latest stub has not served."""
        __tracebackhide__ = True
        found: list[Any] = []
        self._dispatcher.launch(Range(self._stubs, (), None, found), args, kwargs)
        if (stub := self._stubs.first) is not self._entered and stub is not no_stub:
            from treadle.runtime.stubs.assembler import as_function

            self._entered = stub
            self._entry = as_function(stub, self._dispatcher.function, self._dispatch)
        return found[-1] if found else None

    def _become(self, new: Wrapper) -> None:
        super()._become(new)
        self._entry, self._entered = self._dispatch, no_stub

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._derived is None:
            return super().__reduce__()
        return Function, (self._derived, self._dispatcher.options)

    def __repr__(self) -> str:
        return f"<treadle function {self.__qualname__}>"

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """It is a method, as any function is."""
        return self if instance is None else types.MethodType(self, instance)

    def compile_for(self, target: str, /, *args: P.args, **kwargs: P.kwargs) -> Compilation:
        """As for a kernel: compile for any target, without running."""
        return self._dispatcher.compile_for(target, Range(self._stubs, ()), args, kwargs)


@overload
def jit(
    function: Callable[P, R],
    /,
    *,
    device: str | None = ...,
    checks: bool = ...,
    fastmath: bool = ...,
    fma: bool | None = ...,
    max_registers: int | None = ...,
    launch_bounds: int | tuple[int, int] | None = ...,
) -> Function[P, R]: ...
@overload
def jit(
    *,
    device: str | None = ...,
    checks: bool = ...,
    fastmath: bool = ...,
    fma: bool | None = ...,
    max_registers: int | None = ...,
    launch_bounds: int | tuple[int, int] | None = ...,
) -> Callable[[Callable[P, R]], Function[P, R]]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    device: str | None = None,
    checks: bool = True,
    fastmath: bool = False,
    fma: bool | None = None,
    max_registers: int | None = None,
    launch_bounds: int | tuple[int, int] | None = None,
) -> Any:
    """Compile a function of NumPy code and loops, at its first call for each argument type.

    Its array expressions are fused, and run on all the cores or on the GPU that its arrays are on.
    If it is given no array, it runs on `device`. The other options are those of `tr.kernel`.
    """
    if device is not None:
        require_device_name(device)
    options = options_from(checks, fastmath, fma, max_registers, launch_bounds)
    options = options._replace(is_function=True, device=device)
    if function is None:
        return functools.partial(Function, options=options)
    return Function(function, options)
