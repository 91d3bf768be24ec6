"""Writes whole kernels: statements, control flow and helpers."""

import re
from contextlib import contextmanager
from random import Random
from typing import NamedTuple

from fuzz import kinds
from fuzz.expressions import DTYPES, Code, Expressions, View, cast
from fuzz.inputs import EDGE_INTEGERS
from fuzz.kinds import FLOATS, INTEGERS, KINDS, WIDE, promoted

HEADER = "import math\nimport numpy as np\nimport treadle as tr\n"
_SLOTS = 12


class Program(NamedTuple):
    """A module that defines `kernel`, and how to launch it."""

    seed: int
    source: str
    extent: tuple
    parameters: tuple


def generate(seed):
    return _Writer(Random(seed)).program(seed)


def indented(lines):
    return [f"    {line}" for line in lines]


class _Writer(Expressions):
    def __init__(self, random):
        super().__init__(random)
        self.budget = random.randint(3, 11)  # statements left to write
        self.helpers = []
        self.fixed = set()  # variables that steer a loop
        self.in_loop = False
        self.returns = None  # the kinds that the helper being written returns
        self.slots = {"int64": 0, "float64": 0}

    def program(self, seed):
        lines = [f"{self.own} = tr.index()", f"n = tr.extent(){'[1]' * (len(self.axes) - 1)}"]
        if self.chance(0.8 if self.risk else 0.5):
            lines += [f"if {self.declare('skip', 'bool', self.extent, 'zeros')}[{self.own}]:"]
            lines += ["    return"]
        lines += self.define(0)
        while self.budget > 0:
            lines += self.statement(0)
        lines += [self.record(variable) for variable in self.variables]
        kernel = [f"def kernel({', '.join(self.parameters)}):", *indented(lines)]
        source = "\n".join([HEADER, *self.helpers, *kernel, ""])
        return Program(seed, source, self.extent, tuple(self.parameters.values()))

    def depth(self):
        return self.pick(1, 1, 2, 2, 3)

    def variable(self, kind):
        self.variables.append(Code(self.name(kind), kind))
        return self.variables[-1]

    def record(self, code):
        """A statement that makes a number visible in the outputs."""
        kind = "float64" if code.kind in FLOATS else "int64"
        self.slots[kind] += 1
        code = cast(code, kind) if code.kind == "uint64" else code
        name = self.declare(f"seen_{kind}", kind, (_SLOTS, *self.extent), "zeros", "plain")
        symbol = "+=" if self.in_loop or self.slots[kind] > _SLOTS else "="
        return f"{name}[{self.slots[kind] % _SLOTS}, {self.own}] {symbol} {code}"

    @contextmanager
    def scope(self, in_loop=None):
        saved = self.variables, self.views, self.in_loop
        self.variables, self.views = list(self.variables), list(self.views)
        self.in_loop = self.in_loop if in_loop is None else in_loop
        yield
        self.variables, self.views, self.in_loop = saved

    def block(self, level, leaving=0.0):
        with self.scope():
            known = len(self.variables)
            lines = self.statement(level + 1)
            while self.budget > 0 and self.chance(0.5):
                lines += self.statement(level + 1)
            lines += [self.record(variable) for variable in self.variables[known:]]
            return indented(lines + ([self.leave()] if self.chance(leaving) else []))

    def statement(self, level):
        self.budget -= 1
        table = {self.define: 3, self.assign: 3 + 2 * level, self.store: 3, self.neighbours: 1.2}
        table |= {self.take_view: 1, self.join: 2.5, self.hashing: 0.4, self.refuse: 8 * self.risk}
        table |= {self.exit_early: 3 if self.in_loop else 0.5, self.swap: 0.4}
        if level < 3 and self.budget > 0:
            table |= {self.branch: 4, self.for_loop: 4, self.while_loop: 1.5, self.call: 1.2}
        return self.weighted(table)(level)

    def define(self, level):
        code = self.number(self.depth()) if self.chance(0.85) else self.literal(self.chance(0.3))
        return [f"{self.variable(code.kind)} = {code}"]

    def changeable(self):
        return [variable for variable in self.variables if variable not in self.fixed]

    def assign(self, level):
        if not self.changeable():
            return self.define(level)
        target = self.pick(*self.changeable())
        code = self.of_kind(target.kind, self.depth())
        if self.chance(0.3):
            code = Code(str(self.pick(1, 1, 2, 3, 256, 2**30, 2**62)), "int")
        elif self.chance(0.4):
            return [f"{target} = {code}"]
        symbol = self.pick(*"++-*", "+" if target.kind in FLOATS else "^")
        kind = (kinds.bitwise if symbol == "^" else promoted)(target.kind, code.kind)
        if kind == target.kind:
            return [f"{target} {symbol}= {code}"]
        return [f"{target} = {cast(Code(f'{target} {symbol} {code}', kind), target.kind)}"]

    def swap(self, level):
        pairs = [(a, b) for a in self.changeable() for b in self.changeable() if a < b]
        pairs = [(a, b) for a, b in pairs if a.kind == b.kind]
        if not pairs:
            return self.define(level)
        first, second = self.pick(*pairs)
        return [f"{first}, {second} = {second}, {self.pick(first, self.of_kind(first.kind, 1))}"]

    def join(self, level):
        """A variable that has different kinds on different paths, and some uses of it."""
        first, second = (
            self.literal(self.chance(0.5))
            if self.chance(0.25)
            else cast(Code(str(self.number(self.pick(0, 0, 1))), "mixed"), self.pick(*KINDS))
            if self.chance(0.3)
            else self.leaf(self.pick(KINDS, INTEGERS, WIDE, FLOATS))
            for _ in range(2)
        )
        test, view, item = self.opaque(), self.view(rank=1), self.name("item")
        loop, choose = f"for {item} in {view.text}[:{self.index(0)} % 4]:", self.pick("min", "max")
        summed = promoted(first.kind, view.kind)
        form, others = self.pick(
            (["{v} = {a} if {test} else {b}"], [second.kind]),
            (["{v} = {a}", "if {test}:", "    {v} = {b}"], [second.kind]),
            (["if {test}:", "    {v} = {a}", "else:", "    {v} = {b}"], [second.kind]),
            (["{v} = {choose}({a}, {b})"], [second.kind]),
            (["{v} = {a}", "{loop}", "    {v} = {choose}({v}, {item})"], [view.kind]),
            (["{v} = {a}", "{loop}", "    {v} += {item}"], [summed, promoted(summed, view.kind)]),
        )
        paths = list(dict.fromkeys([first.kind, *others]))
        name = self.name("_".join(paths))
        words = {"a": first, "b": second, "test": test, "loop": loop, "item": item}
        lines = [line.format(v=name, choose=choose, **words) for line in form]
        return lines + [self.probe(name, paths) for _ in range(self.pick(1, 2, 3))]

    def probe(self, name, paths):
        """A statement that shows the value of a joined variable, or of one operation on it."""
        other = self.literal(self.chance(0.3)) if self.chance(0.5) else self.leaf(KINDS)
        text = self.pick(
            *(name, name, f"(-{name})", f"abs({name})"),
            *(f"({name} {symbol} {other})" for symbol in ("+", "*", "<", "==")),
            *(f"({other} - {name})", f"({name} / 3)", f"({name} // 3)", f"({name} % 10)"),
        )
        real = any(kind in FLOATS for kind in (*paths, other.kind)) or "/ 3" in text
        if self.chance(0.15):
            return f"{self.own_element()} = {text}"
        if not real:
            return self.record(Code(f"np.int64({text})", "int64"))
        if self.chance(0.5):
            return self.record(Code(text, "float"))
        return self.record(
            Code(f"np.int64(int({text})) if abs({text}) < 2e19 else np.int64(0)", "int64")
        )

    def hashing(self, level):
        """A loop whose Python int outgrows 64 bits, but of which only low bits are used."""
        name, item, view = self.name("state"), self.name("item"), self.view(INTEGERS, 1)
        step = f"({name} {self.pick('^', '+')} int({item})) * {self.pick(31, 0x100000001B3)}"
        step = self.pick(step, f"({step}) & {2**64 - 1}", f"({step}) % 2**32")
        lines = [f"{name} = {self.huge(1)}", f"for {item} in {view.text}[:5]:"]
        return [*lines, f"    {name} = {step}", self.record(self.low_bits(Code(name, "int")))]

    def own_row(self):
        """An array that only this item touches, often under a second name."""
        known = [view for view in self.views if view.own]
        if known and self.chance(0.6):
            return self.pick(*known)
        kind = self.pick(*(view.kind for view in known)) if known else self.dtype()
        name = self.declare(f"rows_{kind}", kind, (*self.extent, self.pick(2, 5)))
        if self.chance(0.4):
            name = self.declare(f"same_{kind}", kind, self.parameters[name].shape, name, "alias")
        self.views.append(View(f"{name}[{self.own}]", kind, 1, True))
        return self.views[-1]

    def own_element(self):
        """An element that only this item touches, reached in one way throughout the program."""
        kind, (*outer, last), (*rows, width) = self.dtype(), self.axes, self.extent
        way = self.pick("plain", "plain", "mirrored", "negative", "spread", "shifted", "scattered")
        index, size = {
            "plain": (last, width),
            "mirrored": (f"n - 1 - {last}", width),
            "negative": (f"{last} - n", width),
            "spread": (f"2 * {last} + {self.pick(0, 1)}", 2 * width),
            "shifted": (f"{last} - 3", width + 3),
            "scattered": (f"order[{last}]", width),
        }[way]
        if way == "scattered":
            self.declare("order", self.pick("int32", "int64", "uint8"), (width,), "permutation")
        name = self.declare(f"{way}_{kind}", kind, (*rows, size))
        return Code(f"{name}[{', '.join([*outer, index])}]", kind)

    def store(self, level):
        if self.chance(0.5):
            target = again = self.own_element()
        else:
            row = self.own_row()
            target = Code(self.subscript(row, 1), row.kind)
            row = self.own_row()
            again = Code(self.subscript(row, 0), row.kind)
        real = self.chance(self.realism)
        if target.kind in INTEGERS:
            real = real and self.chance(0.5)
            code = self.finite(1, target.kind) if real else self.integer(self.depth())
            code = cast(code, target.kind) if code.kind == "int" and self.chance(0.7) else code
        else:
            code = self.number(self.depth())
        lines = [f"{target} {self.pick('=', '=', '=', '+=', '-=')} {code}"]
        if self.chance(0.3):
            lines.insert(0, f"{self.variable(again.kind)} = {again}")
        if self.chance(0.4):
            lines.append(f"{self.variable(again.kind)} = {again}")
        return lines

    def neighbours(self, level):
        """Loads of adjacent elements, which the compiler guards together and merges."""
        view = self.view()
        size = f"{view.text}.shape[{view.rank - 1}]"
        row = f"{self.position(f'len({view.text})', 0)}, " if view.rank > 1 else ""
        offsets = self.random.sample((-1, 0, 1, 2), self.pick(2, 2, 3))
        start = self.index(self.pick(0, 0, 1)) if self.chance(0.6) else cast(self.integer(1), "int")
        base = self.variable("int")
        loads = [f"{view.text}[{row}{base} + {offset}]" for offset in offsets]
        total = Code(" - ".join(loads), promoted(view.kind))
        low, high = (
            self.pick(-min(offsets), f"{-min(offsets)} - {size}"),
            f"{size} - {max(offsets)}",
        )
        if self.chance(0.5):
            test = f"{low} <= {base} {'<=' if self.risky() else '<'} {high}"
            return [f"{base} = {start}", f"if {test}:", f"    {self.record(total)}"]
        lines = [f"{base} = {start if self.risky() else f'{start} % max({size} - 1, 1) - 1'}"]
        if view.own and self.chance(0.6):
            first = self.variable(view.kind)
            lines += [f"{first} = {loads[0]}", f"{loads[1]} = {self.index(0)} % 100"]
            total = Code(" - ".join(loads[1:]), view.kind if len(loads) == 2 else total.kind)
        return [*lines, f"{self.variable(total.kind)} = {total}"]

    def slice_of(self, view, short=False):
        """The text of a 1-D view of `view`, which may be empty."""
        text = view.text
        if view.rank > 1:
            axis = self.pick(0, 0, 1)
            text += f"[{':, ' * axis}{self.position(f'{text}.shape[{axis}]', 0)}]"
        bounds = [self.pick("", "", 1, -2, 3, self.index(self.pick(0, 1))) for _ in range(2)]
        step = self.pick("", "", "", ":-1", ":2", ":-3", f":{self.index(0)} % 5 - 2 or 1")
        step = f":{self.index(0)}" if self.risky() else step
        text += f"[{bounds[0]}:{bounds[1]}{step}]" if self.chance(0.7) else ""
        return text + (self.pick("[:4]", "[-3:]") if short and not view.own else "")

    def take_view(self, level):
        view, name = self.own_row() if self.chance(0.4) else self.view(), self.name("view")
        text = self.slice_of(view)
        if self.chance(0.25):
            text = f"{text} if {self.condition(0)} else {self.slice_of(view)}"
        lines = [f"{name} = {text}"]
        if not self.risky():
            whole = f"{view.text}[{'0' if view.rank > 1 else '::-1'}]"
            lines += [f"if len({name}) == 0:", f"    {name} = {whole}"]
        self.views += [View(name, view.kind, 1, view.own)] * 2
        load = self.subscript(self.views[-1], 0)
        return [*lines, f"{self.variable(view.kind)} = {load}"]

    def leave(self):
        if self.in_loop and self.chance(0.8):
            return self.pick("break", "continue")
        return self.give_back()

    def give_back(self):
        return f"return {', '.join(str(self.of_kind(k, 1)) for k in self.returns or ())}".strip()

    def exit_early(self, level):
        return [f"if {self.condition(1)}:", f"    {self.leave()}"]

    def refuse(self, level):
        test = f"{self.condition(0)} and {self.condition(0)}"
        error = self.pick("ValueError", "IndexError", "OverflowError")
        return self.pick([f"assert not ({test})"], [f"if {test}:", f"    raise {error}('no')"])

    def branch(self, level):
        test = self.condition(self.pick(0, 1, 2)) if self.chance(0.9) else self.number(1)
        lines = [f"if {test}:", *self.block(level, 0.25)]
        if self.chance(0.2):
            lines += [f"elif {self.condition(1)}:", *self.block(level, 0.25)]
        return lines + (["else:", *self.block(level, 0.15)] if self.chance(0.45) else [])

    def range_text(self):
        form = self.pick("count", "count", "between", "from", "from", "edge")
        few = self.pick(self.pick(0, 1, 2, 3, 5), f"{self.integer(self.pick(0, 1))} % 5")
        if form == "count":
            return f"range({self.pick(few, few, f'{self.uniform()} // 2')})"
        step = self.pick(1, 1, 2, 3, -1, -1, -2, f"({self.index(0)} % 7 - 3 or 1)")
        step = f"({self.index(0)} % 5 - 2)" if self.risky() else step
        if form == "between":
            return f"range({self.index(1)} % 7 - 3, {self.index(0)} % 9 - 4, {step})"
        if form == "edge":  # The counter's next value may not fit where its last one does.
            top = self.pick(2**31, 2**31 - 2**20, 2**32, 2**63 - 1)
            step = self.pick(1, 3, 300, 2**30, 2**62)
            start = f"{top - min(3 * step, top) - 1} + {self.index(0)} % 4"
            if self.chance(0.5):
                return f"range({start}, {top}, {step})"
            return f"range(-({start}), {-top}, {-step})"
        start = self.index(self.pick(0, 1))
        start = f"({start} + {self.pick(*EDGE_INTEGERS)})" if self.chance(0.1) else start
        return f"range({start}, {start} + int({few}) * {step} + {self.pick(0, 0, 1)}, {step})"

    def iterable(self, nested=False):
        """Its text, and a function that declares the loop's variables and gives their pattern."""
        form = self.weighted(
            {"range": 6, "indices": 1.5, "array": 2.5, "tuple": 1}
            | ({} if nested else {"enumerate": 1.2, "zip": 1.2, "reversed": 0.8})
        )
        if form == "range":
            return self.range_text(), lambda: self.variable("int")
        if form == "indices":
            row = self.own_row()
            bounds = self.pick("len({})", "1, len({})", "len({}) - 1, -1, -1").format(row.text)
            return f"range({bounds})", lambda: self.variable("int")
        if form == "array":
            view = self.own_row() if self.chance(0.3) else self.view()
            return self.slice_of(view, short=True), lambda: self.variable(view.kind)
        if form == "tuple":
            kind = self.pick("int", "int", "float", *DTYPES)
            items = [str(self.of_kind(kind, self.pick(0, 1))) for _ in range(self.pick(1, 2, 3))]
            return f"({', '.join(items)},)", lambda: self.variable(kind)
        text, target = self.iterable(True)
        if form == "reversed":
            return f"reversed({text})", target
        if form == "enumerate":
            start = self.pick("", "", ", 1", f", {self.index(0)}")
            return f"enumerate({text}{start})", lambda: f"{self.variable('int')}, {target()}"
        other, second = self.iterable(True)
        return f"zip({text}, {other})", lambda: f"{target()}, {second()}"

    def otherwise(self, level):
        return ["else:", *self.block(level, 0.2)] if self.chance(0.2) else []

    def for_loop(self, level):
        text, target = self.iterable()
        with self.scope(in_loop=True):
            lines = [f"for {target()} in {text}:"]
            if self.chance(0.4):
                lines.append(f"    {self.record(self.variables[-1])}")
            lines += self.block(level, 0.05)
        return lines + self.otherwise(level)

    def while_loop(self, level):
        start = self.index(self.pick(0, 1))
        limit, test = f"{self.index(0)} % 6", self.condition(1)
        counter = self.variable("int")
        self.fixed.add(counter)
        first, proceed, step = self.pick(
            ("0", f"{counter} < {limit.split(' % ')[0]} % 6 and {counter} < 6", "+= 1"),
            (f"{start} % 9", f"{counter} > 0", f"-= {self.pick(1, 2, 3)}"),
            (f"{start} & 31", f"{counter}", self.pick(">>= 1", "//= 3", f"&= {counter} - 1")),
            (f"{start} % 7 + 1", f"{counter} < {self.pick(20, 2**31)}", "*= 37"),
            (f"{2**63 - 6} + {start} % 4", f"{counter} < {2**63 - 2}", f"+= {self.pick(1, 2)}"),
            (f"{2**31 - 3} + {start} % 4", f"{counter} <= {2**31 + 1}", f"+= {self.pick(1, 2)}"),
        )
        proceed = f"{proceed} and {test}" if self.chance(0.3) else proceed
        with self.scope(in_loop=True):
            body = self.block(level, 0.05)
        # A `continue` must not skip the step.
        late = self.chance(0.6) and not any(line.endswith("continue") for line in body)
        body.insert(len(body) if late else 0, f"    {counter} {step}")
        if self.chance(0.25):
            head = ["while True:", f"    if not ({proceed}):", "        break"]
            return [f"{counter} = {first}", *head, *body]
        return [f"{counter} = {first}", f"while {proceed}:", *body, *self.otherwise(level)]

    def call(self, level):
        """A helper and a call of it. It is passed whatever it mentions."""
        name, outer = self.name("helper"), self.returns
        results = [self.number(0).kind for _ in range(self.pick(1, 1, 2))]
        visible = [*self.axes, "n", *map(str, self.variables), *(v.text for v in self.views)]
        with self.scope(in_loop=False):
            self.returns = results
            lines = self.statement(level + 1) + self.statement(level + 1)
            lines.append(self.give_back())
        self.returns = outer
        mentioned = set(re.findall(r"\w+", "\n".join(lines)))
        passed = ", ".join(sorted(mentioned.intersection([*visible, *self.parameters])))
        self.helpers += [f"def {name}({passed}):", *indented(lines), ""]
        return [f"{', '.join(str(self.variable(kind)) for kind in results)} = {name}({passed})"]
