"""Derives the polynomials and constants of the CPU's math functions.

Run `python tools/fit_coefficients.py` to rewrite `treadle/language/elementary/coefficients.py`.
Each polynomial is a weighted minimax fit, found by Remez exchange on a fine grid.
"""

import itertools
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mpmath as mp
import numpy as np

OUTPUT = Path(__file__).parents[1] / "src/treadle/language/elementary/coefficients.py"
HEADER = '''"""Polynomials, highest power first, and constants split into parts that sum to them.

Written by `tools/fit_coefficients.py`: change that, not this. Each error is the most that the
polynomial, before its coefficients are rounded, adds to the relative error of the result.
"""

# fmt: off
'''
GRID_POINTS = 500


class Fit(NamedTuple):
    """`weight` turns an error in `function` into a relative error of the final result."""

    formula: str
    terms: int
    low: float
    high: float
    function: Callable
    weight: Callable


def minimax(fit):
    """The coefficients, highest power first, and their greatest weighted error."""
    middle, half = mp.mpf(fit.low + fit.high) / 2, mp.mpf(fit.high - fit.low) / 2
    grid = [middle - half * mp.cospi(mp.mpf(k + 0.5) / GRID_POINTS) for k in range(GRID_POINTS)]
    points = [(x, fit.function(x), abs(fit.weight(x))) for x in grid]
    reference = [int((k + 0.4) * GRID_POINTS / (fit.terms + 1)) for k in range(fit.terms + 1)]
    for _ in range(50):
        chosen = [points[k] for k in reference]
        rows = [
            [*(x**power for power in reversed(range(fit.terms))), (-1) ** row / weight]
            for row, (x, _, weight) in enumerate(chosen)
        ]
        *coefficients, level = mp.lu_solve(rows, [value for _, value, _ in chosen])
        errors = [(evaluate(coefficients, x) - value) * weight for x, value, weight in points]
        worst = max(map(abs, errors))
        if worst < 1.01 * abs(level):
            return coefficients, worst
        reference = alternating_peaks(errors, fit.terms + 1)
    raise ArithmeticError(f"the fit of {fit.formula} does not converge")


def evaluate(coefficients, x):
    total = 0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


