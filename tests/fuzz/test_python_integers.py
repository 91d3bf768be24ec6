"""Expressions on Python ints of any size give CPython's value, or an `OverflowError`.

Each item has a launch of its own, so one that overflows hides no other's result.
"""

import linecache
import math
from random import Random

import numpy as np
import pytest
from fuzz.inputs import EDGE_INTEGERS
from fuzz.kinds import wrap

import treadle as tr

LEAVES = ("a", "b", "u", "v", "a", "u", "k", "(k - 9)", "int(x)", "math.floor(x)")
CONSTANTS = (0, 1, -1, 3, 10**9 + 7, 2**32, 2**63, -(2**63), 2**64 - 1, 2**64, -(2**64), 10**30)
FORMS = (
    *(f"({{}} {symbol} {{}})" for symbol in ("+", "-", "*", "//", "%", "&", "|", "^", "+", "-")),
    *("(-{})", "(~{})", "abs({})", "min({}, {})", "max({}, {})", "int({} < {})", "int({} == {})"),
    *("({} << k)", "({} >> k)", "({} << 1)", "({} >> 1)", "({} >> 40)", "({} >> 64)", "({} ** 2)"),
    *("({} & 255)", "({} % 2**64)", "({} ** (k % 4))", "({} if k & 1 else {})", "({} or {})"),
    *("math.gcd({}, {})", "math.isqrt(abs({}))", "divmod({}, {})[0]", "round({}, -2)"),
    *("summed({}, {}, k % 4)", "scaled({}, {}, k % 3)", "int({} < x)", "sum(({}, {}))"),
)
USES = {
    "{}": np.int64,
    "abs({})": np.uint64,
    "({}) % 2**64": np.uint64,
    "({}) >> 64": np.int64,
    "float({})": np.float64,
}
SOURCE = """
def summed(total, step, count):
    for _ in range(count):
        total += step
    return total

def scaled(total, factor, count):
    while count:
        total, count = total * factor, count - 1
    return total

def value(a, b, u, v, k, x):
    return {}

def kernel(out, signed, unsigned, k, x):
    out[0] = value(int(signed[0]), int(signed[1]), int(unsigned[0]), int(unsigned[1]), k % 70, x)
"""


def expression(random, depth):
    if depth == 0:
        return f"({random.choice(CONSTANTS if random.random() < 0.2 else LEAVES)})"
    operands = [expression(random, random.randrange(depth)), expression(random, depth - 1)]
    return random.choice(FORMS).format(*random.sample(operands, 2))


def is_exact(run, seed):
    """For each of some arguments, whether the kernel gave the value. False if it overflowed."""
    random = Random(seed)
    use, dtype = random.choice([*USES.items()])
    text = use.format(expression(random, random.randint(1, 3)))
    source, name, namespace = SOURCE.format(text), f"<integers {seed}>", {"math": math}
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), namespace)
    launch = tr.kernel(namespace["kernel"]).over(1)
    for _ in range(40):
        numbers = [random.choice(random.choice((EDGE_INTEGERS, range(-9, 9)))) for _ in range(5)]
        signed, unsigned = numbers[:2], [wrap("uint64", number) for number in numbers[2:4]]
        k, x = random.randrange(70), numbers[4] * random.choice((1.0, 2.0, 0.75, 1e9))
        try:
            wanted = namespace["value"](*signed, *unsigned, k, x)
        except (ZeroDivisionError, OverflowError):
            continue
        given = np.zeros(1, dtype), np.array(signed), np.array(unsigned, np.uint64), k, x
        try:
            found = run(launch, *given)[0].item()
        except OverflowError:
            yield False
        else:
            close = dtype is np.float64 and math.isclose(found, wanted, rel_tol=1e-13)
            assert found == wanted or close, f"{text} with {given[1:]} is {found}, not {wanted}"
            yield True


@pytest.mark.slow
@pytest.mark.parametrize("batch", range(3))
def test_a_result_is_exact_or_an_overflow(run, batch):
    results = [each for seed in range(30 * batch, 30 * batch + 30) for each in is_exact(run, seed)]
    assert sum(results) > 0.6 * len(results)
