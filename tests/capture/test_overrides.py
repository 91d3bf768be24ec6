"""A class's own methods are compiled or refused, and never ignored."""

import enum
import functools
import operator
from typing import NamedTuple

import numpy as np
import pytest

import treadle as tr
from treadle import ode
from treadle.interp import Interpolator


class Modular(int):
    def __add__(self, other):
        return (int(self) + other) % 7


class Angle(float):
    def __mul__(self, other):
        return float(self) * other % 360


class Single(np.float32):
    def __neg__(self):
        return self


class Caseless(str):
    __hash__ = str.__hash__

    def __eq__(self, other):
        return self.lower() == other.lower()


class OneBased(np.ndarray):
    def __getitem__(self, index):
        return super().__getitem__(index - 1)


class Logged(np.ndarray):
    def __array_ufunc__(self, *call, **keywords):
        return NotImplemented


class Trimmed(np.ndarray):
    def mean(self):
        return np.sort(self)[1:-1].sum() / (len(self) - 2)


class Backwards(tuple):
    def __iter__(self):
        return reversed(self[:])


class Pair(NamedTuple):
    first: float
    second: float


class Swapped(Pair):
    def __iter__(self):
        return iter((self.second, self.first))


class Doubling:
    def __init__(self, x):
        self.x = x

    def __getattribute__(self, name):
        return (
            2 * object.__getattribute__(self, name)
            if name == "x"
            else super().__getattribute__(name)
        )


class Negated(functools.partial):
    def __call__(self, *args):
        return -super().__call__(*args)


def apply(out, function, value):
    out[tr.index()] = function(value)


REFUSED = {
    "__add__": (Modular(5), lambda x: x + 4),
    "__mul__": (Angle(200), lambda x: x * 2),
    "__neg__": (Single(2), lambda x: -x),
    "__eq__": (Caseless("A"), lambda x: x == "a"),
    "__getitem__": (np.arange(3.0).view(OneBased), lambda x: x[1]),
    "__array_ufunc__": (np.arange(3.0).view(Logged), lambda x: np.sqrt(x)[1]),
    "mean": (np.array([0.0, 1, 8]).view(Trimmed), lambda x: x.mean()),
    "__iter__": (Backwards((1, 2)), lambda x: list(x)[0]),  # noqa: RUF015
    "__getattribute__": (Doubling(1), lambda x: x.x),
    "__call__": (Negated(abs), lambda x: x(1)),
}


@pytest.mark.parametrize("method", REFUSED)
@pytest.mark.parametrize("place", ["argument", "field", "closure"])
def test_a_method_that_would_be_ignored_is_refused(kernel, method, place):
    value, use = REFUSED[method]
    function, argument = {
        "argument": (use, value),
        "field": (lambda pair: use(pair.first), Pair(value, 0)),
        "closure": (lambda _: use(value), None),
    }[place]
    with pytest.raises(tr.CompileError, match=f"with its own `{method}`"):
        kernel(apply)(np.zeros(1), function, argument)


class Counting(type):
    def __call__(cls, x):
        return super().__call__(x + 1)


class Counted(metaclass=Counting):
    def __init__(self, x):
        self.x = x


@pytest.mark.parametrize(
    "use", [lambda x: sum(Swapped(x, 2)), lambda x: Doubling(x).x, lambda x: Counted(x).x]
)
def test_nor_can_such_an_object_be_made_in_a_kernel(kernel, use):
    with pytest.raises(tr.CompileError, match="with its own `__"):
        kernel(apply)(np.zeros(1), use, 1.0)


@pytest.mark.parametrize(
    ("plain", "other"),
    [(np.ones((2, 2)), np.ones((2, 2)).view(np.matrix)), (2.0, Angle(2)), (5, Modular(5))],
)
def test_a_plan_for_the_base_class_does_not_take_the_subclass(settled, plain, other):
    launch, out = tr.kernel(apply).over(1), np.zeros(1)
    total = lambda x: np.sum(x * x)  # noqa: E731
    settled(lambda: launch(out, total, plain))
    for _ in range(3):
        with pytest.raises(tr.CompileError, match="with its own"):
            launch(out, total, other)


def decay(t, y, p, *args):
    return -y * p * (args[0][0, 0] if args else 1)


LIBRARIES = {
    "elementwise": lambda x: tr.elementwise(operator.mul)(x, x),
    "out": lambda x: tr.elementwise(abs)(np.ones((2, 2)), out=x),
    "reduce": lambda x: tr.reduce(operator.add, x),
    "scan": lambda x: tr.scan(operator.add, x),
    "formula": lambda x: tr.compute("s = x[i,j]", x=x),
    "cotangent": lambda x: tr.formula("y[i,j] = x[i,j]").vjp(x, x=np.ones((2, 2))),
    "values": Interpolator,
    "coordinates": lambda x: Interpolator([0.0, 1, 2])(x),
    "y0": lambda x: ode.solve(decay, (0, 1), x, 1.0),
    "p": lambda x: ode.solve(decay, (0, 1), [1, 1], x),
    "args": lambda x: ode.solve(decay, (0, 1), [1], 1.0, (x,)),
    "t_span": lambda x: ode.solve(decay, x, [1], 1.0),
    "to": lambda x: tr.to((x, 1), "auto"),
    "copy_to": lambda x: tr.copy_to(np.ones((2, 2)), x),
}


