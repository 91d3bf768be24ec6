"""Reads and writes the bytes of a bundle.

The first line is `treadle-bundle 1`, and the second the 16-byte BLAKE2b hash of all that follows,
in hexadecimal. The third is the manifest, as JSON. The rest is object files, cubins and PTX, end
to end, into which each `code` below points with a list of `[offset, size]`. The manifest has:

- `release`: the version of Treadle that built it.
- `requires`: what its user must share. `compiler` is a hash of Treadle's sources, `numpy` the major
  version, and `assertions` false under `python -O`.
- `kernels`: by function name, entries of `job`, `interface` and `code`. The first two are the
  fields of `Job` and `Interface`, which only the same compiler reads.
- `pieces`: by `kind/name`, entries of `target` and `code`, for the runtime and for CUDA C++.
- `bytecode`: the hashes of each function's bytecode and text, which spare reading its source under
  the same Python.

A kernel that mixes Python's reals and complex numbers, or calls a `partial` that a class holds,
means something else from Python 3.14, and so needs a bundle for each side of that version.
"""

import json
from typing import Any

from treadle.capture.digests import hex_digest

FORMAT = 1

_MARK = b"treadle-bundle "


class UnusableBundleError(Exception):
    """A file is no bundle that this release can use. The argument says why."""


def _checksum(content: bytes) -> bytes:
    return hex_digest(content).encode()


def encode(manifest: dict[str, Any], code: bytes) -> bytes:
    content = json.dumps(manifest, separators=(",", ":"), sort_keys=True).encode() + b"\n" + code
    return b"%s%d\n%s\n%s" % (_MARK, FORMAT, _checksum(content), content)


def decode(path: str) -> tuple[dict[str, Any], bytes]:
    """The manifest, and the code that its spans count into."""
    with open(path, "rb") as file:
        first = file.readline(32)
        if not first.startswith(_MARK) or not first[len(_MARK) :].strip().isdigit():
            raise UnusableBundleError("it is not a bundle, or it is damaged")
        if int(first[len(_MARK) :]) != FORMAT:
            raise UnusableBundleError(
                f"it has format {int(first[len(_MARK) :])}, and this release reads format {FORMAT}"
            )
        checksum, content = file.readline(64), file.read()
    if checksum != _checksum(content) + b"\n":
        raise UnusableBundleError("it is damaged")
    manifest, _, code = content.partition(b"\n")
    return json.loads(manifest), code
