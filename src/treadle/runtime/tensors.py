"""What PyTorch's autograd and tracers need from code that reads and writes tensors behind them.

A tensor that they are following goes to `frameworks/`, and a store raises its version counter.
"""

import sys
from typing import Any

import numpy as np

from treadle.capture.arrays import DeviceArray

CUT = (
    "Here Treadle would cut it out of the graph. Pass it as an argument of a launch, a `tr.jit` "
    "function or a library's call, or use `.detach()`."
)


def is_tracing() -> bool:
    """Whether PyTorch is recording a graph to replay, which would leave out all that it misses."""
    torch = sys.modules["torch"]
    internal = torch._C
    if not (internal._len_torch_dispatch_stack() or internal._is_tracing()):
        return False
    keys = internal._TorchDispatchModeKey
    if internal._get_dispatch_mode(keys.PROXY) or internal._get_dispatch_mode(keys.FAKE):
        return True
    # `torch.jit.trace` keeps an autograd.Function whole. Only there are tangents switched off.
    in_function = not (internal._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
    return bool(internal._is_tracing() and not in_function)


def transformed(tensor: Any) -> str:
    """What a tensor is, if PyTorch is tracing or transforming the code around it."""
    if sys.modules["torch"]._C._functorch.is_functorch_wrapped_tensor(tensor):
        return "a tensor in a transform of `torch.func`"
    return "a tensor in a PyTorch trace" * is_tracing()


def differentiated(tensor: Any) -> str:
    """What a tensor is, if autograd is recording its derivatives now."""
    torch = sys.modules["torch"]
    forward = torch.autograd.forward_ad
    if forward._current_level >= 0 and forward.unpack_dual(tensor).tangent is not None:
        return "a tensor with a forward-mode tangent"
    return "a tensor that requires gradients" * bool(
        tensor.requires_grad and torch.is_grad_enabled()
    )


def is_followed(tensor: Any) -> bool:
    return bool(transformed(tensor) or differentiated(tensor))


def tensor_behind(view: Any) -> Any:
    """The tensor that `foreign.from_pytorch` viewed to give this array or its base, or None."""
    while isinstance(view, np.ndarray):
        view = view.base
    owner = getattr(view._memory if isinstance(view, DeviceArray) else view, "owner", None)
    return owner if isinstance(owner, getattr(sys.modules.get("torch"), "Tensor", ())) else None


def note_store(view: Any) -> None:
    """Let autograd know that an array changes, so that it trusts no copy that it has saved."""
    if "torch" in sys.modules and (tensor := tensor_behind(view)) is not None:
        sys.modules["torch"].autograd.graph.increment_version(tensor)
