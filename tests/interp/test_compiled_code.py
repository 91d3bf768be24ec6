"""What an interpolator costs in a kernel, judged by the code that is generated."""

import numpy as np

import treadle as tr
from treadle.interp import Interpolator


def sample(out, function, y, x):
    i = tr.index()
    out[i] = function(y[i], x[i])


def compiled(target, interpolator, **options):
    x = np.zeros(4, np.float32)
    return tr.kernel(**options)(sample).compile_for(target, x.copy(), interpolator, x, x)


def test_the_kernels_options_decide_whether_weights_fuse():
    image = Interpolator(np.zeros((4, 4), np.float32))
    assert "fma." in compiled("cuda:sm_90", image).asm
    assert "fma." not in compiled("cuda:sm_90", image, fma=False).asm
