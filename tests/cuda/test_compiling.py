"""Compiling and caching CUDA C++, none of which needs a GPU."""

import io
import os
import pickle
import shutil
import threading

import pytest

import treadle as tr
from treadle.cuda import RawKernel, RawModule, building, compilers, nvrtc, origins, toolkit

FILL = """
template <class T, int N> __global__ void fill(T* out) { out[threadIdx.x] = N; }
"""
HEADED = '#include "a.h"\nextern "C" __global__ void put(int* out) { *out = VALUE; }'


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TREADLE_LOG", "1")
    origins._libraries.clear()


def counted(action):
    """How many kernels are compiled and found on disk, as if in a new process."""
    origins._libraries.clear()
    before = tr.stats()
    action()
    return tr.stats().compiled - before.compiled, tr.stats().disk_hits - before.disk_hits


def unit_of(kernel):
    kernel.compile()
    return kernel._origin._wanted()[0]._units[kernel.name]


def test_instances_are_cached_one_by_one(capsys):
    names = [f"fill<{kind}, {n}>" for kind in ("int", "float") for n in range(3)]
    assert counted(RawModule(code=FILL, name_expressions=names).compile) == (6, 0)
    assert counted(RawModule(code=FILL, name_expressions=names[::-1]).compile) == (0, 6)
    assert counted(lambda: RawModule(code=FILL).get_function(names[4]))[0] == 0
    assert counted(RawModule(code=FILL, name_expressions=[*names, "fill<int, 9>"]).compile) == (
        1,
        6,
    )
    first, second = capsys.readouterr().err.splitlines()
    assert "and 3 more for cuda:sm_" in first and "no bundle or cache holds" in first
    assert "compiled fill<int, 9> for" in second and "not been asked" in second


def test_listed_names_are_compiled_on_demand_until_many_are_wanted():
    names = [f"fill<int, {n}>" for n in range(6)]
    module = RawModule(code=FILL, name_expressions=names)
    assert [counted(lambda: module.get_function(name))[0] for name in names] == [1, 1, 4, 0, 0, 0]


def test_batches_share_out_names_that_recur_in_a_pattern(monkeypatch):
    monkeypatch.setattr(building.system, "usable_cpus", lambda: 4)
    dealt = building.batches([f"{a}{b}" for a in "abcd" for b in "1234"])
    assert [sorted(name[1] for name in batch) for batch in dealt] == [list("1234")] * 4


def test_threads_that_ask_at_once_compile_once():
    def ask_together():
        kernels = [RawKernel(FILL, "fill<int, 1>") for _ in range(8)]
        threads = [threading.Thread(target=kernel.compile) for kernel in kernels]
        [thread.start() for thread in threads], [thread.join() for thread in threads]

    assert counted(ask_together) == (1, 0)


def test_options_targets_and_line_information_are_in_the_key(monkeypatch):
    def build(target="cuda:sm_90", options=()):
        return counted(lambda: RawKernel(FILL, "fill<int, 1>", options).compile(target=target))

    assert [build(), build(), build("cuda:sm_80"), build(options=["-DX"])] == [
        *((1, 0), (0, 1), (1, 0), (1, 0))
    ]
    assert b".debug_line" not in unit_of(RawKernel(FILL, "fill<int, 1>")).cubin
    monkeypatch.setenv("TREADLE_LINE_INFO", "1")
    cubin = unit_of(RawKernel(FILL, "fill<int, 1>")).cubin
    assert b".debug_line" in cubin and b"source.cu" in cubin


def test_a_damaged_entry_is_built_again(tmp_path, capsys):
    build = lambda: RawKernel(FILL, "fill<int, 1>").compile()
    counted(build)
    largest = max((tmp_path / "cache").glob("*/*.entry"), key=os.path.getsize)
    largest.write_bytes(largest.read_bytes()[:-9])
    assert [counted(build), counted(build)] == [(1, 0), (0, 1)]
    assert "damaged" in capsys.readouterr().err


def test_no_compile_allows_only_hits(monkeypatch):
    RawKernel(FILL, "fill<int, 1>").compile()
    monkeypatch.setenv("TREADLE_NO_COMPILE", "1")
    assert counted(RawKernel(FILL, "fill<int, 1>").compile) == (0, 1)
    with pytest.raises(tr.CompileError, match="NO_COMPILE.*`fill<int, 2>`.*not been asked"):
        RawKernel(FILL, "fill<int, 2>").compile()


