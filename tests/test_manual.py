"""The manual's examples run, and its tables of number rules are true."""

import itertools
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import report

import treadle as tr

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NUMBERS = (ROOT / "docs/numbers.md").read_text(encoding="utf-8")


def python_in(page):
    """A page's Python blocks, each on the lines that it has in the page."""
    text, script = page.read_text(encoding="utf-8"), ""
    for block in re.finditer(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL):
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    assert text.count("```python") == len(re.findall("^```python$", text, re.MULTILINE))
    return script


def run_as_file(path, script):
    """Kernels need their source, so `exec` would not do."""
    path.write_text(script, encoding="utf-8")
    return runpy.run_path(str(path))


# The examples of each earlier release's manual, which must go on running.
RELEASED = [
    pytest.param(page, id=f"{page.parts[-3]}-{page.name}", marks=pytest.mark.exhaustive)
    for page in sorted(ROOT.glob("tests/released/*/manual/*.md"))
]


@pytest.mark.parametrize("page", [*filter(python_in, PAGES), *RELEASED], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_as_file(tmp_path / f"{page.stem}.py", python_in(page))
    tr.synchronize()


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_links_lead_somewhere():
    def anchors(page):
        headings = re.findall("^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings}

    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        prose = re.sub("```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_chart_shows_the_recorded_figures():
    chart = report.SUMMARY.read_text(encoding="utf-8")
    for _, mean, worst in report.headlines(report.rows_in(report.PAGE.read_text(encoding="utf-8"))):
        least = f" (worst case {worst.speed_up})" if worst else ""
        assert f">{mean.speed_up}{least}<" in chart


@tr.kernel
def show(function):
    print(function())


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
def test_the_departures_from_cpython(tmp_path, capsys):
    def outcome(action):
        try:
            action()
        except (ArithmeticError, ValueError, TypeError) as error:
            return type(error).__name__
        return capsys.readouterr().out.strip()

    rows = re.findall(r"\| `([^`]+)` \| `([^`]+)` \| `([^`]+)` \|$", NUMBERS, re.MULTILINE)
    lines = (f"    lambda: {example},\n" for example, _, _ in rows)
    script = f"import math\nimport numpy as np\nALL = [\n{''.join(lines)}]"
    functions = run_as_file(tmp_path / "table.py", script)["ALL"]
    found = [
        (example, outcome(lambda: show.over(1)(function)), outcome(lambda: print(function())))
        for (example, _, _), function in zip(rows, functions, strict=True)
    ]
    assert rows and found == rows


@tr.kernel
def check_sums(cases):
    for left, right, expected in cases:
        assert type(left + right) is expected


def test_the_table_of_promotions():
    types = np.sctypeDict | {"int": int, "float": float}
    lines = NUMBERS[NUMBERS.index("| `+` |") :].partition("\n\n")[0].splitlines()
    head, _, *rows = ([cell.strip(" *") for cell in line.split("|")[1:-1]] for line in lines)
    cases = tuple(
        (types[row[0]](1), types[head[column]](1), types[row[column]])
        for row, column in itertools.product(rows, range(1, len(head)))
        if row[column]
    )
    assert cases
    check_sums.over(1)(cases)


ARRAYS = (ROOT / "docs/arrays.md").read_text(encoding="utf-8")
DIFFERENCES = re.findall(
    r"`([^`]*)` \| ([^|]*) \| ([^|]*) \|$",
    ARRAYS.split("## Differences from NumPy")[1].partition("\n## ")[0],
    re.MULTILINE,
)
assert DIFFERENCES


@tr.kernel
def describe_result(numbers, kind, example, given):
    found = np.atleast_1d(example(*given))
    numbers[: len(found)] = found
    kind[0], kind[1] = ord(found.dtype.kind), found.dtype.itemsize


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("code", "in_kernel", "in_numpy"), DIFFERENCES)
def test_how_vectors_differ_from_numpy(code, in_kernel, in_numpy, tmp_path):
    script = f"import numpy as np\ndef example(f, u, i, b, n): return {code}"
    example = run_as_file(tmp_path / "example.py", script)["example"]
    given = (*(np.array([200, 1]).astype(dtype) for dtype in ("f4", "u1", "i4", "?")), 1)

    def outcomes(run, function):
        numbers, kind = np.full(2, np.nan), np.zeros(2, int)
        try:
            run(numbers, kind, function, given)
        except (ArithmeticError, TypeError, ValueError) as error:
            return [type(error).__name__]
        shown = ", ".join(f"{number:g}" for number in numbers[~np.isnan(numbers)])
        return [np.dtype(f"{chr(kind[0])}{kind[1]}").name, f"[{shown}]"]

    assert in_kernel != in_numpy and in_kernel in outcomes(describe_result.over(1), example)
    assert in_numpy in outcomes(describe_result.__wrapped__, example)
