"""Prefetch hints in PTX, for kernels whose threads walk along rows."""

import re

_WIDE_LOAD = re.compile(rb"^(\tld\.global(?:\.nc)?)(\.v4\.[bfu]32|\.v2\.[bfu]64)", re.M)


def with_prefetching(ptx: bytes) -> bytes:
    """Let each 16-byte load that misses bring 256 bytes into the L2 cache. It needs `sm_80`."""
    return _WIDE_LOAD.sub(rb"\1.L2::256B\2", ptx)
