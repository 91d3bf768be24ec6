"""Writes kernels whose items share memory, yet whose result does not depend on their order.

Each is a few fragments with arrays of their own. An array is updated by one commutative operator,
or has an owner for each element, or overlaps another argument. `t` numbers the `n` items.
"""

import math
from random import Random
from typing import NamedTuple

from fuzz.inputs import LAYOUTS, Parameter
from fuzz.kinds import NARROW, WIDE
from fuzz.programs import HEADER, indented

INTEGERS = (*NARROW, *WIDE)
REALS = (*INTEGERS, "float16", "float32", "float32", "float64", "float64")
NUMBERS = (*REALS, "complex64", "complex128")


class Operator(NamedTuple):
    kinds: tuple
    spellings: tuple


def _in_place(symbol):
    return (f"{{a}} {symbol}= {{v}}",) * 2 + (
        f"{{a}} = {{a}} {symbol} {{v}}",
        f"{{a}} = {{v}} {symbol} {{a}}",
    )


def _extreme(name, better, worse):
    return (
        f"{{a}} = {name}({{a}}, {{v}})",
        f"{{a}} = {name}({{v}}, {{a}})",
        f"if {{v}} {better} {{a}}:\n    {{a}} = {{v}}",
        f"if {{a}} {worse} {{v}}:\n    {{a}} = {{v}}",
    )


# The name of each is also the fill of its operands, which `serial.py` keeps exact in any order.
OPERATORS = {
    "sum": Operator(NUMBERS, (*_in_place("+"), "{a} -= {v}", "{a} = {a} - {v}")),
    "product": Operator(NUMBERS, _in_place("*")),
    "and": Operator((*INTEGERS, "bool"), _in_place("&")),
    "or": Operator((*INTEGERS, "bool"), _in_place("|")),
    "xor": Operator((*INTEGERS, "bool"), _in_place("^")),
    "max": Operator(REALS, _extreme("max", ">", "<")),
    "min": Operator(REALS, _extreme("min", "<", ">")),
}
# Another type of operand that an element can take.
_OTHER = {"float64": "float32", "float32": "float64", "int64": "uint8", "complex128": "float64"}

