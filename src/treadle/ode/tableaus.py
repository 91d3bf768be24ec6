"""The forms of tableau, and what follows from the published coefficients of each.

A row of weights has one for each stage, and may leave out zeros at its end. Dense output is
`y(t + x h) = y + x * sum((2 x - 1)**j * dense[j] @ stages)`, times `h` if the stages are rates.
Powers of `2 x - 1` have much smaller coefficients than powers of `x`, which float32 needs.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Row: TypeAlias = tuple[float, ...]
Rows: TypeAlias = tuple[Row, ...]


class Explicit(NamedTuple):
    """Rows start at the second stage. The last of `a` gives the result, and so the next rate."""

    a: Rows
    error: Row | None
    extra: Rows  # more stages, which only dense output needs
    c: Row
    dense: Rows
    square: Row  # all the rows, each padded to the number of stages, for a loop to look up
    coarse: Row | None = None  # an estimate of lower order, which tempers `error`


class Collocation(NamedTuple):
    """Three stages, which are the moves to the nodes `c`. The last node is the step's end."""

    c: Row
    slopes: Rows  # of their polynomial, at each node
    first_slope: Row  # and at the start
    shifts: tuple[float, complex]  # two eigenvalues of `slopes`, whose third is a conjugate
    into: tuple[tuple[Any, ...], ...]  # what gives the parts along those two eigenvectors
    back: tuple[tuple[float, complex], ...]  # for each stage, the weights of those parts
    dense: Rows


class Switching(NamedTuple):
    """For where the problem is not stiff. Its last two stages lie at the step's end."""

    explicit: Explicit


class Implicit(NamedTuple):
    """A stiffly accurate method with an explicit first stage, and then `gamma` on the diagonal."""

    gamma: float
    a: Rows
    error: Row
    c: Row
    nearest: tuple[int, ...]  # for each row, the earlier stage that is closest in time
    dense: Rows


class Rosenbrock(NamedTuple):
    """In the form of Hairer and Wanner (Solving ODEs II, section IV.7), with stages `u`:

    (M / (h gamma) - J) u[i] = f(t + c[i] h, y + a[i] @ u) + M coupling[i] @ u / h + h d[i] df/dt
    """

    gamma: float
    a: Rows
    coupling: Rows
    b: Row
    error: Row
    c: Row
    d: Row
    dense: Rows


def padded(rows: Sequence[Sequence[float]], width: int) -> Any:
    return np.array([(*row, *[0.0] * (width - len(row))) for row in rows], float)


def _row(numbers: Any) -> Row:
    """With zeros and ones made exact, since steppers treat them specially."""
    return tuple(
        0.0 if abs(x) < 1e-13 else 1.0 if abs(x - 1) < 1e-13 else float(x) for x in numbers
    )


def _centred(powers: Any) -> Rows:
    """Dense output, from rows for x, x**2 and so on."""
    degrees = range(len(powers))
    change = [[math.comb(n, j) / 2**n for n in degrees] for j in degrees]
    return tuple(map(_row, np.array(change) @ powers))


def explicit(a: Rows, error: Row | None, polynomials: Rows, extra: Rows = ()) -> Explicit:
    """`polynomials` has each stage's weight in dense output, as coefficients from x upwards."""
    powers = padded(polynomials, len(polynomials[0])).T
    return _explicit(a, error, extra, _centred(powers))


def _explicit(a: Rows, error: Row | None, extra: Rows, dense: Rows) -> Explicit:
    rows = a + extra
    square = tuple(padded(rows, len(rows) + 1).ravel().tolist())
    return Explicit(a, error, extra, _row(map(math.fsum, rows)), dense, square)


def dormand_prince(a: Rows, errors: Rows, extra: Rows, corrections: Rows) -> Explicit:
    """Dense output is Hermite's cubic, and then terms in `x` and `1 - x` as factors by turns."""
    stages = len(a) + len(extra) + 1
    b, first, last = padded(a[-1:], stages)[0], *np.eye(stages)[[0, len(a)]]
    terms = [b, first - b, 2 * b - first - last, *padded(corrections, stages)]
    dense, factor = np.zeros((len(terms), stages)), np.ones(1)
    for n, term in enumerate(terms):
        dense[: n + 1] += np.outer(factor, term)
        factor = np.convolve(factor, [0.5, 0.5 if n % 2 else -0.5])
    return _explicit(a, errors[0], extra, tuple(map(_row, dense)))._replace(coarse=errors[1])


