"""Parameter types as the compiler reports them, and the bytes that arguments become."""

import importlib.util
import struct
import sys

import numpy as np
import pytest

from treadle.cuda import RawModule
from treadle.cuda.arguments import Signature
from treadle.cuda.parameters import Kind, Parameter, Passing
from treadle.runtime.array import make

TYPES = {
    "float": "float",
    "const double": "double",
    "bool": "bool",
    "unsigned char": "unsigned char",
    "int": "int",
    "size_t": "unsigned long long",
    "Small": "short",
    "real": "float",
    "__half": "half",
    "__nv_bfloat16": "struct<2 bytes>",
    "float2": "float2",
    "int3": "int3",
    "Pair": "struct<16 bytes>",
    "Complex<double>": "complex<double>",
    "float*": "float*",
    "const float* __restrict__": "const float*",
    "volatile unsigned*": "unsigned int*",
    "const volatile long*": "const int*" if sys.platform == "win32" else "const long long*",
    "float (*)[3]": "float*",
    "const float (*)[3]": "const float*",
    "float4*": "float4*",
    "const __half*": "const half*",
    "Complex<float>*": "complex<float>*",
    "Pair*": "struct<16 bytes>*",
    "void*": "void*",
    "Opaque*": "void*",
    "int (*)(int)": "void*",
    "float* const*": "const void**",
}
PREAMBLE = """
#include <cuda_fp16.h>
#include <cuda_bf16.h>
enum class Small : short { one };
typedef float real;
struct Pair { int id; double weight; };
struct Opaque;
template <class T> struct Complex { typedef T value_type; T x, y; T imag() const { return y; } };
"""
PAIR = np.dtype([("id", "i4"), ("weight", "f8")], align=True)
ADDRESS = 1 << 40


def parameters_of(types, preamble):
    code = f'{preamble}\nextern "C" __global__ void k({", ".join(types)}) {{}}'
    ((_, codes),) = RawModule(code=code)._origin.prepare("k")
    return dict(zip(types, map(Parameter.decode, codes), strict=True))


@pytest.fixture(scope="module")
def parameters():
    untyped = {f"{size} bytes": Parameter(Passing.VALUE, Kind.UNKNOWN, size) for size in (4, 8)}
    return parameters_of(TYPES, PREAMBLE) | untyped


def packed(parameter, value):
    signature = Signature("k", [parameter])
    return signature.layout.pack(*signature.convert([value]))


def array(dtype, view=lambda whole: whole, writable=True):
    """A GPU array's description, with no memory."""
    dtype = np.dtype(dtype)
    strides = (6 * dtype.itemsize, dtype.itemsize)
    return view(make(None, 0, ADDRESS, dtype, (4, 6), strides, writable))


def test_the_compiler_tells_the_real_types(parameters):
    assert {written: str(parameters[written]) for written in TYPES} == TYPES


def test_values_arrive_as_the_parameters_type(parameters):
    address = np.uint64(ADDRESS)
    for written, value, expected in [
        ("float", 0.1, np.float32(0.1)),
        ("float", 3, np.float32(3)),
        ("float", np.float64(2.5), np.float32(2.5)),
        ("const double", np.float32(0.1), np.float64(np.float32(0.1))),
        ("__half", 1.5, np.float16(1.5)),
        ("int", np.int64(-7), np.int32(-7)),
        ("int", np.array([5]), np.int32(5)),
        ("size_t", 2**64 - 1, np.uint64(2**64 - 1)),
        ("bool", np.True_, np.True_),
        ("Complex<double>", 2, np.complex128(2)),
        ("Complex<double>", np.complex64(1 - 2j), np.complex128(1 - 2j)),
        ("float2", 1 + 2j, np.complex64(1 + 2j)),
        ("int3", (1, 2, 3), np.int32([1, 2, 3])),
        ("int3", np.int32([1, 2, 3]), np.int32([1, 2, 3])),
        ("Pair", np.zeros(1, PAIR), np.zeros(16, np.uint8)),
        ("float*", None, np.uint64(0)),
        ("float*", array("f4"), address),
        ("float*", array("c8"), address),
        ("float*", array("f4", lambda a: a[1:2, ::6]), address + 24),
        ("float*", array("f4", lambda a: a[:0, ::2]), address),
        ("const float* __restrict__", array("f4", writable=False), address),
        ("volatile unsigned*", array("i4"), address),
        ("const __half*", array("f2"), address),
        ("Pair*", array(PAIR), address),
        ("void*", array("f8"), address),
        ("4 bytes", -1, np.int32(-1)),
        ("4 bytes", 0.1, np.float32(0.1)),
        ("4 bytes", np.int64(3), np.int32(3)),
        ("8 bytes", 0.1, np.float64(0.1)),
        ("8 bytes", array("f4"), address),
    ]:
        assert packed(parameters[written], value) == expected.tobytes(), (written, value)


