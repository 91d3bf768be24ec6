"""Has CPython run a generated kernel, item by item, on the numbers of `values`.

Nothing here comes from Treadle. CPython cannot see a join, so a generated variable carries its
kind in its name, as in `float32_7`, or the kinds of all its paths, as in `int_float32_7`.
"""

import ast
import functools
import itertools
import math
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from fuzz import rules
from fuzz.kinds import FLOATS, KINDS, NARROW, fits
from fuzz.values import Array, Either, Number, apply, extreme, join, make

RAISED = (IndexError, ZeroDivisionError, ValueError, OverflowError, AssertionError)
_ITERATIONS_PER_ITEM = 400


class TooLong(Exception):
    """An item loops for longer than is worth waiting."""


def _call(name, *arguments):
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def _kinds(target):
    return tuple(word for word in getattr(target, "id", "").split("_") if word in KINDS)


class _Boxing(ast.NodeTransformer):
    """Makes a `Number` of what Python's syntax gives directly, and counts iterations."""

    def __init__(self, namespace):
        self.namespace = namespace

    def visit_Import(self, node):
        return None

    def visit_Constant(self, node):
        if not isinstance(node.value, int | float):
            return node
        name = f"_literal{len(self.namespace)}"
        self.namespace[name] = make(type(node.value).__name__, node.value, True)
        return ast.Name(name, ast.Load())

    def visit_UnaryOp(self, node):
        self.generic_visit(node)
        return _call("bool", node) if isinstance(node.op, ast.Not) else node

    def visit_Assign(self, node):
        self.generic_visit(node)
        kinds = _kinds(node.targets[0])
        node.value = _call("_join", node.value, ast.Constant(kinds)) if kinds else node.value
        return node

    def visit_AugAssign(self, node):
        if not isinstance(node.target, ast.Name):
            self.generic_visit(node)
            kinds = ast.Constant(_kinds(node.target.value))
            node.value = _call("_contribution", node.value, kinds)
            return node
        value = ast.BinOp(ast.Name(node.target.id, ast.Load()), node.op, node.value)
        return self.visit_Assign(ast.Assign([node.target], value))

    def visit_Return(self, node):
        self.generic_visit(node)
        node.value = node.value and _call("_whole", node.value)
        return node

    def visit_Tuple(self, node):
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.elts = [e if isinstance(e, ast.Slice) else _call("_whole", e) for e in node.elts]
        return node

    def visit_For(self, node):
        self.generic_visit(node)
        node.body.insert(0, ast.Expr(_call("_count")))
        return node

    visit_While = visit_For


def _boxed(value, choices=None):
    if isinstance(value, np.ndarray):
        return Array(value, choices)
    if isinstance(value, np.generic):
        return make(value.dtype.name, value.item())
    return make(type(value).__name__, value)


def _whole(number):
    """A number that the program names may be used whole anywhere, even on a path not taken."""
    if isinstance(number, Number):
        for reading in number.readings:
            rules.use(reading)
    return number


def _contribution(number, kinds):
    """NumPy refuses a Python int that the element's type cannot hold, and so may an update."""
    for kind, reading in itertools.product(set(kinds) & set(NARROW), number.readings):
        if reading.kind == "int" and not fits(kind, reading.value):
            rules.excused.add(OverflowError)
    return number


class _Range:
    def __init__(self, *bounds):
        self.range = range(*bounds)
        self.literal = all(bound.readings[0].literal for bound in bounds)

    def __iter__(self):
        return (make("int", value, self.literal) for value in self.range)

    def __reversed__(self):
        return (make("int", value, self.literal) for value in reversed(self.range))


def _enumerate(items, start=None):
    start = make("int", 0, True) if start is None else start
    return ((_whole(start + make("int", n, True)), item) for n, item in enumerate(items))


def _cast(kind):
    rule = functools.partial(rules.cast, kind)
    return lambda number: apply(rule, number if kind in FLOATS else number.certain())


def _rounding(function):
    return lambda number: apply(functools.partial(rules.to_int, function), number.certain())


def _class(function):
    def rule(a):
        return a._replace(kind="bool", value=function(rules.use(a, "float")), uses=None)

    return lambda number: apply(rule, number)


def _real(function):
    """A function of `math` gives a Python float, unless it is given a float32."""

    def rule(a):
        kind = "float32" if a.kind == "float32" else "float"
        given = rules.cast(kind, a)
        return [each._replace(value=rules.convert(kind, function(each.value))) for each in given]

    return lambda number: apply(rule, number)


_NAMES = {
    "_contribution": _contribution,
    "_join": join,
    "_whole": _whole,
    "range": _Range,
    "enumerate": _enumerate,
    "len": lambda sized: make("int", len(sized)),
    "bool": lambda value: make("bool", bool(value), True),
    "int": _rounding(int),
    "float": _cast("float"),
    "round": _rounding(round),
    "min": extreme(min),
    "max": extreme(max),
    "np": SimpleNamespace(**{kind: _cast(kind) for kind in KINDS}),
    "math": SimpleNamespace(
        inf=make("float", math.inf, True),
        nan=make("float", math.nan, True),
        sqrt=_real(lambda value: math.nan if value < 0 else math.sqrt(value)),
        fabs=_real(abs),
        **{name: _rounding(getattr(math, name)) for name in ("floor", "ceil", "trunc")},
        **{name: _class(getattr(math, name)) for name in ("isnan", "isinf", "isfinite")},
    ),
}


class Outcome(NamedTuple):
    """What a launch has to do, besides leaving the arrays as the oracle did."""

    failing: set  # the items that must raise
    errors: dict  # for those and the items that may raise, the classes
    unspecified: set  # the items of which nothing is known
    choices: dict  # by array and position, the elements that have several right values


def _point(coordinates):
    numbers = tuple(make("int", value) for value in coordinates)
    return numbers if len(numbers) > 1 else numbers[0]


class Oracle:
    """A generated module, ready to run."""

    def __init__(self, source):
        language = SimpleNamespace(
            index=lambda: _point(self.item), extent=lambda: _point(self.extent)
        )
        namespace = {**_NAMES, "tr": language, "_count": self._count}
        tree = ast.fix_missing_locations(_Boxing(namespace).visit(ast.parse(source)))
        exec(compile(tree, "<oracle>", "exec"), namespace)
        self.kernel = namespace["kernel"]

    def _count(self):
        self.iterations += 1
        if self.iterations > _ITERATIONS_PER_ITEM:
            raise TooLong

    def launch(self, extent, arguments):
        """Changes the arrays in place. `arguments` has them by name."""
        self.extent = extent
        choices = {name: {} for name in arguments if name.startswith("seen_")}
        outcome = Outcome(set(), {}, set(), choices)
        boxed = [_boxed(value, choices.get(name)) for name, value in arguments.items()]
        with np.errstate(all="ignore"):
            for self.item in itertools.product(*map(range, extent)):
                self.iterations = 0
                rules.excused.clear()
                try:
                    self.kernel(*boxed)
                except rules.Unspecified:
                    outcome.unspecified.add(self.item)
                except (Either, *RAISED) as error:
                    outcome.failing.add(self.item)
                    rules.excused.update(error.args if type(error) is Either else [type(error)])
                if rules.excused:
                    outcome.errors[self.item] = set(rules.excused)
        return outcome
