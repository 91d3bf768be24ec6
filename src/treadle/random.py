"""Counter-based random numbers, which are the same in a kernel and in plain Python.

The arithmetic is on Python ints. No result depends on more than their low 64 bits, so a kernel
needs no checks for overflow.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from treadle.language.ndarrays.basis import steps

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.

__all__ = ["Generator", "Philox"]

_WORD = 2**32 - 1
_GREATEST = 2**63 - 1
_LARGEST_COUNT = 10**12  # Beyond it, the logarithms of factorials cancel too far.


def __dir__() -> list[str]:
    return __all__


class Philox(NamedTuple):
    """A place in a stream of Philox4x32-10 random numbers. Each field counts modulo 2**64.

    It never changes, so each method returns its result and the generator to use next:

        rng = Philox(seed, tr.index())
        x, rng = rng.uniform()
    """

    seed: int | np.integer[Any]
    """Chooses the key."""
    stream: int | np.integer[Any] = 0
    """Chooses one of the seed's independent sequences. Give each item its own."""
    counter: int | np.integer[Any] = 0
    """The place in that sequence, in blocks of 128 bits."""

    def block(self) -> tuple[tuple[int, int, int, int], "Philox"]:
        """Four random ints of 32 bits each."""
        seed, stream, counter = _whole(self.seed), _whole(self.stream), _whole(self.counter)
        a, b, c, d = counter, counter >> 32, stream, stream >> 32
        low_key, high_key = seed, seed >> 32
        for _ in range(10):
            first, second = (a & _WORD) * 0xD2511F53, (c & _WORD) * 0xCD9E8D57
            a, b = (second >> 32 & _WORD) ^ b ^ low_key, second
            c, d = (first >> 32 & _WORD) ^ d ^ high_key, first
            low_key, high_key = low_key + 0x9E3779B9, high_key + 0xBB67AE85
        words = a & _WORD, b & _WORD, c & _WORD, d & _WORD
        return words, Philox(self.seed, self.stream, counter + 1)

    def integer(self, low: Any, high: Any) -> tuple[int, "Philox"]:
        """An int from `low` up to but not including `high`, each exactly as likely."""
        span = _span(low, high)
        rng = self
        while True:
            words, rng = rng.block()
            offset, fair = _below(span, words)
            if fair:
                return int(low) + offset, rng

    def uniform(self, dtype: Any = float, size: int | None = None) -> tuple[Any, "Philox"]:
        """A float in [0, 1), or a tuple of `size` of them."""
        single = _is_single(dtype)
        numbers, rng = _numbers(self, single, _count(size))
        values: tuple[Any, ...] = ()
        for number in numbers:
            values += (_fraction(number, single),)
        return values[0] if size is None else values, rng

    def normal(self, dtype: Any = float, size: int | None = None) -> tuple[Any, "Philox"]:
        """A standard normal float, or a tuple of `size` of them, by the Box-Muller transform."""
        single, count = _is_single(dtype), _count(size)
        numbers, rng = _numbers(self, single, count + count % 2)
        values: tuple[Any, ...] = ()
        for first, second in zip(numbers[::2], numbers[1::2], strict=True):
            values += _box_muller(first, second, single)
        values = values[:count]
        return values[0] if size is None else values, rng


