"""Generated kernels compute, bit for bit, what CPython does."""

from collections import Counter

import numpy as np
import pytest
from fuzz import gradients, serial, sharing, smooth, state
from fuzz.compare import NOT_RUN, check, nearest_width
from fuzz.programs import generate
from fuzz.shrink import report, shrink
from hypothesis import HealthCheck, Phase, assume, given, seed, settings, strategies

from treadle.backends.cpu import widths


@pytest.mark.slow
@pytest.mark.parametrize(
    "batch", [0, 1, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in (2, 3))]
)
def test_generated_kernels_match_cpython(device, batch):
    # A smaller seed is not a simpler program, so the program's text is what gets shrunk.
    @seed(batch)
    @settings(
        max_examples=40,
        phases=[Phase.generate],
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
    )
    @given(strategies.integers(2**32, 2**64).map(generate))
    def matches(program):
        verdict = check(program, device)
        assume(verdict.status not in NOT_RUN)
        if verdict.failed:
            smaller = shrink(program, lambda p: check(p, device).status == verdict.status, 10)
            pytest.fail(report(smaller, check(smaller, device)), pytrace=False)

    matches()


@pytest.mark.exhaustive
def test_few_generated_kernels_end_in_an_error():
    statuses = Counter(check(generate(seed), "cpu").status for seed in range(1000, 1040))
    assert statuses["agreed"] >= 34, statuses


@pytest.mark.slow
@pytest.mark.parametrize("batch", range(4))
def test_items_that_share_memory_match_a_serial_loop(device, batch):
    for program in map(sharing.generate, range(20 * batch, 20 * batch + 20)):
        verdict = serial.check(program, device)
        if verdict.failed:
            pytest.fail(report(program, verdict), pytrace=False)


@pytest.mark.slow
def test_items_that_share_memory_may_run_in_any_order():
    for program in map(sharing.generate, range(200)):
        forwards, backwards = (serial.make_arguments(program, 0, True) for _ in range(2))
        serial.run_serially(program, forwards)
        serial.run_serially(program, backwards, step=-1)
        assert all(np.array_equal(forwards[n], backwards[n]) for n in forwards), program.source


@pytest.mark.slow
@pytest.mark.parametrize("lanes", [1, 4, 64])
def test_other_numbers_of_lanes_match_too(lanes, monkeypatch):
    monkeypatch.setattr(widths, "default_width", nearest_width(lanes))
    verdicts = [check(generate(100 * lanes + seed), "cpu") for seed in range(10)]
    assert [verdict for verdict in verdicts if verdict.failed] == []
    assert sum(verdict.status == "agreed" for verdict in verdicts) > 4


@pytest.mark.slow
def test_kernels_whose_helpers_stay_out_of_line_match_too(device, monkeypatch):
    for limit in ("_SMALL_KERNEL", "_GROWTH", "_GROWTH_IN_LOOPS"):
        monkeypatch.setattr(f"treadle.compiler.passes.inline.{limit}", -(10**9))
    verdicts = [check(generate(seed), device) for seed in range(25, 37)]
    assert [verdict for verdict in verdicts if verdict.failed] == []
    assert sum(verdict.status == "agreed" for verdict in verdicts) > 6


@pytest.mark.exhaustive
def test_kernels_that_are_split_into_functions_match_too(device, monkeypatch):
    monkeypatch.setattr("treadle.compiler.passes.outline._HUGE_KERNEL", 0)
    monkeypatch.setattr("treadle.compiler.passes.outline._PIECE", 10)
    verdicts = [check(generate(seed), device) for seed in range(25)]
    assert [verdict for verdict in verdicts if verdict.failed] == []
    assert sum(verdict.status == "agreed" for verdict in verdicts) > 15


@pytest.mark.slow
def test_generated_programs_with_aliases_and_generators_match_cpython(device):
    shorter = sorted(map(state.generate, range(40)), key=lambda program: len(program.source))[8:12]
    verdicts = {program.seed: state.check(program, device) for program in shorter}
    assert {seed: verdict for seed, verdict in verdicts.items() if verdict.failed} == {}
    assert sum(verdict.status == "agreed" for verdict in verdicts.values()) >= 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("generator", "number"),
    [*((smooth.items, n) for n in (1, 9, 16)), *((smooth.hosts, n) for n in (0, 2))],
)
def test_generated_functions_have_the_derivatives_of_finite_differences(device, generator, number):
    program = generator.generate(number)
    verdict = gradients.check(program, device)
    assert verdict.status == "agreed", report(program, verdict)
