"""`tr.reduce` and `tr.scan` agree with NumPy, and with Python's loops where order matters."""

import functools
import itertools
import math
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as tr

RANDOM = np.random.default_rng(0)
SHAPES = [
    *((n,) for n in (1, 7, 127, 128, 129, 1025, 8193, 70_001)),
    *((3, 9000), (9000, 3), (300, 40), (40, 300), (130, 2), (200, 24), (9, 1100), (131, 4100)),
    *((5, 140, 3), (3, 4, 130), (150, 1, 2, 5), (40, 9, 8), (300, 4)),
]
# For what no plan has a say in.
one_plan = pytest.mark.parametrize("call", ["own plan"], indirect=True)


def assert_same(result, expected):
    assert_array_equal(result, expected, strict=True)


def every_choice_of_axes(shape):
    axes = range(len(shape))
    return [each for count in range(len(shape) + 1) for each in itertools.combinations(axes, count)]


def compose(first, second):
    """Affine maps modulo 2**64, which do not commute."""
    return first[0] * second[0], first[1] * second[0] + second[1]


def as_map(n):
    return 2 * n + 1, n * n


def composed(x, axis):
    """The running compositions along an axis, which is the first of the result."""
    scales, shifts = as_map(np.moveaxis(x, axis, 0))
    shifts, distance = shifts.copy(), 1
    while distance < len(scales):
        pair = (scales[:-distance], shifts[:-distance]), (scales[distance:], shifts[distance:])
        scales[distance:], shifts[distance:] = compose(*pair)
        distance *= 2
    return np.array([scales, shifts])


def test_the_reference_composes_in_order():
    x = RANDOM.integers(0, 9, 11)
    assert tuple(composed(x, 0)[:, -1]) == functools.reduce(compose, map(as_map, x.tolist()))


@pytest.mark.slow
def test_sums_along_any_axes(call):
    for shape in SHAPES:
        x = RANDOM.integers(-999, 999, shape)
        for axes in every_choice_of_axes(shape):
            assert_same(call(tr.reduce, operator.add, x, axes, init=5), x.sum(axes) + 5)


@pytest.mark.slow
def test_operands_keep_their_order(call):
    for shape in SHAPES:
        x = RANDOM.integers(0, 999, shape)
        for axes in every_choice_of_axes(shape):
            kept = [size for axis, size in enumerate(shape) if axis not in axes]
            in_a_row = np.moveaxis(x, axes, range(len(axes))).reshape(-1, *kept)
            expected = compose((3, 4), composed(in_a_row, 0)[:, -1, None])
            result = call(tr.reduce, compose, x, axes, init=(3, 4), map=as_map)
            assert_same(result, np.array(expected)[:, 0])


@pytest.mark.slow
def test_scans_keep_their_order(call):
    for shape in SHAPES:
        x = RANDOM.integers(0, 999, shape)
        for axis in range(len(shape)):
            expected = np.moveaxis(compose((3, 4), composed(x, axis)), 1, axis + 1)
            assert_same(call(tr.scan, compose, x, axis, init=(3, 4), map=as_map), expected)


def test_long_axes_keep_their_order(call):
    """A GPU's scan has over 32 * 32 parts here, and a subgroup reduces several chunks."""
    for shape in [(1, 1024 * 1100 + 5), (3, 1024 * 34), (2100, 513), (9, 2**19 + 777)]:
        x = RANDOM.integers(0, 999, shape)
        scales, shifts = as_map(x)
        products = np.cumprod(scales[:, ::-1], 1)[:, ::-1]
        last = shifts[:, -1] + (shifts[:, :-1] * products[:, 1:]).sum(1)
        result = call(tr.reduce, compose, x, 1, init=(1, 0), map=as_map)
        assert_same(result, np.array([products[:, 0], last]))
        result = np.array(call(tr.scan, compose, x, 1, init=(1, 0), map=as_map))
        assert_same(result[..., 0], np.array(as_map(x[:, 0])))
        assert_same(result[..., 1:], compose(result[..., :-1], (scales[:, 1:], shifts[:, 1:])))


def test_narrow_elements_keep_their_order(call):
    x = RANDOM.integers(0, 99, 70_001)
    result = call(tr.reduce, compose, x.astype(np.int8), map=lambda n: as_map(np.int64(n)))
    assert_same(result, composed(x, 0)[:, -1])


