"""What low layers need from high ones. They may not import those, so `wiring.py` hands it down."""

import functools
from collections.abc import Callable
from typing import Any


class Hook:
    """`load()` gives a module, which is imported the first time."""

    load: Callable[[], Any]

    def provide(self, load: Callable[[], Any]) -> None:
        self.load = functools.cache(load)


# The kernels behind the methods of `tr.Array`.
ARRAY_OPERATORS, ARRAY_REDUCTIONS, ARRAY_ASSIGNMENT = Hook(), Hook(), Hook()
# An accelerator's versions of NumPy's heavy routines.
ARRAY_LIBRARIES = Hook()
# The types of the results of formulas and operations.
RESULT_FORMS = Hook()
# Formulas and operations as code that the compiler can differentiate.
COMPILED_FORMULAS, COMPILED_OPERATIONS = Hook(), Hook()
# The compiled functions behind `tr.grad` and its kin, when Python calls them.
DERIVATIVES = Hook()
# What serves compiled code that calls `ode.solve`.
SOLVES = Hook()
# Views of other libraries' arrays.
FOREIGN_ARRAYS = Hook()
# What kernels see in place of SciPy's interpolators.
SCIPY_INTERPOLATORS, SCIPY_SPLINES, SCIPY_BUILDERS = Hook(), Hook(), Hook()
# Where a call goes whose arrays PyTorch or JAX is following.
FRAMEWORKS = Hook()
# Loading it tells `torch.compile` of every entry.
DYNAMO = Hook()
