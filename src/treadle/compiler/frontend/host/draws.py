"""Random draws in host code, from NumPy's and Python's own generators.

Those in `language/draws.py` are native. Any other is a request, whose type follows from its name.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from treadle.compiler.frontend import builtins, calls, elements, flow, items, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import handles as generators
from treadle.compiler.frontend.host import loops, memory, requests
from treadle.compiler.frontend.static_arrays import memory as stores
from treadle.compiler.frontend.static_arrays import vectors
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Compound,
    Method,
    Scalar,
    StaticObject,
    Tuple,
    is_none,
    literal,
)
from treadle.compiler.generators import Word
from treadle.compiler.ir.nodes import integer
from treadle.compiler.ir.promotion import PYTHON_FLOAT, PYTHON_INT, Kind
from treadle.compiler.ir.traversal import add_let
from treadle.compiler.ir.types import BOOL, INT64, TYPES
from treadle.language import draws, reparametrised

_Avals: TypeAlias = Sequence[AbstractValue]
_Named: TypeAlias = Mapping[str, AbstractValue]

# NumPy's distributions, by how many parameters come before `size`.
_PARAMETERS = {
    name: count
    for count, names in enumerate(
        (
            "random standard_normal standard_exponential standard_cauchy",
            """exponential standard_gamma chisquare standard_t pareto weibull power rayleigh poisson
            zipf geometric logseries dirichlet choice""",
            """uniform normal lognormal gamma beta f noncentral_chisquare vonmises laplace gumbel
            logistic wald binomial negative_binomial integers randint multivariate_normal
            multinomial multivariate_hypergeometric""",
            "triangular hypergeometric noncentral_f",
        )
    )
    for name in names.split()
}
_LONG = TYPES[np.dtype(np.long).name]  # of a `RandomState`'s integers: 32 bits on Windows
_WHOLE = {
    *("poisson", "zipf", "geometric", "logseries", "choice", "binomial", "negative_binomial"),
    *("integers", "randint", "multinomial", "multivariate_hypergeometric", "hypergeometric"),
    "randrange",
}
_OF_VECTORS = ("dirichlet", "multinomial", "multivariate_normal", "multivariate_hypergeometric")
_TYPED = (
    "random",
    "standard_normal",
    "standard_exponential",
    "standard_gamma",
    "integers",
    "randint",
)
_PYTHONS = {
    *("random", "uniform", "randint", "randrange", "triangular", "gauss"),
    *(
        f"{name}variate"
        for name in ["normal", "lognorm", "expo", "vonmises", "gamma", "beta", "pareto", "weibull"]
    ),
}
_SYNONYMS = dict.fromkeys(("random_sample", "ranf", "sample", "rand"), "random")
_SYNONYMS["randn"] = "standard_normal"


def call(
    context: Context,
    owner: AbstractValue,
    method: AbstractValue,
    /,
    *given: AbstractValue,
    **named: AbstractValue,
) -> AbstractValue:
    """A call of a generator's method."""
    rng, name = generators.handle_of(context, owner), str(cast(StaticObject, method).value)
    if name == "seed":
        _ask(context, rng, name, given, named, ())
        return NONE
    is_pythons = rng.kind == "Random"
    forms = reparametrised.PYTHONS if is_pythons else reparametrised.FORMS
    if context.derivative_order and name in forms:
        (form, standard), drawn_by = forms[name], _of_python if is_pythons else _distribution
        draw = Method(lambda context, *own, **more: drawn_by(context, rng, standard, own, more))
        return calls.call(context, StaticObject(form), (draw, *given), named)
    if is_pythons:
        return _of_python(context, rng, name, given, named)
    if name in ("rand", "randn"):
        given = (Tuple(given),) if given else ()
    name = _SYNONYMS.get(name, name) if rng.kind == "RandomState" else name
    if name in ("shuffle", "permutation") and len(given) == 1 and not named:
        return _reordered(context, rng, name, given[0])
    if name not in _PARAMETERS or not hasattr(getattr(np.random, rng.kind, None), name):
        context.fail(f"this call of `{name}` of NumPy's `{rng.kind}` cannot be compiled")
    if isinstance(out := named.pop("out", NONE), Array):
        shape = {"size": Tuple(tuple(Scalar(size, True) for size in out.shape))}
        drawn = call(context, rng, method, *given, **(shape | named))
        items.put(context, out, StaticObject(Ellipsis), drawn, "`out`")
        return out
    if name == "choice":
        return _choice(context, rng, given, named)
    return _distribution(context, rng, name, given, named)


