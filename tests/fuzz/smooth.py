"""Generates functions of floats that are smooth in pieces, for `gradients.py` to differentiate."""

import ast
import re
from random import Random
from typing import NamedTuple

from fuzz import calls, forms
from fuzz.programs import HEADER, indented


class Program(NamedTuple):
    """A module that defines `f`: for one item if it has a vector `size`, or else for the host."""

    seed: int
    source: str
    size: int
    order: int = 1
    extent: tuple = ()
    parameters: tuple = ()


class _Writer:
    def __init__(self, random, grammars, variables, functions):
        self.random, self.variables, self.functions = random, variables, functions
        self.grammars, self.forms = grammars, {}
        for grammar in (forms.NUMBERS, forms.CONTROL, *grammars):
            for symbol, text in grammar.items():
                self.forms.setdefault(symbol, []).extend(map(str.strip, text.split("¦")))
        self.counters, self.names, self.budget, self.result = [], 0, 0, "x"

    def expand(self, form, depth):
        chosen = {}

        def one(match):
            symbol = match[1].rstrip("12")
            if symbol == match[1] or match[1] not in chosen:
                chosen[match[1]] = self.symbol(symbol, depth, chosen.get("new1"))
            return chosen[match[1]]

        return re.sub(r"\{([^{}]+)\}", one, form)

    def symbol(self, symbol, depth, counter):
        if symbol in ("block", "loop"):
            return ";".join(indented(self.block([counter] * (symbol == "loop"))))
        if symbol == "iteration":
            return ";".join(indented(self.expand(self.forms[symbol][0], depth).split(";")))
        if symbol == "new":
            self.names += 1
            return f"i{self.names}"
        if symbol == "counter":
            return self.random.choice(self.counters or self.forms["count"][:1])
        if symbol == "helper":
            return self.helper()
        if symbol in forms.FUNCTIONS:
            decorator, grammar, form = forms.FUNCTIONS[symbol]
            lines = _Writer(self.random, [grammar], {}, []).expand(form, 2).split(";")
            return self.define(symbol, decorator, lines)
        if symbol in ("e", "V", "M"):
            depth -= 1
            symbol += "0" * (depth < 0 or self.random.random() < 0.3)
        return self.expand(self.random.choice(self.forms[symbol]), depth)

    def define(self, kind, decorator, lines):
        name = f"{kind}_{len(self.functions)}"
        self.functions.append("\n".join([decorator, f"def {name}{lines[0]}", *indented(lines[1:])]))
        return name

    def helper(self):
        """It is passed whatever it mentions, and may change that."""
        inner = _Writer(self.random, self.grammars, self.variables, self.functions)
        inner.budget, self.budget = min(self.budget, 2), self.budget - 1
        inner.result = "{e}" if "V0" in self.forms and "M0" not in self.forms else "np.sin({V})"
        lines = [*inner.block([]), inner.expand(f"return {inner.result}", 1)]
        given = (
            [*self.variables, "n", "m"]
            if inner.result == "{e}"
            else [*self.variables, "w", "k", "steps"]
        )
        passed = f"({', '.join(_mentioned(given, lines))})"
        return self.define("helper", "", [f"{passed}:", *lines]) + passed

    def block(self, counters):
        self.counters += counters
        lines, chance = [], self.random.random
        while not lines or (self.budget > 0 and chance() < 0.6):
            lines += self.statement()
            if chance() < 0.15:
                ways = ["break", "continue"] * 2 * bool(self.counters) + [f"return {self.result}"]
                leave = f"if {{test}}:;    {self.random.choice(ways)}"
                lines += self.expand(leave, 1).split(";")
        del self.counters[len(self.counters) - len(counters) :]
        return lines

    def statement(self):
        self.budget -= 1
        is_compound = self.budget > 0 and self.random.random() < 0.4 and len(self.counters) < 2
        return self.symbol("compound" if is_compound else "simple", 2, None).split(";")

    def source(self, parameters, statements):
        self.budget, self.result, lines = statements, "RESULT", []
        while self.budget > 0:
            lines += self.statement()
        used = _mentioned(self.variables, lines)
        first = [f"{name} = {self.variables[name][0]}" for name in used if self.variables[name][0]]
        shares = [self.variables[name][1] for name in used if self.random.random() < 0.9]
        body = "\n".join(indented([*first, *lines, "return RESULT"]))
        main = f"def f({parameters}):\n" + body.replace("RESULT", " + ".join(shares) or "0.0")
        library = map(forms.LIBRARY.get, _mentioned(forms.LIBRARY, [*self.functions, main]))
        return "\n".join([HEADER, *library, *self.functions, main, ""])


def _mentioned(names, lines):
    words = set(re.findall(r"\w+", " ".join(lines)))
    return [name for name in names if name in words]


class items:
    """Functions of two floats, a vector, an int that is each item's own, and one for all."""

    @staticmethod
    def generate(seed):
        random = Random(seed)
        grammars = [forms.ITEM, *random.sample(forms.ITEM_TOPICS, random.choice((1, 1, 2)))]
        source = _Writer(random, grammars, forms.ITEM_VARIABLES, []).source(
            "x, y, v, n, m", random.randint(2, 6)
        )
        return Program(seed, source, random.choice((3, 3, 3, 4, 20)))


class hosts:
    """Functions of arrays. `w` has the length of `x` or 1, and `k` holds indices with repeats."""

    @staticmethod
    def generate(seed):
        random = Random(seed)
        topics = random.sample(forms.HOST_TOPICS, random.choice((1, 1, 2)))
        writer = _Writer(random, [forms.HOST, *topics], forms.HOST_VARIABLES, [])
        return Program(seed, writer.source("x, y, A, B, w, c, k, steps", random.randint(1, 4)), 0)


class curvatures:
    """Functions of the gradients of those others."""

    @staticmethod
    def generate(seed):
        program = (items, hosts)[seed % 2].generate(seed)
        source = program.source.replace("def f(", "def inner(")
        return program._replace(source=source + forms.OF_GRADIENTS[seed % 2], order=2)


class numpy_calls:
    """One of the calls in `calls.py`, and two of them once each has had its turn."""

    @staticmethod
    def generate(seed):
        every, lines = calls.calls_for("cpu"), []
        for call in [every[seed]] if seed < len(every) else Random(seed).sample(every, 2):
            if isinstance(ast.parse(call).body[0], ast.Expr):
                lines.append(f"total += weight({call})")
            else:
                lines.append(call)
            lines += [f"total += weight({name})" for name in _mentioned("xABFST", [call])[:1]]
        first = [f"{name} = {forms.OPERANDS[name]}" for name in _mentioned(forms.OPERANDS, lines)]
        body = indented([*first, "total = 0.0", *lines, "return total"])
        main = ["def f(x, y, A, B, w, c, k, steps):", *body, ""]
        return Program(seed, "\n".join([calls.IMPORTS, HEADER, forms.WEIGHT, *main]), 0)
