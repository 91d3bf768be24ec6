"""The common distributions of `scipy.stats` in the kernel language, and frozen ones of any kind.

A class takes SciPy's parameters. Its private methods are those of the standard form.
"""

import math
from typing import Any, ClassVar

import numpy as np
from scipy import special, stats

_DENSITIES = ("pdf", "logpdf")
_TAILS = (*_DENSITIES, "cdf", "sf")


def _double(x: Any) -> Any:
    return np.multiply(x, np.float64(1))


def _positive(x: Any) -> Any:
    return np.where(np.greater(x, 0), _double(x), math.nan)


class _Continuous:
    METHODS: ClassVar[tuple[str, ...]] = (*_TAILS, "ppf")
    low, high = -math.inf, math.inf
    _logpdf: Any
    _cdf: Any
    _sf: Any
    _ppf: Any

    def __init__(self, loc: Any = 0.0, scale: Any = 1.0) -> None:
        self.loc, self.scale = loc, _positive(scale)

    def _shape(self, given: Any) -> Any:
        """One that is not positive makes every result NaN."""
        self.scale = np.where(np.greater(given, 0), self.scale, math.nan)
        return _double(given)

    def _standard(self, x: Any) -> Any:
        return np.subtract(_double(x), self.loc) / self.scale

    def _inside(self, x: Any) -> Any:
        z = self._standard(x)
        return np.where(z < self.low, self.low, np.where(z > self.high, self.high, z))

    def _log_density(self, x: Any) -> Any:
        z = self._standard(x)
        is_outside = (z < self.low) | (z > self.high)
        return np.where(is_outside, -math.inf, self._logpdf(np.where(is_outside, 0.5, z)))

    def logpdf(self, x: Any) -> Any:
        return self._log_density(x) - np.log(self.scale)

    def pdf(self, x: Any) -> Any:
        return np.exp(self._log_density(x)) / self.scale

    def cdf(self, x: Any) -> Any:
        return self._cdf(self._inside(x))

    def sf(self, x: Any) -> Any:
        return self._sf(self._inside(x))

    def ppf(self, q: Any) -> Any:
        share = np.where(np.less(q, 0) | np.greater(q, 1), math.nan, _double(q))
        return self._ppf(share) * self.scale + self.loc


class _Normal(_Continuous):
    METHODS = (*_Continuous.METHODS, "logcdf")

    def _log_density(self, x: Any) -> Any:
        return -(self._standard(x) ** 2) / 2 - math.log(math.tau) / 2

    def cdf(self, x: Any) -> Any:
        return special.ndtr(self._standard(x))

    def logcdf(self, x: Any) -> Any:
        return special.log_ndtr(self._standard(x))

    def sf(self, x: Any) -> Any:
        return special.ndtr(-self._standard(x))

    def _ppf(self, q: Any) -> Any:
        return special.ndtri(q)


class _Uniform(_Continuous):
    low, high = 0.0, 1.0

    def _logpdf(self, z: Any) -> Any:
        return 0 * z

    def _cdf(self, z: Any) -> Any:
        return z

    def _sf(self, z: Any) -> Any:
        return 1 - z

    _ppf = _cdf


class _Exponential(_Continuous):
    low = 0.0

    def _logpdf(self, z: Any) -> Any:
        return -z

    def _cdf(self, z: Any) -> Any:
        return -np.expm1(-z)

    def _sf(self, z: Any) -> Any:
        return np.exp(-z)

    def _ppf(self, q: Any) -> Any:
        return -np.log1p(-q)


class _Weibull(_Continuous):
    low = 0.0

    def __init__(self, c: Any, loc: Any = 0.0, scale: Any = 1.0) -> None:
        _Continuous.__init__(self, loc, scale)
        self.c = self._shape(c)

    def _logpdf(self, z: Any) -> Any:
        return np.log(self.c) + special.xlogy(self.c - 1, z) - z**self.c

    def _cdf(self, z: Any) -> Any:
        return -np.expm1(-(z**self.c))

    def _sf(self, z: Any) -> Any:
        return np.exp(-(z**self.c))

    def _ppf(self, q: Any) -> Any:
        return (-np.log1p(-q)) ** (1 / self.c)


class _LogNormal(_Continuous):
    low = 0.0

    def __init__(self, s: Any, loc: Any = 0.0, scale: Any = 1.0) -> None:
        _Continuous.__init__(self, loc, scale)
        self.s = self._shape(s)

    def _logpdf(self, z: Any) -> Any:
        found = -((np.log(z) / self.s) ** 2) / 2 - np.log(self.s * z * math.sqrt(math.tau))
        return np.where(z == 0, -math.inf, found)

    def _cdf(self, z: Any) -> Any:
        return special.ndtr(np.log(z) / self.s)

    def _sf(self, z: Any) -> Any:
        return special.ndtr(-np.log(z) / self.s)

    def _ppf(self, q: Any) -> Any:
        return np.exp(self.s * special.ndtri(q))


class _Gamma(_Continuous):
    METHODS = _TAILS
    low = 0.0

    def __init__(self, a: Any, loc: Any = 0.0, scale: Any = 1.0) -> None:
        _Continuous.__init__(self, loc, scale)
        self.a = self._shape(a)

    def _logpdf(self, z: Any) -> Any:
        return special.xlogy(self.a - 1, z) - z - special.gammaln(self.a)

    def _cdf(self, z: Any) -> Any:
        return special.gammainc(self.a, z)

    def _sf(self, z: Any) -> Any:
        return special.gammaincc(self.a, z)


class _ChiSquared(_Gamma):
    def __init__(self, df: Any, loc: Any = 0.0, scale: Any = 1.0) -> None:
        _Gamma.__init__(self, np.divide(df, 2), loc, np.multiply(scale, 2))


