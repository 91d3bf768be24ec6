"""The headers that `jitify` and `translate_cucomplex` supply. Without a GPU they only compile."""

import shutil

import numpy as np
import pytest

import treadle as tr
from treadle.cuda import RawKernel, RawModule, origins, standard, toolkit

PUT = 'extern "C" __global__ void put(int* out) { *out = VALUE; }'


@pytest.fixture(params=["without CuPy", "with CuPy"])
def either_headers(request, monkeypatch):
    origins._libraries.clear()
    if request.param == "without CuPy":
        monkeypatch.setattr(toolkit, "_cupy_headers", lambda: None)
    elif not toolkit._cupy_headers():
        pytest.skip("needs CuPy")


def agrees(kernel, arguments, expected):
    """Compile a kernel of one thread that fills an array, and on a GPU check the array."""
    kernel.compile()
    if "cuda:0" in tr.devices():
        out = tr.zeros(len(expected), expected.dtype, device="cuda")
        kernel((1,), (1,), (out, *arguments))
        np.testing.assert_allclose(tr.to(out, "cpu"), expected, rtol=1e-5)


def filling(cases):
    return "".join(f"out[{n}] = {text};\n" for n, text in enumerate(cases))


def ptx_of(kernel):
    origins._libraries.clear()
    kernel.compile()
    return kernel._origin._wanted()[0]._units[kernel.name].ptx


@pytest.mark.slow
@pytest.mark.parametrize(("Z", "f", "dtype"), [("Float", "f", "c8"), ("Double", "", "c16")])
def test_cucomplex_is_translated(either_headers, Z, f, dtype):
    a, b = 1.5 - 2j, 0.25 + 3j
    cases = {
        f"cuCsub{f}(a, cuCadd{f}(a, b))": -b,
        f"cuCmul{f}(a + b, b)": (a + b) * b,
        f"cuCdiv{f}(a, a - b)": a / (a - b),
        f"cuCfma{f}(a, b, cuConj{f}(a))": a * b + a.conjugate(),
        f"make_cu{Z}Complex(cuCabs{f}(a), cuCimag{f}(b))": abs(a) + 3j,
        "cuComplexFloatToDouble(cuComplexDoubleToFloat(make_cuDoubleComplex(real, 2)))": 1.5 + 2j,
        "make_cuComplex(1, 2)": 1 + 2j,
        "a * real + exp(b) / thrust::conj(a)": a * 1.5 + np.exp(b) / a.conjugate(),
        "a.imag() * isfinite(a)": -2,
    }
    code = f"""#include "cuComplex.h"
    extern "C" __global__ void all(cu{Z}Complex* out, cu{Z}Complex a, cu{Z}Complex b) {{
      auto real = cuCreal{f}(a);
      {filling(cases)}
    }}"""
    kernel = RawKernel(code, "all", translate_cucomplex=True)
    agrees(kernel, (a, b), np.array([*cases.values()], dtype))


@pytest.mark.skipif(not shutil.which("g++"), reason="nvcc needs a host compiler")
def test_cucomplex_is_translated_for_nvcc(either_headers):
    code = """#include <cuComplex.h>
    extern "C" __global__ void square(cuComplex* out, cuComplex z) { *out = cuConjf(z * z); }"""
    agrees(RawKernel(code, "square", (), "nvcc", True), (1 + 2j,), np.complex64([-3 - 4j]))


@pytest.mark.slow
def test_cupys_complex_header_needs_no_cupy(monkeypatch):
    monkeypatch.setattr(toolkit, "_cupy_headers", lambda: None)
    code = """#include <cupy/complex.cuh>
    template <class T> __global__ void mix(T* out, T z) {
      out[0] = 2 * z - 0.5, out[1] = z / complex<double>(0, 2), out[2] = 1.0 / z + 3;
    }"""
    z, kernel = 1 + 2j, RawKernel(code, "mix<thrust::complex<float>>")
    agrees(kernel, (z,), np.complex64([2 * z - 0.5, z / 2j, 1 / z + 3]))
    with pytest.raises(tr.CompileError, match="come with CuPy"):
        RawModule("#include <cupy/carray.cuh>").compile()


