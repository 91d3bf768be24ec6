"""Hands a call to the framework that is following one of its arrays.

Nothing comes here until the usual path has refused such an array, so other calls pay nothing.
"""

import sys
from collections.abc import Sequence
from typing import Any

from treadle.capture.arrays import Unusable
from treadle.driver.dispatcher import Dispatcher, Range
from treadle.driver.skeletons import Skeleton
from treadle.frameworks.calls import Call, Entry, LibraryCall
from treadle.frameworks.compiled_calls import CompiledCall
from treadle.frameworks.operators import Operator
from treadle.runtime import tensors


def is_followed(array: Any) -> bool:
    """Whether PyTorch or JAX is differentiating or tracing what is done with it."""
    if isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ())):
        return tensors.is_followed(array)
    return isinstance(array, getattr(sys.modules.get("jax.core"), "Tracer", ()))


def follows(root: Any) -> bool:
    """The same for any array within a value."""
    return any(map(is_followed, Skeleton(root).leaves))


def _framework(arrays: Sequence[Any]) -> Any:
    tensor = getattr(sys.modules.get("torch"), "Tensor", ())
    kinds = {isinstance(array, tensor) for array in arrays}
    if len(kinds) > 1:
        raise TypeError("a call that PyTorch or JAX is following cannot take the other's arrays")
    if True in kinds:
        from treadle.frameworks import pytorch

        return pytorch
    from treadle.frameworks import primitive

    return primitive


def apply(operator: Operator, arrays: Sequence[Any]) -> Sequence[Any]:
    """An operator's results for PyTorch's or JAX's arrays, as one step of that framework."""
    results: Sequence[Any] = _framework(arrays).apply(operator, arrays)
    return results


def _spec_of(array: Any) -> Any:
    spec = _framework([array]).spec_of(array)
    if isinstance(spec, Unusable):
        raise TypeError(f"cannot compute with {spec.what}. {spec.remedy}")
    return spec


def _joined(call: Call) -> Any:
    leaves = call.skeleton.leaves
    try:
        return call.finish(_framework([leaves[n] for n in call.reached]).join(call))
    finally:
        call.skeleton.release()


def library_call(entry: Entry) -> Any:
    result = _joined(call := (entry.kind or LibraryCall)(entry))
    return entry.out if call.stored else result


def launch(
    dispatcher: Dispatcher, over: Range, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> bool:
    """As `Dispatcher.launch`. It is False if the call reads no array that is being followed."""
    call = CompiledCall(dispatcher, over, args, kwargs, _spec_of)
    if not any(is_followed(call.skeleton.leaves[n]) for n in call.reached):
        return False
    for error in call.misplaced:
        raise error
    result = _joined(call)
    if dispatcher.options.is_function:
        over.stream.append(result)  # type: ignore[attr-defined]
    return True
