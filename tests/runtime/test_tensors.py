"""PyTorch never gets a wrong gradient or a wrong trace from code that it cannot see into."""

import subprocess
import sys
import types
import warnings

import numpy as np
import pytest

import treadle as tr

torch = pytest.importorskip("torch")


def triple(y, x):
    y[tr.index()] = 3 * x[tr.index()]


TRIPLE = tr.kernel(triple)
CUBE = tr.formula("y[i] = x[i] ** 3")


def through(kernel):
    def call(x):
        y = torch.empty(x.shape, dtype=x.dtype, device=x.device)
        kernel(y, x)
        return y

    return call


def copied(x):
    y = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    tr.copy_to(y, x)
    return y


def captured(x):
    return tr.elementwise(lambda k: x[k])(torch.arange(3, device=x.device))


def solved(**given):
    given = {"y0": [0.0], "p": 1.0, **given}
    return tr.ode.solve(lambda t, y, p: (p,), (0, 1), given["y0"], given["p"]).y


def interpolated(x):
    return tr.interp.Interpolator(torch.arange(4.0, device=x.device).double() * 5)(x)


# What each call gives for [1, 1, 1].
CALLS = {
    "kernel": (through(TRIPLE), 3),
    "elementwise": (tr.elementwise(lambda mass: 2 * mass), 2),
    "closure": (captured, 1),
    "reduce": (lambda x: tr.reduce(np.add, x), 3),
    "scan": (lambda x: tr.scan(np.multiply, x), 1),
    "copy": (copied, 1),
    "coordinates": (interpolated, 5),
    "table": (lambda x: tr.interp.Interpolator(x)(0.5), 1),
    "parameters": (lambda x: solved(p=x), 1),
    "state": (lambda x: solved(y0=x[:, None]), 2),
}
each_call = pytest.mark.parametrize("call, value", CALLS.values(), ids=CALLS)


def ones(device, **options):
    return torch.ones(3, dtype=torch.float64, device=device, **options)


def is_all(found, value):
    return np.allclose(tr.to(found, "cpu"), value)


@each_call
def test_a_tensor_that_requires_gradients_joins_the_graph_only_while_they_are_recorded(
    device, call, value
):
    x = ones(device, requires_grad=True)
    for _ in range(4):  # Stubs are made for both of these.
        assert is_all(call(x.detach()), value)
        with torch.no_grad():
            assert is_all(call(x), value)
    found = call(x)
    assert found.requires_grad and is_all(found.detach(), value)
    with torch.inference_mode():
        assert is_all(call(x), value)


def jit_trace(call, x):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.jit.trace(call, x, check_trace=False)


def make_fx(call, x):
    return torch.fx.experimental.proxy_tensor.make_fx(call)(x)


def export(call, x):
    module = type("Module", (torch.nn.Module,), {"forward": lambda self, x: call(x)})
    return torch.export.export(module(), (x,))


@pytest.mark.parametrize("trace", [jit_trace, make_fx, lambda *given: export(*given).module()])
@pytest.mark.parametrize(
    "call", [through(TRIPLE), lambda x: CUBE(x=x), lambda x: tr.reduce(np.add, x)]
)
def test_a_trace_replays_the_call(device, trace, call):
    for _ in range(4):
        call(ones(device))
    assert torch.equal(trace(call, ones(device))(2 * ones(device)), call(2 * ones(device)))


class Triple(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return through(TRIPLE)(x)

    @staticmethod
    def backward(context, cotangent):
        return through(TRIPLE)(cotangent)

    @staticmethod
    def jvp(context, tangent):
        return through(TRIPLE)(tangent)


def test_a_users_own_function_has_gradients_and_can_be_traced(device):
    x = ones(device, requires_grad=True)
    assert torch.autograd.gradcheck(
        Triple.apply, x, check_forward_ad=True, check_undefined_grad=False
    )
    assert jit_trace(Triple.apply, ones(device))(5 * ones(device)).tolist() == [15] * 3


def test_a_custom_operator_can_be_traced_and_compiled_whole(device):
    operator = torch.library.custom_op(
        f"treadle_tests::triple_{device}", mutates_args=(), schema="(Tensor x) -> Tensor"
    )(through(TRIPLE))
    operator.register_fake(torch.empty_like)
    compiled = torch.compile(lambda x: operator(x), backend="aot_eager", fullgraph=True)
    for replay in (jit_trace(lambda x: operator(x), ones(device)), compiled):
        assert replay(5 * ones(device)).tolist() == [15] * 3


def test_a_mode_that_only_watches_is_no_trace(device):
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False):
        assert through(TRIPLE)(ones(device)).tolist() == [3] * 3


def test_what_has_no_derivative_refuses_a_tensor_that_requires_gradients(device):
    x = ones(device, requires_grad=True)
    with pytest.raises(TypeError, match=r"(?s)`x` is a tensor that requires gradients.*detach"):
        CUBE.vjp(ones(device), x=x)
    with pytest.raises(TypeError, match="`y` is stored to .* must be a tensor"):
        TRIPLE(tr.zeros(3, device=device), x)


