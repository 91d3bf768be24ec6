"""Where the arrays that stand for pandas's series differ from others: see `language/unlabelled.py`.

Only a kernel with the option `follows_scipy` has any.
"""

import numpy as np

from treadle.capture.reads import path_of
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.values import AbstractValue, Array, Partial, StaticObject


def attribute(context: Context, owner: AbstractValue, name: str) -> AbstractValue | None:
    """None if it is as for any array. What is computed from a series is one too, so any may be."""
    if name not in ("values", "iloc", "to_numpy", "std", "var"):
        return None
    if not any(read.step == "unlabelled" for read in context.recorder.reads):
        return None
    if name in ("std", "var"):
        context.fail(f"pandas and NumPy mean different things by `{name}`")
    return Partial(StaticObject(np.asarray), (owner,), {}) if name == "to_numpy" else owner


def require_writable(context: Context, array: Array) -> None:
    for read in array.origins:
        if read >= 0 and "unlabelled" in path_of(context.recorder.reads, read)[::2]:
            context.fail("cannot change a long list, or pandas's data, from outside the kernel")
