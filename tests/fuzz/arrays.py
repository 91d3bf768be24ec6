"""Generates array programs, and compares `tr.jit` with NumPy on each, for many shapes.

    python -m fuzz.arrays FIRST LAST [DEVICE]

A program is run as it is written, so that NumPy accepts each statement for the first arguments.
Its numbers stay small and dyadic, which makes any order of a sum exact.
"""

import contextlib
import copy
import linecache
import random
import sys
import warnings

import numpy as np
from agreeing import assert_same
from emulated_gpu import emulating
from hardware import HAS_CUDA

import treadle as tr

DTYPES = "? i1 u1 i2 u2 i4 u4 i8 i8 u8 f4 f4 f8 f8 f8 c8 c16".split()
NUMBERS = "1 2 3 -1 0 0.5 -2.0 True n n np.int8(2) np.uint8(3) np.int64(2) np.float32(2) 1j".split()
SLICES = ": : : 1: :-1 1:-1 2: :n n: ::2 ::-1 1::2 :1 -1: n:n+1 ::-2".split()
# In these, `a`, `b` and `c` are arrays, `s` a number, `k` a subscript, and `x` and `r` options.
FORMS = """
{a} + {b}; {a} - {b}; {a} * {b}; {a} + {b}; {a} * {s}; {s} - {a}; {a} + {s}; {a} / 2; {a} // {b}
{a} % {b}; {a} ** 2; -{a}; abs({a}.real); ~{a}; {a} & {b}; {a} ^ {b}; {a} >> 1; {a} < {b}; {a} > {s}
{a} == {b}; np.maximum({a}, {b}); np.where({a} > {s}, {b}, {c}); np.where({a}, {s}, {b})
np.clip({a}, 0, 2); {a}[{k}]; {a}[{k}]; {a}[{k}]; {a}[{k}]; {a}.T; {a}.copy(); {a}.real
{a}.imag + 0; np.conj({a}); np.flip({a}); {a}.astype(np.int32); {a}.astype(float)
({a} > 0).astype({b}.dtype); np.array({a}); np.asarray({a}); {a}.sum({r}); {a}.sum({r})
{a}.max({r}); {a}.min({r}); {a}.any({r}); {a}.all({r}); {a}.argmax({x}); {a}.cumsum({x})
np.maximum.accumulate({a}); np.diff({a}); np.count_nonzero({a}, {r}); np.sort({a}); {a}.reshape(-1)
{a}.ravel(); {a}.flatten(); {a}.reshape({b}.shape); {a}.reshape(2, -1); {a}.reshape(-1, 1)
np.concatenate(({a}, {b}), {x}); np.stack(({a}, {b}), -1); np.hstack(({a}, {b}))
np.roll({a}, n, {x}); np.zeros_like({a}); np.ones({a}.shape, {b}.dtype); np.full_like({a}, 2)
np.arange(len({a})); np.eye(n); np.repeat({a}, 2, {x}); np.tile({a}, 2); np.pad({a}, 1)
np.triu({a}); np.broadcast_to({a}, {b}.shape) + 0; {a} @ {b}; {a} @ {b}.T; np.outer({a}, {b})
np.nonzero({a})[-1]; {a}[{a} > {s}]; {a}[{b} > 0] + {c}[{b} > 0]; twice({a}); bumped({v})
np.unique({a}); np.bincount({a}.ravel() > 0); np.diagonal({a}).copy()
"""
CHANGES = """
{v}[{k}] = {a}; {v}[{k}] = {a}; {v}[{k}] = {s}; {v}[{k}] += {a}; {v}[{k}] -= {s}; {v}[...] = {a}
{v} += {a}; {v} *= {a}; {v} -= {w}[{k}]; {v}[{k}] = {v}[{k}]; {v}[{k}] = {v}[{k}] + {w}[{k}]
{v}[{w} > 0] = {s}; {v}[{w} > 0] = {v}[{w} > 0] - {u}[{w} > 0]; {v}[{v} > 1] -= 1; {v}.fill(1)
np.add({a}, {b}, out={v}); np.negative({a}, out={v}, where={w} > 0); np.add.at({v}, {i}, {a})
np.maximum.at({v}, {i}, 2); {v}.reshape(-1)[::2] = 0; {v}.T[0] = 1; bumped({v}); {v}, {w} = {w}, {v}
"""
HELPERS = """
def twice(a):
    return a + a


def bumped(a):
    a[...] = a + (a == 0)
    return a

"""
# Beyond this, a product of a few floats would round.
LARGEST = 200


