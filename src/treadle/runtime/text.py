"""Converts strings to and from the arrays of code points that host code has."""

from typing import Any

import numpy as np


def codes_of(text: str, method: str = "__str__", /, *arguments: Any) -> np.ndarray[Any, Any]:
    """The code points of what a string's method gives."""
    made = " ".join(text.split()) if method == "words" else getattr(text, method)(*arguments)
    return np.frombuffer(made.encode("utf-32-le", "surrogatepass"), np.uint32).copy()


def text_from(codes: np.ndarray[Any, Any]) -> str:
    return codes.tobytes().decode("utf-32-le", "surrogatepass")


def number_in(text: str, *base: int) -> Any:
    return np.int64(int(text, *base)) if base else float(text)


def answer_of(method: str, text: str) -> Any:
    return getattr(text, method)()
