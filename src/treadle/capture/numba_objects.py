"""Finds the Python behind the objects that Numba's decorators make."""

import ast
import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.capture.source import NoSourceError, definition_of
from treadle.language import numba_objects


def _as_numpys(declared: Any) -> Any:
    """`numba.int32` and its kin are dtypes and conversions, as NumPy's are."""
    return np.dtype(getattr(declared, "dtype", declared).name).type


def _loops(signatures: list[str]) -> tuple[tuple[type, ...], ...]:
    return tuple(tuple(np.dtype(c).type for c in each.replace("->", "")) for each in signatures)


@functools.lru_cache(maxsize=256)
def _vectorized(ufunc: Any) -> Any:
    loops = _loops(ufunc.types) if ufunc._frozen else ()
    return numba_objects.Vectorized(ufunc._dispatcher.py_func, loops)


@functools.lru_cache(maxsize=256)
def _generalised(gufunc: Any) -> Any:
    builder = gufunc.gufunc_builder
    cores, count = (*builder.sin, *builder.sout), len(builder.sin)
    declared = [] if gufunc.is_dynamic else [each.args for each in builder._sigs]
    boxed = tuple(
        not names and (n >= count or any(hasattr(each[n], "ndim") for each in declared))
        for n, names in enumerate(cores)
    )
    loops = tuple(tuple(map(_as_numpys, each)) for each in declared)
    return numba_objects.Generalised(builder.py_func, loops, cores, count, boxed)


def _reach(function: Any, names: list[str]) -> tuple[tuple[int, int], ...]:
    """That of a stencil's subscripts, if all are literals."""
    with contextlib.suppress(NoSourceError, ValueError):
        keys = [
            np.atleast_1d(ast.literal_eval(node.slice)).tolist()
            for node in ast.walk(definition_of(function))
            if isinstance(node, ast.Subscript) and getattr(node.value, "id", "") in names
        ]
        return tuple((min(axis), max(axis)) for axis in zip(*keys, strict=True))
    return ()


@functools.lru_cache(maxsize=256)
def _stencil(stencil: Any) -> Any:
    function, options = stencil.kernel_ir.func_id.func, stencil.options
    names = stencil.kernel_ir.arg_names
    relative = [name for name in names if name not in options.get("standard_indexing", ())]
    reach = tuple(map(tuple, options.get("neighborhood") or _reach(function, relative)))
    is_relative = tuple(name in relative for name in names)
    return numba_objects.Stencil(function, reach, is_relative, options.get("cval"))


@functools.lru_cache(maxsize=256)
def _snapshot_class(declared: Any) -> Any:
    """Numba keeps the members of the class that it was given, but not that class."""
    members = {name: method.py_func for name, method in declared.jit_methods.items()}
    members |= {n: staticmethod(each.py_func) for n, each in declared.jit_static_methods.items()}
    members |= {name: property(each["get"].py_func) for name, each in declared.jit_props.items()}
    return type(declared.classname, (numba_objects.Snapshot,), members)


def _snapshot(instance: Any) -> Any:
    declared = instance._numba_type_
    made = object.__new__(_snapshot_class(declared))
    vars(made).update({name: getattr(instance, name) for name in declared.struct})
    return made


_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "Dispatcher": operator.attrgetter("py_func"),
    "CFunc": operator.attrgetter("_pyfunc"),
    "Number": _as_numpys,
    "Boolean": _as_numpys,
    "DUFunc": _vectorized,
    "GUFunc": _generalised,
    "StencilFunc": _stencil,
    "JitClassType": lambda cls: cls.__mro__[1],
    "Box": _snapshot,
}


def conversion_for(cls: type) -> Callable[[Any], Any] | None:
    ours = (base for base in cls.__mro__ if str(base.__module__).startswith(("numba.", "_box")))
    return next((_CONVERSIONS[b.__name__] for b in ours if b.__name__ in _CONVERSIONS), None)
