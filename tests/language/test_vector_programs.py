"""Generated programs that rebind, alias and change vectors give NumPy's answer."""

import random
import runpy
import sys

import numpy as np
import pytest

import treadle as tr

NAMES = ["a", "b", "c", "m[0]", "m[i % 2]", "pair[1]", "pair[i % 2]"]


def statements(choose, depth, in_loop):
    def value():
        x, y = choose(NAMES), choose(NAMES)
        shared = [x, f"{x}[::-1]", f"({x} if {test()} else {y})", f"pick({x}, {y}, i)"]
        return choose([f"({x} + 2 * {y}) % 17", f"{x}.copy()", f"{x} - 1", choose(shared)])

    def test():
        return choose([f"i % {choose([2, 3, 5])}", f"{choose(NAMES)}[1] > 8"])

    def block(loop=in_loop):
        return [f"    {line}" for line in statements(choose, depth - 1, loop)]

    lines = []
    for _ in range(choose([1, 2, 3])):
        x, y = choose("abc"), choose("abc")
        kind = choose(range(10 if depth else 6))
        if kind < 2:
            lines.append(f"{choose(NAMES)} = {value()}")
        elif kind == 2:
            # Early releases of CPython 3.11 keep the wrong value of `c, c = first, second`.
            first = "_" if x == y and sys.version_info < (3, 11, 7) else x
            lines.append(f"{first}, {y} = {y}, {choose([x, value()])}")
        elif kind == 3:
            lines.append(f"{choose(NAMES)}[{choose(['0', 'i % 3'])}] = {choose(NAMES)}[2] + 1")
        elif kind == 4:
            lines.append(f"{choose(NAMES)} -= {value()}")
        elif kind == 5:
            jump = choose(["break", "continue"]) if in_loop else "return a, b, c, m[1], *pair"
            lines += [f"if {test()}:", f"    {jump}"]
        elif kind < 8:
            lines += [f"if {test()}:", *block(), "else:", *block()]
        else:
            lines += [f"for _ in range(i % {choose([3, 4])}):", *block(True)]
    return lines


def program(seed):
    choose = random.Random(seed).choice
    body = "\n    ".join(line for _ in range(2) for line in statements(choose, 2, False))
    return f"""
import numpy as np
def pick(x, y, i):
    if i % 4 == 1:
        return x
    return y + 1
def f(i, v):
    a, b, c, m, pair = v + 1, v + 2, v * 3, np.stack((v, -v)), [v - 1, v - 2]
    {body}
    return a, b, c, m[1], *pair
"""


def assert_agrees(run, folder, seed, n):
    path = folder / f"program_{seed}.py"
    path.write_text(program(seed))
    f = runpy.run_path(str(path))["f"]

    @tr.kernel
    def apply(out, x):
        i = tr.index()
        for row, result in enumerate(f(i, tr.vector(x[i], n))):
            out[i, row] = result

    x = np.random.default_rng(seed).integers(0, 17, (37, n))
    out = run(apply.over(37), np.zeros((37, 6, n), int), x)[0]
    np.testing.assert_array_equal(out, [f(i, x[i]) for i in range(37)], program(seed))


@pytest.mark.slow
@pytest.mark.parametrize("n", [3, 17])
def test_generated_programs(run, tmp_path, n):
    for seed in range(4):
        assert_agrees(run, tmp_path, seed, n)
