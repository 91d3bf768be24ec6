"""Device names, new arrays, and `tr.to`."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import treadle as tr

DTYPES = [bool, np.int8, np.uint16, np.int32, np.uint64, np.float32, np.float64]


def test_the_cpu_comes_first_and_auto_prefers_a_gpu():
    cpu, *gpus = tr.devices()
    assert cpu == "cpu" and gpus == [f"cuda:{n}" for n in range(len(gpus))]
    assert isinstance(tr.zeros(1, device="auto"), tr.Array if gpus else np.ndarray)


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "CPU", None])
def test_an_unknown_device_lists_the_known_ones(name):
    with pytest.raises(ValueError, match='"cuda:N"'):
        tr.to(np.zeros(1), name)


def test_an_absent_gpu_is_a_device_error():
    with pytest.raises(tr.DeviceError):
        tr.zeros(1, device="cuda:999")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), 5, (3, 0), (3, 7)])
def test_empty_zeros_and_full(device, shape, dtype):
    empty = tr.empty(shape, dtype=dtype, device=device)
    assert (empty.shape, empty.dtype) == (np.empty(shape).shape, dtype)
    assert isinstance(empty, np.ndarray if device == "cpu" else tr.Array)
    zeros = tr.zeros(shape, dtype=dtype, device=device)
    np.testing.assert_array_equal(tr.to(zeros, "cpu"), np.zeros(shape, dtype), strict=True)
    full = tr.full(shape, 3, dtype=dtype, device=device)
    np.testing.assert_array_equal(tr.to(full, "cpu"), np.full(shape, 3, dtype), strict=True)


def test_default_dtypes_are_numpys(device):
    arrays = tr.zeros(1, device=device), *(tr.full(1, v, device=device) for v in (1, 1.0, True))
    assert [array.dtype for array in arrays] == [np.float64, np.int64, np.float64, bool]


def test_bad_shapes_and_fills_are_refused(device):
    with pytest.raises(ValueError, match="negative"):
        tr.empty((2, -1), device=device)
    with pytest.raises(TypeError, match="shape"):
        tr.zeros(2.5, device=device)
    with pytest.raises(ValueError, match="one number"):
        tr.full(2, [1, 2], device=device)


class Pair(NamedTuple):
    left: object
    right: object


@dataclass(frozen=True, slots=True)
class Frozen:
    content: object

    def get(self):
        return self.content


class Plain:
    pass


def nest(array):
    plain = Plain()
    plain.array, plain.itself, plain.label = array, plain, "plain"
    closure = lambda: array
    return Pair([Frozen(array).get, {"a": plain}], (closure, functools.partial(Frozen, array)))


def arrays_in(nested):
    (method, mapping), (closure, partial) = nested.left, nested.right
    return method(), mapping["a"].itself.array, closure(), partial().content


def test_to_rebuilds_objects_around_one_moved_array(device):
    array = np.arange(6.0)
    nested = nest(array)
    moved = tr.to(nested, device)
    first, *others = arrays_in(moved)
    assert isinstance(first, np.ndarray if device == "cpu" else tr.Array)
    assert all(other is first for other in others)
    assert all(original is array for original in arrays_in(nested))
    np.testing.assert_array_equal(arrays_in(tr.to(moved, "cpu"))[2], array)


def test_what_is_already_there_is_returned_as_it_is(device):
    for thing in (tr.to(nest(np.zeros(2)), device), tr.zeros(2, device=device), 5, len, Plain()):
        assert tr.to(thing, device) is thing


def test_any_view_makes_the_round_trip(device):
    array = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    for view in (array.T, array[::-1, 1:, ::2], array[:0], array[1, 1, 1, ...]):
        np.testing.assert_array_equal(tr.to(tr.to(view, device), "cpu"), view, strict=True)