class Generator:
    """Random numbers with the methods of NumPy's `Generator`. Each draw advances it.

        rng = Generator(seed, tr.index())
        x = rng.random()

    It takes its bits from `Philox(seed, stream, counter)`. Give each item its own stream. `size`
    gives a vector, and so do parameters that are vectors.
    """

    def __init__(self, seed: Any, stream: Any = 0, counter: Any = 0) -> None:
        _whole(seed), _whole(stream)
        self._philox = Philox(seed, stream, _whole(counter))
        # Draws come in twos, and the second waits here. A kernel keeps only what it uses.
        self._has_words, self._words = False, (0, 0)
        self._has_normal, self._normal = False, 0.0
        self._has_normal32, self._normal32 = False, np.float32(0)

    def random(self, size: Any = None, dtype: Any = float) -> Any:
        """A float in [0, 1), with 24 random bits for float32 and otherwise 53."""
        return _sample(self._fraction, size, dtype, _is_single(dtype))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        """A float from `low` up to `high`."""
        return _broadcast(self._uniform, size, float, low, high)

    def standard_normal(self, size: Any = None, dtype: Any = float) -> Any:
        """A normal float of mean 0 and variance 1, by the Box-Muller transform."""
        return _sample(self._standard_normal, size, dtype, _is_single(dtype))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        """A normal float of mean `loc` and standard deviation `scale`."""
        return _broadcast(self._scaled_normal, size, float, loc, scale)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        """The exponential of `normal(mean, sigma)`."""
        exponent = self.normal(mean, sigma, size)
        return np.exp(exponent) if np.ndim(exponent) else math.exp(exponent)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        """An exponential float of mean `scale`."""
        return _broadcast(self._exponential, size, float, scale)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        """A gamma float of mean `shape * scale`, by the method of Marsaglia and Tsang."""
        return _broadcast(self._gamma, size, float, shape, scale)

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        """A beta float of mean `a / (a + b)`."""
        return _broadcast(self._beta, size, float, a, b)

    def standard_exponential(self, size: Any = None) -> Any:
        """An exponential float of mean 1."""
        return self.exponential(1.0, size)

    def standard_gamma(self, shape: Any, size: Any = None) -> Any:
        """A gamma float of scale 1."""
        return self.gamma(shape, 1.0, size)

    def chisquare(self, df: Any, size: Any = None) -> Any:
        """The sum of the squares of `df` standard normal floats."""
        return _broadcast(self._chisquare, size, float, df)

    def standard_t(self, df: Any, size: Any = None) -> Any:
        """A float from Student's distribution."""
        return _broadcast(self._student, size, float, df)

    def standard_cauchy(self, size: Any = None) -> Any:
        """A float from Cauchy's distribution."""
        return _broadcast(lambda: math.tan(math.pi * self._centred()), size, float)

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        """`loc`, plus or minus an exponential float of mean `scale`."""
        return _broadcast(self._laplace, size, float, loc, scale)

    def rayleigh(self, scale: Any = 1.0, size: Any = None) -> Any:
        """The length of a vector of two normal floats of standard deviation `scale`."""
        return _broadcast(self._rayleigh, size, float, scale)

    def weibull(self, a: Any, size: Any = None) -> Any:
        """An exponential float to the power `1 / a`."""
        return _broadcast(self._weibull, size, float, a)

    def geometric(self, p: Any, size: Any = None) -> Any:
        """The trials up to and including the first success."""
        return _broadcast(self._geometric, size, int, p)

    def multivariate_normal(self, mean: Any, cov: Any, size: int | None = None) -> Any:
        """A normal vector, or `size` rows of them. `cov` must be positive semidefinite."""
        factor = _semidefinite_factor(cov)
        return _rows(lambda: np.asarray(mean) + factor @ self.standard_normal(len(factor)), size)

    def dirichlet(self, alpha: Any, size: int | None = None) -> Any:
        """A vector of shares that add up to 1, or `size` rows of them."""
        return _rows(lambda: self._dirichlet(np.asarray(alpha)), size)

    def multinomial(self, n: Any, pvals: Any, size: int | None = None) -> Any:
        """How often each outcome comes in `n` trials. The last takes what probability is left."""
        return _rows(lambda: self._multinomial(n, np.asarray(pvals)), size)

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = int, endpoint: bool = False
    ) -> Any:
        """An int from `low` up to `high`, or from 0 up to `low`, each exactly as likely.

        The upper end is left out, unless `endpoint` is true.
        """
        first, last = (0, low) if high is None else (low, high)
        found = _broadcast(self._integer, size, dtype, first, last, endpoint)
        return found if dtype is int or np.ndim(found) else np.array([found], dtype)[0]

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        """A count of mean `lam`: by inversion below 10, and then by Hörmann's PTRS."""
        return _broadcast(self._poisson, size, int, lam)

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        """The successes in `n` trials: by inversion below a mean of 10, then by Hörmann's BTRS."""
        return _broadcast(self._binomial, size, int, n, p)

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        """One of the items of `a`, or of `range(a)`, with the probabilities `p` or equal ones."""
        count = a if isinstance(a, (int, np.integer)) else len(a)
        possible = count if p is None else _count_possible(p, count)
        if size is None:
            position = self._position(count, p)
            return position if isinstance(a, (int, np.integer)) else a[position]
        positions = np.full(size, -1)
        flat = positions.ravel()
        if not replace and len(flat) > possible:
            raise ValueError("cannot take a larger sample than the population without replacing")
        for k in range(len(flat)):
            position = self._position(count, p)
            while not replace and position in flat:
                position = self._position(count, p)
            flat[k] = position
        return positions if isinstance(a, (int, np.integer)) else np.asarray(a)[positions]

    def shuffle(self, x: Any) -> None:
        """Put the numbers of a vector, or the items of a list, in a random order."""
        if isinstance(x, np.ndarray) and x.ndim != 1:
            raise TypeError("shuffle takes one axis. For rows, use `x[rng.permutation(len(x))]`.")
        for end in range(len(x) - 1, 0, -1):
            k = self._integer(0, end, True)
            x[k], x[end] = x[end], x[k]

    def permutation(self, x: Any) -> Any:
        """A shuffled copy of a vector, or of `np.arange(x)`."""
        shuffled = np.arange(x) if isinstance(x, (int, np.integer)) else np.array(x)
        self.shuffle(shuffled)
        return shuffled

    def _pair(self) -> tuple[int, int]:
        """Two random ints of 32 bits."""
        self._has_words = not self._has_words
        if not self._has_words:
            return self._words
        (a, b, c, d), self._philox = self._philox.block()
        self._words = c, d
        return a, b

    def _bits(self) -> int:
        low, high = self._pair()
        return high << 21 | low >> 11

    def _fraction(self, single: bool) -> Any:
        return _fraction(self._pair()[1] if single else self._bits(), single)

    def _log_of_fraction(self) -> float:
        return math.log(_positive_fraction(self._bits(), False))

    def _uniform(self, low: Any, high: Any) -> Any:
        return low + (high - low) * self._fraction(False)

    def _standard_normal(self, single: bool) -> Any:
        if single:
            self._has_normal32 = not self._has_normal32
            if not self._has_normal32:
                return self._normal32
            first, self._normal32 = _box_muller(*self._pair(), True)
            return first
        self._has_normal = not self._has_normal
        if not self._has_normal:
            return self._normal
        (a, b, c, d), self._philox = self._philox.block()
        first, self._normal = _box_muller(b << 21 | a >> 11, d << 21 | c >> 11, False)
        return first

    def _scaled_normal(self, loc: Any, scale: Any) -> Any:
        if scale < 0:
            raise ValueError("the scale of a distribution must not be negative")
        return loc + scale * self._standard_normal(False)

    def _exponential(self, scale: Any) -> Any:
        if scale < 0:
            raise ValueError("the scale of a distribution must not be negative")
        return scale * -self._log_of_fraction()

    def _gamma_parts(self, shape: float) -> tuple[float, float]:
        """A standard gamma float as `x * exp(y)`, since for a small shape it may underflow."""
        d = (shape if shape >= 1 else shape + 1) - 1 / 3
        c = 1 / math.sqrt(9 * d)
        while True:
            x = self._standard_normal(False)
            root = 1 + c * x
            cube = root * root * root
            if root > 0 and self._log_of_fraction() < x * x / 2 + d * (1 - cube + math.log(cube)):
                return d * cube, 0.0 if shape >= 1 else self._log_of_fraction() / shape

    def _gamma(self, shape: Any, scale: Any) -> Any:
        if not (0 <= shape < math.inf and scale >= 0):
            raise ValueError("a gamma distribution needs a finite shape >= 0 and a scale >= 0")
        if shape == 0:
            return scale * 0.0
        x, y = self._gamma_parts(float(shape))
        return scale * (x if y == 0 else x * math.exp(y))

    def _beta(self, a: Any, b: Any) -> float:
        if not (0 < a < math.inf and 0 < b < math.inf):
            raise ValueError("a beta distribution needs finite a > 0 and b > 0")
        (x, log_x), (y, log_y) = self._gamma_parts(float(a)), self._gamma_parts(float(b))
        if log_x != log_y:
            x, y = x * math.exp(min(log_x - log_y, 0.0)), y * math.exp(min(log_y - log_x, 0.0))
        return x / (x + y)

    def _centred(self) -> float:
        return float(_positive_fraction(self._bits(), False) - 0.5)

    def _chisquare(self, df: Any) -> Any:
        return self._gamma(_positive(df) / 2, 2.0)

    def _student(self, df: Any) -> Any:
        return self._standard_normal(False) * math.sqrt(df) / np.sqrt(self._chisquare(df)).item()

    def _laplace(self, loc: Any, scale: Any) -> Any:
        return loc + math.copysign(self._exponential(scale), self._centred())

    def _rayleigh(self, scale: Any) -> Any:
        return math.sqrt(2 * scale * self._exponential(scale))

    def _weibull(self, a: Any) -> Any:
        return self._exponential(1.0) ** (1 / _positive(a))

    def _geometric(self, p: Any) -> int:
        if not 1e-15 <= p <= 1:
            raise ValueError("a geometric distribution needs 1e-15 <= p <= 1")
        return math.ceil(self._log_of_fraction() / math.log1p(-float(p))) if p < 1 else 1

    def _dirichlet(self, alpha: Any) -> Any:
        logarithms = np.empty(len(alpha))
        for k in _positions(logarithms.shape):
            x, y = self._gamma_parts(_positive(alpha[k]))
            logarithms[k] = math.log(x) + y
        shares = np.exp(logarithms - logarithms.max())
        return shares / shares.sum()

    def _multinomial(self, n: Any, chances: Any) -> Any:
        if not (chances.min() >= 0 and chances[:-1].sum() <= 1 + 1e-6 and n >= 0):
            raise ValueError("a multinomial distribution needs n >= 0, and probabilities")
        counts, left, rest = np.zeros(len(chances), int), _whole(n), 1.0
        for k in range(len(chances) - 1):
            counts[k] = self._binomial(left, chances[k] / rest if chances[k] < rest else 1.0)
            left, rest = left - int(counts[k]), rest - float(chances[k])
        counts[-1] = left
        return counts

    def _integer(self, low: Any, high: Any, endpoint: Any) -> int:
        span = _span(low, _whole(high) + int(endpoint))
        while True:
            offset, fair = _below(span, self._pair())
            if fair:
                return int(low) + offset

    def _poisson(self, mean: Any) -> int:
        lam = float(mean)
        if not 0 <= lam <= _LARGEST_COUNT:
            raise ValueError("the mean of a Poisson distribution must be from 0 to 1e12")
        if lam < 10:
            count, term, rest = 0, math.exp(-lam), self._fraction(False)
            while rest >= term > 0:
                count, rest = count + 1, rest - term
                term *= lam / count
            return count
        b = 0.931 + 2.53 * math.sqrt(lam)
        a, height = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4)
        while True:
            k, v, edge = self._candidate(a, b, lam + 0.43)
            if edge >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2):
                return int(k)
            if k >= 0 and (edge >= 0.013 or v <= edge):
                wanted = k * math.log(lam) - lam - math.lgamma(k + 1)
                if math.log(v * height / (a / (edge * edge) + b)) <= wanted:
                    return int(k)

    def _candidate(self, a: float, b: float, middle: float) -> tuple[Any, float, float]:
        """For transformed rejection: a count, a fraction to judge it by, and how central it is."""
        u = self._centred()
        edge = 0.5 - abs(u)
        k = np.floor((2 * a / edge + b) * u + middle)
        return float(k), _positive_fraction(self._bits(), False), edge

    def _binomial(self, trials: Any, chance: Any) -> int:
        n, p = _whole(trials), float(chance)
        if not (0 <= n <= _LARGEST_COUNT and 0 <= p <= 1):
            raise ValueError("a binomial distribution needs 0 <= n <= 1e12 and 0 <= p <= 1")
        count = self._rarer_outcomes(n, min(p, 1 - p))
        return count if p <= 0.5 else n - count

    def _rarer_outcomes(self, n: int, p: float) -> int:
        odds = p / (1 - p)
        if n * p < 10:
            count, term, rest = 0, math.exp(n * math.log1p(-p)), self._fraction(False)
            while rest >= term > 0 and count < n:
                count, rest = count + 1, rest - term
                term *= odds * (n - count + 1) / count
            return count
        spread, mode = math.sqrt(n * p * (1 - p)), float(np.floor((n + 1) * p))
        b = 1.15 + 2.53 * spread
        a, height = 0.0248 * b + 0.01 * p - 0.0873, (2.83 + 5.1 / b) * spread
        while True:
            k, v, edge = self._candidate(a, b, n * p + 0.5)
            if 0 <= k <= n:
                if edge >= 0.07 and v <= 0.92 - 4.2 / b:
                    return int(k)
                wanted = _log_ways(n, k) - _log_ways(n, mode) + (k - mode) * math.log(odds)
                if math.log(v * height / (a / (edge * edge) + b)) <= wanted:
                    return int(k)

    def _position(self, count: Any, p: Any) -> int:
        if p is None:
            return self._integer(0, count, False)
        rest, last = self._fraction(False), 0
        for position, chance in enumerate(p):
            if chance > 0:
                rest, last = rest - float(chance), position
                if rest < 0:
                    break
        return last