def _ask(
    context: Context, rng: Compound, name: str, given: _Avals, named: _Named, answers: Sequence[Any]
) -> _Avals:
    def send(all_given: AbstractValue) -> AbstractValue:
        avals = all_given.children()
        head = (
            StaticObject("ask"),
            rng,
            StaticObject(name),
            StaticObject(context.job.is_offloaded),
        )
        keywords = dict(zip(named, avals[len(given) :], strict=True))
        found = requests.call(
            context, generators.ROUTINE, (*head, *avals[: len(given)]), keywords, answers
        )
        return Tuple(tuple(found))

    return requests.for_each_form(context, Tuple((*given, *named.values())), send).children()


def _rank(aval: AbstractValue) -> int:
    if isinstance(aval, Tuple):
        return 1 + max(map(_rank, aval.items), default=0)
    return (
        len(aval.shape)
        if isinstance(aval, Array)
        else int(not isinstance(aval, Scalar | StaticObject))
    )


def _distribution(
    context: Context, rng: Compound, name: str, given: _Avals, named: _Named
) -> AbstractValue:
    count = _PARAMETERS[name]
    options = dict(zip(("size", "dtype"), given[count:], strict=False)) | {**named}
    size, kind = options.pop("size", NONE), PYTHON_INT if name in _WHOLE else PYTHON_FLOAT
    if name == "integers":
        kind = (INT64, False)
    is_long = rng.kind == "RandomState" and name in _WHOLE and "dtype" not in options
    if name in _TYPED and "dtype" in options:
        type = builtins.dtype_of(context, options["dtype"])
        is_python = getattr(options["dtype"], "value", None) in (int, bool)
        if type == kind[0]:
            del options["dtype"]
        if not (type.is_float and is_none(size)):
            kind = (type, is_python and type != BOOL)
    rank = max(map(_rank, (*given[:count], *options.values())), default=0)
    if name in _OF_VECTORS or name == "choice":
        rank = int(name != "choice")
    if not is_none(size):
        rank = (len(size.items) if isinstance(size, Tuple) else 1) + (name in _OF_VECTORS)
    if is_long and (rank or not is_none(size)):
        kind = (_LONG, False)
    answer = [(kind[0], rank if rank or not is_none(size) else -1)]

    def asked() -> AbstractValue:
        found = _ask(context, rng, name, given, named, answer)[0]
        return found if isinstance(found, Array) else elements.cast(context, found, kind)

    own = getattr(getattr(draws, rng.kind), name, None)
    if len(given) > count + 1 + (name in _TYPED) or (
        context.job.is_offloaded and not is_none(size)
    ):
        return asked()
    return _natively(context, own, (rng, *given[:count]), options, size, kind, asked)


def _natively(
    context: Context,
    function: Callable[..., Any] | None,
    given: _Avals,
    named: _Named,
    size: AbstractValue,
    kind: Kind | None,
    asked: Callable[[], AbstractValue],
) -> AbstractValue:
    """Draw by a function of `language/draws.py`, if there is one and it suits. Or else ask."""
    try:
        inspect.signature(cast(Any, function)).bind(*given, **named)
    except TypeError:
        return asked()
    numbers = (isinstance(aval, Scalar) or is_none(aval) for aval in (*given[1:], *named.values()))
    if function is not draws.weighted and not all(numbers):
        return asked()
    with context.in_place(overrides={}):  # The C library's functions give NumPy's own bits.
        is_ordinary, draw = calls.call(context, StaticObject(function), given, named).children()

    def one() -> AbstractValue:
        with context.in_place(overrides={}):
            drawn = calls.call(context, draw, ())
        return drawn if kind is None else elements.cast(context, drawn, kind)

    def many() -> AbstractValue:
        assert kind is not None
        array = memory.allocate(context, vectors.sizes_from(context, size), kind[0])
        flat = memory.packed(context, array.pointer, [_count(context, array)], kind[0])

        def store(index: vectors.Index, _: AbstractValue) -> AbstractValue:
            stores.store(context, flat, index, one())
            return NONE

        vectors.repeat(context, flat.shape, store)
        return array

    is_native = context.let("ne", generators.word(context, given[0], Word.IS_NATIVE), integer(0))
    suits = context.let("and", is_native, operators.truth(context, is_ordinary))
    return flow.choose(context, suits, one if is_none(size) else many, asked)


