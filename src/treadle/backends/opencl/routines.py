"""Replaces float64 math functions with calls of Treadle's own, which need only its arithmetic."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.backends.opencl import mathematics
from treadle.capture.fingerprints import fingerprint
from treadle.capture.reads import Recorder
from treadle.compiler.frontend.entry import lower
from treadle.compiler.ir.functions import make_function, rewrite_callees
from treadle.compiler.ir.nodes import (
    Call,
    Check,
    Constant,
    Function,
    Kernel,
    Let,
    Region,
    Statement,
    Store,
)
from treadle.compiler.ir.operations import LIBRARY_FUNCTIONS
from treadle.compiler.ir.traversal import with_regions
from treadle.compiler.ir.types import FLOAT64
from treadle.compiler.job import Geometry, Job, Options, Target
from treadle.compiler.passes.dce import eliminate_dead_statements
from treadle.compiler.passes.integers.legalise import legalise_integers
from treadle.compiler.passes.simplify import simplify
from treadle.language.elementary.overrides import OVERRIDES

# These are exact, and `library/float64.cl` has them.
_IN_C = ("fmod", "remainder", "nextafter")


def with_routines(kernel: Kernel, target: Target) -> Kernel:
    def rewrite(own: Kernel) -> Kernel:
        return own._replace(region=_calling(own.region, target))

    return rewrite(rewrite_callees(kernel, rewrite))


def _calling(region: Region, target: Target) -> Region:
    def called(s: Statement) -> Statement:
        if isinstance(s, Let) and s.result.type is FLOAT64:
            base, exponent = s.arguments[0], s.arguments[-1]
            if s.operation == "pow" and isinstance(exponent, Constant) and not exponent.value % 0.5:
                return Call((s.result,), _routine("pow", target, exponent.value), (base,), s.at)
            if s.operation in LIBRARY_FUNCTIONS and s.operation not in _IN_C:
                return Call((s.result,), _routine(s.operation, target), s.arguments, s.at)
        return with_regions(s, lambda inner: _calling(inner, target))

    return Region([*map(called, region.body)], region.yields)


def _unchecked(region: Region) -> Region:
    body = [with_regions(s, _unchecked) for s in region.body if not isinstance(s, Check)]
    return Region(body, region.yields)


def _apply(out: Any, function: Callable[..., Any], numbers: Any, exponent: Any) -> None:
    out[()] = function(*numbers) if exponent is None else numbers[0] ** exponent


@functools.cache
def _routine(name: str, target: Target, exponent: float | None = None) -> Function:
    """It is lowered as a kernel that stores the result. No argument makes it raise.

    Given a power's `exponent`, the front end takes roots and squares, as for other devices.
    """
    function = OVERRIDES.get(f"{name}_float64") or getattr(mathematics, name)
    count = LIBRARY_FUNCTIONS[name] - (exponent is not None)
    roots = _apply, np.zeros(()), function, tuple(np.ones(count)), exponent
    constants = False, False, False, True
    first, *signature = map(fingerprint, roots, (False, *constants))
    job = Job(first, (*signature,), constants, Geometry(1, True, None), target, Options())
    names = ["_apply", "out", "function", "numbers", "exponent"]
    overrides = {} if exponent is None else {"pow_float64": function}
    lowered = lower(job, Recorder(roots, set()), names, overrides)
    kernel = simplify(legalise_integers(lowered.kernel, lowered.sites))
    *body, store = eliminate_dead_statements(
        kernel._replace(region=_unchecked(kernel.region))
    ).region.body
    assert isinstance(store, Store)
    numbers = sorted(
        (p for p in kernel.parameters if p.value.type is FLOAT64), key=lambda p: p.slot
    )
    region = _calling(Region(body, (store.value,)), target)
    return make_function(name, tuple(number.value for number in numbers), region, store.at)
