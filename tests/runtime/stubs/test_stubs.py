"""A launch that skips Python must still notice everything that the Python path would."""

import abc
import collections
import enum
import functools
import gc
import types
import weakref
from dataclasses import dataclass

import numpy as np
import pytest
from reinterpreting import viewed_as

import treadle as tr
from treadle.runtime.stubs import assembler


@pytest.fixture
def value_of(device, settled):
    """What a function gives for 7 in a kernel: at once, and again by a stub."""

    @tr.kernel
    def apply(out, function):
        out[tr.index()] = function(7)

    out = tr.zeros(1, np.complex128, device=device)

    def evaluate(function):
        apply(out, function)
        first = tr.to(out, "cpu")[0]
        settled(lambda: apply(out, function))
        assert str(tr.to(out, "cpu")[0]) == str(first)
        return first

    return evaluate


GAIN = 2
MODULE = types.ModuleType("settings")


def helper(x, extra=0, *, more=0):
    return abs(x) * GAIN + extra + more


def test_globals_builtins_helpers_and_defaults(value_of, monkeypatch):
    here = globals()
    call = lambda x: helper(x)
    assert value_of(call) == 14
    changes = [
        (lambda: monkeypatch.setitem(here, "GAIN", 3), 21),
        (lambda: monkeypatch.setitem(here, "GAIN", 4), 28),
        (lambda: monkeypatch.setitem(here, "GAIN", 0.5), 3.5),
        (lambda: monkeypatch.setitem(here, "abs", lambda x: -x), -3.5),
        (lambda: monkeypatch.setattr(helper, "__defaults__", (10,)), 6.5),
        (lambda: monkeypatch.setattr(helper, "__defaults__", (99, 20)), 16.5),
        (lambda: monkeypatch.setitem(helper.__kwdefaults__, "more", 1), 17.5),
        (lambda: monkeypatch.setattr(helper, "__code__", (lambda x, y=0: x + y).__code__), 27),
        (lambda: monkeypatch.setitem(here, "helper", lambda x: x + MODULE.shift), 8),
        (lambda: monkeypatch.setattr(MODULE, "shift", 2), 9),
    ]
    monkeypatch.setattr(MODULE, "shift", 1, raising=False)
    for change, expected in changes:
        change()
        assert value_of(call) == expected


def test_the_sign_of_a_compiled_in_zero(value_of, monkeypatch):
    for zero in (0.0, -0.0, np.float32(0), np.float32(-0.0)):
        monkeypatch.setitem(globals(), "GAIN", zero)
        assert value_of(lambda x: np.copysign(x, GAIN)) == np.copysign(7, zero)


def test_closures_made_afresh_share_a_stub(value_of, settled, device):
    def scaled(factor):
        return lambda x: x * factor

    for factor in (2, 3, 4, 0.5, 1j, True, np.float32(3), np.int8(-2), np.complex64(1 - 2j)):
        assert value_of(scaled(factor)) == 7 * factor
    out = tr.zeros(1, device=device)
    factors = iter(np.linspace(1, 2, 50).tolist())
    settled(lambda: set_first.over(1)(out, scaled(next(factors))))


@tr.kernel
def set_first(out, function):
    out[0] = function(1)


def test_objects_and_their_classes(value_of):
    class Scale:
        offset = 1

        def __init__(self, factor):
            self.factor = factor

        def __call__(self, x):
            return x * self.factor + self.offset

    class Negated(Scale):
        def __call__(self, x):
            return -super().__call__(x)

    @dataclass(slots=True)
    class Slotted:
        factor: tr.Const

        def times(self, x):
            return x * self.factor

    scale, slotted = Scale(2), Slotted(3)
    assert value_of(scale) == 15
    scale.factor = 0.5
    assert value_of(scale) == 4.5
    Scale.offset = 2
    assert value_of(scale) == 5.5
    scale.offset = 3
    assert value_of(scale) == 6.5
    scale.__class__ = Negated
    assert value_of(scale) == -6.5
    Scale.__call__ = lambda self, x: x
    assert value_of(scale) == -7
    assert value_of(slotted.times) == 21
    slotted.factor = 4
    assert value_of(slotted.times) == 28


