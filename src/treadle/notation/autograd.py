"""Makes a formula on PyTorch tensors a node of autograd's graph. Only then is this imported."""

import copy
import functools
import importlib
from collections.abc import Mapping
from typing import Any

from treadle.notation.gradients import adjoint_array
from treadle.runtime.transfer import arrays_in

torch: Any = importlib.import_module("torch")


def tracked(formula: Any, output: str, arguments: Mapping[str, Any]) -> Any:
    """Call a formula, some of whose tensors need gradients."""
    passed = arguments.get(output)
    if passed is not None and not isinstance(passed, torch.Tensor):
        raise TypeError(f"`{output}` must be a tensor, since the result needs gradients")
    tensors, others = {}, {}
    for name, value in arguments.items():
        if isinstance(value, torch.Tensor):
            # What the backward pass reads must survive the store into the output.
            shares = passed is not None and _storage(value) == _storage(passed)
            tensors[name] = value.clone() if shares else value
        else:
            others[name] = value
            if (array := _tensor_within(name, value)) is not None:
                tensors[name] = array
    result = _function().apply((formula, output, [*tensors], others), *tensors.values())
    return result if passed is None else passed.copy_(result)


def _storage(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _tensor_within(name: str, function: Any) -> Any:
    """The tensor that a callable gives gradients for. Any other that needs them is an error."""
    own = adjoint_array(function)
    for array, _ in arrays_in(function):
        if getattr(array, "requires_grad", False) and array is not own:
            raise TypeError(
                f"`{name}` holds a tensor that needs gradients, but has no adjoint for it. Give it "
                "`adjoint_of` and `add_adjoint`, pass the tensor by name, or detach it."
            )
    return own if isinstance(own, torch.Tensor) else None


def _forward(context: Any, call: Any, *tensors: Any) -> Any:
    formula, output, names, others = call
    arguments = dict(zip(names, tensors, strict=True)) | others
    context.call = call
    context.save_for_backward(*tensors)
    if output in arguments:
        arguments[output] = arguments[output].clone()
    return formula(**arguments)


def _backward(context: Any, cotangent: Any) -> tuple[Any, ...]:
    formula, _, names, others = context.call
    saved = dict(zip(names, context.saved_tensors, strict=True))
    arguments = saved | others
    for name in set(saved) & set(others):
        if adjoint_array(others[name]) is not saved[name]:  # Its attribute was rebound since.
            arguments[name] = copy.copy(others[name])
            object.__setattr__(arguments[name], others[name].adjoint_of, saved[name])
    needed = zip(names, context.needs_input_grad[1:], strict=True)
    gradients = formula.vjp(cotangent, [name for name, need in needed if need], **arguments)
    return None, *map(gradients.get, names)


@functools.cache
def _function() -> Any:
    backward = torch.autograd.function.once_differentiable(_backward)
    methods = {"forward": staticmethod(_forward), "backward": staticmethod(backward)}
    return type("Formula", (torch.autograd.Function,), methods)
