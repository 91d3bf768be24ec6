"""Writes random expressions, each with the kind that it has."""

import math
from typing import NamedTuple

from fuzz import kinds
from fuzz.inputs import EDGE_INTEGERS, FINITE_FLOATS, LAYOUTS, Parameter
from fuzz.kinds import FLOATS, INTEGERS, LEAST, MASK, WIDE, fits, promoted

DTYPES = tuple(kind for kind in kinds.KINDS if kind not in ("int", "float"))
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


class Code(NamedTuple):
    text: str
    kind: str

    def __str__(self):
        return self.text


class View(NamedTuple):
    """An array in scope. Only an item's own arrays may be written, so that no items conflict."""

    text: str
    kind: str
    rank: int
    own: bool = False


def cast(code, kind):
    """A `code` of the kind "mixed" has different kinds on different paths."""
    if code.kind == kind:
        return code
    return Code(f"{'' if kind in ('bool', 'int', 'float') else 'np.'}{kind}({code})", kind)


class Expressions:
    """The state of one program being written, and the expressions that it allows."""

    def __init__(self, random):
        self.random = random
        width = random.choice((1, 3, 7, 17, 19, 33, 35, 37, 41, 49, 64, 67, 71))
        self.extent = (width,) if self.chance(0.7) else (random.randint(1, 3), min(width, 37))
        self.axes = ("i", "j")[-len(self.extent) :] if len(self.extent) > 1 else ("i",)
        self.own = ", ".join(self.axes)
        self.risk = random.choice((0, 0, 0.03, 0.15))  # of leaving out what prevents an exception
        self.realism = random.choice((0, 0.1, 0.3, 0.6))  # the share of floats
        self.indexing = random.choice((0.15, 0.4, 0.8))  # the share of index arithmetic
        self.parameters = {}
        self.variables = []
        self.views = []
        self.serial = 0

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        return self.random.choice(options)

    def weighted(self, table):
        return self.random.choices(list(table), list(table.values()))[0]

    def risky(self):
        return self.chance(self.risk)

    def name(self, stem):
        self.serial += 1
        return f"{stem}_{self.serial}"

    def declare(self, name, kind, shape, fill=None, layout=None):
        if name not in self.parameters:
            fill = fill or self.pick("small", "mixed", "mixed", "edges")
            self.parameters[name] = Parameter(
                name, kind, shape, fill, layout or self.pick(*LAYOUTS)
            )
        return name

    def dtype(self, among=DTYPES):
        return self.pick(*(kind for kind in among if kind in DTYPES))

    def element(self, among=DTYPES):
        """This item's element of an input: a number of which the compiler knows only the kind."""
        kind = self.dtype(among)
        return Code(f"{self.declare(f'each_{kind}', kind, self.extent)}[{self.own}]", kind)

    def uniform(self):
        """A small number that all items share."""
        return Code(self.declare(self.pick("p", "q"), "int", None, "small"), "int")

    def view(self, among=DTYPES, rank=None):
        """An array to read: one in scope, or an input about as long as the range."""
        known = [v for v in self.views if v.kind in among and rank in (None, v.rank)]
        if known and self.chance(0.7):
            return self.pick(*known)
        kind, rank = self.dtype(among), rank or self.pick(1, 1, 2)
        length = max(self.extent) + self.pick(0, 1, 2, 5)
        shape = (length,) if rank == 1 else self.pick((length, 4), (3, length), (length, length))
        name = self.declare(f"{'line' if rank == 1 else 'grid'}_{kind}", kind, shape)
        self.views.append(View(name, kind, rank))
        return self.views[-1]

    def literal(self, real=False):
        if real:
            value = self.pick(*FINITE_FLOATS, *FINITE_FLOATS[:13], "math.inf", "math.nan")
            return Code(f"({value})" if str(value)[0] == "-" else str(value), "float")
        value = self.pick(*EDGE_INTEGERS) if self.chance(0.3) else self.random.randint(-4, 12)
        return Code(f"({value})" if value < 0 else str(value), "int")

    def leaf(self, among):
        known = [variable for variable in self.variables if variable.kind in among]
        if known and self.chance(0.65):
            return self.pick(*known, *known[-2:])
        if self.chance(0.3):
            kind = self.pick(among[0], *among)
            return Code(self.declare(f"given_{kind}", kind, None), kind)
        return self.element(among)

    def number(self, depth):
        if self.chance(0.07):
            return self.condition(depth - 1)
        return self.real(depth) if self.chance(self.realism) else self.integer(depth)

    def of_kind(self, kind, depth):
        if kind == "bool":
            return self.condition(depth)
        return cast(self.real(depth) if kind in FLOATS else self.integer(depth), kind)

    def index(self, depth):
        """A Python int of the sort that range analysis and lane analysis can follow."""
        if depth <= 0:
            known = [variable.text for variable in self.variables if variable.kind == "int"]
            if known and self.chance(0.45):
                return Code(self.pick(*known, known[-1]), "int")
            if self.chance(0.15):
                return cast(self.element(("int8", "uint8", "int16", "uint16", "int32")), "int")
            return self.uniform() if self.chance(0.2) else Code(self.pick(*self.axes), "int")
        a, small = self.index(depth - 1), self.random.randint(1, 9)
        form = self.pick(
            *("({a} + {small})", "({a} - {small})", "({a} + {b})", "({a} - {b})", "({n} - {a})"),
            *("({a} * {small})", "({a} * {b})", "({a} * {c})", "({a} + {c})", "({c} - {a})"),
            *("({a} // {small})", "({a} % {small})", "({a} // -{small})", "({a} % -{small})"),
            *("({a} % {n})", "({a} & {c})", "({a} | {c})", "({a} ^ {b})", "({a} & {b})"),
            *("({a} >> {small})", "({a} << {shift})", "(-{a})", "(~{a})", "abs({a})"),
            *("min({a}, {b})", "max({a}, {b})", "min({a}, {c})", "max({a}, {c})"),
            *("({a} // ({b} or {small}))", "({a} % ({b} or -{small}))", "({a} >> ({b} & 63))"),
            *("int(np.{dtype}({a}))", "int({a} * {scale})", "({a} if {test} else {b})"),
        )
        text = form.format(
            a=a,
            small=small,
            b="{b}" in form and self.index(self.pick(0, depth - 1)),
            c=self.literal(),
            n=self.pick("n", "n", "(n + 1)"),
            shift=self.pick(1, 2, 8, 24, 25, 26, 30, 31, 32, 57, 62, 63),
            dtype=self.dtype(INTEGERS),
            scale=self.pick(0.5, -0.75, 1.5, 1e8, "np.float32(0.3)"),
            test="{test}" in form and self.condition(0),
        )
        return Code(text, "int")

    def position(self, size, depth):
        """A subscript for an axis of `size` elements, which is in bounds unless it is risky."""
        if self.risky():
            return str(self.index(self.pick(0, 1)) if self.chance(0.8) else self.integer(depth))
        index = self.index(self.pick(0, 0, 1)) if self.chance(0.6) else self.integer(depth)
        if index.kind != "int" or self.chance(0.4):
            return f"{index} % {size}"
        return self.pick(
            f"{index} % {size} - {size}",
            f"min(max({index}, 0), {size} - 1)",
            f"max(min({index}, {size} - 1), -{size})",
            self.pick("0", "-1", f"{size} - 1"),
        )

    def subscript(self, view, depth):
        parts = []
        for axis in range(view.rank):
            parameter, name = self.parameters.get(view.text), self.pick(*self.axes)
            spare = parameter.shape[axis] - max(self.extent) if parameter else -1
            if spare >= 0 and self.chance(0.5):
                offset = self.random.randint(-1, spare + self.risky())
                parts.append(self.pick(f"{name} + {offset}", f"{name} + {offset}", f"-1 - {name}"))
            else:
                size = f"{view.text}.shape[{axis}]" if axis else f"len({view.text})"
                parts.append(self.position(size, depth))
        return f"{view.text}[{('][' if self.chance(0.2) else ', ').join(parts)}]"

    def load(self, among, depth):
        view = self.view(among)
        if view.rank == 1 and self.chance(0.25):
            index, other = self.index(self.pick(0, 1)), self.leaf((view.kind,))
            size = f"len({view.text})"
            test = self.pick(f"0 <= {index} < {size}", f"-{size} <= {index} < {size}")
            test = test.replace(" < len", " <= len") if self.risky() else test
            return Code(f"({view.text}[{index}] if {test} else {other})", view.kind)
        return Code(self.subscript(view, depth - 1), view.kind)

    def operands(self, left, other):
        """`left` and a second operand, in either order. Two literals never meet."""
        right = self.literal(left.kind in FLOATS and self.chance(0.7))
        if left.kind in WIDE and not (self.risky() or fits(left.kind, int(right.text.strip("()")))):
            right = Code(str(LEAST[left.kind] + MASK[left.kind] - self.pick(0, 1, 7)), "int")
        if left.kind == "uint64" and self.chance(0.2):
            right = Code(self.pick("0x9E3779B97F4A7C15", "0xFFFFFFFFFFFFFFFF"), "int")
        right = right if self.chance(0.35) else other()
        return (left, right) if self.chance(0.7) else (right, left)

    def divisor(self, depth):
        if self.chance(0.4):
            return Code(str(self.pick(1, 2, 3, 7, 8, 10, "(-1)", "(-4)", 2**31 + 1)), "int")
        code = self.integer(depth)
        if self.risky():
            return code
        return Code(f"({code} | 1)", promoted(code.kind))

    def count(self, depth):
        if self.chance(0.5):
            return Code(str(self.pick(0, 1, 3, 8, 16, 31, 32, 33, 63, 64, 70)), "int")
        code = self.integer(depth)
        if self.risky():
            return code
        return Code(f"({code} & {self.pick(7, 31, 63, 127)})", promoted(code.kind))

    def finite(self, depth, kind="int"):
        """A float that converts to an integer of a kind, unless it is risky."""
        code = self.real(depth)
        if self.risky():
            return code
        if kind != "int":
            low, high = LEAST[kind] - 0.5, (LEAST[kind] + MASK[kind] + 1) * (1 - 2**-20)
            return cast(Code(f"min({high}, max({low}, {code}))", "mixed"), code.kind)
        limit = self.pick(9.5, 300.0, 2.0**31, 3e9, 2.0**62, 2.0**63, 1e30)
        if self.chance(0.6):  # With the limits first, a NaN loses.
            clamped = Code(f"min({limit}, max({-limit}, {code}))", "mixed")
            return cast(clamped, code.kind)
        leaf = self.leaf(FLOATS)
        test = self.pick(f"math.isfinite({leaf})", f"abs({leaf}) <= {limit}")
        return Code(f"({leaf} if {test} else {cast(Code('2.5', 'float'), leaf.kind)})", leaf.kind)

    def shared_form(self, form, make, among, depth):
        """The forms that integers and floats both have."""
        if form == "load":
            return self.load(among, depth)
        first = make(depth - 1)
        if form == "unary":
            return Code(self.pick("(-{})", "abs({})", "(+{})").format(first), promoted(first.kind))
        if form == "choice":
            second = self.of_kind(first.kind, depth - 1)
            if self.chance(0.3):
                return Code(f"({first} {self.pick('and', 'or')} {second})", first.kind)
            return Code(f"({first} if {self.condition(depth - 1)} else {second})", first.kind)
        other = self.number if among is FLOATS else make
        left, right = self.operands(first, lambda: other(depth - 1))
        if form == "extreme":
            text, same = f"{self.pick('min', 'max')}({left}, {right})", left.kind == right.kind
            return cast(Code(text, left.kind if same else "mixed"), promoted(left.kind, right.kind))
        return Code(f"({left} {self.pick(*'+-*')} {right})", promoted(left.kind, right.kind))

    def huge(self, depth, symbols="+-**"):
        """A Python int that is likely to outgrow 64 bits."""
        if depth <= 0:
            return cast(self.leaf(INTEGERS), "int")
        left = self.huge(depth - 1, symbols)
        if self.chance(0.25):
            return Code(
                self.pick("({} << 13)", "({} << 40)", "({} ** 3)", "(-{})").format(left), "int"
            )
        constant = self.pick(*EDGE_INTEGERS[-9:], 0x9E3779B97F4A7C15, 6364136223846793005, 10**25)
        right = constant if self.chance(0.4) else self.huge(depth - 1, symbols)
        return Code(f"({left} {self.pick(*symbols)} {right})", "int")

    def low_bits(self, code):
        if self.chance(0.3):
            return cast(code, self.dtype(INTEGERS))
        bits = self.pick(8, 31, 32, 48, 63, 64)
        text = self.pick(f"({code} & {2**bits - 1:#x})", f"({code} % 2**{bits})")
        return Code(f"({text} {self.pick('>> 33', '% 1000003')})" if bits == 64 else text, "int")

    def integer(self, depth):
        if self.chance(self.indexing):
            return self.index(depth)
        if depth <= 0:
            return self.leaf(INTEGERS)
        form = self.weighted(
            {"arithmetic": 5, "load": 4, "unary": 1, "choice": 1.5, "extreme": 1.5, "bits": 2}
            | {"divide": 2, "shift": 2, "power": 0.5, "cast": 2, "round": 5 * self.realism}
            | {"hash": 1.5}
        )
        if form == "hash":
            return self.low_bits(self.huge(depth, "+-**^|&"))
        if form == "bits":
            left, right = self.operands(self.integer(depth - 1), lambda: self.integer(depth - 1))
            text = f"({left} {self.pick('&', '|', '^')} {right})"
            return Code(f"(~{text})" if self.chance(0.1) else text, promoted(left.kind, right.kind))
        if form in ("divide", "shift"):
            left = self.integer(depth - 1)
            right = self.divisor(depth - 1) if form == "divide" else self.count(depth - 1)
            symbol = self.pick("//", "%") if form == "divide" else self.pick("<<", ">>")
            return Code(f"({left} {symbol} {right})", promoted(left.kind, right.kind))
        if form == "power":
            left, right = self.integer(depth - 1), self.element(INTEGERS)
            if not self.risky():
                text = self.pick(f"({right} & 7)", None)
                right = Code(text, right.kind) if text else Code(self.pick(*"01235"), "int")
            return Code(f"({left} ** {right})", promoted(left.kind, right.kind))
        if form == "cast":
            source = self.condition(depth - 1) if self.chance(0.2) else self.integer(depth - 1)
            return cast(source, self.pick(*INTEGERS))
        if form == "round":
            if self.chance(0.4):
                kind = self.pick(*INTEGERS)
                return cast(self.finite(depth - 1, kind), kind)
            function = self.pick("int", "round", "math.floor", "math.ceil", "math.trunc")
            return Code(f"{function}({self.finite(depth - 1)})", "int")
        return self.shared_form(form, self.integer, INTEGERS, depth)

    def real(self, depth):
        if depth <= 0:
            return self.leaf(FLOATS)
        form = self.weighted(
            {"arithmetic": 6, "load": 3, "unary": 1, "choice": 1.5, "extreme": 2}
            | {"divide": 2, "ratio": 1, "cast": 2, "function": 1, "huge": 0.5}
        )
        if form == "huge":
            text = self.pick("float({})", "(1 / ({} or 1))", "(0.3 * {})", "({} / 7)")
            return Code(
                text.replace("({} or 1)", "(abs({}) + 1)").format(self.huge(depth)), "float"
            )
        if form == "divide":
            left, right = self.operands(self.real(depth - 1), lambda: self.number(depth - 1))
            symbol = self.pick("/", "/", "/", "//", "%")
            return Code(f"({left} {symbol} {right})", promoted(left.kind, right.kind))
        if form == "ratio":
            left, right = self.integer(depth - 1), self.divisor(depth - 1)
            return Code(f"({left} / {right})", kinds.divided(left.kind, right.kind))
        if form == "cast":
            return cast(self.number(depth - 1), self.pick(*FLOATS))
        if form == "function":
            code = self.real(depth - 1)
            text = self.pick("math.sqrt({})", "math.fabs({})", "({} ** 2)").format(code)
            weakens = text.startswith("math.") and code.kind != "float32"
            return Code(text, "float" if weakens else code.kind)
        return self.shared_form(form, self.real, FLOATS, depth)

    def opaque(self):
        """A condition that cannot be settled at compile time."""
        if self.chance(0.3):
            return Code(f"({self.uniform()} > {self.pick(0, 2, 4)})", "bool")
        return self.element(("bool",))

    def condition(self, depth):
        form = self.weighted(
            {"compare": 5, "position": 3, "opaque": 2, "leaf": 0.5, "class": 2 * self.realism}
            | ({"logic": 4, "not": 1, "chain": 1, "truth": 0.5} if depth > 0 else {})
        )
        symbol = self.pick(*COMPARISONS)
        if form == "opaque":
            return self.opaque()
        if form == "leaf":
            return self.leaf(("bool",))
        if form == "compare":
            first = self.real(depth) if self.chance(self.realism) else self.integer(depth)
            left, right = self.operands(first, lambda: self.number(depth - 1))
            text = f"({left} {symbol} {right})"
        elif form == "position":
            middle = self.random.randint(0, math.prod(self.extent[-1:]))
            bound = self.pick(middle, self.pick(0, 1, -1), "n - 1", "n - 2", self.index(0))
            text = f"({self.index(self.pick(0, 0, 1))} {symbol} {bound})"
        elif form == "class":
            text = f"math.{self.pick('isnan', 'isinf', 'isfinite')}({self.real(depth)})"
        elif form == "logic":
            word = self.pick("and", "and", "or", "or", "&", "|", "^", "==")
            text = f"({self.condition(depth - 1)} {word} {self.condition(depth - 1)})"
        elif form == "not":
            text = self.pick("(not {})", "(not {})", "(~{})").format(self.condition(depth - 1))
        elif form == "chain":
            low, middle, high = self.literal(), self.number(depth), self.number(depth - 1)
            text = f"({low} {self.pick('<', '<=')} {middle} {symbol} {high})"
        else:
            text = self.pick("bool({})", "(not {})").format(self.number(depth))
        return Code(text, "bool")
