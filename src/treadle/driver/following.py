"""Notices, before anything is compiled for it, an array that PyTorch or JAX is following."""

import sys
from typing import Any

from treadle.errors import FollowedError
from treadle.hooks import FRAMEWORKS


def is_followed(root: Any) -> bool:
    """Whether there is one anywhere within a value."""
    is_loaded = "torch" in sys.modules or "jax" in sys.modules
    return is_loaded and bool(FRAMEWORKS.load().follows(root))


def refuse_followed(root: Any) -> None:
    if is_followed(root):
        raise FollowedError(
            "this call cannot take a tensor that requires gradients or is being traced, nor a JAX "
            "tracer. Use `.detach()`."
        )
