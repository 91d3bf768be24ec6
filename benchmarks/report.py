"""Runs the benchmarks that this machine allows, and writes the manual's table and charts.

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
SUMMARY = PAGE.with_name("speed.svg")
# The README's bars: a label, how the row's machine starts, its suite, and its peer.
HEADLINES = (
    ("NumPy programs, 1 core", "CPU, 1 x", "NPBench", "NumPy"),
    ("NumPy programs, 1 core", "CPU, 1 x", "NPBench", "Numba"),
    ("NumPy programs, 16 cores", "CPU, 16 x", "NPBench", "NumPy"),
    ("NumPy programs, 16 cores", "CPU, 16 x", "NPBench", "Numba"),
    ("serial programs, 1 core", "CPU, 1 x", "serial programs", "Numba"),
    ("kernels, 1 core", "CPU, 1 x", "everyday kernels", "Numba"),
    ("kernels, 16 cores", "CPU, 16 x", "everyday kernels", "Numba"),
    ("NumPy programs, GPU", "GPU", "NPBench", "CuPy"),
    ("kernels, GPU", "GPU", "everyday kernels", "CUDA C++"),
)
COLOURS = {"CPU": "#2a6f97", "GPU": "#4c956c", "slower": "#c8553d"}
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


def headlines(rows: list[Row]) -> list[tuple[str, Row, Row | None]]:
    """The label of each of the README's bars, its latest mean, and the worst case of that run."""
    found = []
    for label, machine, suite, peer in HEADLINES:
        same = [row for row in rows if row.machine.startswith(machine) and row.peer == peer]
        means = [row for row in same if re.match(rf"Geometric mean of \d+ {suite}", row.workload)]
        if not means:
            raise SystemExit(f"{PAGE} has no mean of {suite} against {peer} on {machine}")
        worst = means[-1].workload.replace("Geometric mean", "Worst")
        found.append((label, means[-1], next((r for r in same if r.workload == worst), None)))
    return found


def draw(rows: list[Row]) -> None:
    from matplotlib import rc_context

    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "treadle"}):
        for path, chart in (CHART, _all_workloads(rows)), (SUMMARY, _summary(rows)):
            chart.savefig(path, metadata={"Date": None, "Creator": None})


def _summary(rows: list[Row]):
    from matplotlib.figure import Figure

    chart = Figure(figsize=(8.5, 3.3), layout="constrained")
    axes, labels = chart.subplots(), []
    for place, (label, mean, worst) in enumerate(headlines(rows)):
        count = re.search(r"\d+", mean.workload)[0]
        labels.append(f"{count} {label}, against {mean.peer}")
        bars = axes.barh(place, float(mean.speed_up), 0.7, color=COLOURS[mean.device])
        least = f" (worst case {worst.speed_up})" if worst else ""
        axes.bar_label(bars, [mean.speed_up + least], padding=3, fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8, linestyle=":")
    axes.set_yticks(range(len(labels)), labels)
    axes.set_xlabel("Times as fast (geometric mean)")
    axes.set(xlim=(0, 1.4 * axes.get_xlim()[1]), ylim=(len(labels) - 0.4, -0.6))
    axes.tick_params(labelsize=9, left=False)
    axes.spines[["top", "right"]].set_visible(False)
    return chart


def _all_workloads(rows: list[Row]):
    """One bar for each workload, against its fastest peer."""
    from matplotlib.figure import Figure

    least: dict[str, dict[str, Row]] = {"CPU": {}, "GPU": {}}
    for row in rows:
        if not row.peer.endswith(("=False`", "=True`", "Value alone", "a solve")):
            pair = (row, least[row.device].get(row.workload, row))
            least[row.device][row.workload] = min(pair, key=lambda each: float(each.speed_up))
    counts = [len(chosen) for chosen in least.values()]
    chart = Figure(figsize=(9, 1.5 + 0.15 * sum(counts)), layout="constrained")
    for axes, device in zip(chart.subplots(2, height_ratios=counts), least, strict=True):
        chosen = least[device].values()
        labels = [f"{row.workload} / {row.peer}".replace("`", "") for row in chosen]
        ratios = [float(row.speed_up) for row in chosen]
        colours = [COLOURS[device if ratio >= 1 else "slower"] for ratio in ratios]
        bars = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color=colours)
        axes.bar_label(bars, [row.speed_up for row in chosen], padding=2, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.6)
        axes.set(title=device, xscale="log", xlim=(0.05, 9000), ylim=(len(labels), -1))
        axes.set_xlabel("Speed-up over the fastest peer")
        axes.tick_params(labelsize=8)
    return chart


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
