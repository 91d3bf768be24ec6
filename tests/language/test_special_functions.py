"""The functions of `scipy.special` agree with mpmath, and with SciPy at their edges."""

import mpmath as mp
import numpy as np
import pytest
import special_accuracy
from accuracy import special_values
from porting import TARGETS
from projects import Project
from scipy import special, stats

import treadle as tr

FAMILIES = {
    "normal": "erfcx erfinv erfcinv ndtr log_ndtr ndtri",
    "logistic": "expit log_expit logit xlogy xlog1py exprel",
    "gamma": "gammaln digamma beta betaln gammainc gammaincc",
    "waves": "j0 j1 y0 y1",
    "modified": "i0 i1 i0e i1e k0 k1 k0e k1e",
}
# In units in the last place, as docs/math.md defines them.
LIMITS = {
    "gammainc": 24,
    "gammaincc": 24,
    "beta": 12,
    "betaln": 12,
    "j0": 8,
    "j1": 8,
    "y0": 8,
    "y1": 8,
}


def apply_each(outputs, functions, inputs):
    i = tr.index()
    for out, function, arrays in zip(outputs, functions, inputs):
        if i < len(out):
            out[i] = function(*[array[i] for array in arrays])


def results(kernel, run, functions, inputs):
    outputs = tuple(np.zeros_like(arrays[0]) for arrays in inputs)
    launch = kernel(apply_each).over(max(map(len, outputs)))
    return run(launch, outputs, tuple(functions), tuple(map(tuple, inputs)))[0]


def edges(name, dtype):
    values = special_values(dtype)
    if getattr(getattr(special, name), "nin", 1) == 1:
        return (values,)
    few = np.array([0, 0.5, 1, 2, -1, -2, -0.5, -3.5, np.inf, np.nan], dtype)
    return tuple(grid.ravel() for grid in np.meshgrid(few, few))


def assert_as_scipy(name, arrays, got):
    wanted = getattr(special, name)(*(array.astype(float) for array in arrays))
    tolerance = 200 * np.finfo(got.dtype).eps
    # SciPy underflows at the least float, loses the phase of a huge one, and lacks some limits.
    kept = abs(arrays[0]) != np.finfo(float).smallest_subnormal
    kept &= ~(abs(arrays[0]) > 1e6) | (name[0] not in "jy")
    kept &= ~np.isclose(arrays[0], -1) | (name != "digamma")  # It is inexact beside this pole.
    if name.startswith(("beta", "i0", "i1")):
        kept &= ~np.isinf(arrays).any(axis=0)
        wanted = np.where(
            np.isinf(wanted) & (name == "beta"), np.inf, wanted
        )  # A pole has no sign.
    with np.errstate(all="ignore"):
        wanted = wanted.astype(got.dtype)
    floor = np.finfo(got.dtype).eps if name == "gammaln" else 4 * np.finfo(got.dtype).tiny
    close = np.isclose(got, wanted, tolerance, floor, equal_nan=True)
    wrong = kept & ~close
    assert not wrong.any(), (name, [a[wrong] for a in arrays], got[wrong], wanted[wrong])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("family", FAMILIES)
def test_errors_are_small_and_edges_are_scipys(run, family, dtype):
    names = FAMILIES[family].split()
    drawn = [special_accuracy.arguments(name, dtype, 6) for name in names]
    hard = [edges(name, dtype) for name in names]
    inputs = [list(map(np.concatenate, zip(*pair))) for pair in zip(drawn, hard)]
    outputs = results(tr.kernel, run, [getattr(special, name) for name in names], inputs)
    for name, arrays, others, out in zip(names, drawn, hard, outputs):
        count = len(arrays[0])
        assert special_accuracy.errors(name, arrays, out[:count]).max() <= LIMITS.get(name, 6), name
        assert_as_scipy(name, others, out[count:])


def test_the_lesser_functions_are_scipys(run):
    names = "erf erfc gamma cbrt exp2 expm1 log1p softplus entr rel_entr gammasgn".split()
    inputs = [edges(name, np.float64) for name in names]
    outputs = results(tr.kernel, run, [getattr(special, name) for name in names], inputs)
    for name, arrays, out in zip(names, inputs, outputs):
        assert_as_scipy(name, arrays, out)


@pytest.mark.slow
def test_orders_and_arrays(run):
    def compute(x):
        m = x.reshape(2, 3)
        return (
            special.polygamma(0, x) + special.polygamma(1, x - 3) + special.polygamma(4, x),
            special.jv(0, x) + special.yn(1, x) + special.iv(1, x) + special.kve(0, x),
            special.factorial(x)
            + special.gammainc(2, x)
            + special.beta(x, 3)
            + special.ndtri(x / 3),
            special.softmax(1000 * x) + special.log_softmax(m, axis=1).ravel(),
            x * special.logsumexp(900 + x) + special.logsumexp([x[0], -np.inf], b=[2, 1]),
            (m * special.logsumexp(m, axis=0) + special.logsumexp(m, 1, keepdims=True)).ravel(),
            x * np.exp(special.logsumexp(x - np.inf)),
        )

    @tr.kernel
    def apply(out, x):
        for k, result in enumerate(compute(x.copy())):
            out[k] = result

    x = np.linspace(0.3, 2.9, 6)
    np.testing.assert_allclose(run(apply.over(1), np.zeros((7, 6)), x)[0], compute(x), 1e-12, 1e-14)


