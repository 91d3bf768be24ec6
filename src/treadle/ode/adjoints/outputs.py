"""Carries tangents and cotangents through a solve's `output` function, in the kernel language.

States are in the user's form here. An item is a trajectory.
"""

import math
from typing import Any

import numpy as np

from treadle.driver.kernel import kernel
from treadle.language.items import index
from treadle.ode.adjoints.products import Products
from treadle.ode.adjoints.variations import Varied
from treadle.ode.model import Inputs, Model, Results
from treadle.ode.rows import as_given, own_model, parameters
from treadle.ode.summaries import reported


def _system(model: Model, inputs: Inputs) -> Varied:
    row = index()
    return Varied(own_model(model, row), parameters(model, inputs, row), row)


def _output(system: Varied, t_eval: Any, t: Any, y: Any) -> Any:
    def call(model: Model, p: Any) -> Any:
        return reported(model.variation.output, model, as_given(model, p), system.row, t_eval, t, y)

    return system.within(system.p, call)


@kernel
def push(
    out: Any, model: Model, inputs: Inputs, t_eval: Any, results: Results, tangents: Results
) -> None:
    system, row = _system(model, inputs), index()
    point, along = (results.t[row], results.y[row]), (tangents.t[row], tangents.y[row])
    found = system.pushed(lambda t, y, p: _output(system.at(p), t_eval, t, y), point, along)[1]
    out[row] = found if results.success[row] else found * math.nan


@kernel
def pull(
    cotangents: Results,
    gradients: Any,
    model: Model,
    inputs: Inputs,
    t_eval: Any,
    results: Results,
    weights: Any,
) -> None:
    system, row = _system(model, inputs), index()
    products, spoilt = Products(system, gradients), model.real(0)
    if results.success[row]:
        point = results.t[row], results.y[row]
        t, y = products.pulled(lambda s, x: _output(s, t_eval, *x), point, weights[row])
        cotangents.t[row], cotangents.y[row] = t, y
    elif np.any(weights[row] != 0):
        spoilt = cotangents.t[row] = model.real(math.nan)
    products.finish(spoilt)