def _count(context: Context, array: Array) -> Any:
    """It is no constant, so that the draw is not written out for each element."""
    return add_let(context.body, context.at, "convert", loops.count_of(context, array.shape))


def _choice(context: Context, rng: Compound, given: _Avals, named: _Named) -> AbstractValue:
    bound = dict(zip(("a", "size", "replace", "p", "axis", "shuffle"), given, strict=False)) | {
        **named
    }
    a, axis = bound.pop("a", NONE), bound.pop("axis", literal(0))
    if getattr(axis, "known", None) != 0:
        context.fail("`choice` can choose only along the first axis", "Transpose the array.")
    if not isinstance(a, Scalar):
        return calls.call(context, StaticObject(draws.chosen_rows), (rng, a), bound)
    size, p = bound.get("size", NONE), bound.get("p", NONE)
    asked = functools.partial(_distribution, context, rng, "choice", (a,), bound)
    if getattr(bound.get("replace", literal(True)), "known", None) is not True:
        return asked()
    if is_none(p) and (is_none(size) or not context.job.is_offloaded):
        uniform = draws.Generator.integers if rng.kind == "Generator" else draws.RandomState.randint
        kind = (_LONG, False) if rng.kind == "RandomState" and not is_none(size) else PYTHON_INT
        return _natively(context, uniform, (rng, a), {}, size, kind, asked)
    if is_none(size) and _rank(p) == 1:
        return _natively(context, draws.weighted, (rng, a, p), {}, size, PYTHON_INT, asked)
    return asked()


def _reordered(context: Context, rng: Compound, name: str, x: AbstractValue) -> AbstractValue:
    """Any is made of a permutation of a range, which takes the same bits."""
    is_line = not isinstance(x, Array) or (len(x.shape) == 1 and not context.job.is_offloaded)
    if name == "permutation" and not isinstance(x, Scalar):
        return calls.routine(context, draws.permuted_rows, rng, x)
    if name == "shuffle" and not (is_line and getattr(x, "dtype", INT64).kind != "V"):
        return calls.routine(context, draws.shuffle_rows, rng, x)
    is_native = context.let("ne", generators.word(context, rng, Word.IS_NATIVE), integer(0))
    if name == "shuffle":
        context.check(is_native, "NotImplementedError", "this NumPy does not export its functions")
        return calls.routine(context, draws.shuffle_items, rng, x, literal(True))

    def asked() -> AbstractValue:
        return _ask(context, rng, name, (x,), {}, [(type, 1)])[0]

    type = _LONG if rng.kind == "RandomState" else INT64
    if context.job.is_offloaded or type != INT64:
        return asked()
    native = functools.partial(calls.routine, context, draws.shuffled_range, rng, x)
    return flow.choose(context, is_native, native, asked)


def _of_python(
    context: Context, rng: Compound, name: str, given: _Avals, named: _Named
) -> AbstractValue:
    if name == "choice":
        return calls.call(context, StaticObject(draws.chosen_item), (rng, *given), named)
    if name == "shuffle":
        return calls.call(context, StaticObject(draws.shuffle_items), (rng, *given, literal(False)))
    if name in ("sample", "choices"):
        return calls.call(context, StaticObject(getattr(draws, name)), (rng, *given), named)
    if name not in _PYTHONS:
        context.fail(f"`random.{name}` cannot be compiled", "Use one of NumPy's generators.")
    kind = PYTHON_INT if name in _WHOLE else PYTHON_FLOAT

    def asked() -> AbstractValue:
        found = _ask(context, rng, name, given, named, [(kind[0], -1)])[0]
        return elements.cast(context, found, kind)

    own = getattr(draws.Random, name, None)
    return _natively(context, own, (rng, *given), named, NONE, None, asked)
