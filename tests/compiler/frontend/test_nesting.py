"""Nesting up to the stated limits compiles, and deeper nesting is a short error."""

import inspect
import runpy
import sys

import numpy as np
import pytest

import treadle as tr


def branches(depth):
    arms = "".join(f"    elif i == {n}:\n        return {n * n}\n" for n in range(1, depth))
    return f"def f(i):\n    if i == 0:\n        return 7\n{arms}    return -1\n"


def joined_branches(depth):
    arms = "".join(f"    elif i == {n}:\n        y = i * {n}\n" for n in range(1, depth))
    return f"def f(i):\n    y = 0\n    if i == 0:\n        y = 7\n{arms}    return y\n"


def calls(depth):
    helpers = (f"def f{n}(i):\n    return f{n + 1}(i) + 1\n" for n in range(depth - 1))
    return "".join(helpers) + f"def f{depth - 1}(i):\n    return i\nf = f0\n"


def loops_in_calls(depth):
    helpers = (
        f"def f{n}(i):\n    for _ in range(min(i, 1)):\n        i = f{n + 1}(i)\n    return i\n"
        for n in range(depth - 1)
    )
    return "".join(helpers) + f"def f{depth - 1}(i):\n    return i * 2\nf = f0\n"


def returning(expression):
    return f"def f(i):\n    return {expression}\n"


def parentheses(depth):
    return returning("(1 + " * depth + "i" + ")" * depth)


def signs(depth):
    return returning("- " * depth + "i")


def arguments(depth):
    return returning("abs(" * depth + "i" + ")" * depth)


def conditionals(depth):
    return returning("".join(f"{n * n} if i == {n} else " for n in range(depth)) + "0")


def comparisons(depth):
    return returning(" < ".join(f"i * {n}" for n in range(depth)))


def a_long_sum(length):
    return returning(" + ".join(["i"] * length))


def a_long_conjunction(length):
    return returning(" and ".join(f"i != {3 * n}" for n in range(length)))


def loaded(tmp_path, source):
    (tmp_path / "deep.py").write_text(source)
    return runpy.run_path(str(tmp_path / "deep.py"))["f"]


def tabulating():
    @tr.kernel
    def tabulate(out, f):
        out[tr.index()] = f(tr.index())

    return tabulate


@pytest.mark.parametrize(
    ("make", "depth"),
    [
        *((branches, 119), (joined_branches, 119), (calls, 31), (loops_in_calls, 30)),
        *((parentheses, 119), (signs, 119), (arguments, 119), (conditionals, 118)),
        *((comparisons, 119), (a_long_sum, 900), (a_long_conjunction, 200)),
    ],
)
def test_up_to_the_limit(run, tmp_path, make, depth):
    f = loaded(tmp_path, make(depth))
    assert run(tabulating(), np.zeros(130), f)[0].tolist() == [f(i) for i in range(130)]


@pytest.mark.parametrize(
    ("make", "depth", "limit"),
    [
        *((branches, 121, 120), (branches, 400, 120), (calls, 500, 32), (loops_in_calls, 31, 120)),
        *((parentheses, 190, 120), (signs, 800, 120), (arguments, 190, 120)),
        *((conditionals, 400, 120), (comparisons, 400, 120)),
    ],
)
def test_past_the_limit(tmp_path, make, depth, limit):
    with pytest.raises(tr.CompileError, match=f"nested more than {limit} deep") as raised:
        tabulating().over(3)(np.zeros(3), loaded(tmp_path, make(depth)))
    assert len(str(raised.value).splitlines()) <= 15


@pytest.mark.parametrize("room", [150, 300, 450, 600])
def test_a_caller_that_leaves_little_stack_gets_an_answer_or_a_compile_error(tmp_path, room):
    f, out = loaded(tmp_path, joined_branches(90 - room // 150)), np.zeros(3)

    def descend(levels):
        return descend(levels - 1) if levels else tabulating().over(3)(out, f)

    try:
        descend(sys.getrecursionlimit() - len(inspect.stack(0)) - room)
    except tr.CompileError as error:
        assert "nested too deeply" in str(error)
    else:
        assert out.tolist() == [7, 1, 4]