def _positive(parameter: Any) -> float:
    if not 0 < parameter < math.inf:
        raise ValueError("this parameter of a distribution must be positive and finite")
    return float(parameter)


def _semidefinite_factor(cov: Any) -> Any:
    """Cholesky's, with a column of zeros for each direction that has no variance left."""
    matrix = np.array(cov, float)
    factor, n = np.zeros_like(matrix), len(matrix)
    for k in steps(n, 4, n):
        column = matrix[:, k] - factor @ factor[k]
        noise = 1e-14 * n * matrix[k, k]
        if column[k] > noise:
            factor[:, k] = np.where(np.arange(n) >= k, column / math.sqrt(column[k]), 0)
    if not np.all(np.abs(factor @ factor.T - matrix) <= 1e-6 * np.abs(matrix).max()):
        raise ValueError("a covariance must be symmetric and positive semidefinite")
    return factor


def _rows(draw: Any, size: int | None) -> Any:
    return draw() if size is None else np.array([draw() for _ in range(size)])


def _log_ways(n: int, k: float) -> float:
    """The logarithm of `comb(n, k)`, but for a term that depends only on `n`."""
    return -math.lgamma(k + 1) - math.lgamma(n - k + 1)


def _count_possible(p: Any, count: Any) -> int:
    """How many probabilities are not zero."""
    total, possible = 0.0, 0
    for chance in p:
        total += float(chance) if chance >= 0 else math.nan
        possible += int(chance > 0)
    if len(p) != count or not abs(total - 1) < 1e-4:
        raise ValueError("`p` needs a probability for each item, which must add up to 1")
    return possible