def forms_in(text):
    return [form for line in text.strip().splitlines() for form in line.split("; ")]


class InexactError(Exception):
    """These arguments let floats grow too far, or leave a result undefined."""


def exact(*values):
    for value in map(np.asarray, values):
        if value.size > 1 << 20 or (value.dtype.kind in "fc" and not (abs(value) < LARGEST).all()):
            raise InexactError


class Arguments:
    """Types and layouts that stay, for sizes that do not."""

    def __init__(self, rng):
        usual, self.kinds = rng.choice(DTYPES), []
        for _ in range(3):
            axes = rng.choice(["p", "q", "pq", "pq", "pq", "qp", "pp", "pqr"])
            layout = rng.choice(["C", "C", "C", "F", "strided", "reversed", "overlapping"])
            self.kinds.append((usual if rng.random() < 0.6 else rng.choice(DTYPES), axes, layout))

    def make(self, seed):
        rng = np.random.default_rng(seed)
        pool = [4] if seed == 0 else [3, 4, 5] if seed < 3 else [0, 1, 1, 2, 4, 4, 9, 37, 70]
        lengths = dict(zip("pq", rng.choice(pool, 2), strict=True)) | {"r": rng.integers(1, 4)}
        if seed % 2 == 0:
            lengths["q"] = lengths["p"]
        arrays, shared = [], {}
        for dtype, axes, layout in self.kinds:
            shape = [1 if seed > 2 and rng.random() < 0.08 else lengths[axis] for axis in axes]
            count, kind = int(np.prod(shape)), np.dtype(dtype).kind
            real, imag = rng.integers(-2 * (kind in "ifc"), 3, (2, 2 * count + 2))
            flat = (real + 1j * imag if kind == "c" else real).astype(dtype)
            if layout == "overlapping" and len(shared.get(dtype, ())) > count:
                flat = shared[dtype][rng.integers(2) :]
            shared[dtype] = flat
            flat = flat[:: {"strided": 2, "reversed": -1}.get(layout, 1)][:count]
            arrays.append(flat.reshape(shape, order="F" if layout == "F" else "C"))
        picks = rng.integers(-1, max(min(lengths["p"], lengths["q"]), 1), lengths["p"])
        return [*arrays, picks, 2 if seed == 0 else int(rng.integers(0, 4))]


class Program:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.arguments, self.names, self.count = Arguments(self.rng), ["a", "b", "c"], 0
        self.values = dict(zip("abcin", self.arguments.make(0), strict=True)) | {"np": np}
        exec(HELPERS, self.values)
        self.lines = self._block(self.rng.randint(2, 7), True)
        self.lines.append(f"return {self._expression(2)}, {', '.join(self.names)}")

    def _try(self, text):
        """The values after a statement, or None if NumPy refuses it."""
        values = {n: copy.copy(v) if n in self.names else v for n, v in self.values.items()}
        try:
            with warnings.catch_warnings(action="error"), np.errstate(all="ignore"):
                exec(text, values)
            exact(*(v for v in values.values() if isinstance(v, np.ndarray | np.number)))
        except Exception:
            return None
        return values

    def _subscript(self):
        rng = self.rng
        others = ["0", "-1", "n", "None", "...", "i", "i", "[0, 0]", "i[:, None]", "i > 0"]
        count = rng.choice([1, 1, 2, 2, 3])
        return ", ".join(rng.choice(SLICES if rng.random() < 0.7 else others) for _ in range(count))

    def _filled(self, form, depth):
        rng, axis = self.rng, self.rng.choice(["None", "0", "-1", "1"])
        options = rng.choice([axis, axis, "(0, -1)", f"{axis}, keepdims=True"])
        fields = {name: self._expression(depth) for name in "abc" if f"{{{name}}}" in form}
        fields |= {name: rng.choice(self.names) for name in "uvw"}
        while "{k}" in form:
            form = form.replace("{k}", self._subscript(), 1)
        return form.format(**fields, s=rng.choice(NUMBERS), x=axis, r=options, i="i")

    def _expression(self, depth):
        for _ in range(20 if depth and self.rng.random() < 0.8 else 0):
            text = f"({self._filled(self.rng.choice(forms_in(FORMS)), depth - 1)})"
            found = (self._try(f"found = {text}") or {}).get("found")
            if isinstance(found, np.ndarray) and 0 < found.ndim < 5:
                return text
        return self.rng.choice(self.names)

    def _statement(self, may_name):
        rng = self.rng
        if may_name and rng.random() < 0.5:
            self.count += 1
            return f"t{self.count} = {self._expression(rng.randint(0, 3))}", f"t{self.count}"
        if rng.random() < 0.25:
            return f"{rng.choice(self.names)} = {self._expression(2)}", None
        if rng.random() < 0.1:
            return f"n = int({self._expression(1)}.real.sum() > 2) + 1", None
        return self._filled(rng.choice(forms_in(CHANGES)), rng.randint(0, 2)), None

    def _kinds(self, values):
        return [(values[name].dtype, values[name].ndim) for name in self.names]

    def _block(self, length, is_outer):
        """Within a loop or a branch, a variable keeps its type."""
        lines = []
        for _ in range(length):
            if is_outer and self.rng.random() < 0.25:
                head = self.rng.choice(["for _ in range(n):", "if n > 1:", "if n < 3:"])
                body = self._block(self.rng.randint(1, 3), False) or ["pass"]
                lines += [head, *(f"    {line}" for line in body)]
                continue
            for _ in range(30):
                text, name = self._statement(is_outer)
                values = self._try(text)
                if values and (is_outer or self._kinds(values) == self._kinds(self.values)):
                    self.values, self.names = values, self.names + [name] * bool(name)
                    lines += [text, f"pass  # exact({', '.join(self.names)})"]
                    break
        return lines

    def source(self):
        return (
            HELPERS + "\ndef program(a, b, c, i, n):\n" + "".join(f"    {s}\n" for s in self.lines)
        )


