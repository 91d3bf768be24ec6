"""Where an installed CUDA toolkit may be."""

import os
import shutil
from pathlib import Path


def toolkit_roots() -> list[str]:
    """The likeliest first. They need not exist."""
    compiler = shutil.which("nvcc")
    beside = compiler and str(Path(compiler).resolve().parents[1])
    named = map(os.environ.get, ("CUDA_HOME", "CUDA_PATH"))
    return [root for root in (*named, beside, "/usr/local/cuda") if root]
