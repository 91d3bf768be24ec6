"""What versions of Python after 3.11 have added or changed means the same in a kernel."""

import functools
import math
import operator
import runpy
import sys
import textwrap

import numpy as np
import pytest
from projects import Project

import treadle as tr


def since(minor):
    return pytest.mark.skipif(sys.version_info < (3, minor), reason=f"needs Python 3.{minor}")


@pytest.fixture
def defined(tmp_path):
    """The names that a text defines, since older Pythons could not read it in this file."""

    def define(text):
        path = tmp_path / "newer.py"
        path.write_text("import numpy as np\nimport treadle as tr\n" + textwrap.dedent(text))
        return runpy.run_path(str(path))

    return define


@since(12)
def test_type_parameters(defined, stored):
    names = defined("""
        class Box[T]:
            def __init__(self, item: T): self.item = item
        def twice[T: float](x: T) -> T:
            def inner[U](y: U) -> U:
                return 2 * y
            result: T = inner(Box(x).item)
            return result
    """)
    assert stored(names["twice"], [1, 5]) == [2, 10]


def test_a_variable_annotated_with_a_parameter(stored):
    def total(x, kind=np.float32):
        result: kind = kind(x)
        return result

    assert stored(total, [1, 5]) == [1, 5]


@since(14)
def test_annotations_that_name_what_is_not_defined(defined, kernel, run):
    names = defined("""
        import dataclasses, typing
        from treadle import Const as Known

        @dataclasses.dataclass
        class Model:
            table: NDArray[np.no_such_type]
            length: Known
            def __post_init__(self): pass

        class Pair(typing.NamedTuple):
            first: Unknown
            length: tr.Const

        def make(table):
            def look(n: Index) -> Number:
                def inner(m: Index) -> Number:
                    return table[m]
                return inner(n)
            return look

        def fill(out: NDArray, model: Model, pair: Pair, look, n: Known = 4) -> Nothing:
            lengths = len((0,) * n) + len((0,) * model.length) + len((0,) * pair.length)
            made: Later = Model(model.table, 1)
            out[tr.index()] = lengths + made.table[0] + look(1)
    """)
    model, pair, table = names["Model"], names["Pair"], np.array([100.0, 2000.0])
    arguments = (np.zeros(1), model(table, 2), pair(0, 3), names["make"](table))
    assert run(kernel(names["fill"]), *arguments)[0] == 2109


@since(14)
def test_a_pickled_kernel_keeps_its_deferred_annotations(tmp_path):
    project = Project(tmp_path)
    text = """
        import pickle
        @tr.kernel
        def fill(out: NDArray, n: tr.Const):
            out[tr.index()] = len((0,) * n)
        pickle.loads(pickle.dumps(fill))(out := np.zeros(1), 3)
        print(out)
    """
    project.write("main.py", text)
    assert project.run() == "[3.]"


def last(scale, first, second=1.0):
    return scale * second


class Partials:
    rate = functools.partial(last, 2.0)
    __call__ = functools.partial(last, 4.0)
    static = staticmethod(functools.partial(last, 8.0))

    def __init__(self):
        self.own = functools.partial(last, 32.0)


class Derived(Partials):
    def rate(self, x):
        return super().rate(x)


@pytest.mark.filterwarnings("ignore:functools.partial will be a method:FutureWarning")
def test_a_partial_that_a_class_holds(stored):
    model, derived = Partials(), Derived()
    for use in (
        lambda x: model.rate(x),
        lambda x: model(x),
        lambda x: model.static(x),
        lambda x: model.own(x),
        lambda x: Partials.rate(x),
        lambda x: derived.rate(x),
        lambda x: Partials().rate(x),
    ):
        assert stored(use, [3.0]) == [use(3.0)]


@since(14)
def test_placeholders_in_a_partial(stored):
    def digits(a, b, c, d=0):
        return 1000 * a + 100 * b + 10 * c + d

    gap = functools.Placeholder
    outside = functools.partial(digits, gap, gap, 3)
    for use in (
        lambda x: outside(x, 2, 4),
        lambda x: functools.partial(digits, functools.Placeholder, 2)(x, 3),
        lambda x: functools.partial(outside, gap, 7)(x),
    ):
        assert stored(use, [1]) == [use(1)]
    with pytest.raises(tr.CompileError, match="needs 2 positional arguments, not 1"):
        tr.kernel(lambda: outside(1)).over(1)()


@since(14)
def test_is_none_as_a_function(stored):
    assert stored(lambda x: operator.is_none(None) + 2 * operator.is_not_none(x), [1]) == [3]