@pytest.mark.exhaustive
def test_a_scan_carries_every_type_from_part_to_part(call):
    def latest(first, second):
        return second if second[0] else first

    marked, numbers = RANDOM.random(9000) < 0.002, RANDOM.normal(0, 40, (2, 9000))
    parts = [numbers[0].astype(int).astype(t) for t in ("i1", "u2", "i4", "u8")]
    parts += [numbers[0].astype(t) for t in ("f2", "f4", "f8")]
    parts += [(numbers[0] + 1j * numbers[1]).astype(t) for t in ("c8", "c16")]
    source = np.maximum.accumulate(np.where(marked, np.arange(9000), 0))
    for result, part in zip(call(tr.scan, latest, (marked, *parts)), (marked, *parts), strict=True):
        assert_same(result, part[source])


@pytest.mark.slow
@pytest.mark.parametrize(
    "view", [lambda x: x.T, lambda x: x[::-1, 1::2], lambda x: x.transpose(1, 2, 0)[:, :3]]
)
def test_views(call, view):
    def reduced(x, function, *args, **keywords):
        return tr.reduce(function, view(x), *args, **keywords)

    x = RANDOM.integers(0, 999, (6, 150, 4))
    for axes in (None, 0, -1, (2, 0)):
        expected = view(x).max(axes, keepdims=True)
        assert_same(call(reduced, x, max, axes, keepdims=True), expected)
    assert_same(call(reduced, x, compose, map=as_map), composed(view(x).ravel(), 0)[:, -1])
    for axis in (None, 1):
        assert_same(call(lambda x: tr.scan(np.add, view(x), axis), x), view(x).cumsum(axis))


@one_plan
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8, np.uint32, np.float16, np.complex64])
def test_sums_have_numpys_types(call, dtype):
    x = np.full(500, 100).astype(dtype)
    assert_same(call(tr.reduce, operator.add, x), x.sum())
    assert_same(call(tr.scan, operator.add, x[:20]), x[:20].cumsum())


def test_a_repeated_reduction_follows_its_arguments():
    for _ in range(2):
        x = RANDOM.integers(-999, 999, (3, 4, 20_000))
        for view, axis, keep in itertools.product((x, x.T, x[..., ::2]), (None, 0, 2), (0, 1)):
            result, expected = (
                tr.reduce(np.add, view, axis, keepdims=keep),
                view.sum(axis, keepdims=keep),
            )
            assert_same(result, expected)
            assert type(result) is type(expected)
        assert_same(tr.reduce(max, x, 0), x.max(0))
        assert_same(tr.reduce(np.add, x, 0, init=1), x.sum(0) + 1)


@one_plan
def test_other_functions_find_their_types(call):
    x = np.array([200, 250, 3], np.uint8)
    assert_same(call(tr.reduce, max, x, init=0), np.uint8(250))
    assert_same(call(tr.reduce, max, x, init=250.5), np.float64(250.5))
    assert_same(call(tr.reduce, lambda a, b: a + b, x), np.int64(453))
    assert_same(call(tr.reduce, math.gcd, x[:2]), np.int64(50))
    assert_same(call(tr.reduce, np.logical_and, x), np.True_)


@pytest.mark.parametrize(
    ("dtype", "add"),
    [(np.float32, operator.add), (np.float64, operator.add), (np.float32, lambda a, b: a + b)],
)
def test_float_sums_are_as_accurate_as_pairwise_ones_and_repeat(call, dtype, add):
    for x in (np.full(1 << 21, 0.1, dtype), RANDOM.random(1_000_003).astype(dtype)):
        total, exact = call(tr.reduce, add, x), math.fsum(x.tolist())
        assert abs(float(total) - exact) <= max(abs(x.sum() - exact), 3 * np.spacing(total))
        assert total == call(tr.reduce, add, x)


def test_the_result_of_another_function_holds_init(call):
    def larger(a, b):
        return a if a > b else b

    pixels = np.array([200, 3], np.uint8)
    assert_same(call(tr.reduce, larger, pixels, init=-1), np.int16(200))
    assert_same(call(tr.scan, larger, pixels, init=70_000), np.full(2, 70_000, np.int32))


def test_running_sums_do_not_stall(call):
    x = np.full(1 << 20, 0.1, np.float32)
    assert_allclose(call(tr.scan, operator.add, x), x.cumsum(dtype=float), rtol=2e-6)


def test_running_sums_repeat(call):
    x = RANDOM.standard_normal(5_000_000, np.float32)
    first = call(tr.scan, operator.add, x)
    assert_allclose(first, x.cumsum(dtype=float), atol=0.01)
    for _ in range(3):
        assert_same(call(tr.scan, operator.add, x), first)


