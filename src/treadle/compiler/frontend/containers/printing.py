"""Prints containers on the heap an item at a time, in the kernel language."""

from typing import Any


def _show(value: Any) -> None:
    if not isinstance(value, (list, set, dict)):
        print(value, end="")
    elif isinstance(value, set) and not value:
        print("set()", end="")
    else:
        print("[" if isinstance(value, list) else "{", end="")
        for position, item in enumerate(value):
            if position:
                print(", ", end="")
            _show(item)
            if isinstance(value, dict):
                print(": ", end="")
                _show(value[item])
        print("]" if isinstance(value, list) else "}", end="")


def print_all(values: Any, sep: Any, end: Any) -> None:
    for position, value in enumerate(values):
        if position:
            print(" " if sep is None else sep, end="")
        _show(value)
    print(end=end)
