"""How the files of the cache are named, laid out and opened."""

import os

from treadle.capture.digests import hex_digest

SUFFIX = ".entry"
# An entry holds a mark, a checksum of the rest, a line for people, and its content.
MARK = b"treadle2"
CHECKSUM_BYTES = 16
HEADER_BYTES = len(MARK) + CHECKSUM_BYTES
LABEL_BYTES = 200

# Notes of which version goes with which stamp of the sources, for the latest few installations.
VERSIONS = ".treadle-versions"

# Opening never follows a link out of the cache, nor waits on a pipe.
_FLAGS = sum(getattr(os, name, 0) for name in ("O_BINARY", "O_NOFOLLOW", "O_NONBLOCK"))


def digest(content: object) -> str:
    """A file name for anything whose `repr` is the same in every process."""
    return hex_digest(repr(content).encode(), 12)


def sealed(group: str) -> str:
    """The name of a group's folder."""
    return f"{group}-{digest(('treadle', group))[:8]}"


def open_private(path: str, flags: int) -> int:
    """An opener for `open`, whose new files are this user's alone whatever the umask."""
    return os.open(path, flags | _FLAGS, 0o600)
