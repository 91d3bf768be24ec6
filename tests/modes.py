"""Runs a test with compiled kernels, and again with interpreted ones."""

import numpy as np
import pytest

import treadle as tr


@pytest.fixture(params=["compiled", "interpreted"])
def kernel(request, monkeypatch):
    """Stands for `tr.kernel`. The mode is fixed when a kernel is made, so make it in the test."""

    def make(function):
        with monkeypatch.context() as patch:
            patch.setenv("TREADLE_INTERPRET", str(int(request.param == "interpreted")))
            return tr.kernel(function)

    return make


def _store_each(out, function, columns):
    i = tr.index()
    out[i] = function(*[column[i].item() if weak else column[i] for column, weak in columns])


@pytest.fixture
def stored(kernel, run):
    """`stored(f, xs, ys, dtype=...)` lists what a kernel stores of `f(x, y)`, for each pair.

    The numbers reach `f` at run time, each with the class that it has here.
    """

    def store_each(function, *columns, dtype=np.int64):
        given = tuple(
            (np.asarray(c), None if isinstance(c[0], np.generic) else "weak") for c in columns
        )
        out = np.zeros(len(columns[0]) if columns else 1, dtype)
        return run(kernel(_store_each), out, function, given)[0].tolist()

    return store_each
