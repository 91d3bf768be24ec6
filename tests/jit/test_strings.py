"""Strings that are known only at run time."""

from collections import Counter

import numpy as np
import pytest

import treadle as tr
from treadle.driver import specialise

DNA = "".join(np.random.default_rng(0).choice(list("ACGT"), 1500))
PAIRS = {"A": "T", "T": "A", "G": "C", "C": "G"}


def distance(a, b):
    above = list(range(len(b) + 1))
    for i, ours in enumerate(a, 1):
        row = [i]
        for j in range(len(b)):
            row.append(min(above[j + 1] + 1, row[-1] + 1, above[j] + (ours != b[j])))
        above = row
    return above[-1]


def census(s, k):
    counts = {"AAA": 0}
    for i in range(len(s) - k + 1):
        counts[s[i : i + k]] = counts.get(s[i : i + k], 0) + 1
    strong = sum(1 for c in s if c in "GC"), sum(c == "A" or c in ("T", "U") for c in s)
    return counts, strong, sorted(set(s)), dict(Counter(s))


def edits(s, part):
    turned = "".join(PAIRS.get(c, "N") for c in reversed(s))
    shifted = "-".join([chr(ord(c) + 1) for c in s[:5]])
    return turned, shifted, "<" + s[-3:] + part * 2, s[::-2].lower().replace("a", part), s.isupper()


def searches(s, part):
    places = s.find(part), s.find(part, 4, -1), s.count(part), "GATTACA".find(part), part in s
    ends = s.startswith(part), s.startswith(("C", part), 2), s.endswith(part), bool(part)
    return places, ends, s < part, s >= part, s == part, isinstance(s, str), s.split("GA")[:3]


@pytest.fixture
def compilations(monkeypatch):
    seen = []
    monkeypatch.setattr(specialise, "OBSERVERS", [seen.append])
    return seen


def test_one_compilation_serves_every_string(agrees_on_cpu, compilations):
    compiled = tr.jit(distance)
    for pair in [("kitten", "sitting"), ("flaw", "lawn"), ("", "naïve 😀"), (DNA[:40], "A")] * 2:
        agrees_on_cpu(compiled, *pair)
    assert len(compilations) == 2


def test_an_option_stays_compiled_in(agrees_on_cpu):
    compiled = tr.jit(lambda x, how: x.sum() if how == "sum" else np.pad(x, 1, how))
    for how in ("sum", "edge", "wrap"):
        agrees_on_cpu(compiled, np.arange(3.0), how)


@pytest.mark.exhaustive
def test_keys(agrees_on_cpu):
    compiled = tr.jit(census)
    for text in (DNA, "GATTACA", ""):
        agrees_on_cpu(compiled, text, 3)


@pytest.mark.parametrize("function", [edits, pytest.param(searches, marks=pytest.mark.exhaustive)])
@pytest.mark.exhaustive
def test_methods(agrees_on_cpu, compilations, function):
    compiled = tr.jit(function)
    for pair in [(DNA, "TTA"), ("AAAAé", "AA"), ("GAC", "GAC"), ("GA", ""), ("", "T")]:
        agrees_on_cpu(compiled, *pair)
    assert len(compilations) == 1


@pytest.mark.exhaustive
def test_a_long_list_and_a_string_that_grows(agrees_on_cpu):
    @tr.jit
    def tidy(reads):
        marks = ""
        for read in reads:
            marks += PAIRS.get(read[:1], "?")
        reads.sort()
        reads.append("end")
        return marks, max(reads, key=len)

    for count in (70, 1200):
        agrees_on_cpu(tidy, [DNA[k : k + k % 7] for k in range(count)])


def test_errors_and_a_long_global(agrees_on_cpu):
    compiled = tr.jit(lambda s, k: (s[k], s.index(DNA[k : k + 2]), PAIRS[s[-1]]))
    for given in [(DNA, 7), (DNA, 1500), ("A" * 9, 1), (DNA + "?", -5)]:
        agrees_on_cpu(compiled, *given)


@pytest.mark.exhaustive
def test_numbers_become_text_and_back(agrees_on_cpu, capsys):
    def run(n, line):
        names = {f"k{i}:{i / 4:.2f}": hex(n - i) for i in range(len(line))}
        turned = int(format(n, "08b")[:0:-1], 2), bin(n).count("1"), str(n) == str(n)[::-1]
        read = [float(word) for word in line.split()], int(line[:3]), [c for c in str(n)]
        print(f"{line[1:]} and {n}", n)
        return names, turned, read

    for n in (0, -37, 1221, 2**62):
        agrees_on_cpu(run, n, "-12  1e3\n")
    lines = capsys.readouterr().out.split(" 0 0\n")
    assert lines[0] == lines[1] == "12  1e3\n and"
    with pytest.raises(ValueError, match="invalid literal"):
        tr.jit(run)(1, "1.5")


def test_a_short_list_is_sorted_and_returned(agrees_on_cpu):
    def run(names, scores):
        ranked = [names[n] for n in np.argsort(scores)]
        return ranked, sorted(names, key=len, reverse=True), sorted(zip(scores, names, strict=True))

    agrees_on_cpu(run, ["bo", "a", "Cat", "al", "dog", "e"], np.array([3, 1, 1, 0, 5, 1]))
