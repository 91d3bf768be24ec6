"""What to suggest when a kernel reaches for something that NumPy and Numba users are used to."""

import types

from treadle.compiler.frontend.values import (
    AbstractValue,
    Array,
    StaticObject,
    Tuple,
    Vector,
    is_none,
)

_RANDOM = (
    "Draw random numbers from `rng = tr.random.Generator(seed, tr.index())`, as in "
    "`x = rng.random()`."
)
_LOOPS = "Write nested `for` loops over ranges."
_FOR_NUMBA = {
    **{"grid": "tr.index()", "gridsize": "tr.extent()", "syncthreads": "tr.barrier()"},
    **{"threadIdx": "tr.local_index()", "blockIdx": "tr.group_index()"},
    **{"blockDim": "tr.group_size()", "gridDim": "tr.extent()", "atomic": "array[index] += x"},
    **{"shared": "tr.shared(shape, dtype)", "local": "tr.private(shape, dtype)"},
    "get_thread_id": "total[k] += x",
    "vectorize": "np.vectorize",
}
_BY_PACKAGE = {
    **dict.fromkeys(("random", "_random", "numpy.random"), _RANDOM),
    "itertools": _LOOPS,
    "numpy.ma": "In place of a masked array, use `np.where` or a subscript with a mask.",
    "scipy.stats": "docs/api.md lists the distributions. For random numbers, use a generator.",
    "treadle.driver": "Move the shared code to a plain function, which both kernels can call.",
}
_BY_NAME = {
    "eigvals": "For a symmetric or Hermitian matrix, use `np.linalg.eigvalsh`.",
    "eig": "For a symmetric or Hermitian matrix, use `np.linalg.eigh`.",
}


def _by_origin(value: object) -> str:
    """A bound method goes by its owner's class."""
    if isinstance(value, types.BuiltinMethodType | types.MethodType):
        value = value.__self__
    named = value.__name__ if isinstance(value, types.ModuleType) else None
    module = f"{named or getattr(value, '__module__', None) or type(value).__module__}."
    return next((text for name, text in _BY_PACKAGE.items() if module.startswith(f"{name}.")), "")


def is_numbas(value: object) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] in ("numba", "numba_cuda")


def for_numba(name: str) -> str:
    """For one of Numba's intrinsics."""
    return f"Use `{_FOR_NUMBA[name]}`." if name in _FOR_NUMBA else "See docs/coming-from.md."


def for_callee(function: object) -> str:
    """For a function or a class that a kernel cannot call."""
    return (
        _by_origin(function)
        or _BY_NAME.get(getattr(function, "__name__", ""))
        or "A kernel can call plain Python functions, `math`, and most of NumPy."
    )


def _is_generator(aval: AbstractValue) -> bool:
    cls = aval.cls if isinstance(aval, Tuple) else None
    return cls is not None and cls.value.__module__ == "treadle.random"


def for_attribute(owner: AbstractValue, name: str) -> str:
    """For an attribute that a kernel cannot find."""
    if _is_generator(owner):
        return (
            "Its methods are `uniform`, `normal`, `integer` and `block`. `Generator` has NumPy's."
        )
    if isinstance(owner, Array):
        return "In a kernel, arrays have shape, ndim, size, dtype, itemsize, T and a few methods."
    if isinstance(owner, StaticObject) and is_numbas(owner.value):
        return for_numba(getattr(owner.value, "__name__", ""))
    if isinstance(owner, StaticObject):
        return _by_origin(owner.value)
    return ""


def for_number(aval: AbstractValue) -> str:
    """For something else where a number is needed."""
    if isinstance(aval, Array | Vector):
        return "Index it to get one element."
    if _is_generator(aval) or any(map(_is_generator, aval.children())):
        return "A Philox returns its next state too: write `x, rng = rng.uniform()`."
    return ""


def for_assignment(owner: AbstractValue, name: str) -> tuple[str, str]:
    """Why `owner.name = ...` is refused, and what to do, for what was not made in the kernel."""
    cause = f"cannot assign to the field `{name}` of {owner.describe()}"
    if isinstance(owner, Tuple) and owner.cls:
        return cause, f"Make a new one with `._replace({name}=...)`."
    if not isinstance(owner, StaticObject) or is_none(owner):
        return cause, ""
    if type(owner.value).__module__ == "treadle.random":
        return (
            f"cannot draw from {owner.describe()}: all items would get the same numbers",
            "Pass the seed, and make `rng = Generator(seed, tr.index())` in the kernel.",
        )
    return (
        f"{cause}, which was made outside the kernel: all items share it",
        "Change a `copy.copy(...)` of it, or keep what changes in an array.",
    )
