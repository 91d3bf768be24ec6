"""The workloads of `gradients.py`, as their users would write them in JAX and in Warp."""

import functools

import timing

STEPS, DT, SOFTENING = 100, 0.01, 0.1


def with_jax(name, *arguments):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def spring_mesh(stiffness, x):
        def step(state, _):
            x, v = state
            force = jnp.zeros_like(x)
            for axis in range(2):
                d = jnp.diff(x, axis=axis)
                pull = (1 - 1 / jnp.sqrt(jnp.sum(d * d, axis=-1, keepdims=True))) * d
                ends = ([(0, 0)] * axis + [pad] + [(0, 0)] * (2 - axis) for pad in ((0, 1), (1, 0)))
                force += jnp.pad(pull, next(ends)) - jnp.pad(pull, next(ends))
            v = v + DT * stiffness[..., None] * force
            return (x + DT * v, v), None

        return jnp.sum(jax.lax.scan(step, (x, jnp.zeros_like(x)), length=STEPS)[0][1] ** 2)

    def stencil(diffusivity, start):
        def step(u, _):
            around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
            return u + jnp.pad(diffusivity[1:-1, 1:-1] * (around - 4 * u[1:-1, 1:-1]), 1), None

        return jnp.sum(jax.lax.scan(step, start, length=STEPS)[0] ** 2)

    def n_body(mass, x):
        @jax.checkpoint  # Otherwise it keeps every pair of every step.
        def step(state, _):
            x, v = state
            d = x[None] - x[:, None]
            inverse = 1 / jnp.sqrt(jnp.sum(d * d, axis=-1) + SOFTENING)
            v = v + DT * jnp.sum((mass * inverse**3)[..., None] * d, axis=1)
            return (x + DT * v, v), None

        return jnp.sum(jax.lax.scan(step, (x, jnp.zeros_like(x)), length=10)[0][1] ** 2)

    function = {each.__name__: each for each in (spring_mesh, stencil, n_body)}[name]
    both, given = jax.jit(jax.value_and_grad(function, (0, 1))), [*map(jnp.asarray, arguments)]
    return lambda: jax.block_until_ready(both(*given))[1]


@functools.cache
def _warp_kernels():
    import warp as wp

    real, vector = wp.float64, wp.vec3d
    plane, mesh = wp.array2d(dtype=real), wp.array2d(dtype=vector)
    line, points = wp.array(dtype=real), wp.array(dtype=vector)

    @wp.func
    def pull(d: vector):
        return (real(1) - real(1) / wp.length(d)) * d

    @wp.kernel
    def spring_mesh(new_x: mesh, new_v: mesh, x: mesh, v: mesh, stiffness: plane, dt: real):
        i, j = wp.tid()
        here, force = x[i, j], vector()
        if i > 0:
            force += pull(x[i - 1, j] - here)
        if j > 0:
            force += pull(x[i, j - 1] - here)
        if i + 1 < x.shape[0]:
            force += pull(x[i + 1, j] - here)
        if j + 1 < x.shape[1]:
            force += pull(x[i, j + 1] - here)
        speed = v[i, j] + dt * stiffness[i, j] * force
        new_v[i, j] = speed
        new_x[i, j] = here + dt * speed

    @wp.kernel
    def stencil(out: plane, u: plane, diffusivity: plane):
        i, j = wp.tid()
        if i > 0 and j > 0 and i + 1 < u.shape[0] and j + 1 < u.shape[1]:
            around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
            out[i, j] = u[i, j] + diffusivity[i, j] * (around - real(4) * u[i, j])
        else:
            out[i, j] = u[i, j]

    @wp.kernel
    def attract(total: points, x: points, mass: line, softening: real):
        i = wp.tid()
        own = vector()
        for j in range(x.shape[0]):
            d = x[j] - x[i]
            inverse = real(1) / wp.sqrt(wp.dot(d, d) + softening)
            own += mass[j] * inverse * inverse * inverse * d
        total[i] = own

    @wp.kernel
    def advance(new_x: points, new_v: points, x: points, v: points, total: points, dt: real):
        i = wp.tid()
        speed = v[i] + dt * total[i]
        new_v[i] = speed
        new_x[i] = x[i] + dt * speed

    @wp.kernel
    def squares(loss: line, x: line):
        wp.atomic_add(loss, 0, x[wp.tid()] * x[wp.tid()])

    return spring_mesh, stencil, attract, advance, squares


def with_warp(name, first, second):
    """Every step's arrays are made beforehand, and so are not timed."""
    import warp as wp

    wp.config.quiet = True
    spring_mesh, stencil, attract, advance, squares = _warp_kernels()
    options = {"device": timing.DEVICE, "requires_grad": True}
    parameter = wp.array(first, dtype=wp.float64, **options)
    start = wp.array(second, dtype=wp.float64 if name == "stencil" else wp.vec3d, **options)
    steps = 10 if name == "n_body" else STEPS
    x, v, other = ([wp.zeros_like(start) for _ in range(steps + 1)] for _ in range(3))
    x[0], loss = start, wp.zeros(1, dtype=wp.float64, **options)
    last = (x if name == "stencil" else v)[-1]
    last = (last if name == "stencil" else last.view(wp.float64)).flatten()

    def run():
        launch = functools.partial(wp.launch, dim=start.shape, device=timing.DEVICE)
        if tapes:
            tapes.pop().zero()
        loss.zero_()
        with wp.Tape() as tape:
            for t in range(steps):
                state = x[t + 1], v[t + 1], x[t], v[t]
                if name == "stencil":
                    launch(stencil, inputs=[x[t + 1], x[t], parameter])
                elif name == "spring_mesh":
                    launch(spring_mesh, inputs=[*state, parameter, DT])
                else:
                    launch(attract, inputs=[other[t], x[t], parameter, SOFTENING])
                    launch(advance, inputs=[*state, other[t], DT])
            launch(squares, dim=len(last), inputs=[loss, last])
        tape.backward(loss)
        tapes.append(tape)
        wp.synchronize()
        return parameter.grad, start.grad

    tapes = []
    return run
