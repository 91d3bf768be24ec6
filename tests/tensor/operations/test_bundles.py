"""A bundle that was built from small arrays serves large ones, with no compiler."""

import json

import pytest
from hardware import DEVICES
from projects import Project

PROGRAM = """
import itertools, operator

def main(size, device):
    x, table = tr.to((np.ones((size, size), np.float32), np.array([0, 2], np.int8)), device)
    doubled = tr.elementwise(lambda a: table[int(a)] * a)(x)
    assert tr.reduce(operator.add, tr.to(np.ones(3 * size**2, np.int8), device)) == 3 * size**2
    sums = [tr.reduce(operator.add, doubled, axis) for axis in (None, 0, 1)]
    for shape in [(size, n) for n in (2, 3, 4, 9, 50, 500)] * (size > 3):
        ones = np.ones(shape, np.float32)
        for array, axis in itertools.product((ones, ones.T.copy()), (0, 1)):
            found = tr.to(tr.reduce(operator.add, tr.to(array, device), axis), "cpu")
            assert np.array_equal(found, array.sum(axis))
    assert tr.to(tr.scan(operator.add, x, 1), "cpu").max() == size
    results = (*sums, tr.reduce(lambda a, b: b, x), tr.scan(operator.add, x))
    print(*(int(np.max(result)) for result in tr.to(results, "cpu")))

main(int(sys.argv[1]), os.environ["DEVICE"])
print(tr.stats().compiled, [name for name in sys.modules if "frontend" in name])
"""


@pytest.mark.slow
def test_a_bundle_has_the_kernels_for_other_sizes(tmp_path, device):
    project = Project(tmp_path, device)
    project.write("main.py", PROGRAM)
    target = "cuda:sm_75" if device == "cuda" else device
    project.treadle("precompile", "--target", target, "-o", "app.bundle", "main.py", "3")
    strict = {"TREADLE_BUNDLE": "app.bundle", "TREADLE_NO_COMPILE": "1"}
    output = project.run("1000", TREADLE_CACHE_DIR=str(tmp_path / "empty"), **strict)
    assert output == "2000000 2000 2000 1 1000000\n0 []"


OPERATORS = """
x = tr.to(np.arange(6, dtype=np.float32).reshape(2, 3), os.environ.get("ON", "cuda"))
x += np.float32(2) * x
x[:, 0] = 1
print(int(x[0, 1] + 1), tr.to((np.float32(4) < x).sum(), "cpu"))
"""


@pytest.mark.slow
def test_a_bundle_has_the_operators_of_gpu_arrays(tmp_path):
    project = Project(tmp_path)
    project.write("main.py", OPERATORS)
    arguments = "--target", "cuda:sm_75,opencl:apple", "-o", "app.bundle", "--json", "main.py"
    kernels = json.loads(project.treadle("precompile", *arguments))["kernels"]
    for kind in ("cuda", "opencl"):
        built = [each["kernel"] for each in kernels if each["target"].startswith(kind)]
        assert built.count("elementwise") == 4 and {"_copy", "reduce"} < set(built)
    assert project.errors == "4 3\n"
    for device in {*DEVICES} - {"cpu"}:
        strict = {"TREADLE_BUNDLE": "app.bundle", "TREADLE_NO_COMPILE": "1", "ON": device}
        assert project.run(TREADLE_CACHE_DIR=str(tmp_path / "empty"), **strict) == "4 3"