def function_from(source):
    name, scope = f"<program {hash(source)}>", {"np": np, "exact": exact, "__name__": "programs"}
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    exec(compile(source, name, "exec"), scope)
    return scope["program"]


def check(program, device, rounds=12):
    """Raises if they differ. Gives the number of runs that ended in a result."""
    source, compared = program.source(), 0
    compiled, oracle = (
        tr.jit(function_from(source), device=device),
        function_from(source.replace("pass  # ", "")),
    )
    for seed in range(rounds):
        ours, theirs = (program.arguments.make(seed) for _ in range(2))
        if device != "cpu":  # Moving them ends any overlap.
            theirs = [each.copy() if isinstance(each, np.ndarray) else each for each in theirs]
            ours = tr.to(copy.deepcopy(theirs), device)
        where = f"arguments {seed} {[np.shape(each) for each in theirs]}, n = {theirs[-1]}"
        try:
            with warnings.catch_warnings(action="error"), np.errstate(all="ignore"):
                wanted = oracle(*theirs)
            exact(*wanted)
        except (InexactError, Warning):
            continue
        except (IndexError, ValueError) as error:
            with contextlib.suppress(IndexError, ValueError):
                compiled(*ours)
                tr.synchronize()
                raise AssertionError(f"{where}: NumPy raises {error!r}") from None
            continue
        try:
            found = tr.to((compiled(*ours), ours), "cpu")
        except OverflowError as error:  # A single number must fit, where NumPy may wrap it.
            assert "cannot convert float" in str(error), where
            continue
        except Exception as error:
            raise AssertionError(f"{where}: {error!r}") from error
        assert_same(found, (wanted, theirs), where=where)
        compared += 1
    return compared


def shrunk(program, device):
    """Drops the statements that a failure does not need."""
    for position in reversed(range(len(program.lines) - 1)):
        shorter = copy.copy(program)
        indent = program.lines[position].removesuffix(program.lines[position].lstrip())
        shorter.lines = [*program.lines]
        shorter.lines[position] = f"{indent}pass"
        if not program.lines[position].lstrip().startswith("pass"):
            with contextlib.suppress(
                SyntaxError, NameError, TypeError, AttributeError, tr.CompileError
            ):
                try:
                    check(shorter, device)
                except AssertionError as error:
                    program = program if "CompileError" in str(error) else shorter
    return program


def using(device):
    """A machine with no accelerator emulates one."""
    return emulating() if device == "cuda" and not HAS_CUDA else contextlib.nullcontext()


def main(first, last, device="cpu"):
    compared = 0
    with using(device):
        for seed in range(int(first), int(last)):
            try:
                compared += check(program := Program(seed), device)
            except (AssertionError, tr.CompileError) as error:
                lines = (
                    s for s in shrunk(program, device).lines if not s.lstrip().startswith("pass")
                )
                print(
                    f"seed {seed}",
                    program.arguments.kinds,
                    str(error)[:400],
                    *lines,
                    sep="\n  ",
                    flush=True,
                )
    print(compared, "results compared")


if __name__ == "__main__":
    main(*sys.argv[1:])
