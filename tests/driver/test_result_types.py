"""The type of a function's result comes from the front end, and is kept as kernels are."""

import numpy as np
import pytest
from projects import Project

import treadle as tr
from treadle.driver import result_types
from treadle.driver.result_types import result_type, values_reached

SCALE = 2
TABLE = np.zeros(3, np.int16)


def test_types_of_every_form():
    def function(x, z, record):
        return x * 2, z + 1, 1, 0.5, x > 0, (record["n"], np.zeros((2, 3), np.float32)), None

    compiled, record = tr.stats().compiled, np.zeros((), [("n", np.uint8)])
    assert result_type(function, (np.float32(0), np.complex64(0), record)) == (
        *(np.float32, np.complex64, int, float, bool),
        *((np.uint8, np.dtype((np.float32, (2, 3)))), None),
    )
    assert tr.stats().compiled == compiled


def test_a_constant_can_decide_the_type():
    assert result_type(pow, (1, 1)) is int
    assert result_type(pow, (1, 1), (None, -1)) is float


def test_the_answer_follows_globals_past_a_stub(monkeypatch):
    def scaled(x):
        return SCALE * TABLE[x]

    for scale, table, expected in ((2, "f4", "f4"), (2j, "f4", "c8"), (2, "f8", "f8")) * 2:
        monkeypatch.setitem(globals(), "SCALE", scale)
        monkeypatch.setitem(globals(), "TABLE", np.zeros(3, table))
        assert {np.dtype(result_type(scaled, (0,))) for _ in range(4)} == {np.dtype(expected)}
    assert any(value is TABLE for value in values_reached(scaled, (0,)))
    monkeypatch.delattr(result_types, "_resolve")
    assert result_type(scaled, (0,)) is np.float64


def test_a_number_that_keeps_changing_is_not_lowered_for_again(monkeypatch):
    def shifted_by(shift):
        return lambda x: x + shift

    assert [result_type(shifted_by(shift), (0,)) for shift in (0.5, 1.5)] == [float, float]
    monkeypatch.delattr(result_types, "_lowered")
    assert result_type(shifted_by(2.5), (0,)) is float


PROGRAM = """
from treadle import ode

def halved(x):
    return x / 2

x = np.arange(3, dtype=np.float32)
print(tr.elementwise(halved)(x).dtype, tr.compute("y[i] = f(x[i])", f=halved, x=x).dtype)
decay = lambda t, y, p: -y
print(ode.solve(decay, (0, 1), [[1.0]], output=lambda t, y, p: (t, y[0])).y.shape)
print(any("frontend" in name for name in sys.modules))
"""


@pytest.mark.slow
def test_the_cache_and_bundles_spare_the_front_end(tmp_path):
    project = Project(tmp_path)
    project.write("main.py", PROGRAM)
    assert project.run() == "float32 float32\n(1, 2)\nTrue"
    assert project.run() == "float32 float32\n(1, 2)\nFalse"
    project.treadle("precompile", "-o", "app.bundle", "main.py")
    strict = {"TREADLE_NO_COMPILE": "1", "TREADLE_CACHE_DIR": str(tmp_path / "empty")}
    assert project.run(TREADLE_BUNDLE="app.bundle", **strict) == "float32 float32\n(1, 2)\nFalse"


def test_no_compiling_covers_types(monkeypatch):
    monkeypatch.setenv("TREADLE_NO_COMPILE", "1")
    with pytest.raises(tr.CompileError, match="holds the type of its result"):
        result_type(lambda x: x - 41, (0,))


def test_the_interpreter_takes_what_does_not_compile(monkeypatch):
    seen = []

    def noted(x):
        seen.append(x)
        return x if x > 0 else np.float64(0)

    def dynamic(x):
        return eval("x", {"x": x}), True

    monkeypatch.setenv("TREADLE_INTERPRET", "1")
    assert result_type(noted, (np.float32(1),)) is np.float64 and not seen
    with pytest.warns(RuntimeWarning, match="does not compile"):
        assert result_type(dynamic, (np.float32(1),)) == (np.float32, bool)
