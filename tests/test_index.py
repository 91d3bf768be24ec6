"""The manual's index lists all that is public or compiles, and nothing else."""

import builtins
import importlib
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.special  # noqa: F401  Its handlers look for it among the imported modules.

import treadle as tr
from treadle.cli.main import COMMANDS
from treadle.compiler.frontend import entry  # noqa: F401  It registers the first handlers.
from treadle.compiler.frontend.host import libraries
from treadle.compiler.frontend.registry import handler_for

ROOT = Path(__file__).parents[1]
INDEX = (ROOT / "docs/api.md").read_text(encoding="utf-8")
PACKAGES = {"tr": "treadle", "np": "numpy"}
# The oldest NumPy and SciPy that will do lack these.
NEWER = {"cumulative_sum", "cumulative_prod", "unstack", "softplus"}
# These are subscripted, and not called.
SUBSCRIPTED = (np.r_, np.c_, np.s_, np.mgrid, np.ogrid)
MODULES = """numpy numpy.linalg numpy.fft numpy.lib.stride_tricks scipy.special scipy.linalg
    scipy.integrate scipy.fft scipy.fftpack scipy.signal scipy.ndimage scipy.optimize
    scipy.interpolate scipy.spatial.distance builtins itertools heapq bisect functools copy
    dataclasses""".split()


def section(start, end):
    return INDEX[INDEX.index(start) : INDEX.index(end)]


def listed(text):
    """What the bullets name, by identity. A bare name is from the module of the one before it."""
    found = {}
    for bullet in re.findall(r"^- .*(?:\n  .*)*", text, re.MULTILINE):
        owner = builtins
        for name in re.findall("`([^`]+)`", bullet):
            *path, last = name.split(".")
            if path:
                owner = importlib.import_module(PACKAGES.get(path[0], path[0]))
                for part in path[1:]:
                    owner = getattr(owner, part)
            if last not in NEWER or hasattr(owner, last):
                found[id(getattr(owner, last))] = name, getattr(owner, last)
    return found


def public(owner):
    names = getattr(owner, "__all__", None) or [n for n in dir(owner) if not n.startswith("_")]
    return {name: getattr(owner, name) for name in names}


def is_left_to_a_library(function):
    return id(function) in libraries._ROUTINES


def test_it_lists_the_public_names():
    owners = tr, tr.ode, tr.interp, tr.cuda, tr.random, tr.random.Generator, tr.Kernel
    wanted = {id(thing): name for owner in owners for name, thing in public(owner).items()}
    found = listed(section("## Treadle", "## NumPy functions"))
    assert [wanted.get(key) or found[key][0] for key in wanted.keys() ^ found.keys()] == []


def test_what_it_lists_compiles():
    def compiles(function):
        return handler_for(function) or any(function is each for each in SUBSCRIPTED)

    everywhere = listed(section("## NumPy functions", "### Only in")).values()
    in_functions = listed(section("### Only in", "## Command line")).values()
    assert [name for name, f in everywhere if not compiles(f)] == []
    assert [name for name, f in in_functions if not (compiles(f) or is_left_to_a_library(f))] == []


@pytest.mark.parametrize("module", MODULES)
def test_it_lists_what_compiles(module):
    def is_covered_in_prose(thing):
        is_cast = isinstance(thing, type) and issubclass(thing, np.generic | np.ndarray)
        return is_cast or (module == "numpy" and isinstance(thing, np.ufunc))

    found = listed(section("## NumPy functions", "## Command line"))
    missing = [
        name
        for name, thing in public(importlib.import_module(module)).items()
        if handler_for(thing) or is_left_to_a_library(thing)
        if id(thing) not in found and not is_covered_in_prose(thing)
    ]
    assert missing == []


def test_it_names_the_ufuncs_that_do_not_compile():
    ufuncs = {name: f for name, f in public(np).items() if isinstance(f, np.ufunc)}
    exceptions = re.search(r"ufunc\s+except([^.]*)", INDEX)[1]
    lacking = {name for name, ufunc in ufuncs.items() if not handler_for(ufunc)}
    assert lacking == set(re.findall("`([^`]+)`", exceptions))


def test_it_lists_the_commands_and_the_environment_variables():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("src/**/*.py"))
    assert set(re.findall(r"`treadle (\w+)`", INDEX)) == set(COMMANDS)
    assert set(re.findall(r"`(TREADLE_\w+)", INDEX)) == set(re.findall(r'"(TREADLE_\w+)"', source))
