"""Seeded random formulas against NumPy, and their gradients against finite differences.

`FORMULA_SEEDS=100:300` tries others.
"""

import os
import random
import re

import numpy as np
import pytest

SEEDS = range(*map(int, os.environ.get("FORMULA_SEEDS", "0:5").split(":")))
LETTERS = "ijklm"
REDUCERS = {"sum": np.sum, "max": np.max, "min": np.min, "prod": np.prod}


def in_random_layout(rng, shape):
    values = np.random.default_rng(rng.getrandbits(32)).uniform(-1, 1, shape)
    layouts = [values, values, np.asfortranarray(values), np.repeat(values, 2, -1)[..., ::-2]]
    return rng.choice(layouts)


class Generator:
    """Writes a formula, and a function of its arguments in which each index is an axis."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.sizes, room = {}, 200_000
        for letter in rng.sample(LETTERS, len(LETTERS)):
            size = rng.choice([n for n in (1, 2, 3, 7, 19, 33, 67, 130) if n <= room])
            self.sizes[letter], room = size, room // size
        self.arguments, self.lines = {}, []

    def grid(self, letter):
        shape = [-1 if other == letter else 1 for other in LETTERS]
        return np.arange(self.sizes[letter]).reshape(shape)

    def argument(self, value):
        name = f"a{len(self.arguments)}"
        self.arguments[name] = value
        return name

    def subscript(self, letter, others):
        """Its text, its values, where they count, and the size of its axis."""
        rng, at, size = self.rng, self.grid(letter), self.sizes[letter]
        other = rng.choice(others)
        match rng.choice(
            ["plain"] * 7 + ["sum", "stride", "back", "half", "edge", "edge", "gather"]
        ):
            case "sum":
                at = at + self.grid(other)
                return f"{letter}+{other}", at, True, at.max() + 1
            case "stride":
                return f"2*{letter}+1", 2 * at + 1, True, 2 * size
            case "back":
                return f"{size - 1}-{letter}", size - 1 - at, True, size
            case "half":
                return f"{letter}//2", at // 2, True, (size + 1) // 2
            case "edge":
                boundary, moved = rng.choice(["wrap", "clamp", "pad"]), at + self.grid(other) - 2
                inside = boundary != "pad" or (moved >= 0) & (moved < size)
                at = moved % size if boundary == "wrap" else moved.clip(0, size - 1)
                return f"{boundary}({letter}+{other}-2)", at, inside, size
            case "gather":
                table = np.array([rng.randrange(-5, 5) for _ in range(size)], np.int32)
                return f"{self.argument(table)}[{letter}]", table[at], True, 5
        return letter, at, True, size

    def place(self, letters, visible):
        texts, at, insides, shape = zip(*(self.subscript(n, visible) for n in letters))
        name, inside = self.argument(in_random_layout(self.rng, shape)), True
        for condition in insides:
            inside = inside & condition
        return name, f"{name}[{','.join(texts)}]", at, inside

    def element(self, letters, visible):
        name, text, at, inside = self.place(letters, visible)
        return text, lambda given: np.where(inside, given[name][at], 0)

    def factor(self, visible, depth):
        rng = self.rng
        unused = [letter for letter in LETTERS if letter not in visible]
        form = rng.choice(["element"] * 5 + ["number", "sin", "+", "if", "reduce"] * (depth > 0))
        if form == "number":
            name = self.argument(rng.uniform(1, 2))
            return name, lambda given: given[name]
        if form == "reduce" and unused:
            return self.reducer(visible, rng.sample(unused, 1), depth - 1)
        if form in ("element", "reduce"):
            return self.element(rng.sample(visible, rng.randint(1, min(len(visible), 2))), visible)
        (a, first), (b, second) = (self.factor(visible, depth - 1) for _ in range(2))
        if form == "sin":
            return f"sin({a} * {b})", lambda given: np.sin(first(given) * second(given))
        if form == "+":
            return f"({a} - {b})", lambda given: first(given) - second(given)
        letter = rng.choice(visible)
        if rng.random() < 0.3:  # Both sides need the same local variable.
            name, odd = f"t{len(self.lines)}", self.grid(letter) % 2 == 1
            self.lines.append(f"{name} = {a}")
            text = f"({name} * {b} if {letter} % 2 else -{name})"
            return text, lambda given: first(given) * np.where(odd, second(given), -1)
        even = self.grid(letter) % 2 == 0
        text = f"({a} if {letter} % 2 == 0 else {b})"
        return text, lambda given: np.where(even, first(given), second(given))

    def product(self, visible, needed, depth):
        rng = self.rng
        factors = [self.factor(visible, depth) for _ in range(rng.randint(0, 2))]
        for letter in needed:
            pair = [letter, *rng.sample(visible, rng.randint(0, 1))]
            factors.append(self.element(rng.sample(pair, len(pair)), visible))
        if len(needed) == 1 and rng.random() < 0.6:
            factors = factors[:1] * (rng.random() < 0.3)
            factors += [self.element(rng.sample([n, *needed], 2), visible) for n in visible[:2]]

        def evaluate(given):
            total = 1.0
            for _, function in factors:
                total = total * function(given)
            return total

        return " * ".join(text for text, _ in factors), evaluate

    def over(self, function, letters, body):
        axes = tuple(map(LETTERS.index, letters))
        shape = [self.sizes[n] if n in letters else 1 for n in LETTERS]
        return lambda given: function(body(given) + np.zeros(shape), axes, keepdims=True)

    def reducer(self, visible, letters, depth):
        name = self.rng.choice(["sum", "sum", *REDUCERS])
        text, body = self.product([*visible, *letters], letters, depth)
        if name == "prod":
            text, inner = f"1 + {text} / 64", body
            body = lambda given: 1 + inner(given) / 64
        elif name != "sum":  # Zeros from `pad` and repeated elements would tie.
            extra, tilt = self.element(letters, letters)
            text, inner = f"{text} + {extra}", body
            body = lambda given: inner(given) + tilt(given)
        return f"{name}({text}, over=({','.join(letters)},))", self.over(
            REDUCERS[name], letters, body
        )

    def formula(self):
        rng, order = self.rng, self.rng.sample(LETTERS, len(LETTERS))
        count = rng.choice([0, 1, 1, 2, 2, 2, 3])
        left, reduced = order[:count], order[count : count + rng.choice([0, 1, 1, 1, 2])]
        reduced = reduced or order[:1] * (not left)
        if reduced and rng.random() < 0.5:
            text, value = self.reducer(left, reduced, 1)
        else:
            text, body = self.product(left + reduced, reduced or left, 2)
            value = self.over(np.sum, reduced, body)
        zeros = np.zeros([self.sizes[n] if n in left else 1 for n in LETTERS])
        if left and rng.random() < 0.4:
            name, target, at, inside = self.place(left, left)
            sign = rng.choice(["=", "+="])

            def expected(given):
                *where, kept, values = np.broadcast_arrays(*at, inside, value(given) + zeros)
                result, where = given[name].copy(), tuple(part[kept] for part in where)
                if sign == "=":
                    result[where] = 0
                np.add.at(result, where, values[kept])
                return result

        else:
            target, sign = f"out[{','.join(left)}]" if left else "out", "="
            axes = [LETTERS.index(n) for n in left + [n for n in LETTERS if n not in left]]
            shape = [self.sizes[n] for n in left]
            expected = lambda given: (value(given) + zeros).transpose(axes).reshape(shape)
        text = f"{target} {sign} {text}"
        for line in reversed(self.lines):
            text = f"{line}\n{text}" if line.split()[0] in re.findall(r"\w+", text) else text
        everything = self.arguments | {letter: range(size) for letter, size in self.sizes.items()}
        names = re.findall(r"\w+", text)
        return text, {name: value for name, value in everything.items() if name in names}, expected


def check(calls, seed):
    text, arguments, expected = Generator(seed).formula()
    print(text, {name: np.shape(value) for name, value in arguments.items()})
    right, rng = expected(arguments), np.random.default_rng(seed)
    cotangent = rng.uniform(-1, 1, right.shape)
    for name, gradient in calls.vjp(text, cotangent, **arguments).items():
        step = 1e-6 * rng.uniform(-1, 1, np.shape(gradient))
        up, down = (expected(arguments | {name: arguments[name] + s}) for s in (step, -step))
        scale = 1e-6 * np.abs(gradient * step).sum() + 1e-14 * (1 + np.abs(right).sum())
        assert abs(((up - down) * cotangent).sum() / 2 - (gradient * step).sum()) <= 20 * scale, (
            name
        )
    np.testing.assert_allclose(calls(text, **arguments), right, rtol=1e-9, atol=1e-10, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_random_formulas(compute, seed):
    check(compute, seed + 1_000_000)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_random_formulas_with_the_schedules_of_large_ones(eagerly, seed):
    check(eagerly, seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_contractions(eagerly, seed):
    rng = random.Random(seed)
    sizes = {letter: rng.choice([1, 3, 8, 9, 12, 33]) for letter in "ijklm"}
    terms = ["".join(rng.choices("ijklm", k=rng.randint(1, 3))) for _ in range(rng.randint(1, 5))]
    present = sorted(set("".join(terms)))
    left = "".join(rng.sample(present, rng.randint(0, min(3, len(present)))))
    arrays = {f"a{n}": in_random_layout(rng, [sizes[i] for i in t]) for n, t in enumerate(terms)}
    product = " * ".join(f"{name}[{','.join(term)}]" for name, term in zip(arrays, terms))
    target = f"out[{','.join(left)}]" if left else "out"
    found = eagerly(f"{target} = {product}", **arrays)
    expected = np.einsum(f"{','.join(terms)}->{left}", *arrays.values(), optimize=True)
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9, strict=True)