# Race-free uses of `a`, with its shape. `v` has a number for each item, and `s` is 1, 2 or 4.
_OWNED = (
    ("n", "if 0 < t < n - 1 and t % 2 == s % 2:\n    {a}[t] = {a}[t - 1] + {a}[t + 1]"),
    ("n", "if t & 1:\n    {a}[t] += {a}[t - 1]"),
    ("2 * n + 1", "{a}[2 * t + 1] += {a}[2 * t] - {a}[2 * t + 2]"),
    ("3 * n", "{a}[3 * t + s % 3] += {v}[t]\n{a}[3 * t] -= {a}[3 * t + 2]"),
    ("2 * n", "{a}[t] += {a}[t + n]"),
    ("n", "{a}[n - 1 - t] += {v}[t]\n{v}[t] = {a}[-1 - t]"),
    ("n", "{a}[(t + s) % n] += {v}[t]\n{v}[t] = {a}[(t + s) % n]"),
    ("n", "if t < n // 2:\n    {a}[t], {a}[n - 1 - t] = {a}[n - 1 - t], {a}[t]"),
    ("n", "if t % (2 * s) == 0 and t + s < n:\n    {a}[t] += {a}[t + s]"),
    ("n", "if t < t ^ s < n:\n    {a}[t], {a}[t ^ s] = {a}[t] + {a}[t ^ s], {a}[t] - {a}[t ^ s]"),
    ("n", "if t > 0:\n    {a}[t] += {a}[0]"),
    ("2", "if t == 0:\n    {a}[0] = {a}[1] + {v}[t]"),
    ("2", "if t == n - 1:\n    {a}[1] += {v}[t]\n    {a}[0] = {a}[1]"),
    ("1", "if {v}[t] == 1:\n    {a}[0] = 1"),
    ("n, 4", "for k in range(1, 4):\n    {a}[t, k] += {a}[t, k - 1]"),
    ("4, n", "for k in range(1, s):\n    {a}[k, t] += {a}[k - 1][t]"),
    ("n, 3", "row = {a}[t]\nrow[s % 3] += {v}[t]\nrow[0] = row[1] + row[2]"),
    ("4 * n", "for k in range(1, s):\n    {a}[t * s + k] += {a}[t * s + k - 1]"),
    ("4 * n", "for k in range(t, len({a}), n):\n    {a}[k] += {v}[t]\n    {v}[t] = {a}[k]"),
    ("4 * n", "part = {a}[4 * t : 4 * t + 4]\npart[0] += part[3]\npart[1] = part[0]"),
)
_OWNED_IN_SQUARES = (
    "if 0 < i < w - 1 and 0 < j < w - 1 and (i + j) % 2 == s % 2:\n"
    "    {a}[i, j] = {a}[i - 1, j] + {a}[i + 1, j] + {a}[i, j - 1] + {a}[i, j + 1]",
    "if i < j:\n    {a}[i, j], {a}[j, i] = {a}[j, i], {a}[i, j]",
    "if i > s and j > s:\n    {a}[i, j] -= {a}[i, s] * {a}[s, j]",
    "if i > j:\n    {a}[i, j] += {a}[j, i]",
    "if j == 0:\n    for k in range(1, w):\n        {a}[i, k] += {a}[i, k - 1]",
)
_PERMUTED = (
    "p = {order}[t]\n{a}[p] += {v}[t]\n{b}[p] += {a}[p]",
    "p = {order}[t]\n{b}[t] = {a}[p]\n{a}[p] += {v}[t]",
    "{a}[{order}[t]] -= {v}[t]\n{b}[t] = {a}[{order}[t]]",
    "p = {order}[t]\nfor k in range(s):\n    {a}[p] += {v}[t]\n    {b}[p] -= {a}[p]",
    "p = {order}[t]\nif t % 3:\n    {a}[p] = {a}[p] + {a}[p] + {v}[t]\n    {b}[p] = {a}[p]",
    "{a}[{order}[t]] = {v}[t]",
)
# The length of a whole array, and two views of it that have `n` elements.
_OVERLAPS = (
    ("n", "[:]", "[:]"),
    ("n", "[:]", "[::-1]"),
    ("n + 1", "[1:]", "[:-1]"),
    ("n + 1", "[:-1]", "[1:]"),
    ("n + 9", "[9:]", "[:-9][::-1]"),
    ("2 * n", "[::2]", "[1::2]"),
    ("2 * n", "[::2]", "[:n]"),
)
_FROM_INPUT = (
    "{out}[t] = {x}[t] + {x}[t]",
    "{out}[t] += {x}[t]",
    "{out}[t] = {x}[n - 1 - t]",
    "{out}[t] = {x}[max(t - 1, 0)] + {x}[min(t + 1, n - 1)]",
    "{out}[t] -= {x}[0]",
    "{out}[{order}[t]] = {x}[t]",
    "{out}[t] = {x}[{order}[t]]",
    "{out}[t % 3 % n] += {x}[t]",
    "total = {x}[t]\nfor k in range(min(n, 3)):\n    total += {x}[k]\n{out}[t] = total",
)


class Program(NamedTuple):
    """A module that defines `kernel`, and how to launch it.

    A parameter whose fill is another's name is a view of that one, and its layout says which.
    """

    seed: int
    source: str
    extent: tuple
    parameters: tuple
    group: tuple | None


def generate(seed):
    return _Writer(Random(seed)).program(seed)


