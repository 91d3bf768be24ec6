"""Compiles plain Python functions into kernels for CPUs (threads and SIMD) and NVIDIA GPUs."""

from treadle.capture.adapters import adapt
from treadle.dispatch.kernel import Kernel, kernel
from treadle.dispatch.statistics import stats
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
from treadle.language.items import Const, extent, index, unchecked
from treadle.language.overloads import inline_ptx, llvm_intrinsic, overload
from treadle.language.values import bitcast, popcount, unroll, vector
from treadle.runtime.cuda.array import Array
from treadle.runtime.devices import devices, empty, full, synchronize, zeros
from treadle.runtime.transfer import to

__version__ = "0.1.0"

__all__ = [
    "Array",
    "CompileError",
    "Const",
    "DeviceError",
    "Kernel",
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
    "devices",
    "empty",
    "extent",
    "full",
    "group_index",
    "group_max",
    "group_min",
    "group_scan",
    "group_size",
    "group_sum",
    "index",
    "inline_ptx",
    "kernel",
    "llvm_intrinsic",
    "local_index",
    "overload",
    "popcount",
    "private",
    "shared",
    "stats",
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
    "vector",
    "zeros",
]
