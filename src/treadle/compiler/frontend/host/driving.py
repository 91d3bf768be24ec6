"""What a `tr.jit` function can call beyond the kernel language and NumPy's functions of arrays.

Treadle's own functions go by their names, since they lie in layers above the compiler.
"""

import functools
import random
import sys
import types
import warnings
from collections.abc import Sequence

import numpy as np

from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.registry import Handler
from treadle.compiler.frontend.values import AbstractValue, Compound, Method, Partial, StaticObject

_KERNELS = "treadle.driver.kernel"
_GENERATORS = ("Generator", "RandomState", "Random")
_LEVELS = ("debug", "info", "warning", "error", "critical")
HANDLES = (*_GENERATORS, "seed")  # the kinds of `Compound` that `handles.py` makes


def _is_generator(value: object) -> bool:
    """Not one of a subclass, which may draw in its own way."""
    numpys = sys.modules.get("numpy.random")
    classes = (numpys.Generator, numpys.RandomState) if numpys else ()
    return type(value) in (random.Random, *classes)


def handler_for(
    context: Context, function: StaticObject, arguments: Sequence[AbstractValue]
) -> Handler | None:
    value = function.value
    module, name = str(getattr(value, "__module__", "")), getattr(value, "__qualname__", "")
    if context.host and module == _KERNELS and name in ("Kernel.over", "Launch.__call__"):
        from treadle.compiler.frontend.host import kernels

        if not context.on_host:
            context.fail(
                "a kernel cannot be launched from a parallel loop",
                "Move the shared code to a plain function, which both can call.",
            )
        return kernels.over if name == "Kernel.over" else kernels.call
    if module.startswith(("treadle.tensor.", "treadle.interp.", "treadle.runtime.devices")):
        from treadle.compiler.frontend.host import operations

        return operations.handler_for(context, function, name)
    if value is warnings.warn and context.on_host:
        from treadle.compiler.frontend.host import requests

        return requests.warn
    is_logging = module == "logging" and name.rpartition(".")[2] in _LEVELS
    is_assertion = module.startswith("numpy.testing.") and name.startswith("assert_")
    if context.host and (is_logging or (is_assertion and not context.job.is_offloaded)):
        from treadle.compiler.frontend.host import requests

        context.prefer_order()
        return functools.partial(requests.for_effect, function) if context.on_host else None
    if context.on_host and module == "treadle.ode.solvers" and name in ("solve", "solve_sde"):
        from treadle.compiler.frontend.host import solves

        return functools.partial(solves.call, function)
    if module == "treadle.ode.events" and name.endswith("__post_init__"):
        return lambda context, event: StaticObject(None)  # The solve checks it, in Python.
    is_bound = isinstance(value, types.BuiltinMethodType) and _is_generator(value.__self__)
    if context.host and (is_bound or module == "random" or module.startswith("numpy.random")):
        return _drawing(function, is_bound, arguments)
    return None


def _drawing(
    function: StaticObject, is_bound: bool, given: Sequence[AbstractValue]
) -> Handler | None:
    from treadle.compiler.frontend.host import draws, handles

    name, numpys = function.value.__name__, np.random
    method = StaticObject(name)
    if name in handles.MADE:
        return lambda context, *rest, **named: handles.make(context, name, *rest, **named)
    if given and _is_generator(getattr(given[0], "value", None)) and not is_bound:
        return lambda context, rng, *rest, **named: draws.call(context, rng, method, *rest, **named)
    if is_bound or function.value in (numpys.seed, numpys.ranf, numpys.sample):
        owner = function if is_bound else StaticObject(numpys.mtrand._rand)
        return lambda context, *rest, **named: draws.call(context, owner, method, *rest, **named)
    return None


def attribute(owner: AbstractValue, name: str) -> AbstractValue | None:
    """A method of a random generator, or `over` of a kernel that is a method."""
    value = getattr(owner, "value", None)
    if _is_generator(value) or (isinstance(owner, Compound) and owner.kind in _GENERATORS):
        from treadle.compiler.frontend.host import draws

        return Partial(Method(draws.call), (owner, StaticObject(name)), {})
    if isinstance(owner, Partial) and name == "over" and is_kernel(owner.function):
        from treadle.compiler.frontend.host import kernels

        return Partial(Method(kernels.over_method), (owner,), {})
    return None


def is_kernel(aval: AbstractValue) -> bool:
    return isinstance(aval, StaticObject) and type(aval.value).__module__ == _KERNELS
