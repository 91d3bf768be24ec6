"""The table of llvmlite's C functions, against llvmlite's own declarations."""

import ctypes

import pytest
from llvmlite import binding

from treadle.runtime.native import llvm, toolchain
from treadle.runtime.native.processors import host_target


def passed_as(type):
    return (
        "pointer" if type._type_ in ("z", "P") or hasattr(type, "contents") else ctypes.sizeof(type)
    )


def test_each_function_is_declared_as_llvmlite_declares_it():
    for name, signature in llvm.SIGNATURES.items():
        ours, theirs = llvm.function(name), getattr(binding.ffi.lib, f"LLVMPY_{name}")
        if theirs.argtypes is not None:
            assert [*map(passed_as, ours.argtypes)] == [*map(passed_as, theirs.argtypes)], name
        if signature[0] != "-":
            assert passed_as(ours.restype) == passed_as(theirs.restype), name


def test_the_host_and_the_version_are_llvmlites(monkeypatch):
    monkeypatch.delenv("TREADLE_CPU", raising=False)
    assert host_target.__wrapped__()[1:4] == (
        binding.get_process_triple(),
        binding.get_host_cpu_name(),
        binding.get_host_cpu_features().flatten(),
    )
    assert llvm.version() == ".".join(map(str, binding.llvm_version_info))


@pytest.mark.parametrize(
    ("body", "words"),
    [("nonsense", "expected instruction"), ("%a = add i8 %a, 1\nret void", "Only PHI nodes")],
)
def test_a_complaint_is_raised(body, words):
    with pytest.raises(RuntimeError, match=words):
        toolchain.generate(host_target(), f"define void @f() {{\n{body}\n}}", (), True)
