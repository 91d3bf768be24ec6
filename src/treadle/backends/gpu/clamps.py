"""Works around a fault of NVIDIA's assembler, which both CUDA's PTX and OpenCL's pass through."""

import re

_EXTREME = re.compile(rb"\b(?:min|max)\.s32\s+(%\w+),")
_CLAMP = re.compile(rb"\bmax\.s32\s+(%\w+), (%\w+), 0;")


def with_hidden_clamps(ptx: bytes) -> bytes:
    """The assembler of CUDA 13.0 gets `max(min(a, b), 0) == a` wrong, so hide the `max` from it."""
    extremes = {*_EXTREME.findall(ptx)}

    def masked(clamp: re.Match[bytes]) -> bytes:
        result, number = clamp.groups()
        steps = b"shr.s32 sign, %s, 31; not.b32 sign, sign; and.b32 %s, %s, sign;"
        text = b"{ .reg .b32 sign; %s }" % (steps % (number, result, number))
        return text if number in extremes else clamp[0]

    return _CLAMP.sub(masked, ptx) if extremes else ptx
