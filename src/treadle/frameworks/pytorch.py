"""An `Operator` in PyTorch: the one operator `treadle::call`, under one `autograd.Function`."""

import contextvars
import importlib
import itertools
import uuid
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from treadle.capture.arrays import Unusable
from treadle.frameworks.calls import Call, Source
from treadle.frameworks.operators import Operator, Spec, UntraceableError
from treadle.runtime import aliasing, foreign, layouts, tensors

torch: Any = importlib.import_module("torch")

# Set while `torch.compile` could run a call outside its graph instead.
MAY_BREAK = contextvars.ContextVar("may break", default=False)

# A graph names a step by a key that means nothing in another process, nor in its caches.
_PROCESS, _SERIALS = uuid.uuid4().hex[:12], itertools.count()
_STEPS: weakref.WeakValueDictionary[str, "_Step"] = weakref.WeakValueDictionary()
_TRACED: list["_Step"] = []  # A graph may be run at any time.


class _Step:
    """An operator, with the shapes and dtypes of its results if they are known."""

    def __init__(self, operator: Operator, results: Sequence[tuple[Any, Any]] | None) -> None:
        self.operator, self.results, self.records = operator, results, torch.is_grad_enabled()
        self.key = f"{operator.name}, {_PROCESS}-{next(_SERIALS)}"
        _STEPS[self.key] = self
        if _is_tracing():
            _TRACED.append(self)


def _is_tracing() -> bool:
    return tensors.is_tracing() or torch.compiler.is_compiling()


def _step(key: str) -> _Step:
    if (step := _STEPS.get(key)) is None:
        raise RuntimeError(
            f"a graph that calls Treadle runs only in the process that traced it ({key})"
        )
    return step


def spec_of(tensor: Any) -> Spec | Unusable:
    dtype = foreign.pytorch_dtypes().get(tensor.dtype)
    if dtype is None:
        return Unusable(f"a tensor of {tensor.dtype}", "Convert it with `.float()`.")
    return Spec(tuple(map(int, tensor.shape)), dtype)


def _specs(arrays: Sequence[Any]) -> list[Spec]:
    specs = [*map(spec_of, arrays)]
    for refused in (spec for spec in specs if isinstance(spec, Unusable)):
        raise TypeError(f"cannot compute with {refused.what}. {refused.remedy}")
    return specs  # type: ignore[return-value]


def _device_of(arrays: Sequence[Any]) -> Any:
    return next((x.device for x in arrays if not x.is_cpu), arrays[0].device)


def _as_tensor(result: Any, device: Any) -> Any:
    if isinstance(result, np.ndarray) and not (
        result.flags.c_contiguous and result.flags.writeable
    ):
        result = result.copy()
    if isinstance(result, np.ndarray | np.generic | int | float | complex):
        return torch.from_numpy(np.asarray(result)).to(device)
    return result if isinstance(result, torch.Tensor) else torch.from_dlpack(result)


def _run(key: str, arrays: Sequence[Any]) -> list[Any]:
    step, device = _step(key), _device_of(arrays)
    given = [x.detach().resolve_conj().resolve_neg() for x in arrays]
    given = [x if x.ndim else x.to(device) for x in given]  # As in PyTorch, a number goes anywhere.
    # A tensor that is reached in some other way, and needs a gradient, is then still refused.
    with torch.set_grad_enabled(step.records):
        results = [_as_tensor(x, device) for x in step.operator(*given)]
    for n, (shape, dtype) in enumerate(step.results or ()):
        if results[n].shape != shape and (shape or results[n].shape != (1,)):
            raise ValueError(
                f"a result of `{step.operator.name}` has the shape {tuple(results[n].shape)}, and "
                f"it was traced with {tuple(shape)}: its shape depends on the data"
            )
        results[n] = results[n].reshape(shape).to(dtype)
    spans = [_span(x) for x in given]
    for n, result in enumerate(results):  # An operator's results share no memory.
        low, high = _span(result)
        is_shared = any(low < end and start < high for start, end in spans)
        if is_shared or result.storage_offset() or not result.is_contiguous():
            result = result.clone(memory_format=torch.contiguous_format)
        results[n] = result.detach()
        spans.append(_span(result))
    return results


def _span(tensor: Any) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def _run_on_fakes(key: str, arrays: Sequence[Any]) -> list[Any]:
    step, device = _step(key), _device_of(arrays)
    if step.results is None:
        specs = step.operator.shapes(*_specs(arrays))
        step.results = [(shape, getattr(torch, dtype.name)) for shape, dtype in specs]
    return [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in step.results]