@pytest.mark.slow
def test_tuples_partials_strings_enums_and_identity(value_of):
    Mode = enum.Enum("Mode", "UP DOWN")
    Pair = collections.namedtuple("Pair", "low high")
    one, other = Pair, Mode

    def choose(items, x, mode=Mode.UP, name="a", same=one):
        sign = 1 if mode is Mode.UP else -1
        return (
            sign * (sum(items) + x) + (100 if name == "b" else 0) + (1000 if same is other else 0)
        )

    for items, keywords in [
        ((1, 2), {}),
        ((1, 2, 3), {}),
        (Pair(4, 5), {"mode": Mode.UP}),
        (Pair(4, 5), {"mode": Mode.DOWN}),
        (range(4), {"name": "a"}),
        (range(5), {"name": "b"}),
        ((), {"same": one}),
        ((), {"same": other}),
    ]:
        function = functools.partial(choose, items, **keywords)
        assert value_of(function) == function(7)


def test_adapters_and_overloads_registered_later(value_of, device):
    class Foreign:
        def __call__(self, x):
            return x

    def plain(x):
        return x

    assert (value_of(Foreign()), value_of(plain)) == (7, 7)
    tr.adapt(Foreign, lambda foreign: lambda x: x + 1)
    tr.overload(plain, target=device)(lambda x: x + 2)
    assert (value_of(Foreign()), value_of(plain)) == (8, 9)


@tr.kernel
def copy(out, source):
    out[tr.index()] = source[tr.index()]


def test_every_change_of_layout(device, settled):
    whole = np.arange(240.0).reshape(12, 20)
    keys = [
        np.s_[:],
        np.s_[:, ::2],
        np.s_[::-1],
        np.s_[:, :1],
        np.s_[3],
        np.s_[:, 3],
        np.s_[1, 2, ...],
    ]
    for host in (whole, whole.astype(np.float32), whole.astype(np.int64)):
        there = tr.to(host, device)
        for key in keys:
            out = tr.zeros(host[key].shape, device=device)
            settled(lambda: copy(out, there[key]))
            np.testing.assert_array_equal(tr.to(out, "cpu"), host[key])
    copy(tr.zeros((0, 3), device=device), there[:0])


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_a_stub_for_whole_elements_refuses_half_aligned_ones(device, settled, dtype):
    kernel, parts = tr.kernel(copy.__wrapped__), np.arange(82, dtype=np.finfo(dtype).dtype)
    out, before = tr.zeros(40, dtype, device=device), sum(tr.stats())
    for key in (np.s_[:-2], np.s_[1:-1]):
        there = viewed_as(tr.to(parts, device)[key], dtype)
        settled(lambda: kernel(out, there))
        np.testing.assert_array_equal(tr.to(out, "cpu"), parts[key].view(dtype))
    assert sum(tr.stats()) - before == 2


def test_what_only_host_arrays_can_be(settled):
    out, source = np.zeros(40), np.arange(40.0)
    settled(lambda: copy(out, source))
    unaligned = np.zeros(321, np.uint8)[1:].view(np.float64)
    unaligned[:] = -source
    settled(lambda: copy(out, unaligned))
    assert (out == -source).all()
    huge = np.lib.stride_tricks.as_strided(source, (2**31,), (0,))
    settled(lambda: copy(out, huge))
    assert (out == 0).all()
    for refused in (source.astype(">f8"), np.ma.array(source), set(source)):
        with pytest.raises(tr.CompileError, match="source"):
            copy(out, refused)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        copy(out, source)


def test_numbers_keywords_and_bad_calls(device, settled):
    @tr.kernel
    def fill(out, value, *rest, sign=1):
        out[tr.index()] = sign * (value + len(rest))

    out = tr.zeros(2, np.int64, device=device)
    calls = [((5,), {}), ((-(2**63),), {}), ((1, 0, 0), {}), ((1, (0, 0), 1), {"sign": -1})]
    for (args, keywords), expected in zip(calls, (5, -(2**63), 3, -3)):
        settled(lambda: fill(out, *args, **keywords))
        assert tr.to(out, "cpu").tolist() == [expected] * 2
    with pytest.raises(tr.CompileError, match="64 signed bits"):
        fill(out, 2**63)
    with pytest.raises(
        TypeError, match=r"fill\(\) missing 1 required positional argument: 'value'"
    ):
        fill(out)


