"""Turns the emitter's `; line` comments into debug locations, for profilers and sanitizers."""

import os


def with_line_info(text: str, name: str) -> str:
    """`text` defines one function."""
    nodes: dict[str, str] = {}

    def node(content: str) -> str:
        return nodes.setdefault(content, f"!{len(nodes)}")

    def file_node(path: bytes) -> str:
        folder, base = (
            "".join(f"\\{b:02X}" for b in p) for p in os.path.split(os.path.abspath(path))
        )
        return node(f'!DIFile(filename: "{base}", directory: "{folder}")')

    lines = text.splitlines()
    marks = {n: line.split()[2:] for n, line in enumerate(lines) if line.startswith("  ; line ")}
    if not marks:
        return text
    first = marks[min(marks)]
    file = file_node(bytes.fromhex(first[1]))
    unit = node(
        f"distinct !DICompileUnit(language: DW_LANG_C, file: {file}, isOptimized: true, "
        "emissionKind: DebugDirectivesOnly)"
    )
    function = node(
        f'distinct !DISubprogram(name: "{name}", file: {file}, line: {first[0]}, unit: {unit}, '
        "type: !DISubroutineType(types: !{}), spFlags: DISPFlagDefinition | DISPFlagOptimized)"
    )
    mark = first
    for position, line in enumerate(lines):
        if position in marks:
            mark = marks[position]
        elif line.startswith("define "):
            lines[position] = f"{line[:-1]}!dbg {function} {{"
        elif line.startswith("  ") and " = alloca " not in line:
            file = file_node(bytes.fromhex(mark[1]))
            scope = node(f"!DILexicalBlockFile(scope: {function}, file: {file}, discriminator: 0)")
            lines[position] += f", !dbg {node(f'!DILocation(line: {mark[0]}, scope: {scope})')}"
    version = node('!{i32 2, !"Debug Info Version", i32 3}')
    lines += (f"!llvm.dbg.cu = !{{{unit}}}", f"!llvm.module.flags = !{{{version}}}")
    return "\n".join((*lines, *(f"{number} = {content}" for content, number in nodes.items()), ""))
