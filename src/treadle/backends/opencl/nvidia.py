"""What NVIDIA's driver needs besides. Its binaries are PTX, which it assembles on loading."""

import re

from treadle.backends.gpu.clamps import with_hidden_clamps
from treadle.backends.gpu.prefetching import with_prefetching

# Left to itself, the assembler spares registers by waiting for each load in turn.
_ROOMY = "-cl-nv-maxrregcount=128"
_TARGET = re.compile(rb"\n\.target sm_(\d+)")


def options(extensions: str, walks_rows: bool) -> list[str]:
    return [_ROOMY] * (walks_rows and "cl_nv_compiler_options" in extensions)


def corrected(binary: bytes, walks_rows: bool) -> bytes:
    if not (target := _TARGET.search(binary[:1024])):
        return binary
    ptx = with_hidden_clamps(binary)
    return with_prefetching(ptx) if walks_rows and int(target[1]) >= 80 else ptx
