"""`tr.to` keeps views of one array as views of one array."""

import numpy as np
import pytest
from hardware import HAS_CUDA

import treadle as tr
from treadle.backends.recording import recording_to
from treadle.runtime.recording import Recording
from treadle.runtime.targets import parse_target
from treadle.tensor.operations.placeholders import Placeholder


@pytest.fixture
def accelerator():
    """Without a GPU, a recording device makes the same copies on the host."""
    if HAS_CUDA:
        yield "cuda"
        return
    with recording_to(Recording([parse_target("cuda:sm_90")]), Placeholder):
        yield "cuda"


@tr.kernel
def add_one(x):
    x[tr.index()] += 1


VIEWS = {
    "inner": lambda a: (a, a[1:-1, 1:-1]),
    "transposed": lambda a: (a, a.T),
    "reversed": lambda a: (a[::-1, ::-2], a[2]),
    "chain": lambda a: (a[:2], a[3:], a[1:4], a[1:4].copy()),
    "same column": lambda a: (a[:, 1], a[:, 1]),
    "columns": lambda a: (a[1:, 0], a[:-1, 0], a[:, 1]),
    "types": lambda a: (a.view(np.uint8).ravel()[3:], a[1:], a.view(np.complex128).imag),
    "element": lambda a: (a, a[2, 2, ...], a[:0]),
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_store_shows_in_every_view(accelerator, name):
    original, expected = (VIEWS[name](np.arange(30.0).reshape(5, 6)) for _ in range(2))
    moved = tr.to(original, accelerator)
    assert all(map(np.array_equal, tr.to(moved, "cpu"), expected))
    add_one(moved[1])
    expected[1][...] += 1
    back = tr.to(moved, "cpu")
    assert all(map(np.array_equal, back, expected))
    assert {type(view) for view in back} == {np.ndarray}
    for views in (back, expected):
        views[0][...] += 1
    assert all(map(np.array_equal, back, expected))
    assert all(map(np.array_equal, original, VIEWS[name](np.arange(30.0).reshape(5, 6))))


def test_views_inside_objects_and_closures(accelerator):
    grid = np.zeros(6)
    inner = grid[1:-1]
    holder, get = tr.to(({"grid": grid}, lambda: inner), accelerator)
    add_one(get())
    assert tr.to(holder["grid"], "cpu").tolist() == [0, 1, 1, 1, 1, 0]


def test_views_that_share_no_element_are_packed(accelerator):
    columns = tuple(np.arange(30.0).reshape(10, 3).T)
    moved = tr.to(columns, accelerator)
    assert [column.strides for column in moved] == [(8,)] * 3
    matrix = tr.to(np.ones((10, 3)), accelerator)
    assert [column.strides for column in tr.to(tuple(matrix.T), "cpu")] == [(8,)] * 3
