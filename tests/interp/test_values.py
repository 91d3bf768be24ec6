"""Types and shapes of values and coordinates, and the interpolator as an object."""

import copy
import os
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import interpolate

import treadle as tr
from treadle.interp import Interpolator


@tr.kernel
def check_type(function, x, expected):
    assert type(function(x)) is expected


@pytest.mark.parametrize(
    ("kind", "values", "x", "result"),
    [
        ("cubic", "f4", "f4", "f4"),
        ("linear", "f4", "f8", "f8"),
        ("nearest", "f4", "f8", "f8"),
        ("cubic", "f8", "f4", "f8"),
        ("linear", "f2", "f2", "f4"),
        ("linear", "f4", "i8", "f4"),
        ("nearest", "u1", "f4", "f4"),
        ("cubic", "u1", "f4", "f4"),
        ("cubic", "u1", "f8", "f8"),
        ("linear", "u4", "f8", "f8"),
        ("linear", "i8", "f4", "f4"),
        ("cubic", "c8", "f4", "c8"),
    ],
)
def test_precision_is_that_of_the_values_and_the_coordinates(call, run, kind, values, x, result):
    points, y = np.array([0, 0.7, 2.1, 2.9, 4]), np.array([250, 3, 200, 0, 17]).astype(values)
    y = y * (1 - 2j) if values == "c8" else y
    at, own = np.array([0, 0.3, 1.1, 3.3, 4]).astype(x), Interpolator(y, points, kind, 0.0)
    exact = y.astype(np.result_type(y, float))
    found = call(own, at)
    assert found.dtype == result
    rounding = np.finfo(result).eps
    expected = interpolate.interp1d(points, exact, kind)(at.astype(float))
    assert_allclose(found, expected, rtol=0, atol=4000 * rounding)
    run(check_type.over(1), own, at[1], found.dtype.type)


