"""A solver takes long to compile, so only some tests also assemble theirs for a GPU."""

import pytest
from hardware import DEVICES


@pytest.fixture(params=DEVICES)
def place(request):
    """Like `device`, without the assembling where there is no GPU."""
    return request.param
