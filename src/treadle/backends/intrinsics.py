"""Tries a user's LLVM intrinsic in another process, since LLVM aborts on one it cannot compile."""

import json
import os
import sys

from treadle.compiler.diagnostics import compile_error
from treadle.compiler.ir.nodes import Constant, Effect, Kernel
from treadle.compiler.ir.traversal import walk
from treadle.compiler.job import Target
from treadle.compiler.llvm.writer import constant_text, repeated, scalar_type, vector_type
from treadle.runtime.cache import store
from treadle.runtime.native import llvm, toolchain


def check_intrinsics(kernel: Kernel, target: Target, width: int) -> set[Effect]:
    """Raise `CompileError` for any that does not compile. Returns those that take whole vectors."""
    vectorised = set()
    for effect in walk(kernel.region):
        if isinstance(effect, Effect) and effect.operation == "intrinsic":
            complaint = _complaint(effect, target, 1)
            if complaint:
                raise compile_error(
                    f"LLVM cannot compile `{effect.detail}` with these types for "
                    f"{target.processor}: {complaint}",
                    effect.at,
                    "Check its name and signature; Python numbers are int64 and float64.",
                )
            if width > 1 and effect.results and not _complaint(effect, target, width):
                vectorised.add(effect)
    return vectorised


def _complaint(effect: Effect, target: Target, lanes: int) -> str:
    parameters, arguments = ["ptr %out"], []
    for position, operand in enumerate(effect.arguments):
        if isinstance(operand, Constant):
            arguments.append(
                str(repeated(scalar_type(operand.type), constant_text(operand), lanes))
            )
        else:
            arguments.append(f"{vector_type(scalar_type(operand.type), lanes)} %a{position}")
            parameters.append(arguments[-1])
    call = f"@{effect.detail}({', '.join(arguments)})"
    body = f"call void {call}"
    for result in effect.results:
        type = vector_type(scalar_type(result.type), lanes)
        body = f"%r = call {type} {call}\nstore {type} %r, ptr %out"
    text = f"define void @probe({', '.join(parameters)}) {{\n{body}\nret void\n}}\n"
    identity = (target, text, llvm.llvmlite_version())
    return store.remember("intrinsics", identity, lambda: _try(target, text)).decode()


def _try(target: Target, text: str) -> bytes:
    import subprocess  # Few kernels get here, and it is slow to import.

    done = subprocess.run(
        [sys.executable, "-m", __name__],
        input=json.dumps([target, text]).encode(),
        capture_output=True,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        check=False,
    )
    lines = done.stderr.strip().splitlines() or [b"it gave no reason"]
    return lines[0][:200] if done.returncode else b""


if __name__ == "__main__":
    _fields, _text = json.load(sys.stdin)
    try:
        toolchain.generate(Target(*_fields), _text, (), assembly=True)
    except RuntimeError as error:
        sys.exit(str(error).rpartition("error: ")[2])