@pytest.fixture
def folders(tmp_path):
    """`a.h` includes `deep/b.h`, and an empty folder is searched before theirs."""
    early, late = tmp_path / "project/early", tmp_path / "project/late"
    (late / "deep").mkdir(parents=True), early.mkdir()
    (late / "a.h").write_text("#include <deep/b.h>\n")
    (late / "deep/b.h").write_text("#define VALUE 1001\n")
    return early, late


def value(folders, code=HEADED, options=(), backend="nvrtc"):
    """The number that a new compile stores, or None if there was no compile."""
    origins._libraries.clear()
    options = (f"-I{folders[0]}", "--include-path", str(folders[1]), *options)
    ptx = unit_of(RawKernel(code, "put", options, backend)).ptx
    return next((n for n in range(1001, 1005) if b", %d;" % n in ptx), None)


def edit(path, number):
    """The size and the time stay as they were."""
    old = path.stat()
    path.write_text(f"#define VALUE {number}\n")
    os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["nvrtc", "nvcc"])
def test_an_edited_or_shadowed_header_is_noticed(folders, backend, capsys, monkeypatch):
    if backend == "nvcc" and not shutil.which("g++"):
        pytest.skip("nvcc needs a host compiler")
    monkeypatch.setattr("treadle.cuda.headers._SETTLING", 0)  # Trust times at once.
    early, late = folders
    assert [value(folders, backend=backend) for _ in range(2)] == [1001, None]
    edit(late / "deep/b.h", 1002)
    assert value(folders, backend=backend) == 1002
    assert "b.h changed" in capsys.readouterr().err
    (early / "deep").mkdir()
    (early / "deep/b.h").write_text("#define VALUE 1003\n")
    assert [value(folders, backend=backend) for _ in range(2)] == [1003, None]
    assert "may hide a header" in capsys.readouterr().err
    (early / "deep/b.h").unlink()
    assert value(folders, backend=backend) == 1002


@pytest.mark.parametrize(
    ("start", "options"), [("#include NAME", ['-DNAME="deep/b.h"']), ("", ["--pre-include=a.h"])]
)
def test_headers_named_by_macros_and_options_count_too(folders, start, options):
    if nvrtc.version(toolkit.nvrtc_library()) < compilers._TRACING:
        pytest.skip("this NVRTC compiles such a source in each process")
    code = start + HEADED.removeprefix('#include "a.h"')
    assert [value(folders, code, options) for _ in range(2)] == [1001, None]
    edit(folders[1] / "deep/b.h", 1002)
    assert value(folders, code, options) == 1002
    (folders[0] / "deep").mkdir()
    (folders[0] / "deep/b.h").write_text("#define VALUE 1003\n")
    assert value(folders, code, options) == 1003


def test_an_nvrtc_that_lists_no_headers_still_has_a_cache(folders, monkeypatch):
    monkeypatch.setattr(compilers, "_TRACING", (99, 0))
    early, late = folders
    (late / "deep/b.h").write_text('#include "../deep/c.h"\n')
    (late / "deep/c.h").write_text('#ifndef VALUE\n#include "d.h"\n#include "../deep/b.h"\n#endif')
    (late / "deep/d.h").write_text("#define VALUE 1001\n")
    assert [value(folders) for _ in range(2)] == [1001, None]
    edit(late / "deep/d.h", 1002)
    assert [value(folders) for _ in range(2)] == [1002, None]
    (early / "a.h").write_text('#define NAME "deep/d.h"\n#include NAME\n')
    assert [value(folders) for _ in range(2)] == [1002, 1002]


def test_line_directives_hide_no_header(folders):
    (folders[1] / "deep/b.h").write_text('#line 1 "/nowhere/b.in"\n#define VALUE 1001\n')
    assert [value(folders) for _ in range(2)] == [1001, None]
    edit(folders[1] / "deep/b.h", 1002)
    assert value(folders) == 1002


def test_a_header_that_is_only_tested_for_counts(folders):
    tested = "#if __has_include(<c.h>)\n#define VALUE 1002\n#else\n#define VALUE 1001\n#endif\n"
    (folders[1] / "a.h").write_text(tested)
    assert value(folders) == 1001
    (folders[1] / "c.h").touch()
    assert value(folders) == 1002


def test_a_hit_survives_moving_the_project_and_other_edits(folders, tmp_path, monkeypatch):
    (tmp_path / "a.h").write_text("#error As in CuPy, the working folder is not searched.\n")
    monkeypatch.chdir(tmp_path)
    assert value(folders) == 1001
    (tmp_path / "project").rename(tmp_path / "moved")
    (tmp_path / "moved/early/other.h").touch()
    assert value([tmp_path / "moved" / folder.name for folder in folders]) is None