@pytest.mark.slow
def test_jitify_supplies_the_standard_library(either_headers):
    x = 2.25
    cases = {
        "sqrt(x) + std::pow(x, 2) + pow(x, 0.5) + std::abs(-x) + abs(-1)": 3 + x**2 + x + 1,
        "M_PI * (x < INFINITY) * std::isnan(NAN)": np.pi,
        "std::numeric_limits<uint16_t>::max() + (INT_MAX - INT32_MAX) + FLT_RADIX": 65537,
        "std::max(x, 3.0) + min(x, 1.0) + std::clamp(x, 0.0, 2.0)": 6,
        "std::abs(z) + abs(z) + std::real(std::pow(z, 2.0)) + imag(pow(z, z) / pow(z, z))": 3,
        "std::accumulate(a.begin(), a.end(), 0) + *std::max_element(a.begin(), a.end())": 11,
        "std::get<1>(std::make_tuple(1, x)) + std::make_pair(4, x).first": 4 + x,
        "std::is_same_v<std::decay_t<const int&>, int32_t> + std::plus<int>()(1, std::move(2))": 4,
    }
    includes = "".join(f"#include <{name}>\n" for name in standard.HEADERS if "." not in name)
    code = f"""#include <stdint.h>\n#include "math.h"\n{includes}
    #include <cub/block/block_reduce.cuh>
    #include <cooperative_groups.h>
    using namespace std;
    template <class T, class = typename std::enable_if<std::is_floating_point<T>::value>::type>
    __global__ void all(T* out, T x) {{
      std::complex<T> z(3, 4);
      std::array<int, 3> a = {{1, 4, 2}};
      assert(x > 0);
      {filling(cases)}
    }}"""
    agrees(RawKernel(code, "all<double>", jitify=True), (x,), np.array([*cases.values()]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("header", "value"),
    [
        ("type_traits", "std::is_integral<int>::value + 1000"),
        ("complex", "std::complex<float>(1, 1001).imag()"),
        ("float.h", "FLT_EPSILON * 0x1p23f + DBL_MANT_DIG + FLT_MIN_EXP + 1072"),
    ],
)
def test_a_standard_header_stands_alone_and_is_cached(header, value):
    code = f"#include <{header}>\n#define VALUE {value}\n{PUT}"
    assert b", 1001;" in ptx_of(RawKernel(code, "put", jitify=True))
    assert ptx_of(RawKernel(code, "put", jitify=True)) == b""  # The cache keeps no PTX.


def test_without_jitify_a_standard_header_is_an_error_that_offers_it():
    code = f"#include <cstdint>\n#define VALUE INT8_MAX\n{PUT}"
    assert b", 127;" in ptx_of(RawKernel(code, "put", ["-std=c++11"], jitify=True))
    with pytest.raises(tr.CompileError, match="(?s)cannot open source file.*jitify=True"):
        RawKernel(code, "put").compile()


def test_the_users_own_files_come_before_standard_headers(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/all.h").write_text('#include "math.h"\n#include <vector>\n')
    (tmp_path / "lib/math.h").write_text("#define OWN 1000\n")
    (tmp_path / "vector").write_text("#define VALUE OWN + 1\n")
    kernel = RawKernel(f"#include <lib/all.h>\n{PUT}", "put", [f"-I{tmp_path}"], jitify=True)
    assert b", 1001;" in ptx_of(kernel)


def test_jitify_leaves_out_a_missing_header_until_it_appears(tmp_path):
    (tmp_path / "a.h").write_text("#include <b.h>\n#ifndef VALUE\n#define VALUE 1001\n#endif\n")
    options = [f"-I{tmp_path}"]
    build = lambda: ptx_of(RawKernel(f'#include "a.h"\n{PUT}', "put", options, jitify=True))
    with pytest.warns(UserWarning, match="left out the header b.h"):
        assert b", 1001;" in build()
    assert build() == b""
    (tmp_path / "b.h").write_text("#define VALUE 1002\n")
    assert b", 1002;" in build()
