"""CUDA C++ in bundles: built with no GPU, and used with no compiler."""

import shutil

import pytest
from projects import Project

PROGRAM = """
from treadle.cuda import RawModule

HERE = os.path.dirname(__file__)
plain = RawModule(
    code='#include "a.h"\\n'
    'template <int N> __global__ void put(int* x, int i) { x[i] = N * VALUE; }',
    options=[f"-I{HERE}/include"],
)
shared = RawModule(
    code='__constant__ int given[2]; extern "C" __global__ void take(int* x) { x[2] = given[1]; }'
)
first, second = plain.get_function("put<1>"), plain.get_function("put<2>")
take = shared.get_function("take")
if os.environ["DEVICE"] == "cuda":
    out = tr.zeros(3, sys.argv[1] if sys.argv[1:] else np.int32, device="cuda")
    first((1,), (1,), (out, 0))
    second((1,), (1,), (out, 1))
    shared.get_global("given", np.int32)[...] = 9
    take((1,), (1,), (out,))
    print(tr.to(out, "cpu").tolist(), end=" ")
print(*tr.stats())
"""
STRICT = {"TREADLE_BUNDLE": "app.bundle", "TREADLE_NO_COMPILE": "1"}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The target is older than most GPUs, so they run its PTX."""
    project = Project(tmp_path_factory.mktemp("built"), "cuda")
    project.write("main.py", PROGRAM)
    (project.folder / "include").mkdir()
    (project.folder / "include/a.h").write_text("#define VALUE 3\n")
    project.treadle("precompile", "main.py", "--target", "cuda:sm_75", "-o", "app.bundle")
    assert "3 raw kernel(s) left their arrays unchanged" in project.errors
    return project


@pytest.fixture
def project(built, tmp_path, device):
    project = Project(tmp_path, device)
    shutil.copytree(built.folder, project.folder, dirs_exist_ok=True)
    return project


@pytest.mark.slow
def test_a_bundle_serves_with_or_without_the_headers(project):
    expected = "[3, 6, 9] " * (project.device == "cuda") + "0 0 3"
    assert project.run(**STRICT) == expected
    shutil.rmtree(project.folder / "include")
    assert project.run(**STRICT) == expected


def test_an_edited_header_is_not_served_from_a_bundle(project):
    (project.folder / "include/a.h").write_text("#define VALUE 4\n")
    project.finish(project.start(**STRICT), status=1)
    assert "a.h changed" in project.errors


def test_a_rehearsal_checks_the_arguments(built):
    options = ("--target", "cuda:sm_90", "-o", "bad.bundle")
    built.treadle("precompile", "main.py", "float32", *options, status=1)
    assert "type int*, but it is a GPU array of float32" in built.errors