def test_bools_and_lists_are_promoted():
    assert Interpolator([False, True])(0.25) == 0.25
    found = Interpolator([[1, 2], [3, 5]], kind="nearest")(1, [0, 1])
    assert found.dtype == np.float64 and found.tolist() == [3, 5]
    assert Interpolator(np.array([1, 2], ">f8"))(0.5) == 1.5


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(3,), (2, 2), (40,)])
def test_values_with_trailing_axes(call, random, shape):
    points, x = np.sort(random.random(6)), random.uniform(-0.2, 1.2, (4, 5))
    values = random.random((6, *shape)) + 1j * random.random((6, *shape))
    own = Interpolator(values, points, "cubic", np.nan)
    theirs = interpolate.CubicSpline(points, values, extrapolate=False)
    inside = np.clip(x, points[0], points[-1])
    assert_allclose(call(own, x), theirs(x), atol=1e-12)
    assert_allclose(call(own.gradient, inside), theirs(inside, 1)[None], atol=1e-10)
    assert_allclose(call(own.hessian, inside), theirs(inside, 2)[None, None], atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(("channels", "dtype"), [(3, np.uint8), (3, np.float16), (20, np.uint32)])
def test_a_colour_image_in_a_kernel(run, random, channels, dtype):
    @tr.kernel
    def shade(out, image, points):
        i = tr.index()
        y, x = points[i]
        down, across = image.gradient(y, x)
        out[i, 0], out[i, 1], out[i, 2] = image(y, x), down, across

    image = random.integers(0, 256, (5, 6, channels)).astype(dtype)
    points = random.uniform(-1, 6, (40, 2))
    own = Interpolator(image, (None, None), outside=0)
    found = run(shade.over(40), np.zeros((40, 3, channels)), own, points)[0]
    axes, inside = (range(5), range(6)), ((points >= 0) & (points <= (4, 5))).all(1)[:, None]
    for row, order in enumerate([(0, 0), (1, 0), (0, 1)]):
        table = image.astype(float)
        knots = tuple(np.r_[0.0, axis, axis[-1]] for axis in axes)
        expected = interpolate.NdBSpline(knots, table, 1)(points, nu=order) * inside
        assert_allclose(found[:, row], expected, atol=1e-10)


def test_complex_parts_are_separate_curves_for_pchip(call, random):
    real, imag, x = random.random(6), random.random(6), random.uniform(0, 5, 20)
    parts = [interpolate.PchipInterpolator(range(6), part)(x) for part in (real, imag)]
    assert_allclose(call(Interpolator(real + 1j * imag, kind="pchip"), x), parts[0] + 1j * parts[1])
    assert call(Interpolator(real + 0j, outside=2j), np.array([-1.0])) == 2j


@pytest.mark.slow
def test_broadcasting_views_and_numbers(device):
    plane = tr.to(Interpolator(np.add.outer([0.0, 10, 20], [0, 1, 2, 3])), device)
    y, x = np.linspace(0, 2, 5)[:, None], np.linspace(0, 3, 14)
    there_y, there_x = tr.to((y, x), device)
    found = plane(there_y, there_x[::-2])
    assert type(found) is type(there_x)
    assert_allclose(tr.to(found, "cpu"), 10 * y + x[::-2])
    assert_allclose(tr.to(plane(1.5, there_x), "cpu"), 15 + x)
    assert_allclose(tr.to(plane.gradient(there_y, there_x)[:, 4, 13], "cpu"), [10, 1])
    assert plane(there_y[:0], there_x).shape == (0, 14)
    assert type(plane(1, 2.5)) is np.float64 and plane(1, 2.5) == 12.5
    assert plane.gradient(1, np.float32(2.5)).tolist() == [10, 1]
    assert plane.hessian(1, 2.5).tolist() == [[0, 0], [0, 0]]


def test_it_can_be_built_from_arrays_on_a_device(device, random):
    points, y, x = np.sort(random.random(8)), random.random(8), random.random(20)
    for kind in ("linear", "cubic"):
        own = Interpolator(tr.to(y, device), tr.to(points, device), kind, np.nan)
        expected = interpolate.interp1d(points, y, kind, bounds_error=False)(x)
        assert_allclose(tr.to(own(tr.to(x, device)), "cpu"), expected)


def test_values_are_shared_and_all_else_is_fixed():
    points, y = np.array([0.0, 1, 3]), np.array([0.0, 1, 2])
    own = Interpolator(y, points)
    points[2], y[2] = -1, 5
    assert own(2.0) == 3
    with pytest.raises(AttributeError, match="immutable"):
        own.kind = "cubic"


def test_copies_and_pickles_give_the_same_results_without_compiling(random):
    own = Interpolator(random.random((5, 6)), ([0, 1, 2, 4, 8], None), ("cubic", "linear"), 0.0)
    points = random.uniform(0, 6, (2, 20))
    expected, before = own(*points), tr.stats().compiled
    for twin in (pickle.loads(pickle.dumps(own)), copy.copy(own), copy.deepcopy(own)):
        assert_array_equal(twin(*points), expected)
    other = Interpolator(np.ones((4, 9)), ([0, 3, 5, 6], None), ("cubic", "linear"), 1.0)
    assert_allclose(other(*points), 1)
    assert tr.stats().compiled == before


def test_one_of_two_is_chosen_at_run_time(run):
    @tr.kernel
    def choose(out, smooth, steps):
        i = tr.index()
        table = smooth if i % 2 else steps
        out[i] = table(i / 2)

    y = np.arange(4.0) ** 2
    tables = Interpolator(y, kind="cubic"), Interpolator(y, kind="previous")
    assert_allclose(run(choose, np.zeros(7), *tables)[0], (np.arange(7) / 2) ** 2, atol=1e-14)


def test_only_the_output_is_allocated(random):
    own = Interpolator(random.random((64, 64)), kind="cubic")
    y, x = np.linspace(0, 63, 500)[:, None], np.linspace(0, 63, 1000)
    for _ in range(2):  # The first compiles, and the second makes a plan.
        own(y, x)
    tracemalloc.start()
    try:
        size = own(y, x).nbytes
        assert tracemalloc.get_traced_memory()[1] < size + 50_000
    finally:
        tracemalloc.stop()


def test_scipy_is_imported_only_to_solve(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import pickle, sys\n"
        "from treadle.interp import Interpolator\n"
        "assert Interpolator([0, 2], kind='hermite', slopes=[0, 0])(0.5) == 1\n"
        "assert abs(pickle.load(sys.stdin.buffer)(1.5) - 2.25) < 1e-14\n"
        "assert 'scipy' not in sys.modules\n"
    )
    source = {"PYTHONPATH": str(Path(tr.__file__).parents[1])}
    spline = pickle.dumps(Interpolator([0, 1, 4, 9], kind="cubic"))
    subprocess.run([sys.executable, script], input=spline, env=os.environ | source, check=True)


FOUR = np.ones((4, 4))


@pytest.mark.parametrize(
    ("values", "options", "words"),
    [
        (FOUR, {"axes": (None, [0, 2, 1, 3])}, "axis 1: .*not sorted: knots 1 and 2 are 2.0 and 1"),
        (FOUR, {"axes": ([3, 2, 2, 0], None)}, "axis 0: the knots are repeated"),
        (FOUR, {"axes": (None, [0, 1, np.nan, 3])}, "axis 1: .*finite, and knot 2 is nan"),
        (FOUR, {"axes": (None, [0, 1, 2])}, r"axis 1: .*shape \(3,\), and there are 4 values"),
        (FOUR, {"axes": (FOUR, FOUR)}, r"axis 0: the knots have shape \(4, 4\)"),
        (FOUR, {"axes": (None, [-1e308, 0, 1, 1e308])}, "axis 1: .*rescale"),
        (FOUR, {"axes": (None,) * 3}, "no axis 2"),
        (FOUR, {"axes": ()}, "`axes` is empty"),
        (1.0, {}, "no axis 0"),
        ([], {"kind": "nearest"}, "axis 0: .*at least 1"),
        (np.ones((4, 0)), {"axes": (None,)}, "axis 1 of the values is empty"),
        ([[1, 2], [3]], {}, "rectangular"),
        (np.ma.masked_equal([1, 2], 2), {}, "masked"),
        (FOUR, {"boundary": "grid-constant"}, "axis 0: .*needs a number as `outside`"),
        ([1], {"axes": [2.0], "boundary": "grid-constant", "outside": 0}, "needs a spacing"),
        (FOUR, {"kind": "cubic", "boundary": "grid-constant", "outside": np.nan}, "finite fill"),
        (FOUR[:, :3], {"kind": "cubic"}, "axis 1: .*not-a-knot.* at least 4"),
        (
            np.diag([1, 1, np.inf, 1]),
            {"kind": ("next", "cubic")},
            r"axis 1: .*values\[2, 2\] is inf",
        ),
        (np.float32([3e38, -3e38] * 3), {"kind": "cubic"}, "overflow float32"),
        ([1, np.nan, 2], {"kind": "pchip"}, "axis 0: .*finite"),
        (
            np.eye(4),
            {"kind": "cubic", "boundary": ("flat", "periodic")},
            "axis 1: .*first and last",
        ),
        (FOUR, {"kind": ("linear", "qubic")}, "axis 1: `kind` must be one of .* not 'qubic'"),
        (FOUR, {"kind": ("linear",)}, "`kind` has 1 entries, and the grid has 2 axes"),
        (FOUR, {"boundary": "clamped"}, "axis 0: `boundary` must be"),
        (FOUR, {"outside": None}, "axis 0: `outside` must be .* or a number, not None"),
        (FOUR, {"outside": (0, (1, 2, 3))}, "axis 1: .*pair"),
        (FOUR, {"outside": 1j}, "axis 0: .*complex"),
        (FOUR, {"kind": "akima"}, "axis 0: .*one dimension"),
        (FOUR, {"axes": (None, [0, 1, 2, 4]), "kind": "lanczos"}, "axis 1: .*evenly"),
        ([1, 2], {"kind": "hermite"}, "axis 0: `slopes`"),
        ([1, 2], {"slopes": [0, 0]}, "axis 0: `slopes`"),
        ([1, 2], {"kind": "hermite", "slopes": [0]}, r"axis 0: the slopes have shape \(1,\)"),
        ([1, 2], {"kind": "hermite", "slopes": [0, np.nan]}, "axis 0: .*finite slopes"),
    ],
)
def test_bad_settings_are_refused(values, options, words):
    with pytest.raises(ValueError, match=words):
        Interpolator(values, **options)


def test_bad_types_and_calls_are_refused():
    with pytest.raises(TypeError, match="must hold numbers"):
        Interpolator(["a", "b"])
    with pytest.raises(TypeError, match="axis 0: the knots must be real"):
        Interpolator([1, 2], [1j, 2j])
    own = Interpolator(FOUR)
    with pytest.raises(TypeError, match="takes 2 coordinate.*not 1"):
        own(np.ones((5, 2)))
    with pytest.raises((TypeError, tr.CompileError), match="takes 2 coordinate.*not 1"):
        check_type.over(1)(own, 1.0, float)
    for bad in (1j, "1", None, np.ones(2, complex)):
        with pytest.raises(TypeError, match="coordinate 1 must be real"):
            own(1, bad)
    with pytest.raises(ValueError, match="broadcast"):
        own(np.ones(2), np.ones(3))
