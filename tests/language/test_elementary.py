"""The math functions against wider types and mpmath, over their whole domains."""

import math
import os
import platform
import re
import subprocess
import sys

import accuracy
import numpy as np
import pytest

import treadle as tr
from treadle.language.elementary.overrides import OVERRIDES

NAMES = sorted(accuracy.FUNCTIONS)
both_types = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def test_every_override_is_tested():
    assert set(OVERRIDES) == {f"{name}_float{bits}" for name in NAMES for bits in (32, 64)}
    assert all(map(callable, OVERRIDES.values()))


@both_types
@pytest.mark.parametrize("name", NAMES)
def test_error_over_the_whole_domain(run, device, name, dtype):
    arrays = accuracy.arguments(name, dtype, 500 if dtype == np.float64 else 20_000)
    out, *_ = run(accuracy.apply, np.empty_like(arrays[0]), accuracy.FUNCTIONS[name][0], *arrays)
    errors = accuracy.errors(name, arrays, out)
    # NVIDIA counts its bounds, 4 at most and 5 for erfc, from the correctly rounded result.
    bound = 4 if device == "cpu" else 5.5 if name == "erfc" else 4.5
    assert errors.max() <= bound, [array[errors.argmax()] for array in arrays]


def test_the_measure_notices_wrong_results():
    x = np.array([1, 1, -0.0, np.inf, 1, 1e-45], np.float32)
    wrong = np.array([0.8414715, np.nan, 0, 0, -0.841471, 0], np.float32)
    errors = accuracy.errors("sin", (x,), wrong)
    assert errors == pytest.approx([8.53, np.inf, np.inf, np.inf, np.inf, 1], abs=0.01)


@both_types
@pytest.mark.parametrize("name", NAMES)
def test_no_call_is_made_lane_by_lane(name, dtype):
    x = np.ones(4, dtype)
    arrays = [x] * (1 + (name in accuracy.BINARY))
    compiled = accuracy.apply.compile_for("cpu", x, accuracy.FUNCTIONS[name][0], *arrays)
    assert not re.search(rf"@{name}f?\(", compiled.llvm)


@both_types
def test_exact_results_are_exact_on_a_cpu(dtype):
    def check(name, expected, *arrays):
        out = np.empty(len(expected), dtype)
        arrays = [np.array(array, dtype) for array in arrays]
        accuracy.apply(out, accuracy.FUNCTIONS[name][0], *arrays)
        np.testing.assert_array_equal(out, np.array(expected, dtype), name)

    info = np.finfo(dtype)
    twos = np.arange(info.minexp - info.nmant, info.maxexp)
    check("exp2", np.ldexp(1.0, twos), twos)
    check("log2", twos, np.ldexp(1.0, twos))
    check("pow", np.ldexp(1.0, twos), [2] * len(twos), twos)
    tens = range(-37, 39) if dtype == np.float32 else range(-307, 309)
    check("log10", tens, [float(f"1e{k}") for k in tens])
    pairs = [(b, e) for b in range(-300, 300) for e in range(54) if abs(b**e) <= 2 << info.nmant]
    check("pow", [b**e for b, e in pairs], *zip(*pairs))
    check("pow", range(4000), np.arange(4000) ** 2, [0.5] * 4000)
    check("exp", [1], [0])
    check("cosh", [1], [0])
    check("cbrt", range(-200, 200), np.arange(-200, 200) ** 3)
    check("hypot", [5, 13, 7], [3, -5, 0], [4, 12, -7])
    check("log", [0], [1])
    check("cos", [1, -1], [0, math.pi])
    check("sin", [1], [math.pi / 2])
    check("acos", [math.pi, math.pi / 2, 0], [-1, 0, 1])
    check("asin", [math.pi / 2], [1])
    check("atan", [math.pi / 4, math.pi / 2], [1, math.inf])
    check("atan2", np.arange(5) * math.pi / 4, [0, 3, 3, 3, 0], [3, 3, 0, -3, -3])
    check("tanh", [1, -1], [20, -math.inf])
    check("expm1", [-1], [-math.inf])
    check("erf", [1, 1, -1], [6, math.inf, -math.inf])
    check("erfc", [2, 1, 0], [-math.inf, 0, math.inf])


