"""`treadle show`: runs a script, and reports on the code of each kernel that it launches.

`--json` gives a list with an object for each variant and target. It has `kernel`, `arguments`,
`file`, `line` and `target`, and then either `error` or these:

- `lanes`: the items in a CPU vector, or null for a GPU.
- `lines`: each with `file`, `line`, `function`, `source`, `lanes` and `findings`. A finding has a
  `kind`, `when` it applies, and for `libm` the `function`.
- `resources`, for a GPU: `registers`, `spill_store_bytes`, `spill_load_bytes`, `local_bytes`,
  `shared_bytes` and their `source`, which is ptxas or the driver. If null, `no_resources` says why.
- `ir`, `llvm` and `asm`, if they were asked for.

The exit status is the script's if that fails. It is 1 if no kernel was launched, if a `--kernel`
was not, or if one does not compile for a target.
"""

import argparse
import inspect
import os
import sys
from typing import Any

import numpy as np

from treadle import Array
from treadle.capture.adapters import adapted
from treadle.capture.source import line_of
from treadle.cli import findings, layout, registers, scripts, targets
from treadle.cli.usage import UsageError
from treadle.compiler.ir import printer
from treadle.compiler.job import Target
from treadle.driver import specialise
from treadle.errors import CompileError, DeviceError
from treadle.runtime.devices import OPENED
from treadle.runtime.native.processors import host_target
from treadle.runtime.targets import generate

_LISTINGS = {"ir": "the typed IR", "llvm": "the LLVM IR", "asm": "the assembly, PTX or OpenCL C"}
_WORDS = {
    "float64": "float64 arithmetic",
    "libm": "libm {} lane by lane",
    "atomic": "atomic lane by lane",
}
_WHEN = {"always": "", "some values": " (for some values)", "edges": " (at edges)"}
_SOURCE_COLUMNS = 60


def configure(parser: argparse.ArgumentParser) -> None:
    scripts.configure(parser)
    targets.configure(parser, "the device that each kernel runs on")
    parser.add_argument(
        "--kernel",
        action="append",
        default=[],
        metavar="NAME",
        help="only the kernels of this name; may be repeated",
    )
    for name, words in _LISTINGS.items():
        spellings = [f"--{name}", *["--ptx"] * (name == "asm")]
        parser.add_argument(*spellings, action="store_true", help=f"also print {words}")
    layout.add_json_option(parser)


def run(options: argparse.Namespace) -> int:
    if os.environ.get("TREADLE_INTERPRET") == "1":
        raise UsageError("TREADLE_INTERPRET=1 is set, so no kernel would be compiled")
    wanted = targets.chosen(options.target)
    listings = [name for name in _LISTINGS if getattr(options, name)]
    launched: dict[str, None] = {}
    reports: dict[object, dict[str, Any]] = {}

    def observe(request: specialise.Request) -> None:
        """Compiles at once: later the script may have changed what the kernel reads."""
        launched[request.names[0]] = None
        if not options.kernel or request.names[0] in options.kernel:
            for target in wanted or [_own_target(request)]:
                report = _report(request, target)
                key = (target, report["kernel"], report["file"], report["line"])
                reports.setdefault((key, report.get("llvm")), report)

    specialise.OBSERVERS.append(observe)
    try:
        status = scripts.run(options)
    finally:
        specialise.OBSERVERS.remove(observe)
    shown = [
        {key: value for key, value in report.items() if key in listings or key not in _LISTINGS}
        for report in reports.values()
    ]
    if options.json:
        layout.print_json(shown)
    else:
        for position, report in enumerate(shown):
            print(end="\n" * bool(position))
            _print(report)
    absent = [name for name in options.kernel if name not in launched]
    if absent or not launched:
        names = f" named {', '.join(absent)}, only {', '.join(launched)}" if launched else ""
        print(f"treadle show: {options.script} launched no kernel{names}", file=sys.stderr)
    return status or int(bool(absent) or not launched or any("error" in r for r in shown))


def _own_target(request: specialise.Request) -> Target:
    """That of the device where the arrays are. Only compiling tells which arrays are used."""
    for gpu in OPENED:
        try:
            compiled = request.compile(gpu.target, placeholders=True)
        except CompileError:
            continue
        if request.device_for(compiled.interface, compiled.values) is gpu:
            return gpu.target
    return host_target()