def collocation(c: Row) -> Collocation:
    nodes, degrees = np.array(c)[:, None], np.arange(1, 4)
    powers = np.linalg.inv(nodes**degrees)
    slopes = degrees * nodes ** (degrees - 1) @ powers
    values, vectors = np.linalg.eig(slopes)
    pair, _, real = order = np.argsort(values.imag)[[2, 0, 1]]
    vectors = vectors / vectors[-1]
    rows = np.linalg.inv(vectors)[order]
    shifts = float(values[real].real), complex(values[pair])
    into = _row(rows[2].real), tuple(map(complex, rows[0]))
    back = tuple((float(row[real].real), complex(2 * row[pair])) for row in vectors)
    return Collocation(
        c, tuple(map(_row, slopes)), _row(powers[0]), shifts, into, back, _centred(powers)
    )


def implicit(gamma: float, a: Rows, dense_order: int) -> Implicit:
    """The last stage is the result, and the one before it is the embedded solution."""
    matrix = padded([(), *((*row, gamma) for row in a)], len(a) + 1)
    c = matrix.sum(axis=1)
    nearest = tuple(int(abs(c[:n] - c[n]).argmin()) for n in range(1, len(c)))
    # No dense output is published. At stage order two, these are all the conditions up to order
    # four, each with the power of x that it equals and that power's coefficient.
    conditions = [(c**n, n, 1 / (n + 1)) for n in range(dense_order)]
    conditions += [(matrix @ c**2, 3, 1 / 12)] * (dense_order == 4)
    # This one keeps it bounded however stiff the problem is, which Hermite's cubic is not.
    conditions += [(np.array([1, *-np.linalg.solve(matrix[1:, 1:], matrix[1:, 0])]), 0, 0.0)]
    wanted = [[value * (n == power) for n in range(dense_order)] for _, power, value in conditions]
    powers = (np.linalg.pinv(np.array([row for row, _, _ in conditions])) @ wanted).T
    powers[0] += matrix[-1] - powers.sum(axis=0)
    return Implicit(gamma, a, _row(matrix[-1] - matrix[-2]), _row(c[1:]), nearest, _centred(powers))


def rosenbrock(
    gamma: float, a: Rows, coupling: Rows, b: Row, error: Row, powers: Any
) -> Rosenbrock:
    """The rows of `a` and `coupling` start at the second stage."""
    a, coupling, stages = ((), *a), ((), *coupling), len(b)
    d = np.linalg.solve(np.eye(stages) / gamma - padded(coupling, stages), np.ones(stages))
    c = padded(a, stages) @ d
    return Rosenbrock(gamma, a, coupling, b, error, _row(c), _row(d), _centred(powers))


def rodas(gamma: float, a: Rows, coupling: Rows, corrections: Rows) -> Rosenbrock:
    """A method whose late stages each add to the one before, so that the last is the error.

    Dense output is the chord plus `x (1 - x)` times a polynomial with the given `corrections`.
    """
    while len(a) <= len(coupling):
        a = (*a, (*a[-1], 1.0))
    stages = len(a)
    powers = padded([a[-1], *corrections], stages)
    powers = np.array([powers[0] + powers[1], *np.diff(powers[1:], axis=0), -powers[-1]])
    return rosenbrock(gamma, a[:-1], coupling, a[-1], (*[0.0] * (stages - 1), 1.0), powers)


def from_classical(alpha: Rows, gammas: Rows, b: Row, error: Row, powers: Rows) -> Rosenbrock:
    """A Rosenbrock method that is published with products of the Jacobian and the stages."""
    stages = len(b)
    inverse = np.linalg.inv(padded(gammas, stages))
    a, rest = padded(alpha, stages) @ inverse, padded((b, error, *powers), stages) @ inverse
    return rosenbrock(
        gammas[0][0],
        tuple(_row(row[:n]) for n, row in enumerate(a, 1)),
        tuple(_row(-row[:n]) for n, row in enumerate(inverse[1:], 1)),
        _row(rest[0]),
        _row(rest[1]),
        rest[2:],
    )
