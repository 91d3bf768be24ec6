"""A kernel of real numbers does not wait for the parts of the front end that it does not use."""

from projects import Project


def test_a_plain_kernel_imports_no_vectors_complex_numbers_or_records(tmp_path):
    project = Project(tmp_path)
    project.write(
        "main.py",
        """
        @tr.kernel
        def clamp(x):
            i = tr.index()
            x[i] = min(max(np.sqrt(x[i]), np.float32(0)), len(x))
        clamp(np.ones(3))
        names = [name for name in sys.modules if name.startswith("treadle.compiler.frontend.")]
        print(*sorted(name.split(".")[3] for name in names))
        """,
    )
    loaded = set(project.run().split())
    assert "statements" in loaded
    assert not loaded & {"small", "complexes", "records", "bits", "comprehensions", "reductions"}
