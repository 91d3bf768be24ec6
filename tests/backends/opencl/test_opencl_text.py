"""What needs no driver: the text for each target, its limits, and the choice of a device."""

import math
import re
import warnings

import numpy as np
import pytest
from assembling import assemble
from projects import Project

import treadle as tr
from treadle.backends.opencl import nvidia, software

X = np.zeros(1024, np.float32)


def text_of(function, *arguments, target="opencl:apple", group=None, **options):
    launch = tr.kernel(function, **options).over(1024, group=group)
    return launch.compile_for(target, *arguments).asm


def wave(x):
    i = tr.index()
    x[i] = math.sin(i / len(x))


def decay(x, dt, tau):
    x[tr.index()] *= math.exp(-dt / tau)


def count(totals, keys):
    totals[keys[tr.index()]] += 1


@pytest.fixture
def unwarned(monkeypatch):
    monkeypatch.setattr(software, "_warned", set())


@pytest.mark.filterwarnings("ignore:this line computes in float64")
def test_apples_text_has_no_float64_and_no_wide_atomics():
    for given in ((wave, X), (count, np.zeros(9), np.zeros(1024, int))):
        assert re.search(r"\bdouble\b", text_of(*given, target="opencl:generic"))
        assert not re.search(r"double|\batom_|EXTENSION", text_of(*given))


def test_the_line_that_pays_for_float64_is_named_once(unwarned):
    with pytest.warns(RuntimeWarning, match="computes in float64") as caught:
        text_of(wave, X), text_of(wave, X[::2])
    assert [(w.filename, w.lineno) for w in caught] == [
        (__file__, wave.__code__.co_firstlineno + 2)
    ]


def test_the_host_and_fastmath_spare_the_device_its_float64(unwarned):
    with warnings.catch_warnings(action="error"):
        for text in (text_of(decay, X, 0.1, 3.0), text_of(wave, X, fastmath=True)):
            assert "f64_" not in text.partition("kernel void")[2]


def test_a_limit_is_named():
    def tiled(x):
        tile = tr.shared(9000, np.float32)
        tile[tr.local_index()] = x[tr.index()]
        tr.barrier()
        x[tr.index()] = tile[0]

    def total(*, x=tuple(X.copy() for _ in range(130))):
        x[0][tr.index()] = sum([each[tr.index()] for each in x])

    def in_ptx(x):
        x[tr.index()] = tr.inline_ptx("mov.b32 $0, $1;", np.float32, x[tr.index()])

    for given, group, message in [
        ((tiled, X), 64, "shared memory to 36,0.. bytes.* limit is 32,768(.|\n)*tr.shared"),
        ((tiled, X), 512, "groups of 512 items.* limit is 256"),
        ((total,), None, "uses 130 arrays.* takes 126"),
        ((in_ptx, X), None, "inline_ptx` cannot run on an OpenCL device"),
    ]:
        with pytest.raises(tr.CompileError, match=message):
            text_of(*given, group=group)


@pytest.mark.filterwarnings("ignore:this line computes in float64")
@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_a_64_bit_atomic_is_refused_unless_it_only_accumulates(dtype):
    def ticket(x, counter):
        x[tr.index()] = tr.atomic_add(counter, 0, 1)

    def claim(x, counter):
        tr.atomic_cas(counter, 0, 0, tr.index())

    def bump(counter):
        return tr.atomic_max(counter, 0, tr.index())

    def accumulate(x, counter):
        tr.atomic_add(counter, 1, 1), bump(counter)

    counter = np.zeros(2, dtype)
    for function in (ticket, claim):
        assert "atom_" in text_of(function, X, counter, target="opencl:generic")
        assert "atomic_" in text_of(function, X, counter.astype(np.int32))
        with pytest.raises(tr.CompileError, match="limited to 32 bits(.|\n)*tr.atomic_"):
            text_of(function, X, counter)
    assert not re.search(r"\batom_", text_of(accumulate, X, counter))


def test_the_environment_says_what_auto_stands_for(monkeypatch):
    monkeypatch.setenv("TREADLE_DEVICE", "cpu")
    assert type(tr.zeros(1, device="auto")) is np.ndarray
    monkeypatch.setenv("TREADLE_DEVICE", "metal")
    with pytest.raises(ValueError, match="unknown device 'metal' in TREADLE_DEVICE"):
        tr.zeros(1, device="auto")


def test_pyopencl_is_imported_only_for_its_devices(tmp_path):
    project = Project(tmp_path)
    project.write(
        "main.py",
        """
        tr.zeros(1, device="auto"), tr.devices(), tr.to(bytearray(1), "cpu")
        assert "pyopencl" not in sys.modules
        sys.modules["pyopencl"] = None
        try:
            tr.zeros(1, device="opencl")
        except tr.DeviceError as error:
            print(error)
        """,
    )
    assert "treadle[opencl]" in project.run(TREADLE_DEVICE=None)


def test_a_clamp_that_nvidias_assembler_gets_wrong_is_hidden_from_it():
    ptx = b"""
        .version 7.8\n.target sm_90
        .address_size 64
        .entry f() { .reg .b32 %r<5>;
        min.s32 %r2, %r1, 3; max.s32 %r3, %r2, 0; max.s32 %r4, %r1, 0; ret; }"""
    corrected = nvidia.corrected(ptx, False)
    assert re.findall(rb"max.s32 (%r.)", corrected) == [b"%r4"]
    assemble(corrected.decode())


def test_a_kernel_that_walks_rows_gets_hints_for_nvidias_assembler():
    ptx = b""".version 7.8\n.target sm_90, texmode_independent\n.address_size 64
        .entry f(\n.param .u64 row\n)\n.reqntid 64, 1, 1\n{ .reg .f32 %f<4>; .reg .b64 %rd;
        ld.param.u64 %rd, [row];\n\tld.global.v4.f32 {%f0, %f1, %f2, %f3}, [%rd]; ret; }"""
    assert nvidia.corrected(ptx, False) == ptx
    hinted = nvidia.corrected(ptx, True).decode()
    assert "L2::256B" in hinted
    assemble(hinted)
