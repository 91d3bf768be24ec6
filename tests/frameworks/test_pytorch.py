"""Calls under autograd and its transforms, against finite differences and PyTorch itself."""

import concurrent.futures
import dataclasses
import gc
import math
import weakref

import numpy as np
import pytest

import treadle as tr
from treadle.interp import Interpolator

torch = pytest.importorskip("torch")
slow = pytest.mark.exhaustive


def tensor(device, *shape, seed=0, dtype=torch.float64):
    numbers = torch.rand(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))
    return (numbers + 0.5).to(device).requires_grad_()


def check(function, *inputs, twice=False):
    assert torch.autograd.gradcheck(
        function, inputs, check_forward_ad=twice, check_batched_grad=twice, nondet_tol=1e-10
    )
    assert not twice or torch.autograd.gradgradcheck(function, inputs, nondet_tol=1e-10)


def agree(ours, theirs, *inputs):
    """In their values and their gradients."""
    found, wanted = ours(*inputs), theirs(*inputs)
    torch.testing.assert_close(found, wanted)
    cotangent = torch.rand_like(wanted)
    gradients = (torch.autograd.grad(each, inputs, cotangent) for each in (found, wanted))
    torch.testing.assert_close(*gradients)


@tr.kernel
def advance(new, old, rate):
    i = tr.index()
    new[i] = old[i] + rate * math.sin(old[i - 1])


def advanced(x, rate):
    new = torch.empty_like(x)
    advance(new, x, rate)
    return new


def by_pytorch(x, rate):
    return x + rate * x.roll(1).sin()


@pytest.mark.slow
def test_a_launch_has_derivatives_of_each_mode_and_order(device):
    check(advanced, tensor(device, 4), tensor(device, seed=1), twice=True)


@pytest.mark.slow
def test_the_transforms_of_torch_func(device):
    x, rate = tensor(device, 4).detach(), tensor(device, seed=1).detach()
    func = torch.func
    for transform in (
        lambda f: func.grad(lambda x: f(x, rate).square().sum())(x),
        lambda f: func.jvp(f, (x, rate), (x, rate)),
        lambda f: func.vmap(f, (0, None))(torch.stack([x, 2 * x]), rate),
        lambda f: func.jacrev(f, (0, 1))(x, rate),
    ):
        torch.testing.assert_close(transform(advanced), transform(by_pytorch))


def test_batched_gradients_on_another_thread():
    x = tensor("cpu", 3)
    y, cotangents = advanced(x, x[0].detach()), torch.eye(3, dtype=x.dtype)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        batch = torch._add_batch_dim(cotangents, 0, 2)
        (found,) = pool.submit(torch.autograd.grad, y, x, batch).result()
    wanted = torch.autograd.functional.jacobian(lambda own: by_pytorch(own, x[0].detach()), x)
    torch.testing.assert_close(torch._remove_batch_dim(found, 2, 3, 0), wanted)


@pytest.mark.slow
def test_two_buffers_may_take_turns(device):
    def ours(x, rate):
        a, b = x.clone(), torch.zeros_like(x)
        for _ in range(3):
            advance(b, a, rate)
            a, b = b, a
        return a

    def theirs(x, rate):
        return by_pytorch(by_pytorch(by_pytorch(x, rate), rate), rate)

    agree(ours, theirs, tensor(device, 4), tensor(device, seed=1))


def test_stores_count_as_operations_in_place(device):
    @tr.kernel
    def scale(y, x):
        y[tr.index()] *= x[tr.index()]

    def ours(y, x):
        y = y.clone()
        scale(y[1:], x[1:])
        return y

    x, y = tensor(device, 4), tensor(device, 4, seed=1)
    agree(ours, lambda y, x: torch.cat([y[:1], y[1:] * x[1:]]), y, x)
    with pytest.raises(RuntimeError, match="leaf Variable"):
        scale(y, x)


@slow
def test_views_that_overlap_see_each_others_stores(device):
    def twice(a, b):
        a *= a
        return b * 2

    def run(function):
        def call(x):
            own = x.clone()
            result = function(own[:3], own[1:])
            return result + own[1:]

        return call

    agree(run(tr.jit(twice)), lambda x: 3 * torch.cat([x[1:3] ** 2, x[3:]]), tensor(device, 4))


