"""Single draws from NumPy's and Python's random generators, with their own streams.

Each function gives whether its parameters are ordinary, and how to draw if so. In any other case
the generator itself is asked, and so raises its own errors. Each must take just the bits that the
generator's method of that name does. A method's `self` is the generator.
"""

import bisect
import itertools
import math
from typing import Any

import numpy as np

from treadle.language.intrinsic import intrinsic

ROUNDING = "exact"

_WORDS, _PERIOD = 624, 397  # of the Mersenne Twister
_MOST = 2**62


@intrinsic
def native(rng: Any, name: str, dtype: Any, *parameters: Any) -> Any:
    """Call one of the C functions in `compiler/generators.py`."""


@intrinsic
def peek(rng: Any, offset: Any, dtype: Any) -> Any:
    """Read what is so many bytes into the state of a `random.Random` or of a `RandomState`."""


@intrinsic
def poke(rng: Any, offset: Any, number: Any) -> None:
    """Write there."""


@intrinsic
def waiting(rng: Any) -> Any:
    """The `gauss_next` of a `random.Random`, or NaN for None."""


@intrinsic
def wait(rng: Any, number: Any) -> None:
    """Set it."""


def _are_whole(*numbers: Any) -> bool:
    return all([isinstance(n, (int, np.integer)) and -_MOST < n < _MOST for n in numbers])  # noqa: C419


def _is_natural(x: Any) -> bool:
    return math.copysign(1.0, x) > 0


def _real(rng: Any, name: str, *parameters: Any) -> Any:
    return lambda: native(rng, name, float, *[float(each) for each in parameters])


def _whole(rng: Any, name: str, parameter: Any) -> Any:
    return lambda: native(rng, name, int, float(parameter))


def _fraction(rng: Any) -> Any:
    return native(rng, "next_double", float)


def _ziggurat(rng: Any) -> Any:
    return native(rng, "standard_normal", float)


def _bounded(rng: Any, low: Any, high: Any, is_masked: bool) -> Any:
    first, last = (0, low) if high is None else (low, high)

    def draw() -> Any:
        span = int(last) - int(first) - 1
        mask = (1 << span.bit_length()) - 1 if is_masked else 0
        while is_masked and 0 < span < 2**32:
            offset = native(rng, "next_uint32", np.uint32) & mask
            if offset <= span:
                return int(first) + offset
        return native(rng, "bounded_uint64", int, int(first), span, mask, int(is_masked))

    return _are_whole(first, last) and first < last, draw


