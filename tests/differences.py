"""Compares derivatives with each other, and with finite differences of the function in CPython."""

import copy
import dataclasses

import numpy as np
import pytest

import treadle as tr

_RNG = np.random.default_rng(0)


def sample(*shape):
    return _RNG.uniform(0.5, 1.5, shape)


class Cases(list):
    """Functions with their arguments, as parameters of a test. Only `quick` ones are not slow."""

    def add(self, *arguments, quick=False):
        def decorate(function):
            marks = () if quick else pytest.mark.exhaustive
            self.append(pytest.param(function, arguments, id=function.__name__, marks=marks))
            return function

        return decorate


def leaves(tree):
    """The floats and the arrays of floats in a structure."""
    if dataclasses.is_dataclass(tree):
        tree = vars(tree)
    if isinstance(tree, dict):
        tree = [tree[key] for key in sorted(tree)]
    if isinstance(tree, tuple | list):
        return [leaf for part in tree for leaf in leaves(part)]
    return [tree] if tree is not None and np.asarray(tree).dtype.kind in "fc" else []


def mapped(change, tree, *others):
    if dataclasses.is_dataclass(tree):
        return type(tree)(**mapped(change, *map(vars, (tree, *others))))
    if isinstance(tree, dict):
        return {key: mapped(change, tree[key], *(o[key] for o in others)) for key in tree}
    if isinstance(tree, tuple | list):
        parts = [mapped(change, *each) for each in zip(tree, *others, strict=True)]
        return type(tree)(*parts) if hasattr(tree, "_fields") else type(tree)(parts)
    return change(tree, *others) if leaves(tree) else tree


def direction_like(tree, seed=0):
    rng = np.random.default_rng(seed)

    def drawn(leaf):
        found = rng.normal(size=np.shape(leaf))
        found = found + 1j * rng.normal(size=np.shape(leaf)) if np.iscomplexobj(leaf) else found
        return found.astype(leaf.dtype) if isinstance(leaf, np.ndarray) else found.item()

    return mapped(drawn, tree)


def dot(cotangent, tangent):
    pairs = zip(leaves(cotangent), leaves(tangent), strict=True)
    return float(sum(np.sum(ours * theirs).real for ours, theirs in pairs))


def slope(function, arguments, direction, step=1e-6):
    """By central differences."""

    def at(size):
        return function(*copy.deepcopy(mapped(lambda x, d: x + size * d, arguments, direction)))

    return (at(step) - at(-step)) / (2 * step)


def has_right_gradient(device, function, *arguments, rtol=2e-6, forward=False):
    """By all the arguments that hold floats. It also checks the value, and what is changed."""
    argnums = tuple(n for n, argument in enumerate(arguments) if leaves(argument))
    ours, theirs = tr.to(copy.deepcopy(arguments), device), copy.deepcopy(arguments)
    value, gradient = tr.to(tr.value_and_grad(function, argnums)(*ours), "cpu")
    np.testing.assert_allclose(value, function(*theirs), rtol=1e-9)
    for found, wanted in zip(tr.to(ours, "cpu"), theirs, strict=True):
        if isinstance(wanted, np.ndarray):
            np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-12)
    for seed in range(2):
        direction = direction_like(arguments, seed)
        wanted = slope(function, arguments, direction)
        scale = sum(np.abs(leaf).sum() for leaf in leaves(gradient))
        assert abs(dot(gradient, direction) - wanted) <= rtol * scale + 1e-9, (
            dot(gradient, direction),
            wanted,
        )
    if forward:
        given = tr.to(copy.deepcopy((arguments, direction)), device)
        assert abs(tr.jvp(function, *given)[1] - dot(gradient, direction)) <= 1e-10 * scale + 1e-12
    return gradient
