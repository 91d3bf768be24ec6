"""Bundles: built by `treadle precompile`, and used in fresh processes with an empty cache."""

import json
import platform
import shutil

import pytest
from hardware import ASKED_TARGET
from projects import Project

from treadle.runtime.cache import bundle_format

PROGRAM = """
import math
from dataclasses import dataclass
from helpers import shape

TABLE = np.array([1.0, 2.0], np.float32)

@dataclass
class Lookup:
    values: np.ndarray
    def __call__(self, i):
        return shape(self.values[i]) * TABLE[i % 2]

@tr.kernel
def evaluate(out, function):
    out[tr.index()] = math.exp(0.0 * function(0)) * function(tr.index())

if __name__ == "__main__":
    device, count = os.environ["DEVICE"], 1 << 20
    out = tr.zeros(count, np.float32, device=device)
    lookup = tr.to(Lookup(np.full(count, 3, sys.argv[1] if sys.argv[1:] else "f4")), device)
    for _ in range(3):
        evaluate(out, lookup)
    print(tr.to(out, "cpu")[:2].tolist(), *tr.stats())
"""
HELPER = "def shape(x):\n    return x + 1\n"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Built as if for a GPU, wherever this runs."""
    project = Project(tmp_path_factory.mktemp("built"), "cuda")
    project.write("main.py", PROGRAM)
    project.write("helpers.py", HELPER)
    names = "cpu:x86-64,x86-64-v3,aarch64", "cpu", "cuda:sm_75,sm_90"
    arguments = [part for name in names for part in ("--target", name)] + ASKED_TARGET
    report = project.treadle("precompile", "main.py", *arguments, "-o", "app.bundle", "--json")
    assert "PTX alone" not in project.errors
    return project.folder, json.loads(report)


@pytest.fixture
def project(built, tmp_path, device):
    project = Project(tmp_path, device)
    shutil.copytree(built[0], project.folder, dirs_exist_ok=True)
    return project


def edit_manifest(project, change):
    path = project.folder / "app.bundle"
    manifest, code = bundle_format.decode(path)
    change(manifest)
    path.write_bytes(bundle_format.encode(manifest, code))


def keep_targets(project, *processors):
    def thin(manifest):
        entries = manifest["kernels"]["evaluate"]
        entries[:] = [entry for entry in entries if entry["job"][4][2] in processors]

    edit_manifest(project, thin)


STRICT = {"TREADLE_BUNDLE": "app.bundle", "TREADLE_NO_COMPILE": "1"}


@pytest.mark.slow
def test_every_target_is_built_and_a_captured_table_both_ways(built):
    targets = [kernel["target"] for kernel in built[1]["kernels"]]
    assert len(targets) == 8 and targets.count("cuda:sm_90") == 2 and "cpu:x86-64-v3" in targets


def test_nothing_is_compiled_or_imported_to_compile(project):
    check = "import main, runpy, sys; runpy.run_path('main.py', run_name='__main__');"
    check += "print([m for m in sys.modules if 'frontend' in m or '.passes' in m])"
    output = project.finish(project.start(program=("-c", check), **STRICT))
    assert output == "[4.0, 8.0] 0 0 1\n[]" and project.errors == ""


def test_another_python_matches_by_text(project):
    edit_manifest(project, lambda manifest: manifest["bytecode"].clear())
    assert project.run(**STRICT) == "[4.0, 8.0] 0 0 1"
    project.write("helpers.py", HELPER.replace("1", "2"))
    assert project.run(TREADLE_BUNDLE="app.bundle") == "[5.0, 10.0] 1 0 0"


def test_an_older_target_serves_and_a_foreign_one_does_not(project):
    keep_targets(project, "x86-64", "generic", "sm_75", "apple", "native")
    assert project.run(**STRICT) == "[4.0, 8.0] 0 0 1"
    keep_targets(project, "generic" if platform.machine() in ("x86_64", "AMD64") else "x86-64")
    project.finish(project.start(**STRICT), 1)
    assert "it was built for cpu:" in project.errors


def test_a_package_loads_its_own_bundle(project):
    loading = "assert tr.load_bundle(os.path.join(os.path.dirname(__file__), 'app.bundle'))\n"
    project.write("helpers.py", "\n\n", loading, HELPER)
    assert project.run(TREADLE_NO_COMPILE="1") == "[4.0, 8.0] 0 0 1"


@pytest.mark.slow
def test_a_change_is_recompiled_or_explained(project):
    project.finish(project.start("f8", **STRICT), 1)
    assert "`function.values` changed from a 1-D float32 array" in project.errors
    project.write("helpers.py", HELPER.replace("1", "2"))
    project.finish(project.start(**STRICT), 1)
    assert "`evaluate` has to be compiled: the code of `shape` changed" in project.errors
    assert project.run(TREADLE_BUNDLE="app.bundle") == "[5.0, 10.0] 1 0 0"


DAMAGES = {
    "damaged": lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:],
    "it is damaged": lambda data: data[: len(data) // 2],
    "not a bundle": lambda data: b"",
    "format 2": lambda data: data.replace(b"bundle 1", b"bundle 2", 1),
}


@pytest.mark.parametrize("words", [*DAMAGES, "another release", "No such file"])
def test_an_unusable_bundle_gives_one_warning_and_right_results(project, words):
    path = project.folder / "app.bundle"
    if words in DAMAGES:
        path.write_bytes(DAMAGES[words](path.read_bytes()))
    elif words == "another release":
        edit_manifest(project, lambda manifest: manifest["requires"].update(compiler="0"))
    else:
        path.unlink()
    assert project.run(TREADLE_BUNDLE="app.bundle") == "[4.0, 8.0] 1 0 0"
    assert project.errors.count("RuntimeWarning") == 1 and words in project.errors


@pytest.mark.parametrize(
    "script, words", [("1 / 0", "the script failed"), ("pass", "launched no kernel")]
)
def test_a_failed_build_leaves_the_old_bundle(tmp_path, script, words):
    project = Project(tmp_path)
    project.write("main.py", script)
    old = project.write("app.bundle", "old").read_bytes()
    project.treadle("precompile", "main.py", "-o", "app.bundle", status=1)
    assert words in project.errors and (project.folder / "app.bundle").read_bytes() == old
    project.treadle("precompile", "main.py", "-o", "main.py", status=2)
    assert "overwrite" in project.errors


@pytest.mark.slow
def test_made_objects_bound_launches_and_changing_numbers_with_a_warm_cache(tmp_path, device):
    project = Project(tmp_path, device)
    project.write(
        "main.py",
        """
        import collections, dataclasses
        Pair = collections.namedtuple("Pair", "x y", defaults=[1])

        @dataclasses.dataclass
        class Point:
            x: int
            y: int = 2

        @tr.kernel
        def tabulate(out, function):
            out[tr.index()] = function(Pair(0).y + Point(0).y)

        out = tr.zeros(1, device=os.environ["DEVICE"])
        never_called = tabulate.bind(out, abs)
        for step in range(int(sys.argv[1]), 9):
            tabulate(out, lambda x: x * step)
        print(tr.to(out, "cpu")[0], tr.stats().compiled)
        """,
    )
    project.run("3", DEVICE="cpu")
    project.treadle("precompile", "main.py", "0", "--target", device, "-o", "app.bundle")
    edit_manifest(project, lambda manifest: manifest["bytecode"].clear())
    assert project.run("0", TREADLE_CACHE_DIR=str(tmp_path / "empty"), **STRICT) == "24.0 0"


@pytest.mark.slow
def test_a_launch_with_a_short_axis_leaves_code_for_other_sizes(tmp_path):
    project = Project(tmp_path, "cpu")
    project.write(
        "main.py",
        """
        @tr.kernel
        def flip(out, x):
            i = tr.index()
            for j in range(x.shape[1]):
                out[i, j] = x[i, x.shape[1] - 1 - j] + x[0, j]

        for rows, columns in [(1000, int(sys.argv[1])), (100_000, int(sys.argv[1]) - 1)]:
            x = np.ones((rows, columns))
            flip.over(rows)(out := x.copy(), x)
        flip.over(1000)(part := x[:1000], part)
        print(out.min(), out.max(), tr.stats().compiled)
        """,
    )
    project.treadle("precompile", "main.py", "8", "--target", "cpu", "-o", "app.bundle")
    for columns in ("8", "5", "20"):
        assert project.run(columns, TREADLE_CACHE_DIR=str(tmp_path / "e"), **STRICT) == "2.0 2.0 0"