def _run_under_autograd(key: str, arrays: Sequence[Any]) -> Any:
    """A traced graph has the operator alone."""
    if any(map(tensors.differentiated, arrays)):
        return [*_Node.apply(_step(key), *arrays)]
    with torch._C._AutoDispatchBelowAutograd():
        return torch.ops.treadle.call.default(key, arrays)


def _run_batched(key: str, arrays: Sequence[Any]) -> list[Any]:
    """Under the older `vmap`, which `is_grads_batched` and `vectorize=True` use."""
    for level in range(1, 64):  # A GPU's backward pass runs on a thread that does not know it.
        stacks = [torch._remove_batch_dim(x, level, 1, 0) for x in arrays]
        if not any(map(torch._C._functorch.is_legacy_batchedtensor, stacks)):
            break
    else:
        raise RuntimeError("this `vmap` cannot be nested around Treadle: use `torch.func.vmap`")
    rows = [
        torch.ops.treadle.call.default(key, [x[n % len(x)] for x in stacks])
        for n in range(max(map(len, stacks)))
    ]
    return [torch._add_batch_dim(torch.stack(each), 0, level) for each in zip(*rows, strict=True)]


_LIBRARY = torch.library.Library("treadle", "DEF")
_LIBRARY.define("call(str step, Tensor[] arrays) -> Tensor[]")
_LIBRARY.impl("call", _run, "CompositeExplicitAutograd")
_LIBRARY.impl("call", _run_under_autograd, "Autograd")
_LIBRARY.impl("call", _run_batched, "Batched")
torch.library.register_fake("treadle::call", _run_on_fakes, lib=_LIBRARY)