class _Writer:
    def __init__(self, random):
        self.random, self.parameters, self.helpers = random, [], []
        self.group = None
        if self.chance(0.2):
            self.group = (self.pick(4, 24, 32, 64, 256),)
            self.extent = (self.group[0] * self.pick(1, 3, 9),)
        elif self.chance(0.25):
            self.extent = (self.pick(5, 17, 33), self.pick(2, 17, 33))
            self.extent = self.extent[:1] * 2 if self.chance(0.6) else self.extent
        else:
            many = 20_011 if self.chance(0.1) else 2050  # enough for several threads
            self.extent = (self.pick(1, 2, 7, 33, 64, 100, 257, 1000, many),)
        self.n = math.prod(self.extent)
        self.square = self.extent == self.extent[:1] * 2

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        return self.random.choice(options)

    def program(self, seed):
        lines = ["t, n = tr.index(), tr.extent()"]
        if len(self.extent) > 1:
            lines = ["i, j = tr.index()", "h, w = tr.extent()", "t, n = i * w + j, h * w"]
        self.parameters.append(Parameter("s", "int", None, "step"))
        fragments = [self.update] * 5 + [self.owned, self.overlapping] * 2 + [self.permuted]
        chosen = [self.pick(*fragments) for _ in range(self.pick(1, 1, 2, 3))]
        for fragment in [self.in_shared_memory, *chosen[1:]] if self.group else chosen:
            lines += fragment()
        passed = [p.name for p in self.parameters if not p.name.startswith(("global", "whole"))]
        kernel = [f"def kernel({', '.join(passed)}):", *indented(lines)]
        source = "\n".join([HEADER, *self.helpers, *kernel, ""])
        return Program(seed, source, self.extent, tuple(self.parameters), self.group)

    def array(self, stem, kind, shape, fill, layout=None):
        if isinstance(shape, str):
            shape = eval(f"({shape},)", {"n": self.n})
        name = f"{stem}{len(self.parameters)}"
        self.parameters.append(Parameter(name, kind, shape, fill, layout or self.pick(*LAYOUTS)))
        return name

    def key(self, size, counter="0"):
        """An index below `size`, on which items collide."""
        if self.chance(0.3):
            kind = self.pick("uint8", "int32", "int64", "uint32")
            return f"{self.array('keys', kind, 'n', f'below {min(size, 256)}')}[t]"
        forms = ("0", "-1", f"s % {size}", f"{counter} % {size}", f"t % {size}", f"t * 7 % {size}")
        forms += (f"(t + {counter}) % {size}", f"t * {size} // n", f"min(t, {size - 1})")
        if size >= self.n + 3:
            forms = (
                "t",
                "t + 1",
                f"t + {counter}",
                "t // 2",
                "t >> 3",
                "n - t",
                *["i + j"] * self.square,
            )
        return self.pick(*forms)

    def operand(self, name, kind, row=()):
        """What one item contributes."""
        if name == "sum" and kind != "float16" and self.chance(0.25):
            return self.pick("1", "3", "s", "t % 3")
        kind = _OTHER.get(kind, kind) if self.chance(0.2) else kind
        return f"{self.array('values', kind, (self.n, *row), name)}[t]"

    def updates(self, name, kind, element, row=()):
        """One or two statements that update `element(counter)`, each in some control flow."""
        lines = []
        for _ in range(self.pick(1, 1, 2)):
            looped = self.chance(0.3)
            array, subscript = element("k" if looped else "0")
            value, spelling = self.operand(name, kind, row), self.pick(*OPERATORS[name].spellings)
            if self.chance(0.2):
                helper = f"update{len(self.helpers)}"
                body = spelling.format(a=f"a{subscript}", v="v").splitlines()
                keys = [p.name for p in self.parameters if f"{p.name}[" in subscript]
                scope = ["t", "n", "s", *"ij" * self.square, *"k" * looped, *keys]
                self.helpers += [f"def {helper}(a, v, {', '.join(scope)}):", *indented(body), ""]
                step = [f"{helper}({array}, {value}, {', '.join(scope)})"]
            else:
                step = spelling.format(a=array + subscript, v=value).splitlines()
            if self.chance(0.3):
                flags = self.array("flags", "bool", "n", "xor")
                step = [
                    f"if {self.pick('t % 3', 't > 4', 's > 1', f'{flags}[t]')}:",
                    *indented(step),
                ]
            if looped:
                step = [f"for k in range({self.pick(3, 's', 't % 4')}):", *indented(step)]
            lines += step
        return lines

    def operator(self):
        name = self.pick("sum", "sum", "sum", *OPERATORS)
        return name, self.pick(*OPERATORS[name].kinds)

    def update(self):
        name, kind = self.operator()
        size = self.pick(1, 3, 16, 200, self.n + 3)
        form = self.pick("line", "line", "line", "grid", "row", "field")
        if form == "field":
            array = self.array("records", f"uint8, {kind}, float32", (size,), name, "plain")
            ways = ("[{}]['f1']", "['f1'][{}]")
            return self.updates(
                name, kind, lambda k: (array, self.pick(*ways).format(self.key(size, k)))
            )
        array = self.array("shared", kind, (size,) if form == "line" else (size, 3), name)
        row = (3,) * (form == "row" and name not in ("min", "max"))

        def element(counter):
            column = "" if form == "line" or row else f", {self.key(3, counter)}"
            return array, f"[{self.key(size, counter)}{column}]"

        return self.updates(name, kind, element, row)

    def in_shared_memory(self):
        """Each group gathers in a tile, and then stores it or adds it to the others'."""
        (name, kind), size = self.operator(), self.pick(1, 3, 16, 40)
        start, groups = self.array("start", kind, (size,), name), self.n // self.group[0]
        each = f"for k in range(tr.local_index(), {size}, tr.group_size()):"
        lines = [f"tile = tr.shared({size}, {start}.dtype)", each, f"    tile[k] = {start}[k]"]
        updates = self.updates(name, kind, lambda k: ("tile", f"[{self.key(size, k)}]"))
        lines += ["tr.barrier()", *updates, "tr.barrier()", each]
        if self.chance(0.5):
            out = self.array("out", kind, (groups, size), name)
            return [*lines, f"    {out}[tr.group_index(), k] = tile[k]"]
        total, spelling = self.array("shared", kind, (size,), name), OPERATORS[name].spellings[0]
        return [*lines, "    " + spelling.format(a=f"{total}[k]", v="tile[k]")]

    def owned(self):
        kind = self.pick(*NUMBERS)
        if self.square and self.chance(0.15):
            a = self.array("paths", self.pick("int32", "float32"), self.extent, "distances")
            return [f"{a}[i, j] = min({a}[i, j], {a}[i, s] + {a}[s, j])"]
        shape, text = self.pick(*_OWNED)
        if self.square and self.chance(0.7):
            shape, text = self.extent, self.pick(*_OWNED_IN_SQUARES)
        a, v = self.array("own", kind, shape, "sum"), self.array("values", kind, "n", "sum")
        return text.format(a=a, v=v).splitlines()

    def order(self):
        return self.array("order", self.pick("int32", "int64", "uint32"), "n", "permutation")

    def permuted(self):
        kind = self.pick(*NUMBERS)
        a, b, v = (self.array(stem, kind, "n", "sum") for stem in ("first", "second", "values"))
        return self.pick(*_PERMUTED).format(a=a, b=b, v=v, order=self.order()).splitlines()

    def overlapping(self):
        """An "input" is read as it was before the launch, and an "echo" shows the item's store."""
        kind, stem = self.pick(*NUMBERS), self.pick("input", "input", "input", "global_input")
        (shape, *views), text = self.pick(*_OVERLAPS), self.pick(*_FROM_INPUT)
        if self.square and self.chance(0.6):
            shape, views = self.extent, ("[:]", self.pick(".T", "[::-1]", "[:]", "[:, ::-1].T"))
            text = "{out}[i, j] " + self.pick("= {x}[i, j]", "+= {x}[j, i]", "= {x}[i - 1, j]")
        elif self.chance(0.1):
            shape, views, stem = "n", ("[:]", "[:]"), "echo"
            text = "{out}[t] += {out}[t]\n{out}[t] += {x}[t]"
        whole = self.array("whole", kind, shape, "sum", "plain")
        out, x = (
            self.array(*each)
            for each in (("out", kind, None, whole, views[0]), (stem, kind, None, whole, views[1]))
        )
        return text.format(out=out, x=x, order="{order}" in text and self.order()).splitlines()
