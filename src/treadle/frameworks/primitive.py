"""An `Operator` in JAX: one primitive, with its rules for derivatives, batches and XLA."""

import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle.capture.arrays import ELEMENT_TYPES, Unusable
from treadle.frameworks import xla
from treadle.frameworks.calls import Call, Source
from treadle.frameworks.operators import Operator, Positions, Spec

jax: Any = importlib.import_module("jax")
core: Any = importlib.import_module("jax.extend.core")
ad: Any = importlib.import_module("jax.interpreters.ad")
batching: Any = importlib.import_module("jax.interpreters.batching")
mlir: Any = importlib.import_module("jax.interpreters.mlir")


class _Linear(NamedTuple):
    """Of a step that gives the tangents of another's `used` results."""

    operator: Operator
    wanted: Positions
    used: Positions


class _Step:
    """An operator, with the shapes and dtypes of its results once they are known."""

    def __init__(
        self, operator: Operator, results: Sequence[Any] | None, linear: _Linear | None = None
    ) -> None:
        self.operator, self.linear = operator, linear
        self.results = None if results is None else [Spec(x.shape, x.dtype) for x in results]

    def __repr__(self) -> str:
        return self.operator.name


def spec_of(array: Any) -> Spec | Unusable:
    if not isinstance(array.dtype, np.dtype) or array.dtype not in ELEMENT_TYPES:
        return Unusable(f"an array of {array.dtype}", "Convert it with `.astype`.")
    return Spec(tuple(array.shape), array.dtype)


def _is_inexact(array: Any) -> bool:
    return bool(jax.typeof(array).dtype.kind in "fc")


def _run(*arrays: Any, step: _Step) -> list[Any]:
    """Outside `jax.jit`, nothing needs compiling by XLA."""
    results = []
    for n, found in enumerate(step.operator(*map(jax.numpy.asarray, arrays))):
        is_borrowed = hasattr(found, "__dlpack__") and not isinstance(found, np.ndarray | jax.Array)
        if isinstance(found, int | float | complex):
            found = np.asarray(found)
        found = jax.numpy.from_dlpack(found) if is_borrowed else jax.numpy.asarray(found)
        if step.results is not None:
            found = found.reshape(step.results[n].shape).astype(step.results[n].dtype)
        results.append(found)
    return results


def _abstract(*arrays: Any, step: _Step) -> list[Any]:
    if step.results is None:
        with jax.ensure_compile_time_eval():
            specs = step.operator.shapes(*(Spec(tuple(x.shape), x.dtype) for x in arrays))
        step.results = [Spec(shape, jax.dtypes.canonicalize_dtype(dtype)) for shape, dtype in specs]
    return [jax.core.ShapedArray(*spec) for spec in step.results]


def _zero(array: Any) -> Any:
    return ad.Zero(jax.typeof(array).to_tangent_aval())


def _jvp(arrays: Sequence[Any], tangents: Sequence[Any], *, step: _Step) -> tuple[Any, Any]:
    results = _CALL.bind(*arrays, step=step)
    varies = (type(x) is not ad.Zero and _is_inexact(x) for x in tangents)
    wanted = tuple(n for n, chosen in enumerate(varies) if chosen)
    used = tuple(n for n, x in enumerate(results) if _is_inexact(x))
    found = [*map(_zero, results)]
    if wanted and used:
        linear = _Linear(step.operator, wanted, used)
        own = _Step(step.operator.jvp(wanted, used), [results[n] for n in used], linear)
        pushed = _CALL.bind(*arrays, *(tangents[n] for n in wanted), step=own)
        for n, tangent in zip(used, pushed, strict=True):
            found[n] = tangent
    return results, found


def _transpose(cotangents: Sequence[Any], *arrays: Any, step: _Step) -> list[Any]:
    count = len(arrays) - len(step.linear.wanted if step.linear else ())
    if step.linear is None or any(map(ad.is_undefined_primal, arrays[:count])):
        raise TypeError(f"`{step}` is not known to be linear, so use `jax.vjp` to transpose it")
    operator, wanted, used = step.linear
    given = {n: x for n, x in zip(used, cotangents, strict=True) if type(x) is not ad.Zero}
    places = [count + n for n, x in enumerate(arrays[count:]) if ad.is_undefined_primal(x)]
    found: list[Any] = [None] * len(arrays)
    if given:
        wanted = tuple(wanted[place - count] for place in places)
        own = _Step(operator.vjp(wanted, tuple(given)), [arrays[place].aval for place in places])
        pulled = _CALL.bind(*arrays[:count], *given.values(), step=own)
        for place, gradient in zip(places, pulled, strict=True):
            found[place] = gradient
    return found


def _batched(arrays: Sequence[Any], axes: Sequence[Any], *, step: _Step) -> tuple[Any, Any]:
    """One call for each item of the batch, in a loop of XLA's."""
    rows = {
        n: jax.numpy.moveaxis(arrays[n], axis, 0) for n, axis in enumerate(axes) if axis is not None
    }

    def one(row: dict[int, Any]) -> Any:
        return _CALL.bind(*(row.get(n, x) for n, x in enumerate(arrays)), step=step)

    results = jax.lax.map(one, rows)
    return results, [0] * len(results)


def _lowered(context: Any, *arrays: Any, step: _Step) -> Any:
    target = xla.Target(step.operator, context.avals_in, context.avals_out)
    context.module_context.add_keepalive(target)
    return jax.ffi.ffi_lowering(xla.registered(jax))(context, *arrays, key=np.int64(target.key))


_CALL = core.Primitive("treadle")
_CALL.multiple_results = True
_CALL.def_impl(_run)
_CALL.def_abstract_eval(_abstract)
ad.primitive_jvps[_CALL] = _jvp
ad.primitive_transposes[_CALL] = _transpose
batching.primitive_batchers[_CALL] = _batched
mlir.register_lowering(_CALL, _lowered)


def apply(operator: Operator, arrays: Sequence[Any]) -> Sequence[Any]:
    for refused in (spec for spec in map(spec_of, arrays) if isinstance(spec, Unusable)):
        raise TypeError(f"cannot compute with {refused.what}. {refused.remedy}")
    results: Sequence[Any] = _CALL.bind(*arrays, step=_Step(operator, None))
    return results


def join(call: Call) -> list[Any]:
    leaves, reached = call.skeleton.leaves, sorted(call.reached)
    # In Python, `t += dt` only rebinds an argument that is a number.
    for number in (n for n in call.stored if leaves[n].ndim or not call.is_argument(n)):
        raise ValueError(
            f"{call.name_of(number)} is read-only, as all of JAX's arrays are, but `{call.name}` "
            "stores to it. In a `tr.jit` function, store to a copy or a new array, and return that."
        )
    sources: list[Any] = [None if _is_traced(x) else x for x in leaves]
    for position, number in enumerate(reached):
        sources[number] = Source(position)
    call.take(sources)
    results = apply(call, [leaves[n] for n in reached])
    return [
        x.item() if n in call.whole_numbers and not _is_traced(x) else x
        for n, x in enumerate(results)
    ]


def _is_traced(array: Any) -> bool:
    return isinstance(array, jax.core.Tracer)