def test_integer_functions_give_pythons_own_ints(stored):
    def huge(x):
        return math.gcd(x, 12) * 2**62 / 2**62 + math.isqrt(x) * 2**62 / 2**62

    assert stored(huge, [18, 64]) == [huge(18), huge(64)]


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_a_real_with_a_complex_number_keeps_pythons_signs_of_zero(stored, operation):
    parts = [(x, y, z) for x in (3.0, -3.0) for y in (2.0, -2.0) for z in (0.0, -0.0, 0.5)]
    for use in (
        lambda x, y, z: math.copysign(1, operation(x, complex(y, z)).imag),
        lambda x, y, z: math.copysign(1, operation(complex(y, z), x).imag),
        lambda x, y, z: math.copysign(1, operation(complex(z, y), x).real),
        lambda x, y, z: math.copysign(1, operation(x, complex(z, y)).real),
        lambda x, y, z: round(100 * abs(operation(x, complex(y, z)) + operation(complex(y, z), x))),
    ):
        assert stored(use, *zip(*parts)) == [use(*each) for each in parts]


@since(15)
@pytest.mark.parametrize("kind", [float, np.float32])
def test_the_new_functions_of_math(stored, kind):
    least = float(np.finfo(kind).tiny)
    xs = [kind(x) for x in (0.0, -0.0, least, least / 2, -2.5, 7.0, math.inf, math.nan)]
    normal = [least <= abs(x) < math.inf for x in xs]
    assert stored(math.isnormal, xs) == normal
    assert stored(math.issubnormal, xs) == [0 < abs(x) < least for x in xs]
    assert stored(math.signbit, xs) == list(map(math.signbit, xs))
    for function in (math.fmin, math.fmax):
        expected = list(map(function, xs, xs[::-1]))
        assert stored(function, xs, xs[::-1], dtype=np.float64) == expected
    assert stored(lambda n: math.integer.comb(n, 2), [5]) == [10]


@since(15)
def test_unpacking_in_comprehensions_and_sentinels(defined, stored):
    names = defined("""
        UNSET = sentinel("UNSET")
        def pick(x, other=UNSET):
            return x if other is UNSET else other
        def use(x):
            flat = [*(k, k * x) for k in range(3)]
            vector = np.array([*(x, k) for k in range(20)])
            return flat[5] + sum(*range(n) for n in range(x)) + vector[39] + pick(x) + pick(x, 1)
    """)
    assert stored(names["use"], [2, 5]) == [names["use"](2), names["use"](5)]


@since(15)
def test_a_frozendict_is_refused_as_a_dict():
    table = frozendict(a=1)  # noqa: F821
    with pytest.raises(tr.CompileError, match="`table` is a special kind of dict"):
        tr.kernel(lambda: print(table["a"])).over(1)()


@since(15)
@pytest.mark.parametrize("mode", ["normal", "all"])
@pytest.mark.parametrize("interpreted", "01")
def test_lazy_imports(tmp_path, mode, interpreted):
    project = Project(tmp_path)
    (project.folder / "parts").mkdir()
    project.write("parts/__init__.py", "lazy from .first import one as again\n")
    for name, function in (("first", "one"), ("second", "two"), ("third", "three")):
        project.write(f"parts/{name}.py", f"def {function}():\n    return {len(name)}\n")
    text = """
        lazy import math
        lazy import parts.second
        lazy from parts.third import three

        @tr.kernel
        def fill(out):
            tr.atomic_add(out, 0, math.sqrt(4) + parts.again() + parts.second.two() + three())
            for n, x in enumerate((1, 2)):
                out[1] = max(x, tr.group_sum(n))

        out = np.zeros(2)
        for _ in range(3):
            fill.over(1, group=1)(out)
        print(out)
    """
    project.write("main.py", text)
    assert project.run(PYTHON_LAZY_IMPORTS=mode, TREADLE_INTERPRET=interpreted) == "[54.  2.]"


THREADS = """
import threading
from concurrent.futures import ThreadPoolExecutor

@tr.kernel
def apply(out, x, function, *, shift=0):
    out[tr.index()] = function(x[tr.index()]) + shift

FUNCTIONS = (lambda v: v + 1, lambda v: abs(complex(v, 0)), lambda v: np.sum(np.array([v, v])))
start = threading.Barrier(6)

def work(number):
    start.wait()
    for turn in range(TURNS):
        function = FUNCTIONS[(number + turn) % 3]
        x = np.arange(1 + turn % 5, dtype=(np.float32, np.float64)[number % 2])
        apply.over(len(x))(out := np.zeros_like(x), x, function, shift=turn)
        assert out.tolist() == [function(v) + turn for v in x]
        if turn % 10 == number:
            assert tr.reduce(lambda a, b: a + b, x) == x.sum()
            assert tr.formula("s = x[i] * x[i]")(x=x) == x @ x

with ThreadPoolExecutor(6) as threads:
    list(threads.map(work, range(6)))
print(tr.stats().compiled)
"""


@pytest.mark.slow
def test_threads_that_start_together(tmp_path):
    project = Project(tmp_path)
    project.write("main.py", THREADS.replace("TURNS", "300"))
    assert int(project.run()) >= 6
    assert project.run() == "0" and project.errors == ""
    project.write("main.py", THREADS.replace("TURNS", "10"))
    assert project.run(TREADLE_INTERPRET="1") == "0"