@dataclasses.dataclass
class Oscillator:
    x: object
    stiffness: object
    time: float = 0.0

    @tr.jit
    def step(self, dt):
        self.x = self.x - dt * self.stiffness * np.sin(self.x + self.time)
        self.time += dt
        return {"energy": np.sum(self.x**2), "size": len(self.x)}


@pytest.mark.slow
def test_a_function_may_change_its_object_and_return_a_structure(device):
    def ours(x, stiffness):
        system = Oscillator(x, stiffness)
        results = [system.step(0.25) for _ in range(2)]
        assert results[0]["size"] == 3 and system.time == 0.5
        return results[0]["energy"] + system.x

    def theirs(x, stiffness):
        first = x - 0.25 * stiffness * x.sin()
        return first.square().sum() + first - 0.25 * stiffness * (first + 0.25).sin()

    agree(ours, theirs, tensor(device, 3), tensor(device, seed=1))


def test_what_a_function_leaves_in_its_arguments_has_gradients():
    @tr.jit
    def record(x, state, history):
        state.x = x * x
        history.append(np.sum(x**3))

    def ours(x):
        state, history = Oscillator(None, None), [1.0]
        record(x, state, history)
        return state.x + history[0] * history[1]

    agree(ours, lambda x: x * x + (x**3).sum(), tensor("cpu", 3))
    with pytest.raises(TypeError, match="must be a tensor"):
        tr.jit(lambda x, rows: np.copyto(rows[0], x))(tensor("cpu", 3), [np.zeros(3)] * 2)


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList([torch.nn.Linear(3, 3, dtype=torch.float64)] * 2)

    @tr.jit
    def forward(self, x):
        for layer in self.layers:
            x = np.tanh(np.sum(layer.weight * x, axis=1) + layer.bias)
        return x


@pytest.mark.slow
def test_a_module_shows_its_parameters(device):
    network = Network().to(device)
    first, second = network.layers
    ours, theirs = lambda x, *_: network(x), lambda x, *_: second(first(x).tanh()).tanh()
    agree(ours, theirs, tensor(device, 3), *network.parameters())


WEIGHTS, GAIN = None, 2.0


def weighted(x):
    return GAIN * WEIGHTS * x


@pytest.mark.slow
def test_the_derivative_is_that_of_the_call_as_it_was_made(device, monkeypatch):
    weights, x, table = tensor(device, 3), tensor(device, 3, seed=1), np.array([1.0, 2.0, 3.0])
    monkeypatch.setitem(globals(), "WEIGHTS", weights)
    bias = tensor(device, seed=2)
    total = tr.jit(lambda x: np.sum(weighted(x) * table) * bias)(x)
    wanted = (2 * weights * x * torch.tensor(table, device=device)).sum() * bias
    monkeypatch.setitem(globals(), "GAIN", 5.0)
    monkeypatch.setitem(globals(), "WEIGHTS", None)
    table[:] = 0
    gradients = (torch.autograd.grad(each, (weights, x, bias)) for each in (total, wanted))
    torch.testing.assert_close(*gradients)


def test_a_number_that_cannot_be_kept_must_not_change():
    class Settings:
        gain = 2.0

    total = tr.jit(lambda x: np.sum(Settings.gain * x))(tensor("cpu", 3))
    Settings.gain = 3.0
    with pytest.raises(RuntimeError, match=r"`Settings.gain` has changed"):
        total.backward()


def test_the_derivative_has_the_same_random_draws():
    rng, x = np.random.default_rng(0), tensor("cpu", 3)
    y = tr.jit(lambda x, rng: x * rng.random(3))(x, rng)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], y / x)
    assert rng.random() == np.random.default_rng(0).random(4)[3]


def test_complex_gradients_follow_pytorch(device):
    z = tensor(device, 3, dtype=torch.complex128)
    agree(tr.jit(lambda z: z * z + np.abs(z)), lambda z: z * z + z.abs(), z)


def test_a_graph_does_not_outlive_its_tensors():
    @tr.kernel
    def double(state):
        state.x[tr.index()] *= 2

    for _ in range(3):  # Compiling leaves cycles, which only the collector frees.
        double.over(3)(Oscillator(tensor("cpu", 3).clone(), None))
    state = Oscillator(tensor("cpu", 3).clone(), None)
    gc.disable()
    try:
        double.over(3)(state)
        gone = weakref.ref(state.x)
        del state
        assert gone() is None
    finally:
        gc.enable()