def _positions(shape: Any) -> Any:
    """Constant indices keep a short vector in registers."""
    return steps(shape[0], 4, shape[0]) if len(shape) == 1 else np.ndindex(shape)


def _sample(draw: Any, size: Any, dtype: Any, single: bool) -> Any:
    if size is None:
        return draw(single)
    numbers = np.empty(size, dtype)
    for index in _positions(numbers.shape):
        numbers[index] = draw(single)
    return numbers


def _broadcast(draw: Any, size: Any, dtype: Any, *parameters: Any) -> Any:
    """One draw, or one for each element of the parameters, broadcast together or to `size`."""
    if size is None and not any(np.ndim(each) for each in parameters):
        return draw(*parameters)
    shape = np.shape(sum(np.asarray(each) for each in parameters)) if size is None else size
    numbers = np.empty(shape, dtype)
    spread = tuple(_spread(each, numbers.shape) for each in parameters)
    for index in _positions(numbers.shape):
        numbers[index] = draw(*(each[index] if np.ndim(each) else each for each in spread))
    return numbers


def _spread(parameter: Any, shape: Any) -> Any:
    return np.full(shape, np.asarray(parameter)) if np.ndim(parameter) else parameter


def _box_muller(first: int, second: int, single: bool) -> tuple[Any, Any]:
    real = np.float32 if single else float
    radius = real(math.sqrt(-2 * math.log(_positive_fraction(first, single))))
    angle = math.tau * _fraction(second, single)
    return radius * real(math.cos(angle)), radius * real(math.sin(angle))


