"""Generates loop nests over arrays, of the kinds that the back ends restructure, and checks them.

`python tests/loop_nests.py FIRST COUNT [DEVICE]` runs a campaign. The data are small whole numbers,
so any order of rounding gives CPython's result exactly.
"""

import linecache
import random
import sys
from typing import NamedTuple

import numpy as np
import pytest

import treadle as tr
from treadle.backends.cpu import entry, scheduling, widths
from treadle.backends.gpu import scheduling as gpu_scheduling
from treadle.compiler.ir.nodes import integer
from treadle.compiler.ir.traversal import substituted
from treadle.compiler.llvm.vector_memory import Simd
from treadle.compiler.passes import specialisation
from treadle.compiler.passes.simplify import simplify

DTYPES = ("float32", "float64", "int32", "int64", "int16", "uint8")
SERIAL = 10**6  # From this seed on, one item runs the whole nest.


class Nest(NamedTuple):
    source: str
    launches: list[tuple]  # each a range, and then the arguments


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick, self.lines = self.random.choice, []
        self.dtype, self.skips = self.pick(DTYPES), seed > 600 and seed % 7 == 0

    def chance(self, probability):
        return self.random.random() < probability

    def line(self, depth, text):
        self.lines.append("    " * depth + text)

    def near(self, index, size, offsets=("0", "1", "-1", "2", "-2")):
        """An index beside another, kept in bounds in one of the usual ways, or nearly always."""
        moved = f"{index} + {self.pick(offsets)}"
        return self.pick(
            [
                index,
                f"({moved}) % {size}",
                f"min(max({moved}, 0), {size} - 1)",
                f"({moved} if 0 <= {moved} < {size} else {index})",
                f"{index} - 1",
                f"{size} - 1 - {index}",
                f"-1 - {index}",
                f"abs({moved}) % {size}",
                f"min(2 * {index}, {size} - 1)",
                moved if self.chance(0.15) else index,
            ]
        )

    def term(self, load):
        a, b = f"int({load()})", f"int({load()})"
        return self.pick(
            [
                f"(({a} * 2654435761 + {b}) & 0xFFFFFFFF) >> 29",
                a,
                a,
                f"{a} * {b}",
                f"{a} - {b}",
                f"({a} if {b} > 3 else 1)",
                f"{a} // ({b} + 1)",
            ]
        )

    def stencil(self):
        """An item for each element, with or without a short last axis."""
        rank = self.pick([1, 2, 2, 2, 3])
        names, sizes = "ijk"[:rank], [f"x.shape[{axis}]" for axis in range(rank)]
        self.line(1, f"{', '.join(names)} = index()")
        self.line(1, "total = 0")
        depth, offsets, is_plain = 1, ["0", "1", "-1"], self.chance(0.2)
        if self.chance(0.3):
            self.line(1, f"if {self.pick(names)} {self.pick(['> 0', '!= 1', '% 3', '< r'])}:")
            depth += 1
        for counter in "pq"[: self.pick([0, 1, 1, 2])]:
            span = self.pick(["3", "-1, 2", "-r, r + 1", "2, -2, -1", "x.shape[-1]", "0, 5, 2"])
            self.line(depth, f"for {counter} in range({span}):")
            depth, offsets = depth + 1, [*offsets, counter, counter, f"-{counter}"]

        def load():
            if is_plain:
                return f"{self.pick('xy')}[{', '.join(names)}]"
            indices = [self.near(n, s, offsets) for n, s in zip(names, sizes, strict=True)]
            if rank > 1 and self.chance(0.3):
                axis = self.random.randrange(rank)
                indices[axis] = f"{self.pick([*names, *offsets])} % {sizes[axis]}"
            return f"{self.pick('xy')}[{', '.join(indices)}]"

        if self.chance(0.3):
            self.line(depth, f"if not 0 <= {names[-1]} + {self.pick(offsets)} < {sizes[-1]}:")
            self.line(depth + 1, self.pick(["continue", "break"]) if offsets[3:] else "return")
        target = self.pick(["total", "total", f"out[{', '.join(names)}]"])
        self.line(depth, f"{target} = (int({target}) + {self.term(load)}) % 50")
        if target == "total":
            self.line(1, f"out[{', '.join(names)}] = total")
        return rank, rank

    def product(self):
        self.line(1, "i, j = index()")
        if self.chance(0.25):
            self.line(1, "out[i, j] = x[i, j] + y[j, i]")
            return 2, 2
        left, right = self.pick(["x[i, k]", "x[k, i]"]), self.pick(["y[k, j]", "y[j, k]"])
        target = self.pick(["total", "out[i, j]"])
        self.line(1, "total = x[i, j]")
        self.line(1, f"for k in range({self.pick(['len(x)', 'i', 'i + 1, len(x)', 'j'])}):")
        self.line(
            2,
            self.pick(
                [
                    f"{target} = max({target}, {left} + {right})",
                    f"{target} += {left} & {right}"
                    if "int" in self.dtype
                    else f"{target} += {left} * {right}",
                ]
            ),
        )
        if target == "total":
            self.line(1, "out[i, j] = total % 100")
        return 2, 2

    def rows(self):
        """An item for each row."""
        self.line(1, "i = index()")
        self.line(1, "n, total, top, best = x.shape[1], 0, x[i, 0], 0")
        if self.chance(0.3):
            self.line(1, f"row = private(80, np.{self.dtype})")
            self.line(1, "for j in range(80):")
            self.line(2, "row[j] = j % 7")
        rows = ["x[i, {}]", "y[i][{}]", "out[i, {}]", "y[0, {}]"]
        rows += ["row[{}]"] * 2 * (len(self.lines) > 3)
        for _ in range(self.pick([1, 1, 2, 3])):
            self.row_loop(rows)
        self.line(1, "out[i, 0] = (total + int(top) + best) % 100")
        return 1, 2

    def serial(self):
        """One item, which runs a whole nest."""
        self.dtype = self.pick([self.dtype, "float32", "float64", "float64"])
        self.line(1, "n, m, total, real, at = x.shape[0], x.shape[1], r, 0.25, 0")
        self.line(1, "for i in range(n):")
        counts = self.chance(0.2)
        if counts:
            first, test, step = self.pick([(0, "j < m", 1), ("m - 1", "j > r - 2", -1)])
            self.line(2, f"j = {first}")
        span = self.pick(["m", "m", "m", "1, m - 1", "i, m", "m - 1, -1, -1"])
        self.line(2, f"while {test}:" if counts else f"for j in range({span}):")
        offsets, is_plain = ["0", "1", "-1", "r"], self.chance(0.5)

        def load(arrays="xy"):
            row = self.pick(["i", "i", self.near("i", "n"), "j % n"][: 2 if is_plain else 4])
            column = self.near("j", "m", offsets) if not is_plain else "j"
            return f"{self.pick(arrays)}[{row}, {column}]"

        def heavy():
            return f"float({load()}) * 8 / 4 / (4.0 if {load()} > 3 else 1.0)"

        self.line(3, f"value = {self.pick([heavy, heavy, lambda: f'float({self.term(load)})'])()}")
        if nests := self.chance(0.5):
            self.line(
                3, f"for k in range({self.pick(['r', 'r + 20', 'n', 'j % 3', '-r, r + 1'])}):"
            )
            offsets.append("k")
            shift = f"{self.pick('xy')}[k % n, {self.pick(['j', 'j', 'i % m'])}]"
            self.line(
                4, f"value += float({self.pick([shift, load(), load(['out']), 'out[i, j]'])})"
            )
            if self.chance(0.2):
                self.line(4, "out[i, j] = (float(out[i, j]) + k) % 50")
            offsets.pop()
        for _ in range(self.pick([1, 1, 2, 3])):
            guard = self.pick([None] * 4 + ["value > 4", "j != i", "real > value", "j > 0"])
            if guard and not counts and self.chance(0.3):
                self.line(3, f"if {guard}:")
                self.line(4, "continue")
            elif guard:
                self.line(3, f"if {guard}:")
            depth = 3 + self.lines[-1].endswith(":")
            updates = [
                *["out[i, j] = value % 50"] * (20 if nests else 4),
                f"real += value + {heavy()}",
                f"real = (real * 3 + {heavy()}) % 64",
                f"total += int({load()}) * int({load()})",
                f"out[i, j % 2] = (float(out[i, j % 2]) + {heavy()}) % 50",
                f"out[i, j] = (float({load(['out'])}) + value) % 50",
                "out[i, at], at = value % 50, (at + 1) % m",
                "at = j % m if value > real else at",
            ]
            self.line(depth, self.pick(updates))
        if counts:
            self.line(3, f"j += {step}")
        self.line(1, "out[0, 0] = (total + int(real * 4) + at) % 100")
        return 0, 2

    def pixels(self):
        """Arithmetic on the whole range of narrow integers, under branches that store."""
        self.dtype = self.pick(["uint8", "uint8", "int8", "int16", "uint16"])
        low, high = np.iinfo(self.dtype).min, np.iinfo(self.dtype).max
        self.line(1, "i, j = index()")

        def number(depth):
            if not depth:
                column = self.pick(["j", "j", "j", "max(j - 1, 0)"])
                return (
                    f"int({self.pick(['x', 'x', 'y', 'out'][: 3 + (column == 'j')])}[i, {column}])"
                )
            a, b = number(depth - 1), number(self.random.randrange(depth))
            c = self.pick([1, 2, 3, 7, 40, 127, 128, 129, 255, 256, 257, 32767, 65535])
            forms = [f"{a} {sign} {other}" for sign in "+-*&|^" for other in (b, c)]
            forms += [f"{name}({a}, {other})" for name in ("min", "max") for other in (b, c)]
            forms += [f"abs({a})", f"-{a}", f"{a} // {c}", f"{a} % {c}", f"{c} - {a}"]
            forms += [f"{a} {shift} {c % 17}" for shift in ("<<", ">>")]
            return f"({self.pick([*forms, f'{a} if {test(depth - 1)} else {b}'])})"

        def test(depth):
            other = self.pick([number(0), 0, 127, 128, -1, 255, 256, 30000])
            return f"{number(depth)} {self.pick(['<', '<=', '>', '==', '!='])} {other}"

        def store(depth, level):
            if level and self.chance(0.7):
                for head in (f"if {test(self.pick([0, 1]))}:", "else:")[: 1 + self.chance(0.85)]:
                    self.line(depth, head)
                    for _ in range(self.pick([1, 1, 2])):
                        store(depth + 1, level - 1)
                return
            value = number(self.pick([0, 1, 2, 3]))
            fitted = f"min(max({value}, {low}), {high})", f"{value} & {high}"
            self.line(depth, f"out[i, j] = {self.pick(fitted)}")

        store(1, 2)
        return 2, 2

    def window(self):
        """A short private array, stepped through and subscripted by the data."""
        size, span = self.pick([3, 5, 9]), "min(x.shape[1], {})"
        self.line(1, "i = index()")
        self.line(1, f"own = private({size}, np.{self.dtype})")
        self.line(1, f"for j in range({size}):")
        self.line(2, "own[j] = j")
        for _ in range(self.pick([1, 2])):
            stop = self.pick([size, span.format(size), span.format(size), "r", "x.shape[1]"])
            ends = self.pick([f"{stop}", f"1, {stop}", f"0, {stop}, 2", f"{size - 1}, r, -1"])
            self.line(1, f"for j in range({ends}):")
            self.line(2, f"k, value = j, {self.pick('xy')}[i, j % x.shape[1]]")
            if self.chance(0.2):
                self.line(2, "if value == 7:")
                self.line(3, self.pick(["break", "continue"]))
            if self.chance(0.4):
                self.line(2, "while k > 0 and own[k - 1] > value:")
                self.line(3, "own[k] = own[k - 1]")
                self.line(3, "k -= 1")
            other = self.pick(["k - 1", "0", f"int(value) % {size}", "-1 - j"])
            self.line(2, f"own[k] = {self.pick(['value', f'max(value, own[{other}])'])}")
        self.line(1, f"for j in range({span.format(size)}):")
        self.line(2, f"out[i, j] = own[{self.pick(['j', 'j', f'(j + r) % {size}'])}]")
        return 1, 2

    def row_loop(self, rows):
        spans = {
            "n": "0",
            "1, n - 1": "01-",
            "n - 2, 0, -1": "01-",
            "n - 1, -1, -1": "0",
            "r, n": "0r",
        }
        spans |= {"n - 1, r - 1, -1": "0r", "0, n - 1, 2": "01", "i % n": "0", "n + (i == 5)": "0"}
        span = self.pick([*spans][: -1 if self.chance(0.9) else None])
        columns = [{"0": "j", "1": "j + 1", "-": "j - 1", "r": "j - r"}[c] for c in spans[span]]
        self.line(1, f"for j in range({span}):")
        if self.skips:
            self.line(2, f"if j == {self.pick(['i', 'r', '0', 'n - 1'])}:")
            self.line(3, "continue")

        def load():
            return self.pick(rows).format(self.pick([*columns, *columns, "0", "n // 2"]))

        if self.chance(0.15):
            self.line(
                2, f"if {load()} {self.pick(['==', '>', '<'])} {self.pick(['7', 'r', load()])}:"
            )
            self.line(3, "total += j")
            self.line(3, "break")
            return
        if self.chance(0.1):
            self.line(2, f"k, value = j, {load()}")
            self.line(2, "while k > 0 and out[i, k - 1] > value:")
            self.line(3, "out[i, k] = out[i, k - 1]")
            self.line(3, "k -= 1")
            self.line(2, "out[i, k] = value")
            return
        for _ in range(self.pick([1, 1, 2, 3])):
            target = self.pick([row for row in rows if row[0] in "or"]).format(self.pick(columns))
            choices = [
                f"total += {self.term(load)}",
                f"total = (total * 3 + {self.term(load)}) & 1023",
                f"total ^= int({load()})",
                f"top = max(top, {load()})",
                f"top = min(top, {load()})",
                f"{target} = {load()}",
                f"{target} = ({self.term(load)}) & 7",
                f"{target} = max({load()}, {load()})",
                f"out[i, 1] = (int(out[i, 1]) + int({load()})) % 50",
                "best = j if x[i, j] > x[i, best] else best",
            ]
            if self.chance(0.1):
                self.line(2, f"if {load()} > 3:")
                self.line(3, f"{target} = {load()}")
                self.line(2, "else:")
                self.line(3, f"{target} = ({self.term(load)}) & 7")
            guard = self.pick([None] * 5 + [f"{load()} > 2", "j % 2", "j > i", "r > 1"])
            if guard:
                self.line(2, f"if {guard}:")
            self.line(2 + bool(guard), self.pick(choices + ["break", "total += 1"] * bool(guard)))


