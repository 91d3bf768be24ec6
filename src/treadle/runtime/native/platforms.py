"""What differs between the CPU code for one platform and for another."""

import os
import re

from treadle.compiler.job import Target


def platform_of(target: Target) -> tuple[str, str]:
    """The architecture and the operating system, without vendor or version."""
    architecture, _, system, *_ = target.triple.split("-")
    return architecture.replace("arm64", "aarch64"), system.rstrip("0123456789.")


def is_windows(target: Target) -> bool:
    return platform_of(target)[1] == "windows"


def object_triple(target: Target) -> str:
    """Windows gets ELF objects with its own calling convention, as in llvmlite's own JIT."""
    return f"{target.triple}-elf" if is_windows(target) else target.triple


def addressing(target: Target) -> tuple[str, str]:
    """The relocation and code models. On Windows, sections may lie any distance apart."""
    return ("static", "large") if is_windows(target) else ("pic", "small")


def stack_probe(target: Target) -> str:
    """The attribute that makes a large frame touch each page, as Windows code always does."""
    return "" if is_windows(target) else '"probe-stack"="inline-asm"'


def support_routines(target: Target, llvm: str) -> str:
    """Definitions of what LLVM will call for some code, where the system may not have them."""
    architecture, system = platform_of(target)
    if architecture != "x86_64" or system == "darwin" or "+f16c" in target.features.split(","):
        return ""
    if not re.search(r"\bhalf\b", llvm):
        return ""
    with open(os.path.join(os.path.dirname(__file__), "float16.ll"), encoding="ascii") as file:
        return file.read()
