import functools

import pytest
from agreeing import agrees_on


@pytest.fixture
def agrees():
    """`agrees(function, *arguments)` compares `tr.jit(function)` with CPython, on each device."""
    return functools.partial(agrees_on, "cpu")


@pytest.fixture
def agrees_on_cpu():
    """The same, for what a GPU lacks."""
    return functools.partial(agrees_on, "cpu")
