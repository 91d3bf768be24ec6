"""What NVIDIA's driver needs besides. Its binaries are PTX, which it assembles on loading."""

import re

# Left to itself, the assembler spares registers by waiting for each load in turn.
_ROOMY = "-cl-nv-maxrregcount=128"
_EXTREME = re.compile(rb"\b(?:min|max)\.s32\s+(%\w+),")
_CLAMP = re.compile(rb"\bmax\.s32\s+(%\w+), (%\w+), 0;")


def options(extensions: str, walks_rows: bool) -> list[str]:
    return [_ROOMY] * (walks_rows and "cl_nv_compiler_options" in extensions)


def corrected(binary: bytes) -> bytes:
    """The assembler of CUDA 13.0 gets `max(min(a, b), 0) == a` wrong, so hide the `max` from it."""
    extremes = {*_EXTREME.findall(binary)} if b"\n.target sm_" in binary[:1024] else ()

    def masked(clamp: re.Match[bytes]) -> bytes:
        result, number = clamp.groups()
        steps = b"shr.s32 sign, %s, 31; not.b32 sign, sign; and.b32 %s, %s, sign;"
        text = b"{ .reg .b32 sign; %s }" % (steps % (number, result, number))
        return text if number in extremes else clamp[0]

    return _CLAMP.sub(masked, binary) if extremes else binary
