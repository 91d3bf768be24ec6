"""Moves parts of a huge function into functions of their own, so that compile time stays linear.

It works on the writer's text, in which joins go through stack slots and never through phis. A
part takes the names that it uses as parameters, and returns the number of the way that it left.
"""

import re
from collections import Counter
from collections.abc import Sequence

from treadle.compiler.llvm.writer import Function

_NAME = re.compile(r"(?<!label )%\w+")
_TARGET = re.compile(r"label %(\w+)")


def split(
    whole: Function, spans: Sequence[tuple[int, int]], types: dict[str, str]
) -> list[Function]:
    """`types` are those of the values. All other names are slots or pointer parameters."""
    mentions = Counter(_NAME.findall("\n".join(whole.lines)))
    main = Function(whole.header, dict(whole.slots), [])
    functions, done = [main], 0
    for start, end in spans:
        main.lines.extend(whole.lines[done:start])
        functions.append(_outline(main, whole.lines[start:end], f"part{start}", mentions, types))
        done = end
    main.lines.extend(whole.lines[done:])
    return functions


def _outline(
    main: Function, lines: list[str], name: str, mentions: Counter[str], types: dict[str, str]
) -> Function:
    """Make a function of `lines`, and append its call to `main`."""
    text = "\n".join(lines)
    inside = Counter(_NAME.findall(text))
    defined = {line.split(maxsplit=1)[0] for line in lines if line.startswith("  %")}
    shared = {used for used, count in inside.items() if count < mentions[used]}
    own = {n: main.slots.pop(n) for n in inside if n in main.slots and n not in shared}
    given = [f"{types.get(n, 'ptr')} {n}" for n in inside if n not in defined and n not in own]
    body, reloads = [], []
    for line in lines:
        body.append(line)
        value = line.split(maxsplit=1)[0]
        if line.startswith("  %") and value in shared:
            main.slots[f"{value}.out"] = types[value]
            given.append(f"ptr {value}.out")
            body.append(f"  store {types[value]} {value}, ptr {value}.out")
            reloads.append(f"  {value} = load {types[value]}, ptr {value}.out")
    labels = {line[:-1] for line in lines if line.endswith(":")}
    exits = list(enumerate(dict.fromkeys(t for t in _TARGET.findall(text) if t not in labels), 1))
    body += ["  ret i32 0", *(f"{label}:\n  ret i32 {number}" for number, label in exits)]
    cases = " ".join(f"i32 {number}, label %{label}" for number, label in exits)
    main.lines.append(f"  %{name}.way = call i32 @{name}({', '.join(given)})")
    main.lines.extend((*reloads, f"  switch i32 %{name}.way, label %{name} [{cases}]", f"{name}:"))
    return Function(f"define internal i32 @{name}({', '.join(given)}) noinline", own, body)
