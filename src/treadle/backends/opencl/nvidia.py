"""What NVIDIA's driver needs besides. Its binaries are PTX, which it assembles on loading."""

from treadle.backends.gpu.clamps import with_hidden_clamps

# Left to itself, the assembler spares registers by waiting for each load in turn.
_ROOMY = "-cl-nv-maxrregcount=128"


def options(extensions: str, walks_rows: bool) -> list[str]:
    return ["-DIS_NVIDIA", *[_ROOMY] * walks_rows] * ("cl_nv_compiler_options" in extensions)


def corrected(binary: bytes) -> bytes:
    return with_hidden_clamps(binary) if b"\n.target sm_" in binary[:1024] else binary
