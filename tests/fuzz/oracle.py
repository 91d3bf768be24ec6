"""Has CPython run a generated kernel, item by item, on the numbers of `values`.

Nothing here comes from Treadle. CPython cannot see a join, so a generated variable carries its
kind in its name, as in `float32_7`. One such as `float32_7_joined` may be given a number of a
lesser kind, but is then not read before the join that promotes it.
"""

import ast
import itertools
import math
from types import SimpleNamespace

import numpy as np
from fuzz.kinds import KINDS, joined
from fuzz.values import Array, Either, Number, extreme, make

RAISED = (IndexError, ZeroDivisionError, ValueError, OverflowError, AssertionError)
_ITERATIONS_PER_ITEM = 400


class TooLong(Exception):
    """An item loops for longer than is worth waiting."""


def _call(name, *arguments):
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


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
        self.namespace[name] = _boxed(node.value)
        return ast.Name(name, ast.Load())

    def visit_UnaryOp(self, node):
        self.generic_visit(node)
        return _call("bool", node) if isinstance(node.op, ast.Not) else node

    def visit_Assign(self, node):
        self.generic_visit(node)
        name = getattr(node.targets[0], "id", "")
        kind = name.partition("_")[0]
        if kind in KINDS:
            function = "_promote" if name.endswith("_joined") else "_confirm"
            node.value = _call(function, ast.Constant(kind), node.value)
        return node

    def visit_For(self, node):
        self.generic_visit(node)
        node.body.insert(0, ast.Expr(_call("_count")))
        return node

    visit_While = visit_For


def _boxed(value):
    if isinstance(value, np.ndarray):
        return Array(value, value.dtype.name)
    if isinstance(value, np.generic):
        return Number(value.dtype.name, value.item())
    return Number(type(value).__name__, value)


def _confirm(kind, number):
    if number.kind != kind:
        raise TypeError(f"the generator took a {number.kind} for a {kind}")
    return number


def _promote(kind, number):
    if joined(kind, number.kind) != kind:
        raise TypeError(f"the generator took a {number.kind} to promote to {kind}")
    return make(kind, number.value)


class _Range:
    def __init__(self, *bounds):
        self.range = range(*bounds)

    def __iter__(self):
        return (make("int", value) for value in self.range)

    def __reversed__(self):
        return (make("int", value) for value in reversed(self.range))


def _enumerate(items, start=0):
    return ((make("int", count), item) for count, item in enumerate(items, start))


def _cast(kind):
    return lambda number: make(kind, number.value)


def _giving(kind, function):
    return lambda number: make(kind, function(number.value))


def _real(function):
    """A function of `math` gives a Python float, unless it is given a float32."""

    def call(number):
        kind = "float32" if number.kind == "float32" else "float"
        return make(kind, function(number.to(kind)))

    return call


_NAMES = {
    "_confirm": _confirm,
    "_promote": _promote,
    "range": _Range,
    "enumerate": _enumerate,
    "len": lambda sized: Number("int", len(sized)),
    "bool": lambda value: Number("bool", bool(value)),
    "int": _cast("int"),
    "float": _cast("float"),
    "round": _giving("int", round),
    "min": extreme(min),
    "max": extreme(max),
    "np": SimpleNamespace(**{kind: _cast(kind) for kind in KINDS}),
    "math": SimpleNamespace(
        inf=Number("float", math.inf),
        nan=Number("float", math.nan),
        sqrt=_real(lambda value: math.nan if value < 0 else math.sqrt(value)),
        fabs=_real(abs),
        **{name: _giving("int", getattr(math, name)) for name in ("floor", "ceil", "trunc")},
        **{name: _giving("bool", getattr(math, name)) for name in ("isnan", "isinf", "isfinite")},
    ),
}


def _point(coordinates):
    numbers = tuple(Number("int", value) for value in coordinates)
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
        """Changes the arrays in place. Returns the classes that each failing item may raise."""
        self.extent, raised = extent, {}
        boxed = [_boxed(argument) for argument in arguments]
        with np.errstate(all="ignore"):
            for self.item in itertools.product(*map(range, extent)):
                self.iterations = 0
                try:
                    self.kernel(*boxed)
                except Either as error:
                    raised[self.item] = set(error.args)
                except RAISED as error:
                    raised[self.item] = {type(error)}
        return raised