def _is_inexact(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def _conjugate(tensor: Any) -> Any:
    """PyTorch's gradient is the conjugate of JAX's, which `tr.vjp` follows."""
    return tensor.conj().resolve_conj() if tensor.is_complex() else tensor


def _scattered(count: int, positions: Sequence[int], values: Sequence[Any]) -> list[Any]:
    return [*map(dict(zip(positions, values, strict=True)).get, range(count))]


class _Node(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(step: _Step, *arrays: Any) -> tuple[Any, ...]:
        with torch._C._AutoDispatchBelowAutograd():
            return tuple(torch.ops.treadle.call.default(step.key, arrays))

    @staticmethod
    def setup_context(context: Any, inputs: Any, results: Any) -> None:
        context.step, *arrays = inputs
        context.results = [(x.shape, x.dtype) for x in results]
        context.inexact = tuple(n for n, x in enumerate(results) if _is_inexact(x))
        context.mark_non_differentiable(*(x for x in results if not _is_inexact(x)))
        context.set_materialize_grads(False)
        context.save_for_backward(*arrays)
        context.save_for_forward(*arrays)

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        arrays = context.saved_tensors
        wanted = tuple(n for n, needed in enumerate(context.needs_input_grad[1:]) if needed)
        used = tuple(n for n in context.inexact if cotangents[n] is not None)
        if not used:
            return (None,) * (1 + len(arrays))
        results = [(arrays[n].shape, arrays[n].dtype) for n in wanted]
        step = _Step(context.step.operator.vjp(wanted, used), results)
        gradients = _Node.apply(step, *arrays, *(_conjugate(cotangents[n]) for n in used))
        gradients = [
            _conjugate(x).to(arrays[n].device) for n, x in zip(wanted, gradients, strict=True)
        ]
        return None, *_scattered(len(arrays), wanted, gradients)

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        arrays, used = context.saved_tensors, context.inexact
        wanted = tuple(n for n, x in enumerate(tangents) if x is not None and _is_inexact(x))
        results = [context.results[n] for n in used]
        if wanted and used:
            step = _Step(context.step.operator.jvp(wanted, used), results)
            found = _Node.apply(step, *arrays, *(tangents[n] for n in wanted))
        else:
            found = [arrays[0].new_zeros(shape, dtype=dtype) for shape, dtype in results]
        return tuple(_scattered(len(context.results), used, found))

    @staticmethod
    def vmap(info: Any, axes: Any, step: _Step, *arrays: Any) -> tuple[Any, Any]:
        """One call for each item of the batch."""
        pairs = [*zip(arrays, axes[1:], strict=True)]
        rows = [
            _Node.apply(step, *(x if axis is None else x.select(axis, n) for x, axis in pairs))
            for n in range(info.batch_size)
        ]
        results = tuple(map(torch.stack, zip(*rows, strict=True)))
        return results, (0,) * len(results)


def apply(operator: Operator, arrays: Sequence[Any]) -> Sequence[Any]:
    _specs(arrays)
    step = _Step(operator, None)
    if tensors.is_tracing() and not torch._C._is_tracing():
        # Code that runs here, to find the shapes, is no part of the trace.
        specs = _specs(arrays)
        with torch.utils._python_dispatch._disable_current_modes():
            if MAY_BREAK.get() and isinstance(operator, Call) and operator.needs_the_data(specs):
                raise UntraceableError(f"only a run can show what `{operator.name}` does")
            found = operator.shapes(*specs)
        step.results = [(shape, getattr(torch, dtype.name)) for shape, dtype in found]
    results: Sequence[Any] = _Node.apply(step, *arrays)
    return results


def join(call: Call) -> list[Any]:
    """Run a call, and copy what it has stored into the caller's tensors."""
    leaves, reached = call.skeleton.leaves, sorted(call.reached)
    sources: list[Any] = [None if tensors.is_followed(x) else x for x in leaves]
    targets: list[Any] = []
    for group in _groups(call, reached):
        whole, layouts_within = _spanning([leaves[n] for n in group])
        for n, layout in zip(group, layouts_within, strict=True):
            sources[n] = Source(len(targets), layout)
        targets.append(whole)
    call.take(sources)
    results = [*apply(call, _kept(call, targets) if call.written else targets)]
    count = len(results) - len(call.written)
    for position, new in zip(call.written, results[count:], strict=True):
        targets[position].copy_(new)
    return [
        x.item() if n in call.whole_numbers and not tensors.is_followed(x) else x
        for n, x in enumerate(results)
    ]


def _kept(call: Call, arrays: Sequence[Any]) -> list[Any]:
    """Copies of the tensors that this call overwrites, or that the next step of a loop may.

    Those are all but the parameters, and constants that are larger than anything that varies.
    """
    if not (torch.is_grad_enabled() and any(x.requires_grad for x in arrays)):
        return [x.clone() if n in call.written else x for n, x in enumerate(arrays)]
    most = max(x.numel() for n, x in enumerate(arrays) if x.requires_grad or n in call.written)
    return [
        x.clone()
        if n in call.written or (x.numel() <= most and not (x.requires_grad and x.is_leaf))
        else x
        for n, x in enumerate(arrays)
    ]


def _root_of(tensor: Any) -> Any:
    return tensor if tensor._base is None else tensor._base


def _groups(call: Call, reached: Sequence[int]) -> list[list[int]]:
    """Views that share elements stay together, if the call may see its own stores through them."""
    leaves = call.skeleton.leaves
    families: dict[int, list[int]] = {}
    for n in reached if call.is_users and call.stored else ():
        families.setdefault(id(_root_of(leaves[n])), []).append(n)
    groups = []
    for family in families.values():
        if len(family) > 1 and not call.stored.isdisjoint(family):
            views = [_layout_of(leaves[n]) for n in family]
            numbers = {id(view): n for view, n in zip(views, family, strict=True)}
            for shared in aliasing.sharing_elements(views):
                members = sorted(numbers[id(x)] for x in shared)
                groups += [members] * (not call.stored.isdisjoint(members))
    grouped = {n for group in groups for n in group}
    return groups + [[n] for n in reached if n not in grouped]


def _layout_of(tensor: Any) -> Any:
    (spec,) = _specs([tensor])
    size = spec.dtype.itemsize
    start = layouts.ORIGIN + size * int(tensor.storage_offset())
    strides = tuple(size * int(stride) for stride in tensor.stride())
    return layouts.array_at(start, spec.dtype, spec.shape, strides).view(layouts.Layout)


def _spanning(views: Sequence[Any]) -> tuple[Any, list[Any]]:
    """One tensor that holds them all, and the layout of each within it."""
    if len(views) == 1:
        return views[0], [None]
    root = _root_of(views[0])
    if any(view.dtype != root.dtype for view in views):
        raise TypeError(
            "a call that stores to views of two dtypes has no gradient. Pass a `.clone()`."
        )
    places = [
        (int(x.storage_offset()), tuple(map(int, x.shape)), tuple(map(int, x.stride())))
        for x in views
    ]
    if places.count(places[0]) == len(places):
        return views[0], [None] * len(views)
    low = min(start for start, _, _ in places)
    high = max(start + sum(np.subtract(shape, 1) * steps) for start, shape, steps in places)
    whole = root.as_strided((int(high) + 1 - low,), (1,), low)
    return whole, [(start - low, shape, steps) for start, shape, steps in places]
