"""Per-target implementations, inline PTX and LLVM intrinsics."""

import numpy as np
import pytest

import treadle as tr


@tr.kernel
def apply(out, x, function):
    out[tr.index()] = function(x[tr.index()])


def reverse_bits(x):
    raise NotImplementedError


@tr.overload(reverse_bits, target="cuda")
def _(x):
    return tr.inline_ptx("brev.b32 $0, $1;", np.uint32, x)


@tr.overload(reverse_bits, target="cpu")
def _(x):
    return tr.llvm_intrinsic("llvm.bitreverse", np.uint32, x)


@tr.overload(reverse_bits, target="opencl")
def _(x):
    return sum([((x >> k) & 1) << (31 - k) for k in tr.unroll(range(32))])


def test_each_target_uses_its_own_escape_hatch(run):
    x = np.random.default_rng(0).integers(0, 2**32, 50, np.uint32)
    out, *_ = run(apply, np.zeros_like(x), x, reverse_bits)
    assert out.tolist() == [int(f"{value:032b}"[::-1], 2) for value in x]
    assert "brev.b32" in apply.compile_for("cuda:sm_90", out, x, reverse_bits).asm
    assert "brev" not in apply.compile_for("cpu", out, x, reverse_bits).llvm


def test_a_later_overload_is_seen_and_may_call_the_original(run, device):
    def scale(x):
        return 2 * x

    x = np.arange(4.0)
    assert run(apply, np.zeros(4), x, scale)[0].tolist() == [0, 2, 4, 6]
    tr.overload(scale, target="cuda" if device == "cpu" else "cpu")(lambda x: -x)
    assert run(apply, np.zeros(4), x, scale)[0].tolist() == [0, 2, 4, 6]
    tr.overload(scale, target=device)(lambda x: scale(x) + 1)
    assert run(apply, np.zeros(4), x, scale)[0].tolist() == [1, 3, 5, 7]


def test_an_intrinsic_with_no_vector_form_runs_for_each_item():
    x = np.linspace(-1, 1, 21)
    out = np.zeros(21, bool)
    apply(out, x, lambda x: tr.llvm_intrinsic("llvm.is.fpclass", bool, x, np.int32(0x100)))
    np.testing.assert_array_equal(out, x > 0)


@pytest.mark.parametrize(
    ("target", "function", "message"),
    [
        ("cpu", lambda x: tr.inline_ptx("exit;", None), "only on a GPU"),
        ("cuda:sm_90", lambda x: tr.inline_ptx("mov.f64 $0, $2;", float, x), r"`\$2` names none"),
        ("cuda:sm_90", lambda x: tr.inline_ptx("mov.f64 ${0:q};", float, x), "names none"),
        ("cuda:sm_90", lambda x: tr.inline_ptx("", bool), "16, 32 or 64 bits"),
        ("cpu", lambda x: tr.llvm_intrinsic("system", float, x), "not the name of an intrinsic"),
        ("cpu", lambda x: tr.llvm_intrinsic("llvm.nothing", float, x), "LLVM cannot compile"),
        ("cpu", lambda x: tr.llvm_intrinsic("llvm.nvvm.rsqrt.approx.d", float, x), "LLVM cannot"),
        ("cuda:sm_90", lambda x: tr.llvm_intrinsic("llvm.sin", float, x), "LLVM cannot compile"),
    ],
)
def test_bad_escapes_never_abort(target, function, message):
    with pytest.raises(tr.CompileError, match=message):
        apply.compile_for(target, np.zeros(1), np.zeros(1), function)


def test_bad_registrations():
    with pytest.raises(ValueError, match='"cpu" or "cuda" or "opencl"'):
        tr.overload(reverse_bits, target="gpu")
    with pytest.raises(TypeError, match="written in Python"):
        tr.overload(abs, target="cpu")