WEIGHTS = None


class Weighted:
    def __call__(self, value):
        return WEIGHTS[0] * value


def test_a_tensor_in_the_globals_of_a_method_is_refused(device, monkeypatch):
    monkeypatch.setitem(globals(), "WEIGHTS", ones(device, requires_grad=True))
    for x in (ones(device), ones(device, requires_grad=True)):
        with pytest.raises(TypeError, match=r"(?s)requires gradients.*\.detach\(\)"):
            tr.compute("y[i] = f(x[i])", f=Weighted(), x=x)


def test_a_parameter_that_is_never_read_does_no_harm(device):
    @tr.kernel
    def scale(y, model):
        y[tr.index()] = model.gain[0]

    y, unread = 0 * ones(device), torch.ones(1, requires_grad=True)
    scale(y, tr.to(types.SimpleNamespace(gain=np.array([7.0]), unread=unread), device))
    assert y.tolist() == [7] * 3


def test_moving_a_tensor_that_requires_gradients_is_refused(gpu):
    for source, destination in (("cpu", gpu), (gpu, "cpu")):
        with pytest.raises(TypeError, match=r"\.detach\(\)"):
            tr.to(ones(source, requires_grad=True), destination)


class Boxed:
    def __init__(self, tensor):
        self.tensor = tensor


tr.adapt(Boxed, lambda box: box.tensor)


@tr.kernel
def into_field(holder, x):
    holder.y[tr.index()] = x[tr.index()]


STORES = {
    "kernel": TRIPLE,
    "view": lambda y, x: TRIPLE(y[1:], x),
    "field": lambda y, x: into_field.over(3)(types.SimpleNamespace(y=y), x),
    "adapter": lambda y, x: TRIPLE(Boxed(y), x),
    "elementwise": lambda y, x: tr.elementwise(abs)(x[None], out=y[None]),
    "formula": lambda y, x: CUBE(y=y, x=x),
    "copy": tr.copy_to,
}


@pytest.mark.parametrize("store", STORES.values(), ids=STORES)
def test_every_store_raises_the_version_and_no_load_does(device, settled, store):
    y, x = ones(device), ones(device)
    settled(lambda: store(y, x))
    for _ in range(3):
        before = y._version
        store(y, x)
        assert y._version > before and x._version == 0
    with torch.inference_mode():  # Such tensors have no version.
        store(ones(device), x)


def test_overwriting_a_saved_tensor_is_pytorchs_own_error(device, kernel):
    w, y = ones(device, requires_grad=True), ones(device)
    loss = (w * y).sum()
    kernel(triple)(y, ones(device))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_raw_kernel_counts_as_storing_through_each_pointer_that_is_not_const(gpu, settled):
    code = 'extern "C" __global__ void k(double* y, const double* x) { *y = *x; }'
    raw, y, x = tr.cuda.RawKernel(code, "k"), ones(gpu), ones(gpu)
    for _ in range(6):
        before = y._version
        raw((1,), (1,), (y, x))
        assert y._version > before and x._version == 0
    with pytest.raises(TypeError, match="requires gradients"):
        raw((1,), (1,), (y, x.requires_grad_()))


def test_a_stub_reads_any_layout_of_a_host_tensor(settled):
    whole = torch.arange(240.0).reshape(12, 20)
    for source in (whole, whole.double(), whole.to(torch.int8), whole.to(torch.complex64)):
        for x in (source, source[:, ::2], source.T, source[1::3, 1:], source[3], source[:, 3]):
            y = torch.zeros(x.shape, dtype=x.dtype)
            settled(lambda: TRIPLE(y, x))
            assert torch.equal(y, 3 * x)
    x = torch.tensor([1 + 2j])
    for good, refused in ((x, x.conj()), (x.imag, x.conj().imag), (x.real, x.real.to("meta"))):
        y = torch.zeros_like(good)
        settled(lambda: TRIPLE(y, good))
        with pytest.raises(tr.CompileError, match="`x` is a"):
            TRIPLE(y, refused)


COMPILED = """
import warnings
{imports}
import numpy as np

@tr.kernel
def double(out, x):
    out[tr.index()] = 2 * x[tr.index()]

@torch.compile(backend="aot_eager")
def model(x):
    out = torch.empty_like(x)
    double.over(len(x))(out, x.abs())
    out = tr.elementwise(lambda a: a + 1)(out)
    out = tr.compute("y[i] = x[i] * x[i]", x=out)
    out = tr.interp.Interpolator(np.arange(100.0))(out)
    return out.abs() + tr.reduce(np.add, out)

warnings.simplefilter("error", UserWarning)
for size in (3, 3, 3, 3, 4, 5):
    assert model(-torch.ones(size)).tolist() == [9 + 9 * size] * size
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "imports", ["import treadle as tr, torch", "import torch._dynamo, treadle as tr"]
)
def test_first_calls_inside_torch_compile(tmp_path, imports):
    (tmp_path / "job.py").write_text(COMPILED.format(imports=imports))
    done = subprocess.run([sys.executable, tmp_path / "job.py"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