def _report(request: specialise.Request, target: Target) -> dict[str, Any]:
    code = request.roots[0].__code__
    report: dict[str, Any] = {
        "kernel": request.names[0],
        "arguments": dict(zip(request.names[1:], map(_described, request.roots[1:]), strict=True)),
        "file": code.co_filename,
        "line": code.co_firstlineno,
        "target": target.name,
    }
    try:
        compiled = request.compile(target, request.history.changing, placeholders=True)
        assembly = generate(request.job(target), compiled.llvm, compiled.modules, True).decode()
    except (CompileError, DeviceError) as error:  # For another target. The script goes on.
        return report | {"error": str(error)}
    report["lanes"], lines = findings.examine(
        compiled.kernel, target, compiled.interface.whole_groups
    )
    if compiled.interface.host:
        report["launches"] = len(compiled.launched)
        own = (findings.examine(kernel, target, False)[1] for kernel in compiled.launched)
        lines = findings.merged([lines, *own])
    elif target.device == "cuda":
        try:
            report["resources"] = registers.measure(assembly, target)._asdict()
        except DeviceError as error:
            report |= {"resources": None, "no_resources": str(error)}
    report["lines"] = [
        {
            "file": line.file,
            "line": line.number,
            "function": line.function,
            "source": line_of(line.file, line.number, line.function).strip(),
            "lanes": line.lanes,
            "findings": [finding._asdict() for finding in line.findings],
        }
        for line in lines
    ]
    ir = "\n".join(map(printer.show, (compiled.kernel, *compiled.launched)))
    return report | {
        "ir": ir,
        "llvm": "\n".join((compiled.llvm, *compiled.modules)),
        "asm": assembly,
    }


def _described(value: Any) -> str:
    """Enough of an argument's type to tell a kernel's variants apart."""
    array = adapted(value)
    if isinstance(array, np.ndarray | Array):
        strided = array.ndim and array.shape[-1] > 1 and array.strides[-1] != array.dtype.itemsize
        return f"{'strided ' if strided else ''}{array.dtype}[{', '.join(':' * array.ndim)}]"
    return value.__name__ if inspect.isroutine(value) else type(value).__name__


def _print(report: dict[str, Any]) -> None:
    arguments = ", ".join(f"{name}: {type}" for name, type in report["arguments"].items())
    print(f"{report['kernel']}({arguments}) for {report['target']}")
    if "error" in report:
        print("  does not compile: " + report["error"].replace("\n", "\n  "))
        return
    print(f"  {_summary(report)}")
    rows, heading = [], None
    for line in report["lines"]:
        if heading != (line["file"], line["function"]):
            heading = (line["file"], line["function"])
            rows.append(("", f"# {line['function']} in {os.path.basename(line['file'])}", ""))
        source = line["source"]
        if len(source) > _SOURCE_COLUMNS:
            source = source[: _SOURCE_COLUMNS - 3] + "..."
        notes = [
            _WORDS.get(f["kind"], f["kind"]).format(f["function"]) + _WHEN[f["when"]]
            for f in line["findings"]
        ]
        if line["lanes"] is not None:
            notes.insert(0, "uniform" if line["lanes"] == 1 else f"{line['lanes']} lanes")
        rows.append((f"{line['line']:4}", source, ", ".join(notes)))
    layout.print_columns(rows, indent="  ")
    for name in _LISTINGS:
        if name in report:
            print(f"\n--- {name} of {report['kernel']} for {report['target']} ---")
            print(report[name].strip("\n"))


def _summary(report: dict[str, Any]) -> str:
    if "launches" in report:
        return f"host code, and {report['launches']} kernel{'s' * (report['launches'] != 1)}"
    if report["lanes"] is not None:
        widest = max((line["lanes"] for line in report["lines"]), default=1)
        if widest > report["lanes"]:
            return f"vectorised along its loops, {widest} iterations at a time"
        return f"vectorised, {widest} items at a time" if widest > 1 else "not vectorised"
    if "resources" not in report:
        return "OpenCL C, which the driver compiles"
    used = report["resources"]
    if used is None:
        return f"registers unknown: {report['no_resources']}"
    parts = [f"{used['registers']} registers"]
    if used["spill_store_bytes"] is not None:
        spilled = used["spill_store_bytes"]
        parts.append(f"{spilled} bytes spilled" if spilled else "no spills")
    parts.append(
        f"{used['local_bytes']} bytes of local and {used['shared_bytes']} of shared memory"
    )
    return f"{', '.join(parts)} (from {used['source']})"
