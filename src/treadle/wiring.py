"""Fills in the hooks, from above every layer. Nothing is imported until its hook is used."""

from types import ModuleType

from treadle.hooks import (
    ARRAY_ASSIGNMENT,
    ARRAY_LIBRARIES,
    ARRAY_OPERATORS,
    ARRAY_REDUCTIONS,
    COMPILED_FORMULAS,
    COMPILED_OPERATIONS,
    DERIVATIVES,
    DYNAMO,
    FOREIGN_ARRAYS,
    FRAMEWORKS,
    RESULT_FORMS,
    SCIPY_BUILDERS,
    SCIPY_INTERPOLATORS,
    SCIPY_SPLINES,
    SOLVES,
)


@ARRAY_OPERATORS.provide
def _array_operators() -> ModuleType:
    from treadle.tensor.operations import operators

    return operators


@ARRAY_REDUCTIONS.provide
def _array_reductions() -> ModuleType:
    from treadle.tensor.operations import reduce

    return reduce


@ARRAY_ASSIGNMENT.provide
def _array_assignment() -> ModuleType:
    from treadle.tensor.operations import copying

    return copying


@ARRAY_LIBRARIES.provide
def _array_libraries() -> ModuleType:
    from treadle.tensor.operations import libraries

    return libraries


@RESULT_FORMS.provide
def _result_forms() -> ModuleType:
    from treadle.tensor import result_forms

    return result_forms


@COMPILED_FORMULAS.provide
def _compiled_formulas() -> ModuleType:
    from treadle.tensor.notation import compiled

    return compiled


@COMPILED_OPERATIONS.provide
def _compiled_operations() -> ModuleType:
    from treadle.tensor.operations import compiled

    return compiled


@DERIVATIVES.provide
def _derivatives() -> ModuleType:
    from treadle.driver import derivatives

    return derivatives


@SOLVES.provide
def _solves() -> ModuleType:
    from treadle.ode.adjoints import requests

    return requests


@FOREIGN_ARRAYS.provide
def _foreign_arrays() -> ModuleType:
    from treadle.runtime import foreign

    return foreign


@SCIPY_INTERPOLATORS.provide
def _scipy_interpolators() -> ModuleType:
    from treadle.interp import from_scipy

    return from_scipy


@SCIPY_SPLINES.provide
def _scipy_splines() -> ModuleType:
    from treadle.interp import scipy_splines

    return scipy_splines


@SCIPY_BUILDERS.provide
def _scipy_builders() -> ModuleType:
    from treadle.interp import scipy_builders

    return scipy_builders


@FRAMEWORKS.provide
def _frameworks() -> ModuleType:
    from treadle.frameworks import joining

    return joining


@DYNAMO.provide
def _dynamo() -> None:
    from treadle.frameworks.registration import register
    from treadle.interp.interpolator import Interpolator
    from treadle.ode.solvers import solve, solve_sde
    from treadle.tensor.notation.formula import Formula, compute, formula
    from treadle.tensor.operations import copying, elementwise, reduce, scan

    calls = (
        reduce.reduce,
        scan.scan,
        copying.copy_to,
        elementwise.apply,
        compute,
        solve,
        solve_sde,
    )
    names = ("__init__", "__call__", "gradient", "hessian")
    methods = (Formula.__call__, *(getattr(Interpolator, name) for name in names))
    register(calls, (formula, elementwise.elementwise), methods, elementwise.elementwise)
