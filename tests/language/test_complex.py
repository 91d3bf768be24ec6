"""Complex numbers against `cmath` and NumPy."""

import cmath
import itertools
import math
from dataclasses import dataclass

import numpy as np
import pytest
from oracle import ITEMS, assert_as_python, tabulated

import treadle as tr

RANDOM = np.random.default_rng(0)
DTYPES = [np.complex64, np.complex128]
CIRCULAR = ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
IN_CMATH = ["sqrt", "exp", "log", "log10", *CIRCULAR, *(f"a{name}" for name in CIRCULAR)]
TURN = 0.6 + 0.8j


def numbers(*shape, dtype=np.complex128):
    return (RANDOM.standard_normal(shape) + 1j * RANDOM.standard_normal(shape)).astype(dtype)


def assert_same(run, function, *arguments, rtol=1e-13):
    assert_as_python(run, function, *arguments, dtype=complex, rtol=rtol)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
def test_operators(run, dtype):
    def compute(i, zs, ws):
        z, w = zs[i], ws[-i]
        return (
            *(z + w, z - i, 2.5 - z, z * w, z * 1j, z.real * w, z / w, z / -3, 1 / z, -z, +z),
            *(z**2, z**-3, z**0, z ** (i % 5 - 2), z**w, z**0.5, 2**z, abs(z), z.conjugate()),
            *(z.imag, z == w, z != z, z == z.real, bool(z * (i % 2)), np.conj(z), np.abs(z)),
            *(np.real(z), np.imag(z), np.angle(z), np.angle(z, deg=True), np.multiply(z, w)),
        )

    zs, ws = numbers(ITEMS, dtype=dtype), numbers(2 * ITEMS, dtype=dtype)[::-2]
    assert_same(run, compute, zs, ws, rtol=30 * np.finfo(dtype).eps)


# C23 and Python 3.14 give these where one part is NaN and the other zero, by whether that is real.
REVISED = {
    (cmath.tan, False): complex(math.nan, 0),
    (cmath.tanh, True): complex(0, math.nan),
    (cmath.acosh, True): complex(math.nan, math.pi / 2),
}