class _Beta(_Continuous):
    METHODS = _DENSITIES
    low, high = 0.0, 1.0

    def __init__(self, a: Any, b: Any, loc: Any = 0.0, scale: Any = 1.0) -> None:
        _Continuous.__init__(self, loc, scale)
        self.a, self.b = self._shape(a), self._shape(b)

    def _logpdf(self, z: Any) -> Any:
        powers = special.xlogy(self.a - 1, z) + special.xlog1py(self.b - 1, -z)
        return powers - special.betaln(self.a, self.b)


class _Student(_Continuous):
    METHODS = _DENSITIES

    def __init__(self, df: Any, loc: Any = 0.0, scale: Any = 1.0) -> None:
        _Continuous.__init__(self, loc, scale)
        self.df = np.minimum(self._shape(df), 1e30)  # That many are as good as infinitely many.

    def _logpdf(self, z: Any) -> Any:
        area = special.betaln(self.df / 2, 0.5) + np.log(self.df) / 2
        return -(self.df + 1) / 2 * np.log1p(z * z / self.df) - area


class _Cauchy(_Continuous):
    METHODS = _DENSITIES

    def _logpdf(self, z: Any) -> Any:
        return -2 * np.log(np.hypot(1.0, z)) - math.log(math.pi)


class _Discrete:
    METHODS: ClassVar[tuple[str, ...]] = ("pmf", "logpmf")
    loc: Any
    high: Any  # NaN if the parameters are invalid
    _logpmf: Any

    def logpmf(self, k: Any) -> Any:
        n = np.subtract(_double(k), self.loc)
        is_outside = (n < 0) | (n > self.high) | (np.floor(n) < n)
        found = np.where(is_outside, -math.inf, self._logpmf(np.where(is_outside, 0.0, n)))
        return np.where(np.isnan(self.high), math.nan, found)

    def pmf(self, k: Any) -> Any:
        return np.exp(self.logpmf(k))


class _Poisson(_Discrete):
    def __init__(self, mu: Any, loc: Any = 0) -> None:
        self.mu, self.loc = _double(mu), loc
        self.high = np.where(self.mu >= 0, math.inf, math.nan)

    def _logpmf(self, k: Any) -> Any:
        return special.xlogy(k, self.mu) - special.gammaln(k + 1) - self.mu


class _Binomial(_Discrete):
    def __init__(self, n: Any, p: Any, loc: Any = 0) -> None:
        self.p, self.loc, trials = _double(p), loc, _double(n)
        is_valid = (trials >= 0) & (np.floor(trials) == trials) & (self.p >= 0) & (self.p <= 1)
        self.high = np.where(is_valid, trials, math.nan)

    def _logpmf(self, k: Any) -> Any:
        rest = self.high - k
        ways = special.gammaln(self.high + 1) - (special.gammaln(k + 1) + special.gammaln(rest + 1))
        return ways + special.xlogy(k, self.p) + special.xlog1py(rest, -self.p)


FAMILIES: dict[str, type[_Continuous | _Discrete]] = {
    "norm": _Normal,
    "uniform": _Uniform,
    "expon": _Exponential,
    "weibull_min": _Weibull,
    "lognorm": _LogNormal,
    "gamma": _Gamma,
    "chi2": _ChiSquared,
    "beta": _Beta,
    "t": _Student,
    "cauchy": _Cauchy,
    "poisson": _Poisson,
    "binom": _Binomial,
}


def written(cls: Any, method: str, /, *given: Any, **named: Any) -> Any:
    if len(given):
        return getattr(cls(*given[1:], **named), method)(given[0])
    point = "q" if method == "ppf" else "k" if method.endswith("pmf") else "x"
    at = named.pop(point)
    return getattr(cls(**named), method)(at)


def scipy_stats(family: str, method: str, /, *given: Any, **named: Any) -> Any:
    """Python runs this."""
    return getattr(getattr(stats, family), method)(*given, **named)


class Frozen:
    """A distribution with its parameters, some of which are in pairs with their names."""

    def __init__(self, dist: Any, args: Any, named: Any = ()) -> None:
        self.dist, self.args, self._named = dist, args, named

    def _call(self, method: str, *points: Any) -> Any:
        return getattr(self.dist, method)(*points, *self.args, **dict(self._named))

    def pdf(self, x: Any) -> Any:
        return self._call("pdf", x)

    def logpdf(self, x: Any) -> Any:
        return self._call("logpdf", x)

    def pmf(self, k: Any) -> Any:
        return self._call("pmf", k)

    def logpmf(self, k: Any) -> Any:
        return self._call("logpmf", k)

    def cdf(self, x: Any) -> Any:
        return self._call("cdf", x)

    def sf(self, x: Any) -> Any:
        return self._call("sf", x)

    def ppf(self, q: Any) -> Any:
        return self._call("ppf", q)

    def interval(self, confidence: Any) -> Any:
        return self._call("interval", confidence)

    def mean(self) -> Any:
        return self._call("mean")

    def std(self) -> Any:
        return self._call("std")


def frozen(dist: Any, /, *args: Any, **named: Any) -> Frozen:
    return Frozen(dist, args, tuple(named.items()))


def from_scipy(given: Any) -> Any:
    """What kernels see in place of a frozen distribution. None if SciPy does not name its kind."""
    dist = getattr(stats, str(given.dist.name), None)
    if type(dist) is not type(given.dist):
        return None
    names = [*(dist.shapes or "").replace(",", " ").split(), "loc"]  # type: ignore[union-attr]
    names += ["scale"] * hasattr(dist, "pdf")
    values = {"loc": 0, "scale": 1} | dict(zip(names, given.args, strict=False)) | given.kwds
    return Frozen(dist, tuple([values[name] for name in names]))
