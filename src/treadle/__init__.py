"""Compiles plain Python and NumPy code for CPUs (threads and SIMD) and GPUs."""

import importlib as _importlib
from typing import TYPE_CHECKING

from treadle import wiring as _wiring  # noqa: F401
from treadle.capture import texts as _texts
from treadle.capture.adapters import adapt
from treadle.driver.kernel import Kernel, kernel
from treadle.driver.statistics import stats
from treadle.errors import CompileError, DeviceError
from treadle.language.atomics import (
    atomic_add,
    atomic_and,
    atomic_cas,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_swap,
    atomic_xor,
)
from treadle.language.groups import (
    barrier,
    group_index,
    group_max,
    group_min,
    group_scan,
    group_size,
    group_sum,
    local_index,
    private,
    shared,
    subgroup_all,
    subgroup_any,
    subgroup_ballot,
    subgroup_lane,
    subgroup_shuffle,
    subgroup_size,
)
from treadle.language.items import Const, extent, index, owned, prange, racy, unchecked
from treadle.language.overloads import inline_ptx, llvm_intrinsic, overload
from treadle.language.values import bitcast, popcount, unroll, vector
from treadle.runtime import dynamo as _dynamo
from treadle.runtime.cache import sources as _sources  # noqa: F401  It notes the time of this import.
from treadle.runtime.devices import devices, empty, full, synchronize, zeros

if TYPE_CHECKING:
    from treadle import cuda as cuda
    from treadle import interp as interp
    from treadle import ode as ode
    from treadle import random as random
    from treadle.backends.cuda.streams import Event, Stream
    from treadle.driver.jit import jit
    from treadle.language.derivatives import (
        custom_jvp,
        custom_vjp,
        grad,
        jacobian,
        jvp,
        stop_gradient,
        value_and_grad,
        vjp,
    )
    from treadle.runtime.array import Array
    from treadle.runtime.cache.bundles import load_bundle
    from treadle.runtime.transfer import to
    from treadle.tensor.notation.formula import Formula, compute, formula
    from treadle.tensor.operations.copying import copy_to
    from treadle.tensor.operations.elementwise import elementwise
    from treadle.tensor.operations.reduce import reduce
    from treadle.tensor.operations.scan import scan

_texts.watch_imports()

# These are imported on first use, to keep `import treadle` quick.
_LAZY = {
    "Array": "runtime.array",
    "Event": "backends.cuda.streams",
    "Formula": "tensor.notation.formula",
    "Stream": "backends.cuda.streams",
    "compute": "tensor.notation.formula",
    "copy_to": "tensor.operations.copying",
    "formula": "tensor.notation.formula",
    "jit": "driver.jit",
    "load_bundle": "runtime.cache.bundles",
    "elementwise": "tensor.operations.elementwise",
    "reduce": "tensor.operations.reduce",
    "scan": "tensor.operations.scan",
    "to": "runtime.transfer",
    **dict.fromkeys(("grad", "value_and_grad", "vjp", "jvp", "jacobian"), "language.derivatives"),
    **dict.fromkeys(("custom_jvp", "custom_vjp", "stop_gradient"), "language.derivatives"),
}

_LIBRARIES = ("cuda", "interp", "ode", "random")

__version__ = "0.2.0"

_dynamo.keep_out()

__all__ = [
    "Array",
    "CompileError",
    "Const",
    "DeviceError",
    "Event",
    "Formula",
    "Kernel",
    "Stream",
    "adapt",
    "atomic_add",
    "atomic_and",
    "atomic_cas",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_swap",
    "atomic_xor",
    "barrier",
    "bitcast",
    "compute",
    "copy_to",
    "custom_jvp",
    "custom_vjp",
    "devices",
    "elementwise",
    "empty",
    "extent",
    "formula",
    "full",
    "grad",
    "group_index",
    "group_max",
    "group_min",
    "group_scan",
    "group_size",
    "group_sum",
    "index",
    "inline_ptx",
    "jacobian",
    "jit",
    "jvp",
    "kernel",
    "llvm_intrinsic",
    "load_bundle",
    "local_index",
    "overload",
    "owned",
    "popcount",
    "prange",
    "private",
    "racy",
    "reduce",
    "scan",
    "shared",
    "stats",
    "stop_gradient",
    "subgroup_all",
    "subgroup_any",
    "subgroup_ballot",
    "subgroup_lane",
    "subgroup_shuffle",
    "subgroup_size",
    "synchronize",
    "to",
    "unchecked",
    "unroll",
    "value_and_grad",
    "vector",
    "vjp",
    "zeros",
]


def __dir__() -> list[str]:
    return sorted([*__all__, *_LIBRARIES, "__version__"])


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _LIBRARIES:
            return _importlib.import_module(f"treadle.{name}")
        if name not in _LAZY:
            raise AttributeError(f"module 'treadle' has no attribute {name!r}")
        globals()[name] = getattr(_importlib.import_module(f"treadle.{_LAZY[name]}"), name)
        return globals()[name]