def test_a_failure_and_a_bad_range(device, settled):
    @tr.kernel
    def mirror(out):
        tile = tr.shared(4, out.dtype)
        tile[tr.local_index()] = tr.index()
        tr.barrier()
        out[tr.index()] = tile[3 - tr.local_index()]

    out = tr.zeros(8, device=device)
    settled(lambda: mirror.over(8, group=4)(out))
    with pytest.raises(IndexError, match=r"\(8,\)(.|\n)*test_stubs"):
        mirror.over(12, group=4)(out)
        tr.synchronize()
    with pytest.raises(ValueError, match="multiple of its group"):
        mirror.over(6, group=4)(out)
    with pytest.raises(TypeError, match="tuple of ints"):
        mirror.over((8.0,), group=4)


def test_an_interrupt_inside_a_guard_is_not_swallowed(settled):
    class Wrapper:
        interrupts = 0

    def unwrap(wrapper):
        if Wrapper.interrupts:
            Wrapper.interrupts -= 1
            raise KeyboardInterrupt
        return source

    source, out = np.ones(3), np.zeros(3)
    tr.adapt(Wrapper, unwrap)
    settled(lambda: copy(out, Wrapper()))
    Wrapper.interrupts = 1
    with pytest.raises(KeyboardInterrupt):
        copy(out, Wrapper())


@pytest.mark.slow
def test_a_stub_keeps_no_array_alive(device, settled):
    out, table = tr.zeros(1, device=device), tr.full(3, 5.0, device=device)
    function = (lambda table: lambda x: table[x])(table)
    settled(lambda: set_first.over(1)(out, function))
    watched = [weakref.ref(item) for item in (out, table, function)]
    out = table = function = None
    gc.collect()
    assert [reference() for reference in watched] == [None] * 3


def test_bind_compiles_now_and_sees_later_changes(device, settled, monkeypatch):
    @tr.kernel
    def step(state, clock):
        state[tr.index()] += GAIN * clock.dt

    @dataclass
    class Clock:
        dt: float

    state, clock = tr.zeros(3, device=device), Clock(0.5)
    bound = step.bind(state, clock=clock)
    before = tr.stats()
    assert tr.to(state, "cpu").tolist() == [0, 0, 0]
    bound(), bound()
    clock.dt = 5.0
    bound()
    assert tr.stats() == before
    monkeypatch.setitem(globals(), "GAIN", 100)
    bound()
    step.over(1).bind(state, clock)()
    assert tr.to(state, "cpu").tolist() == [1012, 512, 512]
    settled(bound)
    with pytest.raises(tr.CompileError, match="clock"):
        step.bind(state, {})


def test_an_abstract_class_gains_a_subclass(value_of):
    class Fast(abc.ABC):
        pass

    class Thing:
        def __call__(self, x):
            return x if isinstance(self, Fast) else -x

    assert value_of(Thing()) == -7
    Fast.register(Thing)
    assert value_of(Thing()) == 7


def test_a_stub_replaces_its_like_and_no_other(device):
    @tr.kernel
    def fill(out, value):
        out[tr.index()] = value

    arrays = [tr.zeros(2, dtype, device=device) for dtype in (np.float32, np.float64)]
    for value in (1, 2, 3, 0.5):
        for out in arrays:
            fill.bind(out, value)
    assert len(fill._range.inline_cache.stubs) == 4


def test_the_native_test_for_contiguity_is_numpys():
    code = assembler.Assembler()
    axes = [code.load(assembler.ARGUMENTS, assembler.ITEMS + offset) for offset in (0, 8)]
    code.emit("packed", *axes, code.number(assembler.ITEMS), code.number(8))
    code.emit("move", code.number(1), into=assembler.STARTED)
    stub, x = code.finish(), np.zeros((4, 3, 5))
    keys = [np.s_[:], np.s_[:1], np.s_[::2], np.s_[::-1], 1]
    views = [x[first, second] for first in keys for second in keys]
    for view in (
        *views,
        x.T,
        x[:, None],
        x[..., :2],
        x[1, 1, 1, ...],
        np.broadcast_to(x[0], x.shape),
    ):
        assert stub(None, (view.shape, view.strides), None, None) == view.flags.c_contiguous
