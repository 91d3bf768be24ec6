"""Runs the benchmarks that this machine allows, and writes the manual's table and chart.

`python benchmarks/report.py [script ...]` runs all the scripts, or those named. Rows that were not
measured, such as a GPU's on a machine without one, stay as they are.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import timing

import treadle as tr
from treadle.backends.cpu.pool import thread_count
from treadle.backends.cuda import driver
from treadle.runtime.native.processors import host_target

HERE = Path(__file__).parent
PAGE, CHART = (HERE.parent / "docs" / f"performance.{kind}" for kind in ("md", "svg"))
SCRIPTS = (
    "suite",
    "functions",
    "serial_programs",
    "kernels",
    "accumulations",
    "programs",
    "gradients",
    "scaling",
    "latency",
    "compile_times",
    "operations",
    "formulas",
    "interpolation",
    "library_gradients",
    "ensembles",
    "ode_gradients",
    "single_trajectories",
    "raw_modules",
    "opencl",
)
HEAD = (
    "| Machine | Workload | Treadle | Peer | Peer's time | Speed-up |\n|---|---|--:|---|--:|--:|\n"
)
_TABLE = re.compile(re.escape(HEAD) + r"((?:\|.*\n)*)")


class Row(NamedTuple):
    """The text of a row's cells. The machine starts with "CPU" or "GPU"."""

    machine: str
    workload: str
    own: str
    peer: str
    theirs: str
    speed_up: str

    @property
    def device(self) -> str:
        return self.machine[:3]


def row_of(machine: str, workload: str, own: float, peer: str, theirs: float) -> Row:
    ratio = theirs / own
    shown = f"{ratio:.2f}" if ratio < 10 else f"{ratio:.1f}" if ratio < 100 else f"{ratio:.0f}"
    return Row(machine, workload, timing.readable(own), peer, timing.readable(theirs), shown)


def machines() -> dict[str, list[str]]:
    """Each device's name, and the flags that choose it."""
    found = {f"CPU, {thread_count()} x {host_target().processor}": []}
    if "cuda:0" in tr.devices():
        handle = driver.call("cuDeviceGet", 0)
        name = driver.call("cuDeviceGetName", 256, handle).partition(b"\0")[0].decode()
        found[f"GPU, {name.removeprefix('NVIDIA ')}"] = ["--gpu"]
    return found


def measure(script: str, machine: str, flags: list[str]) -> list[Row]:
    print(f"--- {script} on the {machine}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        figures = Path(folder, "figures")
        figures.touch()
        command = [sys.executable, HERE / f"{script}.py", *flags]
        if subprocess.run(command, env=os.environ | {timing.FIGURES: str(figures)}).returncode:
            raise SystemExit(f"{script}.py failed, so its figures were not written")
        lines = figures.read_text(encoding="utf-8").splitlines()
    return [row_of(machine, *json.loads(line)) for line in lines]


def rows_in(page: str) -> list[Row]:
    table = _TABLE.search(page)
    if table is None:
        raise SystemExit(f"{PAGE} has no table that starts with\n{HEAD}")
    return [Row(*line.strip("| ").split(" | ")) for line in table[1].splitlines()]


def with_rows(page: str, measured: list[Row]) -> str:
    """Each row takes the place of the one for the same device, workload and peer."""
    rows = {(row.device, row.workload, row.peer): row for row in (*rows_in(page), *measured)}
    ordered = sorted(rows.values(), key=lambda row: row.device)
    return _TABLE.sub(lambda _: HEAD + "".join(f"| {' | '.join(r)} |\n" for r in ordered), page)


def draw(rows: list[Row]) -> None:
    """One bar for each workload, against its fastest peer."""
    from matplotlib import figure, rc_context

    chart = figure.Figure(figsize=(13, 9), layout="constrained")
    for axes, device in zip(chart.subplots(1, 2), ("CPU", "GPU"), strict=True):
        least: dict[str, Row] = {}
        for row in rows:
            if row.device == device and not row.peer.endswith(("=False`", "=True`")):
                pair = (row, least.get(row.workload, row))
                least[row.workload] = min(pair, key=lambda each: float(each.speed_up))
        labels = [f"{row.workload} / {row.peer}".replace("`", "") for row in least.values()]
        ratios = [float(row.speed_up) for row in least.values()]
        colours = ["#2a6f97" if ratio >= 1 else "#c8553d" for ratio in ratios]
        bars = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color=colours)
        axes.bar_label(bars, [row.speed_up for row in least.values()], padding=2, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.6)
        axes.set(title=device, xscale="log", xlim=(0.1, 9000), ylim=(len(labels), -1))
        axes.set_xlabel("Speed-up over the fastest peer")
        axes.tick_params(labelsize=8)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "treadle"}):
        chart.savefig(CHART, metadata={"Date": None, "Creator": None})


def main() -> None:
    for script in sys.argv[1:]:
        if script not in SCRIPTS:
            raise SystemExit(f"unknown script {script!r}: choose from {', '.join(SCRIPTS)}")
    for machine, flags in machines().items():
        for script in sys.argv[1:] or SCRIPTS:
            page = with_rows(PAGE.read_text(encoding="utf-8"), measure(script, machine, flags))
            PAGE.write_text(page, encoding="utf-8")
            draw(rows_in(page))


if __name__ == "__main__":
    main()