def alternating_peaks(errors, count):
    runs = itertools.groupby(range(len(errors)), lambda k: errors[k] > 0)
    peaks = [max(run, key=lambda k: abs(errors[k])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def odd(name, function, terms, limit):
    """A function that starts as x, on [-limit, limit]."""
    return Fit(
        f"{name}(x) = x + x**3 P(x**2)",
        *(terms, 0, limit**2),
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
    )


def expm1(terms, relative_to):
    return Fit(
        "exp(x) = 1 + x + x**2 P(x)",
        *(terms, -0.3467, 0.3467),
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / relative_to(x),
    )


def exp2(terms):
    return Fit("2**x = 1 + x P(x)", terms, -0.5, 0.5, lambda x: (2**x - 1) / x, lambda x: x / 2**x)


def log_ratio(z):
    """log((1 + s) / (1 - s)) / s, for z = s**2."""
    return 2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z)


def polynomials(single):
    """The fits for float32, or for float64."""

    def by_type(for_single, for_double):
        return for_single if single else for_double

    ratio, ratio_limit = "log((1 + x) / (1 - x))", 0.1716**2
    fits = {
        "EXP": expm1(by_type(5, 10), mp.exp),
        "EXP2": exp2(by_type(6, 11)),
        "EXPM1": expm1(by_type(5, 11), mp.expm1),
        # The reduction's quotient is itself rounded, so it can overshoot pi / 4 a little.
        "SIN": odd("sin", mp.sin, by_type(3, 6), 0.795),
        "COS": Fit(
            "cos(x) = 1 + x**2 P(x**2)",
            *(by_type(4, 7), 0, 0.795**2),
            lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
            lambda z: z / mp.cos(mp.sqrt(z)),
        ),
        "TAN": odd("tan", mp.tan, by_type(7, 15), 0.795),
        "ASIN": odd("asin", mp.asin, by_type(5, 12), 0.5),
        "ATAN": odd("atan", mp.atan, by_type(5, 12), 0.5),
        # The floor under the weight makes erf round to exactly 1 at the end of the interval.
        "ERF": Fit(
            "log(erfc(x)) = x P(x) - x",
            *(by_type(8, 24), 0, by_type(4, 6)),
            lambda x: mp.log(mp.erfc(x)) / x + 1,
            lambda x: x * (mp.erfc(x) / mp.erf(x) + by_type(1e-7, 1e-16)),
        ),
        "ERFC": Fit(
            "(1 + 2 x) exp(x**2) erfc(x) = 1 + v P(v - 3/8), v = x / (x + 3)",
            *(by_type(10, 23), -0.375, by_type(0.4, 0.528)),
            lambda w: erfc_excess(3 * (w + 0.375) / (0.625 - w)) / (w + 0.375),
            lambda w: w + 0.375,
        ),
    }
    if single:
        fits["LOG"] = Fit(
            "log(1 + x) = x + x**2 P(x)",
            *(8, -0.2929, 0.4143),
            lambda x: (mp.log1p(x) - x) / x**2,
            lambda x: x**2 / mp.log1p(x),
        )
        fits["WIDE_LOG2"] = Fit(
            f"{ratio} / log(2) = x P(x**2)",
            *(5, 0, ratio_limit),
            lambda z: log_ratio(z) / mp.ln2,
            lambda z: mp.ln2 / log_ratio(z),
        )
        fits["WIDE_EXP2"] = exp2(7)
    else:
        fits["LOG"] = Fit(
            f"{ratio} = 2 x + x**3 P(x**2)",
            *(7, 0, ratio_limit),
            lambda z: (log_ratio(z) - 2) / z,
            lambda z: z / log_ratio(z),
        )
        fits["WIDE_LOG"] = Fit(
            f"{ratio} = 2 x + 2/3 x**3 + x**5 P(x**2)",
            *(7, 0, ratio_limit),
            lambda z: (log_ratio(z) - 2 - 2 * z / 3) / z**2,
            lambda z: z**2 / log_ratio(z),
        )
    return fits


def erfc_excess(x):
    return (1 + 2 * x) * mp.exp(x**2) * mp.erfc(x) - 1


def parts(value, *widths):
    """Numbers with these many significant bits, whose sum is as near `value` as can be."""
    found = []
    for width in widths:
        with mp.workprec(width):
            found.append(float(+value))
        value -= found[-1]
    return found


def constants(single):
    """Each constant's comment and parts."""
    full, short = (24, 15) if single else (53, 42)
    exact = "; the first part times any exponent is exact"
    table = {
        "LN2": (f"log(2){exact}", parts(+mp.ln2, short, full)),
        "LOG10_2": (f"log10(2){exact}", parts(mp.log10(2), short, full)),
        "LOG2_E": ("log2(e)", parts(1 / mp.ln2, full, full)),
        "LOG10_E": ("log10(e)", parts(1 / mp.ln10, full, full)),
        "HALF_PI": ("pi / 2", parts(mp.pi / 2, full, full, full)),
    }
    with mp.workprec(1400):
        turns = 1 / (2 * mp.pi)
        if single:
            for start in (0, 26, 52, 78):
                window = mp.frac(turns * 2**start) / 2**start
                head = mp.nint(window * 2 ** (start + 29)) / 2 ** (start + 29)
                comment = f"1 / (2 pi) without its first {start} bits: 29 bits, then two float64s"
                table[f"TURNS_{start}"] = (comment, [float(head), *parts(window - head, 53, 53)])
        else:
            table["TWO_THIRDS"] = ("2 / 3", parts(mp.mpf(2) / 3, full, full))
            words = [int(turns * 2 ** (64 * k - 8)) % 2**64 for k in range(1, 20)]
            table["TURNS"] = ("The bits of 2**-8 / (2 pi), 64 at a time", words)
    return table


def entry(name, comment, texts):
    lines = textwrap.wrap(", ".join(texts) + ",", 92)
    body = "".join(f"        {line}\n" for line in lines)
    return f"    # {comment}\n    {name} = (\n{body}    )\n"


def section(single):
    dtype = np.float32 if single else np.float64
    text = f"\n\nclass {dtype.__name__.title()}Coefficients:\n"
    for name, fit in polynomials(single).items():
        coefficients, error = minimax(fit)
        rounded = np.float64 if name.startswith("WIDE") else dtype
        comment = f"{fit.formula}; error 2**{float(mp.log(error, 2)):.1f}"
        text += entry(name, comment, [str(rounded(float(c))) for c in coefficients])
    for name, (comment, values) in constants(single).items():
        text += entry(name, comment, [f"0x{v:016X}" if type(v) is int else repr(v) for v in values])
    return text


if __name__ == "__main__":
    mp.mp.prec = 256
    OUTPUT.write_text(HEADER + section(single=True) + section(single=False))
