import iterative_ct
import pytest


@pytest.mark.exhaustive
def test_descent_beats_back_projection_with_few_angles(tmp_path):
    pytest.importorskip("matplotlib")
    picture = tmp_path / "picture.png"
    errors = iterative_ct.main(["--size=48", "--angles=16", "--steps=60", f"--output={picture}"])
    assert errors["Gradient descent"] < 0.5 * errors["Filtered back-projection"]
    assert picture.read_bytes().startswith(b"\x89PNG")