def test_a_scan_is_replayed_in_a_graph_and_runs_on_streams_at_once(gpu):
    torch = pytest.importorskip("torch")
    x, graph = torch.ones(3_000_000, dtype=torch.int64, device=gpu), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = tr.scan(operator.add, x)
    for _ in range(3):
        x.random_(99)
        graph.replay()
        assert torch.equal(result, x.cumsum(0))
    own, results = tr.to(x.cpu().numpy(), gpu), []
    for stream in [tr.Stream() for _ in range(3)] * 3:
        with stream:
            results.append(tr.scan(operator.add, own))
    for each in tr.to(results, "cpu"):
        assert_same(each, result.cpu().numpy())


def test_several_arrays_are_broadcast_and_mapped(call):
    a, v = RANDOM.random((20, 300)), RANDOM.random(300)
    product = call(tr.reduce, operator.add, (a, v, 2.0), 1, map=lambda x, y, z: x * y * z)
    assert_allclose(product, 2 * a @ v)
    value, place = call(tr.reduce, max, (a, np.arange(300)), axis=1)
    assert_same(value, a.max(1))
    assert_same(place, a.argmax(1))


@one_plan
def test_extremes_report_nan(call):
    x = RANDOM.random((3, 200))
    x[1, 77] = np.nan
    assert_same(call(tr.reduce, min, x, 1), x.min(1))
    assert_same(call(tr.scan, max, x, 1), np.maximum.accumulate(x, 1))


@pytest.mark.slow
def test_the_function_sees_only_real_values(call):
    def checked(a, b):
        assert a > 0 and b > 0
        return a + b

    for size in (1, 300, 5000, 70_001):
        assert call(tr.reduce, checked, np.ones(size, int)) == size
        assert call(tr.scan, checked, np.ones(size, int))[-1] == size
    with pytest.raises(AssertionError):
        call(tr.reduce, checked, np.arange(5))
    with pytest.raises(AssertionError):  # Later parts must not wait for ever for the first.
        call(tr.scan, checked, np.arange(70_001))


@one_plan
def test_nothing_to_combine(call):
    x = np.zeros((0, 2), np.float32)
    assert_same(call(tr.reduce, operator.add, x, 0), x.sum(0))
    assert_same(call(tr.reduce, operator.mul, x), x.prod())
    assert_same(call(tr.reduce, max, x, 0, init=-1), x.max(0, initial=-1))
    assert_same(call(tr.reduce, max, x, 1), x.max(1))
    assert_same(call(tr.scan, operator.add, x, 0), x)
    with pytest.raises(ValueError, match="empty axis.*`init`"):
        call(tr.reduce, max, x)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda x: tr.reduce(x, max), TypeError, "needs a function, not ndarray"),
        (lambda x: tr.scan(max, 3), TypeError, "needs an array"),
        (lambda x: tr.reduce(max, x, 1), np.exceptions.AxisError, "axis 1 is out of bounds"),
        (lambda x: tr.scan(max, x, -2), np.exceptions.AxisError, "axis -2 is out of bounds"),
        (lambda x: tr.scan(max, x, (0,)), TypeError, "`axis` must be an int or None"),
        (lambda x: tr.reduce(max, x, (0, 0)), ValueError, "repeated axis"),
        (lambda x: tr.reduce(max, x, init=(1, 2)), TypeError, "`init` must be a number"),
        (lambda x: tr.reduce(max, (x, x), init=0), TypeError, "a tuple of 2 numbers"),
        (lambda x: tr.reduce(divmod, x), TypeError, "the same form as its arguments"),
        (lambda x: tr.reduce(max, x, map=lambda a: "a"), TypeError, "`map` must return a number"),
    ],
)
def test_mistakes_are_explained(action, error, message):
    with pytest.raises(error, match=message):
        action(np.zeros(3))


def test_an_extreme_from_infinity_does_not_round_integers(device):
    stamps = 1700000000123456789 + np.arange(5)
    x = tr.to(stamps, device)
    assert tr.to(tr.reduce(min, x, init=np.inf), "cpu").item() == stamps[0]
    assert tr.to(tr.scan(np.maximum, x, init=-np.inf), "cpu").tolist() == stamps.tolist()
    assert tr.to(tr.reduce(min, x[:0], init=np.inf), "cpu") == np.inf


@pytest.mark.parametrize("combine", [tr.reduce, tr.scan])
def test_a_python_int_from_map_does_not_wrap(device, combine):
    x = tr.to(np.array([2, 2**40]), device)
    with pytest.raises(OverflowError):
        tr.to(combine(max, x, map=lambda n: int(n) ** 2), "cpu")
