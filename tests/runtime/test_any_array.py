"""Buffers and `__array_interface__` are arrays. Labelled ones are refused, with the conversion."""

import array
import ctypes
import itertools
import mmap
import threading
import types

import numpy as np
import pytest

import treadle as tr


def add_one(out, x):
    out[tr.index()] = x[tr.index()] + 1


ADD_ONE = tr.kernel(add_one)


class Interface:
    def __init__(self, array):
        self.array = array

    @property
    def __array_interface__(self):
        return self.array.__array_interface__


BUFFERS = {
    "array": lambda: array.array("d", [0] * 6),
    "bytearray": lambda: bytearray(6),
    "memoryview": lambda: memoryview(np.zeros((4, 6), np.float32)[::2, 1::2]),
    "cast": lambda: memoryview(bytearray(24)).cast("i", (2, 3)),
    "mmap": lambda: mmap.mmap(-1, 6),
    "ctypes": lambda: (ctypes.c_int16 * 3 * 2)(),
    "interface": lambda: Interface(np.zeros((2, 3), np.complex64).T),
}


@pytest.mark.parametrize("make", BUFFERS.values(), ids=BUFFERS)
def test_as_input_and_output(make, kernel):
    first, second, launch = make(), make(), kernel(add_one)
    for _ in range(3):
        launch(second, first)
        launch(first, second)
    assert np.asarray(first).size == 6
    assert (np.asarray(first) == 6).all() and (np.asarray(second) == 5).all()


@pytest.mark.parametrize("make", BUFFERS.values(), ids=BUFFERS)
def test_the_libraries_take_them(make, device):
    x = make()
    assert tr.elementwise(lambda a: a + 2)(x, out=x) is x
    moved = tr.to(x, device)
    assert tr.to(tr.reduce(np.add, moved), "cpu") == 12
    assert (tr.to(tr.scan(np.add, moved), "cpu") == np.arange(2, 14, 2)).all()


def test_read_only_ones_are_only_read():
    out, frozen = np.zeros(3), np.arange(3.0)
    frozen.flags.writeable = False
    image = types.SimpleNamespace(  # as Pillow gives it
        __array_interface__={"version": 3, "shape": (3,), "typestr": "|u1", "data": b"\0\1\2"}
    )
    for x in (b"\0\1\2", memoryview(frozen), Interface(frozen), image):
        ADD_ONE(out, x)
        assert out.tolist() == [1, 2, 3]
        with pytest.raises(ValueError, match="`out` is read-only"):
            ADD_ONE(x, out)


def test_a_buffer_is_let_go_after_the_launch(settled):
    growing = bytearray(3)
    settled(lambda: ADD_ONE(growing, growing))
    growing += b"\7"
    ADD_ONE(growing, growing)
    assert growing[3] == 8


def test_a_buffer_that_cannot_be_viewed_is_named():
    closed = mmap.mmap(-1, 3)
    closed.close()
    with pytest.raises(tr.CompileError, match="`x` is an array that cannot be viewed.*closed"):
        ADD_ONE(np.zeros(3), closed)


def labelled(kind):
    library = pytest.importorskip("pandas" if kind in ("Series", "DataFrame") else "xarray")
    values = {"a": [1.0, 2, 3]} if kind in ("DataFrame", "Dataset") else [1.0, 2, 3]
    return getattr(library, kind)(values)


@pytest.mark.parametrize("kind", ["Series", "DataFrame", "DataArray", "Dataset"])
def test_labelled_arrays_are_refused_with_the_conversion(kind, kernel):
    x, out = labelled(kind), np.zeros(3)
    for call in (
        lambda: kernel(add_one)(out, x),
        lambda: kernel(add_one)(x, out),
        lambda: kernel(lambda out: add_one(out, x.values)).over(3)(out),
        lambda: tr.elementwise(abs)(x),
        lambda: tr.elementwise(abs)(out, out=x),
        lambda: tr.reduce(np.add, x),
        lambda: tr.scan(np.add, x),
        lambda: tr.compute("s = x[i]", x=x),
        lambda: tr.copy_to(x, out),
    ):
        with pytest.raises(TypeError, match=rf"(?s){kind}.*\.to_numpy\(\)") as caught:
            call()
        assert "-packages" not in str(caught.value)


@pytest.mark.parametrize("kind", ["Series", "DataArray"])
def test_solvers_and_interpolators_convert_them(kind):
    x = labelled(kind)
    assert tr.interp.Interpolator(x, x)(x).tolist() == [1, 2, 3]
    found = tr.ode.solve(lambda t, y, p: 0 * y, (0, 1), x).y
    np.testing.assert_allclose(found.ravel(), [1, 2, 3])
    with pytest.raises(TypeError, match=rf"p has .*{kind}.*\.to_numpy"):  # A sweep, or names?
        tr.ode.solve(lambda t, y, p: (p,), (0, 1), [0.0], x)


class Strings:
    def __dlpack_device__(self):
        raise TypeError("strings have no DLPack type")

    __dlpack__ = __dlpack_device__


class Unloaded:
    __cuda_array_interface__ = __array_interface__ = property(lambda self: 1 / 0)


class Proxy:
    def __getattribute__(self, name):
        raise RuntimeError("outside its context")


class Unconvertible:
    pass


tr.adapt(Unconvertible, lambda _: 1 / 0)


class Frozen(dict):
    __setitem__ = None


def chain():
    node = None
    for _ in range(5000):
        node = types.SimpleNamespace(previous=node, state=np.zeros(1))
    return node


def figure():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    figure.add_subplot().plot([1, 2])
    return figure


FIELDS = [
    *(Strings, Unloaded, Proxy, Unconvertible, chain, figure, threading.Lock),
    lambda: Frozen(a=np.zeros(1)),
    lambda: labelled("DataFrame"),
    lambda: labelled("Dataset"),
    lambda: b"name",
]


@pytest.mark.parametrize("make", FIELDS)
def test_a_field_that_is_never_read_cannot_break_moving(make, run):
    @tr.kernel
    def from_field(out, model):
        add_one(out, model.x)

    out, model = run(from_field, np.zeros(3), types.SimpleNamespace(other=make(), x=np.ones(3)))
    assert out.tolist() == [2, 2, 2]


def test_a_launch_inside_jax_jit_says_why_it_cannot_run():
    jax = pytest.importorskip("jax")
    for transform in (jax.jit, jax.grad):
        with pytest.raises(TypeError, match=r"is stored to by a call that PyTorch or JAX"):
            transform(lambda x: ADD_ONE(np.zeros(3), x))(jax.numpy.ones(3))
        with pytest.raises(ValueError, match=r"read-only.*`tr.jit` function"):
            transform(lambda x: ADD_ONE(x + 1, x))(jax.numpy.ones(3))


@pytest.mark.parametrize("make", [bytes, bytearray, lambda items: array.array("d", list(items))])
def test_sequences_compare_as_in_python(make):
    @tr.jit
    def compared(a, b):
        return a == b, a != b, a < b, a[1:] >= b[:2], bool(a), np.sum(np.frombuffer(a, "u1") + 1)

    words = [make(word) for word in (b"", b"\0", b"ACG", b"ACT", b"GAC", b"ACGT")]
    for a, b in itertools.product(words, words):
        assert compared(a, b) == compared.__wrapped__(a, b)
    with pytest.raises(tr.CompileError, match=r"`\+` does not apply here to `bytes`"):
        tr.jit(lambda a: a + a)(words[2])
