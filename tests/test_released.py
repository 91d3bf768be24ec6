"""What earlier releases stored still opens. The files in `released/` come from those releases."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import treadle as tr
from treadle.random import Philox

FIRST = Path(__file__).parent / "released" / "0.1.0"


def test_the_pickles_of_the_first_release():
    kept = pickle.loads((FIRST / "objects.pickle").read_bytes())
    assert (kept["linear"](0.5, 0.5), kept["linear"](5, 5)) == (15, 0)
    np.testing.assert_allclose([kept["cubic"](4.0), kept["pchip"](9.0)], [64, 12])
    solution, rates = kept["solution"], np.array([1.0, 2.0])
    np.testing.assert_allclose(solution.y[:, 1, 0], np.exp(-rates), rtol=1e-4)
    np.testing.assert_allclose(solution.dy_dp[:, 1, 0], -np.exp(-rates), atol=1e-5)
    np.testing.assert_allclose(solution.events[0].t[:, 0], np.log(2) / rates, rtol=1e-4)
    assert kept["formula"](x=np.arange(3.0)) == 5
    assert kept["generator"] == Philox(3, 4, 5)


def test_the_kernels_that_the_first_release_pickled():
    raw = pickle.loads((FIRST / "raw_kernel.pickle").read_bytes())
    assert (raw.name, raw._inline_cache.stubs) == ("one", ())
    assert "*x = 1" in pickle.loads(pickle.dumps(raw)).code

    def double(x):
        x[tr.index()] *= 2

    # A whole pickle of one holds bytecode, which serves only one version of Python.
    rebuild = pickle.loads(b"ctreadle.dispatch.kernel\n_unpickled\n.")
    x = np.ones(2)
    rebuild(*tr.kernel(double).__reduce__()[1])(x)
    assert x.tolist() == [2, 2]


def test_a_bundle_of_the_first_release_is_recognised_once(recwarn):
    with pytest.warns(RuntimeWarning, match=r"another release of Treadle \(0\.1\.0\)"):
        assert not tr.load_bundle(FIRST / "app.bundle")
    assert not tr.load_bundle(FIRST / "app.bundle")
    assert not recwarn


@tr.kernel
def double(y, x):
    y[tr.index()] = 2 * x[tr.index()]


def test_the_first_manuals_fragment_on_streams(gpu):
    n, other = 1 << 20, tr.Stream()
    x, y = tr.zeros(n, np.float32, device=gpu), tr.zeros(n, np.float32, device=gpu)
    uploads, host = tr.Stream(), tr.empty(n, np.float32, pinned=True)
    host[:] = 3
    with uploads:
        tr.copy_to(x, host)
    start = uploads.record()
    double.over(n, stream=other)(y, x)
    assert other.record().seconds_since(start) > 0 and (tr.to(y, "cpu") == 6).all()


def test_the_first_manuals_fragment_on_pytorch(gpu):
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.ones(1000, device=gpu)
        double(x, x)
        assert x.sum() == 2000
