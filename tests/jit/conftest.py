import functools

import pytest
from agreeing import agrees_on
from emulated_gpu import place  # noqa: F401


@pytest.fixture
def agrees(place):  # noqa: F811
    """`agrees(function, *arguments)` compares `tr.jit(function)` with CPython, on each device."""
    return functools.partial(agrees_on, place)


@pytest.fixture
def agrees_on_cpu():
    """The same, for what a GPU lacks."""
    return functools.partial(agrees_on, "cpu")
