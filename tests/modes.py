"""Runs a test with compiled kernels, and again with interpreted ones."""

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
