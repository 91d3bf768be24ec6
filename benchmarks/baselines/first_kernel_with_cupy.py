"""`first_kernel.py` with CuPy."""

import cupy
import numpy as np

saxpy = cupy.RawKernel(
    """extern "C" __global__ void saxpy(float* y, const float* x, float a, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[i] = a * x[i] + y[i];
    }""",
    "saxpy",
)
host = np.arange(1024, dtype=np.float32)
y, x = cupy.asarray(host), cupy.asarray(host)
saxpy((4,), (256,), (y, x, np.float32(2), np.int32(1024)))
assert (y.get() == 3 * host).all()