@both_types
@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf"])
def test_bounded_functions_stay_bounded_on_a_cpu(name, dtype):
    x = np.linspace(0, 21, 500_000, dtype=dtype)
    x = np.concatenate([x, accuracy.neighbours(np.arange(1, 9) * math.pi / 2, dtype, 5000)])
    out = np.empty_like(x)
    accuracy.apply(out, accuracy.FUNCTIONS[name][0], x)
    assert np.abs(out).max() == 1


@tr.kernel
def _scattered(out, x, one):
    i = tr.index()
    out[i] = math.sin(one)
    if i % 3:
        out[i] = math.sin(x[i])


@both_types
def test_huge_angles_in_some_lanes_and_in_uniform_values(run, dtype):
    x = np.array([1, 1e30, 3e9, -1e20, 0.25] * 15, dtype)
    out, *_ = run(_scattered, np.empty_like(x), x, dtype(1e25))
    x[::3] = 1e25
    assert accuracy.errors("sin", (x,), out).max() <= 4


@pytest.mark.parametrize("options", [{"fastmath": True}, {"fma": False}])
def test_options_do_not_change_the_functions_on_a_cpu(options):
    def body(out, x):
        i = tr.index()
        out[i, 0], out[i, 1], out[i, 2] = math.exp(x[i]), math.sin(x[i]), math.log1p(x[i])

    (x,) = accuracy.arguments("sin", np.float64, 500)
    out = np.empty((len(x), 3))
    tr.kernel(**options)(body).over(len(x))(out, x)
    for name, column in zip(["exp", "sin", "log1p"], out.T):
        assert accuracy.errors(name, (x,), column).max() <= 4


_ELSEWHERE = """
import sys, accuracy, numpy as np
for name in sys.argv[1:]:
    for dtype in (np.float32, np.float64):
        arrays = accuracy.arguments(name, dtype, 100)
        out = np.empty_like(arrays[0])
        accuracy.apply(out, accuracy.FUNCTIONS[name][0], *arrays)
        assert accuracy.errors(name, arrays, out).max() <= 4, (name, dtype)
print(*(name.split(".")[-1] for name in sys.modules if ".elementary." in name))
"""


def _in_a_new_process(names, **environment):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment}
    command = [sys.executable, "-c", _ELSEWHERE, *names]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.split())


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86-64")
def test_error_with_avx2():
    assert "power" in _in_a_new_process(NAMES, TREADLE_CPU="x86-64-v3")


def test_only_the_families_in_use_are_imported(tmp_path):
    imported = _in_a_new_process(["log"], TREADLE_CACHE_DIR=str(tmp_path))
    assert imported == {"coefficients", "formats", "logarithm", "overrides"}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_whole_power_that_the_type_can_hold_is_exact(run, dtype):
    @tr.kernel
    def powers(out, bases, exponents):
        i, j = tr.index()
        out[i, j] = bases[i] ** exponents[j]

    bases, exponents = np.array([3, -5, 1.5, 10, 0.25, 7, 0], dtype), np.arange(8, dtype=dtype)
    expected = [[float(base) ** n for n in range(8)] for base in bases]
    assert run(powers, np.zeros((7, 8), dtype), bases, exponents)[0].tolist() == expected
    halves = run(powers, np.zeros((2, 8), dtype), np.array([2, -4], dtype), -exponents)[0]
    assert halves.tolist() == [[base**-n for n in range(8)] for base in (2.0, -4.0)]


_EXPONENTS = (0.5, -0.5, 1.5, -1.5, 2.5, -3.5, -2, -3, 5, 6, 7.0, -12, 31.5, 32)


@both_types
def test_powers_with_constant_exponents(run, dtype):
    @tr.kernel
    def powers(out, x):
        i = tr.index()
        for row, exponent in tr.unroll(enumerate(_EXPONENTS)):
            out[row, i] = x[i] ** exponent

    random, info = np.random.default_rng(0), np.finfo(dtype)
    spread = 2.0 ** (random.uniform(-1, 1, 200) * random.choice([2, 30, info.maxexp], 200))
    x = np.concatenate([accuracy.special_values(dtype), spread, -spread[:20]]).astype(dtype)
    out, _ = run(powers.over(len(x)), np.empty((len(_EXPONENTS), len(x)), dtype), x)
    for exponent, found in zip(_EXPONENTS, out, strict=True):
        errors = accuracy.errors("pow", (x, np.full_like(x, exponent)), found)
        is_tiny = abs(found) < info.smallest_normal / info.eps  # The low parts underflow there.
        assert errors[~is_tiny].max() < 0.51 and errors.max() < 3, (exponent, x[errors.argmax()])
