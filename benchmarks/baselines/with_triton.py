"""The kernel whose launch `latency.py` times, in Triton."""

import triton
import triton.language as tl


@triton.jit
def add(a, b, c):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(a + i, tl.load(b + i) + tl.load(c + i))
