"""A slice of the array fuzzer and of the table of calls. Their modules say how to run the rest."""

import itertools

import pytest
from fuzz import arrays, calls


@pytest.mark.slow
def test_generated_programs(place):
    seeds = range(8) if place == "cpu" else range(8, 9)
    assert sum(arrays.check(arrays.Program(seed), place) for seed in seeds) > 5 * len(seeds)


@pytest.mark.slow
@pytest.mark.parametrize("part", range(2))
def test_calls(place, part):
    step = 16 if place == "cpu" else 80
    dtypes = itertools.cycle(["f8", "i4", "f4", "u1", "i8"])
    for call, dtype in zip(calls.calls_for(place)[part * step // 2 :: step], dtypes, strict=False):
        try:
            calls.check(call, place, dtype)
        except Exception as error:
            raise AssertionError(f"{call}, for {dtype}") from error