def _span(low: Any, high: Any) -> int:
    span = _whole(high) - _whole(low)
    if not (-_GREATEST - 1 <= low < high <= _GREATEST and 0 < span <= _GREATEST):
        raise ValueError("a random integer needs int64 bounds with 0 < high - low < 2**63")
    return span


def _whole(number: Any) -> int:
    if not isinstance(number, (int, np.integer)):
        raise TypeError(
            "the seed, stream, counter and bounds of a generator must be integers. "
            "In a 2-D range, use `i * columns + j` as the stream."
        )
    return int(number)


def _is_single(dtype: Any) -> bool:
    if dtype not in (np.float32, np.float64, float):
        raise TypeError(
            "the dtype of a random float must be np.float32, np.float64 or float. "
            "For other bounds or another width, scale the result."
        )
    return dtype in (np.float32,)


def _count(size: int | None) -> int:
    if size is None:
        return 1
    if not 1 <= size <= 64:
        raise ValueError("the size of a tuple of random floats must be from 1 to 64")
    return size


def _numbers(rng: Philox, single: bool, count: int) -> tuple[tuple[int, ...], Philox]:
    """`count` ints, of 32 bits each if `single` and otherwise of 53."""
    numbers: tuple[int, ...] = ()
    # A kernel unrolls a loop over a tuple, which lets `numbers` grow.
    for _ in (None,) * -(-count // (4 if single else 2)):
        (a, b, c, d), rng = rng.block()
        numbers += (a, b, c, d) if single else (b << 21 | a >> 11, d << 21 | c >> 11)
    return numbers[:count], rng


def _fraction(number: int, single: bool) -> Any:
    return np.float32(number >> 8) * 2.0**-24 if single else number * 2.0**-53


def _positive_fraction(number: int, single: bool) -> Any:
    """A fraction that is never zero. Its low bits count too, since they make the far tail."""
    return np.float32(np.int32(number >> 1 | 1)) * 2.0**-31 if single else (number | 1) * 2.0**-53


def _below(span: int, words: tuple[int, ...]) -> tuple[int, bool]:
    """An int below `span`, and False if it is from the surplus that would bias the result."""
    if span <= 2**31:  # Lemire's method, which seldom has to divide.
        product = words[0] * span
        rest = product & _WORD
        return product >> 32, rest >= span or rest >= 2**32 % span
    number = words[1] << 31 | words[0] >> 1
    offset = number % span
    return offset, number - offset <= _GREATEST - (span - 1)
