"""What NVIDIA's driver needs besides. Its binaries are PTX, which it assembles on loading."""

import re

from treadle.backends.gpu.clamps import with_hidden_clamps
from treadle.backends.gpu.prefetching import with_prefetching

# Left to itself, the assembler spares registers by waiting for each load in turn.
_ROOMY = "-cl-nv-maxrregcount=128"
_TARGET, _ENTRY = re.compile(rb"\n\.target sm_(\d+)"), re.compile(rb"\.entry \w+\([^)]*\)\n")


def options(extensions: str, walks_rows: bool) -> list[str]:
    return ["-DIS_NVIDIA", *[_ROOMY] * walks_rows] * ("cl_nv_compiler_options" in extensions)


def corrected(binary: bytes, walks_rows: bool) -> bytes:
    """Given room for registers, the assembler would also spend them on unrolling rare loops."""
    if not (target := _TARGET.search(binary[:1024])):
        return binary
    ptx = with_hidden_clamps(binary)
    if walks_rows and int(target[1]) >= 80:
        return _ENTRY.sub(rb'\g<0>.pragma "nounroll";\n', with_prefetching(ptx))
    return ptx