@pytest.mark.parametrize("use", LIBRARIES)
def test_the_libraries_name_the_conversion_of_a_matrix(use):
    with pytest.raises(TypeError, match=r"np\.asarray"):
        LIBRARIES[use](np.ones((2, 2)).view(np.matrix))


@pytest.mark.parametrize("use", LIBRARIES)
def test_the_libraries_name_the_conversion_of_a_quantity(use):
    units = pytest.importorskip("astropy.units")
    with pytest.raises(TypeError, match=r"\.to_value\(unit\)"):
        LIBRARIES[use](np.ones((2, 2)) * units.km)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: tr.elementwise(operator.mul)(x, np.ones(2)),
        lambda x: tr.reduce(operator.mul, np.ones(2), init=x),
        lambda x: tr.compute("y[i] = a * x[i]", a=x, x=np.ones(2)),
        lambda x: ode.solve(decay, (0, 1), [1], x),
    ],
)
def test_the_libraries_refuse_a_number_with_its_own_operators(use):
    with pytest.raises(TypeError, match=r"`float\(\.\.\.\)`"):
        use(Angle(200))


def test_a_tensor_with_its_own_operators_is_refused():
    torch = pytest.importorskip("torch")

    class Tropical(torch.Tensor):
        def __mul__(self, other):
            return self + other

    square = tr.elementwise(lambda x: x * x)
    assert square(torch.nn.Parameter(torch.tensor([3.0]), requires_grad=False)).item() == 9
    with pytest.raises(TypeError, match="its own `__mul__`"):
        square(torch.ones(2).as_subclass(Tropical))


def test_a_registered_conversion_comes_first(kernel):
    class Metres(OneBased):
        pass

    tr.adapt(Metres, lambda array: array.view(np.ndarray))
    kernel(apply)(out := np.zeros(1), lambda x: x[1], np.arange(3.0).view(Metres))
    assert out[0] == 1


class Labelled(np.ndarray):
    def __array_finalize__(self, source):
        self.label = getattr(source, "label", "")

    def __repr__(self):
        return self.label


class Seconds(float):
    def minutes(self):
        return self / 60


class Part(enum.IntEnum):
    real = 1
    imag = 2


class Permission(enum.IntFlag):
    READ = 1
    WRITE = 2


class Deferring(Pair):
    __array_ufunc__ = None

    def __rmul__(self, factor):
        return factor * self.second


class Clipped(Pair):
    @property
    def first(self):
        return min(self[0], 1.0)


class Defaults:
    known = 2

    def __getattr__(self, name):
        if name == "gain":
            return 5
        raise AttributeError(name)


class Loose:
    __hash__ = None

    def __eq__(self, other):
        return other > 2


class Balanced:
    def __rfloordiv__(self, other):
        return other // 5

    def __rmod__(self, other):
        return other % 5

    def __rdivmod__(self, other):
        return (other + 2) // 5, (other + 2) % 5 - 2


class LoosePair(Pair):
    __hash__ = None

    def __eq__(self, other):
        return True


@pytest.mark.parametrize(
    ("value", "use"),
    [
        (np.arange(3.0).view(Labelled), lambda x: x[1] + x.sum()),
        (np.rec.fromarrays([[1.0, 2], [3, 4]], names="a,b"), lambda x: x.a[1] * x[0].b),
        (Seconds(90), lambda x: x / 2),
        (Part.imag, lambda x: x * 3 + (x == Part.real)),
        (Permission.WRITE, lambda x: (x | Permission.READ) & 7),
        (Deferring(1.0, 3.0), lambda x: np.float64(2) * x),
        (Clipped(4.0, 3.0), lambda x: x.first + 10 * x.second),
        (Defaults(), lambda x: x.gain * x.known),
        (Balanced(), lambda x: divmod(9, x)[1]),
        (Loose(), lambda x: (3 != x) + 2 * (1 != x)),  # noqa: SIM300
        (LoosePair(1.0, 2.0), lambda x: x != (3.0, 4.0)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_classes_mean_what_they_do_in_python(kernel, value, use):
    kernel(apply)(out := np.zeros(1), use, value)
    assert out[0] == use(value)


def test_a_memmap_works(run, kernel, tmp_path):
    stored = np.memmap(tmp_path / "numbers", np.float64, "w+", shape=3)
    stored[:] = 1, 2, 3
    assert run(kernel(apply), np.zeros(1), lambda x: x @ x, stored)[0] == 14
    assert tr.reduce(operator.add, stored) == 6


class Shifted(tuple):
    def __getitem__(self, index):
        return 7


@pytest.mark.parametrize(
    ("value", "use", "message"),
    [
        (Permission.READ, lambda x: 7 & ~x, "IntFlag"),
        (Part.real, lambda x: isinstance(x, Part), "cannot tell Part"),
        (np.ones(1).view(Labelled), lambda x: isinstance(x, Labelled), "cannot tell Labelled"),
        (Shifted((1, 2)), lambda x: sum(reversed(x)), "its own `__getitem__`"),
    ],
)
def test_what_depends_on_a_forgotten_class_is_refused(kernel, value, use, message):
    with pytest.raises(tr.CompileError, match=message):
        kernel(apply)(np.zeros(1), use, value)


def test_a_variant_for_an_int_does_not_serve_flags():
    launch, invert = tr.kernel(apply), lambda x: 7 & ~x
    launch(np.zeros(1), invert, 1)
    with pytest.raises(tr.CompileError, match="IntFlag"):
        launch(np.zeros(1), invert, Permission.READ)
