"""The hash that names code, texts and cache entries."""

from _blake2 import blake2b  # It is `hashlib`'s, which would first load OpenSSL.

__all__ = ["blake2b", "hex_digest"]


def hex_digest(content: bytes, size: int = 16) -> str:
    return blake2b(content, digest_size=size).hexdigest()