def test_wrong_arguments_are_named(parameters):
    for written, value, error, message in [
        ("float*", array("f8"), TypeError, r"type float\*, but it is a GPU array of float64"),
        ("float*", array("i4"), TypeError, "array of int32"),
        ("Complex<float>*", array("f8"), TypeError, "array of float64"),
        ("Pair*", array([("x", "f8")]), TypeError, "Convert the array"),
        ("float*", array("f4", lambda a: a[:, ::2]), ValueError, r"strides \(24, 8\)"),
        ("float*", array("f4", lambda a: a[0, ::-1]), ValueError, "C-ordered copy"),
        ("float*", array("f4", lambda a: a.T), ValueError, "column-major"),
        ("float4*", array("f4", lambda a: a[0, 1:]), ValueError, "multiple of 16"),
        ("float*", array("f4", writable=False), ValueError, "read-only"),
        ("float*", np.zeros(3, "f4"), TypeError, "(?s)host array.*tr.to"),
        ("float*", 1.0, TypeError, "Pass a GPU array"),
        ("float*", -1, TypeError, "no address"),
        ("int", 1.0, TypeError, "Pass an integer"),
        ("int", array("i4"), TypeError, "Pass an integer"),
        ("int", 2**31, OverflowError, "not within"),
        ("size_t", -1, OverflowError, "not within"),
        ("bool", 2, OverflowError, "not within"),
        ("float", 1e300, OverflowError, "too large"),
        ("float", 1j, TypeError, "real number"),
        ("float", "1", TypeError, "real number"),
        ("int3", (1, 2), TypeError, "tuple of 3"),
        ("int3", np.float32([1, 2, 3]), TypeError, "tuple of 3"),
        ("Pair", np.zeros(3), TypeError, "of 16 bytes"),
        ("4 bytes", np.float64(1), TypeError, "of 4 bytes"),
        ("4 bytes", array("f4"), TypeError, "of 4 bytes"),
        ("8 bytes", np.zeros(2, "f4"), TypeError, "host array"),
    ]:
        with pytest.raises(error, match=message) as caught:
            packed(parameters[written], value)
        assert str(caught.value).startswith("args[0] of `k`")


def test_a_wrong_count_shows_the_signature(parameters):
    with pytest.raises(TypeError, match=r"`k\(float\*, int\)` takes 2 argument\(s\), and got 1"):
        Signature("k", [parameters["float*"], parameters["int"]]).convert([None])


@pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="needs CuPy's headers")
def test_cupys_types_are_known():
    types = ["complex<float>*", "CArray<double, 2>", "CArray<int, 2, true, true>"]
    found = parameters_of(types, "#include <cupy/complex.cuh>\n#include <cupy/carray.cuh>")
    assert [*map(str, found.values())] == [*types[:2], "CArray<int, 2, true>"]
    expected = struct.pack("=6q", ADDRESS, 24, 6, 4, 8, 48)
    assert packed(found[types[1]], array("f8").T) == expected
    with pytest.raises(ValueError, match="C-ordered"):
        packed(found[types[2]], array("i4").T)