class _Shared:
    def random(self: Any) -> Any:
        return True, lambda: _fraction(self)

    def uniform(self: Any, low: Any = 0.0, high: Any = 1.0) -> Any:
        width = float(high) - float(low)
        return 0 < width < math.inf, lambda: float(low) + width * _fraction(self)

    def laplace(self: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
        return _is_natural(scale), _real(self, "laplace", loc, scale)

    def gumbel(self: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
        return _is_natural(scale), _real(self, "gumbel", loc, scale)

    def logistic(self: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
        return _is_natural(scale), _real(self, "logistic", loc, scale)

    def triangular(self: Any, left: Any, mode: Any, right: Any) -> Any:
        return left <= mode <= right and left < right, _real(self, "triangular", left, mode, right)

    def poisson(self: Any, lam: Any = 1.0) -> Any:
        return 0 <= lam < 1e9, _whole(self, "poisson", lam)


class Generator(_Shared):
    def integers(self: Any, low: Any, high: Any = None) -> Any:
        return _bounded(self, low, high, False)

    def standard_normal(self: Any) -> Any:
        return True, lambda: _ziggurat(self)

    def normal(self: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
        return _is_natural(scale), lambda: float(loc) + float(scale) * _ziggurat(self)

    def lognormal(self: Any, mean: Any = 0.0, sigma: Any = 1.0) -> Any:
        return _is_natural(sigma), _real(self, "lognormal", mean, sigma)

    def standard_exponential(self: Any) -> Any:
        return True, _real(self, "standard_exponential")

    def exponential(self: Any, scale: Any = 1.0) -> Any:
        return _is_natural(
            scale
        ), lambda: float(scale) * native(self, "standard_exponential", float)

    def standard_gamma(self: Any, shape: Any) -> Any:
        return _is_natural(shape), _real(self, "gamma", shape, 1.0)

    def gamma(self: Any, shape: Any, scale: Any = 1.0) -> Any:
        return _is_natural(shape) and _is_natural(scale), _real(self, "gamma", shape, scale)

    def beta(self: Any, a: Any, b: Any) -> Any:
        return a > 0 and b > 0, _real(self, "beta", a, b)

    def chisquare(self: Any, df: Any) -> Any:
        return df > 0, _real(self, "chisquare", df)

    def standard_t(self: Any, df: Any) -> Any:
        return df > 0, _real(self, "standard_t", df)

    def standard_cauchy(self: Any) -> Any:
        return True, _real(self, "standard_cauchy")

    def pareto(self: Any, a: Any) -> Any:
        return a > 0, _real(self, "pareto", a)

    def weibull(self: Any, a: Any) -> Any:
        return a > 0, _real(self, "weibull", a)

    def rayleigh(self: Any, scale: Any = 1.0) -> Any:
        return _is_natural(scale), _real(self, "rayleigh", scale)

    def vonmises(self: Any, mu: Any, kappa: Any) -> Any:
        return _is_natural(kappa), _real(self, "vonmises", mu, kappa)

    def geometric(self: Any, p: Any) -> Any:
        return 0 < p <= 1, _whole(self, "geometric", p)

    def binomial(self: Any, n: Any, p: Any) -> Any:
        is_ordinary = _are_whole(n) and n >= 0 and 0 <= p <= 1
        return is_ordinary, lambda: native(self, "binomial", int, float(p), int(n))


def _gauss(rng: Any) -> Any:
    """Marsaglia's polar method, whose second number waits in the state."""
    if peek(rng, 8, np.uint32):
        waiting = float(peek(rng, 16, np.float64))
        poke(rng, 8, np.uint32(0))
        poke(rng, 16, 0.0)
        return waiting
    while True:
        x, y = 2 * _fraction(rng) - 1, 2 * _fraction(rng) - 1
        square = x * x + y * y
        if 0 < square < 1:
            factor = math.sqrt(-2 * math.log(square) / square)
            poke(rng, 8, np.uint32(1))
            poke(rng, 16, factor * x)
            return factor * y


def _exponential(rng: Any) -> float:
    return -math.log(1 - _fraction(rng))


def _gamma(rng: Any, shape: float) -> Any:
    """Marsaglia and Tsang's method, and for a shape below 1 a rejection from a Weibull."""
    if shape == 1:
        return _exponential(rng)
    while shape < 1:
        u, v = _fraction(rng), _exponential(rng)
        y = 0.0 if u <= 1 - shape else -math.log((1 - u) / shape)
        x = math.pow(u if u <= 1 - shape else 1 - shape + shape * y, 1 / shape)
        if x <= v + y:
            return x
    d = shape - 1 / 3
    c = 1 / math.sqrt(9 * d)
    while True:
        x = _gauss(rng)
        root = 1 + c * x
        if root > 0:
            cube, u = root * root * root, _fraction(rng)
            if u < 1 - 0.0331 * (x * x) * (x * x) or u == 0:
                return d * cube
            if math.log(u) < 0.5 * x * x + d * (1 - cube + math.log(cube)):
                return d * cube


def _successes(rng: Any, n: int, p: float) -> int:
    """By inversion, which starts again far out in the tail."""
    q = 1 - p
    none, limit = math.exp(n * math.log(q)), int(min(n, n * p + 10 * math.sqrt(n * p * q + 1)))
    count, term, rest = 0, none, _fraction(rng)
    while rest > term:
        count += 1
        if count > limit:
            count, term, rest = 0, none, _fraction(rng)
        else:
            rest, term = rest - term, (n - count + 1) * p * term / (count * q)
    return count


class RandomState(_Shared):
    """NumPy exports none of its older methods, but has promised never to change their streams."""

    def randint(self: Any, low: Any, high: Any = None) -> Any:
        return _bounded(self, low, high, True)

    def standard_normal(self: Any) -> Any:
        return True, lambda: _gauss(self)

    def normal(self: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
        return _is_natural(scale), lambda: float(loc) + float(scale) * _gauss(self)

    def lognormal(self: Any, mean: Any = 0.0, sigma: Any = 1.0) -> Any:
        return _is_natural(sigma), lambda: math.exp(float(mean) + float(sigma) * _gauss(self))

    def standard_exponential(self: Any) -> Any:
        return True, lambda: _exponential(self)

    def exponential(self: Any, scale: Any = 1.0) -> Any:
        return _is_natural(scale), lambda: float(scale) * _exponential(self)

    def gamma(self: Any, shape: Any, scale: Any = 1.0) -> Any:
        return 0 < shape < 1e300 and scale > 0, lambda: float(scale) * _gamma(self, float(shape))

    def beta(self: Any, a: Any, b: Any) -> Any:
        def draw() -> Any:
            first = _gamma(self, float(a))
            return first / (first + _gamma(self, float(b)))

        return 0 < a < 1e300 and 0 < b < 1e300 and (a > 1 or b > 1), draw

    def binomial(self: Any, n: Any, p: Any) -> Any:
        def draw() -> Any:
            count = _successes(self, int(n), min(float(p), 1 - float(p)))
            return count if p <= 0.5 else int(n) - count

        return _are_whole(n) and 0 < n < 2**31 and 0 <= min(p, 1 - float(p)) * n < 29, draw


def _word(rng: Any) -> int:
    """The next of a `random.Random`, whose state is a position and then its words."""
    position = int(peek(rng, 0, np.uint32))
    if position >= _WORDS:
        for k in range(_WORDS):
            following = k + 1 if k < _WORDS - 1 else 0
            far = k + _PERIOD if k < _WORDS - _PERIOD else k + _PERIOD - _WORDS
            y = _kept(rng, k) & 0x80000000 | _kept(rng, following) & 0x7FFFFFFF
            poke(rng, 4 + 4 * k, np.uint32(_kept(rng, far) ^ y >> 1 ^ (y & 1) * 0x9908B0DF))
        position = 0
    poke(rng, 0, np.uint32(position + 1))
    y = _kept(rng, position)
    y ^= y >> 11
    y ^= y << 7 & 0x9D2C5680
    y ^= y << 15 & 0xEFC60000
    return y ^ y >> 18


def _kept(rng: Any, k: int) -> int:
    return int(peek(rng, 4 + 4 * k, np.uint32))


def _unit(rng: Any) -> float:
    bits = 0
    for shift in range(5, 7):
        bits = (bits & 0x7FFFFFF) << 26 | _word(rng) >> shift
    return bits * 2.0**-53


def _below(rng: Any, n: int) -> int:
    while True:
        drawn = _word(rng) >> 32 - n.bit_length()
        if drawn < n:
            return drawn


class Random:
    def random(self: Any) -> Any:
        return True, lambda: _unit(self)

    def uniform(self: Any, a: Any, b: Any) -> Any:
        return True, lambda: a + (b - a) * _unit(self)

    def randrange(self: Any, start: Any, stop: Any = None) -> Any:
        first, last = (0, start) if stop is None else (start, stop)
        is_ordinary = _are_whole(first, last) and 0 < int(last) - int(first) < 2**32
        return is_ordinary, lambda: int(first) + _below(self, int(last) - int(first))

    def randint(self: Any, a: Any, b: Any) -> Any:
        return Random.randrange(self, a, b + 1)

    def expovariate(self: Any, lambd: Any = 1.0) -> Any:
        return lambd != 0, lambda: -math.log(1 - _unit(self)) / lambd

    def gauss(self: Any, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
        def draw() -> Any:  # Box and Muller's transform
            z = waiting(self)
            if z == z:
                wait(self, math.nan)
                return mu + z * sigma
            angle = _unit(self) * math.tau
            radius = math.sqrt(-2 * math.log(1 - _unit(self)))
            wait(self, math.sin(angle) * radius)
            return mu + math.cos(angle) * radius * sigma

        return True, draw

    def normalvariate(self: Any, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
        def draw() -> Any:  # Kinderman and Monahan's ratio of uniforms
            while True:
                u, v = _unit(self), 1 - _unit(self)
                z = 4 * math.exp(-0.5) / math.sqrt(2.0) * (u - 0.5) / v
                if z * z / 4 <= -math.log(v):
                    return mu + z * sigma

        return True, draw


def shuffle_items(rng: Any, x: Any, is_numpys: bool) -> None:
    """Fisher and Yates's method, for a list or for one axis of numbers."""
    for end in range(len(x) - 1, 0, -1):
        k = native(rng, "interval", int, end) if is_numpys else rng.randrange(end + 1)
        x[end], x[k] = x[k], x[end]


def shuffled_range(rng: Any, n: Any) -> Any:
    order = np.arange(n)
    shuffle_items(rng, order, True)
    return order


def shuffle_rows(rng: Any, x: Any) -> None:
    x[...] = x[rng.permutation(len(x))]


def permuted_rows(rng: Any, x: Any) -> Any:
    return np.asarray(x)[rng.permutation(len(x))]


def chosen_rows(rng: Any, a: Any, *rest: Any, **named: Any) -> Any:
    return np.asarray(a)[rng.choice(len(a), *rest, **named)]


def chosen_item(rng: Any, seq: Any) -> Any:
    if len(seq) == 0:
        raise IndexError("Cannot choose from an empty sequence")
    return seq[rng.randrange(len(seq))]


def sample(rng: Any, population: Any, k: Any) -> Any:
    """Python picks from a shrinking pool, or from a large population until the place is new."""
    n, places = len(population), []
    if not 0 <= k <= n:
        raise ValueError("Sample larger than population or is negative")
    if n <= 21 + (4 ** math.ceil(math.log(k * 3, 4)) if k > 5 else 0):
        pool = list(range(n))
        for last in range(n - 1, n - 1 - k, -1):
            at = rng.randrange(last + 1)
            places.append(pool[at])
            pool[at] = pool[last]
    else:
        taken = set()
        while len(places) < k:
            at = rng.randrange(n)
            if at not in taken:
                taken.add(at)
                places.append(at)
    return [population[at] for at in places]


def choices(rng: Any, population: Any, weights: Any = None, *, k: Any = 1) -> Any:
    n = len(population)
    if weights is None:
        return [population[math.floor(rng.random() * n)] for _ in range(k)]
    sums = list(itertools.accumulate(weights))
    if len(sums) != n:
        raise ValueError("The number of weights does not match the population")
    if not 0 < sums[-1] < math.inf:
        raise ValueError("Total of weights must be finite and greater than zero")
    return [population[min(bisect.bisect(sums, rng.random() * sums[-1]), n - 1)] for _ in range(k)]


def weighted(rng: Any, n: Any, p: Any) -> Any:
    """`choice(n, p=p)`."""
    total, least = 0.0, 0.0
    for chance in p:
        total, least = total + float(chance), min(least, float(chance))

    def draw() -> Any:
        u, running, place = _fraction(rng), 0.0, 0
        for chance in p:
            running += float(chance)
            if running / total > u:
                break
            place += 1
        return place

    return len(p) == n and least >= 0 and abs(total - 1) < 1e-8, draw
