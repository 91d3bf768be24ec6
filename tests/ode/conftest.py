"""A solver takes long to compile, so only some tests also assemble theirs for a GPU."""

import pytest

import treadle as tr


@pytest.fixture(params=["cpu", "cuda"][: len(tr.devices())])
def place(request):
    """Like `device`, without the assembling where there is no GPU."""
    return request.param
