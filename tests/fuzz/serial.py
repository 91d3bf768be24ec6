"""Compares a kernel from `sharing` with a serial loop in CPython, on NumPy's own arrays."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
from fuzz.compare import Verdict, judge
from fuzz.inputs import laid_out

import treadle as tr


def _numbers(random, dtype, shape, fill):
    """Sums and products of these are exact in any order, even in float16."""
    size = math.prod(shape)
    if fill == "permutation":
        return random.permutation(size)
    if fill == "distances":
        return random.integers(1, 50, shape) * (1 - np.eye(*shape))
    if fill.startswith("below"):
        return random.integers(int(fill.split()[1]), size=shape)
    if dtype.kind == "b":
        return random.random(shape) < {"and": 0.97, "or": 0.03}.get(fill, 0.5)
    if dtype.kind in "iu":
        bits = random.integers(2**64, size=shape, dtype=np.uint64)
        if fill in ("and", "or"):  # Few have a bit to give, or all bits would soon be alike.
            rare = random.random(shape) < 20 / size
            bits = rare.astype(np.uint64) << bits % np.uint64(8 * dtype.itemsize)
        return ~bits if fill == "and" else bits | np.uint64(fill == "product")
    if fill == "product":
        units = random.choice([1, -1, 1j, -1j] if dtype.kind == "c" else [1.0, -1.0], shape)
        units.flat[random.integers(size)] *= 1 if dtype == np.float16 else 2
        return units
    if fill != "sum":
        return random.normal(0, 100, shape)
    if dtype == np.float16:
        return random.integers(-1, 2, shape) * (random.random(shape) < 30 / size)
    real, imaginary = random.integers(-8, 9, (2, *shape)) / 4
    return real + 1j * imaginary if dtype.kind == "c" else real


def make_arguments(program, launch, overlap):
    """Fresh arguments by name. Without `overlap`, each view is of an array of its own."""
    random, made = np.random.default_rng([program.seed, launch]), {}
    for name, kind, shape, fill, layout in program.parameters:
        if fill == "step":
            made[name] = int(random.choice([1, 2, 4]))
        elif fill in made:
            whole = made[fill] if overlap else made[fill].copy()
            made[name] = eval(f"whole{layout}", {"whole": whole, "n": math.prod(program.extent)})
        else:
            data = np.zeros(shape, kind)
            for part in [data[field] for field in data.dtype.names or ()] or [data]:
                filling = fill if part.dtype.kind != "f" or fill not in ("and", "or") else "sum"
                part[...] = _numbers(random, part.dtype, shape, filling).astype(part.dtype)
            made[name] = laid_out(data, layout)
    return made


def _passed(namespace, arguments):
    """Binds the kernel's globals, and returns its arguments."""
    namespace.update({name: a for name, a in arguments.items() if name.startswith("global")})
    return [a for name, a in arguments.items() if not name.startswith(("global", "whole"))]


def run_serially(program, arguments, step=1):
    """Each item of a group is a generator, which runs from one barrier to the next."""
    (size,), item, tiles = program.group or (1,), None, []

    def shared(shape, dtype):
        tiles.append(np.zeros(shape, dtype))
        return tiles[0]

    namespace = {}
    exec(program.source.replace("tr.barrier()", "yield"), namespace)
    namespace["tr"] = SimpleNamespace(
        index=lambda: item if len(item) > 1 else item[0],
        extent=lambda: program.extent if len(item) > 1 else program.extent[0],
        local_index=lambda: item[0] % size,
        group_index=lambda: item[0] // size,
        group_size=lambda: size,
        shared=shared,
    )
    before = {name: a.copy() if "input" in name else a for name, a in arguments.items()}
    kernel, passed = namespace["kernel"], _passed(namespace, before)
    items = iter([*np.ndindex(program.extent)][::step])
    with np.errstate(over="ignore"):
        while not program.group and (item := next(items, None)):
            kernel(*passed)
        while group := {each: kernel(*passed) for each in itertools.islice(items, size)}:
            tiles.clear()
            for _ in range(program.source.count("tr.barrier()") + 1):
                for item in group:
                    next(group[item], None)


def check(program, device):
    return judge(_check, program, device)


def _check(program, namespace, device):
    launch = tr.kernel(namespace["kernel"]).over(program.extent, group=program.group)
    # Later launches take a plan, which must notice that the arguments have come to overlap.
    overlaps = any(parameter.name.startswith("whole") for parameter in program.parameters)
    rounds = (
        [(0, True), (1, False), (1, False), (1, False), (0, True)] if overlaps else [(0, True)] * 3
    )
    results = {}
    for number, setting in enumerate(rounds, 1):
        if setting not in results:
            results[setting] = make_arguments(program, *setting)
            run_serially(program, results[setting])
        given = make_arguments(program, *setting)
        moved = dict(zip(given, tr.to(tuple(given.values()), device), strict=True))
        launch(*_passed(namespace, moved))
        tr.synchronize()
        for name, wanted in results[setting].items():
            found = tr.to(moved[name], "cpu")
            if len(wrong := np.argwhere(found != wanted)):
                place = tuple(map(int, wrong[0]))
                detail = f"{name}{list(place)} is {found[place]!r}, not {wanted[place]!r}"
                context = f"({len(wrong)} differ) in launch {number}, with s = {given['s']}"
                return Verdict("wrong value", f"{detail} {context}")
    return Verdict("agreed")