def generate(seed):
    writer = Writer(seed)
    kind = writer.pick([writer.stencil, writer.stencil, writer.rows, writer.rows, writer.product])
    kind = writer.window if seed % 1100 >= 1000 else kind
    kind = writer.pixels if 900 <= seed % 1100 < 1000 else kind
    kind = writer.serial if seed >= SERIAL else kind
    writer.line(0, "def nest(out, x, y, r):")
    rank, axes = kind()
    data, launches = np.random.default_rng(seed), []
    for _ in range(2):
        shape = [writer.pick([1, 2, 5, 17, 35]) for _ in range(axes - 1)]
        shape.append(writer.pick([2, 3, 4, 8, 12, 19, 33, 64, 75][: 6 if axes == 3 else None]))
        if kind == writer.product:
            shape = [min(shape[-1], 35)] * 2
        elif kind == writer.stencil and shape[-1] < 8 and axes > 1:
            shape[-2] = 37
        step = writer.pick([1, 1, 1, 1, 2])
        numbers = data.integers(
            0, 2**16 if kind == writer.pixels else 8, (3, *shape[:-1], shape[-1] * step)
        )
        out, x, y = numbers.astype(writer.dtype)[..., ::step]
        aliased = kind in (writer.rows, writer.serial) and writer.chance(0.15)
        launches.append(
            (tuple(shape[:rank]) or (1,), out, out if aliased else x, y, writer.pick([0, 1, 2, 9]))
        )
    return Nest("\n".join(writer.lines) + "\n", launches)


