"""What a kernel's text and its launcher agree on: addresses, arguments, and the status buffer.

OpenCL has no raw addresses, so Treadle makes them up: a buffer's number, and below it an offset.
A kernel's first argument holds a word for each slot, then those named in `job.GPU_WORDS`, and then
those that the host computes. Each further argument is the buffer that one of the words points into.
"""

import json
from typing import Any

from treadle.compiler.job import FAILURE_FLAGS, RECORD_WORDS
from treadle.tuples import NamedTuple

OFFSET_BITS, MOST_BUFFERS = 40, 1 << 19
OFFSET_MASK = (1 << OFFSET_BITS) - 1

# The status buffer starts with a failure record. These places in it are counted in 32-bit words:
# the claim on the record, a flag for each kernel that has failed, and the locks for atomics.
CLAIM = 2 * RECORD_WORDS
FLAGS = CLAIM + 1
FIRST_LOCK, LOCKS = FLAGS + FAILURE_FLAGS, 4096
# Then come the places where groups meet, of 4 words each: so many for each of a kernel's totals.
FIRST_MEETING, MEETINGS, MOST_GATHERED = FIRST_LOCK + LOCKS, 256, 32
STATUS_BYTES = 4 * (FIRST_MEETING + 4 * MEETINGS * MOST_GATHERED)


class Manifest(NamedTuple):
    """It is the first line of a kernel's code."""

    buffers: list[int]  # the positions of the words that point into the further arguments
    in_memory: bool  # whether the words are too many for an argument, and so are in a buffer
    steps: list[list[Any]]  # for `precomputing.py`
    outputs: list[int]  # the steps whose results are words
    walks_rows: bool  # whether a thread has many loads in flight, and room for the registers
    binary_bytes: int = 0  # of the driver's binary, which comes before the text

    def before(self, code: bytes) -> bytes:
        return b"// " + json.dumps(self, separators=(",", ":")).encode() + b"\n" + code

    @classmethod
    def split(cls, code: bytes) -> "tuple[Manifest, bytes]":
        line, _, rest = code.partition(b"\n")
        return cls(*json.loads(line[3:])), rest