@pytest.mark.slow
def test_polynomials_counts_and_the_normal_distribution(run):
    names = "eval_chebyt eval_hermite eval_laguerre eval_legendre".split()
    degrees, x = np.arange(24.0), np.linspace(-1.2, 3, 24)
    n, k = (g.ravel() for g in np.meshgrid([-3, -1.5, 0, 2.5, 7, 60, 300], [-1, 0, 0.5, 3, 8, 45]))
    cases = [
        *(
            (lambda n, x, name=name: getattr(special, name)(int(n), x), (degrees, x))
            for name in names
        ),
        (special.eval_genlaguerre, (degrees, x[::-1].copy(), x)),
        *((function, (n, k)) for function in (special.binom, special.comb)),
        (lambda n: 1.0 * special.comb(int(n), 5, exact=True), (degrees,)),
        *(
            (lambda x, s, name=name: getattr(stats.norm, name)(x, 0.5, scale=s), (x / 2, degrees))
            for name in ("cdf", "logcdf", "logpdf", "pdf", "ppf", "sf")
        ),
    ]
    for (function, given), out in zip(cases, results(tr.kernel, run, *zip(*cases))):
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(out, [*map(function, *given)], 1e-11, err_msg=str(function))


def test_single_precision_stays_single_and_integers_become_doubles(kernel, run):
    @kernel
    def classes(out, x, n):
        out[0] = isinstance(special.beta(x[0], 2), np.float32)
        out[1] = isinstance(special.gammaln(n[0]), np.float64)
        out[2] = isinstance(special.logsumexp(x), np.float32)
        out[3] = isinstance(special.expit(0.5), np.float64)

    assert run(classes.over(1), np.zeros(4, bool), np.ones(30, np.float32), np.ones(1, int))[
        0
    ].all()


def two_slopes(function):
    def slope(x):
        return tr.jacobian(function, x)

    return slope, lambda x: tr.jacobian(slope, x)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_first_and_second_derivatives(run, family):
    cases = []
    for name in FAMILIES[family].split():
        if (
            name in ("betaln", "gammaincc") and TARGETS != "all"
        ):  # Their neighbours share their code.
            continue
        function, exact = getattr(special, name), special_accuracy.CASES[name].exact
        points = (
            [0.3, 0.5, 0.97] if name.endswith(("inv", "tri", "logit")) else [0.3, 1.0, 2.0, 9.5]
        )
        points += [0.0] * (name in ("j0", "j1", "i0", "i1", "expit", "ndtr", "erfcx", "log_expit"))
        if function.nin == 2:  # Both arguments vary, so the mixed derivative counts too.
            function = (lambda f: lambda x: f(x, 1.2 * x + 0.5))(function)
            exact = (lambda f: lambda x: f(x, 1.2 * x + 0.5))(exact)
        twice = name in ("ndtri", "expit", "digamma", "j1", "k0") or TARGETS == "all"  # It is slow.
        slopes = two_slopes(function)[: 1 + twice]
        cases += [(name, n, f, exact, points) for n, f in enumerate(slopes, 1)]
    outputs = results(tr.kernel, run, [c[2] for c in cases], [(np.array(c[4]),) for c in cases])
    for (name, order, _, exact, points), out in zip(cases, outputs):
        with mp.workprec(120):
            wanted = [float(mp.diff(exact, x, order, h=1e-9)) for x in points]
        np.testing.assert_allclose(out, wanted, 1e-11, 1e-13, err_msg=f"{name} {order}")


@pytest.mark.slow
def test_the_interpreter_gives_values_and_slopes(kernel, run):
    functions = (special.ndtri, special.gammaln, special.k1, lambda x: special.gammaincc(2.5, x))
    x = np.array([0.2, 0.9])
    slope = two_slopes(special.j0)[0]
    *values, slopes = results(kernel, run, (*functions, slope), [(x,)] * 5)
    np.testing.assert_allclose(values, [function(x) for function in functions], 1e-13)
    np.testing.assert_allclose(slopes, -special.j1(x), 1e-13)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: special.jv(2, x), "constant 0 or 1"),
        (lambda x: special.erf(x * 1j), "must be a real number"),
        (lambda x: special.airy(x), "`airy` cannot be called"),
        (lambda x: stats.gamma.ppf(x, 2), "lists the distributions"),
    ],
)
def test_what_is_missing_is_refused_at_the_users_line(function, words):
    with pytest.raises(tr.CompileError, match=words) as raised:
        results(tr.kernel, lambda launch, *a: launch(*a), [function], [(np.ones(1),)])
    assert "site-packages" not in str(raised.value)


def test_scipy_is_not_imported_for_a_kernel_that_does_not_use_it(tmp_path):
    project = Project(tmp_path)
    project.write(
        "main.py",
        """
        @tr.kernel
        def slope(x):
            x[tr.index()] = tr.jacobian(lambda t: np.flip(np.ones(2) * np.exp(t))[0], x[tr.index()])
        slope(np.ones(3))
        print("scipy" in sys.modules)
        """,
    )
    assert project.run().strip() == "False"