def awkward(dtype):
    """Both sides of every branch cut, and the ends of the range."""
    kind = np.finfo(dtype)
    sizes = [0.0, kind.tiny, 1e-9, 0.3, 1.0, 1.01, 2.0, 30.0, 1e9, kind.max, math.inf]
    parts = [*sizes, *(-size for size in sizes), math.nan]
    return np.array([complex(x, y) for x, y in itertools.product(parts, parts)], dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("names", np.reshape(IN_CMATH, (-1, 4)).tolist(), ids="-".join)
def test_cmath_over_the_whole_plane(run, names, dtype):
    def compute(i, functions, zs):
        return [function(zs[i]) for function in functions]

    functions, zs, kind = tuple(getattr(cmath, n) for n in names), awkward(dtype), np.finfo(dtype)
    table = tabulated(run, compute, functions, zs, columns=4, items=len(zs), dtype=complex)
    for function, column in zip(functions, table.T):
        for z, actual in zip(zs, column):
            try:
                with np.errstate(over="ignore"):
                    expected = complex(dtype(function(complex(z))))
            except (ValueError, OverflowError):
                assert not cmath.isfinite(actual), (function, z)
                continue
            if cmath.isnan(z) and (z.real == 0 or z.imag == 0):
                expected = REVISED.get((function, bool(z.real == 0)), expected)
            for got, wanted in ((actual.real, expected.real), (actual.imag, expected.imag)):
                if cmath.isnan(z) or cmath.isnan(expected):  # C leaves these signs open.
                    got, wanted = abs(got), abs(wanted)
                close = math.isclose(got, wanted, rel_tol=16 * kind.eps, abs_tol=8 * kind.tiny)
                assert close or (got != got and wanted != wanted), (function, z, actual, expected)
                if wanted == 0 and cmath.isfinite(z):
                    assert np.signbit(got) == np.signbit(wanted), (function, z, actual, expected)


@pytest.mark.slow
def test_the_rest_of_cmath(run):
    def compute(i, zs):
        z = complex(zs[i])
        return (
            *(cmath.phase(z), *cmath.polar(z), cmath.rect(z.real, z.imag), cmath.log(z, 3 + 1j)),
            *(cmath.sqrt(-i), cmath.exp(cmath.pi * 1j * i / 7), cmath.isclose(z, z + i * 1e-10)),
            *(cmath.isnan(z + cmath.nanj), cmath.isinf(z + cmath.infj), cmath.isfinite(z)),
        )

    assert_same(run, compute, numbers(ITEMS))


@pytest.mark.slow
def test_numpys_functions(run):
    names = "exp2 expm1 log2 log1p square reciprocal sign sqrt arcsin arctanh isnan isfinite"
    functions = tuple(getattr(np, name) for name in names.split())
    assert_same(run, lambda i, zs: [f(zs[i]) for f in functions], numbers(ITEMS), rtol=1e-12)


def test_division_neither_overflows_nor_raises(run):
    zs = np.array([1e308 + 1e308j, 1e-320 + 1e-320j, 1 + 1j, 0])
    ws = np.array([1e308 - 1e308j, 1e-320j, 0, 0])
    actual = tabulated(run, lambda i: (zs[i] / ws[i],), items=4, dtype=complex)[:, 0]
    assert actual[:3].tolist() == [1j, 1 - 1j, complex(math.inf, math.inf)]
    assert cmath.isnan(actual[3])


def test_pythons_complex_is_weak():
    @tr.kernel
    def rotate(out, x, turn):
        total = 0.0
        for value in x:
            total += cmath.exp(value * 1j) * turn + TURN
        out[tr.index()] = total / 2

    out, x = np.zeros(3, np.complex64), np.zeros(3, np.float32)
    assert "float64 = mul" not in rotate.compile_for("cuda:sm_90", out, x, 1j).ir
    assert "float64 = mul" in rotate.compile_for("cuda:sm_90", out, x, np.complex128(1j)).ir


def test_a_variable_that_is_real_on_one_path_is_complex(run):
    def compute(i, zs):
        total, z = 0, 0j
        for k in range(i % 4):
            total += zs[k]
        while abs(z) < 2 and total != 0:
            z = z * z + 1 + 0.01j * i
        return total, z, zs[i] if i % 2 else i, np.where(i % 3, 1.5, zs[i])

    assert_same(run, compute, numbers(ITEMS))


@dataclass
class Medium:
    index: complex
    phase: tr.Const = 1j


def test_arguments_fields_cells_and_globals(run, monkeypatch):
    def make(cell):
        return lambda i, z, single, m: (z * i, single * i, m.index, m.phase, cell, TURN)

    assert_same(run, make(1 - 2j), 3j, np.complex64(0.5 - 1j), Medium(1.5 + 0.1j))
    compiled = tr.stats().compiled
    assert_same(run, make(7 + 1j), 1 + 0j, np.complex64(4j), Medium(2j))
    assert tr.stats().compiled == compiled
    monkeypatch.setitem(globals(), "TURN", 0.6 - 0.8j)
    assert_same(run, make(1j), 1j, np.complex64(1), Medium(2j, -1j))


def test_the_parts_of_an_array_are_views(run):
    @tr.kernel
    def swap(z):
        i = tr.index()
        z.real[i], z.imag[i] = z.imag[i], z[i].real

    z = numbers(ITEMS, dtype=np.complex64)
    np.testing.assert_array_equal(run(swap, z.copy())[0], z.imag + 1j * z.real)


@pytest.mark.slow
@pytest.mark.parametrize("n", [2, 5])
def test_complex_vectors(run, n):
    def compute(i, ms, vs):
        v = np.array([vs[i, j] for j in range(n)])
        m = np.outer(v.conj(), np.arange(n)) + ms[i]
        x = np.linalg.solve(m, v.real)
        return np.vdot(v, m @ v), x[i % n], np.linalg.norm(m), np.exp(m).sum(), np.linalg.det(m)

    assert_same(run, compute, numbers(ITEMS, n, n), numbers(ITEMS, n), rtol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
def test_atomics_and_groups(run, dtype):
    @tr.kernel
    def combine(out, bins, z):
        i = tr.index()
        tr.atomic_add(bins, i % 3, z[i])
        mirror = tr.shared(64, z.dtype)
        mirror[63 - i] = z[i]
        tr.barrier()
        out[i] = tr.group_sum(z[i]), tr.group_scan(z[i]), tr.subgroup_shuffle(z[i], 1), mirror[i]

    z = np.round(numbers(64, dtype=dtype) * 9)
    out, bins, _ = run(combine.over(64, group=64), np.zeros((64, 4), dtype), np.zeros(3, dtype), z)
    expected = [np.full(64, z.sum()), z.cumsum(), np.repeat(z[1::32], 32), z[::-1]]
    np.testing.assert_array_equal(out.T, expected)
    np.testing.assert_array_equal(bins, [z[k::3].sum() for k in range(3)])


def test_print(run, capsys):
    def report(z, single):
        print(z[0], z[1], single[0], 1 - 2j, f"{z[0]:.2f} {z[2]}", [z[1], 2])

    arrays = np.array([1 / 3 - 2j, 2j, complex(-0.0, math.nan)]), np.array([0.1 + 1j], np.complex64)
    run(tr.kernel(report).over(1), *arrays)
    assert capsys.readouterr().out == (
        f"{1 / 3 - 2j} 2j (0.1+1j) (1-2j) 0.33-2.00j (-0+nanj) [2j, 2]\n"
    )


def test_arrays_are_made_on_any_device(device):
    for dtype in DTYPES:
        made = tr.full(5, 1 - 2j, dtype, device=device), tr.zeros(5, dtype, device=device)
        assert [array.tolist() for array in tr.to(made, "cpu")] == [[1 - 2j] * 5, [0] * 5]


def store(x, z):
    x[0] = z[0]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (store, "`.real`"),
        (lambda x, z: print(math.sqrt(z[0])), "cmath"),
        (lambda x, z: print(z[0] < 1), "does not apply to a complex128"),
        (lambda x, z: print(z[0] // 2), "does not apply"),
        (lambda x, z: print(float(z[0])), "real number"),
        (lambda x, z: print(tr.atomic_max(z, 0, 1)), "takes an array of"),
        (lambda x, z: print(tr.group_min(z[0])), "real number"),
    ],
)
def test_an_imaginary_part_is_never_dropped(function, words):
    with pytest.raises(tr.CompileError) as raised:
        tr.kernel(function).over(1, group=1)(np.zeros(1), np.zeros(1, complex))
    assert words in str(raised.value)