def then(first, second):
    return first[0] * second[0], first[1] * second[0] + second[1]


LIBRARIES = {
    "elementwise": lambda x, y: tr.elementwise(lambda a, b: math.exp(a * b))(x, y),
    "out": lambda x, y: tr.elementwise(math.hypot)(x, y, out=torch.empty_like(x)),
    "sum": lambda x, y: tr.reduce(np.add, (x, y), axis=0, map=lambda a, b: a * a * b),
    "pairs": lambda x, y: tr.reduce(then, (x, y), axis=1, init=(1.0, 0.5))[1],
    "scan": lambda x, y: tr.scan(np.multiply, x * y, axis=1),
    "formula": lambda x, y: tr.compute("s[i] = exp(x[i,k] * y[k])", x=x, y=y),
    "in place": lambda x, y: tr.compute("x[i,j] += y[j] ** 3", x=x.clone(), y=y),
    "table": lambda x, y: Interpolator(y.square(), kind="cubic")(x),
    "knots": lambda x, y: Interpolator(y.square(), y.cumsum(0) - 1, "pchip", "linear")(x),
}


@pytest.mark.parametrize("name", ["elementwise", "formula"])
def test_a_library_has_gradients(device, name):
    check(LIBRARIES[name], tensor(device, 2, 5), tensor(device, 5, seed=1))


@slow
@pytest.mark.parametrize("name", LIBRARIES)
def test_a_library_has_derivatives_of_each_mode_and_order(device, name):
    check(LIBRARIES[name], tensor(device, 2, 5), tensor(device, 5, seed=1), twice=True)


@pytest.mark.slow
def test_a_list_stands_for_an_array():
    def ours(y):
        return tr.elementwise(lambda a, b: a * b)(Interpolator(y)([0.5, 1.0]), [2.0, 3.0])

    agree(ours, lambda y: torch.stack([y[0] + y[1], 3 * y[1]]), tensor("cpu", 2))


def test_a_formula_reaches_what_its_function_has_captured(device):
    def ours(x, w):
        return tr.compute("y[i] = f(x[i])", f=lambda value: w[1] * value**2, x=x)

    agree(ours, lambda x, w: w[1] * x**2, tensor(device, 3), tensor(device, 2, seed=1))


@slow
def test_a_solve_has_gradients(device):
    def solved(y0, rate):
        options = {"t_eval": np.array([0.5, 1.0]), "rtol": 1e-11, "atol": 1e-11}
        return tr.ode.solve(lambda t, y, p: (-p * y[0],), (0, 1), y0, rate, **options).y

    def exact(y0, rate):
        return y0[:, None] * torch.exp(-rate[:, None, None] * rate.new_tensor([[0.5], [1.0]]))

    agree(solved, exact, tensor(device, 3, 1), tensor(device, 3, seed=1))


@tr.jit
def smoothed(x, steps):
    for _ in range(steps):
        x = 0.5 * (x[1:] + np.sin(x[:-1]))
    return x, x.sum()


class Model(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.table, self.rate = (torch.nn.Parameter(tensor(device, *n)) for n in ((4,), ()))

    def forward(self, x):
        y, scale = torch.empty_like(x), x.mean()
        advance.over(len(x))(y, x, self.rate)
        y, total = smoothed(y, 2)
        y = tr.elementwise(lambda a: a * scale)(y)
        y = Interpolator(self.table, outside="clamp")(y)
        return tr.compute("s = y[i] ** 2", y=y) + total + tr.reduce(np.add, y)


@slow
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_torch_compile_takes_a_whole_graph(device, backend):
    model = Model(device)
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    for size in (5, 5, 7):
        x = tensor(device, size, seed=size)
        agree(lambda x, *_: compiled(x), lambda x, *_: model(x), x, *model.parameters())


@slow
def test_torch_compile_notices_a_global_and_breaks_for_shapes_that_the_data_decide(monkeypatch):
    monkeypatch.setitem(globals(), "WEIGHTS", torch.ones(3))
    scaled, chosen = tr.jit(weighted), tr.jit(lambda x: x[x > 3])
    compiled = torch.compile(lambda x: chosen(scaled(x)) + 1, backend="aot_eager")
    assert compiled(torch.arange(3.0)).tolist() == [5]
    monkeypatch.setitem(globals(), "GAIN", 4.0)
    assert compiled(torch.arange(3.0)).tolist() == [5, 9]
