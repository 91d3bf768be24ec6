"""Calls interpolators from Python on each device."""

import numpy as np
import pytest

import treadle as tr


@pytest.fixture
def call(device):
    """`call(function, *coordinates)` moves both to the device, and the result back."""

    def call_there(function, *coordinates):
        function, coordinates = tr.to((function, coordinates), device)
        return tr.to(function(*coordinates), "cpu")

    return call_there


@pytest.fixture
def random():
    return np.random.default_rng(7)


@pytest.fixture(params=["counting", "even", "uneven", "descending"])
def knots(request, random):
    """Eleven knots, and what to pass as their axis."""
    uneven = np.cumsum(random.uniform(0.1, 1, 11)) - 2
    points = {
        "counting": np.arange(11.0),
        "even": np.linspace(-0.3, 0.7, 11),
        "uneven": uneven,
        "descending": uneven[::-1],
    }[request.param]
    return points, None if request.param == "counting" else points
