"""Generated kernels are kept on disk and in bundles, as users' kernels are."""

import ast
import linecache

import numpy as np
import pytest
from hardware import ASKED
from projects import Project

import treadle as tr
from treadle.capture.generated import function_from
from treadle.capture.source import definition_of, source_digest
from treadle.compiler.frontend.survey import span_of

PROGRAM = """
def double(value):
    return 2 * value

A = tr.to(np.ones((300, 300), np.float32), os.environ["DEVICE"])
chain = tr.formula("s = f(max(A[i,k] + A[k,j], over=k))")
total = chain(A=A, f=double)
product = tr.compute("C[i,j] = A[i,k] * A[k,j]", A=A)
gradient = tr.formula("s = A[i,j] ** 2").vjp(1.0, A=A)["A"]
tr.compute("A[i,j] += A[j,i]", A=A)
print(*(tr.to(array, "cpu").max() for array in (total, product, gradient, A)), *tr.stats())
"""
ANSWERS = ["360000.0", "300.0", "2.0", "2.0"]


@pytest.mark.slow
def test_a_new_process_compiles_nothing(tmp_path, device):
    project = Project(tmp_path, device)
    project.write("main.py", PROGRAM)
    *answers, compiled, _, _ = project.run(PYTHONHASHSEED="1").split()
    assert answers == ANSWERS and int(compiled) > 3
    assert project.run(PYTHONHASHSEED="2").split() == [*ANSWERS, "0", compiled, "0"]


@pytest.mark.slow
def test_formulas_run_from_a_bundle_built_without_a_gpu(tmp_path, device):
    project = Project(tmp_path, device)
    project.write("main.py", PROGRAM)
    targets = ("--target", "cpu", "--target", "cuda:sm_90,opencl:apple" if ASKED else "cuda:sm_90")
    hidden = {"CUDA_VISIBLE_DEVICES": "", "TREADLE_CACHE_DIR": str(tmp_path / "other")}
    project.treadle("precompile", "main.py", *targets, "-o", "app.bundle", **hidden)
    *answers, compiled, _, hits = project.run(
        TREADLE_BUNDLE="app.bundle", TREADLE_NO_COMPILE="1"
    ).split()
    assert answers == ANSWERS and compiled == "0" and int(hits) > 3


def generated(text, **bindings):
    return function_from(ast.parse(text).body[0], {"tr": tr, **bindings})


def test_generated_functions_count_by_code_and_bindings(run):
    for text, number, right in (("n", 1, 1), ("n", 2, 2), ("n + 5", 2, 7)):
        fill = tr.kernel(generated(f"def fill(x):\n x[tr.index()] = {text}", n=number))
        assert run(fill, np.zeros(2))[0].tolist() == [right] * 2


def test_a_digest_is_the_same_in_every_version_of_python():
    function = generated(
        "def f(x):\n for a, b in x:\n  print(f'''{a:>3} \"{b!r}\" {g(\"'\")}''', lambda: 0)"
    )
    assert source_digest(function) == "62470845ced64acb4a12e62e0034b1fe"


def test_the_text_outlives_the_line_cache():
    fill, out = tr.kernel(generated("def fill(x):\n x[tr.index()] = 41")), np.zeros(1)
    linecache.clearcache()
    fill(out)
    assert out[0] == 41


def test_a_generated_function_is_compiled_from_its_own_tree():
    text = "def f(x):\n    if x:\n        x = 1\n    else:\n        return 1 // x\n"
    tree = ast.parse(text.replace("\n", "\n\n")).body[0]
    function = function_from(tree, {})
    assert definition_of(function) is tree
    spans = [span_of("", node) for node in ast.walk(tree) if isinstance(node, ast.expr)]
    assert len(set(spans)) == len(spans) == 6
    assert "".join(linecache.getlines(function.__code__.co_filename)) == text
    with pytest.raises(ZeroDivisionError) as caught:
        function(0)
    assert caught.traceback[-1].lineno + 1 == 5


def test_nothing_is_executed_to_make_a_function():
    assert generated("def f(x: 1 / 0):\n return x")(3) == 3
    with pytest.raises(ValueError, match="default"):
        generated("def f(x=1 / 0):\n return x")