def test_a_new_kernel_in_the_same_process_sees_an_edit(folders):
    build = lambda: unit_of(RawKernel(HEADED, "put", [f"-I{folders[1]}"]))
    assert build() is build()
    edit(folders[1] / "deep/b.h", 1002)
    assert b", 1002;" in build().ptx


def test_a_header_edited_during_the_compile_is_not_trusted(folders, monkeypatch, capsys):
    run = compilers.Nvrtc.run

    def run_and_edit(*args):
        outcome = run(*args)
        edit(folders[1] / "deep/b.h", 1002)
        return outcome

    with monkeypatch.context() as patch:
        patch.setattr(compilers.Nvrtc, "run", run_and_edit)
        assert value(folders) == 1001
    assert "not stored" in capsys.readouterr().err
    assert value(folders) == 1002


STATEFUL = """
template <int N> __global__ void count(int* out) { *out = total += N; }
"""


@pytest.mark.parametrize("declaration", ["__device__ int total;", "int total;"])
def test_instances_that_use_a_variable_lie_in_one_unit(declaration):
    def units():
        module = RawModule(code=declaration + STATEFUL, name_expressions=["count<1>", "count<2>"])
        module.compile()
        kernels = [module.get_function(f"count<{n}>") for n in (1, 2, 3)]
        assert len({id(unit_of(kernel)) for kernel in kernels}) == 1

    assert [counted(units), counted(units)] == [(3, 0), (0, 3)]


def test_constants_and_library_tables_are_not_variables():
    code = """constexpr int TILE = 4; const double HALF = 0.5;
    template <int N> __global__ void wave(double* x) { printf("%f", sin(*x * TILE * HALF * N)); }"""
    assert not unit_of(RawKernel(code, "wave<1>")).stateful


def test_one_compile_serves_all_plain_kernels():
    code = """
    #define MAKE(NAME) extern "C" __global__ void NAME(short* out) {}
    MAKE(made)
    #if 0
    __global__ void absent() {}
    #endif
    extern "C" __global__ void __launch_bounds__(64) plain(float x) {}
    __global__ void mangled(double x) {}
    namespace inner { extern "C" __global__ void hidden(int x) {} }
    """
    module = RawModule(code=code)
    assert counted(module.compile) == (4, 0)
    symbols = unit_of(module.get_function("plain")).symbols
    assert all(symbols[name].codes for name in ("made", "plain", "mangled", "_Z7mangledd"))
    assert symbols["hidden"].codes is None
    assert counted(lambda: RawKernel(code, "made").compile()) == (0, 4)


@pytest.mark.parametrize(
    "options", [["-std=c++03"], ["--std=c++11"], ["-std=c++20"], ["-rdc=true"]]
)
def test_dialects_compile_without_a_warning(options):
    log = io.StringIO()
    RawKernel(FILL, "fill<int, 1>", options).compile(log)
    assert log.getvalue() == ""


@pytest.mark.parametrize("backend", ["nvrtc", "nvcc"])
def test_macros_from_options_reach_only_the_source(backend):
    if backend == "nvcc" and not shutil.which("g++"):
        pytest.skip("nvcc needs a host compiler")
    code = 'extern "C" __global__ void put(Kind* out) { *out = Lanes + ndim; }'
    unit = unit_of(RawKernel(code, "put", ["-DKind=int", "-DLanes=1000", "-Dndim=1"], backend))
    assert unit.symbols["put"].codes and b", 1001;" in unit.ptx