def function_of(source, **names):
    name = f"<nest {hash(source)}>"
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    space = {"__name__": "generated", "np": np, **names}
    exec(compile(source, name, "exec"), space)
    return space["nest"]


def outcome(run, arguments, device="cpu"):
    """The output, or the type of the error. Views keep their strides, and their identities."""
    whole = tr.to(arguments[0].base.copy(), device)
    out, x, y = (whole[n, ..., :: whole.shape[-1] // arguments[0].shape[-1]] for n in range(3))
    try:
        with np.errstate(all="ignore"):
            run(out, out if arguments[1] is arguments[0] else x, y, arguments[3])
        tr.synchronize()
    except IndexError as error:
        return type(error)
    return tr.to(whole, "cpu").tolist()


def check(nest, device="cpu"):
    kernel, here = tr.kernel(function_of(nest.source, index=tr.index, private=tr.private)), []
    plain = function_of(nest.source, index=lambda: here[-1], private=np.empty)
    for extents, *arguments in nest.launches:

        def serial(*given, extents=extents):
            for position in np.ndindex(extents):
                here.append(position if position[1:] else position[0])
                plain(*given)

        found, expected = (
            outcome(kernel.over(extents), arguments, device),
            outcome(serial, arguments),
        )
        shown = f"over {extents}, {arguments[0].dtype}{arguments[0].shape}, r={arguments[3]}"
        assert found == expected, f"{shown}\n{nest.source}"


def scheduled_for_a_gpu(kernel, simd, typical, lanes, is_across=False):
    """So that a CPU can try the GPU's passes, one item at a time."""
    kernel = scheduling.interleave_private_memory(kernel, 1)
    kernel = simplify(
        kernel._replace(region=substituted(kernel.region, {kernel.linear_index: integer(0)}))
    )
    kernel = (
        gpu_scheduling._within_threads(scheduling.split_view_offsets(kernel), typical, 1)
        if kernel.indices
        else kernel
    )
    return kernel._replace(mapping=kernel.mapping._replace(width=1))


def check_seed(seed, monkeypatch, device="cpu"):
    """Some launches count as large, and some get a width or a form that is not the default.

    The device "cuda on cpu" runs on a CPU what a GPU's passes make.
    """
    if seed % 2:
        monkeypatch.setattr(specialisation, "_LARGE", 1)
    if device != "cpu":
        monkeypatch.setattr(gpu_scheduling, "_MANY_ITEMS", 1)
        if device == "cuda on cpu":
            monkeypatch.setattr(scheduling, "schedule", scheduled_for_a_gpu)
        return check(generate(seed), device.split()[-1])
    if lanes := (0, 0, 0, 1, 1, 4, 8, 16, 32)[seed % 9] * (seed < SERIAL):
        monkeypatch.setattr(widths, "default_width", lambda *_: lanes)
    if seed % 5 == 0:  # LLVM makes up for what this processor may lack.
        monkeypatch.setattr(entry, "simd_of", lambda target: Simd(512, True, seed % 10 == 0))
    return check(generate(seed))


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    for seed in range(first, first + count):
        try:
            with pytest.MonkeyPatch.context() as patch:
                check_seed(seed, patch, *sys.argv[3:])
        except Exception as error:
            print(f"seed {seed}: {type(error).__name__}: {error}", flush=True)
