"""Compares a `tr.jit` function with the same function in CPython."""

import copy
import warnings

import numpy as np
import pytest

import treadle as tr


def assert_same(found, wanted, rtol=None, where="the result"):
    """Types, dtypes, shapes and values. A bool may be Python's or NumPy's."""
    if isinstance(wanted, bool | np.bool_):
        assert isinstance(found, bool | np.bool_) and found == wanted, where
        return
    assert type(found) is type(wanted), f"{where}: {found!r} for {wanted!r}"
    if isinstance(wanted, np.ndarray | np.number | float | complex):
        found, wanted = np.asarray(found), np.asarray(wanted)
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), where
        if wanted.dtype.kind not in "fc":
            return np.testing.assert_array_equal(found, wanted, where)
        rtol = min(500 * np.finfo(wanted.dtype).eps, 0.01) if rtol is None else rtol
        scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
        np.testing.assert_allclose(found, wanted, rtol, rtol * scale, err_msg=where)
    elif isinstance(wanted, tuple | list):
        assert len(found) == len(wanted), where
        for n, pair in enumerate(zip(found, wanted, strict=True)):
            assert_same(*pair, rtol, f"{where}[{n}]")
    elif isinstance(wanted, dict):
        assert_same([*found.items()], [*wanted.items()], rtol, f"the items of {where}")
    elif hasattr(wanted, "__dict__") and not callable(wanted):
        assert_same(*(dict(sorted(vars(each).items())) for each in (found, wanted)), rtol, where)
    else:
        assert found == wanted, where


def agrees_on(device, function, *arguments, rtol=None):
    """Its result or its exception, and what it leaves in its arguments. Gives the result."""
    compiled = function if hasattr(function, "__wrapped__") else tr.jit(function, device=device)
    ours, theirs = tr.to(copy.deepcopy(arguments), device), copy.deepcopy(arguments)
    try:
        with warnings.catch_warnings(action="ignore"):
            wanted = compiled.__wrapped__(*theirs)
    except (ArithmeticError, LookupError, ValueError) as error:
        with pytest.raises(type(error)):
            compiled(*ours)
            tr.synchronize()
        return error
    found = compiled(*ours)
    if device != "cpu":
        found, ours = tr.to((found, ours), "cpu")
    assert_same(found, wanted, rtol)
    assert_same(ours, theirs, rtol, "the arguments")
    return found
