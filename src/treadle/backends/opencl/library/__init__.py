"""Functions in OpenCL C. A kernel's text gets those that it calls, and the ones that those call."""

import functools
import os
import re
from collections.abc import Mapping

_CALL = re.compile(r"\b(\w+)\(")


@functools.cache
def functions(has_float64: bool) -> Mapping[str, str]:
    """By name. In the files, blank lines part them, and each starts with `static`."""
    found = {}
    for name in ("common", "float64", *["hardware"] * has_float64):
        with open(os.path.join(os.path.dirname(__file__), f"{name}.cl"), encoding="ascii") as file:
            for text in file.read().split("\n\n"):
                if header := re.search(r"^static .*?(\w+)\([^(]", text, re.MULTILINE | re.DOTALL):
                    found[header[1]] = text.strip()
    return found


def with_callees(text: str, known: Mapping[str, str]) -> str:
    """The text, after the definitions that it needs."""
    ordered: list[str] = []
    seen = set()

    def visit(caller: str) -> None:
        for name in dict.fromkeys(_CALL.findall(caller)):
            if name in known and name not in seen:
                seen.add(name)
                visit(known[name])
        ordered.append(caller)

    visit(text)
    return "\n\n".join(ordered)