def test_errors_are_short_and_point_at_the_source():
    log = io.StringIO()
    code = "// first\n__global__ void broken() {\n" + "".join(f"bad{n}();\n" for n in range(30))
    with pytest.raises(
        tr.CompileError, match=r'source.cu\(3\): error: identifier "bad0"'
    ) as caught:
        RawKernel(code + "}", "broken").compile(log)
    assert len(str(caught.value).splitlines()) <= 15 and "bad29" in log.getvalue()
    module = RawModule(code=FILL + "__global__ void real() {}")
    with pytest.raises(tr.CompileError, match="no kernel named `rael`. It has real"):
        module.get_function("rael")
    with pytest.raises(tr.CompileError, match=r"(?s)in the name: error.*\n  fill<int>") as caught:
        module.get_function("fill<int>")
    assert "treadle" not in str(caught.value)
    with pytest.raises(tr.CompileError, match="unrecognized option --fast"):
        RawModule(code=FILL, options=["--fast"]).compile()
    with pytest.raises(tr.CompileError, match="does not link.*_Z1fv"):
        RawModule("extern void f(); __global__ void k() { f(); }", options=["-dc"]).compile()
    with pytest.raises(tr.CompileError, match='cannot open source file "a.h"'):
        RawModule(code=HEADED).compile()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, TypeError, "exactly one"),
        ({"code": "", "path": "a.ptx"}, TypeError, "exactly one"),
        ({"code": b""}, TypeError, "string of CUDA"),
        ({"code": "", "options": "-DX"}, TypeError, "tuple of strings"),
        ({"code": "", "options": ["-I"]}, ValueError, "lacks its value"),
        ({"code": "", "backend": "gcc"}, ValueError, "backend must"),
        ({"code": "", "name_expressions": ["a\nb"]}, ValueError, "one line"),
        ({"code": "", "backend": "nvcc", "name_expressions": ["f<1>"]}, ValueError, "nvrtc"),
        ({"path": "missing.cubin"}, FileNotFoundError, "missing.cubin"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        RawModule(**arguments).compile()


def test_a_missing_compiler_has_a_remedy(monkeypatch):
    monkeypatch.setenv("NVCC", "no-such-nvcc -O2")
    with pytest.raises(tr.DeviceError, match="(?s)no-such-nvcc.*`cuda` extra"):
        RawModule(code="", backend="nvcc").compile()


def test_kernels_and_modules_can_be_pickled():
    module = pickle.loads(pickle.dumps(RawModule(code=FILL, options=["-DX"])))
    kernel = pickle.loads(pickle.dumps(module.get_function("fill<int, 1>")))
    assert (kernel.name, kernel.code, kernel.options) == ("fill<int, 1>", FILL, ("-DX",))
    assert counted(kernel.compile) == (0, 1)


@pytest.mark.slow
def test_nvidias_headers_are_found_and_do_not_count_as_variables():
    code = """#include <cuda/std/limits>
    template <class T> __global__ void most(T* x) { *x = cuda::std::numeric_limits<T>::max(); }"""
    assert not unit_of(RawKernel(code, "most<int>")).stateful
    assert counted(RawKernel(code, "most<int>").compile) == (0, 1)


@pytest.mark.parametrize("backend", ["nvrtc", "nvcc"])
def test_warnings_are_shown_from_the_cache_too(backend):
    if backend == "nvcc" and not shutil.which("g++"):
        pytest.skip("nvcc needs a host compiler")
    code = 'extern "C" __global__ void idle() { int spare; }'
    for made in (RawKernel(code, "idle", (), backend), RawModule(code, backend=backend)) * 2:
        log = io.StringIO()
        counted(lambda: made.compile(log))
        assert log.getvalue().count('"spare" was declared but never referenced') == 1


@pytest.mark.parametrize("backend", ["nvrtc", "nvcc"])
def test_a_gpu_newer_than_the_compiler_gets_ptx_which_is_cached(backend):
    if backend == "nvcc" and not shutil.which("g++"):
        pytest.skip("nvcc needs a host compiler")

    def build():
        kernel = RawKernel('extern "C" __global__ void put(int* x) { *x = 7; }', "put", (), backend)
        kernel.compile(target="cuda:sm_990")
        unit = kernel._origin._for(990)._units["put"]
        newest = max(compilers.BACKENDS[backend](kernel._origin._recipe, 90, False).generations())
        assert (
            not unit.cubin and b".target sm_%d" % newest in unit.ptx and unit.symbols["put"].codes
        )

    assert [counted(build), counted(build)] == [(1, 0), (0, 1)]
    with pytest.raises(tr.DeviceError, match="does not know sm_990.*relocatable"):
        RawModule("", options=["-dc"], backend=backend).compile(target="cuda:sm_990")


def test_sm_70_compiles_or_names_the_extra_that_can():
    kernel = RawKernel(FILL, "fill<int, 1>")
    if nvrtc.version(toolkit.nvrtc_library()) < (13, 0):
        assert counted(lambda: kernel.compile(target="cuda:sm_70")) == (1, 0)
    else:
        with pytest.raises(tr.DeviceError, match="(?s)sm_70.*NVRTC 12.*`cuda12` extra"):
            kernel.compile(target="cuda:sm_70")


def test_parameters_past_the_limit_are_refused_with_it():
    code = "struct Big { char c[N]; }; __global__ void take(char* y, Big b) { *y = b.c[*y]; }"
    assert counted(RawKernel(code, "take", ["-DN=32756"]).compile) == (1, 0)
    with pytest.raises(tr.CompileError, match="32765 bytes required, max 32764"):
        RawKernel(code, "take", ["-DN=32757"]).compile()
