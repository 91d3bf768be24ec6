"""Compares printed IR and error texts with files. `REFRESH_GOLDENS=1 make test` rewrites them."""

import os
from pathlib import Path


def assert_golden(name, text):
    path = Path(__file__).parent / "goldens" / name
    text = text.strip() + "\n"
    if os.environ.get("REFRESH_GOLDENS") == "1":
        path.write_text(text)
    assert text == path.read_text(), "if this change is meant, run with REFRESH_GOLDENS=1"
