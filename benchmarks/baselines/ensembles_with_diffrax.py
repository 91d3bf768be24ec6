"""Robertson's kinetics and Lorenz's equations in diffrax, mapped over a parameter."""

import diffrax
import jax
import jax.numpy as jnp

jax.config.update("jax_enable_x64", True)


def _ensemble(f, solver, end, rtol, atol):
    controller = diffrax.PIDController(rtol=rtol, atol=atol)

    def one(p):
        problem = (diffrax.ODETerm(f), solver, 0.0, end, None, jnp.array([1.0, 0.0, 0.0]), p)
        return diffrax.diffeqsolve(*problem, stepsize_controller=controller).ys[-1]

    compiled = jax.jit(jax.vmap(one))
    return lambda p: compiled(p).block_until_ready()


def _robertson(t, y, k):
    slow, fast = k * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return jnp.stack([-slow, slow - fast, fast])


def _lorenz(t, y, rho):
    return jnp.stack([10 * (y[1] - y[0]), y[0] * (rho - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]])


robertson = _ensemble(_robertson, diffrax.Kvaerno5(), 1e5, 1e-6, 1e-10)
lorenz = _ensemble(_lorenz, diffrax.Tsit5(), 1.0, 1e-8, 1e-8)
on_device = jnp.asarray


def lorenz_gradient(rtol, atol, max_steps):
    """Of the last states' sum of squares, by each rho. Few `max_steps` make its tape quicker."""
    controller = diffrax.PIDController(rtol=rtol, atol=atol)

    def one(rho):
        problem = diffrax.ODETerm(_lorenz), diffrax.Tsit5(), 0.0, 1.0, None, jnp.eye(3)[0], rho
        found = diffrax.diffeqsolve(*problem, stepsize_controller=controller, max_steps=max_steps)
        return jnp.sum(found.ys[-1] ** 2)

    compiled = jax.jit(jax.vmap(jax.grad(one)))
    return lambda rhos: compiled(rhos).block_until_ready()
