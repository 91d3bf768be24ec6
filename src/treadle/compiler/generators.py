"""How host code reaches a random generator of NumPy or of Python: by a *handle* of some words.

`runtime/generators.py` makes one for each call, and it keeps the generator alive.
"""

import enum


class Word(enum.IntEnum):
    """The addresses of the `FUNCTIONS` follow these."""

    OBJECT = 0
    IS_NATIVE = 1  # whether all the others could be found
    BIT_GENERATOR = 2  # NumPy's `bitgen_t`, and three of its fields
    STATE = 3
    NEXT_UINT32 = 4
    NEXT_DOUBLE = 5
    OWN_STATE = 6  # NumPy's `aug_bitgen_t`, or the position and words of Python's generator
    SPARE = 7  # a `binomial_t` for NumPy to work in, or the normal number that Python's has waiting


# Those of NumPy's C interface that are called, without their "random_".
FUNCTIONS = (
    *("bounded_uint64", "interval", "laplace", "gumbel", "logistic", "triangular", "poisson"),
    *("standard_normal", "lognormal", "standard_exponential", "gamma", "beta"),
    *("chisquare", "standard_t", "standard_cauchy", "pareto", "weibull", "rayleigh", "vonmises"),
    *("geometric", "binomial"),
)
