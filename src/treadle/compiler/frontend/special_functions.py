"""The functions of `scipy.special`. This is imported only for a kernel that has reached one."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.compiler.frontend import calls, elements, mathematics, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.static_arrays import vectors
from treadle.compiler.frontend.values import AbstractValue, StaticObject, literal
from treadle.language.special import bessel, gamma, incomplete_gamma, logistic, normal, orthogonal

_SPECIAL = sys.modules["scipy.special"]

_WRITTEN = {
    normal: "erfcx erfinv erfcinv ndtr log_ndtr ndtri",
    logistic: "expit log_expit logit softplus xlogy xlog1py entr rel_entr exprel",
    gamma: "gammaln gammasgn digamma beta betaln factorial",
    incomplete_gamma: "gammainc gammaincc",
    orthogonal: "binom eval_chebyt eval_genlaguerre eval_hermite eval_laguerre eval_legendre",
    bessel: "j0 j1 y0 y1 i0 i1 i0e i1e k0 k1 k0e k1e",
}
_AS_IN_MATH = ("erf", "erfc", "gamma", "cbrt", "exp2", "expm1", "log1p")
# Functions of any order, and those of orders 0 and 1.
_OF_AN_ORDER = {
    "jv": "j{}",
    "jn": "j{}",
    "yv": "y{}",
    "yn": "y{}",
    "iv": "i{}",
    "kv": "k{}",
    "kn": "k{}",
}
_OF_AN_ORDER |= {"ive": "i{}e", "kve": "k{}e"}


def _of_an_order(name: str, spelling: str) -> None:
    @handles(getattr(_SPECIAL, name))
    def handler(context: Context, v: AbstractValue, z: AbstractValue, /) -> AbstractValue:
        given = elements.real(context, v, f"the order of `{name}`")
        context.pin(given.operand)
        if given.known not in (0, 1):
            context.fail(f"in a kernel, the order of `{name}` must be the constant 0 or 1")
        function = getattr(_SPECIAL, spelling.format(int(given.known or 0)))
        return calls.call(context, StaticObject(function), (z,))


def _of_arrays(function: Any, routine: Callable[..., Any]) -> None:
    @handles(function)
    def handler(context: Context, *avals: AbstractValue, **named: AbstractValue) -> AbstractValue:
        given = [vectors.operand(context, aval) for aval in avals[:1]]
        return calls.call_function(context, StaticObject(routine), (*given, *avals[1:]), named)


@handles(_SPECIAL.polygamma)
def _polygamma(context: Context, n: AbstractValue, x: AbstractValue) -> AbstractValue:
    order = operators.known_integer(context, n, "the order of `polygamma`")

    def each(aval: AbstractValue) -> AbstractValue:
        number = calls.call(
            context,
            StaticObject(np.positive),
            (operators.binary(context, "*", aval, literal(1.0)),),
        )
        return calls.routine(context, gamma.polygamma, literal(order), number)

    return vectors.elementwise(context, each, x)


def _comb(N: Any, k: Any, *, exact: bool = False) -> Any:  # noqa: N803
    if exact:
        return math.comb(N, k) if min(N, k) >= 0 else 0
    return np.where(np.greater_equal(k, 0) & np.less_equal(k, N), _SPECIAL.binom(N, k), 0)


_of_arrays(_SPECIAL.comb, _comb)
for _module, _names in _WRITTEN.items():
    for _name in filter(vars(_SPECIAL).__contains__, _names.split()):
        mathematics.on_floats(getattr(_SPECIAL, _name), getattr(_module, _name))
for _name in _AS_IN_MATH:
    mathematics.on_floats(getattr(_SPECIAL, _name), getattr(math, _name))
for _name, _spelling in _OF_AN_ORDER.items():
    _of_an_order(_name, _spelling)
for _name in ("logsumexp", "softmax", "log_softmax"):
    _of_arrays(getattr(_SPECIAL, _name), getattr(logistic, _name))
