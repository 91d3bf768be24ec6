"""A bundle that was built from small arrays serves large ones, with no compiler."""

from projects import Project

PROGRAM = """
import operator

def main(size, device):
    x, table = tr.to((np.ones((size, size), np.float32), np.array([0, 2], np.int8)), device)
    doubled = tr.elementwise(lambda a: table[int(a)] * a)(x)
    sums = [tr.reduce(operator.add, doubled, axis) for axis in (None, 0, 1)]
    results = (*sums, tr.reduce(lambda a, b: b, x), tr.scan(operator.add, x))
    print(*(int(np.max(result)) for result in tr.to(results, "cpu")))

main(int(sys.argv[1]), os.environ["DEVICE"])
print(tr.stats().compiled, [name for name in sys.modules if "frontend" in name])
"""


def test_a_bundle_has_the_kernels_for_other_sizes(tmp_path, device):
    project = Project(tmp_path, device)
    project.write("main.py", PROGRAM)
    target = "cpu" if device == "cpu" else "cuda:sm_75"
    project.treadle("precompile", "--target", target, "-o", "app.bundle", "main.py", "3")
    strict = {"TREADLE_BUNDLE": "app.bundle", "TREADLE_NO_COMPILE": "1"}
    output = project.run("1000", TREADLE_CACHE_DIR=str(tmp_path / "empty"), **strict)
    assert output == "2000000 2000 2000 1 1000000\n0 []"
