"""Calls inside JAX's transforms, against the same functions in `jax.numpy`."""

import math
import os

import numpy as np
import pytest

import treadle as tr
from treadle.frameworks import compiled_calls
from treadle.interp import Interpolator

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax = pytest.importorskip("jax")
jnp, slow = jax.numpy, pytest.mark.exhaustive


@pytest.fixture
def x(device):
    try:
        (place, *_) = jax.devices(device)
    except RuntimeError:
        pytest.skip(f"JAX has no {device}")
    with jax.default_device(place):
        yield jnp.linspace(0.5, 1.5, 6)


def agree(found, wanted):
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=1e-6, strict=True)


@tr.kernel
def advance(new, old, rate):
    i = tr.index()
    new[i] = old[i] + rate * math.sin(old[i + 1])


@tr.jit
def energy(x, rate):
    for _ in range(2):
        new = np.empty(len(x) - 1, x.dtype)
        advance(new, x, rate)
        x = new
    return np.sum(x**2), {"x": x}


def by_jax(x, rate):
    for _ in range(2):
        x = x[:-1] + rate * jnp.sin(x[1:])
    return jnp.sum(x**2), {"x": x}


TRANSFORMS = {
    "jit": jax.jit,
    "grad": lambda f: jax.grad(f, (0, 1), has_aux=True),
    "jit of grad": lambda f: jax.jit(jax.value_and_grad(f, (0, 1), has_aux=True)),
    "vmap": lambda f: lambda x, rate: jax.vmap(f, (1, None))(jnp.stack([x, 2 * x], 1), rate),
    "scan": lambda f: (
        lambda x, rate: jax.lax.scan(lambda r, _: (f(x, r)[0] / 9, r), rate, length=3)
    ),
    "jvp": lambda f: lambda x, rate: jax.jvp(f, (x, rate), (x, rate)),
    "hessian": lambda f: jax.jit(jax.hessian(lambda x, rate: f(x, rate)[0])),
}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[slow] * (n in ("jvp", "hessian"))) for n in TRANSFORMS]
)
def test_a_function_under_each_transform(x, name):
    agree(TRANSFORMS[name](energy)(x, x[0]), TRANSFORMS[name](by_jax)(x, x[0]))


def test_it_is_a_custom_call_and_no_callback(x):
    text = jax.jit(energy).lower(x, 0.5).as_text()
    assert "custom_call @treadle" in text and "callback" not in text


def test_a_number_need_not_leave_the_device(x, monkeypatch):
    monkeypatch.setattr(compiled_calls, "_is_on_accelerator", lambda array: True)
    agree(jax.jit(lambda *given: energy(*given))(x, x[0]), by_jax(x, x[0]))


LIBRARIES = {
    "formula": (lambda x: tr.compute("s = x[i] * x[j] ** 2", x=x), lambda x: x.sum() * x @ x),
    "reduce": (lambda x: tr.reduce(np.multiply, x), jnp.prod),
    "table": (
        lambda x: Interpolator(x**2, np.arange(6.0))(x).sum(),
        lambda x: jnp.interp(x, jnp.arange(6.0), x**2).sum(),
    ),
    "knots": (
        lambda x: Interpolator(x**2, x)(x[:3] + 0.05).sum(),
        lambda x: jnp.interp(x[:3] + 0.05, x, x**2).sum(),
    ),
    "solve": (
        lambda x: tr.ode.solve(
            lambda t, y, p: (-p * y[0],), (0, 1), x[:, None], x, rtol=1e-6
        ).y.sum(),
        lambda x: (x * jnp.exp(-x)).sum(),
    ),
}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[slow] * (n != "formula")) for n in LIBRARIES]
)
def test_a_library_inside_jit_and_grad(x, name):
    ours, theirs = map(jax.value_and_grad, LIBRARIES[name])
    agree(jax.jit(ours)(x), theirs(x))


def test_shapes_are_found_without_running_the_function(x):
    @tr.jit
    def roots(x):
        y = x.copy()
        assert x[0] == 0.5
        while np.abs(y * y - x).max() > 1e-6:
            y = 0.5 * (y + x / y)
        return tr.reduce(np.add, np.outer(y, y[1:]), axis=0)

    agree(jax.jit(roots)(x), jnp.sqrt(x).sum() * jnp.sqrt(x[1:]))


def test_shapes_that_only_a_run_can_tell():
    transform, x = tr.jit(lambda x: np.abs(np.fft.rfft(x))), jnp.linspace(0, 1, 6)
    agree(jax.jit(transform)(x), jnp.abs(jnp.fft.rfft(x)))
    for function in (lambda x: x[x > 0], lambda x: x[x > 50]):
        with pytest.raises(TypeError, match="depend on the data"):
            jax.jit(tr.jit(function))(x)
    with pytest.raises(RuntimeError, match="its shape depends on the data"):
        jax.jit(tr.jit(lambda x: x[x < 50]))(100 * x).block_until_ready()


def test_an_error_reaches_the_caller():
    pick = jax.jit(tr.jit(lambda x, n: x[n] * x))
    with pytest.raises(RuntimeError, match="IndexError.*9"):
        pick(jnp.ones(3), 9).block_until_ready()


def test_a_traced_number_may_be_updated(x):
    @tr.jit
    def later(x, t):
        t += 0.5
        return np.sum(x * t**2)

    agree(jax.jit(jax.grad(later, 1))(x, 1.0), 3 * x.sum())
